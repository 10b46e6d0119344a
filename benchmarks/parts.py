"""Import embeddings in 200 Parquet parts, beside the time that pyarrow takes to read them, from a disk and from MinIO.

./dev bench parts [ROWS]
"""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr
from pyarrow import parquet

from benchmarks.harness import Run, hardware, measure, print_table, quickest, riskscale
from riskscale.storage.location import Location
from tests.services import minio

PARTS = 200
FEATURES = 128
SAMPLES_OF_A_SUBJECT = 2
# The usual way, which keeps the table in memory, as an import keeps it in a store.
WHOLE = "import sys, pyarrow.dataset as ds; print(len(ds.dataset(sys.argv[1]).to_table()))"
# Two ways to decode every column on all the cores, and keep nothing. The quicker one counts.
SCANNER = """
import sys, pyarrow.dataset as ds
print(sum(len(batch) for batch in ds.dataset(sys.argv[1]).to_batches(batch_size=8192)))
"""
FILE_A_THREAD = """
import os, sys, pyarrow.fs, pyarrow.parquet as pq
from concurrent.futures import ThreadPoolExecutor
files, folder = pyarrow.fs.FileSystem.from_uri(sys.argv[1])
def read(info):
    with pq.ParquetFile(info.path, filesystem=files) as file:
        return sum(len(batch) for batch in file.iter_batches(4096, use_threads=False))
with ThreadPoolExecutor(os.cpu_count()) as threads:
    print(sum(threads.map(read, files.get_file_info(pyarrow.fs.FileSelector(folder)))))
"""


def write_parts(folder: Path, rows: int) -> np.ndarray:
    """With pyarrow's default settings. Returns the last vector."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    part_rows = rows // PARTS
    for part in range(PARTS):
        numbers = np.arange(part * part_rows, (part + 1) * part_rows)
        vectors = rng.standard_normal((part_rows, FEATURES), np.float32)
        columns = {
            "id": _named("face-", numbers),
            "subject": _named("person-", numbers % (rows // SAMPLES_OF_A_SUBJECT)),
            "embedding": pa.ListArray.from_arrays(np.arange(0, vectors.size + 1, FEATURES), vectors.ravel()),
        }
        parquet.write_table(pa.table(columns), folder / f"part-{part}.parquet")
    return vectors[-1]


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 8, "0")
    return pc.binary_join_element_wise(prefix, digits, "")


def compare(source: str, store: Path, last_vector: np.ndarray) -> list[str]:
    def imported() -> Run:
        run = riskscale("import", source, store)
        if not np.array_equal(zarr.open_array(store / "features")[-1], last_vector):
            raise SystemExit("The store does not hold the table's vectors.")
        shutil.rmtree(store)
        return run

    def read(script: str) -> Run:
        return measure(sys.executable, "-c", script, source)

    def copied() -> Run:
        run = measure("cp", "-r", source, store)
        shutil.rmtree(store)
        return run

    ways = {"import": imported} | {way: partial(read, way) for way in (WHOLE, SCANNER, FILE_A_THREAD)}
    runs = quickest(ways if "://" in source else ways | {"cp": copied})
    ours = runs["import"]
    peers = [runs[WHOLE].seconds, min(runs[SCANNER].seconds, runs[FILE_A_THREAD].seconds)]
    beside = [f"{seconds:.1f} s ({ours.seconds / seconds:.2f})" for seconds in peers]
    copying = f"{runs['cp'].seconds:.1f} s" if "cp" in runs else ""
    return [f"{ours.seconds:.1f} s", *beside, copying, f"{ours.client_gib:.3f} GiB"]


def main() -> None:
    most = int(float(sys.argv[1])) if sys.argv[1:] else 10**7
    table = []
    for rows in (most // 10, most):
        with tempfile.TemporaryDirectory() as folder:
            parts = Path(folder, "parts")
            store = Path(folder, "store")
            last_vector = write_parts(parts, rows)
            table.append([f"{rows:,}", "Disk", *compare(str(parts), store, last_vector)])
            with minio(Path(folder, "minio")) as server:
                os.environ.update(server.environment)
                for path in parts.iterdir():
                    Location(f"{server.url}/parts/{path.name}").write(path.read_bytes())
                    path.unlink()
                table.append([f"{rows:,}", "MinIO", *compare(f"{server.url}/parts", store, last_vector)])
    print(hardware(), end="\n\n")
    peers = ["pyarrow, into a table (ratio)", "pyarrow, keeping nothing (ratio)"]
    print_table(
        ["Vectors", "From", "Import", *peers, "`cp` of the parts", "Peak of workers and client together"], table
    )


if __name__ == "__main__":
    main()
