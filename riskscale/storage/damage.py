"""The errors for a file that cannot be read: one that is damaged, undecodable, pickled, or not text."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riskscale.errors import InputError
from riskscale.storage.location import Location


class DamagedFileError(InputError):
    """A file that is lost or corrupt. If it is the job's own, in its checkpoint, the job writes it again."""

    def __init__(self, message: str, location: Location) -> None:
        super().__init__(message)
        self.location = location

    def __reduce__(self) -> tuple[type["DamagedFileError"], tuple[str, Location]]:
        """Workers send their errors to the client by pickle."""
        return type(self), (self.with_flags, self.location)


@contextmanager
def reporting_damage(errors: tuple[type[Exception], ...], problem: str, remedy: str) -> Iterator[None]:
    """Turn a library's ``errors`` about the content of a file into an ``InputError``.

    A failure of the disk or the network passes through unchanged, because a retry may cure it.
    """
    try:
        yield
    except (InputError, ConnectionError):
        raise
    except errors as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # A damaged offset makes a seek invalid.
            raise
        cause = " ".join(str(error).split())  # On one line.
        raise InputError(f"{problem} ({cause}). {remedy}") from error


def undecodable(array: object, cause: object) -> str:
    """The message for an array that is sound, as far as can be told, but needs a codec or a type that we lack."""
    return (
        f"{array} cannot be decoded by the libraries that are installed ({cause}). "
        "Install the package that adds what it needs, or save it again with a usual codec and data type."
    )


def pickled(path: Path, name: str) -> InputError:
    return InputError(
        f"'{name}' in {path} holds pickled objects, which could run code and are never loaded. "
        "Save it again as numbers or text, for example with .astype(str)."
    )


def pickle_file(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, which could run code and is never loaded. If you trust it, load it in Python "
        "and convert it: numpy.savez(path, features=..., subject=...), or DataFrame.to_parquet(path)."
    )
