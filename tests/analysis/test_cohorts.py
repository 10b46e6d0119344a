import numpy as np
import pytest

from riskscale import InputError, read_result, run_audit
from riskscale.analysis.intervals import ratio_limits
from tests.oracles import BruteForce, features_dataset, lists_dataset, score_matrix, scores_dataset

SUBJECTS, THRESHOLD = 300, 3.1
SITES = {"north": 200, "south": 200, "weak": 160, "tiny": 10, "broken": 80, "visitor": 50}
SITE = np.repeat(list(SITES), list(SITES.values()))
OWNER = np.where(SITE == "visitor", 1000, 0) + np.arange(len(SITE)) % SUBJECTS
SCORES = np.random.default_rng(0).normal(size=(len(SITE), SUBJECTS))
MATED = np.flatnonzero(SITE != "visitor")
SCORES[MATED, OWNER[MATED]] += np.select([SITE == "weak", SITE == "tiny"], [2, 0], 4)[MATED]
SCORES[SITE == "broken", OWNER[SITE == "broken"]] = np.nan
TRUTH = BruteForce.of(SCORES, OWNER, np.arange(SUBJECTS))
FOUND, ALARM = (TRUTH.above == 0) & ~np.isnan(TRUTH.mated), TRUTH.best(1)[:, 0] >= THRESHOLD


@pytest.fixture(scope="module", params=[1, -1], ids=["similarities", "distances"])
def by_site(request, tmp_path_factory):
    sign, out = request.param, tmp_path_factory.mktemp("sites")
    data = scores_dataset(sign * SCORES, OWNER, np.arange(SUBJECTS), sign > 0, site=("probe", SITE))
    # The stricter of the thresholds is the one that the groups share.
    result = run_audit(data, out, by="Site", sizes=[3000], ranks=[1], thresholds=[sign * 2, sign * THRESHOLD])
    assert read_result(out) == result
    [cohorts] = result.cohorts
    assert (cohorts.attribute, cohorts.size, cohorts.threshold) == ("site", SUBJECTS, sign * THRESHOLD)
    return cohorts


def group_of(cohorts, name):
    return next(group for group in cohorts.groups if group.name == name)


@pytest.mark.parametrize("name", ["north", "south", "weak", "tiny", "broken"])
def test_a_group_searches_the_whole_gallery(by_site, name):
    group, rows = group_of(by_site, name), name == SITE
    (measured, forecast), errors = group.predictions, group.open_set[0]
    assert (group.owners, group.mated_probes, group.too_small) == (rows.sum(), rows.sum(), name == "tiny")
    assert (measured.size, forecast.size) == (SUBJECTS, 3000)
    assert measured.rate == pytest.approx(FOUND[rows].mean())
    assert measured.low <= measured.rate < measured.high
    assert forecast.rate <= measured.rate
    assert errors.fpir == pytest.approx(ALARM[rows].mean())
    assert errors.fnir == pytest.approx(1 - (FOUND & (TRUTH.mated >= THRESHOLD))[rows].mean())


def test_a_group_of_strangers_has_false_alarms_and_no_rate(by_site):
    group = group_of(by_site, "visitor")
    errors = group.open_set[0]
    assert (group.owners, group.predictions[0].rate, errors.fnir) == (0, None, None)
    assert errors.fpir == errors.fpir_non_mated == pytest.approx(ALARM[SITE == "visitor"].mean())


def test_a_group_that_always_fails_is_the_worst(by_site):
    worst = {d.figure: d for d in by_site.disparities if d.size == SUBJECTS}
    assert worst["miss"].group == worst["fnir"].group == "broken"
    assert worst["miss"].ratio == pytest.approx(1 / (1 - FOUND[MATED].mean()))


def test_a_planted_weak_cohort_is_found_and_a_small_one_is_not_judged(tmp_path):
    rng, subject = np.random.default_rng(1), np.tile(np.arange(600), 2)
    camera = np.select([subject < 10, subject < 160], ["rare", "old"], "new")
    noise = np.select([camera == "rare", camera == "old"], [5, 1.1], 0.7)
    features = rng.normal(size=(600, 24))[subject] + noise[:, None] * rng.normal(size=(1200, 24))
    day = np.array(["2024-01-01", "NaT"], "M8[D]")[subject % 2]
    data = features_dataset(
        features,
        subject,
        camera=("sample", camera),
        coin=("sample", rng.random(1200) < 0.5),
        age=("sample", np.array([20, np.nan, 30])[subject % 3]),
        note=("sample", np.array(["a", None, "", np.nan], object)[subject % 4]),
        day=("sample", day),
    )
    result = run_audit(data, tmp_path, by=["camera", "coin", "age", "note", "day"], sizes=[600], ranks=[1])
    by_camera, by_coin, by_age, by_note, by_day = result.cohorts

    missed = score_matrix(features[600:], features[:600], "cosine").argmax(axis=1) != np.arange(600)
    worst = by_camera.disparities[0]
    assert group_of(by_camera, "rare").predictions[0].rate < group_of(by_camera, "old").predictions[0].rate
    assert (worst.figure, worst.group) == ("miss", "old")
    assert worst.ratio == pytest.approx(missed[10:160].mean() / missed.mean())
    assert 1.3 < worst.low < worst.ratio < worst.high
    assert by_coin.disparities[0].low < 1

    assert {g.name: g.owners for g in by_age.groups} == {"20.0": 200, "30.0": 200, "(missing)": 200}
    assert {g.name: g.owners for g in by_note.groups} == {"a": 150, "(missing)": 450}
    assert {g.name: g.owners for g in by_day.groups} == {"2024-01-01": 300, "(missing)": 300}


@pytest.mark.parametrize(("by", "cause"), [("sight", "They have: serial, site"), ("serial", "700 values")])
def test_unusable_attributes_are_refused(tmp_path, by, cause):
    extra = {"site": ("probe", SITE), "serial": ("probe", np.arange(len(SITE)))}
    with pytest.raises(InputError, match=cause):
        run_audit(scores_dataset(SCORES, OWNER, np.arange(SUBJECTS), **extra), tmp_path, by=by)


def test_the_spread_of_the_groups_is_summed_up(by_site):
    rates = np.array([1 - FOUND[name == SITE].mean() for name in ("broken", "north", "south", "weak")])
    gap = next(d for d in by_site.disparities if (d.figure, d.size) == ("miss", SUBJECTS))
    gini = 4 / 3 * np.abs(rates[:, None] - rates).sum() / (2 * 4**2 * rates.mean())
    expected = rates.max() / rates.prod() ** 0.25, gini, rates.max() / rates.min()
    assert (gap.over_geometric_mean, gap.gini, gap.over_best) == pytest.approx(expected)
    assert 1 < gap.over_best_low < gap.over_best < gap.over_best_high
    assert all(d.gini is not None for d in by_site.disparities if d.size == 3000)
    assert not by_site.false_candidates  # The gallery's sites are not known.


@pytest.mark.parametrize("kind", ["matrix", "lists"])
def test_false_alarms_by_both_sides_crossed_groups(tmp_path, kind):
    gallery = np.arange(SUBJECTS)
    data = (
        scores_dataset(SCORES, OWNER, gallery)
        if kind == "matrix"
        else lists_dataset(np.nan_to_num(SCORES), OWNER, gallery, 9)
    )
    for prefix, dim, who in (("", "probe", OWNER), ("gallery_", "gallery", gallery)):
        data = data.assign({f"{prefix}sex": (dim, np.array(["f", "m"])[who % 2]), f"{prefix}age": (dim, who % 3)})
    [found] = run_audit(data, tmp_path, by="sex+Age", sizes=SUBJECTS, ranks=1, thresholds=THRESHOLD).cohorts
    assert (found.attribute, len(found.false_candidates)) == ("sex+age", 36)
    names, nearest = np.array([f"{'fm'[n % 2]} + {n % 3}" for n in range(6)]), np.nanargmax(TRUTH.others, axis=1)
    for cell in found.false_candidates:
        own = names[OWNER % 6] == cell.probe_group
        count = (own & ALARM & (names[nearest % 6] == cell.candidate_group)).sum()
        assert (cell.false_alarms, cell.fpir, cell.gallery_share) == (count, count / own.sum(), 1 / 6)


def test_the_fairness_gate_compares_the_worst_group_with_the_best(tmp_path):
    rng, ids = np.random.default_rng(2), np.arange(1000)
    mated = rng.normal(np.where(ids < 700, 2, 4.5))
    groups = {"majority": ("probe", ids < 700), "chance": ("probe", rng.integers(10, size=1000))}
    data = scores_dataset(rng.normal(size=(1000, 2)), ids, [-1, -2], mated_scores=("probe", mated), **groups)
    asked = {"sizes": 3, "ranks": 1, "thresholds": 4.5, "gates": {"greatest_cohort_ratio": 1.5}}
    result = run_audit(data, tmp_path, by=list(groups), **asked)
    fnir = next(d for d in result.cohorts[0].disparities if d.figure == "fnir")
    assert fnir.ratio < 1.2 and 1.5 < fnir.over_best_low < 1.98 < fnir.over_best_high
    assert [(gate.passed, gate.conclusive) for gate in result.gates] == [(False, True), (True, False)]
    assert "the data cannot tell" in result.gates[1].message


def test_more_groups_need_a_wider_gap():
    def least(groups):
        return ratio_limits(np.array([0.3, 0.1, *[0.2] * (groups - 2)]), np.full(groups, 300), 0.05)[0]

    assert least(2) == pytest.approx(3 / np.exp(1.96 * np.sqrt(0.7 / 90 + 0.9 / 30)), rel=0.01)
    assert least(20) < 0.8 * least(2)
