"""Walk local folders, and tell a user's files from the litter that file managers and archivers leave among them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

_LITTER = {
    *("__macosx", ".ds_store", "icon\r"),  # macOS
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),  # Windows
    *("lost+found", "@eadir", ".ipynb_checkpoints"),  # Linux, the thumbnails of a Synology server, and Jupyter
}
_APPLE_DOUBLE = "._"  # On other systems' disks, macOS keeps the extended attributes of NAME in ._NAME.


def is_litter(path: str) -> bool:
    """Whether a relative path, written with slashes, is litter or lies in a folder that is."""
    return any(part.lower() in _LITTER or part.startswith(_APPLE_DOUBLE) for part in path.split("/"))


def files_below(folder: Path, passed_over: Callable[[str], bool], depth: int | None = None) -> Iterator[Path]:
    """Everything below a folder that is not itself a folder. Links are followed, unless they lead in a circle.

    A ``depth`` of 1 gives only what lies in the folder itself.

    A folder that cannot be listed is an error. ``os.walk`` and ``Path.rglob`` would take it for an empty one.
    """

    def walk(current: Path, above: frozenset[Path]) -> Iterator[Path]:
        real = current.resolve()
        if real in above or len(above) == depth:
            return
        try:
            with os.scandir(current) as listing:
                entries = [entry for entry in listing if not passed_over(entry.name)]
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if entry.is_dir():
                yield from walk(Path(entry.path), above | {real})
            else:
                yield Path(entry.path)

    return walk(folder, frozenset())


def files_and_links_below(folder: Path, but: str) -> Iterator[Path]:
    """What lies in the folder itself, apart from the subfolder ``but``. A link is one entry, and is not followed."""
    for entry in folder.glob("*"):
        if entry.name != but:
            is_folder = entry.is_dir() and not entry.is_symlink()
            below = entry.rglob("*") if is_folder else [entry]
            yield from (path for path in below if path.is_symlink() or path.is_file())
