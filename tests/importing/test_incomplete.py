"""All-against-all scores, missing pairs and candidate lists."""

import numpy as np
import pandas as pd
import pytest

from riskscale import InputError
from tests.importing import samples as s
from tests.importing.samples import CMC, csv, pairs
from tests.oracles import BruteForce, score_matrix, scores_dataset

UP = {"higher_is_better": True}

# Nine subjects with two samples each, and one with a single sample.
WHO, NAMES = np.array(s.SUBJECT[:19]), np.array([f"i{n}.sfi" for n in range(19)])
SQUARE = score_matrix(s.FEATURES[:19], s.FEATURES[:19], "cosine").astype(np.float32)
ROW, COLUMN = np.indices(SQUARE.shape).reshape(2, -1)
EVERY = pd.DataFrame({"probe": NAMES[ROW], "gallery": NAMES[COLUMN], "score": SQUARE.ravel().astype(float)})
SAME = WHO[ROW] == WHO[COLUMN]


def who():
    return {"subjects": csv("who.csv", pd.DataFrame({"id": NAMES, "subject": WHO}))} | UP


def csu():
    for name, rows in EVERY.assign(score=-EVERY.score).groupby("probe"):
        s.spaced(f"distances/{name}", rows, "gallery score")
    return "distances", {"subjects": s.labels("all.srt", [" ".join(NAMES[name == WHO]) for name in set(WHO)])}


def npy():
    np.save("a.npy", SQUARE)
    return "a.npy", {"labels": s.labels("l.txt", WHO)} | UP


ALL_AGAINST_ALL = {
    "list": lambda: (csv("a.csv", EVERY), who()),
    "no diagonal": lambda: (csv("a.csv", EVERY[ROW != COLUMN]), who()),
    "triangle": lambda: (csv("a.csv", EVERY[ROW < COLUMN]), who() | {"symmetric": True}),
    "label column": lambda: (csv("a.csv", EVERY.assign(label=SAME)[ROW != COLUMN]), UP),
    "labelled triangle": lambda: (csv("a.csv", EVERY.assign(label=SAME)[ROW < COLUMN]), UP | {"symmetric": True}),
    "mates": lambda: (
        csv("a.csv", EVERY),
        {"mates": s.spaced("m", EVERY[SAME & (ROW != COLUMN)], "probe gallery")} | UP,
    ),
    "wide": lambda: (csv("a.csv", pd.DataFrame(SQUARE, WHO, WHO), index=True), UP),
    "npy": npy,
    "csu": csu,
    "openbr": lambda: (s.openbr(SQUARE, (np.where(SAME, 0xFF, 0x7F) * (ROW != COLUMN)).reshape(19, 19)), {}),
}


@pytest.mark.parametrize("name", ALL_AGAINST_ALL)
def test_a_sample_never_meets_itself(load, audit, name):
    source, options = ALL_AGAINST_ALL[name]()
    store, truth = load(source, **options), BruteForce.of(np.where(np.eye(19), np.nan, SQUARE), WHO, WHO)
    expected = [np.mean(truth.above[~np.isnan(truth.mated)] < rank) for rank in range(1, 11)]
    assert "19 probes, 18 with a mate; 10 enrolled" in store["printed"]
    assert s.cmc_in(store) == pytest.approx(expected)
    if name in ("triangle", "openbr"):
        result = audit()
        assert s.cmc(result) == pytest.approx(expected)
        assert (result.counts.mated_probes, result.counts.failed_probes) == (18, 0)


def test_ids_that_might_be_the_same_samples_are_not_guessed(load):
    mates = s.spaced("m", EVERY[SAME & (ROW < COLUMN)], "probe gallery")
    with pytest.raises(InputError, match="all_against_all=False"):
        load(csv("a.csv", EVERY), mates=mates)
    assert "gallery_id" in load("a.csv", mates=mates, all_against_all=True)
    assert "gallery_id" not in load("a.csv", mates=mates, all_against_all=False)


def test_searches_that_find_themselves_are_refused(load):
    source = csv("a.csv", EVERY.sort_values("score").groupby("probe").tail(4))
    with pytest.raises(InputError, match="would find themselves"):
        load(source, gallery_labels=s.labels("g.txt", NAMES), **who())


def test_labels_that_contradict_each_other_are_reported(load):
    table = pairs()[["probe", "gallery", "score"]].assign(label=s.MATED.ravel())
    table.loc[1, "label"] = True
    assert "3 pairs are not marked as mates" in load(csv("a.csv", table))["printed"]


@pytest.mark.parametrize("name", ["list", "mask", "openbr"])
def test_a_missing_pair_is_never_a_zero(load, audit, name):
    scores, kept = s.SCORES - 2, s.MATED | (np.random.default_rng(1).random(s.SCORES.shape) < 0.9)
    if name == "list":
        store, found = load(csv("a.csv", pairs(scores)[kept.ravel()]), **UP), audit()
        assert f"{(~kept).sum()} pairs are missing" in store["printed"]
        assert (found.counts.comparisons, found.counts.gallery_size) == (kept.sum(), kept[:20].sum(axis=1).min())
    elif name == "mask":
        np.savez("a.npz", scores=scores * kept, m=kept, probe_labels=s.PROBE_SUBJECT, gallery_labels=s.GALLERY_SUBJECT)
        store = load("a.npz", mask="m", **UP)
    else:
        store = load(s.openbr(scores * kept, np.where(s.MATED, 0xFF, 0x7F) * kept))
    np.testing.assert_allclose(np.sort(store["scores"][store["compared"]]), np.sort(scores[kept]), rtol=1e-6)


def test_kaldi_trials_decide_which_pairs_count(load):
    table = pairs().assign(label=np.where(s.MATED.ravel(), "target", "nontarget"))
    trials = s.spaced("trials", table.drop([1, 2]), "gallery probe label")
    store = load(s.spaced("a", table.drop(3), "gallery probe score"), mates=trials)
    assert (store["compared"].sum(), np.isnan(store["scores"]).sum()) == (218, 1)
    assert "2 scores are of pairs that are not among" in store["printed"] and "1 trials have no" in store["printed"]


@pytest.mark.parametrize("table", [s.best(3).drop(columns="rank"), s.best(3)[1:], s.best(8)])
def test_best_matches_are_not_taken_for_missing_pairs(load, table):
    with pytest.raises(InputError, match="format candidates"):
        load(csv("a.csv", table))


@pytest.mark.parametrize("length", [1, 3])
def test_lists_give_the_ranks_that_they_hold_and_no_others(load, audit, length):
    source, options = s.frte(s.best(length))
    load(source, **options)
    result = audit(sizes=[10, 1000], ranks=[length + 1])
    assert s.cmc(result) == pytest.approx([*CMC[:length], 1]) and result.measured.cmc[-1].rank == 10
    assert result.measured.eer is None and all(p.rate is None for p in result.predictions)
    assert f"{(length < s.RANKS).sum()} mates" in next(
        w.message for w in result.warnings if w.code == "candidate-lists"
    )


def test_coarse_scores_may_tie_beyond_the_list(load, audit):
    scores = np.round(4 * s.SCORES) + s.MATED
    full = BruteForce.of(scores[:20], s.PROBE_SUBJECT[:20], s.GALLERY_SUBJECT)
    source, options = s.frte(s.best(4, scores))
    load(source, **options)
    known = {point.rank: point.rate for point in audit().measured.cmc}
    assert 1 in known and 4 not in known
    assert all(np.mean(full.above + full.tied < k) <= rate <= np.mean(full.above < k) for k, rate in known.items())


def test_open_set_answers_from_lists_are_those_of_the_matrix_or_withheld(load, audit):
    asked = {"sizes": [4, 10], "ranks": [1, 3], "thresholds": [-0.5, 0.5, 0.8], "target_fpirs": [0.3]}
    asked["target_rates"] = [0.6, 0.8]
    full = audit(scores_dataset(s.SCORES, s.PROBE_SUBJECT, s.GALLERY_SUBJECT), **asked)
    source, options = s.frte(s.best(3))
    load(source, **options)
    lists = audit(**asked)
    truth = {(row.model, row.size, row.rank, row.threshold): row for row in full.open_set}
    for row in lists.open_set:
        for name in ("fpir", "fpir_non_mated", "fnir"):
            if getattr(row, name) is not None or row.size == 10:
                assert getattr(row, name) == pytest.approx(
                    getattr(truth[row.model, row.size, row.rank, row.threshold], name)
                )
    assert any(row.fnir is None for row in lists.open_set)
    for found, true in zip(lists.operating_points, full.operating_points, strict=True):
        if found.size == 10:
            assert (found.threshold, found.rates.fnir) == pytest.approx((true.threshold, true.rates.fnir))
    assert set(lists.capacities) <= set(full.capacities)


@pytest.mark.parametrize("name", ["frte", "candidates"])
def test_a_failed_search_is_a_miss(load, audit, name):
    table = s.best(3)
    failed = table.probe.isin([s.PROBE[s.RANKS.argmin()], s.PROBE[-1]])
    if name == "frte":
        source, options = s.frte(table.assign(code=4 * failed, gallery=table.gallery.mask(failed, "NA")))
    else:
        table.loc[failed, ["gallery", "gallery_subject", "score"]] = None
        source, options = csv("a.csv", table), {"gallery_labels": s.labels("g.txt", s.GALLERY_SUBJECT)} | UP
    load(source, **options)
    result = audit()
    assert (result.counts.probes, result.counts.failed_probes) == (22, 1)
    assert s.cmc(result)[:3] == pytest.approx(np.array(CMC[:3]) - 1 / 20)


def test_the_gallery_includes_those_whom_no_search_returned(load):
    source, options = s.frte(s.best(3))
    s.labels(options["gallery_labels"], [*s.GALLERY, "never"])
    assert sorted(load(source, **options)["gallery_subject"]) == [*s.GALLERY, "never"]


def test_fnir_is_withheld_where_an_unlisted_mate_might_reach_the_threshold(load, audit):
    source, options = s.frte(s.best(3))
    load(source, **options)
    assert {row.fnir for row in audit(sizes=[10], ranks=[10], thresholds=[-0.9]).open_set} == {None}
