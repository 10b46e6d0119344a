"""List the files below a folder, or those that match a pattern, on a disk or in a bucket.

``pyarrow.dataset`` will not do for this. It has no patterns, cannot tell that a file has changed, and passes over a
broken link in silence.
"""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from riskscale.errors import InputError
from riskscale.storage.folders import files_below, is_litter
from riskscale.storage.location import Location

_JOB_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # Spark and Dask leave these beside a table's parts.
_MARK_OF_RESULT = "/scan.zarr/zarr.json"  # The output of an audit or a search has this file.


def list_files(origin: Location) -> tuple[Location, dict[str, str]]:
    """The folder that the files' names start from, and the stamp of each file by its name."""
    if stamp := origin.stamp():
        return origin.parent, {origin.name: stamp}
    if not origin.can_list:
        raise InputError(f"There is nothing at {origin}. Check the path.")
    folder = origin
    stamps = _stamps_below(folder, _is_not_data)
    if not stamps and origin.may_be_pattern:
        while folder.may_be_pattern and not _is_folder_on_disk(folder):
            folder = folder.parent
        stamps = _matching(folder, origin.url.removeprefix(folder.url).lstrip("/"))
    return folder, _without_results(stamps)


def _is_folder_on_disk(location: Location) -> bool:
    """Its name may have brackets, for all that it is no pattern."""
    return location.is_local and Path(location.url).is_dir()


def _without_results(stamps: dict[str, str]) -> dict[str, str]:
    """An audit may have been written into the folder that it audits."""
    results = tuple(f"{name.removesuffix(_MARK_OF_RESULT)}/" for name in stamps if name.endswith(_MARK_OF_RESULT))
    return {name: stamp for name, stamp in stamps.items() if not name.startswith(results)}


def _is_not_data(name: str) -> bool:
    return is_litter(name) or name.startswith((".", *_JOB_MARKERS))


def _stamps_below(
    folder: Location,
    passed_over: Callable[[str], bool],
    is_wanted: Callable[[str], bool] = bool,
    depth: int | None = None,
) -> dict[str, str]:
    """The stamp of each wanted file, by its path below the folder. ``depth`` only spares a disk a long walk."""
    if not folder.is_local:
        listed = folder.files().items()
        return {name: stamp for name, stamp in listed if not any(map(passed_over, name.split("/"))) and is_wanted(name)}
    stamps = {}
    for path in files_below(Path(folder.url), passed_over, depth):
        name = path.relative_to(folder.url).as_posix()
        if not is_wanted(name):
            continue
        stamp = Location(str(path)).stamp()
        if stamp is None:
            raise InputError(f"{path} is a broken link, or not a plain file. Repair or remove it.")
        stamps[name] = stamp
    return stamps


def _matching(folder: Location, pattern: str) -> dict[str, str]:
    """The files that match or, if none does, the files in the folders that match.

    As in a shell, a wildcard does not match the dot that begins a hidden name.
    """
    levels = pattern.split("/")
    spelled_out = [level for level in levels if _is_not_data(level)]

    def passed_over(name: str) -> bool:
        return _is_not_data(name) and not any(fnmatchcase(name, level) for level in spelled_out)

    def files_matching(levels: list[str]) -> dict[str, str]:
        depth = None if "**" in levels else len(levels)
        return _stamps_below(folder, passed_over, lambda name: _matches(name.split("/"), levels), depth)

    return files_matching(levels) or files_matching([*levels, "**", "*"])


def _matches(path: Sequence[str], levels: Sequence[str]) -> bool:
    """``**`` stands for any number of folders."""
    if not levels or not path:
        return not levels and not path
    if levels[0] == "**":
        return any(_matches(path[skipped:], levels[1:]) for skipped in range(len(path) + 1))
    return fnmatchcase(path[0], levels[0]) and _matches(path[1:], levels[1:])
