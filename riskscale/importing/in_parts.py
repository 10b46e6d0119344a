"""Where ``Samples`` are written, and how a stopped import of them resumes.

A source of one piece is read in this process, straight into the draft. Any other is read on the cluster, into a
checkpoint that outlasts the run, and is copied to the draft when it is whole. On a disk, the copies are links.
"""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from distributed import Client

from riskscale.errors import InputChangedError, InputError
from riskscale.importing.rows import MissingIntegersError, Samples
from riskscale.importing.sample_writer import survey, write_samples
from riskscale.runtime.cluster import connect, local_client
from riskscale.runtime.pieces import Site
from riskscale.runtime.scratch import check_access
from riskscale.storage.location import Location
from riskscale.storage.lock import locked
from riskscale.storage.output import COPY_PREFIX
from riskscale.storage.stores import StoreWriter
from riskscale.version import __version__

log = logging.getLogger("riskscale")
_NAME_LENGTH = 24  # Hexadecimal digits in a checkpoint's name: too many for two imports to share one by chance.
_COPYING_THREADS = 32  # In an object store, each copy is a request that the server takes a while over.


@dataclass
class SampleImport:
    samples: Samples
    settings: str  # All else that the store depends on. Runs share a checkpoint if this and the parts are equal.
    work: Location  # The folder for the checkpoint.
    is_shared: bool  # Whether other runs may use that folder at the same time.
    scratch: Location  # For what need not outlast the run.
    workers: int | None
    scheduler: str | None
    opened: ExitStack  # Closes the cluster.

    @cached_property
    def site(self) -> Site:
        """Who works on the samples."""
        is_one_piece = len(self.samples.source.parts) == 1 and len(survey(self.samples, Site())[0]) <= 1
        return Site(self.scratch, None if is_one_piece else lambda: self._client)

    @cached_property
    def _client(self) -> Client:
        client = self.opened.enter_context(connect(self.workers, self.scheduler))
        try:
            check_access(client, self.scratch, [self.samples.source.largest.location])
        except (InputError, ConnectionError) as error:
            log.warning("%s is read on this machine alone. %s", self.samples.source.origin, error)
            return self.opened.enter_context(local_client(None))
        return client

    def write(self, writer: StoreWriter) -> int:
        """Write all the variables. Returns how many rows have no vector."""
        try:
            return self._write(self.samples, writer)
        except MissingIntegersError:
            assert self.samples.as_floats
            return self._write(self.samples.as_floats(), writer)

    def _write(self, samples: Samples, writer: StoreWriter) -> int:
        if self.site.cluster is None:
            return write_samples(samples, writer, self.site)
        checkpoint = self._checkpoint(samples)
        with ExitStack() as turn:
            if self.is_shared:
                turn.enter_context(locked(checkpoint / "lock"))
            try:
                kept = StoreWriter(checkpoint / "store", "input")
                failed_captures = write_samples(samples, kept, replace(self.site, scratch=checkpoint))
                samples.source.check_unchanged()
            except (InputError, InputChangedError):  # No later run could use this checkpoint.
                checkpoint.discard()
                raise
            _copy_arrays(kept, writer)
            checkpoint.discard()
        return failed_captures

    def _checkpoint(self, samples: Samples) -> Location:
        types = {name: str(getattr(values, "dtype", "text")) for name, values in samples.example.items()}
        identity = repr([__version__, samples.source.digest, self.settings, types])
        return self.work / f"{COPY_PREFIX}parts-{hashlib.sha256(identity.encode()).hexdigest()[:_NAME_LENGTH]}"


def _copy_arrays(source: StoreWriter, target: StoreWriter) -> None:
    files = [f"{name}/{key}" for name, array in source.arrays.items() for key, _ in array.files()]

    def copy(name: str) -> None:
        (source.store / name).copy_to(target.store / name)

    with ThreadPoolExecutor(1 if target.store.is_local else _COPYING_THREADS) as threads:
        list(threads.map(copy, files))
    for name, array in source.arrays.items():
        target.save_shape(replace(array, location=target.store / name))
