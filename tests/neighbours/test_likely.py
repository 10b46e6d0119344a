"""Whole searches of galleries in which it is known who is enrolled more than once."""

import numpy as np
import pytest

from riskscale import find_duplicates
from tests.neighbours.galleries import QUICK, as_dataset, enrolled, gallery, rows_of, scores_of


def true_pairs(out, person):
    return np.array([person[int(row["id_a"])] == person[int(row["id_b"])] for row in rows_of(out)])


def longest_three_quarters_true(is_true):
    ranks = np.arange(1, len(is_true) + 1)
    return ranks[is_true.cumsum() >= 0.75 * ranks].max()


def codes(result):
    return {notice.code for notice in result.warnings}


@pytest.mark.parametrize(("times", "people"), [(2, 400), (3, 150)])
def test_many_duplicates_are_found_and_set_aside_however_few_are_listed(tmp_path, times, people):
    vectors, person = enrolled([times] * people, 700, 0.7)
    asked = {"sizes": len(person), "target_fpirs": 0.1}
    result = find_duplicates(vectors, tmp_path / "all", **asked)
    likely = result.duplicates.likely_pairs
    is_true = true_pairs(tmp_path / "all", person)
    assert 0.65 < likely / longest_three_quarters_true(is_true) < 1.1 and "more-duplicates" not in codes(result)
    rows = rows_of(tmp_path / "all")
    assert likely == max(rank for rank, row in enumerate(rows, 1) if float(row["by_chance"]) <= rank / 4)

    [point] = result.operating_points_without_duplicates
    best_strangers = np.nanmax(scores_of(vectors, subject=person), axis=1)
    assert 0.05 < np.mean(best_strangers >= point.threshold) < 0.13
    assert np.mean(best_strangers >= result.operating_points[0].threshold) < 0.005

    short = find_duplicates(vectors, tmp_path / "short", pairs=10, **asked)
    assert (short.duplicates.pairs, short.duplicates.likely_pairs) == (10, likely)
    assert short.operating_points_without_duplicates == (point,) and "more-duplicates" in codes(short)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot"])
def test_a_clean_gallery_has_almost_no_likely_pairs(tmp_path, metric):
    result = find_duplicates(gallery(1000, width=32), tmp_path, metric=metric, **QUICK)
    assert result.duplicates.likely_pairs <= 2 and result.duplicates.crowded == 0
    assert not codes(result) & {"crowded-records", "more-duplicates", "no-chance-estimate"}


def test_by_chance_keeps_step_with_the_false_pairs_in_many_dimensions(tmp_path):
    vectors, person = enrolled([2] * 20, 3000, 0.3)
    find_duplicates(vectors, tmp_path, **QUICK)
    false_so_far = np.cumsum(~true_pairs(tmp_path, person))[:120]
    by_chance = [float(row["by_chance"]) for row in rows_of(tmp_path)[:120]]
    assert false_so_far[-1] == 100 and by_chance == pytest.approx(false_so_far, rel=0.1, abs=2)


def test_long_vectors_that_fill_every_list_do_not_make_the_other_pairs_likely(tmp_path):
    vectors = 3 + gallery(1000)
    vectors[:11] *= 2
    result = find_duplicates(vectors, tmp_path, metric="dot", **QUICK)
    assert result.duplicates.crowded >= 11 and result.duplicates.likely_pairs <= 2


@pytest.mark.parametrize("noise", [0.3, 0.9], ids=["strong", "moderate"])
def test_everyone_enrolled_2_to_40_times_is_flagged(tmp_path, noise):
    vectors, person = enrolled(range(2, 41), 1500, noise, width=128)
    found = find_duplicates(vectors, tmp_path, **QUICK).duplicates
    groups = {}
    for row in rows_of(tmp_path)[: found.likely_pairs]:
        groups.setdefault(("paired", row["group"]), set()).update([int(row["id_a"]), int(row["id_b"])])
    for row in rows_of(tmp_path, "unusual.csv"):
        groups.setdefault(("unusual", row["group"]), set()).add(int(row["id"]))
    for number in range(39):
        assert set(np.flatnonzero(person == number)) in groups.values(), f"enrolled {number + 2} times"
    assert found.crowded == sum(range(17, 41))


@pytest.mark.parametrize("planted", [0, 300, 1200])
def test_second_photographs_among_real_faces(public_data, tmp_path, planted):
    data = np.load(public_data / "features/lfw_dlib.npz")
    subject = data["subject"]
    first = np.unique(subject, return_index=True)[1]
    later = np.setdiff1d(np.arange(len(subject)), first)
    second = later[np.unique(subject[later], return_index=True)[1]]
    rows = np.r_[first, np.random.default_rng(0).choice(second, planted, replace=False)]
    found = find_duplicates(data["features"][rows], tmp_path, pairs=2000, **QUICK).duplicates
    if planted:
        assert 0.5 < found.likely_pairs / longest_three_quarters_true(true_pairs(tmp_path, subject[rows])) < 1.3
    else:
        assert found.likely_pairs < 15 and found.crowded == 0


def test_options_that_do_nothing_say_so(tmp_path):
    idle = {"no-earlier-search", "full-search", "fewer-pairs", "no-effect"}
    data = as_dataset(gallery(10), site=np.zeros(10, int), sex=np.arange(10) % 2)
    first = find_duplicates(data, tmp_path / "1", since=tmp_path, seed=3, by="site", pairs=46, **QUICK)
    assert codes(first) & idle == idle - {"full-search"} and "no-chance-estimate" in codes(first)
    assert [notice.message.split()[0] for notice in first.warnings if notice.code == "no-effect"] == ["--seed", "--by"]
    second = find_duplicates(data, tmp_path / "2", since=tmp_path, by="sex", pairs=45, **QUICK)
    assert not codes(second) & idle
    other = find_duplicates(gallery(10, seed=1), tmp_path / "3", since=tmp_path, **QUICK)
    assert codes(other) & idle == {"full-search"} and other.duplicates.pairs == 45


def test_the_seed_does_change_nothing(tmp_path):
    data = as_dataset(gallery(300), sex=np.arange(300) % 2)
    asked = {"sizes": [100, 3000], "target_fpirs": 0.1, "by": "sex"}
    one, other = (find_duplicates(data, tmp_path / str(seed), seed=seed, **asked) for seed in (0, 1))
    assert one.operating_points[1].threshold is not None
    for field in ("operating_points", "open_set_backtests", "cohorts", "duplicates"):
        assert getattr(one, field) == getattr(other, field)
