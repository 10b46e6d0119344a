"""What an audit would cost, without scanning."""

import logging
import math
import tempfile
import time
from dataclasses import dataclass

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from riskscale.commands.audit import opened_inputs
from riskscale.commands.unused import about_selection
from riskscale.options import takes
from riskscale.options.audit import PlanOptions
from riskscale.result import Document
from riskscale.runtime.cluster import HERE
from riskscale.runtime.pieces import Site
from riskscale.scan.index import build_index
from riskscale.scan.plan import plan_tasks, scan_settings, tile_source
from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
# Rough figures, from the benchmarks: a worker at rest, reading a byte, scanning a score, and all that is central.
_RESTING_BYTES, _READ, _SCAN, _FIXED, _PER_PROBE, _PER_TEMPLATE = 300e6, 0.7e-9, 1.5e-9, 5.0, 2e-5, 0.6e-6


@dataclass(frozen=True)
class Cost(Document):
    probes: int
    subjects: int
    comparisons: int
    input_bytes: int
    bytes_read: int  # The gallery of features is read once for each block of probes.
    tasks: int
    worker_bytes: int  # With one thread.
    client_bytes: int
    cores: int
    seconds: float


@takes(PlanOptions)
def plan(options: PlanOptions) -> Cost:
    """Estimate what an audit would cost on cores like this machine's. It reads the ids, and scans nothing.

    Returns
    -------
    Cost
        The comparisons, bytes and tasks, and rough figures for the memory and the time.

    Raises
    ------
    InputError
        If the input cannot be audited.

    Examples
    --------
    >>> riskscale.plan("embeddings.zarr", cores=64).seconds
    """
    cores = options.cores or CPU_COUNT
    with (
        tempfile.TemporaryDirectory() as folder,
        opened_inputs(
            options.input, options, Location.of(folder), workers=None, scheduler=HERE, read_large=False
        ) as data,
    ):
        index = build_index(data, options, site=Site(Location.of(folder) / "index"), read_vectors=False)
        for notice in (*index.notices, *about_selection(data, None, index, options)):
            log.warning("%s [%s]", notice.message, notice.code)
        main = data.variables[data.main]
        probes, templates = len(index.probes), index.gallery.templates
        size = math.prod(main.shape) * main.dtype.itemsize
        comparisons, read, tasks, held, each = math.prod(main.shape), size, 0, 0.0, _SCAN
        if data.kind != "candidates":
            settings = scan_settings(data, None, None if data.kind == "features" else True, (), 0)
            source = tile_source(data, settings, probes * templates, Location.of(folder))
            split = plan_tasks(source, probes, index.gallery)
            comparisons, tasks = probes * templates, len(split.blocks) * len(split.runs)
            height, slab = split.blocks[0].stop, min(templates, source.slab_templates)
            held = 2000 * height + 12 * min(height, source.gallery[0].chunks[0] * 8) * slab
            if data.kind == "features":
                read = (templates * len(split.blocks) + probes) * data.width * main.dtype.itemsize
                held, each = 2000 * height + 20 * (height + slab) * data.width, _SCAN + product_seconds(data.width)
    if options.cores and options.cores > max(1, tasks):
        log.warning("--cores above %d saves no time, since the work is not cut into more tasks.", max(1, tasks))
    seconds = (comparisons * each + read * _READ + _PER_TEMPLATE * templates) / max(1, min(cores, tasks))
    seconds += _FIXED + _PER_PROBE * probes
    memory = round(_RESTING_BYTES + held), round(_RESTING_BYTES + 1200 * probes)
    return Cost(probes, len(index.gallery), comparisons, size, read, tasks, *memory, cores, round(seconds, 1))


def product_seconds(width: int) -> float:
    """For one score, on one core of this machine."""
    vectors, times = np.ones((512, min(width, 2048)), np.float32), []
    with threadpool_limits(1):
        for _ in range(5):
            began = time.perf_counter()
            vectors @ vectors.copy().T
            times.append(time.perf_counter() - began)
    return min(times) / len(vectors) ** 2 * width / vectors.shape[1]
