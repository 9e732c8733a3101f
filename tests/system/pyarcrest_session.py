"""Takes one job through pyarcrest from submission to cleaning, and prints its id."""

import os
import sys
import time
from pathlib import Path
from typing import Any

from pyarcrest.arc import ARCRest

DEADLINE_S = 60


def values(results: list[Any]) -> list[Any]:
    for result in results:
        assert not result.error, result.value
    return [result.value for result in results]


def await_state(client: ARCRest, job: str, state: str) -> None:
    give_up = time.monotonic() + DEADLINE_S
    while (now := values(client.getJobsStatus([job]))[0]) != state:
        assert now != "FAILED" and time.monotonic() < give_up, values(client.getJobsInfo([job]))
        time.sleep(0.02)


def main(url: str, version: str, description: str, downloads: str) -> None:
    client = ARCRest.getClient(url=url, proxypath=os.environ["X509_USER_PROXY"], version=version)
    # It cannot upload a name with a blank in it, so that file goes by hand.
    texts = [Path(description).read_text(), '&(executable="/bin/sleep")(arguments=100)']
    (job, _), (sleeper, _) = values(client.submitJobs(texts, queue="main", uploadData=False))
    inputs = {name: "" for name in ["run.sh", "empty", "big"]}
    assert client.uploadJobFiles([job], [inputs], workers=2) == [[]]
    client.uploadFile(job, "sub/a%20b.txt", "sub/a b.txt")
    assert {job, sleeper} <= set(client.getJobsList())

    [[delegation]] = values(client.getJobsDelegations([job]))
    client.refreshDelegation(delegation)
    assert "PRIVATE" not in client.getDelegation(delegation)
    values(client.killJobs([sleeper]))
    await_state(client, sleeper, "KILLED")
    values(client.restartJobs([sleeper]) + client.killJobs([sleeper]))

    await_state(client, job, "FINISHED")
    [info] = values(client.getJobsInfo([job]))
    assert (info["state"], info["ExitCode"]) == ("FINISHED", 0), info
    assert info["SubmissionTime"] <= info["EndTime"] < info["ProxyExpirationTime"], info
    plain = {job: r"(?!.* )"}
    errors = client.downloadJobFiles(downloads, [job], plain, {job: ["errors", "diag"]})
    assert errors == [[]], errors
    client.downloadFile(job, "res/deep/x%20y", f"{downloads}/{job}/res/deep/x y")
    values(client.cleanJobs([job]))
    assert client.getJobsStatus([job])[0].error
    client.deleteDelegation(delegation)
    print(job)


if __name__ == "__main__":
    main(*sys.argv[1:])
