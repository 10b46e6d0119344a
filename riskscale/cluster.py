"""Find or start a Dask cluster, and run batches of independent tasks on it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import uuid4

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, as_completed
from threadpoolctl import threadpool_limits

from riskscale.errors import InputError, whole_number

T = TypeVar("T")
HERE = "threads"  # As a scheduler: this process, even if Dask is set up to use a cluster.

# Each record carries (stage, done, total). The command line draws them; a library user may log them.
progress = logging.getLogger("riskscale.progress")


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Client]:
    """The cluster asked for, else the current client, else threads in this process."""
    if workers is not None and scheduler is not None:
        raise InputError("--workers starts a local cluster and --scheduler joins one. Give only one of them.")
    if workers is None and scheduler is None and (current := _current_client()):
        yield current
    elif workers is None and scheduler != HERE and (address := scheduler or dask.config.get("scheduler-address", None)):
        with Client(address, set_as_default=False) as client:
            yield client
    else:
        with _local_cluster(workers) as cluster, Client(cluster, set_as_default=False) as client:
            yield client


def _current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def _local_cluster(workers: int | None) -> LocalCluster:
    # The kernels release the GIL, so threads use every core, start at once and need no __main__ guard.
    return LocalCluster(
        n_workers=1 if workers is None else whole_number(workers, "--workers", 1, 1024),
        threads_per_worker=CPU_COUNT if workers is None else 1,
        processes=workers is not None,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )


def run_tasks(
    client: Client, stage: str, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, T]]:
    """Call ``function(*call)`` for each call, and yield ``(position, result)`` as each one finishes."""
    if not calls:
        return
    name = f"{function.__name__}-{uuid4().hex}"
    tasks = [_Task(function, call) for call in calls]
    waiting = {
        future: position
        for position, future in enumerate(client.map(_Task.run, tasks, key=[f"{name}-{n}" for n in range(len(tasks))]))
    }
    try:
        progress.info("%s: %d of %d", stage, 0, len(calls))
        for future in as_completed(waiting, loop=client.loop):
            result = future.result()
            if isinstance(result, InputError | OSError):
                raise result
            position = waiting.pop(future)
            future.release()
            progress.info("%s: %d of %d", stage, len(calls) - len(waiting), len(calls))
            yield position, result
    finally:
        if waiting and client.status == "running":
            client.cancel(list(waiting))


def run_all(client: Client, stage: str, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
    """Like ``run_tasks``, with the results in the order of the calls."""
    results = dict(run_tasks(client, stage, function, calls))
    return [results[position] for position in range(len(calls))]


class _Task:
    """A call that is opaque to Dask, which would otherwise search its arguments for keys and futures."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def run(self) -> Any:
        try:
            with _one_blas_thread:
                return self.function(*self.arguments)
        except (InputError, OSError) as error:
            return error  # Raised here, it would also be logged with a traceback by the worker.


class _OneBlasThread:
    """Hold BLAS to one thread while any task runs: Dask already has a task on every core."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._tasks:
                self._limits = threadpool_limits(1, user_api="blas")
            self._tasks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._limits.restore_original_limits()


_one_blas_thread = _OneBlasThread()
