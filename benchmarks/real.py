"""How accurate the forecasts are on real data, and how honest their intervals.

Each set is audited with random tenths, hundredths and thousandths of its testers, and the forecasts are checked against
the whole gallery. The blend's weight is fitted again for each set, to the other sets alone.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.forecasts import NAMES, analyse, rmse
from benchmarks.harness import print_table
from benchmarks.public import OwnerTester, owner_tester
from benchmarks.tasks import TASKS
from riskscale.analysis.base import Analysis
from riskscale.analysis.estimator import fitted
from riskscale.analysis.probes import ProbeSet
from riskscale.models import recommended
from riskscale.runtime.cluster import connect
from riskscale.summary import ScanSummary

BIOMETRIC = ["bssr1_face_c", "bssr1_face_g", "bssr1_finger_left", "bssr1_finger_right", "lfw_dlib", "keystrokes"]
SETS = [*BIOMETRIC, "omniglot", "places", "verses", "glyphs", *TASKS]
GROWTHS, TARGETS, DRAWS, LEAST_TESTERS, SEED = (10, 100, 1000), (0.1, 0.01), 10, 30, 7


@dataclass(frozen=True)
class Pilot:
    name: str
    growth: int
    summary: ScanSummary
    size: int  # This and the rest are of the whole gallery.
    mated: np.ndarray
    peaks: np.ndarray
    hits: np.ndarray

    def analysis(self) -> Analysis:
        return Analysis(ProbeSet.of(self.summary))


def pilots(
    name: str, read: Callable[[str], OwnerTester] = owner_tester, growths: Iterable[int] = GROWTHS
) -> Iterator[Pilot]:
    mated, scores, owners = read(name)
    peaks, size = np.nanmax(scores, axis=1), scores.shape[1]
    hits = (mated >= peaks) / (1 + (scores == mated[:, None]).sum(axis=1))
    for growth in (growth for growth in growths if (size - 1) // growth >= LEAST_TESTERS):
        for draw in range(DRAWS):
            some = scores[:, np.random.default_rng([SEED, growth, draw]).permutation(size)[: (size - 1) // growth + 1]]
            summary = analyse(mated, np.where(np.isnan(some), some[:, -1:], some)[:, :-1], owners).probes.summary
            yield Pilot(name, growth, summary, size, mated, peaks, hits)


def member_errors(pilot: Pilot) -> dict[str, float]:
    """Of the two members of the blend, for each decade of growth."""
    rates = fitted(pilot.analysis().probes.searches, "recommended").member_rates(pilot.size)
    return {name: (rate - pilot.hits.mean()) / np.log10(pilot.growth) for name, rate in rates.items()}


def lead_weight(errors: pd.DataFrame) -> float:
    lead, latent = errors[["lead", "latent"]].dropna().to_numpy().T
    return float(latent @ (latent - lead) / ((latent - lead) @ (latent - lead)))


def outcome(pilot: Pilot) -> dict[str, object]:
    analysis, truth = pilot.analysis(), pilot.hits.mean()
    _, low, high = analysis.estimator.estimate("recommended", pilot.size, 1)
    row = {"set": pilot.name, "growth": pilot.growth, "held": low <= truth <= high, "width": high - low}
    row |= {name: (analysis.estimator.rate(name, pilot.size, 1) or np.nan) - truth for name in NAMES}
    for target in TARGETS:
        allowed = np.sort(pilot.peaks)[-1 - int(target * len(pilot.peaks))]
        if not (pilot.peaks > allowed).any():  # So many searches tie at the top that no threshold gives the target.
            continue
        fpir, fnir = np.mean(pilot.peaks > allowed), 1 - np.mean(pilot.hits * (pilot.mated > allowed))
        at = analysis.open_set.row(float(pilot.peaks[pilot.peaks > allowed].min()), pilot.size, 1)
        point = analysis.open_set.operating_point(target, pilot.size, 1).rates
        row |= {
            f"near {target}": float(0.5 <= at.fpir / fpir <= 2),
            f"fpir held {target}": float(at.fpir_low <= fpir <= at.fpir_high),
            f"fnir error {target}": point.fnir - fnir,
            f"fnir held {target}": float(point.fnir_low <= fnir <= point.fnir_high),
            f"fnir width {target}": point.fnir_high - point.fnir_low,
        }
    return row


def left_out(audits: list[Pilot]) -> pd.DataFrame:
    names, rows = np.array([pilot.name for pilot in audits]), []
    errors = pd.DataFrame(map(member_errors, audits))
    weights = {name: lead_weight(errors[names != name]) for name in SETS}
    for pilot in audits:
        with patch.object(recommended, "LEAD_WEIGHT", weights[pilot.name]):
            rows.append(outcome(pilot))
    figures = recommended.LEAD_WEIGHT, lead_weight(errors), min(weights.values()), max(weights.values())
    header = ["Weight of `lead` in use", "Fitted to all", "Least with a set left out", "Most"]
    print_table(header, [[f"{figure:.2f}" for figure in figures]])
    return pd.DataFrame(rows)


def tables(found: pd.DataFrame) -> None:
    def error(values: pd.Series) -> float:
        return rmse(values.dropna())

    def share(values: pd.Series) -> float:
        return 100 * values.mean()

    def line(title: str, column: str, figure=share, worst=None, unit="%", sets=SETS) -> list[str]:
        cells = []
        for growth in GROWTHS:
            some = found[(found.growth == growth) & found.set.isin(sets)].dropna(subset=column)
            cell = f"{figure(some[column]):.{0 if unit else 1}f}{unit}" if len(some) else ""
            if worst:
                by_set = some.groupby("set")[column].apply(figure)
                if (value := worst(by_set)) != 100:
                    cell += f" ({value:.{0 if unit else 1}f}{unit}, {by_set.index[by_set == value][0]})"
            cells.append(cell)
        return [title, *cells]

    rows = [
        line("Rank-1 RMSE, in points", "recommended", error, max, ""),
        line("The same on the biometric sets", "recommended", error, None, "", BIOMETRIC),
        line("Its interval holds the truth", "held", share, min),
        line("Its mean width, in points", "width", share, None, ""),
    ]
    for target in TARGETS:
        rows += [
            line(f"A true FPIR of {target} is forecast within a factor of 2", f"near {target}", share, min),
            line("Its interval holds the truth", f"fpir held {target}", share, min),
            line(f"RMSE of FNIR at FPIR {target}, in points", f"fnir error {target}", error, max, ""),
            line("Its interval holds the truth", f"fnir held {target}", share, min),
            line("Its mean width, in points", f"fnir width {target}", share, None, ""),
        ]
    header = [f"{growth:,}×" for growth in GROWTHS]
    print_table(["All sets (and the worst)", *header], rows)
    print_table(["Rank-1 RMSE, in points", *header], [line(f"`{name}`", name, error, None, "") for name in NAMES])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with connect() as client, client.as_current():
        tables(left_out([pilot for name in SETS for pilot in pilots(name)]))
