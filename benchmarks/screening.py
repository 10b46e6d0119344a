"""The share of pairs that screening leaves to be scored exactly, and the time of a scan with it and without."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import dask
import zarr

from benchmarks.harness import ROUNDS, hardware, print_table
from benchmarks.public import path_of
from benchmarks.speed import PROBES, like_faces, simulated
from riskscale import run_audit
from riskscale.scan import graph
from riskscale.scan.kernels import tiles


class Scan(NamedTuple):
    seconds: float  # Of the tasks that compare the pairs.
    pairs: int
    rescored: int


def scan(data: Path, out: Path, screening: str) -> Scan:
    """The workers are threads of this process, so their calls can be watched."""
    batch_sizes: list[int] = []
    durations: list[float] = []
    record: Callable[..., None] = tiles.record
    scan_parts: Callable[..., None] = graph._scan_parts

    def counted(rows: Any, *others: object) -> None:
        batch_sizes.append(len(rows))
        record(rows, *others)

    def timed(*arguments: object) -> None:
        began = time.perf_counter()
        scan_parts(*arguments)
        durations.append(time.perf_counter() - began)

    with (
        patch.object(tiles, "record", counted),
        patch.object(graph, "_scan_parts", timed),
        dask.config.set({"riskscale.screening": screening}),
    ):
        run_audit(data, out, overwrite=True)
    pairs = zarr.open_array(out / "scan.zarr/testers")[:].sum()
    return Scan(sum(durations), pairs, sum(batch_sizes))


def inputs(folder: Path) -> Iterator[tuple[str, Path]]:
    for dim, subjects in ((16, 300_000), (128, 1_000_000), (512, 300_000)):
        yield f"Simulated, d = {dim}", simulated(folder / f"in-{dim}", subjects, PROBES, dim)
    yield "Like lfw_dlib, d = 128", like_faces(folder / "faces", 1_000_000, PROBES, 128)
    for name in ("places", "glyphs", "verses"):
        yield f"{name}, d = 64", path_of(name)


def row(name: str, data: Path, out: Path) -> list[str]:
    rounds = [[scan(data, out, way) for way in ("int8", "float32")] for _ in range(ROUNDS)]
    in_int8, in_float32 = (min(scans) for scans in zip(*rounds, strict=True))
    shares = [f"{each.rescored / each.pairs:.2%}" for each in (in_int8, in_float32)]
    times = [f"{each.seconds:.2f} s" for each in (in_int8, in_float32)]
    return [name, f"{in_int8.pairs:.1e}", *shares, *times, f"{in_int8.seconds / in_float32.seconds:.2f}"]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    header = ["Pairs", "Scored again after int8", "After float32", "Scan in int8", "In float32", "Ratio"]
    with tempfile.TemporaryDirectory() as temporary:
        for screening in ("int8", "float32"):  # To compile the kernels.
            scan(path_of("verses"), Path(temporary, "out"), screening)
        rows = [row(name, data, Path(temporary, "out")) for name, data in inputs(Path(temporary))]
    print_table([hardware(), *header], rows)
