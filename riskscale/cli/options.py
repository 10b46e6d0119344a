"""Groups of flags that several commands share. A flag that is not given leaves the function's default."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from typing import Any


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


def add_command(commands: Any, name: str, summary: str, function: str | None = None) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        argument_default=SUPPRESS,
        allow_abbrev=False,
    )
    # Before Python 3.14, argparse takes values such as -0.5,1 or -1e-3 for unknown flags.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.set_defaults(command=function or name, parser=parser)
    parser.add_argument("--config", metavar="FILE", help="a TOML job file of these options; flags override it")
    return parser


def allow_job_file(parser: ArgumentParser) -> None:
    """What is required may come from the file, so it is only checked once that has been read."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                allow_job_file(command)
        elif action.required:
            action.required, action.needed = False, True  # type: ignore[attr-defined]


def add_cluster(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("cluster (default: one thread a core, in this process)")
    group.add_argument("--workers", type=int, metavar="N", help="start N local worker processes")
    group.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask scheduler")
    group.add_argument("--scheduler-file", metavar="FILE", help="find the scheduler in the file that it wrote")
    group.add_argument(
        "--wait", type=float, metavar="SECONDS", help="for the scheduler and for a worker (default: 120)"
    )
    for flag, what in (("ca-file", "authority's certificate"), ("cert", "client's certificate"), ("key", "its key")):
        group.add_argument(f"--tls-{flag}", metavar="FILE", help=f"for a tls:// scheduler: {what}")


def add_input(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a Zarr store, an .npz, or a file that imports without options")
    parser.add_argument("--allow-missing-chunks", action="store_true", help="read absent Zarr chunks as the fill value")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace finished output")


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, metavar="S", help="seed of every random choice (default: 0)")


def add_direction(parser: ArgumentParser) -> None:
    direction = parser.add_mutually_exclusive_group()
    direction.add_argument("--higher-is-better", action="store_true", help="the scores are similarities")
    direction.add_argument(
        "--lower-is-better", action="store_false", dest="higher_is_better", help="the scores are distances"
    )
