"""The public data sets, as Owner-Tester matrices."""

from functools import lru_cache
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "shared" / "data"
MADE = Path(__file__).parents[1] / ".tasks"  # By benchmarks/tasks.py.


def path_of(name: str) -> Path:
    if not (found := [*DATA.glob(f"*/{name}.npz"), *MADE.glob(f"{name}.npz")]):
        raise SystemExit(f"{name}.npz is not under {DATA} or {MADE}. docs/development.md lists the public data sets.")
    return found[0]


@lru_cache(2)
def owner_tester(name: str, most_probes: int = 3000) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mated scores, scores against every subject with NaN for the mate, and owners. Features go by cosine."""
    data, rng = dict(np.load(path_of(name))), np.random.default_rng(0)
    if "scores" in data:
        scores, owners, gallery = data["scores"].astype(np.float64), data["probe_subject"], data["gallery_subject"]
    else:
        vectors = data.get("features", data.get("images")).reshape(len(data["subject"]), -1)
        vectors = vectors.astype(np.float64 if len(vectors) < 35_000 else np.float32)  # To save memory.
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        gallery, first = np.unique(data["subject"], return_index=True)
        probes = np.sort(rng.permutation(np.setdiff1d(np.arange(len(vectors)), first))[:most_probes])
        scores, owners = vectors[probes] @ vectors[first].T, data["subject"][probes]
        if scores.dtype == np.float32:  # Or rounding errors would put the scores of exact copies in an order.
            scores.round(5, out=scores)
    own = owners[:, None] == gallery
    return scores[own], np.where(own, np.nan, scores), owners
