"""The first pass over a list of pairs: parse it in parallel, and leave its rows in scratch, with ids as numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.data import ids
from riskscale.data.importing.rows import PairColumns
from riskscale.data.importing.tables import Batch
from riskscale.runtime.location import Location
from riskscale.runtime.tasks import run_tasks

SEPARATOR = "\x1f"  # A key is the subject, the id and then any attributes, joined by this.
SPILL_ROWS = 1 << 22
_SMALL_FILE, _FILES_A_TASK = 1 << 20, 64


@dataclass(frozen=True)
class Piece:
    """Rows of a list, with a key for each probe and each template. A template's is empty where there is none."""

    probe: pa.DictionaryArray
    gallery: pa.DictionaryArray
    score: np.ndarray
    batch: Batch


def pieces(source: PairColumns, symmetric: bool) -> Iterator[Piece]:
    roles = [source.probe, source.gallery, source.probe_subject, source.gallery_subject, source.mated]
    text = sorted({n for n in (*roles, *source.attributes, *(source.status or ())) if isinstance(n, int)})
    for batch in source.table.batches(text, [] if source.score is None else [source.score]):
        score, filled = np.zeros(batch.rows) if source.score is None else batch.numbers[source.score], None
        if source.status:
            filled = _succeeded(batch, source.status[0]) & batch.flags(source.status[1])
            score = np.where(filled, score, np.nan)
        elif source.may_be_empty:
            filled = ~np.isnan(score)
        if isinstance(source.probe, str):
            probe = pa.DictionaryArray.from_arrays(np.zeros(batch.rows, np.int32), [source.probe])
        else:
            probe = batch.ids(source.probe)
        left = _keys(batch, probe, source.probe_subject, source.attributes)
        right = _keys(batch, batch.ids(source.gallery, filled), source.gallery_subject, (), filled)
        if filled is not None:
            right = pc.if_else(filled, right.dictionary_decode(), pa.scalar("", pa.large_string())).dictionary_encode()
        yield Piece(left, right, score.astype(np.float64, copy=False), batch)
        if symmetric:
            yield Piece(right, left, score.astype(np.float64, copy=False), batch)


def _succeeded(batch: Batch, column: int) -> np.ndarray:
    codes, rows = batch.text[column].dictionary, batch.text[column].indices.to_numpy()
    is_code, is_zero = (np.asarray(pc.match_substring_regex(codes, rf"^-?{d}+(\.0)?$"))[rows] for d in (r"\d", "0"))
    batch.refuse(~is_code, f"column {column + 1} is not a return code. Write 0 for a search that succeeded")
    return is_zero


def _keys(
    batch: Batch,
    named: pa.DictionaryArray,
    subject: int | None,
    attributes: tuple[int, ...],
    needed: np.ndarray | None = None,
) -> pa.DictionaryArray:
    codes, parts = named.indices.to_numpy(), [named.dictionary]
    for column in ([] if subject is None else [batch.ids(subject, needed)]) + [batch.text[n] for n in attributes]:
        own, of_key = column.indices.to_numpy(), np.zeros(len(parts[0]), np.int32)
        of_key[codes] = own
        if (of_key[codes] != own).any():  # The id alone does not fix this column.
            pairs, codes = np.unique(codes.astype(np.int64) << 32 | own, return_inverse=True)
            parts, of_key = [part.take(pairs >> 32) for part in parts], pairs & 0xFFFFFFFF
        parts.append(column.dictionary.take(of_key))
    for part in parts:
        if (odd := np.asarray(pc.match_substring(part, SEPARATOR))).any():
            batch.refuse(odd[codes], "an id holds a control character. Remove it")
    ordered = [parts[1], parts[0], *parts[2:]] if subject is not None else ["", *parts]
    keys = pc.binary_join_element_wise(*ordered, SEPARATOR).cast(pa.large_string())
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), keys, safe=False)


def key_part(keys: pa.Array, place: int) -> pa.Array:
    return pc.list_element(pc.split_pattern(keys, SEPARATOR), place)


@dataclass(frozen=True)
class Spill:
    file: Location
    rows: int
    is_score: bool  # If not, its rows only say which pairs count.
    is_float32: bool

    def load(self) -> tuple[pa.DictionaryArray, pa.DictionaryArray, np.ndarray]:
        probe, gallery, score = (column.chunk(0) for column in load_table(self.file).columns)
        return probe, gallery, score.to_numpy()


def save_table(file: Location, table: pa.Table) -> None:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    file.write(memoryview(sink.getvalue()))


def load_table(file: Location) -> pa.Table:
    return pa.ipc.open_stream(file.read_scratch()).read_all()


class Distinct:
    """A growing set of keys, which is made distinct again only when it has doubled."""

    def __init__(self) -> None:
        self._parts = [pa.array([], pa.large_string())]

    def add(self, keys: pa.Array) -> None:
        self._parts.append(keys)
        if sum(map(len, self._parts)) > 2 * len(self._parts[0]) + (1 << 16):
            self._parts = [self.keys()]

    def keys(self) -> pa.Array:
        return pc.unique(pa.chunked_array(self._parts))


@dataclass
class Spilled:
    spills: list[Spill] = field(default_factory=list)
    probes: Distinct = field(default_factory=Distinct)
    templates: Distinct = field(default_factory=Distinct)
    mates: Distinct = field(default_factory=Distinct)  # A probe's id and a template's, joined.


def task_sources(sources: list[PairColumns]) -> list[list[PairColumns]]:
    """Large files are split, and small ones go together."""
    small = [s for s in sources if s.score is not None and s.table.path.stat().st_size < _SMALL_FILE]
    large = [s for s in sources if s.score is None or s.table.path.stat().st_size >= _SMALL_FILE]
    groups = [small[first : first + _FILES_A_TASK] for first in range(0, len(small), _FILES_A_TASK)]
    return groups + [[replace(source, table=part)] for source in large for part in source.table.parts()]


def spill_all(client: Client, tasks: list[list[PairColumns]], symmetric: bool, scratch: Location) -> Spilled:
    whole, calls = Spilled(), [(sources, symmetric, scratch, task) for task, sources in enumerate(tasks)]
    for _, part in run_tasks(client, "Reading", _spill_task, calls):
        whole.spills += part.spills
        for name in ("probes", "templates", "mates"):
            getattr(whole, name).add(getattr(part, name).keys())
    return whole


def _spill_task(sources: list[PairColumns], symmetric: bool, scratch: Location, task: int) -> Spilled:
    spilled = Spilled()
    held: list[tuple[pa.DictionaryArray, pa.DictionaryArray, np.ndarray]] = []

    def flush() -> None:
        probes, templates, scores = zip(*held, strict=True)
        held.clear()
        probe, gallery, score = _joined(probes), _joined(templates), np.concatenate(scores)
        file = scratch / f"rows-{task}-{len(spilled.spills)}"
        save_table(file, pa.table([probe, gallery, score], list("pgs")))
        with np.errstate(over="ignore"):
            fits = all(np.array_equal(s, s.astype(np.float32), equal_nan=True) for s in (score[:99], score))
        spilled.spills.append(Spill(file, len(score), sources[0].score is not None, fits))
        spilled.probes.add(probe.dictionary)
        spilled.templates.add(gallery.dictionary)

    for source in sources:
        for piece in pieces(source, symmetric):
            held.append((piece.probe, piece.gallery, piece.score))
            if source.mated is not None:
                rows = np.flatnonzero(piece.batch.flags(source.mated))
                both = (key_part(side.take(rows).dictionary_decode(), 1) for side in (piece.probe, piece.gallery))
                spilled.mates.add(pc.binary_join_element_wise(*both, pa.scalar(SEPARATOR, pa.large_string())))
            if sum(len(score) for *_, score in held) >= SPILL_ROWS:
                flush()
    if held:
        flush()
    return spilled


def _joined(parts: tuple[pa.DictionaryArray, ...]) -> pa.DictionaryArray:
    numbers, distinct = ids.number(pa.concat_arrays([part.dictionary for part in parts]))
    own = np.split(numbers, np.cumsum([len(part.dictionary) for part in parts])[:-1])
    codes = np.concatenate([new[part.indices.to_numpy()] for new, part in zip(own, parts, strict=True)])
    return pa.DictionaryArray.from_arrays(codes, distinct, safe=False)
