"""Check the direction that a list claims against its own rows.

Names mislead: vector databases call a cosine ``distance``, and the ``score`` of FRTE's iris lists is a distance. Two
things show the truth. Candidates come best first, and mates score better than non-mates.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.rows import ID_PART, Pairs, key_part, key_positions, read_pairs
from riskscale.inputs import ids

_ROWS = 1 << 18  # Only the start of a list is examined: about so many rows,
_FILES = 64  # of at most so many files.
_STRAY_STEPS = 0.01  # Lists count as sorted if less than this share of their steps go the other way.
_LEAST_EFFECT = 0.1  # The share of pairs that the mate wins must differ from a half by more than this,
_STANDARD_ERRORS = 3  # and by more than so many standard errors.
_FLAGS = "Pass --higher-is-better or --lower-is-better, whichever is true."


class _FirstRows(NamedTuple):
    """Scored rows from the start of a list, by probe and then in the list's own order."""

    probe: np.ndarray  # Positions among the keys.
    template: np.ndarray
    score: np.ndarray
    rank: np.ndarray


def checked_direction(
    pairs: Pairs, given: bool | None, keys: tuple[pa.Array, pa.Array], subjects: tuple[pa.Array, pa.Array]
) -> bool | None:
    """Whether higher is better. ``keys`` and ``subjects`` are those of the probes, and of the templates."""
    claimed = pairs.higher_is_better if given is None else given
    is_users_or_unknown = given is not None or claimed is None
    has_fixed_columns = pairs.score_name is None
    if not pairs.are_candidates and (is_users_or_unknown or has_fixed_columns):
        return claimed
    probe_keys, template_keys = keys
    rows = _first_rows(pairs, probe_keys, template_keys)
    if pairs.subjects_repeat:
        _refuse_two_scores_at_one_rank(rows, probe_keys)
    by_order = _by_order(rows)
    if has_fixed_columns and by_order is not None:  # FRTE fixes that rank 0 is the best.
        if given is not None and given != by_order:
            raise ImportOptionError(
                f"The scores {'fall' if by_order else 'rise'} with candidateRank, where rank 0 is the best. "
                f"Pass --{'higher' if by_order else 'lower'}-is-better, or no direction."
            )
        if not by_order:
            pairs.notes.append("The scores rise with candidateRank, so they are distances.")
        return by_order
    if not is_users_or_unknown:
        _refuse_contrary_rows(pairs, by_order=by_order, by_mates=_by_mates(rows, *subjects))
    return claimed


def _refuse_contrary_rows(pairs: Pairs, *, by_order: bool | None, by_mates: bool | None) -> None:
    """Check the direction that the list claims. The order of the candidates counts only if the mates do not tell."""
    claimed = pairs.higher_is_better
    if by_mates is not None and by_mates != claimed:
        evidence = f"mates score {'higher' if by_mates else 'lower'} than non-mates"
    elif by_mates is None and pairs.are_candidates and by_order not in (None, claimed):
        evidence = f"each list begins with its {'highest' if by_order else 'lowest'} score"
    else:
        return
    raise ImportOptionError(
        f"The column {pairs.score_name or 'score'!r} should hold {'similarities' if claimed else 'distances'}, "
        f"but {evidence}. {_FLAGS}"
    )


def _refuse_two_scores_at_one_rank(rows: _FirstRows, probe_keys: pa.Array) -> None:
    clashes_with_next = (np.diff(rows.probe) == 0) & (np.diff(rows.rank) == 0) & (np.diff(rows.score) != 0)
    if clashes_with_next.any():
        probe = rows.probe[clashes_with_next.argmax()]
        probe_id = key_part(probe_keys, ID_PART)[probe].as_py()
        raise InputError(f"The probe {probe_id!r} has two scores at one rank. Give each search an id of its own.")


def _by_order(rows: _FirstRows) -> bool | None:
    """Whether each probe's scores fall from first to last. None if they are not sorted either way."""
    is_same_probe = np.diff(rows.probe) == 0
    steps = np.diff(rows.score)[is_same_probe]
    rises = int((steps > 0).sum())
    falls = int((steps < 0).sum())
    is_sorted = min(rises, falls) < _STRAY_STEPS * (rises + falls)
    return falls > rises if is_sorted else None


def _first_rows(pairs: Pairs, probe_keys: pa.Array, template_keys: pa.Array) -> _FirstRows:
    parts = []
    count = 0
    for source in pairs.sources[:_FILES]:
        first_batch = next(read_pairs(source, symmetric=False, ranks=True), None)
        if first_batch is None:
            continue
        rows, batch = first_batch
        part = _FirstRows(
            probe=key_positions(rows["probe"].chunk(0), probe_keys),
            template=key_positions(rows["gallery"].chunk(0), template_keys),
            score=rows["score"].to_numpy(),
            rank=count + np.arange(batch.rows) if source.rank is None else batch.numbers[source.rank],
        )
        parts.append(part)
        count += batch.rows
        if count >= _ROWS:
            break
    if not parts:
        nothing = np.empty(0, int)
        return _FirstRows(probe=nothing, template=nothing, score=nothing, rank=nothing)
    joined = _FirstRows(*(np.concatenate(field) for field in zip(*parts, strict=True)))
    order = np.lexsort((joined.rank, joined.probe))
    scored_in_order = order[np.isfinite(joined.score[order])]
    return _FirstRows(*(field[scored_in_order] for field in joined))


def _by_mates(rows: _FirstRows, probe_subjects: pa.Array, template_subjects: pa.Array) -> bool | None:
    subject_of_template, subjects = ids.number(template_subjects)
    subject_of_probe = ids.find(probe_subjects, subjects)
    is_mate = subject_of_probe[rows.probe] == subject_of_template[rows.template]
    return _mates_score_higher(rows.score[is_mate], rows.score[~is_mate])


def _mates_score_higher(mated: np.ndarray, others: np.ndarray) -> bool | None:
    """By the Mann-Whitney test. None if the difference is small or could be chance.

    With m mated scores and n others, the share of the m n pairs that the mate wins, ties counting a half, has by
    chance the mean 1/2 and the variance (m + n + 1) / (12 m n).
    """
    if not len(mated) or not len(others):
        return None
    others = np.sort(others)
    others_below = np.searchsorted(others, mated, "left")
    others_not_above = np.searchsorted(others, mated, "right")
    share_won = np.mean([others_below, others_not_above]) / len(others)
    standard_error = math.sqrt((len(mated) + len(others) + 1) / (12 * len(mated) * len(others)))
    is_clear = abs(share_won - 0.5) > max(_LEAST_EFFECT, _STANDARD_ERRORS * standard_error)
    return bool(share_won > 0.5) if is_clear else None
