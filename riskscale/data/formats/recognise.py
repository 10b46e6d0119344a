"""Tell what format a source has, and hand it to that format's reader."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from riskscale.data.formats import arrays, embeddings, images, matrices, names, openbr, score_list, side_files, toolkits
from riskscale.data.formats.batch import Table
from riskscale.data.formats.containers import is_container
from riskscale.data.formats.lines import magic
from riskscale.data.formats.options import Options
from riskscale.data.formats.parsed import Pairs, Rows
from riskscale.data.formats.tables import open_table
from riskscale.errors import InputError

_LISTS: dict[str, Callable[[list[Path], Options], Pairs]] = {
    "list": score_list.read,
    "candidates": score_list.read_candidates,
    "bob": toolkits.read_bob,
    "pyeer": toolkits.read_pyeer,
    "kaldi": toolkits.read_kaldi,
    "csu": toolkits.read_csu,
    "frte": toolkits.read_frte,
}
_SINGLE: dict[str, Callable[[Path, Options], Rows]] = {
    "matrix": matrices.read_table,
    "embeddings": embeddings.read,
    "openbr": openbr.read,
}
FORMATS = (*_LISTS, *_SINGLE, "images")


def files_of(source: Path) -> list[Path]:
    """A file, the files below a folder, or those that match a pattern. Numbers in names are ordered by value."""
    if source.is_file():
        return [source]
    if source.is_dir():
        found = [
            p
            for p in source.rglob("*")
            if not any(part.startswith((".", "_SUCCESS")) for part in p.relative_to(source).parts)
        ]
    else:
        found = list(Path(source.anchor).glob(str(source.relative_to(source.anchor)))) if "*" in str(source) else []
    if not (files := [path for path in found if path.is_file()]):
        raise InputError(f"There is no file or Zarr store at {source}. Check the path.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path)))


def read(source: Path, format: str | None, options: Options, opened: ExitStack) -> tuple[str, Rows | Pairs]:
    if format is not None and (format := format.lower()) not in FORMATS:
        raise InputError(f"The format {format!r} is unknown. Choose one of: {', '.join(FORMATS)}.")
    if source.exists() and is_container(source):
        if format not in (None, "matrix", "embeddings"):
            raise InputError(f"{source} holds arrays, so its --format is matrix or embeddings.")
        rows = arrays.read(source, options, format, opened)
        return "matrix" if rows.main == "scores" else "embeddings", rows
    side = {
        Path(path).resolve()
        for path in (options.subjects, options.mates, options.attributes, options.gallery_labels)
        if path
    }
    files = [path for path in files_of(source) if path not in side] or [source]
    if re.match(rb"\x80[\x02-\x05]", magic(files[0])) or files[0].suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{files[0]} is a pickle, which could run code and is never loaded. If you trust it, load it in Python "
            "and convert it: numpy.savez(path, features=..., subject=...), or DataFrame.to_parquet(path)."
        )
    format = format or _format_of(files, options)
    if format == "images":
        return format, images.read(source, files, options)
    if format in _LISTS:
        return format, _LISTS[format](files, options)
    if len(files) > 1:
        raise InputError(f"{source} is {len(files):,} files, and the {format} format is one. Name it, or join them.")
    return format, _SINGLE[format](files[0], options)


def _format_of(files: list[Path], options: Options) -> str:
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
        raise InputError(
            f"{table.path} has {seen}, so its format is not clear. Pass --format {could}; see also --columns."
        )
    return candidates[0]


def _by_shape(table: Table, options: Options) -> list[str]:
    numeric = [table.numeric[n] for n in table.used]
    by_spaces = getattr(getattr(table, "layout", None), "delimiter", "") in (" ", "\t")
    if options.labels:
        return ["embeddings"]
    if len(numeric) == 3:
        if not options.mates:
            return ["pyeer"] if options.subjects else ["pyeer", "kaldi"]
        return ["kaldi" if len(side_files.side_table(options.mates, options).used) == 3 else "pyeer"]
    if len(numeric) in (4, 5) and by_spaces:
        return ["bob"] if not numeric[-2] else ["bob", "embeddings", "matrix"]
    if len(numeric) == 6 and options.mates:
        return ["frte"]
    return ["embeddings"] if len(numeric) > 6 and not numeric[0] and options.higher_is_better is None else []


def _by_header(table: Table, options: Options) -> list[str]:
    plains = [names.plain(table.header[n]) for n in table.used] if table.header else []

    def has(role: str) -> bool:
        return role in options.columns or any(name in names.NAMES[role] for name in plains)

    if "candidaterank" in plains and "searchretcode" in plains:
        return ["frte"]
    if has("score") and (has("probe") or has("probe_subject") or len(plains) < 8):
        return ["list"]
    if options.higher_is_better is not None:  # Only scores have a direction.
        return ["matrix"] if all(table.numeric[n] for n in table.used[1:]) else ["list", "matrix"]
    if has("subject") or options.labels or "features" in options.columns:
        return ["embeddings"] if not _names_its_rows(table) else ["embeddings", "matrix"]
    return ["matrix"] if _names_its_rows(table) else ["list", "matrix", "embeddings"]


def _names_its_rows(table: Table) -> bool:
    """Whether the header holds ids from the first column, and is not merely the features' numbers."""
    header, first = list(table.header or ()), table.used[0]
    others = [header[n] for n in table.used[1:]]
    if others in ([str(n + start) for n in range(len(others))] for start in (0, 1)) or not all(
        table.numeric[first + 1 :]
    ):
        return False
    batch = next(table.batches([first], []), None)
    return bool(batch and set(batch.text[first].dictionary.to_pylist()) & {n for n in others if not n.isdecimal()})
