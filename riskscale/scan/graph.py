"""The scan as Dask tasks: find the mated scores, scan blocks of probes against runs of testers, and merge.

Tasks exchange data through a scratch folder, never through the graph, and each one can safely run twice.
"""

from dataclasses import dataclass, replace
from functools import reduce

import dask
import numpy as np
from distributed import Client

from riskscale.cluster import run_all, run_tasks
from riskscale.data.location import Location
from riskscale.data.schema import Input
from riskscale.errors import InputError
from riskscale.scan.binning import choose_binning, pilot_positions, pilot_scores
from riskscale.scan.candidates import summarise_lists
from riskscale.scan.embeddings import Embeddings
from riskscale.scan.index import Index, Probes, Testers
from riskscale.scan.kernel import Rules, Tally
from riskscale.scan.regroup import regroup
from riskscale.scan.settings import ScanSettings
from riskscale.scan.stored_scores import StoredScores, oriented
from riskscale.scan.summary import ScanSummary, summarise
from riskscale.scan.tally import BEST, merge, merge_best, tally_tiles
from riskscale.scan.tiles import TileSource
from riskscale.scan.vectors import METRICS


@dataclass(frozen=True)
class Plan:
    """How the comparisons are split into tasks. It does not depend on the cluster."""

    blocks: list[slice]  # Of probes.
    runs: list[tuple[int, int]]  # Of testers.


def plan_tasks(source: TileSource, probes: int, testers: Testers) -> Plan:
    # Enough tasks to keep a cluster busy, each long enough to repay its start and short enough to redo.
    work = probes * len(testers.rows) * source.cost
    pairs = dask.config.get("riskscale.task-comparisons", None) or np.clip(work / 16, 2**26, 2**31) / source.cost
    height = max(1, min(probes, source.block_probes, int(pairs) // min(len(testers.rows), source.slab_templates)))
    slabs = max(1, round(pairs / height / source.slab_templates))
    blocks = [slice(top, min(top + height, probes)) for top in range(0, probes, height)]
    return Plan(blocks, testers.cuts(slabs * source.slab_templates))


def tile_source(data: Input, settings: ScanSettings, scratch: Location) -> TileSource:
    main = data.variables[data.main].share(scratch / data.main)
    if settings.metric:
        return Embeddings(main, (main,), METRICS[settings.metric])
    masks = [data.variables[name].share(scratch / name) for name in ["compared"] if name in data.variables]
    return StoredScores((main, *masks), settings.sign)


def scan(client: Client, data: Input, index: Index, settings: ScanSettings, scratch: Location) -> ScanSummary:
    if data.kind == "candidates":
        return summarise_lists(data, index, settings)
    source, testers = regroup(client, tile_source(data, settings, scratch), index.testers, scratch)
    probes = index.probes
    plan = plan_tasks(source, len(probes), testers)

    mated, has_mate = _find_mates(client, source, probes, testers, plan, scratch)
    if data.kind == "owner-tester":
        mated = oriented(data.variables["mated_scores"].whole(), settings.sign).astype(np.float64)
        has_mate[:] = True
    if not has_mate.any():
        raise InputError(
            "No probe has a mate: every pair of one subject is a sample with itself, or is not 'compared'."
        )

    rows, numbers = pilot_positions(len(probes), 64), pilot_positions(len(testers), 128)
    [pilot] = run_all(client, "Sampling", pilot_scores, [(source, probes.take(rows), testers.take(numbers), numbers)])
    thresholds = settings.sign * np.array(settings.thresholds, np.float64)
    binning = choose_binning(mated, pilot, thresholds, len(probes) * len(testers))

    panel, fold = index.panel(~np.isnan(mated), settings.seed), index.folds(settings.seed)
    in_panel = np.isin(np.arange(len(probes)), panel)
    for number, block in enumerate(plan.blocks):
        levels = np.column_stack([mated[block], np.tile(thresholds, (len(mated[block]), 1))])
        panel_row = np.where(in_panel[block], np.cumsum(in_panel[block]) - 1, -1)
        rules = {"levels": levels, "panel_row": panel_row, **vars(binning)}
        (scratch / f"rules-{number}").save_arrays(rules)
    for number, (first, stop) in enumerate(plan.runs):
        (scratch / f"testers-{number}").save_arrays({"fold": fold[first:stop], **vars(testers.span(first, stop))})

    calls = [
        (source, scratch, block_number, block.start, run_number, run[0])
        for block_number, block in enumerate(plan.blocks)
        for run_number, run in enumerate(plan.runs)
    ]
    run_all(client, "Scanning", _scan_part, calls)
    tally = _collect(client, plan, len(panel), in_panel, scratch)
    return summarise(index, settings, mated, has_mate, panel, binning, tally)


def _find_mates(
    client: Client, source: TileSource, probes: Probes, testers: Testers, plan: Plan, scratch: Location
) -> tuple[np.ndarray, np.ndarray]:
    calls = []
    for number, block in enumerate(plan.blocks):
        some = probes.take(block)
        numbers = np.unique(some.mate[some.mate >= 0])
        calls.append((source, some, testers.take(numbers), numbers, scratch / f"probes-{number}"))
    mated, has_mate = zip(*run_all(client, "Finding mates", _prepare_block, calls), strict=True)
    return np.concatenate(mated), np.concatenate(has_mate)


def _prepare_block(
    source: TileSource, probes: Probes, mates: Testers, numbers: np.ndarray, target: Location
) -> tuple[np.ndarray, np.ndarray]:
    loaded = source.load(probes)
    target.save_arrays({"loaded": loaded, **vars(probes)})
    among_mates = np.where(probes.mate >= 0, np.searchsorted(numbers, probes.mate), -1)
    return source.mated(replace(probes, mate=among_mates), loaded, mates)


def _scan_part(
    source: TileSource, scratch: Location, block: int, first_probe: int, run: int, first_tester: int
) -> None:
    of_probes, of_testers = (
        (scratch / f"probes-{block}").load_arrays(),
        (scratch / f"testers-{run}").load_arrays(),
    )
    loaded, fold = of_probes.pop("loaded"), of_testers.pop("fold")
    probes, testers = Probes(**of_probes), Testers(**of_testers)
    saved = (scratch / f"rules-{block}").load_arrays()
    saved["floor"] = np.nextafter(_leaders(scratch / f"leaders-{block}", len(probes))["scores"][:, -1], -np.inf)
    rules = Rules._make(saved[name] if saved[name].ndim else saved[name].item() for name in Rules._fields)
    tiles = source.tiles(probes, loaded, testers)
    tally = tally_tiles(tiles, rules, probes.mate, fold, first_probe, first_tester)
    (scratch / f"part-{block}-{run}").save_arrays(tally._asdict())
    leaders = _leaders(scratch / f"leaders-{block}", len(probes))
    if run not in leaders["runs"]:
        merge_best(leaders["scores"], np.empty_like(tally.best_tester), tally.best_score, tally.best_tester)
        (scratch / f"leaders-{block}").save_arrays(leaders | {"runs": np.append(leaders["runs"], run)})


def _leaders(file: Location, probes: int) -> dict[str, np.ndarray]:
    """The best scores of some finished runs. They only save work, so it does no harm if a race loses one."""
    return file.load_arrays() if file.stamp() else {"runs": np.empty(0), "scores": np.full((probes, BEST), -np.inf)}


def _merge_parts(scratch: Location, block: int, runs: int) -> Tally:
    return reduce(merge, (Tally(**(scratch / f"part-{block}-{run}").load_arrays()) for run in range(runs)))


def _collect(client: Client, plan: Plan, panel: int, in_panel: np.ndarray, scratch: Location) -> Tally:
    """Lay the blocks' tallies end to end as they arrive, so that the client never holds two copies."""
    whole: dict[str, np.ndarray] = {}
    calls = [(scratch, block, len(plan.runs)) for block in range(len(plan.blocks))]
    for number, tally in run_tasks(client, "Merging", _merge_parts, calls):
        block = plan.blocks[number]
        for name, values in tally._asdict().items():
            if name == "histogram":
                whole[name] = whole.get(name, 0) + values
                continue
            by_panel = name.startswith("fold_")
            if name not in whole:
                whole[name] = np.empty((panel if by_panel else len(in_panel), *values.shape[1:]), values.dtype)
            first = in_panel[: block.start].sum() if by_panel else block.start
            whole[name][first : first + len(values)] = values
    return Tally(**whole)
