"""Results as short tables for a person to read."""

from collections.abc import Sequence

from riskscale.result import Forecasts, Result


def percent(rate: float | None) -> str:
    """Two decimals, or as many as it takes not to round a miss away."""
    if rate is None:
        return "-"
    digits = next((n for n in range(2, 9) if rate == 1 or round(100 * rate, n) < 100), 9)
    return f"{rate:.{digits}%}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in (header, *rows))


def forecasts(answers: Forecasts) -> str:
    rates = {(p.size, p.rank, p.model): p.rate for p in answers.predictions}
    models = list(dict.fromkeys(p.model for p in answers.predictions))
    rows = [
        [f"{size:,}", str(rank), *(percent(rates.get((size, rank, model))) for model in models)]
        for rank, size in sorted({(rank, size) for size, rank, _ in rates})
    ]
    return table(["gallery", "rank", *models], rows)


def audit(result: Result, out: str) -> str:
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
            forecasts(result),
            "",
            f"The audit is in {out}",
        ]
    )
