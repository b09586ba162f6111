"""Results under faults that the chaos run brought together."""

import pytest

from clusters import SmallDisk, listed_with_idle_head, up
from harness import Lab, wait_until
from results_cases import folder, row, submit


@pytest.fixture(scope="module")
def lab():
    with Lab(2) as made:
        yield made


def launch(lab, name, **more):
    """Returns its user. Only the worker takes jobs."""
    raytop = lab.add_raytop()
    up(raytop, listed_with_idle_head(lab, name, **more))
    return raytop


@pytest.mark.parametrize("options", [[], ["--array", "1-1"]])
def test_a_retry_waits_for_room_rather_than_write_over_the_only_copy(lab, options):
    name = f"full{len(options)}"
    disk = SmallDisk(lab.hosts[0], f"/root/.local/state/raytop/clusters/{name}/core", "40m")
    raytop = launch(lab, name)
    disk.fill(6 << 20)
    job = submit(raytop, "[ -e big ] && wc -c big && echo small >big && exit; "
                 "head -c 12M /dev/urandom >big; false",
                 "--retries", "1", "--working-dir", folder(raytop), *options)
    wait_until(lambda: row(raytop, job).get("results", {}).get("state") == "held")
    said = raytop.batch("why", job).stdout
    assert "waits for the results of the last" in said and "since the head has room for" in said
    disk.empty()
    assert f"{12 << 20} big" in raytop.batch("attach", job).stdout
    assert sorted(each["size"] for each in raytop.json("fetch", job, "--list")) == [6, 12 << 20]
    raytop.batch("down")
