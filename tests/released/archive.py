"""Write the small files of a release, and the answers that it gives, for ``test_stored.py``.

At a release, run ``python -m tests.released.archive COMMIT.tar.xz`` with that release installed.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import riskscale

SUBJECTS = 110
OWNERS = 50
WIDTH = 8
AUDITS = {
    "audits/cosine": {
        "input": "features.npz",
        "by": ["cluster"],
        "thresholds": [0.95],
        "sizes": [100, 10000],
        "gates": {"least_rate": {"rate": 0.3, "size": 1000}, "no_drop": True},
    },
    "audits/transformed": {
        "input": "features.npz",
        "transform": "model.zarr",
        "gates": {"least_rate": {"rate": 0.999, "size": SUBJECTS}},
        "redact": True,
    },
    "lists": {"input": "lists.npz"},
    "with-distractors": {"input": "features.npz", "distractors": ["others.npy"], "thresholds": [0.95]},
    "normalised": {"input": "features.npz", "normalise": "others.npy", "thresholds": [0.1]},
}
QUESTIONS = {"sizes": [50, 5000], "ranks": [1, 5], "target_fpirs": [0.2], "target_rates": [0.9]}
SEARCH = {"input": "gallery.npy", "thresholds": [0.9], "pairs": 50}
FUSED = ["features.zarr", "second.npz"]


def write_inputs():
    rng = np.random.default_rng(0)
    subject = np.r_[np.arange(SUBJECTS), np.arange(OWNERS), np.arange(OWNERS // 2)]

    def samples():
        people = rng.normal(size=(SUBJECTS, WIDTH))
        return (people[subject] + 0.45 * rng.normal(size=(len(subject), WIDTH))).astype("f4")

    features = samples()
    np.savez("features.npz", features=features, subject=subject, cluster=subject % 2)
    np.savez("second.npz", features=samples(), subject=subject)
    np.save("others.npy", rng.normal(size=(100, WIDTH)).astype("f4"))

    gallery = rng.normal(size=(200, 2 * WIDTH))
    np.save("gallery.npy", np.r_[gallery, gallery[:10] + 0.1 * rng.normal(size=(10, 2 * WIDTH))].astype("f4"))

    scores = features[SUBJECTS:] @ features[:SUBJECTS].T
    best = np.argsort(-scores)[:, :40]
    np.savez(
        "lists.npz",
        candidate_score=np.take_along_axis(scores, best, axis=1),
        candidate_subject=best,
        probe_subject=subject[SUBJECTS:],
        gallery_subject=np.arange(SUBJECTS),
        higher_is_better=True,
    )


def write_outputs(scratch):
    """Returns what goes into ``expected.json``."""
    riskscale.import_data("features.npz", "features.zarr")
    riskscale.simulate("scores.zarr", subjects=60, probes=90, dim=8, noise=1.5, scores=True)
    model = riskscale.train_tbt("features.npz", "model.zarr", dim=6)
    for folder, options in AUDITS.items():
        riskscale.run_audit(out=folder, **options)
    riskscale.find_duplicates(out="search", **SEARCH)
    for method in ("tail", "z"):
        riskscale.fuse(FUSED, f"fused-{method}.zarr", method=method)
    stores = ["features.zarr", "scores.zarr", "fused-tail.zarr", "fused-z.zarr"]
    return {
        "audits": AUDITS,
        "search": SEARCH,
        "fused": FUSED,
        "questions": QUESTIONS,
        "predict": {folder: json.loads(riskscale.predict(folder, **QUESTIONS).to_json()) for folder in AUDITS},
        "predict_search": json.loads(riskscale.predict("search", sizes=[50, 210], target_fpirs=0.2).to_json()),
        "compare": json.loads(riskscale.compare("audits/cosine", "audits/transformed").to_json()),
        "transformed": model.transform(np.eye(WIDTH)).tolist(),
        "rank1": {store: riskscale.run_audit(store, scratch / store).measured.cmc[0].rate for store in stores},
    }


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def write_archive(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "files")
        folder.mkdir()
        with contextlib.chdir(folder):
            write_inputs()
            expected = write_outputs(Path(scratch))
        (folder / "expected.json").write_text(json.dumps(expected), "utf-8")
        with tarfile.open(target, "x:xz") as archive:
            archive.add(folder, ".", filter=without_owner)


if __name__ == "__main__":
    write_archive(sys.argv[1])
