"""Runtime environments, submission ids and metadata: what reaches Ray's Jobs API, and what the
embedded engine makes of them. test_ray.py has the real installs."""

import contextlib
import io
import json
import re
import subprocess
import zipfile

import pytest

from fake_dashboard import FakeDashboard
from harness import require, wait_until
from harness.jobs import job_cluster
from wheels import make_wheel

AT = ("--address", "http://127.0.0.1:8265")
TOKEN = "s3cr3t.t0ken"
PIP_FAILED = f"""runtime_env setup failed: Failed to set up runtime environment.
Could not create the actor because its associated runtime env failed to be created.
Traceback (most recent call last):
  File "utils.py", line 105, in check_output_cmd
    raise SubprocessCalledProcessError(
SubprocessCalledProcessError: Run cmd[9] failed with the following details.
Command '['python', '-m', 'pip', 'install']' returned non-zero exit status 1.
Last 50 lines of stdout:
    Looking in indexes: https://me:{TOKEN}@index.invalid/simple
    Sent {TOKEN}
    ERROR: No matching distribution found for absent
    [notice] A new release of pip is available
"""


@pytest.fixture
def fake(raytop):
    with raytop.machine.network():
        dashboard = FakeDashboard()
    with dashboard:
        yield dashboard


def posted(raytop, fake, *options):
    """What Ray is given for a job with these options."""
    raytop.batch("submit", *AT, "--wait", *options, "--", "true")
    return list(fake.jobs.values())[-1]


def names_in(fake, uri):
    with zipfile.ZipFile(io.BytesIO(fake.packages[uri.removeprefix("gcs://")])) as package:
        return sorted(name for name in package.namelist() if not name.endswith("/"))


def test_ray_takes_what_is_posted_as_its_own_client_would_have_made_it(raytop, fake):
    raytop.write("needs.txt", "a==1\r\n--no-index\r\n# why\r\nb>=2\r\n")
    raytop.write("conda.yml", "name: x\ndependencies:\n- python=3.11\n- pip:\n  - a\n")
    given = [
        {"pip": ["a", "b"], "config": {"setup_timeout_seconds": 5}, "my_plugin": {"k": [1.5]}},
        {"pip": "needs.txt", "env_vars": {"A": "1", "LIBS": "${LIBS}:/x"}},
        {"pip": {"packages": "needs.txt", "pip_check": True}},
        {"uv": "needs.txt", "py_executable": "uv run", "pip": None},
        {"conda": "conda.yml"},
        {"conda": "base", "working_dir": "s3://b/w.zip", "py_modules": ["https://h.invalid/m.whl"]},
    ]
    sent = []
    for env in given:
        raytop.write("env.yaml", env)
        sent.append(posted(raytop, fake, "--runtime-env", "env.yaml")["runtime_env"])
        variables = sent[-1].pop("env_vars")
        if own := {name: variables[name] for name in variables if not name.startswith("RAYTOP_")}:
            sent[-1]["env_vars"] = own
    program = ("import json, os, sys; from ray.runtime_env import RuntimeEnv\n"
               "for envs in json.load(sys.stdin):\n"
               "    print(json.dumps([RuntimeEnv(**env).to_dict() for env in envs]))\n"
               "    os.chdir('/')  # where the files are not\n")
    by_ray, by_raytop = subprocess.run(
        [require("ray").parent / "python", "-c", program], input=json.dumps([given, sent]),
        cwd=raytop.cwd, text=True, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    for ours, theirs in zip(json.loads(by_raytop), json.loads(by_ray), strict=True):
        assert ours == theirs or theirs.get("uv") == "needs.txt"  # an old Ray has no uv


def test_local_files_become_packages_as_they_were_at_the_submit(raytop, fake):
    for name in ("app/main.py", "app/data/big.bin", "app/a.log", "app/keep.log", "lib/pkg/a.py",
                 "lib/pkg/b.log", "single.py"):
        raytop.write(name, name)
    wheel = make_wheel(raytop.cwd, "tool", "old = 1")
    options = ("--runtime-env-json", json.dumps({
        "working_dir": "app", "excludes": ["/data", "*.log", "!keep.log"],
        "py_modules": ["lib/pkg/", "single.py", wheel.name]}))
    env = posted(raytop, fake, *options)["runtime_env"]
    folder, single, first = env["py_modules"]
    assert names_in(fake, env["working_dir"]) == ["keep.log", "main.py"]
    assert (names_in(fake, folder), names_in(fake, single)) == (["pkg/a.py"], ["single.py"])
    assert fake.packages[first.removeprefix("gcs://")] == wheel.read_bytes()
    assert re.fullmatch(r"gcs://tool-1\.0-0\w+-py3-none-any\.whl", first)

    make_wheel(raytop.cwd, "tool", "new = 1")
    again = posted(raytop, fake, *options)["runtime_env"]["py_modules"]
    assert again[:2] == [folder, single] and again[2] != first

    with zipfile.ZipFile(raytop.cwd / "app.zip", "w") as archive:
        archive.writestr("x.py", "")
    job = posted(raytop, fake, "--working-dir", "app.zip")
    assert names_in(fake, job["runtime_env"]["working_dir"]) == ["x.py"]


@pytest.mark.parametrize("env, complaint", [
    ("pip: [a\n", "env.yaml:"),
    ("- pip\n", "is a map"),
    ("pip: numpy\n", "pip names a file of requirements, unless it is a list"),
    ("pip: [a]\nconda: base\n", "only one of pip, uv and conda"),
    ("env_vars: {THREADS: 4}\n", "THREADS in env_vars must be text; put it in quotes"),
    (f'env_vars: {{HF_TOKEN:"{TOKEN}"}}\n', "with a space after the colon"),
    ("py_modules: [absent]\n", "cannot use absent in py_modules"),
    ("py_modules: [env.yaml]\n", "directories, .py files and wheels"),
    (f"working_dir: https://me:{TOKEN}@h.invalid/a.tar\n", "must name a .zip"),
])
def test_a_wrong_runtime_environment_is_refused_with_its_cause(raytop, env, complaint):
    raytop.write("env.yaml", env)
    said = raytop.batch("submit", *AT, "--runtime-env", "env.yaml", "--", "true", status=2).stderr
    assert complaint in said and TOKEN not in said


def test_a_variable_that_is_not_indented_draws_a_warning(raytop, fake):
    raytop.write("env.yaml", f'env_vars:\nHF_TOKEN: "{TOKEN}"\n')
    said = raytop.batch("submit", *AT, "--runtime-env", "env.yaml", "--", "true").stderr
    assert "indent it under env_vars" in said and TOKEN not in said


def test_ray_is_not_given_a_deleted_job_s_id_again(raytop, fake):
    submit = ("job", "submit", *AT, "--submission-id", "train", "--env", "TURN")
    raytop.batch(*submit, "--", "true", env={"TURN": "first"})
    assert list(fake.jobs) == ["train"]
    raytop.batch("job", "delete", *AT, "train")
    assert "Job 'train' succeeded" in raytop.batch(*submit, "--", "true", env={"TURN": "2"}).stdout
    [(name, job)] = fake.jobs.items()
    assert name != "train" and job["runtime_env"]["env_vars"]["TURN"] == "2"


def test_an_id_that_ray_has_given_out_again_means_the_newest_job(raytop, fake):
    job = {"submission_id": "q1", "entrypoint": "true", "type": "SUBMISSION", "end_time": 2 ** 41}
    fake.jobs["q1"] = {**job, "status": "STOPPED", "start_time": 1}
    assert "q1 was cancelled through" in raytop.batch("wait", *AT, "q1", status=None).stderr
    fake.jobs["q1"] = {**job, "status": "SUCCEEDED", "start_time": 2}
    wait_until(lambda: len(raytop.json("jobs", *AT)) == 2, "both to be listed")
    assert raytop.batch("job", "status", *AT, "q1").stdout == "Job 'q1' succeeded\n"


def test_setting_up_is_shown_and_its_failure_gives_the_installer_s_words(raytop, fake):
    fake.first_status = "PENDING"
    env = json.dumps({"pip": ["absent"], "env_vars": {"INDEX_TOKEN": TOKEN},
                      "py_modules": [f"https://h.invalid/m.zip?signature={TOKEN}"]})
    waiting = raytop.start("--batch", "submit", *AT, "--wait", "--runtime-env-json", env,
                           "--", "true")
    words = "Ray is setting up its runtime environment (pip, py_modules)"
    assert any(words in line for line in waiting.stderr)
    assert re.search("setting-up .*" + re.escape(words), raytop.batch("jobs", *AT).stdout)
    assert words in raytop.batch("why", *AT, "1").stdout

    with contextlib.closing(raytop.terminal(*AT, columns=80, rows=24)) as terminal:
        terminal.await_text("Overview")
        terminal.keys("3")
        terminal.await_text("setting-up")
        terminal.keys("l")
        terminal.await_text("Not started yet: Ray is setting up")

    (job,) = wait_until(lambda: list(fake.jobs.values()))
    job.update(message=PIP_FAILED, driver_exit_code=None, status="FAILED")
    assert waiting.wait() == 126
    assert waiting.stdout.read().splitlines()[1:3] == [
        "Sent ***", "ERROR: No matching distribution found for absent"]
    assert "runtime environment: ERROR: No matching distribution" in waiting.stderr.read()
    for words in (["jobs"], ["jobs", "--json"], ["why", "1"], ["events"], ["logs", "1"]):
        assert TOKEN not in raytop.batch(*words, *AT).stdout
    assert not [log for log in raytop.state.rglob("*.log") if TOKEN.encode() in log.read_bytes()]


def test_a_submission_id_is_ray_s_too_and_names_one_job(raytop, fake):
    fake.jobs["theirs"] = {"submission_id": "theirs", "status": "RUNNING", "entrypoint": "x"}
    wait_until(lambda: raytop.json("jobs", *AT))
    job = posted(raytop, fake, "--submission-id", "nightly 7", "--metadata-json", '{"team": "a"}',
                 "--name", "other")
    assert (job["submission_id"], job["metadata"]["team"]) == ("nightly 7", "a")
    (row,) = raytop.json("wait", *AT, "nightly 7")
    assert (row["submission_id"], row["metadata"]) == ("nightly 7", {"team": "a"})
    assert posted(raytop, fake, "--after", "nightly 7") is not job
    for taken, complaint in [("nightly 7", "already has"), ("theirs", "already has"),
                             ("12", "job's number"), ("a/b", "no slash")]:
        assert complaint in raytop.batch("submit", *AT, "--submission-id", taken, "--", "true",
                                         status=2).stderr

    fake.first_status = "FAILED"
    raytop.batch("submit", *AT, "-w", "--submission-id", "twice", "--retries", "1", "--", "true",
                 status=1)
    first, second = list(fake.jobs)[-2:]
    assert first == "twice" and second.startswith("raytop-")


def test_a_label_selector_chooses_among_ray_s_nodes(raytop, fake):
    fake.nodes.append({**fake.nodes[0], "node_id": "b" * 56, "node_ip": "10.77.0.12",
                       "is_head_node": False, "labels": {"zone": "b"}})
    job = posted(raytop, fake, "--label-selector", '{"zone": "in(b, c)"}')
    assert list(job["entrypoint_resources"]) == ["node:10.77.0.12"]
    assert "!in(A,B)" in raytop.batch("submit", *AT, "--label-selector", '{"zone": "b or c"}', "--",
                                      "true", status=2).stderr


def test_a_label_selector_launches_a_node_that_has_the_labels(raytop):
    raytop.write("cluster.yaml", {
        "cluster_name": "labels", "provider": {"type": "process"}, "head_node_type": "head",
        "available_node_types": {
            "head": {"resources": {"CPU": 4}},
            "slow": {"resources": {"CPU": 1}, "max_workers": 1},
            "fast": {"resources": {"CPU": 2}, "max_workers": 1, "labels": {"disk": "fast"}}}})
    raytop.batch("up")
    ran = raytop.batch("submit", "--wait", "--label-selector", '{"disk": "fast"}', "--", "printenv",
                       "RAYTOP_NODE_ID").stdout.strip()
    assert {node["id"]: node["type"] for node in raytop.json("nodes")} == {
        "head": "head", ran: "fast"}
    raytop.batch("submit", "--label-selector", '{"disk": "tape"}', "--", "true")
    wait_until(lambda: raytop.json("why", "2")["why"]["code"] == "infeasible")
    raytop.batch("down", "--force")


@pytest.fixture(scope="module")
def embedded():
    with job_cluster({"CPU": 2}) as cluster:
        yield cluster


def test_the_embedded_engine_sets_variables_and_sends_the_folder(embedded):
    embedded.write("app/kept", "")
    embedded.write("app/big.bin", "")
    embedded.write("env.yaml", """
        working_dir: app
        excludes: ["*.bin"]
        env_vars: {A: "1", B: "2", C: "${HOME}:$A:${UNSET}:$UNSET:$"}
    """)
    job = embedded.submit('ls; echo "$A $B $C"; touch made', "--runtime-env", "env.yaml",
                          "-e", "B=3")
    assert embedded.ended(job)["state"] == "succeeded"
    assert embedded.log(job) == f"kept\n1 3 {embedded.home}:1::$UNSET:$\n"
    assert "made" in embedded.batch("fetch", "--list", job).stdout


def test_the_embedded_engine_refuses_the_rest_by_name(embedded):
    env = '{"pip": ["a"], "env_vars": {"A": "1"}, "working_dir": "s3://b/a.zip"}'
    said = embedded.batch("submit", "--runtime-env-json", env, "--", "true", status=2).stderr
    assert "runtime environment: pip, working_dir." in said


def test_the_form_takes_a_runtime_environment(embedded):
    with contextlib.closing(embedded.terminal(columns=80, rows=24)) as terminal:
        terminal.await_text("healthy")
        terminal.keys("s")
        terminal.await_text("Runtime env")
        terminal.type("printenv FROM_FORM")
        terminal.keys(*["BTab"] * 4)
        terminal.type('{"env_vars": {"FROM_FORM": 1}}')
        terminal.await_text("must be text")
        terminal.keys(*["BSpace"] * 3)
        terminal.type('"yes"}}')
        terminal.keys("Enter")
        terminal.await_text("Submitted job")
    assert embedded.batch("attach", "printenv").stdout == "yes\n"
