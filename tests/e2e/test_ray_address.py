"""--address: against a dashboard that misbehaves, and a real Ray that raytop did not start."""

import contextlib
import re
import subprocess

import pytest

from fake_dashboard import FakeDashboard
from harness import BUILD, require, wait_until
from ray_job_cases import check_the_job_commands

URL = "http://127.0.0.1:8265"
AT = ("--address", URL)


@pytest.fixture
def serve(raytop):
    def start(**options):
        with raytop.machine.network():
            return stack.enter_context(FakeDashboard(**options))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("address, complaint", [
    ("ray://127.0.0.1:10002", "the URL of Ray's dashboard"),
    ("http://me:hush@127.0.0.1", "takes no password"),
    ("http://a b", "is not a URL"),
])
def test_a_wrong_address_is_refused(raytop, address, complaint):
    said = raytop.batch("status", "--address", address, status=2).stderr
    assert complaint in said and "hush" not in said


def test_no_dashboard_is_not_an_empty_cluster(raytop, serve):
    result = raytop.batch("jobs", *AT, status=3)
    assert not result.stdout
    assert "Connection refused" in result.stderr and "ray[default]" in result.stderr
    serve()
    assert raytop.json("status", "--address", "127.0.0.1")["usage"]["CPU"]["used"] == 1


def test_rubbish_is_named(raytop, serve):
    fake = serve()
    for fake.rubbish, complaint in [
            ((200, b"<html>\x1b[2J"), "not JSON"), ((200, {"a": 1}), "not Ray's"),
            ((502, b"Bad Gateway"), "HTTP 502: Bad Gateway")]:
        said = raytop.batch("nodes", *AT, status=3).stderr
        assert complaint in said and "\x1b" not in said


def test_tokens(raytop, serve):
    fake = serve(token="sesame")
    (raytop.home / ".ray").mkdir()
    (raytop.home / ".ray/auth_token").write_text("sesame\n")
    assert "RAY_AUTH_TOKEN" in raytop.batch("nodes", *AT, status=3).stderr
    assert fake.tokens_seen == {None}
    assert len(raytop.json("nodes", *AT, env={"RAY_AUTH_MODE": "token"})) == 1
    assert "refuses the token" in raytop.batch("nodes", *AT, status=3,
                                               env={"RAY_AUTH_TOKEN": "barley"}).stderr
    assert not raytop.json("status", *AT, env={"RAY_AUTH_TOKEN": "sesame"})["warnings"]
    assert not [path for path in raytop.state.rglob("*")
                if path.is_file() and b"sesame" in path.read_bytes()]


def test_https(raytop, serve):
    pem = raytop.cwd / "dashboard.pem"
    subprocess.run([require("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj",
                    "/CN=dashboard", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem,
                    "-out", pem], check=True, capture_output=True)
    serve(certificate=pem)
    at = ("--address", "https://127.0.0.1:8265/#/overview")
    assert "SSL_CERT_FILE" in raytop.batch("nodes", *at, status=3).stderr
    assert len(raytop.json("nodes", *at, env={"SSL_CERT_FILE": "dashboard.pem"})) == 1


def test_what_needs_the_launcher_is_unavailable(raytop, serve):
    serve()
    for command in (["up"], ["down", "-y"], ["exec", "--", "true"], ["actor", "end", "any"],
                    ["request", "--cpus", "1"], ["drain", "head"], ["logs", "--node", "head"]):
        result = raytop.batch(*AT, *command, status=None)
        assert result.returncode and re.search("--address|did not launch", result.stderr), command


def test_a_job_that_ray_refuses_fails_with_rays_reason(raytop, serve):
    serve().refusal = b"Traceback (most recent call last):\n  File x\nValueError: no agent\n"
    raytop.batch("submit", *AT, "--wait", "--", "true", status=1)
    assert "ValueError: no agent" in raytop.json("jobs", *AT)[0]["why"]["text"]


def test_a_bare_driver_is_not_said_to_have_succeeded(raytop, serve):
    fake = serve()
    fake.jobs["bare"] = {"type": "DRIVER", "job_id": "01000000", "status": "RUNNING",
                         "entrypoint": "python fails.py"}
    (driver,) = wait_until(lambda: raytop.json("jobs", *AT))
    after = raytop.batch("submit", *AT, "--after", driver["id"], "--", "true").stdout.strip()
    fake.jobs["bare"]["status"] = "SUCCEEDED"  # whatever its exit status was
    assert "ended: Ray keeps no exit status" in raytop.batch("wait", *AT, driver["id"],
                                                             status=1).stderr
    assert "unknown status" in raytop.batch("wait", *AT, after, status=1).stderr
    assert [(job["state"], job["exit_code"]) for job in raytop.json("jobs", *AT)] == [
        ("ended", None), ("failed", None)]


def test_a_job_of_another_raytop_is_shown_with_its_own_command(raytop, serve):
    fake = serve()
    raytop.batch("submit", *AT, "--chdir", "/data", "--", "python", "train.py", "a b")
    (sent,) = wait_until(lambda: list(fake.jobs.values()))
    assert "/data" in sent["entrypoint"]
    fake.jobs["other"] = {**sent, "submission_id": "other", "status": "RUNNING",
                          "metadata": {**sent["metadata"], "raytop_cluster": "another"}}
    (other,) = wait_until(lambda: [job for job in raytop.json("jobs", *AT) if job["id"] == "other"])
    assert other["command"] == ["sh", "-c", "python train.py 'a b'"]


def test_the_console_outlasts_a_hang_and_shows_its_datas_age(raytop, serve):
    fake = serve()
    console = raytop.terminal(*AT)
    console.await_text("10.77.0.11")
    console.await_text("Nothing is waiting for room.")
    assert "capacity" not in console.screen()  # `c` is unavailable here
    fake.awake.clear()
    console.await_text("s old")
    console.await_text("1 warning")
    assert "hangs" in raytop.batch("status", *AT, status=3).stderr
    console.keys("?")
    console.await_text("filter")
    console.keys("Escape")
    console.await_text("10.77.0.11")
    fake.awake.set()
    console.await_gone("1 warning")
    console.keys("q")
    console.await_exit()


def test_the_core_leaves_when_idle(raytop, serve):
    serve()
    raytop.batch("status", *AT, env={"RAYTOP_ATTACH_IDLE": "1s"})
    wait_until(lambda: not raytop.processes("raytopd core"), "the core to leave")
    assert raytop.json("clusters") == []
    assert [node["state"] for node in raytop.json("nodes", *AT)] == ["healthy"]


@pytest.mark.once
def test_real_ray_with_autoscaler_v2_and_a_token(make_lab):
    lab = make_lab(1)
    head, raytop = lab.hosts[0], lab.raytop
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "sesame"}
    env = {**secret, "RAY_enable_autoscaler_v2": 1, "RAY_USAGE_STATS_ENABLED": 0,
           "PATH": f"{require('ray').parent}:/usr/bin:/bin"}
    head.run(require("ray"), "start", "--head", f"--node-ip-address={head.address}", "--num-cpus=2",
             "--dashboard-host=0.0.0.0", "--object-store-memory=100000000", env=env, timeout=180,
             stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    at = ("--address", f"http://{head.address}:8265")
    version = re.search(r"(\d+)\.(\d+)", head.run(require("ray"), "--version").stdout).groups()
    if tuple(map(int, version)) >= (2, 52):  # the first that has tokens
        assert "wants a token" in raytop.batch("status", *at, status=3).stderr

    raytop.write("app/main.py", """
        import ray, time
        @ray.remote
        def nap(): time.sleep(3600)
        refs = [nap.remote()] + [nap.options(num_gpus=1).remote() for _ in range(7)]
        print("napping")
        ray.get(refs)
    """)
    job = raytop.batch("submit", *at, "--cpus", "0.5", "--working-dir", "app", "--", "python",
                       "main.py", env=secret).stdout.strip()

    def shows_the_work():
        status = raytop.json("status", *at, env=secret)
        assert status["ray"]["autoscaler"] == "v2"
        assert status["usage"]["CPU"] == {"used": 1.5, "total": 2}
        assert status["nodes"][0]["used"]["CPU"] == 1.5 and status["nodes"][0]["load"]["cpu_count"]
        assert [(row["shape"], row["count"]) for row in status["demands"]] == [
            ({"CPU": 1, "GPU": 1}, 7)]
        return "napping\n" in raytop.batch("logs", *at, job, env=secret).stdout

    wait_until(shows_the_work, timeout=120)
    raytop.batch("cancel", *at, job, env=secret)
    assert [row["state"] for row in raytop.json("jobs", *at, env=secret)] == ["cancelled"]

    check_the_job_commands(raytop, head, at[1], {**secret, "RAY_ADDRESS": at[1]})
    # On its own machine, a Ray is found with no address, or by that of its GCS.
    for address in (None, "auto", "localhost:6379"):
        found = head.run(BUILD / "raytop", "job", "list", "-v",
                         env={**secret, "RAY_ADDRESS": address})
        assert "STOPPED" in found.stdout and "http://127.0.0.1:8265" in found.stderr
