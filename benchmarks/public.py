"""The public data sets, as Owner-Tester matrices."""

from functools import lru_cache
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[2] / "shared" / "data"
MADE = Path(__file__).parents[1] / ".tasks"  # By benchmarks/tasks.py.
OwnerTester = tuple[np.ndarray, np.ndarray, np.ndarray]


def path_of(name: str) -> Path:
    if not (found := [*DATA.glob(f"*/{name}.npz"), *MADE.glob(f"{name}.npz")]):
        raise SystemExit(f"{name}.npz is not under {DATA} or {MADE}. docs/development.md lists the public data sets.")
    return found[0]


@lru_cache(2)
def owner_tester(name: str, most_probes: int = 3000) -> OwnerTester:
    """Mated scores, scores against every subject with NaN for the mate, and owners. Features go by cosine."""
    data = dict(np.load(path_of(name)))
    if "scores" in data:
        scores, owners, gallery = data["scores"].astype(np.float64), data["probe_subject"], data["gallery_subject"]
    else:
        vectors = data.get("features", data.get("images")).reshape(len(data["subject"]), -1)
        vectors = vectors.astype(np.float64 if len(vectors) < 35_000 else np.float32)  # To save memory.
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        scores, owners, gallery = _products(vectors, data["subject"], most_probes)
        if scores.dtype == np.float32:  # Or rounding errors would put the scores of exact copies in an order.
            scores.round(5, out=scores)
    return _with_mates_apart(scores, owners, gallery)


def hamming_owner_tester(name: str, most_probes: int = 3000) -> OwnerTester:
    """The same by negated Hamming distance, with a bit for whether each feature is above its mean."""
    data = dict(np.load(path_of(name)))
    features = data["features"]
    signs = np.where(features > features.mean(axis=0), np.float32(1), np.float32(-1))
    products, owners, gallery = _products(signs, data["subject"], most_probes)
    return _with_mates_apart((products - signs.shape[1]) / 2, owners, gallery)


def _products(vectors: np.ndarray, subject: np.ndarray, most_probes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of some later samples with each subject's first, and the subjects of both."""
    gallery, first = np.unique(subject, return_index=True)
    later = np.setdiff1d(np.arange(len(vectors)), first)
    probes = np.sort(np.random.default_rng(0).permutation(later)[:most_probes])
    return vectors[probes] @ vectors[first].T, subject[probes], gallery


def _with_mates_apart(scores: np.ndarray, owners: np.ndarray, gallery: np.ndarray) -> OwnerTester:
    own = owners[:, None] == gallery
    return scores[own], np.where(own, np.nan, scores), owners
