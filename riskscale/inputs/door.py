"""Open the input of a command, importing it first if need be.

This is what lets ``riskscale audit scores.csv`` work without ``riskscale import``. A Zarr store, or an ``.npz`` that
already has the variables of an input, is read where it lies. Any other file, and a lazy Dataset, is first copied to
scratch space.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from riskscale.errors import ImportOptionError
from riskscale.inputs.in_place import Source, open_input, warn_if_no_chunk_may_be_missing
from riskscale.inputs.names import NAMES, plain, side_of
from riskscale.inputs.npz import npz_arrays
from riskscale.inputs.schema import Input
from riskscale.options.data import ImportOptions
from riskscale.storage.location import Location
from riskscale.storage.variables import MAIN, VARIABLES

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
    *,
    read_large: bool = True,
    unlabelled: bool = False,
) -> Iterator[Input]:
    """Open any source. A copy that has to be made is kept in ``scratch`` until the block ends.

    With ``read_large=False``, a Dataset's large variables are not read and its fingerprint is empty. With
    ``unlabelled``, features need no subjects; those that have them keep them.
    """
    with ExitStack() as opened:
        copy = scratch / f"input-{uuid4().hex}"
        if not isinstance(source, str | os.PathLike):
            from riskscale.inputs.dataset import as_dataset, computed_once, open_dataset  # xarray is slow to import.

            opened.callback(copy.discard)
            dataset = as_dataset(source, unlabelled=unlabelled)
            data = (
                computed_once(dataset, copy, workers, scheduler, unlabelled=unlabelled)
                if read_large
                else open_dataset(dataset, read_large=False, unlabelled=unlabelled)
            )
        elif _is_store(location := Location.of(source)) and not _has_two_sides(location):
            data = open_input(source, allow_missing_chunks=allow_missing_chunks, unlabelled=unlabelled)
        elif _is_native_npz(path := opened.enter_context(location.on_disk())):
            data = replace(open_input(path, unlabelled=unlabelled), name=location.url)
        else:
            opened.close()  # The import downloads a remote file for itself.
            opened.callback(copy.discard)
            data = _imported(location, copy, higher_is_better, workers, scheduler, unlabelled)
        if allow_missing_chunks:
            warn_if_no_chunk_may_be_missing(data.name, data.variables.values())
        yield data


def _imported(
    source: Location,
    store: Location,
    higher_is_better: bool | None,
    workers: int | None,
    scheduler: str | None,
    unlabelled: bool,
) -> Input:
    from riskscale.importing.importer import convert  # Only now, since most inputs need none of its readers.

    try:
        options = ImportOptions(
            source.url,
            store.url,
            higher_is_better=higher_is_better,
            unlabelled=unlabelled,
            workers=workers,
            scheduler=scheduler,
        )
        found = convert(options, is_whole_job=False)
    except ImportOptionError as error:
        raise error.adding("(Those are options of 'riskscale import'.)") from None
    if not unlabelled:  # Otherwise it would speak of probes and mates, which are not wanted.
        log.info("%s", found)
    data = open_input(store.url, unlabelled=unlabelled)
    return replace(data, name=source.url, fingerprint=_fingerprint(source), refingerprint=None)


def _is_store(location: Location) -> bool:
    """Whether to open it as a Zarr store. A folder named x.zarr always is, so that lost metadata is reported."""
    if location.stamp() or "*" in location.url:
        return False
    if location.name.lower().endswith(".zarr") or not location.can_list:
        return True
    return any((location / name).stamp() for name in ("zarr.json", ".zgroup", ".zarray")) or not location.files()


def _has_two_sides(store: Location) -> bool:
    """Whether a local store has arrays such as ``query_f`` and ``gallery_f``, in place of our variables."""
    held = {path.name for path in Path(store.url).glob("*")} if store.is_local else set()
    sides = {found[0] for found in map(side_of, held - VARIABLES.keys()) if found}
    return len(sides) == 2 and not held & set(MAIN)


def _is_native_npz(path: Path) -> bool:
    """Whether it is an ``.npz`` that uses riskscale's own variable names, and so needs no import."""
    if not path.is_file() or path.suffix.lower() != ".npz":
        return False
    arrays = npz_arrays(path)[0]
    has_ids = bool(arrays.keys() & {"subject", "probe_subject", "gallery_subject", "mated_scores"})
    if arrays.keys() & set(MAIN):
        return has_ids or not any(plain(name) in (*NAMES["subject"], *NAMES["probe_subject"]) for name in arrays)
    return has_ids and all(len(array.shape) < 2 for array in arrays.values())


def _fingerprint(location: Location) -> str:
    """A hash of the source's content if it is small and local, and otherwise of its files' sizes and times."""
    if not location.is_local:
        return hashlib.sha256(repr(location.stamp() or sorted(location.files().items())).encode()).hexdigest()
    from riskscale.importing.recognise import files_of

    digest, source = hashlib.sha256(), Path(location.url)
    files = files_of(source) + [mask for mask in [source.with_suffix(".mask")] if mask.is_file()]
    small = sum(path.stat().st_size for path in files) <= _HASHED_BYTES
    for path in files:
        digest.update(os.fsencode(os.path.relpath(path, source)))
        digest.update(path.read_bytes() if small else str(Location(str(path)).stamp()).encode())
    return digest.hexdigest()
