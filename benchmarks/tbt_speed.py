"""Training at scale, and PCA+LDA beside scikit-learn's."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.harness import hardware, print_table, riskscale
from riskscale import simulate, train_tbt
from riskscale.runtime.cluster import connect


def beside_scikit_learn(folder: Path) -> None:
    """Both are timed inside one process. scikit-learn has its samples in memory; riskscale reads the store."""
    simulate(store := folder / "small", subjects=2000, probes=198_000, dim=256)
    features, subject = (zarr.open_array(store / name)[:] for name in ("features", "subject"))
    with connect() as client, client.as_current():
        began = time.perf_counter()
        model = train_tbt(store, folder / "lda", method="pca-lda", pca=200, dim=100)
        ours = time.perf_counter() - began
    began = time.perf_counter()
    pca = PCA(200)
    lda = LinearDiscriminantAnalysis(n_components=100).fit(pca.fit_transform(features), subject)
    theirs = time.perf_counter() - began
    bases = [np.linalg.qr(matrix)[0] for matrix in (model.matrix, pca.components_.T @ lda.scalings_[:, :100])]
    agreement = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).min()
    row = [f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}", f"{agreement:.4f}"]
    print_table(["`pca-lda`", "scikit-learn", "Times as fast", "Least cosine between the subspaces"], [row])


def at_scale(folder: Path) -> None:
    simulate(store := folder / "large", subjects=100_000, probes=900_000, dim=256)
    run = riskscale("tbt", "train", store, "--out", folder / "model", "--workers", 2)
    dim = json.loads((folder / "model" / "zarr.json").read_text())["attributes"]["recipe"]["dim"]
    row = [f"{run.seconds:.0f} s", str(dim), f"{run.worker_gib:.2f} GiB", f"{run.client_gib:.2f} GiB"]
    print_table(["Default method", "Dimensions chosen", "Peak of a worker", "Peak of the client"], [row])


def main() -> None:
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        beside_scikit_learn(Path(name))
        at_scale(Path(name))


if __name__ == "__main__":
    main()
