import csv
import shutil
from collections import Counter

import numpy as np
import pytest

from riskscale import find_duplicates, read_result, run_audit
from tests.oracles import BruteForce, features_dataset, score_matrix, scores_dataset


def rows_of(folder):
    with (folder / "owners.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def suspects(result):
    return {(d.owner, d.tester) for d in result.at_risk.suspected_duplicates}


def people(subjects, noise, seed):
    """A template and two probes each, and a way to take more samples."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(subjects, 96))

    def sample(who):
        return centres[who] + noise * rng.normal(size=(len(who), 96))

    subject = np.tile(np.arange(subjects), 3)
    return sample(subject), subject, sample


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
def test_owners_and_confusers_agree_with_brute_force(tmp_path, sign):
    rng = np.random.default_rng(0)
    owner, gallery = rng.permutation(np.repeat(np.arange(40), 3)), np.tile(np.arange(60), 2)
    scores = rng.normal(size=(120, 120)) + 1.5 * (owner[:, None] == gallery) + 1.5 * (gallery == 55)
    truth = BruteForce.of(scores, owner, gallery)
    found = run_audit(scores_dataset(sign * scores, owner, gallery, sign > 0), tmp_path).at_risk

    rows, nearest = rows_of(tmp_path), {}
    for row in rows:
        own = owner == int(row["owner"])
        nearest[row["owner"]] = tuple(map(str, np.argsort(-np.fmax.reduce(truth.others[own]))[:3]))
        assert (row["confuser_1"], row["confuser_2"], row["confuser_3"]) == nearest[row["owner"]]
        assert float(row["risk"]) == pytest.approx(truth.above[own].mean() / 59)
        assert float(row["rank1_rate"]) == pytest.approx((truth.above[own] == 0).mean())
    risks = [float(row["risk"]) for row in rows]
    assert (len(risks), risks) == (40, sorted(risks, reverse=True))
    assert [(o.owner, o.confusers) for o in found.owners] == list(nearest.items())[:20]

    times = Counter(tester for three in nearest.values() for tester in three)
    assert found.confusers[0].tester == "55"
    assert all(c.owners == times[c.tester] for c in found.confusers)
    assert [c.owners for c in found.confusers] == [n for _, n in times.most_common(20) if n > 1]


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_planted_duplicates_are_found(tmp_path, metric):
    features, subject, sample = people(400, 0.5, 1)
    doubled = np.arange(0, 100, 10)
    features, subject = np.vstack([features, sample(doubled)]), np.r_[subject, 1000 + doubled]
    result = run_audit(features_dataset(features, subject), tmp_path, metric=metric, sizes=[400])

    planted = {(str(n), str(1000 + n)) for n in doubled}
    assert suspects(result) == planted
    assert {(r["owner"], r["suspected_duplicate"]) for r in rows_of(tmp_path) if r["suspected_duplicate"]} == planted
    assert "suspected-duplicates" in {notice.code for notice in result.warnings}
    first = result.at_risk.suspected_duplicates[0]
    template, *probes = features[subject == int(first.owner)]
    scores = abs(score_matrix(probes, [features[subject == int(first.tester)][0], template], metric))
    assert pytest.approx([first.score, first.mated_score], rel=1e-5) in scores.tolist()


@pytest.mark.parametrize("noise", [0.5, 1.2], ids=["strong matcher", "weak matcher"])
def test_a_clean_population_has_hardly_any_suspects(tmp_path, noise):
    result = run_audit(features_dataset(*people(600, noise, 2)[:2]), tmp_path, sizes=[600])
    assert result.at_risk.suspected_duplicate_count <= 2


def test_the_owner_under_another_id_is_found_in_a_tiny_gallery(tmp_path):
    features, subject, sample = people(5, 0.3, 3)
    result = run_audit(features_dataset(np.vstack([features, sample([2])]), np.r_[subject, 9]), tmp_path)
    assert suspects(result) == {("2", "9")}


def test_a_copied_template_is_found_even_by_a_weak_matcher(tmp_path):
    features, subject, _ = people(100, 1.4, 4)
    scores = score_matrix(features[100:], features[:100], "cosine")
    # Of the owners who come first in both of their searches, the one who does so by least.
    margins = (scores[np.arange(200), subject[100:]] - np.sort(scores)[:, -2]).reshape(2, 100).min(axis=0)
    owner = np.where(margins > 0, margins, np.inf).argmin()
    data = features_dataset(np.vstack([features, features[owner]]), np.r_[subject, 500])
    assert (str(owner), "500") in suspects(run_audit(data, tmp_path, sizes=[100]))


@pytest.mark.parametrize("owners_differ", [True, False])
def test_one_bad_probe_does_not_lead_the_owners_at_risk(tmp_path, owners_differ):
    rng, owner = np.random.default_rng(0), np.r_[0, np.repeat(np.arange(1, 61), 8)]
    missed = rng.random(len(owner)) < np.where(owners_differ & (owner % 20 == 1), 0.7, 0.1)
    mated = np.r_[-9, np.where(missed, 0.5, 2)[1:]]
    data = scores_dataset(np.tile([0.0, 0, 1], (len(owner), 1)), owner, [-1, -2, -3], mated_scores=("probe", mated))
    found = run_audit(data, tmp_path, sizes=4, ranks=1).at_risk
    assert (found.owner_p_value < 0.01) == owners_differ and found.owner_p_value > 0
    if owners_differ:
        assert {each.owner for each in found.owners[:3]} == {"1", "21", "41"}
        weight, usual = 8 / (7 + 1 / found.owner_correlation), np.mean(mated < 1)
        assert found.owners[0].expected_miss_rate == pytest.approx(
            usual + weight * (1 - found.owners[0].rank1_rate - usual)
        )


def test_a_table_of_owners_is_whole_though_the_json_has_only_its_head(tmp_path, caplog):
    ids = np.arange(150)
    scores = np.random.default_rng(0).normal(size=(150, 300)) + 9.5 * (np.eye(150, 300) + np.eye(150, 300, 150))
    result = run_audit(scores_dataset(scores, ids, np.arange(300)), tmp_path, sizes=300, ranks=1, target_rates=[])
    owners = read_result(tmp_path).table("owners")
    assert len(result.at_risk.owners) == 20 and owners.owner[:20].tolist() == [
        row.owner for row in result.at_risk.owners
    ]
    assert dict(zip(owners.owner.astype(int), owners.rank1_rate, strict=True)) == dict(
        enumerate(scores.argmax(axis=1) == ids)
    )
    assert len(result.table("suspected_duplicates")) == result.at_risk.suspected_duplicate_count > 100
    assert len(result.table("confusers")) == (owners.confusers.explode().value_counts() > 1).sum() > 20
    assert "cut short" not in caplog.text

    shutil.rmtree(tmp_path / "scan.zarr")
    assert len(result.table("owners")) == 20 and "cut short" in caplog.text


def test_a_table_of_the_strongest_pairs_says_how_many_more_there_are(tmp_path, caplog):
    result = find_duplicates(np.random.default_rng(0).normal(size=(60, 8)), tmp_path, pairs=201, sizes=60)
    assert len(result.table("strongest")) == 200 and "duplicates.csv has all 201" in caplog.text
