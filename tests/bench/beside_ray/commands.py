"""Every command whose cost can depend on a size, at one size and at ten times that. The figure is
the processor time of the command and the core together. Transfers of files are in files.py.

JOBS=N in the environment sets the larger number of jobs, and the other sizes follow from it.
SIZES=nodes,log runs only those."""

import base64
import contextlib
import os
import time

from harness import wait_until
from harness.jobs import JobCluster
from harness.resp import Client
from long_lists import JOBS, long_queue
from measure import cpu_seconds, row, stopwatch

# How many times more a command may cost at ten times the size: one whose answer stays as small,
# and one whose answer or deed grows with the size.
STEADY, LINEAR = 2, 15
REPEAT_SECONDS = 0.1
MOST_RUNS = 40


class Meter:
    """Measures commands on one cluster. `costs` has (seconds, limit) for each."""

    def __init__(self, cluster, costs):
        self.cluster, self.costs = cluster, costs

    def run(self, line, runs, status):
        """`status` is a pattern of the shell's."""
        before = cpu_seconds([core := self.cluster.core()])
        said = self.cluster.machine.run("bash", "-c", f"""
            TIMEFORMAT='%U %S'
            eval "set -- $0"
            time for ((i = 0; i < {runs}; i++)); do
                raytop "$@" >/dev/null 2>said
                [[ $? = {status} ]] || {{ tail -3 said >&2; exit 1; }}
            done""", line, timeout=900).stderr
        return (sum(map(float, said.split())) + cpu_seconds([core]) - before) / runs

    def once(self, command, limit=LINEAR, status=0, **words):
        """For a command that changes something. `words` are put in for the capitals in it."""
        line = command
        for name, value in words.items():
            line = line.replace(name, str(value))
        self.costs[command] = self.run(line, 1, status), limit
        return line

    def repeat(self, limit, *commands, status=0, **words):
        for command in commands:
            line = self.once(command, limit, status, **words)
            runs = min(MOST_RUNS, int(REPEAT_SECONDS / max(self.costs[command][0], 0.001)))
            if runs > 1:
                self.costs[command] = self.run(line, runs, status), limit

    def core(self, deed, action):
        """For work that the core does with no command waiting."""
        before = cpu_seconds([core := self.cluster.core()])
        action()
        self.costs[deed] = cpu_seconds([core]) - before, LINEAR


@contextlib.contextmanager
def cluster_of(head, types=None, **options):
    with JobCluster() as cluster:
        cluster.write("cluster.yaml", {
            "cluster_name": "sizes", "provider": {"type": "process"}, "head_node_type": "head",
            "max_workers": 10000, "raytop": options,
            "available_node_types": {"head": {"resources": head}, **(types or {})}})
        cluster.batch("up", timeout=600)
        yield cluster


def count_of(cluster, state):
    with Client(cluster) as client:
        return client.call("STATUS")["jobs"][state]


def jobs(count, costs):
    """They wait, and are then cancelled. A tenth of them are named as arguments."""
    some = {"IDS": f"$(seq 2 10 {count})", "NAMES": f"$(seq -f run-%.0f 5 10 {count})"}
    with long_queue(count) as cluster:
        meter = Meter(cluster, costs)
        meter.repeat(STEADY, "status", "nodes", "gpus", "metrics", "clusters", "jobs -n 20",
                     "jobs 77", "jobs run-77", "logs 77", "logs run-77", "job status 77", "tasks",
                     "actors", "groups", "users", "usage", "why head",
                     "plan --live CPU=1", "priority 77 0", "edit --user user5 run-77 --retries 1",
                     "resubmit 77", "submit --user user5 --after run-77 -- true")
        meter.repeat(LINEAR, "jobs", "jobs --json", "job list", "jobs --name 'run-7*'", "clean",
                     "why 77", "jobs --state running", "jobs IDS", "jobs NAMES", **some)
        for command in ["release --user user3", "hold --user user3", "hold IDS", "release IDS",
                        "submit --after-any=IDS -- true", "cancel IDS", "cancel --user user3"]:
            meter.once(command, **{"--after-any=IDS": f"$(seq -f --after-any=%.0f 2 10 {count})"},
                       **some)
        meter.once("edit LAST --retries 1", LAST=cluster.json("jobs", "-n", "1")[0]["id"])
        meter.once("wait IDS", status=143, **some)
        meter.once("wait --user user3 --state cancelled", status=143)
        meter.once("cancel --user '*'")
        meter.repeat(STEADY, "status --json", "why 78", "jobs --state cancelled -n 20")
        meter.once("job delete 77", STEADY)
        meter.once("clean --older-than 0s")
        costs["`down`, by the clock"] = stopwatch(lambda: cluster.batch("down", "--force")), LINEAR
        for deed, words in ("`jobs -n 20` after `down`", "jobs -n 20"), ("`up` after that", "up"):
            wait_until(lambda: not cluster.processes("raytopd"))
            cluster.batch(*words.split(), timeout=600)
            costs[f"The core's part of {deed}"] = cpu_seconds(cluster.processes("raytopd")), LINEAR


def users(count, costs):
    """Each has ten jobs that wait."""
    with cluster_of({"CPU": 1}) as cluster:
        cluster.submit("sleep 100000")
        cluster.submit_many({"command": ["true"], "user": f"user{number % count}"}
                            for number in range(10 * count))
        meter = Meter(cluster, costs)
        meter.repeat(STEADY, "status", "submit --user user7 -- true")
        meter.repeat(LINEAR, "users", "why 77", "metrics", "jobs --user user7")
        meter.once("cancel --user '*'")


def finished_jobs(count, costs):
    """Each has run and printed, for a user of its own."""
    with cluster_of({"CPU": 2}) as cluster:
        meter = Meter(cluster, costs)

        def run_all():
            cluster.submit_many({"command": ["echo", "done"], "user": f"user{number}"}
                                for number in range(count))
            wait_until(lambda: count_of(cluster, "succeeded") == count, timeout=900)

        meter.core("Running them", run_all)
        meter.repeat(STEADY, "why 7", "logs 7")
        meter.repeat(LINEAR, "usage", "usage --by job", "users", "clean", "wait IDS", "events",
                     IDS=f"$(seq {count})")
        meter.repeat(STEADY, "events --lines 20", "status")
        meter.once("clean IDS", IDS=f"$(seq {count})")


def nodes(count, costs):
    """Each has eight GPUs, and then a rank of one gang."""
    workers = {"resources": {"CPU": 1, "GPU": 8}, "min_workers": count}
    with cluster_of({"CPU": 0}, {"worker": workers}) as cluster:
        meter = Meter(cluster, costs)
        costs["The core's part of `up`"] = cpu_seconds([cluster.core()]), LINEAR
        names = " ".join(node["name"] for node in cluster.json("nodes")[1:])
        meter.core("Starting a gang", lambda: wait_until(
            lambda job=cluster.submit("echo up; exec sleep 100000", "--gang", count, "--gpus", 8):
            time.sleep(0.5) or cluster.log(job).count("up\n") == count, timeout=600))
        meter.repeat(LINEAR, "status", "nodes", "nodes --json", "gpus", "metrics", "get-worker-ips",
                     "get-head-ip", "why head", "why 1", "elements 1", "logs --prefix 1", "jobs",
                     "why --series --by rank 1", "plan --live 'COUNTx CPU=1'", "doctor",
                     "request --cpus 1 --count COUNT", "request --clear", COUNT=count)
        meter.repeat(LINEAR, "stack 1", status="[01]")  # on one machine, some answer too late
        meter.repeat(STEADY, "exec -- true", "logs --node head")
        for command in ["up", "cancel 1", "drain --wait NODES", "down --workers-only --force"]:
            meter.once(command, NODES=names)


def node_types(count, costs):
    types = {f"type{number}": {"resources": {"CPU": 1 + number}} for number in range(count)}
    with cluster_of({"CPU": 1}, types) as cluster:
        Meter(cluster, costs).repeat(LINEAR, "check", "status", "up", "plan '20x CPU=2'",
                                     "plan --live '20x CPU=2'")


def demands(count, costs):
    with cluster_of({"CPU": 1}, {"worker": {"resources": {"CPU": 4}}}) as cluster:
        Meter(cluster, costs).repeat(LINEAR, "plan 'COUNTx CPU=2'", "plan --live 'COUNTx CPU=2'",
                                     COUNT=count)


def log(count, costs):
    with cluster_of({"CPU": 1}) as cluster:
        meter = Meter(cluster, costs)
        meter.once("submit --wait -- seq COUNT", COUNT=count)
        meter.repeat(LINEAR, "logs 1", "logs --timestamps 1", "attach 1", "job logs 1")
        meter.repeat(STEADY, "logs --tail 20 1", "why 1")


def waiting_elements(count, costs):
    """One array has a range, and one a line for each of a tenth as many."""
    with cluster_of({"CPU": 1}) as cluster:
        meter = Meter(cluster, costs)
        cluster.submit("sleep 100000")
        cluster.write("lines", "".join(f"echo {number}\n" for number in range(count // 10)))
        meter.repeat(STEADY, "submit --array 1-COUNT -- true", "elements --first 20 2", "why 2",
                     "why 2.77", "jobs 2", COUNT=count)
        meter.repeat(LINEAR, "elements --state failed 2", "submit --each-line lines")
        last = cluster.json("jobs", "-n", "1")[0]["id"]
        meter.repeat(LINEAR, "elements --verbose LINES", "resubmit LINES", LINES=last)
        meter.once("cancel ELEMENTS", ELEMENTS=f"$(seq -f 2.%.0f 1 100 {count})")
        meter.once("cancel 2")
        meter.once("resubmit --failed 2")


def finished_elements(count, costs):
    """Each has printed a line, and every other one has failed."""
    with cluster_of({"CPU": 2}) as cluster:
        meter = Meter(cluster, costs)
        cluster.write("element", "echo $RAYTOP_ARRAY_INDEX; exit $((RAYTOP_ARRAY_INDEX % 2))")
        meter.once("submit --wait --array 1-COUNT -- sh element", status=1, COUNT=count)
        meter.repeat(LINEAR, "elements 1", "elements --state failed 1", "logs --prefix 1",
                     "logs 1.77", "why 1", "why 1.77", "resubmit --hold --failed 1")


def tasks(count, costs):
    with cluster_of({"CPU": 1}) as cluster:
        meter = Meter(cluster, costs)
        job = cluster.submit(f"""ids=$(for i in $(seq {count}); do raytop task run -- true; done)
            touch queued; until [ -e go ]; do sleep 0.1; done; raytop task wait $ids""")
        meter.core("`task run` of each", lambda: wait_until(
            (cluster.cwd / "queued").exists, timeout=600))
        meter.repeat(LINEAR, "tasks", "status", "why 1")
        meter.core("`task wait` for all", lambda: (
            cluster.release("go"), cluster.batch("wait", job, timeout=600)))


def public_key(number):
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + number.to_bytes(32, "big")
    return f"ssh-ed25519 {base64.b64encode(blob).decode()} user{number}"


def teammates(count, costs):
    with cluster_of({"CPU": 1}) as cluster:
        for number in range(count):
            cluster.batch("access", "add", public_key(number))
        meter = Meter(cluster, costs)
        meter.repeat(LINEAR, "access list", "access add 'KEY'", KEY=public_key(count))
        meter.once("access remove user3")


def clusters(count, costs):
    """All but one are down."""
    with cluster_of({"CPU": 1}) as cluster:
        for number in range(count - 1):
            cluster.batch("up", "--cluster-name", f"other{number}")
            cluster.batch("down", "--cluster-name", f"other{number}")
        wait_until(lambda: len(cluster.processes("raytopd core")) == 2)
        meter = Meter(cluster, costs)
        meter.repeat(LINEAR, "clusters")
        meter.repeat(STEADY, "status")


# What is counted, the larger count, and what measures it.
SIZES = {
    "jobs": ("jobs", JOBS, jobs),
    "users": ("users", JOBS // 100, users),
    "history": ("finished jobs", JOBS // 50, finished_jobs),
    "nodes": ("nodes", JOBS // 1000, nodes),
    "types": ("node types", JOBS // 500, node_types),
    "demands": ("copies of a demand", JOBS // 10, demands),
    "log": ("lines of output", JOBS * 20, log),
    "array": ("waiting elements", JOBS * 10, waiting_elements),
    "elements": ("finished elements", JOBS // 10, finished_elements),
    "tasks": ("tasks", JOBS // 50, tasks),
    "keys": ("teammates", JOBS // 1000, teammates),
    "clusters": ("clusters", JOBS // 5000, clusters),
}


def tenfold():
    for name in os.environ.get("SIZES", ",".join(SIZES)).split(","):
        things, count, measure = SIZES[name]
        small, large = {}, {}
        measure(count // 10, small)
        measure(count, large)
        for command, (seconds, limit) in large.items():
            title = command if command[0].isupper() or "`" in command else f"`{command}`"
            yield row(f"{title}, with {count:,} {things}", seconds, f"With {count // 10:,}",
                      small[command][0], "s", at_most=limit)
