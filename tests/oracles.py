"""Slow, plain float64 definitions that the fast code must agree with."""

from dataclasses import dataclass

import numpy as np
import xarray as xr


def score_matrix(probes, templates, metric):
    """Higher is better. NaN where a vector cannot be compared."""
    if metric == "hamming":
        return hamming_matrix(probes, templates)
    a, b = (np.asarray(x, np.float64) for x in (probes, templates))
    a, b = (np.where(np.isfinite(x).all(axis=1, keepdims=True), x, np.nan) for x in (a, b))
    if metric == "euclidean":
        return -np.sqrt(((a[:, None] - b) ** 2).sum(axis=2))
    products = (a[:, None] * b).sum(axis=2)
    if metric == "dot":
        return products
    with np.errstate(invalid="ignore"):
        return products / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))


def hamming_matrix(probes, templates, probe_masks=None, template_masks=None):
    """Negated distances between rows of 0 and 1, or with masks their shares. NaN where they cannot be compared."""
    differs = np.abs(np.asarray(probes, np.float32)[:, None] - np.asarray(templates, np.float32))
    if probe_masks is None:
        return -differs.sum(axis=2, dtype=np.float64)
    is_valid = probe_masks[:, None] & template_masks
    with np.errstate(invalid="ignore"):
        return -(differs * is_valid).sum(axis=2, dtype=np.float64) / is_valid.sum(axis=2)


@dataclass
class BruteForce:
    subjects: list  # Enrolled, in order of first appearance.
    mated: np.ndarray
    others: np.ndarray  # (probe, subject), NaN for the mate and for failed comparisons.

    @classmethod
    def of(cls, scores, probe_subject, gallery_subject):
        subjects = list(dict.fromkeys(np.asarray(gallery_subject).tolist()))
        best = np.column_stack([np.fmax.reduce(scores[:, np.equal(gallery_subject, s)], axis=1) for s in subjects])
        own = np.asarray(probe_subject)[:, None] == np.array(subjects)
        return cls(subjects, np.fmax.reduce(np.where(own, best, np.nan), axis=1), np.where(own, np.nan, best))

    @property
    def above(self):
        return (self.others > self.mated[:, None]).sum(axis=1)

    @property
    def tied(self):
        return (self.others == self.mated[:, None]).sum(axis=1)

    @property
    def testers(self):
        return (~np.isnan(self.others)).sum(axis=1)

    def best(self, count):
        padded = np.pad(self.others, ((0, 0), (0, count)), constant_values=np.nan)
        return -np.sort(-padded, axis=1)[:, :count]

    def ranking(self):
        """Each probe's testers by their ids, the best first. At a tie, the id that sorts first as text leads."""
        names = np.array(self.subjects).astype(str)
        return names[np.lexsort((np.broadcast_to(names, self.others.shape), -self.others))]

    def binomial(self, size):
        pooled = np.sort(self.others[~np.isnan(self.others)])
        below = (np.searchsorted(pooled, self.mated, "left") + np.searchsorted(pooled, self.mated, "right")) / 2
        return np.mean((below / len(pooled)) ** (size - 1))

    def eer(self):
        pooled, mated = np.sort(self.others[~np.isnan(self.others)]), np.sort(self.mated)
        thresholds = np.concatenate([pooled, mated])
        fmr = 1 - np.searchsorted(pooled, thresholds) / len(pooled)
        fnmr = np.searchsorted(mated, thresholds) / len(mated)
        return ((fmr + fnmr) / 2)[np.argmin(abs(fmr - fnmr))]


def scores_dataset(scores, probe_subject, gallery_subject, higher_is_better=True, **others):
    return xr.Dataset(
        {
            "scores": (("probe", "gallery"), np.asarray(scores)),
            "probe_subject": ("probe", probe_subject),
            "gallery_subject": ("gallery", gallery_subject),
            **others,
        },
        attrs={"higher_is_better": higher_is_better},
    )


def lists_dataset(scores, probe_subject, gallery_subject, lengths, higher_is_better=True):
    """Each probe's best candidates, as many as ``lengths`` says, padded with NaN."""
    best = np.argsort(-scores if higher_is_better else scores, kind="stable")[:, : np.max(lengths)]
    listed = np.take_along_axis(scores, best, 1)
    listed[np.arange(best.shape[1]) >= np.broadcast_to(lengths, len(best))[:, None]] = np.nan
    dims, whole = ("probe", "candidate"), scores_dataset(scores, probe_subject, gallery_subject, higher_is_better)
    return whole.drop_vars("scores").assign(
        candidate_score=(dims, listed), candidate_subject=(dims, gallery_subject[best])
    )


def features_dataset(features, subject, **others):
    return xr.Dataset({"features": (("sample", "feature"), features), "subject": ("sample", subject), **others})
