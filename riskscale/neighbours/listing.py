"""What the user is shown of the pairs: ``duplicates.csv``, their part of the result, and the warnings."""

import math
from collections.abc import Iterator

import numpy as np

from riskscale.direction import Direction
from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.neighbours import levels
from riskscale.neighbours.chance import least_likely
from riskscale.neighbours.groups import group_numbers
from riskscale.neighbours.pairs import Candidates, Found
from riskscale.neighbours.records import NEIGHBOURS, Records
from riskscale.result import DuplicatePair, DuplicateSearch, Review
from riskscale.review.ledger import Ledger
from riskscale.review.progress import Counts, Reaching, by_chance_among_waiting, progress
from riskscale.review.sheets import score_column

_SHOWN = 200  # Pairs in the result. duplicates.csv has them all.


def pair_table(
    records: Records, found: Found, chance: np.ndarray, direction: Direction, is_update: bool
) -> dict[str, np.ndarray]:
    """The first columns of ``duplicates.csv``. NaN stands for an empty cell."""
    pairs = found.pairs
    return {
        "id_a": ids.to_numpy(records.ids(pairs.first)),
        "id_b": ids.to_numpy(records.ids(pairs.second)),
        "score": score_column(pairs.score, direction),
        "strength": pairs.strength,
        "group": group_numbers(pairs),
        "by_chance": by_chance_among_waiting(pairs.strength, found.reviewed.strength, _counts(found, chance)).round(2),
        "new": pairs.is_new.astype(float) if is_update else np.full(len(pairs.first), np.nan),
    }


def sum_up(
    records: Records, found: Found, chance: np.ndarray, table: dict[str, np.ndarray], is_update: bool
) -> DuplicateSearch:
    """What the result says of all the pairs that await a verdict, whether they are listed or not."""
    listed = len(found.pairs.first)
    likely_level = least_likely(found.reaching, chance)
    awaiting_verdict = found.reaching - levels.reaching(levels.of_strengths(found.reviewed.strength))
    return DuplicateSearch(
        records=len(records),
        not_comparable=len(records) - found.comparable,
        crowded=found.crowded,
        pairs=listed,
        copies=int(awaiting_verdict[levels.COPIES]),
        likely_pairs=int(awaiting_verdict[likely_level]),
        new_likely_pairs=int(found.new_reaching[likely_level]) if is_update else None,
        strongest=tuple(_pair_in_row(table, row) for row in range(min(listed, _SHOWN))),
    )


def _pair_in_row(table: dict[str, np.ndarray], row: int) -> DuplicatePair:
    cells = {name: column.item(row) for name, column in table.items()}
    return DuplicatePair(
        id_a=cells["id_a"],
        id_b=cells["id_b"],
        score=cells["score"],
        strength=cells["strength"],
        group=cells["group"],
        by_chance=None if math.isnan(cells["by_chance"]) else cells["by_chance"],
        new=None if math.isnan(cells["new"]) else bool(cells["new"]),
    )


def review_of(ledger: Ledger, found: Found, chance: np.ndarray) -> Review:
    return progress(ledger, found.pairs.strength, _counts(found, chance))


def _counts(found: Found, chance: np.ndarray) -> Counts:
    def reaching(strengths: np.ndarray) -> Reaching:
        level = levels.of_strengths(np.clip(strengths, levels.WEAKEST, 1))  # A sheet may hold any number.
        return Reaching(found.reaching[level], chance[level])

    return reaching


def measures(pairs: Candidates, direction: Direction) -> dict[frozenset[int], tuple[float, float]]:
    """Each pair's score and strength, by its rows."""
    rows = map(frozenset, zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))
    scores = score_column(pairs.score, direction).tolist()
    return dict(zip(rows, zip(scores, pairs.strength.tolist(), strict=True), strict=True))


def about_pairs(listing: DuplicateSearch, chance: np.ndarray) -> Iterator[Notice]:
    yield Notice(
        "duplicates-raise-fpir",
        "A record that matches its own duplicate counts here as a false alarm until a verdict confirms the pair, so "
        "FPIR is overstated. It is also given with the likely duplicates and any crowded records set aside, which is "
        "too low if those are different people who are very alike. Review duplicates.csv and pass it to --verdicts, "
        "until the two agree.",
    )
    yield Notice(
        "searches-like-records",
        "These false alarms are the gallery's own, and hold only for searches that resemble its records. If searches "
        "are captured in another way, set the threshold by an audit of such probes.",
    )
    if listing.not_comparable:
        message = f"{listing.not_comparable:,} records are not finite or, under cosine, are zero. See unusual.csv."
        yield Notice("not-comparable", message)
    if listing.crowded:
        yield Notice(
            "crowded-records",
            f"{listing.crowded:,} records are near to far too many others, as blank captures and people enrolled over "
            f"{NEIGHBOURS} times are, and are not paired. See unusual.csv.",
        )
    if listing.likely_pairs > listing.pairs:
        yield Notice(
            "more-duplicates",
            f"duplicates.csv lists only {listing.pairs:,} of the {listing.likely_pairs:,} likely pairs. The counts "
            "and rates take in all of them. To list more, raise --pairs.",
        )
    if np.isnan(chance).all():
        yield Notice(
            "no-chance-estimate",
            "Too few records have ordinary neighbours to say how many pairs chance gives, so only copies count as "
            "likely duplicates. Review duplicates.csv from the top.",
        )
