"""How good the workloads and the gates are, on simulations."""

import logging
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from benchmarks.forecasts import analyse
from benchmarks.harness import print_table
from riskscale import predict, run_audit
from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.gates import gates
from riskscale.analysis.probes import ProbeSet
from riskscale.commands.simulate import Population
from riskscale.options.audit import Questions
from riskscale.options.gates import Gates
from riskscale.runtime.cluster import connect


def enrolment(seed: int, size: int = 50_000, pilot: int = 5000) -> list[str]:
    """Each newcomer is searched against all before it. The audit has the first of them, and as many strangers."""
    people = Population(size + pilot, 128, seed)
    vectors = people.templates(np.arange(size + pilot))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    probes = np.concatenate([people.probes(np.arange(100)), vectors[size:]]), np.r_[:100, size : size + pilot]
    with tempfile.TemporaryDirectory() as folder:
        run_audit((vectors[:pilot], np.arange(pilot)), folder, probes=probes, sizes=pilot, ranks=1)
        forecasts = predict(folder, sizes=size, enrol_from=pilot).workloads
    peaks = []
    for first in range(pilot, size, 1000):
        scores = vectors[first : first + 1000] @ vectors[: first + 1000].T
        scores[:, first:][np.triu_indices(1000)] = -1
        peaks.append(scores.max(axis=1))
    peaks = np.concatenate(peaks)
    return [f"{(peaks >= w.threshold).sum():,} in {w.low:,.0f} to {w.high:,.0f}" for w in forecasts]


def simulated(rng: np.random.Generator, blank: Analysis, shift: Any = 0.0, noise: Any = 0.0) -> ProbeSet:
    """5,000 searches of 1,000 testers with normal scores, of which only the best are drawn."""
    probes, testers = len(blank.probes.owner), blank.probes.size - 1
    shares = np.cumsum(rng.exponential(size=(probes, 32)), axis=1) / (testers + 1)
    best, mated = -ndtri(shares), rng.normal(5, 1, probes) - noise
    above = (best > mated[:, None]).sum(axis=1)
    changed = {"best_score": best + shift, "mated_score": mated + shift, "above": above, "ladder": None}
    accepted = (best + shift >= THRESHOLD).sum(axis=1, keepdims=True)
    settings = replace(blank.probes.summary.settings, thresholds=(THRESHOLD,))
    return ProbeSet.of(replace(blank.probes.summary, **changed, accepted=accepted, settings=settings))


THRESHOLD = float(ndtri(0.99**0.001))  # An FPIR of 1% among 1,000.


def gate_rates(trials: int = 400) -> None:
    rng = np.random.default_rng(0)
    blank = analyse(rng.normal(5, 1, 5000), rng.normal(size=(5000, 1000)))

    def drop_fails(shift: float) -> bool:
        old, new = Analysis(simulated(rng, blank), whole=blank), simulated(rng, blank, shift)
        return not gates(Analysis(new, gates=Gates(no_drop=True), earlier=[("old", lambda: old)], whole=blank))[
            0
        ].passed

    def fairness_fails(of_probe: np.ndarray, noise: Any) -> bool:
        groups = [Grouping("group", list(map(str, range(of_probe.max() + 1))), of_probe)]
        asked, limit = Questions(sizes=1001), Gates(greatest_cohort_ratio=1.5)
        return not gates(Analysis(simulated(rng, blank, noise=noise), asked, groups, limit, whole=blank))[0].passed

    doubled, majority = THRESHOLD - float(ndtri(0.98**0.001)), np.arange(5000) < 3500
    cases = {
        "`no_drop`, unchanged": lambda: drop_fails(0),
        "`no_drop`, FPIR drifts from 1% to 2%": lambda: drop_fails(doubled),
        "`greatest_cohort_ratio = 1.5`, ten random groups": lambda: fairness_fails(rng.integers(10, size=5000), 0),
        "The same, with FNIR 99.5% for 70% and 50% for the rest": lambda: fairness_fails(
            majority * 1, np.where(majority, 3.3, 0.73)
        ),
    }
    rows = [[name, f"{np.mean([fails() for _ in range(trials)]):.1%}"] for name, fails in cases.items()]
    print_table([f"5,000 searches, {trials} trials", "The gate fails"], rows)


def main() -> None:
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        print_table(
            ["Seed", "At FPIR 0.1", "At 0.01", "At 0.003"], [[str(seed), *enrolment(seed)] for seed in range(3)]
        )
        gate_rates()


if __name__ == "__main__":
    main()
