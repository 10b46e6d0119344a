"""A gallery searched against itself, against a brute force in float64."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from riskscale import (
    InputError,
    build_report,
    compare,
    find_duplicates,
    history,
    predict,
    read_result,
    run_audit,
    verify,
)
from riskscale.cli import main
from riskscale.neighbours import pairs, search, update
from tests.neighbours.galleries import QUICK, blocks_of, gallery, rows_of, scores_of
from tests.oracles import features_dataset


def assert_neighbours(out, scores, sign=1):
    found, padded = (
        xr.open_zarr(out / "neighbours.zarr", consolidated=False),
        np.pad(scores, ((0, 0), (0, 16)), constant_values=np.nan),
    )
    order = np.argsort(-padded, axis=1, kind="stable")[:, :16]
    best = np.take_along_axis(padded, order, 1)
    np.testing.assert_allclose(sign * found.score, best, rtol=1e-12, atol=1e-15)
    np.testing.assert_array_equal(found.neighbour, np.where(np.isnan(best), -1, order))


@pytest.mark.parametrize(
    ("metric", "rows", "screening"),
    [
        ("cosine", 70, "float32"),
        ("cosine", 130, "int8"),
        ("euclidean", 400, "int8"),
        ("euclidean", 150, "float32"),
        ("dot", 200, "int8"),
    ],
)
def test_neighbours_are_exact(tmp_path, monkeypatch, metric, rows, screening):
    monkeypatch.setattr(search, "_BAND", 64)
    vectors, subject = gallery(), np.arange(400) // np.where(np.arange(400) < 100, 4, 1)
    vectors[300:340] = vectors[7] + 1e-6 * vectors[300:340]  # Too near to one another for float32 to put in order.
    vectors[200:230], vectors[5, 0], vectors[6], vectors[8] = vectors[9], np.nan, 0, 50 * vectors[8]
    vectors = vectors.astype("f8") + (100 if metric == "euclidean" else 0)
    with blocks_of(rows, screening):
        find_duplicates(features_dataset(vectors, subject), tmp_path, metric=metric, **QUICK)
    found, scores = xr.open_zarr(tmp_path / "neighbours.zarr", consolidated=False), scores_of(vectors, metric, subject)
    sign, best = -1 if metric == "euclidean" else 1, -np.sort(-scores)[:, :16]
    np.testing.assert_allclose(sign * found.score, best, rtol=1e-13, atol=1e-15)
    listed = np.where(found.neighbour >= 0, np.take_along_axis(scores, found.neighbour.values, 1), np.nan)
    np.testing.assert_allclose(listed, best, rtol=1e-13, atol=1e-15)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found.neighbour.values)
    if metric != "dot":  # Ties go to the lesser row.
        assert found.neighbour[229].values.tolist() == [9, *range(200, 215)]


@pytest.mark.parametrize("count", [2, 3, 17])
def test_a_tiny_gallery(tmp_path, count):
    result = find_duplicates(gallery(count), tmp_path)
    assert_neighbours(tmp_path, scores_of(gallery(count)))
    assert result.duplicates.pairs == count * (count - 1) // 2 and read_result(tmp_path) == result


@pytest.mark.system
def test_a_stopped_search_resumes_on_worker_processes(tmp_path, monkeypatch):
    np.save(tmp_path / "gallery.npy", vectors := gallery())
    with blocks_of(70), monkeypatch.context() as patch, pytest.raises(OSError, match="lost power"):
        merge = search.merge

        def fail_late(records, block, round, *others):
            if round == 1:
                raise OSError("lost power")
            merge(records, block, round, *others)

        patch.setattr(search, "merge", fail_late)
        find_duplicates(tmp_path / "gallery.npy", tmp_path / "out", **QUICK)
    for damaged in sorted(tmp_path.rglob("parts/1/*"))[:3]:
        damaged.write_bytes(b"torn")
    said = []  # Not from caplog, whose handler Dask silences when it starts processes.
    monkeypatch.setattr(search.log, "info", lambda message, *values: said.append(message % values))
    with blocks_of(70):
        find_duplicates(tmp_path / "gallery.npy", tmp_path / "out", workers=1, **QUICK)
    assert "Resuming: 15 tasks were already done." in said
    assert_neighbours(tmp_path / "out", scores_of(vectors))
    assert not (tmp_path / "out/.riskscale-work").exists() and verify(tmp_path / "out/neighbours.zarr").arrays == 2


@pytest.mark.parametrize("named", [True, False])
def test_updates_give_the_files_of_a_full_search(tmp_path, monkeypatch, named):
    rng, vectors, names, searched = np.random.default_rng(1), gallery(), np.arange(400), []
    vectors[100:120] = vectors[0]
    monkeypatch.setattr(
        update,
        "search_between",
        lambda records, down, vectors, across: (
            searched.append(len(down.rows) * len(across.rows)) or search.search_between(records, down, vectors, across)
        ),
    )

    def run(out, **options):
        data = xr.Dataset(
            {"features": (("sample", "feature"), vectors)} | ({"sample_id": ("sample", names)} if named else {})
        )
        with blocks_of(210):
            return find_duplicates(data, out, metric="euclidean", **QUICK, **options)

    run(tmp_path / "months/0", since=tmp_path / "months")
    for month, removed in ((1, 10), (2, 60), (3, 0)):
        kept = rng.permutation(len(vectors))[removed:]
        added = np.vstack([vectors[kept[-1]] + 0.01, gallery(9, month)])
        vectors, names = np.vstack([vectors[kept], added]), np.r_[names[kept], 1000 * month + np.arange(10)]
        vectors[:3] += 1
        searched.clear()
        result, out = run(tmp_path / f"months/{month}", since=tmp_path / "months"), tmp_path / f"months/{month}"
        whole = run(full := tmp_path / f"full/{month}")
        assert 0 < sum(searched) < (0.5 if month > 1 else 0.15) * len(vectors) ** 2
        assert_neighbours(out, scores_of(vectors, "euclidean"), -1)
        assert [row | {"new": ""} for row in rows_of(out)] == rows_of(full)
        assert (rows_of(out, "unusual.csv"), result.operating_points) == (
            rows_of(full, "unusual.csv"),
            whole.operating_points,
        )
        ids = names if named else np.arange(len(names))
        new = set(map(str, np.r_[ids[:3], ids[-10:]]))
        assert all((row["new"] == "1") == bool({row["id_a"], row["id_b"]} & new) for row in rows_of(out))
        assert result.duplicates.new_likely_pairs >= 1


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Among 2,000: a copy, 20 second samples, a third sample, 300 blanks, and a record that cannot be compared."""
    vectors, out = gallery(2000, width=48), tmp_path_factory.mktemp("months") / "first"
    vectors[1000:1021] = vectors[[*range(20), 1]] + 0.5 * vectors[1000:1021]
    vectors[1100], vectors[1200:1500], vectors[1999] = vectors[50], 1, 0
    names = np.array(["=1+1" if n == 50 else f"r{n}" for n in range(2000)])
    data = xr.Dataset(
        {
            "features": (("sample", "feature"), vectors),
            "sample_id": ("sample", names),
            "site": ("sample", np.arange(2000) % 2),
        }
    )
    gates = {"greatest_fpir": {"fpir": 0.1, "size": 1999, "threshold": 0.5}}
    return data, out, find_duplicates(data, out, by="site", gates=gates, thresholds=0.5, searches=100, pairs=60)


def test_duplicates_come_first_and_blanks_do_not_flood_them(planted):
    data, out, result = planted
    rows, scores = rows_of(out), scores_of(data.features.values)
    assert list(rows[0])[:5] == ["id_a", "id_b", "score", "strength", "group"] and len(rows) == 60
    assert (rows[0]["id_a"], rows[0]["id_b"], rows[0]["strength"]) == ("'=1+1", "r1100", "1")
    found = {(row["id_a"], row["id_b"]): row for row in rows[1:23]}
    assert set(found) == {*((f"r{n}", f"r{1000 + n}") for n in range(20)), ("r1", "r1020"), ("r1001", "r1020")}
    assert len({row["group"] for row in found.values()}) == 20
    others = [np.sort(np.delete(scores[a], [a, b, 1999]))[-10:].mean() for a, b in ((2, 1002), (1002, 2))]
    expected = scores[2, 1002], 1 - (1 - scores[2, 1002]) / (1 - np.mean(others))
    assert [float(found["r2", "r1002"][name]) for name in ("score", "strength")] == pytest.approx(expected)
    assert float(rows[22]["by_chance"]) < 0.5 and 15 < float(rows[-1]["by_chance"]) < 3 * 37
    assert 23 <= result.duplicates.likely_pairs <= 32 and result.duplicates.copies == 1
    unusual = {row["id"]: row["reason"] for row in rows_of(out, "unusual.csv")}
    assert unusual == {"r1999": "cannot be compared"} | {f"r{n}": "near to too many" for n in range(1200, 1500)}


def test_false_alarms_with_and_without_the_duplicates(planted):
    data, out, result = planted
    scores = scores_of(data.features.values)[:1999]
    alarms = np.nanmax(scores, axis=1) >= 0.5
    assert (result.open_set[0].size, result.open_set[0].fpir, result.open_set[0].fnir) == (1999, alarms.mean(), None)
    assert result.workloads[0].false_alarms == pytest.approx(100 * alarms.mean()) and not result.passed
    assert [group.open_set[0].fpir for group in result.cohorts[0].groups] == [alarms[0::2].mean(), alarms[1::2].mean()]
    nearest = np.nanargmax(scores, axis=1)
    assert result.cohorts[0].false_candidates[1].false_alarms == (alarms & (nearest % 2 == 1))[0::2].sum()
    clean = np.nanmax(scores_of(gallery(1700, 1, 48)), axis=1)
    assert result.open_set_without_duplicates[0].fpir == pytest.approx((clean >= 0.5).mean(), abs=0.05)
    assert predict(out, thresholds=0.55, sizes=1999).open_set[0].fpir == (np.nanmax(scores, axis=1) >= 0.55).mean()
    assert predict(out, sizes=1e6, target_fpirs=0.01).operating_points[0].threshold is None  # No cosine is above 1.
    assert not result.predictions and "likely duplicates" in repr(result)


def test_a_backtest_and_a_sample_of_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "SAMPLED_RECORDS", 1500)
    result = find_duplicates(gallery(3000, width=32), tmp_path, sizes=[3000, 30_000], target_fpirs=0.1)
    [test], (now, later) = result.open_set_backtests, result.operating_points
    assert 1400 < result.counts.probes < 1600 and test.forecast == pytest.approx(0.1, abs=0.03)
    for point in (now, later):  # Between random directions, (1 + cosine) / 2 has a beta law.
        true = 1 - stats.beta.cdf((1 + point.threshold) / 2, 15.5, 15.5) ** point.size
        assert point.rates.fpir_low < true < point.rates.fpir_high


def test_the_other_commands_work_on_it_reported(planted, tmp_path, capsys):
    data, out, _ = planted
    drifted = data.assign(features=data.features + 0.25)
    find_duplicates(drifted, later := out.parent / "second", since=out, thresholds=0.5)
    assert [(d.figure, d.verdict) for d in compare(out, later).open_set_differences] == [("fpir", "worse")]
    assert history(out.parent).audits[1].open_set_changes[0].verdict == "worse"
    for command in (["predict", out], ["compare", out, later, "--figure", tmp_path / "f.png"], ["history", out.parent]):
        assert main(list(map(str, command))) == 0
        assert "FPIR" in capsys.readouterr().out
    assert "r1100" in (out / "report.html").read_text("utf-8")
    assert "r1100" not in Path(build_report(out, redact=True, out=tmp_path / "page.html")).read_text("utf-8")


def test_refusals_and_overwriting(planted, tmp_path):
    data, out, result = planted
    with pytest.raises(InputError, match="other settings"):
        find_duplicates(data, out)
    with pytest.raises(InputError, match="searched by the cosine metric"):
        find_duplicates(data, tmp_path / "a", since=out, metric="dot")
    with pytest.raises(InputError, match="would replace the input"):
        find_duplicates(data, out, since=out, overwrite=True)
    with pytest.raises(InputError, match="no finished audit"):
        find_duplicates(data, tmp_path / "a", since=tmp_path / "typo")
    with pytest.raises(InputError, match="no identification rate"):
        result.rate(10)
    for unlabelled in (data, features_dataset(gallery(), np.arange(400)), gallery()):
        with pytest.raises(InputError, match="riskscale duplicates"):
            run_audit(unlabelled, tmp_path / "a")
    find_duplicates(gallery(30), tmp_path / "b")
    run_audit((gallery(30), np.arange(30) // 2), tmp_path / "b", overwrite=True, **QUICK)
    assert {path.name for path in (tmp_path / "b").iterdir()} == {
        "result.json",
        "scan.zarr",
        "owners.csv",
        "report.html",
        "metrics.prom",
    }
