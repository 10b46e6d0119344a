"""``metrics.prom``: a result's headline figures, in Prometheus's text format. docs/monitoring.md describes them.

The names and the labels are a promise, since alerts and dashboards rely on them. The file names no subject and no
path. Its samples carry no time, which the Pushgateway and the textfile collector would refuse.
"""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest

from riskscale.inputs.names import NAMES, plain
from riskscale.result import Cohorts, Decision, OpenSetRates, OperatingPoint, Prediction, Result, Returned

# Every metric is a gauge, and its name begins with "riskscale_".
DESCRIPTIONS = {
    "info": "Always 1. The kind of result, and the release that wrote it.",
    "finished_timestamp_seconds": "When the job finished, in seconds since the epoch.",
    "passed": "1 if no gate failed, and 0 otherwise.",
    "decision": "Always 1. The verdict, and the size and target FPIR that it is for.",
    "warnings": "How many warnings have this code.",
    "counts": "How many probes, owners, subjects and comparisons there were.",
    "duplicates": "How many records and pairs a search for duplicates found, and how many pairs have a verdict.",
    "rank1_rate": "The share of mated searches that put the mate first.",
    "threshold": "The score at which a candidate is accepted.",
    "fpir": "The share of searches without a mate that raise a false alarm.",
    "fnir": "The share of mated searches that do not accept the mate at rank 1.",
    "group_owners": "How many people a group's rates rest on.",
    "group_rank1_rate": "The rank-1 rate of a group.",
    "group_fpir": "FPIR of a group, at the threshold that the groups share.",
    "group_fnir": "FNIR of a group, at the threshold that the groups share.",
    "gate_passed": "1 if the gate was passed, and 0 otherwise.",
    "gate_conclusive": "0 if the data could not tell whether the gate is met, and 1 otherwise.",
    "gate_value": "The figure that the gate was judged on.",
    "gate_limit": "The limit that the gate sets.",
}

_LONGEST_NAME = 100  # Characters. A server may be set to drop a whole scrape for one long label.
_DIGEST_LENGTH = 8  # Hexadecimal digits: enough to tell apart the 200 groups that an attribute may have.
# Control characters and line breaks upset tools that read lines, and UTF-8 cannot hold a lone surrogate.
_UNFIT_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

_Labels = dict[str, str | float | None]  # One that is None is left out.


class _Sample(NamedTuple):
    name: str
    labels: _Labels
    value: float | None  # None if it is not known.


def metrics(result: Result) -> bytes:
    samples = [*_outcome(result), *_counts(result), *_gates(result)]
    for search, figures in (("exact", result), ("index", result.returned)):
        if figures is not None:
            samples += _Search(result, search, figures).samples()
    registry = CollectorRegistry()
    registry.register(_Gauges(samples))
    return generate_latest(registry)


def _outcome(result: Result) -> Iterator[_Sample]:
    kind = "audit" if result.has_mates else "duplicates"
    yield _Sample("info", {"kind": kind, "version": result.provenance.version}, 1)
    finished = datetime.fromisoformat(result.provenance.finished)
    yield _Sample("finished_timestamp_seconds", {}, finished.timestamp())
    yield _Sample("passed", {}, result.passed)
    decision = result.decision
    if decision:
        labels: _Labels = {"verdict": decision.verdict, "size": decision.size, "target_fpir": decision.target_fpir}
        yield _Sample("decision", labels, 1)
    for code, count in Counter(notice.code for notice in result.warnings).items():
        yield _Sample("warnings", {"code": code}, count)


def _counts(result: Result) -> Iterator[_Sample]:
    counts = asdict(result.counts)
    if not result.has_mates:  # It has no probes or owners of its own.
        counts = {name: counts[name] for name in ("gallery_size", "comparisons")}
    if result.returned:
        counts["lost_mates"] = result.returned.lost_mates
    for name, count in counts.items():
        yield _Sample("counts", {"of": name}, count)

    if result.duplicates:
        for name in ("records", "not_comparable", "crowded", "copies", "likely_pairs", "new_likely_pairs"):
            yield _Sample("duplicates", {"of": name}, getattr(result.duplicates, name))
    if result.review:
        yield _Sample("duplicates", {"of": "confirmed_pairs"}, result.review.confirmed)
        yield _Sample("duplicates", {"of": "cleared_pairs"}, result.review.cleared)


def _gates(result: Result) -> Iterator[_Sample]:
    repeats = _Repeats()
    for verdict in result.gates:
        asked: _Labels = {
            "gate": verdict.gate,
            "size": verdict.size,
            "rank": verdict.rank,
            "target_fpir": verdict.target_fpir,
            "threshold": verdict.threshold,
            "attribute": verdict.attribute,
        }
        labels = repeats.told_apart(asked)
        yield _Sample("gate_passed", labels, verdict.passed)
        yield _Sample("gate_conclusive", labels, verdict.conclusive)
        yield _Sample("gate_value", labels, verdict.value)
        yield _Sample("gate_limit", labels, verdict.limit)


class _Search:
    """The rates at rank 1 of one way to search: exactly, or through the user's index."""

    def __init__(self, result: Result, name: str, figures: Result | Returned) -> None:
        self._result = result
        self._name = name
        self._figures = figures

    def samples(self) -> Iterator[_Sample]:
        yield from self._measured()
        yield from self._rank1_rates("rank1_rate", self._figures.predictions, {})
        yield from self._operating_points(self._figures.operating_points)
        for rates in _headline(self._figures.open_set):
            yield from self._errors(rates, {"point": "given", "threshold": rates.threshold})
        is_deployed = self._figures is (self._result.returned or self._result)
        if is_deployed and self._result.decision:
            yield from self._decision(self._result.decision)
        yield from self._groups()

    def _at(self, size: int) -> _Labels:
        """The measured size changes as a gallery grows, so ``basis`` lets a query follow it."""
        measured_size = self._result.counts.gallery_size
        beyond_or_below = "forecast" if size > measured_size else "subset"
        basis = "measured" if size == measured_size else beyond_or_below
        return {"search": self._name, "size": size, "basis": basis}

    def _measured(self) -> Iterator[_Sample]:
        """It is given even if only other sizes were asked for."""
        figures = self._figures
        labels = self._at(self._result.counts.gallery_size)
        if isinstance(figures, Returned):
            yield from _with_interval("rank1_rate", labels, figures.rank1, figures.rank1_low, figures.rank1_high)
            return
        for point in figures.measured.cmc:
            if point.rank == 1:
                yield from _with_interval("rank1_rate", labels, point.rate, point.low, point.high)

    def _rank1_rates(self, name: str, predictions: Iterable[Prediction], labels: _Labels) -> Iterator[_Sample]:
        for row in predictions:
            if _is_headline(row):
                yield from _with_interval(name, labels | self._at(row.size), row.rate, row.low, row.high)

    def _operating_points(self, points: Iterable[OperatingPoint]) -> Iterator[_Sample]:
        for point in points:
            if point.rank != 1:
                continue
            choices = (("target", point.threshold, point.rates), ("safe", point.safe_threshold, point.safe_rates))
            for name, threshold, rates in choices:
                labels: _Labels = {"point": name, "target_fpir": point.target_fpir}
                yield _Sample("threshold", labels | self._at(point.size), threshold)
                if rates:
                    yield from self._errors(rates, labels)

    def _decision(self, decision: Decision) -> Iterator[_Sample]:
        yield from self._rank1_rates("rank1_rate", decision.predictions, {})
        yield from self._operating_points(decision.operating_points)
        if decision.rates:
            labels: _Labels = {"point": "decision", "target_fpir": decision.target_fpir}
            yield _Sample("threshold", labels | self._at(decision.size), decision.rates.threshold)
            yield from self._errors(decision.rates, labels)

    def _errors(self, rates: OpenSetRates, labels: _Labels, prefix: str = "") -> Iterator[_Sample]:
        labels = labels | self._at(rates.size)
        yield from _with_interval(f"{prefix}fpir", labels, rates.fpir, rates.fpir_low, rates.fpir_high)
        yield from _with_interval(f"{prefix}fnir", labels, rates.fnir, rates.fnir_low, rates.fnir_high)

    def _groups(self) -> Iterator[_Sample]:
        repeats = _Repeats()
        for cohorts in self._figures.cohorts:
            if _names_people(cohorts, self._result):
                continue
            yield _Sample("threshold", {"point": "groups"} | self._at(cohorts.size), cohorts.threshold)
            for group in cohorts.groups:
                labels = repeats.told_apart({"attribute": cohorts.attribute, "group": group.name})
                yield _Sample("group_owners", labels, group.owners)
                yield from self._rank1_rates("group_rank1_rate", group.predictions, labels)
                for rates in _headline(group.open_set):
                    yield from self._errors(rates, labels, prefix="group_")


def _is_headline(row: Prediction | OpenSetRates) -> bool:
    return row.model == "recommended" and row.rank == 1


def _headline(rows: Iterable[OpenSetRates]) -> Iterator[OpenSetRates]:
    return filter(_is_headline, rows)


def _with_interval(
    name: str, labels: _Labels, rate: float | None, low: float | None, high: float | None
) -> Iterator[_Sample]:
    for bound, value in (("estimate", rate), ("low", low), ("high", high)):
        yield _Sample(name, labels | {"bound": bound}, value)


def _names_people(cohorts: Cohorts, result: Result) -> bool:
    """Whether the groups' names are in effect subject ids, as those of ``--by subject`` are."""
    if all(group.owners <= 1 for group in cohorts.groups):
        return True
    # With --unlabelled each record counts as an owner, and the column of subjects is one more attribute.
    has_subjects_name = any(plain(part) in NAMES["subject"] for part in cohorts.attribute.split("+"))
    return has_subjects_name and bool(result.provenance.settings.get("unlabelled"))


class _Repeats:
    """Two gates may ask the same thing, and two groups may have one name. The second gets ``repeat="2"``, and so on."""

    def __init__(self) -> None:
        self._times_seen: Counter[frozenset[tuple[str, str]]] = Counter()

    def told_apart(self, labels: _Labels) -> _Labels:
        identity = frozenset(_as_text(labels).items())
        self._times_seen[identity] += 1
        times = self._times_seen[identity]
        return labels | {"repeat": times} if times > 1 else labels


class _Gauges:
    """A collector, for ``prometheus_client``."""

    def __init__(self, samples: list[_Sample]) -> None:
        self._samples = samples

    def collect(self) -> list[Metric]:
        """A result holds some figures in two places, as it does the measured rate. The first is taken."""
        gauges = {name: Metric(f"riskscale_{name}", text, "gauge") for name, text in DESCRIPTIONS.items()}
        written = set()
        for sample in self._samples:
            labels = _as_text(sample.labels)
            series = sample.name, frozenset(labels.items())
            if sample.value is None or math.isnan(sample.value) or series in written:
                continue
            written.add(series)
            gauge = gauges[sample.name]
            gauge.add_sample(gauge.name, labels, float(sample.value))
        return [gauge for gauge in gauges.values() if gauge.samples]


def _as_text(labels: _Labels) -> dict[str, str]:
    return {name: _label_value(value) for name, value in labels.items() if value is not None}


def _label_value(value: str | float) -> str:
    """A number is spelled one way whatever its type, since a query matches the text."""
    if isinstance(value, str):
        return _fit_for_a_label(value)
    return repr(float(value)).removesuffix(".0")


def _fit_for_a_label(name: str) -> str:
    """A name that has to be changed ends in a digest of the whole, so it keeps a series of its own in every audit."""
    cleaned = _UNFIT_CHARACTER.sub("?", name[:_LONGEST_NAME])
    if cleaned == name:
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{cleaned}#{digest[:_DIGEST_LENGTH]}"
