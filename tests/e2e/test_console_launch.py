"""Launching, watching and tearing down from the console."""

import re
import signal

import pytest

from fake_dashboard import FakeDashboard
from harness import BUILD, Terminal, wait_until


def test_from_three_bare_hosts_to_a_cancelled_job(make_lab):
    lab = make_lab(3, bare=True)
    raytop, (head, *workers) = lab.raytop, lab.hosts
    gate = lab.shared / "gate"
    raytop.write("cluster.yaml", {
        "cluster_name": "three",
        "provider": {"type": "local", "head_ip": head.address,
                     "worker_ips": [host.address for host in workers]},
        "auth": {"ssh_user": "root", "ssh_private_key": lab.key},
        "setup_commands": ["true", f"echo un''packing; until [ -e {gate} ]; do sleep 0.1; done"],
    })
    terminal = raytop.terminal("cluster.yaml", columns=130)
    assert head.address in terminal.await_text("Launch it?")
    terminal.keys("y")
    terminal.await_text(re.compile(r"(setting-up .* 2/2: echo .*\n.*){3}"))
    terminal.await_text("unpacking")
    gate.touch()
    terminal.await_text("● 3 healthy")

    terminal.type("ssh -c 'echo on $(hostname); sleep 600'\r")
    terminal.await_text(re.compile(r"▌1 .*● running"))
    terminal.keys("l")
    terminal.await_text(re.compile(r"\non host\d\n"))
    terminal.keys("x")
    terminal.await_text("Cancel job 1")
    terminal.keys("y")
    terminal.await_text("– cancelled")
    terminal.keys("q")
    assert terminal.await_exit() == 0

    assert not any(host.processes("^sleep 600") for host in lab.hosts)
    assert [node["state"] for node in raytop.json("nodes")] == ["healthy"] * 3
    assert "Healthy:" in raytop.batch("status").stdout


def launch_unwatched(raytop):
    """`raytop -y`, stopped from when its launcher starts until that has ended."""
    ended = raytop.home / "ended"
    raytop.write("programs/raytopd", f"""\
        #!/bin/sh
        unset RAYTOP_PROGRAMS
        [ "$1" = up ] || exec {BUILD}/raytopd "$@"
        kill -STOP $PPID
        trap 'touch {ended}' EXIT
        {BUILD}/raytopd "$@"
    """).chmod(0o755)
    # Under a shell, since tmux would wake a child of its own.
    terminal = Terminal(raytop.machine, "sh", "-c", f"{BUILD}/raytop -y; :", columns=130,
                        env={"RAYTOP_PROGRAMS": raytop.cwd / "programs"})
    wait_until(lambda: ended.exists() and not raytop.processes("programs/raytopd"), "the launch")
    raytop.processes("^[^ ]*/raytop -y")[0].kill(signal.SIGCONT)
    return terminal


@pytest.mark.parametrize("watched", [True, False])
def test_a_failed_node_is_explained_and_retried(raytop, watched):
    """The head, since the autoscaler would replace a worker by itself."""
    mended = raytop.home / "mended"
    raytop.write("cluster.yaml", {
        "cluster_name": "one", "provider": {"type": "process"}, "max_workers": 0,
        "setup_commands": [f"test -e {mended} || {{ echo no such'' wheel; exit 3; }}"],
    })
    terminal = raytop.terminal("-y", columns=130) if watched else launch_unwatched(raytop)
    terminal.await_text("1 down")
    terminal.await_text(re.compile(r"╭─ The launch failed[^╯]*│ +no such wheel"))
    terminal.keys("Escape")
    terminal.await_text("r retry")
    mended.touch()
    terminal.keys("r")
    terminal.await_text("● 1 healthy")


def test_a_failure_waits_for_what_is_being_typed(raytop):
    gate = raytop.home / "gate"
    raytop.write("cluster.yaml", {
        "cluster_name": "one", "provider": {"type": "process"}, "max_workers": 0,
        "setup_commands": [f"until [ -e {gate} ]; do sleep 0.1; done; exit 3"],
    })
    terminal = raytop.terminal("-y")
    terminal.await_text("1 starting")
    terminal.type(":half a")
    terminal.await_text(":half a")
    gate.touch()
    wait_until(lambda: not raytop.processes("raytopd up"), "the launch to end")
    terminal.type(" line")
    terminal.await_text(":half a line")
    terminal.keys("Escape")
    terminal.await_text("╭─ The launch failed")


def test_up_at_the_prompt_outlasts_the_first_data(raytop):
    gate = raytop.home / "gate"
    raytop.write("cluster.yaml", {
        "cluster_name": "one", "provider": {"type": "process"}, "max_workers": 0,
        "setup_commands": [f"until [ -e {gate} ]; do sleep 0.1; done"],
    })
    terminal = raytop.terminal()
    terminal.await_text("Launch it?")
    terminal.keys("!")
    terminal.await_text("Nothing is known until the cluster is connected.")
    terminal.keys("Escape")
    terminal.type(":up\r")
    terminal.await_text("1 starting")
    gate.touch()
    terminal.await_text("✓ done")
    terminal.keys("Escape")
    terminal.await_text("No jobs yet.")
    terminal.keys("q")
    assert terminal.await_exit() == 0


def test_a_cluster_that_was_given_another_name_is_updated_under_that_name(raytop):
    cluster = {"cluster_name": "one", "provider": {"type": "process"}, "max_workers": 0}
    raytop.write("cluster.yaml", cluster)
    raytop.batch("up", "--cluster-name", "other")
    raytop.write("cluster.yaml", {**cluster, "setup_commands": [f"touch {raytop.home}/applied"]})
    terminal = raytop.terminal("other")
    terminal.await_text("1 healthy")
    terminal.type("Uy")
    assert "other is up." in terminal.await_text(re.compile("other is up|The launch failed"))
    assert (raytop.home / "applied").exists()


def test_leaving_names_a_change_that_the_cluster_has_not_confirmed(raytop):
    raytop.write("cluster.yaml", {"provider": {"type": "process"}, "max_workers": 0})
    raytop.batch("up")
    raytop.batch("submit", "--hold", "--name", "train", "--", "true")
    terminal = raytop.terminal(columns=130)
    terminal.await_text("train")
    terminal.keys("x")
    terminal.await_text("Cancel job 1")
    core = raytop.core()
    core.kill(signal.SIGSTOP)
    terminal.type("yq")
    terminal.await_gone("Overview")
    core.kill()
    assert terminal.await_exit() == 0
    assert 'has not confirmed "Cancelling job 1 (train)"' in terminal.screen(history=True)


def test_a_passphrase_is_asked_for_at_the_terminal(make_lab):
    lab = make_lab(1)
    lab.laptop.run("ssh-keygen", "-q", "-p", "-a", "1", "-N", "open sesame", "-f", lab.key)
    lab.raytop.write("cluster.yaml", {
        "cluster_name": "locked",
        "provider": {"type": "local", "head_ip": lab.hosts[0].address, "worker_ips": []},
        "auth": {"ssh_user": "root", "ssh_private_key": lab.key},
    })
    terminal = lab.raytop.terminal("-y")
    terminal.await_text("Passphrase for")
    terminal.type("open sesame\r")
    terminal.await_text("● 1 healthy")


def test_bare_raytop_then_another_cluster_then_its_teardown(raytop):
    terminal = raytop.terminal()
    terminal.await_text(re.compile("this-machine .* ● 1 healthy"))
    raytop.write("other.yaml", {"cluster_name": "other", "provider": {"type": "process"}})
    raytop.batch("up", "other.yaml")
    raytop.batch("other", "submit", "--name", "elsewhere", "--", "sleep", "600")
    terminal.keys("o", "g", "Enter")
    terminal.await_text("elsewhere")
    terminal.keys("T")
    terminal.await_text("1 unfinished job")
    terminal.type("other\r")
    terminal.await_text("other is down.")
    terminal.keys("n")
    assert terminal.await_exit() == 0
    wait_until(lambda: not raytop.processes("^sleep 600"), "the job to end")
    assert len(raytop.json("nodes")) == 1


def test_a_foreign_ray_says_what_is_unavailable_and_what_is_old(raytop):
    with raytop.machine.network(), FakeDashboard() as dashboard:
        terminal = raytop.terminal("--address", "http://127.0.0.1:8265")
        terminal.await_text("ray  ● 1 healthy")
        terminal.keys("2", "T")
        terminal.await_text("That is unavailable with --address")
        dashboard.rubbish = (502, b"Bad Gateway")
        terminal.await_text(re.compile(r"▲ what is shown of [^\n]* old.*● healthy", re.S))


def test_a_wrong_file_is_explained_in_the_shell(raytop):
    raytop.write("cluster.yaml", "cluster_name: x\nprovider: {type: process}\nmax_workers: many\n")
    terminal = Terminal(raytop.machine, "sh", "-c", "raytop; echo status $?; read x", columns=200)
    assert "cluster.yaml:3:14: error" in terminal.await_text("status 2")
