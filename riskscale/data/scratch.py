"""Folders through which tasks exchange data. Every worker must reach them, so they lie with the output."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

from distributed import Client

from riskscale.cluster import ask_workers, connect
from riskscale.data.location import Location
from riskscale.errors import InputError


@contextmanager
def scratch_beside(target: Location) -> Iterator[Location]:
    scratch = Location(f"{target.url}.{uuid4().hex[:8]}.riskscale-work")
    try:
        yield scratch
    finally:
        discard(scratch)


def discard(scratch: Location) -> None:
    """A failure to tidy up must not hide the error that led here, nor spoil a result."""
    with suppress(OSError):
        scratch.remove()


@contextmanager
def cluster_for(
    scratch: Location, reads: Iterable[Location], workers: int | None, scheduler: str | None
) -> Iterator[Client]:
    """A cluster whose workers can all read these files, and read and write the scratch folder."""
    with connect(workers, scheduler) as client:
        (token := scratch / f"token-{uuid4().hex}").write(b"")
        try:
            ask_workers(client, partial(trouble_with, [token, *reads], token))
        finally:
            discard(token)
        yield client


@contextmanager
def workspace(
    target: Location, reads: Iterable[Location], workers: int | None, scheduler: str | None
) -> Iterator[tuple[Client, Location]]:
    with scratch_beside(target) as scratch, cluster_for(scratch, reads, workers, scheduler) as client:
        yield client, scratch


def trouble_with(files: list[Location], writable: Location | None) -> Exception | None:
    remedy = "Every worker needs the same files, or the same credentials, as this process."
    try:
        for file in files:
            if file.stamp() is None:
                return InputError(f"cannot see {file.parent}. {remedy}")
        if writable:
            writable.write(b"")
    except OSError as error:
        return ConnectionError(f"cannot use the storage ({error}). {remedy}")
    return None


def once(marker: Location, work: Callable[[], object]) -> None:
    """Do the work, unless an earlier run has finished it."""
    if not marker.stamp():
        work()
        marker.write(b"")
