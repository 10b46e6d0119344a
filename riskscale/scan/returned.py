"""Find each probe's mate in the list that the user's own index returned for it.

The lists name the gallery by sample ids, by row numbers or by labels. Integers could be any of those, so each reading
is tried. A wrong one finds a mate only by chance.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError, Notice
from riskscale.importing.returned import ReturnedLists
from riskscale.inputs import ids
from riskscale.inputs.joined import JoinedInput, as_labels, parts_of
from riskscale.inputs.schema import Input, RowReader, by_rows
from riskscale.runtime.pieces import Site
from riskscale.scan.index import Index
from riskscale.scan.lookup import ids_at, row_numbers, rows_with
from riskscale.summary import NOT_RETURNED

log = logging.getLogger("riskscale")
_MOST_UNKNOWN = 0.1  # Of the candidates, or of the mated probes. More than that is a mismatch, and not a stale index.
_LEAST_ENDING = 10  # Lists that end with their mate. Fewer than this cannot show that the order is reversed.
_FIT_BY_LUCK = 10  # A wrong reading may fit better than another wrong one by this much.

# In place of a tester's number.
_UNKNOWN = ids.ABSENT
_LEFT_OUT = -2  # A sample of the input that the audit does not enrol.
_AMBIGUOUS = -3
_NO_ROW = -1
_BY_IDS = "sample ids"


class Places(NamedTuple):
    place: np.ndarray  # For each probe, how many other subjects its list has before its mate, or NOT_RETURNED.
    list_length: int  # The most subjects in any list.
    notices: tuple[Notice, ...]


class _Reading(NamedTuple):
    """What the lists' distinct ids stand for."""

    name: str
    tester: np.ndarray
    row: np.ndarray


class _Side(NamedTuple):
    """The probes' part of the input, or the gallery's."""

    rows: range
    ids: RowReader | None  # For every row of the input. It gives "" in a file that has none.
    rows_without_ids: list[range]


def mate_places(lists: ReturnedLists, data: Input, samples: Index, index: Index, site: Site) -> Places:
    """``samples`` is the index before any averaging, and ``index`` is that of the scan."""
    probe_rows = index.probes.rows if index.input_rows is None else index.input_rows
    probe_of_list = _probes_of_lists(lists, _side(data, "probe"), probe_rows, site)
    about_missing = list(_about_missing_lists(lists, index, probe_of_list))
    entries = _Entries(lists, probe_of_list, samples, np.searchsorted(samples.probes.rows, probe_rows))
    reading = _best_reading(entries, data, site)
    place, length = entries.places(reading)
    _check_order(lists, place, length)
    log.info("%s: %s lists, which name the gallery by %s.", lists.name, f"{lists.lists:,}", reading.name)
    return Places(place, max(1, int(length.max())), (*about_missing, *_about_entries(entries, reading)))


def _side(data: Input, side: str) -> _Side:
    if not isinstance(data, JoinedInput):
        dimension = "sample" if data.kind == "features" else side
        rows = range(data.sizes[dimension])
        own_ids = data.variables.get(f"{dimension}_id")
        return _Side(rows, by_rows(own_ids), []) if own_ids else _Side(rows, None, [rows])
    files = list(zip(parts_of(data), data.rows_of_parts, strict=True))
    if side == "probe":
        files = files[-1:] if data.probes else files[:1]
    elif data.probes:
        files = files[:-1]
    without_ids = [rows for file, rows in files if "sample_id" not in file.variables]
    own_ids = data.joined_labels(["sample_id"] * len(data.parts), as_labels)
    rows = range(files[0][1].start, files[-1][1].stop)
    return _Side(rows, own_ids if len(without_ids) < len(files) else None, without_ids)


def _matches(wanted: pa.Array, side: _Side, site: Site) -> tuple[np.ndarray, np.ndarray]:
    """Positions among the wanted ids, and a row that has each. An id that no row has is then looked for loosely."""
    if side.ids is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    rows, found = rows_with(wanted, side.ids, site, within=[side.rows])
    positions = ids.find(found, wanted)
    lacking = np.setdiff1d(np.arange(len(wanted)), positions)
    loose_rows, loose_found = rows_with(wanted.take(lacking), side.ids, site, within=[side.rows], loosely=True)
    among_lacking = pc.index_in(ids.loose(loose_found), ids.loose(wanted.take(lacking))).to_numpy()
    return np.concatenate([positions, lacking[among_lacking]]), np.concatenate([rows, loose_rows])


def _probes_of_lists(lists: ReturnedLists, side: _Side, probe_rows: np.ndarray, site: Site) -> np.ndarray:
    """For each list, its probe's position, or ``ids.ABSENT`` if its sample is not searched in the audit."""
    if lists.probe_ids is None:
        if lists.lists == len(probe_rows):
            return np.arange(lists.lists)
        if lists.lists == len(side.rows):
            return _positions(np.array(side.rows), probe_rows)
        raise InputError(
            f"There are {lists.lists:,} rows in {lists.name}, and the audit has {len(probe_rows):,} probes. Give it a "
            "row for each, in their order, or a table that names the probes."
        )

    list_of_match, rows = _matches(lists.probe_ids, side, site)
    if not len(rows):
        numbers_in_file = row_numbers(lists.probe_ids, len(side.rows))
        list_of_match = np.flatnonzero(numbers_in_file != ids.ABSENT)
        rows = side.rows.start + numbers_in_file[list_of_match]
    unknown = np.setdiff1d(np.arange(lists.lists), list_of_match)
    if len(unknown):
        kind = "their row numbers, from 0" if side.ids is None else "their sample ids"
        raise InputError(
            f"{len(unknown):,} probes in {lists.name}, such as {lists.probe_ids[unknown[0]].as_py()!r}, are not in the "
            f"audit. Name the probes by {kind}."
        )
    probe = _positions(rows, probe_rows)
    is_probe = probe != ids.ABSENT
    for matched in (list_of_match[is_probe], probe[is_probe]):
        if len(np.unique(matched)) < len(matched):
            raise InputError(f"The ids in {lists.name} do not tell the probes apart. Give each probe an id of its own.")
    probe_of_list = np.full(lists.lists, ids.ABSENT)
    probe_of_list[list_of_match[is_probe]] = probe[is_probe]
    return probe_of_list


def _positions(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    return pc.index_in(pa.array(rows, pa.int64()), pa.array(among, pa.int64())).fill_null(ids.ABSENT).to_numpy()


def _about_missing_lists(lists: ReturnedLists, index: Index, probe_of_list: np.ndarray) -> Iterator[Notice]:
    mated = np.flatnonzero(index.probes.is_mated)
    missing = len(np.setdiff1d(mated, probe_of_list))
    cause = f"{missing:,} of the {len(mated):,} mated probes have no list in {lists.name}"
    if missing > _MOST_UNKNOWN * len(mated):
        raise InputError(
            f"{cause}. Search with every probe, and name each by its sample id or else by its row in its file. If a "
            "search returned nothing, give it a row with no candidate."
        )
    if missing:
        without_path = f"{missing:,} mated probes have no list from the index, and count as misses."
        yield Notice("missing-lists", f"{cause}, and count as misses.", without_ids=without_path)
    if unused := int(np.count_nonzero(probe_of_list == ids.ABSENT)):
        yield Notice("unused-input", f"{unused:,} lists of --returned are of samples that the audit does not search.")


@dataclass(frozen=True)
class _Entries:
    """The candidates in the lists of the audit's probes."""

    lists: ReturnedLists
    probe_of_list: np.ndarray
    samples: Index
    sample_of_probe: np.ndarray  # Its position among the probes of ``samples``.

    @cached_property
    def _is_of_probe(self) -> np.ndarray:
        return self.probe_of_list[self.lists.list_of_entry] != ids.ABSENT

    @cached_property
    def probe(self) -> np.ndarray:
        return self.probe_of_list[self.lists.list_of_entry[self._is_of_probe]].astype(np.int64)

    @cached_property
    def id(self) -> np.ndarray:
        return self.lists.id_of_entry[self._is_of_probe]

    def places(self, reading: _Reading) -> tuple[np.ndarray, np.ndarray]:
        """For each probe, the place of its mate, and how many subjects its list has. Each counts once, at its best."""
        tester = reading.tester[self.id]
        mate = self.samples.numbered_probes().mate[self.sample_of_probe][self.probe]
        is_mate = (tester == mate) & (tester >= 0)
        takes_part = tester != _LEFT_OUT
        takes_part[is_mate] = self._may_meet(self.probe[is_mate], self.id[is_mate], reading)

        # An id that is not known is a subject of its own.
        subject = np.where(tester >= 0, tester, len(self.samples.gallery) + self.id.astype(np.int64))
        kept = np.flatnonzero(takes_part)
        _, first_of_subject = np.unique(ids.pair_codes(self.probe[kept], subject[kept]), return_index=True)
        kept = np.sort(kept[first_of_subject])

        probe = self.probe[kept]
        _, start_of_list, list_number = np.unique(probe, return_index=True, return_inverse=True)
        place_in_list = np.arange(len(kept)) - start_of_list[list_number]
        place = np.full(len(self.sample_of_probe), NOT_RETURNED, np.int32)
        place[probe[is_mate[kept]]] = place_in_list[is_mate[kept]]
        return place, np.bincount(probe, minlength=len(place))

    def _may_meet(self, probe: np.ndarray, mate_id: np.ndarray, reading: _Reading) -> np.ndarray:
        """As in the scan, a probe does not meet itself, or a template that --ignore-same rules out.

        A record that is no template of the audit is the probe itself if it has the probe's id.
        """
        sample = self.sample_of_probe[probe]
        probes, testers = self.samples.kept_apart()
        template = _positions(reading.row[mate_id], testers.rows)
        differs = probes.sample[sample] != testers.sample[template]
        differs_in_all = differs.all(axis=1) if differs.ndim > 1 else differs
        has_other_id = np.ones(len(probe), bool)
        if self.samples.probe_id is not None and reading.name == _BY_IDS:
            own_ids = self.samples.probe_id.take(sample)
            has_other_id = np.asarray(pc.not_equal(own_ids, self.lists.gallery_ids.take(mate_id)))
        return np.where(template == ids.ABSENT, has_other_id, differs_in_all)

    def count(self, reading: _Reading, kind: int) -> int:
        return int(np.count_nonzero(reading.tester[self.id] == kind))

    def example(self, reading: _Reading, kind: int) -> str:
        first_entry = np.argmax(reading.tester[self.id] == kind)
        return repr(self.lists.gallery_ids[self.id[first_entry]].as_py())

    def fit(self, reading: _Reading) -> float:
        """A point for each list that holds its mate and another if it heads it, times the share of known candidates.

        Two readings may agree on the pilot, and so on every mate, while only one knows the distractors.
        """
        place, _ = self.places(reading)
        points = np.count_nonzero(place != NOT_RETURNED) + np.count_nonzero(place == 0)
        known_share = 1 - self.count(reading, _UNKNOWN) / max(1, len(self.id))
        return float(points * known_share)


def _best_reading(entries: _Entries, data: Input, site: Site) -> _Reading:
    lists = entries.lists
    side = _side(data, "gallery")
    enrolled = _Enrolled(data, entries.samples)
    typed_rows = row_numbers(lists.gallery_ids, len(side.rows) + 1)
    numberings = {"row numbers": side.rows}
    if isinstance(data, JoinedInput) and data.distractors:  # The index may hold the live gallery alone.
        numberings["the distractors' row numbers"] = data.distractor_rows
    readings = [_by_rows(name, typed_rows, rows, enrolled) for name, rows in numberings.items()]
    by_label = entries.samples.gallery.testers_with("subject", lists.gallery_ids)
    readings.append(_Reading("its labels", by_label, np.full(len(typed_rows), _NO_ROW)))
    if side.ids is not None:
        readings.insert(0, _by_ids(lists.gallery_ids, typed_rows, side, enrolled, site))
    fits = [entries.fit(reading) for reading in readings]
    best = readings[int(np.argmax(fits))]

    may_count_from_one = (typed_rows > 0).all()
    from_one = (_by_rows(name, typed_rows - 1, rows, enrolled) for name, rows in numberings.items())
    if may_count_from_one and max(map(entries.fit, from_one)) > max(fits) + _FIT_BY_LUCK:
        raise InputError(f"The rows in {lists.name} seem to be numbered from 1. Number them from 0, or use sample ids.")
    if entries.count(best, _AMBIGUOUS):
        raise InputError(
            f"The id {entries.example(best, _AMBIGUOUS)} in {lists.name} is that of several enrolled subjects. Give "
            "each sample an id of its own. If one record is in the pilot and among the distractors, give it its label."
        )
    unknown = entries.count(best, _UNKNOWN)
    if unknown > _MOST_UNKNOWN * len(entries.id):
        raise InputError(
            f"{unknown:,} of the {len(entries.id):,} candidates in {lists.name}, such as "
            f"{entries.example(best, _UNKNOWN)}, are not in the gallery. Audit all that the index holds, with "
            "--distractors if need be, and name the candidates by sample id or else by row."
        )
    return best


@dataclass(frozen=True)
class _Enrolled:
    data: Input
    samples: Index

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The tester of each row. A distractor that was left out for its label stands for the subject of that label."""
        gallery = self.samples.gallery
        tester = gallery.testers_with("row", rows)
        has_label = np.isin(rows, self.samples.own_people.by_label)
        if has_label.any():
            labels = ids_at(by_rows(self.data.variables["subject"]), rows[has_label])
            tester[has_label] = gallery.testers_with("subject", labels)
        return np.where(tester == ids.ABSENT, _LEFT_OUT, tester)


def _by_rows(name: str, typed_rows: np.ndarray, among: range, enrolled: _Enrolled) -> _Reading:
    is_known = (typed_rows != ids.ABSENT) & (typed_rows < len(among))
    rows = np.where(is_known, among.start + typed_rows, _NO_ROW)
    tester = np.full(len(rows), _UNKNOWN)
    tester[is_known] = enrolled.at(rows[is_known])
    return _Reading(name, tester, rows)


def _by_ids(wanted: pa.Array, typed_rows: np.ndarray, side: _Side, enrolled: _Enrolled, site: Site) -> _Reading:
    """In a file that has no ids, a sample goes by its row, unless some sample has that number for its id."""
    positions, rows = _matches(wanted, side, site)
    is_no_id = ~np.isin(np.arange(len(wanted)), positions)
    for span in side.rows_without_ids:
        numbered = np.flatnonzero(is_no_id & (span.start <= typed_rows) & (typed_rows < span.stop))
        positions = np.concatenate([positions, numbered])
        rows = np.concatenate([rows, typed_rows[numbered]])
    tester = np.full(len(wanted), _UNKNOWN)
    tester[positions] = _LEFT_OUT

    tester_of_match = enrolled.at(rows)
    kept = np.flatnonzero(tester_of_match != _LEFT_OUT)
    named, first_match = np.unique(positions[kept], return_index=True)
    tester[named] = tester_of_match[kept[first_match]]
    is_another_tester = tester[positions[kept]] != tester_of_match[kept]
    tester[positions[kept[is_another_tester]]] = _AMBIGUOUS
    row = np.full(len(wanted), _NO_ROW)
    row[named] = rows[kept[first_match]]
    return _Reading(_BY_IDS, tester, row)


def _check_order(lists: ReturnedLists, place: np.ndarray, length: np.ndarray) -> None:
    if (place == NOT_RETURNED).all():
        raise InputError(
            f"No list in {lists.name} holds its probe's mate. Check that the lists are of these probes, in their "
            "order, and that they name the gallery by sample id or else by row."
        )
    has_several = length > 1
    heading = int(np.count_nonzero(has_several & (place == 0)))
    ending = np.count_nonzero(has_several & (place == length - 1))
    if ending >= max(_LEAST_ENDING, 2 * heading):
        raise InputError(
            f"In {lists.name}, {ending:,} lists end with the mate and {heading:,} begin with it, so they seem to be "
            "worst first. Put the best first, or call the column of scores 'distance' or 'similarity'."
        )


def _about_entries(entries: _Entries, reading: _Reading) -> Iterator[Notice]:
    if unknown := entries.count(reading, _UNKNOWN):
        message = (
            f"{unknown:,} candidates of --returned are not in the gallery, and count as other people. The index may "
            "hold records that have since been removed."
        )
        yield Notice("unknown-candidates", f"{message} One is {entries.example(reading, _UNKNOWN)}.", message)
    if left_out := entries.count(reading, _LEFT_OUT):
        message = (
            f"{left_out:,} candidates of --returned are samples that the audit does not enrol, and are passed over."
        )
        yield Notice("unused-input", message)
