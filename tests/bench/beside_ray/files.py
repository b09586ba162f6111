"""Files on their way to workers: `raytop sync-up`, which goes through the head and is durable
there, against `rsync -a` straight to each worker. raytop's link is up, as after any command, and
rsync logs in each time, as when it is typed. Every run sends new content, and is checked.

FILES_SCALE=0.1 makes everything a tenth of the size, for tuning."""

import contextlib
import itertools
import os
import random
import shutil

from harness import BUILD, Lab, require
from harness.shaping import delayed, limit_rate
from measure import medians_in_turns, row, stopwatch

RUNS = int(os.environ.get("FILES_RUNS", 5))
SCALE = float(os.environ.get("FILES_SCALE", 1))
MIB = 2 ** 20


class Race:
    """A head and `count` workers. Each side has its own target, so that neither helps the other."""

    def __init__(self, lab, count):
        self.lab = lab
        head, *self.workers = lab.add_hosts(1 + count)
        self.source = lab.raytop.cwd / "source"
        self.numbers = itertools.count()
        lab.raytop.write("cluster.yaml", {
            "cluster_name": "bench", "min_workers": count, "max_workers": count,
            "provider": {"type": "local", "head_ip": head.address,
                         "worker_ips": [worker.address for worker in self.workers]},
            "auth": {"ssh_user": "root", "ssh_private_key": str(lab.key)},
            "raytop": {"engine": "embedded"}})
        lab.raytop.batch("up", timeout=600)

    def start_afresh(self, sizes):
        """Old targets stay, since a file system is slow to make files after it has removed many."""
        self.target = f"run{next(self.numbers)}"
        if self.source.exists():
            shutil.move(self.source, self.source.with_name(self.target))
        for number, size in enumerate(sizes):
            folder = self.source / f"d{number // 100}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"f{number}").write_bytes(os.urandom(size))

    def timed(self, side, line):
        os.sync()
        took = stopwatch(lambda: self.lab.laptop.sh(line, timeout=1800,
                                                    env={"PATH": f"{BUILD}:/usr/bin:/bin"}))
        self.lab.laptop.run("diff", "-r", self.source, self.workers[-1].home / side / self.target,
                            timeout=600)
        return took

    def ours(self):
        nodes = "--all" if len(self.workers) > 1 else f"--node {self.workers[0].address}"
        return self.timed("ours", f"raytop --batch sync-up {nodes} source/ ours/{self.target}")

    def rsync(self):
        ssh = f"ssh -i {self.lab.key} -oStrictHostKeyChecking=accept-new"
        return self.timed("rsync", "".join(
            f"{require('rsync')} -a --mkpath -e '{ssh}' source/ root@{worker.address}:rsync/"
            f"{self.target} & " for worker in self.workers) + "wait")

    def medians(self, prepare, runs=RUNS):
        return medians_in_turns(runs, lambda: prepare() or 0, self.ours, self.rsync)[1:]


@contextlib.contextmanager
def race_to(count):
    with Lab() as lab:
        yield Race(lab, count)


def small_sizes(count):
    sizes = random.Random(0)
    return [sizes.randrange(100, 2000) for _ in range(int(count * SCALE))]


def large():
    size = int(200 * MIB * SCALE)
    with race_to(1) as race:
        def grow():
            with open(race.source / "d0/f0", "a") as file:
                file.write("one more line\n")

        ours, theirs = race.medians(lambda: race.start_afresh([size]))
        yield row(f"A new file of {size // MIB} MiB to a worker", ours, "rsync", theirs, "s",
                  at_least=0.9)
        ours, theirs = race.medians(grow)
        yield row("That file, grown by a line", ours, "rsync", theirs, "s", at_least=1)


def many():
    sizes = small_sizes(100_000)
    with race_to(1) as race:
        ours, theirs = race.medians(lambda: race.start_afresh(sizes), min(RUNS, 3))
        yield row(f"{len(sizes):,} files of about 1 kB to a worker", ours, "rsync", theirs, "s",
                  at_least=1)
        ours, theirs = race.medians(lambda: None, min(RUNS, 3))
        yield row("Those files again, with nothing changed", ours, "rsync", theirs, "s")


def far():
    sizes = small_sizes(5000)
    with race_to(1) as race, delayed(race.lab, round_trip_s=0.1):
        ours, theirs = race.medians(lambda: race.start_afresh(sizes))
        yield row(f"{len(sizes):,} such files at a 100 ms round trip", ours, "rsync", theirs, "s",
                  at_least=1)


def fanned_out():
    sizes = small_sizes(500) + [int(10 * MIB * SCALE)] * 2
    with race_to(20) as race:
        limit_rate(race.lab, "100mbit")
        ours, theirs = race.medians(lambda: race.start_afresh(sizes), 1)
        yield row(f"A directory of {sum(sizes) // MIB} MiB to 20 workers, from a 100 Mbit/s link",
                  ours, "rsync to each, all at once", theirs, "s", at_least=5)
