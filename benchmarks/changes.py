"""Whether audits find what was planted, how often ``compare`` is wrong, and what the report costs."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.forecasts import analyse
from benchmarks.harness import hardware, print_table, riskscale
from riskscale import run_audit
from riskscale.analysis.base import Analysis
from riskscale.analysis.changes import difference
from riskscale.analysis.probes import ProbeSet
from riskscale.commands.simulate import Population
from riskscale.models.hypergeometric import hits
from riskscale.runtime.cluster import connect

OWNERS, TESTERS, TRIALS = 5000, 5000, 1000


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class World:
    """Embeddings, with who beats whom worked out once. A trial draws owners, their probes and a gallery from them."""

    def __init__(self, noise: float) -> None:
        owners, testers = 4 * OWNERS, 8 * TESTERS
        people = Population(owners, 32, 0, noise)
        templates = unit(people.templates(np.arange(owners + testers)))
        self.beaten = []  # For two probes of each owner, a bit for each tester.
        for probes in unit(people.probes(np.arange(2 * owners))).reshape(2, owners, -1):
            mated = (probes * templates[:owners]).sum(axis=1, keepdims=True)
            blocks = (slice(top, top + 1000) for top in range(0, owners, 1000))
            self.beaten.append(np.vstack([np.packbits(probes[b] @ templates[owners:].T > mated[b], 1) for b in blocks]))

    def counts(self, probe: int, owners: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        mask = np.packbits(np.isin(np.arange(8 * TESTERS), gallery)).view(np.uint64)
        return np.bitwise_count(self.beaten[probe][owners].view(np.uint64) & mask).sum(axis=1, dtype=np.int64)

    @property
    def rate(self) -> float:
        above = np.bitwise_count(np.vstack(self.beaten)).sum(axis=1, dtype=np.int64)
        return float(hits(above, 0 * above, 0 * above + 8 * TESTERS, TESTERS + 1, 1).mean())


def world_with(rate: float) -> World:
    noises, worlds = [1.2, 1.3], []
    for step in range(4):
        worlds.append(World(noises[step]))
        if step:
            slope = (worlds[-1].rate - worlds[-2].rate) / (noises[step] - noises[step - 1] or 1)
            noises.append(noises[step] + (rate - worlds[-1].rate) / (slope or 1))
    return worlds[-1]


def comparisons() -> None:
    rng = np.random.default_rng(0)
    blank = analyse(np.ones(OWNERS), rng.random((OWNERS, 4))).probes

    def audit(world: World, probe: int, owners: np.ndarray, gallery: np.ndarray) -> Analysis:
        counts = {"above": world.counts(probe, owners, gallery), "testers": np.full(OWNERS, len(gallery))}
        return Analysis(ProbeSet.of(replace(blank.summary, **counts)))

    same, worse = world_with(0.85), world_with(0.82)
    cases = {
        "Unchanged, gallery doubled, the same probes": (same, 0, 2 * TESTERS),
        "Unchanged, gallery doubled, new probes": (same, 1, 2 * TESTERS),
        f"From {same.rate:.3f} to {worse.rate:.3f}, new probes": (worse, 1, TESTERS),
    }
    rows = []
    for name, (world, probe, testers) in cases.items():
        verdicts = []
        for _ in range(TRIALS):
            owners, gallery = rng.choice(4 * OWNERS, OWNERS, replace=False), rng.permutation(8 * TESTERS)
            old, new = audit(same, 0, owners, gallery[:TESTERS]), audit(world, probe, owners, gallery[:testers])
            verdicts.append(difference(old, new, TESTERS + 1, 1).verdict)
        rows.append([name, *(f"{verdicts.count(verdict) / TRIALS:.1%}" for verdict in ("worse", "better"))])
    print_table([f"{OWNERS:,} paired owners, {TRIALS:,} trials", "Called worse", "Called better"], rows)


def planted(folder: Path) -> None:
    """A tenth of 2,000 owners have noisier probes, and 50 are enrolled twice, from another sample."""
    people, rng = Population(2000, 128, 0, 0.7), np.random.default_rng(0)
    subject, probes = np.arange(6000) % 2000, people.probes(np.arange(6050))
    probes[:6000][subject % 10 == 3] += rng.normal(0, 1.5, (600, 128))
    ids = np.r_[np.arange(5000), 10_000 + np.arange(50), subject]
    variables = {
        "features": (
            ("sample", "feature"),
            np.vstack([people.templates(np.arange(5000)), probes[6000:], probes[:6000]]),
        ),
        **{"subject": ("sample", ids), "site": ("sample", ids % 10)},
    }
    result = run_audit(xr.Dataset(variables), folder / "planted", by="site")
    worst, listed = result.cohorts[0].disparities[0], result.at_risk.suspected_duplicates
    true = sum(int(found.tester) == 10_000 + int(found.owner) for found in listed)
    row = [f"{worst.group} (planted: 3), {worst.ratio:.1f} times", f"{true} of 50", str(len(listed) - true)]
    print_table(["Worst cohort", "Duplicates found", "Others suspected"], [row])


def report(folder: Path) -> None:
    riskscale("simulate", folder / "in", "--subjects", 10_000, "--probes", 1_000_000, "--dim", 32)
    riskscale("audit", folder / "in", "--out", folder / "out", "--by", "cluster")
    run, size = riskscale("report", folder / "out"), (folder / "out" / "report.html").stat().st_size
    print_table(
        [f"A million probes, on {hardware()}", "Size"], [[f"`report`: {run.seconds:.1f} s", f"{size / 1e6:.2f} MB"]]
    )


def main() -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, connect() as client, client.as_current():
        planted(Path(name))
        comparisons()
        report(Path(name))


if __name__ == "__main__":
    main()
