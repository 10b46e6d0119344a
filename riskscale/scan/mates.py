"""The first batch of a scan: each probe's mated score, against which its other scores are counted."""

import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from distributed import Client

from riskscale.runtime.checkpoint import Step
from riskscale.runtime.tasks import run_all
from riskscale.scan.binning import non_match_scores
from riskscale.scan.index import NO_MATE, PILOT_PROBES, PILOT_TESTERS, Index, Probes, Testers, pilot_positions
from riskscale.scan.parts import loaded_probes
from riskscale.scan.plan import Plan
from riskscale.scan.sources import TileSource
from riskscale.storage.location import Location


class Mates(NamedTuple):
    """An entry for each probe."""

    score: np.ndarray  # Its best against its own subject, or NaN.
    was_compared: np.ndarray  # Whether it met any other sample of its own subject.
    square_norm: np.ndarray  # The squared length of its vector.


def find_mates(
    client: Client, source: TileSource, index: Index, plan: Plan, probes_folder: Location
) -> tuple[Mates, np.ndarray]:
    """Also returns the pilot's scores, and saves each block of probes. One batch keeps every worker busy."""
    calls = [(non_match_scores, source, *_pilot(index))]
    numbered = index.numbered_probes()
    all_searching, all_mates = index.kept_apart()
    block_calls = []
    for rows in plan.blocks:
        searching, mates = _with_own_mates(all_searching.take(rows), all_mates)
        saved = loaded_probes(probes_folder, rows)
        block_calls.append((_find_in_block, source, numbered.take(rows), searching, mates, saved))
    pilot, *blocks = run_all(client, "Finding mates", operator.call, [*calls, *block_calls])
    joined = Mates(*(np.concatenate(column) for column in zip(*blocks, strict=True)))
    return joined, pilot


def _pilot(index: Index) -> tuple[Probes, Testers, np.ndarray]:
    """A few probes and a few testers, evenly spread, and those testers' positions in the index."""
    probe_rows = pilot_positions(len(index.probes), PILOT_PROBES)
    tester_numbers = pilot_positions(len(index.gallery), PILOT_TESTERS)
    positions = np.searchsorted(index.numbers, tester_numbers)
    return index.probes.take(probe_rows), index.testers.take(positions), positions


def _with_own_mates(probes: Probes, testers: Testers) -> tuple[Probes, Testers]:
    """Keep only the testers that are these probes' mates, and make each ``mate`` a position among those."""
    kept = np.unique(probes.mate[probes.is_mated])
    new_positions = np.where(probes.is_mated, np.searchsorted(kept, probes.mate), NO_MATE)
    return replace(probes, mate=new_positions), testers.take(kept)


def _find_in_block(source: TileSource, probes: Probes, searching: Probes, mates: Testers, saved: Step) -> Mates:
    """Load a block's probes and save them for the scan. ``searching`` is the same probes, as ``mates`` see them."""
    loaded = source.load(probes)
    saved.save({"loaded": loaded, **vars(probes)})
    score, was_compared = source.mated(searching, loaded, mates)
    square_norm = np.einsum("ij,ij->i", loaded, loaded, dtype=np.float64)
    return Mates(score, was_compared, square_norm)
