"""Make each command's flags from its options, and read a job file of the same options."""

import re
import sys
import tomllib
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Any

from riskscale.cli.commands import COMMANDS, Command
from riskscale.errors import InputError, known_key
from riskscale.options import ImageSize, Names, Numbers, OnCluster, Sources, Writes, described, flag_of, option, several
from riskscale.options.data import Roles
from riskscale.version import __version__


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number; write, for example, 5000 or 1e6") from None
    return int(value) if value.is_integer() else value


def numbers(text: str) -> list[float]:
    parts = [part.strip() for part in text.split(",")]
    if any(len(part) == 3 and part.isdigit() and part[0] == "0" for part in parts[1:]):
        raise ArgumentTypeError(f"commas separate values in {text!r}; write 1000000 or 1e6, not 1,000,000")
    return [number(part) for part in parts]


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)\s*[x×,]\s*(\d+)", text.strip().lower())):
        raise ArgumentTypeError(f"{text!r} is not a width and a height, such as 46x56")
    return int(match[1]), int(match[2])


def _roles(text: str) -> dict[str, str]:
    parts = [part.partition("=") for part in text.split(",")]
    if not all(name for _, _, name in parts):
        raise ArgumentTypeError(f"{text!r} is not of the form score=NAME,probe=NAME")
    return {role.strip().lower().replace("-", "_"): name.strip() for role, _, name in parts}


# How the text after a flag is read, by the type of its option. Any other type is text.
_READERS: dict[Any, Callable[[str], Any]] = {
    **dict.fromkeys([int, int | None, float, float | None], number),
    Numbers: numbers,
    Names: names,
    ImageSize: image_size,
    Roles: _roles,
}
_SWITCHES = (bool, bool | None)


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


def _options_of(command: Command) -> dict[str, Field[Any]]:
    """In the order of the help: the command's own first, and those of the cluster last."""
    shared = [each.name for each in fields(Writes)]
    own = sorted(fields(command.struct), key=lambda each: (each.default is not MISSING, each.name in shared))
    extra = [*fields(_DaskFlags) * issubclass(command.struct, OnCluster), *fields(_JsonFlag) * command.has_json]
    return {each.name: each for each in (*own, *extra)}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="riskscale",
        description="Forecast how the accuracy of a biometric search falls as its gallery grows.",
        epilog="Exit status: 0 done, 2 bad input or usage, 3 a gate failed, 1 anything else.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"riskscale {__version__}")
    menus = {"": parser.add_subparsers(title="commands", metavar="COMMAND", required=True)}
    for name, command in COMMANDS.items():
        menu, _, word = name.rpartition(" ")
        if menu not in menus:
            parent = menus[""].add_parser(menu, help="train, apply or evaluate the threshold balanced transformation")
            menus[menu] = parent.add_subparsers(title="commands", metavar="COMMAND", required=True)
        about = f"{command.summary[0].upper()}{command.summary[1:]}."
        own = menus[menu].add_parser(
            word, help=command.summary, description=about, argument_default=SUPPRESS, allow_abbrev=False
        )
        own.set_defaults(command=name, usage_error=own.error)
        for each in _options_of(command).values():
            _add_flag(own, each)
        own.add_argument("--config", metavar="FILE", help="a TOML job file of these options; flags override it")
    return parser


def _add_flag(parser: ArgumentParser, option: Field[Any]) -> None:
    traits, help = option.metadata, described(option).replace("%", "%%")
    if traits.get("positional"):
        # It may come from a job file, so parse() checks for it once that has been read.
        count = "*" if option.type == Sources else None
        parser.add_argument(option.name, nargs=count, metavar=traits["metavar"], help=help).required = False
    elif option.name == "higher_is_better":
        either = parser.add_mutually_exclusive_group()
        either.add_argument("--higher-is-better", action="store_true", help="the scores are similarities")
        either.add_argument("--lower-is-better", action="store_false", dest=option.name, help="they are distances")
    elif option.type in _SWITCHES:
        action = "store_true" if option.type is bool else BooleanOptionalAction
        parser.add_argument(flag_of(option.name), action=action, help=help)
    elif option.type == Sources:
        parser.add_argument(flag_of(option.name), action="extend", nargs="+", metavar=traits["metavar"], help=help)
    elif not traits.get("file_only"):
        flags = [flag_of(option.name), *traits.get("alias", "").split()]
        parser.add_argument(*flags, type=_READERS.get(option.type, str), metavar=traits["metavar"], help=help)


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The name of the command, and its options: those of the job file, overridden by the flags."""
    # Before Python 3.14, argparse takes a value such as -0.5,1 for an unknown flag, unless "=" joins it to its own.
    joined = re.sub(r"(\0--[a-z-]+)\0(?=-\.?\d)", r"\1=", "\0".join(["", *arguments]))
    flags = vars(build_parser().parse_args(joined.split("\0")[1:]))
    _warn_of_repeats(arguments, _options_of(COMMANDS[flags["command"]]))
    name, usage_error, job_file = flags.pop("command"), flags.pop("usage_error"), flags.pop("config", None)
    options = _options_of(COMMANDS[name])
    given = {} if job_file is None else _read_job_file(Path(job_file), options)
    if flags.keys() & {"workers", "scheduler"}:  # Either flag overrides the file's choice of cluster.
        given = {key: value for key, value in given.items() if key not in ("workers", "scheduler")}
    given |= flags
    if absent := [each for each in options.values() if each.default is MISSING and each.name not in given]:
        shown = [each.metadata["metavar"] if "positional" in each.metadata else flag_of(each.name) for each in absent]
        usage_error(f"the following arguments are required: {', '.join(shown)}")
    return name, given


def _warn_of_repeats(arguments: Sequence[str], options: dict[str, Field[Any]]) -> None:
    """A flag that is given again replaces its earlier value, unless it gathers files."""
    types = {flag_of(name): option.type for name, option in options.items()} | {"--config": str}
    for flag, times in Counter(argument.partition("=")[0] for argument in arguments).items():
        if times > 1 and flag in types and types[flag] not in (Sources, *_SWITCHES):
            remedy = (
                " To give several values, put commas between them." if types[flag] in (Numbers, Names, Roles) else ""
            )
            print(f"warning: {flag} is given {times} times, and only the last has any effect.{remedy}", file=sys.stderr)


def _read_job_file(path: Path, options: dict[str, Field[Any]]) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no job file at {path}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. Repair it.") from None
    keys = options | ({"lower_is_better": options["higher_is_better"]} if "higher_is_better" in options else {})
    given: dict[str, Any] = {}
    for written, value in table.items():
        option = keys[key := known_key(written, keys, path)]
        if option.name in given:
            raise InputError(f"{path} sets {option.name} twice. Keep one.")
        try:
            value = value if "file_only" in option.metadata else _as_if_typed(option.type, value)
        except ArgumentTypeError as error:
            raise InputError(f"The key {written!r} in {path} is not valid: {error}.") from None
        given[option.name] = not value if key == "lower_is_better" else value
    return given


def _as_if_typed(kind: Any, value: Any) -> Any:
    """A value from a job file, read as it would be after its flag."""
    if (kind in _SWITCHES) != isinstance(value, bool):
        raise ArgumentTypeError("it must be true or false" if kind in _SWITCHES else "it cannot be true or false")
    if kind in _SWITCHES or (kind in (Numbers, Names) and value == []):
        return value
    if kind == Sources and isinstance(value, list):
        return [_as_if_typed(str, each) for each in value]
    if kind not in _READERS and not isinstance(value, str):
        raise ArgumentTypeError("it must be text, in quotes")
    if isinstance(value, dict):
        if kind != Roles:
            raise ArgumentTypeError("it cannot be a table")
        value = [f"{role}={name}" for role, name in value.items()]
    return _READERS.get(kind, str)(",".join(map(str, several(value))))
