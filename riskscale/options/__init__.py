"""Each command's options, declared once as a frozen struct.

The public function's signature and docstring, the command's flags, the keys of its job file and the settings that a
result records all follow from the struct. Nothing here imports a numerical library, which keeps ``--help`` quick.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, field, fields
from functools import wraps
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar

from riskscale.errors import InputError, in_python, whole_number

P = ParamSpec("P")
S = TypeVar("S")
R = TypeVar("R")
PathLike: TypeAlias = str | os.PathLike[str]
# The command line reads a flag by its type. A caller may give one value or several, and a check makes a tuple of them.
Numbers: TypeAlias = Annotated[Any, "numbers"]
Names: TypeAlias = Annotated[Any, "names"]
Sources: TypeAlias = Annotated[Any, "sources"]
ImageSize: TypeAlias = tuple[int, int] | None


def option(help: str, metavar: str = "", default: Any = None, **traits: Any) -> Any:
    """A field of a struct.

    Among the ``traits``, ``check(value, flag)`` returns the value in its tidy form, or raises ``InputError``.
    ``recorded=False`` marks an option that cannot change the result, and ``alias`` is a second flag. A field
    that ``takes_the_rest`` also gathers any further positional arguments.
    """
    return field(default=default, metadata={"help": help, "metavar": metavar, **traits})


def argument(help: str, metavar: str) -> Any:
    """A field that is positional on the command line too."""
    return option(help, metavar, MISSING, positional=True, recorded=False)


def an_input() -> Any:
    help = "a Zarr store, an .npz or a file that imports without options; in Python, also a Dataset or two arrays"
    return argument(help, "INPUT")


def an_output(help: str, metavar: str) -> Any:
    return option(help, metavar, MISSING, recorded=False)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def several(values: Any) -> tuple[Any, ...]:
    """``1e6`` means the same as ``[1e6]``."""
    return (values,) if isinstance(values, str) or not isinstance(values, Iterable) else tuple(values)


def sources(given: Any, _: str) -> list[Any]:
    """In Python, a tuple of features and their subjects is one source, and any other tuple or list is several."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and hasattr(given[0], "ndim")
    is_pair = is_pair and getattr(given[1], "ndim", 1) == 1 and not isinstance(given[1], str | os.PathLike)
    return list(given) if isinstance(given, list | tuple) and not is_pair else [given]


def whole(least: int, most: int = 10**15) -> Callable[[Any, str], int]:
    return lambda value, flag: whole_number(value, flag, least, most)


def one_of(*choices: str) -> Callable[[Any, str], str]:
    def check(value: Any, flag: str) -> str:
        if str(value).lower() not in choices:
            raise InputError(f"{value!r} is unknown as {flag}. Choose one of: {', '.join(choices)}.")
        return str(value).lower()

    return check


def width_and_height(value: Any, flag: str) -> tuple[int, ...]:
    if len(sides := several(value)) != 2:
        raise InputError(f"{flag} takes a width and a height, not {value!r}.")
    return tuple(whole_number(side, f"Each side of {flag}", 1, 1024) for side in sides)


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if "check" in each.metadata and not (value is None and each.default is None):
                object.__setattr__(self, each.name, each.metadata["check"](value, flag_of(each.name)))


@dataclass(frozen=True, kw_only=True)
class OnCluster(Options):
    workers: int | None = option(
        "start this many local worker processes (default: the current Dask client, or a thread on each core)",
        "N",
        check=whole(1, 1024),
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


def described(each: Any) -> str:
    """A field's help, with its default if that is worth stating."""
    shown = each.default not in (None, MISSING, ()) and each.default is not False
    return each.metadata["help"] + (f" (default: {','.join(map(str, several(each.default)))})" if shown else "")


def takes(struct: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Turn a function of one struct into a public function of the struct's fields, and document them."""

    def decorate(function: Callable[[S], R]) -> Callable[P, R]:
        @wraps(function)
        def public(*arguments: P.args, **keywords: P.kwargs) -> R:
            if len(arguments) > rest + 1:
                arguments = (*arguments[:rest], list(arguments[rest:]))  # type: ignore[assignment]
            return function(struct(*arguments, **keywords))

        signature = inspect.signature(struct).replace(return_annotation=inspect.signature(function).return_annotation)
        by_name = {each.name: each for each in fields(struct)}  # type: ignore[arg-type]
        rest = next(
            (n for n, name in enumerate(signature.parameters) if "takes_the_rest" in by_name[name].metadata), 99
        )
        entries = [
            f"{name}\n" + textwrap.indent(textwrap.fill(in_python(described(by_name[name])), 100), "    ")
            for name in signature.parameters
        ]
        section = "\n".join(["Parameters", "-" * 10, *entries, "", "Returns", ""])
        public.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("Returns\n", section, 1)
        vars(public)["__signature__"] = signature
        return public

    return decorate
