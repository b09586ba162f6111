"""Mounts and syncs never lose what a node changed, and never leave it with stale files."""

import os
import shutil
import time

import pytest

from clusters import listed, processes, states, up
from harness import wait_until
from harness.resp import Client


def kept(path):
    return sorted(path.parent.glob(f"{path.name}.raytop-kept-*"))


def texts(*paths):
    return [path.read_text() for path in paths]


def events(raytop):
    return [event["text"] for event in raytop.json("events") if event["code"] == "files_kept_aside"]


@pytest.fixture
def there(raytop):
    """Where `mount` puts the folder `app`."""
    return raytop.home / "project"


def mount(raytop, mounts=None, **options):
    return up(raytop, processes(0, file_mounts=mounts or {"~/project": "./app"}), **options)


@pytest.mark.once
def test_a_nodes_change_outlasts_a_reboot_a_rejoin_and_down_until_the_source_changes(make_lab):
    lab = make_lab(2)
    raytop, (head, worker) = lab.raytop, lab.hosts
    for name in "state", "code":
        raytop.write(f"app/{name}", "first")
    mounts = {"file_mounts": {"~/app": "./app"}, "cluster_synced_files": ["~/made"]}
    (head.home / "made").write_text("first")
    cluster = listed(lab, head, [worker], **mounts)
    up(raytop, cluster)
    changed = [head.home / "app/state", worker.home / "app/state", worker.home / "made"]
    for path in changed:
        path.write_text("job's")

    (worker.home / "app/code").unlink()
    worker.power_off()
    worker.power_on()
    wait_until((worker.home / "app/code").exists, "the mount after a reboot")
    wait_until(lambda: states(raytop)[worker.address] == "healthy")
    up(raytop, listed(lab, head, [], **mounts))
    up(raytop, cluster)
    raytop.batch("down")
    raytop.write("app/code", "second")
    up(raytop, cluster)
    assert texts(*changed) == ["job's"] * 3
    assert texts(worker.home / "app/code") == ["second"]
    assert not kept(worker.home / "app/code") and not events(raytop)

    raytop.write("app/state", "second")
    (head.home / "made").write_text("second")
    up(raytop, {**cluster, "file_mounts_sync_continuously": True})
    for path in changed:
        assert texts(path, *kept(path)) == ["second", "job's"]
        assert any(kept(path)[0].name in text for text in events(raytop))

    (worker.home / "app/state").write_text("again")
    (head.home / "app/code").write_text("third")
    wait_until(lambda: texts(worker.home / "app/code") == ["third"])
    assert texts(worker.home / "app/state") == ["again"]

    # A mount that cannot be read on the head does not go back to what `up` sent.
    (head.home / "app").rename(head.home / "moved")
    (head.home / "made").write_text("third")
    wait_until(lambda: texts(worker.home / "made") == ["third"])
    assert texts(worker.home / "app/code") == ["third"]


def test_another_clusters_mount_at_the_same_path_is_not_taken_for_the_nodes_work(raytop, there):
    raytop.write("app/code", "ours")
    raytop.write("other/code", "theirs")
    for name, source in ("a", "./app"), ("b", "./other"), ("a", "./app"):
        up(raytop, processes(0, cluster_name=name, file_mounts={"~/project": source}))
        raytop.batch("down")
    assert texts(*there.iterdir()) == ["ours"]


def test_what_was_there_before_the_first_mount_is_kept_aside(raytop, there):
    raytop.write("app/code", "ours")
    there.mkdir()
    (there / "code").write_text("before")
    mount(raytop)
    assert texts(there / "code", *kept(there / "code")) == ["ours", "before"]


def test_the_tree_that_release_0_1_sent_stands_in_for_a_record(raytop, there):
    for name in "state", "code":
        raytop.write(f"app/{name}", "first")
    mount(raytop)
    shutil.rmtree(raytop.state / "mounts")
    with Client(raytop) as client:
        def send():
            return client.call("SYNC.DOWN", node="head", path=str(raytop.cwd / "app"))["tree"]

        base = send()
        (there / "state").write_text("job's")
        raytop.write("app/code", "second")
        client.call("SYNC.UP", node="head", tree=send(), path="~/project", mount={"base": base})
    assert texts(*sorted(there.iterdir())) == ["second", "job's"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_inner_of_two_mounts_always_wins(raytop, there, order):
    for name in "config/a", "config/extra", "one":
        raytop.write(f"app/{name}", "outer")
    raytop.write("config/a", "inner")
    raytop.write("one", "inner")
    mounts = dict([("~/project", "./app"), (f"{there}/config", "./config"),
                   ("~/project/one", "./one")][::order])
    for text, place in ("up", lambda: mount(raytop, mounts)), ("up again", lambda: mount(
            raytop, mounts)), ("sync", lambda: raytop.batch("sync-up")):
        for name in "config/a", "config/extra", "one":
            raytop.write(f"app/{name}", text)
        place()
        assert texts(there / "config/a", there / "one", there / "config/extra") == [
            "inner", "inner", text]
    raytop.batch("sync-down")
    assert texts(raytop.cwd / "app/one", raytop.cwd / "app/config/a") == ["sync", "sync"]
    mount(raytop)
    assert texts(there / "config/a", there / "one") == ["sync", "sync"]
    assert not list(there.rglob("*.raytop-kept-*"))


def test_a_file_and_a_folder_may_take_each_others_place(raytop, there):
    for name in "data/x", "was_file", "was_folder/x":
        raytop.write(f"app/{name}", "first")
    mount(raytop)
    shutil.rmtree(there / "data")
    (there / "data").symlink_to("/nowhere")
    (there / "was_folder/result").write_text("job's")
    (raytop.cwd / "app/was_file").unlink()
    shutil.rmtree(raytop.cwd / "app/was_folder")
    for name in "was_file/x", "was_folder":
        raytop.write(f"app/{name}", "second")
    mount(raytop)
    assert os.readlink(there / "data") == "/nowhere" and not kept(there / "was_file")
    assert texts(there / "was_file/x", there / "was_folder",
                 kept(there / "was_folder")[0] / "result") == ["second", "second", "job's"]
    raytop.write("app/data/x", "second")
    mount(raytop)
    assert texts(there / "data/x") == ["second"]
    assert os.readlink(kept(there / "data")[0]) == "/nowhere"


def test_a_sync_loses_nothing_of_another_kind_and_says_how_far_it_got(raytop, there):
    raytop.write("app/state", "first")
    mount(raytop)
    (there / "state").write_text("job's")
    assert "left as it is" in raytop.batch("sync-up").stderr
    assert texts(there / "state") == ["job's"]
    raytop.batch("sync-up", "app/", there)
    assert texts(there / "state") == ["first"]

    for name in "a", "b/x", "c":
        raytop.write(f"from/{name}", "new")
    for command in "sync-up", "sync-down":
        target = raytop.write(f"{command}/b", "old").parent
        said = raytop.batch(command, f"{raytop.cwd}/from/", target).stderr
        assert texts(target / "b/x", *kept(target / "b")) == ["new", "old"]
        assert str(kept(target / "b")[0]) in said
        target = raytop.write(f"{command}2/c/result", "old").parent.parent
        said = raytop.batch(command, f"{raytop.cwd}/from/", target, status=1).stderr
        assert "c: Is a directory. By then it had written a, b/x" in said
        assert texts(target / "c/result") == ["old"]


def test_a_mount_that_fails_half_way_says_what_changed_and_can_be_taken_back(make_lab):
    lab = make_lab(1, user="ada")
    raytop, app = lab.raytop, lab.hosts[0].home / "app"
    cluster = listed(lab, lab.hosts[0], [], file_mounts={"~/app": "./app"})

    def edit(text, **options):
        for name in "a", "locked/b":
            raytop.write(f"app/{name}", text)
        return up(raytop, cluster, **options)

    edit("first")
    (app / "locked").chmod(0o500)
    assert "Permission denied. By then it had written a" in edit("second", status=1)
    warning, = [row["text"] for row in raytop.json("status")["warnings"]
                if row["code"] == "update_failed"]
    assert "had written a" in warning and "as it was" not in warning
    edit("first")
    assert texts(*app.glob("a*")) == ["first"]


@pytest.mark.parametrize("command", ["up", "sync-up"])
def test_make_sees_an_edit_from_a_clock_that_is_behind(raytop, there, command):
    raytop.write("app/Makefile", "main: main.c\n\tcp main.c main\n")
    for minutes_behind, text in (60, "first"), (59, "second"), (58, "third"):
        then = time.time() - 60 * minutes_behind
        os.utime(raytop.write("app/main.c", text), (then, then))
        if command == "up" or text == "first":
            mount(raytop)
        else:
            raytop.batch("sync-up", "app/main.c", f"{there}/")
            raytop.batch("sync-up", "app/", there)
        if text != "second":
            raytop.batch("exec", "--", "make", "-C", there)
            assert texts(there / "main") == [text]
