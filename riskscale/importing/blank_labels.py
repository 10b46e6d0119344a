"""Decide what the blank lines mean in a file of one label a line.

pandas and psql write a missing label as a blank line, and people leave blank lines that mean nothing. To mistake one
for the other would give every later row the wrong label, so the number of rows decides, and the user is told.
"""

import codecs
import logging
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from riskscale.importing.text import BLANK, TextTable
from riskscale.inputs import ids

log = logging.getLogger("riskscale")


def with_blank_lines(labels: pa.Array, tables: Sequence[TextTable], rows: Collection[int], path: str) -> pa.Array:
    """The labels, with ``UNLABELLED`` for each blank line if only that makes them as many as one of ``rows``."""
    of_parts = [_blank_lines(table) for table in tables]
    without_last_blanks = np.concatenate([np.trim_zeros(~is_blank, "b") for is_blank in of_parts])
    if len(labels) not in rows:
        for has_label in (without_last_blanks, ~np.concatenate(of_parts)):
            if len(has_label) in rows:
                blanks = len(has_label) - len(labels)
                log.warning("%s has %s blank line(s), and each is read as a row without a label.", path, f"{blanks:,}")
                return ids.with_nulls(labels, has_label).fill_null(ids.UNLABELLED)
    if blanks := len(without_last_blanks) - len(labels):
        log.warning(
            "Passed over %s blank line(s) among the labels in %s. For a row without a label, write NULL.",
            f"{blanks:,}",
            path,
        )
    return labels


def _blank_lines(table: TextTable) -> np.ndarray:
    """Whether each line is blank, from just below any header or title."""
    above = b"".join(block for _, block in table.file.blocks(0, table.start)).removeprefix(codecs.BOM_UTF8)
    has_text_above = np.array([bool(line.strip(BLANK)) for line in above.splitlines()], bool)
    parts = [np.ones(len(has_text_above) - len(np.trim_zeros(has_text_above, "b")), bool)]
    for _, block in table.file.blocks(table.start):
        parts.append(np.array([not line.strip(BLANK) for line in block.splitlines()], bool))
    return np.concatenate(parts)
