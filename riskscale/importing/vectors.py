"""Parse vectors that were printed as text, one in each cell.

These are all the same vector: ``[0.5, 2.0]``, NumPy's ``[0.5 2. ]``, PostgreSQL's ``{0.5,2}``, R's ``c(0.5, 2)``,
``tensor([0.5, 2.0], device='cuda:0')``, ``[np.float32(0.5), np.float32(2.0)]`` and ``0.5;2``.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.importing.tables import Batch, numbers_of

_WRAPPING = (
    (r",\s*(dtype|device|grad_fn|requires_grad)=(?s:.*)", ""),  # A tensor's keywords, after its values.
    (r"np\.\w+\(([^()\[]*)\)", r"\1"),  # NumPy's type around each value.
    (r"^([a-zA-Z][\w.]*\(|[\[({\s])+", ""),  # The opening brackets, and any name before them.
)
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"


def parse_vectors(batch: Batch, column: int) -> np.ndarray:
    cells = batch.text[column].dictionary_decode()
    is_shortened = pc.or_(pc.match_substring(cells, "..."), pc.match_substring(cells, "…"))
    batch.refuse(
        np.asarray(is_shortened),
        "the vector was printed with '...' in place of most of its values. Save it again in full, as with .tolist()",
    )
    batch.refuse(np.asarray(pc.equal(cells, "")), "the vector is empty. Remove that row, or fill it with nan")
    for pattern, kept in _WRAPPING:
        cells = pc.replace_substring_regex(cells, pattern, kept)
    cells = pc.utf8_rtrim(cells, "])} \t\f\r\n")
    # Only one separator counts, so that a decimal comma cannot pass for one.
    separator = next((mark for mark in (";", "|", ", ", ",") if mark in cells[0].as_py()), None)
    if separator == ", ":
        cells = pc.replace_substring_regex(cells, r",[\f\r\n]", ", ")
    lists = pc.split_pattern(cells, separator) if separator else pc.ascii_split_whitespace(cells)
    return _as_numbers(lists, batch)


def _as_numbers(lists: pa.ListArray, batch: Batch) -> np.ndarray:
    """A matrix, from a list of words for each row of the batch."""
    words = pc.ascii_trim_whitespace(lists.flatten())
    try:
        values = words.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(words, _NUMBER)
        first_bad = max(0, pc.index(is_number, False).as_py())
        bad_row = pc.list_parent_indices(lists)[first_bad].as_py()
        batch.refuse(
            np.arange(batch.rows) == bad_row,
            f"{words[first_bad].as_py()[:40]!r} in the vector is not a number. Write it as [0.5, -1.25, 2.0]",
        )
        raise
    return numbers_of(pa.ListArray.from_arrays(lists.offsets, values), batch.where)
