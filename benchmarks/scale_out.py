"""The real graph for 100,000 probes against a billion subjects, built and never run. The rest are estimates."""

import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

from benchmarks.harness import print_table
from riskscale.commands.plan import product_seconds
from riskscale.runtime import tasks
from riskscale.runtime.pieces import Site
from riskscale.scan import parts
from riskscale.scan.gallery import Gallery
from riskscale.scan.kernels.vectors import COSINE
from riskscale.scan.plan import plan_tasks
from riskscale.scan.sources.embeddings import Embeddings
from riskscale.storage.arrays import planned_array
from riskscale.storage.location import Location

PROBES, SUBJECTS, DIM, WORKERS = 100_000, 10**9, 128, 1000
OF_BARE_PRODUCT = 0.7  # The marginal time of an audit, rounded up. See docs/performance.md.


def estimate(folder: Path) -> None:
    gallery = planned_array(Location("s3://bucket/in.zarr/features"), (SUBJECTS + PROBES, DIM), "f4")
    source = Embeddings(gallery, (gallery,), COSINE, screening="auto")
    scratch = Location("s3://bucket/audit/.riskscale-work")
    bounds = np.linspace(0, SUBJECTS, 257).astype(np.int64)
    testers = Gallery(Site(), [(scratch / f"index/gallery/{n}",) for n in range(256)], bounds, bounds)
    job = parts.Scan(source, scratch / "probes", scratch / "job")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        began = time.perf_counter()
        plan = plan_tasks(source, PROBES, testers)
        calls = list(parts.scan_calls(job, plan, testers).values())
        levels, tops = parts.merge_levels(job, plan)
        futures = tasks.submit(client, parts.scan_part, calls)
        while len(cluster.scheduler.tasks) < len(futures):
            time.sleep(0.05)
        built = time.perf_counter() - began
        size = sum(map(len, tasks.payloads(parts.scan_part, calls)))
        del futures
    # The scheduler and the client share this process, so its CPU time bounds the scheduler's.
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        tasks.run_all(client, "", repr, [(0,)] * 10)
        began = time.process_time()
        tasks.run_all(client, "", len, [(bytes(size // len(calls)),)] * 3000)
        each = (time.process_time() - began) / 3000
    count = len(calls) + sum(map(len, levels)) + len(tops)
    seconds = PROBES * SUBJECTS * OF_BARE_PRODUCT * product_seconds(DIM) / WORKERS
    height = plan.blocks[0].stop
    # A task reads its probes, and at most twice their leaders; it writes, and the merge reads, at most a whole part.
    scratch_bytes = len(calls) * height * (4 * DIM + 2 * 8 * 32 + 2 * 500) + (len(plan.blocks) + 1) * 50 * SUBJECTS
    rows = {
        "Tasks": f"{count:,}",
        "Size of the graph": f"{size / 1e6:.0f} MB",
        "Time to build it and hand it to a scheduler": f"{built:.1f} s",
        "Gallery read (estimate)": f"{len(plan.blocks) * SUBJECTS * DIM * 4 / 1e12:.1f} TB",
        "Scratch read and written, before compression (estimate)": f"{scratch_bytes / 1e12:.1f} TB",
        "Scan on 1,000 one-core workers (estimate)": f"{seconds / 60:.0f} min",
        "Scheduler and client busy, of that time (estimate)": f"{count * each / seconds:.0%}",
    }
    print_table([f"{PROBES:,} probes, a billion subjects, d = {DIM}", ""], [list(row) for row in rows.items()])
