"""An Analysis of a small matrix, counted by brute force in milliseconds, with no scan and no cluster."""

import numpy as np
from scipy import stats

from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.options.audit import Questions
from riskscale.summary import DRAWS, FOLDS, GallerySummary, ScanSettings, ScanSummary
from tests.models.samples import best_of, histogram_of, normal_quantiles

Z_OF_95 = stats.norm.isf(0.025)


def names(prefix, numbers):
    """Ids that sort as their numbers do."""
    return np.array([f"{prefix}{number:05}" for number in numbers])


def fold_of(testers):
    """Tester n is in hundredth n % 100 if that is under ten, and always in tenth n % 10."""
    return np.arange(testers) % DRAWS + DRAWS * (np.arange(testers) % 100 >= DRAWS)


def summary_of(mated, others, owner=None, strangers=(), sign=1, listed=None):
    """``others`` has a column for each tester. Higher is better, and ``sign`` only says how the user sees scores.

    A NaN mated score is a failed probe, unless its row is among the ``strangers``. With ``listed``, the input is
    candidate lists of that many testers.
    """
    mated, others = np.array(mated, float), np.asarray(others, float)
    probes, testers = others.shape
    has_mate = np.ones(probes, bool)
    has_mate[np.array(strangers, int)] = False
    mated[~has_mate] = np.nan
    above, tied = others > mated[:, None], others == mated[:, None]
    padded = np.pad(others, ((0, 0), (0, 32)), constant_values=np.nan)
    best_tester = np.argsort(-padded, axis=1, kind="stable")[:, :32]
    best = np.take_along_axis(padded, best_tester, axis=1)
    edges = np.unique(
        np.nanquantile(np.r_[best[:, 0], mated, others[:20].ravel()], np.linspace(0, 1, 1001), method="nearest")
    )
    non_matches = histogram_of(others, edges).counts
    panel = np.flatnonzero(~np.isnan(mated))
    censored = np.zeros(probes, bool)
    if listed:
        censored = above.sum(axis=1) >= listed
        mated[censored] = -np.inf
        best[:, listed:] = np.nan
        non_matches[:] = 0
        panel = panel[:0]
    folds = [np.ix_(panel, fold_of(testers) == fold) for fold in range(FOLDS)]

    def by_fold(flags):
        return np.column_stack([flags[fold].sum(axis=1) for fold in folds])

    def best_in(fold):
        return best_of(np.pad(others[fold], ((0, 0), (0, 16)), constant_values=np.nan), 16)

    return ScanSummary(
        ScanSettings(None, sign > 0, (), 0),
        testers + 1,
        (),
        probe_subject=names("owner", range(probes) if owner is None else owner),
        probe_id=np.arange(probes),
        has_mate=has_mate,
        mated_score=mated,
        testers=(~np.isnan(others)).sum(axis=1),
        missing=np.isnan(others).sum(axis=1),
        above=np.minimum(above.sum(axis=1), listed or testers),
        tied=tied.sum(axis=1),
        censored=censored,
        accepted=np.zeros((probes, 0), int),
        mean=np.zeros(probes),
        std=np.ones(probes),
        best_score=best,
        best_tester=np.where(np.isnan(best), -1, best_tester),
        tester_id=names("tester", range(testers)),
        edges=edges,
        non_matches=non_matches,
        panel_probe=panel,
        fold_testers=by_fold(~np.isnan(others)),
        fold_above=by_fold(above),
        fold_tied=by_fold(tied),
        fold_best_score=np.stack([best_in(fold) for fold in folds], axis=1),
        fold_non_matches=np.array([histogram_of(others[fold], edges).counts for fold in folds]),
    )


def gallery_of(others):
    """A gallery without labels. ``others`` has a row for each sampled record, and a column for each other record."""
    others = np.asarray(others, float)
    records, testers = others.shape

    def best_32(scores):
        return best_of(np.pad(scores, ((0, 0), (0, 32)), constant_values=np.nan), 32)

    return GallerySummary(
        settings=ScanSettings(None, True, (), 0),
        enrolled=testers + 1,
        notices=(),
        probe_subject=names("owner", range(records)),
        probe_id=np.arange(records),
        testers=np.full(records, testers),
        best_score=best_32(others),
        panel_probe=np.arange(records),
        nearest_row=others.argmax(axis=1),
        set_aside=np.zeros((records, 32), bool),
        crowded=np.zeros(records, bool),
        tenth_best_score=np.stack([best_32(others[:, tenth::DRAWS]) for tenth in range(DRAWS)], axis=1),
    )


def analysis_of(mated, others, asked=None, groupings=(), **layout):
    return Analysis(ProbeSet.of(summary_of(mated, others, **layout)), Questions(**asked or {}), groupings)


def normal_scores(probes, testers, strength=3.5, failed=0, seed=0):
    """Mated scores of Normal(strength, 1), the first few failed, and standard normal non-matches."""
    rng = np.random.default_rng(seed)
    mated = strength + rng.permutation(normal_quantiles(probes))
    mated[:failed] = np.nan
    return mated, rng.normal(size=(probes, testers))


def with_counts(above, testers):
    """Scores with which that many testers beat each mate. A count of NaN is a failed probe."""
    return -np.array(above, float) + 0.5, -np.tile(np.arange(float(testers)), (len(above), 1))


def wilson_limits(rate, trials, z=Z_OF_95):
    """The rates that lie just z standard errors from this one: the roots of a quadratic."""
    pull = z**2 / trials
    return tuple(np.sort(np.roots([1 + pull, -2 * rate - pull, rate**2])))
