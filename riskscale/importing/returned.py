"""Read what a search returned for each probe: a table with a row for each candidate, or an array as faiss gives it."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.layout import open_table
from riskscale.importing.tables import numbers_of, words_of
from riskscale.inputs import ids, names
from riskscale.inputs.schema import MAX_CANDIDATES
from riskscale.options.accepted import Lists
from riskscale.options.data import FileOptions
from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
_PADDING = -1
_RANK_NAMES = ("rank", "ranks", "position", "place")
_LAYOUT = "It must have the columns probe, gallery, and rank or score; or be an array of integers in a .npy file."


@dataclass(frozen=True)
class ReturnedLists:
    """An entry for each candidate, list after list, the best first."""

    name: str
    lists: int
    probe_ids: pa.Array | None  # One for each list. An array has none: its rows are in the order of the probes.
    list_of_entry: np.ndarray
    gallery_ids: pa.Array  # The distinct ones.
    id_of_entry: np.ndarray  # A position among those.

    def digest(self) -> str:
        digest = hashlib.sha256(str(self.lists).encode())
        if self.probe_ids is not None:
            digest.update(ids.hashes(self.probe_ids, seed=0).data)
        digest.update(self.list_of_entry.astype(np.int64).data)
        digest.update(ids.hashes(self.gallery_ids, seed=0)[self.id_of_entry].data)
        return digest.hexdigest()


class _Columns(NamedTuple):
    probe: int
    gallery: int
    order: int  # The rank, or else the score.


def read_lists(source: Lists, higher_is_better: bool) -> ReturnedLists:
    """``higher_is_better`` is the audit's direction, for scores whose name and order say nothing of their own."""
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        with location.on_disk() as path:
            try:
                return _read_file(path, location.url, higher_is_better)
            except ImportOptionError as error:
                raise error.adding(
                    "(Those are options of 'riskscale import'. Save the lists as CSV in UTF-8.)"
                ) from None
    if hasattr(source, "columns"):
        return _read_frame(source, higher_is_better)
    return _from_array(np.asarray(source), "the array")


def _read_file(path: Path, name: str, higher_is_better: bool) -> ReturnedLists:
    if is_container(path):
        return _read_container(path, name)
    if path.is_dir():
        raise InputError(f"{name} is a folder. Put the lists in one file.")
    table = open_table(path, FileOptions())
    for note in table.notes:
        log.info("%s", note)
    columns = _columns(table.header, name)
    probes, gallery, order = [ids.text_array([])], [ids.text_array([])], [np.empty(0)]
    rows = 0
    for batch in table.batches([columns.probe, columns.gallery], [columns.order]):
        rows += batch.rows
        _check_size(rows, name)
        probes.append(_decoded(batch.ids(columns.probe)))
        gallery.append(_decoded(batch.text[columns.gallery]))
        order.append(batch.numbers[columns.order])
    rows_of_table = _Table(pa.concat_arrays(probes), pa.concat_arrays(gallery), np.concatenate(order))
    return _from_table(rows_of_table, table.header[columns.order], name, higher_is_better)


def _read_container(path: Path, name: str) -> ReturnedLists:
    """The scores may be saved beside the ids, as faiss returns both."""
    with open_container(path) as arrays:
        matrices = [array for array in arrays.values() if len(array.shape) == 2 and array.can_decode]
        for matrix in matrices:
            _check_size(matrix.shape[0] * matrix.shape[1], name)
        of_integers = [values for matrix in matrices if (values := matrix.whole()).dtype.kind in "iu"]
    if len(of_integers) != 1:
        raise InputError(f"{name} has {len(of_integers)} matrices of integers. Save one, with a row for each probe.")
    return _from_array(of_integers[0], name)


def _read_frame(frame: Lists, higher_is_better: bool) -> ReturnedLists:
    name = "the table"
    try:
        table = pa.table(frame).combine_chunks()
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"A column of {name} mixes kinds of value ({error}). Use integers or text alone.") from None
    _check_size(len(table), name)
    columns = _columns(table.column_names, name)
    probe, gallery, order = (table.column(position).combine_chunks() for position in columns)
    if not (pa.types.is_integer(order.type) or pa.types.is_floating(order.type)):
        raise InputError(f"The column {table.column_names[columns.order]!r} of {name} must hold numbers. Convert it.")
    rows = _Table(_decoded(words_of(probe)), _decoded(words_of(gallery)), numbers_of(order, str))
    return _from_table(rows, table.column_names[columns.order], name, higher_is_better)


def _decoded(words: pa.DictionaryArray) -> pa.Array:
    return words.dictionary_decode().cast(pa.large_string())


def _check_size(candidates: int, name: str) -> None:
    if candidates > MAX_CANDIDATES:
        raise InputError(f"There are over {MAX_CANDIDATES:,} candidates in {name}. Keep shorter lists.")


def _columns(header: Sequence[str], name: str) -> _Columns:
    def only_one(role: str, familiar: Sequence[str]) -> int | None:
        found = [column for column, heading in enumerate(header) if names.plain(heading) in familiar]
        with_own_name = [column for column in found if names.plain(header[column]) == role]
        if len(with_own_name or found) > 1:
            headings = names.listing([header[column] for column in found])
            raise InputError(f"In {name}, any of {headings} could be the {role}. Call just one of them {role!r}.")
        return next(iter(with_own_name or found), None)

    probe = only_one("probe", names.NAMES["probe"])
    gallery = only_one("gallery", names.NAMES["gallery"])
    order = only_one("rank", _RANK_NAMES)
    if order is None:
        order = only_one("score", names.NAMES["score"])
    if probe is None or gallery is None or order is None:
        has = f"has the columns {names.listing(header)}" if header else "has no header"
        raise InputError(f"The lists cannot be read: {name} {has}. {_LAYOUT}")
    return _Columns(probe, gallery, order)


def _from_array(values: np.ndarray, name: str) -> ReturnedLists:
    if values.ndim != 2 or values.dtype.kind not in "iu" or not values.size:
        raise InputError(
            f"The lists in {name} are of {values.dtype}, with the shape {values.shape}. Give the ids that were "
            "returned, and not their scores: integers, with a row for each probe."
        )
    _check_size(values.size, name)
    is_filled = values != np.array(_PADDING).astype(values.dtype)  # Unsigned, it is the greatest value.
    list_of_entry, _ = np.nonzero(is_filled)
    distinct, id_of_entry = np.unique(values[is_filled], return_inverse=True)
    return ReturnedLists(name, len(values), None, list_of_entry, ids.as_text(distinct, "gallery"), id_of_entry)


class _Table(NamedTuple):
    probe: pa.Array
    gallery: pa.Array
    order: np.ndarray


def _from_table(table: _Table, order_name: str, name: str, higher_is_better: bool) -> ReturnedLists:
    """A row whose candidate is empty or -1 says only that its probe was searched."""
    if not len(table.probe):
        raise InputError(f"There are no rows in {name}. Check the export.")
    list_of_row, probe_ids = ids.number(table.probe)
    is_filled = ~np.asarray(pc.is_in(table.gallery, ids.text_array(["", str(_PADDING), *ids.NULLS])))
    list_of_entry = list_of_row[is_filled]
    id_of_entry, gallery_ids = ids.number(table.gallery.filter(is_filled))
    order = table.order[is_filled]
    if np.isnan(order).any():
        probe = probe_ids[list_of_entry[np.isnan(order).argmax()]].as_py()
        raise InputError(f"In {name}, a candidate of the probe {probe!r} has no {order_name}. Fill it in.")
    _refuse_repeats(list_of_entry, id_of_entry, probe_ids, name)

    if _falls_down_the_lists(order_name, order, list_of_entry, higher_is_better):
        order = -order
    best_first = np.lexsort((order, list_of_entry))  # Ties stay in the order of the rows.
    return ReturnedLists(
        name, len(probe_ids), probe_ids, list_of_entry[best_first], gallery_ids, id_of_entry[best_first]
    )


def _refuse_repeats(list_of_entry: np.ndarray, id_of_entry: np.ndarray, probe_ids: pa.Array, name: str) -> None:
    codes, times = np.unique(ids.pair_codes(list_of_entry, id_of_entry), return_counts=True)
    if (times > 1).any():
        list_of_code, _ = ids.pairs_of(codes)
        probe = probe_ids[list_of_code[times.argmax()]].as_py()
        raise InputError(f"In {name}, the list of the probe {probe!r} has a candidate twice. Keep one search of each.")


def _falls_down_the_lists(order_name: str, order: np.ndarray, list_of_entry: np.ndarray, otherwise: bool) -> bool:
    """By the column's name or else, since lists are written best first, by the order of the rows.

    An index often gives distances where the audit has similarities, so the audit's direction is the last resort.
    """
    if names.plain(order_name) in _RANK_NAMES:
        return False
    by_name = names.direction_of(order_name)
    if by_name is not None:
        return by_name
    by_list = np.argsort(list_of_entry, kind="stable")
    is_same_list = np.diff(list_of_entry[by_list]) == 0
    ordered = order[by_list]
    ever_falls = bool((ordered[1:] < ordered[:-1])[is_same_list].any())
    ever_rises = bool((ordered[1:] > ordered[:-1])[is_same_list].any())
    return ever_falls if ever_falls != ever_rises else otherwise
