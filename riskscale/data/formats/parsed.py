"""What a format's reader hands to the writer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from riskscale.data.formats.batch import Table

Column: TypeAlias = pa.Array | np.ndarray


@dataclass(frozen=True)
class Rows:
    """A matrix, embeddings or images. ``variables`` is called once all the slabs have been read."""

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
    probe: int | str  # Text, if the whole table is of one probe.
    gallery: int
    score: int | None  # None for a list of the pairs that count.
    probe_subject: int | None = None
    gallery_subject: int | None = None
    mated: int | None = None
    attributes: tuple[int, ...] = ()  # Of the probe.
    status: tuple[int, int] | None = None  # A search's return code, and whether the row holds a candidate.
    may_be_empty: bool = False  # Whether a row with no score stands for a search that returned nothing.


@dataclass(frozen=True)
class Pairs:
    sources: list[PairColumns]
    higher_is_better: bool | None = None
    attribute_names: tuple[str, ...] = ()
    are_candidates: bool = False
    is_ranked: bool = False  # It has a column of ranks, as lists of best matches do.
    has_sample_ids: bool = True  # Whether an id on both sides could be one sample.
    subjects: str | None = None  # A file that the format itself provides.
    notes: list[str] = field(default_factory=list)
