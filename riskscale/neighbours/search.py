"""Find every record's best neighbours, scoring each pair of records once.

A task multiplies two blocks of records, and notes the scores that may be among the best of either. The tasks run in
rounds: each block meets itself, then the next two blocks, then the next eight, and so on. After a round, each block's
lists are merged. Their last scores are the cutoffs of the next round, so few of its pairs need an exact score.
"""

import logging
from collections.abc import Iterator
from itertools import product

import numpy as np
from distributed import Client

from riskscale.neighbours.records import PLACES, Records, write_keys
from riskscale.scan.kernels.neighbours import Lists, Side, insert, search_tiles
from riskscale.scan.sources.embeddings import Embeddings
from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
FINAL = "final"  # The name of the last round.
_BAND, _SAMPLED = 2048, 1024


def rounds(blocks: int) -> Iterator[range]:
    """How far ahead each block looks in each round: itself, the next 2, the next 8, and so on, half way round."""
    stop = blocks // 2 + 1
    yield range(1)
    first = 1
    width = 2
    while first < stop:
        yield range(first, min(first + width, stop))
        first += width
        width *= 4


def meetings(blocks: int, steps: range) -> list[tuple[int, int]]:
    """Each block, and those that are these steps ahead of it in a circle. Opposite blocks meet from one side only."""
    return [
        (block, (block + step) % blocks)
        for step, block in product(steps, range(blocks))
        if 2 * step != blocks or block < step
    ]


def search_all(client: Client, records: Records) -> None:
    records.run(client, "Reading", write_keys, {records.file("keys", block): (block,) for block in records.blocks})
    records.run(client, "Starting", _start, {records.file("lists", 0, block): (block,) for block in records.blocks})
    plan = list(rounds(len(records.blocks)))
    skipped = 0
    for round, steps in enumerate(plan):
        pairs = meetings(len(records.blocks), steps)
        calls = {records.file(round, f"{a}-{b}"): (round, a, b) for a, b in pairs}
        skipped += records.run(client, f"Searching, round {round + 1} of {len(plan)}", _search_pair, calls)
        parts: list[list[str]] = [[] for _ in records.blocks]
        for a, b in pairs:
            for block in {a, b}:
                parts[block].append(f"{a}-{b}")
        merge_round(client, records, round, FINAL if steps == plan[-1] else round + 1, parts)
    if skipped:
        log.info("Resuming: %d tasks were already done.", skipped)


def merge_round(client: Client, records: Records, round: object, next_round: object, parts: list[list[str]]) -> None:
    calls = {records.file("lists", next_round, b): (round, next_round, b, own) for b, own in enumerate(parts)}
    records.run(client, "Merging", _merge, calls)


def first_cutoffs(records: Records, block: int, vectors: np.ndarray, chosen: np.ndarray | slice) -> np.ndarray:
    """For the chosen records of a block, scores that enough neighbours surely reach, from a rough look at a few."""
    subject, some = (
        records.file("keys", block).load_arrays()["subject"],
        slice(None, None, -(-len(vectors) // _SAMPLED)),
    )
    own, source = subject[chosen], Embeddings(records.source.samples, records.source.gallery, records.source.metric)
    cutoffs = np.full(len(own), -np.inf)
    for tile in source.between(vectors[chosen], vectors[some]) if len(own) else ():
        (height, width), (scale, offset, squared) = tile.screen.shape, tile.units
        rows = slice(tile.first_probe, tile.first_probe + height)
        if width > PLACES:
            unpaired = own[rows, None] == subject[some][tile.first_tester : tile.first_tester + width]
            tile.screen[unpaired | np.isnan(tile.screen)] = -np.inf
            low = (np.partition(tile.screen, -PLACES)[:, -PLACES] - 2 * tile.error) / scale
            cutoffs[rows] = np.maximum(cutoffs[rows], -np.sqrt(np.abs(low)) if squared else low + offset)
    return cutoffs


def side_of(records: Records, round: object, block: int) -> Side:
    cutoff = records.lists(round, block)[0].cutoff
    return Side(records.rows(block), records.file("keys", block).load_arrays()["subject"], Lists.empty(cutoff, PLACES))


def save_found(file: Location, *sides: Side) -> None:
    """As a row for each neighbour, since most records gain none in a task."""
    found = []
    for rows, _, lists in sides:
        filled = lists.neighbour >= 0
        found.append((rows[filled.nonzero()[0]], lists.neighbour[filled], lists.score[filled]))
    file.save_arrays(
        dict(zip(("record", "neighbour", "score"), map(np.concatenate, zip(*found, strict=True)), strict=True))
    )


def _start(records: Records, block: int) -> None:
    cutoffs = first_cutoffs(records, block, records.vectors(records.rows(block)), slice(None))
    records.save_lists(0, block, Lists.empty(cutoffs, PLACES), np.full(len(cutoffs), -np.inf))


def _search_pair(records: Records, round: int, first: int, second: int) -> None:
    down, across = side_of(records, round, first), side_of(records, round, second)
    vectors = records.vectors(down.rows)
    if first != second:
        search_tiles(records.source.between(vectors, records.vectors(across.rows)), down, across)
    else:
        for top in range(0, len(vectors), _BAND):  # Only the upper triangle, a band at a time.
            search_tiles(records.source.between(vectors[top : top + _BAND], vectors[top:]), down, across, top)
    save_found(records.file(round, f"{first}-{second}"), down, across)


def _merge(records: Records, round: object, next_round: object, block: int, parts: list[str]) -> None:
    lists, floor = records.lists(round, block)
    for part in parts:
        found = records.file(round, part).load_arrays()
        own = found["record"] // records.block == block
        insert(lists, found["record"][own] % records.block, found["neighbour"][own], found["score"][own])
    records.save_lists(next_round, block, lists, np.maximum(floor, lists.score[:, -1]))
