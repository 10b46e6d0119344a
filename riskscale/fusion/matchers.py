"""Settle each input's name, metric and direction, and say which options changed nothing."""

import os
from collections.abc import Iterator
from dataclasses import replace

from riskscale.errors import InputError, Notice
from riskscale.fusion.mapping import Matcher
from riskscale.fusion.record import Fusion
from riskscale.inputs.schema import Input
from riskscale.options.fusion import FuseOptions
from riskscale.scan.plan import scan_settings


def directions_for_import(options: FuseOptions, given: Fusion | None) -> list[bool | None]:
    """What to tell the import of each input. A mapping knows what the flag said when it was fitted."""
    if given is None:
        return [options.higher_is_better] * len(options.inputs)
    return [None if matcher.metric else matcher.higher_is_better for matcher in given.matchers]


def matchers_of(inputs: list[Input], options: FuseOptions, given: Fusion | None) -> list[Matcher]:
    with_features = sum(data.kind == "features" for data in inputs)
    if len(options.metric) not in (0, min(1, with_features), with_features):
        remedy = "Give --metric one name for each, or one for all." if with_features else "Drop --metric."
        raise InputError(f"{with_features} of the inputs are features. {remedy}")
    metrics = iter((options.metric or (None,)) * with_features)
    found = []
    for number, data in enumerate(inputs):
        name = data.name if "/" in data.name else f"input {number + 1}"
        if data.kind not in ("features", "scores"):
            raise InputError(f"Fusion needs features, or a whole matrix of scores with its mates. {name} is neither.")
        if given is not None:
            old = given.matchers[number]
            if not may_be(data, old):
                raise InputError(f"{name} differs in kind or direction from {old.name}. Check the inputs' order.")
            found.append(replace(old, name=name))
            continue
        metric = next(metrics) if data.kind == "features" else None
        direction = options.higher_is_better if _lacks_direction(data) else None
        settings = scan_settings(data, metric, direction, (), 0)
        found.append(Matcher(name, settings.metric, settings.higher_is_better))
    return found


def may_be(data: Input, matcher: Matcher) -> bool:
    """Whether the input could be this matcher's, by what it says of itself."""
    if data.kind == "features":
        return matcher.metric is not None
    return matcher.metric is None and data.stated_direction() in (None, matcher.higher_is_better)


def idle_options(inputs: list[Input], options: FuseOptions) -> Iterator[Notice]:
    if options.higher_is_better is not None:
        imported = map(_is_imported, options.inputs, inputs)
        if not any(imported) and not any(map(_lacks_direction, inputs)):
            flag = "--higher-is-better" if options.higher_is_better else "--lower-is-better"
            yield Notice(
                "no-effect",
                f"{flag} had no effect: every input states its own direction, or has that of its metric. "
                "To change a direction, set 'higher_is_better' in that input.",
            )


def _lacks_direction(data: Input) -> bool:
    return data.kind == "scores" and data.stated_direction() is None


def _is_imported(source: object, data: Input) -> bool:
    """An imported file was given the flag, so the direction that it now states may be the flag's."""
    return isinstance(source, str | os.PathLike) and data.refingerprint is None
