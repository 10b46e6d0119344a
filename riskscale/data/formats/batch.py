"""What a table offers, in text or Parquet: batches of rows, each of which can say where it came from."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError

_TRUTHS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "target", "genuine", "mated", "mate", "match", "same"], True),
    **dict.fromkeys(["0", "0.0", "-1", "false", "f", "no", "n", "nontarget", "impostor", "imposter"], False),
    **dict.fromkeys(["nonmated", "nonmate", "nonmatch", "different"], False),
}


@dataclass(frozen=True)
class Batch:
    rows: int
    text: dict[int, pa.DictionaryArray]
    numbers: dict[int, np.ndarray]  # NaN where empty. A list column has two dimensions.
    where: Callable[[int], str]

    def ids(self, column: int, needed: np.ndarray | None = None) -> pa.DictionaryArray:
        values = self.text[column]
        if pc.any(pc.equal(values.dictionary, "")).as_py():
            blank = np.asarray(pc.equal(values.dictionary, ""))[values.indices.to_numpy()]
            self.refuse(blank if needed is None else blank & needed, f"column {column + 1} has no id. Fill it in")
        return values

    def flags(self, column: int) -> np.ndarray:
        values = self.text[column]
        words = [re.sub(r"(?<=\w)[-_ ]", "", word.lower()) for word in values.dictionary.to_pylist()]
        meanings = np.array([_TRUTHS.get(word, -1) for word in words], np.int8)[values.indices.to_numpy()]
        self.refuse(meanings < 0, f"column {column + 1} is neither true nor false. Write 1 or 0")
        return meanings > 0

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {cause}.")


class Table(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def header(self) -> Sequence[str] | None: ...

    @property
    def numeric(self) -> Sequence[bool]: ...

    @property
    def used(self) -> list[int]:
        """The columns that hold anything."""

    @property
    def lists(self) -> list[int]:
        """The columns that hold a list in each row."""

    @property
    def notes(self) -> list[str]: ...

    def parts(self) -> Sequence[Self]:
        """The same rows, in pieces for tasks."""

    def batches(self, text: Sequence[int], numbers: Sequence[int]) -> Iterator[Batch]: ...
