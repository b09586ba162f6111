"""Jobs while their core, agent, runner, node or disk fails."""

import contextlib
import os
import shutil
import signal
import time

import pytest

from harness import require, wait_until
from harness.jobs import UNTIL, job_cluster
from harness.resp import Client, encode

GRACE = 3


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 2, "seat": 1}, {"CPU": 0, "far": 1, "seat": 1},
                     reconnect_grace=f"{GRACE}s") as shared:
        yield shared


def kill_daemon(cluster, pattern):
    """Kills a daemon, and waits for its parent to start it again."""
    daemon = cluster.processes(pattern)[1]
    daemon.kill()
    wait_until(lambda: len({each.pid for each in cluster.processes(pattern)} - {daemon.pid}) >= 2,
               f"another {pattern}")
    wait_until(lambda: cluster.batch("status"), "the core")


def test_a_killed_core_loses_no_job(cluster):
    finished = cluster.submit("echo old")
    cluster.batch("wait", finished)
    running = cluster.submit(f"echo before; {UNTIL.format('adopted')}; echo after", "--cpus", "2")
    queued = cluster.submit("echo once >>queued-ran")
    cluster.await_log(running, "before")
    kill_daemon(cluster, "raytopd core")
    assert [cluster.job(job)["state"] for job in (finished, running, queued)] == [
        "succeeded", "running", "pending"]
    cluster.release("adopted")
    cluster.batch("wait", running, queued)
    assert (cluster.log(finished), cluster.log(running)) == ("old\n", "before\nafter\n")
    assert (cluster.cwd / "queued-ran").read_text() == "once\n"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
def test_output_that_a_runner_never_read_is_kept(cluster, fate):
    go = f"go-{fate.name}"
    job = cluster.submit(f"echo before; {UNTIL.format(go)}; echo after; echo ran >>{go}")
    cluster.await_log(job, "before")
    runner, _ = cluster.runners(job)
    runner.kill(signal.SIGSTOP)
    cluster.release(go)
    journal, = cluster.folder_of_cluster.glob(f"nodes/*/jobs/*-{job}/*.journal")
    wait_until(lambda: "finished" in journal.read_text(), "the command to end")
    runner.kill(fate)
    assert cluster.ended(job)["state"] == "succeeded"
    assert (cluster.log(job), (cluster.cwd / go).read_text()) == ("before\nafter\n", "ran\n")


def test_what_a_job_writes_beside_its_folder_is_never_deleted(cluster):
    (cluster.cwd / "project").mkdir()
    (cluster.cwd / "project/train.py").touch()
    names = ["m.journal", "m.log", "out/m.pt", "program.c"]
    job = cluster.submit(
        f"mkdir ../out; for name in {' '.join(names)}; do echo mine >../$name; done; echo done",
        "--working-dir", "project")
    cluster.batch("wait", job)
    folder, = cluster.folder_of_cluster.glob(f"nodes/*/jobs/*-{job}")

    def left():
        return sorted(os.path.relpath(os.path.join(parent, name), folder)
                      for parent, _, files in os.walk(folder) for name in files)

    wait_until(lambda: left() == names and not cluster.runners(job), left)
    kill_daemon(cluster, "raytopd core")
    cluster.batch("wait", cluster.submit("true"))
    assert left() == names and not cluster.runners(job)


def test_output_and_elements_survive_kills_exactly_once(cluster):
    talker = cluster.submit("""i=0; until [ -e enough ]; do
        seq $((i + 1)) $((i + 500)); i=$((i + 500)); sleep 0.005; done; echo $i >said""")
    cluster.await_log(talker, "500")
    array = cluster.submit("echo $RAYTOP_ARRAY_INDEX | tee -a elements", "--array", "1-300")
    for pattern in ("raytopd core", "agent .* head$") * 3:
        size = len(cluster.log(talker))
        kill_daemon(cluster, pattern)
        wait_until(lambda: len(cluster.log(talker)) > size, "more output")
    cluster.release("enough")
    cluster.batch("wait", talker, array)
    said = int((cluster.cwd / "said").read_text())
    assert cluster.log(talker).split() == [str(number) for number in range(1, said + 1)]
    for text in (cluster.log(array), (cluster.cwd / "elements").read_text()):
        assert sorted(map(int, text.split())) == list(range(1, 301))


def test_more_jobs_write_at_once_than_the_core_keeps_logs_open(cluster):
    os.mkfifo(gate := cluster.cwd / "gate")
    with Client(cluster) as client, open(gate, "r+b", buffering=0) as opener:
        command = ["sh", "-c", f"echo first; read line <{gate}; echo second"]
        jobs = [client.call("SUBMIT", command=command, resources={"CPU": 0.01})["id"]
                for _ in range(40)]
        wait_until(lambda: all(map(client.log, jobs)), "every job to start")
        opener.write(b"\n" * len(jobs))
        cluster.batch("wait", *jobs)
        assert set(map(client.log, jobs)) == {"first\nsecond\n"}


def test_a_log_that_cannot_be_read_is_not_shown_as_empty(cluster):
    job = cluster.submit("true", "--name", "caf\udce9")
    cluster.batch("wait", "caf\udce9")
    (cluster.folder_of_cluster / f"core/logs/job-{job}").symlink_to(f"job-{job}")
    assert "symbolic links" in cluster.batch("logs", job, status=1).stderr


@pytest.mark.parametrize("victims", ["runner", "reaper", "both"])
def test_a_killed_runner_takes_its_job_down_and_says_so(cluster, victims):
    job = cluster.submit("(setsid sleep 7101 &); echo began; sleep 7102")
    cluster.await_log(job, "began")
    wait_until(lambda: len(cluster.processes("^sleep 710")) == 2, "the job's processes")
    runner, reaper = cluster.runners(job)
    doomed = {"runner": [runner], "reaper": [reaper], "both": [reaper, runner]}[victims]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            process.kill(number)
    ended = cluster.ended(job)
    assert ended["state"] == "failed" and "its runner on head was killed" in ended["why"]["text"]
    assert cluster.log(job) == "began\n"
    assert not cluster.processes("^sleep 710")


@contextlib.contextmanager
def full_disk(cluster, folder):
    """Puts `folder` on a small disk, and gives a function that fills it and one that frees it."""
    assert cluster.machine.pid
    folder.mkdir(exist_ok=True)
    cluster.machine.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder)
    filler = folder / ".filler"
    yield (lambda: cluster.machine.run("cp", "/dev/zero", filler, status=1),
           lambda: cluster.machine.run("rm", filler))
    cluster.machine.run("umount", "--lazy", folder)


def urgent_warnings(cluster):
    return [each for each in cluster.json("status")["warnings"] if each["code"] != "disk_low"]


def test_a_full_disk_on_the_node_loses_no_output_and_no_status(cluster):
    with full_disk(cluster, cluster.folder_of_cluster / "nodes/head/jobs") as (fill, free):
        job = cluster.submit(f"echo 0; {UNTIL.format('filled')}; seq 1000000; exit 5")
        cluster.await_log(job, "0")
        fill()
        held = cluster.submit("echo once")
        warning = wait_until(lambda: urgent_warnings(cluster), "a warning")[0]
        assert warning["code"] == "disk_unusable" and "jobs is full" in warning["text"]
        elsewhere = cluster.submit("echo $RAYTOP_NODE_ID", "--cpus", "0", "--resource", "seat=1")
        assert cluster.ended(elsewhere)["exit_code"] == 0 and cluster.log(elsewhere) != "head\n"
        cluster.release("filled")
        assert cluster.ended(job)["exit_code"] == 5
        assert cluster.log(job) == "".join(f"{number}\n" for number in range(1000001))
        assert cluster.job(held)["state"] == "pending"
        free()
        cluster.batch("wait", held)
        assert cluster.log(held) == "once\n" and not urgent_warnings(cluster)


def test_output_waits_on_the_node_while_the_head_has_no_room(cluster):
    with full_disk(cluster, cluster.folder_of_cluster / "core/logs") as (fill, free):
        fill()
        job = cluster.submit("seq 100000")
        warning = wait_until(lambda: urgent_warnings(cluster), "a warning")[0]
        assert warning["code"] == "output_waits" and "No space left" in warning["text"]
        free()
        cluster.batch("wait", job)
        assert cluster.log(job) == "".join(f"{number}\n" for number in range(1, 100001))
        assert not urgent_warnings(cluster)


@contextlib.contextmanager
def silenced(cluster, node):
    """Stops raytop's own processes on a node; its jobs go on."""
    processes = cluster.processes(rf"raytop-node (agent|runner) .*--node {node}\b")
    for process in processes:
        process.kill(signal.SIGSTOP)
    yield
    for process in processes:
        process.kill(signal.SIGCONT)


def start_holding(cluster, resource, script, *options):
    job = cluster.submit(f"echo on $RAYTOP_NODE_ID; {script}", "--cpus", "0",
                         "--resource", f"{resource}=1", *options)
    cluster.await_log(job, "\n")
    return job, cluster.log(job).split()[1]


def test_a_worker_on_a_shared_machine_reports_only_its_own_load(cluster):
    job, node = start_holding(cluster, "far", "exec sleep 600")
    wait_until(lambda: 0 < cluster.node(node)["load"]["memory"] < 100 << 20, "the job's load")
    cluster.batch("cancel", job)
    wait_until(lambda: (load := cluster.node(node)["load"])["cpus"] == load["memory"] == 0, "rest")


def test_the_head_of_a_shared_machine_does_not_count_its_workers_load():
    with job_cluster({"CPU": 1}, {"CPU": 1}) as own, silenced(own, "head"), silenced(own, "n1"):
        with Client(own) as client, Client(own) as head, Client(own) as worker:
            for agent, node in ((head, "head"), (worker, "n1")):
                agent.socket.sendall(encode("AGENT", {"protocol": 1, "node": node}))

            def shown():
                head.socket.sendall(encode("load", {"cpus": 1.9, "memory": 900}))
                worker.socket.sendall(encode("load", {"cpus": 1.2, "memory": 200}))
                return [node.get("load") for node in client.call("NODES")]

            wait_until(lambda: shown() == [{"cpus": 0.7, "memory": 700},
                                           {"cpus": 1.2, "memory": 200}], shown)

            def shown_without_the_worker():
                head.socket.sendall(encode("load", {"cpus": 1.9, "memory": 900}))
                return client.call("NODES")[0].get("load")

            wait_until(lambda: shown_without_the_worker() == {"cpus": 1.9, "memory": 900},
                       "a lost worker's load to stop counting")


def test_a_node_that_returns_within_the_grace_loses_nothing(cluster):
    job, node = start_holding(cluster, "far", f"{UNTIL.format('unheard')}; echo unheard")
    core = cluster.core()
    with silenced(cluster, node):
        cluster.release("unheard")
        wait_until(lambda: cluster.node(node)["state"] == "lost", "the node to be lost")
        core.kill(signal.SIGSTOP)
        time.sleep(GRACE)  # which does not count, since the core does not run
    core.kill(signal.SIGCONT)
    assert cluster.ended(job)["state"] == "succeeded"
    assert cluster.log(job) == f"on {node}\nunheard\n"
    wait_until(lambda: cluster.node(node)["state"] == "healthy" and cluster.node(node).get("load"),
               "the node to be back")


def test_a_node_that_stays_away_fails_its_jobs_and_is_fenced(cluster):
    job, node = start_holding(cluster, "far", "exec sleep 7201")
    script = f"[ $RAYTOP_NODE_ID != {node} ] || exec sleep 7202; {UNTIL.format('seated')}"
    seated = [start_holding(cluster, "seat", script, "--retries", "1")[0] for _ in range(2)]
    cluster.release("seated")
    with silenced(cluster, node):
        ended = cluster.ended(job)
        assert (ended["state"], ended["why"]["code"]) == ("failed", "node_lost")
    wait_until(lambda: not cluster.processes("^sleep 720"), "the disowned processes to be killed")
    assert sorted((ended["state"], ended["attempt"]) for ended in map(cluster.ended, seated)) == [
        ("succeeded", 1), ("succeeded", 2)]


def test_the_history_keeps_outputs_and_drops_unused_files(raytop):
    raytop.write("cluster.yaml", {"cluster_name": "kept", "provider": {"type": "process"}})
    raytop.write("code/in", "kept\n")
    raytop.batch("up")
    raytop.batch("submit", "--wait", "--working-dir", "code", "--output", "out", "--",
                 "sh", "-c", "cat in in >out")
    blobs = raytop.state / "clusters/kept/core/blobs"
    used = set(blobs.iterdir())
    unused = blobs / ("0" * 32)
    unused.touch()
    for blob in blobs.iterdir():
        os.utime(blob, (1, 1))
    kill_daemon(raytop, "raytopd core")
    wait_until(lambda: not unused.exists(), "the sweep")
    raytop.batch("down")
    assert set(blobs.iterdir()) == used
    assert raytop.batch("fetch", "1").stdout == "out\n"
    assert (raytop.cwd / "out").read_text() == "kept\nkept\n"


def test_redis_keeps_a_queued_jobs_folder_when_the_heads_files_are_lost(raytop):
    assert raytop.machine.pid
    raytop.machine.start(require("redis-server"), "--bind", "127.0.0.1", "--save", "")
    raytop.machine.await_port(6379)
    raytop.write("cluster.yaml", {"cluster_name": "kept", "provider": {"type": "process"},
                                  "raytop": {"store": "redis://127.0.0.1"}})
    raytop.write("code/in", "kept\n")
    raytop.batch("up")
    raytop.batch("submit", "--", "sh", "-c", UNTIL.format("replaced"))
    queue = ("submit", "--working-dir", "code", "--after", "1", "--")
    assert not raytop.batch(*queue, "cat", "in").stderr
    os.truncate(raytop.write("code/large", ""), 33 << 20)
    assert "not in Redis" in raytop.batch(*queue, "true").stderr

    shutil.rmtree(raytop.state / "clusters/kept/core/blobs")
    kill_daemon(raytop, "raytopd core")
    (raytop.cwd / "replaced").touch()
    assert raytop.batch("attach", "2").stdout == "kept\n"
    assert "its directory cannot be unpacked" in raytop.batch("attach", "3", status=126).stderr
