"""A whole audit beside the bare float32 product, on the same cores."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from benchmarks.harness import hardware, print_table, riskscale


def bare_product(probes: int, subjects: int, dim: int, cores: int) -> float:
    """Seconds to multiply as many vectors in cache-sized tiles, reading nothing and keeping nothing."""
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((rows, dim), np.float32) for rows in (512, 512))

    def multiply(tiles: int) -> None:
        out = np.empty((len(left), len(right)), np.float32)
        for _ in range(tiles):
            np.matmul(left, right.T, out=out)

    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        began = time.perf_counter()
        list(pool.map(multiply, [round(probes * subjects / len(left) / len(right) / cores)] * cores))
        return time.perf_counter() - began


def main() -> None:
    probes, subjects, dim = 10_000, 1_000_000, 128
    with tempfile.TemporaryDirectory() as name:
        store = Path(name, "in.zarr")
        riskscale("demo", "--out", Path(name, "demo"))  # Compiles the kernels.
        riskscale("simulate", store, "--subjects", subjects, "--probes", probes, "--dim", dim)
        bare = bare_product(probes, subjects, dim, CPU_COUNT)
        run = riskscale("audit", store, "--out", Path(name, "out"))
    print(hardware(), end="\n\n")
    row = [f"{run.seconds:.1f} s", f"{bare:.1f} s", f"{run.seconds / bare:.2f}", f"{run.client_gib:.2f} GiB"]
    print_table(["Audit", "Bare product", "Ratio", "Peak of worker and client together"], [row])


if __name__ == "__main__":
    main()
