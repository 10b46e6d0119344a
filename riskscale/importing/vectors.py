"""Parse vectors that were printed as text, one in each cell.

These are all the same vector: ``[0.5, 2.0]``, NumPy's ``[0.5 2. ]``, PostgreSQL's ``{0.5,2}``, R's ``c(0.5, 2)``,
``tensor([0.5, 2.0], device='cuda:0')``, ``[np.float32(0.5), np.float32(2.0)]`` and ``0.5;2``.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.importing.tables import Batch, numbers_of

_WRAPPING = (
    (r",\s*(dtype|device|grad_fn|requires_grad)=(?s:.*)", ""),
    (r"np\.\w+\(([^()\[]*)\)", r"\1"),
    (r"^([a-zA-Z][\w.]*\(|[\[({\s])+", ""),
)
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"


def parse_vectors(batch: Batch, column: int) -> np.ndarray:
    cells = batch.text[column].dictionary_decode()
    batch.refuse(
        np.asarray(pc.or_(pc.match_substring(cells, "..."), pc.match_substring(cells, "…"))),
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
    words = pc.ascii_trim_whitespace(lists.flatten())
    try:
        values = words.cast(pa.float64())
    except pa.ArrowInvalid:
        at = max(0, pc.index(pc.match_substring_regex(words, _NUMBER), False).as_py())
        bad = np.arange(batch.rows) == pc.list_parent_indices(lists)[at].as_py()
        batch.refuse(bad, f"{words[at].as_py()[:40]!r} in the vector is not a number. Write it as [0.5, -1.25, 2.0]")
        raise
    return numbers_of(pa.ListArray.from_arrays(lists.offsets, values), batch.where)
