"""``riskscale duplicates``: what it finds on public data, its speed beside faiss, and its memory.

Name some of the parts to run only those.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from benchmarks import peers
from benchmarks.harness import Run, hardware, print_table, python, quickest, riskscale
from benchmarks.public import DATA
from riskscale import find_duplicates
from riskscale.data.simulate import Population


def planted(folder: Path) -> None:
    """Put 100 second samples among the first samples of lfw_dlib. The other later samples are real probes."""
    data = np.load(DATA / "features/lfw_dlib.npz")
    vectors, subject = data["features"] / np.linalg.norm(data["features"], axis=1, keepdims=True), data["subject"]
    first = np.sort(np.unique(subject, return_index=True)[1])
    later = np.setdiff1d(np.arange(len(subject)), first)
    second, found = later[np.unique(subject[later], return_index=True)[1]], []
    for seed in range(40):
        rows = np.r_[first, np.random.default_rng(seed).choice(second, 100, replace=False)]
        find_duplicates(vectors[rows], folder / str(seed))
        pairs = pd.read_csv(folder / str(seed) / "duplicates.csv")
        true = subject[rows[pairs.id_a]] == subject[rows[pairs.id_b]]
        by_score = true[np.argsort(-pairs.score.to_numpy())]
        found.append([hits[:count].sum() for hits in (true, by_score) for count in (100, 200)])
    header = ["Found in the best 100", "In the best 200", "The same pairs in order of score: 100", "200"]
    print_table(header, [[f"{mean:.1f}" for mean in np.mean(found, axis=0)]])

    peaks = np.where(subject[later, None] == subject[first], -1, vectors[later] @ vectors[first].T).max(axis=1)
    points = find_duplicates(vectors[first], folder / "first", sizes=len(first), target_fpirs=(0.1, 0.01))
    rows = [[f"{p.target_fpir}", f"{np.mean(peaks >= p.threshold):.4f}"] for p in points.operating_points]
    print_table(["Target FPIR", "FPIR of real probes at its threshold"], rows)


def gallery(path: Path, records: int, dim: int) -> Path:
    np.save(path, Population(1_000_000, dim, seed=0).templates(np.arange(records)))
    return path


def search(path: Path, name: str, *flags: object) -> Run:
    return riskscale("duplicates", path, "--out", path.with_name(name), "--overwrite", *flags)


def speed(folder: Path, dim: int) -> None:
    """A marginal time leaves out the fixed cost, which is that of the same command when it has no pair to compare."""
    old, new = gallery(folder / "old.npy", 196_000, dim), gallery(folder / "new.npy", 200_000, dim)
    search(old, "old")
    runs = quickest(
        {
            "Full search": partial(search, new, "full"),
            "faiss": partial(python, peers.__file__, "faiss_neighbours", new, folder / "faiss.npy"),
            "`--since`, 2% new": partial(search, new, "updated", "--since", folder / "old"),
            "`--since`, none new": partial(search, new, "same", "--since", folder / "full"),
        }
    )
    ours, updated = (zarr.open_array(folder / name / "neighbours.zarr/neighbour")[:] for name in ("full", "updated"))
    if not np.array_equal(ours, updated) or np.mean(ours == np.load(folder / "faiss.npy")) < 0.999:
        raise SystemExit("The neighbours differ.")
    fixed, full = runs["`--since`, none new"].seconds, runs["Full search"].seconds
    rows = [
        [name, f"{run.seconds:.1f} s", f"{run.seconds / full:.2f}", f"{(run.seconds - fixed) / (full - fixed):.2f}"]
        for name, run in runs.items()
    ]
    print_table([f"200,000 records, d = {dim}", "Whole command", "Ratio", "Ratio, less the fixed cost"], rows)


def memory(folder: Path) -> None:
    run = search(gallery(folder / "million.npy", 1_000_000, 128), "out", "--workers", 2)
    figures = [f"{run.seconds:.0f} s", f"{run.worker_gib:.2f} GiB", f"{run.client_gib:.2f} GiB"]
    print_table(["A million records, d = 128", "Peak of a worker", "Peak of the client"], [figures])


PARTS: dict[str, Callable[[Path], None]] = {
    "planted": planted,
    "128": partial(speed, dim=128),
    "512": partial(speed, dim=512),
    "memory": memory,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(hardware(), end="\n\n")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as name:
            PARTS[part](Path(name))
