"""A job's results on the embedded engine: what is kept, and what `fetch` and `clean` do with it."""

import json
import os
import random

import pytest

from clusters import processes, up
from harness import wait_until
from harness.jobs import UNTIL, JobCluster, job_cluster
from results_cases import CASES, folder, texts


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 1, "near": 1}, {"CPU": 1, "far": 1}) as made:
        yield made


def run(cluster, script, *options, status=0, files=None):
    """Runs a job in a folder of its own to its end, and returns its id and what `wait` said."""
    job = cluster.submit(script, "--working-dir", folder(cluster, files), *options)
    return job, cluster.batch("wait", job, status=status).stderr


def gate(cluster, name):
    return UNTIL.format(cluster.cwd / name)


@pytest.mark.parametrize("case", CASES)
def test_on_both_engines(cluster, case):
    case(cluster)


def test_a_job_that_never_started_is_not_said_to_have_changed_nothing(cluster):
    job = cluster.submit("echo 1 >out", "--working-dir", folder(cluster), "--hold")
    cluster.batch("cancel", job)
    assert "it never started" in cluster.batch("fetch", job, status=1).stderr


def test_a_job_that_writes_nothing_says_nothing_and_leaves_no_folder(cluster):
    job, said = run(cluster, "cat in; mkdir __pycache__; echo x >__pycache__/a.pyc",
                    files={"in": "1"})
    assert said == "" and "results" not in cluster.job(job)
    assert "left no results" in cluster.batch("fetch", job, status=1).stderr
    wait_until(lambda: not list(cluster.folder_of_cluster.glob(f"nodes/*/jobs/*-{job}")),
               "its folder to go")


def test_a_typo_in_output_is_named_and_hides_nothing(cluster):
    job, said = run(cluster, "echo w >model.pt", "--output", "modle.pt")
    assert "nothing at --output modle.pt (did you mean model.pt?)" in said
    fetched = cluster.batch("fetch", job, "--to", "typo", status=1)
    assert "left nothing at modle.pt; did you mean model.pt?" in fetched.stderr
    assert texts(cluster.cwd / "typo") == {"model.pt": "w\n"}
    assert cluster.job(job)["results"]["fetched"]


def test_output_paths_and_discard_choose_what_comes(cluster):
    job, _ = run(cluster, "mkdir -p tmp out; touch tmp/a tmp/keep b.tmp out/c out/d.tmp log",
                 "--output", "out", "--output", "tmp/keep", "--discard", "*.tmp",
                 "--discard", "tmp/")
    fetched = cluster.batch("fetch", job, "--to", "chosen")
    assert fetched.stdout.split() == ["out/c", "out/d.tmp", "tmp/keep"]
    assert "left 1 file, which --all includes" in fetched.stderr
    assert not cluster.job(job)["results"]["fetched"]
    assert cluster.batch("fetch", job, "log", "--to", "one").stdout == "log\n"
    assert "nothing at b.tmp" in cluster.batch("fetch", job, "b.tmp", status=1).stderr
    assert len(cluster.batch("fetch", job, "--all", "--to", "every").stdout.split()) == 4
    assert cluster.job(job)["results"]["fetched"]


def test_what_a_node_was_given_never_comes_back_over_what_another_wrote(cluster):
    old = {f"results/{index}": "OLD" for index in range(1, 9)}
    job, _ = run(cluster, "touch results/*; echo NEW >results/$RAYTOP_ARRAY_INDEX; sleep 0.1",
                 "--array", "1-8", "--output", "results", files=old)
    assert len(cluster.job(job)["nodes"]) == 2
    cluster.batch("fetch", job, "--to", "new")
    assert texts(cluster.cwd / "new") == {name: "NEW\n" for name in old}


def test_every_version_of_a_file_that_nodes_share_a_name_for_comes_back(cluster):
    job, said = run(cluster, "echo $RAYTOP_ARRAY_INDEX >>results.csv; echo same >same; sleep 0.1",
                    "--array", "1-6")
    assert "left 3 files" in said and "1 path in several versions" in said
    fetched = cluster.batch("fetch", job, "--to", "clash")
    got = texts(cluster.cwd / "clash")
    assert got.pop("same") == "same\n" and len(got) == 2 and "results.csv" in got
    assert sorted("".join(got.values()).split()) == list("123456")
    assert "results.csv has versions that differ" in fetched.stderr
    assert len(cluster.batch("fetch", job, "--latest", "--to", "latest").stdout.split()) == 2


def test_elements_that_rename_their_files_all_succeed_once(cluster):
    job, _ = run(cluster,
                 "n=$RAYTOP_ARRAY_INDEX; head -c 99999 /dev/zero >$n.tmp; mv $n.tmp $n.out",
                 "--array", "1-60", "--cpus", "0.1", "--sync-every", "10ms")
    assert cluster.job(job)["attempt"] == 1
    assert sorted(row["path"] for row in cluster.json("fetch", job, "--list")) == sorted(
        f"{index}.out" for index in range(1, 61))


def test_a_link_brings_its_data(cluster):
    outside = cluster.write("scratch/far/w", "far").parent
    script = f"mkdir ckpt-500; echo w >ckpt-500/w; ln -s $PWD/ckpt-500 latest; ln -s {outside} far"
    job, _ = run(cluster, script, "--output", "latest", "--output", "far")
    cluster.batch("fetch", job, "--to", "named")
    assert texts(cluster.cwd / "named") == {"latest/w": "w\n", "far/w": "far"}
    job, _ = run(cluster, script)
    cluster.batch("fetch", job, "latest", "--to", "linked")
    assert os.readlink(cluster.cwd / "linked/latest") == "ckpt-500"
    assert (cluster.cwd / "linked/latest/w").read_text() == "w\n"


def test_fetch_spares_newer_files_and_writes_through_no_link(cluster):
    job, _ = run(cluster, "mkdir sub; echo job | tee newer older sub/file")
    os.utime(cluster.write("mine/older", "mine"), (1, 1))
    cluster.write("mine/newer", "mine")
    elsewhere = cluster.write("elsewhere/other", "").parent
    (cluster.cwd / "mine/sub").symlink_to(elsewhere)
    said = cluster.batch("fetch", job, "--to", "mine", status=1).stderr
    assert "newer is newer here" in said and "sub is a link here" in said
    (kept,) = (cluster.cwd / "mine").glob("older.raytop-kept-*")
    assert texts(cluster.cwd / "mine") == {"newer": "mine", "older": "job\n", kept.name: "mine"}
    kept.unlink()
    assert not cluster.job(job)["results"]["fetched"]
    cluster.batch("fetch", job, "--to", "mine", "--force")
    assert texts(cluster.cwd / "mine") == dict.fromkeys(["newer", "older", "sub/file"], "job\n")
    assert os.listdir(elsewhere) == ["other"]


def test_fetch_keeps_an_earlier_runs_checkpoint_but_not_what_this_job_has_superseded(cluster):
    mine = cluster.cwd / folder(cluster, {".raytopignore": "last.pt\n", "last.pt": "3 days' work",
                                          "state": "sent"})
    job = cluster.submit(f"echo one | tee last.pt state >step; echo ready; {gate(cluster, 'seen')};"
                         "echo two | tee last.pt state >step", "--working-dir", mine)
    cluster.await_log(job, "ready")
    said = cluster.batch("fetch", job, "--to", mine).stderr
    cluster.release("seen")
    cluster.batch("wait", job)
    cluster.batch("fetch", job, "--to", mine)
    (kept,) = mine.glob("*.raytop-kept-*")
    assert kept.name in said
    assert texts(mine) == {".raytopignore": "last.pt\n", kept.name: "3 days' work",
                           **dict.fromkeys(["last.pt", "state", "step"], "two\n")}


def test_odd_names_and_large_files_survive(cluster):
    data = random.Random(2).randbytes((8 << 20) + 5)
    (cluster.cwd / "source").write_bytes(data)
    job, _ = run(cluster, f"cp {cluster.cwd}/source \"$(printf 'a\\nb\\377 *')\"; mkdir empty")
    cluster.batch("fetch", job, "--to", "odd")
    assert sorted(os.listdir(bytes(cluster.cwd / "odd"))) == [b"a\nb\xff *", b"empty"]
    assert (cluster.cwd / "odd" / os.fsdecode(b"a\nb\xff *")).read_bytes() == data


def test_a_half_written_checkpoint_never_replaces_the_last_copy(cluster):
    script = (f"echo whole >ckpt; exec 4>>log; echo 1 >&4; {gate(cluster, 'rewrite')}; "
              f"exec 3>ckpt; echo half >&3; echo 2 >&4; touch begun; {gate(cluster, 'finish')}")
    job = cluster.submit(script, "--working-dir", folder(cluster), "--sync-every", "50ms")
    blobs = cluster.folder_of_cluster / f"core/results/{job}/blobs"

    def stored():
        return {path.read_bytes() for path in blobs.glob("?" * 32)}

    wait_until(lambda: {b"whole\n", b"1\n"} <= stored(), "the first copies")
    cluster.release("rewrite")
    wait_until(lambda: cluster.job(job)["results"]["files"] == 3 and b"1\n2\n" in stored(),
               "the log, which has only grown")
    assert b"half\n" not in stored()
    assert "has ckpt open" in cluster.batch("fetch", job, "--to", "half").stderr
    cluster.release("finish")
    cluster.batch("wait", job)
    wait_until(lambda: b"half\n" in stored() and not {b"whole\n", b"1\n"} & stored(),
               "the chunks that were replaced to go")


@pytest.mark.parametrize("save, left", [("echo ha >ckpt", "ckpt"),
                                        ("rm ckpt; echo ha >next", "next")])
def test_a_save_that_was_cut_short_leaves_the_last_copy_beside_it(cluster, save, left):
    job = cluster.submit(f"echo whole >ckpt; {gate(cluster, left)}; exec 3>>{left}; {save}; "
                         "kill -9 $$", "--working-dir", folder(cluster), "--sync-every", "1s")
    wait_until(lambda: cluster.job(job).get("results", {}).get("bytes") == 6, "the first copy")
    cluster.release(left)
    cluster.batch("wait", job, status=137)
    cluster.batch("fetch", job, "--to", f"cut-{left}")
    node = cluster.job(job)["nodes"][0]
    assert texts(cluster.cwd / f"cut-{left}") == {left: "ha\n", f"ckpt.{node}-attempt1": "whole\n"}
    said = cluster.batch("fetch", job, "--latest", "--to", f"latest-{left}").stderr
    assert "leaves out 1 other version" in said


def test_a_file_that_stays_open_and_keeps_changing_is_copied_too(cluster):
    script = "exec 3<>db; n=1000; while :; do echo $((n += 1)) 1<>db; sleep 0.05; done"
    job = cluster.submit(script, "--working-dir", folder(cluster), "--sync-every", "100ms")
    blobs = cluster.folder_of_cluster / f"core/results/{job}/blobs"
    wait_until(lambda: len([path for path in blobs.glob("?" * 32)
                            if path.stat().st_size == 5]) > 1, "two copies", timeout=25)
    cluster.batch("cancel", job)
    cluster.batch("wait", job, status=None)


def test_an_output_with_a_wildcard_is_kept_at_any_depth(cluster):
    job, _ = run(cluster, "mkdir -p logs/v0; touch logs/v0/best.ckpt logs/junk other",
                 "--discard", "logs/", "--output", "*.ckpt")
    assert cluster.batch("fetch", job, "--to", "deep").stdout == "logs/v0/best.ckpt\n"
    assert cluster.job(job)["results"]["files"] == 2


def test_an_output_that_an_earlier_job_wrote_is_said_to_be_older(cluster):
    os.utime(cluster.write("stale.txt", "earlier"), (1, 1))
    job = cluster.submit("echo new >fresh.txt", "--output", "stale.txt", "--output", "fresh.txt")
    cluster.batch("wait", job)
    said = cluster.batch("fetch", job, "--to", "in-place").stderr
    assert "stale.txt is older than the job" in said and "fresh.txt" not in said


def test_fetch_spares_an_edit_since_the_submit_but_not_its_own_earlier_copy(cluster):
    mine = folder(cluster, {"config": "1\n"})
    job = cluster.submit(f"echo 1 >log; {gate(cluster, 'edited')}; echo job | tee -a config log; "
                         "touch -d '1 second' config", "--working-dir", mine)
    wait_until(lambda: cluster.batch("fetch", job, "--to", mine, status=None).stdout == "log\n")
    cluster.write(f"{mine}/config", "mine\n")
    cluster.release("edited")
    cluster.batch("wait", job)
    said = cluster.batch("fetch", job, "--to", mine, status=1).stderr
    assert "config has been changed here" in said
    assert texts(cluster.cwd / mine) == {"config": "mine\n", "log": "1\njob\n"}


def test_an_element_resumes_on_another_node_and_disturbs_nothing_there(cluster):
    # Element 1 fails on one node, which a blocker then takes. Its retry joins element 2.
    script = f"""n=$RAYTOP_ARRAY_INDEX
        if [ $n$RAYTOP_ATTEMPT = 12 ]; then cat ckpt-1; exit; fi
        echo $n >>shared; echo "epoch of $n" >ckpt-$n; echo began $n
        if [ $n = 1 ]; then {gate(cluster, 'fail')}; exit 1; fi; {gate(cluster, 'end')}"""
    job = cluster.submit(script, "--working-dir", folder(cluster), "--array", "1-2",
                         "--retries", "1")
    cluster.await_log(job, "began 1")
    cluster.await_log(job, "began 2")
    blocker = cluster.submit("exec sleep 600", "--priority", "9")
    cluster.release("fail")
    wait_until(lambda: cluster.job(blocker)["state"] == "running", "the blocker")
    cluster.release("end")
    assert cluster.ended(job)["state"] == "succeeded"
    cluster.batch("cancel", blocker)
    assert "epoch of 1" in cluster.log(job)
    cluster.batch("fetch", job, "--to", "array")
    assert sorted(texts(cluster.cwd / "array").values()) == [
        "1\n", "2\n", "epoch of 1\n", "epoch of 2\n"]


def test_each_rank_resumes_from_its_own_state(cluster):
    script = ("if [ $RAYTOP_ATTEMPT = 2 ]; then "
              "echo $RAYTOP_RANK has $(cat state shard-*); exit; fi; "
              "echo $RAYTOP_RANK | tee state >shard-$RAYTOP_RANK; "
              f"touch {cluster.cwd}/rank$RAYTOP_RANK; {gate(cluster, 'rank0')}; "
              f"{gate(cluster, 'rank1')}; exit 1")
    job, _ = run(cluster, script, "--gang", "2", "--retries", "1")
    assert sorted(cluster.log(job).splitlines()) == ["0 has 0 0 1", "1 has 1 0 1"]


def test_what_tasks_write_on_other_nodes_is_kept_and_resumed(cluster):
    script = ("raytop task wait $(raytop task run --resource far=1 -- "
              "sh -c 'echo x >>made; cat made'); [ $RAYTOP_ATTEMPT = 2 ]")
    job, _ = run(cluster, script, "--resource", "near=1", "--retries", "1")
    cluster.batch("fetch", job, "--to", "tasks")
    assert texts(cluster.cwd / "tasks") == {"made": "x\nx\n", "made.n1-attempt1": "x\n"}


def test_clean_lists_what_takes_the_room_and_deletes_only_what_it_is_told(cluster):
    big, _ = run(cluster, "head -c 30000000 /dev/urandom >big; echo said")
    other, _ = run(cluster, "echo x >small")
    running = cluster.submit("exec sleep 600")
    first = cluster.json("clean")[0]
    assert (first["id"], first["unfetched"]) == (big, True) and first["results_bytes"] > 30000000
    listed = cluster.batch("clean")
    assert "not fetched" in listed.stdout and "were submitted with take" in listed.stderr
    assert "cancel it" in cluster.batch("clean", other, running, status=1).stderr
    cluster.batch("cancel", running)
    assert "nothing to delete" in cluster.batch("clean", "--older-than", "1d").stderr

    asking = cluster.terminal("clean", big)
    asking.await_text("never fetched")
    asking.type("n\n")
    assert asking.await_exit() == 1
    asking.close()
    assert "1 job, 28.6 MiB" in cluster.batch("clean", big).stdout
    assert not (cluster.folder_of_cluster / f"core/results/{big}").exists()
    assert "have been deleted" in cluster.batch("fetch", big, status=1).stderr
    assert cluster.job(big)["results"]["state"] == "deleted"
    assert cluster.batch("fetch", other, "--to", "small").stdout == "small\n"


def test_results_outlive_their_node_and_the_cluster():
    with JobCluster() as user:
        file = processes(idle_timeout_minutes=0.01)
        file["available_node_types"]["worker"].update(min_workers=0, max_workers=1)
        up(user, file)
        kept, _ = run(user, "echo kept >a")
        cleaned, _ = run(user, "echo cleaned >b")
        wait_until(lambda: len(user.json("nodes")) == 1, "the worker to leave")
        assert user.batch("fetch", kept, "--to", "left").stdout == "a\n"
        user.batch("down")
        assert not list(user.state.glob("clusters/*/nodes/*/jobs/*/work"))
        user.batch("fetch", kept, "--to", "down")
        assert texts(user.cwd / "down") == {"a": "kept\n"}
        user.batch("clean", cleaned)
        user.batch("up")
        assert [row["id"] for row in json.loads(user.batch("clean", "--json").stdout)] == [kept]
        assert "have been deleted" in user.batch("fetch", cleaned, status=1).stderr


def test_retention_goes_by_the_end_and_spares_what_was_not_fetched():
    with JobCluster() as counted, JobCluster() as aged:
        up(aged, processes(raytop={"keep_jobs_for": "6s"}))
        run(aged, "echo x >never-fetched")
        up(counted, processes(2, raytop={"keep_jobs": 2}))
        long = counted.submit(gate(counted, "end"))
        unfetched, _ = run(counted, "echo x >a")
        fetched, _ = run(counted, "echo x >b")
        counted.batch("fetch", fetched)
        short = [run(counted, "true")[0] for _ in range(3)]
        counted.release("end")
        counted.batch("wait", long)
        kept = [long, unfetched, short[2]]
        wait_until(lambda: [job["id"] for job in counted.json("jobs")] == kept,
                   lambda: f"pruning, with {counted.json('jobs')}")
        wait_until(lambda: os.listdir(counted.state / "clusters/here/core/results") == [unfetched],
                   "the results to go")

        wait_until(lambda: not aged.json("jobs"), "the job to age")
        codes = [event["code"] for event in aged.json("events")]
        assert codes.index("results_expiring") < codes.index("results_expired")
