"""The pairs of a pilot's person and a distractor that may be one person, and the test of whether any are."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from distributed import Client

from riskscale.findings import Overlap
from riskscale.inputs import ids
from riskscale.review.overlap import (
    CHANCE,
    DEPTH,
    SUSPECTS,
    Finding,
    judge_leads,
    leads_by_chance,
    sensitivity,
    usual_scores,
)
from riskscale.review.pilot import first_rows
from riskscale.scan.index import Index
from riskscale.scan.nearest import Nearest, nearest_testers
from riskscale.scan.sources.features import Features
from riskscale.storage.location import Location
from riskscale.summary import NO_TESTER, ScanSummary

# How many people are searched for: all, up to a number that finds an overlap of 2%, or else one for each ten probes.
_ENOUGH_PEOPLE = 2000
_PROBES_A_SEARCH = 10
# As many distractors are. Fewer than the least would leave too few long leads, and more than the most add little.
_LEAST_DISTRACTORS = 1000
_MOST_CHEAP_DISTRACTORS = 5000
_CHEAP_COMPARISONS = 2**27  # Under a second's work.
_STRETCHES = 64  # The distractors that are searched for lie in so many, so that few chunks are read.


class Searched(NamedTuple):
    """The best distractors of some people's templates, and of some distractors. Every list is full."""

    person: np.ndarray  # Numbered as ``ids.number`` numbers the probes' subjects.
    of_people: Nearest
    of_distractors: np.ndarray  # Only the scores, without each one's own.


def search_distractors(
    client: Client, source: Features, index: Index, distractors: range, scratch: Location
) -> Searched | None:
    """Someone who is not enrolled is searched for by their first probe. None if too few distractors can be compared."""
    if len(distractors) <= DEPTH:
        return None
    person, person_rows = _drawn_people(index)
    drawn = _drawn_distractors(distractors, len(person))
    rows = np.concatenate([person_rows, first_rows(index.gallery, drawn)])
    found = nearest_testers(client, source, index.gallery, rows, distractors, scratch, "Checking distractors")

    people_scores, distractor_scores = np.split(found.score, [len(person)])
    people_testers, distractor_testers = np.split(found.tester, [len(person)])
    others_first = np.argsort(distractor_testers == drawn[:, None], axis=1, kind="stable")
    of_others = np.take_along_axis(distractor_scores, others_first, axis=1)[:, :DEPTH]
    of_others = of_others[np.isfinite(of_others).all(axis=1)]
    is_full = np.isfinite(people_scores[:, :DEPTH]).all(axis=1)
    if not is_full.any() or not len(of_others):
        return None
    return Searched(person[is_full], Nearest(people_scores[is_full], people_testers[is_full]), of_others)


def _most_people(probes: int) -> int:
    return max(_ENOUGH_PEOPLE, probes // _PROBES_A_SEARCH)


def _most_distractors(people: int, distractors: int) -> int:
    cheap = min(_MOST_CHEAP_DISTRACTORS, _CHEAP_COMPARISONS // distractors)
    return max(people, _LEAST_DISTRACTORS, cheap)


def comparisons_for_test(index: Index, distractors: int) -> int:
    """About how many ``search_distractors`` makes."""
    if not distractors:
        return 0
    people = min(len(index.probe_subject.unique()), _most_people(len(index.probes)))
    return (people + min(distractors, _most_distractors(people, distractors))) * distractors


def _drawn_people(index: Index) -> tuple[np.ndarray, np.ndarray]:
    """By a hash of their ids. Returns their numbers, and the row of a sample of each."""
    person_of_probe, people = ids.number(index.probe_subject)
    person = np.argsort(ids.hashes(people, seed=0))[: _most_people(len(person_of_probe))]
    _, first_probe = np.unique(person_of_probe, return_index=True)
    probes = index.probes.take(first_probe[person])
    template_rows = index.testers.rows[index.testers.starts[np.maximum(probes.mate, 0)]]
    return person, np.where(probes.is_mated, template_rows, probes.rows)


def _drawn_distractors(distractors: range, people: int) -> np.ndarray:
    length = math.ceil(_most_distractors(people, len(distractors)) / _STRETCHES)
    if length * _STRETCHES >= len(distractors):
        return np.array(distractors)
    starts = np.linspace(distractors.start, distractors.stop - length, _STRETCHES).astype(np.int64)
    return np.unique(starts[:, None] + np.arange(length))


class Pairs(NamedTuple):
    """The strongest first."""

    person: np.ndarray
    tester: np.ndarray
    score: np.ndarray  # The best of the person's searches.
    strength: np.ndarray  # The distractor's lead, on average over all the person's searches.

    def take(self, chosen: np.ndarray | slice) -> "Pairs":
        return Pairs(*(values[chosen] for values in self))


@dataclass(frozen=True)
class Suspects:
    summary: ScanSummary
    index: Index
    listed_tester: np.ndarray  # The number of each tester in the summary's ``tester_id``.
    distractors: range
    searched: Searched | None
    cleared: np.ndarray  # The ``ids.pair_codes`` of those that are known to be two people.

    @cached_property
    def _numbered_people(self) -> tuple[np.ndarray, pa.Array]:
        return ids.number(self.index.probe_subject)

    @property
    def people(self) -> pa.Array:
        return self._numbered_people[1]

    @cached_property
    def mated_leads(self) -> np.ndarray:
        """Rising."""
        leads = self.summary.mated_score - usual_scores(self.summary.best_score)
        return np.sort(leads[np.isfinite(leads)])

    def _testers_of_probes(self, places: slice) -> np.ndarray:
        positions = self.summary.best_tester[:, places]
        return np.append(self.listed_tester, NO_TESTER)[positions]  # As an index, NO_TESTER picks the last.

    @cached_property
    def pairs(self) -> Pairs:
        """Each distractor that is among the first few in any search for a person, be it by a probe or a template."""
        person, _ = self._numbered_people
        score = self.summary.best_score[:, :DEPTH]
        tester = self._testers_of_probes(slice(SUSPECTS))
        if self.searched:
            person = np.concatenate([person, self.searched.person])
            score = np.vstack([score, self.searched.of_people.score[:, :DEPTH]])
            tester = np.vstack([tester, self.searched.of_people.tester[:, :SUSPECTS]])
        usual = usual_scores(score)
        is_full = ~np.isnan(usual)
        is_suspect = is_full[:, None] & (self.distractors.start <= tester) & (tester < self.distractors.stop)
        search, place = np.nonzero(is_suspect)

        codes, pair = np.unique(ids.pair_codes(person[search], tester[search, place]), return_inverse=True)
        pair_person, pair_tester = ids.pairs_of(codes)
        total_lead = np.bincount(pair, score[search, place] - usual[search], minlength=len(codes))
        strength = total_lead / np.bincount(person, is_full)[pair_person]
        best_score = np.full(len(codes), -np.inf)
        np.maximum.at(best_score, pair, score[search, place])
        return Pairs(pair_person, pair_tester, best_score, strength).take(np.argsort(-strength, kind="stable"))

    @cached_property
    def is_cleared(self) -> np.ndarray:
        """For each of the ``pairs``."""
        return np.isin(ids.pair_codes(self.pairs.person, self.pairs.tester), self.cleared)

    @cached_property
    def overlap(self) -> Overlap:
        found = self.finding
        people = len(self.people)
        is_shown = found is not None and found.p_value < CHANCE
        least = 1 if is_shown else 0
        shares = (found.share, found.low, found.high) if found else (0, 0, 0)
        estimate, low, high = (max(least, round(share * people)) for share in shares)
        low = low if is_shown else 0
        return Overlap(
            people=people,
            left_out_by_label=len(self.index.own_people.by_label),
            left_out_by_verdict=len(self.index.own_people.by_verdict),
            p_value=found.p_value if found else None,
            found=is_shown,
            estimate=estimate,
            low=low,
            high=high,
        )

    @cached_property
    def finding(self) -> Finding | None:
        """A cleared distractor is passed over, and the person's next one takes its place."""
        if not self.searched:
            return None
        person, (score, tester), of_distractors = self.searched
        is_cleared = np.isin(ids.pair_codes(person[:, None], tester), self.cleared)
        leads = np.where(is_cleared, -np.inf, score).max(axis=1) - usual_scores(score)
        return judge_leads(leads, leads_by_chance(of_distractors, score), self.mated_leads)

    @property
    def sensitivity(self) -> float:
        """The share of mates that stand out as the closest distractors do from one another, by lead and by score.

        Someone with many records among the distractors has no lead, since those fill the list. Only the scores show it.
        """
        if not self.searched or not self.finding:
            return 0.0
        are_normalised = self.summary.settings.cohort is not None  # The distractors' scores are not.
        if are_normalised:
            return self.finding.sensitivity
        mated = self.summary.mated_score[np.isfinite(self.summary.mated_score)]
        return min(self.finding.sensitivity, sensitivity(self.searched.of_distractors[:, 0], mated))

    def same_person(self) -> np.ndarray | None:
        """The places in the probes' lists to set aside, if as many people are there as the estimate allows."""
        waiting = self.pairs.take(~self.is_cleared)
        if not self.overlap.found or not len(waiting.person):
            return None
        _, strongest_of_person = np.unique(waiting.person, return_index=True)
        last_taken = np.sort(strongest_of_person)[: self.overlap.high][-1]
        taken = waiting.take(slice(last_taken + 1))
        person_of_probe, _ = self._numbered_people
        codes = ids.pair_codes(person_of_probe[:, None], self._testers_of_probes(slice(None)))
        return np.isin(codes, ids.pair_codes(taken.person, taken.tester))
