"""Jobs on the embedded engine: their command, environment, folder, output and end."""

import hashlib
import json
import os
import random

import pytest

from harness import wait_until
from harness.jobs import UNTIL, job_cluster


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 4, "GPU": 2}) as shared:
        yield shared


def run(cluster, *args, **options):
    return cluster.batch("submit", "--wait", *args, **options)


def test_arguments_reach_the_process_unchanged(cluster):
    words = ["a b", "", "$HOME", "*", "it's", "line\nbreak", "--wait", os.fsdecode(b"caf\xe9")]
    printed = run(cluster, "--", "printf", "%s|", *words, text=False).stdout
    assert printed == b"".join(os.fsencode(word) + b"|" for word in words)


def test_a_job_starts_clean_and_finds_its_cluster(cluster):
    script = ('echo "$RAYTOP_NODE_ID $RAYTOP_CLUSTER $GIVEN [$CUDA_VISIBLE_DEVICES] $PWD"; cat;'
              'ls /proc/self/fd | xargs; grep -E "^Sig(Blk|Ign)" /proc/self/status |'
              'cut -f2 | xargs;'
              'cd /; raytop jobs --json | grep -c "\\"id\\": \\"$RAYTOP_JOB_ID\\""')
    lines = run(cluster, "--env", "GIVEN=a=b", "--", "sh", "-c", script).stdout.splitlines()
    assert lines[0] == f"head jobs a=b [] {cluster.cwd}"
    assert lines[1] == "0 1 2 3"  # the last is ls's own
    assert [int(mask, 16) & 0x7fffffff for mask in lines[2].split()] == [0, 0]
    assert lines[3] == "1"


def test_jobs_get_different_gpus(cluster):
    script = f'echo "gpu $CUDA_VISIBLE_DEVICES"; {UNTIL.format("gpus-seen")}'
    jobs = [cluster.submit(script, "--gpus", "1") for _ in range(2)]
    for job in jobs:
        cluster.await_log(job, "gpu")
    cluster.release("gpus-seen")
    assert sorted(cluster.log(job) for job in jobs) == ["gpu 0\n", "gpu 1\n"]


@pytest.mark.parametrize("script, status, code, text", [
    ("exit 7", 7, "exit", "exited with status 7"),
    ("kill -SEGV $$", 139, "signal", "SIGSEGV"),
])
def test_the_end_says_why(cluster, script, status, code, text):
    job = cluster.submit(f"ulimit -c 0; echo out; echo err >&2; echo more >/dev/stdout; {script}")
    assert cluster.batch("attach", job, status=status).stdout == "out\nerr\nmore\n"
    ended = cluster.job(job)
    assert (ended["state"], ended["exit_code"], ended["why"]["code"]) == ("failed", status, code)
    assert text in ended["why"]["text"]


@pytest.mark.parametrize("command, content, mode, status, text", [
    ("no-such-program", None, 0, 127, "not on the node's PATH"),
    ("echo hi | wc", None, 0, 127, "sh -c"),
    ("./absent", None, 0, 127, "there is no ./absent in"),
    ("here.sh", "#!/bin/sh\n", 0o755, 127, "write ./here.sh"),
    ("./plain.sh", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
    ("./bare.sh", "echo\n", 0o755, 126, "#! line"),
    ("./dos.sh", "#!/bin/sh\r\n", 0o755, 127, "CRLF"),
])
def test_a_command_that_cannot_start_says_why(cluster, command, content, mode, status, text):
    if content:
        (cluster.cwd / command).write_bytes(content.encode())
        (cluster.cwd / command).chmod(mode)
    assert text in run(cluster, "--", command, status=status).stderr


def test_cancel_reaches_every_process_and_kills_those_that_stay(cluster):
    job = cluster.submit("""
        (setsid sh -c 'trap "echo polite; exit" TERM; sleep 7001 & wait' &)
        (env -i setsid sh -c 'trap "" TERM; exec sleep 7002' &)
        trap "" TERM; sleep 7003""")
    wait_until(lambda: len(cluster.processes("^sleep 700")) == 3, "the job's processes")
    patient = cluster.start("--batch", "cancel", "--grace", "1h", job)
    cluster.await_log(job, "polite")
    assert cluster.job(job)["state"] == "running"
    assert len(cluster.processes("^sleep 700")) == 2
    cluster.batch("cancel", "--grace", "0", job)
    assert cluster.ended(job)["state"] == "cancelled"
    assert not cluster.processes("^sleep 700")
    assert patient.wait() == 0


def test_what_a_job_leaves_behind_ends_with_it(cluster):
    job = cluster.submit(f"(setsid sleep 7010 &); {UNTIL.format('left')}")
    wait_until(lambda: cluster.processes("^sleep 7010"), "the leftover")
    cluster.release("left")
    assert cluster.ended(job)["state"] == "succeeded"
    assert not cluster.processes("^sleep 7010")
    wait_until(lambda: not cluster.runners(job), "the runner's exit")
    assert not list(cluster.folder_of_cluster.glob(f"nodes/head/jobs/*-{job}"))


def test_a_hundred_jobs_share_four_cpus_in_order(cluster):
    script = f'echo "+ $RAYTOP_JOB_ID" >>turns; {UNTIL.format("all-queued")}; echo - >>turns'
    submit = 'for i in $(seq 100); do raytop --batch submit -- sh -c "$0"; done'
    ids = cluster.machine.run("sh", "-c", submit, script).stdout.split()

    def four_run():
        jobs = [job for job in cluster.json("jobs") if job["id"] in ids]
        assert [job["state"] for job in jobs] == ["running"] * 4 + ["pending"] * 96
        return all(job["why"] for job in jobs[4:])

    wait_until(four_run, "four running jobs")
    assert cluster.json("status")["demands"][0]["count"] == 96
    cluster.release("all-queued")
    cluster.batch("wait", *ids)
    running, started = 0, []
    for line in (cluster.cwd / "turns").read_text().splitlines():
        running += 1 if line[0] == "+" else -1
        started += line.split()[1:]
        assert running <= 4
    assert sorted(started) == sorted(ids)


def test_each_job_runs_its_own_version_of_the_folder(cluster):
    gate = cluster.submit(UNTIL.format("edited"))
    cluster.write("code/.gitignore", "*.log\n")
    cluster.write("code/.git/HEAD", "")
    cluster.write("code/old.log", "")
    cluster.write("code/notes.txt", "")
    (cluster.cwd / "code/link").symlink_to("run.sh")
    jobs = []
    for version in ("one", "two", "two"):
        script = f"#!/bin/sh\necho {version} $(ls -A)\ntouch made\n"
        cluster.write("code/run.sh", script).chmod(0o755)
        jobs.append(cluster.submit("./link", "--working-dir", "code", "--exclude", "notes.*",
                                   "--after", gate))
    (cluster.cwd / "code/run.sh").unlink()
    cluster.release("edited")
    cluster.batch("wait", *jobs)
    assert [cluster.log(job) for job in jobs] == [
        f"{version} .gitignore link run.sh\n" for version in ("one", "two", "two")]


def test_a_folder_that_cannot_be_sent_is_refused_with_the_cause(cluster):
    count = len(cluster.json("jobs"))
    with open(cluster.write("huge/checkpoints/last.pt", ""), "wb") as file:
        file.truncate(5 << 30)
    refusal = run(cluster, "--working-dir", "huge", "--", "true", status=2).stderr
    assert "checkpoints/ (5" in refusal and ".raytopignore" in refusal
    assert "No such file" in run(cluster, "--working-dir", "absent", "--", "true", status=2).stderr
    assert "inside the job's directory" in run(cluster, "--output", "a/../../b", "--", "true",
                                               status=2).stderr
    assert len(cluster.json("jobs")) == count


def test_files_of_any_size_go_there_and_come_back(cluster):
    generator = random.Random(1)
    sizes = [0, 1, 4 << 20, (9 << 20) + 1] + [generator.randrange(200) for _ in range(520)]
    (cluster.cwd / "data/in").mkdir(parents=True)
    for number, size in enumerate(sizes):
        (cluster.cwd / f"data/in/{number}").write_bytes(generator.randbytes(size))
    job = cluster.submit("mv in out; echo more >>out/3; touch a.pt b.pt c.txt; exit 1",
                         "--working-dir", "data", "--output", "out", "--output", "*.pt")
    assert cluster.ended(job)["state"] == "failed"
    listed = json.loads(cluster.batch("fetch", job, "--to", "got", "--json").stdout)
    assert len(listed) == len(sizes) + 2
    assert sorted(path.name for path in (cluster.cwd / "got").iterdir()) == ["a.pt", "b.pt", "out"]
    for number in range(len(sizes)):
        sent = (cluster.cwd / f"data/in/{number}").read_bytes() + (b"more\n" * (number == 3))
        got = (cluster.cwd / f"got/out/{number}").read_bytes()
        assert hashlib.sha1(got).digest() == hashlib.sha1(sent).digest()
    assert not list(cluster.cwd.glob(".raytop-*"))


def test_an_arrays_outputs_are_gathered(cluster):
    (cluster.cwd / "nothing").mkdir()
    job = cluster.submit("mkdir -p parts; echo done >parts/$RAYTOP_ARRAY_INDEX", "--array", "1-20",
                         "--working-dir", "nothing", "--output", "parts")
    cluster.batch("wait", job)
    assert len(cluster.batch("fetch", job).stdout.split()) == 20
    assert {path.read_text() for path in (cluster.cwd / "parts").iterdir()} == {"done\n"}


def test_fetch_says_why_it_has_nothing(cluster):
    job = cluster.submit(UNTIL.format("fetched"), "--output", "never-made")
    assert "has left nothing so far" in cluster.batch("fetch", job, status=1).stderr
    cluster.release("fetched")
    cluster.batch("wait", job)
    assert "left nothing at never-made" in cluster.batch("fetch", job, status=1).stderr
    refused = cluster.batch("fetch", cluster.submit("true"), status=1)
    assert "without --working-dir or --output" in refused.stderr


@pytest.fixture
def no_restart(cluster):
    """A daemon that died would be back before any command missed it, but its parent logs that."""
    yield
    for log in ("core/core.log", "nodes/head/agent.log"):
        assert "starting again" not in (cluster.folder_of_cluster / log).read_text()


def test_a_flood_of_output_harms_nothing(cluster, no_restart):
    job = cluster.submit("yes | head -c 100M; echo last", "--env", "RAYTOP_MAX_OUTPUT=8M")
    assert cluster.ended(job)["state"] == "succeeded"
    log = cluster.log(job)
    assert log.endswith("y\nlast\n") and 6 << 20 < len(log) < 9 << 20


def test_endless_forking_ends_only_its_job(cluster, no_restart):
    job = cluster.submit("while :; do (setsid sleep 7020 &); sleep 0.002; done",
                         "--env", "RAYTOP_MAX_PROCESSES=40")
    assert "more than 40 processes" in cluster.ended(job)["why"]["text"]
    assert not cluster.processes("^sleep 7020")


def test_memory_is_counted_over_all_processes_and_shared_pages_once(cluster, no_restart):
    hold = "import os, time; {}; print('held', flush=True); time.sleep({})"
    sharing = hold.format("data = b'x' * (60 << 20); os.fork(); os.fork()", 0.7)
    assert run(cluster, "--memory", "150M", "--", "python3", "-c", sharing).stdout.count("held")
    greedy = hold.format("os.fork(); os.fork(); data = b'x' * (60 << 20)", 600)
    job = cluster.batch("submit", "--memory", "150M", "--", "python3", "-c", greedy).stdout.strip()
    ended = cluster.ended(job)
    assert (ended["why"]["code"], ended["exit_code"]) == ("oom", 137)
    assert "--memory of 150" in ended["why"]["text"]
