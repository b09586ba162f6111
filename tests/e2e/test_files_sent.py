"""How many bytes travel to a worker, and how many copies of them stay."""

import os
import random
import signal

import pytest

from clusters import listed, up
from harness import Lab, wait_until
from harness.shaping import limit_rate

MIB = 2 ** 20
LARGE = 24 * MIB
A_FEW_CHUNKS = 3 * MIB


@pytest.fixture(scope="module")
def lab():
    with Lab(2) as shared:
        shared.head, shared.worker = shared.hosts
        up(shared.raytop, cluster(shared))
        yield shared


def cluster(lab, **more):
    return listed(lab, lab.head, [lab.worker], min_workers=1, max_workers=1,
                  raytop={"engine": "embedded"}, **more)


def counter(machine, device, column):
    return int(machine.sh(f"grep {device}: /proc/net/dev").partition(":")[2].split()[column])


def traffic(lab, action):
    """What the laptop sends meanwhile, and what the worker receives."""
    def read():
        return counter(lab.laptop, "lan", 8), counter(lab.worker, "eth0", 0)

    before = read()
    action()
    return [now - then for now, then in zip(read(), before)]


def stored(host):
    return [path.stat().st_size for path in host.home.rglob("*") if path.is_file()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*")
            if path.is_file()}


def versions(seed):
    content = random.Random(seed).randbytes(LARGE)
    yield content
    content += b"one more line\n"
    yield content
    content = b"a heading\n" + content
    yield content
    content = content[:9 * MIB] + b"edit" + content[9 * MIB + 4:]
    yield content
    yield content[:15 * MIB] + content[15 * MIB + 12345:]


def write_small_files(folder, count):
    choice = random.Random(folder.name)
    for number in range(count):
        path = folder / f"d{number // 50}" / f"f{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(choice.randbytes(0 if number % 97 == 0 else choice.randrange(4000)))


def sync_up(lab, name):
    lab.raytop.batch("sync-up", "--node", lab.worker.address, f"{name}/", name)


def mount(lab, name):
    up(lab.raytop, cluster(lab, file_mounts={f"~/{name}": f"./{name}"}))


@pytest.mark.parametrize("send", [sync_up, mount])
def test_a_changed_large_file_sends_only_what_changed_and_leaves_one_copy(lab, send):
    name = send.__name__
    source = lab.raytop.write(f"{name}/data", "")
    on_head, on_worker = sum(stored(lab.head)), sum(stored(lab.worker))
    for number, content in enumerate(versions(name)):
        source.write_bytes(content)
        sent = traffic(lab, lambda: send(lab, name))
        assert (lab.worker.home / name / "data").read_bytes() == content
        assert max(sent) < A_FEW_CHUNKS if number else min(sent) > LARGE
    assert sum(stored(lab.worker)) - on_worker < LARGE + MIB
    wait_until(lambda: not lab.head.processes("^ssh "), "the shortcut to end")
    in_place = LARGE if send is mount else 0
    assert sum(stored(lab.head)) - on_head - in_place < 1.5 * LARGE


def test_a_job_gets_only_what_changed_in_a_large_file(lab):
    source = lab.raytop.write("job/data", "")
    write_small_files(source.parent, 300)
    check = "find . -type f | sort | xargs cat | md5sum"
    for number, content in zip(range(3), versions("job")):
        source.write_bytes(content)
        said = []
        sent = traffic(lab, lambda: said.append(lab.raytop.batch(
            "submit", "--wait", "--node", lab.worker.address, "--working-dir", "job", "--",
            "sh", "-c", check).stdout))
        assert said == [lab.laptop.sh(f"cd job; {check}")]
        assert max(sent) < A_FEW_CHUNKS if number else min(sent) > LARGE


def test_a_log_that_grew_on_a_worker_comes_back_by_its_end(lab):
    log = lab.worker.home / "log"
    for number, content in zip(range(2), versions("log")):
        log.write_bytes(content)
        before = counter(lab.worker, "eth0", 8) + counter(lab.laptop, "lan", 0)
        lab.raytop.batch("sync-down", "--node", lab.worker.address, "log", "log")
        sent = counter(lab.worker, "eth0", 8) + counter(lab.laptop, "lan", 0) - before
        assert (lab.raytop.cwd / "log").read_bytes() == content
        assert sent < 2 * A_FEW_CHUNKS if number else sent > 2 * LARGE


def test_small_files_share_their_blobs_and_an_edit_sends_few_of_them(lab):
    source = lab.raytop.cwd / "small"
    write_small_files(source, 2500)
    on_head, on_worker = len(stored(lab.head)), len(stored(lab.worker))
    first = traffic(lab, lambda: sync_up(lab, "small"))
    assert len(stored(lab.head)) - on_head < 250
    assert len(stored(lab.worker)) - on_worker < 2510
    (source / "d7/f351").write_text("edited")
    (source / "d7/new").write_text("new")
    second = traffic(lab, lambda: sync_up(lab, "small"))
    assert contents(lab.worker.home / "small") == contents(source)
    assert all(then > 10 * now for then, now in zip(first, second)), (first, second)


def test_files_that_change_between_the_scan_and_the_upload_go_as_they_are(lab):
    """The scan is over when the core, which stands still, has been sent the question."""
    source = lab.raytop.cwd / "changing"
    write_small_files(source, 600)
    (source / "large").write_bytes(random.Random(1).randbytes(4 * MIB))
    core = lab.head.core()
    core.kill(signal.SIGSTOP)
    try:
        before = counter(lab.laptop, "lan", 8)
        sync = lab.raytop.start("--batch", "sync-up", "changing/", "changing")
        wait_until(lambda: counter(lab.laptop, "lan", 8) - before > 2500, "the question")
        (source / "large").write_bytes(random.Random(2).randbytes(3 * MIB))
        (source / "d1/f51").write_bytes(random.Random(3).randbytes(2 * MIB))
        (source / "d2/f101").write_text("")
        (source / "d3/f151").write_text("edited")
        (source / "d5/f251").unlink()
    finally:
        core.kill(signal.SIGCONT)
    assert sync.wait(60) == 0, sync.stderr.read()
    assert contents(lab.head.home / "changing") == contents(source)


def test_a_worker_begins_during_the_upload_and_is_left_whole_if_that_breaks(lab):
    source = lab.raytop.write("slow/large", "old")
    there = lab.worker.home / "slow"
    sync_up(lab, "slow")
    lab.raytop.write("slow/first", "new")
    source.write_bytes(os.urandom(LARGE))
    limit_rate(lab, "8mbit")
    try:
        sync = lab.raytop.start("--batch", "sync-up", "--node", lab.worker.address, "slow/", "slow")
        wait_until((there / "first").exists, "the first file")
        sync.kill()
        assert sync.wait() == -signal.SIGKILL
    finally:
        limit_rate(lab, None)
    wait_until(lambda: not lab.worker.processes("raytop-node helper"), "the helper to end")
    assert sorted(content[:9] for content in contents(there).values()) == [b"new", b"old"]
    sync_up(lab, "slow")
    assert contents(there) == contents(source.parent)


def test_a_large_file_takes_a_shortcut_and_goes_on_in_the_tunnel_if_that_breaks(make_lab):
    lab = make_lab(2)
    lab.head, lab.worker = lab.hosts
    up(lab.raytop, cluster(lab))
    source = lab.raytop.write("far/large", "")
    source.write_bytes(os.urandom(LARGE))
    limit_rate(lab, "4mbit")
    sync = lab.raytop.start("--batch", "sync-up", "--node", lab.worker.address, "far/", "far")
    # One connection of ssh's is the core's watch on it.
    wait_until(lambda: lab.head.sh("ss -Hxp state established").count('"ssh"') > 1, "the shortcut")
    lab.head.processes("^ssh .* -R/")[0].kill(signal.SIGKILL)
    limit_rate(lab, None)
    assert sync.wait(60) == 0, sync.stderr.read()
    assert contents(lab.worker.home / "far") == contents(source.parent)
    assert not list(lab.worker.tmp.glob("raytop-*/*/" + "[0-9a-f]" * 8))


def test_a_worker_that_forbids_forwarding_gets_large_files_and_is_asked_once(make_lab):
    lab = make_lab(2, sshd_config="DisableForwarding yes")
    lab.head, lab.worker = lab.hosts
    up(lab.raytop, cluster(lab))
    log = lab.head.home / ".local/state/raytop/clusters/lab/core/core.log"
    source = lab.raytop.write("closed/large", "")
    source.write_bytes(os.urandom(LARGE))
    limit_rate(lab, "4mbit")
    sync = lab.raytop.start("--batch", "sync-up", "--node", lab.worker.address, "closed/", "first")
    wait_until(lambda: "large files take the tunnel" in log.read_text(), "the refusal")
    limit_rate(lab, None)
    assert sync.wait(60) == 0, sync.stderr.read()
    logins = lab.worker.sshd_log.read_text().count("Accepted")
    sync_up(lab, "closed")
    assert lab.worker.sshd_log.read_text().count("Accepted") == logins
    for name in "first", "closed":
        assert contents(lab.worker.home / name) == contents(source.parent)


def test_a_damaged_chunk_on_the_head_spoils_no_file_and_is_sent_again(lab):
    source = lab.raytop.write("damaged/data", "old")
    sync_up(lab, "damaged")
    blobs = lab.head.home / ".local/state/raytop/clusters/lab/core/blobs"
    earlier = set(blobs.iterdir())
    source.write_bytes(os.urandom(4 * MIB))
    lab.raytop.batch("sync-up", "damaged/", "elsewhere")
    with open(max(set(blobs.iterdir()) - earlier, key=os.path.getsize), "r+b") as chunk:
        chunk.write(b"spoilt")
    said = lab.raytop.batch("sync-up", "--node", lab.worker.address, "damaged/", "damaged",
                            status=1).stderr
    assert "was damaged; send it again" in said
    assert [path.read_text() for path in (lab.worker.home / "damaged").iterdir()] == ["old"]
    sync_up(lab, "damaged")
    assert contents(lab.worker.home / "damaged") == contents(source.parent)
