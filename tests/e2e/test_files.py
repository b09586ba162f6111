"""The files that go to a job or a node: their times, and those that vanish on the way."""

import os
import time

import pytest

from clusters import lines, processes, up
from harness.jobs import job_cluster

LONG_AGO_NS = 1_500_000_000_123_456_789
MAKEFILE = "main: main.c\n\tcp main.c main\n"


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 2}) as shared:
        yield shared


def write(path, text, mtime_ns=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if mtime_ns:
        os.utime(path, ns=(mtime_ns, mtime_ns))


@pytest.mark.parametrize("clock_ahead_s", [0, 3600])
def test_make_rebuilds_what_was_edited_and_only_once(cluster, clock_ahead_s):
    folder = cluster.cwd / f"project{clock_ahead_s}"
    now_ns = time.time_ns() + clock_ahead_s * 10**9
    write(folder / "Makefile", MAKEFILE, LONG_AGO_NS)
    write(folder / "main", "old\n", now_ns - 2 * 10**9)
    write(folder / "main.c", "new\n", now_ns - 10**9)
    job = cluster.submit("make -s && make -q && cat main && stat -c %.9Y Makefile",
                         "--working-dir", folder)
    assert cluster.ended(job)["state"] == "succeeded"
    assert cluster.log(job) == "new\n1500000000.123456789\n"


def test_sync_keeps_times_both_ways(cluster):
    source, there, back = (cluster.cwd / name for name in ("source", "there", "back"))
    for mtime_ns in LONG_AGO_NS, LONG_AGO_NS + 10**9:
        write(source / "a", "same", mtime_ns)
        cluster.batch("sync-up", f"{source}/", there)
        cluster.batch("sync-down", f"{there}/", back)
        assert (there / "a").stat().st_mtime_ns == (back / "a").stat().st_mtime_ns == mtime_ns


def test_a_touched_mount_gets_its_time_and_repeats_no_setup(raytop):
    source, there = raytop.cwd / "source", raytop.cwd / "there"
    file = processes(0, file_mounts={str(there): str(source)},
                     setup_commands=[f"cat {there}/a >> {raytop.cwd}/runs"])
    for step, text in enumerate(["one\n", "one\n", "two\n"]):
        write(source / "a", text, LONG_AGO_NS + step)
        up(raytop, file)
        assert (there / "a").stat().st_mtime_ns == LONG_AGO_NS + step
    assert lines(raytop.cwd / "runs") == ["one", "two"]


CHURN = """
import os, shutil
while True:
    os.mkdir("a")
    for name in "a/x", "b":
        with open(name, "wb") as file:
            file.write(os.urandom(20000))
    os.symlink("b", "c")
    os.rename("a", "d")
    os.rename("b", "a")
    os.rename("c", "b")
    shutil.rmtree("d")
    os.unlink("a")
    os.unlink("b")
"""


def test_files_may_come_and_go_during_a_submit(cluster):
    folder = cluster.cwd / "busy"
    write(folder / "stays", "here\n")
    churn = cluster.machine.start("/usr/bin/python3", "-c", CHURN, cwd=folder)
    try:
        jobs = [cluster.submit("cat stays", "--working-dir", folder) for _ in range(30)]
        assert churn.poll() is None
    finally:
        churn.kill()
    cluster.batch("wait", *jobs)
    assert cluster.log(jobs[-1]) == "here\n"


def test_wildcards_are_expanded_on_the_node(cluster):
    there, here = cluster.cwd / "wild", cluster.cwd / "tame"
    for name in "a.txt", "b [1].txt", "c.log", "deep.txt/d", "odd[1]", "odd1":
        write(there / name, name)
    cluster.batch("rsync-down", f"{there}/*.txt", here)
    cluster.batch("rsync-down", f"{there}/odd[1]", here)
    assert {str(path.relative_to(here)): path.read_text() for path in here.rglob("*")
            if path.is_file()} == {name: name for name in ("a.txt", "b [1].txt", "deep.txt/d",
                                                           "odd[1]")}
    refused = cluster.batch("rsync-down", f"{there}/*.txt", here / "a.txt", status=2)
    assert "must be a directory" in refused.stderr
    assert "No such file" in cluster.batch("rsync-down", f"{there}/*.csv", here, status=1).stderr
