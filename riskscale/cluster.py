"""Find or start a Dask cluster, and check that its workers can do the job."""

import json
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
from distributed import Client
from distributed.comm.core import FatalCommClosedError

from riskscale import version
from riskscale.errors import InputError
from riskscale.local_cluster import local_client
from riskscale.tasks import run_all, run_tasks, seconds_to_wait, version_mismatch

__all__ = ["HERE", "ask_workers", "connect", "run_all", "run_tasks"]

log = logging.getLogger("riskscale")
HERE = "threads"  # As a scheduler: this process, even if Dask is set up to use a cluster.


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Client]:
    """The cluster asked for, else the current client, else the one in Dask's settings, else threads in this process."""
    if workers is not None and scheduler is not None:
        raise InputError("--workers starts a local cluster and --scheduler joins one. Give only one of them.")
    settings = dask.config.get("scheduler-address", None) or dask.config.get("scheduler-file", None)
    if workers is None and scheduler is None and (current := _current_client()):
        yield _with_workers(current)
    elif workers is None and scheduler != HERE and (address := scheduler or settings):
        with _joined(str(address)) as client:
            yield _with_workers(client)
    else:
        with local_client(workers) as client:
            yield client


def _current_client() -> Client | None:
    try:
        return Client.current()
    except ValueError:
        return None


def _joined(scheduler: str) -> Client:
    """``scheduler`` is an address, or the file in which a scheduler writes its own."""
    seconds, path = max(1, seconds_to_wait()), Path(scheduler).expanduser()
    if "://" not in scheduler and (":" not in scheduler or path.exists()):
        deadline = time.monotonic() + seconds
        while not (path.is_file() and path.read_bytes().rstrip().endswith(b"}")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"No scheduler wrote {path} in {seconds:g} s. Check the path, or raise --wait.")
            time.sleep(0.2)
        try:
            scheduler = json.loads(path.read_bytes())["address"]
        except (ValueError, KeyError):
            raise InputError(f"{path} is not the file of a Dask scheduler. Check the path.") from None
    if scheduler.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file", None):
        raise InputError(f"{scheduler} needs certificates. Pass --tls-ca-file, --tls-cert and --tls-key.")
    try:
        return Client(scheduler, set_as_default=False, timeout=seconds)
    except (ValueError, TypeError, RuntimeError, ssl.SSLError, FatalCommClosedError) as error:
        cause = error.__cause__ or error
        raise InputError(
            f"Cannot use the scheduler {scheduler}: {cause}. Check its address and the TLS flags."
        ) from None
    except OSError as error:
        raise ConnectionError(f"Cannot reach the scheduler {scheduler}: {error.__cause__ or error}") from None


def _with_workers(client: Client) -> Client:
    if not client.nthreads():
        log.info("Waiting up to %g s for a worker.", seconds := seconds_to_wait())
        try:
            client.wait_for_workers(1, timeout=max(seconds, 0.01))
        except TimeoutError:
            raise TimeoutError(f"No worker joined the cluster in {seconds:g} s. Start some, or raise --wait.") from None
    for worker, found in client.run(_version, on_error="return").items():
        if found != version.__version__ and not isinstance(found, OSError):
            raise version_mismatch(
                f"The worker {worker}", found if isinstance(found, str) else None, version.__version__
            )
    return client


def _version() -> str:
    return version.__version__


def ask_workers(client: Client, trouble: Callable[[], Exception | None]) -> None:
    """Call ``trouble`` on every worker, and raise whatever one of them returns."""
    for worker, found in client.run(trouble, on_error="ignore").items():
        if found:
            raise type(found)(f"The worker {worker} {found}")
