"""riskscale tbt and audit --transform, as a user runs them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from riskscale import TBT, apply_tbt, evaluate_tbt, read_result, run_audit, train_tbt
from riskscale.options.tbt import METHODS
from riskscale.tbt import samples
from tests.tbt.people import dataset, gram, people

X, LABELS = people(20, 8, 10)
NAMES = np.array(["007", "7", "Zoë", *(f"s{number}" for number in range(17))])[LABELS]
SEEN = np.arange(160) % 8 < 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    store = tmp_path_factory.mktemp("trained") / "model"
    train_tbt(dataset(X[SEEN], NAMES[SEEN]), store, method="pca-lda", dim=6)
    return store


def npz(x=X, subject=NAMES, name="input.npz", **others):
    np.savez(name, subject=subject, **{"features" if x.ndim == 2 else "images": x}, **others)
    return name


def opened(store):
    return xr.open_zarr(store, consolidated=False, chunks=None)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_refused(outcome, *causes):
    status, out, err = outcome
    assert (status, out) == (2, "")
    assert "Traceback" not in err
    for cause in causes:
        assert cause in " ".join(err.split())


def test_train_needs_no_dimensions_and_leaves_only_the_model(run):
    status, out, _ = run("tbt", "train", npz(), "--out", "model")
    loaded, store = TBT.load("model"), opened("model")
    assert status == 0 and sorted(path.name for path in Path().iterdir()) == ["input.npz", "model"]
    assert "damped-tbt" in out and "160 samples in 20 classes" in out and f"{loaded.threshold_:.6g}" in out
    assert [sorted(each) for each in store.attrs["rounds"]] == [["imbalance", "step"]] * 2
    np.testing.assert_allclose((X - store["mean"].values) @ store["transform"].values, loaded.transform(X))


def test_train_takes_its_flags_and_says_when_tbt_did_not_converge(run):
    x, labels = people(20, 4, 48)
    images = x.reshape(-1, 6, 8)
    flags = "--method tbt --pca 10 --dim 4 --rounds 1 --resize 4x3 --no-equalise --seed 5"
    status, _, err = run("tbt", "train", npz(images, labels), "--out", "model", *flags.split())
    loaded, wanted = TBT.load("model"), TBT("tbt", pca=10, dim=4, rounds=1, resize=(4, 3), equalise=False, seed=5)
    assert status == 0 and "stopping rule" in err and loaded.model_.record.converged is False
    assert loaded.get_params() == wanted.get_params()
    np.testing.assert_allclose(gram(loaded.components_.T), gram(wanted.fit(images, labels).components_.T), atol=1e-7)
    assert run("tbt", "apply", "model", "input.npz", "applied")[0] == 0
    np.testing.assert_allclose(opened("applied").features, wanted.transform(images), atol=1e-5)


def test_apply_keeps_ids_and_attributes(run, model):
    kept = {
        "sample_id": np.array([f"{number:04}" for number in range(160)]),
        "enrolled": np.arange(160) % 8 == 5,
        "site": np.array(["Köln", "Oslo"] * 80),
        "age": np.r_[np.nan, np.arange(159) / 2],
        "visit": np.arange(160) % 8,
    }
    assert run("tbt", "apply", model, npz(**kept), "applied")[0] == 0
    applied = opened("applied")
    np.testing.assert_allclose(applied.features, TBT.load(model).transform(X), rtol=1e-6)
    for name, values in {**kept, "subject": NAMES, "trained_on": SEEN}.items():
        np.testing.assert_array_equal(applied[name].values.tolist(), values)


def test_apply_names_its_metric_whatever_the_input_names(tmp_path, model):
    apply_tbt(model, dataset(X, LABELS).assign_attrs(metric="cosine"), tmp_path / "applied")
    assert opened(tmp_path / "applied").attrs["metric"] == "euclidean"
    TBT("eigenfaces").fit(X[:, :6], LABELS).save(tmp_path / "second")
    for name, options in {"default": {}, "transformed": {"transform": tmp_path / "second"}}.items():
        result = run_audit(tmp_path / "applied", tmp_path / name, sizes=[10], **options)
        assert ("other-metric" in [notice.code for notice in result.warnings]) == (name == "default")


def test_apply_in_many_tasks(tmp_path, monkeypatch, model):
    monkeypatch.setattr(samples, "_SLAB_VALUES", 1)
    monkeypatch.setattr(samples, "_TASK_SLABS", 2)
    monkeypatch.setattr("riskscale.storage.arrays.CHUNK_BYTES", 25 * 6 * 4)
    dataset(X, LABELS).to_zarr(tmp_path / "input", encoding={"features": {"chunks": (18, 10)}}, consolidated=False)
    apply_tbt(model, tmp_path / "input", tmp_path / "applied")
    applied = opened(tmp_path / "applied")
    assert applied.features.encoding["chunks"] == (25, 6)
    np.testing.assert_allclose(applied.features, TBT.load(model).transform(X), rtol=1e-6)
    np.testing.assert_array_equal(applied.trained_on, SEEN)


@pytest.mark.parametrize("trained_on", [False, True])
def test_an_audit_through_a_model_equals_that_of_the_applied_store(run, model, trained_on):
    rows = slice(None) if trained_on else ~SEEN
    source = npz(X[rows].astype(np.float32), NAMES[rows])
    assert run("tbt", "apply", model, source, "applied")[0] == 0
    for arguments in [source, "--transform", model, "--out", "a"], ["applied", "--metric", "euclidean", "--out", "b"]:
        status, _, err = run("audit", *arguments, "--sizes", 10)
        assert status == 0
        assert ("trained on" in " ".join(err.split())) == trained_on
        assert ("60 of the probes and 20 of the templates" in " ".join(err.split())) == trained_on
    through, after = (json.loads(Path(folder, "result.json").read_text()) | {"provenance": None} for folder in "ab")
    assert through == after and Path("a/owners.csv").read_text() == Path("b/owners.csv").read_text()
    assert ("trained-on" in [warning["code"] for warning in through["warnings"]]) == trained_on


def test_an_audit_remembers_its_model(run, model):
    audit = ["audit", npz(), "--out", "audit", "--sizes", 10]
    TBT("pca-lda", dim=5).fit(X, LABELS).save("other")
    shutil.copytree(model, "moved")
    assert run(*audit, "--transform", model)[0] == 0
    before, first = contents("audit"), read_result("audit")
    assert run(*audit, "--transform", "moved")[0] == 0
    assert_refused(run(*audit, "--transform", "other"), "other settings")
    assert_refused(run(*audit, "--metric", "euclidean"), "other settings")
    assert contents("audit") == before and first.counts.gallery_size == 20


def test_an_audit_counts_a_sample_that_is_not_finite_as_failed(tmp_path, model):
    x = X.copy()
    x[5, 2], x[6, 0] = np.nan, np.inf
    assert run_audit(dataset(x, LABELS), tmp_path, transform=model, sizes=[10]).counts.failed_probes == 2


def test_evaluate(run):
    flags = "--train-per-subject 3 --splits 2 --configurations P8L4,P10L6"
    status, out, _ = run("tbt", "evaluate", npz(), "--out", "found", *flags.split())
    rows = json.loads(Path("found/evaluation.json").read_text())["rows"]
    names = [(method, sizes) for sizes in ("P8L4", "P10L6") for method in METHODS] + [("damped-tbt", "auto")]
    assert status == 0 and [(row["method"], row["configuration"]) for row in rows] == names
    for row in rows:
        [line] = [line for line in out.splitlines() if line.split()[:2] == [row["method"], row["configuration"]]]
        assert f"{100 * row['eer']['mean']:.2f} ± {100 * row['eer']['deviation']:.2f}" in line
    assert max(row["eer"]["deviation"] for row in rows) > 0
    assert rows[-1]["eer"]["mean"] < rows[0]["eer"]["mean"] and rows[-1]["rank1"]["mean"] > rows[0]["rank1"]["mean"]
    for name in "roc.png", "thresholds.png":
        with Image.open(Path("found", name)) as image:
            assert image.format == "PNG" and np.ptp(image) > 0
    before = contents("found")
    assert_refused(run("tbt", "evaluate", "input.npz", "--out", "found", *flags.split()), "--overwrite")
    assert contents("found") == before


def test_evaluation_protocols(tmp_path):
    """With centres in general position, LDA helps only the subjects that it has met."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(16), 12)
    data = dataset(rng.normal(size=(16, 40))[labels] + rng.normal(size=(192, 40)), labels)

    def row(**options):
        fixed = {"train_per_subject": 8, "methods": ["pca-lda"], "splits": 3, "overwrite": True}
        return evaluate_tbt(data, tmp_path, **fixed, **options).rows[0]

    one, mean, unseen = row(), row(enrol="mean"), row(hold_out_subjects=10)
    assert row() == one
    assert mean.eer.mean < one.eer.mean < unseen.eer.mean / 2
    assert (one.configuration, unseen.configuration) == ("P40L15", "P40L5")


def test_one_name_works_like_a_list_of_one(tmp_path):
    options = {"train_per_subject": 3, "splits": 1, "methods": "PCA-LDA", "configurations": "p8 l4"}
    [row] = evaluate_tbt(dataset(X, LABELS), tmp_path, **options).rows
    assert (row.method, row.configuration) == ("pca-lda", "P8L4")


def test_nothing_is_overwritten(run, model):
    shutil.copytree(model, "model")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("keep")
    assert run("tbt", "apply", "model", npz(), "applied")[0] == 0
    before = contents(".")
    assert_refused(run("tbt", "train", "input.npz", "--out", "model"), "--overwrite")
    assert_refused(run("tbt", "apply", "model", "input.npz", "applied"), "--overwrite")
    for target in "notes", "input.npz", "applied":
        assert_refused(run("tbt", "train", "input.npz", "--out", target, "--overwrite"), "Choose another path")
    for target in "notes", "input.npz", "model":
        assert_refused(run("tbt", "apply", "model", "input.npz", target, "--overwrite"), "another path")
    assert_refused(run("tbt", "train", "input.npz", "--out", "model", "--overwrite", "--dim", 99), "--dim")
    assert contents(".") == before
    assert run("tbt", "train", "input.npz", "--out", "model", "--overwrite", "--method", "eigenfaces")[0] == 0
    assert TBT.load("model").method == "eigenfaces"


def test_apply_does_not_write_over_its_input(run):
    TBT("eigenfaces").fit(X, LABELS).save("square")
    assert run("tbt", "apply", "square", npz(), "applied")[0] == 0
    before = contents("applied")
    assert_refused(run("tbt", "apply", "square", "./applied/", "applied", "--overwrite"), "would replace the input")
    assert contents("applied") == before


def test_a_newer_or_damaged_model_is_refused(run, model):
    for name in "newer", "damaged":
        shutil.copytree(model, name)
    group = json.loads(Path("newer/zarr.json").read_text())
    group["attributes"]["riskscale"]["format_version"] += 1
    Path("newer/zarr.json").write_text(json.dumps(group))
    Path("damaged/transform/c/0/0").unlink()
    assert_refused(run("tbt", "apply", "newer", npz(), "applied"), "format version 2", "Upgrade")
    assert_refused(run("audit", "input.npz", "--transform", "newer", "--out", "audit"), "format version 2")
    assert_refused(run("tbt", "apply", "damaged", "input.npz", "applied"), "transform/c/0/0")
    assert_refused(run("tbt", "apply", "input.npz", "input.npz", "applied"), "no riskscale model")


def with_value(value):
    x = X.copy()
    x[37, 4] = value
    return x


@pytest.mark.parametrize(
    ("x", "labels", "flags", "causes"),
    [
        (X, np.zeros(160, int), "", ["one class", "at least 2"]),
        (X, np.arange(160), "", ["No class", "at least 2"]),
        (np.full((160, 3), 0.1), LABELS, "", ["same centre"]),
        (X, LABELS, "--dim 11", ["--dim", "rank", "from 1 to 10"]),
        (X, LABELS, "--dim 0", ["--dim", "from 1 to 10"]),
        (np.c_[X, X], LABELS, "--pca 11", ["--pca", "rank", "from 1 to 10"]),
        (X, LABELS, "--method eigenfaces --pca 4 --dim 5", ["--dim", "--pca", "from 1 to 4"]),
        (X, LABELS % 4, "--method tbt --dim 4", ["--dim", "number of classes", "from 1 to 3"]),
        (X[:12], np.arange(12) // 2, "--method pca-lda --pca 7", ["--pca", "from 1 to 6"]),
        (with_value(np.nan), LABELS, "", ["Sample 37", "not finite"]),
        (with_value(-np.inf).reshape(-1, 2, 5), LABELS, "--resize 3x2", ["Sample 37", "not finite"]),
        (with_value(1e200), LABELS, "", ["Sample 37", "±1e100"]),
        (X, LABELS, "--method lda", ["'lda'", ", ".join(METHODS)]),
        (X, LABELS, "--rounds 0", ["--rounds", "from 1 to"]),
        (X, LABELS, "--resize 2x5", ["--resize", "images only"]),
    ],
)
def test_bad_training_input(run, x, labels, flags, causes):
    assert_refused(run("tbt", "train", npz(x, labels), "--out", "model", *flags.split()), *causes)
    assert [path.name for path in Path().iterdir()] == ["input.npz"]


@pytest.mark.parametrize(
    ("x", "labels", "flags", "causes"),
    [
        (X, LABELS, "--train-per-subject 8", ["--train-per-subject", "from 2 to 7"]),
        (X, np.zeros(160, int), "", ["at least 2 classes"]),
        (X, LABELS, "--hold-out-subjects 19", ["--hold-out-subjects", "from 2 to 18"]),
        (X, LABELS, "--configurations 8x4", ["'8x4'", "P80L39"]),
        (X, LABELS, "--configurations P11L4", ["rank", "from 1 to 10"]),
        (X, LABELS, "--enrol all", ["'all'", "--enrol", "one, mean"]),
        (with_value(np.nan), LABELS, "", ["Sample 37", "not finite"]),
    ],
)
def test_bad_evaluation_input(run, x, labels, flags, causes):
    flags = f"--out found --splits 1 --train-per-subject 3 {flags}"
    assert_refused(run("tbt", "evaluate", npz(x, labels), *flags.split()), *causes)
    assert [path.name for path in Path().iterdir()] == ["input.npz"]


def test_samples_that_a_model_cannot_take(run, model):
    np.savez("scores.npz", scores=np.eye(3), probe_subject=[0, 1, 2], gallery_subject=[0, 1, 2], higher_is_better=True)
    for source, cause in (npz(X[:, :9]), "samples of 10 values, and these have 9"), ("scores.npz", "holds scores"):
        assert_refused(run("tbt", "apply", model, source, "applied"), cause)
        assert_refused(run("audit", source, "--transform", model, "--out", "audit"), cause)
    assert_refused(run("tbt", "train", "scores.npz", "--out", "model"), "holds scores")
    assert_refused(run("tbt", "apply", model, npz(with_value(np.inf)), "applied"), "Sample 37", "not finite")
    assert run("tbt", "apply", model, npz(), "applied")[0] == 0
