"""provider.type slurm on the embedded engine, on real slurmctld and slurmd, as an ordinary user.
tests/slow/test_slurm_faults.py and test_slurm_logins.py have more."""

import re

import pytest

from harness import wait_until
from harness.slurm import SlurmLab
from slurm_steps import (SMALL, WHOLE_HOST, assert_nothing_is_left, kill_core, one_type, ours,
                         release, start_held_job, starts, workers)


@pytest.fixture(scope="module")
def site():
    with SlurmLab(1) as lab:
        yield lab


@pytest.fixture
def lab(site):
    yield site
    site.reset()


def test_demand_becomes_allocations_that_share_a_host_and_go_back_when_idle(lab):
    lab.up(one_type(max_workers=2, idle_timeout_s=1))
    assert not lab.allocations()
    jobs = [start_held_job(lab, name, "--cpus", "2") for name in ("left", "right")]
    assert sorted(starts(lab, "left") + starts(lab, "right")) == [job["id"] for job in ours(lab)]
    assert [(node["address"], node["total"]["CPU"], node["total"]["memory"])
            for node in workers(lab)] == [("host2", 2, 2 ** 30)] * 2

    release(lab, "left")
    wait_until(lambda: [job["id"] for job in ours(lab)] == starts(lab, "right"), "one to go back")
    release(lab, "right")
    lab.raytop.batch("wait", *jobs)
    assert len(starts(lab, "right")) == 1
    assert_nothing_is_left(lab)


def test_up_shows_slurms_refusal_and_launches_nothing(lab):
    said = lab.up({**one_type(), "big": {"node_config": {"partition": "nope"}}}, status=1).stderr
    assert "the node type big is refused" in said and "invalid partition specified: nope" in said
    assert not lab.allocations() and not lab.login.processes("raytopd core")


def test_work_waits_with_slurms_reason_and_down_cancels_only_ours(lab):
    theirs = lab.occupy("--cpus-per-task=4", "--time=20", "--job-name=raytop")
    lab.up(one_type(WHOLE_HOST, max_workers=5), {"max_pending": 2})
    lab.raytop.batch("submit", "--array", "1-5", "--cpus", "4", "--", "true")
    wait_until(lambda: re.search(r"waits as Slurm job \d+, for (Resources|Priority)",
                                 lab.raytop.batch("why", "1").stdout),
               lambda: lab.raytop.batch("why", "1").stdout)
    waiting = ours(lab, "PENDING")
    assert len(waiting) == 2 and len(workers(lab)) == 2

    kill_core(lab)
    wait_until(lambda: all(f"job {job['id']}" in lab.raytop.batch("nodes").stdout
                           for job in waiting), lambda: lab.raytop.batch("nodes").stdout)
    assert ours(lab) == waiting

    lab.raytop.batch("down", "--force")
    assert [job["id"] for job in lab.allocations()] == [theirs]


def test_a_job_outlives_its_core_and_is_retried_after_scancel(lab):
    lab.up(one_type(SMALL, max_workers=1))
    job = start_held_job(lab, "held", "--retries", "1")
    first, = starts(lab, "held")
    kill_core(lab)
    wait_until(lambda: workers(lab, "healthy"), "the node's return")
    assert starts(lab, "held") == [first] == [each["id"] for each in ours(lab)]

    lab.slurm("scancel", first)
    wait_until(lambda: len(starts(lab, "held")) == 2, "a second attempt", 90)
    assert f"{first}" in (events := lab.raytop.batch("events").stdout) and "CANCELLED" in events
    release(lab, "held")
    lab.raytop.batch("wait", job)
    lab.raytop.batch("down")
    assert_nothing_is_left(lab)
