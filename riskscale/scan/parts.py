"""The tasks that scan a block of probes against a run of testers, and those that merge what they leave."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from distributed import Client

from riskscale.runtime.location import Location
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels.tally import (
    BEST,
    FOLD_BEST,
    Rules,
    Tally,
    empty_tally,
    hide_mates,
    merge,
    merge_best,
    merge_fold_best,
    record,
    sift,
)
from riskscale.scan.plan import Plan
from riskscale.scan.sources import Tile, TileSource
from riskscale.summary import FOLDS

FAN_IN = 64


@dataclass(frozen=True)
class Job:
    source: TileSource
    probes: Location
    folder: Location

    @property
    def parts(self) -> Location:
        return self.folder / "parts"


def probes_file(folder: Location, block: slice) -> Location:
    return folder / f"{block.start}-{block.stop}"


def scan_calls(job: Job, plan: Plan) -> list[tuple[Job, int, slice, int, int]]:
    """Run by run, so that a block's early results are there to spare its later tasks some work."""
    return [
        (job, block, probes, run, first_tester)
        for run, (first_tester, _) in enumerate(plan.runs)
        for block, probes in enumerate(plan.blocks)
    ]


def scan_part(job: Job, block: int, rows: slice, run: int, first_tester: int) -> None:
    if (part := job.parts / f"{block}-{run}").stamp():  # Dask repeats a finished task if its worker dies.
        return
    of_probes, of_testers = probes_file(job.probes, rows).load_arrays(), (job.folder / f"testers-{run}").load_arrays()
    loaded, fold, place = of_probes.pop("loaded"), of_testers.pop("fold"), of_testers.pop("place")
    probes, testers, board = Probes(**of_probes), Testers(**of_testers), job.folder / f"leaders-{block}"
    saved = (job.folder / f"rules-{block}").load_arrays()
    leaders = _leaders(board, saved["panel_row"])
    for floor, best in (("floor", leaders["scores"]), ("fold_floor", leaders["fold_best"])):
        saved[floor] = np.nextafter(best[..., -1], -np.inf)
    rules = Rules._make(saved[name] if saved[name].ndim else saved[name].item() for name in Rules._fields)
    tiles = job.source.tiles(probes, loaded, testers)
    tally = tally_tiles(tiles, rules, probes.mate, fold, place, rows.start, first_tester)
    part.save_arrays(tally._asdict())
    # New leaders grow rare as the scan goes on, so only some of the later runs report theirs.
    if run % (1 + run // 16) == 0 and run not in (leaders := _leaders(board, rules.panel_row))["runs"]:
        merge_best(leaders["scores"], np.empty_like(tally.best_tester), tally.best_score, tally.best_tester)
        merge_fold_best(leaders["fold_best"].reshape(-1), tally.fold_best.reshape(-1))
        board.save_arrays(leaders | {"runs": np.append(leaders["runs"], run)})


def _leaders(file: Location, panel_row: np.ndarray) -> dict[str, np.ndarray]:
    """The best scores of some finished runs. They only save work, so it does no harm if a race loses one."""
    if file.stamp():
        return file.load_arrays()
    fold_best = np.full(((panel_row >= 0).sum(), FOLDS, FOLD_BEST), -np.inf, np.float32)
    return {"runs": np.empty(0), "scores": np.full((len(panel_row), BEST), -np.inf), "fold_best": fold_best}


def _merged(files: list[Location]) -> Tally:
    return reduce(merge, (Tally(**file.load_arrays()) for file in files))


def _merge_into(files: list[Location], target: Location) -> None:
    target.save_arrays(_merged(files)._asdict())


def merge_levels(job: Job, plan: Plan) -> tuple[list[list[tuple[list[Location], Location]]], list[list[Location]]]:
    """A tree of merges, level by level, and the few files of each block that are left at its top."""
    levels: list[list[tuple[list[Location], Location]]] = []
    files = [[job.parts / f"{block}-{run}" for run in range(len(plan.runs))] for block in range(len(plan.blocks))]
    while len(files[0]) > FAN_IN:
        calls = [
            [
                (own[at : at + FAN_IN], job.folder / f"merged-{len(levels)}-{block}-{at}")
                for at in range(0, len(own), FAN_IN)
            ]
            for block, own in enumerate(files)
        ]
        levels.append([call for own in calls for call in own])
        files = [[target for _, target in own] for own in calls]
    return levels, files


def collect(client: Client, job: Job, plan: Plan, in_panel: np.ndarray) -> Tally:
    """Lay the blocks' tallies end to end as they arrive, so that the client never holds two copies."""
    levels, files = merge_levels(job, plan)
    for calls in levels:
        run_all(client, "Merging", _merge_into, calls)
    whole: dict[str, np.ndarray] = {}
    for number, tally in run_tasks(client, "Merging", _merged, [(own,) for own in files]):
        block = plan.blocks[number]
        for name, values in tally._asdict().items():
            if name == "histogram":
                whole[name] = whole.get(name, 0) + values
                continue
            by_panel = name.startswith("fold_")
            if name not in whole:
                whole[name] = np.empty((in_panel.sum() if by_panel else len(in_panel), *values.shape[1:]), values.dtype)
            first = in_panel[: block.start].sum() if by_panel else block.start
            whole[name][first : first + len(values)] = values
    return Tally(**whole)


def tally_tiles(
    tiles: Iterable[Tile],
    rules: Rules,
    mate: np.ndarray,
    fold: np.ndarray,
    place: np.ndarray,
    first_probe: int,
    first_tester: int,
) -> Tally:
    """Scan a block of probes against a run of testers. The last two arguments place them in the whole audit."""
    tally, pairs = empty_tally(rules), np.empty((2, 0), np.int64)
    for tile in tiles:
        top, left = tile.first_probe, first_tester + tile.first_tester
        hide_mates(tile.screen, mate[top:], left)
        phase, own = first_probe + top + left, slice(tile.first_tester, tile.first_tester + tile.screen.shape[1])
        if pairs.shape[1] < tile.screen.size:
            pairs = np.empty((2, tile.screen.size), np.int64)
        found = sift(tile.screen, tile.slack, tile.units, top, phase, fold[own], place[own], rules, tally, pairs)
        rows, columns = pairs[0, :found], pairs[1, :found]
        record(rows, columns, tile.exact(rows, columns), top, phase, fold[own], place[own], rules, tally)
    return tally
