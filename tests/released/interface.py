"""Describe the public interface as plain data.

At a release, keep what ``python -m tests.released.interface`` prints.
"""

import argparse
import dataclasses
import inspect
import json
import typing

import riskscale
from riskscale import plots
from riskscale.cli.parser import build_parser


def functions():
    """For each public callable, its parameters in order, each with its kind and its default."""
    found = {name: getattr(riskscale, name) for name in riskscale.__all__ if name not in ("InputError", "__version__")}
    found |= {f"plots.{name}": getattr(plots, name) for name in plots.__all__}
    found |= {f"TBT.{name}": getattr(riskscale.TBT, name) for name in ("fit", "transform", "verify", "save", "load")}
    return {
        name: {p.name: f"{p.kind.name} {p.default!r}" for p in inspect.signature(function).parameters.values()}
        for name, function in found.items()
        if inspect.isroutine(function) or function is riskscale.TBT
    }


def attributes(kind, path):
    """Every dotted path that a program can follow from a value of this type."""
    for argument in typing.get_args(kind):
        yield from attributes(argument, path)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        for name in sorted({*hints, *dir(kind)}):
            if not name.startswith("_"):
                yield f"{path}.{name}"
                yield from attributes(hints.get(name), f"{path}.{name}")


def returned():
    routines = {name: value for name in riskscale.__all__ if inspect.isroutine(value := getattr(riskscale, name))}
    return {
        name: sorted(attributes(inspect.signature(function, eval_str=False).return_annotation, ""))
        for name, function in routines.items()
        if name not in ("demo", "read_result")  # They return what run_audit does.
    }


def commands(parser=None, name=""):
    """For each command, its flags and then its positional arguments in order."""
    found = {name: {"flags": [], "positional": []}}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                found |= commands(command, f"{name} {word}".strip())
        elif action.option_strings:
            found[name]["flags"] += [flag + " VALUE" * (action.nargs != 0) for flag in action.option_strings]
        else:
            found[name]["positional"].append(action.dest)
    return found


def describe():
    return {
        "version": riskscale.__version__,
        "names": riskscale.__all__,
        "functions": functions(),
        "returned": returned(),
        "commands": commands(),
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
