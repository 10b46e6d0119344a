"""Search a stretch of the gallery with a few samples, for their best scores alone. It counts nothing."""

import hashlib
from typing import NamedTuple

import numpy as np
from distributed import Client

from riskscale.runtime.checkpoint import Parts, Step
from riskscale.runtime.pieces import Piece
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.gallery import Gallery, templates_between
from riskscale.scan.index import NO_MATE, Probes, Testers
from riskscale.scan.kernels.cohort import NEAREST, best_of_rows
from riskscale.scan.plan import plan_tasks
from riskscale.scan.regroup import regroup_gallery
from riskscale.scan.samples import NOT_A_TEMPLATE
from riskscale.scan.sources.features import Features
from riskscale.storage.location import Location
from riskscale.summary import NO_TESTER


class Nearest(NamedTuple):
    """A row for each sample, the best first. An empty place has the score -inf."""

    score: np.ndarray
    tester: np.ndarray


def nearest_testers(
    client: Client, source: Features, gallery: Gallery, rows: np.ndarray, among: range, scratch: Location, stage: str
) -> Nearest:
    """For each of these rows of the samples, the ten best of the testers ``among``. A template meets itself too."""
    regrouped, gallery = regroup_gallery(client, source, gallery, scratch)
    rising_rows, position = np.unique(rows, return_inverse=True)
    plan = plan_tasks(regrouped, len(rising_rows), gallery)
    runs = [range(max(first, among.start), min(stop, among.stop)) for first, stop in plan.runs]
    name = hashlib.sha256(rising_rows.tobytes() + repr((plan.blocks, runs)).encode()).hexdigest()[:16]
    parts = Parts(scratch / f"nearest-{name}")
    gallery = gallery.saved(parts.folder / "gallery")

    blocks = {block.start: Step(parts.folder / f"block-{block.start}") for block in plan.blocks}
    run_all(client, stage, _load, [(source, rising_rows[block], blocks[block.start]) for block in plan.blocks])
    tasks = [(block, run) for run in runs if run for block in plan.blocks]
    calls = [
        (regrouped, blocks[block.start], gallery.holding(run.start, run.stop), run, parts.step(block.start, run.start))
        for block, run in tasks
    ]
    score = np.full((len(rising_rows), NEAREST), -np.inf)
    tester = np.full(score.shape, NO_TESTER)
    for task, found in run_tasks(client, stage, _search_run, calls):
        block, _ = tasks[task]
        score[block], tester[block] = _best_of_both(Nearest(score[block], tester[block]), found)
    return Nearest(score[position], tester[position])


def _load(source: Features, rows: np.ndarray, block: Step) -> None:
    block.save({"rows": rows, "loaded": source.vectors(source.samples, rows)})


def _search_run(source: Features, block: Step, piece: Piece, run: range, part: Step) -> Nearest:
    """One task. A search that is resumed finds its answer saved."""
    if not part.is_done:
        saved = block.load()
        count = len(saved["rows"])
        probes = Probes(rows=saved["rows"], sample=np.full(count, NOT_A_TEMPLATE), mate=np.full(count, NO_MATE))
        testers = Testers.of(templates_between(piece, run.start, run.stop))
        score, place_in_run = best_of_rows(source.tiles(probes, saved["loaded"], testers), count)
        tester = np.where(place_in_run == NO_TESTER, NO_TESTER, run.start + place_in_run)
        part.save(Nearest(score, tester)._asdict())
    return Nearest(**part.load())


def _best_of_both(one: Nearest, other: Nearest) -> Nearest:
    """A tie goes to the lesser tester, so that the order in which tasks finish does not matter."""
    score = np.hstack([one.score, other.score])
    tester = np.hstack([one.tester, other.tester])
    best_first = np.lexsort((tester, -score))[:, :NEAREST]
    return Nearest(np.take_along_axis(score, best_first, axis=1), np.take_along_axis(tester, best_first, axis=1))
