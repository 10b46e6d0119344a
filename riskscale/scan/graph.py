"""The whole scan, as the client runs it: from an input and its index to a ``ScanSummary``.

There are three batches of Dask tasks. The first finds each probe's mated score, since the others are counted against
it. The second scans blocks of probes against runs of testers, and the third merges the results.

Tasks exchange data through a scratch folder, never through the Dask graph, and each one can safely run twice. The files
that they leave there are the checkpoint from which a stopped scan resumes.
"""

import hashlib
import logging
import math
import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from riskscale.errors import InputError, Notice
from riskscale.inputs.schema import Input
from riskscale.runtime.scratch import once
from riskscale.runtime.tasks import run_all
from riskscale.scan.binning import Binning, choose_binning, ladder_counts, pilot_scores
from riskscale.scan.index import PILOT_PROBES, PILOT_TESTERS, Index, Probes, Testers, pilot_positions
from riskscale.scan.kernels.tally import Tally
from riskscale.scan.labels import crowded_labels, junk_labels, median_score, near_mates, pairs_within, similar_ids
from riskscale.scan.normalise import normalised
from riskscale.scan.numbering import separate_numbering
from riskscale.scan.parts import Job, collect, probes_file, scan_calls, scan_part
from riskscale.scan.plan import Plan, plan_tasks, regroup_gallery, scanned_variables, tile_source
from riskscale.scan.sources import TileSource
from riskscale.scan.sources.candidates import summarise_lists
from riskscale.scan.sources.embeddings import Embeddings
from riskscale.scan.sources.stored import oriented, score_types
from riskscale.storage.location import Location
from riskscale.summary import ScanSettings, ScanSummary, levels_of

log = logging.getLogger("riskscale")
_LAYOUT = 4  # The version of the parts' format. Parts of another version are not resumed from.


def scan(
    client: Client, data: Input, index: Index, settings: ScanSettings, scratch: Location, cohort: Input | None = None
) -> ScanSummary:
    if data.kind == "candidates":
        unknown = dict.fromkeys(crowded_labels(index), math.nan)
        return summarise_lists(data, _warned(index, unknown, np.zeros(len(index.probes)), np.empty(0)), settings)
    for name in scanned_variables(data):
        once(scratch / f"{name}.done", partial(data.variables[name].share, scratch / name))
    source = tile_source(data, settings, len(index.probes) * len(index.gallery), scratch)
    if cohort and isinstance(source, Embeddings):
        source, notices = normalised(client, source, index, cohort, scratch)
        index = index.with_notices(*notices)
    crowded = crowded_labels(index) if data.kind != "owner-tester" else {}
    pairs = [(source, *pairs_within(index, label, data.kind == "features")) for label in crowded]
    within = dict(zip(crowded, run_all(client, "Checking labels", median_score, pairs), strict=True))
    regrouped, gallery = regroup_gallery(client, source, index.gallery, scratch)
    probes = index.probes
    plan = plan_tasks(regrouped, len(probes), gallery)

    mated, has_mate, square_norm, pilot = _prepare(client, source, index, plan, scratch)
    index = _warned(index, within, mated, pilot)
    if data.kind == "owner-tester":
        mated = oriented(data.variables["mated_scores"].whole(), settings.direction).astype(np.float64)
        has_mate[:] = True
    if not has_mate.any():
        raise InputError(
            "No probe has a mate: every pair of one subject is a sample with itself, or is not 'compared'."
            + " If 'probe_id' and 'gallery_id' are numbered separately, remove them." * ("gallery_id" in data.variables)
        )
    if data.kind == "scores":
        index = index.with_notices(*separate_numbering(client, source, index, mated))

    types = score_types(data)
    thresholds = levels_of(settings, types)
    binning = choose_binning(mated, pilot, thresholds, len(probes) * len(gallery))

    # The job's folder is named after scores that were just read, so parts from a changed input are never reused.
    facts = mated.tobytes() + pilot.tobytes() + repr((plan, _LAYOUT)).encode()
    job = Job(regrouped, scratch / "probes", scratch / hashlib.sha256(facts).hexdigest()[:16])
    panel = index.panel(mated, settings.seed)
    in_panel = np.isin(np.arange(len(probes)), panel)

    for number, block in enumerate(plan.blocks):
        levels = np.column_stack([mated[block], np.tile(thresholds, (len(mated[block]), 1))])
        panel_row = np.where(in_panel[block], np.cumsum(in_panel[block]) - 1, -1)
        rules = {"levels": levels, "panel_row": panel_row, "rung": binning.rung, **vars(binning)}
        (job.folder / f"rules-{number}").save_arrays(rules)
    (job.folder / "fold-hashes").save_arrays({"hashes": gallery.fold_hashes})

    done = job.parts.files()
    calls = scan_calls(job, plan, gallery.saved(job.folder / "gallery"))
    calls = [call for call in calls if f"{call[1]}-{call[3]}" not in done]
    if len(calls) < (total := len(plan.blocks) * len(plan.runs)):
        log.info("Resuming: %d of %d tasks were already done.", total - len(calls), total)
    run_all(client, "Scanning", scan_part, calls)
    summary = _summarise(index, settings, types, mated, has_mate, panel, binning, collect(client, job, plan, in_panel))
    return replace(summary, square_norm=square_norm if settings.metric == "dot" else None)


def _warned(index: Index, within: dict[str, float], mated: np.ndarray, non_matches: np.ndarray) -> Index:
    junk = junk_labels(index, within, mated, non_matches) if within else ()
    return index.with_notices(*junk, *similar_ids(index), *near_mates(index))


def _prepare(client: Client, source: TileSource, index: Index, plan: Plan, scratch: Location) -> tuple[np.ndarray, ...]:
    """What ``_prepare_block`` returns, for all the probes, and the pilot sample. One batch keeps every worker busy."""
    probes, testers, numbered = index.probes, index.testers, index.numbered_probes()
    rows = pilot_positions(len(probes), PILOT_PROBES)
    numbers = np.searchsorted(index.numbers, pilot_positions(len(index.gallery), PILOT_TESTERS))
    calls: list[tuple[Any, ...]] = [(pilot_scores, source, probes.take(rows), testers.take(numbers), numbers)]
    all_searching, all_mates = index.kept_apart()
    for block in plan.blocks:
        some = all_searching.take(block)
        numbers = np.unique(some.mate[some.mate >= 0])
        searching = replace(some, mate=np.where(some.mate >= 0, np.searchsorted(numbers, some.mate), -1))
        mates = all_mates.take(numbers)
        target = probes_file(scratch / "probes", block)
        calls.append((_prepare_block, source, numbered.take(block), searching, mates, target))
    pilot, *blocks = run_all(client, "Finding mates", operator.call, calls)
    return *map(np.concatenate, zip(*blocks, strict=True)), pilot


def _prepare_block(
    source: TileSource, probes: Probes, searching: Probes, mates: Testers, target: Location
) -> tuple[np.ndarray, ...]:
    """Load a block's probes and save them for the scan. ``searching`` is the same probes, as ``mates`` see them.

    Returns their mated scores, which of them have one, and the squared length of each one's vector.
    """
    loaded = source.load(probes)
    target.save_arrays({"loaded": loaded, **vars(probes)})
    return *source.mated(searching, loaded, mates), np.einsum("ij,ij->i", loaded, loaded, dtype=np.float64)


def _summarise(
    index: Index,
    settings: ScanSettings,
    score_types: tuple[str, ...],
    mated: np.ndarray,
    has_mate: np.ndarray,
    panel: np.ndarray,
    binning: Binning,
    tally: Tally,
) -> ScanSummary:
    listed = np.unique(tally.best_tester[tally.best_tester >= 0])
    position = np.where(tally.best_tester >= 0, np.searchsorted(listed, tally.best_tester), -1).astype(np.int32)
    tally.best_score[tally.best_tester < 0] = np.nan
    tally.fold_best[tally.fold_best == -np.inf] = np.nan
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean, square = (tally.sums / tally.testers[:, None]).T
        std = np.sqrt(np.maximum(square - mean**2, 0))

    # Scores at or below the cut were only sampled. Their number is known, so scale those bins up to it.
    sampled = np.arange(tally.histogram.shape[1]) <= 2 * np.searchsorted(binning.edges, binning.cut) + 1
    pooled = tally.histogram.sum(axis=0)
    weight = np.where(sampled, (tally.testers.sum() - pooled[~sampled].sum()) / max(1, pooled[sampled].sum()), 1)
    return ScanSummary(
        settings=settings,
        enrolled=len(index.gallery),
        notices=(*index.notices, *_unmet_mates(index, has_mate)),
        **index.probe_names(),
        has_mate=has_mate,
        mated_score=mated,
        testers=tally.testers,
        missing=len(index.gallery) - (index.probes.mate >= 0) - tally.testers,
        above=tally.above[:, 0],
        tied=tally.tied[:, 0],
        censored=np.zeros(len(mated), bool),
        accepted=(tally.above + tally.tied)[:, 1:],
        mean=mean + binning.centre,
        std=std,
        best_score=tally.best_score,
        best_tester=position,
        tester_id=index.gallery.ids_at(listed),
        edges=binning.edges,
        non_matches=pooled * weight,
        panel_probe=panel,
        fold_testers=tally.fold_testers,
        fold_above=tally.fold_above,
        fold_tied=tally.fold_tied,
        fold_best_score=tally.fold_best.astype(np.float64) + binning.centre,
        fold_non_matches=tally.histogram[:-1] * weight,
        score_types=score_types,
        left_out=index.left_out,
        ladder=binning.ladder,
        ladder_counts=ladder_counts(tally.steps, tally.testers, binning),
    )


def _unmet_mates(index: Index, has_mate: np.ndarray) -> list[Notice]:
    count = int(((index.probes.mate >= 0) & ~has_mate).sum())
    message = (
        f"{count:,} probes of enrolled subjects were compared with no other sample of theirs, and count as non-mated. "
        "If those comparisons failed, give them the score NaN, and they will count as misses."
    )
    return [Notice("mate-not-compared", message)] if count else []
