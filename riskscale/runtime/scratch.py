"""A cluster whose workers all reach a job's scratch folder, through which its tasks exchange data.

The folder lies under the output, on the same disk or in the same bucket.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from uuid import uuid4

from distributed import Client

from riskscale.errors import InputError
from riskscale.runtime.cluster import ask_workers, connect
from riskscale.storage.location import Location


@contextmanager
def cluster_for(
    scratch: Location, reads: Iterable[Location], workers: int | None, scheduler: str | None
) -> Iterator[Client]:
    """A cluster whose workers can all read these files, and read and write the scratch folder."""
    with connect(workers, scheduler) as client:
        check_access(client, scratch, reads)
        yield client


def check_access(client: Client, scratch: Location, reads: Iterable[Location]) -> None:
    tokens = scratch / f"tokens-{uuid4().hex}"
    try:
        token = tokens / "token-client"
        token.write(b"")
        ask_workers(client, partial(trouble_with, [token, *reads], tokens))
    finally:
        tokens.discard()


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


class Cluster(ExitStack):
    """``cluster_for``, put off until there is work for it, so that a fault in a small input is reported at once."""

    def __init__(self, scratch: Location, reads: list[Location], workers: int | None, scheduler: str | None) -> None:
        super().__init__()
        self._connect = partial(cluster_for, scratch, reads, workers, scheduler)
        self._client: Client | None = None

    def client(self) -> Client:
        if self._client is None:
            self._client = self.enter_context(self._connect())
        return self._client

    def close(self) -> None:
        """Free the workers early. ``client`` would connect again."""
        self._client = None
        super().close()
