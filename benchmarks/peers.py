"""What riskscale is timed against. Each runs as a command of its own, and prints its rank-1 rate if it has one."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def int8_product(probes: str, subjects: str, dim: str) -> None:
    """The same in int8: a bound on what screening can gain."""
    from riskscale.scan.kernels import int8

    codes = np.random.default_rng(0).integers(0, 90, (2048, int(dim)), np.uint8)
    right = np.ascontiguousarray(codes.T).view(np.int8)

    def multiply(_: int) -> None:
        out = np.empty((512, 2048), np.int32)
        for _ in range(round(int(probes) * int(subjects) / CORES / out.size)):
            int8.product(codes[:512], right, 45, out)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(multiply, range(CORES)))


def faiss(store: str) -> None:
    """An exact search for the best 32, a slab of the gallery at a time."""
    import threadpoolctl
    import zarr

    # faiss ships an older OpenBLAS, which may not know this processor. It gets the kernels that NumPy's chose.
    os.environ["OPENBLAS_CORETYPE"] = threadpoolctl.threadpool_info()[0]["architecture"]
    import faiss

    group = zarr.open_group(store, mode="r")
    features, subjects = group["features"], group.attrs["simulation"]["subjects"]
    probes = features[subjects:]
    faiss.normalize_L2(probes)
    best = faiss.ResultHeap(len(probes), 32, keep_max=True)
    for first in range(0, subjects, 2**17):
        faiss.normalize_L2(slab := features[first : min(first + 2**17, subjects)])
        scores, places = faiss.knn(probes, slab, 32, faiss.METRIC_INNER_PRODUCT)
        best.add_result(scores, places + first)
    best.finalize()
    print(np.mean(best.I[:, 0] == np.arange(len(probes)) % subjects))


def read(store: str, pipeline: str = "") -> None:
    """Read every score, checksums included, and keep none."""
    import zarr

    zarr.config.set({"codec_pipeline.path": pipeline} if pipeline else {})
    scores = zarr.open_array(f"{store}/scores", mode="r")
    rows, columns = scores.chunks[0], 4 * scores.chunks[1]
    places = [(top, left) for top in range(0, scores.shape[0], rows) for left in range(0, scores.shape[1], columns)]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda at: scores[at[0] : at[0] + rows, at[1] : at[1] + columns].size, places))


def dask_array(store: str) -> None:
    """The scan's reductions: counts, moments, the best 32 and a histogram."""
    import dask
    import dask.array as da
    import zarr

    scores = da.from_zarr(f"{store}/scores")
    mate = np.arange(scores.shape[0]) % scores.shape[1]
    mated = zarr.open_array(f"{store}/scores", mode="r").vindex[np.arange(len(mate)), mate][:, None]
    others = da.where(da.arange(scores.shape[1], chunks=scores.chunks[1]) == mate[:, None], -np.inf, scores)
    counts = (others > mated).sum(axis=1), (others == mated).sum(axis=1)
    rest = (
        scores.mean(axis=1),
        scores.std(axis=1),
        da.argtopk(others, 32, axis=1),
        da.histogram(others, 2048, (-1, 1))[0],
    )
    above, tied, *_ = dask.compute(*counts, *rest, num_workers=CORES)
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
