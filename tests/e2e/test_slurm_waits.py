"""Allocations that wait in Slurm's queue, and work that no allocation lasts long enough for."""

import re

import pytest

from harness import wait_until
from harness.slurm import SlurmLab
from slurm_steps import WHOLE_HOST, one_type


@pytest.fixture(scope="module")
def site():
    with SlurmLab(1) as lab:
        yield lab


@pytest.fixture
def lab(site):
    site.up(one_type(WHOLE_HOST, max_workers=8), {"max_pending": 2}, max_workers=8,
            idle_timeout_minutes=0.02)
    yield site
    site.reset()


def reason(lab, what):
    return (lab.raytop.json("why", what)["why"] or {"text": ""})["text"]


def test_work_says_what_its_node_waits_for_and_needless_launches_leave_the_queue(lab):
    lab.occupy("--exclusive", "--time=2:00:00")
    lab.raytop.batch("submit", "--cpus", "4", "--array", "1-6", "--", "true")
    waits = r"waits as Slurm job (\d+), for (Resources|Priority), and is expected to start in"
    whole = f"2 nodes starting; at most 2 may wait for a machine at once; n1 {waits} [12]h"
    found = wait_until(lambda: re.search(whole, reason(lab, "1")), lambda: reason(lab, "1"))
    pending = [each["id"] for each in lab.allocations("PENDING")]
    assert len(pending) == 2 and found[1] in pending
    assert re.search(waits, reason(lab, "n1"))
    assert f"as Slurm job {found[1]}" in lab.raytop.batch("status").stdout

    lab.raytop.batch("cancel", "1")
    wait_until(lambda: not lab.allocations("PENDING"), "the withdrawal of both")
    assert [node["id"] for node in lab.raytop.json("nodes")] == ["head"]


def test_nothing_runs_on_the_login_node_and_an_idle_allocation_is_given_back(lab):
    ran = lab.raytop.batch("submit", "--wait", "--cpus", "0", "--", "hostname", timeout=120)
    assert lab.nodes[0].name in ran.stdout + lab.raytop.batch("logs", "1").stdout
    wait_until(lambda: not lab.allocations(), "the idle allocation's end")


def test_work_longer_than_any_allocation_is_infeasible(lab):
    before = len(lab.calls("sbatch"))
    said = lab.raytop.batch("submit", "--time-limit", "1h", "--", "true").stderr
    why = lab.raytop.json("why", "1")["why"]
    assert why["code"] == "infeasible"
    assert "its time limit of 1h" in why["text"] and "one of cpu can work for 26m55s" in why["text"]
    assert "does not have: it needs a node for its time limit of 1h" in said
    assert len(lab.calls("sbatch")) == before and not lab.allocations()
