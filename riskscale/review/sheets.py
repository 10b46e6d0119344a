"""Read and write ``duplicates.csv`` and ``reviewed.csv``, and read the copies of them that reviewers hand back.

The headings of these sheets are known, so they settle the separator. The importer's reader will not do: a reviewer's
rows may be cut short, and a note may run over several lines.
"""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from riskscale.direction import Direction
from riskscale.errors import InputError
from riskscale.inputs.names import listing, plain
from riskscale.storage.location import Location
from riskscale.text.spreadsheets import as_csv

DUPLICATES = "duplicates.csv"
REVIEWED = "reviewed.csv"
SAME = "same"
DIFFERENT = "different"
NOTES_APART = "; "
MOST_ROWS = 2_000_000  # Twice the most that --pairs lists. They are all held by the client.

_VERDICT_OF_WORD = {
    **dict.fromkeys(["same", "yes", "y", "true", "1"], SAME),
    **dict.fromkeys(["different", "no", "n", "false", "0"], DIFFERENT),
    "": "",
}
_SEPARATORS = ",;\t|"
_TOP_ROWS = 20  # The header is looked for among so many.
_TOP_BYTES = 1 << 16
_OWN_HEADINGS = {"ida", "idb", "score", "strength", "group", "bychance", "new", "keys", "givenas", "status", "verdict"}
_KEYS = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})")


@dataclass(frozen=True, slots=True)
class Pair:
    """A row of a sheet."""

    id_a: str
    id_b: str
    verdict: str  # SAME, DIFFERENT or empty.
    keys: tuple[str, str] | None = None  # A hash of each record, as it was when the pair was listed.
    score: float = math.nan
    strength: float = math.nan
    status: str = ""  # Only a row of reviewed.csv has one.
    note: str = ""  # Whatever the reviewer wrote in further columns.
    given_as: str = ""  # If the verdict came without keys: its ids then, by which a repeat of it is known.


@dataclass(frozen=True)
class _Header:
    separator: str
    names: list[str]
    rows_above: int


def is_sheet(file: Location) -> bool:
    """Whether it exists, and has the headings ``id_a`` and ``id_b``."""
    content = file.read()
    return content is not None and _find_header(content[:_TOP_BYTES].decode("utf-8-sig", "replace")) is not None


def read_sheet(file: Location, *, is_of_job: bool = False) -> list[Pair]:
    """Every row that names a pair.

    A job's own sheet may be from a release that wrote no column for verdicts. It may also be about to be replaced, so
    anything in it that could be a verdict must be in that column.
    """
    text = _text_of(file)
    header = _find_header(text)
    if header is None:
        raise InputError(f"{file} has no header with the columns id_a, id_b and verdict. Add one, and save it as CSV.")
    headings = [plain(name) for name in header.names]
    if not is_of_job and "verdict" not in headings:
        raise InputError(f"{file} has no column 'verdict'. It has: {listing(header.names)}.")
    for heading in ("ida", "idb", "verdict"):
        if headings.count(heading) > 1:
            raise InputError(f"{file} has several columns {header.names[headings.index(heading)]!r}. Keep one.")

    sure_words = _VERDICT_OF_WORD.keys() if is_of_job else {SAME, DIFFERENT}
    pairs = []
    for line, cells in _rows_below(header, text, file):
        pair = _pair(headings, cells, where=f"{file}, line {line}")
        if pair.note and not pair.verdict and any(word in sure_words for word in pair.note.lower().split(NOTES_APART)):
            raise InputError(
                f"{file}, line {line}: its verdict is in the wrong column. Move it to the column 'verdict'."
            )
        pairs.append(pair)
        if len(pairs) > MOST_ROWS:
            raise InputError(f"{file} has over {MOST_ROWS:,} pairs. Keep only those that have a verdict.")
    return pairs


def _text_of(file: Location) -> str:
    content = file.read()
    if content is None:
        raise InputError(f"There is no file of verdicts at {file}. Check the path.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not text in UTF-8. In a spreadsheet, save it as 'CSV UTF-8'.") from None


def _reader(text: str, separator: str) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _find_header(text: str) -> _Header | None:
    for separator in _SEPARATORS:
        try:
            for rows_above, names in enumerate(islice(_reader(text, separator), _TOP_ROWS)):
                if {"ida", "idb"} <= set(map(plain, names)):
                    return _Header(separator, names, rows_above)
        except csv.Error:  # With the wrong separator, a cell may seem to have no end.
            continue
    return None


def _rows_below(header: _Header, text: str, file: Location) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything and is not the header again, with the number of its first line."""
    reader = _reader(text, header.separator)
    line = 1
    try:
        for position, cells in enumerate(reader):
            if position > header.rows_above and any(map(str.strip, cells)) and cells != header.names:
                _refuse_swallowed_rows(cells, header, where=f"{file}, line {line}")
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Close its quotation marks, or remove them.") from None


def _refuse_swallowed_rows(cells: list[str], header: _Header, where: str) -> None:
    """A quotation mark that is left open takes the rows below it, and their verdicts, into one cell."""
    for cell in cells:
        _, *later_lines = cell.splitlines() or [""]
        if any(line.count(header.separator) >= len(header.names) - 2 > 0 for line in later_lines):
            raise InputError(f"{where}: a quotation mark is not closed. Close it, or remove it.")


def _pair(headings: list[str], cells: list[str], where: str) -> Pair:
    cell_of = dict(zip(headings, cells, strict=False))
    word = cell_of.get("verdict", "")
    verdict = _VERDICT_OF_WORD.get(word.lower().lstrip("'"))
    if verdict is None:
        raise InputError(f"{where}: the verdict {word[:40]!r} is unknown. Write same or different, or leave it empty.")
    beyond_header = [cell for cell in cells[len(headings) :] if cell]
    id_a = _as_typed(cell_of.get("ida", ""))
    id_b = _as_typed(cell_of.get("idb", ""))
    keys = _KEYS.fullmatch(cell_of.get("keys", "").lower())
    if verdict and not keys and not (id_a and id_b):
        raise InputError(f"{where}: it has a verdict, but lacks an id. Fill in id_a and id_b.")
    return Pair(
        id_a=id_a,
        id_b=id_b,
        verdict=verdict,
        keys=(keys[1], keys[2]) if keys else None,
        score=_number(cell_of.get("score", "")),
        strength=_number(cell_of.get("strength", "")),
        status=cell_of.get("status", "").lower(),
        note=NOTES_APART.join([*_notes(headings, cells), *beyond_header]),
        given_as=_as_typed(cell_of.get("givenas", "")),
    )


def _notes(headings: list[str], cells: list[str]) -> list[str]:
    """A first column without a heading is pandas's or R's numbering of the rows."""
    first = 0 if headings[0] else 1
    in_columns = zip(headings[first:], cells[first:], strict=False)
    return [_as_typed(cell) for heading, cell in in_columns if cell and heading not in _OWN_HEADINGS]


def _as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a cell as text in a spreadsheet."""
    return cell.removeprefix("'")


def _number(cell: str) -> float:
    """NaN if a spreadsheet has spoilt it. No verdict depends on these numbers."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def as_key(hash_of_record: int) -> str:
    return f"{hash_of_record:016x}"


def text_column(cells: Sequence[str]) -> np.ndarray:
    return np.array(cells, np.dtypes.StringDType())


def score_column(scores: np.ndarray, direction: Direction) -> np.ndarray:
    """In the user's units. A copy's distance must not be written as -0.0."""
    user_scores = direction.to_user(scores)
    return np.where(user_scores == 0, 0.0, user_scores)


def for_review(columns: dict[str, np.ndarray], keys: Sequence[tuple[str, str]]) -> bytes:
    """``duplicates.csv``: these columns, the records' keys, and an empty column for the verdict."""
    key_cells = ["-".join(of_pair) for of_pair in keys]
    return as_csv(columns | {"keys": text_column(key_cells), "verdict": text_column([""] * len(keys))})


def as_reviewed(pairs: Sequence[Pair]) -> bytes:
    """``reviewed.csv``."""
    return as_csv(
        {
            "id_a": text_column([pair.id_a for pair in pairs]),
            "id_b": text_column([pair.id_b for pair in pairs]),
            "score": np.array([pair.score for pair in pairs], float),
            "strength": np.array([pair.strength for pair in pairs], float),
            "keys": text_column(["-".join(pair.keys or ()) for pair in pairs]),
            "given_as": text_column([pair.given_as for pair in pairs]),
            "status": text_column([pair.status for pair in pairs]),
            "note": text_column([pair.note for pair in pairs]),
            "verdict": text_column([pair.verdict for pair in pairs]),
        }
    )
