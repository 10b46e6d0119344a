"""Each command's options, declared once as a frozen struct.

The public function's signature and docstring, the command's flags, the keys of its job file and the settings that a
result records all follow from the struct. A field's type is that of its value once it has been checked; ``accepted``
has the types that a caller may give. Nothing here imports a numerical library, which keeps ``--help`` quick.
"""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import wraps
from types import NoneType
from typing import TypeVar, cast, get_args

from riskscale.errors import in_python
from riskscale.options.accepted import LabelledSource, OptionKind, PathLike, usual_kind
from riskscale.options.checks import several, whole

Tidy = TypeVar("Tidy")
Struct = TypeVar("Struct", bound="Options")
Returned = TypeVar("Returned")

_MAX_WORKERS = 1024
_DOCSTRING_WIDTH = 100


def option(
    help: str,
    metavar: str = "",
    default: object = None,
    *,
    check: Callable[..., Tidy] | None = None,
    kind: OptionKind | None = None,
    recorded: bool = True,
    positional: bool = False,
    takes_the_rest: bool = False,
    alias: str | None = None,
) -> Tidy:
    """Declare a field of a struct. ``Option`` says what the arguments mean. A default of MISSING makes it required."""
    declared = {
        "help": help,
        "metavar": metavar,
        "check": check,
        "kind": kind,
        "recorded": recorded,
        "positional": positional,
        "takes_the_rest": takes_the_rest,
        "alias": alias,
    }
    # An instance holds what the check returns, and not this Field, so mypy holds the check to the field's type.
    return cast(Tidy, field(default=default, metadata=declared))


def argument(help: str, metavar: str) -> PathLike:
    """A required path that is positional on the command line too."""
    return option(help, metavar, MISSING, positional=True, recorded=False)


def an_input() -> LabelledSource:
    help = "a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two arrays"
    return argument(help, "INPUT")


def an_output(help: str, metavar: str) -> PathLike:
    return option(help, metavar, MISSING, recorded=False)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Option:
    """All that a struct declares about one of its fields."""

    name: str
    help: str
    metavar: str
    default: object
    kind: OptionKind
    may_be_none: bool
    check: Callable[..., object] | None  # As in ``checks``.
    recorded: bool  # False if it cannot change the result.
    positional: bool  # On the command line.
    takes_the_rest: bool  # In Python, it also gathers any further positional arguments.
    alias: str | None  # A second flag.

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def accepted_type(self) -> str:
        return f"{self.kind.value} | None" if self.may_be_none else self.kind.value

    @property
    def description(self) -> str:
        """The help, with the default if that is worth stating."""
        if self.default in (None, MISSING, ()) or self.default is False:  # A default of 0 is stated.
            return self.help
        default = ",".join(str(value) for value in several(self.default))
        return f"{self.help} (default: {default})"


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for option in options_of(type(self)):
            value = getattr(self, option.name)
            is_unset = value is None and option.default is None
            if option.check and not is_unset:
                object.__setattr__(self, option.name, option.check(value, option.flag))


def options_of(struct: type) -> list[Option]:
    options = []
    for struct_field in fields(struct):
        declared = dict(struct_field.metadata)
        kind = declared.pop("kind") or usual_kind(struct_field.type)
        default = struct_field.default
        may_be_none = default is None or NoneType in get_args(struct_field.type)
        options.append(Option(name=struct_field.name, default=default, kind=kind, may_be_none=may_be_none, **declared))
    return options


@dataclass(frozen=True, kw_only=True)
class OnCluster(Options):
    workers: int | None = option(
        "start this many local worker processes (default: the current Dask client, or a thread on each core)",
        "N",
        check=whole(1, _MAX_WORKERS),
        recorded=False,
    )
    scheduler: str | None = option("use a running Dask scheduler", "ADDRESS", recorded=False)


@dataclass(frozen=True, kw_only=True)
class Writes(OnCluster):
    overwrite: bool = option("replace finished output", default=False, recorded=False)


@dataclass(frozen=True, kw_only=True)
class Reads(Options):
    allow_missing_chunks: bool = option("read absent Zarr chunks as the fill value", default=False)


@dataclass(frozen=True, kw_only=True)
class Seeded(Options):
    seed: int = option("the seed of every random choice", "S", 0, check=whole(0))


def takes(struct: type[Struct]) -> Callable[[Callable[[Struct], Returned]], Callable[..., Returned]]:
    """Turn a function of one struct into a public function of the struct's fields, and document them.

    A type checker cannot follow this, so ``riskscale/__init__.pyi`` spells out each signature that is made here.
    """
    by_name = {option.name: option for option in options_of(struct)}
    parameters = [
        parameter.replace(annotation=by_name[name].accepted_type)
        for name, parameter in inspect.signature(struct).parameters.items()
    ]
    in_order = [by_name[parameter.name] for parameter in parameters]

    def decorate(function: Callable[[Struct], Returned]) -> Callable[..., Returned]:
        @wraps(function)
        def public(*arguments: object, **keywords: object) -> Returned:
            return function(struct(*_with_rest_gathered(arguments, in_order), **keywords))

        public.__doc__ = _with_parameters(function.__doc__ or "", in_order)
        vars(public)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        return public

    return decorate


def _with_rest_gathered(arguments: tuple[object, ...], options: Sequence[Option]) -> tuple[object, ...]:
    """``compare(a, b, c, d)`` means ``compare(a, b, [c, d])``."""
    for place, option in enumerate(options):
        rest = arguments[place:]
        if option.takes_the_rest and len(rest) > 1:
            return (*arguments[:place], list(rest))
    return arguments


def _with_parameters(docstring: str, options: Sequence[Option]) -> str:
    """The docstring, with a section on the parameters before its section "Returns"."""
    lines = ["Parameters", "----------"]
    for option in options:
        description = textwrap.fill(in_python(option.description), _DOCSTRING_WIDTH)
        lines += [option.name, textwrap.indent(description, "    ")]
    section = "\n".join(lines)
    return inspect.cleandoc(docstring).replace("Returns\n", f"{section}\n\nReturns\n", 1)
