"""Cluster files for the tests of `up` and `down`, and what those tests ask of a cluster."""

import hashlib
import json
import os
import subprocess

from harness import require, wait_until


def listed(lab, head, workers, **more):
    """A cluster of lab hosts. `head` is a host or an address."""
    return {"cluster_name": "lab",
            "provider": {"type": "local", "head_ip": getattr(head, "address", head),
                         "worker_ips": [getattr(worker, "address", worker) for worker in workers]},
            "auth": {"ssh_user": lab.hosts[0].user, "ssh_private_key": lab.key},
            **more}


def listed_with_idle_head(lab, name, **more):
    """A cluster of all the lab's hosts, in which only the workers take jobs."""
    return listed(lab, lab.hosts[0], lab.hosts[1:], cluster_name=name, head_node_type="head",
                  available_node_types={"head": {"resources": {"CPU": 0}},
                                        "worker": {"resources": {"CPU": 2}, "min_workers": 1}},
                  **more)


def processes(workers=1, **more):
    """A cluster of agents on one machine, whose head takes no work."""
    return {"cluster_name": "here", "provider": {"type": "process"}, "max_workers": workers,
            "head_node_type": "head",
            "available_node_types": {
                "head": {"resources": {"CPU": 0}},
                "worker": {"resources": {"CPU": 1}, "min_workers": workers}},
            **more}


def up(raytop, cluster, *flags, **options):
    """Writes cluster.yaml and returns what `up` says."""
    __tracebackhide__ = True
    raytop.write("cluster.yaml", cluster)
    return raytop.batch("up", *flags, **options).stderr


def states(raytop):
    return {node["address"]: node["state"] for node in raytop.json("nodes")}


def job_state(raytop, job):
    return next(row["state"] for row in raytop.json("jobs") if row["id"] == job)


def start_job(raytop, *words):
    job = raytop.batch("submit", *words).stdout.strip()
    wait_until(lambda: job_state(raytop, job) == "running", f"job {job} to run")
    return job


def lines(path):
    return path.read_text().split() if path.exists() else []


def assert_clean(lab, hosts):
    """No process of raytop's, no key but the user's, and no private key of the cluster's."""
    __tracebackhide__ = True
    for host in hosts:
        # `down` cannot await the far end of a teammate's tunnel, or of one that is only starting.
        pattern = "raytop(d|-node) "
        wait_until(lambda: not host.processes(pattern),
                   lambda: f"these to end on {host.name}: {host.processes(pattern)}", timeout=10)
        authorized = (host.home / ".ssh/authorized_keys").read_text()
        assert authorized == lab.authorized_keys, f"{host.name} authorises {authorized}"
        assert not list(host.home.glob(".local/state/raytop/clusters/*/core/key")), host.name


class SmallDisk:
    """A file system of `size` at `folder`, which only `machine` sees."""

    def __init__(self, machine, folder, size):
        machine.run("mkdir", "-p", folder)
        machine.run("mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder, uid=0)
        self.path = machine.path(folder)

    def fill(self, leaving):
        disk = os.statvfs(self.path)
        with open(self.path / "filler", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, disk.f_bavail * disk.f_frsize - leaving)

    def empty(self):
        (self.path / "filler").unlink()


def throttle(host, rate):
    """Limits what `host` sends; None lifts the limit."""
    queue = ["tbf", "rate", rate, "burst", "64k", "latency", "50ms"] if rate else ["noqueue"]
    tc = require("tc")
    with host.network():
        subprocess.run([tc, "qdisc", "replace", "dev", "eth0", "root", *queue], check=True)


def bytes_sent(host):
    return int(host.sh("grep eth0 /proc/net/dev").split()[9])


def start_saver(raytop, size, *options, at_once=False):
    """A job that writes `size` bytes to a checkpoint when it is told to end, or else at once."""
    raytop.write("code/save", f"head -c {size} /dev/urandom >checkpoint; md5sum checkpoint")
    script = f"trap '. ./save; exit' TERM; {'. ./save; trap - TERM;' * at_once} echo ready"
    job = raytop.batch("submit", "--working-dir", "code", *options, "--", "sh", "-c",
                       f"{script}; sleep 600 & wait").stdout.strip()
    wait_until(lambda: "ready" in raytop.batch("logs", job).stdout, f"job {job} to be ready")
    return job


def fetched(raytop, job):
    """That checkpoint, which must be what the job says that it wrote."""
    raytop.batch("fetch", job, "--to", f"got-{job}")
    content = (raytop.cwd / f"got-{job}/checkpoint").read_bytes()
    assert hashlib.md5(content).hexdigest() in raytop.batch("logs", job).stdout
    return content


def stop_core(raytop, head, name):
    """For good, so that `down` has none to ask. Jobs go on."""
    id = json.loads((raytop.state / "clusters" / name / "cluster.json").read_text())["id"]
    head.sh(f"~/.local/state/raytop/programs/*/raytopd head stop {name} {id}")
