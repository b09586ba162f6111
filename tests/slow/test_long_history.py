"""More ended jobs than retention removes in one turn."""

from harness import wait_until
from harness.jobs import job_cluster


def test_retention_removes_thousands_and_keeps_those_that_ended_last():
    with job_cluster({"CPU": 1}, keep_jobs=10) as cluster:
        cluster.submit_many({"command": ["true"], "hold": True, "name": "same", "user": "lee"}
                            for _ in range(2600))
        cluster.batch("cancel", *range(11, 2600))
        cluster.batch("cancel", *range(1, 11))
        wait_until(lambda: cluster.json("status")["jobs"]["cancelled"] <= 10, "ten ended jobs")
        assert [job["number"] for job in cluster.json("jobs", "same")] == [*range(1, 11), 2600]
