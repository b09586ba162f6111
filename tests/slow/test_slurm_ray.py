"""Real Ray in real Slurm's allocations: one cluster, whose tests follow one another."""

import contextlib
import json
import re

import pytest

from harness import require, wait_until
from harness.slurm import SlurmLab

pytestmark = pytest.mark.timeout(600)

TYPES = {"gpu": {"max_workers": 2,
                 "node_config": {"cpus-per-task": 1, "mem": "1G", "gres": "gpu:1",
                                 "time": "1:00:00"}}}
PATIENT = ("export RAY_enable_worker_prestart=0 RAY_DASHBOARD_STARTUP_TIMEOUT_S=200 "
           "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT=200 "
           "RAY_raylet_start_wait_time_s=120 RAY_agent_register_timeout_ms=200000\n")
TASKS = """
import json, ray
ray.init()

@ray.remote(num_gpus=1, num_cpus=0)
class Holder:
    def node(self):
        return ray.get_runtime_context().get_node_id()

holders = [Holder.remote() for _ in range(2)]
print("nodes", len(set(ray.get([each.node.remote() for each in holders]))))
"""
RESUMES = """
if [ -e checkpoint ]; then echo "resumed from $(cat checkpoint)"; exit; fi
trap 'echo "$RAYTOP_NODE_ID" >checkpoint; exit 1' TERM
echo working
while :; do sleep 0.2; done
"""


@contextlib.contextmanager
def site(**more):
    ray = require("ray")
    with SlurmLab(1, cpus=4, gpus=2, path=ray.parent) as lab:
        lab.ray = ray
        bashrc = lab.home / ".bashrc"
        bashrc.write_text(PATIENT + bashrc.read_text())
        lab.raytop.write("cluster.yaml", lab.cluster_file(TYPES, idle_timeout_minutes=30, **more))
        lab.raytop.write("job/tasks.py", TASKS)
        lab.raytop.write("job/resumes.sh", RESUMES)
        yield lab


@pytest.fixture(scope="module")
def lab():
    with site() as lab:
        yield lab


def submit(lab, *arguments):
    return lab.raytop.json("submit", "--working-dir", "job", *arguments)["id"]


def output(lab, job):
    return lab.raytop.batch("logs", job).stdout


def finish(lab, job):
    lab.raytop.batch("wait", job, timeout=400)
    return output(lab, job)


def nodes(lab):
    return {node["id"]: node for node in lab.raytop.json("nodes")}


def allocation_of(lab, node):
    return re.search(r"its machine \((\d+)\) ends in", lab.raytop.batch("why", node).stdout)[1]


def end_soon(lab, node):
    """Slurm's limits are whole minutes."""
    job = allocation_of(lab, node)
    minutes, seconds = lab.slurm("squeue", "-hj", job, "-o%M").strip().split(":")
    lab.slurm("scontrol", "update", f"JobId={job}",
              f"TimeLimit={int(minutes) + 1 + (int(seconds) > 15)}")
    return job


def strangers(lab):
    return lab.nodes[0].processes("gcs_server.*/tmp/theirs")


def test_the_head_gets_an_allocation(lab):
    lab.raytop.batch("up", timeout=400)
    assert lab.raytop.json("status")["engine"] == "ray"
    assert len(lab.allocations("RUNNING")) == 1
    assert not lab.login.processes("raylet|gcs_server|raytop-node agent")
    total = nodes(lab)["head"]["total"]
    assert (total["CPU"], total["memory"], total.get("GPU", 0)) == (2, 4 << 30, 0)


def test_demand_waits_in_slurm_and_becomes_nodes_that_share_a_host(lab):
    blocker = lab.occupy("--gres=gpu:2", "--time=1:00:00")
    job = submit(lab, "--", "python", "tasks.py")
    wait_until(lambda: "waits as Slurm job" in json.dumps(lab.raytop.json("actors")),
               lambda: lab.raytop.batch("actors").stdout + output(lab, job), timeout=200)
    lab.slurm("scancel", blocker)
    assert "nodes 2" in finish(lab, job)
    workers = [node for node in nodes(lab).values() if node["role"] == "worker"]
    assert [(node["total"]["CPU"], node["total"]["GPU"], node["total"]["memory"])
            for node in workers] == [(1, 1, 1 << 30)] * 2
    for node in workers:
        job = submit(lab, "--gpus", "1", "--node", node["id"], "--",
                     "sh", "-c", "echo in $SLURM_JOB_ID.")
        assert f"in {allocation_of(lab, node['id'])}." in finish(lab, job)


def test_a_job_cut_by_its_allocations_end_resumes(lab):
    job = submit(lab, "--gpus", "1", "--", "sh", "resumes.sh")
    wait_until(lambda: "working" in output(lab, job), timeout=200)
    [node] = next(each for each in lab.raytop.json("jobs") if each["id"] == job)["nodes"]
    end_soon(lab, node)
    assert f"resumed from {node}" in finish(lab, job)
    wait_until(lambda: node not in nodes(lab), "its node to leave")


def test_the_queue_goes_on_when_the_heads_time_is_over(lab):
    job = submit(lab, "--gpus", "1", "--", "sh", "resumes.sh")
    wait_until(lambda: "working" in output(lab, job), timeout=200)
    after = submit(lab, "--after", job, "--", "echo", "later")
    old = end_soon(lab, "head")
    assert "resumed from n" in finish(lab, job)
    assert "later" in finish(lab, after)
    assert allocation_of(lab, "head") != old


def test_a_cancelled_head_is_replaced_beside_another_ray(lab):
    lab.nodes[0].run("sh", "-c", f"{PATIENT}{lab.ray} start --head --temp-dir=/tmp/theirs "
                     "--num-cpus=0 --object-store-memory=80000000 --include-dashboard=false "
                     "--disable-usage-stats", timeout=200)
    old = allocation_of(lab, "head")
    lab.slurm("scancel", old)
    wait_until(lambda: "head_ended" in json.dumps(lab.raytop.json("events")), timeout=100)
    assert "again" in finish(lab, submit(lab, "--gpus", "1", "--", "echo", "again"))
    assert allocation_of(lab, "head") != old


def test_down_leaves_only_the_other_ray(lab):
    lab.raytop.batch("down", timeout=200)
    wait_until(lambda: not lab.allocations(), "an empty queue", timeout=100)
    assert strangers(lab)
    wait_until(lambda: len(lab.nodes[0].processes("raylet/raylet")) == 1, "the end of our raylets")


def test_own_commands_spare_other_rays_and_a_long_job_gets_a_new_head():
    with site(head_start_ray_commands=["true && ray stop --force", "ray start --head"]) as lab:
        lab.nodes[0].run("cp", "/bin/sleep", "/tmp/raylet")
        other = lab.nodes[0].start("/tmp/raylet", "1d")
        lab.raytop.batch("up", timeout=400)
        assert other.poll() is None

        too_long = submit(lab, "--time-limit", "2h", "--", "true")
        wait_until(lambda: lab.raytop.json("why", too_long)["why"]["code"] == "infeasible")
        old = allocation_of(lab, "head")
        lab.slurm("scontrol", "update", f"JobId={old}", "TimeLimit=20")
        wait_until(lambda: re.search(r"ends in 1\dm", lab.raytop.batch("why", "head").stdout),
                   timeout=100)
        job = submit(lab, "--time-limit", "30m", "--", "sh", "-c", "echo in $SLURM_JOB_ID.")
        assert f"in {old}." not in finish(lab, job)
        assert f"in {allocation_of(lab, 'head')}." in output(lab, job)
