"""Labels that are not people: the warning of skipped pairs, and ``unlabelled``."""

import numpy as np
import pytest

from riskscale import InputError, find_duplicates
from riskscale.neighbours.skipped import about_skipped_pairs
from tests.neighbours.galleries import QUICK, as_dataset, gallery, records_in, rows_of, scores_of
from tests.neighbours.test_duplicates import assert_neighbours

PEOPLE = np.arange(120) // 3
LABELS = {
    "40 people": (PEOPLE, None),
    "5 people": (PEOPLE[:15], None),
    "38 people with many pictures": (np.arange(38 * 64) % 38, None),
    "one person with the most pictures": (np.r_[PEOPLE, [7] * 12], None),
    "no person yet": (np.r_[PEOPLE.astype(str), [""] * 100], None),
    "5 classes": (np.arange(200) % 5, "19.6% of all pairs"),
    "40 classes": (np.arange(6000) % 40, "2.5% of all pairs"),
    "a placeholder": (np.r_[PEOPLE, [-1] * 12], "12 records have the label '-1'"),
}


@pytest.mark.parametrize("case", LABELS)
def test_only_labels_that_are_not_people_are_warned_of(tmp_path, client, case):
    labels, expected = LABELS[case]
    records = records_in(tmp_path, gallery(len(labels)), subject=labels)
    messages = [notice.message for notice in about_skipped_pairs(client, records)]
    assert [expected in message and "--unlabelled" in message for message in messages] == ([True] if expected else [])


def told(result):
    return {notice.code: notice.message for notice in result.warnings}


def test_unlabelled_skips_no_pair_and_is_another_search(tmp_path):
    vectors, classes = gallery(100), np.arange(100) % 4
    vectors[57] = vectors[17] + 0.01
    data = as_dataset(vectors, subject=classes)
    assert "skipped-pairs" in told(find_duplicates(data, tmp_path / "first", **QUICK))
    with pytest.raises(InputError, match=r"other settings \(unlabelled\)"):
        find_duplicates(data, tmp_path / "first", unlabelled=True, **QUICK)

    warnings = told(find_duplicates(data, tmp_path / "second", unlabelled=True, since=tmp_path / "first", **QUICK))
    assert_neighbours(tmp_path / "second", scores_of(vectors))
    strongest = rows_of(tmp_path / "second")[0]
    assert (strongest["id_a"], strongest["id_b"]) == ("17", "57")
    assert "searched without --unlabelled" in warnings["full-search"]
    assert not {"skipped-pairs", "no-effect"} & warnings.keys()

    find_duplicates(data, tmp_path / "third", since=tmp_path / "second", **QUICK)
    assert_neighbours(tmp_path / "third", scores_of(vectors, subject=classes))


def test_unlabelled_without_labels_has_no_effect(tmp_path):
    assert "has no labels" in told(find_duplicates(gallery(30), tmp_path, unlabelled=True, **QUICK))["no-effect"]


def test_one_label_for_all_points_to_unlabelled(tmp_path):
    with pytest.raises(InputError, match=r"one subject.*unlabelled"):
        find_duplicates((gallery(30), ["unknown"] * 30), tmp_path, **QUICK)
