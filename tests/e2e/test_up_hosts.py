"""`up` and `down` over real SSH."""

import os
import re
import socket
from pathlib import Path

from clusters import assert_clean, job_state, lines, listed, start_job, states, up
from harness import wait_until


def test_hosts_with_nothing_installed(make_lab):
    lab = make_lab(3, bare=True, port=2222)
    raytop, (head, *workers) = lab.raytop, lab.hosts
    cluster = listed(lab, head, workers, worker_start_ray_commands=["nohup sleep 601 >/dev/null &"])
    cluster["auth"]["ssh_port"] = 2222
    up(raytop, cluster)
    assert states(raytop) == {host.address: "healthy" for host in lab.hosts}
    assert head.processes("raytopd core lab") and workers[0].processes("sleep 601")
    secret = lab.key.read_bytes()
    assert not any(secret in file.read_bytes() for file in head.home.rglob("*") if file.is_file())

    cpus = str(raytop.json("nodes")[0]["total"]["CPU"])
    output = raytop.batch("submit", "--wait", "--gang", "3", "--cpus", cpus, "--", "sh", "-c",
                          "echo $(hostname) $(raytop --version | wc -l) "
                          "$(env | grep -c -e ^LD_ -e ^RAYTOP_PROGRAMS)").stdout
    assert sorted(output.splitlines()) == [f"{host.name} 1 0" for host in lab.hosts]

    logins = workers[0].sshd_log.read_text().count("Accepted")
    assert "Uploading" not in up(raytop, cluster)
    assert workers[0].sshd_log.read_text().count("Accepted") == logins

    other = lab.add_raytop()
    assert "launched by root@laptop" in up(other, cluster, status=1)
    other.batch("down")
    rival = {**cluster, "provider": {**cluster["provider"], "head_ip": "127.0.0.1"},
             "auth": {**cluster["auth"], "ssh_port": None}}
    rival["provider"]["worker_ips"] = [f"{workers[0].address}:2222"]
    before = workers[0].processes("raytop-node agent|sleep 601")
    assert "someone else's cluster" in up(other, rival, status=1)
    other.batch("down")
    assert workers[0].processes("raytop-node agent|sleep 601") == before
    assert len(raytop.json("nodes")) == 3

    raytop.batch("down")
    assert_clean(lab, lab.hosts)
    assert not workers[0].processes("sleep 601") and not raytop.processes("raytop")
    head.power_off()
    assert raytop.batch("logs", "1").stdout == output


def test_down_outlasts_the_far_ends_of_slow_tunnels(make_lab):
    lab = make_lab(2)
    for host, delay in zip(lab.hosts, (0.7, 600)):  # the end of a tunnel's input arrives late
        (host.home / ".bashrc").write_text(f"""case $BASH_EXECUTION_STRING in *" tunnel "*)
            exec < <(exec sh -c 'cat; sleep {delay}' 2>/dev/null) ;; esac""")
    up(lab.raytop, listed(lab, lab.hosts[0], lab.hosts[1:]))
    assert all(host.processes("raytop-node tunnel") for host in lab.hosts)
    lab.raytop.batch("down")
    assert [host.processes("raytop(d|-node) ") for host in lab.hosts] == [[], []]


def test_the_second_pc_joins_a_head_that_is_this_machine(make_lab):
    lab = make_lab(1, user="ada")
    raytop, worker = lab.raytop, lab.hosts[0]
    cluster = listed(lab, "10.77.0.1", [worker], max_workers=2, setup_commands=[],
                     cluster_name="Zoë's lab")
    up(raytop, cluster)  # the laptop has no sshd
    assert states(raytop) == {"10.77.0.1": "healthy", worker.address: "healthy"}
    raytop.batch("down")
    assert_clean(lab, [worker])

    up(raytop, {**cluster, "min_workers": 0})
    assert states(raytop) == {"10.77.0.1": "healthy"}
    assert "held back" in raytop.batch("status").stdout
    assert "raytop:Zoë's lab:" in (worker.home / ".ssh/authorized_keys").read_text()
    raytop.batch("down")
    assert_clean(lab, [worker])


def test_a_host_that_left_the_file_is_cleaned_with_the_key_it_had(make_lab):
    lab = make_lab(1, rsa=True)
    raytop, worker = lab.raytop, lab.hosts[0]
    keys, only = worker.home / ".ssh/authorized_keys", Path(f"{lab.key}.pub").read_text()
    keys.write_text(only)
    up(raytop, listed(lab, "10.77.0.1", [worker]))
    (worker.home / ".bashrc").write_text("sleep 0.5\n")  # it is still leaving when `down` comes
    up(raytop, listed(lab, "10.77.0.1", [], auth={"ssh_private_key": lab.rsa_key}))
    assert "raytop:lab:" in keys.read_text()
    raytop.batch("down")
    assert keys.read_text() == only


def test_each_failure_is_named_and_the_rest_come_up(make_lab):
    lab = make_lab(4)
    raytop, (head, good, locked, broken) = lab.raytop, lab.hosts
    (locked.home / ".ssh/authorized_keys").write_text("")
    (broken.home / "broken").touch()
    cluster = listed(lab, head, [good, locked, broken, f"{good.address}:2200"], setup_commands=[
        "echo ran >>ran", "if [ -e broken ]; then echo no room on the disk; exit 7; fi"])
    report = up(raytop, cluster, status=1).partition("raytop: ")[2]
    about = {part.split()[0]: part for part in report.split("\n  10.77.0.")[1:]}
    assert "logging in failed" in about["12"] and "2200" in about["12"]
    assert "logging in failed" in about["13"] and "key" in about["13"]
    assert "setup command 2/2" in about["14"] and "status 7\n    no room on the disk" in about["14"]
    assert raytop.batch("exec", "--node", good.address, "--", "hostname").stdout == "host2\n"

    (locked.home / ".ssh/authorized_keys").write_text(lab.authorized_keys)
    (broken.home / "broken").unlink()
    cluster["provider"]["worker_ips"].pop()
    assert "3 workers" in up(raytop, cluster)
    assert lines(broken.home / "ran") == ["ran"]
    raytop.batch("down")
    assert_clean(lab, lab.hosts)

    said = up(raytop, listed(lab, f"{head.address}:2200", []), status=1)
    assert head.address in said and "2200" in said
    assert [row["state"] for row in raytop.json("clusters")] == ["down"]


def test_a_failed_worker_stays_while_someone_looks_at_it(make_lab):
    lab = make_lab(1)
    raytop, worker = lab.raytop, lab.hosts[0]
    up(raytop, listed(lab, "10.77.0.1", [worker], worker_setup_commands=["false"]), status=1)

    def look():
        """Outlasts the moment when the host is due to be tried again."""
        return raytop.batch("exec", "--node", worker.address, "--", "sh", "-c",
                            "while raytop status | grep -q 'tried again in'; do sleep 0.1; done; "
                            "sleep 0.5; echo $RAYTOP_NODE_ID", status=None).stdout.strip()

    node = wait_until(look, "a command to run to its end on the failed worker")
    wait_until(lambda: node not in [row["id"] for row in raytop.json("nodes")], "the next try")


def test_workers_come_up_though_the_head_fails(make_lab):
    lab = make_lab(2)
    head, worker = lab.hosts
    said = up(lab.raytop, listed(lab, head, [worker], head_setup_commands=["test -e mended"]),
              status=1)
    assert f"{head.address} (head): setup command 1/1 (test -e mended) exited with status 1" in said
    assert states(lab.raytop) == {head.address: "failed", worker.address: "healthy"}
    (head.home / "mended").touch()
    lab.raytop.batch("up")


def test_links_cores_and_hosts_come_back(make_lab):
    lab = make_lab(2)
    raytop, (head, worker) = lab.raytop, lab.hosts
    cluster = listed(lab, head, [worker], worker_setup_commands=["echo ran >>ran"])
    up(raytop, cluster)
    job = start_job(raytop, "--gang", "2", "--cpus", str(raytop.json("nodes")[0]["total"]["CPU"]),
                    "--", "sleep", "600")

    def hostname():
        return raytop.batch("exec", "--node", worker.address, "--", "hostname").stdout

    for host, pattern in ((worker, "sshd: root@notty"), (head, "raytopd core")):
        tunnel = worker.processes("raytop-node tunnel listen")[-1]
        host.processes(pattern)[-1].kill()
        wait_until(lambda: worker.processes("raytop-node tunnel listen")[-1:] not in ([], [tunnel]))
        wait_until(lambda: hostname() == "host2\n")
    assert job_state(raytop, job) == "running" and lines(worker.home / "ran") == ["ran"]

    worker.stop()
    worker.power_on()
    wait_until(lambda: lines(worker.home / "ran") == ["ran", "ran"], "setup after the reboot")
    wait_until(lambda: states(raytop)[worker.address] == "healthy" and hostname() == "host2\n")
    wait_until(lambda: job_state(raytop, job) == "failed")
    assert raytop.json("jobs")[0]["why"]["code"] == "node_lost"

    for process in head.processes("sshd|raytopd"):
        process.kill()
    assert head.address in raytop.batch("down", status=1).stderr.partition("raytop: ")[2]
    assert_clean(lab, [worker])
    assert [row["state"] for row in raytop.json("clusters")] != ["down"]
    head.stop()
    head.power_on()
    raytop.batch("down")
    assert_clean(lab, lab.hosts)


def test_slips_in_the_file_are_named_and_can_be_undone(make_lab):
    lab = make_lab()
    docker = lab.shared / "docker"
    docker.write_text("#!/bin/sh\necho Cannot connect to the Docker daemon >&2; exit 1\n")
    docker.chmod(0o755)
    head, worker = lab.add_hosts(2, path=lab.shared, sshd_config="MaxSessions 2")
    raytop, in_containers = lab.raytop, listed(lab, head, [worker], docker={"image": "ours"})
    assert "Cannot connect to the Docker daemon" in up(raytop, in_containers, status=1)
    said = up(raytop, listed(lab, head, [worker, worker.name]), status=1)
    assert "it is the same machine as" in said and "1 worker is ready" in said
    up(raytop, listed(lab, head, [worker], initialization_commands=["true"] * 5))
    deaf = lab.add_host(sshd_config="AuthorizedKeysFile /run/keys")
    (deaf.folder / "run/keys").write_text(lab.authorized_keys)
    assert "AuthorizedKeysFile" in up(raytop, listed(lab, head, [deaf]), status=1)
    deaf.replace_host_key()
    raytop.machine.sh(re.search(r"ssh-keygen -R [^)\n]*",
                                raytop.batch("up", status=1).stderr)[0])
    up(raytop, in_containers, status=1)
    raytop.batch("down")
    assert_clean(lab, lab.hosts)


def test_shared_homes_no_bash_and_a_hidden_worker(make_lab):
    lab = make_lab(1, user="ada")
    head = lab.hosts[0]
    plain = lab.add_host(home_of=head, mounts=[("/dev/null", os.path.realpath("/bin/bash"))])
    passwd = plain.folder / "passwd"
    passwd.write_text(passwd.read_text().replace("/bin/bash", "/bin/sh"))
    (head.home / ".profile").write_text("echo Welcome\n")
    hidden = lab.add_host(home_of=head)
    with hidden.network():
        os.system("ip route add prohibit 10.77.0.1/32")
    with lab.laptop.network():
        os.system(f"ip route add unreachable {hidden.address}/32")
        assert socket.socket().connect_ex((hidden.address, 22))

    up(lab.raytop, listed(lab, head, [plain, hidden], initialization_commands=["hostname >>first"],
                          setup_commands=["hostname >>ran"]))
    for name in ("first", "ran"):
        assert sorted(lines(head.home / name)) == ["host1", "host2", "host3"]
    assert (head.home / ".ssh/authorized_keys").read_text().count("raytop:") == 1
    assert len(list((head.home / ".local/state/raytop/programs").iterdir())) == 2
    lab.raytop.batch("down")
    assert_clean(lab, lab.hosts)


def test_a_diverted_login_and_another_architecture_are_told_what_to_do(make_lab):
    lab = make_lab(1)
    host = lab.hosts[0]
    uname = host.home / "uname"
    uname.write_text("#!/bin/sh\necho Linux host1 riscv64\n")
    uname.chmod(0o755)
    (host.home / ".bashrc").write_text("exec sh\n")
    assert "look for `exec`" in up(lab.raytop, listed(lab, host, []), status=1)
    (host.home / ".bashrc").write_text("PATH=$HOME:$PATH\n")
    assert "riscv64 machine" in up(lab.raytop, listed(lab, host, []), status=1)

    (host.home / ".bashrc").write_text(f"PATH=$HOME:{lab.laptop.env['PATH']}\n")
    assert "Uploading" not in up(lab.raytop, listed(lab, host, []))
    assert not (host.home / ".local/state/raytop/programs").exists()


def test_mounts(make_lab):
    lab = make_lab(3)
    raytop, (head, early, late) = lab.raytop, lab.hosts
    for name in ("run.sh", "same", "junk.tmp", "build/out"):
        raytop.write(f"my app/{name}", name)
    raytop.write("my app/.gitignore", "build/\n")
    (raytop.cwd / "my app/run.sh").chmod(0o750)
    (raytop.cwd / "my app/link").symlink_to("run.sh")
    cluster = listed(lab, head, [early, late], min_workers=1,
                     file_mounts={"~/my app": "./my app", "~/conf/one": raytop.write("one", "1")},
                     rsync_exclude=["*.tmp"], rsync_filter=[".gitignore"],
                     cluster_synced_files=["~/made"], head_setup_commands=["echo made >made"],
                     worker_setup_commands=["cat ~/conf/one >>read"])
    up(raytop, cluster)
    for host in (head, early):
        app = host.home / "my app"
        assert sorted(os.listdir(app)) == [".gitignore", "link", "run.sh", "same"]
        assert (app / "run.sh").stat().st_mode & 0o777 == 0o750
        assert os.readlink(app / "link") == "run.sh"
    assert lines(early.home / "made") == ["made"]

    untouched = (early.home / "my app/same").stat().st_ino
    raytop.write("my app/run.sh", "edited")
    raytop.write("one", "2")
    up(raytop, {**cluster, "min_workers": 2, "file_mounts_sync_continuously": True})
    assert (early.home / "my app/same").stat().st_ino == untouched
    assert [lines(host.home / "my app/run.sh") for host in lab.hosts] == [["edited"]] * 3
    assert lines(early.home / "read") == ["12"]

    (head.home / "my app/same").write_text("changed")
    wait_until(lambda: all(lines(host.home / "my app/same") == ["changed"] for host in lab.hosts))


def test_a_commands_line_is_in_no_argument_list_on_the_host(make_lab):
    """A worker's sshd notes each command that it is given, which its shell would show in ps."""
    lab = make_lab(1)
    worker = lab.add_host(sshd_config='ForceCommand printf %s "$SSH_ORIGINAL_COMMAND" >>given; '
                                      'exec sh -c "$SSH_ORIGINAL_COMMAND"')
    command = f": {'long é ' * 2000}; TOKEN=hush; echo $TOKEN >heard; ps -efww >listed; stty -a"
    up(lab.raytop, listed(lab, lab.hosts[0], [worker], initialization_commands=[command]))
    assert [(host.home / "heard").read_text() for host in lab.hosts] == ["hush\n"] * 2
    for path in (worker.home / "given", *(host.home / "listed" for host in lab.hosts)):
        assert "raytop" in path.read_text() and "hush" not in path.read_text()
    log = lab.raytop.batch("logs", "--node", "n1").stdout
    assert " echo " in log and "\\040" not in log


def test_a_head_on_loopback_has_an_address_for_remote_workers(make_lab):
    lab = make_lab(1)
    raytop, worker = lab.raytop, lab.hosts[0]
    up(raytop, listed(lab, "127.0.0.1", [worker], raytop={"engine": "embedded"},
                      worker_start_ray_commands=["echo $RAY_HEAD_IP >told"]))
    assert lines(worker.home / "told") == [lab.laptop.address]
    cpus = str(raytop.json("nodes")[0]["total"]["CPU"])
    peers = raytop.batch("submit", "--wait", "--gang", "2", "--cpus", cpus, "--", "sh", "-c",
                         "echo $RAYTOP_PEERS").stdout
    assert set(re.split("[,\n]", peers.strip())) == {lab.laptop.address, worker.address}


def test_down_removes_its_key_from_a_file_that_is_a_mount_point(make_lab):
    lab = make_lab(2)
    lab.hosts[1].sh("mount --bind ~/.ssh/authorized_keys ~/.ssh/authorized_keys")
    up(lab.raytop, listed(lab, lab.hosts[0], lab.hosts[1:]))
    lab.raytop.batch("down", "--force")
    assert_clean(lab, lab.hosts)


def test_up_says_how_to_outlive_a_login_where_logind_would_end_it(make_lab):
    lab = make_lab(1)
    head = lab.hosts[0]
    head.sh("mkdir -p /run/systemd/logind.conf.d; printf '[Login]\\nKillUserProcesses=yes\\n"
            "KillExcludeUsers=\\n' >/run/systemd/logind.conf.d/zz.conf")
    is_in_a_service = ".service" in head.sh("cat /proc/self/cgroup")
    assert ("add KillExcludeUsers=" in up(lab.raytop, listed(lab, head, []))) != is_in_a_service
