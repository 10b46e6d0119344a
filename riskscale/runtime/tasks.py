"""Run a batch of independent calls on a Dask cluster, and report their progress.

    run_all(client, "Adding", sum, [([1, 2],), ([3, 4],)])  # [3, 7]

Dask's own ``gather`` and ``as_completed`` wait for ever if the workers are gone or paused. These functions end with an
error that says what happened, so that a batch job fails and can be retried. A task may run twice if its worker dies.
"""

import logging
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker, Worker
from threadpoolctl import OpenBLASController, ThreadpoolController

from riskscale import version
from riskscale.errors import InputChangedError, InputError

T = TypeVar("T")

log = logging.getLogger("riskscale")
# Each record carries (stage, done, total). The command line draws them; a library user may log them.
progress = logging.getLogger("riskscale.progress")
_BATCH_BYTES = 1 << 22
_CALL_OFF_SECONDS = 10  # About the length of a usual task. An error is not held back for longer.
_POLL_SECONDS = 0.05  # Enough for the scheduler's last orders to have reached the workers.


def seconds_to_wait() -> float:
    """How long to wait for a scheduler to answer, or for a cluster to have a worker that can work."""
    return float(dask.config.get("riskscale.wait", 120))


def version_mismatch(who: str, found: object, wanted: str) -> InputError:
    """``found`` is the worker's version, or the error with which it failed to give one."""
    has = f"has riskscale {found}" if isinstance(found, str) else "cannot import riskscale"
    return InputError(f"{who} {has}, and this is {wanted}. Install the same version everywhere.")


def payloads(function: Callable[..., object], calls: Sequence[tuple[object, ...]]) -> Iterator[bytes]:
    """Pickle each call. The scheduler passes bytes straight on, where it would search arguments for futures."""
    return (pickle.dumps((function, call), pickle.HIGHEST_PROTOCOL) for call in calls)


def submit(client: Client, function: Callable[..., object], calls: Sequence[tuple[object, ...]]) -> list[Future]:
    """Hand the calls to the scheduler, in messages of a few megabytes."""
    futures: list[Future] = []
    name = f"{function.__name__}-{uuid4().hex}"
    batch = []
    size = 0
    for number, payload in enumerate(payloads(function, calls), 1):
        batch.append(payload)
        size += len(payload)
        if size > _BATCH_BYTES or number == len(calls):
            keys = [f"{name}-{n:07}" for n in range(len(futures), number)]
            futures += client.map(_run, batch, key=keys, wanted=version.__version__)
            batch = []
            size = 0
    return futures


def run_tasks(
    client: Client, stage: str, function: Callable[..., T], calls: Sequence[tuple[object, ...]]
) -> Iterator[tuple[int, T]]:
    """Call ``function(*call)`` for each call, and yield ``(position, result)`` as each one finishes."""
    if not calls:
        return
    if client.status != "running":
        raise _scheduler_lost()
    waiting = {future: position for position, future in enumerate(submit(client, function, calls))}
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
    for future in waiting:
        future.add_done_callback(finished.put)
    try:
        progress.info("%s: %d of %d", stage, 0, len(calls))
        while waiting:
            future = _next_finished(client, finished)
            if future not in waiting:
                continue
            try:
                result = future.result(timeout=5)
            except TimeoutError:  # Its worker has died since, and it will run again.
                future.add_done_callback(finished.put)
                continue
            except CancelledError:
                raise _scheduler_lost() from None
            except KilledWorker:
                raise OSError(f"{stage}: a task lost one worker after another. Give each worker more memory.") from None
            may_clear_scratch = isinstance(result, InputError | InputChangedError | FileNotFoundError)
            if may_clear_scratch:
                _call_off(client, list(waiting))
            if isinstance(result, InputError | OSError):
                raise result
            position = waiting.pop(future)
            future.release()
            progress.info("%s: %d of %d", stage, len(calls) - len(waiting), len(calls))
            yield position, result
    finally:
        for future in waiting:
            future.release()


def _call_off(client: Client, futures: list[Future]) -> None:
    """Dask cannot stop a task that has begun, so wait a little for those, lest they write files afterwards."""
    batch_name = str(futures[0].key).rpartition("-")[0]
    for future in futures:
        future.release()
    deadline = time.monotonic() + _CALL_OFF_SECONDS
    with suppress(OSError):  # Trouble with the cluster must not hide the error that is being reported.
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            is_busy = client.run(_has_task_of, batch_name, on_error="ignore", callback_timeout=_CALL_OFF_SECONDS)
            if not any(is_busy.values()):
                return


def _has_task_of(batch_name: str, dask_worker: Worker) -> bool:
    return any(str(key).startswith(batch_name) for key in dask_worker.state.tasks)


def _next_finished(client: Client, finished: "queue.SimpleQueue[Future]") -> Future:
    """Wait for a task to finish, and check every second that the cluster can still work."""
    last_worked = time.monotonic()
    announced = False
    while True:
        with suppress(queue.Empty):
            return finished.get(timeout=1)
        if client.status != "running":
            raise _scheduler_lost()
        workers = client.scheduler_info(n_workers=-1).get("workers", {}).values()
        seconds = seconds_to_wait()
        # A paused worker may finish the tasks that it has begun. It may also hold tasks that no idle worker will take.
        busy = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers)
        paused = not busy and any(worker["status"] == "paused" for worker in workers)
        if workers and not paused:
            last_worked = time.monotonic()
        elif time.monotonic() - last_worked > seconds:
            raise TimeoutError(
                f"Workers have been paused for lack of memory for {seconds:g} s. Give each more, and run again."
                if paused
                else f"The cluster has had no worker for {seconds:g} s. Start some, and run again."
            )
        elif paused and not announced:
            log.info("Waiting up to %g s for workers that Dask has paused for lack of memory.", seconds)
            announced = True


def _scheduler_lost() -> ConnectionError:
    return ConnectionError("The scheduler has gone, or cancelled the work. Run the same command again.")


def run_all(client: Client, stage: str, function: Callable[..., T], calls: Sequence[tuple[object, ...]]) -> list[T]:
    """Like ``run_tasks``, with the results in the order of the calls."""
    results = dict(run_tasks(client, stage, function, calls))
    return [results[position] for position in range(len(calls))]


def _run(payload: bytes, wanted: str) -> object:
    """What a worker runs for each call."""
    if version.__version__ != wanted:
        return version_mismatch("A worker that joined late", version.__version__, wanted)
    try:
        function, arguments = pickle.loads(payload)
        with _one_blas_thread:
            return function(*arguments)
    except (InputError, OSError) as error:
        return error  # Raised here, it would also be logged with a traceback by the worker.


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and there can be a new one only when the number of modules has grown."""
    return ThreadpoolController()


class _OneBlasThread:
    """Hold BLAS to one thread while any task runs, since Dask already has a task on every core.

    Tasks overlap in threads, so the first to start saves the caller's limits and the last to finish restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0

    def __enter__(self) -> None:
        with self._lock:
            # For every task, as some builds keep a limit for each thread.
            limits = _libraries(len(sys.modules)).limit(limits=1, user_api="blas")
            OpenBLASController.clear_controlling_thread()  # Or OpenBLAS would ignore changes from other threads.
            if not self._tasks:
                self._limits = limits
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._limits.restore_original_limits()
                OpenBLASController.clear_controlling_thread()


_one_blas_thread = _OneBlasThread()
