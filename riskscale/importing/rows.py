"""What a format's reader returns: ``Rows`` or ``Pairs``.

``Rows`` are for a source that is already in the order of the store, such as a matrix, and can be copied as it is
read. ``Pairs`` are for a list with a row for each comparison, which has to be rearranged first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.importing.tables import Batch, Table

SEPARATOR = "\x1f"  # A probe or a template is known by a key: its subject, id and any attributes, joined by this.
TEMPLATE_ID = "\0id"  # Among the variables that a reader returns: ids for side files to refer to. They are not stored.
Column: TypeAlias = pa.Array | np.ndarray


@dataclass(frozen=True)
class Rows:
    """A matrix, embeddings or images, as slabs (runs of rows) of the variable named ``main``.

    ``variables`` returns the ids and attributes. It is called after the last slab, since a table's ids are collected
    while its rows are read.
    """

    main: str
    slabs: Iterable[np.ndarray]
    variables: Callable[[], dict[str, Column]]
    compared: Iterable[np.ndarray] | None = None
    higher_is_better: bool | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PairColumns:
    """A table with a row for each comparison, and the position of each role in it."""

    table: Table
    probe: int | str  # A column, or the probe's id if the whole table is of one probe.
    gallery: int
    score: int | None  # None if the table only lists the pairs that count, as Kaldi's trials do.
    probe_subject: int | None = None
    gallery_subject: int | None = None
    mated: int | None = None
    attributes: tuple[int, ...] = ()  # Columns that describe the probe.
    gallery_attributes: tuple[int, ...] = ()
    rank: int | None = None
    status: tuple[int, int] | None = None  # A search's return code, and whether the row holds a candidate.
    may_be_empty: bool = False  # Whether a row with no score stands for a search that returned nothing.


@dataclass(frozen=True)
class Pairs:
    """A list of comparisons, in one table or many."""

    sources: list[PairColumns]
    higher_is_better: bool | None = None
    attribute_names: tuple[str, ...] = ()
    gallery_attribute_names: tuple[str, ...] = ()
    score_name: str | None = None  # None if the format fixes the columns.
    are_candidates: bool = False
    is_ranked: bool = False  # It has a column of ranks, as lists of best matches do.
    has_sample_ids: bool = True  # Whether a probe and a template with the same id could be the same sample.
    subjects: str | None = None  # A file of subjects that comes with the scores, as CSU's .srt does.

    @property
    def subjects_repeat(self) -> bool:
        """Whether a search may return one id twice, because its candidates are named only by their subjects."""
        return self.are_candidates and all(
            source.gallery == source.gallery_subject and source.probe != source.probe_subject for source in self.sources
        )

    @cached_property
    def notes(self) -> list[str]:
        """What to tell the user: at first, how each table of scores was read. The writer adds to the list."""
        return [note for source in self.sources if source.score is not None for note in source.table.notes]


def read_pairs(source: PairColumns, symmetric: bool, *, ranks: bool = False) -> Iterator[tuple[pa.Table, Batch]]:
    """Yield the pairs, with the batch that they came from.

    The columns are the keys ``probe`` and ``gallery``, ``score``, and ``mated`` if the source has it. In the row of a
    search that found no candidate, ``gallery`` is empty. With ``ranks``, the batch has the column of ranks too.
    """
    roles = [
        source.probe,
        source.gallery,
        source.probe_subject,
        source.gallery_subject,
        source.mated,
        *source.gallery_attributes,
    ]
    text = sorted({n for n in (*roles, *source.attributes, *(source.status or ())) if isinstance(n, int)})
    numbers = [n for n in (source.score, source.rank if ranks else None) if n is not None]
    for batch in source.table.batches(text, numbers):
        score, filled = np.zeros(batch.rows) if source.score is None else batch.numbers[source.score], None
        if source.status:
            filled = _succeeded(batch, source.status[0]) & batch.flags(source.status[1])
            score = np.where(filled, score, np.nan)
        elif source.may_be_empty:
            score = np.where(is_float_limit(np.abs(score)), np.nan, score)  # As faiss pads a short list.
            filled = ~np.isnan(score)
        if isinstance(source.probe, str):
            probe = pa.DictionaryArray.from_arrays(np.zeros(batch.rows, np.int32), [source.probe])
        else:
            probe = batch.ids(source.probe)
        left = _keys(batch, probe, source.probe_subject, source.attributes)
        right = _keys(
            batch, batch.ids(source.gallery, filled), source.gallery_subject, source.gallery_attributes, filled
        )
        if filled is not None:
            right = pc.if_else(filled, right.dictionary_decode(), pa.scalar("", pa.large_string())).dictionary_encode()
        values = {"score": score.astype(np.float64, copy=False)}
        if source.mated is not None:
            values["mated"] = batch.flags(source.mated)
        yield pa.table({"probe": left, "gallery": right, **values}), batch
        if symmetric:
            yield pa.table({"probe": right, "gallery": left, **values}), batch


def is_float_limit(values: np.ndarray) -> np.ndarray:
    """Where a value is FLT_MAX, however it was rounded in print. Matchers write it, or its negative, for no score."""
    return (values >= 3.4e38) & (values <= np.float64(3.403e38))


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
    """The key of each row. Text is joined once for each distinct id rather than for each row, which is far quicker."""
    codes, parts = named.indices.to_numpy(), [named.dictionary]
    for column in ([] if subject is None else [batch.ids(subject, needed)]) + [batch.text[n] for n in attributes]:
        own, of_key = column.indices.to_numpy(), np.zeros(len(parts[0]), np.int32)
        of_key[codes] = own
        if (of_key[codes] != own).any():  # One id has several values in this column, so it needs a key for each.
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
    """One part of each key: 0 is the subject, 1 the id, and the attributes follow."""
    return pc.list_element(pc.split_pattern(keys, SEPARATOR), place)
