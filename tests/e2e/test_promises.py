"""What docs/promises.md says of a cluster on one machine, where no other file shows it."""

import contextlib
import json
import os
import random
import re
import signal
import socket
import stat
import struct
from pathlib import Path

import pytest

from clusters import processes, up
from harness import BUILD, sanitized, wait_until
from harness.jobs import UNTIL, JobCluster, job_cluster
from harness.resp import Client, Refused, encode

NOBODY = 65534


@pytest.fixture(scope="module")
def cluster():
    umask = os.umask(0)  # raytop must keep its files private by itself
    try:
        with job_cluster({"CPU": 2}, {"CPU": 1}) as shared:
            os.umask(umask)
            yield shared
    finally:
        os.umask(umask)


@pytest.fixture
def user():
    with JobCluster() as someone:
        yield someone


def core_of(raytop):
    """By its socket: each client that finds none starts another process of that name."""
    def listening():
        with contextlib.suppress(OSError), Client(raytop) as client:
            peer = client.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return [each for each in raytop.processes() if each.pid == struct.unpack("3i", peer)[0]]

    return wait_until(listening, "the core")[0]


def capped(megabytes):
    """A prefix for a command. ASan reserves terabytes of addresses, so it has its own cap."""
    if sanitized():
        return ["sh", "-c", f'ASAN_OPTIONS=$ASAN_OPTIONS:hard_rss_limit_mb={4 * megabytes}:'
                'quarantine_size_mb=16 exec "$@"', "-"]
    return ["prlimit", f"--data={megabytes << 20}"]


def test_attach_wait_and_the_console_carry_on_through_killed_cores(cluster):
    job = cluster.submit(f"seq 3; {UNTIL.format('survived')}; seq 4 6; exit 9", "--name", "steady")
    attach, wait = (cluster.start("--batch", command, job) for command in ("attach", "wait"))
    console = cluster.terminal()
    assert [attach.stdout.readline() for _ in range(3)] == ["1\n", "2\n", "3\n"]
    console.await_text("steady")
    with Client(cluster) as client:
        path, epoch = client.path, client.call("HELLO")["epoch"]

    def epoch_now():  # no command runs here, since a command would itself start the core
        with contextlib.suppress(OSError), Client(cluster, path) as again:
            return again.call("HELLO")["epoch"]

    for later in range(epoch + 1, epoch + 4):
        core_of(cluster).kill()
        wait_until(lambda: epoch_now() == later, "another core")
    other = cluster.submit(UNTIL.format("survived"), "--name", "afterwards")
    console.await_text("afterwards")
    cluster.release("survived")
    assert (attach.stdout.read(), attach.wait(), wait.wait()) == ("4\n5\n6\n", 9, 9)
    cluster.batch("wait", other)
    console.close()


def test_a_driver_and_its_task_carry_on_through_killed_agents(cluster):
    task = f"touch began; {UNTIL.format('replaced')}; echo result"
    job = cluster.submit(f"raytop task wait $(raytop task run -- sh -c '{task}')")
    wait_until((cluster.cwd / "began").exists, "the task to start")
    for node in ("head", "n1"):
        cluster.processes(f"raytop-node agent .* {node}$")[-1].kill()
    cluster.release("replaced")
    assert cluster.batch("attach", job).stdout == "result\n"


def test_each_submit_is_one_job_whenever_the_core_is_killed(cluster):
    submitters = [cluster.machine.start("sh", "-c", f"""i=0; until [ -e enough ]; do i=$((i + 1))
        raytop --batch submit --name {name}$i -- sh -c "echo {name}$i >>ran" 2>/dev/null || exit
        done""") for name in "ab"]
    ids = []
    for _ in range(5):
        ids += [submitter.stdout.readline().strip() for submitter in submitters * 3]
        core_of(cluster).kill()
    cluster.release("enough")
    ids += [line.strip() for submitter in submitters for line in submitter.stdout]
    assert [submitter.wait() for submitter in submitters] == [0, 0]
    cluster.batch("wait", *ids)
    jobs = [job for job in cluster.json("jobs") if re.fullmatch(r"[ab]\d+", job["name"])]
    assert sorted(job["id"] for job in jobs) == sorted(ids)
    assert sorted(job["name"] for job in jobs) == sorted((cluster.cwd / "ran").read_text().split())


def test_a_daemons_own_log_starts_again_when_it_is_full(cluster):
    log = cluster.folder_of_cluster / "core/core.log"
    core = core_of(cluster)
    os.truncate(log, 17 << 20)
    core.kill()
    wait_until(lambda: log.read_bytes().startswith(b"(earlier lines were dropped)"), "a new start")
    cluster.batch("status")


def test_another_user_reaches_neither_sockets_nor_state(cluster):
    cluster.write("code/secret", "secret")
    cluster.batch("submit", "--wait", "--working-dir", "code", "--", "cp", "secret", "copy")
    machine, path = cluster.machine, Path(cluster.json("clusters")[0]["socket"])
    assert machine.pid and stat.S_ISSOCK(machine.path(path).stat().st_mode)
    machine.run("ls", cluster.folder, uid=NOBODY, cwd="/")  # so the rest is raytop's doing
    said = machine.run("redis-cli", "-s", path, "JOBS", uid=NOBODY, cwd="/", status=1).stderr
    assert "Permission denied" in said
    found = machine.run("find", cluster.state, path.parents[1], "(", "-readable", "-o", "-writable",
                        "-o", "-executable", ")", uid=NOBODY, cwd="/", status=None)
    assert found.stdout == "" and "Permission denied" in found.stderr
    # An abstract socket has no permissions. A claim is only a name: a stream that does not listen.
    rows = [line.split() for line in machine.sh("cat /proc/net/unix").splitlines() if "@" in line]
    assert {(row[3], row[4], row[7].split(":")[0]) for row in rows} == {
        ("00000000", "0001", "@raytop-claim")}


def test_a_folder_for_sockets_that_others_can_enter_is_refused(raytop):
    folder = raytop.machine.path(f"/tmp/raytop-{os.getuid()}")
    assert raytop.machine.pid
    for owner, mode in ((NOBODY, 0o700), (os.getuid(), 0o755)):
        os.chown(folder, owner, -1)
        folder.chmod(mode)
        assert "a directory that only you can enter" in up(raytop, processes(), status=1)
        assert not list(folder.iterdir())


def test_a_list_of_files_that_leads_outside_is_refused_on_the_node(cluster):
    outside = cluster.folder / "outside"
    outside.mkdir()
    for entries in ([["d", "../../../../../../../outside/made", 0o755]],
                    [["d", f"{outside}/made", 0o755]],
                    [["l", "door", 0o777, 0, str(outside)], ["d", "door/made", 0o755]]):
        rows = [(entry + [0, ""])[:5] for entry in entries]
        listing = json.dumps({"format": 1, "file": False, "entries": rows})
        name = cluster.machine.run("xxh128sum", input=listing).stdout.split()[0]
        with Client(cluster) as client:
            client.socket.sendall(encode("BLOBS_PUT", {
                "sender": "0" * 32, "pieces": [[name, 0, len(listing)]]}, listing.encode()))
            client.read()
            job = cluster.ended(client.call("SUBMIT", command=["true"], snapshot=name)["id"])
        assert job["state"] == "failed" and "made" in job["why"]["text"]
    assert not list(outside.iterdir())


def test_clients_that_stall_or_send_too_much_cost_only_themselves(user):
    user.write("cluster.yaml", processes())
    user.machine.run(*capped(256), "prlimit", "--nofile=512", BUILD / "raytop", "--batch", "up")
    core = core_of(user)
    job = user.submit(f"{UNTIL.format('stalled')}; head -c 300M /dev/zero")
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(Client(user)).path

        def connect(sending=b""):
            client = stack.enter_context(Client(user, path))
            client.socket.sendall(sending)
            return client

        connect(encode("LOGS", {"job": job, "follow": True}))
        connect(encode("WATCH"))
        connect(encode("EVENTS", {"follow": True}))
        connect(b"*2\r\n$4\r\nJOBS\r\n$60000000\r\nand no more")
        greedy = connect()
        greedy.socket.setblocking(False)
        with pytest.raises(BlockingIOError):  # it asks and never reads, until it is not listened to
            for _ in range(1 << 16):
                greedy.socket.send(encode("STATUS") * 1000)
        user.release("stalled")
        user.batch("wait", job)

        for excess, limit in ((b"*1\r\n$67108900\r\n", "64 MiB"), (b"*1025\r\n", "1024 fields"),
                              (b"*1\r\n" * 100, "nested"), (b"*" + b"1" * 70000, "64 MiB"),
                              (encode("SUBMIT", {"command": ["x" * (2 << 20)]}), "1 MiB"),
                              (b"*2\r\n$4\r\nJOBS\r\n$100000\r\n" + b"[" * 100000 + b"\r\n",
                               "a JSON object"),
                              (encode("JOBS", {"x": [[]] * 3_000_000}), "500000 values")):
            with pytest.raises(Refused, match=limit):
                connect(excess).read()

        with contextlib.ExitStack() as crowd, pytest.raises(Refused, match="384 clients"):
            for _ in range(400):
                client = crowd.enter_context(Client(user, path))
                with contextlib.suppress(BrokenPipeError):
                    client.socket.sendall(encode("HELLO"))
                client.read()
        wait_until(lambda: user.batch("submit", "--wait", "--", "true"), "room for a client")
    assert core_of(user) == core


def test_no_request_of_the_wrong_shape_harms_the_core(user):
    up(user, processes())
    user.batch("wait", user.submit("echo one"))
    core, chance = core_of(user), random.Random(1)
    keys = """job node id after offset length name user env resources snapshot outputs priority
        retries gang time_limit_ms array first last step token grace_ms demands shape count strategy
        ttl_ms bundles clear all holder hashes sender pieces tree key unit undo CPU""".split()
    atoms = [None, True, -1, 0, 1, 0.5, 2**63 - 1, -2**63, 1e308, "", "1", "head", "0" * 32,
             "../%s"]

    def value(depth):
        kind = chance.randrange(5) if depth else 0
        return ([value(depth - 1) for _ in range(chance.randrange(4))] if kind == 3
                else body(depth - 1) if kind == 4 else chance.choice(atoms))

    def body(depth):
        return {key: value(depth) for key in chance.sample(keys, chance.choice([1, 3, 20]))}

    usual = {"job": "1", "command": ["true"], "resources": {"none": 1}}
    with Client(user) as client:
        for verb in 100 * """JOBS JOB SUBMIT RESUBMIT CANCEL PRIORITY LOGS EVENTS WHY PLAN DRAIN
                REQUEST RELEASE BLOBS_MISSING BLOBS_PUT BLOBS_GET REPLICATE OUTPUTS
                RUNNER_OUTPUT""".split():
            with contextlib.suppress(Refused):
                client.call(verb, **{**usual, **body(2)})
    assert core_of(user) == core
    core.kill()  # what it accepted must also load
    assert user.log("1") == "one\n"


@pytest.mark.parametrize("text, limit", [
    ("a: " + "x" * (2 << 20), "1 MiB"),
    ("a: " + "[" * 100000, "32"),
    ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
     "16 MiB"),
    ("a: &a [*a]", "its own"),
    ("a: &a {<<: *a}", "its own"),
], ids=["size", "depth", "aliases", "cycle", "merged cycle"])
def test_a_file_past_the_limits_is_refused_in_little_memory(raytop, text, limit):
    raytop.write("cluster.yaml", f"cluster_name: big\n{text}\n")
    for command in ("check", "up"):
        assert limit in raytop.machine.run(*capped(64), BUILD / "raytop", "--batch", command,
                                           status=2).stderr


def test_damage_is_reported_and_kept_and_a_torn_end_is_dropped(user):
    up(user, processes())
    user.batch("wait", user.submit("echo kept"))
    user.batch("down")
    store = user.state / "clusters/here/core/store"
    good = store.read_bytes().rstrip(b"\0")
    for bad, complaint in ((good.replace(b"echo kept", b"echo kepT", 1), "line"),
                           (good.replace(b"format 1", b"format 2", 1), "format 2")):
        store.write_bytes(bad)
        for said in (up(user, processes(), status=1), user.batch("jobs", status=3).stderr):
            assert complaint in said and str(store) in said
        assert store.read_bytes() == bad
    store.write_bytes(good + good.splitlines()[-1][:-5])
    up(user, processes())
    assert user.log("1") == "kept\n"


@pytest.mark.parametrize("mend", ["cut back", "moved away"])
def test_a_running_cluster_goes_on_from_a_mended_store_and_reuses_no_log(user, mend):
    up(user, processes())
    store = user.state / "clusters/here/core/store"
    early = store.read_bytes().rpartition(b"\n")[0] + b"\n"
    for _ in range(2):
        core_of(user).kill()
        user.batch("wait", user.submit("echo forgotten"))
    core = core_of(user)
    core.kill(signal.SIGSTOP)
    store.write_bytes(early) if mend == "cut back" else store.unlink()
    core.kill()
    up(user, processes())
    assert user.batch("submit", "--wait", "--", "echo", "new").stdout == "new\n"
    assert [job["id"] for job in user.json("jobs")] == ["3"]


def test_old_jobs_go_with_their_logs_and_load_leaves_no_descriptor(user, raytop):
    up(raytop, processes(raytop={"keep_jobs_for": "1s"}))
    raytop.batch("submit", "--", "true")
    up(user, processes(raytop={"keep_jobs": 3}))
    daemons = user.processes("raytopd core|raytop-node agent")

    def descriptors():
        return sum(len(os.listdir(f"/proc/{daemon.pid}/fd")) for daemon in daemons)

    def work():
        user.write("code/in", os.urandom(8).hex())
        user.batch("submit", "--wait", "--working-dir", "code", "--", "cat", "in")
        user.batch("cancel", user.submit("exec sleep 600"))
        user.batch("exec", "--", "true")

    work()
    before = descriptors()
    for _ in range(9):
        work()
    wait_until(lambda: [job["id"] for job in user.json("jobs")] == ["18", "19", "20"], "pruning")
    assert "no longer kept" in user.batch("logs", "1", status=1).stderr
    assert [path.name for path in user.state.glob("clusters/*/core/logs/job-*")] == ["job-19"]
    wait_until(lambda: descriptors() <= before, lambda: f"{descriptors()} to be {before}")

    wait_until(lambda: not raytop.json("jobs"), "the other cluster's job to age")
    core_of(raytop).kill()
    assert raytop.batch("submit", "--", "true").stdout == "2\n"
