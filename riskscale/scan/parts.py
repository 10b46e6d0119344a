"""One task of the scan, and the merging of what the tasks leave.

A task scans a block of probes against a run of testers, and saves its tally as a *part*. The files in the job's folder
are these, and a scan that is resumed skips every task whose part exists:

    rules-BLOCK      what to count for these probes
    fold-hashes      which testers take part in backtests
    best-BLOCK       these probes' best scores so far
    parts/BLOCK-RUN  one task's tally
"""

from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np
from distributed import Client

from riskscale.runtime.pieces import Piece, load, numbers
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.gallery import Gallery, folds
from riskscale.scan.index import Probes, Testers
from riskscale.scan.kernels.tally import BEST, FOLD_BEST, Rules, Tally, merge, merge_best, merge_fold_best
from riskscale.scan.kernels.tiles import tally_tiles
from riskscale.scan.plan import Plan
from riskscale.scan.sources import TileSource
from riskscale.storage.location import Location
from riskscale.summary import FOLDS

FAN_IN = 64  # The most files that one task merges.


@dataclass(frozen=True)
class Job:
    """What every task is given: the source, the folder of loaded probes, and the folder of this scan's files."""

    source: TileSource
    probes: Location
    folder: Location

    @property
    def parts(self) -> Location:
        return self.folder / "parts"


def probes_file(folder: Location, block: slice) -> Location:
    return folder / f"{block.start}-{block.stop}"


def scan_calls(job: Job, plan: Plan, gallery: Gallery) -> list[tuple[Job, int, slice, int, Piece, int, int]]:
    """The arguments of every ``scan_part``. Each block's first run comes early, so later ones know its best scores."""
    return [
        (job, block, probes, run, gallery.holding(first, stop), first, stop)
        for run, (first, stop) in enumerate(plan.runs)
        for block, probes in enumerate(plan.blocks)
    ]


def scan_part(job: Job, block: int, rows: slice, run: int, holding: Piece, first_tester: int, stop: int) -> None:
    if (part := job.parts / f"{block}-{run}").stamp():  # Dask repeats a finished task if its worker dies.
        return
    of_probes = probes_file(job.probes, rows).load_arrays()
    testers, fold, place = _run(job, holding, first_tester, stop)
    loaded, probes = of_probes.pop("loaded"), Probes(**of_probes)
    saved, best_file = (job.folder / f"rules-{block}").load_arrays(), job.folder / f"best-{block}"
    best = _best_so_far(best_file, saved["panel_row"])
    saved["floor"] = np.nextafter(best["scores"][..., -1], -np.inf)
    saved["fold_floor"] = np.nextafter(best["fold_best"][..., -1], -np.inf)
    rules = Rules._make(saved[name] if saved[name].ndim else saved[name].item() for name in Rules._fields)
    tiles = job.source.tiles(probes, loaded, testers)
    tally = tally_tiles(tiles, rules, probes.mate, fold, place, rows.start, first_tester)
    part.save_arrays(tally._asdict())
    # New best scores grow rare as the scan goes on, so only some of the later runs add theirs.
    if run % (1 + run // 16) == 0 and run not in (best := _best_so_far(best_file, rules.panel_row))["runs"]:
        merge_best(best["scores"], np.empty_like(tally.best_tester), tally.best_score, tally.best_tester)
        merge_fold_best(best["fold_best"].reshape(-1), tally.fold_best.reshape(-1))
        best_file.save_arrays(best | {"runs": np.append(best["runs"], run)})


def _run(job: Job, holding: Piece, first: int, stop: int) -> tuple[Testers, np.ndarray, np.ndarray]:
    """These testers, with the fold and the place of each."""
    table = load(holding)
    testers = Testers.of(table := table[slice(*np.searchsorted(numbers(table, "tester"), [first, stop]).tolist())])
    hashes, place = (numbers(table, name)[testers.starts[:-1]] for name in ("hash", "place"))
    return testers, folds(hashes, (job.folder / "fold-hashes").load_arrays()["hashes"]), place


def _best_so_far(file: Location, panel_row: np.ndarray) -> dict[str, np.ndarray]:
    """A block's best scores in some finished runs. A task need not score exactly any pair that is clearly below them.

    They only save work, so it does no harm if two tasks write the file at once and one update is lost.
    """
    if file.stamp():
        return file.load_arrays()
    fold_best = np.full(((panel_row >= 0).sum(), FOLDS, FOLD_BEST), -np.inf, np.float32)
    return {"runs": np.empty(0), "scores": np.full((len(panel_row), BEST), -np.inf), "fold_best": fold_best}


def _merged(files: list[Location]) -> Tally:
    return reduce(merge, (Tally(**file.load_arrays()) for file in files))


def _merge_into(files: list[Location], target: Location) -> None:
    target.save_arrays(_merged(files)._asdict())


def merge_levels(job: Job, plan: Plan) -> tuple[list[list[tuple[list[Location], Location]]], list[list[Location]]]:
    """The ``_merge_into`` calls of each level of a tree, and the files of each block that are left at its top."""
    levels: list[list[tuple[list[Location], Location]]] = []
    files = [[job.parts / f"{block}-{run}" for run in range(len(plan.runs))] for block in range(len(plan.blocks))]
    while len(files[0]) > FAN_IN:
        level, starts = len(levels), range(0, len(files[0]), FAN_IN)
        targets = [[job.folder / f"merged-{level}-{block}-{at}" for at in starts] for block in range(len(files))]
        groups = [own[at : at + FAN_IN] for own in files for at in starts]
        levels.append(list(zip(groups, chain.from_iterable(targets), strict=True)))
        files = targets
    return levels, files


def collect(client: Client, job: Job, plan: Plan, in_panel: np.ndarray) -> Tally:
    """Merge the parts into one tally. Blocks are copied in as they arrive, so the client never holds two copies."""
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
