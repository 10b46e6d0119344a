"""Tell which column is which in a side file that has no header.

A column of ids holds the ids that the source has, or differs from row to row. A column of subjects repeats. Each
function says what it understood, and refuses if the columns could be read in another way.
"""

import logging
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError

log = logging.getLogger("riskscale")
FILE_SUFFIX = r"(?i)\.(jpe?g|png|bmp|tiff?|p[gpn]m|webp|gif|jp2|wsq|xyt|wav|flac|mp[34]|m4a|ogg|opus|sph|npy)\b"
Columns = dict[int, pa.Array]  # By their positions in the file.


def are_files(values: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, f"{FILE_SUFFIX}$")).as_py())


def look_like_ids(values: pa.Array) -> bool:
    """Ids of samples are numbered, or are files. The words of people's names are neither."""
    return bool(pc.all(pc.match_substring_regex(values, r"\d")).as_py()) or are_files(values)


def tell(path: str, meanings: dict[int, str]) -> None:
    described = " and ".join(f"column {column + 1} as {meaning}" for column, meaning in meanings.items())
    log.info("%s has no header. Read %s.", path, described)


def _ambiguous(path: str, columns: Columns, cause: str, remedy: str) -> InputError:
    return InputError(f"{path} seems to have {len(columns)} columns and no header, and {cause}. {remedy}")


def _numbers(columns: Sequence[int]) -> str:
    return " and ".join(str(column + 1) for column in columns[:5])


def _distinct(columns: Columns) -> list[int]:
    """The columns that differ in every row, apart from rows that are repeated whole."""
    table = pa.table({str(column): values for column, values in columns.items()})
    distinct_rows = len(table.group_by(table.column_names, use_threads=False).aggregate([]))
    return [column for column, values in columns.items() if len(pc.unique(values)) == distinct_rows]


def _varying(columns: Columns) -> list[int]:
    return [column for column, values in columns.items() if len(pc.unique(values)) > 1]


def matches(values: pa.Array, wanted: pa.Array) -> int:
    """How many of the wanted ids a column holds."""
    return pc.sum(pc.is_in(wanted, values), min_count=0).as_py()


def best_matching(columns: Columns, wanted: pa.Array | None) -> list[int]:
    """The columns that hold the most of the wanted ids. There are none if no column holds any."""
    if wanted is None:
        return []
    counts = {column: matches(values, wanted) for column, values in columns.items()}
    return [column for column, count in counts.items() if 0 < count == max(counts.values())]


def of_labels(path: str, columns: Columns, listed: pa.Array | None) -> tuple[int, int | None]:
    """The column of labels, and that of the samples' ids if there is one. The labels include those ``listed``."""
    if len(matching := best_matching(columns, listed)) == 1:
        return matching[0], None
    remedy = "Add a header that calls one of them 'subject' or, if each line is one id, replace its spaces."
    distinct = [column for column, values in columns.items() if len(pc.unique(values)) == len(values)]
    ids = [column for column in distinct if look_like_ids(columns[column])]
    if not ids and not all(values[0].as_py() for values in columns.values()):
        raise _ambiguous(path, columns, "its first row may be a title", f"Remove any title. {remedy}")
    if not ids:
        raise _ambiguous(path, columns, "none has a file's name or a number of its own in each row", remedy)
    files = [column for column in ids if are_files(columns[column])]
    repeating = [column for column in _varying(columns) if column not in distinct]
    if len(repeating) > 1:
        raise _ambiguous(path, columns, f"columns {_numbers(repeating)} repeat, as subjects do", remedy)
    if repeating:
        return repeating[0], (files or ids)[0]
    others = [column for column in columns if column not in files]
    if len(others) == 1:  # Each subject has one sample, as in a gallery.
        return others[0], files[0]
    raise _ambiguous(path, columns, "none repeats, as subjects do", remedy)


def of_subjects(path: str, columns: Columns, wanted: pa.Array | None) -> tuple[int, int]:
    """The columns of ids and of subjects. Of two that cannot be told apart, the ids are the first."""
    remedy = "Add a header that calls two of them 'id' and 'subject'."
    distinct = _distinct(columns)
    choices = best_matching(columns, wanted) or list(columns)
    choices = [column for column in choices if column in distinct] or choices
    choices = [column for column in choices if are_files(columns[column])] or choices
    if len(choices) > 1 and len(columns) > 2 and wanted is None:
        raise _ambiguous(path, columns, f"columns {_numbers(choices)} could each be the ids", remedy)
    others = [column for column in columns if column != choices[0]]
    if len(others) > 1:
        repeating = [column for column in _varying(columns) if column in others and column not in distinct]
        if len(repeating) != 1:
            raise _ambiguous(path, columns, f"columns {_numbers(repeating or others)} could be the subjects", remedy)
        others = repeating
    return choices[0], others[0]


def of_mates(path: str, columns: Columns, probes: pa.Array | None, templates: pa.Array | None) -> tuple[int, int]:
    """The columns of probes and of templates, which come in that order unless the ids show otherwise."""
    if probes is None or templates is None:
        known = dict.fromkeys(columns, (0, 0))
    else:
        known = {column: (matches(probes, values), matches(templates, values)) for column, values in columns.items()}
    id_columns = list(columns) if len(columns) == 2 else [column for column in columns if any(known[column])]
    if len(id_columns) != 2:
        remedy = "Add a header that calls two of them 'probe' and 'template'."
        raise _ambiguous(path, columns, f"{len(id_columns)} of them hold ids that have scores", remedy)
    first, second = id_columns
    known_in_order = known[first][0] + known[second][1]
    known_reversed = known[second][0] + known[first][1]
    return (second, first) if known_reversed > known_in_order else (first, second)


def of_attributes(path: str, columns: Columns, wanted: dict[str, pa.Array]) -> tuple[int, str]:
    """The column of keys, and which of the ``wanted`` kinds of id it holds."""
    share = {
        (column, kind): matches(values, ids) / len(ids)
        for kind, ids in wanted.items()
        for column, values in columns.items()
    }
    best = [key for key in share if 0 < share[key] == max(share.values())]
    if not best:
        raise InputError(f"{path} needs a header, with a column called 'subject' or 'sample_id', as the source has.")
    distinct = _distinct(columns)
    best = [(column, kind) for column, kind in best if column in distinct] or best
    if len(best) > 1:
        described = " or ".join(f"column {column + 1} as the {kind}" for column, kind in best[:3])
        remedy = "Add a header that calls one of them 'sample_id' or 'subject'."
        raise _ambiguous(path, columns, f"could be read with {described}", remedy)
    return best[0]


def begins_with_headings(keys: pa.Array, attributes: Columns, wanted: pa.Array) -> bool:
    """Whether the first row is a header of unfamiliar names: words that come only once, above a key that is unused."""
    first_cells = [values[0].as_py() for values in attributes.values()]
    are_words = all(cell[:1].isalpha() for cell in first_cells) and len(set(first_cells)) == len(first_cells)
    come_again = any(matches(values[:1], values[1:]) for values in attributes.values())
    return are_words and not come_again and not matches(keys[:1], wanted) and not look_like_ids(keys[:1])
