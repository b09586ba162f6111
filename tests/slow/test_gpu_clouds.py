"""A cloud's GPU machine whose image has no driver."""

import pytest

from fake_gcp import FakeGcp
from fake_gpus import FakeGpus
from harness import require, wait_until
from scaling import await_entry, await_stored, events, why, workers
from sleeping import open_cloud

SLOW = 240
STORY = "n1 came up with no GPU, though its machine should have 1: nvidia-smi "


def describe(cloud, engine="embedded", **gpu):
    cloud.file("driverless", {"gpu": {"node_config": cloud.node_config(gpu=True), **gpu}},
               provider={"cache_stopped_nodes": False}, raytop={"engine": engine}, max_workers=4)


def submit(raytop):
    return raytop.batch("submit", "--gpus", "1", "--", "true").stdout.strip()


def await_story(raytop, job):
    wait_until(lambda: STORY in why(raytop, job)["text"], lambda: why(raytop, job)["text"], SLOW)


def warnings(raytop):
    return [each["code"] for each in raytop.json("status")["warnings"]]


@pytest.mark.parametrize("engine", ["embedded", "ray"])
def test_everything_tells_one_story_and_no_more_are_launched(engine):
    options = {"path": require("ray").parent} if engine == "ray" else {}
    with open_cloud(FakeGcp, **options) as cloud:
        raytop = cloud.lab.raytop
        describe(cloud, engine)
        raytop.batch("up", timeout=SLOW)
        job = submit(raytop)
        await_story(raytop, job)
        warning = await_entry(raytop, "warnings", "gpus_missing")["text"]
        assert STORY in warning and "NVIDIA driver" in warning and "`raytop up`" in warning
        assert "infeasible" not in warnings(raytop)
        assert events(raytop, "gpus_missing") == [warning]
        assert warning in " ".join(raytop.batch("why", "n1").stdout.split())
        assert [(each["level"], each["text"]) for each in raytop.json("doctor", status=1)
                if each["check"] == "gpus"] == [("problem", warning)]
        assert STORY in raytop.json("plan", "--live", "3x GPU=1")["unmet"][0]["why"]["text"]

        raytop.batch("drain", "n1")
        wait_until(lambda: not workers(raytop), "n1 to leave", SLOW)
        await_stored(raytop)
        [head] = cloud.running("driverless")
        core = cloud.hosts[head.id].core()
        core.kill()
        wait_until(lambda: core not in cloud.hosts[head.id].processes("raytopd core")
                   and raytop.batch("status", status=None).returncode == 0, "another core", SLOW)
        await_story(raytop, job)
        assert "gpus_missing" in warnings(raytop) and len(events(raytop, "launch")) == 1

        raytop.batch("up", "-y", timeout=SLOW)
        wait_until(lambda: len(events(raytop, "launch")) == 2, "another try", SLOW)
        raytop.batch("down", "--force", timeout=SLOW)


def test_a_driver_that_comes_late_ends_it_and_so_does_a_file_that_wants_no_gpu():
    with open_cloud(FakeGcp) as cloud:
        raytop = cloud.lab.raytop
        gpus = FakeGpus(cloud.lab.shared / "gpus", ["NVIDIA T4"])
        gpus.fail("no driver")
        cloud.host_options = {**cloud.host_options, "mounts": [(gpus.bin, "/usr/local/bin")]}
        describe(cloud, min_workers=1)
        raytop.batch("up", timeout=SLOW)
        assert "NVIDIA-SMI has failed" in await_entry(raytop, "warnings", "gpus_missing")["text"]
        describe(cloud, min_workers=1, resources={"GPU": 0})
        raytop.batch("up", "-y", timeout=SLOW)
        assert "gpus_missing" not in warnings(raytop)

        describe(cloud, min_workers=1)
        raytop.batch("up", "-y", timeout=SLOW)
        await_entry(raytop, "warnings", "gpus_missing")
        gpus.fail(None)
        wait_until(lambda: "gpus_missing" not in warnings(raytop), "the warning's end", SLOW)
        raytop.batch("submit", "--wait", "--gpus", "1", "--", "true", timeout=SLOW)
        raytop.batch("down", "--force", timeout=SLOW)
