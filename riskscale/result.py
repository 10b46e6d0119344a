"""What the jobs return, field for field as in their JSON. Rates are fractions.

The rows that they hold are defined in ``findings``, and exported from here too.
A field that is added needs a default, which stands for it in the results that were written without it.
"""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import msgspec

from riskscale.errors import InputError, Notice, whole_number
from riskscale.findings import (
    AtRisk,
    Backtest,
    BetaFit,
    Capacity,
    CmcPoint,
    Cohorts,
    Confuser,
    Counts,
    Crossing,
    Curve,
    Curves,
    Decision,
    Difference,
    Disparity,
    Duplicate,
    DuplicatePair,
    DuplicateSearch,
    Entry,
    FalseCandidates,
    Fits,
    ForecastFields,
    FpirAtThreshold,
    Group,
    GroupLoss,
    HistoryFields,
    LostOwner,
    Measured,
    OpenSetBacktest,
    OpenSetCapacity,
    OpenSetRates,
    OperatingPoint,
    Overlap,
    OwnerAtRisk,
    Prediction,
    Provenance,
    Ranked,
    Returned,
    Review,
    Shortfall,
    Verdict,
    WeibullFit,
    Workload,
)
from riskscale.options.accepted import Number
from riskscale.options.gates import MAX_RANK, MAX_SIZE
from riskscale.text import cautions, layout, running_system, tables
from riskscale.text.frames import data_frame, list_path

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "FORMAT_VERSION",
    "Answers",
    "AtRisk",
    "Backtest",
    "BetaFit",
    "Capacity",
    "CmcPoint",
    "Cohorts",
    "Comparison",
    "Confuser",
    "Counts",
    "Crossing",
    "Curve",
    "Curves",
    "Decision",
    "Difference",
    "Disparity",
    "Document",
    "Duplicate",
    "DuplicatePair",
    "DuplicateSearch",
    "Entry",
    "FalseCandidates",
    "Fits",
    "Forecasts",
    "FpirAtThreshold",
    "Group",
    "GroupLoss",
    "History",
    "LostOwner",
    "Measured",
    "OpenSetBacktest",
    "OpenSetCapacity",
    "OpenSetRates",
    "OperatingPoint",
    "Overlap",
    "OwnerAtRisk",
    "Prediction",
    "Provenance",
    "Ranked",
    "Result",
    "Returned",
    "Review",
    "SampleSize",
    "Shortfall",
    "Verdict",
    "WeibullFit",
    "Workload",
    "headline",
]

log = logging.getLogger("riskscale")
FORMAT_VERSION = 2  # The newest. Only a search for duplicates needs it, and an audit's result stays at 1.


class _Folder(Protocol):
    """The folder that a result was read from, which can work out what the JSON does not hold."""

    def rate(self, size: int, rank: int) -> float | None: ...

    def whole_at_risk(self) -> AtRisk | None: ...


class Document:
    def to_json(self) -> str:
        """The same text that the command prints with ``--json``."""
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    def table(self, name: str) -> "pd.DataFrame":
        """Any list of rows as a DataFrame.

        Parameters
        ----------
        name
            a list such as ``"predictions"``. One inside another field goes by its path, as ``"measured.cmc"`` does,
            or by the end of its path, as ``"cmc"`` does.

        Returns
        -------
        pandas.DataFrame
            A row of an inner list begins with the columns of the rows that hold it.

        Raises
        ------
        InputError
            If there is no such list. The message names those that there are.

        Examples
        --------
        >>> result.table("predictions").query("model == 'recommended'")
        >>> result.table("cohorts.groups.predictions")
        """
        path = list_path(type(self), name)
        return data_frame(self._with_whole_list(path), path)

    def _with_whole_list(self, path: str) -> "Document":
        """The JSON holds only the heads of some lists."""
        return self


@dataclass(frozen=True, repr=False)
class Forecasts(ForecastFields, Document):
    """Answers to questions about gallery sizes: what ``predict`` and an audit have in common."""

    def rate(self, size: Number, rank: Number = 1) -> float | None:
        """The recommended identification rate: measured up to the audited gallery's size, and forecast beyond it.

        Parameters
        ----------
        size
            a gallery size. A ``Result`` works out one that was not asked for from the audit's folder.
        rank
            count a mate as found within this rank

        Returns
        -------
        float or None
            A fraction, or None if the data cannot give it. ``table("predictions")`` has the intervals.

        Raises
        ------
        InputError
            If an argument is out of range, or the rate is not at hand and there is no folder to work it out from.

        Examples
        --------
        >>> result.rate(1e6), result.rate(1e6, rank=10)
        """
        size = whole_number(size, "size", 2, MAX_SIZE)
        rank = whole_number(rank, "rank", 1, MAX_RANK)
        for prediction in self.predictions:
            if prediction.model == "recommended" and prediction.size == size and prediction.rank == rank:
                return prediction.rate
        if self._folder:
            return self._folder.rate(size, rank)
        raise InputError(f"No rank-{rank} rate at {size:,} was asked for. Pass --sizes and --ranks to predict.")

    @property
    def _folder(self) -> _Folder | None:
        """Whatever reads a result from a folder sets ``_source``. It is no field, so the JSON and ``==`` ignore it."""
        return vars(self).get("_source")

    def __repr__(self) -> str:
        return layout.as_text(self._outline())

    def _repr_html_(self) -> str:
        return "".join(layout.as_html(block) for block in self._outline())

    def _outline(self) -> list[layout.Block]:
        """The first table of answers, if there is one, and the codes of the warnings."""
        blocks: list[layout.Block] = [*tables.answers(self)[:1]]
        if self.warnings:
            codes = dict.fromkeys(notice.code for notice in self.warnings)
            blocks.append(f"Warnings: {', '.join(codes)}")
        return blocks


@dataclass(frozen=True, repr=False)
class Answers(Forecasts):
    """What ``predict`` returns: the forecasts, what they rest on, and the verdicts of the gates that it was given."""

    counts: Counts
    gates: tuple[Verdict, ...]

    @property
    def passed(self) -> bool:
        """Whether every gate was passed."""
        return all(verdict.passed for verdict in self.gates)

    def _outline(self) -> list[layout.Block]:
        return [*super()._outline(), *tables.gates(self.gates)]


@dataclass(frozen=True, repr=False)
class Result(Forecasts):
    """A finished audit, field for field as in its ``result.json``. Rates are fractions.

    ``run_audit`` and ``read_result`` return one. Use ``rate`` for one figure, ``table`` for a DataFrame of any list
    of rows, and ``passed`` for the gates.
    """

    counts: Counts
    measured: Measured
    fits: Fits
    cohorts: tuple[Cohorts, ...]
    at_risk: AtRisk
    gates: tuple[Verdict, ...]
    provenance: Provenance
    curves: Curves
    format_version: int = 1
    duplicates: DuplicateSearch | None = None
    review: Review | None = None  # Wherever there is a duplicates.csv.

    @property
    def passed(self) -> bool:
        """Whether every gate was passed."""
        return all(verdict.passed for verdict in self.gates)

    @property
    def has_mates(self) -> bool:
        """False for a search for duplicates, which has no labels, and so no figure that needs mates."""
        return self.duplicates is None

    def _with_whole_list(self, path: str) -> "Result":
        if path.startswith("at_risk."):
            at_risk = self._folder.whole_at_risk() if self._folder else None
            if at_risk:
                return replace(self, at_risk=at_risk)
            if self.has_mates:
                log.warning("Without the audit's scan.zarr, this list may be cut short. owners.csv has every owner.")
        elif path == "duplicates.strongest" and not self.has_mates:
            assert self.duplicates
            held = len(self.duplicates.strongest)
            if held < self.duplicates.pairs:
                log.warning("These are the %d strongest pairs. duplicates.csv has all %d.", held, self.duplicates.pairs)
        return self

    def _outline(self) -> list[layout.Block]:
        return [*cautions.doubts(self), headline(self), *super()._outline(), *tables.gates(self.gates)]


def headline(result: Result) -> str:
    """A few lines on what was searched, and what was found."""
    if result.duplicates:
        lines = [tables.duplicates_headline(result.duplicates, result.review)]
    else:
        lines = [
            tables.audit_headline(result.counts, result.measured, result.fits, has_index=result.returned is not None)
        ]
    if result.returned:
        lines.append(running_system.index_headline(result.returned))
    lines.append(running_system.review_progress(result.review, result.overlap))
    return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Comparison(Document):
    """``ranking`` covers every audit. The other fields are about the first two."""

    differences: tuple[Difference, ...]
    shared_owners: int
    crossings: tuple[Crossing, ...]  # Of the rank-1 curves.
    old_size: int  # As measured.
    new_size: int
    old_curve: tuple[Prediction, ...]
    new_curve: tuple[Prediction, ...]
    open_set_differences: tuple[Difference, ...] = ()
    ranking: tuple[Ranked, ...] = ()  # The best first.
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class History(HistoryFields, Document):
    """The audits in a folder, the oldest first, all at one gallery size."""


@dataclass(frozen=True)
class SampleSize(Document):
    searches: int
    owners: int  # Different people.
    to_pass_gate: int
