"""The alerts, and what the CronJob does when it cannot push. ``workloads.py`` has it push to a real Pushgateway."""

import os
import re
import subprocess
import sys

import pytest

from riskscale.report.metrics import DESCRIPTIONS
from tests.deploy.manifests import build
from tests.services import PATIENCE, ROOT, Process, program


def test_the_alerts_fire_when_they_should():
    command = [program("promtool"), "test", "rules", ROOT / "tests" / "deploy" / "alerts_test.yaml"]
    tested = subprocess.run(command, capture_output=True, text=True)
    assert tested.returncode == 0, tested.stdout + tested.stderr
    rules = (ROOT / "deploy" / "monitoring" / "alerts.yaml").read_text("utf-8")
    assert set(re.findall(r"riskscale_(\w+)", rules)) <= DESCRIPTIONS.keys()


@pytest.fixture
def start(tmp_path):
    """Starts the CronJob's script, with lines of Bash in place of riskscale and of the push."""
    [container] = build("periodic")["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]

    def start(riskscale, push="touch pushed"):
        for name, script in (("riskscale", riskscale), ("python", push)):
            (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n", "utf-8")
            (tmp_path / name).chmod(0o755)
        settings = {"PATH": f"{tmp_path}:{os.defpath}", "JOB_NAME": "a", "AUDITS": "b", "PUSHGATEWAY": "unused"}
        return Process(container["command"] + container["args"], tmp_path / "log", settings, inherit=False)

    return start


@pytest.mark.parametrize("status", [1, 2, 137])
def test_a_job_without_a_result_pushes_nothing_and_keeps_its_status(status, start, tmp_path):
    with start(f"exit {status}") as script:
        assert script.wait(PATIENCE) == status
    assert not (tmp_path / "pushed").exists()


def test_a_failed_push_is_tried_again_even_after_a_failed_gate(start):
    real_push = f"{sys.executable} {ROOT}/deploy/push_metrics.py no-such-folder unused"
    with start("exit 3", real_push) as script:
        assert script.wait(PATIENCE) == 1
    assert re.fullmatch(r"The metrics were not pushed: there is no \S+/metrics.prom\. .*\n", script.log.read_text())


def test_an_eviction_reaches_riskscale_and_waits_for_it(start, tmp_path):
    slow_to_stop = "trap 'sleep 0.1; touch stopped; exit 1' TERM; touch started; for _ in {1..999}; do sleep 0.02; done"
    with start(slow_to_stop) as script:
        script.wait_until((tmp_path / "started").exists)
        script.terminate()
        assert script.wait(PATIENCE) == 1
    assert (tmp_path / "stopped").exists()
    assert not (tmp_path / "pushed").exists()
