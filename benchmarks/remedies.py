"""What each remedy gains on public data, what normalisation costs, and how well improved scores are forecast.

Name some of the parts to run only those.
"""

import logging
import sys
import tempfile
from collections import Counter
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
from riskscale.fusion import drift
from riskscale.fusion.codes import limits_of
from riskscale.fusion.mapping import Matcher, fitted, in_order
from riskscale.fusion.record import Fusion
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


def _with_codes(scores: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(scores.shape) < 0.01, -9999, scores)


def fusion(folder: Path) -> None:
    face, finger = bssr1("face_c"), bssr1("finger_right")
    noise = bssr1("face_c", lambda scores: np.random.default_rng(0).normal(size=scores.shape))
    cases = {
        "face_c alone": face,
        "finger_right alone": finger,
        **{f"Both, by `{method}`": fused(folder, [face, finger], method) for method in ("tail", "z", "logistic")},
        "`z`, with 1% of face_c at −9999": fused(folder, [bssr1("face_c", _with_codes), finger], "z"),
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


def _mapping_of(scores: np.ndarray, method: str) -> tuple[Fusion, np.ndarray]:
    """As ``fuse`` would fit it to a matrix with the mates on its diagonal, and the non-matches that it would use."""
    is_mate = np.eye(len(scores), dtype=bool)
    limits = limits_of(scores[is_mate], scores[~is_mate], method)
    ordered = in_order(scores[~is_mate & ~limits.failed(scores)])
    matcher = Matcher("", None, True, limits=limits, fitted_without_codes=True)
    return Fusion(method, (fitted(matcher, ordered, method),), len(scores), len(scores)), ordered


def _verdict(old: np.ndarray, new: np.ndarray, method: str) -> str:
    given, _ = _mapping_of(old, method)
    _, ordered = _mapping_of(new, method)
    found = drift.misfit(given, given.matchers[0], ordered, len(new))
    return "refused" if found > 1 else "warned" if found > drift.MILD else "passed"


def _population(rng: np.random.Generator) -> np.ndarray:
    """Half of the variance of a non-match is the doing of its two people."""
    size = 517
    return (
        rng.normal(0, 0.7, (size, size)) + rng.normal(0, 0.5, (size, 1)) + rng.normal(0, 0.5, size) + 3 * np.eye(size)
    )


def mappings(folder: Path) -> None:
    """How often --mapping refuses or warns of one input. It is fitted to 250 people, and applied to others."""
    rng = np.random.default_rng(0)
    names = "face_c", "face_g", "finger_left", "finger_right"
    matchers = {name: bssr1(name).scores.values for name in names}
    matchers |= {"normal": _population(rng), "skewed": np.exp(_population(rng) / 2)}

    def moved(name: str, shift: float, stretch: float) -> np.ndarray:
        scores = matchers[name]
        _, ordered = _mapping_of(scores, "z")
        return (scores - ordered.mean()) * stretch + ordered.mean() + shift * ordered.std()

    cases: list[tuple[str, int, Callable[[str], np.ndarray]]] = [
        *((f"{people} other people", people, matchers.__getitem__) for people in (250, 50, 10, 4)),
        ("Up by 0.2 deviations, and 10% wider", 250, partial(moved, shift=0.2, stretch=1.1)),
        ("Down by 0.3 deviations, and 10% narrower", 250, partial(moved, shift=-0.3, stretch=0.9)),
        ("Up by 2 deviations", 250, partial(moved, shift=2, stretch=1)),
        ("Times 2", 250, lambda name: 2 * matchers[name]),
        ("Times 0.5", 250, lambda name: matchers[name] / 2),
        ("Times 100, for 10 people", 10, lambda name: 100 * matchers[name]),
        ("Another kind of matcher", 250, lambda name: matchers["face_c" if name == "face_g" else "face_g"]),
    ]
    rows = []
    for case, people, changed in cases:
        verdicts: dict[str, Counter[str]] = {"tail": Counter(), "z": Counter()}
        for name, scores in matchers.items():
            new_scores = changed(name)
            for _ in range(25):
                order = rng.permutation(len(scores))
                old = scores[np.ix_(order[:250], order[:250])]
                new = new_scores[np.ix_(order[-people:], order[-people:])]
                for method, counts in verdicts.items():
                    counts[_verdict(old, new, method)] += 1
        shares = [counts[verdict] / counts.total() for counts in verdicts.values() for verdict in ("refused", "warned")]
        rows.append([case, *(f"{share:.0%}" for share in shares)])
    print_table(["New scores", "`tail`: refused", "Warned", "`z`: refused", "Warned"], rows)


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


def _enrolling_several(name: str, least: int, most: int) -> xr.Dataset:
    """Each subject that has ``least`` samples enrols up to ``most`` at random. Up to two of the rest are its probes."""
    data = np.load(path_of(name))
    order = np.random.default_rng(0).permutation(len(data["subject"]))
    order = order[np.argsort(data["subject"][order], kind="stable")]
    subject = data["subject"][order]
    vectors = data["features" if "features" in data else "images"][order].reshape(len(order), -1)
    first = np.searchsorted(subject, subject)
    place = np.arange(len(subject)) - first
    count = np.searchsorted(subject, subject, side="right") - first
    enrolled = np.clip(count - 1, 1, most)
    variables = {
        "features": (("sample", "feature"), vectors),
        "subject": ("sample", subject),
        "enrolled": ("sample", place < enrolled),
        "is_first": ("sample", place == 0),
    }
    return xr.Dataset(variables).isel(sample=(count >= least) & (place < enrolled + 2))


def averaging(folder: Path) -> None:
    """The same probes against one sample of each subject, against all that are enrolled, and against their mean."""
    others = ("lfw158_arcface", "keystrokes", "orl", "yaleb", "omniglot")
    cases = [("lfw_dlib", 1), ("lfw_dlib", 6), *((name, 1) for name in others)]
    rows = []
    for name, least in cases:
        several = _enrolling_several(name, least, most=5)
        one = several.isel(sample=(several.is_first | ~several.enrolled).values)
        ways = {"One": (one, None), "All kept": (several, None), "Averaged": (several, "subject")}
        for way, (data, average) in ways.items():
            result = run_audit(data, folder / uuid4().hex, ranks=1, target_fpirs=(0.1, 0.01), average=average)
            size = result.counts.gallery_size
            points = [point for point in result.operating_points if point.size == size]
            fnirs = [f"{point.rates.fnir:.1%}" if point.rates else "" for point in points]
            threshold = f"{points[0].threshold:.3f}" if points[0].threshold else ""
            rows.append([f"{name}, {size:,} subjects", way, f"{1 - result.rate(size):.1%}", *fnirs, threshold])
    print_table(["Data", "Enrolled samples", *HEADER[:3], "Threshold for FPIR 10%"], rows)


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


PARTS = {part.__name__: part for part in (fusion, mappings, embeddings, averaging, forecasts, cost)}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        for part in sys.argv[1:] or PARTS:
            with tempfile.TemporaryDirectory() as name:
                PARTS[part](Path(name))
