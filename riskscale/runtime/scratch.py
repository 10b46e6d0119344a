"""Scratch folders, through which tasks exchange data, and from which a stopped audit resumes.

Every worker must reach them, so they lie under the output, on the same disk or in the same bucket. An audit's scratch
folder outlives a failed run, and is then called its *checkpoint*.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

from distributed import Client

from riskscale.errors import InputError
from riskscale.runtime.cluster import ask_workers, connect
from riskscale.runtime.tasks import run_all
from riskscale.storage.location import DamagedScratchError, Location


@contextmanager
def cluster_for(
    scratch: Location, reads: Iterable[Location], workers: int | None, scheduler: str | None
) -> Iterator[Client]:
    """A cluster whose workers can all read these files, and read and write the scratch folder."""
    with connect(workers, scheduler) as client:
        tokens = scratch / f"tokens-{uuid4().hex}"
        try:
            (token := tokens / "token-client").write(b"")
            ask_workers(client, partial(trouble_with, [token, *reads], tokens))
        finally:
            tokens.discard()
        yield client


def trouble_with(files: list[Location], writable: Location | None) -> Exception | None:
    """On a worker: the error to report if it cannot see ``files`` or write in ``writable``, and otherwise None."""
    remedy = "Every worker needs the same files, or the same credentials, as this process."
    try:
        for file in files:
            if file.stamp() is None:
                return InputError(f"cannot see {file.parent}. {remedy}")
        if writable:
            (writable / f"token-{uuid4().hex}").write(b"")  # Google's storage limits the writes to one object.
    except OSError as error:
        return ConnectionError(f"cannot use the storage ({error}). {remedy}")
    return None


@contextmanager
def resumable(checkpoint: Location) -> Iterator[None]:
    """Decide what becomes of the checkpoint if the block raises ``InputError``.

    If the error is about a file in the checkpoint, the input is not at fault: its copies are marked to be made again,
    and the error becomes one that is worth a retry. Otherwise a new checkpoint that holds no finished task is removed.
    """
    was_new = not checkpoint.folders()
    try:
        yield
    except InputError as error:
        files = checkpoint.files()
        if f"{checkpoint}/" in str(error):
            for name in fnmatch.filter(files, "*.done"):
                (checkpoint / name).discard()
            raise DamagedScratchError(f"A copy in {checkpoint} was damaged. Run the same command again.") from None
        if was_new and not fnmatch.filter(files, "*/parts/*"):
            checkpoint.discard()
        raise


def repair(client: Client, checkpoint: Location) -> None:
    """Remove the damaged files of a checkpoint, so that their tasks run again."""
    bundles = [checkpoint / name for name in checkpoint.files() if re.search(r"/(parts/|best-)[\w-]+$", name)]
    run_all(client, "Checking", _remove_damaged, [(bundles[at : at + 64],) for at in range(0, len(bundles), 64)])


def _remove_damaged(bundles: list[Location]) -> None:
    for bundle in bundles:
        with suppress(DamagedScratchError, FileNotFoundError):
            bundle.load_arrays()


def once(marker: Location, work: Callable[[], object]) -> None:
    """Do the work and write the file ``marker``, unless an earlier run has written it."""
    if not marker.stamp():
        work()
        marker.write(b"")
