"""An audit with a million distractors in a store of their own, against the same samples in one store."""

import json
import tempfile
from pathlib import Path

import xarray as xr

from benchmarks.harness import hardware, print_table, quickest, riskscale

OWNERS, SUBJECTS = 10_000, 1_010_000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        riskscale("simulate", folder / "joined", "--subjects", SUBJECTS, "--probes", OWNERS, "--dim", 128)
        data = xr.open_zarr(folder / "joined", consolidated=False)[["features", "subject"]]
        parts = {"gallery": data.isel(sample=slice(OWNERS)), "probes": data.isel(sample=slice(SUBJECTS, None))}
        parts["distractors"] = data[["features"]].isel(sample=slice(OWNERS, SUBJECTS))
        for part, samples in parts.items():
            samples.drop_attrs().compute().to_zarr(folder / part, consolidated=False, align_chunks=True)
        apart = folder / "gallery", "--probes", folder / "probes", "--distractors", folder / "distractors"
        rest = "--out", folder / "out", "--overwrite", "--json"
        runs = quickest(
            {
                "One store": lambda: riskscale("audit", folder / "joined", *rest),
                "Three stores": lambda: riskscale("audit", *apart, *rest),
            }
        )
    assert len({json.loads(run.output)["measured"]["cmc"][0]["rate"] for run in runs.values()}) == 1
    rows = [
        [way, f"{run.seconds:.1f} s", f"{run.seconds / runs['One store'].seconds:.2f}"] for way, run in runs.items()
    ]
    print_table([f"{OWNERS:,} probes, {SUBJECTS:,} subjects, on {hardware()}", "Whole audit", "Ratio"], rows)


if __name__ == "__main__":
    main()
