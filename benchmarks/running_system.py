"""A running system: the pilot's people in its gallery, its reviewers' verdicts, and the mates that its index loses.

Name some of the parts to run only those.
"""

import logging
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.duplicates import first_and_later, with_second_samples
from benchmarks.harness import hardware, print_table, quickest, riskscale
from benchmarks.public import DATA
from riskscale import Result, find_duplicates, run_audit
from riskscale.runtime.cluster import connect
from riskscale.text.wording import interval
from tests.indexes import in_faiss, in_pgvector
from tests.services import postgres

DRAWS = 20
OWNERS = 600


def unit_vectors(name: str) -> tuple[np.ndarray, np.ndarray]:
    data = np.load(DATA / f"{name}.npz")
    vectors = data["features"].astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), data["subject"]


class Draw(NamedTuple):
    """Rows of a data set."""

    pilot: np.ndarray  # The first two samples of each owner.
    strangers: np.ndarray  # The first of everyone else.
    thirds: np.ndarray  # Of each owner.


def draw(subject: np.ndarray, owners: int, seed: int) -> Draw:
    by_subject = np.argsort(subject, kind="stable")
    _, starts, counts = np.unique(subject[by_subject], return_index=True, return_counts=True)
    chosen = np.random.default_rng(seed).choice(starts[counts >= 3], owners, replace=False)
    pilot = by_subject[np.r_[chosen, chosen + 1]]
    return Draw(pilot, strangers=by_subject[np.setdiff1d(starts, chosen)], thirds=by_subject[chosen + 2])


def audit_at_measured_size(folder: Path, pilot: object, live: object, **options: object) -> Result:
    quick = {"ranks": 1, "target_fpirs": [0.1, 0.01], "target_rates": [], "overwrite": True}
    return run_audit(pilot, folder, distractors=[live], **quick, **options)


def overlap(folder: Path) -> None:
    """Each draw has 600 owners of lfw_dlib, with a third photograph of some among the 5,149 other people."""
    vectors, subject = unit_vectors("features/lfw_dlib")
    clean_fnirs = {}
    rows = []
    for present in (0, 30, 60, 120):
        found = []
        for seed in range(DRAWS):
            drawn = draw(subject, OWNERS, seed)
            pilot = vectors[drawn.pilot], subject[drawn.pilot]
            live = np.r_[drawn.strangers, drawn.thirds[:present]]
            result = audit_at_measured_size(folder / "audit", pilot, vectors[live], sizes=OWNERS + len(live))
            assert result.overlap and result.operating_points[0].rates
            bad = result.operating_points[0].rates
            good = (result.operating_points_without_duplicates or result.operating_points)[0].rates
            clean = clean_fnirs.setdefault(seed, bad.fnir)
            found.append(
                {
                    "flagged": result.overlap.found,
                    "estimate": result.overlap.estimate,
                    "covered": result.overlap.low <= present <= result.overlap.high,
                    "good": good.fnir,
                    "bad": bad.fnir,
                    "in range": good.fnir <= clean <= bad.fnir,
                    "in interval": bad.fnir_low <= clean <= bad.fnir_high,
                }
            )
        total = pd.DataFrame(found).sum()
        rows.append(
            [
                f"{present} ({present / OWNERS:.0%})",
                f"{total.flagged:.0f}",
                f"{total.estimate / DRAWS:.0f}",
                f"{total.covered:.0f}",
                f"{total.good / DRAWS:.1%} to {total.bad / DRAWS:.1%}",
                f"{total['in range']:.0f}",
                f"{total['in interval']:.0f}",
            ]
        )
    header = ["Owners there", "Flagged", "Mean estimate", "Its interval holds", "Mean range of FNIR at FPIR 10%"]
    print_table([*header, "The range holds the clean FNIR", "With its interval"], rows)


def other_sets(folder: Path) -> None:
    """How often other data sets are flagged, with none of the owners among the distractors and with a tenth."""

    def outcomes(audits: Iterable[Result]) -> str:
        codes = Counter(notice.code for result in audits for notice in result.warnings)
        return f"{codes['owners-among-distractors']} ({codes['overlap-unseen']})"

    def audit(pilot: np.ndarray, live: np.ndarray) -> Result:
        return audit_at_measured_size(folder / "audit", (vectors[pilot], subject[pilot]), vectors[live], sizes=100)

    rows = []
    for name, owners in (("keystrokes", OWNERS), ("lfw158_arcface", 80)):
        vectors, subject = unit_vectors(f"features/{name}")
        draws = [draw(subject, owners, seed) for seed in range(DRAWS)]
        with_none = outcomes(audit(drawn.pilot, drawn.strangers) for drawn in draws)
        with_some = outcomes(
            audit(drawn.pilot, np.r_[drawn.strangers, drawn.thirds[: owners // 10]]) for drawn in draws
        )
        rows.append([name, with_none, with_some])
    for name in LARGE:  # They have no third sample to put among the distractors.
        vectors, subject = unit_vectors(f"large/{name}")
        first, later = first_and_later(subject)
        alike, unlike = [], []
        for seed in range(DRAWS):
            rng = np.random.default_rng(seed)
            seconds = rng.choice(later, OWNERS, replace=False)
            is_owner = np.isin(subject[first], subject[seconds])
            strangers = rng.permutation(first[~is_owner])[:10_000]
            alike.append(audit(np.r_[first[is_owner], seconds], strangers))
            unlike.append(audit(np.r_[seconds, first[is_owner]], strangers))
        rows += [[name, outcomes(alike), ""], [f"{name}, enrolled by the other kind of sample", outcomes(unlike), ""]]
    print_table(["Set", "Flagged with none there (or told that it could go unseen)", "With a tenth"], rows)


def with_ids(vectors: np.ndarray, rows: np.ndarray) -> xr.Dataset:
    """Each record's id is its row in the data set."""
    return xr.Dataset({"features": (("sample", "feature"), vectors[rows]), "sample_id": ("sample", rows)})


def judge(sheet: Path, count: int, subject: np.ndarray, labels_first: bool = False) -> tuple[pd.DataFrame, int]:
    """True verdicts on the first pairs of a sheet, and how many of the first hundred are one person."""
    pairs = pd.read_csv(sheet)[:count]
    is_same = (pairs.id_a if labels_first else subject[pairs.id_a]) == subject[pairs.id_b]
    return pairs.assign(verdict=np.where(is_same, "same", "different")), int(is_same[:100].sum())


def verdicts(folder: Path) -> None:
    """100 second photographs among the first ones of lfw_dlib, and true verdicts on a hundred pairs at a time."""
    vectors, subject = unit_vectors("features/lfw_dlib")
    found = []
    for seed in range(DRAWS):
        rows = with_second_samples(subject, 100, seed)
        scores = vectors[rows].astype(float) @ vectors[rows].astype(float).T
        best_stranger = np.where(subject[rows, None] == subject[rows], -1, scores).max(axis=1)
        options = {"sizes": len(rows), "target_fpirs": 0.01}
        for reviewed in range(0, 400, 100):
            out = folder / f"{seed}-{reviewed}"
            result = find_duplicates(with_ids(vectors, rows), out, **options)
            threshold = result.operating_points[0].threshold
            judged, same_in_next = judge(out / "duplicates.csv", 100, subject)
            judged.to_csv(out / "duplicates.csv", index=False)
            options["since"] = out
            assert result.review
            found.append(
                {
                    "reviewed": reviewed,
                    "threshold": threshold,
                    "without": result.operating_points_without_duplicates[0].threshold,
                    "fpir": np.mean(best_stranger >= threshold),
                    "expected": result.review.expected_in_next,
                    "held": same_in_next,
                }
            )
    table = [
        [
            str(reviewed),
            f"{of_stage.threshold.mean():.4f}",
            f"{of_stage.without.mean():.4f}",
            f"{of_stage.fpir.min():.2%} to {of_stage.fpir.max():.2%}",
            f"{of_stage.expected.mean():.1f}",
            f"{of_stage.held.mean():.1f}",
            f"{(of_stage.expected - of_stage.held).abs().mean():.1f}",
        ]
        for reviewed, of_stage in pd.DataFrame(found).groupby("reviewed")
    ]
    header = ["Pairs reviewed", "Threshold for FPIR 1%", "Without likely duplicates", "True FPIR at the first"]
    print_table([*header, "Duplicates expected in the next 100", "Found there", "Mean error"], table)


def pilot_verdicts(folder: Path) -> None:
    """120 of 600 owners are among the distractors, and the audit's own pairs are reviewed a hundred at a time."""
    vectors, subject = unit_vectors("features/lfw_dlib")
    found = []
    for seed in range(DRAWS // 2):
        drawn = draw(subject, OWNERS, seed)
        pilot = vectors[drawn.pilot], subject[drawn.pilot]
        size = OWNERS + len(drawn.strangers)
        clean = audit_at_measured_size(folder / "clean", pilot, vectors[drawn.strangers], sizes=size)
        live = with_ids(vectors, np.r_[drawn.strangers, drawn.thirds[:120]])
        out = folder / str(seed)
        for reviewed in range(0, 400, 100):
            result = audit_at_measured_size(out, pilot, live, sizes=size)
            judged, same_in_next = judge(out / "duplicates.csv", 100, subject, labels_first=True)
            judged.to_csv(out / "duplicates.csv", index=False)
            assert result.review and result.overlap
            found.append(
                {
                    "reviewed": reviewed,
                    "flagged": result.overlap.found,
                    "confirmed": result.review.confirmed,
                    "fnir": result.operating_points[0].rates.fnir,
                    "clean": clean.operating_points[0].rates.fnir,
                    "expected": result.review.expected_in_next,
                    "held": same_in_next,
                }
            )
    means = pd.DataFrame(found).groupby("reviewed").mean()
    table = [
        [
            str(reviewed),
            f"{row.confirmed:.0f}",
            f"{row.flagged:.0%}",
            f"{row.fnir:.1%}",
            f"{row.clean:.1%}",
            f"{row.expected:.1f}",
            f"{row.held:.1f}",
        ]
        for reviewed, row in means.iterrows()
    ]
    header = ["Pairs reviewed", "Confirmed", "Flagged", "FNIR at FPIR 10%", "Clean", "Expected in the next 100"]
    print_table([*header, "Found there"], table)


def left_out(folder: Path) -> None:
    """With 120 owners among the distractors, do labels or true verdicts give the clean audit's counts?"""
    vectors, subject = unit_vectors("features/lfw_dlib")
    equal_draws: Counter[str] = Counter()
    for seed in range(DRAWS):
        drawn = draw(subject, OWNERS, seed)
        there = drawn.thirds[:120]
        live = np.random.default_rng(seed).permutation(np.r_[drawn.strangers, there])
        pd.DataFrame({"id_a": subject[there], "id_b": there, "verdict": "same"}).to_csv(folder / "verdicts.csv")
        ways = {
            "clean": (vectors[drawn.strangers], {}),
            "By labels": ((vectors[live], subject[live]), {}),
            "By verdicts": (with_ids(vectors, live), {"verdicts": folder / "verdicts.csv"}),
        }
        counts = {}
        for way, (distractors, options) in ways.items():
            pilot = vectors[drawn.pilot], subject[drawn.pilot]
            result = audit_at_measured_size(folder / way, pilot, distractors, sizes=5749, **options)
            counts[way] = result.counts, result.measured.cmc, result.operating_points
        equal_draws.update({way: counts[way] == counts["clean"] for way in list(ways)[1:]})
    print_table(["Left out", "Draws with the clean counts"], [[way, str(int(n))] for way, n in equal_draws.items()])


LARGE = ("verses", "glyphs", "places")


def lists_of(gallery: np.ndarray, probes: np.ndarray) -> Iterator[tuple[str, np.ndarray | pd.DataFrame]]:
    """The best ten by each index, at two settings."""
    lists = round(math.sqrt(len(gallery)))
    for factory, setting, values in (("HNSW16", "efSearch", (16, 64)), (f"IVF{lists},Flat", "nprobe", (4, 16))):
        settings = [f"{setting}={value}" for value in values]
        for setting_used, found in zip(settings, in_faiss(gallery, probes, factory, settings), strict=True):
            yield f"faiss {factory.split(',')[0].rstrip('0123456789')}, {setting_used}", found
    with postgres() as server:
        settings = [f"hnsw.ef_search={value}" for value in (16, 64)]
        for setting_used, table in zip(settings, in_pgvector(server, gallery, probes, "hnsw", settings), strict=True):
            yield f"pgvector HNSW, {setting_used.removeprefix('hnsw.')}", table


def index(folder: Path) -> None:
    """The mates that real indexes lose on the large galleries. Each count is checked against a brute force."""
    for name in LARGE:
        vectors, subject = unit_vectors(f"large/{name}")
        stored = np.load(DATA / f"large/{name}.npz")["features"]
        enrolled, searched = first_and_later(subject)
        mate = pd.Index(subject[enrolled]).get_indexer(subject[searched])
        exact = stored / np.linalg.norm(stored.astype(float), axis=1, keepdims=True)
        is_first = np.empty(len(searched), bool)
        for probe, row in enumerate(searched):
            scores = exact[enrolled] @ exact[row]
            is_first[probe] = (scores > scores[mate[probe]] + 1e-12).sum() == 0 and (
                scores >= scores[mate[probe]] - 1e-12
            ).sum() <= 10
        rows = []
        for setting, lists in lists_of(vectors[enrolled], vectors[searched]):
            gallery, probes = ((stored[rows_of], subject[rows_of]) for rows_of in (enrolled, searched))
            options = {"sizes": len(enrolled), "ranks": 1, "target_fpirs": 0.1, "overwrite": True}
            result = run_audit(gallery, folder / "audit", probes=probes, returned=lists, **options)
            loss = result.returned
            assert loss
            if isinstance(lists, pd.DataFrame):
                lists = lists.pivot(index="probe", columns="rank", values="gallery").to_numpy()
            is_right = loss.lost_mates == (is_first & ~(lists == mate[:, None]).any(axis=1)).sum()
            is_right &= math.isclose(loss.rank1, np.mean(lists[:, 0] == mate))
            fnirs = (answers.operating_points[0].rates.fnir for answers in (loss, result))
            rows.append(
                [
                    setting,
                    interval(loss.lost_share, loss.lost_low, loss.lost_high),
                    f"{loss.rank1:.1%} ({loss.exact_rank1:.1%})",
                    "{:.1%} ({:.1%})".format(*fnirs),
                    f"{loss.index_share:.0%}",
                    "yes" if is_right else "NO",
                ]
            )
        header = [
            f"{name}, {len(enrolled):,}",
            "Searches with a lost mate",
            "Rank 1 (exact)",
            "FNIR at FPIR 10% (exact)",
        ]
        print_table([*header, "The index's share of the misses", "As a brute force"], rows)


def speed(folder: Path) -> None:
    """What the test for an overlap, and an index's lists, add to an audit of a million subjects."""
    rng = np.random.default_rng(0)
    rows = []
    for probe_count in (1000, 10_000):
        gallery = rng.standard_normal((1_000_000, 128), np.float32)
        probes = gallery[:probe_count] + rng.standard_normal((probe_count, 128), np.float32)
        people = np.arange(len(gallery))
        for name, rows_of in (("all", slice(None)), ("pilot", slice(probe_count)), ("live", slice(probe_count, None))):
            labels = {} if name == "live" else {"subject": ("sample", people[rows_of])}
            data = xr.Dataset({"features": (("sample", "feature"), gallery[rows_of]), **labels})
            data.chunk(sample=8192).to_zarr(
                folder / f"{name}.zarr", mode="w", consolidated=False, write_empty_chunks=True
            )
        np.savez(folder / "probes.npz", features=probes, subject=people[:probe_count])
        np.save(
            folder / "lists.npy", np.c_[people[:probe_count], rng.integers(probe_count, len(gallery), (probe_count, 9))]
        )
        audit = partial(riskscale, "audit", "--probes", folder / "probes.npz", "--out", folder / "audit", "--overwrite")
        runs = quickest(
            {
                "one gallery": partial(audit, folder / "all.zarr"),
                "returned": partial(audit, folder / "all.zarr", "--returned", folder / "lists.npy"),
                "distractors": partial(audit, folder / "pilot.zarr", "--distractors", folder / "live.zarr"),
            }
        )
        plain = runs["one gallery"].seconds
        cells = [f"{run.seconds:.1f} s ({run.seconds / plain:.2f}), {run.client_gib:.2f} GiB" for run in runs.values()]
        rows.append([f"{probe_count:,}", *cells])
    print_table(["Probes", "One gallery", "With `--returned`", "As a pilot and `--distractors`"], rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "overlap": overlap,
    "other-sets": other_sets,
    "left-out": left_out,
    "verdicts": verdicts,
    "pilot-verdicts": pilot_verdicts,
    "index": index,
    "speed": speed,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(hardware(), end="\n\n")
    with connect() as client, client.as_current():
        for part in sys.argv[1:] or PARTS:
            with tempfile.TemporaryDirectory() as name:
                PARTS[part](Path(name))
