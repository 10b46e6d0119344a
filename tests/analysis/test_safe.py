"""The safe threshold, what it would take to have one, and thresholds in few digits."""

from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pytest

from riskscale import predict, run_audit
from riskscale.analysis.base import Analysis
from riskscale.analysis.cautions import warnings
from riskscale.analysis.gates import gates
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.safe import full_point
from riskscale.options.gates import Gates
from tests.analysis.by_hand import analysis_of, gallery_of, normal_scores
from tests.oracles import scores_dataset


def passes(analysis, target, size, threshold):
    asked = Gates.of({"greatest_fpir": {"fpir": target, "size": size, "threshold": threshold}})
    [verdict] = gates(replace(analysis, gates=asked, whole=analysis))
    return verdict.passed


def point_of(mated, others, target, size, **layout):
    return full_point(analysis_of(mated, others, **layout).open_set, target, size, 1)


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
@pytest.mark.parametrize("seed", range(3))
def test_the_safe_threshold_is_the_most_lenient_that_passes_the_gate(seed, sign):
    mated, others = normal_scores(300, 40, seed=seed)
    analysis = analysis_of(mated, others, sign=sign)
    point = full_point(analysis.open_set, 0.1, 41, 1)
    peaks = np.sort(others.max(axis=1))
    most_alarms = max(alarms for alarms in range(1, 31) if passes(analysis, 0.1, 41, sign * peaks[-alarms]))
    safe = sign * point.safe_threshold
    assert (peaks >= safe).sum() == most_alarms < 30
    assert passes(analysis, 0.1, 41, point.safe_threshold) and not passes(analysis, 0.1, 41, point.threshold)
    assert point.safe_rates.fnir == pytest.approx(1 - np.mean((mated >= safe) & (mated > others.max(axis=1))))
    assert point.shortfall is None


@pytest.mark.parametrize("whole_scores", [False, True])
@pytest.mark.parametrize("size", [10, 60, 160])
def test_at_any_size_it_passes_and_a_step_below_it_fails(size, whole_scores):
    mated, others = normal_scores(400, 40)
    if whole_scores:
        mated, others = np.rint(10 * mated), np.rint(10 * others)
    analysis = analysis_of(mated, others, owner=np.arange(400) // 2, sign=-1)
    safe = full_point(analysis.open_set, 0.1, size, 1).safe_threshold
    assert passes(analysis, 0.1, size, safe)
    next_score = others[others < -safe].max()
    more_lenient = -next_score if size <= 41 else safe + (1 if whole_scores else 0.001)
    assert not passes(analysis, 0.1, size, more_lenient)


def test_it_passes_in_a_new_scan_where_the_first_could_only_estimate(tmp_path):
    """In a gallery this small, most searches have more testers above the threshold than the scan lists."""
    ids = np.arange(1500)
    scores = np.random.default_rng(0).normal(size=(150, 1500)) + 4 * np.eye(150, 1500)
    data = scores_dataset(scores, ids[:150], ids)
    first = run_audit(data, tmp_path / "first", sizes=[3, 4, 6, 9], ranks=1, target_fpirs=[0.3, 0.2, 0.1])
    asked = [{"fpir": p.target_fpir, "size": p.size, "threshold": p.safe_threshold} for p in first.operating_points]
    assert predict(tmp_path / "first", gates={"greatest_fpir": asked}).passed
    assert run_audit(data, tmp_path / "second", sizes=9, ranks=1, gates={"greatest_fpir": asked}).passed


@pytest.mark.parametrize(("size", "repeats"), [(31, 1), (31, 3), (600, 1), (600, 3)])
def test_the_advised_searches_give_a_safe_threshold_and_a_third_of_them_do_not(size, repeats):
    people, target = (30, 0.02) if size == 31 else (100, 0.1)
    mated, others = normal_scores(4000, 30)

    def with_more(searches):
        rows = np.r_[np.repeat(np.arange(people), repeats), people : people + searches]
        return point_of(mated[rows], others[rows], target, size, owner=rows)

    shortfall = with_more(0).shortfall
    assert shortfall.cause == "small-pilot"
    assert with_more(shortfall.more_searches).safe_threshold is not None
    assert with_more(shortfall.more_searches // 3).safe_threshold is None


@pytest.mark.parametrize("people", [200, 58])
def test_the_advised_distractors_give_a_safe_threshold(people):
    mated, others = normal_scores(people, 1000)
    more = point_of(mated, others[:, :30], 0.1, 1000).shortfall.more_distractors
    assert 31 + more <= 1000
    assert point_of(mated, others[:, : 30 + more], 0.1, 1000).safe_threshold is not None
    assert point_of(mated, others[:, : 30 + more // 3], 0.1, 1000).safe_threshold is None


def test_no_distractors_are_advised_where_the_people_are_too_few():
    shortfall = point_of(*normal_scores(30, 30), 0.1, 1000).shortfall
    assert shortfall.more_searches and shortfall.more_distractors is None


def test_identical_strangers_are_named_and_no_larger_pilot_is_advised(tmp_path):
    rng = np.random.default_rng(0)
    people = rng.normal(size=(400, 32))
    probes = people[:200] + 0.5 * rng.normal(size=(200, 32))
    people[200:214] = probes[:14] + 1e-3 * rng.normal(size=(14, 32))
    data = np.r_[people, probes], np.r_[:400, :200]
    result = run_audit(data, tmp_path, sizes=400, ranks=1, target_fpirs=[0.3, 0.01])
    lenient, strict = result.operating_points
    assert lenient.safe_threshold is not None and strict.safe_threshold is None
    assert (strict.shortfall.cause, strict.shortfall.identical_share) == ("identical-strangers", 0.07)
    assert strict.shortfall.more_searches is None
    messages = {notice.code: notice.message for notice in result.warnings}
    assert messages["identical-strangers"].startswith("7.0% of the searches have an all but identical stranger")
    assert "more people" not in " ".join(messages.values())


def test_look_alikes_are_not_identical_if_the_mates_score_better_still(tmp_path):
    rng = np.random.default_rng(0)
    people = rng.normal(size=(400, 32))
    people[200:230] = people[:30] + 0.08 * rng.normal(size=(30, 32))
    probes = people[:200] + 0.01 * rng.normal(size=(200, 32))
    result = run_audit((np.r_[people, probes], np.r_[:400, :200]), tmp_path, sizes=400, ranks=1, target_fpirs=0.05)
    [point] = result.operating_points
    assert point.safe_threshold > 0.995 and point.safe_rates.fnir == 0


def test_the_best_pair_of_a_gallery_is_not_identical_for_being_found_from_both_sides():
    _, others = normal_scores(300, 40)
    others[:2, 0] = 6
    point = full_point(Analysis(ProbeSet.of(gallery_of(others))).open_set, 0.01, 10_000, 1)
    assert (point.shortfall.cause, point.shortfall.more_searches) == ("small-pilot", None)


def test_scores_that_level_off_are_identical_strangers_too():
    mated, others = normal_scores(300, 40)
    analysis = analysis_of(np.minimum(mated, 2.5), np.minimum(others, 2.5), {"sizes": 41, "target_fpirs": 0.1})
    shortfall = full_point(analysis.open_set, 0.1, 41, 1).shortfall
    assert (shortfall.cause, shortfall.identical_share) == ("identical-strangers", np.mean(others.max(axis=1) >= 2.5))
    assert not [notice for notice in warnings(analysis) if "Audit more" in notice.message]


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
@pytest.mark.parametrize("size", [41, 12])
@pytest.mark.parametrize("seed", range(12))
def test_a_threshold_is_printed_in_the_fewest_digits_that_give_the_same_counts(seed, size, sign):
    mated, others = normal_scores(200, 40, seed=seed)

    def counts(threshold):
        reaching = (others >= threshold).sum(axis=1)
        return (mated >= threshold).sum(), (reaching > 0 if size == 41 else reaching).tolist()

    rates = point_of(mated, others, 0.1, size, sign=sign).rates
    short = sign * rates.short_threshold
    assert counts(short) == counts(sign * rates.threshold)
    digits = len(Decimal(repr(short)).normalize().as_tuple().digits)
    assert digits < 7
    for direction in (ROUND_FLOOR, ROUND_CEILING):
        assert digits == 1 or counts(float(Context(digits - 1, direction).create_decimal(short))) != counts(short)


def test_a_threshold_is_rounded_up_where_that_is_shorter():
    """0.3012 is only a search's second best score, so the counts stay the same up to that search's best."""
    others = np.tile([0.3011, 0.1], (10, 1))
    others[0] = 0.45, 0.3012
    rates = point_of(np.full(10, 0.9), others, 0.1, 3).rates
    assert (rates.threshold, rates.short_threshold) == (0.3012, 0.4)
