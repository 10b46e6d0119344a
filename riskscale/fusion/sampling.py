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
from riskscale.scan.index import NO_MATE, Index

SAMPLED_PROBES = 2048  # With the subjects below, a few million scores, which one task holds.
SAMPLED_SUBJECTS = 2048  # The sampled probes' owners are added to these.
_OWNER_FOLDS = 5  # Each fold's logistic weights are fitted to the owners of the others.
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
    probe_keys = index.probe_subject if index.probe_id is None else index.probe_id
    probes = np.sort(_in_order_of_hash(probe_keys)[:SAMPLED_PROBES])
    drawn_subjects = _in_order_of_hash(index.tester_id)[:SAMPLED_SUBJECTS]
    mates = index.probes.mate[probes]
    subjects = np.union1d(drawn_subjects, mates[mates != NO_MATE])
    return probes, subjects


def _in_order_of_hash(keys: pa.Array) -> np.ndarray:
    return np.argsort(ids.hashes(keys, 0), kind="stable")


def folds(subjects: pa.Array) -> np.ndarray:
    """Each subject's fold, by a hash of its id."""
    mixed_hashes = ids.mix(ids.hashes(subjects, 0))
    return (mixed_hashes % _OWNER_FOLDS).astype(np.int64)


def sampled(block: Block, matcher: Matcher, method: str) -> Sample:
    """A task. It finds the matcher's failure codes and, if the matcher has no map yet, fits one."""
    scores, _ = block.read()
    is_mate = _is_mate(block)
    is_scored = ~np.isnan(scores)
    limits = limits_of(scores[is_mate & is_scored], scores[~is_mate & is_scored], method)
    if matcher.metric:  # The best scores of features are worked out here, so they are real.
        limits = Limits(low=limits.low)
    scores = block.without_codes(scores, limits)
    matcher = replace(matcher, limits=matcher.limits.within(limits))

    non_matches = in_order(scores[~is_mate])
    mapped_scores = None
    has_map = bool(matcher.scores)
    if not has_map:
        matcher = replace(fitted(matcher, non_matches, method), fitted_without_codes=True)
        if method == "logistic":
            mapped_scores = matcher.mapped(scores).astype(np.float32)

    mated_score_of_probe = np.fmax.reduce(np.where(is_mate, scores, np.nan), axis=1)
    stride = 1 + len(non_matches) // _KEPT_SCORES
    evenly_spaced = non_matches[stride // 2 :: stride].copy()
    return Sample(matcher=matcher, mated=mated_score_of_probe, non_matches=evenly_spaced, values=mapped_scores)


def _is_mate(block: Block) -> np.ndarray:
    """As (probe, subject)."""
    subject_positions = np.arange(len(block.testers))
    return block.probes.mate[:, None] == subject_positions


def weights_by_fold(
    samples: list[Sample], block: Block, owners: pa.Array, subjects: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """The logistic weights from everybody, and a row for each fold of owners that is fitted to the other folds."""
    values_by_matcher = [sample.values for sample in samples if sample.values is not None]
    values = np.stack(values_by_matcher, axis=-1)  # (probe, subject, matcher)
    is_mate = _is_mate(block)
    fold_of_probe = folds(owners)
    fold_of_subject = folds(subjects)
    weights_of_fold = []
    for fold in range(_OWNER_FOLDS):
        outside_fold = (fold_of_probe != fold)[:, None] & (fold_of_subject != fold)
        weights_of_fold.append(logistic_weights(values[is_mate & outside_fold], values[~is_mate & outside_fold]))
    overall_weights = logistic_weights(values[is_mate], values[~is_mate])
    return overall_weights, np.array(weights_of_fold)


def no_better_than_chance(sample: Sample) -> Iterator[Notice]:
    mated = sample.mated[~np.isnan(sample.mated)]
    if len(mated) < _FEWEST_MATES or not len(sample.non_matches):
        return
    share_above_median_non_match = np.mean(mated > np.median(sample.non_matches))
    if share_above_median_non_match < _ABOVE_CHANCE:
        message = f"{sample.matcher.name} looks no better than chance. Check its direction and its ids."
        yield Notice("no-better-than-chance", message)
