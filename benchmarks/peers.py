"""What riskscale is timed against. Each runs as a command of its own, and prints its rank-1 rate if it has one."""

import os
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
FAISS_TILE = 512, 1024  # Queries and templates in one product.


def product(probes: str, subjects: str, dim: str) -> None:
    """Multiply as many float32 vectors in tiles of the quickest shape, reading nothing and keeping nothing."""
    from threadpoolctl import threadpool_limits

    vectors = np.random.default_rng(0).standard_normal((2, 2064, int(dim)), np.float32)

    def multiply(rows: int, columns: int, pairs: float) -> float:
        out, began = np.empty((rows, columns), np.float32), time.perf_counter()
        for _ in range(round(pairs / rows / columns)):
            np.matmul(vectors[0, :rows], vectors[1, :columns].T, out=out)
        return time.perf_counter() - began

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        shapes = [(512, 512), (512, 528), (512, 2064), (1024, 1040), (1024, 2064), (2048, 2064)]
        shape = min(shapes, key=lambda shape: multiply(*shape, 2**24))
        list(pool.map(lambda _: multiply(*shape, int(probes) * int(subjects) / CORES), range(CORES)))


def _faiss_search(queries: np.ndarray, slabs: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Each unit query's best rows, exactly.

    faiss's own threads and those of its BLAS compete for the cores. So each core gets one thread and a share of the
    queries. Its BLAS is also an older OpenBLAS, which may not know this processor, so it gets NumPy's kernels.
    """
    import threadpoolctl

    os.environ["OPENBLAS_CORETYPE"] = threadpoolctl.threadpool_info()[0]["architecture"]
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import faiss

    faiss.cvar.distance_compute_blas_query_bs, faiss.cvar.distance_compute_blas_database_bs = FAISS_TILE
    faiss.normalize_L2(queries)
    best, first = faiss.ResultHeap(len(queries), count, keep_max=True), 0
    with ThreadPoolExecutor(CORES) as pool:
        for slab in slabs:
            faiss.normalize_L2(slab)
            search = partial(faiss.knn, xb=slab, k=count, metric=faiss.METRIC_INNER_PRODUCT)
            scores, places = map(np.concatenate, zip(*pool.map(search, np.array_split(queries, CORES)), strict=True))
            best.add_result(scores, places + first)
            first += len(slab)
    best.finalize()
    return best.I


def faiss(store: str) -> None:
    """An exact search for the best 32, a slab of the gallery at a time."""
    import zarr

    group = zarr.open_group(store, mode="r")
    features, subjects = group["features"], group.attrs["simulation"]["subjects"]
    slabs = (features[first : min(first + 2**18, subjects)] for first in range(0, subjects, 2**18))
    best = _faiss_search(features[subjects:], slabs, 32)
    print(np.mean(best[:, 0] == np.arange(len(best)) % subjects))


def faiss_neighbours(gallery: str, out: str) -> None:
    """Every record's best 16 others."""
    vectors = np.load(gallery)
    np.save(out, _faiss_search(vectors, [vectors], 17)[:, 1:])


def faiss_binary(store: str, probes: str, use_heap: str, query_batch: str) -> None:
    """An exact search of binary codes for the best 32, with faiss's own threads. Ties count as they do in an audit."""
    import faiss
    import zarr

    group = zarr.open_group(store, mode="r")
    features, subjects = group["features"], group.attrs["subjects"]
    index = faiss.IndexBinaryFlat(8 * features.shape[1])
    index.use_heap = use_heap == "True"
    index.query_batch_size = int(query_batch)
    index.add(features[:subjects])
    distances, best = index.search(features[subjects : subjects + int(probes)], 32)
    is_first = distances == distances[:, :1]
    is_mate = best == np.arange(len(best))[:, None]
    print(np.mean((is_first & is_mate).sum(axis=1) / is_first.sum(axis=1)))


def read(store: str, pipeline: str = "") -> None:
    """Read every score, checksums included, and keep none."""
    import zarr

    zarr.config.set({"codec_pipeline.path": pipeline} if pipeline else {})
    where: Any = f"{store}/scores"
    if store.startswith("s3://"):
        from obstore.store import from_url

        where = zarr.storage.ObjectStore(from_url(where, client_options={"allow_http": True}), read_only=True)
    scores = zarr.open_array(where, mode="r")
    rows, columns = scores.chunks[0], 4 * scores.chunks[1]
    places = [(top, left) for top in range(0, scores.shape[0], rows) for left in range(0, scores.shape[1], columns)]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda at: scores[at[0] : at[0] + rows, at[1] : at[1] + columns].size, places))


def dask_array(store: str) -> None:
    """The scan's reductions (counts, moments, the best 32 and a histogram), in one function for each block."""
    import dask.array as da
    import zarr

    stored = zarr.open_array(f"{store}/scores", mode="r")
    mate = np.arange(stored.shape[0]) % stored.shape[1]
    mated = stored.vindex[np.arange(len(mate)), mate][:, None]
    scores = da.from_zarr(stored, chunks=(stored.chunks[0], 4 * stored.chunks[1]))

    def reduced(block: np.ndarray, block_info: Any) -> np.ndarray:
        (top, bottom), (left, right) = block_info[0]["array-location"]
        own, rows = mated[top:bottom], np.flatnonzero((left <= mate[top:bottom]) & (mate[top:bottom] < right))
        block[rows, mate[top + rows] - left] = -1
        counts = [np.count_nonzero(each, axis=1) for each in (block > own, block == own)]
        moments = block.sum(axis=1), np.einsum("ij,ij->i", block, block)
        # As in the scan, the histogram is of a sample.
        histogram = np.histogram(block[:, ::64], len(block), (-1, 1))[0]
        best = np.argpartition(block, -32, axis=1)[:, -32:]
        return np.column_stack([*counts, *moments, histogram, left + best, np.take_along_axis(block, best, 1)])[:, None]

    chunks = scores.chunks[0], (1,) * scores.numblocks[1], (69,)
    parts = scores.map_blocks(reduced, chunks=chunks, new_axis=2, meta=np.empty((0, 0, 0))).compute(num_workers=CORES)
    np.argpartition(parts[..., -32:].reshape(len(parts), -1), -32, axis=1)
    above, tied = parts[..., :2].sum(axis=1).T
    print(np.mean((above == 0) / (tied + 1)))


def bob(matrix: str) -> None:
    """bob.measure's CMC and EER. It needs an environment of its own, and its scores in memory."""
    import bob.measure

    scores = np.load(matrix).astype(np.float64)
    own = np.arange(len(scores))[:, None] % scores.shape[1] == np.arange(scores.shape[1])
    curve = bob.measure.cmc([(row[~mate], row[mate]) for row, mate in zip(scores, own, strict=True)])
    bob.measure.eer(scores[~own], scores[own])
    print(curve[0])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
