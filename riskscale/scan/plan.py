"""What is decided before a scan: its settings, the source of its tiles, the order of the gallery, and its tasks.

For example, 100,000 probes against a billion subjects become about 9,000 tasks, each a block of probes against a run of
testers. The plan does not depend on the cluster, so a scan can be resumed with any number of workers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask
import numpy as np
from distributed import Client

from riskscale.errors import InputError, whole_number
from riskscale.inputs.schema import Input
from riskscale.options.audit import check_thresholds
from riskscale.runtime.pieces import Piece, load, numbers
from riskscale.runtime.scratch import once
from riskscale.runtime.tasks import run_all
from riskscale.scan.gallery import Gallery
from riskscale.scan.kernels.vectors import METRICS
from riskscale.scan.sources import TileSource
from riskscale.scan.sources.embeddings import WIDTHS, Embeddings, Quantised
from riskscale.scan.sources.stored import StoredScores
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location
from riskscale.summary import ScanSettings

# The sizes of tasks, in comparisons of 128 features, of which a core does about 2^28 a second.
_LEAST_TASK, _USUAL_TASK, _LONGEST_TASK = 2**26, 2**31, 2**35
_FEWEST_TASKS, _MOST_TASKS = 16, 8192
_LEAST_SCREENED = 2**37  # Multiplications. Fewer would not repay loading the int8 library.
_MOST_READS = 3  # The gallery is regrouped if the scan would read each of its chunks more often than this.
_PIECE_VALUES = 1 << 24


@dataclass(frozen=True)
class Plan:
    blocks: list[slice]  # Of probes.
    runs: list[tuple[int, int]]  # Of testers.


def plan_tasks(source: TileSource, probes: int, gallery: Gallery) -> Plan:
    """Enough tasks to keep a cluster busy, each long enough to repay its start and short enough to redo."""
    work = probes * gallery.templates * source.cost
    each = np.clip(work / _FEWEST_TASKS, _LEAST_TASK, np.clip(work / _MOST_TASKS, _USUAL_TASK, _LONGEST_TASK))
    pairs = dask.config.get("riskscale.task-comparisons", None) or each / source.cost
    height = max(1, min(probes, source.block_probes, int(pairs) // min(gallery.templates, source.slab_templates)))
    slabs = max(1, round(pairs / height / source.slab_templates))
    blocks = [slice(top, min(top + height, probes)) for top in range(0, probes, height)]
    return Plan(blocks, gallery.cuts(slabs * source.slab_templates))


def scanned_variables(data: Input) -> list[str]:
    has_mask = data.kind != "features" and "compared" in data.variables
    return [data.main, "compared"] if has_mask else [data.main]


def tile_source(data: Input, settings: ScanSettings, comparisons: int, scratch: Location) -> TileSource:
    """The source that suits this input. If the input is not a store, the caller must first copy it to ``scratch``."""
    arrays = tuple(data.variables[name].planned(scratch / name) for name in scanned_variables(data))
    if not settings.metric:
        return StoredScores(arrays, settings.direction)
    if (screening := dask.config.get("riskscale.screening", "auto")) not in ("auto", "int8", "float32"):
        raise InputError(f"The Dask setting riskscale.screening is auto, int8 or float32, not {screening!r}.")
    worth_it = data.width in WIDTHS and comparisons * data.width >= _LEAST_SCREENED
    if (screening == "int8" and data.width < WIDTHS.stop) or (screening == "auto" and worth_it):
        return Quantised(arrays[0], arrays, METRICS[settings.metric], always=screening == "int8")
    return Embeddings(arrays[0], arrays, METRICS[settings.metric])


def scan_settings(
    data: Input, metric: str | None, higher_is_better: bool | None, thresholds: Sequence[float], seed: int
) -> ScanSettings:
    """Check the user's choices against the input, and fill in what the input itself says."""
    if data.kind == "features":
        metric = (metric or "cosine").lower()
        if metric not in METRICS:
            raise InputError(f"The metric {metric!r} is unknown. Choose one of: {', '.join(METRICS)}.")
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


def regroup_gallery(
    client: Client, source: TileSource, gallery: Gallery, scratch: Location
) -> tuple[TileSource, Gallery]:
    """``regroup``, which the client needs every template's row for, unless the workers find that it is not needed."""
    if gallery.in_order or not _is_scattered(gallery.each(_chunks_of_piece, source)):
        return source, gallery
    source, rows = regroup(client, source, np.concatenate(gallery.each(_rows)), scratch)
    return source, gallery.saved(scratch / "moved", rows)


def _rows(piece: Piece) -> np.ndarray:
    return numbers(load(piece), "row")


def _chunks_of_piece(piece: Piece, source: TileSource) -> list[np.ndarray]:
    return _chunks_read(_rows(piece), source)


def _chunks_read(rows: np.ndarray, source: TileSource) -> list[np.ndarray]:
    """The chunks that the scan would read for each slab of these templates."""
    chunk, slab = rows // source.gallery[0].chunks[source.gallery_axis], source.slab_templates
    return [np.unique(chunk[start : start + slab]) for start in range(0, len(chunk), slab)]


def _is_scattered(reads: list[list[np.ndarray]]) -> bool:
    chunks = np.concatenate([slab for piece in reads for slab in piece])
    return len(chunks) > _MOST_READS * len(np.unique(chunks))


def regroup(client: Client, source: TileSource, rows: np.ndarray, scratch: Location) -> tuple[TileSource, np.ndarray]:
    """Copy the gallery with each tester's templates together, if the store has them scattered.

    A store that is sorted by camera, say, has a subject's templates in many chunks, and every task would read them all.
    So each large piece of the gallery is sorted by tester and copied to scratch in small chunks. A run of testers is
    then one short stretch of each piece. Returns the source and the templates' rows to use in place of those given.
    """
    if (np.diff(rows) > 0).all() or not _is_scattered([_chunks_read(rows, source)]):
        return source, rows
    axis = source.gallery_axis
    shard = list(source.gallery[0].shape)
    if axis:
        shard[0] = min(source.gallery[0].chunks[0], source.block_probes)
    across = math.prod(shard) // shard[axis]
    inner = max(1, min(256, _PIECE_VALUES // across // 64))
    shard[axis] = piece = inner * -(-min(len(rows), max(1, _PIECE_VALUES // across)) // inner)
    chunks = [inner if dim == axis else length for dim, length in enumerate(shard)]

    by_row = np.argsort(rows)
    order = np.concatenate([np.sort(by_row[start : start + piece]) for start in range(0, len(rows), piece)])
    copies, calls = [], []
    for number, array in enumerate(source.gallery):
        shape = [len(rows) if dim == axis else length for dim, length in enumerate(array.shape)]
        layout = shape, array.dtype, chunks[: len(shape)]
        copies.append(copy := create_array(scratch / f"regrouped-{number}", *layout, shards=shard[: len(shape)]))
        bands = [slice(top, top + shard[0]) for top in range(0, shape[0], shard[0])] if axis else [None]
        for start in range(0, len(rows), piece):
            calls += [(array, copy, band, start, rows[order[start : start + piece]]) for band in bands]
    once(scratch / "regrouped.done", partial(run_all, client, "Regrouping", _copy, calls))
    return replace(source, gallery=tuple(copies)), np.argsort(order)


def _copy(array: StoredArray, copy: StoredArray, band: slice | None, start: int, templates: np.ndarray) -> None:
    if band is None:
        write_region(copy, (start, *[0] * (len(array.shape) - 1)), array.read(templates))
    else:
        write_region(copy, (band.start, start), array.read(band, templates))
