"""A finished audit is returned, or replaced on request, and never lost."""

import json
import shutil

import numpy as np
import pytest

from riskscale import InputError, predict, read_result, run_audit


def save(path, seed=0):
    np.savez(path, features=np.random.default_rng(seed).normal(size=(24, 4)), subject=np.arange(24) // 2)


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    save(folder / "input.npz")
    run_audit(folder / "input.npz", folder)
    return folder


@pytest.fixture
def out(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "out")


def test_a_rerun_returns_the_finished_audit(out):
    before = snapshot(out)
    assert run_audit(out / "input.npz", out) == read_result(out)
    assert snapshot(out) == before
    assert not list(out.glob(".*"))


@pytest.mark.parametrize(
    ("seed", "options", "cause"),
    [(1, {}, "other input"), (0, {"metric": "dot"}, "metric"), (0, {"sizes": [50]}, "sizes")],
)
def test_another_audit_is_refused(seed, options, cause, out):
    save(out / "other.npz", seed)
    before = snapshot(out)
    with pytest.raises(InputError, match=f"{cause}.*overwrite=True"):
        run_audit(out / "other.npz", out, **options)
    assert snapshot(out) == before


def test_overwrite_replaces_the_audit_and_nothing_else(out):
    old = read_result(out)
    save(out / "other.npz", 1)
    assert run_audit(out / "other.npz", out, overwrite=True) == read_result(out) != old
    assert (out / "input.npz").exists()


def test_overwrite_replaces_the_metrics(out):
    assert 'size="50"' not in (out / "metrics.prom").read_text("utf-8")
    run_audit(out / "input.npz", out, sizes=50, overwrite=True)
    assert 'size="50"' in (out / "metrics.prom").read_text("utf-8")


def test_a_failed_overwrite_keeps_the_audit(out):
    np.savez(out / "bad.npz", features=np.full((4, 2), np.nan), subject=[0, 0, 1, 1])
    before = snapshot(out)
    with pytest.raises(InputError, match="failed"):
        run_audit(out / "bad.npz", out, overwrite=True)
    assert snapshot(out) == before


def test_an_unfinished_audit_is_run_again(out):
    old = read_result(out)
    (out / "result.json").unlink()
    with pytest.raises(InputError, match="no finished audit"):
        predict(out)
    assert run_audit(out / "input.npz", out).predictions == old.predictions


@pytest.mark.parametrize("name", ["result.json", "owners.csv", "scan.zarr", "metrics.prom"])
def test_other_peoples_files_are_kept(name, pristine, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        run_audit(pristine / "input.npz", tmp_path)
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize("use", [read_result, predict, lambda out: run_audit(out / "input.npz", out)])
def test_a_newer_result_is_refused(use, out):
    (out / "result.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        use(out)


def test_predict_names_a_lost_chunk(out):
    (out / "scan.zarr/tied/c/0").unlink()
    with pytest.raises(InputError, match="tied/c/0 is missing"):
        predict(out)
