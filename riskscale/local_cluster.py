"""A Dask cluster on this machine, which lasts for one job."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny, Status, Worker
from distributed.utils import DequeHandler

from riskscale.errors import whole_number

# By default, Dask's worker processes return each freed tile to the system, and fault in the next one page by page.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}
_WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_LOGGERS = [logging.getLogger(f"distributed.{role}") for role in ("scheduler", "worker", "nanny")]
_starting = threading.Lock()  # Or one job could take the settings of another for those of the caller.


class _Worker(Worker):
    async def heartbeat(self) -> None:
        """A closing worker cuts off its own heartbeat, which Dask would log as an error with a traceback."""

        def still_open(_: logging.LogRecord) -> bool:
            return self.status not in (Status.closing, Status.closed)

        (logger := logging.getLogger("distributed.worker")).addFilter(still_open)
        try:
            await super().heartbeat()
        finally:
            logger.removeFilter(still_open)


def restore_environment(before: dict[str, str | None]) -> None:
    """None stands for a variable that was not set."""
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _log_buffers() -> set[tuple[logging.Logger, logging.Handler]]:
    """Each part of a cluster keeps its recent log in a handler, which Dask leaves in place when the part closes."""
    return {(logger, each) for logger in _LOGGERS for each in logger.handlers if isinstance(each, DequeHandler)}


@contextmanager
def local_client(workers: int | None) -> Iterator[Client]:
    """That many processes of one thread or, for None, a thread on each core of this process."""
    with ExitStack() as stack:
        cluster = _start(workers, stack)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        try:
            yield client
        except KeyboardInterrupt:
            for worker in cluster.workers.values():  # Dask would wait half a minute for the running tasks.
                cluster.sync(worker.close, timeout=1)
            raise


def _start(workers: int | None, stack: ExitStack) -> LocalCluster:
    """Closing the stack closes the cluster, and leaves this process as it was."""
    with _starting, dask.config.set({_WORKER_ENVIRONMENT: dask.config.get(_WORKER_ENVIRONMENT) | _ALLOCATOR}):
        # Dask hands these to a worker by setting them in this process, and does so again if it replaces the worker.
        names = [*dask.config.get(_WORKER_ENVIRONMENT), "PYTHONHASHSEED", "__DASK_PARENT_PID"]
        environment = {name: os.environ.get(name) for name in names}
        stack.callback(restore_environment, environment)
        buffers = _log_buffers()
        try:
            # The kernels release the GIL, so threads use every core, start at once and need no __main__ guard.
            cluster = LocalCluster(
                n_workers=1 if workers is None else whole_number(workers, "--workers", 1, 1024),
                threads_per_worker=CPU_COUNT if workers is None else 1,
                processes=workers is not None,
                worker_class=_Worker if workers is None else partial(Nanny, worker_class=_Worker),
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.ERROR,
            )
        finally:
            restore_environment(environment)  # A library loaded during the job would keep to one thread for good.
            for logger, handler in _log_buffers() - buffers:
                stack.callback(logger.removeHandler, handler)
    return stack.enter_context(cluster)
