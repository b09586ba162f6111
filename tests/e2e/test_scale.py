"""The autoscaler on process nodes, and `plan`, `why`, `request` and `drain`."""

import json
import re
import subprocess
import time

import pytest

from clusters import lines, up
from harness import SOURCE, wait_until
from harness.jobs import UNTIL, JobCluster, job_cluster
from scaling import await_entry, await_stored, await_workers, elastic, events, why, workers

LAPTOP = SOURCE / "examples/laptop.yaml"
NEVER_READY = {"boot_seconds": 3600}


@pytest.fixture
def raytop():
    with JobCluster() as runner:
        yield runner


def restart_core(raytop):
    await_stored(raytop)
    core = raytop.core()
    core.kill()
    wait_until(lambda: core not in raytop.processes("raytopd core")
               and raytop.batch("status", status=None).returncode == 0, "another core")


def test_plan_needs_no_cluster(raytop):
    plan = raytop.json("plan", LAPTOP, "--demand", "40x CPU=2,GPU=1", "--demand", "GPU=16")
    assert plan["launch"] == {"cpu": 1, "gpu": 3}
    assert [(row["shape"], row["count"], row["why"]["code"]) for row in plan["unmet"]] == [
        ({"CPU": 2, "GPU": 1}, 34, "max_workers"), ({"GPU": 16}, 1, "infeasible")]
    assert plan["cost"]["added_per_hour"] == pytest.approx(0.19 + 3 * 2.45)
    assert raytop.json("plan", LAPTOP, "4x CPU=1 strict_spread")["launch"] == {"cpu": 3}
    assert "gpu is at max_workers 3" in raytop.batch("plan", LAPTOP, "9x GPU=1").stdout
    for wrong in ("40 CPU", "0x CPU=1", "3x", "CPU=-1", "99999999999999999999x CPU=1"):
        assert raytop.batch("plan", LAPTOP, "--demand", wrong, status=2).stderr

    raytop.write("cloud.yaml", {
        "cluster_name": "cloud", "provider": {"type": "aws", "region": "us-west-2"},
        "max_workers": 20, "upscaling_speed": 1, "head_node_type": "head",
        "available_node_types": {
            "head": {"node_config": {"InstanceType": "m5.large"}, "max_workers": 0},
            "gpu": {"node_config": {"InstanceType": "g5.12xlarge"}}}})
    plan = raytop.json("plan", "cloud.yaml", "--demand", "40x GPU=1")
    assert (plan["launch"], plan["at_once"]) == ({"gpu": 10}, 5)
    assert raytop.json("plan", "cloud.yaml", "--demand", "40 GPU=1") == plan
    assert not raytop.processes("raytop")


@pytest.mark.parametrize("login", [{}, {"login": "hpc.example"}])
def test_plan_on_slurm_launches_allocations_and_spares_the_login_node(raytop, login):
    def launches(engine, demand):
        raytop.write("hpc.yaml", {
            "provider": {"type": "slurm", **login}, "max_workers": 4, "raytop": {"engine": engine},
            "available_node_types": {"cpu": {"node_config": {"cpus-per-task": 8}}}})
        plan = raytop.json("plan", "hpc.yaml", demand)
        assert not plan["unmet"]
        return plan["launch"]

    assert launches("embedded", "3x CPU=8") == {"cpu": 3}
    assert launches("embedded", "CPU=1") == {"cpu": 1}
    assert launches("ray", "CPU=1") == {}  # Ray's head is an allocation of its own


def test_forty_tasks_are_forty_launches_at_once(raytop):
    up(raytop, elastic({"gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": NEVER_READY}},
                       upscaling_speed=10000))
    too_large = raytop.submit("true", "--gpus", "2")
    assert why(raytop, too_large) == {"code": "infeasible",
                                      "text": "needs 2 GPU; the largest type, gpu, has 1"}
    job = raytop.submit("true", "--gpus", "1", "--array", "1-40")
    wait_until(lambda: len(workers(raytop, "launching")) == 40, "40 launches")
    assert events(raytop, "launch") == ["launching 40 gpu for 40 array elements of 1 CPU, 1 GPU"]
    assert "40 pending array elements (40 nodes starting)" in raytop.batch("status").stdout
    assert why(raytop, job)["code"] == why(raytop, "n40")["code"] == "starting"
    live = raytop.json("plan", "--live", "--demand", "12x GPU=1")
    assert live["launch"] == {"gpu": 10} and live["unmet"][0]["count"] == 2
    assert "nothing here is called 'n41'" in raytop.batch("why", "n41", status=1).stderr
    raytop.submit("true", "--gpus", "1", "--gang", "99")
    assert "99 pending gang members" in raytop.batch("status").stdout
    raytop.batch("request", "--gpus", "1")
    raytop.batch("request", "--clear")
    assert "request r1 was cleared by" in raytop.batch("why", "r1").stdout


def test_a_job_that_fits_no_type_is_a_warning_for_as_long_as_it_waits(raytop):
    cluster = elastic({"w": {"resources": {"CPU": 1, "GPU": 1}}})
    up(raytop, cluster)
    large, odd = raytop.submit("true", "--gpus", "2"), raytop.submit("true", "--resource", "fpga=1")
    assert "Nor can jobs of 1 more shape" in await_entry(raytop, "warnings", "infeasible")["text"]
    raytop.batch("cancel", odd)
    [warning] = raytop.json("status", "--check", status=1)["warnings"]
    assert "1 job of 1 CPU, 2 GPU cannot run: needs 2 GPU" in warning["text"]
    assert "more shape" not in warning["text"]

    cluster["available_node_types"]["w"]["resources"]["GPU"] = 2
    up(raytop, cluster)
    assert raytop.ended(large)["state"] == "succeeded"
    raytop.batch("status", "--check")


def test_it_grows_learns_a_type_shrinks_and_sees_work_come_one_at_a_time(raytop):
    up(raytop, elastic({"w": {"resources": {"CPU": 1}}}, idle_timeout_minutes=0.002))
    job = raytop.submit(UNTIL.format("go"), "--array", "1-3", "--memory", "64M")
    wait_until(lambda: all(f"job {job}" in node["why"]["text"]
                           for node in await_workers(raytop, *["work"] * 3)), "each to start")
    assert [text.split(" for ")[0] for text in events(raytop, "launch")] == [
        "launching 1 w", "launching 2 w"]
    raytop.release("go")
    await_workers(raytop)
    assert "is removed: idle" in why(raytop, "n1")["text"]
    assert why(raytop, job)["code"] == "exit"

    for _ in range(3):
        assert not raytop.json("status")["notes"]
        raytop.batch("submit", "--wait", "--", "true")
        await_workers(raytop)
    assert "raytop request" in await_entry(raytop, "notes", "one_at_a_time")["text"]


def test_a_forgotten_request_is_named_reported_kept_and_released(raytop):
    cluster = elastic({"w": {"resources": {"CPU": 4}}}, idle_timeout_minutes=0.005, raytop={
        "prices": {"head": 1, "w": 3600}, "max_cost_per_hour": 11000, "on_event": "cat >> heard"})
    up(raytop, cluster)
    raytop.batch("status", "--check")
    said = raytop.batch("request", "--cpus", "16", "--user", "ann")
    assert "max_cost_per_hour" in said.stderr
    await_workers(raytop, *["request"] * 3)
    wait_until(lambda: len(await_entry(raytop, "warnings", "held_unused")["nodes"]) == 3)
    assert "held by request r1 for 16 CPU, made by ann" in raytop.batch(
        "status", "--check", status=1).stdout
    heard = raytop.cwd / "heard"
    wait_until(lambda: heard.exists() and '"held_unused"' in heard.read_text(), "the hook")
    raytop.submit("exit 3")
    wait_until(lambda: any(json.loads(line).get("exit_code") == 3
                           for line in heard.read_text().split("\n")[:-1]), "the job's end")

    before = raytop.json("status")["cost"]
    assert before["per_hour"] == 10801 and 0 < before["idle"] < before["total"]
    restart_core(raytop)
    assert raytop.json("status")["cost"]["total"] > before["total"]
    assert "still standing" in raytop.batch("request", "--clear").stderr
    assert [row["user"] for row in raytop.json("status")["requests"]] == ["ann"]

    cluster["raytop"].update(release_unused_after="1s", on_event="echo oops; exit 7")
    up(raytop, cluster)
    await_workers(raytop)
    assert "request r1" in events(raytop, "released")[0]
    assert "status 7: oops" in await_entry(raytop, "warnings", "on_event_failed")["text"]


def test_an_idle_clock_outlives_the_core_but_not_new_work(raytop):
    def idle_seconds():
        found = re.search(r"idle (?:(\d+)m)?(\d+)s", why(raytop, "n1")["text"])
        return 60 * int(found[1] or 0) + int(found[2]) if found else 0

    up(raytop, elastic({"w": {"resources": {"CPU": 1}, "min_workers": 1}}))
    wait_until(lambda: idle_seconds() >= 2, "the worker to stand idle")
    restart_core(raytop)
    assert idle_seconds() >= 2

    began = time.time()
    raytop.batch("submit", "--wait", "--", "true")
    assert idle_seconds() <= time.time() - began
    restart_core(raytop)
    assert idle_seconds() <= time.time() - began


def test_a_request_ends_with_its_time_or_its_job(raytop):
    up(raytop, elastic({"w": {"resources": {"CPU": 1}}}, idle_timeout_minutes=0.002))
    job = raytop.submit("raytop request --cpus 1 --count 2; " + UNTIL.format("go"))
    held = [node for node in await_workers(raytop, "work", "request") if not node["jobs"]]
    assert f"made by job {job}" in held[0]["why"]["text"]
    raytop.release("go")
    await_workers(raytop)
    assert "ends in 1s" in raytop.batch("request", "--cpus", "1", "--ttl", "1s").stdout
    wait_until(lambda: "request r2 has expired" in events(raytop, "request_ended"))
    await_workers(raytop)
    for wrong in ([], ["--clear", "--cpus", "1"], ["--cpus", "1", "--ttl", "0"], ["--all"]):
        raytop.batch("request", *wrong, status=2)


def test_many_nodes_are_drained_past_one_that_is_refused(raytop):
    up(raytop, elastic({"a": {"resources": {"CPU": 1}, "min_workers": 3}}))
    job = raytop.submit(UNTIL.format("go"), "--gang", "3")
    wait_until(lambda: raytop.job(job)["state"] == "running")
    done = raytop.batch("drain", "--json", "n3", "n1", "n9", "n2", "n2", "head", status=1)
    assert done.stderr.count("there is no node 'n9'") == 1
    rows = json.loads(done.stdout)
    assert [row["name"] for row in rows] == ["n3", "n1", "n2", "n2", "head"]
    assert all(row["state"] == "draining" and f"job {job}" in row["why"]["text"]
               for row in rows[:4])
    waiting = raytop.start("drain", "--wait", "n1", "n2", "n3", stdout=subprocess.PIPE, text=True)
    assert all("is draining" in waiting.stdout.readline() for _ in range(3))
    raytop.release("go")
    assert sorted(waiting.stdout.read().splitlines()) == [f"n{n} is removed" for n in (1, 2, 3)]
    assert waiting.wait() == 0


def test_drain_and_an_edited_file_disturb_no_work(raytop):
    cluster = elastic({"a": {"resources": {"CPU": 2}, "min_workers": 1},
                       "b": {"resources": {"CPU": 0, "slot": 1}, "min_workers": 2}})
    up(raytop, cluster)
    job = raytop.submit(UNTIL.format("go"))
    wait_until(lambda: raytop.job(job)["state"] == "running")
    assert f"job {job}" in raytop.batch("drain", "n1").stdout
    assert raytop.batch("submit", "--wait", "--", "printenv", "RAYTOP_NODE_ID").stdout == "n4\n"
    assert raytop.node("n1")["state"] == "draining"

    cluster["available_node_types"]["b"].update(min_workers=1, max_workers=1)
    up(raytop, cluster)
    wait_until(lambda: [node["id"] for node in workers(raytop)] == ["n1", "n2", "n4"])
    assert "b has more than its max_workers 1" in why(raytop, "n3")["text"]
    raytop.release("go")
    assert raytop.ended(job)["state"] == "succeeded"
    await_workers(raytop, "min_workers", "min_workers")


def test_a_failing_setup_is_shown_retried_and_in_the_end_left_alone(raytop):
    tries, mended = raytop.cwd / "tries", raytop.cwd / "mended"
    cluster = elastic({"w": {"resources": {"CPU": 1}}}, worker_setup_commands=[
        f"echo x >> {tries}; echo no such package; test -e {mended}"])
    up(raytop, cluster)
    job = raytop.submit("true")
    assert "no such package" in await_entry(raytop, "warnings", "launch_failing")["text"]
    failure = raytop.json("status")["failures"][-1]["text"]
    assert all(part in failure for part in ("test -e", "status 1", "no such package"))
    restart_core(raytop)
    wait_until(lambda: why(raytop, job)["code"] == "launch_failing")
    assert len(lines(tries)) == 4

    mended.touch()
    up(raytop, cluster)
    assert raytop.ended(job)["state"] == "succeeded"
    assert len(workers(raytop)) == 1 and not raytop.json("status")["warnings"]


def test_the_head_is_filled_first_though_a_worker_was_ready_sooner(raytop):
    cluster = elastic({"w": {"resources": {"CPU": 1}, "min_workers": 1}},
                      head_setup_commands=[UNTIL.format(raytop.cwd / "ready")])
    cluster["available_node_types"]["head"]["resources"]["CPU"] = 1
    raytop.write("cluster.yaml", cluster)
    launch = raytop.start("--batch", "up", "-y")
    wait_until(lambda: raytop.batch("nodes", status=None).stdout.count("healthy") == 1, "a worker")
    raytop.release("ready")
    assert launch.wait(60) == 0
    assert raytop.ended(raytop.submit("true"))["nodes"] == ["head"]


def details(raytop, word):
    return raytop.json("why", word)["details"]


def test_why_gives_the_time_and_folder_of_the_last_attempt():
    with job_cluster({"CPU": 1}, {"CPU": 1}) as raytop:
        (raytop.cwd / "sent").mkdir()
        (raytop.cwd / "sent/input").touch()
        blocker = raytop.submit(f"echo up; {UNTIL.format('free')}")
        raytop.await_log(blocker, "up")
        first = f"echo up; sleep 3; {UNTIL.format(raytop.cwd / 'fail')}; false"
        job = raytop.submit(f"[ $RAYTOP_ATTEMPT = 2 ] || {{ {first}; }}",
                            "--retries", "1", "--working-dir", "sent")
        raytop.await_log(job, "up")
        assert raytop.job(job)["nodes"] == ["n1"]
        assert "/nodes/n1/jobs/" in raytop.batch("why", job).stdout
        raytop.batch("drain", "n1")
        raytop.release("free")
        raytop.ended(blocker)
        raytop.release("fail")
        [node] = raytop.ended(job)["nodes"]
        assert node != "n1"
        for _ in range(2):
            _, ran, folder = details(raytop, job)[:3]
            took = re.match(rf"its last attempt ran for (\S+) on {node}, and ended", ran)
            assert took and re.fullmatch(r"\d+ms|[012](\.\d+)?s", took[1]), ran
            assert folder == "ran in a copy of the files that were sent with it"
            restart_core(raytop)


def test_why_explains_an_element_of_an_array():
    with job_cluster({"CPU": 1}) as raytop:
        script = f"case $RAYTOP_ARRAY_INDEX in 4) false;; 5) echo up; {UNTIL.format('go')};; esac"
        job = raytop.submit(script, "--array", "3-6", "--time-limit", "1h")
        raytop.await_log(job, "up")
        assert raytop.json("why", f"{job}.5")["id"] == job
        assert [details(raytop, f"{job}.{index}")[0].split(":")[0] for index in range(3, 7)] == [
            "element 3 succeeded", "element 4 exited with status 1, on head",
            "element 5 runs on head", "element 6 waits for its turn"]
        assert "has no element 7" in raytop.batch("why", f"{job}.7", status=1).stderr
        raytop.batch("cancel", job)
        raytop.ended(job)
        assert details(raytop, f"{job}.6")[0] == "element 6 never started"
        assert "nothing here is called '9.5'" in raytop.batch("why", "9.5", status=1).stderr


def test_attach_says_a_new_kind_of_reason_once(raytop):
    up(raytop, elastic({"gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": NEVER_READY}}))
    job = raytop.submit("true", "--gpus", "1")
    said = raytop.cwd / "said"
    with said.open("w") as file:
        attached = raytop.start("--batch", "attach", job, stderr=file)
    wait_until(lambda: "1 node starting" in said.read_text(), said.read_text)
    restart_core(raytop)
    raytop.batch("hold", job)
    wait_until(lambda: "is pending: held" in said.read_text(), said.read_text, timeout=15)
    raytop.batch("cancel", job)
    attached.wait(30)
    assert said.read_text().count("is pending") == 2
