"""Work out a source's format, check that the options suit it, and call that format's reader.

Binary files are told by their first bytes, and tables by their column names or, failing those, their shape. For
example, four columns separated by spaces, the third of them text, are bob's format. If several formats fit, we do
not guess: the error lists them.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import identities
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.formats import arrays, embeddings, images, matrices, openbr, score_list, sides
from riskscale.importing.layout import open_table
from riskscale.importing.rows import Pairs, Rows
from riskscale.importing.tables import Table, is_parquet, magic
from riskscale.importing.text import SPACES, TextTable
from riskscale.inputs import names
from riskscale.options.data import FORMATS, LIST_ROLES, SAMPLE_ROLES, SIDE_FILES, FileOptions
from riskscale.storage.damage import pickle_file
from riskscale.storage.folders import files_below, is_litter

_LISTS: dict[str, Callable[[list[Path], FileOptions], Pairs]] = {
    "list": score_list.read,
    "candidates": score_list.read_candidates,
    "bob": score_list.read_bob,
    "pyeer": score_list.read_pyeer,
    "kaldi": score_list.read_kaldi,
    "csu": score_list.read_csu,
    "frte": score_list.read_frte,
}
_SINGLE: dict[str, Callable[[Path, FileOptions], Rows]] = {
    "matrix": matrices.read_table,
    "embeddings": embeddings.read,
    "openbr": openbr.read,
}

_SCORES, _WHO, _TEXT = ("higher_is_better", "all_against_all"), ("subjects", "mates"), ("delimiter", "decimal")
_MATRIX = (*_SCORES, *_WHO, "labels", "probe_labels", "gallery_labels")
_EMBEDDINGS = (*SAMPLE_ROLES, "labels", "subjects", "unlabelled")
# The options and column roles that each format takes, besides --attributes and --encoding.
_TAKES = {
    "list": (*_SCORES, *_WHO, *_TEXT, *LIST_ROLES, "symmetric"),
    "candidates": (*_SCORES, *_WHO, *_TEXT, *LIST_ROLES, "gallery_labels"),
    "bob": (*_SCORES, *_TEXT),
    **dict.fromkeys(["pyeer", "kaldi", "csu"], (*_SCORES, *_WHO, *_TEXT, "symmetric")),
    "frte": (*_SCORES, *_WHO, *_TEXT, "gallery_labels"),
    "matrix": (*_MATRIX, *_TEXT),
    "embeddings": (*_EMBEDDINGS, *_TEXT, "features"),
    "matrix of arrays": (*_MATRIX, "key", "mask", "subject", "probe_subject", "gallery_subject"),
    "embeddings of arrays": (*_EMBEDDINGS, "key"),
    "embeddings of two sides": ("probe_labels", "gallery_labels", "unlabelled"),
    "openbr": ("higher_is_better", "mask"),
    "images": ("resize", "unlabelled"),
}
_JOB_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # Spark and Dask leave these beside a table's parts.


def _is_not_data(name: str) -> bool:
    return is_litter(name) or name.startswith((".", *_JOB_MARKERS))


def _matching(source: Path) -> list[Path]:
    """The files that match a pattern. As in a shell, a wildcard does not match the dot that begins a hidden name."""
    fixed = next(folder for folder in source.parents if "*" not in str(folder) and folder.is_dir())
    pattern = re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", source.relative_to(fixed).as_posix())
    spelled_out = [part for part in pattern.split("/") if _is_not_data(part)]

    def is_wanted(name: str) -> bool:
        return not _is_not_data(name) or any(fnmatchcase(name, part) for part in spelled_out)

    paths = (path for path in fixed.glob(pattern) if not path.is_dir())
    return [path for path in paths if all(map(is_wanted, path.relative_to(fixed).parts))]


def files_of(source: Path) -> list[Path]:
    """A file, the files below a folder, or those that match a pattern. Numbers in names are ordered by value."""
    if source.is_file():
        return [source]
    found = list(files_below(source, passed_over=_is_not_data))
    if not found and "*" in str(source):
        found = _matching(source)
    if not found:
        raise InputError(f"There is no file or Zarr store at {source}. Check the path.")
    if lost := [path for path in found if not path.is_file()]:
        raise InputError(f"{lost[0]} is a broken link, or not a plain file. Repair or remove it.")
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path)), path))


def read(source: Path, format: str | None, options: FileOptions, opened: ExitStack) -> tuple[str, Rows | Pairs]:
    if source.exists() and is_container(source):
        if format not in (None, "matrix", "embeddings"):
            raise ImportOptionError(f"{source} holds arrays, so its --format is matrix or embeddings.")
        held = opened.enter_context(open_container(source))
        if format != "matrix" and not options.key and (rows := sides.read(source, held, options)):
            _check_flags(source, "embeddings", options, _TAKES["embeddings of two sides"], is_text=False)
            return "embeddings", rows
        rows = arrays.read(source, held, options, format, opened)
        format = "matrix" if rows.main == "scores" else "embeddings"
        _check_flags(source, format, options, _TAKES[f"{format} of arrays"], is_text=False)
        return format, rows
    side = {Path(path).resolve() for name in SIDE_FILES if (path := getattr(options, name))}
    every = files_of(source)
    files = [path for path in every if path.resolve() not in side] or every
    if re.match(rb"\x80[\x02-\x05]", magic(files[0])) or files[0].suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise pickle_file(files[0])
    format = format or _format_of(files, options)
    if format == "bob" and _has_score_column(open_table(files[0], options), options):
        format = "list"  # bob's CSV files name their columns.
    is_text = format not in ("images", "openbr") and not all(map(is_parquet, files))
    _check_flags(source, format, options, _TAKES[format], is_text=is_text)
    if format == "images":
        return format, images.read(source, files, options)
    if format in _LISTS:
        return format, _LISTS[format](files, options)
    if len(files) > 1:
        raise InputError(f"{source} is {len(files):,} files, and the {format} format is one. Name it, or join them.")
    return format, _SINGLE[format](files[0], options)


def _check_flags(source: Path, format: str, options: FileOptions, takes: tuple[str, ...], *, is_text: bool) -> None:
    """Refuse any option that this format would ignore."""
    given = options.given().keys()
    if options.unlabelled and "unlabelled" not in takes:
        raise InputError(f"{source} holds scores, in the format {format}. Only features can be read without labels.")
    options.refuse(*(given - {*takes, "attributes", "encoding"}), because=f"{source} is read in the format {format}")
    if not is_text:
        options.refuse(*_TEXT, *([] if given & set(SIDE_FILES) else ["encoding"]), because=f"{source} is not text")
        if not any(_is_text_file(getattr(options, name)) for name in SIDE_FILES):
            options.warn("encoding", because=f"neither {source} nor any side file is text")
    if options.subjects and format != "kaldi":  # Kaldi's trials also say which pairs count.
        options.refuse("mates", *["labels"] * (format == "embeddings"), because="--subjects says who is who")
    if options.probe_labels and options.gallery_labels:
        options.refuse("labels", because="both the rows and the columns have labels of their own")


def _is_text_file(side_file: str | None) -> bool:
    """A side file may also be binary, or be the name of an array in the source."""
    if side_file is None or not (path := Path(side_file)).is_file():
        return False
    return not (is_container(path) or is_parquet(path) or openbr.is_openbr(path))


def _has_score_column(table: Table, options: FileOptions) -> bool:
    return names.find("score", table.header, options.columns, table.path) is not None


def _format_of(files: list[Path], options: FileOptions) -> str:
    if any(path.suffix.lower() in images.SUFFIXES for path in files):
        return "images"
    if len(files) > 1 and any(str(name).lower().endswith(".srt") for name in (*files, options.subjects)):
        return "csu"
    if openbr.is_openbr(files[0]):
        return "openbr"
    table = open_table(files[0], options)
    if options.probe_labels or (options.labels and options.higher_is_better is not None):
        return "matrix"
    candidates = _by_header(table, options) if table.header else _by_shape(table, options)
    if len(candidates) != 1:
        seen = (
            f"the columns {names.listing(table.header)}" if table.header else f"{len(table.used)} columns and no header"
        )
        could = " or ".join(candidates or FORMATS)
        raise ImportOptionError(
            f"{table.path} has {seen}, so its format is not clear. Pass --format {could}; see also --columns."
        )
    return candidates[0]


def _by_shape(table: Table, options: FileOptions) -> list[str]:
    """The formats that could fit a table with no header."""
    numeric = [table.numeric[n] for n in table.used]
    by_spaces = isinstance(table, TextTable) and table.delimiter in (SPACES, "\t")
    if options.labels or (options.unlabelled and all(numeric[1:])):
        return ["embeddings"]
    if len(numeric) == 3:
        if not options.mates:
            return ["pyeer"] if options.subjects else ["pyeer", "kaldi"]
        return ["kaldi" if len(identities.side_table(options.mates, options).used) == 3 else "pyeer"]
    if len(numeric) in (4, 5) and by_spaces:
        return ["bob"] if not numeric[-2] else ["bob", "embeddings", "matrix"]
    if len(numeric) in (6, 7) and (len(numeric) == 6 or options.gallery_labels) and (options.mates or options.subjects):
        return ["frte"]
    return ["embeddings"] if len(numeric) > 6 and not numeric[0] and options.higher_is_better is None else []


def _by_header(table: Table, options: FileOptions) -> list[str]:
    """The formats that could fit a table with a header."""
    plains = [names.plain(table.header[n]) for n in table.used]

    def has(role: str) -> bool:
        return role in options.columns or any(name in names.NAMES[role] for name in plains)

    if "candidaterank" in plains and "searchretcode" in plains:
        return ["frte"]
    if not has("probe") and any(
        names.plain(table.header[n]) in names.NAMES["features"] and not table.numeric[n] for n in table.used
    ):
        return ["embeddings"]
    if has("score") and (has("probe") or has("probe_subject") or len(plains) < 8):
        return ["candidates" if options.gallery_labels else "list"]
    if options.unlabelled:
        return ["embeddings"]
    if options.higher_is_better is not None or options.gallery_labels or options.mates:  # Only scores have these.
        return ["matrix"] if 2 * sum(table.numeric[n] for n in table.used) > len(plains) else ["list", "matrix"]
    if has("subject") or options.labels or "features" in options.columns:
        return ["embeddings", "matrix"] if _names_its_rows(table) else ["embeddings"]
    if _names_its_rows(table):
        return ["embeddings", "matrix"] if _is_counting(table) else ["matrix"]
    return ["embeddings"] if _is_counting(table) else ["list", "matrix", "embeddings"]


def _is_counting(table: Table) -> bool:
    """Whether the columns after the first are headed 0, 1, 2, ... or 1, 2, 3, ..."""
    others = [table.header[n] for n in table.used[1:]]
    return others in ([str(n + start) for n in range(len(others))] for start in (0, 1))


def _names_its_rows(table: Table) -> bool:
    """Whether ids in the first column also appear in the header, as they do in a matrix of scores."""
    first, *rest = table.used
    if not all(table.numeric[n] for n in rest) or not (batch := next(table.batches([first], []), None)):
        return False
    rows, columns = set(batch.text[first].dictionary.to_pylist()), {table.header[n] for n in rest}
    if _is_counting(table):
        return rows == columns
    return bool(rows & columns) and (all(map(str.isdecimal, columns)) or not all(map(str.isdecimal, rows & columns)))
