"""Read embeddings from a table of CSV, Parquet, Arrow or JSON lines, in one file or in many parts.

The uses of the columns are chosen from one part, the *model*. All the others must have its columns, in any order.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.importing.containers import is_container
from riskscale.importing.formats.columns import Columns, choose_columns, span
from riskscale.importing.json_lines import JSON_LINES
from riskscale.importing.layout import open_table
from riskscale.importing.partitions import with_columns
from riskscale.importing.parts import Part, Source
from riskscale.importing.rows import Column, MissingIntegersError, Samples, Wanted
from riskscale.importing.tables import NEITHER, Batch, TableFile, with_nan
from riskscale.importing.text import MISSING
from riskscale.importing.vectors import Notation, as_float32, parse_vectors
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_LIKE_NULL = set(MISSING) - {ids.UNLABELLED}  # Any of them could also be a name, or initials.
_SAME_COLUMNS = "Give all the parts the same columns, or choose some with a pattern."


@contextmanager
def open_part(part: Part, options: FileOptions) -> Iterator[TableFile]:
    """The part as a table, with the columns that its folders give."""
    with ExitStack() as opened:
        if not part.location.is_local and part.can_seek:
            table: TableFile = opened.enter_context(part.in_bucket())
        else:
            path = opened.enter_context(part.on_disk())
            if is_container(path):
                raise InputError(f"{path} holds arrays, and other parts are tables. Choose some with a pattern.")
            table = open_table(path, options)
        yield with_columns(table, part.columns)


def read(source: Source, options: FileOptions, wanted: Wanted) -> Samples:
    model = source.largest
    with model.unchanged(), open_part(model, options) as table:
        columns = choose_columns(table, options, wanted)
        reader = _TableReader.of(table, str(model.location), columns, options)
        first_batch = next(reader.batches(table, reader.columns))
        if len(source.parts) > 1 or ids.UNLABELLED in reader.first_subjects(first_batch):
            reader = replace(reader, may_have_float_ids=True)
        example = reader.variables_in(first_batch, reader.columns)
    header = table.header
    notes = [*source.notes, *table.notes]
    if header:
        notes.append(f"The features are in {len(columns.features):,} column(s): {span(header, columns.features)}.")
    if columns.notations.get(columns.features[0]) is Notation.FLOAT32:
        notes.append("Its bytes are read as float32.")
    for word in sorted(_LIKE_NULL & reader.first_subjects(first_batch)):
        notes.append(f"{word!r} is taken for a person's name. If it stands for nobody, leave those cells empty.")
    left_out = columns.left_out if columns.mask == reader.columns.mask else [*columns.left_out, columns.mask]
    if left_out:
        described = [header[column] or f"number {column + 1}" for column in left_out if column is not None]
        notes.append(f"Left out the columns {names.listing(described)}.")
    return _samples(source, reader, example, notes, _store_attributes(table, columns))


def _samples(
    source: Source, reader: "_TableReader", example: dict[str, Column], notes: list[str], attributes: dict[str, object]
) -> Samples:
    def as_floats() -> Samples:
        features = np.asarray(example["features"], with_nan(reader.dtype))
        of_floats = replace(reader, dtype=features.dtype)
        return _samples(source, of_floats, example | {"features": features}, notes, attributes)

    return Samples(source, reader, example, notes, attributes, reader.options.labels, as_floats)


def _store_attributes(table: TableFile, columns: Columns) -> dict[str, object]:
    attributes: dict[str, object] = {}
    if "subject" in columns.roles:
        subject = columns.roles["subject"]
        attributes[names.SUBJECTS_FROM] = (table.header and table.header[subject]) or f"column {subject + 1}"
    if table.header and len(columns.features) > 1:
        attributes[names.FEATURE_NAMES] = [table.header[column] for column in columns.features]
    for key in reversed(names.METRIC_KEYS):  # The first of them wins.
        if key in table.metadata:
            attributes["metric"] = table.metadata[key]
    return attributes


@dataclass(frozen=True)
class _TableReader:
    """A ``PartReader``. Columns go by their positions in the model."""

    options: FileOptions
    model: str  # Its path or URL.
    kind: str
    header: list[str]
    column_count: int
    types: dict[int, str | None]  # Of the columns that have a role or are features.
    columns: Columns
    lengths: dict[int, int]  # Of the vectors in the columns that hold vectors.
    dtype: np.dtype  # Of the features.
    may_have_float_ids: bool = False  # pandas writes the id 7 as 7.0 in a file, or a part, where another id is missing.

    @classmethod
    def of(cls, table: TableFile, model: str, columns: Columns, options: FileOptions) -> Self:
        reader = cls(
            options=options,
            model=model,
            kind=table.kind,
            header=table.header,
            column_count=len(table.numeric),
            types={column: table.type_of(column) for column in (*columns.roles.values(), *columns.features)},
            columns=replace(columns, mask=None),
            lengths={},
            dtype=np.dtype(float),
        )
        values = reader._first_values(table, columns.features)
        lengths = {column: matrix.shape[1] for column, matrix in values.items() if matrix.ndim == 2}
        reader = replace(reader, lengths=lengths, dtype=np.result_type(*values.values()))
        return reader if columns.mask is None else reader._with_mask(table, columns.mask, values)

    def _first_values(self, table: TableFile, wanted: list[int]) -> dict[int, np.ndarray]:
        """The values in the first batch that has a vector in each of these columns."""
        only_these = replace(self.columns, roles={}, attributes={}, features=wanted)
        for batch in self.batches(table, only_these):
            values = {column: self._values(batch, column) for column in wanted}
            if all(matrix.size for matrix in values.values()):
                return values
        raise InputError(f"There are no features in {table.path}. Check the file.")

    def _with_mask(self, table: TableFile, mask: int, features: dict[int, np.ndarray]) -> Self:
        """A column of that name is a mask only if the features can be bits. A job that uses it checks its length."""
        codes = np.column_stack(list(features.values()))
        if (np.nan_to_num(codes.astype(float)) % 1).any():
            return self
        length = self._first_values(table, [mask])[mask].shape[1]
        return replace(self, columns=replace(self.columns, mask=mask), lengths=self.lengths | {mask: length})

    def identity(self) -> object:
        return self.columns, self.dtype, self.options.delimiter, self.options.decimal, self.options.encoding

    @contextmanager
    def _opened(self, part: Part) -> Iterator[TableFile]:
        """In JSON, a key that is left out is null."""
        with open_part(part, self.options) as table:
            yield with_columns(table, dict.fromkeys(self.header, "")) if table.kind == JSON_LINES else table

    def piece_rows(self, part: Part) -> list[int | None]:
        if not part.can_seek:
            return [None]
        with self._opened(part) as table:
            self._positions(table)
            return [piece.rows for piece in table.parts()]

    def read(self, part: Part, piece: int) -> Iterator[dict[str, Column]]:
        with self._opened(part) as table:
            pieces = table.parts() if part.can_seek else [table]
            variables: dict[str, Column] = {}
            for columns in self._passes(table):
                for batch in self.batches(pieces[piece], columns):
                    variables = self.variables_in(batch, columns)
                    yield variables
            is_last_piece = piece == len(pieces) - 1
            for role in variables.keys() & {"subject", "sample_id"} if is_last_piece else ():
                names.refuse_totals(variables[role][-1].as_py(), table.path)

    def _passes(self, table: TableFile) -> list[Columns]:
        """Parquet keeps each column apart, so its ids can be read in longer batches than its vectors."""
        has_text = self.columns.roles or self.columns.attributes
        if table.rows is None or not has_text:
            return [self.columns]
        return [replace(self.columns, roles={}, attributes={}), replace(self.columns, features=[], mask=None)]

    def batches(self, table: TableFile, columns: Columns) -> Iterator[Batch]:
        """The rows of a part, with its columns under their positions in the model."""
        position = self._positions(table)
        of_values = columns.features if columns.mask is None else [*columns.features, columns.mask]
        printed = [column for column in of_values if columns.notations.get(column, Notation.BYTES).is_text]
        text = [*columns.roles.values(), *columns.attributes.values(), *printed]
        numbers = [column for column in of_values if column not in printed]
        for batch in table.batches([position[column] for column in text], [position[column] for column in numbers]):
            yield replace(
                batch,
                text={column: batch.text[position[column]] for column in text},
                numbers={column: batch.numbers[position[column]] for column in numbers},
            )

    def variables_in(self, batch: Batch, columns: Columns) -> dict[str, Column]:
        variables: dict[str, Column] = {}
        if columns.features:
            variables["features"] = self._features(batch)
        if columns.mask is not None:
            variables["mask"] = _as_mask(self._filled(batch, columns.mask), batch)
        for name, column in columns.attributes.items():
            variables[name] = _without_nulls(batch.text[column])
        roles = columns.roles
        if "subject" in roles:
            variables["subject"] = self._subjects(batch)
        if "sample_id" in roles:
            variables["sample_id"] = _as_text(batch.ids(roles["sample_id"]))
        if "enrolled" in roles:
            variables["enrolled"] = _enrolled(batch, roles["enrolled"], variables.get("subject"))
        return variables

    def first_subjects(self, batch: Batch) -> set[str]:
        return set(self._subjects(batch).to_pylist()) if "subject" in self.columns.roles else set()

    def _subjects(self, batch: Batch) -> pa.Array:
        subjects = ids.as_subjects(_as_text(batch.text[self.columns.roles["subject"]]), "subject")
        return _without_decimal_zeros(subjects) if self.may_have_float_ids else subjects

    def _features(self, batch: Batch) -> np.ndarray:
        values = [self._filled(batch, column) for column in self.columns.features]
        features = values[0] if len(values) == 1 and values[0].ndim == 2 else np.column_stack(values)
        if np.can_cast(features.dtype, self.dtype):
            return features.astype(self.dtype, copy=False)
        is_missing = np.isnan(features)
        if self.dtype.kind != "f" and is_missing.any():
            raise MissingIntegersError(f"{batch.where(int(is_missing.any(axis=1).argmax()))} has no vector.")
        if is_missing.all():
            return features.astype(self.dtype)
        raise InputError(
            f"{batch.where(0)} has features of the type {features.dtype}, and {self.model} has {self.dtype}. "
            "Give all the parts one type."
        )

    def _values(self, batch: Batch, column: int) -> np.ndarray:
        notation = self.columns.notations.get(column)
        if notation is Notation.FLOAT32:
            return as_float32(batch, column)
        return parse_vectors(batch, column, notation) if notation and notation.is_text else batch.numbers[column]

    def _filled(self, batch: Batch, column: int) -> np.ndarray:
        """A column's values, with NaN of the usual length where the batch has no vector at all."""
        values = self._values(batch, column)
        length = self.lengths.get(column)
        found = values.shape[1] if values.ndim == 2 else None
        if found == length:
            return values
        has_values = ~np.isnan(values.reshape(batch.rows, found if found is not None else 1)).all(axis=1)
        if not has_values.any():
            return np.full((batch.rows, length or 1), np.nan, np.float32)
        raise InputError(
            f"{batch.where(int(has_values.argmax()))} has {found or 1} features, and the first vector of "
            f"{self.model} has {length or 1}. Use one matcher for all."
        )

    def _positions(self, table: TableFile) -> Sequence[int] | dict[int, int]:
        """Where the part has each column of the model. Raises if the two differ."""
        if table.kind != self.kind:
            raise InputError(
                f"{table.path} is {table.kind}, and {self.model} is {self.kind}. Choose the parts with a pattern."
            )
        if table.header == self.header and len(table.numeric) == self.column_count:
            positions: Sequence[int] | dict[int, int] = range(self.column_count)
        else:
            positions = self._positions_by_name(table)
        for column, declared in self.types.items():
            found = table.type_of(positions[column])
            if found and declared and found != declared and not _is_all_null(table, positions[column]):
                raise InputError(
                    f"The column {self.header[column]!r} holds {found} in {table.path}, and {declared} in "
                    f"{self.model}. Give it one type."
                )
        return positions

    def _positions_by_name(self, table: TableFile) -> dict[int, int]:
        if not table.header or not self.header:
            own = "a header" if table.header else f"{len(table.numeric):,} columns and no header"
            of_model = "a header" if self.header else f"{self.column_count:,} columns and no header"
            raise InputError(f"{table.path} has {own}, and {self.model} has {of_model}. {_SAME_COLUMNS}")
        in_part = _by_name(table.header, table.path)
        in_model = _by_name(self.header, self.model)
        used = {*self.columns.roles.values(), *self.columns.features}
        for name, column in in_model.items():
            if name not in in_part and (column in used or not names.is_unnamed(name)):
                raise InputError(
                    f"{table.path} lacks the column {self.header[column]!r}, which {self.model} has. {_SAME_COLUMNS}"
                )
        for name, column in in_part.items():
            if name not in in_model and not names.is_unnamed(name):
                raise InputError(
                    f"{table.path} has the column {table.header[column]!r}, which {self.model} lacks. {_SAME_COLUMNS}"
                )
        return {column: in_part[name] for name, column in in_model.items() if name in in_part}


def _is_all_null(table: TableFile, column: int) -> bool:
    """pandas gives such a column the type of numbers, whatever it has in the other parts."""
    if table.type_of(column) != "numbers":
        return False
    return all(np.isnan(batch.numbers[column]).all() for batch in table.batches([], [column]))


def _by_name(header: list[str], where: object) -> dict[str, int]:
    """The position of each column, by its name in lower case."""
    positions: dict[str, int] = {}
    for column, name in enumerate(header):
        if positions.setdefault(name.casefold(), column) != column and name:
            raise InputError(f"{where} has two columns called {name!r}, so it cannot be matched with other parts.")
    return positions


def _without_decimal_zeros(subjects: pa.Array) -> pa.Array:
    """If every subject is written like 7.0, they are whole numbers."""
    is_like_float = partial(pc.match_substring_regex, pattern=r"^(-?\d+\.0)?$")
    if not is_like_float(subjects[:1])[0].as_py() or not pc.all(is_like_float(subjects)).as_py():  # The first is quick.
        return subjects
    return pc.replace_substring(subjects, ".0", "")


def _enrolled(batch: Batch, column: int, subjects: pa.Array | None) -> np.ndarray:
    """A sample that has no subject need not say."""
    meanings = batch.meanings(column, names.SPLITS)
    must_say = True if subjects is None else np.asarray(pc.not_equal(subjects, ids.UNLABELLED))
    batch.refuse(
        (meanings == NEITHER) & must_say, "the column of what is enrolled is neither true nor false. Write 1 or 0"
    )
    return meanings == 1


def _as_text(words: pa.DictionaryArray) -> pa.Array:
    text = words.dictionary.cast(pa.large_string())
    is_in_order = len(text) == len(words) and np.array_equal(words.indices, np.arange(len(words)))
    return text if is_in_order else text.take(words.indices)


def _without_nulls(words: pa.DictionaryArray) -> pa.Array:
    """PostgreSQL's and MySQL's mark for a missing value becomes an empty one."""
    text = _as_text(words)
    return pc.if_else(pc.equal(text, "\\N"), pa.scalar("", pa.large_string()), text)


def _as_mask(values: np.ndarray, batch: Batch) -> np.ndarray:
    """As bytes, which hold one bit or eight, as the features do. No bit of a missing mask is valid."""
    whole = np.nan_to_num(values)
    is_byte = (whole % 1 == 0) & (whole >= np.iinfo(np.int8).min) & (whole <= np.iinfo(np.uint8).max)
    batch.refuse(~is_byte.all(axis=1), "the mask is neither bits nor bytes. Save it and the codes as one of those")
    return whole.astype(np.int16).astype(np.uint8)
