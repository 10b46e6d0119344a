"""A Dask cluster on this machine, which lasts for one job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny, Status, Worker

from riskscale.errors import whole_number

# By default, Dask's worker processes return each freed tile to the system, and fault in the next one page by page.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}
_WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"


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


@contextmanager
def local_client(workers: int | None) -> Iterator[Client]:
    """That many processes of one thread or, for None, a thread on each core of this process."""
    # The kernels release the GIL, so threads use every core, start at once and need no __main__ guard.
    with dask.config.set({_WORKER_ENVIRONMENT: dask.config.get(_WORKER_ENVIRONMENT) | _ALLOCATOR}):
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
    with cluster, Client(cluster, set_as_default=False) as client:
        try:
            yield client
        except KeyboardInterrupt:
            for worker in cluster.workers.values():  # Dask would wait half a minute for the running tasks.
                cluster.sync(worker.close, timeout=1)
            raise
