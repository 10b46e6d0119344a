"""The tables and sentences about a running system: its index, the pilot's people in its gallery, and its reviewers."""

from collections.abc import Iterator

from riskscale.findings import ForecastFields, Loss, OpenSetRates, Overlap, Returned, Review
from riskscale.text.cells import fnir_cell, threshold_cell
from riskscale.text.layout import Table
from riskscale.text.wording import given_percent, interval, percent, points


def _lost_cell(loss: Loss) -> str:
    return f"{loss.lost_mates:,}: {interval(loss.lost_share, loss.lost_low, loss.lost_high)}"


def _rank1_cell(loss: Loss) -> str:
    return interval(loss.rank1, loss.rank1_low, loss.rank1_high)


def index_headline(returned: Returned) -> str:
    lost_share = interval(returned.lost_share, returned.lost_low, returned.lost_high)
    lost = f"{returned.lost_mates:,} mates of {returned.lost_owner_count:,} people are lost"
    return f"Through the index: rank 1 {_rank1_cell(returned)}; {lost}, in {lost_share} of searches"


def whose_misses(forecasts: ForecastFields, returned: Returned) -> Table:
    """At the measured size, and at rank 1."""
    deployed_misses = 1 - returned.rank1
    exact_misses = 1 - returned.exact_rank1
    misses = interval(deployed_misses, 1 - returned.rank1_high, 1 - returned.rank1_low)
    rows = [["rank 1", "", misses, percent(exact_misses, 1), points(deployed_misses - exact_misses, 1)]]

    def add_row(name: str, deployed: OpenSetRates | None, exact: OpenSetRates | None) -> None:
        if deployed and exact and (deployed.size, deployed.rank) == (returned.size, 1):
            added = None if deployed.fnir is None or exact.fnir is None else deployed.fnir - exact.fnir
            rows.append([name, threshold_cell(deployed), fnir_cell(deployed), percent(exact.fnir, 1), points(added, 1)])

    for point, exact_point in zip(returned.operating_points, forecasts.operating_points, strict=True):
        add_row(f"FPIR {given_percent(point.target_fpir)}", point.rates, exact_point.rates)
    for rates, exact_rates in zip(returned.open_set, _recommended(forecasts.open_set), strict=True):
        add_row("given", rates, exact_rates)
    header = ["at", "threshold", "misses as deployed", "the matcher's", "the index's, in points"]
    return Table(header, rows, title=f"Whose misses they are, among {returned.size:,}")


def _recommended(rows: tuple[OpenSetRates, ...]) -> list[OpenSetRates]:
    return [rates for rates in rows if rates.model == "recommended"]


def losses_by_group(returned: Returned) -> Iterator[Table]:
    for cohorts in returned.cohorts:
        fnir_of_group = {
            group.name: fnir_cell(rates)
            for group in cohorts.groups
            for rates in group.open_set
            if rates.size == returned.size
        }
        rows = [
            [
                loss.name,
                f"{loss.mated_probes:,}",
                percent(loss.exact_rank1, 1),
                _rank1_cell(loss),
                _lost_cell(loss),
                fnir_of_group.get(loss.name, "-"),
            ]
            for loss in returned.losses_by_group
            if loss.attribute == cohorts.attribute
        ]
        fnir_heading = "FNIR" if cohorts.threshold is None else f"FNIR at {threshold_cell(cohorts)}"
        header = [cohorts.attribute, "searches", "exact rank 1", "rank 1", "lost mates", fnir_heading]
        yield Table(header, rows, title=f"Through the index, by {cohorts.attribute}")


def lost_owners(returned: Returned, most: int, redact: bool = False) -> Table:
    rows = [
        ["(withheld)" if redact else lost.owner, f"{lost.probes:,}", f"{lost.lost_mates:,}"]
        for lost in returned.lost_owners[:most]
    ]
    note = f"There are {returned.lost_owner_count:,} in all. The column lost_mates of owners.csv marks them."
    return Table(["owner", "searches", "lost mates"], rows, title="Owners whom the index loses", note=note)


def overlap_range(forecasts: ForecastFields) -> Table:
    """Each rate at both ends of its range, if the pilot's people were found among the distractors."""
    has_good_end = forecasts.operating_points_without_duplicates or forecasts.open_set_without_duplicates
    if not forecasts.overlap or not has_good_end:
        return Table([], [])
    rank = forecasts.predictions[0].rank
    rows = []
    for good, bad in zip(forecasts.operating_points_without_duplicates, forecasts.operating_points, strict=True):
        if bad.rank == rank:
            figure = f"FNIR at FPIR {given_percent(bad.target_fpir)}"
            rows.append([figure, f"{bad.size:,}", _fnir_alone(good.rates), _fnir_alone(bad.rates)])
    good_rows = _recommended(forecasts.open_set_without_duplicates)
    for good_rates, bad_rates in zip(good_rows, _recommended(forecasts.open_set), strict=True):
        if bad_rates.rank == rank:
            where = f"at {threshold_cell(bad_rates)}"
            size = f"{bad_rates.size:,}"
            rows.append([f"FPIR {where}", size, percent(good_rates.fpir, 1), percent(bad_rates.fpir, 1)])
            rows.append([f"FNIR {where}", size, _fnir_alone(good_rates), _fnir_alone(bad_rates)])
    header = ["", "gallery", f"if {forecasts.overlap.high:,} people are there", "if all are strangers"]
    note = "The other tables give the last column, with an interval that reaches down to allow for the one before."
    return Table(header, rows, title="The range, until the pilot's people among the distractors are known", note=note)


def _fnir_alone(rates: OpenSetRates | None) -> str:
    return percent(rates.fnir if rates else None, 1)


def review_progress(review: Review | None, overlap: Overlap | None) -> str:
    """Empty if there is nothing to tell a reviewer, as in an audit whose distractors seem to be strangers."""
    if review is None:
        return ""
    has_verdicts = any([review.confirmed, review.cleared, review.lapsed, review.unused])
    if overlap and not overlap.found and not has_verdicts:
        return ""
    sentences = []
    if has_verdicts:
        lapsed = f", {review.lapsed:,} lapsed" if review.lapsed else ""
        unused = f", {review.unused:,} not used" if review.unused else ""
        sentences.append(f"Verdicts: {review.confirmed:,} same, {review.cleared:,} different{lapsed}{unused}.")
    if review.recent_same_share is not None:
        sentences.append(f"Of the latest {review.recent:,}, {review.recent_same_share:.0%} were 'same'.")
    if review.expected_in_next is not None:
        expected = round(review.expected_in_next)
        duplicates = "1 duplicate" if expected == 1 else f"{expected} duplicates"
        sentences.append(f"The next {review.next_pairs:,} pairs should hold about {duplicates}.")
    return " ".join(sentences)
