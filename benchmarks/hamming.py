"""Audits of binary codes: their speed beside faiss (``256``, ``2048``), and their forecasts on ties (``forecasts``).

Name some of the parts to run only those.
"""

import logging
import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from benchmarks import real
from benchmarks.harness import Run, hardware, print_table
from benchmarks.public import hamming_owner_tester
from benchmarks.speed import PROBES, Way, agree, at_both_sizes, audit, cached, peer, rank_one, show
from riskscale.runtime.cluster import connect

CHUNK_BYTES = 4 << 20
MATE_DEVIATIONS = 5  # A mate is this many deviations nearer than a stranger, so that about half of them come first.
FAISS_SETTINGS = list(product([True, False], [32, 512]))  # `use_heap` and `query_batch_size`.
TUNING_PROBES = 1024
SETS = ["lfw_dlib", "keystrokes", "verses", "glyphs", "places"]
GROWTHS = 10, 100


def simulated(store: Path, subjects: int, bits: int, *, with_masks: bool = False) -> Path:
    """Random packed codes, and then probes that are noisy copies of the first. A mask keeps three bits in four."""
    rng = np.random.default_rng(0)
    random_bytes = partial(rng.integers, 0, 256, (subjects + PROBES, bits // 8), np.uint8)
    codes = random_bytes()
    flipped_share = 0.5 - MATE_DEVIATIONS * 0.5 / math.sqrt(bits)
    codes[subjects:] = codes[:PROBES] ^ np.packbits(rng.random((PROBES, bits)) < flipped_share, axis=1)
    arrays = {"features": codes, "subject": np.r_[np.arange(subjects), np.arange(PROBES)]}
    if with_masks:
        arrays["mask"] = random_bytes() | random_bytes()
    group = zarr.create_group(store, attributes={"subjects": subjects})
    for name, values in arrays.items():
        chunks = CHUNK_BYTES // values[:1].nbytes, *values.shape[1:]
        group.create_array(name, data=values, chunks=chunks, compressors=None)
    return store


def by_hamming(store: Path) -> Run:
    return audit(store, "auto", "--metric", "hamming")


def best_faiss(large_store: Path) -> Way:
    search = partial(peer, "faiss_binary", large_store, TUNING_PROBES)
    seconds = {settings: search(*settings).seconds for settings in FAISS_SETTINGS}
    use_heap, query_batch = min(seconds, key=seconds.__getitem__)
    print(f"faiss is quickest with use_heap={use_heap} and query_batch_size={query_batch}.\n")
    return lambda store: peer("faiss_binary", store, PROBES, use_heap, query_batch)


def speed(bits: int, sizes: tuple[int, int], folder: Path) -> None:
    by_hamming(simulated(folder / "small", PROBES, bits))  # Compile the kernels first.
    stores = [simulated(folder / f"in-{size}", size, bits) for size in sizes]
    masked = {
        store: simulated(folder / f"masked-{size}", size, bits, with_masks=True)
        for store, size in zip(stores, sizes, strict=True)
    }
    ways: dict[str, Way] = {
        "faiss": partial(cached, best_faiss(stores[-1])),
        "Audit": partial(cached, by_hamming),
        "Audit, with masks": lambda store: cached(by_hamming, masked[store]),
    }
    pairs = at_both_sizes(ways, stores, [PROBES * size for size in sizes])
    agree(pairs["Audit"].large, pairs["faiss"].large)
    show(f"{bits:,} bits, {sizes[0]:,} and {sizes[1]:,} subjects, rank 1 {rank_one(pairs['Audit'].large):.0%}", pairs)


def forecasts(_: Path) -> None:
    """As ``real``, on embeddings that are cut to one bit a feature. Nothing in the models was fitted to these."""
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        pilots = (pilot for name in SETS for pilot in real.pilots(name, hamming_owner_tester, GROWTHS))
        found = pd.DataFrame(map(real.outcome, pilots))
    rows = [
        [
            f"{name}, {growth}×",
            f"{some.held.mean():.0%}",
            f"{100 * some.width.mean():.1f}",
            f"{real.rmse(some.recommended):.1f}",
            f"{some['fpir held 0.1'].mean():.0%}",
            f"{some['fnir held 0.1'].mean():.0%}",
        ]
        for (name, growth), some in found.groupby(["set", "growth"], sort=False)
    ]
    print_table(["", "Rank-1 interval holds", "Its width", "RMSE", "FPIR's holds", "FNIR's holds"], rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "256": partial(speed, 256, (300_000, 1_300_000)),
    "2048": partial(speed, 2048, (30_000, 150_000)),
    "forecasts": forecasts,
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(PARTS):
        raise SystemExit(f"There is no part {min(unknown)}. Choose from: {', '.join(PARTS)}.")
    print(hardware(), end="\n\n")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
