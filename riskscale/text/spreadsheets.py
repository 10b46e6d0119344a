"""Write a table as CSV, so that a user's text stays text when a spreadsheet opens it."""

import csv
import io
import math
from collections.abc import Mapping

import numpy as np


def as_csv(table: Mapping[str, np.ndarray]) -> bytes:
    """``table`` holds each column under its heading."""
    columns = [_cells(column) for column in table.values()]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.keys())
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue().encode()


def _cells(column: np.ndarray) -> list[str]:
    is_text = column.dtype.kind in "TU"
    if is_text:
        return [_inert(text) for text in column.tolist()]
    return ["" if math.isnan(number) else f"{number:.12g}" for number in column.tolist()]


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_negative_integer = text.startswith("-") and text[1:].isdecimal()
    if is_negative_integer:
        return text
    may_run_as_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    would_lose_apostrophe = text.startswith("'")
    return f"'{text}" if may_run_as_formula or would_lose_apostrophe else text
