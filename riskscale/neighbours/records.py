"""The gallery as blocks of records, and the steps that the tasks of its search save for each other.

    keys-BLOCK          each record's subject, and a hash by which next month's search knows it
    lists-ROUND-BLOCK   each record's best neighbours after a round
    fresh-BLOCK         in an update, the records that must be compared with every other
    ROUND-TASK          the neighbours that one task found

A task whose step is done is skipped, so the steps are also the checkpoint.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels, as_text_or_numbers
from riskscale.inputs.schema import Input
from riskscale.runtime.checkpoint import Parts, Step, copy_for_workers
from riskscale.runtime.tasks import run_all
from riskscale.scan.kernels.neighbours import NO_NEIGHBOUR, Lists
from riskscale.scan.plan import scanned_variables, tile_source
from riskscale.scan.sources.features import Features
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter
from riskscale.storage.variables import Variable
from riskscale.summary import ScanSettings

NEIGHBOURS = 16  # In each record's list, as it is published.
PLACES = 24  # The spare ones let an update remove records without searching again for everyone who lost a neighbour.
_MOST_RECORDS = 2**31 - 1  # The lists hold rows as int32.
_FEWEST_BLOCKS = 8  # Enough to keep a cluster busy.
_LEAST_BLOCK = 2048  # Records. A smaller product would not repay its task.
RoundName = int | str  # A round's number, or its name.


class Floor(NamedTuple):
    """How far each record's list is known to be complete: above ``score``, and at it up to the neighbour ``row``."""

    score: np.ndarray
    row: np.ndarray

    @classmethod
    def none(cls, records: int) -> "Floor":
        return cls(score=np.full(records, -np.inf), row=np.full(records, NO_NEIGHBOUR, np.int32))

    def raised_to_last_of(self, lists: Lists) -> "Floor":
        """A full list may have dropped any neighbour that ranks after its last."""
        last = Floor(score=lists.score[:, -1], row=lists.neighbour[:, -1])
        is_before = (last.score > self.score) | ((last.score == self.score) & (last.row < self.row))
        return Floor(score=np.where(is_before, last.score, self.score), row=np.where(is_before, last.row, self.row))


@dataclass(frozen=True)
class Records:
    source: Features
    columns: dict[str, StoredArray]  # "sample_id" and "subject", if the input has them, and any attributes.
    block: int  # Records in each block but the last.
    folder: Location

    def __len__(self) -> int:
        return self.source.samples.shape[0]

    @property
    def blocks(self) -> range:
        return range(math.ceil(len(self) / self.block))

    def rows(self, block: int) -> np.ndarray:
        first = block * self.block
        stop = min(first + self.block, len(self))
        return np.arange(first, stop, dtype=np.int32)

    def step(self, *name: object) -> Step:
        return Parts(self.folder).step(*name)

    def keys(self, block: int) -> dict[str, np.ndarray]:
        """What ``write_keys`` saved."""
        return self.step("keys", block).load()

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.source.vectors(self.source.samples, rows)

    def read(self, column: str, rows: np.ndarray) -> np.ndarray:
        """The rows may be in any order, and may repeat."""
        array = self.columns[column]
        if not len(rows):
            return np.empty(0, array.dtype)
        distinct_rows, position = np.unique(rows, return_inverse=True)
        return array.read(distinct_rows)[position]

    def ids(self, rows: np.ndarray) -> pa.Array:
        """A record without a ``sample_id`` goes by its row."""
        names = self.read("sample_id", rows) if "sample_id" in self.columns else rows
        return ids.as_text(names, "sample_id")

    def lists(self, round: RoundName, block: int) -> tuple[Lists, Floor]:
        saved = self.step("lists", round, block).load()
        lists = Lists(score=saved["score"], neighbour=saved["neighbour"], cutoff=saved["cutoff"])
        return lists, Floor(score=saved["floor"], row=saved["floor_row"])

    def save_lists(self, round: RoundName, block: int, lists: Lists, floor: Floor) -> None:
        self.step("lists", round, block).save({**lists._asdict(), "floor": floor.score, "floor_row": floor.row})

    def run(
        self, client: Client, stage: str, task: Callable[..., None], calls: Mapping[Step, tuple[object, ...]]
    ) -> int:
        """Run ``task(self, *call)`` for each step that is not yet done, and return how many were skipped."""
        undone = Parts(self.folder).undone(calls)
        run_all(client, stage, task, [(self, *call) for call in undone])
        return len(calls) - len(undone)


def records_of(
    data: Input, settings: ScanSettings, attributes: Iterable[str], scratch: Location, label: str
) -> Records:
    """An input that workers cannot read in pieces is first copied to scratch. ``label`` tells two searches apart."""
    count = data.sizes["sample"]
    if not 2 <= count <= _MOST_RECORDS:
        raise InputError(
            f"{data.name} has {count:,} record(s). A search for duplicates takes from 2 to {_MOST_RECORDS:,}."
        )
    for name in scanned_variables(data, settings):
        copy_for_workers(data.variables[name], scratch / name)
    columns = {
        name: _column_for_workers(name, data.variables[name], scratch / "columns")
        for name in ("sample_id", "subject", *attributes)
        if name in data.variables
    }
    pair_count = count * count // 2
    source = tile_source(data, settings, pair_count, scratch)
    assert isinstance(source, Features)
    block = _records_in_block(source, count)
    return Records(source, columns, block, folder=scratch / f"{label}-{block}")


def _column_for_workers(name: str, column: Variable, folder: Location) -> StoredArray:
    """The column where it is stored, or else a copy. Every run writes that anew, since its type needs its values."""
    if isinstance(column, StoredArray):
        return column
    safe_name = hashlib.sha256(repr(name).encode()).hexdigest()[:16]  # The user's name for it may hold a slash.
    writer = StoreWriter(folder, "input")
    writer.put(safe_name, ("sample",), as_text_or_numbers(column.whole(), name))
    return writer.arrays[safe_name]


def _records_in_block(source: Features, count: int) -> int:
    """Enough blocks to keep a cluster busy, each small enough to multiply in memory."""
    pairs_in_task = dask.config.get("riskscale.task-comparisons", None)
    if pairs_in_task:
        return math.isqrt(pairs_in_task)
    wanted = max(_LEAST_BLOCK, math.ceil(count / _FEWEST_BLOCKS))
    return min(wanted, source.block_probes)


def hash_records(client: Client, records: Records) -> None:
    """``write_keys``, for every block."""
    calls = {records.step("keys", block): (block,) for block in records.blocks}
    records.run(client, "Reading", write_keys, calls)


def write_keys(records: Records, block: int) -> None:
    """Save each record's ``length``, and hashes of its ``subject``, its vector (``content``) and its id (``name``).

    Its ``key`` joins the three hashes, and so changes if anything about the record does.
    """
    rows = records.rows(block)
    vectors = records.vectors(rows)
    content = _hash_of_vectors(vectors)
    name = ids.hashes(records.ids(rows), seed=1)
    subject = ids.mix(rows.astype(np.uint64))  # A record without a label is a subject of its own.
    key = content
    if "subject" in records.columns:
        labels = ids.as_subjects(as_labels(records.read("subject", rows)), "subject")
        label_hashes = ids.hashes(labels, seed=0)
        is_unlabelled = np.asarray(pc.equal(labels, ""))
        subject = np.where(is_unlabelled, subject, label_hashes)
        key = ids.mix(key + label_hashes)
    if "sample_id" in records.columns:  # A row number would not do: it changes with the rows before.
        key = ids.mix(key + name)
    length = records.source.lengths(vectors)
    records.step("keys", block).save(
        {"subject": subject, "key": key, "content": content, "name": name, "length": length}
    )


def _hash_of_vectors(vectors: np.ndarray) -> np.ndarray:
    """mix(Σ wordⱼ × multiplierⱼ mod 2⁶⁴), over each vector's 32-bit words. An odd multiplier loses no bit of a word."""
    words = vectors.view(np.uint32)
    word_numbers = np.arange(1, words.shape[1] + 1, dtype=np.uint64)
    odd_multipliers = ids.mix(word_numbers) | 1
    return ids.mix(np.einsum("ij,j->i", words, odd_multipliers))


def gathered(records: Records, name: str) -> np.ndarray:
    """One of the keys of every record. Only a worker may ask for this."""
    return np.concatenate([records.keys(block)[name] for block in records.blocks])


def distinct_keys(records: Records) -> np.ndarray:
    """By which next month's search knows each record. Only a worker may ask for this.

    It takes a sort of them all, so the first task to ask saves them for the others.
    """
    step = records.step("distinct-keys")
    if not step.is_done:
        step.save({"keys": made_distinct(gathered(records, "key"))}, compress=False)  # Hashes do not shrink.
    return step.load()["keys"]


def made_distinct(keys: np.ndarray) -> np.ndarray:
    """Make equal keys differ, so that the second copy of a record matches the second copy of last month."""
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    first_with_key = np.searchsorted(sorted_keys, sorted_keys)
    earlier_copies = np.empty(len(keys), np.uint64)
    earlier_copies[order] = np.arange(len(keys)) - first_with_key
    return ids.mix(keys + earlier_copies)
