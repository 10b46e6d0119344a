"""Joining a cluster, and refusing one that cannot do the job."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from riskscale.cli import progress
from riskscale.runtime.cluster import HERE
from tests.runtime.support import QUESTIONS, assert_same_audit
from tests.services import DaskCluster, Process, dask_cluster, free_port


def test_tls(people, expected, riskscale, start, tmp_path):
    with dask_cluster(tmp_path / "dask", tls=True) as cluster:
        riskscale("audit", people, "--out", tmp_path / "flags", *QUESTIONS, *cluster.flags).done()
        assert_same_audit(tmp_path / "flags", expected)

        authority, cert, key = cluster.tls_flags[1::2]
        files = {"CA_FILE": authority, "CLIENT__CERT": cert, "CLIENT__KEY": key}
        settings = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": path for name, path in files.items()}
        settings["DASK_SCHEDULER_ADDRESS"] = cluster.address
        connections = cluster.scheduler.log.read_bytes().count(b"Receive client connection")
        start("audit", people, "--out", tmp_path / "settings", *QUESTIONS, env=settings).outcome().done()
        assert cluster.scheduler.log.read_bytes().count(b"Receive client connection") == connections + 1
        assert_same_audit(tmp_path / "settings", expected)

        verify, plain = ["verify", people, "--wait", 2, "--scheduler"], cluster.address.replace("tls", "tcp")
        assert "needs certificates" in riskscale(*verify, cluster.address).error(2)
        assert "TLS flags" in riskscale(*verify, plain, *cluster.tls_flags).error(2)
        assert "Cannot reach the scheduler" in riskscale(*verify, plain).error(1)
        (junk := tmp_path / "junk.pem").write_text("junk", "ascii")
        with_junk_cert = [junk if flag == cert else flag for flag in cluster.tls_flags]
        assert "TLS flags" in riskscale(*verify, cluster.address, *with_junk_cert).error(2)
        stranger = DaskCluster(tmp_path / "stranger", tls=True, extra_environment=None)
        outcome = riskscale("verify", people, "--scheduler", cluster.address, *stranger.tls_flags)
        assert "TLS flags" in outcome.error(2)


@pytest.mark.parametrize("flags", [[], ["--workers", 1]])
def test_a_local_cluster_closes_quietly_in_mid_heartbeat(people, start, flags):
    preload = json.dumps([str(Path(__file__).with_name("slow_heartbeats.py"))])
    outcome = start("verify", people, *flags, env={"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": preload}).outcome()
    assert "ERROR" not in outcome.done().err


def test_an_absent_scheduler(people, riskscale, tmp_path):
    audit = ["audit", people, "--out", tmp_path / "audit", "--wait", 1]
    assert "Cannot reach the scheduler" in riskscale(*audit, "--scheduler", f"127.0.0.1:{free_port()}").error(1)
    assert "No scheduler wrote" in riskscale(*audit, "--scheduler-file", tmp_path / "scheduler.json").error(1)
    assert not list(tmp_path.iterdir())


def test_workers_that_are_absent_late_or_of_another_version(people, expected, riskscale, start, hold, tmp_path):
    (preload := tmp_path / "older.py").write_text("from riskscale import version\nversion.__version__ = '0.0'", "ascii")
    older = {"DASK_DISTRIBUTED__WORKER__PRELOAD": json.dumps([str(preload)])}
    with dask_cluster(tmp_path / "dask", workers=0, environment=hold.environment) as cluster:
        command = ["audit", people, "--out", out := tmp_path / "audit", *QUESTIONS, *cluster.flags]
        assert "No worker joined" in riskscale(*command, "--wait", 1).error(1)

        hold.mid_scan()
        audit = start(*command)
        audit.wait_until(lambda: b"Waiting" in audit.log.read_bytes())
        cluster.add_workers()
        audit.wait_until(lambda: hold.holds(*cluster.workers))
        cluster.add_workers(environment=older)
        assert "joined late has riskscale 0.0" in audit.outcome().error(2)
        hold.release()
        assert re.search("The worker tcp://.* has riskscale 0.0", riskscale(*command).error(2))

        cluster.kill_worker()
        assert "Resuming" in riskscale(*command).done().err
        assert_same_audit(out, expected)


def test_a_worker_that_cannot_see_the_input(people, riskscale, tmp_path):
    """The worker's machine has another folder at the path of the input."""
    (empty := tmp_path / "empty").mkdir()
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
    hide += [empty, people]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    with dask_cluster(tmp_path / "dask", workers=0) as cluster:
        worker = [sys.executable, "-m", "dask", "worker", cluster.address, "--no-nanny", "--host", "127.0.0.1"]
        worker += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
        with Process([*hide, *worker], tmp_path / "worker.log"):
            for command in (
                ["audit", "--out", tmp_path / "out"],
                ["tbt", "train", "--out", tmp_path / "out"],
                ["verify"],
            ):
                assert f"cannot see {people}" in riskscale(*command, people, *cluster.flags).error(2)
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("flags", [[], ["--workers", 1]])
def test_a_local_cluster_listens_on_loopback_only(flags, people, start, hold, tmp_path):
    hold.at("token-")
    audit = start("audit", people, "--out", tmp_path / "audit", *flags, env=hold.environment)
    audit.wait_until(lambda: any(hold.folder.glob("held-*")))
    family = [psutil.Process(audit.pid), *psutil.Process(audit.pid).children(recursive=True)]
    hosts = [c.laddr.ip for process in family for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(hosts) == {"127.0.0.1"}


def test_progress_outside_a_terminal_is_plain_lines(people, riskscale, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    lines = riskscale("verify", people).done().err.splitlines()
    pattern = r"Verifying: (\d) of 4 tasks, about \d:\d\d:\d\d left"
    assert [re.fullmatch(pattern, line)[1] for line in lines] == ["1", "2", "3", "4"]


@pytest.mark.parametrize("flag", ["--tls-ca-file", "--tls-cert", "--tls-key"])
def test_a_tls_flag_without_a_scheduler_says_that_it_is_idle(flag, people, riskscale, tmp_path):
    (tmp_path / "file.pem").touch()
    outcome = riskscale("verify", people, "--scheduler", HERE, flag, tmp_path / "file.pem").done()
    assert f"warning: {flag} has no effect" in outcome.err
