"""Which figures at a threshold can be set side by side for several audits?

``compare``, ``history`` and the gate ``no_drop`` all ask here. FNIR at a target FPIR means the same in any audit. A
threshold does not: 0.6 is strict as a cosine, and out of reach once scores are normalised.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from riskscale.analysis.base import Analysis
from riskscale.analysis.deployed import best_case
from riskscale.analysis.thresholds import FPIR_OF_SMALL_PILOT, MAIN_FPIR, are_enough
from riskscale.direction import Direction
from riskscale.errors import InputError, Notice

_DIGEST_SHOWN = 8  # Characters: enough to tell two transforms apart in a message.


@dataclass(frozen=True)
class Scale:
    """What a score means. A threshold carries over only between audits in which all of this is the same."""

    metric: str | None
    direction: Direction
    normalised: bool
    transform: str | None

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        settings = analysis.probes.summary.settings
        return cls(
            metric=settings.metric,
            direction=settings.direction,
            normalised=settings.cohort is not None,
            transform=analysis.transform,
        )

    def __str__(self) -> str:
        if self.metric is None:
            return "stored similarities" if self.direction.higher_is_better else "stored distances"
        normalised = "normalised " if self.normalised else ""
        transformed = f" through the model {self.transform[:_DIGEST_SHOWN]}" if self.transform else ""
        return f"{normalised}{self.metric} scores{transformed}"


@dataclass(frozen=True)
class Outline:
    """The few facts of an audit that are needed here, so that a long history never holds all its scans at once."""

    name: str
    scale: Scale
    thresholds: tuple[float, ...]  # Those that it was run with.
    has_mates: bool
    searches: int  # For FPIR.
    strangers: int  # Among those searches.
    strangers_differ: bool
    size: int  # As measured.
    list_length: int  # Of an index's lists, or 0 for an exact search.
    may_be_approximate: bool
    has_overlap: bool  # The pilot's people seem to be among its distractors.

    @classmethod
    def of(cls, name: str, analysis: Analysis) -> Self:
        probes = analysis.probes
        return cls(
            name=name,
            scale=Scale.of(analysis),
            thresholds=probes.summary.settings.thresholds,
            has_mates=probes.has_mates,
            searches=int(probes.for_fpir.sum()),
            strangers=int(probes.strangers.sum()),
            strangers_differ=probes.stranger_gap is not None,
            size=probes.size,
            list_length=probes.summary_with_mates.list_length if probes.exact else 0,
            may_be_approximate=analysis.may_be_approximate,
            has_overlap=probes.summary.has_mates and probes.summary.same_person is not None,
        )


@dataclass(frozen=True)
class CommonGround:
    """For these audits, the oldest first."""

    audits: Sequence[Outline]

    def can_show(self, target_fpir: float) -> bool:
        return all(are_enough(self._searches_for_fpir(audit), target_fpir) for audit in self.audits)

    @property
    def usual_target(self) -> tuple[float, ...]:
        """An FPIR of 1% or, if an audit has too few searches for that, 10% or none."""
        for target_fpir in (MAIN_FPIR, FPIR_OF_SMALL_PILOT):
            if self.can_show(target_fpir):  # Every audit has enough searches to measure it.
                return (target_fpir,)
        return ()

    @property
    def scale(self) -> Scale:
        """Of the thresholds. FPIR at a threshold is given only for the audits that are on it."""
        return self._latest_with_thresholds.scale

    @property
    def deployed_thresholds(self) -> tuple[float, ...]:
        return self._latest_with_thresholds.thresholds

    def thresholds(self, asked: tuple[float, ...] | None, flag: str) -> tuple[float, ...]:
        """Those that were asked for with the ``flag``, or else those that are deployed."""
        if asked is None:
            return self.deployed_thresholds
        if asked and self._on_other_scales:
            raise InputError(
                "The audits differ in metric, direction, normalisation or transform, so no threshold suits them all: "
                f"{self._how_scales_differ()}. Drop {flag}."
            )
        return asked

    def notices(self, thresholds: tuple[float, ...]) -> Iterator[Notice]:
        if thresholds and self._on_other_scales:
            yield Notice(
                "other-scale",
                f"FPIR at a threshold is not compared between audits whose scores differ: {self._how_scales_differ()}.",
            )
        by_strangers = [audit.name for audit in self.audits if audit.strangers_differ]
        without_strangers = [audit.name for audit in self.audits if not audit.strangers]
        if by_strangers and without_strangers:
            yield Notice(
                "strangers-differ",
                f"FPIR is that of true strangers in {', '.join(by_strangers)}, where they score otherwise than "
                f"enrolled people do, but there are none in {', '.join(without_strangers)}. A change in FPIR or FNIR "
                "between those may come from that alone.",
            )
        through_index = [audit.name for audit in self.audits if audit.list_length]
        without_index = [audit.name for audit in self.audits if audit.has_mates and not audit.list_length]
        if through_index and without_index:
            yield Notice(
                "other-search",
                f"The figures of {', '.join(through_index)} are through an index, and {', '.join(without_index)} had "
                "no --returned. A change between those includes the mates that the index loses.",
            )
        lengths = sorted({audit.list_length for audit in self.audits} - {0})
        if len(lengths) > 1:
            yield Notice(
                "other-search",
                f"The lists of --returned hold from {lengths[0]:,} to {lengths[-1]:,} subjects. That alone changes the "
                "figures at later ranks, and in galleries smaller than those measured. Keep lists of one length.",
            )
        if with_overlap := [audit.name for audit in self.audits if audit.has_overlap]:
            yield Notice(
                "owners-among-distractors",
                f"In {', '.join(with_overlap)}, some of the pilot's people seem to be among the distractors. They "
                "count as strangers here, and a change may come from that alone.",
            )

    def about_forecasts(self, size: int) -> Iterator[Notice]:
        """For figures up to this size."""
        forecasting = [audit for audit in self.audits if audit.size < size]
        if through_index := [audit.size for audit in forecasting if audit.list_length]:
            yield best_case(min(through_index))
        if from_lists := [audit.name for audit in forecasting if audit.may_be_approximate]:
            yield Notice(
                "approximate-search",
                f"The forecasts of {', '.join(from_lists)} rest on candidate lists alone, and are too good if an "
                "approximate index returned those.",
            )

    def _searches_for_fpir(self, audit: Outline) -> int:
        """If FPIR goes by the strangers in one audit, it does so in all that have any."""
        strangers_differ_somewhere = any(other.strangers_differ for other in self.audits)
        if strangers_differ_somewhere and audit.strangers:
            return audit.strangers
        return audit.searches

    @property
    def _latest_with_thresholds(self) -> Outline:
        """Or the latest of all, if none has any."""
        for audit in reversed(self.audits):
            if audit.thresholds:
                return audit
        return self.audits[-1]

    @property
    def _on_other_scales(self) -> list[Outline]:
        return [audit for audit in self.audits if audit.scale != self.scale]

    def _how_scales_differ(self) -> str:
        differing = ", ".join(f"{audit.name} has {audit.scale}" for audit in self._on_other_scales)
        return f"{differing}, but {self._latest_with_thresholds.name} has {self.scale}"


def common_ground(audits: dict[str, Analysis]) -> CommonGround:
    return CommonGround([Outline.of(name, analysis) for name, analysis in audits.items()])


def like_for_like(old: Analysis, new: Analysis) -> tuple[Analysis, Analysis]:
    """If FPIR goes by the strangers in one audit, it must in the other, or that alone would look like a change."""
    if old.probes.stranger_gap or new.probes.stranger_gap:
        return old.by_strangers, new.by_strangers
    return old, new
