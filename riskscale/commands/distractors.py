"""What an audit with distractors does besides its scan: it looks for the pilot's own people among them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from distributed import Client

from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.inputs.schema import Input
from riskscale.result import Review
from riskscale.review.ledger import HOLDS, Ledger
from riskscale.review.pilot import PilotCatalogue, distractor_testers, first_rows, listed_testers
from riskscale.review.progress import Reaching, by_chance_among_waiting, progress
from riskscale.review.sheets import DIFFERENT, SAME, for_review, score_column, text_column
from riskscale.review.suspects import Pairs, Suspects, search_distractors
from riskscale.scan.gallery import Gallery
from riskscale.scan.index import Index
from riskscale.scan.plan import tile_source
from riskscale.scan.sources.features import Features
from riskscale.storage.location import Location
from riskscale.summary import ScanSummary

_LEAST_LISTED = 1000  # Pairs, as in a search for duplicates.
_LISTED_A_PERSON = 3  # For each one who may be among the distractors.
_LEAST_SENSITIVITY = 0.25  # With less, the test would often miss an overlap of a tenth.
_STILL_FINDING = 0.1  # While this share of the latest verdicts is "same", a review should go on.


class Checked(NamedTuple):
    summary: ScanSummary  # With the distractors under their own ids.
    sheet: bytes  # duplicates.csv
    review: Review


@dataclass(frozen=True)
class DistractorCheck:
    catalogue: PilotCatalogue
    ledger: Ledger
    checkpoint: Location

    @property
    def confirmed(self) -> list[str]:
        """The subjects among the distractors that a verdict takes out."""
        return self.catalogue.subjects([distractor for _, distractor in self.ledger.holding(SAME)])

    def run(self, client: Client, scanned: Input, index: Index, samples: Gallery, summary: ScanSummary) -> Checked:
        """``scanned`` and ``index`` are after any transform and averaging, and ``samples`` is the gallery before."""
        data = self.catalogue.data
        checkpoint = self.checkpoint
        distractors = distractor_testers(data, samples)
        source = tile_source(scanned, summary.settings, len(index.probes) * len(index.gallery), checkpoint)
        assert isinstance(source, Features)
        listed = listed_testers(data, samples, summary.tester_id, index.probe_subject)
        searched = search_distractors(client, source, index, distractors, checkpoint)
        suspects = Suspects(summary, index, listed.tester, distractors, searched, self._cleared(index, samples))

        most_listed = max(_LEAST_LISTED, _LISTED_A_PERSON * suspects.overlap.high)
        waiting = suspects.pairs.take(~suspects.is_cleared).take(slice(most_listed))
        chance = self._chance(suspects)
        review = progress(self.ledger, waiting.strength, chance.reaching)
        summary = replace(
            summary,
            tester_id=listed.shown,
            overlap=suspects.overlap,
            same_person=suspects.same_person(),
            notices=(*summary.notices, *_about_power(suspects), *_about_review(review, suspects)),
        )
        return Checked(summary, self._sheet(suspects, waiting, chance, samples), review)

    def _cleared(self, index: Index, samples: Gallery) -> np.ndarray:
        """Their ``ids.pair_codes``. A person without probes, or a distractor that is left out, makes no pair."""
        cleared = self.ledger.holding(DIFFERENT)
        if not cleared:
            return np.empty(0, np.int64)
        _, people = ids.number(index.probe_subject)
        person = ids.find(ids.text_array([person.id for person, _ in cleared]), people)
        rows = np.array([distractor.row for _, distractor in cleared])
        tester = samples.testers_with("row", rows)
        takes_part = (person != ids.ABSENT) & (tester != ids.ABSENT)
        return ids.pair_codes(person[takes_part], tester[takes_part])

    @cached_property
    def _confirmed_strengths(self) -> list[float]:
        """As they were when the pairs were listed, if the sheet said. The scan has left those distractors out."""
        confirmed = [pair for pair in self.ledger.pairs() if pair.status == HOLDS and pair.verdict == SAME]
        return [pair.strength for pair in confirmed if not math.isnan(pair.strength)]

    def _chance(self, suspects: Suspects) -> "_Chance":
        falling = -np.sort(-np.append(suspects.pairs.strength, self._confirmed_strengths))
        found = np.arange(1, len(falling) + 1)
        mated_leads = suspects.mated_leads
        if suspects.overlap.p_value is None or not len(mated_leads):
            return _Chance(falling, np.full(len(falling), np.nan))
        people_there = suspects.overlap.estimate + len(self._confirmed_strengths)
        share_reaching = 1 - np.searchsorted(mated_leads, falling) / len(mated_leads)
        by_chance = np.maximum.accumulate(np.maximum(found - people_there * share_reaching, 0))
        return _Chance(falling, by_chance)

    def _sheet(self, suspects: Suspects, pairs: Pairs, chance: "_Chance", samples: Gallery) -> bytes:
        count = len(pairs.person)
        reviewed = np.append(suspects.pairs.strength[suspects.is_cleared], self._confirmed_strengths)
        people = self.catalogue.at(self.catalogue.first_rows_of_people(suspects.people.take(pairs.person)))
        distractors = self.catalogue.at(first_rows(samples, pairs.tester))
        columns = {
            "id_a": text_column([person.id for person in people]),
            "id_b": text_column([distractor.id for distractor in distractors]),
            "score": score_column(pairs.score, suspects.summary.settings.direction),
            "strength": pairs.strength,
            "group": np.arange(1, count + 1),
            "by_chance": by_chance_among_waiting(pairs.strength, reviewed, chance.reaching).round(2),
            "new": np.full(count, np.nan),
        }
        keys = [(person.key, distractor.key) for person, distractor in zip(people, distractors, strict=True)]
        return for_review(columns, keys)


class _Chance(NamedTuple):
    falling_strengths: np.ndarray
    by_chance: np.ndarray  # The pairs that reach each, less those of the people who are thought to be there.

    def reaching(self, strengths: np.ndarray) -> Reaching:
        found = np.searchsorted(-self.falling_strengths, -strengths, side="right")
        return Reaching(found, np.append(0, self.by_chance)[found])


def _about_power(suspects: Suspects) -> Iterator[Notice]:
    if suspects.overlap.found or suspects.sensitivity >= _LEAST_SENSITIVITY or not suspects.distractors:
        return
    why = "There are too few distractors to test for that."
    if suspects.finding:
        why = (
            f"Only {suspects.sensitivity:.0%} of the mates stand out as the closest distractors do from one another: "
            "the matcher is weak, or the distractors hold many people more than once."
        )
    yield Notice(
        "overlap-unseen",
        f"If any of the pilot's people are among the distractors, that could go unseen, and would overstate FPIR and "
        f"FNIR. {why} Give the distractors the pilot's labels, or look at duplicates.csv.",
    )


def _about_review(review: Review, suspects: Suspects) -> Iterator[Notice]:
    """The test loses its power once the strongest pairs are out, and the reviewers know better."""
    is_still_finding = (review.recent_same_share or 0) >= _STILL_FINDING
    if is_still_finding and review.next_pairs and not suspects.overlap.found:
        yield Notice(
            "review-unfinished",
            f"{review.recent_same_share:.0%} of the latest {review.recent} verdicts are 'same', so duplicates.csv may "
            "hold more of the pilot's people, who would overstate FPIR and FNIR. Review it until few are.",
        )
