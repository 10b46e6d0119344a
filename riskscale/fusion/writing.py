"""Write the fused scores, a block at a time, and count what each matcher lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from distributed import Client

from riskscale.direction import Direction
from riskscale.errors import Notice
from riskscale.fusion.blocks import Block, blocks_of
from riskscale.fusion.mapping import Matcher
from riskscale.fusion.record import Fusion
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.index import NO_MATE, Index
from riskscale.scan.sources import TileSource
from riskscale.storage.arrays import StoredArray, score_chunks, write_region
from riskscale.storage.stores import StoreWriter

_BATCH = 1024  # Blocks whose tasks the client holds at once.
_DIMS = ("probe", "gallery")


@dataclass(frozen=True)
class _Lacking:
    """What one block lacks."""

    missing: list[int]  # For each matcher.
    codes: list[int]
    in_all: int  # Comparisons for which no matcher has a score.
    unmet: np.ndarray  # The probes whose mates are in this block, and were compared with them by no matcher.


def write_scores(
    client: Client,
    writer: StoreWriter,
    sources: list[TileSource],
    indexes: list[Index],
    fusion: Fusion,
    weights: np.ndarray,
) -> Fusion:
    """``weights`` has a row for each probe. Returns the fusion with its counts."""
    first = indexes[0]
    shape = len(first.probes), len(first.testers)
    array = writer.create("scores", _DIMS, shape, "f4", score_chunks(*shape))
    bands = _stretches(shape[0], array.chunks[0])
    places = list(product(bands, _stretches(shape[1], array.chunks[1])))
    missing = np.zeros(len(sources), np.int64)
    codes = np.zeros(len(sources), np.int64)
    in_all = 0
    unmet = np.zeros(len(first.probes), bool)
    for start in range(0, len(places), _BATCH):
        batch = places[start : start + _BATCH]
        calls = [
            (array, (rows[0], run[0]), blocks_of(sources, indexes, rows, run), fusion.matchers, weights[rows])
            for rows, run in batch
        ]
        for number, lacking in run_tasks(client, "Fusing", _write_block, calls):
            rows, _ = batch[number]
            missing += lacking.missing
            codes += lacking.codes
            in_all += lacking.in_all
            unmet[rows] |= lacking.unmet
    if unmet.any():  # These probes were never compared with their own subject, which is no failure.
        mask = writer.create("compared", _DIMS, shape, bool, array.chunks)
        left_out = np.where(unmet, first.probes.mate, NO_MATE)
        run_all(client, "Writing", _write_mask, [(mask, rows[0], left_out[rows]) for rows in bands])
    matchers = tuple(
        replace(matcher, missing=int(missing[number]), failure_codes=int(codes[number]))
        for number, matcher in enumerate(fusion.matchers)
    )
    return replace(fusion, matchers=matchers, probes=shape[0], subjects=shape[1], missing=in_all)


def _stretches(count: int, step: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + step, count)) for start in range(0, count, step)]


def _write_block(
    array: StoredArray, corner: tuple[int, int], blocks: list[Block], matchers: tuple[Matcher, ...], weights: np.ndarray
) -> _Lacking:
    shape = len(blocks[0].probes), len(blocks[0].testers)
    fused = np.zeros(shape)
    all_lack = np.ones(shape, bool)
    unmet = blocks[0].probes.is_mated
    missing = []
    codes = []
    for block, matcher, weight in zip(blocks, matchers, weights.T, strict=True):
        scores, has_mate = block.read()
        codes.append(int(matcher.limits.failed(scores).sum()))
        scores = block.without_codes(scores, matcher.limits)
        fused += weight[:, None] * matcher.mapped(scores)
        missing.append(int(np.isnan(scores).sum()))
        all_lack &= np.isnan(scores)
        unmet &= ~has_mate
    write_region(array, corner, np.where(all_lack, np.nan, fused).astype(np.float32))
    return _Lacking(missing, codes, int(all_lack.sum()), unmet)


def _write_mask(mask: StoredArray, top: int, left_out: np.ndarray) -> None:
    for columns in _stretches(mask.shape[1], mask.chunks[1]):
        write_region(mask, (top, columns[0]), left_out[:, None] != columns)


def code_notices(fusion: Fusion) -> Iterator[Notice]:
    for matcher in fusion.matchers:
        if not matcher.failure_codes:
            continue
        direction = Direction(matcher.higher_is_better)
        worst, best = (None if limit is None else direction.to_user(limit) for limit in matcher.limits)
        low, high = (worst, best) if matcher.higher_is_better else (best, worst)
        sides = [f"{side} {limit:.4g}" for side, limit in (("up to", low), ("from", high)) if limit is not None]
        yield Notice(
            "failure-codes",
            f"{matcher.failure_codes:,} scores of {matcher.name} lie far from all its others ({', or '.join(sides)}). "
            "They are taken for failure codes, and count as missing. If they are real, bring them nearer to the rest.",
        )
