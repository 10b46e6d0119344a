"""What a format's reader returns: ``Rows``, ``Samples`` or ``Pairs``.

``Rows`` are for a source that is already in the order of the store, such as a matrix, and can be copied as it is
read. ``Samples`` are embeddings in a table or in several files, which the workers read. ``Pairs`` are for a list with a
row for each comparison, which has to be rearranged first.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.importing.parts import Part, Source
from riskscale.importing.tables import Batch, TableFile
from riskscale.inputs import ids, names

SEPARATOR = "\x1f"  # A probe or a template is known by a key: its subject, id and any attributes, joined by this.
SUBJECT_PART = 0  # The positions in a key.
ID_PART = 1
FIRST_ATTRIBUTE_PART = 2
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
    count: int | None = None  # Of the rows, if that is known before they are read.
    mask: Iterable[np.ndarray] | None = None  # Of binary codes: which bits are valid.
    attributes: dict[str, str] = field(default_factory=dict)  # For the store as a whole.


class PartReader(Protocol):
    """Reads any part of a source of embeddings. It is sent to the workers."""

    def identity(self) -> object:
        """All that decides what is read from a part. Runs share a checkpoint if its ``repr`` is equal."""

    def piece_rows(self, part: Part) -> list[int | None]:
        """The rows in each of the pieces that tasks can read apart. None where only reading them would tell."""

    def read(self, part: Part, piece: int) -> Iterator[dict[str, Column]]:
        """The next rows of some of the variables, again and again, with the types of ``Samples.example``."""


@dataclass(frozen=True)
class Samples:
    source: Source
    reader: PartReader
    example: dict[str, Column]  # A few rows of every variable. Text is an Arrow array, and all else NumPy's.
    notes: list[str]
    attributes: Mapping[str, object]  # For the store as a whole.
    labels: str | None  # A side file that gives the subjects, in place of any that the parts have.
    as_floats: Callable[[], "Samples"] | None = None  # The same, for when ``MissingIntegersError`` is raised.


class MissingIntegersError(InputError):
    """A row has no vector, and the features are integers, which have no NaN to mark that with."""


@dataclass(frozen=True)
class Wanted:
    """What a job needs of a table that it imports for itself. The other columns are not decoded."""

    subjects: bool = True  # If not, a column of labels is an attribute like any other.
    attributes: tuple[str, ...] | None = None  # None stands for all.

    def has(self, role: str) -> bool:
        return self.subjects or role != "subject"

    def among(self, present: Collection[str]) -> list[str]:
        """If a wanted attribute is absent, all are kept, so that the job's error can say which there are.

        A split may say what is enrolled, and a job that sets the labels aside tells the user if there were none.
        """
        if self.attributes is None:
            return list(present)
        wanted = set(map(names.plain, self.attributes))
        if not wanted <= set(map(names.plain, present)):
            return list(present)
        kept = {*wanted, "split"} if self.subjects else {*wanted, *names.NAMES["subject"]}
        return [name for name in present if names.plain(name) in kept]


class StatusColumns(NamedTuple):
    return_code: int  # Of the search: 0 if it succeeded.
    is_assigned: int  # Whether the row holds a candidate.


@dataclass(frozen=True)
class PairColumns:
    """A table with a row for each comparison, and the position of each role in it."""

    table: TableFile
    probe: int | str  # A column, or the probe's id if the whole table is of one probe.
    gallery: int
    score: int | None  # None if the table only lists the pairs that count, as Kaldi's trials do.
    probe_subject: int | None = None
    gallery_subject: int | None = None
    mated: int | None = None
    attributes: tuple[int, ...] = ()  # Columns that describe the probe.
    gallery_attributes: tuple[int, ...] = ()
    rank: int | None = None
    status: StatusColumns | None = None
    may_be_empty: bool = False  # Whether a row with no score stands for a search that returned nothing.

    @property
    def text_columns(self) -> list[int]:
        roles = (self.probe, self.gallery, self.probe_subject, self.gallery_subject, self.mated)
        columns = (*roles, *self.attributes, *self.gallery_attributes, *(self.status or ()))
        return sorted({column for column in columns if isinstance(column, int)})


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
    wanted_numbers = (source.score, source.rank) if ranks else (source.score,)
    number_columns = [column for column in wanted_numbers if column is not None]
    for batch in source.table.batches(source.text_columns, number_columns):
        score, has_template = _scores(source, batch)
        probes = _probe_keys(source, batch)
        templates = _template_keys(source, batch, has_template)
        values = {"score": score.astype(np.float64, copy=False)}
        if source.mated is not None:
            values["mated"] = batch.flags(source.mated)
        yield pa.table({"probe": probes, "gallery": templates, **values}), batch
        if symmetric:
            yield pa.table({"probe": templates, "gallery": probes, **values}), batch


def _scores(source: PairColumns, batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's score, and whether it names a template. The latter is None if every row must."""
    score = np.zeros(batch.rows) if source.score is None else batch.numbers[source.score]
    if source.status:
        has_template = _succeeded(batch, source.status.return_code) & batch.flags(source.status.is_assigned)
        return np.where(has_template, score, np.nan), has_template
    if source.may_be_empty:
        score = np.where(is_float_limit(np.abs(score)), np.nan, score)  # As faiss pads a short list.
        return score, ~np.isnan(score)
    return score, None


def _probe_keys(source: PairColumns, batch: Batch) -> pa.DictionaryArray:
    if isinstance(source.probe, str):
        probe_ids = pa.DictionaryArray.from_arrays(np.zeros(batch.rows, np.int32), [source.probe])
    else:
        probe_ids = batch.ids(source.probe)
    return _keys(batch, probe_ids, source.probe_subject, source.attributes)


def _template_keys(source: PairColumns, batch: Batch, has_template: np.ndarray | None) -> pa.DictionaryArray:
    template_ids = batch.ids(source.gallery, has_template)
    keys = _keys(batch, template_ids, source.gallery_subject, source.gallery_attributes, has_template)
    if has_template is None:
        return keys
    no_key = pa.scalar("", pa.large_string())
    return pc.if_else(has_template, keys.dictionary_decode(), no_key).dictionary_encode()


def is_float_limit(values: np.ndarray) -> np.ndarray:
    """Where a value is FLT_MAX, however it was rounded in print. Matchers write it, or its negative, for no score."""
    return (values >= 3.4e38) & (values <= np.float64(3.403e38))


def _succeeded(batch: Batch, column: int) -> np.ndarray:
    codes = batch.text[column].dictionary
    code_of_row = batch.text[column].indices.to_numpy()
    is_integer = np.asarray(pc.match_substring_regex(codes, r"^-?\d+(\.0)?$"))
    is_zero = np.asarray(pc.match_substring_regex(codes, r"^-?0+(\.0)?$"))
    batch.refuse(
        ~is_integer[code_of_row], f"column {column + 1} is not a return code. Write 0 for a search that succeeded"
    )
    return is_zero[code_of_row]


def _keys(
    batch: Batch,
    sample_ids: pa.DictionaryArray,
    subject: int | None,
    attributes: tuple[int, ...],
    needed: np.ndarray | None = None,
) -> pa.DictionaryArray:
    """The key of each row. Text is joined once for each distinct id rather than for each row, which is far quicker."""
    subjects = [] if subject is None else [batch.ids(subject, needed)]
    key_of_row, parts = _distinct_rows(sample_ids, subjects + [batch.text[column] for column in attributes])
    for part in parts:
        has_separator = np.asarray(pc.match_substring(part, SEPARATOR))
        if has_separator.any():
            batch.refuse(has_separator[key_of_row], "an id holds a control character. Remove it")
    id_part, *other_parts = parts
    subject_part = "" if subject is None else other_parts.pop(0)
    keys = pc.binary_join_element_wise(subject_part, id_part, *other_parts, SEPARATOR).cast(pa.large_string())
    return pa.DictionaryArray.from_arrays(key_of_row.astype(np.int32, copy=False), keys, safe=False)


def _distinct_rows(first: pa.DictionaryArray, others: list[pa.DictionaryArray]) -> tuple[np.ndarray, list[pa.Array]]:
    """Number the distinct rows of some columns. Returns each row's number, and each column's word for each number."""
    number_of_row = first.indices.to_numpy()
    words = [first.dictionary]
    for column in others:
        code_of_row = column.indices.to_numpy()
        code_of_number = np.zeros(len(words[0]), np.int32)
        code_of_number[number_of_row] = code_of_row
        if (code_of_number[number_of_row] != code_of_row).any():  # This column tells apart rows that were alike.
            packed, number_of_row = np.unique(number_of_row.astype(np.int64) << 32 | code_of_row, return_inverse=True)
            former_number = packed >> 32
            code_of_number = packed & 0xFFFFFFFF
            words = [earlier.take(former_number) for earlier in words]
        words.append(column.dictionary.take(code_of_number))
    return number_of_row, words


def key_part(keys: pa.Array, place: int) -> pa.Array:
    """One part of each key, such as ``SUBJECT_PART``."""
    return pc.list_element(pc.split_pattern(keys, SEPARATOR), place)


def key_positions(keys: pa.DictionaryArray, among: pa.Array) -> np.ndarray:
    """The position of each row's key, or ``ids.ABSENT``."""
    position_of_key = ids.find(keys.dictionary, among).astype(np.int32)
    return position_of_key[keys.indices.to_numpy()]
