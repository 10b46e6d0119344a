"""Write a table as CSV, so that a user's text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Mapping

import numpy as np


def as_csv(table: Mapping[str, np.ndarray]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(table)
    writer.writerows(zip(*map(_cells, table.values()), strict=True))
    return text.getvalue().encode()


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind in "TU":
        return [_inert(text) for text in column.tolist()]
    return [f"{value:.12g}" if value == value else "" for value in column.tolist()]


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "'"))
    return f"'{text}" if risky and not (text[0] == "-" and text[1:].isdecimal()) else text
