"""Bring last month's neighbours up to date, by comparing only the new and changed records with every other.

A record is unchanged if its vector, subject and id are. It keeps its list, less the records that have gone. Its list
had spare places, so it is nearly always still long enough. If not, the record is searched again, like a new one.
"""

import logging
from itertools import product

import numpy as np
from distributed import Client

from riskscale.inputs import ids
from riskscale.neighbours.records import NEIGHBOURS, PLACES, Records, gathered, write_keys
from riskscale.neighbours.search import FINAL, first_cutoffs, merge_round, save_found, side_of
from riskscale.runtime.tasks import run_all
from riskscale.scan.kernels.neighbours import Lists, Side, insert, search_tiles
from riskscale.storage.arrays import StoredArray, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, open_store
from riskscale.summary import ScanSettings

log = logging.getLogger("riskscale")
ROLE, NEIGHBOUR_STORE, SPARE_STORE = "neighbours", "neighbours.zarr", "spares.zarr"
_ROUND = "update"


def update(client: Client, records: Records, old: Location, sign: int) -> bool:
    """Returns False, having searched nothing, if a whole search would be less work."""
    arrays = {**open_store(old / NEIGHBOUR_STORE).arrays, **open_store(old / SPARE_STORE).arrays}
    records.run(client, "Reading", write_keys, {records.file("keys", block): (block,) for block in records.blocks})
    records.run(client, "Matching", _match, {records.file("match"): (arrays["key"],)})
    counts = run_all(client, "Updating", _carry_over, [(records, block, arrays, sign) for block in records.blocks])
    log.info("%s of %s records are new or changed, or have lost neighbours.", f"{sum(counts):,}", f"{len(records):,}")
    if sum(counts) > len(records) / 2:  # Each of them meets every record, where a whole search scores a pair once.
        return False
    # Gather the fresh records of several blocks, to make products of a good size.
    number = np.cumsum(counts) // records.block
    groups = [np.flatnonzero((number == each) & (np.array(counts) > 0)).tolist() for each in np.unique(number)]
    groups = [group for group in groups if group]
    pairs = list(product(range(len(groups)), records.blocks))
    calls = {records.file(_ROUND, f"{group}-{block}"): (groups[group], group, block) for group, block in pairs}
    records.run(client, "Searching", _search_fresh, calls)
    parts = [[f"{group}-{b}" for group, b in pairs if b == block or block in groups[group]] for block in records.blocks]
    merge_round(client, records, _ROUND, FINAL, parts)
    return True


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Make equal keys differ, so that the second copy of a record matches the second copy of last month."""
    order = np.argsort(keys, kind="stable")
    turn = np.empty(len(keys), np.uint64)
    turn[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ids.mix(keys + turn)


def _match(records: Records, old_keys: StoredArray) -> None:
    then, now = _numbered(old_keys.whole()), _numbered(gathered(records, "key"))
    _, old_rows, new_rows = np.intersect1d(then, now, return_indices=True)
    old_row, new_row = np.full(len(now), -1, np.int32), np.full(len(then) + 1, -1, np.int32)
    old_row[new_rows], new_row[old_rows] = old_rows, new_rows
    records.file("match").save_arrays({"old_row": old_row, "new_row": new_row})


def _carry_over(records: Records, block: int, old: dict[str, StoredArray], sign: int) -> int:
    """Start a block's lists from the old ones. Returns how many of its records are fresh, and must meet every other."""
    rows, match, keys = (
        records.rows(block),
        records.file("match").load_arrays(),
        records.file("keys", block).load_arrays(),
    )
    known = np.flatnonzero(match["old_row"][rows] >= 0)
    known = known[np.argsort(match["old_row"][rows[known]])]
    floor, fresh = np.full(len(rows), -np.inf), np.ones(len(rows), bool)
    lists = Lists.empty(floor, PLACES)
    if len(known):
        was = {name: array.read(match["old_row"][rows[known]]) for name, array in old.items() if name != "key"}
        neighbour = match["new_row"][np.hstack([was["neighbour"], was["spare_neighbour"]])]
        score = sign * np.hstack([was["score"], was["spare_score"]])
        # A record that ties with the last of a list may have been left off it, so only higher scores are certain.
        certain = (neighbour >= 0) & (score > was["floor"][:, None])
        enough = (certain.sum(axis=1) >= NEIGHBOURS) | (was["floor"] == -np.inf)
        fresh[known], floor[known[enough]] = ~enough, was["floor"][enough]
        certain &= enough[:, None]
        insert(lists, known[certain.nonzero()[0]].astype(np.int32), neighbour[certain], score[certain])
    np.maximum(lists.cutoff, floor, out=lists.cutoff)
    if fresh.any():
        vectors = records.vectors(rows)
        lists.cutoff[fresh] = first_cutoffs(records, block, vectors, fresh)
        own = {"rows": rows, "subject": keys["subject"], "cutoff": lists.cutoff, "vectors": vectors}
        records.file("fresh", block).save_arrays({name: values[fresh] for name, values in own.items()})
    records.save_lists(_ROUND, block, lists, floor)
    return int(fresh.sum())


def _search_fresh(records: Records, blocks: list[int], group: int, block: int) -> None:
    saved = [records.file("fresh", each).load_arrays() for each in blocks]
    fresh = {name: np.concatenate([each[name] for each in saved]) for name in saved[0]}
    down = Side(fresh["rows"], fresh["subject"], Lists.empty(fresh["cutoff"], PLACES))
    across = side_of(records, _ROUND, block)
    search_tiles(records.source.between(fresh["vectors"], records.vectors(across.rows)), down, across)
    save_found(records.file(_ROUND, f"{group}-{block}"), down, across)


def write_stores(client: Client, records: Records, folder: Location, settings: ScanSettings) -> None:
    """``neighbours.zarr`` is the same however it was found. The spare places, for the next update, need not be."""
    about = {"metric": settings.metric, "higher_is_better": settings.higher_is_better}
    writers = StoreWriter(folder / NEIGHBOUR_STORE, ROLE, about), StoreWriter(folder / SPARE_STORE, ROLE, about)
    arrays, rows = {}, (len(records), records.block)
    for writer, prefix, places in zip(writers, ("", "spare_"), (NEIGHBOURS, PLACES - NEIGHBOURS), strict=True):
        for name, dtype in ((f"{prefix}neighbour", "i4"), (f"{prefix}score", "f8")):
            arrays[name] = writer.create(name, ("record", "rank"), (rows[0], places), dtype, (rows[1], places))
    for name, dtype in (("floor", "f8"), ("key", "u8")):
        arrays[name] = writers[1].create(name, ("record",), rows[:1], dtype, rows[1:])
    run_all(client, "Writing", _write_block, [(records, block, arrays, settings.sign) for block in records.blocks])
    for writer in writers:
        writer.finish()


def _write_block(records: Records, block: int, arrays: dict[str, StoredArray], sign: int) -> None:
    lists, floor = records.lists(FINAL, block)
    values = {"floor": floor, "key": records.file("keys", block).load_arrays()["key"]}
    for name, held in (
        ("neighbour", lists.neighbour),
        ("score", np.where(lists.neighbour >= 0, sign * lists.score, np.nan)),
    ):
        values[name], values[f"spare_{name}"] = np.hsplit(held, [NEIGHBOURS])
    for name, array in arrays.items():
        write_region(array, (block * records.block, 0)[: len(array.shape)], values[name])
