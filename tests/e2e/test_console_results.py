"""A job's results in the console: told, listed, fetched and deleted; and the form's fields.

tmux may show half of a drawing, so each part of a screen is awaited by itself."""

import contextlib
import fcntl
import os
import re

import pytest

from harness import wait_until
from harness.jobs import UNTIL, job_cluster
from results_cases import folder, texts


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 2}, {"CPU": 1, "far": 1}) as made:
        yield made


@pytest.fixture
def console(cluster):
    """Opens one at 80 by 24, with the job of that name selected."""
    opened = []

    def open_console(name, *args):
        terminal = cluster.terminal(*args, columns=80, rows=24)
        opened.append(terminal)
        terminal.await_text("healthy")
        if name:
            terminal.type(f"3/{name}\r")
            terminal.await_text(re.compile(rf"▌[^\n]*{name}.*Esc clear", re.S))
        return terminal

    yield open_console
    for terminal in opened:
        terminal.keys("q")
        assert terminal.await_exit() == 0
        terminal.close()


def start(cluster, name, script, *options):
    return cluster.submit(script, "--name", name, "--working-dir", folder(cluster), *options)


def run(cluster, name, script, *options):
    job = start(cluster, name, script, *options)
    cluster.batch("wait", job, timeout=300)
    return job


def line(*parts):
    return re.compile(".*".join(parts))


def prose(text):
    """Matches however the text is wrapped."""
    return re.compile(r"(?: |\s*(?:│.*\n.*│)?\s+)".join(map(re.escape, text.split())))


@contextlib.contextmanager
def occupied(path):
    """Fetches into one folder take turns, so they wait until this ends."""
    path.mkdir()
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(descriptor)


def test_what_a_job_left_is_told_listed_fetched_and_deleted(cluster, console):
    job = run(cluster, "trainer", "mkdir out; echo weights >out/model.pt; echo 1,2 >metrics.csv",
              "--user", "vision", "--output", "out")
    terminal = console("trainer")
    terminal.await_text("R results  F fetch")
    for key, title in ("l", "Output of job"), ("Enter", "╭─ Job "):
        terminal.keys(key)
        terminal.await_text(title)
        terminal.await_text("It left 2 files, 12 B. Press R to list or F to fetch.")
    terminal.keys("D")
    terminal.await_text(prose("They belong to vision, and the results take 12 B."))
    terminal.await_text("never fetched")
    terminal.keys("n", "R")
    terminal.await_text(line("SIZE", "MODIFIED", "NODE", "ATTEMPT", "PATH"))
    terminal.await_text(re.compile(r"▌ *4 B +\d{4}-\d\d-\d\d [\d:]{8} +\w+ +1 +metrics.csv"))
    terminal.await_text(line("8 B", "out/model.pt"))

    terminal.keys("F", "Enter")
    terminal.await_text(f"✓ Fetched 2 files, 12 B, of job {job} into jobs-job-{job}")
    assert texts(cluster.cwd / f"jobs-job-{job}") == {"metrics.csv": "1,2\n",
                                                      "out/model.pt": "weights\n"}
    terminal.await_text("It left 2 files, 12 B. Already fetched.")
    terminal.keys("D")
    terminal.await_text("They have been fetched.")
    assert cluster.job(job)["results"]["state"] == "kept"
    terminal.keys("y")
    terminal.await_text(f"the results of job {job} have been deleted")
    terminal.await_gone("metrics.csv")
    terminal.keys("F")
    terminal.await_text("select a job that has results")


def test_odd_names_stay_text_and_only_the_chosen_files_come(cluster, console):
    job = run(cluster, "odd", r"""echo star >'a*'; echo b >ab; echo wide >日本語; ln -s ab link
              echo x >"$(printf 'z\033]2;stolen\007\n\377')" """)
    terminal = console("odd")
    terminal.keys("R")
    for name in "a*", "link -> ab", "日本語", r"z\x1b]2;stolen\x07\n\xff":
        terminal.await_text(f"  {name} ")
    assert "stolen" not in terminal.tmux("display", "-p", "#{pane_title}")
    terminal.keys("f")
    terminal.await_text(f"Fetch a* of job {job} (odd)?")
    terminal.type("\x15\r")
    terminal.await_text("Type a directory")
    terminal.type("one\r")
    terminal.await_text("✓ Fetched 1 file, 5 B")
    assert texts(cluster.cwd / "one") == {"a*": "star\n"}

    terminal.type("Gk  f")
    terminal.await_text("Fetch 2 files")
    terminal.type("\x15two\r")
    terminal.await_text("✓ Fetched 2 files")
    assert set(os.listdir(bytes(cluster.cwd / "two"))) == {"日本語".encode(),
                                                           b"z\x1b]2;stolen\x07\n\xff"}
    assert not cluster.job(job)["results"]["fetched"]


def test_a_fetch_spares_newer_files_and_says_what_went_wrong(cluster, console):
    job = run(cluster, "spared", "echo theirs >notes; echo new >other; touch -d @1600000000 notes")
    cluster.write("mine/notes", "mine")
    terminal = console("spared")
    terminal.type("F\x15mine\r")
    terminal.await_text("notes is newer here, and stays as it is")
    terminal.await_text("▲ Fetched, with errors, 1 file")
    assert texts(cluster.cwd / "mine") == {"notes": "mine", "other": "new\n"}
    terminal.type("\rF\x15mine/notes/below\r")
    terminal.await_text(f"✗ Could not fetch job {job} into mine/notes/below")
    terminal.await_text(prose("Not a directory"))
    terminal.keys("Escape")
    assert not cluster.job(job)["results"]["fetched"]


def test_a_fetch_holds_up_no_key_can_be_stopped_and_outlives_the_console(cluster, console):
    job = run(cluster, "slow", "echo x >file")
    terminal = console("slow")
    with occupied(cluster.cwd / "busy"):
        terminal.type("F\x15busy\r2")
        terminal.await_text("╭─ Nodes")
        terminal.await_text(f"Fetching job {job} into busy")
        terminal.type("3F")
        terminal.await_text("Stop that?")
        terminal.keys("y")
        terminal.await_text(f"Stopped fetching job {job}")
        terminal.type("F\x15busy\r")
        terminal.await_text(f"Fetching job {job} into busy")
        terminal.keys("q")
        assert terminal.await_exit() == 0
        assert not texts(cluster.cwd / "busy")
    wait_until(lambda: cluster.job(job)["results"]["fetched"], "the fetch to go on alone")
    assert texts(cluster.cwd / "busy") == {"file": "x\n"}


def test_the_list_follows_a_running_job_to_its_end(cluster, console):
    first, second = (UNTIL.format(cluster.cwd / gate) for gate in ("first", "second"))
    job = start(cluster, "growing", f"{first}; echo a >early; {second}; rm early; echo b >late")
    terminal = console("growing")
    terminal.keys("R")
    terminal.await_text("has left nothing so far")
    cluster.release("first")
    terminal.await_text(line("2 B", "early"))
    terminal.await_text(f"job {job} is still running")
    terminal.keys("D")
    terminal.await_text("select an ended job")
    cluster.release("second")
    terminal.await_text(line("2 B", "late"))
    terminal.await_gone("early")
    terminal.await_text("It left 1 file")


def test_a_long_list_is_scrolled_filtered_and_sorted(cluster, console):
    run(cluster, "many", "seq -f f%g 5000 | xargs touch; echo big >f777")
    run(cluster, "lone", "touch alone")
    terminal = console("many")
    terminal.keys("R")
    terminal.await_text("1/5000")
    terminal.keys("G")
    terminal.await_text(line("▌", "f5000"))
    terminal.type(">I")
    terminal.await_text(re.compile(r"SIZE↓.*\n.*4 B.*f777 "))
    terminal.type("/f4321\r")
    terminal.await_text("1 of 5000")
    terminal.await_text(line("▌", "f4321"))
    terminal.type("3/\x15lone\r")
    terminal.await_text(line("▌", "lone"))
    terminal.keys("R")
    assert "f4321" not in terminal.await_text(line("▌", "alone"))


def test_readonly_fetches_and_never_deletes(cluster, console):
    job = run(cluster, "guarded", "echo x >file")
    terminal = console("guarded", "--readonly")
    terminal.keys("D")
    terminal.await_text("This console is read-only.")
    terminal.type("F\r")
    terminal.await_text("✓ Fetched 1 file")
    assert cluster.job(job)["results"]["state"] == "kept"
    terminal.resize(160, 48)
    terminal.keys("?")
    terminal.await_text(line(" R ", "list a job's results"))


def test_the_form_has_the_options_for_results(cluster, console):
    terminal = console(None)
    terminal.type("stouch 'a b' c.pt other scratch.tmp" + "\t" * 5 + folder(cluster) + "\tformed")
    terminal.await_text(re.compile(r"Command.*Output.*Discard.*Sync every.*Chdir.*Grace.*"
                                   r"It would start now", re.S))
    terminal.type("\t\t'a b")
    terminal.await_text("✗ Output: a ' quote is not closed")
    terminal.type("' *.pt\t*.tmp\tsoon")
    terminal.await_text("✗ Sync every: --sync-every takes a time")
    terminal.type("\x15never\t/\t9d")
    terminal.await_text("✗ Grace: --grace is at most")
    terminal.type("\x152m\r")
    terminal.await_text(prose("but not both"))
    terminal.type("\x1b[Z\x15\r")
    terminal.await_text(line("formed", "succeeded"))
    assert cluster.batch("fetch", "formed", "--to", "formed").stdout == "a b\nc.pt\n"
    assert cluster.json("jobs")[-1]["results"]["files"] == 3
    terminal.keys("e")
    terminal.await_text(re.compile(r"Output +'a b' '\*.pt'.*Discard +'\*.tmp'.*Sync every +never "
                                   r".*Grace +2m.*its directory too", re.S))
    terminal.keys("Escape")


def test_the_form_sets_the_directory_and_the_grace_and_a_copy_keeps_them(cluster, console):
    there = cluster.cwd / folder(cluster)
    terminal = console(None)
    terminal.type("strap '' TERM; pwd; sleep 600" + "\t" * 11 + f"{there}\t7m\r")
    terminal.await_text(line("▌", "running", "trap"))
    terminal.keys("r", "y")
    copy = wait_until(lambda: [job["id"] for job in cluster.json("jobs") if not job["ended"]][1:],
                      "the copy")[0]
    try:
        terminal.await_text(line(f"▌{copy} ", "running"))
        cluster.await_log(copy, f"{there}\n")
        terminal.keys("x", "y")
        assert wait_until(lambda: cluster.job(copy).get("grace_ms"), "the cancel") == 7 * 60000
    finally:
        cluster.batch("cancel", "--grace", "0", str(int(copy) - 1), copy)


def test_results_that_stay_on_a_node_are_told_and_hold_it(cluster, console):
    job = run(cluster, "deep", f"echo x >file; mkdir -p {'d/' * 210}; touch {'d/' * 210}far",
              "--resource", "far=1")
    terminal = console("deep")
    terminal.keys("R")
    terminal.await_text(prose("some stay on n1"))
    terminal.await_text(line("2 B", "n1", "file"))
    cluster.batch("drain", "n1")
    terminal.keys("2")
    terminal.await_text(line("n1", "draining", "results"))
    terminal.keys("j", "Enter")
    terminal.await_text(prose(f"the results of job {job} (deep)"))
    terminal.type("3D")
    terminal.await_text("never fetched")
    terminal.keys("y")
    wait_until(lambda: not cluster.node("n1"), "the node to leave")
