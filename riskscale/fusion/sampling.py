"""Take a sample of every matcher's scores, and fit the maps and the weights to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from riskscale.errors import Notice
from riskscale.fusion.blocks import Block
from riskscale.fusion.codes import Limits, limits_of
from riskscale.fusion.mapping import Matcher, fitted, in_order, logistic_weights
from riskscale.inputs import ids
from riskscale.scan.index import Index

SAMPLED_PROBES = 2048
SAMPLED_SUBJECTS = 2048  # The sampled probes' owners are added to these.
FOLDS = 5  # Of owners, for the logistic weights.
_KEPT_SCORES = 100_000  # Of each matcher's non-matches, for the checks.
_FEWEST_MATES = 20  # Fewer do not show whether a matcher beats chance,
_ABOVE_CHANCE = 0.55  # which it does if this share of them beat the median non-match.


@dataclass(frozen=True)
class Sample:
    """What was learnt from one matcher's sampled scores. Failure codes are left out of all of it."""

    matcher: Matcher
    mated: np.ndarray  # For each sampled probe. NaN if it has no such score.
    non_matches: np.ndarray  # Evenly spaced among the sampled ones, and rising.
    values: np.ndarray | None  # Every sampled score on the common scale, if weights are to be fitted.


def chosen(index: Index) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the sampled probes and subjects. The choice goes by their ids, and not by their order."""
    keys = index.probe_subject if index.probe_id is None else index.probe_id
    rows = np.sort(_shuffled(keys)[:SAMPLED_PROBES])
    mates = index.probes.mate[rows]
    return rows, np.union1d(_shuffled(index.tester_id)[:SAMPLED_SUBJECTS], mates[mates >= 0])


def _shuffled(keys: pa.Array) -> np.ndarray:
    return np.argsort(ids.hashes(keys, 0), kind="stable")


def folds(subjects: pa.Array) -> np.ndarray:
    return (ids.mix(ids.hashes(subjects, 0)) % FOLDS).astype(np.int64)


def sampled(block: Block, matcher: Matcher, method: str) -> Sample:
    """A task. It finds the matcher's failure codes and, if the matcher has no map yet, fits one."""
    scores, _ = block.read()
    is_mate = _mates(block)
    is_scored = ~np.isnan(scores)
    limits = limits_of(scores[is_mate & is_scored], scores[~is_mate & is_scored], method)
    if matcher.metric:  # The best scores of features are worked out here, so they are real.
        limits = Limits(low=limits.low)
    scores = block.without_codes(scores, limits)
    ordered = in_order(scores[~is_mate])
    matcher = replace(matcher, limits=matcher.limits.within(limits))
    values = None
    if not matcher.scores:
        matcher = replace(fitted(matcher, ordered, method), fitted_without_codes=True)
        if method == "logistic":
            values = matcher.mapped(scores).astype(np.float32)
    mated = np.fmax.reduce(np.where(is_mate, scores, np.nan), axis=1)
    step = 1 + len(ordered) // _KEPT_SCORES
    return Sample(matcher, mated, ordered[step // 2 :: step].copy(), values)


def _mates(block: Block) -> np.ndarray:
    return block.probes.mate[:, None] == np.arange(len(block.testers))


def weights_by_fold(
    samples: list[Sample], block: Block, owners: pa.Array, subjects: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """The logistic weights from everybody, and a row for each fold of owners that is fitted to the other folds."""
    pairs = np.stack([sample.values for sample in samples if sample.values is not None], axis=-1)
    is_mate = _mates(block)
    by_fold = []
    for fold in range(FOLDS):
        others = (folds(owners) != fold)[:, None] & (folds(subjects) != fold)
        by_fold.append(logistic_weights(pairs[is_mate & others], pairs[~is_mate & others]))
    return logistic_weights(pairs[is_mate], pairs[~is_mate]), np.array(by_fold)


def no_better_than_chance(sample: Sample) -> Iterator[Notice]:
    mated = sample.mated[~np.isnan(sample.mated)]
    if len(mated) < _FEWEST_MATES or not len(sample.non_matches):
        return
    if np.mean(mated > np.median(sample.non_matches)) < _ABOVE_CHANCE:
        message = f"{sample.matcher.name} looks no better than chance. Check its direction and its ids."
        yield Notice("no-better-than-chance", message)
