"""Check a store for missing or corrupt chunks, for example after copying it to another machine."""

import logging
from dataclasses import dataclass
from functools import partial

from riskscale.errors import InputError
from riskscale.options import takes
from riskscale.options.data import VerifyOptions
from riskscale.runtime.cluster import ask_workers, connect
from riskscale.runtime.scratch import trouble_with
from riskscale.runtime.tasks import run_all
from riskscale.storage.arrays import StoredArray
from riskscale.storage.chunks import SHARDING, Document
from riskscale.storage.location import Location
from riskscale.storage.stores import open_store, warn_if_no_chunk_may_be_missing
from riskscale.storage.variables import VARIABLES

log = logging.getLogger("riskscale")
_TASK_FILES = 32
_NAMED = 20


@dataclass(frozen=True)
class Verified:
    arrays: int
    chunks: int
    without_checksums: tuple[str, ...]  # Arrays in which an altered value could have gone unnoticed.


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verified:
    """Read every chunk of a Zarr store, to find any that are missing or corrupt.

    Returns
    -------
    Verified
        How many ``arrays`` and ``chunks`` were read. ``without_checksums`` names the arrays in which an altered value
        could have gone unnoticed.

    Raises
    ------
    InputError
        If the path is not a Zarr store, or any chunk is bad. The message names the first 20 bad chunks.

    Examples
    --------
    >>> riskscale.verify("people.zarr").without_checksums
    ()
    """
    location = Location.of(options.store)
    if location.stamp():
        raise InputError(f"{location} is a file. Name a Zarr store.")
    store = open_store(location, allow_missing=options.allow_missing_chunks)
    for name, undecodable in store.undecodable.items():
        if name in VARIABLES:
            undecodable.refuse()
        log.warning("'%s' is not checked. %s", name, undecodable.problem)
    if options.allow_missing_chunks:
        warn_if_no_chunk_may_be_missing(location, store.arrays.values())
    arrays = store.arrays
    calls = []
    for array in arrays.values():
        files = list(array.files())
        calls += [(array, files[first : first + _TASK_FILES]) for first in range(0, len(files), _TASK_FILES)]
    with connect(options.workers, options.scheduler) as client:
        ask_workers(client, partial(trouble_with, [array.metadata_file for array in arrays.values()], None))
        bad = [message for some in run_all(client, "Verifying", _bad_chunks, calls) for message in some]
    chunks = sum(len(some) for _, some in calls)
    if bad:
        raise InputError("\n".join([f"{len(bad):,} of the {chunks:,} chunks of {location} are bad.", *bad[:_NAMED]]))
    checksummed = ("crc32", "adler32", "fletcher32", "'checksum': true", "gzip", "zlib")
    plain = [name for name, array in arrays.items() if not any(word in _codecs(array.document) for word in checksummed)]
    return Verified(len(arrays), chunks, tuple(sorted(plain)))


def _codecs(document: Document) -> str:
    """The codecs of an array's chunks, as text. A checksum on a shard's index does not protect the values."""
    if "codecs" not in document:
        return str([document["compressor"], document["filters"]]).lower()
    return " ".join(
        _codecs(codec["configuration"]) if codec["name"] == SHARDING else str(codec).lower()
        for codec in document["codecs"]
    )


def _bad_chunks(array: StoredArray, files: list[tuple[str, tuple[slice, ...]]]) -> list[str]:
    bad = []
    for _, region in files:
        try:
            array.read(*(region[axis] for axis in array.axes))
        except InputError as error:
            bad.append(error.with_flags)
    return bad
