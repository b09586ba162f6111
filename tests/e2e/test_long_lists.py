"""More jobs than a page of a listing holds, and than the console reads when it opens."""

import json
import re
import subprocess

import pytest

from harness import wait_until
from harness.jobs import job_cluster
from harness.resp import Client, encode

COUNT = 2300
URGENT = 1800


@pytest.fixture(scope="module")
def cluster():
    """Job 1 has ended, job 2 runs, and the rest are held. Every hundredth is kim's."""
    with job_cluster({"CPU": 1}) as cluster:
        cluster.ended(cluster.submit("true", "--name", "first"))
        cluster.submit("sleep 1000", "--name", "busy")
        cluster.submit_many({"command": ["true"], "hold": True, "name": f"run-{number}",
                             "user": "lee" if number % 100 else "kim",
                             "priority": 5 * (number == URGENT)} for number in range(3, COUNT + 1))
        yield cluster


@pytest.fixture
def console(cluster):
    terminal = cluster.terminal()
    terminal.await_text("busy")
    terminal.type("3")
    terminal.await_text(re.compile(rf"╭─ Jobs .* 1/{COUNT} "))
    yield terminal
    terminal.keys("q")
    assert terminal.await_exit() == 0
    terminal.close()


def selected(name):
    return re.compile(rf"▌ *\d+ +{name} ")


def test_a_watch_may_begin_with_the_first_jobs_and_then_has_every_change(cluster):
    with Client(cluster) as client:
        def names():
            delta = json.loads(client.read()[1])
            return delta, [job["name"] for job in delta.get("jobs", [])]

        client.socket.sendall(encode("WATCH", {"first_jobs": 4}))
        delta, first = names()
        assert delta["partial"] and first == ["busy", f"run-{URGENT}", "run-3", "run-4"]
        cluster.batch("priority", "1500", "1")
        later = wait_until(lambda: names()[1])
        cluster.batch("priority", "1500", "0")
        assert later == ["run-1500"]


def test_a_listing_has_each_job_once_across_pages(cluster):
    text = cluster.batch("jobs", "--json").stdout
    jobs = json.loads(text)
    assert [job["number"] for job in jobs] == list(range(1, COUNT + 1))
    assert text.count("\n  },\n  {\n") == COUNT - 1
    assert [job["id"] for job in cluster.json("jobs", "-n", "2100")] == [
        job["id"] for job in jobs[-2100:]]
    assert [job["id"] for job in cluster.json("jobs", "2200", "7", "90")] == ["7", "90", "2200"]
    assert [job["id"] for job in cluster.json("jobs", "90", "first")] == ["1", "90"]
    title, *lines = cluster.batch("jobs").stdout.splitlines()
    assert [line[title.index("NAME"):].split()[0] for line in lines] == [
        job["name"] for job in jobs]
    assert len(json.loads(cluster.batch("job", "list", "--json").stdout)) == COUNT


def test_the_console_counts_all_jobs_and_moves_through_them(console):
    console.await_text(re.compile(rf"Jobs +{COUNT} .*1 running.*{COUNT - 2} pending"))
    console.await_text(re.compile(rf"busy .*\n.* run-{URGENT} .*\n.* run-3 "))
    console.type("Gk")
    console.await_text(selected(f"run-{COUNT}"))
    console.await_text(f" {COUNT - 1}/{COUNT} ")


def test_paging_down_goes_past_the_jobs_that_were_read_first(console):
    console.keys("NPage")
    place = re.compile(rf" (\d\d)/{COUNT} ")
    step = int(place.search(console.await_text(place))[1]) - 1
    console.keys(*["NPage"] * 39)
    assert 500 < 40 * step < URGENT
    console.await_text(selected(f"run-{1 + 40 * step}"))


def test_the_console_sorts_all_jobs(console):
    console.type(">I")
    console.await_text(selected(f"run-{COUNT}"))


def test_a_job_that_was_not_read_can_be_reached_from_its_event(cluster, console):
    console.type("7/run-2299\r")
    console.await_text(re.compile("l logs.*Esc clear|Esc clear.*l logs"))
    console.type("l")
    console.await_text("Not started yet: held by lee")
    console.keys("Escape")
    console.await_text("─ Events")


def test_keys_typed_ahead_act_on_all_that_a_filter_finds(cluster, console):
    console.type("/user:kim\r*x")
    console.await_text(f"Cancel {COUNT // 100} jobs")
    console.type("y")
    wait_until(lambda: [job["user"] for job in cluster.json("jobs", "--state", "cancelled")] ==
               ["kim"] * (COUNT // 100))


def test_users_counts_what_each_has_running_and_waiting(cluster):
    jobs = [(job["user"], job["state"]) for job in cluster.json("jobs")]
    users = cluster.json("users")
    assert sum(user["pending"] for user in users) > 2000
    for user in users:
        for state in "running", "pending":
            assert user[state] == jobs.count((user["name"], state))


def test_a_name_follows_its_job_through_an_edit(cluster):
    for job in "9", "5", "2201":
        cluster.batch("edit", job, "--name", "run-8")
    for words in ["run-8"], ["--name", "run-8"]:
        assert [job["id"] for job in cluster.json("jobs", *words)] == ["5", "8", "9", "2201"]
    assert [job["id"] for job in cluster.json("jobs", "run-8", "-n", "3")] == ["8", "9", "2201"]
    assert cluster.json("why", "run-8")["id"] == "2201"
    assert "there is no job 'run-9'" in cluster.batch("jobs", "run-9", status=1).stderr


def test_more_jobs_than_one_request_holds_are_cancelled_and_awaited_in_order(cluster):
    numbers = [number for number in range(2199, 1000, -1) if number % 100]
    words = ["--user", "lee", *(f"run-{number}" if number % 2 else number for number in numbers)]
    waiting = cluster.start("wait", "--json", *words, stdout=(cluster.cwd / "ended").open("w"),
                            stderr=subprocess.DEVNULL)
    said = cluster.batch("cancel", *words[:500], "nobody", "1", *words[500:], status=1).stderr
    assert said.splitlines() == ["raytop: there is no job 'nobody'; `raytop jobs` lists them",
                                 "raytop: job 1 had already ended: succeeded"]
    assert waiting.wait(60) == 143
    assert [(job["number"], job["state"]) for job in json.loads(
        (cluster.cwd / "ended").read_text())] == [(number, "cancelled") for number in numbers]
    assert "there is no job 'nobody'" in cluster.batch("wait", *words, "nobody", status=1).stderr


def test_a_job_does_not_start_in_the_room_of_one_that_is_cancelled_with_it(cluster):
    behind = cluster.submit("true")
    cluster.batch("cancel", "busy", behind)
    assert [(job["state"], job["started"] is None) for job in cluster.json(
        "jobs", "busy", behind)] == [("cancelled", False), ("cancelled", True)]


def test_many_elements_are_cancelled_in_any_order_and_each_only_once(cluster):
    job = cluster.submit("true", "--array", "1-5000", "--hold")
    indices = [*range(100, 4000, 3), 7, 4999, 4500, 101]
    said = cluster.batch("cancel", *(f"{job}.{index}" for index in [*indices, 103]), status=1)
    assert said.stderr == f"raytop: element {job}.103 has already ended: cancelled\n"
    assert [row["index"] for row in cluster.json(
        "elements", job, "--state", "cancelled")] == sorted(indices)
