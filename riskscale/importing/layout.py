"""Open a table, working out how a text file was saved: its separator, decimal mark and header.

Only the first 200 lines are examined. From these, for example, we find semicolons, decimal commas, a header on
line 2 and a title to pass over::

    Scores, as exported
    probe;gallery;score
    p1;g1;0,93

``csv.Sniffer`` is not used: it knows nothing of titles or decimal commas, and guesses where we must refuse.
"""

import codecs
import csv
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.json_lines import JsonTable
from riskscale.importing.tables import ParquetTable, Table, is_parquet
from riskscale.importing.text import BLANK, MAX_LINE, MISSING, SPACES, TextFile, TextTable, not_text
from riskscale.inputs.names import KNOWN, NAMES, plain
from riskscale.options.data import FileOptions

MAX_COLUMNS = 1 << 18


_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_OPEN_VECTOR = re.compile(r"([a-zA-Z][\w.]*\(|[\[({])[\[(\s]*([-+]?\.?\d|nan|np\.)")  # As in '[0.1' or 'array([-2'.
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 20


def open_table(path: Path, options: FileOptions, *, numbers: bool = True) -> Table:
    """Pass ``numbers=False`` for a table of ids, whose header can be told from its rows only by familiar names."""
    if is_parquet(path):
        return ParquetTable.of(path)
    file = TextFile.of(path, options.encoding)
    places, lines = _first_lines(file)
    if re.match(r'\s*\{\s*"', lines[0]):
        options.refuse("delimiter", "decimal", because=f"{path} is JSON")
        return JsonTable.of(file)
    if re.match(r'\s*(\[\s*[{[]|\{\s*")', "".join(lines[:2])) and ".json" in path.name.lower():
        raise InputError(f"{path} is one JSON value. Save it as JSON lines, with one object on each line.")
    if any(line.count('"') % 2 and _OPEN_VECTOR.match(line.rpartition('"')[2]) for line in lines):
        places, lines = _first_lines(file := replace(file, is_wrapped=True))
    delimiter, rows = _split(lines, options.delimiter, numbers)
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{file.path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Use a binary format.")
    # The second half of the sample is well below any title or header.
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    columns = [[cell for cell in column if cell not in MISSING] for column in zip(*body, strict=True)]
    numeric = [2 * sum(map(is_number, cells)) >= len(cells) for cells in columns]
    empty = [not any(column) for column in zip(*body, strict=True)]
    known = KNOWN | set(map(plain, options.columns.values()))
    at = _header(rows, body, numeric if numbers else None, empty, known)
    if at is None:
        header = []
        first = skipped = next((n for n, line in enumerate(lines) if not line.startswith("#")), 0)
    else:
        header, first, skipped = rows[at][:width], at + 1, at
        if len(header) < width:  # Some programs end each row with a separator, and R leaves out the first name.
            header = [*header, ""] if empty[-1] else ["", *header]
    cells = [row[n] for row in rows[first:] if len(row) == width for n in range(width) if numeric[n]]
    decimal = options.decimal or (_decimal(file, cells, delimiter) if numbers else ".")
    if decimal not in (".", ","):
        raise ImportOptionError(f"--decimal is '.' or ',', not {decimal!r}.")
    used = [n for n in range(width) if not empty[n] or (header and header[n])]
    notes = [f"Passed over {skipped} line(s) of title or comment at the top of {path.name}."] if skipped else []
    return TextTable(path, header, numeric, used, [], notes, file, delimiter, decimal, places[first])


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell))


def is_vector(cell: str) -> bool:
    """Whether a cell looks like several numbers: in brackets, or at least three without."""
    if _OPEN_VECTOR.match(cell):
        return bool(re.search(r"[\s,;].*[\])}]", cell))
    return len(words := re.split(r"[\s,;|]+", cell, maxsplit=3)) > 2 and all(map(is_number, words[:3]))


def _first_lines(file: TextFile) -> tuple[list[int], list[str]]:
    """The first lines that are not blank, and the byte offset of each, with one more offset for the end."""
    places, lines, place = [], [], 0
    for _, block in file.blocks(size=_SAMPLE_BYTES):
        for line in block.splitlines(keepends=True):
            mark = len(codecs.BOM_UTF8) if not place and line.startswith(codecs.BOM_UTF8) else 0
            if line[mark:].strip(BLANK):
                try:
                    lines.append(line[mark:].decode().rstrip("\r\n"))
                except UnicodeDecodeError:
                    raise not_text(file.where(place), file.encoding) from None
                if "\0" in lines[-1]:
                    raise not_text(file.where(place), file.encoding)
                places.append(place + mark)
            place += len(line)
            if len(lines) == _SAMPLE_LINES:
                return [*places, place], lines
        if place > (_SAMPLE_BYTES if len(lines) > 16 else 4 * MAX_LINE):
            break
    if not lines:
        raise InputError(f"{file.path} is empty. Check the file.")
    return [*places, place], lines


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES and '"' not in line:
        return line.split()
    try:
        line = " ".join(line.split()) if delimiter == SPACES else line
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        return [line]


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]


def _split(lines: list[str], given: str | None, numbers: bool) -> tuple[str, list[list[str]]]:
    """The delimiter, and the cells of each line. It is the first delimiter that gives several columns and a number."""
    if given is not None:
        delimiter = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(given.lower(), given)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ImportOptionError(f"--delimiter is one character, 'tab' or 'space', not {given!r}.")
        return delimiter, [_cells(line, delimiter) for line in lines]
    for delimiter in ("\t", ";", "|", ","):  # A vector in one cell has separators of its own.
        last = _cells(lines[-1], delimiter)
        for row in (_cells(line, delimiter) for line in lines[:5]) if any(map(is_vector, last)) else ():
            if len(row) == len(last) and any(plain(name) in NAMES["features"] for name in row):
                return delimiter, [_cells(line, delimiter) for line in lines]
    for delimiter in ("\t", ";", "|", ",", SPACES):
        rows = [_cells(line, delimiter) for line in lines]
        body = (cell for row in rows[len(rows) // 2 :] for cell in row)
        has_numbers = any(is_number(cell) or (_OPEN_VECTOR.match(cell) and is_vector(cell)) for cell in body)
        if _usual_width(rows) > 1 and (not numbers or has_numbers):
            return delimiter, rows
    return _split(lines, None, False) if numbers else (",", [_cells(line, ",") for line in lines])


def _header(
    rows: list[list[str]], body: list[list[str]], numeric: list[bool] | None, empty: list[bool], known: frozenset[str]
) -> int | None:
    """The position of the header, if there is one.

    A row may be the header if it is above the first row of data, is nearly full, and has either a familiar name such
    as 'score' or text above a column of numbers. Of several such rows, the one with the most familiar names wins.
    """
    filled = [n for n, blank in enumerate(empty) if not blank]
    fractions = any(_is_fraction(cell) for row in body for cell in row)
    candidates: dict[int, int] = {}
    for at, row in enumerate(rows):
        is_full = len(row) >= len(empty) - 1 and not any(row[len(empty) :])
        if not is_full or sum(map(bool, row)) < max(min(2, len(filled)), len(filled) - 1):
            continue
        familiar = sum(plain(cell) in known for cell in row if len(cell) > 1)
        if _is_data(row, rows[at + 1 :], numeric or [False] * len(empty), bool(candidates)):
            is_header = False
        elif numeric is None:
            is_trial = plain(row[-1]) == "target" or (len(row) == 3 and row[0] == "target")
            is_header = familiar > 1 or (familiar == 1 and not is_trial)
        elif len(row) < len(empty):  # As R writes a header: one name short.
            is_header = familiar > 0 or (all(numeric[1:]) and len(row) > 2 and not any(map(_is_fraction, row)))
        else:
            cells = [row[n] for n in filled if numeric[n]]
            is_header = familiar > 0 or not row[filled[0]] or not all(is_number(c) or c in MISSING for c in cells)
            # Columns that are merely numbered, above rows of fractions.
            numbered = cells[1:]
            is_header |= fractions and len(set(numbered)) == len(numbered) > 3 and all(map(str.isdecimal, numbered))
        if is_header:
            candidates[at] = familiar
        elif len(row) == len(empty) and (numeric is not None or at > 4):
            break
    best = max(candidates, key=candidates.__getitem__, default=None)
    if numeric is None and best is not None and candidates[best] < 2 and len(empty) > 1:
        # One familiar word below a complete row of ids is more likely another id.
        return None if any(len(row) == len(empty) and all(row) for row in rows[:best]) else best
    return best


def _is_data(row: list[str], below: list[list[str]], numeric: list[bool], has_header: bool) -> bool:
    """Whether a row is data, though it may look like a header: it is malformed, or has an id such as 'test'.

    It is data if most of its numbers are fractions, or if one of its ids comes again lower in the same column.
    """
    if len(row) != len(numeric):
        return False
    cells = [cell for cell, is_numeric in zip(row, numeric, strict=True) if is_numeric and cell]
    if 2 * sum(map(_is_fraction, cells)) > len(cells) and (has_header or (row[0] and plain(row[0]) not in KNOWN)):
        return True
    ids = [n for n, cell in enumerate(row) if cell and not numeric[n]]
    others = (other for other in below if len(other) == len(row) and (other != row or len(row) == 1))
    return sum(plain(cell) in KNOWN for cell in row) < 2 and any(other[n] == row[n] for other in others for n in ids)


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdecimal()


def _decimal(file: TextFile, cells: list[str], delimiter: str) -> str:
    """The commoner decimal mark. If every number is like 1,234 the mark could separate thousands, so we refuse."""
    marked = {mark: [cell for cell in cells if mark in cell and is_number(cell)] for mark in ",."}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}")
    if marked[mark] and (mark == "," or delimiter == ";") and all(map(grouped.fullmatch, marked[mark])):
        raise ImportOptionError(
            f"In {file.path}, {marked[mark][0]!r} could be a fraction or a number of thousands. "
            f"Pass --decimal '{mark}' if it is a fraction, or save the file without thousands separators."
        )
    return mark
