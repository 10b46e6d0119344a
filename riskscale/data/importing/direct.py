"""Let a command take any file that needs no options, by importing it on the way."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from riskscale.data.inputs import Source, open_input
from riskscale.data.npz import npz_arrays
from riskscale.data.schema import MAIN, Input
from riskscale.errors import InputError
from riskscale.runtime.location import Location

log = logging.getLogger("riskscale")
_HASHED_BYTES = 1 << 26


@contextmanager
def opened_input(
    source: Source,
    scratch: Location,
    allow_missing_chunks: bool,
    workers: int | None,
    scheduler: str | None,
    higher_is_better: bool | None = None,
) -> Iterator[Input]:
    if not isinstance(source, str | os.PathLike) or _is_store(location := Location.of(source)):
        yield open_input(source, allow_missing_chunks=allow_missing_chunks)
        return
    with location.on_disk() as path:
        if _is_native_npz(path):
            yield replace(open_input(path), name=location.url)
            return
    from riskscale.data.importing.importer import import_data  # Only now, since most inputs need none of its readers.

    with ExitStack() as opened:
        opened.callback((store := scratch / f"input-{uuid4().hex}").discard)
        try:
            found = import_data(
                location.url, store.url, higher_is_better=higher_is_better, workers=workers, scheduler=scheduler
            )
        except InputError as error:
            raise InputError(
                (text := error.with_flags) + " (Those are options of 'riskscale import'.)" * (" --" in text)
            ) from None
        log.info("%s", found)
        yield replace(open_input(store.url), name=location.url, fingerprint=_fingerprint(location), refingerprint=None)


def _is_store(location: Location) -> bool:
    """A folder with no metadata but a name such as x.zarr is a damaged store, and is reported as one."""
    if location.stamp() or "*" in location.url:
        return False
    if location.name.lower().endswith(".zarr") or not location.can_list:
        return True
    return any((location / name).stamp() for name in ("zarr.json", ".zgroup", ".zarray")) or not location.files()


def _is_native_npz(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() != ".npz":
        return False
    arrays = npz_arrays(path)[0]
    has_ids = bool(arrays.keys() & {"subject", "probe_subject", "gallery_subject", "mated_scores"})
    if arrays.keys() & set(MAIN):
        return has_ids or not arrays.keys() & {"labels", "probe_labels"}
    return has_ids and all(len(array.shape) < 2 for array in arrays.values())


def _fingerprint(location: Location) -> str:
    """By content for small local files, and otherwise by size and time."""
    if not location.is_local:
        return hashlib.sha256(repr(location.stamp() or sorted(location.files().items())).encode()).hexdigest()
    from riskscale.data.importing.recognise import files_of

    digest, source = hashlib.sha256(), Path(location.url)
    files = files_of(source) + [mask for mask in [source.with_suffix(".mask")] if mask.is_file()]
    small = sum(path.stat().st_size for path in files) <= _HASHED_BYTES
    for path in files:
        digest.update(os.fsencode(os.path.relpath(path, source)))
        digest.update(path.read_bytes() if small else str(Location(str(path)).stamp()).encode())
    return digest.hexdigest()
