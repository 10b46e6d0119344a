"""Verdicts in a search for duplicates: what is listed, what is counted, and what is kept."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from riskscale import InputError, find_duplicates, run_audit
from riskscale.cli import main
from riskscale.commands import duplicates
from tests.neighbours.galleries import QUICK, as_dataset, best_of, blocks_of, enrolled, gallery, rows_of, scores_of

VECTORS, PERSON = enrolled([2] * 30, once=240, noise=0.7)


def sheet_of(folder):
    return pd.read_csv(folder / "duplicates.csv", dtype={"id_a": str, "id_b": str})


def fill_in(folder, count, file=None, columns=None):
    """True verdicts, where ids are rows. Returns whether each pair is one person."""
    pairs = sheet_of(folder)[:count]
    rows = pairs[["id_a", "id_b"]].to_numpy(int)
    is_same = PERSON[rows[:, 0]] == PERSON[rows[:, 1]]
    pairs.assign(verdict=np.where(is_same, "same", "different")).to_csv(
        file or folder / "duplicates.csv", index=False, columns=columns
    )
    return is_same


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("columns", [None, ["id_b", "id_a", "verdict"]])
def test_no_reviewed_pair_returns_over_three_months(tmp_path, has_ids, columns):
    rng = np.random.default_rng(0)
    vectors, record = VECTORS.copy(), np.arange(len(VECTORS))
    reviewed, lapsed, options, changed_pair = set(), set(), {}, None
    for month in range(3):
        data = as_dataset(vectors, **({"sample_id": [f"{number:04}" for number in record]} if has_ids else {}))
        with blocks_of(128):
            result = find_duplicates(
                data, tmp_path / "all" / str(month), since=tmp_path / "all", pairs=150, **options, **QUICK
            )
        sheet = sheet_of(tmp_path / "all" / str(month))
        numbers = sheet[["id_a", "id_b"]].to_numpy(int)
        listed = list(map(frozenset, (numbers if has_ids else record[numbers]).tolist()))
        assert len(listed) == 150 and not reviewed & set(listed)
        assert (result.review.cleared, result.review.lapsed) == (len(reviewed), len(lapsed))
        assert len(rows_of(tmp_path / "all" / str(month), "reviewed.csv")) == 20 * month
        if month:
            assert changed_pair in listed and "lapsed-verdicts" in {notice.code for notice in result.warnings}

        as_a_spreadsheet = sheet[:20].astype({"id_a": int, "id_b": int}).assign(verdict="No")
        as_a_spreadsheet.to_csv(tmp_path / "verdicts.csv", index=False, columns=columns)
        options = {"verdicts": tmp_path / "verdicts.csv"}
        changed_pair, removed_pair = listed[5], listed[10]
        gone = {min(changed_pair), min(removed_pair)}
        lapsed |= {(month, pair) for pair in reviewed | set(listed[:20]) if pair & gone}
        reviewed = {pair for pair in reviewed | set(listed[:20]) if not pair & gone}
        vectors[record == min(changed_pair)] += 0.01 * rng.normal(size=64)
        kept = rng.permutation(np.flatnonzero(record != min(removed_pair)))
        vectors = np.r_[vectors[kept], gallery(10, seed=9 + month, width=64)].astype("f4")
        record = np.r_[record[kept], 1000 + 10 * month + np.arange(10)]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_file_without_keys_that_is_given_again_is_still_about_the_records_of_then(tmp_path, has_ids):
    def month(number, vectors, first_row=0, **options):
        data = as_dataset(vectors, **({"sample_id": np.arange(len(vectors))} if has_ids else {}))
        data = data.isel(sample=slice(first_row, None))
        return find_duplicates(data, tmp_path / str(number), since=tmp_path, **options, **QUICK).review

    vectors = np.roll(VECTORS, 1, axis=0)
    month(1, vectors)
    pairs = sheet_of(tmp_path / "1")[:20].assign(verdict="same")
    pairs.to_csv(tmp_path / "all.csv", columns=["id_a", "id_b", "verdict"], index=False)
    vectors[int(pairs.id_a[0])] *= 1.01
    for number, overwrite in ((2, False), (2, True), (3, False)):
        review = month(number, vectors, first_row=1, verdicts=tmp_path / "all.csv", overwrite=overwrite)
        assert (review.confirmed, review.lapsed) == (19, 1)

    again = sheet_of(tmp_path / "3")[:1].assign(verdict="same")
    again.to_csv(tmp_path / "all.csv", columns=["id_a", "id_b", "verdict"], index=False, header=False, mode="a")
    assert month(4, vectors, first_row=1, verdicts=tmp_path / "all.csv").confirmed == 20


def test_confirmed_pairs_are_no_false_alarms_and_cleared_ones_are(tmp_path):
    options = {"sizes": len(VECTORS), "target_fpirs": 0.02, "thresholds": 0.4, "by": "half"}
    data = as_dataset(VECTORS, half=np.arange(len(VECTORS)) % 2)
    before = find_duplicates(data, tmp_path / "a", **options)
    assert before.operating_points[0].threshold > 0.1 + before.operating_points_without_duplicates[0].threshold
    assert before.review.expected_in_next == pytest.approx(30, abs=8)
    is_same = fill_in(tmp_path / "a", 60)
    assert is_same.sum() == 30

    after = find_duplicates(
        data,
        tmp_path / "b",
        since=tmp_path / "a",
        gates={"greatest_fpir": {"fpir": 0.2, "size": 300, "threshold": 0.45}},
        **options,
    )
    best_stranger = best_of(scores_of(VECTORS, subject=PERSON))[1][:, :15]
    scan = xr.open_zarr(tmp_path / "b" / "scan.zarr", consolidated=False)
    np.testing.assert_allclose(scan.best_score[:, :15], best_stranger, rtol=1e-6)
    assert after.open_set[0].fpir == pytest.approx(np.mean(best_stranger[:, 0] >= 0.4))
    assert sum(cell.false_alarms for cell in after.cohorts[0].false_candidates) == (best_stranger[:, 0] >= 0.4).sum()
    assert after.operating_points == after.operating_points_without_duplicates
    assert after.passed and before.open_set[0].fpir > 0.2
    assert (after.duplicates.likely_pairs, after.review.confirmed, after.review.recent_same_share) == (0, 30, 0.4)
    assert after.review.expected_in_next < 10
    assert [pair.by_chance for pair in after.duplicates.strongest[9:100:90]] == pytest.approx([10, 100], abs=8)

    sheet_of(tmp_path / "a")[:60].assign(verdict="different").to_csv(tmp_path / "all-different.csv")
    cleared = find_duplicates(data, tmp_path / "c", verdicts=tmp_path / "all-different.csv", **options)
    assert cleared.operating_points_without_duplicates == cleared.operating_points == before.operating_points


def test_a_verdict_survives_whatever_overwrites_its_folder(tmp_path, capsys):
    np.save(tmp_path / "gallery.npy", VECTORS)
    out = tmp_path / "out"
    command = ["duplicates", str(tmp_path / "gallery.npy"), "--out", str(out), "--sizes", "10"]
    assert main(command) == 0
    assert list(sheet_of(out))[-1] == "verdict" and sheet_of(out).verdict.isna().all()
    fill_in(out, 40)
    sheet_of(out).assign(Remarks="blurred").to_csv(out / "duplicates.csv", index=False)
    assert main(command) == 0 and "are not in this result" in " ".join(capsys.readouterr().err.split())
    assert main([*command, "--verdicts", str(out / "duplicates.csv")]) == 2
    assert main([*command, "--verdicts", str(out / "duplicates.csv"), "--overwrite"]) == 0
    assert "Verdicts: 30 same, 10 different. Of the latest 40, 75% were 'same'." in capsys.readouterr().out
    assert "Of the latest 40" in (out / "report.html").read_text("utf-8")

    fill_in(out, 5)
    run_audit((VECTORS, PERSON), out, overwrite=True, **QUICK)
    assert not (out / "duplicates.csv").exists()
    assert find_duplicates(gallery(), out, overwrite=True, **QUICK).review.lapsed == 45
    assert find_duplicates(VECTORS, out, overwrite=True, **QUICK).review.cleared == 15
    assert [row["note"] for row in rows_of(out, "reviewed.csv")] == ["blurred"] * 40 + [""] * 5


def test_verdicts_that_cannot_be_read_or_are_saved_during_a_run_are_not_overwritten(tmp_path, monkeypatch):
    find_duplicates(VECTORS, tmp_path, **QUICK)
    original = (tmp_path / "duplicates.csv").read_bytes()
    for spoilt, cause in (
        (original.partition(b"\n")[2], "may hold verdicts"),
        (original[:-2] + b"?\n", "is unknown"),
        (original[:-2].replace(b"verdict", b"decision") + b"yes\n", "in the wrong column"),
    ):
        (tmp_path / "duplicates.csv").write_bytes(spoilt)
        with pytest.raises(InputError, match=cause):
            find_duplicates(VECTORS, tmp_path, overwrite=True, **QUICK)
        assert (tmp_path / "duplicates.csv").read_bytes() == spoilt

    (tmp_path / "duplicates.csv").write_bytes(original)
    with monkeypatch.context() as patch:
        patch.setattr(duplicates, "say_what_was_understood", lambda *_: fill_in(tmp_path, 3))
        with pytest.raises(OSError, match="changed while it ran"):
            find_duplicates(VECTORS, tmp_path, overwrite=True, **QUICK)
    assert find_duplicates(VECTORS, tmp_path, overwrite=True, **QUICK).review.confirmed == 3


def test_a_sheet_without_verdicts_is_told_and_so_is_what_false_alarms_hold_for(tmp_path):
    (tmp_path / "empty.csv").write_text("id_a,id_b,verdict\n0,1,\n")
    result = find_duplicates(VECTORS, tmp_path / "out", verdicts=tmp_path / "empty.csv", **QUICK)
    assert {"no-effect", "searches-like-records"} <= {notice.code for notice in result.warnings}
    with pytest.raises(InputError, match="neither a file nor"):
        find_duplicates(VECTORS, tmp_path / "other", verdicts=tmp_path / "absent.csv")
