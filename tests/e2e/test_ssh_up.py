"""Whatever lets `ssh HOST` in lets `raytop up` in, and the user is asked once."""

import hmac
import subprocess
from pathlib import Path

import pytest

from clusters import assert_clean, listed, states, up
from harness import require, unavailable, wait_until

SECRET = b"12345678901234567890"
QUESTION = "One-time password"
SECOND_FACTOR = ("UsePAM yes\nPermitRootLogin yes\nKbdInteractiveAuthentication yes\n"
                 "AuthenticationMethods publickey,keyboard-interactive")


def code(counter):
    """RFC 4226."""
    digest = hmac.digest(SECRET, counter.to_bytes(8, "big"), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15:][:4], 'big') & 0x7fffffff) % 10**6:06}\n"


def write_second_factor_rules(lab):
    if not list(Path("/lib").glob("*/security/pam_oath.so")):
        unavailable("libpam-oath is not installed; scripts/test installs it")
    rules = lab.shared / "pam"
    rules.write_text("auth required pam_oath.so usersfile=/run/codes digits=6\n"
                     "account required pam_permit.so\nsession required pam_permit.so\n")
    return rules


def add_host_with_second_factor(lab):
    rules = write_second_factor_rules(lab)
    host = lab.add_host(sshd_config=SECOND_FACTOR, mounts=[(rules, "/etc/pam.d/sshd")])
    (host.folder / "run/codes").write_text(f"HOTP root - {SECRET.hex()}\n")
    return host


def keygen(*words):
    subprocess.run([require("ssh-keygen"), "-q", *words], check=True)


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def logins(host):
    """Those from the laptop."""
    return sum("Accepted" in line and " from 10.77.0.1 " in line
               for line in host.sshd_log.read_text().splitlines())


def answer_once(terminal, question, answer):
    __tracebackhide__ = True
    terminal.await_text(question)
    terminal.type(answer)
    assert terminal.await_exit(60) == 0
    screen = terminal.screen(history=True)
    assert screen.count(question) <= 1 and answer.strip() not in screen


def assert_healthy(raytop, hosts):
    assert states(raytop) == {host.address: "healthy" for host in hosts}


def test_a_second_factor_is_asked_for_once_and_never_in_batch(make_lab):
    lab = make_lab()
    raytop, head = lab.raytop, add_host_with_second_factor(lab)
    near, hidden = lab.add_hosts(2)
    hidden.partition(lab.laptop)
    cluster = listed(lab, head, [near, hidden])
    said = up(raytop, cluster, status=1)
    assert QUESTION in said and "without --batch" in said
    assert "Authentication failure" not in head.sshd_log.read_text()

    answer_once(raytop.terminal("up", "-y"), QUESTION, code(0))
    assert_healthy(raytop, lab.hosts)
    up(raytop, {**cluster, "setup_commands": ["true"]})
    assert logins(head) == 1

    raytop.processes("raytopd link")[0].kill()
    wait_until(lambda: not raytop.processes("^ssh "))
    assert QUESTION in raytop.batch("jobs", status=3).stderr
    answer_once(raytop.terminal("nodes"), QUESTION, code(1))
    raytop.batch("down")
    assert logins(head) == 2
    assert_clean(lab, lab.hosts)
    wait_until(lambda: not raytop.processes("^ssh "))


def test_a_jump_host_asks_once_for_all_that_lie_behind_it(make_lab):
    lab = make_lab(3)
    raytop, (head, *workers) = lab.raytop, lab.hosts
    jump = add_host_with_second_factor(lab)
    (raytop.home / ".ssh/config").write_text(f"Host 10.77.0.*\n ProxyJump {jump.name}\n")
    raytop.write("cluster.yaml", listed(lab, head, workers))
    answer_once(raytop.terminal("up", "-y"), QUESTION, code(0))
    assert_healthy(raytop, [head, *workers])
    raytop.batch("down")
    assert logins(jump) == 1
    assert_clean(lab, [head, *workers])


def test_one_passphrase_opens_every_host(make_lab):
    lab = make_lab(4)
    raytop, (head, *workers) = lab.raytop, lab.hosts
    keygen("-p", "-a1", "-N", "open sesame", "-f", lab.key)
    assert "ssh-add" in up(raytop, listed(lab, head, workers), status=1)
    answer_once(raytop.terminal("up", "-y"), "Passphrase", "open sesame\n")
    assert_healthy(raytop, lab.hosts)
    assert logins(head) == 1
    head.sever(lab.laptop)
    wait_until(lambda: logins(head) == 2, "the link to log in again, unasked")
    wait_until(lambda: raytop.batch("status"))
    raytop.batch("down")
    assert_clean(lab, lab.hosts)


def test_the_link_leaves_a_connection_that_has_gone_silent(make_lab):
    lab = make_lab(1)
    raytop, head = lab.raytop, lab.hosts[0]
    up(raytop, listed(lab, head, []))
    head.sever(lab.laptop)
    wait_until(lambda: logins(head) == 2, "the link to log in again")
    wait_until(lambda: raytop.batch("status"))


def test_certificates_of_users_and_hosts(make_lab):
    lab = make_lab()
    raytop, authority = lab.raytop, lab.shared / "authority"
    keygen("-ted25519", "-N", "", "-f", authority)
    head, *workers = lab.add_hosts(
        3, sshd_config=f"TrustedUserCAKeys {authority}.pub\nHostCertificate /run/host_key-cert.pub")
    workers[1].replace_host_key("-tecdsa")
    for host in lab.hosts:
        keygen("-s", authority, "-hI", host.name, "-n", host.address, f"{host.host_key}.pub")
        (host.home / ".ssh/authorized_keys").write_text("")
    key = raytop.home / ".ssh/id_ed25519"
    keygen("-ted25519", "-N", "", "-f", key)
    (raytop.home / ".ssh/config").write_text("StrictHostKeyChecking yes\n")
    cluster = listed(lab, head, workers, auth={})
    assert "its host key is not known" in up(raytop, cluster, status=1)
    (raytop.home / ".ssh/known_hosts").write_text(f"@cert-authority * {public_key(authority)}\n")
    assert "permission denied" in up(raytop, cluster, status=1)
    keygen("-s", authority, "-I", "kim", "-n", "root", f"{key}.pub")
    up(raytop, cluster)
    assert_healthy(raytop, lab.hosts)
    assert not (raytop.state / "known_hosts").exists()
    assert_core_knows_keys(head, workers)


def assert_core_knows_keys(head, workers):
    """From `up`, and not by trusting the first that it was shown."""
    folder = head.home / ".local/state/raytop/clusters/lab/core"
    kept = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert all(public_key(worker.host_key).encode() in kept for worker in workers)
    assert not (folder / "known_hosts").exists()


def test_the_users_own_masters_are_used_and_left_open(make_lab):
    lab = make_lab()
    raytop, head, worker = lab.raytop, add_host_with_second_factor(lab), lab.add_host()
    (raytop.home / ".ssh/config").write_text(
        "ControlMaster auto\nControlPath ~/.ssh/%h\nControlPersist yes\n"
        f"StrictHostKeyChecking accept-new\nIdentityFile {lab.key}\n")
    (lab.shared / "code").write_text(f"#!/bin/sh\necho {code(0)}")
    (lab.shared / "code").chmod(0o755)
    for host in lab.hosts:
        lab.laptop.run(require("ssh"), host.address, "true",
                       env={"SSH_ASKPASS": lab.shared / "code", "SSH_ASKPASS_REQUIRE": "force"})
    up(raytop, listed(lab, head, [worker]))
    assert_healthy(raytop, lab.hosts)
    assert_core_knows_keys(head, [worker])
    raytop.batch("down")
    assert_clean(lab, lab.hosts)
    for host in lab.hosts:
        lab.laptop.run(require("ssh"), "-Ocheck", host.address)
        assert logins(host) == 1


def test_the_order_of_the_users_ciphers_stands(make_lab):
    lab = make_lab(1, sshd_config="LogLevel DEBUG1")
    (lab.raytop.home / ".ssh/config").write_text(
        "Ciphers chacha20-poly1305@openssh.com,aes256-gcm@openssh.com\n")
    up(lab.raytop, listed(lab, lab.hosts[0], []))
    log = lab.hosts[0].sshd_log.read_text()
    assert "cipher: chacha20" in log and "cipher: aes" not in log


@pytest.mark.parametrize("rule", [
    "MACs hmac-sha2-256-etm@openssh.com,hmac-sha2-512-etm@openssh.com\nCiphers aes256-ctr",
    "Ciphers aes256-gcm@openssh.com", "Ciphers chacha20-poly1305@openssh.com",
    "KexAlgorithms sntrup761x25519-sha512@openssh.com", "HostKeyAlgorithms rsa-sha2-512",
], ids=["etm", "gcm", "chacha20", "post-quantum", "rsa"])
def test_a_hardened_sshd_serves_as_head_and_as_worker(make_lab, rule):
    lab = make_lab(2, sshd_config=rule)
    raytop, (head, worker) = lab.raytop, lab.hosts
    if "rsa" in rule:
        for host in lab.hosts:
            host.replace_host_key("-trsa", "-b2048")
    (head.home / ".ssh/config").write_text("ProxyCommand false\n")  # not the core's to read
    up(raytop, listed(lab, head, [worker], initialization_commands=["[ -t 1 ] && echo $TERM >ran"]))
    assert_healthy(raytop, lab.hosts)
    assert_core_knows_keys(head, [worker])
    assert (worker.home / "ran").read_text() == "xterm\n"
    assert raytop.batch("exec", "--node", worker.address, "hostname").stdout == "host2\n"
    raytop.batch("down")
    assert_clean(lab, lab.hosts)
    wait_until(lambda: not head.processes("^ssh "))


def test_host_keys_that_an_earlier_release_recorded_stay_pinned(make_lab):
    lab = make_lab(1)
    raytop, head, worker = lab.raytop, lab.hosts[0], lab.add_host(port=2222)
    (raytop.home / ".ssh/config").write_text(
        "UserKnownHostsFile /dev/null\nStrictHostKeyChecking no\n")
    cluster, known = listed(lab, head, [f"{worker.address}:2222"]), raytop.state / "known_hosts"
    raytop.state.mkdir(exist_ok=True)
    for changed in (head, worker, None):
        keys = [public_key(lab.key if host is changed else host.host_key) for host in lab.hosts]
        recorded = f"10.77.0.11 {keys[0]}\n[10.77.0.12]:2222 {keys[1]}\n"
        known.write_text(recorded)
        said = up(raytop, cluster, status=1 if changed else 0)
        assert ("host key has changed" in said) == bool(changed)
        assert known.read_text() == recorded and not (changed and logins(changed))


def test_without_an_ssh_program_up_says_what_to_install(make_lab):
    lab = make_lab(1)
    said = up(lab.raytop, listed(lab, lab.hosts[0], []), env={"PATH": lab.shared}, status=1)
    assert "no `ssh` program" in said and "openssh-client" in said


@pytest.mark.parametrize("shares_home", [False, True])
def test_down_changes_nothing_where_the_heads_name_leads_to_another_machine(make_lab, shares_home):
    lab = make_lab()
    raytop, head = lab.raytop, lab.add_host()
    other = lab.add_host(home_of=head) if shares_home else lab.add_host()

    def point_at(host):
        (raytop.home / ".ssh/config").write_text(f"Host login\n  HostName {host.address}\n")
        for each in (head, other):
            for login in each.processes("^sshd: root"):
                login.kill()

    point_at(head)
    up(raytop, listed(lab, "login", []))
    point_at(other)
    said = raytop.batch("down", status=1).stderr
    assert "nothing was changed" in said and "login now leads to another machine" in said
    assert f"The head was at {head.address}" in said
    assert head.processes("raytopd core")

    point_at(head)
    raytop.batch("down")
    assert_clean(lab, [head])


def test_a_changed_key_of_a_jump_host_is_not_blamed_on_the_head(make_lab):
    lab = make_lab()
    raytop, (head, gate) = lab.raytop, lab.add_hosts(2)
    (raytop.home / ".ssh/config").write_text(
        f"Host login\n  HostName {head.address}\n  ProxyJump {gate.address}\n")
    cluster = listed(lab, "login", [])
    up(raytop, cluster)
    raytop.batch("down")
    wait_until(lambda: not raytop.processes("^ssh\\b"))
    gate.replace_host_key()
    assert "its jump host's host key has changed" in up(raytop, cluster, status=1)
