"""Work out a source's format.

Binary files are told by their first bytes, and tables by their column names or, failing those, their shape. For
example, four columns separated by spaces, the third of them text, are bob's format. If several formats fit, we do
not guess: the error lists them.
"""

from pathlib import Path

from riskscale.errors import ImportOptionError
from riskscale.importing import side_files
from riskscale.importing.formats import images, openbr
from riskscale.importing.layout import open_table
from riskscale.importing.side_tables import holds_flags
from riskscale.importing.tables import NEITHER, TableFile
from riskscale.importing.text import SPACES, TextTable
from riskscale.inputs import names
from riskscale.options.data import FORMATS, FileOptions

_MOST = 0.9  # As a share of rows.


def has_score_column(table: TableFile, options: FileOptions) -> bool:
    return names.find("score", table.header, options.columns, table.path) is not None


def format_of(files: list[Path], options: FileOptions) -> str:
    if any(path.suffix.lower() in images.SUFFIXES for path in files):
        return "images"
    if len(files) > 1 and any(str(name).lower().endswith(".srt") for name in (*files, options.subjects)):
        return "csu"
    if openbr.is_openbr(files[0]):
        return "openbr"
    return format_of_table(open_table(files[0], options), options)


def format_of_table(table: TableFile, options: FileOptions) -> str:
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
    if width == 4 and (formats := _with_a_column_of_trials(table)):
        return formats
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


def _with_a_column_of_trials(table: TableFile) -> list[str]:
    """The formats that fit four columns, if they may be two ids, a score, and whether the pair is a target."""
    first, second, third, fourth = table.used
    if table.numeric[third] and not table.numeric[fourth]:  # bob's files end in a score.
        return ["kaldi"] if _is_mostly_flags(table, fourth) else []
    if not table.numeric[fourth]:
        return []
    if not table.numeric[third]:
        return ["kaldi"] if _is_mostly_flags(table, third) else []
    if table.numeric[first] or table.numeric[second]:
        return []
    if holds_flags(table, fourth):
        return ["kaldi"]
    return ["kaldi", "bob"] if holds_flags(table, third) else []  # bob's probes may be called 0 and 1.


def _is_mostly_flags(table: TableFile, column: int) -> bool:
    """A misspelt one is then an error that names its line."""
    batch = table.first_batch([column], [])
    return batch is not None and bool((batch.meanings(column) != NEITHER).mean() > _MOST)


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
    if first in (*table.lists, *table.opaque) or not all(table.numeric[column] for column in others):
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
