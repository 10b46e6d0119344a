"""The gallery as blocks of records, and the scratch files that the tasks of its search exchange.

    keys-BLOCK          each record's subject, and a hash by which next month's search knows it
    lists-ROUND-BLOCK   each record's best neighbours after a round
    fresh-BLOCK         in an update, the records that must be compared with every other
    ROUND-TASK          the neighbours that one task found

Each file is written whole, and a task whose file exists is skipped. So the files are also the checkpoint.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels, as_text_or_numbers
from riskscale.inputs.schema import Input
from riskscale.runtime.scratch import once
from riskscale.runtime.tasks import run_all
from riskscale.scan.kernels.neighbours import Lists
from riskscale.scan.kernels.vectors import norms
from riskscale.scan.plan import tile_source
from riskscale.scan.sources.embeddings import Embeddings
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter
from riskscale.summary import ScanSettings

NEIGHBOURS = 16
PLACES = 24  # The spare ones let an update remove records without searching again for everyone who lost a neighbour.


@dataclass(frozen=True)
class Records:
    source: Embeddings
    columns: dict[str, StoredArray]  # "sample_id" and "subject", if the input has them, and any attributes.
    block: int
    folder: Location

    def __len__(self) -> int:
        return self.source.samples.shape[0]

    @property
    def blocks(self) -> range:
        return range(-(-len(self) // self.block))

    def rows(self, block: int) -> np.ndarray:
        return np.arange(block * self.block, min((block + 1) * self.block, len(self)), dtype=np.int32)

    def file(self, *name: object) -> Location:
        return self.folder / "parts" / "-".join(map(str, name))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self.source.vectors(self.source.samples, rows)

    def read(self, column: str, rows: np.ndarray) -> np.ndarray:
        distinct, position = np.unique(rows, return_inverse=True)
        return self.columns[column].read(distinct)[position] if len(rows) else np.empty(0, self.columns[column].dtype)

    def ids(self, rows: np.ndarray) -> pa.Array:
        """A record without a ``sample_id`` goes by its row."""
        return ids.as_text(self.read("sample_id", rows) if "sample_id" in self.columns else rows, "sample_id")

    def lists(self, round: object, block: int) -> tuple[Lists, np.ndarray]:
        """With each record's floor: its list is known to be complete only above that score."""
        saved = self.file("lists", round, block).load_arrays()
        return Lists(*(saved[name] for name in Lists._fields)), saved["floor"]

    def save_lists(self, round: object, block: int, lists: Lists, floor: np.ndarray) -> None:
        self.file("lists", round, block).save_arrays({**lists._asdict(), "floor": floor})

    def run(
        self, client: Client, stage: str, task: Callable[..., Any], calls: Mapping[Location, tuple[Any, ...]]
    ) -> int:
        """Run each call whose file is not yet written, and return how many were skipped."""
        done = (self.folder / "parts").files()
        left = [(self, *call) for file, call in calls.items() if file.name not in done]
        run_all(client, stage, task, left)
        return len(calls) - len(left)


def records_of(
    data: Input, settings: ScanSettings, attributes: Iterable[str], scratch: Location, label: str
) -> Records:
    """An input that workers cannot read in pieces is first copied to scratch. ``label`` tells two searches apart."""
    count, columns = data.sizes["sample"], {}
    if not 2 <= count < 2**31:
        raise InputError(f"{data.name} has {count:,} record(s). A search for duplicates takes from 2 to {2**31 - 1:,}.")
    once(scratch / f"{data.main}.done", partial(data.variables[data.main].share, scratch / data.main))
    for number, name in enumerate(name for name in ("sample_id", "subject", *attributes) if name in data.variables):
        if not isinstance(column := data.variables[name], StoredArray):
            values, writer = column.whole(), StoreWriter(scratch / f"columns-{uuid4().hex}", "input")
            writer.put(str(number), ("sample",), as_text_or_numbers(values, name))
            column = writer.arrays[str(number)]
        columns[name] = column
    source = tile_source(data, settings, count * count // 2, scratch)
    assert isinstance(source, Embeddings)
    # Enough blocks to keep a cluster busy, each small enough to multiply in memory.
    block = min(source.block_probes, max(2048, -(-count // 8)))
    block = math.isqrt(dask.config.get("riskscale.task-comparisons", None) or block**2)
    return Records(source, columns, block, scratch / f"{label}-{block}")


def write_keys(records: Records, block: int) -> None:
    vectors = records.vectors(rows := records.rows(block))
    subject, words = ids.mix(rows.astype(np.uint64)), vectors.view(np.uint32)
    key = content = ids.mix(np.einsum("ij,j->i", words, ids.mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | 1))
    if "subject" in records.columns:
        labels = ids.as_text(as_labels(records.read("subject", rows)), "subject")
        hashed = ids.hashes(labels, 0)
        subject, key = np.where(np.asarray(pc.equal(labels, "")), subject, hashed), ids.mix(key + hashed)
    name = ids.hashes(records.ids(rows), 1)
    key = ids.mix(key + name) if "sample_id" in records.columns else key  # A row number changes with the rows before.
    length = norms(vectors, records.source.metric)
    keys = {"subject": subject, "key": key, "content": content, "name": name, "length": length}
    records.file("keys", block).save_arrays(keys)


def gathered(records: Records, name: str) -> np.ndarray:
    """One of the keys of every record. Only a worker may ask for this."""
    return np.concatenate([records.file("keys", block).load_arrays()[name] for block in records.blocks])
