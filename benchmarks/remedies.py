"""What fusion, normalisation and TBT gain on public data, what normalisation costs, and how well both are forecast.

Name some of the parts to run only those.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from benchmarks.forecasts import analyse, rmse
from benchmarks.harness import hardware, print_table, quickest
from benchmarks.public import path_of
from benchmarks.speed import PROBES, audit, simulated
from riskscale import fuse, run_audit, train_tbt
from riskscale.analysis.changes import difference
from riskscale.runtime.cluster import connect

HEADER = ["Rank-1 misses", "FNIR at FPIR 10%", "FNIR at FPIR 1%", "Rank-1 misses among ten times as many"]


def figures(folder: Path, data: Any, **options: Any) -> list[str]:
    result = run_audit(data, folder / uuid4().hex, ranks=1, target_fpirs=(0.1, 0.01), **options)
    size = result.counts.gallery_size
    fnirs = [point.rates.fnir for point in result.operating_points if point.size == size]
    return [f"{rate:.1%}" for rate in (1 - result.rate(size), *fnirs, 1 - result.rate(10 * size))]


def bssr1(name: str, change: Callable[[np.ndarray], np.ndarray] = np.positive) -> xr.Dataset:
    data = np.load(path_of(f"bssr1_{name}"))
    ids = {f"{side}_subject": (side, data[f"{side}_subject"]) for side in ("probe", "gallery")}
    scores = ("probe", "gallery"), change(data["scores"].astype(float))
    return xr.Dataset({"scores": scores, **ids}, attrs={"higher_is_better": True})


def fused(folder: Path, inputs: list[xr.Dataset], method: str = "tail") -> Path:
    fuse(inputs, store := folder / uuid4().hex, method=method)
    return store


def fusion(folder: Path) -> None:
    face, finger = bssr1("face_c"), bssr1("finger_right")
    noise = bssr1("face_c", lambda scores: np.random.default_rng(0).normal(size=scores.shape))
    cases = {
        "face_c alone": face,
        "finger_right alone": finger,
        **{f"Both, by `{method}`": fused(folder, [face, finger], method) for method in ("tail", "z", "logistic")},
        "`tail`, with `exp(20 × face_c)`": fused(folder, [bssr1("face_c", lambda x: np.exp(20 * x)), finger]),
        "`tail`, with `exp(finger_right)`": fused(folder, [face, bssr1("finger_right", np.exp)]),
        **{
            f"`{m}`, with a third matcher of noise": fused(folder, [face, finger, noise], m)
            for m in ("tail", "logistic")
        },
        "face_c and face_g, by `tail`": fused(folder, [face, bssr1("face_g")]),
        "All four, by `tail`": fused(folder, [face, finger, bssr1("face_g"), bssr1("finger_left")]),
    }
    print_table(["BSSR1, 517 people", *HEADER], [[name, *figures(folder, data)] for name, data in cases.items()])


def split(name: str) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """A random third of the subjects, and the rest."""
    vectors, subject = (np.load(path_of(name))[key] for key in ("features", "subject"))
    apart = np.isin(subject, np.random.default_rng(0).permutation(everyone := np.unique(subject))[: len(everyone) // 3])
    return (vectors[apart], subject[apart]), (vectors[~apart], subject[~apart])


def embeddings(folder: Path) -> None:
    for name in ("lfw_dlib", "keystrokes"):
        (third, rest), model = split(name), folder / name
        train_tbt(third, model)
        cohort = third[0][np.unique(third[1], return_index=True)[1]]
        cases = {
            "Raw": {},
            "Normalised": {"normalise": cohort},
            "TBT": {"transform": model},
            "TBT, then normalised": {"transform": model, "normalise": cohort},
        }
        rows = [[case, *figures(folder, rest, **options)] for case, options in cases.items()]
        print_table([f"{name}, {len(set(rest[1])):,} people", *HEADER], rows)


def _matrices(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Raw and normalised cosines, and which are the mates."""
    (cohort, people), (vectors, subject) = split(name)
    cohort = cohort[np.unique(people, return_index=True)[1]]
    cohort, vectors = (x / np.linalg.norm(x.astype(float), axis=1, keepdims=True) for x in (cohort, vectors))
    offsets, first = np.sort(vectors @ cohort.T)[:, -10:].mean(axis=1) / 2, np.unique(subject, return_index=True)[1]
    probes = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(subject)), first))[:3000]
    raw = vectors[probes] @ vectors[first].T
    return raw, raw - offsets[probes, None] - offsets[first], subject[probes, None] == subject[first]


def forecasts(folder: Path) -> None:
    """From ten random parts of the testers: the rank-1 rate, FNIR at an FPIR of 10%, and the gain over raw scores."""
    cases = [
        (f"{name}, normalised", *_matrices(name), growth) for name in ("lfw_dlib", "keystrokes") for growth in (10, 100)
    ]
    for pair in (("face_c", "finger_right"), ("face_g", "finger_left"), ("face_c", "face_g")):
        raw, store = bssr1(pair[0]), xr.open_zarr(fused(folder, list(map(bssr1, pair))), consolidated=False)
        own = raw.probe_subject.values[:, None] == raw.gallery_subject.values
        cases.append((" and ".join(pair), raw.scores.values, store.scores.values.astype(float), own, 10))
    rows = []
    for name, raw, scores, own, growth in cases:
        size, owners, found = scores.shape[1], own.argmax(axis=1), []
        (before, _), (truth, peaks) = (
            (np.mean(x[own] > (peaks := np.where(own, -np.inf, x).max(axis=1))), peaks) for x in (raw, scores)
        )
        fnir = 1 - np.mean(scores[own] > np.maximum(peaks, np.quantile(peaks, 0.9)))
        for draw in range(10):
            some = np.random.default_rng(draw).permutation(size)[: size // growth + 1]
            old, new = (
                analyse(x[own], np.where(own[:, some], x[:, some[-1:]], x[:, some])[:, :-1], owners)
                for x in (raw, scores)
            )
            rate, low, high = new.estimator.estimate("recommended", size, 1)
            row, gain = new.open_set.operating_point(0.1, size, 1).rates, difference(old, new, size, 1)
            held = low <= truth <= high, row.fnir_low <= fnir <= row.fnir_high, gain.low <= truth - before <= gain.high
            found.append((rate - truth, *held))
        errors, *held = zip(*found, strict=True)
        rows.append([name, f"{growth}×", f"{rmse(errors):.1f}", *(f"{np.mean(each):.0%}" for each in held)])
    print_table(["Scores", "Growth", "Rank-1 RMSE", "Intervals that hold: rank 1", "FNIR", "The gain"], rows)


def cost(folder: Path) -> None:
    store, cohort = (
        simulated(folder / "in", 1_000_000, PROBES, 128),
        simulated(folder / "cohort", 1915, 1, 128, "--seed", 1),
    )
    runs = quickest({"Raw": partial(audit, store), "Normalised": partial(audit, store, "auto", "--normalise", cohort)})
    rows = [[name, f"{run.seconds:.1f} s", f"{run.seconds / runs['Raw'].seconds:.2f}"] for name, run in runs.items()]
    print_table(
        [f"10,000 probes, a million subjects, a cohort of 1,916, on {hardware()}", "Whole audit", "Ratio"], rows
    )


PARTS = {part.__name__: part for part in (fusion, embeddings, forecasts, cost)}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        for part in sys.argv[1:] or PARTS:
            with tempfile.TemporaryDirectory() as name:
                PARTS[part](Path(name))
