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
from riskscale.importing import side_files
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.formats import arrays, embeddings, images, matrices, openbr, score_list, sides
from riskscale.importing.layout import open_table
from riskscale.importing.rows import Pairs, Rows
from riskscale.importing.tables import TableFile, is_parquet, magic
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

_SCORES = ("higher_is_better", "all_against_all")
_WHO = ("subjects", "mates")
_TEXT = ("delimiter", "decimal")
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
_DIGITS = 24  # Numbers in the names of files are padded to this length, to sort by value.
_JOB_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # Spark and Dask leave these beside a table's parts.


def _is_not_data(name: str) -> bool:
    return is_litter(name) or name.startswith((".", *_JOB_MARKERS))


def _matching(source: Path) -> list[Path]:
    """The files that match a pattern. As in a shell, a wildcard does not match the dot that begins a hidden name."""
    fixed = next(folder for folder in source.parents if "*" not in str(folder) and folder.is_dir())
    # Path.glob takes ** only as a whole name. Within a name, it means no more than *.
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
    files = list(files_below(source, passed_over=_is_not_data))
    if not files and "*" in str(source):
        files = _matching(source)
    if not files:
        raise InputError(f"There is no file or Zarr store at {source}. Check the path.")
    for path in files:
        if not path.is_file():
            raise InputError(f"{path} is a broken link, or not a plain file. Repair or remove it.")
    return sorted(files, key=_natural_order)


def _natural_order(path: Path) -> tuple[str, Path]:
    with_padded_numbers = re.sub(r"\d+", lambda digits: digits[0].zfill(_DIGITS), str(path))
    return with_padded_numbers, path


def read(source: Path, format: str | None, options: FileOptions, opened: ExitStack) -> tuple[str, Rows | Pairs]:
    """The source's format, and what that format's reader makes of it."""
    if source.exists() and is_container(source):
        return _read_container(source, format, options, opened)
    files = _without_side_files(files_of(source), options)
    if _is_pickle(files[0]):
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


def _read_container(source: Path, format: str | None, options: FileOptions, opened: ExitStack) -> tuple[str, Rows]:
    if format not in (None, "matrix", "embeddings"):
        raise ImportOptionError(f"{source} holds arrays, so its --format is matrix or embeddings.")
    held = opened.enter_context(open_container(source))
    if format != "matrix" and not options.key:
        of_two_sides = sides.read(source, held, options)
        if of_two_sides:
            _check_flags(source, "embeddings", options, _TAKES["embeddings of two sides"], is_text=False)
            return "embeddings", of_two_sides
    rows = arrays.read(source, held, options, format, opened)
    format = "matrix" if rows.main == "scores" else "embeddings"
    _check_flags(source, format, options, _TAKES[f"{format} of arrays"], is_text=False)
    return format, rows


def _given_side_files(options: FileOptions) -> list[Path]:
    """Any of them may turn out to be the name of an array in the source, and no file."""
    paths = [getattr(options, name) for name in SIDE_FILES]
    return [Path(path) for path in paths if path]


def _without_side_files(files: list[Path], options: FileOptions) -> list[Path]:
    """A side file may lie among the source's files. If there are no others, it is the source too."""
    given = {path.resolve() for path in _given_side_files(options)}
    return [path for path in files if path.resolve() not in given] or files


def _is_pickle(path: Path) -> bool:
    begins_as_pickle = re.match(rb"\x80[\x02-\x05]", magic(path))  # The opcode PROTO, and a version.
    return bool(begins_as_pickle) or path.suffix.lower() in (".pkl", ".pickle", ".joblib")


def _check_flags(source: Path, format: str, options: FileOptions, takes: tuple[str, ...], *, is_text: bool) -> None:
    """Refuse any option that this format would ignore."""
    if options.unlabelled and "unlabelled" not in takes:
        raise InputError(f"{source} holds scores, in the format {format}. Only features can be read without labels.")
    ignored = options.given().keys() - {*takes, "attributes", "encoding"}
    options.refuse(*ignored, because=f"{source} is read in the format {format}")
    if not is_text:
        side_paths = _given_side_files(options)
        only_for_text = _TEXT if side_paths else (*_TEXT, "encoding")
        options.refuse(*only_for_text, because=f"{source} is not text")
        if not any(map(_is_text_file, side_paths)):
            options.warn("encoding", because=f"neither {source} nor any side file is text")
    if options.subjects and format != "kaldi":  # Kaldi's trials also say which pairs count.
        rivals = ("mates", "labels") if format == "embeddings" else ("mates",)
        options.refuse(*rivals, because="--subjects says who is who")
    if options.probe_labels and options.gallery_labels:
        options.refuse("labels", because="both the rows and the columns have labels of their own")


def _is_text_file(path: Path) -> bool:
    return path.is_file() and not (is_container(path) or is_parquet(path) or openbr.is_openbr(path))


def _has_score_column(table: TableFile, options: FileOptions) -> bool:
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
    formats = _by_header(table, options) if table.header else _by_shape(table, options)
    if len(formats) == 1:
        return formats[0]
    seen = f"the columns {names.listing(table.header)}" if table.header else f"{len(table.used)} columns and no header"
    choices = " or ".join(formats or FORMATS)
    raise ImportOptionError(
        f"{table.path} has {seen}, so its format is not clear. Pass --format {choices}; see also --columns."
    )


def _by_shape(table: TableFile, options: FileOptions) -> list[str]:
    """The formats that could fit a table with no header."""
    numeric = [table.numeric[column] for column in table.used]
    width = len(numeric)
    if options.labels or (options.unlabelled and all(numeric[1:])):
        return ["embeddings"]
    if width == 3:
        if options.mates:
            mates_are_trials = len(side_files.side_table(options.mates, options).used) == 3
            return ["kaldi"] if mates_are_trials else ["pyeer"]
        return ["pyeer"] if options.subjects else ["pyeer", "kaldi"]
    is_spaced = isinstance(table, TextTable) and table.delimiter in (SPACES, "\t")
    if width in (4, 5) and is_spaced:
        has_id_before_score = not numeric[-2]
        return ["bob"] if has_id_before_score else ["bob", "embeddings", "matrix"]
    has_frte_width = width == 6 or (width == 7 and options.gallery_labels)
    if has_frte_width and (options.mates or options.subjects):
        return ["frte"]
    if width > 6 and not numeric[0] and options.higher_is_better is None:
        return ["embeddings"]
    return []


def _by_header(table: TableFile, options: FileOptions) -> list[str]:
    """The formats that could fit a table with a header."""
    plain_names = [names.plain(table.header[column]) for column in table.used]
    text_names = [names.plain(table.header[column]) for column in table.used if not table.numeric[column]]

    def has(role: str) -> bool:
        return role in options.columns or any(name in names.NAMES[role] for name in plain_names)

    if "candidaterank" in plain_names and "searchretcode" in plain_names:
        return ["frte"]
    has_vectors = any(name in names.NAMES["features"] for name in text_names)
    if has_vectors and not has("probe"):
        return ["embeddings"]
    is_narrow = len(plain_names) < 8
    if has("score") and (has("probe") or has("probe_subject") or is_narrow):
        return ["candidates"] if options.gallery_labels else ["list"]
    if options.unlabelled:
        return ["embeddings"]
    has_option_of_scores = options.higher_is_better is not None or options.gallery_labels or options.mates
    if has_option_of_scores:
        is_mostly_numbers = 2 * len(text_names) < len(plain_names)
        return ["matrix"] if is_mostly_numbers else ["list", "matrix"]
    if has("subject") or options.labels or "features" in options.columns:
        return ["embeddings", "matrix"] if _names_its_rows(table) else ["embeddings"]
    if _names_its_rows(table):
        return ["embeddings", "matrix"] if _is_counting(table) else ["matrix"]
    return ["embeddings"] if _is_counting(table) else ["list", "matrix", "embeddings"]


def _is_counting(table: TableFile) -> bool:
    """Whether the columns after the first are headed 0, 1, 2, ... or 1, 2, 3, ..."""
    headings = [table.header[column] for column in table.used[1:]]
    from_zero = [str(number) for number in range(len(headings))]
    from_one = [str(number + 1) for number in range(len(headings))]
    return headings in (from_zero, from_one)


def _names_its_rows(table: TableFile) -> bool:
    """Whether ids in the first column also appear in the header, as they do in a matrix of scores."""
    first, *others = table.used
    if not all(table.numeric[column] for column in others):
        return False
    batch = table.first_batch([first], [])
    if batch is None:
        return False
    row_ids = set(batch.text[first].dictionary.to_pylist())
    headings = {table.header[column] for column in others}
    if _is_counting(table):
        return row_ids == headings
    shared = row_ids & headings
    if not shared:
        return False
    may_be_chance = all(map(str.isdecimal, shared)) and not all(map(str.isdecimal, headings))
    return not may_be_chance
