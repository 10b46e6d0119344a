"""Who is who in an audit with distractors: the pilot's people, and the distractors under their own ids."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.inputs import ids
from riskscale.inputs.joined import JoinedInput
from riskscale.inputs.schema import RowReader, by_rows, is_portable
from riskscale.review.ledger import Record, Spelling
from riskscale.runtime.checkpoint import copy_for_workers
from riskscale.runtime.pieces import Piece, Site, column, load, numbers
from riskscale.scan.gallery import Gallery, shared_values, tester_starts
from riskscale.scan.lookup import ids_at, rows_with
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location

_KEY_BYTES = 8
_HASHED_BY_A_TASK = 256  # Records. Each may lie in a chunk of its own.


@dataclass(frozen=True)
class PilotCatalogue:
    """A ``Catalogue`` whose pairs are of a person of the pilot and a distractor. Each stands as its first sample."""

    data: JoinedInput
    site: Site
    scratch: Location  # For a copy of the samples, if the workers cannot read them where they are.
    ids_may_shift = False  # They may, but to follow a record by its key would mean reading every vector once more.

    def named(self, typed: list[str]) -> list[Spelling]:
        """A subject goes by its label, and by the id of any of its samples."""
        wanted = ids.text_array(typed)
        matches = [rows_with(wanted, names, self.site, loosely=True) for names in (self.data.names, self.data.aliases)]
        rows = np.concatenate([found.rows for found in matches])
        texts = [text for found in matches for text in found.ids.to_pylist()]
        first_rows = self._first_rows_of_subjects(rows)
        records = self.at(first_rows)
        return [Spelling(text, record) for text, record in zip(texts, records, strict=True) if text]

    def with_keys(self, keys: list[str]) -> list[Record]:
        return []

    def can_pair(self, first: Record, second: Record) -> bool:
        return first.row not in self.data.distractor_rows and second.row in self.data.distractor_rows

    def subjects(self, records: Sequence[Record]) -> list[str]:
        rows = np.array([record.row for record in records], np.int64)
        return ids_at(self._subjects, rows).to_pylist()

    def first_rows_of_people(self, people: pa.Array) -> np.ndarray:
        pilot_rows = [rows for rows in self.data.rows_of_parts if rows.start not in self.data.distractor_rows]
        rows, subjects = rows_with(people, self._subjects, self.site, within=pilot_rows)
        return rows[pc.index_in(people, subjects).to_numpy()]

    def at(self, rows: np.ndarray) -> list[Record]:
        if not len(rows):
            return []
        distinct_rows, position = np.unique(rows, return_inverse=True)
        names = ids_at(self.data.names, distinct_rows).to_pylist()
        samples = self._stored_samples()
        batches = [slice(start, start + _HASHED_BY_A_TASK) for start in range(0, len(names), _HASHED_BY_A_TASK)]
        keys = self.site.run(_keys, [(samples, distinct_rows[batch], names[batch]) for batch in batches])
        records = list(map(Record, distinct_rows.tolist(), names, (key for batch in keys for key in batch)))
        return [records[place] for place in position]

    @property
    def _subjects(self) -> RowReader:
        return by_rows(self.data.variables["subject"])

    def _stored_samples(self) -> StoredArray:
        samples = self.data.variables[self.data.main]
        copy_for_workers(samples, self.scratch / self.data.main)
        return samples.planned(self.scratch / self.data.main)

    def _first_rows_of_subjects(self, rows: np.ndarray) -> np.ndarray:
        """A label that is in the pilot and among the distractors has a first row in each."""
        subjects = ids_at(self._subjects, rows)
        all_rows, their_subjects = rows_with(subjects, self._subjects, self.site)
        first_row: dict[tuple[str, bool], int] = {}
        for row, subject in zip(all_rows.tolist(), their_subjects.to_pylist(), strict=True):
            first_row.setdefault((subject, row in self.data.distractor_rows), row)
        sides = [row in self.data.distractor_rows for row in rows.tolist()]
        return np.array([first_row[key] for key in zip(subjects.to_pylist(), sides, strict=True)], np.int64)


def _keys(samples: StoredArray, rows: np.ndarray, names: list[str]) -> list[str]:
    """Of each record's name and vector. In float32, so that an export in another type gives the same."""
    with np.errstate(over="ignore"):
        vectors = samples.read(rows).astype(np.float32)
    return [
        hashlib.blake2b(name.encode() + vector.tobytes(), digest_size=_KEY_BYTES).hexdigest()
        for name, vector in zip(names, vectors, strict=True)
    ]


def distractor_testers(data: JoinedInput, gallery: Gallery) -> range:
    """Testers are numbered by their first rows, so those of the distractors lie together."""
    first, stop = np.sum(gallery.each(_testers_before, data.distractor_rows), axis=0).tolist()
    return range(first, stop)


def _testers_before(piece: Piece, rows: range) -> np.ndarray:
    return np.searchsorted(numbers(_first_templates(load(piece)), "row"), [rows.start, rows.stop])


def _first_templates(templates: pa.Table) -> pa.Table:
    return templates.take(tester_starts(numbers(templates, "tester"))[:-1])


def first_rows(gallery: Gallery, testers: np.ndarray) -> np.ndarray:
    firsts = _first_templates(gallery.whole_testers(tester=testers.astype(np.int64)))
    return numbers(firsts, "row")[np.searchsorted(numbers(firsts, "tester"), testers)]


class Listed(NamedTuple):
    """The testers in a summary's ``tester_id``."""

    tester: np.ndarray  # Their numbers.
    shown: np.ndarray  # What each is called in the output.


def listed_testers(data: JoinedInput, gallery: Gallery, subjects: np.ndarray, of_probes: pa.Array) -> Listed:
    """A distractor is shown by its own id. If another has that name too, its row is added: ``7 (distractor 12)``."""
    wanted = ids.as_text(subjects, "tester")
    by_piece = gallery.each(_with_names, gallery.shared(wanted), data.names, here=not is_portable(data.names))
    found = pa.concat_tables(by_piece).combine_chunks()
    found = found.take(ids.find(wanted, column(found, "subject")))
    names = column(found, "name")
    is_unique = ids.count(names, among=pa.concat_arrays([names, pc.unique(of_probes)])) == 1
    has_own_id = np.asarray(pc.not_equal(names, wanted))
    shown = subjects.copy()
    shown[has_own_id] = ids.to_numpy(names.filter(has_own_id))
    needs_row = has_own_id & ~is_unique
    shown[needs_row] += " (" + subjects[needs_row] + ")"
    return Listed(tester=numbers(found, "tester"), shown=shown)


def _with_names(piece: Piece, wanted: Piece, names: RowReader) -> pa.Table:
    firsts = _first_templates(load(piece))
    firsts = firsts.filter(pc.is_in(firsts["subject"], shared_values(wanted)))
    subject = column(firsts, "subject")
    # Only a distractor without a label has a name that may differ from its subject.
    has_own_id = pc.starts_with(subject, "distractor ")
    own_ids = ids_at(names, numbers(firsts, "row")[np.asarray(has_own_id)])
    name = pc.replace_with_mask(subject, has_own_id, own_ids)
    return pa.table({"subject": subject, "tester": firsts["tester"], "name": name})
