"""A batch that meets bad input leaves no task running, which could write into a folder that has been cleared."""

import operator
import time

import pytest
from distributed import Client, LocalCluster

from riskscale import InputError
from riskscale.runtime.tasks import run_all


def refuse(folder):
    while not (folder / "begun").exists():
        time.sleep(0.01)
    raise InputError("Bad input.")


def write_slowly(folder):
    (folder / "begun").touch()
    time.sleep(1)
    (folder / "written").touch()


def test_bad_input_is_reported_after_the_running_tasks_have_ended(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://", **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        with pytest.raises(InputError, match="Bad input"):
            run_all(client, "Trying", operator.call, [(refuse, tmp_path), (write_slowly, tmp_path)])
        assert (tmp_path / "written").exists()
