"""What is decided before a scan: its settings, the source of its tiles, and its tasks.

For example, 100,000 probes against a billion subjects become about 9,000 tasks, each a block of probes against a run of
testers. The plan does not depend on the cluster, so a scan can be resumed with any number of workers.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import dask
import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.inputs.bits import packing_of
from riskscale.inputs.schema import Input
from riskscale.options.audit import METRICS, check_thresholds
from riskscale.scan.gallery import Gallery
from riskscale.scan.kernels import vectors
from riskscale.scan.kernels.codes import MOST_FEATURES
from riskscale.scan.sources import TileSource
from riskscale.scan.sources.binary import BinaryCodes
from riskscale.scan.sources.embeddings import Embeddings, Screening
from riskscale.scan.sources.stored import StoredScores
from riskscale.storage.location import Location
from riskscale.summary import ScanSettings

log = logging.getLogger("riskscale")

# The sizes of tasks, in float32 comparisons of 128 features, of which a core does about 2^28 a second.
_LEAST_TASK = 2**26  # A shorter one would not repay its start.
_USUAL_TASK = 2**31
_LONGEST_TASK = 2**35  # A longer one would cost minutes to redo.
_FEWEST_TASKS = 16  # So that even a small scan uses every core.
_MOST_TASKS = 8192  # Past this number tasks grow, up to the longest, since each costs the scheduler time.
_LEAST_SCREENED = 2**35  # Multiplications. Fewer would not repay compiling the int8 kernels.
_LEAST_SCREENED_WIDTH = 16  # With fewer features, the product is too small a part of the work for int8 to save time.


@dataclass(frozen=True)
class Plan:
    blocks: list[slice]  # Of probes.
    runs: list[tuple[int, int]]  # Of testers.


def plan_tasks(source: TileSource, probes: int, gallery: Gallery) -> Plan:
    """Enough tasks to keep a cluster busy, each long enough to repay its start and short enough to redo."""
    pairs_in_task = dask.config.get("riskscale.task-comparisons", None)
    if not pairs_in_task:
        all_work = probes * gallery.templates * source.cost
        pairs_in_task = _work_in_task(all_work) / source.cost

    templates_in_slab = min(gallery.templates, source.slab_templates)
    probes_in_block = max(1, min(probes, source.block_probes, int(pairs_in_task) // templates_in_slab))
    slabs_in_run = max(1, round(pairs_in_task / probes_in_block / source.slab_templates))
    blocks = [slice(start, min(start + probes_in_block, probes)) for start in range(0, probes, probes_in_block)]
    runs = gallery.cuts(slabs_in_run * source.slab_templates)
    return Plan(blocks, runs)


def _work_in_task(all_work: float) -> float:
    """The usual size, unless that would make too few tasks or too many."""
    upper_limit = np.clip(all_work / _MOST_TASKS, _USUAL_TASK, _LONGEST_TASK)
    return np.clip(all_work / _FEWEST_TASKS, _LEAST_TASK, upper_limit)


def scanned_variables(data: Input, settings: ScanSettings) -> list[str]:
    if data.kind != "features":
        return [data.main, "compared"] if "compared" in data.variables else [data.main]
    return [data.main, "mask"] if data.mask and settings.metric == "hamming" else [data.main]


def tile_source(data: Input, settings: ScanSettings, comparisons: int, scratch: Location) -> TileSource:
    """The source that suits this input. If the input is not a store, the caller must first copy it to ``scratch``."""
    arrays = tuple(data.variables[name].planned(scratch / name) for name in scanned_variables(data, settings))
    if not settings.metric:
        return StoredScores(arrays, settings.direction)
    if settings.metric == "hamming":
        masks = arrays[1] if data.mask else None
        return BinaryCodes(arrays[0], arrays, vectors.HAMMING, packing=packing_of(data), masks=masks)
    screening = _screening(data.width, comparisons)
    return Embeddings(arrays[0], arrays, vectors.METRICS[settings.metric], screening=screening)


def _screening(width: int, comparisons: int) -> Screening:
    asked = dask.config.get("riskscale.screening", "auto")
    if asked not in get_args(Screening):
        raise InputError(f"The Dask setting riskscale.screening is auto, int8 or float32, not {asked!r}.")
    if asked == "int8" and width > MOST_FEATURES:
        most = f"{MOST_FEATURES:,}"
        log.warning("The Dask setting riskscale.screening is int8, which takes up to %s features. Using float32.", most)
    is_worth_trying = width >= _LEAST_SCREENED_WIDTH and comparisons * width >= _LEAST_SCREENED
    if width > MOST_FEATURES or (asked == "auto" and not is_worth_trying):
        return "float32"
    return asked


def scan_settings(
    data: Input, metric: str | None, higher_is_better: bool | None, thresholds: Sequence[float], seed: int
) -> ScanSettings:
    """Check the user's choices against the input, and fill in what the input itself says."""
    if data.kind == "features":
        metric = (metric or "cosine").lower()
        higher_is_better = _direction_of_metric(metric, asked=higher_is_better)
        if metric == "hamming":
            packing_of(data)  # Features that are not bits are refused before any work.
    elif metric is not None:
        raise InputError("--metric is for features, and this input holds scores. Drop it.")
    else:
        higher_is_better = _direction_of_scores(data, asked=higher_is_better)
    return ScanSettings(
        metric=metric,
        higher_is_better=higher_is_better,
        thresholds=check_thresholds(thresholds),
        seed=whole_number(seed, "--seed", 0),
    )


def _direction_of_metric(metric: str, asked: bool | None) -> bool:
    if metric not in METRICS:
        raise InputError(f"The metric {metric!r} is unknown. Choose one of: {', '.join(METRICS)}.")
    is_distance = metric in ("euclidean", "hamming")
    if asked == is_distance:
        raise InputError(f"The {metric} metric has the opposite direction. Drop the direction flag for features.")
    return not is_distance


def _direction_of_scores(data: Input, asked: bool | None) -> bool:
    higher_is_better = data.stated_direction() if asked is None else asked
    if higher_is_better is None:
        raise InputError(
            f"{data.name} does not state its score direction. Pass --higher-is-better for similarities or "
            "--lower-is-better for distances, or set 'higher_is_better' in the input."
        )
    if higher_is_better not in (True, False):
        raise InputError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    return bool(higher_is_better)
