"""What is left out of a job's folder and of a sync, beside what the real git and rsync do."""

import os
import random
import shutil

import pytest

from harness import require
from harness.jobs import job_cluster

SEEDS = int(os.environ.get("SEEDS", 40))
FOLDERS = ["a", "b", "src", "a.d"]
FILES = ["x", "ab", "b.c", ".e", "x y", "#h", "!i", "[j]", "k\\l", "é", "z ", "7"]
PIECES = FOLDERS * 3 + ["x", "x", "ab", "b.c", ".e", "x y", "*", "*", "**", "**", "***", "?", "??",
                        "*.c", "a*", "*b", "*.*", ".*", "[ab]", "[!a]*", "[^/]*", "[a-c].[]c]",
                        "[[:digit:]]", "[j", "\\[j]", "\\#h", "\\!i", "k\\l", "k\\\\l", "z\\ ",
                        "*\\", "x**y", "é"]


@pytest.fixture(scope="module")
def cluster():
    with job_cluster({"CPU": 2}) as shared:
        yield shared


def fill(chance, folder, depth=3):
    """Makes a tree, and returns its folders."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in chance.sample(FILES, 5):
        (folder / name).touch()
    inner = chance.sample(FOLDERS, 2) if depth else []
    return [folder] + [made for name in inner for made in fill(chance, folder / name, depth - 1)]


def pattern(chance):
    middle = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 2, 3])))
    return chance.choice(["", "", "", "/"]) + middle + chance.choice(["", "", "", "/"])


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def sent(cluster, folder, *options):
    """The files that a job finds in its folder, and what `submit` says."""
    done = cluster.batch("submit", "--wait", "--working-dir", folder, *options, "--",
                         "find", "-type", "f", "-printf", "%P\\n")
    return sorted(done.stdout.splitlines()), done.stderr


def git(cluster, folder, *words, **options):
    return cluster.machine.run(require("git"), "-C", folder, *words, **options).stdout


def write_gitignore(chance, path):
    lines = [chance.choice(["", "", "!"]) + pattern(chance) + chance.choice(["", "", "  "])
             for _ in range(4)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((chance.choice(["", "\ufeff"])
                      + chance.choice(["\n", "\r\n"]).join(lines + ["# x", ""])).encode())
    return lines


def test_a_working_dir_leaves_out_what_git_ignores(cluster):
    repository = cluster.cwd / "repository"
    for seed in range(SEEDS):
        chance = random.Random(seed)
        shutil.rmtree(repository, ignore_errors=True)
        folders = fill(chance, repository)
        git(cluster, repository, "init", "-q")
        files = [folder / ".gitignore" for folder in [repository, *chance.sample(folders, 3)]]
        files += [repository / ".git/info/exclude", cluster.home / ".config/git/ignore"]
        written = {path: write_gitignore(chance, path) for path in files}
        folder = chance.choice(folders[:3])
        if folder != repository and git(cluster, repository, "check-ignore", folder, status=None):
            folder = repository
        kept = git(cluster, folder, "ls-files", "-z", "--others", "--exclude-standard")
        assert sent(cluster, folder)[0] == sorted(kept.split("\0")[:-1]), f"{seed} {written}"
    (cluster.home / ".config/git/ignore").unlink()


def test_a_sync_leaves_out_what_rsync_does(cluster):
    file = cluster.cwd / "cluster.yaml"
    before = file.read_text()
    file.write_text(before.replace("{", '{"rsync_filter": [".gitignore"],', 1))
    for seed in range(SEEDS):
        chance, top = random.Random(seed), cluster.cwd / "sync"
        shutil.rmtree(top, ignore_errors=True)
        written = {}
        for folder in chance.sample(fill(chance, top / "src"), 3):
            written[folder] = [chance.choice(["", "", "", "!", "- ", ";"]) + pattern(chance)
                               for _ in range(2)]
            (folder / ".gitignore").write_text(chance.choice(["\n", "\r\n"]).join(written[folder]))
        rules = [chance.choice(["", "", "- ", "+ "]) + pattern(chance) for _ in range(3)]
        options = [f"--exclude={rule}" for rule in chance.sample(rules + ["!"], 3)]
        source = f"{top}/src" + chance.choice(["", "/"])
        cluster.machine.run(require("rsync"), "-a", *options, "--filter=dir-merge,- .gitignore",
                            source, f"{top}/theirs/")
        cluster.batch(chance.choice(["sync-up", "sync-down"]), *options, source, top / "ours")
        assert files_in(top / "ours") == files_in(top / "theirs"), f"{seed} {options} {written}"
    file.write_text(before)


def test_a_working_dir_leaves_out_what_ray_does_and_says_so(cluster):
    for name in ("private.env", ".venv/a", "venv/b", "m/__pycache__/c", "m/t.py", "data/d", "log",
                 ".git/HEAD"):
        cluster.write(f"app/{name}", "")
    cluster.write("app/.rayignore", "private.env\n")
    cluster.write("app/.gitignore", "!private.env\n!.venv\ndata/\n")
    cluster.write("app/.raytopignore", ".*ignore\n!data/\n!venv\n")
    files, said = sent(cluster, "app", "--exclude", "./log")
    assert files == ["data/d", "m/t.py", "venv/b"]
    assert said == ("raytop: left out of the job's directory: .gitignore, .rayignore, "
                    ".raytopignore, .venv/, log, private.env, m/__pycache__/\n")
    assert sent(cluster, "app/data") == (["d"], "")


def test_a_worktree_obeys_the_excludes_that_git_is_configured_with(cluster):
    main, tree = cluster.cwd / "main", cluster.cwd / "tree"
    git(cluster, ".", "init", "-q", main)
    git(cluster, main, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit",
        "--allow-empty", "-m", "Begin")
    git(cluster, main, "worktree", "add", tree)
    git(cluster, main, "config", "core.excludesFile", "~/ignored")
    (cluster.home / "ignored").write_text("one\n")
    cluster.write("main/.git/info/exclude", "two\n")
    for name in "one", "two", "three":
        cluster.write(f"tree/sub/{name}", "")
    assert sent(cluster, tree / "sub")[0] == ["three"]
    cluster.write("tree/.gitignore", "*\n")  # the folder was asked for by name
    assert sent(cluster, tree / "sub")[0] == ["three"]


def test_an_ignore_file_that_cannot_be_understood_stops_the_upload(cluster):
    cluster.write("windows/.gitignore", "").write_text(".env\n", encoding="utf-16")
    said = cluster.batch("submit", "--working-dir", "windows", "--", "true", status=1).stderr
    assert ".gitignore is in UTF-16" in said
