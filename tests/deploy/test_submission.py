import re
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from riskscale import read_result
from tests.runtime.support import Hold
from tests.services import PATIENCE, ROOT, Process, dask_cluster, environment

AUDIT = ["audit", "input.npz", "--out", "audit"]


@pytest.fixture(autouse=True)
def five_hits_of_six(tmp_path):
    scores = np.eye(6)
    scores[0, 1] = 2
    np.savez(
        tmp_path / "input.npz", scores=scores, probe_subject=range(6), gallery_subject=range(6), higher_is_better=True
    )


def submit(folder, *arguments, **settings):
    path = {"PATH": f"{Path(sys.executable).parent}:{environment()['PATH']}"}
    (log := folder / "submit.log").unlink(missing_ok=True)
    return Process([ROOT / "jobs" / "submit.sh", *arguments], log, path | {"PAUSE": "0"} | settings)


def ending(process):
    """The exit status, and the number of retries."""
    with process:
        return process.wait(PATIENCE), process.log.read_text("utf-8").count("Trying again")


def test_submit_retries_an_outage_and_nothing_else(tmp_path):
    with dask_cluster(tmp_path / "cluster", workers=0) as cluster:
        with submit(tmp_path, cluster.address, *AUDIT, "--wait", 1, ATTEMPTS="99") as job:
            job.wait_until(lambda: b"Attempt 1 of 99 failed" in job.log.read_bytes())
            cluster.add_workers()
            assert ending(job)[0] == 0
        assert read_result(tmp_path / "audit").measured.cmc[0].rate == pytest.approx(5 / 6)

        (tmp_path / "job.toml").write_text("[gates]\nleast_rate = { rate = 0.99, size = 6 }", "utf-8")
        gated = [*AUDIT, "--config", "job.toml"]
        assert ending(submit(tmp_path, cluster.scheduler_file, *gated)) == (2, 0)
        assert ending(submit(tmp_path, cluster.scheduler_file, *gated, "--overwrite")) == (3, 0)


def test_submit_gives_up(tmp_path):
    assert ending(submit(tmp_path, "absent.json", *AUDIT, "--wait", 0, ATTEMPTS="2")) == (1, 1)


@pytest.mark.parametrize(("arguments", "attempts"), [([], "1"), (["absent.json", *AUDIT], "many")])
def test_submit_explains_its_usage(tmp_path, arguments, attempts):
    assert ending(job := submit(tmp_path, *arguments, ATTEMPTS=attempts)) == (2, 0)
    assert "COMMAND [ARGS]" in job.log.read_text("utf-8")


def test_submit_passes_sigterm_on(tmp_path):
    with dask_cluster(tmp_path / "cluster", workers=0) as cluster, submit(tmp_path, cluster.address, *AUDIT) as job:
        job.wait_until(lambda: b"for a worker" in job.log.read_bytes())
        job.terminate()
        assert ending(job) == (1, 0)
        assert "riskscale: stopped" in job.log.read_text("utf-8")


def test_slurm_jobs_do_the_audit_and_one_that_is_lost_is_submitted_again(tmp_path):
    """A stand-in for sbatch keeps each script, and the test runs it as a node would."""
    for name, body in {"sbatch": 'cp "$1" new && mv new submitted && echo 7', "scancel": "true"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n", "ascii")
        (tmp_path / name).chmod(0o755)
    settings = {"PATH": f"{tmp_path}:{environment()['PATH']}", "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "0.1s"}
    loopback = next(name for name, found in psutil.net_if_addrs().items() if found[0].address == "127.0.0.1")
    flags = f"--interface {loopback} --jobs 1 --cores 4 --queue batch --account lab --walltime 01:30:00".split()
    command, submitted = [sys.executable, ROOT / "jobs" / "slurm.py", *flags, *AUDIT], tmp_path / "submitted"
    (hold := Hold(tmp_path / "hold")).at("/parts/")
    with Process(command, tmp_path / "slurm.log", settings) as job:
        script = job.wait_until(lambda: submitted.read_text("utf-8"))
        submitted.unlink()
        directives = set(re.findall("#SBATCH (.*)", script))
        assert directives >= {"-p batch", "-A lab", "-t 01:30:00", "--cpus-per-task=4", "--mem=5G"}
        assert "tls://" in script
        listening = [each for each in psutil.Process(job.pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        assert {key.stat().st_mode & 0o777 for key in tmp_path.glob(".dask-jobqueue.*")} == {0o600}
        with Process(["bash", "-c", script], tmp_path / "first.log", hold.environment):
            job.wait_until(lambda: any(hold.folder.glob("held-*")))
            assert not submitted.exists()
        with Process(["bash", "-c", job.wait_until(lambda: submitted.read_text("utf-8"))], tmp_path / "second.log"):
            assert job.wait(PATIENCE) == 0, job.log.read_text("utf-8")
    assert read_result(tmp_path / "audit").measured.cmc[0].rate == pytest.approx(5 / 6)
    assert not list(tmp_path.glob(".dask-jobqueue.*"))
