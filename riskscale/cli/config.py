"""Job files: a command's options in TOML. Flags override them."""

import tomllib
from argparse import Action, ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from riskscale.cli.options import names, numbers
from riskscale.errors import InputError, known_key

_RIVALS = {"workers": "scheduler", "scheduler": "workers"}


def with_job_file(parser: ArgumentParser, given: dict[str, Any]) -> dict[str, Any]:
    """The options of the command that ``parser`` reads, once the file is laid under the flags."""
    actions = [action for action in parser._actions if action.dest not in ("help", "config")]
    path = given.pop("config", None)
    options = {} if path is None else _read(Path(path), actions, has_gates=parser.prog.endswith(" audit"))
    typed = {name: value for name, value in given.items() if value is not parser.get_default(name)}
    options = given | {name: value for name, value in options.items() if _RIVALS.get(name) not in typed} | typed
    if absent := [a for a in actions if getattr(a, "needed", False) and a.dest not in options]:
        flags = ", ".join(a.option_strings[0] if a.option_strings else str(a.metavar) for a in absent)
        parser.error(f"the following arguments are required: {flags}")
    return options


def _read(path: Path, actions: list[Action], *, has_gates: bool) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no job file at {path}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Repair it.") from None
    by_key = {(a.option_strings or [a.dest])[0].lstrip("-").replace("-", "_"): a for a in actions}
    options: dict[str, Any] = {}
    for written, value in table.items():
        key = known_key(written, [*by_key, *["gates"] * has_gates], path)
        name = by_key[key].dest if key in by_key else key
        if name in options:
            raise InputError(f"{path} sets {name} twice. Keep one.")
        try:
            options[name] = _value(by_key[key], value) if key in by_key else value
        except (ArgumentTypeError, ValueError) as error:
            raise InputError(f"The key {written!r} in {path} is not valid: {error}.") from None
    return options


def _value(action: Action, value: Any) -> Any:
    """As if it had been typed after its flag."""
    if (action.nargs == 0) != isinstance(value, bool):
        raise ValueError("it must be true or false" if action.nargs == 0 else "it cannot be true or false")
    if action.nargs == 0:
        return value != (action.const is False)
    if action.type is None:
        if not isinstance(value, str):
            raise ValueError("it must be text, in quotes")
        return value
    if action.type is int and not isinstance(value, int):
        raise ValueError("it must be a whole number")
    if action.type in (names, numbers):
        if isinstance(value, dict):
            raise ValueError("it must be a list")
        if value == []:
            return []
    parts = [f"{role}={name}" for role, name in value.items()] if isinstance(value, dict) else value
    convert: Any = action.type
    return convert(",".join(map(str, parts)) if isinstance(parts, list) else str(parts))
