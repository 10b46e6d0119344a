"""Which options a command takes, and how the text after each one's flag is read."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass, fields

from riskscale.cli.commands import Command
from riskscale.options import OnCluster, Option, Writes, option, options_of
from riskscale.options.accepted import OptionKind


@dataclass(frozen=True)
class _DaskFlags:
    """A Python caller gives these to Dask itself."""

    scheduler_file: str = option("find the scheduler in the file that it wrote", "FILE")
    wait: float = option("seconds to wait for the scheduler, and for a worker", "SECONDS", 120)
    tls_ca_file: str = option("for a tls:// scheduler: the authority's certificate", "FILE")
    tls_cert: str = option("for a tls:// scheduler: the client's certificate", "FILE")
    tls_key: str = option("for a tls:// scheduler: the client's key", "FILE")


@dataclass(frozen=True)
class _JsonFlag:
    json: bool = option("print JSON in place of the tables", default=False)


@dataclass(frozen=True)
class _DetailsFlag:
    details: bool = option("print every table and every warning, and not just one screen", default=False)


def command_line_options(command: Command) -> dict[str, Option]:
    """In the order of the help: the required ones first, then the command's own, and those of the cluster last."""
    shared = {field.name for field in fields(Writes)}
    options = sorted(options_of(command.struct), key=lambda option: (not option.is_required, option.name in shared))
    if issubclass(command.struct, OnCluster):
        options += options_of(_DaskFlags)
    if command.one_screen:
        options += options_of(_DetailsFlag)
    if command.has_json:
        options += options_of(_JsonFlag)
    return {option.name: option for option in options}


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number; write, for example, 5000 or 1e6") from None
    return int(value) if value.is_integer() else value


def _split_at_commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _numbers(text: str) -> list[float]:
    parts = _split_at_commas(text)
    has_thousands_separator = any(len(part) == 3 and part.isdigit() and part.startswith("0") for part in parts[1:])
    if has_thousands_separator:
        raise ArgumentTypeError(f"commas separate values in {text!r}; write 1000000 or 1e6, not 1,000,000")
    return [_number(part) for part in parts]


def _image_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?P<width>\d+)\s*[x×,]\s*(?P<height>\d+)", text.strip().lower())
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a width and a height, such as 46x56")
    return int(match["width"]), int(match["height"])


def _roles(text: str) -> dict[str, str]:
    columns = {}
    for part in text.split(","):
        written_role, _, column = part.partition("=")
        if not column:
            raise ArgumentTypeError(f"{text!r} is not of the form score=NAME,probe=NAME")
        role = written_role.strip().lower().replace("-", "_")
        columns[role] = column.strip()
    return columns


# The text of any other kind is kept as it is.
READERS: dict[OptionKind, Callable[[str], object]] = {
    OptionKind.NUMBER: _number,
    OptionKind.NUMBERS: _numbers,
    OptionKind.NAMES: _split_at_commas,
    OptionKind.LABELS: _split_at_commas,
    OptionKind.IMAGE_SIZE: _image_size,
    OptionKind.ROLES: _roles,
}
# Several of these are written as one argument, with commas between them.
COMMA_LISTS = (OptionKind.NUMBERS, OptionKind.NAMES, OptionKind.LABELS)
# Several of these are written as several arguments, since a path may hold a comma.
PATH_LISTS = (OptionKind.PATHS, OptionKind.SOURCES, OptionKind.LABELLED_SOURCES)
