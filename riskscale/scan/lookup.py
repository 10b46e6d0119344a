"""Find the rows that have some ids, in a column that may be too long for the client to read."""

from collections.abc import Iterable
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels
from riskscale.inputs.schema import RowReader, is_portable
from riskscale.runtime.pieces import Piece, Site, column, keep, load

_TASK_ROWS = 1 << 19  # Their ids take a task about a second, and some tens of MB.


class Matches(NamedTuple):
    rows: np.ndarray  # Rising.
    ids: pa.Array  # As the column has them.


def rows_with(
    wanted: pa.Array, values: RowReader, site: Site, *, within: Iterable[range] | None = None, loosely: bool = False
) -> Matches:
    """Every row, in the rising ranges ``within``, whose value is wanted. ``loosely`` compares by ``ids.loose``."""
    ranges = [range(values.shape[0])] if within is None else within
    slabs = [rows[start : start + _TASK_ROWS] for rows in ranges for start in range(0, len(rows), _TASK_ROWS)]
    if not len(wanted) or not slabs:
        return Matches(np.empty(0, np.int64), ids.text_array([]))
    if sum(map(len, slabs)) <= _TASK_ROWS or not is_portable(values):
        site = Site()
    forms = pc.unique(ids.loose(wanted) if loosely else wanted)
    shared = keep(pa.table({"wanted": forms}), site.file(f"wanted/{uuid4().hex}"))
    found = site.run(_matches_in_slab, [(shared, values, slab, loosely) for slab in slabs])
    return Matches(np.concatenate([part.rows for part in found]), pa.concat_arrays([part.ids for part in found]))


def ids_at(values: RowReader, rows: np.ndarray) -> pa.Array:
    """As text, with "" for a missing value. The rows may be in any order, and may repeat."""
    if not len(rows):
        return ids.text_array([])
    distinct_rows, position = np.unique(rows, return_inverse=True)
    return _as_text(values.read(distinct_rows)).take(position)


def row_numbers(typed: pa.Array, count: int) -> np.ndarray:
    """The row that each id is the number of, among so many, or ``ids.ABSENT``."""
    plain = ids.loose(typed)
    is_number = pc.match_substring_regex(plain, r"^[0-9]{1,18}$")  # An int64 holds that many digits.
    numbers = pc.if_else(is_number, plain, None).cast(pa.int64()).fill_null(ids.ABSENT).to_numpy()
    return np.where(numbers < count, numbers, ids.ABSENT)


def _as_text(values: np.ndarray) -> pa.Array:
    return ids.as_text(values if values.dtype.kind in "iuT" else as_labels(values), "id")


def _matches_in_slab(wanted: Piece, values: RowReader, slab: range, loosely: bool) -> Matches:
    rows = np.arange(slab.start, slab.stop)
    text = _as_text(values.read(rows))
    is_wanted = pc.is_in(ids.loose(text) if loosely else text, column(load(wanted), "wanted"))
    return Matches(rows[np.asarray(is_wanted)], text.filter(is_wanted))
