"""``--returned``: the lists of real indexes against a brute force, their many forms, and what goes by them."""

import json

import numpy as np
import pandas as pd
import pytest

from riskscale import InputError, compare, history, predict, read_result, run_audit
from riskscale.cli import main
from riskscale.text import cautions
from tests.indexes import in_faiss, in_pgvector
from tests.neighbours.galleries import as_dataset, rows_of
from tests.oracles import BruteForce, lists_dataset, score_matrix, scores_dataset
from tests.services import postgres

RNG = np.random.default_rng(0)
SIZE = 1500
FACES = RNG.normal(size=(SIZE + 40, 32))
MATE = np.r_[RNG.integers(250, size=360), SIZE + np.arange(40)]
GALLERY, PROBES = (
    (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4")
    for vectors in (FACES[:SIZE], FACES[MATE] + 1.1 * RNG.normal(size=(len(MATE), 32)))
)
SITE = np.where(MATE % 3, "north", "south")
IS_MATED = MATE < SIZE
SCORES = score_matrix(PROBES, GALLERY, "cosine")
BRUTE = BruteForce.of(SCORES, MATE, np.arange(SIZE))
EXACT = np.argsort(-SCORES)[:, :10]
# An index that never looks at a third of the gallery, and another for each probe.
LOSSY = np.argsort(-np.where(RNG.random(SCORES.shape) < 0.3, -1, SCORES))[:, :10]
QUICK = {"sizes": SIZE, "ranks": 1, "target_rates": [], "target_fpirs": 0.1}
INPUT = as_dataset(GALLERY, subject=np.arange(SIZE))
SEARCHES = as_dataset(PROBES, subject=MATE, site=SITE)


def audit(out, lists, gallery=INPUT, probes=SEARCHES, **options):
    return run_audit(gallery, out, probes=probes, returned=lists, **QUICK | options)


def as_table(lists):
    probe, place = np.indices(lists.shape).reshape(2, -1)
    return pd.DataFrame(
        {"probe": probe, "gallery": lists.ravel(), "rank": place + 1, "score": SCORES[probe, lists.ravel()]}
    )


def codes(result):
    return {notice.code for notice in result.warnings}


def assert_as_brute_force(out, given, lists):
    result = audit(out, given, ranks=[1, 5], thresholds=0.6, by="site")
    returned = result.returned
    is_mate = lists == MATE[:, None]
    is_lost = IS_MATED & (BRUTE.above == 0) & ~is_mate.any(axis=1)
    assert returned.lost_mates == is_lost.sum() > 0
    assert returned.lost_low < is_lost[IS_MATED].mean() < returned.lost_high
    assert returned.rank1 == pytest.approx(is_mate[IS_MATED, 0].mean())
    assert returned.exact_rank1 == pytest.approx(np.mean(BRUTE.above[IS_MATED] == 0)) == result.rate(SIZE)
    assert returned.index_share == pytest.approx((returned.exact_rank1 - returned.rank1) / (1 - returned.rank1))
    assert [row.rate for row in returned.predictions] == pytest.approx(
        [is_mate[IS_MATED, :rank].sum(axis=1).mean() for rank in (1, 5)]
    )

    def fnir(rates, among=IS_MATED):
        return 1 - np.mean((is_mate[:, : rates.rank].any(axis=1) & (BRUTE.mated >= rates.threshold - 1e-12))[among])

    assert [point.threshold for point in returned.operating_points] == [p.threshold for p in result.operating_points]
    for rates in (*returned.open_set, *(point.rates for point in returned.operating_points)):
        assert rates.fnir == pytest.approx(fnir(rates))
    for group, loss in zip(returned.cohorts[0].groups, returned.losses_by_group, strict=True):
        among = IS_MATED & (group.name == SITE)
        assert group.open_set[0].fnir == pytest.approx(fnir(group.open_set[0], among))
        assert (loss.lost_mates, loss.rank1) == (is_lost[among].sum(), pytest.approx(is_mate[among, 0].mean()))
    lost_by_owner = pd.Series(MATE[is_lost].astype(str)).value_counts().to_dict()
    assert returned.lost_owner_count == len(lost_by_owner)
    assert all(lost_by_owner[lost.owner] == lost.lost_mates for lost in returned.lost_owners)
    assert {
        row["owner"]: int(row["lost_mates"]) for row in rows_of(out, "owners.csv") if row["lost_mates"] != "0"
    } == lost_by_owner


@pytest.mark.parametrize(
    ("factory", "setting"), [("HNSW4", "efSearch=10"), ("IVF32,Flat", "nprobe=2"), ("IVF256,PQ4x4", "nprobe=1")]
)
def test_faiss(tmp_path, factory, setting):
    [lists] = in_faiss(GALLERY, PROBES, factory, [setting])
    assert_as_brute_force(tmp_path, lists, lists)


@pytest.mark.system
def test_pgvector(tmp_path):
    with postgres() as server:
        for method, setting in (("hnsw", "hnsw.ef_search=4"), ("ivfflat", "ivfflat.probes=3")):
            [table] = in_pgvector(server, GALLERY, PROBES, method, [setting])
            table.to_csv(tmp_path / f"{method}.csv", index=False)
            lists = table.pivot(index="probe", columns="rank", values="gallery").fillna(-1).to_numpy(int)
            assert_as_brute_force(tmp_path / method, tmp_path / f"{method}.csv", lists)


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    """A month in which the index loses nothing, and then one in which it loses much."""
    folder = tmp_path_factory.mktemp("audits")
    gates = {
        "least_rate": [
            {"rate": 0.7, "size": SIZE},
            {"rate": 0.05, "size": 10 * SIZE},
            {"rate": 0.99, "size": 10 * SIZE},
        ],
        "greatest_fnir": {"fnir": 0.99, "size": 10 * SIZE, "fpir": 0.1},
        "greatest_fpir": {"fpir": 0.5, "size": 10 * SIZE, "threshold": 0.8},
    }
    audit(folder / "1-good", EXACT)
    audit(folder / "2-decayed", LOSSY, gates=gates | {"no_drop": True}, sizes=[SIZE // 10, SIZE, 10 * SIZE])
    return folder


def test_an_index_that_loses_nothing_changes_nothing(audits):
    result = read_result(audits / "1-good")
    assert (result.returned.lost_mates, result.returned.index_share) == (0, pytest.approx(0))
    forecasts = predict(audits / "1-good", sizes=[20, SIZE, 100 * SIZE], ranks=[1, 10])
    for name in ("operating_points", "predictions"):
        exact = forecasts.table(name)
        exact = exact.query("model == 'recommended'") if "model" in exact else exact
        pd.testing.assert_frame_equal(forecasts.table(f"returned.{name}"), exact.reset_index(drop=True))


def test_shorter_lists_pass_no_gate_that_longer_ones_fail(audits, tmp_path):
    longer = predict(audits / "2-decayed", sizes=[20, SIZE], ranks=[1, 10, 20], thresholds=0)
    assert longer.returned.predictions[-1].rate == longer.returned.predictions[-2].rate
    assert longer.returned.open_set[-1].fnir == longer.returned.open_set[-2].fnir
    assert "short-lists" in codes(longer)
    gates = [{"rate": row.low + 0.01, "size": row.size, "rank": row.rank} for row in longer.returned.predictions]
    result = audit(tmp_path, LOSSY[:, :1], gates={"least_rate": [*gates, {"rate": 0.4, "size": 20}]})
    assert [gate.passed for gate in result.gates] == [False] * 6 + [True]
    assert "other-search" in codes(compare(tmp_path, audits / "2-decayed"))


@pytest.mark.parametrize("by_ids", [True, False])
def test_an_index_of_the_live_gallery_finds_an_owner_by_the_record_that_has_the_label(audits, tmp_path, by_ids):
    order = np.random.default_rng(0).permutation(SIZE)
    live = as_dataset(GALLERY[order], subject=np.where(order < 250, order.astype(str), ""), sample_id=NAMES[order])
    lists = NAMES[LOSSY].astype(int) if by_ids else np.argsort(order)[LOSSY]
    returned = audit(tmp_path, lists, INPUT.isel(sample=slice(250)), distractors=live).returned
    expected = read_result(audits / "2-decayed").returned
    assert (returned.rank1, returned.lost_mates) == (expected.rank1, expected.lost_mates)


def test_a_probe_that_is_in_the_live_gallery_does_not_find_itself(audits, tmp_path):
    live = WITH_IDS["probes"].isel(sample=IS_MATED)
    itself = pd.DataFrame({"probe": live.sample_id, "gallery": live.sample_id, "rank": 0})
    lists = pd.concat([itself, BY_ID])
    result = audit(tmp_path / "known", lists, **WITH_IDS, distractors=live)
    assert result.returned.rank1 == read_result(audits / "2-decayed").returned.rank1
    renamed = live.assign(sample_id=("sample", np.char.add(live.sample_id.values, "x")))
    lists = pd.concat([itself.assign(gallery=renamed.sample_id), BY_ID])
    assert "better-than-exact" in codes(audit(tmp_path / "unknown", lists, **WITH_IDS, distractors=renamed))


def test_gates_go_by_the_index_and_none_passes_on_a_best_case(audits):
    result = read_result(audits / "2-decayed")
    assert result.measured.cmc[0].low > 0.7
    assert [(gate.gate, gate.passed, gate.conclusive) for gate in result.gates] == [
        ("least_rate", False, True),
        ("least_rate", False, False),
        ("least_rate", False, True),
        ("greatest_fpir", True, True),
        ("greatest_fnir", False, False),
        ("no_drop", False, True),
    ]
    kept = result.returned.rank1 / result.returned.exact_rank1
    assert result.returned.predictions[-1].rate == pytest.approx(kept * result.rate(10 * SIZE))
    assert result.returned.operating_points[-1].rates.fnir > result.operating_points[-1].rates.fnir
    assert "best-case" in codes(result) and "best-case" not in codes(read_result(audits / "1-good"))


def test_comparisons_follow_the_index(audits, tmp_path):
    good, decayed = (read_result(audits / name).returned for name in ("1-good", "2-decayed"))
    comparison = compare(audits / "1-good", audits / "2-decayed", sizes=[SIZE, 10 * SIZE], target_fpirs=0.1)
    change = comparison.differences[0]
    assert (change.old, change.new, change.verdict) == (
        pytest.approx(good.rank1),
        pytest.approx(decayed.rank1),
        "worse",
    )
    assert comparison.open_set_differences[0].verdict == "worse" and codes(comparison) == {"best-case"}
    assert [entry.rate for entry in history(audits).audits] == pytest.approx([good.rank1, decayed.rank1])
    audit(tmp_path, None)
    assert "other-search" in codes(compare(tmp_path, audits / "2-decayed"))


def test_the_command_and_the_page_lead_with_the_index_and_other_lists_are_another_audit(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez(
        "all.npz",
        features=np.r_[GALLERY, PROBES],
        subject=np.r_[np.arange(SIZE), MATE],
        enrolled=np.arange(SIZE + 400) < SIZE,
        site=np.r_[["x"] * SIZE, SITE],
    )
    np.save("lists.npy", LOSSY)
    command = f"audit all.npz --returned lists.npy --out a --sizes {SIZE},1e5 --by site".split()
    assert main(command) == 0
    printed = capsys.readouterr().out
    returned = json.loads((tmp_path / "a/result.json").read_bytes())["returned"]
    assert {"rank1", "exact_rank1", "lost_mates", "operating_points"} <= returned.keys()
    assert f"{returned['lost_mates']} mates of" in printed and "best case" in printed
    assert f"{returned['rank1']:.0%} (" in printed.partition("measured")[2].splitlines()[0]
    assert main([*command, "--details"]) == 0
    printed = capsys.readouterr().out
    assert printed.index("Misses through the index") < printed.index("Misses in an exact search")
    page = (tmp_path / "a/report.html").read_text("utf-8")
    assert "Misses (FNIR), through the index" in page and "only a best case" in page
    assert main(["predict", "a", "--report", "again.html"]) == 0
    again = (tmp_path / "again.html").read_text("utf-8")
    assert f"comes first in {returned['rank1']:.0%}" in again and "Through the index, by site" in again
    assert len(read_result("a").table("groups")) == 2  # A short name keeps its meaning.
    assert main(command) == 0
    np.save("lists.npy", EXACT)
    assert main(command) == 2


NAMES = np.array([f"{number:05}" for number in RNG.permutation(SIZE)])
WITH_IDS = {
    "gallery": INPUT.assign(sample_id=("sample", NAMES)),
    "probes": SEARCHES.assign(sample_id=("sample", [f"q{n}" for n in range(400)])),
}
TABLE = as_table(LOSSY)
BY_ID = TABLE.assign(probe="q" + TABLE.probe.astype(str), gallery=NAMES[TABLE.gallery])
FORMS = {
    "shuffled ranks": (TABLE.drop(columns="score").sample(frac=1, random_state=0), {}),
    "shuffled scores": (TABLE.drop(columns="rank").sample(frac=1, random_state=0), {}),
    "distances called scores": (TABLE.drop(columns="rank").assign(score=1 - TABLE.score), {}),
    "shuffled distances": (
        TABLE[["probe", "gallery"]].assign(Distance=1 - TABLE.score).sample(frac=1, random_state=0),
        {},
    ),
    "sample ids": (BY_ID, WITH_IDS),
    "ids without their zeros": (NAMES[LOSSY].astype(int), WITH_IDS),
    "rows, though there are ids": (LOSSY, WITH_IDS),
    "padding": (np.c_[LOSSY, np.full((400, 2), -1)].astype("u8"), {}),
    "labels": (
        BY_ID.assign(probe=TABLE.probe),
        {
            "gallery": as_dataset(GALLERY, subject=NAMES),
            "probes": as_dataset(PROBES, subject=np.r_[NAMES, ["none"] * 40][MATE]),
        },
    ),
    "distractors": (LOSSY, {"gallery": INPUT.isel(sample=slice(300)), "distractors": GALLERY[300:]}),
    "rows, though the distractors have ids": (
        LOSSY,
        {
            "gallery": INPUT.isel(sample=slice(300)),
            "distractors": as_dataset(GALLERY[300:], sample_id=9000 + np.arange(SIZE - 300)),
        },
    ),
    "stored scores": (LOSSY, {"gallery": scores_dataset(SCORES, MATE, np.arange(SIZE)), "probes": None}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_lists_gives_the_same(audits, tmp_path, form):
    lists, inputs = FORMS[form]
    if isinstance(lists, pd.DataFrame) and form != "labels":
        lists.to_csv(tmp_path / "lists.csv", index=False, sep=";")
        lists = tmp_path / "lists.csv"
    returned = audit(tmp_path / "out", lists, **inputs).returned
    expected = read_result(audits / "2-decayed").returned
    assert (returned.rank1, returned.lost_mates) == (expected.rank1, expected.lost_mates)


def test_a_subject_counts_once_and_what_the_audit_passes_over_is_passed_over(tmp_path):
    """a has the rows 0 and 1, b has 2 and 3, and c has 4. Row 5 is left out."""
    vectors = np.eye(4)[[0, 0, 1, 1, 2]]
    gallery = as_dataset(vectors, subject=list("aabbc"), day=[1, 2, 1, 2, 1])
    probes = as_dataset(np.eye(4)[[0] * 5] + 0.1, subject=list("aaaaa"), day=[3, 3, 3, 1, 1])
    lists = np.array([[2, 3, 0], [5, 1, 2], [2, 4, 0], [0, 2, 1], [0, 2, 4]])
    options = {
        "ignore_same": "day",
        "distractors": (vectors[:1], ["junk"]),
        "leave_out": "junk",
        "sizes": 3,
        "ranks": [1, 2],
    }
    result = audit(tmp_path, lists, gallery, probes, **options)
    assert [row.rate for row in result.returned.predictions] == pytest.approx([1 / 5, 3 / 5])
    assert result.returned.lost_mates == 1
    assert any("1 candidates of --returned are samples that" in notice.message for notice in result.warnings)


def test_a_few_missing_lists_and_unknown_candidates_are_told(tmp_path):
    table = as_table(EXACT).query("probe >= 5")
    table.loc[(table.probe < 10) & (table["rank"] == 1), "gallery"] = 9999
    result = audit(tmp_path, table)
    assert {"missing-lists", "unknown-candidates"} <= codes(result)
    assert result.returned.lost_mates == (BRUTE.above[:10] == 0).sum()


def test_lists_of_other_probes_are_doubted(tmp_path):
    assert "lack" in cautions.doubts(audit(tmp_path, np.roll(EXACT, 1, axis=0)))[0]


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        (EXACT[:-1], "399 rows in the array, and the audit has 400 probes"),
        (SCORES[:, :10], "and not their scores"),
        (EXACT + 1, "numbered from 1"),
        (EXACT[:, ::-1], "worst first"),
        (np.where(np.arange(10) < 5, EXACT, 5000 + EXACT), "2,000 of the 4,000 candidates .* are not in the gallery"),
        (np.full((400, 3), -1), "No list .* holds its probe's mate"),
        (TABLE[["probe", "gallery"]], "must have the columns probe, gallery, and rank or score"),
        (TABLE.assign(probe=TABLE.probe + 1), "such as '400', are not in the audit"),
        (TABLE.query("probe > 100"), "101 of the 360 mated probes have no list"),
        (pd.concat([TABLE, TABLE]), "has a candidate twice"),
        (TABLE.assign(rank=np.nan), "has no rank"),
        (TABLE[:0], "no rows"),
    ],
)
def test_lists_that_do_not_fit_are_refused_before_the_scan(tmp_path, lists, cause):
    with pytest.raises(InputError, match=cause):
        audit(tmp_path / "out", lists)
    assert not list(tmp_path.iterdir())


def test_an_id_of_two_subjects_is_refused(tmp_path):
    gallery = INPUT.assign(sample_id=("sample", [f"g{row // 2 if row > 1000 else row}" for row in range(SIZE)]))
    with pytest.raises(InputError, match="that of several enrolled subjects"):
        audit(tmp_path, TABLE.query("gallery <= 1000").assign(gallery="g" + TABLE.gallery.astype(str)), gallery)


def test_a_forecast_from_candidate_lists_alone_is_not_conclusive(tmp_path):
    data = lists_dataset(SCORES, MATE, np.arange(SIZE), 20)
    gates = {"least_rate": [{"rate": 0.1, "size": size} for size in (SIZE, 10 * SIZE)]}
    doubted = run_audit(data, tmp_path / "doubted", gates=gates, **QUICK)
    assert "approximate-search" in codes(doubted) and [gate.conclusive for gate in doubted.gates] == [True, False]
    exact = run_audit(data, tmp_path / "exact", gates=gates, exhaustive=True, **QUICK)
    assert "approximate-search" not in codes(exact) and all(gate.conclusive for gate in exact.gates)

    def is_doubted(name, **options):
        return "approximate-search" in codes(predict(tmp_path / name, sizes=1e4, target_fpirs=0.1, **options))

    assert [is_doubted("doubted"), is_doubted("doubted", exhaustive=True), is_doubted("exact")] == [True, False, False]
    assert "approximate-search" in codes(compare(tmp_path / "exact", tmp_path / "doubted", sizes=1e4))
    assert "no-effect" in codes(audit(tmp_path / "features", None, exhaustive=True))
    with pytest.raises(InputError, match="returned needs features"):
        run_audit(data, tmp_path / "both", returned=EXACT)
