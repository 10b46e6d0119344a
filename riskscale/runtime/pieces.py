"""Work on a table that may be too large for one process, a piece at a time.

A piece is a few Arrow tables, in memory or in scratch files, that are read as one. To regroup the rows, each task
calls ``scatter`` on its piece, and the client passes what they return to ``gather``, which gives the new pieces.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
from distributed import Client

from riskscale.runtime.checkpoint import Step
from riskscale.runtime.tasks import run_all
from riskscale.storage.location import Location

T = TypeVar("T")
Piece = tuple[pa.Table | Location, ...]


@dataclass(frozen=True)
class Site:
    """Where the pieces are kept, and who works on them. By default, both are this process."""

    scratch: Location | None = None
    cluster: Callable[[], Client] | None = None  # Called only when there is work for it.
    stage: str = "Indexing"  # What the user is told is under way.

    def file(self, name: str) -> Location | None:
        return self.scratch and self.scratch / name

    def run(self, function: Callable[..., T], calls: Sequence[tuple[object, ...]], *, here: bool = False) -> list[T]:
        if here or not self.cluster:
            return [function(*call) for call in calls]
        return run_all(self.cluster(), self.stage, function, calls)


def keep(table: pa.Table, file: Location | None) -> Piece:
    if file is None:
        return (table,)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    # A table shrinks only by half, which repays the time on a network but not on a disk.
    Step(file).save({"table": np.frombuffer(sink.getvalue(), np.uint8)}, compress=not file.is_local)
    return (file,)


def load(piece: Piece) -> pa.Table:
    tables = [_saved_table(table) if isinstance(table, Location) else table for table in piece]
    return pa.concat_tables(tables).combine_chunks()


def _saved_table(file: Location) -> pa.Table:
    content = Step(file).load()["table"]
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def scatter(table: pa.Table, destinations: np.ndarray, folder: Location | None) -> dict[int, Piece]:
    """Split the rows by the number of the piece that each is to go to. They keep their order."""
    order = np.argsort(destinations, kind="stable")
    found, starts = np.unique(destinations[order], return_index=True)
    return {
        number: keep(table.take(rows), folder and folder / str(number))
        for number, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=False)
    }


def gather(scattered: Iterable[dict[int, Piece]]) -> dict[int, Piece]:
    """The pieces that were sent any rows, in the order of their numbers."""
    found: dict[int, Piece] = defaultdict(tuple)
    for sent in scattered:
        for number, piece in sent.items():
            found[number] += piece
    return dict(sorted(found.items()))


def column(table: pa.Table, name: str) -> pa.Array:
    return table[name].combine_chunks()


def numbers(table: pa.Table, name: str) -> np.ndarray:
    """A column as an array that a kernel may take."""
    return np.array(table[name].to_numpy())
