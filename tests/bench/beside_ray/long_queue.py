"""What a job costs the core while 100,000 others wait: all alike, and each with its own memory,
priority, user and time limit. The figures are the core's processor time, and its resident
memory, also once it has been killed and has loaded the jobs again.
JOBS=N in the environment sets another length."""

import contextlib
import os
import random
import time
from pathlib import Path

from harness import Raytop, wait_until
from harness.resp import Client, encode
from measure import cpu_seconds, row, show

JOBS = int(os.environ.get("JOBS", 100000))
SAMPLE = 500  # jobs whose cost is measured
CLIENTS = 500  # that fill the queue
MIB = 2 ** 20
CLUSTER = {"cluster_name": "long", "provider": {"type": "process"}, "max_workers": 0,
           "head_node_type": "head",
           "available_node_types": {"head": {"resources": {"CPU": 2, "memory": 2 ** 37}}}}


def alike(number):
    return {"user": "ann", "time_limit_ms": 3600000, "resources": {"CPU": 1, "memory": 64 * MIB}}


def unlike(number):
    roll = random.Random(number).randrange
    return {"user": f"user{number}", "priority": roll(1000000),
            "time_limit_ms": 3600000 + roll(10 ** 8),
            "resources": {"CPU": 1, "memory": 64 * MIB + roll(2 ** 35)}}


class Queue:
    """A cluster whose CPUs are held by one job, until `open` cancels it."""

    def __init__(self, raytop, kind):
        self.raytop, self.kind, self.count = raytop, kind, 0
        raytop.write("cluster.yaml", CLUSTER)
        raytop.batch("up")
        self.client = Client(raytop)
        self.close()

    def close(self):
        self.plug = self.client.call("SUBMIT", command=["sleep", "infinity"], priority=1000000,
                                     resources={"CPU": 2})["id"]
        wait_until(lambda: self.client.call("JOB", job=self.plug)["state"] == "running")

    def open(self):
        self.client.call("CANCEL", job=self.plug)

    def submit(self, clients):
        """One job from each at once, with what `raytop submit` sends."""
        for client in clients:
            client.socket.sendall(encode("SUBMIT", {
                "command": ["true", str(self.count)], "token": f"{self.count:032x}",
                "cwd": "/home/ann/project", **self.kind(self.count)}))
            self.count += 1
        for client in clients:
            client.read()

    def fill(self, count):
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(Client(self.raytop, self.client.path))
                       for _ in range(CLIENTS)]
            while self.count < count:
                self.submit(clients[:count - self.count])

    def succeeded(self):
        return self.client.call("STATUS")["jobs"]["succeeded"]

    def seconds(self):
        return cpu_seconds(self.raytop.processes("raytopd core"))

    def resident(self):
        status = Path(f"/proc/{self.raytop.core().pid}/status").read_text()
        return 1024 * int(status.split("VmRSS:")[1].split()[0])

    def resident_after_restart(self):
        old = self.raytop.core()
        old.kill()
        wait_until(lambda: self.raytop.core().pid != old.pid, "another core")
        wait_until(lambda: self.raytop.batch("status", status=None).returncode == 0,
                   "the core to load its jobs", timeout=600)
        return self.resident()

    def cost_of_submitting(self):
        """One at a time, so that each has a turn of the core to itself."""
        before = self.seconds()
        for _ in range(SAMPLE):
            self.submit([self.client])
        return (self.seconds() - before) / SAMPLE

    def cost_of_running(self):
        before, done = self.seconds(), self.succeeded()
        self.open()
        while self.succeeded() < done + SAMPLE:
            time.sleep(0.2)
        self.close()
        return (self.seconds() - before) / (self.succeeded() - done)


@contextlib.contextmanager
def queue_of(kind, count):
    with Raytop() as raytop:
        queue = Queue(raytop, kind)
        with queue.client:
            queue.fill(count)
            yield queue


def costs(kind):
    with queue_of(kind, JOBS) as queue:
        return {"memory": queue.resident(), "submit": queue.cost_of_submitting(),
                "run": queue.cost_of_running(), "restarted": queue.resident_after_restart()}


def unlike_beside_alike():
    same, different = costs(alike), costs(unlike)
    for key, deed in [("submit", "Accepting a job"), ("run", "Running a job")]:
        yield row(f"{deed}, among {JOBS:,} that all differ", different[key],
                  "The same among alike ones", same[key], "s", at_most=2)
    most = 120 * MIB
    for name, figures in [("alike", same), ("that all differ", different)]:
        for key, when in [("memory", ""), ("restarted", ", after a restart")]:
            verdict = "met" if figures[key] <= most else "**missed**"
            yield (f"| The core's memory with {JOBS:,} queued jobs, {name}{when} | "
                   f"{show(figures[key], 'B')} | | | | {show(most, 'B')}: {verdict} |")
