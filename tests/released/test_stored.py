"""What a release wrote still opens, whole.

Each ``COMMIT.tar.xz`` was written by that commit, from simulated people: stores, a model and audits; see
``archive.py``. Its ``expected.json`` holds the options of each job, and the answers that the release itself gave.
"""

import json
import tarfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import zarr

from riskscale import (
    TBT,
    InputError,
    build_report,
    compare,
    find_duplicates,
    fuse,
    history,
    predict,
    read_result,
    run_audit,
    train_tbt,
    verify,
)
from tests.oracles import score_matrix

AUDITS = ["audits/cosine", "audits/transformed", "lists"]
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in Path(__file__).parent.glob("*.tar.xz"))
# The first release had no distractors, normalisation, fusion or search for duplicates.
LATER_RELEASES = [release for release in RELEASES if release != "c8855ab"]
every_audit = pytest.mark.parametrize(
    ("expected", "audit"),
    [*product(RELEASES, AUDITS), *product(LATER_RELEASES, ["with-distractors", "normalised"])],
    indirect=["expected"],
)
every_release = pytest.mark.parametrize("expected", RELEASES, indirect=True)
later_releases = pytest.mark.parametrize("expected", LATER_RELEASES, indirect=True)


@pytest.fixture
def expected(request, tmp_path, monkeypatch):
    """Unpacks a release's files into the working directory."""
    with tarfile.open(Path(__file__).parent / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


def assert_holds(new, old, where=""):
    """Everything in ``old`` is in ``new``, which may have further keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for number, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}[{number}]")
    else:
        assert new == (pytest.approx(old, rel=1e-3, abs=1e-6) if isinstance(old, float) else old), where


@every_audit
def test_a_result_is_read_whole_and_reported(expected, audit):
    result = read_result(audit)
    assert_holds(json.loads(result.to_json()), json.loads(Path(audit, "result.json").read_bytes()))
    page = Path(build_report(audit)).read_text("utf-8")
    assert result.provenance.fingerprint in page
    assert all(gate.message in page for gate in result.gates)


@every_audit
def test_a_scan_answers_as_it_did(expected, audit):
    found, old = json.loads(predict(audit, **expected["questions"]).to_json()), expected["predict"][audit]
    del old["warnings"]
    size = read_result(audit).counts.gallery_size
    for answers in (found, old):
        # These have been corrected since: the latent model's fit, the recommended forecast of rates and of errors at a
        # threshold, and the intervals for FNIR at a target FPIR.
        corrected = ("latent", "recommended")
        answers["backtests"] = [row for row in answers["backtests"] if row["model"] not in corrected]
        answers["predictions"] = [
            row
            for row in answers["predictions"]
            if row["model"] not in corrected or (row["model"] == "recommended" and row["size"] <= size)
        ]
        answers["capacities"] = [(row["target_rate"], row["rank"]) for row in answers["capacities"]]
        answers["open_set"] = [row for row in answers["open_set"] if row["size"] <= size]
        answers["operating_points"] = [point for point in answers["operating_points"] if point["size"] <= size]
        for point in answers["operating_points"]:
            del point["rates"]["fnir_low"], point["rates"]["fnir_high"]
    assert_holds(found, old)


@every_release
def test_audits_compare_as_they_did(expected):
    found, old = json.loads(compare(*AUDITS[:2]).to_json()), expected["compare"]
    for answers, side in product((found, old), ("old", "new")):  # The forecasts have been corrected since.
        answers[f"{side}_curve"] = [row for row in answers[f"{side}_curve"] if row["size"] <= answers[f"{side}_size"]]
        answers["crossings"] = [row for row in answers["crossings"] if row["measured"]]
    assert_holds(found, old)
    assert [(entry.name, entry.passed) for entry in history("audits").audits] == [
        ("cosine", read_result("audits/cosine").passed),
        ("transformed", False),
    ]


@every_audit
def test_a_rerun_returns_the_old_audit_and_says_so(expected, audit, caplog):
    written = Path(audit, "result.json").read_bytes()
    assert run_audit(out=audit, **expected["audits"][audit]) == read_result(audit)
    assert Path(audit, "result.json").read_bytes() == written
    assert f"was written by riskscale {read_result(audit).provenance.version}" in caplog.text


@every_release
def test_an_option_that_the_release_lacked_makes_another_audit(expected):
    with pytest.raises(InputError, match=r"other settings \(baseline\)"):
        run_audit(out=AUDITS[0], baseline=AUDITS[1], **expected["audits"][AUDITS[0]])


@every_release
@pytest.mark.parametrize("store", ["features.zarr", "scores.zarr"])
def test_a_store_is_audited_as_it_was(expected, store):
    assert verify(store).without_checksums == ()
    result = run_audit(store, "audits/new", previous="audits/cosine" if store == "features.zarr" else None)
    assert result.measured.cmc[0].rate == pytest.approx(expected["rank1"][store], abs=1e-12)
    assert result.passed


@every_release
def test_a_model_transforms_as_it_did(expected):
    np.testing.assert_allclose(TBT.load("model.zarr").transform(np.eye(8)), expected["transformed"], atol=1e-12)


@every_release
def test_old_output_can_be_replaced(expected):
    assert train_tbt("features.zarr", "model.zarr", dim=3, overwrite=True).matrix.shape == (8, 3)
    assert run_audit("scores.zarr", "lists", overwrite=True) == read_result("lists")
    assert read_result("lists").provenance.kind == "scores"


@every_release
def test_a_users_own_metrics_in_an_old_audit_are_kept(expected, monkeypatch):
    """They may well use riskscale's names."""
    own = b"# TYPE riskscale_passed gauge\nriskscale_passed 1\n"
    Path("lists/metrics.prom").write_bytes(own)
    old = read_result("lists")
    assert run_audit(out="lists", **expected["audits"]["lists"]) == old

    monkeypatch.delattr("riskscale.commands.life_cycle.Cluster")  # The refusal must come before any scan.
    with pytest.raises(InputError, match=r"metrics.prom is in the way, and riskscale did not write it"):
        run_audit("scores.zarr", "lists", overwrite=True)
    assert Path("lists/metrics.prom").read_bytes() == own
    assert read_result("lists") == old


@later_releases
def test_a_search_for_duplicates_is_read_whole_and_answers_as_it_did(expected):
    result = read_result("search")
    assert_holds(json.loads(result.to_json()), json.loads(Path("search/result.json").read_bytes()))
    assert result.provenance.fingerprint in Path(build_report("search")).read_text("utf-8")
    assert find_duplicates(out="search", **expected["search"]) == result

    found = json.loads(predict("search", sizes=[50, 210], target_fpirs=0.2).to_json())
    for figures in ("open_set", "operating_points", "operating_points_without_duplicates"):
        assert_holds(found[figures], expected["predict_search"][figures], figures)


@later_releases
def test_a_search_for_duplicates_is_brought_up_to_date(expected, caplog):
    old = np.load("gallery.npy")
    gallery = np.r_[old[2:], old[50:53] + 0.01]
    with caplog.at_level("INFO", "riskscale"):
        updated = find_duplicates(gallery, "updated", since="search", pairs=13)
    assert "3 of 211 records are new or changed" in caplog.text

    scores = score_matrix(gallery, gallery, "cosine") - 9 * np.eye(len(gallery))
    np.testing.assert_array_equal(zarr.open("updated/neighbours.zarr")["neighbour"][:], np.argsort(-scores)[:, :16])
    new_pairs = {(pair.id_a, pair.id_b) for pair in updated.duplicates.strongest[:11] if pair.new}
    assert new_pairs == {("48", "208"), ("49", "209"), ("50", "210")}


@later_releases
@pytest.mark.parametrize("store", ["fused-tail.zarr", "fused-z.zarr"])
def test_a_fused_store_is_audited_and_its_mapping_applied(expected, store):
    assert run_audit(store, "audit").measured.cmc[0].rate == pytest.approx(expected["rank1"][store], abs=1e-12)
    fuse(expected["fused"], "again.zarr", mapping=store)
    np.testing.assert_allclose(zarr.open("again.zarr")["scores"][:], zarr.open(store)["scores"][:], atol=1e-5)
