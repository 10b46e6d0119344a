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
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.columnar import open_columnar
from riskscale.importing.json_lines import JsonTable
from riskscale.importing.tables import TableFile
from riskscale.importing.text import BLANK, MAX_LINE, MINUSES, MISSING, SPACES, TextFile, TextTable, not_text
from riskscale.inputs.names import KNOWN, NAMES, plain
from riskscale.options.data import FileOptions

MAX_COLUMNS = 1 << 18
# A typeset minus counts, so that its column is read as numbers, and the error names it.
_NUMBER = re.compile(rf"[-+{MINUSES}]?((\d+[.,]?\d*|[.,]\d+)(e[-+{MINUSES}]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_OPEN_VECTOR = re.compile(r"([a-zA-Z][\w.]*\(|[\[({])[\[(\s]*([-+]?\.?\d|nan|np\.)")  # As in '[0.1' or 'array([-2'.
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 20
_FEW_LINES = 16  # Until the sample has more lines than this, it may run past _SAMPLE_BYTES.
_TOP_LINES = 5  # Where numbers cannot show where the data begin, a header is looked for in so many lines.
_SURE_NAMES = ("subject", "subjectid", "sampleid")  # No id is called so, though one may be 'test' or 'person'.
_MARKS = ("\t", ";", "|", ",")  # The delimiters besides spaces, in the order in which they are tried.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}


@dataclass(frozen=True)
class _Sample:
    """The cells of a file's first lines. Its second half is well below any title or header."""

    rows: list[list[str]]

    @property
    def second_half(self) -> list[list[str]]:
        return self.rows[len(self.rows) // 2 :]

    @cached_property
    def width(self) -> int:
        """The commonest number of cells in a row of data."""
        [(width, _)] = Counter(map(len, self.second_half)).most_common(1)
        return width

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """Each column's cells in the rows that are surely data."""
        return list(zip(*(row for row in self.second_half if len(row) == self.width), strict=True))

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether at least half of its cells that have a value are numbers."""
        with_values = ([cell for cell in column if cell not in MISSING] for column in self.columns)
        return [2 * sum(map(is_number, cells)) >= len(cells) for cells in with_values]

    @cached_property
    def filled(self) -> list[int]:
        """The columns that hold any data."""
        return [column for column, cells in enumerate(self.columns) if any(cells)]

    @cached_property
    def has_fractions(self) -> bool:
        return any(_is_fraction(cell) for cells in self.columns for cell in cells)

    def is_nearly_full(self, row: list[str]) -> bool:
        """Whether a row lacks at most one of the cells that the data have, and has nothing beyond them."""
        if len(row) < self.width - 1 or any(row[self.width :]):
            return False
        least_filled = len(self.filled) if len(self.filled) <= 2 else len(self.filled) - 1
        return sum(map(bool, row)) >= least_filled

    def names_in(self, header_row: int) -> list[str]:
        """A name for each column, though the header may be one short."""
        names = self.rows[header_row][: self.width]
        if len(names) == self.width:
            return names
        # Some programs end each row with a separator, and R leaves out the first name.
        last_is_empty = not any(self.columns[-1])
        return [*names, ""] if last_is_empty else ["", *names]

    def numeric_cells(self, first_row: int) -> list[str]:
        rows = (row for row in self.rows[first_row:] if len(row) == self.width)
        return [cell for row in rows for cell in compress(row, self.numeric)]


def open_table(path: Path, options: FileOptions, *, numbers: bool = True) -> TableFile:
    """Pass ``numbers=False`` for a table of ids, whose header can be told from its rows only by familiar names."""
    if columnar := open_columnar(path):
        return columnar
    file = TextFile.of(path, options.encoding)
    places, lines = _first_lines(file)
    begins_with_object = re.match(r'\s*\{\s*"', lines[0])
    if begins_with_object:
        options.refuse("delimiter", "decimal", because=f"{path} is JSON")
        return JsonTable.of(file)
    looks_like_json = re.match(r'\s*(\[\s*[{[]|\{\s*")', "".join(lines[:2]))
    if looks_like_json and ".json" in path.name.lower():
        raise InputError(f"{path} is one JSON value. Save it as JSON lines, with one object on each line.")
    if any(map(_ends_inside_vector, lines)):
        file = replace(file, is_wrapped=True)
        places, lines = _first_lines(file)
    return _text_table(file, places, lines, options, numbers)


def _ends_inside_vector(line: str) -> bool:
    has_open_quote = line.count('"') % 2 == 1
    _, _, after_quote = line.rpartition('"')
    return has_open_quote and bool(_OPEN_VECTOR.match(after_quote))


def _text_table(file: TextFile, places: list[int], lines: list[str], options: FileOptions, numbers: bool) -> TextTable:
    delimiter, sample = _split(lines, options.delimiter, numbers)
    if sample.width > MAX_COLUMNS:
        raise InputError(
            f"{file.path} has {sample.width:,} columns, and the limit is {MAX_COLUMNS:,}. Use a binary format."
        )
    known_names = KNOWN | set(map(plain, options.columns.values()))
    header_row = _header_row(sample, known_names, numbers)
    if header_row is None:
        header = []
        skipped = _comment_lines(lines)
        first_row = skipped
    else:
        header = sample.names_in(header_row)
        skipped = header_row
        first_row = header_row + 1
    decimal = options.decimal or (_decimal(file, sample.numeric_cells(first_row), delimiter) if numbers else ".")
    if decimal not in (".", ","):
        raise ImportOptionError(f"--decimal is '.' or ',', not {decimal!r}.")
    named = [column for column, name in enumerate(header) if name]
    notes = [f"Passed over {skipped} line(s) of title or comment at the top of {file.path.name}."] if skipped else []
    return TextTable(
        path=file.path,
        header=header,
        numeric=sample.numeric,
        used=sorted({*sample.filled, *named}),
        lists=[],
        notes=notes,
        file=file,
        delimiter=delimiter,
        decimal=decimal,
        start=places[first_row],
    )


def _comment_lines(lines: list[str]) -> int:
    """How many lines at the top are comments. None are, if the ids further down begin with '#' too."""
    count = next((row for row, line in enumerate(lines) if not line.startswith("#")), 0)
    ids_have_hashes = any(re.match(r"#\w", line) for line in lines[count:])
    return 0 if ids_have_hashes and re.match(r"#\w", lines[0]) else count


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell))


def is_vector(cell: str) -> bool:
    """Whether a cell looks like several numbers: in brackets, or at least three without."""
    if _OPEN_VECTOR.match(cell):
        return bool(re.search(r"[\s,;].*[\])}]", cell))
    first_words = re.split(r"[\s,;|]+", cell, maxsplit=3)[:3]
    return len(first_words) == 3 and all(map(is_number, first_words))


def _first_lines(file: TextFile) -> tuple[list[int], list[str]]:
    """The first lines that are not blank, and the byte offset of each, with one more offset for the end."""
    places = []
    lines = []
    place = 0
    for _, block in file.blocks(size=_SAMPLE_BYTES):
        for line in block.splitlines(keepends=True):
            mark_bytes = len(codecs.BOM_UTF8) if place == 0 and line.startswith(codecs.BOM_UTF8) else 0
            if line[mark_bytes:].strip(BLANK):
                lines.append(_decoded(line[mark_bytes:], file, place))
                places.append(place + mark_bytes)
            place += len(line)
            if len(lines) == _SAMPLE_LINES:
                return [*places, place], lines
        enough_bytes = _SAMPLE_BYTES if len(lines) > _FEW_LINES else 4 * MAX_LINE
        if place > enough_bytes:
            break
    if not lines:
        raise InputError(f"{file.path} is empty. Check the file.")
    return [*places, place], lines


def _decoded(line: bytes, file: TextFile, place: int) -> str:
    try:
        text = line.decode().rstrip("\r\n")
    except UnicodeDecodeError:
        raise not_text(file.where(place), file.encoding) from None
    if "\0" in text:
        raise not_text(file.where(place), file.encoding)
    return text


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        if '"' not in line:
            return line.split()
        line = " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
    except csv.Error:
        return [line]


def _sample_of(lines: list[str], delimiter: str) -> _Sample:
    return _Sample([_cells(line, delimiter) for line in lines])


def _split(lines: list[str], given: str | None, numbers: bool) -> tuple[str, _Sample]:
    """The delimiter, and the cells of each line. It is the first delimiter that gives several columns and a number."""
    if given is not None:
        delimiter = _DELIMITER_NAMES.get(given.lower(), given)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ImportOptionError(f"--delimiter is one character, 'tab' or 'space', not {given!r}.")
        return delimiter, _sample_of(lines, delimiter)
    for delimiter in _MARKS:  # This comes first, since a vector in one cell has separators of its own.
        if _has_named_vectors(lines, delimiter):
            return delimiter, _sample_of(lines, delimiter)
    for delimiter in (*_MARKS, SPACES):
        sample = _sample_of(lines, delimiter)
        has_numbers = any(_is_number_or_bracketed_vector(cell) for row in sample.second_half for cell in row)
        if sample.width > 1 and (has_numbers or not numbers):
            return delimiter, sample
    if numbers:
        return _split(lines, None, numbers=False)
    return ",", _sample_of(lines, ",")


def _is_number_or_bracketed_vector(cell: str) -> bool:
    return is_number(cell) or (bool(_OPEN_VECTOR.match(cell)) and is_vector(cell))


def _has_named_vectors(lines: list[str], delimiter: str) -> bool:
    """Whether this delimiter gives a vector in the last line, and a name such as 'embedding' near the top."""
    last_row = _cells(lines[-1], delimiter)
    if not any(map(is_vector, last_row)):
        return False
    top_rows = (_cells(line, delimiter) for line in lines[:_TOP_LINES])
    top_names = (plain(name) for row in top_rows if len(row) == len(last_row) for name in row)
    return any(name in NAMES["features"] for name in top_names)


def _header_row(sample: _Sample, known_names: frozenset[str], numbers: bool) -> int | None:
    """The position of the header, if there is one.

    A row may be the header if it is above the first row of data, is nearly full, and has either a familiar name such
    as 'score' or text above a column of numbers. Of several such rows, the one with the most familiar names wins.
    """
    is_unnamed_series = sample.rows[0] == ["", "0"]  # As pandas saves one, beside its index.
    if is_unnamed_series and not numbers:
        return 0
    familiar_names = _possible_headers(sample, known_names, numbers)
    if not familiar_names:
        return None
    best = max(familiar_names, key=lambda row: familiar_names[row])
    if not numbers and familiar_names[best] < 2 and _is_among_ids(sample, best, known_names):
        return None
    return best


def _is_among_ids(sample: _Sample, position: int, known_names: frozenset[str]) -> bool:
    """Whether a row with one familiar word is data: it is below a row of ids, or is like the rows below it."""
    row = sample.rows[position]
    full_rows_above = [above for above in sample.rows[:position] if len(above) == sample.width and all(above)]
    if sample.width == 1:
        is_below_id = any(not re.search(r"^#|\s", above[0]) for above in full_rows_above)  # A title has spaces.
        return is_below_id and plain(row[0]) not in _SURE_NAMES
    if full_rows_above:
        return True
    if len(row) != sample.width or any(plain(cell) in _SURE_NAMES for cell in row):
        return False
    below = [other for other in sample.rows[position + 1 :] if len(other) == sample.width]
    unfamiliar = [column for column, cell in enumerate(row) if plain(cell) not in known_names]
    return any(_pattern(row[column]) in {_pattern(other[column]) for other in below} - {None} for column in unfamiliar)


def _pattern(cell: str) -> str | None:
    """What an id shares with its like, and a heading would not: a file's suffix, or its text around the numbers."""
    if suffix := re.search(r"(?<=\w)\.[a-zA-Z]\w{2,3}$", cell):
        return suffix[0].lower()
    return re.sub(r"\d+", "0", cell) if re.search(r"\d", cell) else None


def _possible_headers(sample: _Sample, known_names: frozenset[str], numbers: bool) -> dict[int, int]:
    """The position of each row that could be the header, with how many familiar names it has."""
    numeric = sample.numeric if numbers else [False] * sample.width
    headers: dict[int, int] = {}
    for position, row in enumerate(sample.rows):
        if not sample.is_nearly_full(row):
            continue
        familiar = sum(plain(cell) in known_names for cell in row if len(cell) > 1)
        if _is_data(row, sample.rows[position + 1 :], numeric, has_header=bool(headers)):
            could_be_header = False
        elif numbers:
            could_be_header = _could_head_numbers(sample, row, familiar)
        else:
            could_be_header = _could_head_ids(row, familiar)
        if could_be_header:
            headers[position] = familiar
        elif len(row) == sample.width and (numbers or position >= _TOP_LINES):
            break
    return headers


def _could_head_ids(row: list[str], familiar: int) -> bool:
    """'target' is a familiar name, but it is also the label of a Kaldi trial."""
    is_trial = plain(row[-1]) == "target" or (len(row) == 3 and row[0] == "target")
    return familiar > 1 or (familiar == 1 and not is_trial)


def _could_head_numbers(sample: _Sample, row: list[str], familiar: int) -> bool:
    if familiar:
        return True
    if len(row) < sample.width:  # As R writes a header: one name short.
        return all(sample.numeric[1:]) and len(row) > 2 and not any(map(_is_fraction, row))
    has_empty_corner = not row[sample.filled[0]]
    above_numbers = [row[column] for column in sample.filled if sample.numeric[column]]
    has_text_above_numbers = not all(is_number(cell) or cell in MISSING for cell in above_numbers)
    if has_empty_corner or has_text_above_numbers:
        return True
    after_first = above_numbers[1:]
    only_numbers_the_columns = len(set(after_first)) == len(after_first) > 3 and all(map(str.isdecimal, after_first))
    return only_numbers_the_columns and sample.has_fractions


def _is_data(row: list[str], below: list[list[str]], numeric: list[bool], has_header: bool) -> bool:
    """Whether a row is data, though it may look like a header: it is malformed, or has an id such as 'test'.

    It is data if most of its numbers are fractions, or if one of its ids comes again lower in the same column.
    """
    if len(row) != len(numeric):
        return False
    numeric_cells = [cell for cell in compress(row, numeric) if cell]
    is_mostly_fractions = 2 * sum(map(_is_fraction, numeric_cells)) > len(numeric_cells)
    begins_with_id = bool(row[0]) and plain(row[0]) not in KNOWN
    if is_mostly_fractions and (has_header or begins_with_id):
        return True
    if sum(plain(cell) in KNOWN for cell in row) >= 2:
        return False
    id_columns = [column for column, cell in enumerate(row) if cell and not numeric[column]]
    # An exact copy of a row of several cells may be the header again.
    other_rows = (other for other in below if len(other) == len(row) and (other != row or len(row) == 1))
    return any(other[column] == row[column] for other in other_rows for column in id_columns)


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip(f"+-{MINUSES}").isdecimal()


def _decimal(file: TextFile, cells: list[str], delimiter: str) -> str:
    """The commoner decimal mark. If every number is like 1,234 the mark could separate thousands, so we refuse."""
    marked = {mark: [cell for cell in cells if mark in cell and is_number(cell)] for mark in ",."}
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    like_thousands = re.compile(rf"[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}")
    may_separate_thousands = mark == "," or delimiter == ";"
    if may_separate_thousands and marked[mark] and all(map(like_thousands.fullmatch, marked[mark])):
        raise ImportOptionError(
            f"In {file.path}, {marked[mark][0]!r} could be a fraction or a number of thousands. "
            f"Pass --decimal '{mark}' if it is a fraction, or save the file without thousands separators."
        )
    return mark
