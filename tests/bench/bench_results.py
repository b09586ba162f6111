#!/usr/bin/python3
"""What keeping results costs: by the element of an array, and for a job that writes nothing.

    tests/bench/bench_results.py [--against OTHER_BUILD] [--turns N]

Run as root, after a build. With --against, a job that writes nothing is timed in both builds, which
take turns. `make bench` prints the rows on arrays too."""

import argparse
import os
import statistics
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent / "e2e"), str(HERE / "beside_ray")]

from clusters import bytes_sent, listed, processes, up  # noqa: E402
from harness import BUILD, Lab  # noqa: E402
from measure import HEADING, in_turns, medians_in_turns, row, seconds, stopwatch  # noqa: E402

ELEMENT_BYTES = 256 << 10
ARRAY_RUNS = 5
JOBS_A_TURN = 3
FOLDERS = {"no directory": 0, "a directory of 10 files": 10, "a directory of 2,000 files": 2000}


def over_ssh(lab):
    """Two new hosts, of which only the worker takes jobs."""
    head, worker = lab.add_hosts(2)
    return listed(lab, head, [worker], head_node_type="head", available_node_types={
        "head": {"resources": {"CPU": 0}}, "worker": {"resources": {"CPU": 2}, "min_workers": 1}})


def bytes_read(host):
    """By the agent, and by the collections, which are its children. Sockets count too."""
    agent = host.processes("raytop-node agent")[-1]
    return int(Path(f"/proc/{agent.pid}/io").read_text().split()[1])


def array_costs(raytop, worker, elements):
    read, sent = bytes_read(worker), bytes_sent(worker)
    took = stopwatch(lambda: raytop.batch(
        "submit", "--wait", "--working-dir", "code", "--array", f"1-{elements}", "--", "sh", "-c",
        f"head -c {ELEMENT_BYTES} /dev/urandom >$RAYTOP_ARRAY_INDEX", timeout=600))
    costs = {"took": took, "read": bytes_read(worker) - read, "sent": bytes_sent(worker) - sent}
    assert raytop.json("jobs")[-1]["results"]["bytes"] == elements * ELEMENT_BYTES
    return costs


def arrays():
    with Lab() as lab:
        raytop = lab.raytop
        up(raytop, over_ssh(lab))
        raytop.write("code/README", "")
        small, large = (
            {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            for runs in in_turns(ARRAY_RUNS, lambda: array_costs(raytop, lab.hosts[1], 40),
                                 lambda: array_costs(raytop, lab.hosts[1], 400)))
    yield row("An array of 400 that each leave 256 KiB", large["took"], "The same with 40",
              small["took"], "s", at_most=12)
    for key in ("read", "sent"):
        yield row(f"What its node {key} to keep them", large[key], "What they wrote",
                  400 * ELEMENT_BYTES, "B", at_most=1.2)


def launch(lab, build, cluster):
    """Returns a function that times a job which writes nothing, in a folder of that many files."""
    raytop = lab.add_raytop()
    raytop.machine.env["PATH"] = f"{build}:{raytop.machine.env['PATH']}"
    raytop.write("cluster.yaml", cluster)
    raytop.machine.run(build / "raytop", "--batch", "up")
    for files in FOLDERS.values():
        for number in range(files):
            raytop.write(f"code{files}/{number}", os.urandom(5000).hex())

    def time_job(files):
        folder = f"--working-dir code{files}" if files else ""
        return seconds(raytop.machine, f"{build}/raytop --batch submit --wait {folder} -- true",
                       JOBS_A_TURN)
    return time_job


def idle_jobs(other, turns):
    for where, make_cluster in {"on one machine": lambda lab: processes(),
                                "over SSH": over_ssh}.items():
        with Lab() as lab:
            ours, theirs = (launch(lab, build, make_cluster(lab)) for build in (BUILD, other))
            for what, files in FOLDERS.items():
                now, before = medians_in_turns(turns, lambda: ours(files), lambda: theirs(files))
                yield row(f"A job that writes nothing, {where}, with {what}", now,
                          "The other build", before, "s", at_most=1.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), metavar="OTHER_BUILD")
    parser.add_argument("--turns", type=int, default=31)
    options = parser.parse_args()
    print(HEADING)
    for rows in (arrays(), idle_jobs(options.against, options.turns) if options.against else ()):
        for each in rows:
            print(each, flush=True)


if __name__ == "__main__":
    main()
