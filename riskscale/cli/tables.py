"""Results as short tables for a person to read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from riskscale.audit.questions import model_names
from riskscale.result import Forecasts, OpenSetRates, Result

if TYPE_CHECKING:
    from riskscale.tbt.evaluation import Evaluation
    from riskscale.tbt.model import Model

_SHOWN = ("recommended", "weibull", "binomial")


def percent(rate: float | None) -> str:
    """Two decimals, or as many as it takes not to round a miss away."""
    if rate is None:
        return "-"
    digits = next((n for n in range(2, 9) if rate == 1 or round(100 * rate, n) < 100), 9)
    return f"{rate:.{digits}%}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in (header, *rows))


def interval(rate: float | None, low: float | None, high: float | None) -> str:
    return percent(rate) + ("" if low is None else f" ({percent(low)} to {percent(high)})")


def _rates(answers: Forecasts, models: list[str]) -> str:
    found = {(p.rank, p.size, p.model): p for p in answers.predictions}
    rows = []
    for rank, size in sorted({key[:2] for key in found}):
        first, *others = (found.get((rank, size, model)) for model in models)
        assert first
        basis = "measured" if (rank, size, "exact") in found else "forecast"
        cells = [interval(first.rate, first.low, first.high), *(percent(p.rate if p else None) for p in others)]
        rows.append([f"{size:,}", str(rank), basis, *cells])
    return table(["gallery", "rank", "", f"{models[0]} (95% interval)", *models[1:]], rows)


def _open_set_cells(row: OpenSetRates) -> list[str]:
    fpir, fnir = interval(row.fpir, row.fpir_low, row.fpir_high), interval(row.fnir, row.fnir_low, row.fnir_high)
    return [f"{row.size:,}", str(row.rank), f"{row.threshold:.9g}", fpir, fnir]


def _open_set(answers: Forecasts) -> Iterator[str]:
    header = ["gallery", "rank", "threshold", "FPIR", "FNIR"]
    if rows := [[row.model, *_open_set_cells(row)] for row in answers.open_set if row.model != "exact"]:
        yield table(["model", *header], rows)
    rows = [
        [f"{100 * p.target_fpir:g}%", *(_open_set_cells(p.rates) if p.rates else [f"{p.size:,}", str(p.rank), *"---"])]
        for p in answers.operating_points
    ]
    if rows:
        yield table(["target FPIR", *header], rows)


def _capacities(answers: Forecasts) -> Iterator[str]:
    rows = [
        [f"{100 * c.target_rate:g}%", str(c.rank), *(f"{n:,}" if n else "none" for n in (c.size, c.safe_size))]
        for c in answers.capacities
    ]
    if rows:
        yield table(["target rate", "rank", "largest gallery", "by the interval's low end"], rows)


def _backtests(answers: Forecasts, models: list[str]) -> Iterator[str]:
    bias = {(test.testers, test.model): test.bias for test in answers.backtests}
    models = [model for model in models if model != "exact"]
    rows = [
        [
            f"{testers:,} testers",
            *("-" if (b := bias[testers, model]) is None else f"{100 * b:+.2f}" for model in models),
        ]
        for testers in dict.fromkeys(test.testers for test in answers.backtests)
    ]
    if rows:
        yield "Backtest: mean error in points when the measured rank-1 rate is forecast\n" + table(
            ["from", *models], rows
        )


def forecasts(answers: Forecasts, asked: Iterable[str] = ()) -> str:
    models = list(dict.fromkeys([*_SHOWN, *model_names(asked)]))
    parts = [_rates(answers, models), *_open_set(answers), *_capacities(answers), *_backtests(answers, models)]
    return "\n\n".join(parts)


def audit(result: Result, out: str, asked: Iterable[str] = ()) -> str:
    counts, first = result.counts, result.measured.cmc[0]
    ties = f" (ties: {percent(first.worst)} to {percent(first.best)})" if first.worst < first.best else ""
    fits = [f"{name.title()} R² {fit.r2:.3f}" for name, fit in vars(result.fits).items() if fit]
    return "\n".join(
        [
            f"{counts.mated_probes:,} mated probes of {counts.owners:,} owners ({counts.failed_probes:,} failed), "
            f"{counts.non_mated_probes:,} non-mated; gallery of {counts.gallery_size:,}",
            "; ".join(
                [
                    f"Measured: rank 1 {percent(first.rate)}{ties}",
                    f"EER {percent(result.measured.eer)}",
                    *fits,
                ]
            ),
            "",
            forecasts(result, asked),
            "",
            f"The audit is in {out}",
        ]
    )


def model(trained: "Model", out: str) -> str:
    record, recipe = trained.record, trained.record.recipe
    chosen = [f"{name} {value:g}" for name, value in vars(recipe).items() if isinstance(value, float)]
    rounds = [[str(number), f"{r.imbalance:.4f}", f"{r.step:.4f}"] for number, r in enumerate(record.rounds, 1)]
    return "\n".join(
        [
            ", ".join([f"{recipe.method} P{recipe.pca}L{recipe.dim}", *chosen])
            + f"; {record.samples:,} samples in {record.classes:,} classes",
            f"Threshold {trained.threshold:.6g}, with an EER of {percent(record.held_out_eer)} on held-out samples",
            "",
            table(["round", "imbalance before", "step"], [*rounds, ["end", f"{record.imbalance:.4f}", ""]]),
            "",
            f"The model is in {out}",
        ]
    )


def evaluation(found: "Evaluation") -> str:
    rows = [
        [
            row.method,
            row.configuration,
            *(f"{100 * figure.mean:.2f} ± {100 * figure.deviation:.2f}" for figure in (row.eer, row.rank1)),
            *(f"{100 * figure.mean:.2f}" for figure in (row.far, row.frr, row.threshold_cv, row.probe_threshold_cv)),
        ]
        for row in found.rows
    ]
    return (
        f"{found.subjects:,} subjects; means of {found.protocol.splits} splits, in %. FAR and FRR are at the stored "
        "threshold.\nCV is the spread of the classes' own thresholds, by nearest centres and by probes.\n\n"
        + table(["method", "", "EER", "rank 1", "FAR", "FRR", "CV centres", "CV probes"], rows)
    )
