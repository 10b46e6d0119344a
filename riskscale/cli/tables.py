"""Results as short tables for a person to read."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from riskscale.audit.questions import model_names
from riskscale.result import Cohorts, Comparison, Difference, Forecasts, History, OpenSetRates, Result
from riskscale.wording import interval, percent, points

if TYPE_CHECKING:
    from riskscale.tbt.evaluation import Evaluation
    from riskscale.tbt.model import Model

_SHOWN = ("recommended", "weibull", "binomial")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in (header, *rows))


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
        [f"{testers:,} testers", *(points(bias[testers, model]) for model in models)]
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


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _cohorts(cohorts: Cohorts) -> str:
    sizes, rows = sorted({cohorts.size, cohorts.groups[0].predictions[-1].size}), []
    for group in cohorts.groups:
        rates = [interval(p.rate, p.low, p.high) for p in group.predictions if p.rank == 1 and p.size in sizes]
        errors = [percent(x) for row in group.open_set if row.size == cohorts.size for x in (row.fpir, row.fnir)]
        note = "too small to judge" if group.too_small else ""
        rows.append([_printable(group.name), f"{group.owners:,}", *rates, *(errors or "--"), note])
    header = [_printable(cohorts.attribute), "owners", *(f"rank 1 at {size:,}" for size in sizes), "FPIR", "FNIR", ""]
    lines = [
        f"Worst {'miss rate' if d.figure == 'miss' else d.figure.upper()}: {header[0]} {_printable(d.group)}, "
        f"{d.ratio:.2f} times the overall one ({d.low:.2f} to {d.high:.2f})"
        for d in cohorts.disparities
        if d.size == cohorts.size
    ]
    shared = [] if cohorts.threshold is None else [f"FPIR and FNIR are at a threshold of {cohorts.threshold:.9g}."]
    return "\n".join([table(header, rows), *shared, *lines])


def _change(change: Difference) -> list[str]:
    return [f"{points(change.difference)} ({points(change.low)} to {points(change.high)})", change.verdict]


def comparison(found: Comparison) -> str:
    rows = [
        [
            f"{d.size:,}",
            str(d.rank),
            "measured" if d.measured else "forecast",
            percent(d.old),
            percent(d.new),
            *_change(d),
        ]
        for d in found.differences
    ]
    crossings = [
        f"The curves {'cross' if c.measured else 'are forecast to cross'} near {c.size:,}: "
        f"beyond it, the {c.better_beyond} one is better."
        for c in found.crossings
    ]
    return "\n".join(
        [
            f"Galleries of {found.old_size:,} and {found.new_size:,}; {found.shared_owners:,} owners are in both\n",
            table(["gallery", "rank", "", "old", "new", "change in points (95% interval)", ""], rows) + "\n",
            *(crossings or ["The rank-1 curves do not cross."]),
        ]
    )


def history(found: History) -> str:
    rows = [
        [
            *(_printable(a.name), a.finished[:10], f"{a.gallery_size:,}", interval(a.rate, a.low, a.high)),
            *(_change(a.change) if a.change else ["", ""]),
            "" if a.passed else "failed a gate",
        ]
        for a in found.audits
    ]
    return table(["audit", "finished", "gallery", f"rank 1 at {found.size:,}", "change in points", "", ""], rows)


def audit(result: Result, out: str, asked: Iterable[str] = ()) -> str:
    counts, first = result.counts, result.measured.cmc[0]
    ties = f" (ties: {percent(first.worst)} to {percent(first.best)})" if first.worst < first.best else ""
    fits = [f"{name.title()} R² {fit.r2:.3f}" for name, fit in vars(result.fits).items() if fit]
    gates = [f"Gate {'passed' if verdict.passed else 'FAILED'}: {verdict.message}" for verdict in result.gates]
    return "\n".join(
        [
            f"{counts.mated_probes:,} mated probes of {counts.owners:,} owners ({counts.failed_probes:,} failed), "
            f"{counts.non_mated_probes:,} non-mated; gallery of {counts.gallery_size:,}",
            "; ".join([f"Measured: rank 1 {percent(first.rate)}{ties}", f"EER {percent(result.measured.eer)}", *fits]),
            "",
            forecasts(result, asked),
            *(f"\n{_cohorts(each)}" for each in result.cohorts),
            *(["", *gates] if gates else []),
            "",
            f"The audit is in {out}; start with report.html",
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
