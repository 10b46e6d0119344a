"""Find the files of a source: a file, a folder or a pattern."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from riskscale.errors import InputError
from riskscale.storage.folders import files_below, is_litter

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
