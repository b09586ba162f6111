"""Neither `down` nor an edited file takes a node away before its jobs' results are safe."""

import pytest

from clusters import (SmallDisk, assert_clean, fetched, listed_with_idle_head, start_saver,
                      stop_core, throttle, up)
from harness import Lab, wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def hosts():
    with Lab(2) as lab:
        yield lab


def launch(lab, name, **more):
    """Returns its user, and its file. Only the worker takes jobs."""
    raytop = lab.add_raytop()
    cluster = listed_with_idle_head(lab, name, **more)
    up(raytop, cluster)
    return raytop, cluster


@pytest.mark.parametrize("flags", [[], ["--workers-only"]])
def test_down_waits_for_a_checkpoint_on_a_slow_link(hosts, flags):
    raytop, _ = launch(hosts, f"slow{len(flags)}")
    job = start_saver(raytop, 7 * MIB)
    throttle(hosts.hosts[1], "8mbit")
    said = raytop.batch("down", "--force", *flags).stderr
    throttle(hosts.hosts[1], None)
    assert f"Waiting for the results of job {job}" in said
    assert len(fetched(raytop, job)) == 7 * MIB
    wait_until(lambda: raytop.json("jobs")[0]["state"] == "cancelled")
    raytop.batch("down")
    assert_clean(hosts, hosts.hosts)


def test_no_job_is_taken_while_down_waits(hosts):
    raytop, _ = launch(hosts, "late")
    stubborn = raytop.batch("submit", "--grace", "1h", "--", "sh", "-c",
                            "trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done")
    job = stubborn.stdout.strip()
    wait_until(lambda: "ready" in raytop.batch("logs", job).stdout)
    down = raytop.start("--batch", "down", "--force")
    wait_until(lambda: "asked" in raytop.batch("logs", job).stdout)
    assert "is going down" in raytop.batch("submit", "--", "true", status=1).stderr
    raytop.batch("cancel", "--grace", "0", job)
    assert down.wait(60) == 0
    assert [each["id"] for each in raytop.json("jobs")] == [job]


def test_results_that_the_head_has_no_room_for_come_straight_home(hosts):
    SmallDisk(hosts.hosts[0], "/root/.local/state/raytop/clusters/full", "8m")
    raytop, cluster = launch(hosts, "full")
    job = start_saver(raytop, 12 * MIB)
    raytop.batch("down", "--force")
    assert len(fetched(raytop, job)) == 12 * MIB
    assert "stay on this machine" in up(raytop, cluster)
    assert len(fetched(raytop, job)) == 12 * MIB
    raytop.batch("down")
    assert len(fetched(raytop, job)) == 12 * MIB


def test_results_that_cannot_be_brought_stay_are_named_and_are_collected_later(hosts):
    raytop, cluster = launch(hosts, "cut", raytop={"reconnect_grace": "1s"})
    head, worker = hosts.hosts
    job = start_saver(raytop, 1000, at_once=True)
    worker.partition(head)
    wait_until(lambda: raytop.json("jobs")[0]["state"] == "failed")
    assert f"{worker.address}: job {job}" in raytop.batch("down", status=1).stderr
    worker.heal()
    up(raytop, cluster)
    wait_until(lambda: raytop.json("jobs")[0]["results"]["state"] == "kept")
    assert len(fetched(raytop, job)) == 1000
    raytop.batch("down")


def test_a_host_that_leaves_the_file_first_sends_its_results(hosts):
    raytop, cluster = launch(hosts, "edited")
    job = start_saver(raytop, 3 * MIB)
    cluster["provider"]["worker_ips"] = []
    del cluster["available_node_types"]["worker"]
    up(raytop, cluster, "--force")
    assert len(raytop.json("nodes")) == 1 and len(fetched(raytop, job)) == 3 * MIB
    raytop.batch("down")


def test_purge_names_the_results_that_nobody_has_fetched_and_asks(hosts):
    raytop, _ = launch(hosts, "purged")
    seen = start_saver(raytop, 1000, "--name", "seen", at_once=True)
    start_saver(raytop, 1000, "--name", "unseen", at_once=True)
    raytop.batch("cancel", seen)
    raytop.batch("wait", seen, status=None)
    fetched(raytop, seen)
    start_saver(raytop, 1000, "--name", "late", at_once=True)
    raytop.batch("down", "--force")

    terminal = raytop.terminal("down", "--purge")
    terminal.await_text("Tear down")
    terminal.keys("y", "Enter")
    terminal.await_text("Delete them?")
    assert "2 unseen" in terminal.screen() and "1 seen" not in terminal.screen()
    terminal.keys("n", "Enter")
    terminal.await_text("nothing was changed")
    assert len(raytop.json("jobs")) == 3
    fetched(raytop, "3")  # from the history, by a core that is gone before the purge
    for process in raytop.processes("raytopd core"):
        process.kill()
    wait_until(lambda: not raytop.processes("raytopd core"))
    said = raytop.batch("down", "--purge").stderr
    assert "2 unseen" in said and "3 late" not in said
    assert not (raytop.state / "clusters/purged").exists()


def test_abandon_deletes_what_an_earlier_down_left_on_a_host(hosts):
    raytop, _ = launch(hosts, "dropped")
    head, worker = hosts.hosts
    job = start_saver(raytop, 1000, at_once=True)
    stop_core(raytop, head, "dropped")
    assert f"{worker.address}: job {job}" in raytop.batch("down", status=1).stderr
    folder = worker.home / ".local/state/raytop/clusters/dropped"
    assert list(folder.rglob("checkpoint"))
    raytop.batch("down", "--abandon")
    assert not list(folder.rglob("checkpoint"))
