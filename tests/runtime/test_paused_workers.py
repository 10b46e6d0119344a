"""Dask pauses a worker that is short of memory, and may never resume it."""

import threading
import time

import dask
import pytest
from distributed import Status, get_worker

from riskscale.runtime.cluster import HERE, connect
from riskscale.runtime.tasks import run_all
from tests.services import PATIENCE


def set_status(status, dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = False  # Or it would resume, having memory to spare.
    dask_worker.status = status


def test_a_paused_worker_is_not_awaited_for_ever():
    with connect(scheduler=HERE) as client, dask.config.set({"riskscale.wait": 1.9}):
        client.run(set_status, Status.paused)
        (rescue := threading.Timer(PATIENCE / 4, client.run, [set_status, Status.running])).start()
        try:
            with pytest.raises(TimeoutError, match="paused for lack of memory"):
                run_all(client, "Adding", sum, [([1, 2],)])
        finally:
            rescue.cancel()


def pause_and_work():
    worker = get_worker()
    worker.loop.add_callback(set_status, Status.paused, worker)
    time.sleep(2.2)
    return 3


def test_a_paused_worker_may_finish_what_it_began():
    with connect(scheduler=HERE) as client, dask.config.set({"riskscale.wait": 1.5}):
        assert run_all(client, "Working", pause_and_work, [()]) == [3]
