"""Reaching the machines of a cluster whose head is elsewhere, and sharing it.

The hosts are awkward on purpose: the user is not root, sshd is not on port 22, logins print a
banner, and the worker can be reached only from the head."""

import json
import os
import random
import re
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from harness import BUILD, Lab, require, wait_until
from harness.jobs import UNTIL, job_cluster


def cluster_file(lab, name, head, workers=(), **more):
    return {"cluster_name": name, "min_workers": len(workers), "max_workers": len(workers),
            "provider": {"type": "local", "head_ip": head, "worker_ips": list(workers)},
            "auth": {"ssh_user": "ml", "ssh_private_key": lab.key, "ssh_port": 2222},
            "head_start_ray_commands": [], "worker_start_ray_commands": [],
            "raytop": {"engine": "embedded"}, **more}


def await_healthy(raytop):
    wait_until(lambda: {node["state"] for node in raytop.json("nodes")} == {"healthy"}, timeout=90)


def host_names(raytop):
    return sorted(raytop.batch("exec", "--all", "hostname").stdout.split()[1::2])


@pytest.fixture(scope="module")
def lab():
    with Lab(2, rsa=True, user="ml", port=2222) as lab:
        for host in lab.hosts:
            with open(host.home / ".bashrc", "a") as file:
                file.write('export FROM_BASHRC=yes\nprintf "Welcome, and no line break"\n')
        lab.hosts[1].partition(lab.laptop)
        lab.raytop.write("mounted/a.txt", "first")
        lab.raytop.write("cluster.yaml", cluster_file(
            lab, "shared", "10.77.0.11", ["host2"], rsync_exclude=["*.log"],
            file_mounts={"~/mounted": "./mounted"}))
        lab.raytop.batch("up", timeout=120)
        yield lab


@pytest.fixture
def raytop(lab):
    return lab.raytop


def test_exec_passes_arguments_streams_and_status(raytop):
    awkward = ["a b", "$HOME", "'", "", "-x"]
    assert raytop.batch("exec", "--", "printf", "[%s]", *awkward).stdout == "[a b][$HOME]['][][-x]"
    done = raytop.batch("exec", "cluster.yaml", "echo $FROM_BASHRC $PWD; hostname >&2; exit 9",
                        status=9)
    assert (done.stdout, done.stderr) == ("yes /home/ml\n", "host1\n")
    assert "absent" in raytop.batch("exec", "--", "absent", "x", status=127).stderr
    assert "host2" in raytop.batch("exec", "--node", "n7", "true", status=1).stderr
    assert "before it" in raytop.batch("exec", "sleep 1", "--all", status=2).stderr


def test_raytop_works_on_a_node(raytop):
    assert "host2" in raytop.batch("exec", "--node", "n1", "--", "raytop", "nodes").stdout
    assert "host2" in raytop.batch("ssh", "n1", input="raytop nodes\n").stdout


def test_exec_carries_bulk_data_both_ways_through_two_tunnels(raytop):
    data = random.Random(1).randbytes(5 << 20).hex()
    assert raytop.batch("exec", "--node", "n1", "cat", input=data).stdout == data


def test_exec_on_all_labels_lines_and_names_failures(raytop):
    done = raytop.batch("exec", "--all", "hostname; printf end; [ $(hostname) = host1 ] || exit 4",
                        status=4)
    assert sorted(done.stdout.splitlines()) == ["head: end", "head: host1", "host2: end",
                                                "host2: host2"]
    assert "host2: exit status 4" in done.stderr


def test_an_unread_exec_holds_up_nobody_and_ends_with_its_client(lab, raytop):
    flood = raytop.start("--batch", "exec", "--node", "n1", "--", "yes", "flood",
                         stdin=subprocess.DEVNULL)
    assert flood.stdout.readline() == "flood\n"
    assert raytop.batch("exec", "--node", "n1", "echo through").stdout == "through\n"
    flood.terminate()
    flood.communicate()
    wait_until(lambda: not lab.hosts[1].processes("^yes flood"))


def test_ssh_is_a_terminal_that_resizes(raytop):
    terminal = raytop.terminal("ssh", "n1", columns=100, rows=30)
    terminal.type("echo at-$(hostname) $(stty size)\n")
    terminal.await_text("at-host2 30 100")
    terminal.resize(90, 25)
    terminal.type("until [ \"$(stty size)\" = '25 90' ]; do sleep .05; done; echo now-$((1+1))\n")
    terminal.await_text("now-2")
    terminal.type("sh -c 'echo asleep-$((1+2)); sleep 99'\n")
    terminal.await_text("asleep-3")
    terminal.keys("C-c")
    terminal.await_text("^C")
    terminal.type("exit 5\n")
    assert terminal.await_exit() == 5


def test_sync_follows_rsync_and_keeps_modes_and_links(lab, raytop):
    head, worker = lab.hosts[:2]
    raytop.write("my code/run.sh", "echo").chmod(0o755)
    raytop.write("my code/noise.log", "left out")
    (raytop.cwd / "my code/link").symlink_to("run.sh")
    raytop.batch("sync-up", "my code", "~/in")
    assert sorted(os.listdir(head.home / "in/my code")) == ["link", "run.sh"]
    assert not (worker.home / "in").exists()
    raytop.batch("rsync-up", "cluster.yaml", "my code/", "flat", "-A")
    assert (worker.home / "flat/run.sh").stat().st_mode & 0o777 == 0o755

    raytop.batch("rsync-down", "--node", "n1", "~/flat", "back")
    assert os.readlink(raytop.cwd / "back/flat/link") == "run.sh"
    raytop.batch("sync-down", "~/flat/run.sh", "renamed")
    assert (raytop.cwd / "renamed").read_text() == "echo"

    def received():
        rows = Path(f"/proc/{lab.laptop.pid}/net/dev").read_text()
        return int(rows.partition("lan:")[2].split()[0])

    (head.home / "flat").mkdir(exist_ok=True)
    (head.home / "flat/weights").write_bytes(random.Random(1).randbytes(2 << 20))
    raytop.batch("sync-down", "~/flat", "back")
    (head.home / "flat/run.sh").write_text("ohce")
    before = received()
    raytop.batch("sync-down", "~/flat", "back")
    raytop.batch("sync-down", "~/flat/weights", "back/flat/weights")
    assert received() - before < 1 << 20
    assert (raytop.cwd / "back/flat/run.sh").read_text() == "ohce"

    raytop.write("mounted/a.txt", "second")
    raytop.batch("sync-up", "--all")
    assert (worker.home / "mounted/a.txt").read_text() == "second"
    assert "nothing" in raytop.batch("sync-down", "~/nothing", ".", status=1).stderr
    assert "Permission denied" in raytop.batch("sync-up", "my code", "/etc/", status=1).stderr


def test_forward_listens_on_loopback_and_carries_each_direction_to_its_end(lab, raytop):
    with lab.hosts[1].network():
        server = socket.create_server(("127.0.0.1", 8265))

    def answer():
        while True:
            with server.accept()[0] as peer:
                if request := peer.makefile("rb").read():
                    return peer.sendall(request[::-1])

    threading.Thread(target=answer, daemon=True).start()
    forward = raytop.start("--batch", "dashboard", "--node", "n1")
    assert forward.stdout.readline() == "http://127.0.0.1:8265\n"
    data = random.Random(2).randbytes(3 << 20)
    with lab.laptop.network():
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("10.77.0.1", 8265))
        client = socket.create_connection(("127.0.0.1", 8265), timeout=60)
    with client, server:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == data[::-1]
    said = raytop.batch("forward", "8265", status=1).stderr
    assert "refused" in said and "forward 0:8265" in said
    assert "not a port" in raytop.batch("forward", "web", status=2).stderr
    forward.terminate()
    forward.communicate()


def test_rays_spellings(raytop):
    assert raytop.batch("get-head-ip", "cluster.yaml").stdout == "10.77.0.11\n"
    assert raytop.batch("get-worker-ips", "cluster.yaml").stdout == "host2\n"
    monitor = raytop.start("--batch", "monitor", "cluster.yaml")
    assert monitor.stdout.readline() == raytop.batch("events").stdout.splitlines(True)[0]
    assert monitor.poll() is None
    monitor.terminate()
    monitor.communicate()


def test_doctor_finds_a_closed_port_and_another_python(lab, raytop):
    def findings():
        return {finding["check"]: finding for finding in raytop.json("doctor", status=None)}

    healthy = findings()
    assert {healthy[check]["level"] for check in ("ssh", "ports", "clocks", "versions")} == {"ok"}
    worker = lab.hosts[1]
    worker.sh("mkdir bin; echo 'echo Python 3.6.9' >bin/python; chmod +x bin/python; "
              "echo 'PATH=~/bin:$PATH' >>.bashrc")
    with worker.network():
        subprocess.run([require("nft"), "-f", "-"], check=True, text=True, input=(
            "table ip wall {\n chain in {\n type filter hook input priority 0\n"
            "tcp dport 29500 reject with icmp type host-prohibited\n }\n}\n"))
    sick = findings()
    assert sick["versions"]["node"] == "n1" and "Python 3.6.9" in sick["versions"]["text"]
    assert sick["versions"]["node_name"] == "host2"
    assert "cannot reach host2, port 29500" in sick["ports"]["text"]
    assert "firewall" in sick["ports"]["mend"]


def test_doctor_takes_no_worker_for_a_head_that_is_not_up():
    with job_cluster({"CPU": 1}, {"CPU": 1}) as cluster:
        file = json.loads((cluster.cwd / "cluster.yaml").read_text())
        cluster.write("cluster.yaml",
                      {**file, "head_setup_commands": [UNTIL.format(cluster.cwd / "go")]})
        update = cluster.start("--batch", "up")
        wait_until(lambda: cluster.node("head")["state"] == "setting-up", "the head's setup")
        levels = {(finding["check"], finding["level"]) for finding in cluster.json("doctor")}
        cluster.release("go")
        update.communicate()
    assert levels - {("disk", "ok"), ("disk", "warning")} == {
        ("ssh", "ok"), *((check, "warning") for check in ("ssh", "ports", "clocks", "versions"))}


def test_many_clients_share_one_login(lab, raytop):
    raytop.processes("raytopd link")[0].kill()
    wait_until(lambda: not raytop.processes("raytopd link"))
    before = lab.hosts[0].sshd_log.read_text().count("Accepted")
    clients = [raytop.start("--batch", "nodes") for _ in range(20)]
    assert [(client.communicate()[1], client.returncode) for client in clients] == [("", 0)] * 20
    assert lab.hosts[0].sshd_log.read_text().count("Accepted") == before + 1


def test_the_link_starts_a_core_that_is_gone_and_the_worker_gets_a_new_tunnel(lab, raytop):
    for process in lab.hosts[0].processes("raytopd.* core"):
        process.kill()
    wait_until(lambda: raytop.batch("exec", "--node", "n1", "true"), timeout=90)
    wait_until(lambda: len(lab.hosts[1].processes(r"^\S*raytop-node tunnel")) == 1)
    await_healthy(raytop)


def test_while_the_head_is_away_clients_get_the_cause_and_then_go_on(lab, raytop):
    head = lab.hosts[0]
    link = raytop.processes("raytopd link")
    with head.network():
        subprocess.run([require("nft"), "-f", "-"], check=True, text=True, input=(
            "table ip wall {\n chain in {\n type filter hook input priority 0\n"
            "ip saddr 10.77.0.1 tcp dport 2222 reject with tcp reset\n }\n}\n"))
    try:
        assert ":2222" in raytop.batch("status", status=3).stderr  # the first to ask is told too
        wait_until(lambda: "2222: connection refused" in raytop.batch("status", status=3).stderr)
        assert "connection refused" in raytop.batch("doctor", status=3).stdout
    finally:
        head.heal()
    wait_until(lambda: raytop.batch("status"))
    assert raytop.processes("raytopd link") == link


def test_a_teammate_joins_shares_the_queue_and_is_shut_out(lab, raytop):
    mate = lab.add_raytop()
    key = mate.home / ".ssh/id_ed25519"
    mate.machine.run(require("ssh-keygen"), "-q", "-ted25519", "-a1", "-N", "sesame", "-f", key,
                     "-C", "kim@desk")
    assert "permission denied" in mate.batch("connect", "ml@host1:2222", status=3).stderr
    assert "private key" in raytop.batch("access", "add", key, status=2).stderr
    public = Path(f"{key}.pub").read_text()
    for wrong in (public[:50], 'command="id" ' + public):
        assert "whole public key" in raytop.batch("access", "add", wrong, status=2).stderr
    raytop.batch("access", "add", public)
    invitation = raytop.batch("access", "add", f"{key}.pub").stdout
    assert invitation == "raytop connect ml@10.77.0.11:2222\n"
    assert raytop.batch("access", "list").stdout == public

    terminal = mate.terminal(*invitation.split()[1:])
    terminal.await_text("Passphrase")
    terminal.type("sesame\n")
    assert terminal.await_exit() == 0
    job = mate.batch("submit", "--", "echo", "hello").stdout.strip()
    assert raytop.batch("attach", job).stdout == "hello\n"
    held = raytop.batch("submit", "--hold", "--", "true").stdout.strip()
    mate.batch("exec", "raytop", "cancel", held)
    assert raytop.json("jobs", held)[0]["why"]["text"].startswith("cancelled by kim")

    mate.processes("raytopd link")[0].kill()
    wait_until(lambda: "passphrase" in mate.batch("jobs", status=3).stderr)
    terminal = mate.terminal("jobs")
    terminal.await_text("Passphrase")
    terminal.type("sesame\n")
    terminal.await_text(re.compile("kim.*succeeded|succeeded.*kim"))
    assert not any("sesame" in process.command for process in mate.processes())

    assert "raytop down" in raytop.batch("disconnect", status=2).stderr
    mate.batch("disconnect")
    assert not mate.processes("raytopd") and mate.json("clusters") == []
    keys = lab.hosts[0].home / ".ssh/authorized_keys"
    own_line = " ".join(Path(f"{key}.pub").read_text().split()[:2]) + " by-hand\n"
    keys.write_text(own_line + keys.read_text())
    assert "still admits that key" in raytop.batch("access", "remove", "kim@desk").stderr
    keys.write_text(keys.read_text().replace(own_line, ""))
    raytop.batch("access", "add", public)
    assert "can no longer log in" in raytop.batch("access", "remove", "kim@desk").stderr
    assert "permission denied" in mate.batch("connect", "ml@host1:2222", status=3).stderr
    raytop.batch("access", "add", public)
    raytop.batch("access", "add", public, "--user", "lee")
    assert raytop.batch("access", "list").stdout == public.strip() + " (user lee)\n"


def test_down_takes_the_link_the_tunnels_and_teammates_keys(lab, raytop):
    mate = lab.add_raytop()
    mate.batch("connect", "ml@host1:2222", "-i", lab.key)
    raytop.batch("down", "cluster.yaml", "-y", timeout=120)
    wait_until(lambda: mate.json("clusters")[0]["state"] == "down")
    assert "has been taken down" in mate.batch("jobs", mate.json("clusters")[0]["name"],
                                               status=3).stderr
    wait_until(lambda: not mate.processes("raytopd"))
    assert not raytop.processes("raytopd link")
    for host in lab.hosts:
        wait_until(lambda: not host.processes("raytop"), lambda: f"the end of {host.processes()}")
        assert (host.home / ".ssh/authorized_keys").read_text() == lab.authorized_keys
    assert "no cluster" in raytop.batch("connect", "ml@host1:2222", "-i", lab.key, status=3).stderr


def test_up_through_a_jump_host_asks_once_and_hosts_may_share_a_home(lab):
    raytop = lab.add_raytop()
    head = lab.add_host()
    lab.add_host(home_of=head)
    head.partition(lab.laptop)
    key = raytop.home / ".ssh/work.pem"
    raytop.machine.run(require("ssh-keygen"), "-q", "-trsa", "-b2048", "-mPEM", "-N", "sesame",
                       "-f", key)
    for host in (lab.hosts[0], head):
        with open(host.home / ".ssh/authorized_keys", "a") as keys:
            keys.write(Path(f"{key}.pub").read_text())
    (raytop.home / ".ssh/config").write_text(
        "Host big\n HostName host3\n ProxyJump host1\nHost small\n HostName host4\n"
        "Host *\n User ml\n Port 2222\n IdentityFile ~/.ssh/work.pem\n")
    raytop.write("cluster.yaml", cluster_file(lab, "far", "big", ["small"], auth={}))
    assert "passphrase" in raytop.batch("up", status=1).stderr
    terminal = raytop.terminal("up", "-y")
    terminal.await_text("Passphrase")
    terminal.type("sesame\n")
    assert terminal.await_exit(120) == 0
    raytop.processes("raytopd link")[0].kill()
    wait_until(lambda: not raytop.processes("raytopd link"))
    console = raytop.terminal("cluster.yaml")
    console.await_text("Passphrase")
    console.type("sesame\n")
    console.await_text("healthy")
    assert host_names(raytop) == ["host3", "host4"]


def test_up_through_a_proxy_to_an_outside_address_with_an_agent_and_other_shells(lab):
    raytop = lab.add_raytop()
    head, worker = lab.add_hosts(2)
    for host, shell in ((head, "tcsh"), (worker, "fish")):
        accounts = host.folder / "passwd"
        accounts.write_text(accounts.read_text().replace("/bin/bash", str(require(shell))))
        host.partition(lab.laptop)
    for number, host in ((11, lab.hosts[0]), (15, head)):
        host.run(require("ip"), *f"address add fd77::{number}/64 dev eth0 nodad".split(), uid=0)
    agent = raytop.home / "agent"
    raytop.machine.env["SSH_AUTH_SOCK"] = agent
    raytop.machine.start(require("ssh-agent"), "-D", "-a", agent, stdout=subprocess.DEVNULL)
    wait_until(lambda: raytop.machine.run(require("ssh-add"), lab.rsa_key))
    proxy = ("ssh -F/dev/null -qp2222 -oUserKnownHostsFile=/dev/null -oStrictHostKeyChecking=no "
             "-W [%h]:%p %r@host1")
    file = cluster_file(lab, "outside", head.address, [worker.address],
                        auth={"ssh_user": "ml", "ssh_port": 2222, "ssh_proxy_command": proxy},
                        setup_commands=["echo 'set up!' >done"])
    file["provider"]["external_head_ip"] = "fd77::15"
    raytop.write("cluster.yaml", file)
    raytop.batch("up", timeout=120)
    assert host_names(raytop) == ["host5", "host6"]
    assert (worker.home / "done").read_text() == "set up!\n"
    assert raytop.batch("get-head-ip").stdout == "fd77::15\n"
    raytop.batch("down", "-y", timeout=120)
    wait_until(lambda: not raytop.processes("^ssh "))


def test_a_newer_tunnel_replaces_a_stale_one_and_leaves_with_its_input(raytop):
    def listen():
        end = raytop.machine.start(BUILD / "raytop-node", "tunnel", "listen", "stale",
                                   stdin=subprocess.PIPE)
        assert end.stdout.readline() + end.stdout.readline() == "\nraytop tunnel 1\n"
        return end

    stale = listen()
    fresh = listen()
    assert stale.wait(timeout=30) != 0 and fresh.poll() is None
    assert fresh.communicate(timeout=30) == ("", "") and fresh.returncode == 0
