"""The one door through which every command opens an input.

    with Door(scratch) as door:
        data = door.open("scores.csv")

This is what lets ``riskscale audit scores.csv`` work without ``riskscale import``. A Zarr store, or an ``.npz`` that
already has the variables of an input, is read where it lies. Any other file, and a lazy Dataset, is first copied to
scratch space.
"""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from riskscale.errors import ImportOptionError, NoSubjectsError
from riskscale.inputs.joined import join
from riskscale.inputs.names import NAMES, as_features, plain, side_of
from riskscale.inputs.npz import npz_arrays, open_npz
from riskscale.inputs.schema import Input
from riskscale.options.accepted import Source
from riskscale.options.data import ImportOptions
from riskscale.storage.location import Location
from riskscale.storage.output import TakenOverError
from riskscale.storage.stores import (
    MARK,
    OpenStore,
    is_bare_array,
    open_bare_array,
    open_store,
    warn_if_no_chunk_may_be_missing,
)
from riskscale.storage.variables import MAIN, VARIABLES

log = logging.getLogger("riskscale")
NO_LABELS = "For a gallery with no labels or no probes, use 'riskscale duplicates'."
COPY_PREFIX = "input-"  # How the name of a copy's folder begins.
_HASHED_BYTES = 1 << 26  # The most that is read just for a fingerprint. It takes a fraction of a second.


class Door(ExitStack):
    """Opens sources of any kind. The copies that it has to make are kept in ``scratch`` until it is closed.

    With ``read_large=False``, a Dataset's large variables are not read, and its fingerprint is empty.
    """

    def __init__(
        self,
        scratch: Location,
        allow_missing_chunks: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        *,
        read_large: bool = True,
    ) -> None:
        super().__init__()
        self._scratch = scratch
        self._allow_missing_chunks = allow_missing_chunks
        self._workers = workers
        self._scheduler = scheduler
        self._read_large = read_large

    def open(self, source: Source, *, higher_is_better: bool | None = None, unlabelled: bool = False) -> Input:
        """``higher_is_better`` is for a file that must be imported. With ``unlabelled``, features need no subjects."""
        if isinstance(source, str | os.PathLike):
            data = self._open_path(Location.of(source), higher_is_better, unlabelled)
        else:
            data = self._open_dataset(source, unlabelled)
        if self._allow_missing_chunks:
            warn_if_no_chunk_may_be_missing(data.name, data.variables.values())
        return data

    def open_without_labels(self, source: Source) -> Input:
        """Features in which any labels are only an attribute."""
        data = self.open(source, unlabelled=True)
        variables = {"subject_" if name == "subject" else name: values for name, values in data.variables.items()}
        return replace(data, variables=variables)

    def open_joined(
        self,
        source: Source,
        probes: Source | None,
        distractors: Iterable[Source],
        higher_is_better: bool | None = None,
    ) -> Input:
        """The input of an audit, as one with its probes and distractors."""
        try:
            data = self.open(source, higher_is_better=higher_is_better)
        except NoSubjectsError as error:
            if probes is not None:
                raise
            raise error.adding(NO_LABELS) from None
        searching = None if probes is None else self.open(probes, higher_is_better=higher_is_better)
        others = [self.open(other, higher_is_better=higher_is_better, unlabelled=True) for other in distractors]
        return join(data, others, searching) if searching or others else data

    def _open_path(self, location: Location, higher_is_better: bool | None, unlabelled: bool) -> Input:
        if _is_store(location) and not _has_two_sides(location):
            return _read_store(location, allow_missing_chunks=self._allow_missing_chunks, unlabelled=unlabelled)
        with ExitStack() as download:
            path = download.enter_context(location.on_disk())
            if _is_native_npz(path):
                self.push(download.pop_all())
                return replace(open_npz(path, unlabelled=unlabelled), name=location.url)
        return self._imported(location, higher_is_better, unlabelled)  # It downloads a remote file for itself.

    def _open_dataset(self, source: Source, unlabelled: bool) -> Input:
        from riskscale.inputs.dataset import as_dataset, computed_once, open_dataset  # xarray is slow to import.

        dataset = as_dataset(source, unlabelled=unlabelled)
        if not self._read_large:
            return open_dataset(dataset, read_large=False, unlabelled=unlabelled)
        return computed_once(dataset, self._folder_for_copy(), self._workers, self._scheduler, unlabelled=unlabelled)

    def _imported(self, source: Location, higher_is_better: bool | None, unlabelled: bool) -> Input:
        from riskscale.importing.importer import convert  # Only now, since most inputs need none of its readers.

        store = self._folder_for_copy()
        options = ImportOptions(
            source.url,
            store.url,
            higher_is_better=higher_is_better,
            unlabelled=unlabelled,
            workers=self._workers,
            scheduler=self._scheduler,
        )
        try:
            imported = convert(options, is_whole_job=False)
        except ImportOptionError as error:
            raise error.adding("(Those are options of 'riskscale import'.)") from None
        except TakenOverError:  # No other run writes to this copy, but one that publishes clears it away.
            raise FileNotFoundError(f"{store} was cleared by another run. Run the same command again.") from None
        if not unlabelled:  # Otherwise it would speak of probes and mates, which are not wanted.
            log.info("%s", imported)
        data = _read_store(store, unlabelled=unlabelled)
        return replace(data, name=source.url, fingerprint=_fingerprint(source), refingerprint=None)

    def _folder_for_copy(self) -> Location:
        folder = self._scratch / f"{COPY_PREFIX}{uuid4().hex}"
        self.callback(folder.discard)
        return folder


def _read_store(location: Location, *, allow_missing_chunks: bool = False, unlabelled: bool = False) -> Input:
    """A Zarr store, where it lies. With ``unlabelled``, it may be a bare array of features."""
    if unlabelled and is_bare_array(location):
        store = open_bare_array(location, "features", allow_missing=allow_missing_chunks)
    else:
        store = open_store(location, allow_missing=allow_missing_chunks)
    if unlabelled and MARK not in store.attributes:  # An import has already decided each array's role.
        store = OpenStore.of(as_features(store.variables, location), store.attributes)
    return Input(str(location), store.variables, store.attributes, store.fingerprint(), store.fingerprint, unlabelled)


def _is_store(location: Location) -> bool:
    """Whether to open it as a Zarr store. A folder named x.zarr always is, so that lost metadata is reported."""
    is_named_zarr = location.name.lower().endswith(".zarr")
    if is_named_zarr and not location.can_list:  # A web server may answer for a folder with a page, as for a file.
        return True
    if location.stamp() or "*" in location.url:
        return False
    if is_named_zarr or not location.can_list:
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
    from riskscale.importing.parts import files_of

    source = Path(location.url)
    files = files_of(source)
    openbr_mask = source.with_suffix(".mask")
    if openbr_mask.is_file():
        files = [*files, openbr_mask]
    digest = hashlib.sha256()
    small = sum(path.stat().st_size for path in files) <= _HASHED_BYTES
    for path in files:
        digest.update(os.fsencode(os.path.relpath(path, source)))
        digest.update(path.read_bytes() if small else str(Location(str(path)).stamp()).encode())
    return digest.hexdigest()
