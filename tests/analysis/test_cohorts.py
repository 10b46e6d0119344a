import numpy as np
import pytest

from riskscale import InputError, read_result, run_audit
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset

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
