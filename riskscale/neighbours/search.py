"""Find every record's best neighbours, scoring each pair of records once.

A task multiplies two blocks of records, and notes the scores that may be among the best of either. The tasks run in
rounds: each block meets itself, then the next two blocks, then the next eight, and so on. After a round, each block's
lists are merged. Their last scores are the cutoffs of the next round, so few of its pairs need an exact score.
"""

import logging
import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from distributed import Client

from riskscale.neighbours.records import PLACES, Floor, Records, RoundName, hash_records
from riskscale.runtime.checkpoint import Step
from riskscale.scan.kernels.neighbours import NO_NEIGHBOUR, Lists, Side, insert, search_tiles
from riskscale.scan.kernels.tally import Units

log = logging.getLogger("riskscale")
FINAL = "final"  # The name of the last round.
_BAND = 2048  # Records. A block meets itself a band at a time, which spares most of the lower triangle.
_SAMPLED = 1024  # Records of a block, from which its first cutoffs are worked out.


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


def meetings(blocks: int, offsets: range) -> list[tuple[int, int]]:
    """Each block, and those that are these offsets ahead of it in a circle. Opposite blocks meet from one side only."""
    pairs = []
    for offset, block in product(offsets, range(blocks)):
        is_opposite = 2 * offset == blocks
        if not is_opposite or block < offset:
            pairs.append((block, (block + offset) % blocks))
    return pairs


def search_all(client: Client, records: Records) -> None:
    hash_records(client, records)
    first_lists = {records.step("lists", 0, block): (block,) for block in records.blocks}
    records.run(client, "Starting", _start, first_lists)
    plan = list(rounds(len(records.blocks)))
    skipped = 0
    for round, offsets in enumerate(plan):
        calls = {}
        tasks_of_block: list[list[Step]] = [[] for _ in records.blocks]
        for first, second in meetings(len(records.blocks), offsets):
            task = records.step(round, first, second)
            calls[task] = (round, first, second)
            for block in {first, second}:
                tasks_of_block[block].append(task)
        skipped += records.run(client, f"Searching, round {round + 1} of {len(plan)}", _search_pair, calls)
        next_round = FINAL if round == len(plan) - 1 else round + 1
        merge_round(client, records, round, next_round, tasks_of_block)
    if skipped:
        log.info("Resuming: %d tasks were already done.", skipped)


def merge_round(
    client: Client, records: Records, round: RoundName, next_round: RoundName, tasks_of_block: list[list[Step]]
) -> None:
    """Make each block's lists for the next round, from its lists so far and what this round's tasks found for it."""
    calls = {
        records.step("lists", next_round, block): (round, next_round, block, tasks)
        for block, tasks in enumerate(tasks_of_block)
    }
    records.run(client, "Merging", _merge, calls)


def first_cutoffs(records: Records, block: int, vectors: np.ndarray, chosen: np.ndarray | slice) -> np.ndarray:
    """For the chosen records of a block, scores that enough neighbours surely reach, from a rough look at a few."""
    subjects = records.keys(block)["subject"]
    chosen_subjects = subjects[chosen]
    cutoffs = np.full(len(chosen_subjects), -np.inf)
    if not len(cutoffs):
        return cutoffs
    sampled = slice(None, None, math.ceil(len(vectors) / _SAMPLED))
    for tile in records.source.arrays_between(vectors[chosen], vectors[sampled]):
        assert isinstance(tile.screen, np.ndarray)
        height, width = tile.screen.shape
        if width <= PLACES:
            continue
        rows = slice(tile.first_probe, tile.first_probe + height)
        columns = slice(tile.first_tester, tile.first_tester + width)
        is_same_subject = chosen_subjects[rows, None] == subjects[sampled][columns]
        tile.screen[is_same_subject | np.isnan(tile.screen)] = -np.inf
        last_of_best = np.partition(tile.screen, -PLACES)[:, -PLACES]
        surely_reached = _to_scores(last_of_best - 2 * tile.error, tile.units)
        cutoffs[rows] = np.maximum(cutoffs[rows], surely_reached)
    return cutoffs


def _to_scores(values: np.ndarray, units: Units) -> np.ndarray:
    """From a tile's values. Squared ones are those of negated distances, and so give a negative root."""
    unscaled = values / units.scale
    if units.squared:
        return -np.sqrt(np.abs(unscaled))
    return unscaled + units.offset


def side_of(records: Records, round: RoundName, block: int) -> Side:
    """A block, ready for a task of this round: with empty lists, and the cutoffs that it has reached so far."""
    lists_so_far, _ = records.lists(round, block)
    subjects = records.keys(block)["subject"]
    return Side(records.rows(block), subjects, Lists.empty(lists_so_far.cutoff, PLACES))


def _side_to_beat(records: Records, round: int, block: int) -> Side:
    """The same, for a task that meets none of the neighbours so far. So their scores can help to raise the cutoffs.

    They hold places without a neighbour, which are not saved. They are a little lower, so that a tie still gets in.
    """
    lists_so_far, _ = records.lists(round, block)
    lists = lists_so_far._replace(
        score=np.nextafter(lists_so_far.score, -np.inf), neighbour=np.full_like(lists_so_far.neighbour, NO_NEIGHBOUR)
    )
    return Side(records.rows(block), records.keys(block)["subject"], lists)


def save_found(task: Step, *sides: Side) -> None:
    """As a row for each neighbour, since most records gain none in a task."""
    record_rows = []
    neighbours = []
    scores = []
    for side in sides:
        filled = np.flatnonzero(side.lists.neighbour != NO_NEIGHBOUR)
        record_rows.append(side.rows[filled // PLACES])
        neighbours.append(side.lists.neighbour.take(filled))
        scores.append(side.lists.score.take(filled))
    task.save(
        {
            "record": np.concatenate(record_rows),
            "neighbour": np.concatenate(neighbours),
            "score": np.concatenate(scores),
        },
        compress=False,  # Scores hardly shrink.
    )


def _start(records: Records, block: int) -> None:
    """Save a block's lists for the first round: empty, but with cutoffs."""
    vectors = records.vectors(records.rows(block))
    cutoffs = first_cutoffs(records, block, vectors, chosen=slice(None))
    records.save_lists(0, block, Lists.empty(cutoffs, PLACES), Floor.none(len(cutoffs)))


def _search_pair(records: Records, round: int, first: int, second: int) -> None:
    """One task, which scores two blocks against each other, or one against itself."""
    task = records.step(round, first, second)
    down = _side_to_beat(records, round, first)
    vectors = records.vectors(down.rows)
    if first != second:
        across = _side_to_beat(records, round, second)
        tiles = records.source.between(vectors, records.vectors(across.rows))
        search_tiles(tiles, down, across)
        save_found(task, down, across)
    else:
        for top in range(0, len(vectors), _BAND):  # Only the upper triangle, a band at a time.
            tiles = records.source.between(vectors[top : top + _BAND], vectors[top:])
            search_tiles(tiles, down, down, top)
        save_found(task, down)


def _merge(records: Records, round: RoundName, next_round: RoundName, block: int, tasks: list[Step]) -> None:
    lists, floor = records.lists(round, block)
    for task in tasks:
        pairs = task.load()
        block_of_record, row_in_block = np.divmod(pairs["record"], records.block)
        is_own = block_of_record == block
        insert(lists, row_in_block[is_own], pairs["neighbour"][is_own], pairs["score"][is_own])
    records.save_lists(next_round, block, lists, floor.raised_to_last_of(lists))
