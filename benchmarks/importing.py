"""Import score lists, beside the time that pyarrow takes to stream them."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr
from pyarrow import csv

from benchmarks.harness import hardware, print_table, python, riskscale

STREAM = "import sys, pyarrow.csv as csv; print(sum(len(batch) for batch in csv.open_csv(sys.argv[1])))"
TEMPLATES = 10_000


def write_list(path: Path, rows: int) -> float:
    """Every pair once, in scrambled order. Returns the sum of the scores."""
    rng, probes, total = np.random.default_rng(0), rows // TEMPLATES, 0.0
    names = {kind: pa.array([f"{kind}{n:05}" for n in range(max(probes, TEMPLATES))]) for kind in "pgs"}
    with path.open("wb") as file:
        for first in range(0, rows, 1_000_000):
            probe, template = np.divmod(np.arange(first, first + 1_000_000) * 48_271_003 % rows, TEMPLATES)
            scores = (rng.normal(0, 0.1, len(probe)) + 0.5 * (probe == template)).round(6)
            columns = {"probe": names["p"].take(probe), "probe_subject": names["s"].take(probe)}
            columns |= {"gallery": names["g"].take(template), "gallery_subject": names["s"].take(template)}
            options = csv.WriteOptions(include_header=not first, quoting_style="none")
            csv.write_csv(pa.table(columns | {"score": scores}), file, options)
            total += scores.sum()
    return total


def main() -> None:
    table = []
    for rows in (10**7, 10**8):
        with tempfile.TemporaryDirectory() as folder:
            total = write_list(source := Path(folder, "scores.csv"), rows)
            stream = python("-c", STREAM, source)
            run = riskscale("import", source, Path(folder, "store"), "--higher-is-better")
            if not np.isclose(zarr.open_array(Path(folder, "store", "scores"))[:].sum(), total):
                raise SystemExit("The store does not hold the list's scores.")
        times = f"{run.seconds:.1f} s", f"{stream.seconds:.1f} s", f"{run.seconds / stream.seconds:.2f}"
        table.append([f"{rows:,}", *times, f"{run.client_gib:.2f} GiB"])
    print(hardware(), end="\n\n")
    print_table(["Rows", "Import", "pyarrow", "Ratio", "Peak of workers and client together"], table)


if __name__ == "__main__":
    main()
