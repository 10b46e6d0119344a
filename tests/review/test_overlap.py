"""The pilot's own people among the distractors: left out by label or by verdict, or else found and given a range."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import fisher_exact

from riskscale import InputError, compare, plan, predict, run_audit
from riskscale.review import overlap
from riskscale.scan import gallery as gallery_module
from riskscale.scan import lookup
from riskscale.storage.location import Location
from riskscale.summary import read_summary
from riskscale.text import cautions, layout, tables
from tests.neighbours.galleries import as_dataset, rows_of
from tests.oracles import score_matrix

RNG = np.random.default_rng(0)
OWNERS, OTHERS, PRESENT = 150, 500, 30
FACES = RNG.normal(size=(OWNERS + OTHERS, 64))
IN_PILOT = np.tile(np.arange(OWNERS), 2)
IN_LIVE = RNG.permutation(np.r_[OWNERS + np.arange(OTHERS), np.arange(PRESENT)])
PILOT, LIVE = (FACES[who] + 0.8 * RNG.normal(size=(len(who), 64)) for who in (IN_PILOT, IN_LIVE))
IS_OWNER = IN_LIVE < OWNERS
IDS = np.array([str(1000 + row) for row in range(len(LIVE))], object)
OPTIONS = {"sizes": OWNERS + OTHERS, "ranks": 1, "target_rates": [], "target_fpirs": 0.1, "thresholds": 0.45}


def audit(out, live, pilot=(PILOT, IN_PILOT), **options):
    return run_audit(pilot, out, distractors=live, **OPTIONS | options)


def codes(result):
    return {notice.code for notice in result.warnings}


def assert_same_counts(one, other):
    scans = [xr.open_zarr(folder / "scan.zarr", consolidated=False) for folder in (one, other)]
    for name in ("mated_score", "above", "tied", "testers", "accepted", "best_score"):
        np.testing.assert_array_equal(scans[0][name], scans[1][name], name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("overlap")


@pytest.fixture(scope="module")
def clean(folder):
    return audit(folder / "clean", LIVE[~IS_OWNER])


@pytest.fixture(scope="module")
def flagged(folder):
    gates = {
        "greatest_fpir": [{"fpir": fpir, "size": OWNERS + OTHERS, "threshold": 0.45} for fpir in (0.15, 0.001, 0.5)]
    }
    return audit(folder / "flagged", as_dataset(LIVE, sample_id=IDS), gates=gates)


def test_an_overlap_is_found_estimated_and_given_a_range_that_holds_the_truth(folder, clean, flagged):
    assert not clean.overlap.found and not cautions.doubts(clean) and not clean.operating_points_without_duplicates
    assert flagged.overlap.found and "owners-among-distractors" in codes(flagged)
    assert cautions.doubts(flagged)[0].startswith("CHECK THE INPUT")
    assert flagged.overlap.low <= PRESENT <= flagged.overlap.high < 2 * PRESENT

    bad, good = flagged.operating_points[0].rates, flagged.operating_points_without_duplicates[0].rates
    truth = clean.operating_points[0].rates.fnir
    assert good.fnir <= truth < bad.fnir - 0.2
    assert bad.fnir_low == good.fnir_low < truth
    assert flagged.open_set[0].fpir_low <= flagged.open_set_without_duplicates[0].fpir <= clean.open_set[0].fpir
    assert "if all are strangers" in layout.as_text(tables.answers(flagged))

    asked_again = predict(folder / "flagged", sizes=OWNERS + OTHERS, target_fpirs=0.1)
    assert asked_again.operating_points == flagged.operating_points and cautions.doubts(asked_again)
    assert "owners-among-distractors" in codes(compare(folder / "clean", folder / "flagged"))


def test_gates_go_by_the_bad_end_and_say_so(flagged):
    assert [(gate.passed, gate.conclusive) for gate in flagged.gates] == [(False, False), (False, True), (True, True)]
    assert all("takes them all for strangers" in gate.message for gate in flagged.gates)


def test_the_good_end_has_the_counts_of_a_brute_force_without_those_pairs(folder, flagged):
    summary = read_summary(Location.of(folder / "flagged" / "scan.zarr"))
    scores = score_matrix(PILOT[OWNERS:], np.r_[PILOT[:OWNERS], LIVE], "cosine")
    mated = scores.diagonal().copy()
    np.fill_diagonal(scores, -1)
    probe, place = np.nonzero(summary.same_person)
    assert len(set(probe)) == flagged.overlap.high
    scores[probe, OWNERS + np.searchsorted(IDS, summary.tester_id[summary.best_tester[probe, place]].tolist())] = -1
    good = summary.without_same_person
    np.testing.assert_array_equal(good.above, (scores > mated[:, None]).sum(axis=1))
    np.testing.assert_array_equal(good.accepted[:, 0], (scores >= 0.45).sum(axis=1))
    np.testing.assert_allclose(good.best_score[:, :20], -np.sort(-scores)[:, :20])


def test_the_pairs_are_listed_under_the_distractors_own_ids(folder, flagged):
    pairs = rows_of(folder / "flagged")
    assert list(pairs[0]) == ["id_a", "id_b", "score", "strength", "group", "by_chance", "new", "keys", "verdict"]
    truth = {(str(person), name) for person, name in zip(IN_LIVE[IS_OWNER], IDS[IS_OWNER], strict=True)}
    assert {(pair["id_a"], pair["id_b"]) for pair in pairs[: PRESENT + 10]} >= truth
    assert flagged.review.expected_in_next == pytest.approx(PRESENT, abs=10)
    owners = rows_of(folder / "flagged", "owners.csv")
    assert truth <= {(row["owner"], row["confuser_1"]) for row in owners}


def test_an_id_that_is_also_a_label_is_told_apart_in_the_lists_of_confusers(tmp_path):
    live = as_dataset(LIVE, sample_id=np.arange(len(LIVE))[::-1], site=np.arange(len(LIVE)) % 2)
    result = audit(tmp_path, live, pilot=as_dataset(PILOT, subject=IN_PILOT, site=IN_PILOT % 2), by="site")
    confusers = {row["owner"]: row["confuser_1"] for row in rows_of(tmp_path, "owners.csv")}
    for row in np.flatnonzero(IS_OWNER):
        own_id = len(LIVE) - 1 - row
        assert confusers[str(IN_LIVE[row])] == (f"{own_id} (distractor {row})" if own_id < OWNERS else str(own_id))
    assert sum(cell.false_alarms for cell in result.cohorts[0].false_candidates) >= PRESENT - 3


def test_a_distractor_with_an_owners_label_is_left_out_and_counted(folder, clean, tmp_path):
    result = audit(tmp_path, (LIVE, IN_LIVE))
    assert result.counts == clean.counts and result.overlap.left_out_by_label == PRESENT
    assert "distractors-left-out" in codes(result) and not cautions.doubts(result)
    assert_same_counts(tmp_path, folder / "clean")
    assert plan((PILOT, IN_PILOT), distractors=(LIVE, IN_LIVE)).subjects == OWNERS + OTHERS


def test_a_plan_allows_for_the_searches_of_the_test(monkeypatch):
    monkeypatch.setattr("riskscale.commands.costs.stages._SCORE_SECONDS", 1.0)
    cost = plan((PILOT, IN_PILOT), distractors=LIVE, cores=1)
    assert cost.seconds == pytest.approx(cost.comparisons + (OWNERS + len(LIVE)) * len(LIVE), rel=0.01)


def test_a_label_for_nobody_is_not_an_owners(tmp_path):
    pilot = PILOT, np.where(IN_PILOT == 0, -1, IN_PILOT)
    result = audit(tmp_path, (LIVE[~IS_OWNER], np.full(OTHERS, -1)), pilot, as_distractors=-1)
    assert (result.counts.gallery_size, result.overlap.left_out_by_label) == (OWNERS + 1 + OTHERS, 0)


@pytest.mark.parametrize("named_by", ["id", "row", "other label"])
def test_true_verdicts_give_the_clean_audit(folder, clean, tmp_path, named_by):
    rows = np.flatnonzero(IS_OWNER)
    live, names = {
        "id": (as_dataset(LIVE, sample_id=IDS), IDS[rows]),
        "row": (LIVE, rows),
        "other label": (as_dataset(np.r_[LIVE, LIVE[rows]], subject=np.r_[IDS, IDS[rows]]), IDS[rows]),
    }[named_by]
    columns = ["id_a", "id_b"] if named_by == "row" else ["id_b", "id_a"]
    pd.DataFrame(dict(zip(columns, (IN_LIVE[rows], names), strict=True))).assign(verdict="yes").to_csv(
        tmp_path / "v.csv"
    )
    result = audit(tmp_path / "out", live, verdicts=tmp_path / "v.csv")
    assert result.counts == clean.counts and result.review.confirmed == PRESENT and not cautions.doubts(result)
    assert "review-unfinished" in codes(result)
    assert_same_counts(tmp_path / "out", folder / "clean")


def test_verdicts_carry_on_and_lapse_and_cleared_pairs_stay_false_alarms(folder, flagged, tmp_path):
    sheet = pd.read_csv(folder / "flagged" / "duplicates.csv")
    sheet[:PRESENT].assign(verdict=["same"] * 2 + ["different"] * (PRESENT - 2)).to_csv(tmp_path / "v.csv")
    twins = audit(tmp_path / "may", as_dataset(LIVE, sample_id=IDS), verdicts=tmp_path / "v.csv")
    assert not twins.overlap.found and twins.open_set[0].fpir > 0.15
    assert not {row["keys"] for row in rows_of(tmp_path / "may")} & set(sheet["keys"][:PRESENT])

    changed = LIVE + 0.01 * (IDS.astype(int) == sheet.id_b[0])[:, None]
    june = audit(tmp_path / "june", as_dataset(changed[::-1], sample_id=IDS[::-1]), verdicts=tmp_path / "may")
    assert (june.review.confirmed, june.review.cleared, june.review.lapsed) == (1, PRESENT - 2, 1)
    assert june.counts.gallery_size == twins.counts.gallery_size + 1
    assert rows_of(tmp_path / "june")[0]["id_b"] == str(sheet.id_b[0])
    with pytest.raises(InputError, match="Pass distractors"):
        run_audit((PILOT, IN_PILOT), tmp_path / "alone", verdicts=tmp_path / "v.csv")


def test_many_pieces_and_tasks_find_the_same(folder, flagged, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery_module, "PIECE_ROWS", 200)
    monkeypatch.setattr(lookup, "_TASK_ROWS", 200)
    as_dataset(LIVE, sample_id=IDS.astype(int)).chunk(sample=50).to_zarr(tmp_path / "live.zarr", consolidated=False)
    as_dataset(PILOT, subject=IN_PILOT).chunk(sample=50).to_zarr(tmp_path / "pilot.zarr", consolidated=False)
    (tmp_path / "v.csv").write_text(f"id_a,id_b,verdict\n{OWNERS - 1},{IDS[-1]},no\n")
    monkeypatch.setattr("riskscale.scan.sources.features._SLAB_VALUES", 64 * 100)
    with dask.config.set({"riskscale.task-comparisons": 20_000}):
        result = audit(tmp_path / "out", tmp_path / "live.zarr", tmp_path / "pilot.zarr", verdicts=tmp_path / "v.csv")
    assert result.overlap == flagged.overlap and result.review.cleared == 1
    assert rows_of(tmp_path / "out")[:100] == rows_of(folder / "flagged")[:100]


@pytest.mark.parametrize(
    "options", [{"metric": "euclidean"}, {"normalise": RNG.normal(size=(50, 64))}, {"average": "subject"}]
)
def test_strangers_who_are_in_the_live_gallery_are_found_too_whatever_the_scores(tmp_path, options):
    enrolled = slice(PRESENT, OWNERS)
    pilot = PILOT[enrolled], IN_PILOT[enrolled]
    result = audit(tmp_path, LIVE, pilot, probes=(PILOT[OWNERS:], IN_PILOT[OWNERS:]), **options)
    assert result.overlap.found
    assert all(int(row["id_a"]) < PRESENT for row in rows_of(tmp_path)[:15])


@pytest.mark.parametrize(("people", "records"), [(slice(OWNERS, None), 2), (slice(PRESENT), 10)])
def test_people_with_several_records_could_hide_an_overlap_and_that_is_told(clean, tmp_path, people, records):
    faces = np.repeat(FACES[people], records, axis=0)
    live = np.r_[LIVE[~IS_OWNER], faces + 0.6 * np.random.default_rng(1).normal(size=faces.shape)]
    assert "overlap-unseen" in codes(audit(tmp_path, live)) - codes(clean)


def test_too_few_distractors_are_not_tested(tmp_path):
    result = audit(tmp_path, LIVE[:5])
    assert result.overlap.p_value is None and "overlap-unseen" in codes(result)


def test_the_test_is_fishers_and_seldom_flags_chance_even_on_another_scale():
    rng = np.random.default_rng(0)
    by_chance, of_people = rng.exponential(size=2000), 1.2 * rng.exponential(size=500)
    p_values = []
    for quantile in (0.98, 0.998):
        level = np.quantile(by_chance, quantile, method="higher")
        table = [[(leads > level).sum(), (leads <= level).sum()] for leads in (of_people, by_chance)]
        p_values.append(fisher_exact(table, alternative="greater").pvalue)
    assert overlap.judge_leads(of_people, by_chance, 10 + of_people).p_value == pytest.approx(2 * min(p_values))

    def lists(count):
        return -np.log(np.cumsum(rng.exponential(size=(count, overlap.DEPTH)), axis=1))

    flagged = 0
    for _ in range(200):
        people = 3 * lists(500)
        leads = people[:, 0] - overlap.usual_scores(people)
        flagged += (
            overlap.judge_leads(leads, overlap.leads_by_chance(lists(1000), people), 50 + leads).p_value
            < overlap.CHANCE
        )
    assert flagged <= 4
