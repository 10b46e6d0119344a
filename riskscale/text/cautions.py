"""Warnings as people are shown them. The JSON has each one apart, under its code."""

from collections.abc import Iterable
from typing import NamedTuple

from riskscale.errors import Notice
from riskscale.findings import IDENTICAL_STRANGERS, ForecastFields, Shortfall
from riskscale.text.wording import percent

# The warnings that put every figure in doubt. They are shown before any figure.
DOUBTS = (
    "worse-than-chance",
    "no-better-than-chance",
    "copied-probes",
    "cut-at-threshold",
    "junk-label",
    "similar-ids",
    "owners-among-distractors",
    "lists-do-not-match",
)

# Warnings that say one thing, and what stands for two or more of them. The least urgent are last.
_ONE_THING = {
    ("duplicates-raise-fpir", "searches-like-records"): (
        "False alarms here include true duplicates, until --verdicts confirms those. They hold only for searches that "
        "resemble the records."
    ),
    ("poor-fit", "no-fit", "models-disagree"): (
        "Some models fit these scores poorly, erred when tried on a part of them, or disagree. Go by the intervals."
    ),
    ("beyond-backtest", "few-false-alarms", "untested-growth"): (
        "Forecasts for the largest galleries reach further than this pilot can check. Go by the intervals, which more "
        "people would narrow."
    ),
}


class Caution(NamedTuple):
    message: str
    codes: tuple[str, ...]


def doubts(forecasts: ForecastFields) -> list[str]:
    return [f"CHECK THE INPUT: {notice.message}" for notice in forecasts.warnings if notice.code in DOUBTS]


def message_of(notice: Notice, *, redact: bool) -> str:
    return notice.without_ids if redact and notice.without_ids else notice.message


def cautions(notices: Iterable[Notice], *, redact: bool = False) -> list[Caution]:
    """All but the doubts, the most urgent first. Those that say one thing become one."""
    of_one_thing: dict[tuple[str, ...], list[Notice]] = {codes: [] for codes in _ONE_THING}
    notices = [notice for notice in notices if notice.code not in DOUBTS]
    has_identical_strangers = any(notice.code == IDENTICAL_STRANGERS for notice in notices)
    shown = []
    for notice in notices:
        codes = next((codes for codes in _ONE_THING if notice.code in codes), None)
        if codes:
            of_one_thing[codes].append(notice)
        elif not (notice.code == "target-out-of-reach" and has_identical_strangers):  # That names its cause.
            shown.append(Caution(message_of(notice, redact=redact), (notice.code,)))
    for codes, alike in of_one_thing.items():
        if alike:
            message = _ONE_THING[codes] if len(alike) > 1 else message_of(alike[0], redact=redact)
            shown.append(Caution(message, tuple(dict.fromkeys(notice.code for notice in alike))))
    return shown


def identical_strangers(shortfall: Shortfall, has_mates: bool) -> str:
    share = percent(shortfall.identical_share, 1)
    if not has_mates:
        return (
            f"{share} of the records have an all but identical one, which no threshold can turn away. Review "
            "duplicates.csv, and pass it to --verdicts."
        )
    return (
        f"{share} of the searches have an all but identical stranger, whom no threshold can turn away, so no larger "
        "pilot will help. Merge such records if they are one person; if not, it takes another matcher or more data "
        "on each person."
    )
