"""Every figure, as a function that draws on Matplotlib axes and returns them."""

from riskscale.report.figures import (
    backtest,
    cmc,
    cohorts,
    comparison,
    decision,
    det,
    duplicates,
    false_candidates,
    fnir,
    history,
    open_set,
    risk,
    scaling,
    scores,
    thresholds,
)

__all__ = [
    "backtest",
    "cmc",
    "cohorts",
    "comparison",
    "decision",
    "det",
    "duplicates",
    "false_candidates",
    "fnir",
    "history",
    "open_set",
    "risk",
    "scaling",
    "scores",
    "thresholds",
]
