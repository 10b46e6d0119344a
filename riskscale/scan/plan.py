"""How a scan is split into tasks. It does not depend on the cluster, so a checkpoint suits any number of workers."""

from collections.abc import Sequence
from dataclasses import dataclass

import dask
import numpy as np

from riskscale.data.schema import Input
from riskscale.errors import InputError, whole_number
from riskscale.options.audit import check_thresholds
from riskscale.runtime.location import Location
from riskscale.scan.index import Testers
from riskscale.scan.kernels.vectors import METRICS
from riskscale.scan.sources import TileSource
from riskscale.scan.sources.embeddings import WIDTHS, Embeddings, Quantised
from riskscale.scan.sources.stored import StoredScores
from riskscale.summary import ScanSettings

# In comparisons of 128 features, of which a core does about 2^28 a second.
_LEAST_TASK, _USUAL_TASK, _LONGEST_TASK = 2**26, 2**31, 2**35
_FEWEST_TASKS, _MOST_TASKS = 16, 8192
_LEAST_SCREENED = 2**37  # Multiplications. Fewer would not repay loading the int8 library.


@dataclass(frozen=True)
class Plan:
    blocks: list[slice]  # Of probes.
    runs: list[tuple[int, int]]  # Of testers.


def plan_tasks(source: TileSource, probes: int, testers: Testers) -> Plan:
    """Enough tasks to keep a cluster busy, each long enough to repay its start and short enough to redo."""
    work = probes * len(testers.rows) * source.cost
    each = np.clip(work / _FEWEST_TASKS, _LEAST_TASK, np.clip(work / _MOST_TASKS, _USUAL_TASK, _LONGEST_TASK))
    pairs = dask.config.get("riskscale.task-comparisons", None) or each / source.cost
    height = max(1, min(probes, source.block_probes, int(pairs) // min(len(testers.rows), source.slab_templates)))
    slabs = max(1, round(pairs / height / source.slab_templates))
    blocks = [slice(top, min(top + height, probes)) for top in range(0, probes, height)]
    return Plan(blocks, testers.cuts(slabs * source.slab_templates))


def scanned_variables(data: Input) -> list[str]:
    return [data.main, *["compared"] * (data.kind != "features" and "compared" in data.variables)]


def tile_source(data: Input, settings: ScanSettings, comparisons: int, scratch: Location) -> TileSource:
    """It reads an input that is not a store from a copy in scratch, which the caller must make."""
    arrays = tuple(data.variables[name].planned(scratch / name) for name in scanned_variables(data))
    if not settings.metric:
        return StoredScores(arrays, settings.sign)
    if (screening := dask.config.get("riskscale.screening", "auto")) not in ("auto", "int8", "float32"):
        raise InputError(f"The Dask setting riskscale.screening is auto, int8 or float32, not {screening!r}.")
    worth_it = data.width in WIDTHS and comparisons * data.width >= _LEAST_SCREENED
    if (screening == "int8" and data.width < WIDTHS.stop) or (screening == "auto" and worth_it):
        return Quantised(arrays[0], arrays, METRICS[settings.metric], always=screening == "int8")
    return Embeddings(arrays[0], arrays, METRICS[settings.metric])


_METRICS = ("cosine", "euclidean", "dot")


def scan_settings(
    data: Input, metric: str | None, higher_is_better: bool | None, thresholds: Sequence[float], seed: int
) -> ScanSettings:
    """Check the user's choices against the input, and fill in what the input itself says."""
    if data.kind == "features":
        metric = (metric or "cosine").lower()
        if metric not in _METRICS:
            raise InputError(f"The metric {metric!r} is unknown. Choose one of: {', '.join(_METRICS)}.")
        if higher_is_better == (metric == "euclidean"):
            raise InputError(f"The {metric} metric has the opposite direction. Drop the direction flag for features.")
        higher_is_better = metric != "euclidean"
    elif metric is not None:
        raise InputError("--metric is for features, and this input holds scores. Drop it.")
    elif higher_is_better is None and (higher_is_better := data.stated_direction()) is None:
        raise InputError(
            f"{data.name} does not state its score direction. Pass --higher-is-better for similarities or "
            "--lower-is-better for distances, or set 'higher_is_better' in the input."
        )
    if higher_is_better not in (True, False):
        raise InputError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    return ScanSettings(metric, bool(higher_is_better), check_thresholds(thresholds), whole_number(seed, "--seed", 0))
