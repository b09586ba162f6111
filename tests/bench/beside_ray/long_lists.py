"""Listing and the console with 100,000 jobs, and submitting beside task-spooler. JOBS=N in the
environment sets another number."""

import contextlib
import fcntl
import os
import pty
import select
import statistics
import struct
import termios
import time
from pathlib import Path

from harness import BUILD, require
from harness.jobs import job_cluster
from measure import medians_in_turns, row, seconds

JOBS = int(os.environ.get("JOBS", 100000))
SUBMITS = 300
MIB = 1 << 20


@contextlib.contextmanager
def long_queue(count):
    """One job runs, and the rest wait behind it."""
    with job_cluster({"CPU": 1}, keep_jobs=JOBS) as cluster:
        cluster.submit("sleep 100000")
        cluster.submit_many({"command": ["python", "train.py", "--seed", str(number)],
                             "name": f"run-{number}", "user": f"user{number % 12}",
                             "hold": number % 12 == 3} for number in range(2, count + 1))
        yield cluster


def peak_bytes(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def await_output(terminal, text):
    seen = b""
    while text.encode() not in seen:
        assert select.select([terminal], [], [], 120)[0], f"the console never showed {text}"
        seen = seen[-100:] + os.read(terminal, 1 << 16)


def console_costs(cluster, filters):
    """Seconds and bytes until the jobs are on the screen, or until a filter has seen them all."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
    console = cluster.machine.start("sh", "-c", f"echo ready; read go; exec {BUILD}/raytop",
                                    stdin=theirs, stdout=theirs, stderr=theirs,
                                    env={"TERM": "xterm-256color", "LANG": "C.UTF-8"})
    await_output(ours, "ready")
    began = time.monotonic()
    os.write(ours, b"\n")
    await_output(ours, "run-2")
    if filters:
        began = time.monotonic()
        os.write(ours, b"3/run-9999\r*")
        await_output(ours, "marked")
    took = time.monotonic() - began
    peak = max(peak_bytes(process.pid) for process in cluster.processes(r"/raytop$"))
    os.write(ours, b"q")
    console.wait()
    os.close(ours)
    os.close(theirs)
    return took, peak


def long_list():
    with long_queue(JOBS) as cluster:
        last = seconds(cluster.machine, "raytop jobs -n 20", 30)
        opened = [console_costs(cluster, filters=False) for _ in range(9)]
        filtered, filtered_bytes = console_costs(cluster, filters=True)
    for measure, ours, limit, unit in [
        (f"`jobs -n 20`, with {JOBS:,} jobs", last, 0.02, "s"),
        ("Opening the console on them", statistics.median(each[0] for each in opened), 0.1, "s"),
        ("Its peak memory", max(each[1] for each in opened), 40 * MIB, "B"),
        ("Its first filter, which reads every job", filtered, 1, "s"),
        ("Its peak memory after that", filtered_bytes, 40 * MIB, "B"),
    ]:
        yield row(measure, ours, "The limit", limit, unit, at_most=1)


def submits():
    """Each side has one slot, and starts every run with nothing in its queue."""
    tsp = require("tsp")
    with job_cluster({"CPU": 1}) as cluster:
        spool = {"TS_SOCKET": cluster.cwd / "tsp.socket", "TMPDIR": cluster.cwd}

        def rate(command, settle):
            loop = f"sh -c 'for i in $(seq {SUBMITS}); do {command}; done'"
            took = seconds(cluster.machine, loop, 1, warmup=0, env=spool)
            cluster.machine.sh(settle, env=spool)
            return SUBMITS / took

        cluster.machine.run(tsp, env=spool)
        ours, theirs = medians_in_turns(
            9, lambda: rate("raytop submit -- true", "raytop wait --mine"),
            lambda: rate(f"{tsp} true", f"{tsp} -w && {tsp} -C"))
        cluster.machine.run(tsp, "-K", env=spool)
    yield row(f"{SUBMITS} submits from a shell loop, each made durable", ours, "task-spooler",
              theirs, "/s", at_least=0.7)
