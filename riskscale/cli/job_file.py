"""Read a TOML file of a command's options."""

import sys
import tomllib
from argparse import ArgumentTypeError
from pathlib import Path

from riskscale.cli.commands import COMMANDS, Command
from riskscale.cli.flags import COMMA_LISTS, PATH_LISTS, READERS, command_line_options
from riskscale.cli.screen import wrapped
from riskscale.errors import InputError, known_key
from riskscale.options import Option
from riskscale.options.accepted import OptionKind
from riskscale.options.checks import several


def read_job_file(path: Path, command: Command) -> dict[str, object]:
    """The value of each option that the file sets, as its flag would give it."""
    options = command_line_options(command)
    option_of_key = _options_of_scans(command) | options
    if "higher_is_better" in option_of_key:
        option_of_key["lower_is_better"] = option_of_key["higher_is_better"]
    given: dict[str, object] = {}
    for written_key, written_value in _read_toml(path).items():
        key = known_key(written_key, option_of_key, path)
        option = option_of_key[key]
        if option.name in given:
            raise InputError(f"{path} sets {option.name} twice. Keep one.")
        try:
            value = _as_if_typed(option.kind, written_value)
        except ArgumentTypeError as error:
            raise InputError(f"The key {written_key!r} in {path} is not valid: {error}.") from None
        given[option.name] = not value if key == "lower_is_better" else value
    if for_a_scan := [name for name in given if name not in options]:
        keys = ", ".join(for_a_scan)
        print(wrapped(f"warning: Without a new scan, these keys of {path} have no effect: {keys}."), file=sys.stderr)
    return {name: value for name, value in given.items() if name in options}


def _options_of_scans(command: Command) -> dict[str, Option]:
    """``predict`` takes the job file of a scan too, so that its gates need not be written twice."""
    if command is not COMMANDS["predict"]:
        return {}
    return command_line_options(COMMANDS["duplicates"]) | command_line_options(COMMANDS["audit"])


def _read_toml(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no job file at {path}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Repair it.") from None


def _as_if_typed(kind: OptionKind, value: object) -> object:
    """A value from a job file, read as it would be after its flag."""
    if kind is OptionKind.GATES:  # They have no flag, and are checked by ``Gates.of``.
        return value
    if kind is OptionKind.SWITCH:
        if not isinstance(value, bool):
            raise ArgumentTypeError("it must be true or false")
        return value
    if isinstance(value, bool):
        raise ArgumentTypeError("it cannot be true or false")
    if kind in PATH_LISTS and isinstance(value, list):
        return [_as_if_typed(OptionKind.PATH, path) for path in value]
    if kind in COMMA_LISTS and value == []:
        return value
    if kind in READERS:
        read = READERS[kind]
        return read(_as_text_of_flag(kind, value))
    if not isinstance(value, str):
        raise ArgumentTypeError("it must be text, in quotes")
    return value


def _as_text_of_flag(kind: OptionKind, value: object) -> str:
    if not isinstance(value, dict):
        return ",".join(str(part) for part in several(value))
    if kind is not OptionKind.ROLES:
        raise ArgumentTypeError("it cannot be a table")
    return ",".join(f"{role}={column}" for role, column in value.items())
