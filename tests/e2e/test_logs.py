"""Jobs' logs on the embedded engine: their parts, lines, tails, limits and durability."""

import contextlib
import datetime
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import require, wait_until
from harness.jobs import UNTIL, job_cluster
from harness.resp import Client, encode

MARK = "raytop: output was trimmed here, because the log reached its limit\n"
SMALL_LIMIT = ("--env", "RAYTOP_MAX_OUTPUT=1M")


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 4}) as shared:
        yield shared


def run(cluster, script, *options):
    job = cluster.submit(script, *options)
    cluster.batch("wait", job)
    return job


def logs(cluster, *words):
    return cluster.batch("logs", *words).stdout


def raw_log(cluster, job, **body):
    with Client(cluster) as client:
        return b"".join(frame[2] for frame in client.stream("LOGS", job=job, **body)[1])


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def assert_trimmed(log, last):
    """The start and the newest part of `seq LAST`, cut between lines."""
    start, newest = log.split(MARK)
    assert start == numbers(1, start.count("\n")) and len(start) >= 1 << 17
    assert newest == numbers(last + 1 - newest.count("\n"), last) and len(newest) >= 5 << 17
    assert len(start + newest) <= 1 << 20


def bytes_read_by(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


@contextlib.contextmanager
def stopped(process):
    process.kill(signal.SIGSTOP)
    try:
        yield
    finally:
        process.kill(signal.SIGCONT)


@contextlib.contextmanager
def following(cluster, *words):
    """Runs `logs -f`, and gives the process and a function that returns what it has printed."""
    path = cluster.cwd / f"followed-{time.monotonic_ns()}"
    with open(path, "w") as output:
        follower = cluster.start("--batch", "logs", "-f", *words, stdout=output)
    yield follower, path.read_text
    assert follower.wait(60) == 0


def test_elements_that_print_at_once_have_whole_lines_and_their_own_logs(cluster):
    cluster.write("talk.py", "import os\ni = os.environ['RAYTOP_ARRAY_INDEX']\n"
                  "for k in range(2000): print(i, k, 0.5)\n")
    run(cluster, "exec /usr/bin/python3 talk.py", "--array", "1-4", "--name", "talk.py")
    written = {i: [f"{i} {k} 0.5" for k in range(2000)] for i in range(1, 5)}
    assert sorted(logs(cluster, "talk.py").splitlines()) == sorted(sum(written.values(), []))
    for i, lines in written.items():
        assert logs(cluster, f"talk.py.{i}").splitlines() == lines
    assert all(re.fullmatch(r"\[(\d)\] \1 \d+ 0.5", line)
               for line in logs(cluster, "--prefix", "talk.py").splitlines())


def test_the_elements_of_a_range_are_told_apart_to_the_byte(cluster):
    job = run(cluster, "i=$RAYTOP_ARRAY_INDEX; [ $((i % 3)) = 0 ] || printf $i",
              "--array", "10-1208:2")
    with Client(cluster) as client:
        for index in range(10, 1209, 2):
            assert client.log(f"{job}.{index}") == (str(index) if index % 3 else "")
    assert sorted(logs(cluster, "--prefix", job).splitlines()) == sorted(
        f"[{index}] {index}" for index in range(10, 1209, 2) if index % 3)
    assert "its elements are 10-1208:2" in cluster.batch("logs", f"{job}.11", status=1).stderr


def test_an_element_that_waits_behind_a_cancelled_one_is_followed_to_its_end(cluster):
    job = cluster.submit("echo $RAYTOP_ARRAY_INDEX", "--array", "0-2", "--hold")
    cluster.batch("cancel", f"{job}.2")
    with Client(cluster) as client:
        client.socket.sendall(encode("LOGS", {"job": f"{job}.1", "follow": True, "tail": 0,
                                              "until_index_ends": True}))
        client.read()  # says where the tail starts
        cluster.batch("release", job)
        printed = b""
        while isinstance(message := client.read(), list):
            printed += message[2]
    assert printed == b"1\n"


def test_ranks_and_retries_have_their_own_logs(cluster):
    gang = run(cluster, "echo rank $RAYTOP_RANK; echo error $RAYTOP_RANK >&2", "--gang", "3")
    assert logs(cluster, f"{gang}.2") == "rank 2\nerror 2\n"
    assert "has no rank 3" in cluster.batch("logs", f"{gang}.3", status=1).stderr
    array = run(cluster, "echo $RAYTOP_ARRAY_INDEX/$RAYTOP_ATTEMPT; [ $RAYTOP_ATTEMPT = 2 ]",
                "--array", "1-3", "--retries", "1")
    assert logs(cluster, f"{array}.2") == "2/1\n2/2\n"


def test_a_whole_name_comes_before_an_index(cluster):
    run(cluster, "echo element $RAYTOP_ARRAY_INDEX", "--array", "1-2", "--name", "v1")
    lone = run(cluster, "echo named", "--name", "v1.2")
    assert (logs(cluster, "v1.1"), logs(cluster, "v1.2")) == ("element 1\n", "named\n")
    assert "not an array or a gang" in cluster.batch("logs", f"{lone}.1", status=1).stderr
    assert "no job 'v2'" in cluster.batch("logs", "v2.1", status=1).stderr


def test_an_unfinished_line_shows_while_its_element_runs(cluster):
    job = cluster.submit(f"""[ $RAYTOP_ARRAY_INDEX = 1 ] && printf '\\r50%%' || printf 'name? '
                             {UNTIL.format('answered')}; echo done""", "--array", "1-2")
    wait_until(lambda: sorted(raw_log(cluster, job).split(b"\n")) == [b"\r50%", b"name? "],
               "both unfinished lines")
    cluster.release("answered")
    cluster.batch("wait", job)
    assert raw_log(cluster, f"{job}.1") == b"\r50%done\n"
    assert raw_log(cluster, f"{job}.2") == b"name? done\n"


def test_a_lone_jobs_bytes_stay_as_written(cluster):
    written = os.urandom(300000) + b"\rno line break"
    (cluster.cwd / "bytes").write_bytes(written)
    job = run(cluster, "cat bytes; [ $RAYTOP_ATTEMPT = 2 ]", "--retries", "1")
    assert raw_log(cluster, job) == written * 2


def test_a_tail_or_an_element_costs_no_more_than_itself(cluster):
    job = run(cluster, "[ $RAYTOP_ARRAY_INDEX = 2 ] && seq 3 || seq 3000000", "--array", "1-3",
              "--cpus", "4")
    before = bytes_read_by(cluster.core())
    assert logs(cluster, "--tail", "2", job) == "2999999\n3000000\n"
    assert logs(cluster, "--tail", "1", "--prefix", f"{job}.1") == "[1] 3000000\n"
    assert logs(cluster, f"{job}.2") == logs(cluster, "--tail", "9", f"{job}.2") == "1\n2\n3\n"
    assert logs(cluster, "--tail", "0", job) == ""
    assert bytes_read_by(cluster.core()) - before < 2 << 20
    assert logs(cluster, "--tail", "200000", job) == numbers(2800001, 3000000)
    cluster.batch("logs", "--tail", "-1", job, status=2)


def test_following_an_elements_tail_crosses_a_restart_and_ends_with_it(cluster):
    job = cluster.submit(f"""i=$RAYTOP_ARRAY_INDEX; seq 5; printf half; {UNTIL.format('go-$i')}
                             echo ' line'; echo end $i""", "--array", "1-2")
    cluster.await_log(f"{job}.2", "half")
    with following(cluster, "--tail", "2", "--prefix", f"{job}.2") as (_, printed):
        wait_until(lambda: printed() == "[2] 5\n[2] half", printed)
        cluster.core().kill()
        cluster.release("go-2")
    assert printed() == "[2] 5\n[2] half line\n[2] end 2\n"
    assert cluster.job(job)["state"] == "running"
    cluster.release("go-1")
    cluster.batch("wait", job)


def test_timestamps_are_the_nodes_own(cluster):
    job = cluster.submit(f"echo first; {UNTIL.format('unheard')}; echo second; touch said")
    cluster.await_log(job, "first")
    spool, = cluster.folder_of_cluster.glob(f"nodes/head/jobs/*-{job}/*.log")
    with stopped(cluster.core()):
        earliest = time.time()
        cluster.release("unheard")
        wait_until(lambda: spool.read_text().endswith("second\n"), "the runner to have it")
        latest = time.time()
        wait_until(lambda: time.time() > latest + 0.05, "the clock to move on")
    cluster.batch("wait", job)
    stamp, text = logs(cluster, "--timestamps", "--tail", "1", job).split()
    moment = datetime.datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    assert text == "second" and earliest - 0.02 <= moment <= latest


def test_the_limit_trims_the_log_and_spares_the_job(cluster):
    job = run(cluster, "seq 2000000", *SMALL_LIMIT)
    assert_trimmed(cluster.log(job), 2000000)
    assert logs(cluster, "--tail", "1", job) == "2000000\n"
    kept = cluster.folder_of_cluster / "core/logs"
    files = [kept / f"job-{job}", *kept.glob(f"more-job-{job}/*")]
    assert sum(path.stat().st_size for path in files) < 1.1 * (1 << 20)
    assert [event["job"] for event in cluster.json("events")
            if event["code"] == "log_trimmed"].count(job) == 1


@pytest.mark.parametrize("runner_dies", [False, True])
def test_a_flood_while_the_core_is_away_is_bounded_on_the_node(cluster, runner_dies):
    name = f"flood-{runner_dies}"
    job = cluster.submit(f"echo 1; {UNTIL.format(name)}; seq 2 2000000; {UNTIL.format(name * 2)}",
                         *SMALL_LIMIT)
    cluster.await_log(job, "1")
    spool, = cluster.folder_of_cluster.glob(f"nodes/head/jobs/*-{job}/*.log")
    with stopped(cluster.core()):
        cluster.release(name)
        size = len(numbers(1, 2000000)).to_bytes(8, "little")
        wait_until(lambda: spool.read_bytes().endswith(size), "the whole flood")
        assert spool.stat().st_size < 1.25 * (1 << 20)
        if runner_dies:
            cluster.runners(job)[0].kill()
        else:
            cluster.release(name * 2)
    assert cluster.ended(job)["state"] == ("failed" if runner_dies else "succeeded")
    assert_trimmed(cluster.log(job), 2000000)


def test_a_follower_carries_on_across_a_trim(cluster):
    job = cluster.submit(f"echo 1; {UNTIL.format('pour')}; seq 2 2000000", *SMALL_LIMIT)
    with following(cluster, job) as (_, printed):
        wait_until(printed, "the first line")
        with stopped(cluster.processes(f"logs -f {job}$")[-1]):
            cluster.release("pour")
            cluster.batch("wait", job)
    *_, newest = stretches = printed().split(MARK)
    assert len(stretches) > 1 and newest.endswith(numbers(1950000, 2000000))
    assert stretches[0].startswith(numbers(1, 20000))


def test_one_ranks_flood_costs_the_others_nothing(cluster):
    job = run(cluster, f"""if [ $RAYTOP_RANK = 1 ]; then
                               {UNTIL.format('middle')}; echo Traceback; {UNTIL.format('heard')}
                           else
                               seq 200000; touch middle; {UNTIL.format('heard')}; seq 200001 900000
                           fi & [ $RAYTOP_RANK = 0 ] ||
                           until raytop logs $RAYTOP_JOB_ID.1 | grep -q T && touch heard; do :; done
                           wait""", "--gang", "2", *SMALL_LIMIT)
    assert "Traceback" not in cluster.log(job)
    assert logs(cluster, f"{job}.1") == "Traceback\n"
    assert logs(cluster, f"{job}.0").endswith(numbers(850000, 900000))


def test_the_console_pages_and_searches_across_a_trim(cluster):
    job = cluster.submit(f"seq 400000; {UNTIL.format('more')}; seq 400001 900000; "
                         f"{UNTIL.format('seen')}", *SMALL_LIMIT)
    cluster.await_log(job, "\n400000\n")
    terminal = cluster.terminal()
    terminal.await_text("jobs")
    terminal.type(f":logs {job}")
    terminal.keys("Enter")
    terminal.await_text("399999")
    cluster.release("more")
    terminal.await_text("899999")
    start, newest = cluster.log(job).split(MARK)
    terminal.type("/trimmed here")
    terminal.keys("Enter")
    terminal.await_text(MARK.strip())
    terminal.await_text(f"{newest.split()[0]}\n")
    terminal.await_text(f"{start.split()[-1]}\n")
    terminal.type("/899990")
    terminal.keys("Enter")
    terminal.await_text("899987")
    terminal.close()
    cluster.release("seen")
    cluster.batch("wait", job)


@contextlib.contextmanager
def small_disk(size):
    with job_cluster({"CPU": 2}) as own:
        folder = own.folder_of_cluster / "core/logs"
        own.machine.run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)
        yield own, lambda: own.machine.run("mount", "-o", "remount,size=1g", folder)


def warnings(cluster):
    return {warning["code"]: warning["text"] for warning in cluster.json("status")["warnings"]
            if warning["code"] != "disk_low"}


def test_a_flood_is_announced_and_leaves_the_head_room():
    with small_disk("100m") as (own, enlarge):
        flood = own.submit("yes | head -c 60M; echo last")
        wait_until(lambda: set(warnings(own)) == {"log_outgrows_disk", "output_waits"}, "warnings")
        assert own.batch("submit", "--wait", "--", "echo", "short").stdout == "short\n"
        enlarge()
        own.batch("wait", flood)
        assert logs(own, "--tail", "2", flood) == "y\nlast\n" and not warnings(own)
        assert len(raw_log(own, flood)) == (60 << 20) + 5


def test_output_without_room_is_given_up_only_when_the_user_says_so():
    with small_disk("64k") as (own, enlarge):
        kept, given_up = (own.submit(f"seq 100000; touch {name}; exec sleep 7301")
                          for name in ("a", "b"))
        wait_until(lambda: len(own.processes("^sleep 7301")) == 2, "both to have printed")
        wait_until(lambda: "cancel --grace 0" in warnings(own).get("output_waits", ""), "a warning")
        cancelling = own.start("--batch", "cancel", kept)
        own.batch("cancel", "--grace", "0", given_up)
        assert own.ended(given_up)["state"] == "cancelled"
        wait_until(lambda: not own.processes("^sleep 7301"), "both to be stopped")
        assert own.job(kept)["state"] == "running"
        enlarge()
        assert own.ended(kept)["state"] == "cancelled" and cancelling.wait(60) == 0
        assert own.log(kept) == numbers(1, 100000)
        assert [event["job"] for event in own.json("events")
                if event["code"] == "log_incomplete"] == [given_up]


def test_output_that_waits_does_not_count_toward_the_time_limit():
    with small_disk("64k") as (own, enlarge):
        job = own.submit("exec seq 100000", "--time-limit", "3s")
        wait_until(lambda: warnings(own), "its output to wait")
        later = own.submit("exec sleep 600", "--time-limit", "3s")
        assert own.ended(later)["why"]["code"] == "time_limit"
        enlarge()
        assert own.ended(job)["state"] == "succeeded" and own.log(job) == numbers(1, 100000)


@pytest.mark.once
def test_a_log_is_synced_before_its_jobs_end_is_stored(cluster, tmp_path):
    trace = tmp_path / "trace"
    tracer = subprocess.Popen([require("strace"), "-fy", "-s", "9999", "-o", trace, "-e",
                               "fsync,fdatasync,write,pwrite64", "-p", str(cluster.core().pid)],
                              stderr=subprocess.PIPE, text=True)
    assert "attached" in tracer.stderr.readline()
    silent, talker = run(cluster, "true"), run(cluster, "echo hello")
    tracer.terminate()
    tracer.communicate()
    calls = trace.read_text().splitlines()
    end = next(at for at, call in enumerate(calls)
               if re.search(rf"job/{talker}\b.*state\W+succeeded", call))
    synced = re.findall(r"sync\(\d+<.*/core/(logs[^>]*)>", "\n".join(calls[:end]))
    assert sorted(synced) == ["logs", f"logs/index-job-{talker}", f"logs/job-{talker}"]
    assert not list(cluster.folder_of_cluster.glob(f"core/logs/*job-{silent}"))


def test_a_log_that_is_slow_to_read_holds_up_nobody_else(cluster):
    job = run(cluster, "echo hello")
    index = cluster.folder_of_cluster / f"core/logs/index-job-{job}"
    index.unlink()
    os.mkfifo(index)  # opening it waits for a writer, as it might for a disk
    with Client(cluster) as reader:
        reader.socket.sendall(encode("LOGS", {"job": job, "timestamps": True}))
        assert logs(cluster, run(cluster, "echo other")) == "other\n"
        with open(index, "wb"):
            assert reader.read()[2] == b"- hello\n"
    index.unlink()


def test_parts_and_tails_are_read_from_the_history(raytop):
    raytop.write("cluster.yaml", {"cluster_name": "kept", "provider": {"type": "process"}})
    raytop.batch("up")
    raytop.batch("submit", "--wait", "--array", "1-3", "--", "printenv", "RAYTOP_ARRAY_INDEX")
    raytop.batch("submit", "--wait", *SMALL_LIMIT, "--", "seq", "500000")
    raytop.batch("down")
    assert logs(raytop, "--prefix", "1.2") == "[2] 2\n"
    assert logs(raytop, "--tail", "1", "2") == "500000\n"
    assert_trimmed(logs(raytop, "2"), 500000)
