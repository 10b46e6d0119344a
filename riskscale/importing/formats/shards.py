"""Read embeddings from several files of arrays, such as ``emb_0.npy`` to ``emb_11.npy``, as one run of samples.

Each shard is read as it would be alone. All must have the arrays of one of them, the *model*, with the same widths.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from riskscale.errors import InputError, NoSubjectsInFileError
from riskscale.importing.containers import Array, is_container, open_container
from riskscale.importing.formats import arrays, sides
from riskscale.importing.parts import Part, Source
from riskscale.importing.rows import Column, Rows, Samples
from riskscale.importing.tables import NEITHER, meaning_of
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

_NO_TEXT = pa.array([], pa.large_string())
_PATTERN = "Choose the shards with a pattern, such as 'emb_*.npy'."


def read(source: Source, format: str | None, options: FileOptions) -> Samples:
    model = source.largest
    with _opened_arrays(model) as (_, held):
        labels_array = options.labels if options.labels and options.labels.strip("/") in held else None
    labels_file = None if labels_array else options.labels
    # Side files describe all the shards together, and are applied once those are in the store.
    of_one_shard = replace(options, labels=labels_array, subjects=None, attributes=None, unlabelled=True)
    reader = _ShardReader(of_one_shard, format, str(model.location), example={})
    with model.unchanged(), reader.opened(model) as rows:
        example: dict[str, Column] = {}
        for variables in reader.variables_of(rows, model, most_slabs=1):
            example |= variables
    if rows.main not in example:
        raise InputError(f"There are no features in {source.origin}. Check the files.")
    has_side_subjects = options.labels or (options.subjects and "sample_id" in example)
    if "subject" not in example and not has_side_subjects and not options.unlabelled:
        raise NoSubjectsInFileError(
            f"{source.origin} has no subject ids. Pass --labels, with a file of one id for each row, or --unlabelled."
        )
    notes = [*source.notes, *rows.notes]
    return Samples(source, reader.expecting(example), example, notes, rows.attributes, labels_file)


@contextmanager
def _opened_arrays(part: Part) -> Iterator[tuple[Path, dict[str, Array]]]:
    with part.on_disk() as path:
        if not is_container(path):
            raise InputError(f"{path} is empty or not a file of arrays, and other parts are. {_PATTERN}")
        with open_container(path) as held:
            if all(len(array.shape) < 2 for array in held.values()):
                raise InputError(f"{path} holds no matrix with a row for each sample. {_PATTERN}")
            yield path, held


@dataclass(frozen=True)
class _ShardReader:
    """A ``PartReader``."""

    options: FileOptions
    format: str | None
    model: str  # Its path or URL.
    example: dict[str, Column]  # No rows of each of the model's variables.

    def expecting(self, example: dict[str, Column]) -> Self:
        empty = {
            name: values[:0].copy() if isinstance(values, np.ndarray) else _NO_TEXT for name, values in example.items()
        }
        return replace(self, example=empty)

    @contextmanager
    def opened(self, part: Part) -> Iterator[Rows]:
        with _opened_arrays(part) as (path, held), ExitStack() as opened:
            of_two_sides = None if self.options.key else sides.read(path, held, self.options)
            rows = of_two_sides or arrays.read(path, held, self.options, self.format, opened)
            if rows.main == "scores":
                raise InputError(f"{path} holds scores, and a matrix of scores must be one file. Join the parts.")
            yield rows

    def identity(self) -> object:
        return list(self.example), self.options.key, self.options.labels, self.options.mask, self.options.columns

    def piece_rows(self, part: Part) -> list[int | None]:
        if not part.location.is_local:
            return [None]
        with self.opened(part) as rows:
            return [rows.count]

    def read(self, part: Part, piece: int) -> Iterator[dict[str, Column]]:
        found: set[str] = set()
        with self.opened(part) as rows:
            if rows.count == 0:
                return
            for variables in self.variables_of(rows, part):
                found |= variables.keys()
                yield {name: self._checked(name, values, part) for name, values in variables.items()}
        if lacking := self.example.keys() - found:
            raise InputError(f"{part.location} lacks the array {min(lacking)!r}, which {self.model} has. {_PATTERN}")

    def variables_of(self, rows: Rows, part: Part, most_slabs: int | None = None) -> Iterator[dict[str, Column]]:
        for slab in islice(rows.slabs, most_slabs):
            yield {rows.main: slab}
        for slab in islice(rows.mask or (), most_slabs):
            yield {"mask": slab}
        variables = {name: _text_as_arrow(values, name) for name, values in rows.variables().items()}
        yield _of_folders(part.columns, rows.count or 0) | variables

    def _checked(self, name: str, values: Column, part: Part) -> Column:
        expected = self.example.get(name)
        if expected is None:
            raise InputError(f"{part.location} has the array {name!r}, which {self.model} lacks. {_PATTERN}")
        found = _described(values)
        if found != _described(expected):
            raise InputError(
                f"Each sample has {found} as its {name} in {part.location}, and {_described(expected)} in "
                f"{self.model}. {_PATTERN}"
            )
        return values


def _described(values: Column) -> str:
    if not isinstance(values, np.ndarray):
        return "text"
    count = " × ".join(f"{length:,}" for length in values.shape[1:]) or "one"
    return f"{count} {values.dtype.name}"


def _text_as_arrow(values: Column, name: str) -> Column:
    if isinstance(values, np.ndarray) and values.dtype.kind in "SOUT":
        return ids.as_text(values, name)
    return values


def _of_folders(columns: dict[str, str], count: int) -> dict[str, Column]:
    """What Hive folders, such as ``subject=ann``, say about every row."""
    variables: dict[str, Column] = {}
    for name, value in columns.items():
        text = pa.repeat(pa.scalar(value, pa.large_string()), count)
        if names.plain(name) in names.NAMES["subject"]:
            variables["subject"] = text
        elif names.plain(name) in names.NAMES["enrolled"]:
            variables["enrolled"] = np.repeat(_flag(value, name), count)
        else:
            variables[names.attribute(name)] = text
    return variables


def _flag(word: str, name: str) -> bool:
    meaning = meaning_of(word, names.SPLITS)
    if meaning == NEITHER:
        raise InputError(f"The folder {name}={word} is neither true nor false. Write 1 or 0.")
    return bool(meaning)
