"""Check the direction that a list claims against its own rows.

Names mislead: vector databases call a cosine ``distance``, and the ``score`` of FRTE's iris lists is a distance. Two
things show the truth. Candidates come best first, and mates score better than non-mates.
"""

import math

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.rows import Pairs, key_part, read_pairs
from riskscale.inputs import ids

_ROWS, _FILES = 1 << 18, 64  # Only the start of a list is examined.
_FLAGS = "Pass --higher-is-better or --lower-is-better, whichever is true."


def checked_direction(
    pairs: Pairs, given: bool | None, keys: tuple[pa.Array, pa.Array], subjects: tuple[pa.Array, pa.Array]
) -> bool | None:
    """Whether higher is better. ``keys`` and ``subjects`` are those of the probes, and of the templates."""
    claimed = pairs.higher_is_better if given is None else given
    if not pairs.are_candidates and (given is not None or claimed is None or pairs.score_name is None):
        return claimed
    probe, template, score, rank = _first_rows(pairs, *keys)
    steps, is_step = np.diff(score), np.diff(probe) == 0
    if pairs.subjects_repeat and (again := is_step & (np.diff(rank) == 0) & (steps != 0)).any():
        raise InputError(
            f"The probe {key_part(keys[0], 1)[probe[again.argmax()]].as_py()!r} has two scores at one rank. "
            "Give each search an id of its own."
        )
    rises, falls = (int((is_step & way).sum()) for way in (steps > 0, steps < 0))
    by_order = falls > rises if min(rises, falls) < 0.01 * (rises + falls) else None
    number, distinct = ids.number(subjects[1])
    is_mate = ids.find(subjects[0], distinct)[probe] == number[template]
    by_mates = _by_mates(score[is_mate], score[~is_mate])
    if pairs.score_name is None and by_order is not None:  # FRTE fixes that rank 0 is the best.
        if given is not None and given != by_order:
            raise ImportOptionError(
                f"The scores {'fall' if by_order else 'rise'} with candidateRank, where rank 0 is the best. "
                f"Pass --{'higher' if by_order else 'lower'}-is-better, or no direction."
            )
        if not by_order:
            pairs.notes.append("The scores rise with candidateRank, so they are distances.")
        return by_order
    if given is not None or claimed is None:
        return claimed
    if by_mates is not None and by_mates != claimed:
        sign = f"mates score {'higher' if by_mates else 'lower'} than non-mates"
    elif by_mates is None and pairs.are_candidates and by_order not in (None, claimed):
        sign = f"each list begins with its {'highest' if by_order else 'lowest'} score"
    else:
        return claimed
    raise ImportOptionError(
        f"The column {pairs.score_name or 'score'!r} should hold {'similarities' if claimed else 'distances'}, "
        f"but {sign}. {_FLAGS}"
    )


def _first_rows(pairs: Pairs, probes: pa.Array, templates: pa.Array) -> tuple[np.ndarray, ...]:
    """The probe, template, score and rank of the first scored rows, by probe and then in the list's own order."""
    parts, count = [], 0
    for source in pairs.sources[:_FILES]:
        for rows, batch in read_pairs(source, False, ranks=True):
            keyed = (rows[side].chunk(0) for side in ("probe", "gallery"))
            places = [
                ids.find(side.dictionary, among)[side.indices.to_numpy()]
                for side, among in zip(keyed, (probes, templates), strict=True)
            ]
            rank = count + np.arange(batch.rows) if source.rank is None else batch.numbers[source.rank]
            parts.append([*places, rows["score"].to_numpy(), rank])
            count += batch.rows
            break
        if count >= _ROWS:
            break
    if not parts:
        return (np.empty(0, int),) * 4
    columns = probe, _, score, rank = [np.concatenate(part) for part in zip(*parts, strict=True)]
    order = np.lexsort((rank, probe))
    return tuple(column[order[np.isfinite(score[order])]] for column in columns)


def _by_mates(mated: np.ndarray, others: np.ndarray) -> bool | None:
    """Whether mates score higher, by the Mann-Whitney test. None if the difference is small or could be chance."""
    if not len(mated) or not len(others):
        return None
    others = np.sort(others)
    beaten = np.mean([np.searchsorted(others, mated, side) for side in ("left", "right")]) / len(others)
    error = math.sqrt((len(mated) + len(others) + 1) / (12 * len(mated) * len(others)))
    return bool(beaten > 0.5) if abs(beaten - 0.5) > max(0.1, 3 * error) else None
