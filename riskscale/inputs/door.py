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
from typing import NamedTuple
from uuid import uuid4

from riskscale.errors import ImportOptionError, NoSubjectsError
from riskscale.inputs.joined import check_feature_names, join
from riskscale.inputs.names import NAMES, SUBJECTS_FROM, as_features, attribute, plain, side_of
from riskscale.inputs.npz import npz_arrays, open_npz
from riskscale.inputs.schema import Input
from riskscale.inputs.split import with_split
from riskscale.options.accepted import Source
from riskscale.options.data import ImportOptions
from riskscale.storage.location import Location
from riskscale.storage.output import COPY_PREFIX, TakenOverError
from riskscale.storage.stores import (
    MARK,
    OpenStore,
    is_bare_array,
    is_zarr,
    open_bare_array,
    open_store,
    warn_if_no_chunk_may_be_missing,
)
from riskscale.storage.variables import MAIN, VARIABLES

log = logging.getLogger("riskscale")
NO_LABELS = "For a gallery with no labels or no probes, use 'riskscale duplicates'."
_HASHED_BYTES = 1 << 26  # The most that is read just for a fingerprint. It takes a fraction of a second.


class _Asked(NamedTuple):
    """How one source is to be opened."""

    higher_is_better: bool | None = None
    unlabelled: bool = False
    finds_subjects: bool = True  # Whether a table's column of labels is looked for.


class Door(ExitStack):
    """Opens sources of any kind. The copies that it has to make are kept in ``scratch`` until it is closed.

    With ``read_large=False``, a Dataset's large variables are not read, and its fingerprint is empty. With
    ``attributes``, a table's other columns are not decoded.
    """

    def __init__(
        self,
        scratch: Location,
        allow_missing_chunks: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
        *,
        read_large: bool = True,
        attributes: Iterable[str] | None = None,
    ) -> None:
        super().__init__()
        self._scratch = scratch
        self._allow_missing_chunks = allow_missing_chunks
        self._workers = workers
        self._scheduler = scheduler
        self._read_large = read_large
        self._attributes = None if attributes is None else tuple(attributes)

    def open(self, source: Source, *, higher_is_better: bool | None = None, unlabelled: bool = False) -> Input:
        """``higher_is_better`` is for a file that must be imported. With ``unlabelled``, features need no subjects."""
        return self._open(source, _Asked(higher_is_better, unlabelled))

    def open_without_labels(self, source: Source) -> Input:
        """Features in which any labels are only an attribute, under the name that they had in the source."""
        data = self._open(source, _Asked(unlabelled=True, finds_subjects=False))
        if "subject" not in data.variables:
            return data
        variables = dict(data.variables)
        labels = variables.pop("subject")
        name = attribute(str(data.attributes.get(SUBJECTS_FROM, "subject")))
        return replace(data, variables={name: labels} | variables)

    def _open(self, source: Source, asked: _Asked) -> Input:
        if isinstance(source, str | os.PathLike):
            data = self._open_path(Location.of(source), asked)
        else:
            data = self._open_dataset(source, asked.unlabelled)
        if self._allow_missing_chunks:
            warn_if_no_chunk_may_be_missing(data.name, data.variables.values())
        return data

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
        data = with_split(data)
        searching = None if probes is None else self.open(probes, higher_is_better=higher_is_better)
        others = [self.open(other, higher_is_better=higher_is_better, unlabelled=True) for other in distractors]
        check_feature_names([data, *others, *([searching] if searching else [])])
        return join(data, others, searching) if searching or others else data

    def _open_path(self, location: Location, asked: _Asked) -> Input:
        unlabelled = asked.unlabelled
        if _is_store(location) and not _has_two_sides(location):
            return _read_store(location, allow_missing_chunks=self._allow_missing_chunks, unlabelled=unlabelled)
        if location.name.lower().endswith(".npz") and location.stamp():
            with ExitStack() as download:
                path = download.enter_context(location.on_disk())
                if _is_native_npz(path):
                    self.push(download.pop_all())
                    return replace(open_npz(path, unlabelled=unlabelled), name=location.url)
        return self._imported(location, asked)  # It downloads a remote file for itself.

    def _open_dataset(self, source: Source, unlabelled: bool) -> Input:
        from riskscale.inputs.dataset import as_dataset, computed_once, open_dataset  # xarray is slow to import.

        dataset = as_dataset(source, unlabelled=unlabelled)
        if not self._read_large:
            return open_dataset(dataset, read_large=False, unlabelled=unlabelled)
        return computed_once(dataset, self._folder_for_copy(), self._workers, self._scheduler, unlabelled=unlabelled)

    def _imported(self, source: Location, asked: _Asked) -> Input:
        # Only now, since most inputs need none of the readers.
        from riskscale.importing.importer import convert_for_job
        from riskscale.importing.rows import Wanted

        store = self._folder_for_copy()
        options = ImportOptions(
            source.url,
            store.url,
            higher_is_better=asked.higher_is_better,
            unlabelled=asked.unlabelled,
            workers=self._workers,
            scheduler=self._scheduler,
        )
        try:
            notes = convert_for_job(options, Wanted(asked.finds_subjects, self._attributes), self._scratch)
        except ImportOptionError as error:
            raise error.adding("(Those are options of 'riskscale import'.)") from None
        except TakenOverError:  # No other run writes to this copy, but one that publishes clears it away.
            raise FileNotFoundError(f"{store} was cleared by another run. Run the same command again.") from None
        data = _read_store(store, unlabelled=asked.unlabelled)
        return replace(data, name=source.url, fingerprint=_fingerprint(source), refingerprint=None, notes=notes)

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
    attributes = store.attributes
    if unlabelled and MARK not in attributes:  # An import has already decided each array's role.
        renamed = as_features(store.variables, location)
        for name, array in store.variables.items():
            if array is renamed.get("subject"):
                attributes = attributes | {SUBJECTS_FROM: name}
        store = OpenStore.of(renamed, store.attributes)
    return Input(str(location), store.variables, attributes, store.fingerprint(), store.fingerprint, unlabelled)


def _is_store(location: Location) -> bool:
    """Whether to open it as a Zarr store. A folder named x.zarr always is, so that lost metadata is reported."""
    is_named_zarr = location.name.lower().endswith(".zarr")
    if is_named_zarr and not location.can_list:  # A web server may answer for a folder with a page, as for a file.
        return True
    if location.stamp() or "*" in location.url:
        return False
    if is_named_zarr or not location.can_list:
        return True
    return is_zarr(location) or not (location.may_be_pattern or location.files())


def _has_two_sides(store: Location) -> bool:
    """Whether a local store has arrays such as ``query_f`` and ``gallery_f``, in place of our variables."""
    held = {path.name for path in Path(store.url).glob("*")} if store.is_local else set()
    sides = {found[0] for found in map(side_of, held - VARIABLES.keys()) if found}
    return len(sides) == 2 and not held & set(MAIN)


def _is_native_npz(path: Path) -> bool:
    """Whether an ``.npz`` uses riskscale's own variable names, and so needs no import."""
    arrays = npz_arrays(path)[0]
    has_ids = bool(arrays.keys() & {"subject", "probe_subject", "gallery_subject", "mated_scores"})
    if arrays.keys() & set(MAIN):
        return has_ids or not any(plain(name) in (*NAMES["subject"], *NAMES["probe_subject"]) for name in arrays)
    return has_ids and all(len(array.shape) < 2 for array in arrays.values())


def _fingerprint(location: Location) -> str:
    """A hash of the source's content if it is small and local, and otherwise of its files' sizes and times."""
    from riskscale.importing.kaldi import archives_of
    from riskscale.importing.parts import files_of, find_source

    if not location.is_local:
        listed = location.stamp() or sorted(location.files().items())
        return hashlib.sha256(repr(listed).encode()).hexdigest() if listed else find_source(location).digest
    source = Path(location.url)
    files = files_of(source)
    files += [archive for path in files for archive in archives_of(path)]
    openbr_mask = source.with_suffix(".mask")
    if openbr_mask.is_file():
        files = [*files, openbr_mask]
    digest = hashlib.sha256()
    small = sum(path.stat().st_size for path in files) <= _HASHED_BYTES
    for path in files:
        digest.update(os.fsencode(os.path.relpath(path, source)))
        digest.update(path.read_bytes() if small else str(Location(str(path)).stamp()).encode())
    return digest.hexdigest()
