"""Settle each input's name, metric and direction, and say which options changed nothing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from riskscale.errors import InputError, Notice
from riskscale.fusion.mapping import Matcher
from riskscale.fusion.record import Fusion
from riskscale.inputs.schema import Input
from riskscale.options.fusion import FuseOptions
from riskscale.scan.plan import scan_settings
from riskscale.summary import ScanSettings


def directions_for_import(options: FuseOptions, given: Fusion | None) -> list[bool | None]:
    """What to tell the import of each input. A mapping knows what the flag said when it was fitted."""
    if given is None:
        return [options.higher_is_better] * len(options.inputs)
    return [None if matcher.metric else matcher.higher_is_better for matcher in given.matchers]


def matchers_of(inputs: list[Input], options: FuseOptions, given: Fusion | None) -> list[Matcher]:
    metrics = _metric_of_each(inputs, options.metric)
    matchers = []
    for number, data in enumerate(inputs):
        is_named_by_path = "/" in data.name
        name = data.name if is_named_by_path else f"input {number + 1}"
        if data.kind not in ("features", "scores"):
            raise InputError(f"Fusion needs features, or a whole matrix of scores with its mates. {name} is neither.")
        if given is None:
            matchers.append(_new_matcher(data, name, metrics[number], options.higher_is_better))
        else:
            matchers.append(_recorded_matcher(data, name, given.matchers[number]))
    return matchers


def _metric_of_each(inputs: list[Input], metric_names: Sequence[str]) -> list[str | None]:
    """What ``--metric`` says of each input: it has no name, one for all the inputs of features, or one for each."""
    with_features = [number for number, data in enumerate(inputs) if data.kind == "features"]
    metrics: list[str | None] = [None] * len(inputs)
    if not metric_names:
        return metrics
    if len(metric_names) == 1:
        metric_names = list(metric_names) * len(with_features)
    if not with_features or len(metric_names) != len(with_features):
        remedy = "Give --metric one name for each, or one for all." if with_features else "Drop --metric."
        raise InputError(f"{len(with_features)} of the inputs are features. {remedy}")
    for number, metric in zip(with_features, metric_names, strict=True):
        metrics[number] = metric
    return metrics


def _new_matcher(data: Input, name: str, metric: str | None, higher_is_better: bool | None) -> Matcher:
    """The flag for the direction serves only an input that states none."""
    direction_flag = higher_is_better if _lacks_direction(data) else None
    settings = scan_settings(data, metric, direction_flag, thresholds=(), seed=0)
    return Matcher(name=name, metric=settings.metric, higher_is_better=settings.higher_is_better)


def _recorded_matcher(data: Input, name: str, recorded: Matcher) -> Matcher:
    if not may_be(data, recorded):
        raise InputError(f"{name} differs in kind or direction from {recorded.name}. Check the inputs' order.")
    return replace(recorded, name=name)


def settings_of(data: Input, matcher: Matcher) -> ScanSettings:
    return scan_settings(data, matcher.metric, matcher.higher_is_better, thresholds=(), seed=0)


def may_be(data: Input, matcher: Matcher) -> bool:
    """Whether the input could be this matcher's, by what it says of itself."""
    if data.kind == "features":
        return matcher.metric is not None
    return matcher.metric is None and data.stated_direction() in (None, matcher.higher_is_better)


def idle_options(inputs: list[Input], options: FuseOptions) -> Iterator[Notice]:
    if options.higher_is_better is None:
        return
    any_is_imported = any(_is_imported(source, data) for source, data in zip(options.inputs, inputs, strict=True))
    any_lacks_direction = any(_lacks_direction(data) for data in inputs)
    if not any_is_imported and not any_lacks_direction:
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
    is_path = isinstance(source, str | os.PathLike)
    is_read_in_place = data.refingerprint is not None
    return is_path and not is_read_in_place
