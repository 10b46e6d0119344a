"""Whole audits beside their baselines, on the same cores. Name some of the parts to run only those.

A marginal time is the difference between two gallery sizes, for each further comparison. It leaves out start-up.
"""

import compileall
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import zarr

from benchmarks import peers, scale_out
from benchmarks.harness import Run, hardware, measure, print_table, python, quickest, riskscale
from riskscale.storage.location import Location
from tests.services import minio

PROBES, FIRST_RELEASE = 10_000, "c8855ab"
HEADER = ["", "Whole command", "Marginal, ns a comparison", "Ratio to the first", "Peak memory"]


@dataclass(frozen=True)
class Pair:
    small: Run
    large: Run
    further: int  # Comparisons.

    @property
    def marginal(self) -> float:
        return (self.large.seconds - self.small.seconds) / self.further


def show(title: str, pairs: dict[str, Pair]) -> None:
    first = next(iter(pairs.values())).marginal
    rows = [
        [
            name,
            f"{pair.small.seconds:.1f} s, {pair.large.seconds:.1f} s",
            *(f"{value:.2f}" for value in (1e9 * pair.marginal, pair.marginal / first)),
            f"{max(pair.large.client_gib, pair.large.worker_gib):.2f} GiB",
        ]
        for name, pair in pairs.items()
    ]
    print_table([title, *HEADER[1:]], rows)


def peer(*arguments: object) -> Run:
    return python(peers.__file__, *arguments)


def simulated(store: Path, subjects: int, probes: int, dim: int, *flags: object) -> Path:
    riskscale("simulate", store, "--subjects", subjects, "--probes", probes, "--dim", dim, *flags)
    return store


def audit(store: Path, screening: str = "auto", *flags: object) -> Run:
    out = store.with_name(f"{store.name}-{screening}")
    return riskscale("audit", store, "--out", out, "--overwrite", "--json", *flags, DASK_RISKSCALE__SCREENING=screening)


def rank_one(run: Run) -> float:
    return json.loads(run.output)["measured"]["cmc"][0]["rate"]


def agree(ours: Run, theirs: Run) -> None:
    if abs(rank_one(ours) - float(theirs.output)) > 2e-4:  # float32 may turn a near tie.
        raise SystemExit(f"The rank-1 rates differ: {rank_one(ours)} and {theirs.output}")


def identical(store: Path) -> None:
    for name in ("above", "tied", "best_score", "best_tester", "tester_id", "non_matches"):
        folders = [f"{store}-auto", f"{store}-float32", *[store.with_name("old")] * (name in ("above", "tied"))]
        first, *others = (zarr.open_array(f"{folder}/scan.zarr/{name}")[:] for folder in folders)
        if not all(np.array_equal(first, other) for other in others):
            raise SystemExit(f"The audits differ in '{name}'.")


def embeddings(folder: Path, dim: int, sizes: tuple[int, int]) -> None:
    runs: dict[str, list[Run]] = {}
    released = partial(measure, sys.executable, "-P", "-m", "riskscale", PYTHONPATH=str(first_release(folder)))
    released(
        "audit", simulated(folder / "tiny", 1000, 100, dim), "--out", folder / "old", DASK_RISKSCALE__SCREENING="int8"
    )
    for size in sizes:
        store = simulated(folder / "in", size, PROBES, dim)
        timed = quickest(
            {
                "Bare float32 product": partial(peer, "product", PROBES, size, dim),
                "Audit, float32": partial(audit, store, "float32"),
                f"Audit, release {FIRST_RELEASE}": partial(
                    released, "audit", store, "--out", folder / "old", "--overwrite"
                ),
                "Audit": partial(audit, store),
                "faiss": partial(peer, "faiss", store),
                "Bare int8 product": partial(peer, "int8_product", PROBES, size, dim),
            }
        )
        identical(store)
        agree(timed["Audit"], timed["faiss"])
        runs = {name: [*runs.get(name, []), run] for name, run in timed.items()}
        shutil.rmtree(store)
    title = f"d = {dim}, {sizes[0]:,} and {sizes[1]:,} subjects, rank 1 {rank_one(runs['Audit'][1]):.0%}"
    show(title, {name: Pair(*both, PROBES * (sizes[1] - sizes[0])) for name, both in runs.items()})


def bob_python(folder: Path) -> Path:
    """bob.measure needs an old NumPy."""
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, folder / "bob"], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", folder / "bob", "bob.measure>=6"], check=True)
    return folder / "bob" / "bin" / "python"


def cached(way: Callable[[Path], Run], store: Path) -> Run:
    """Read the store first, so that no command pays for a disk that the next one is spared."""
    for file in store.rglob("*"):
        if file.is_file():
            file.read_bytes()
    return way(store)


def stored(folder: Path) -> None:
    probes, sizes = 4096, (100_000, 500_000)
    stores = [simulated(folder / f"in-{size}", size, probes, 32, "--scores", "--noise", 0.7) for size in sizes]
    ways: dict[str, Callable[[Path], Run]] = {
        "Audit": audit,
        "Reading alone, by Zarr": lambda store: peer("read", store),
        "Reading alone, by zarrs": lambda store: peer("read", store, "zarrs.ZarrsCodecPipeline"),
        "dask.array": lambda store: peer("dask_array", store),
    }
    timed = [quickest({name: partial(cached, way, store) for name, way in ways.items()}) for store in stores]
    pairs = {name: Pair(timed[0][name], timed[1][name], probes * (sizes[1] - sizes[0])) for name in ways}
    agree(pairs["Audit"].large, pairs["dask.array"].large)
    runs, interpreter = [], bob_python(folder)
    for size in (5000, 25_000):
        store = simulated(folder / f"in-{size}", size, probes, 32, "--scores", "--noise", 0.7)
        np.save(folder / "matrix.npy", zarr.open_array(store / "scores")[:])
        runs.append(measure(interpreter, peers.__file__, "bob", folder / "matrix.npy"))
    agree(audit(store), runs[-1])
    pairs["bob.measure, 5,000 and 25,000 subjects"] = Pair(*runs, probes * 20_000)
    show(f"Stored scores, {probes:,} probes, {sizes[0]:,} and {sizes[1]:,} subjects", pairs)


def resharded(store: Path, target: Path) -> Path:
    """As other programs write them: Zstandard chunks of a million scores, sixteen to a shard."""
    source, group = zarr.open_group(store, mode="r"), zarr.create_group(target, attributes={"higher_is_better": True})
    for name in ("probe_subject", "gallery_subject"):
        group.create_array(name, data=source[name][:], config={"write_empty_chunks": True})
    scores = group.create_array(
        "scores", shape=source["scores"].shape, dtype="f4", chunks=(512, 2048), shards=(2048, 8192)
    )
    for left in range(0, scores.shape[1], 8192):
        scores[:, left : left + 8192] = source["scores"][:, left : left + 8192]
    shutil.rmtree(store)
    return target


def sharded(folder: Path) -> None:
    probes, sizes = 4096, (50_000, 250_000)
    plain = (simulated(folder / "in", size, probes, 32, "--scores", "--noise", 0.7) for size in sizes)
    stores = [resharded(store, folder / f"{size}.zarr") for store, size in zip(plain, sizes, strict=True)]

    def timed(title: str, paths: list[Any]) -> None:
        out = "--out", folder / "out", "--overwrite"
        runs = [
            quickest({"Reading alone": partial(peer, "read", path), "Audit": partial(riskscale, "audit", path, *out)})
            for path in paths
        ]
        pairs = {name: Pair(runs[0][name], runs[1][name], probes * (sizes[1] - sizes[0])) for name in runs[0]}
        show(f"{title}, {sizes[0]:,} and {sizes[1]:,} subjects", pairs)

    timed("Sharded, on disk", stores)
    with minio(folder / "minio") as server, patch.dict(os.environ, server.environment):
        for store in stores:
            for name in Location.of(store).files():
                Location.of(f"s3://riskscale/{store.name}/{name}").write((store / name).read_bytes())
        timed("Sharded, in MinIO", [f"s3://riskscale/{store.name}" for store in stores])


def scale(folder: Path) -> None:
    """With text ids, and narrow vectors, which do not change what the client holds."""
    rows = []
    for subjects in (10**6, 10**7):
        group = zarr.open_group(simulated(folder / "in", subjects, PROBES, 16, "--overwrite", "--noise", 0.3))
        names = np.char.add("person-", group["subject"][:].astype(np.dtypes.StringDType()))
        group.create_array("subject", data=names, chunks=(2**18,), overwrite=True)
        run = audit(folder / "in", "auto", "--workers", 2)
        rows.append([f"{subjects:,}", f"{run.seconds:.0f} s", f"{run.worker_gib:.2f} GiB", f"{run.client_gib:.2f} GiB"])
    print_table(["Subjects", "Whole command", "Peak of a worker", "Peak of the client"], rows)


def small(folder: Path) -> None:
    """Beside the first release, which is taken from the git history."""
    store, root = simulated(folder / "in", 517, 517, 32, "--scores"), Path(__file__).parents[1]
    ways = {}
    for name, source in (("now", root), (FIRST_RELEASE, first_release(folder))):
        command = partial(measure, sys.executable, "-P", "-m", "riskscale", PYTHONPATH=str(source))
        ways["audit", name] = partial(command, "audit", store, "--out", folder / name, "--overwrite")
        ways["predict", name] = partial(command, "predict", folder / name)
    quickest(ways)  # To compile the kernels, and to bring the libraries into the page cache.
    runs, rows = quickest(ways), []
    for title, job in (("Audit of 517 × 517", "audit"), ("`predict`", "predict")):
        then, now = (runs[job, name].seconds for name in (FIRST_RELEASE, "now"))
        rows.append([title, f"{now:.2f} s", f"{then:.2f} s", f"{now / then:.2f}"])
    print_table(["", "Now", f"Release {FIRST_RELEASE}", "Ratio"], rows)


def first_release(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "riskscale"], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(source := folder / "release", filter="data")
    compileall.compile_dir(source, quiet=1)
    return source


PARTS: dict[str, Callable[[Path], None]] = {
    "128": lambda folder: embeddings(folder, 128, (300_000, 1_000_000)),
    "512": lambda folder: embeddings(folder, 512, (100_000, 300_000)),
    "stored": stored,
    "sharded": sharded,
    "scale": scale,
    "cluster": scale_out.estimate,
    "small": small,
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(PARTS):
        raise SystemExit(f"There is no part {min(unknown)}. Choose from: {', '.join(PARTS)}.")
    print(hardware(), end="\n\n")
    compileall.compile_dir(Path(__file__).parents[1] / "riskscale", quiet=1)  # As installing a wheel does.
    with tempfile.TemporaryDirectory() as folder:  # Compile the kernels first.
        audit(simulated(Path(folder, "in"), 1000, 100, 128), "int8")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
