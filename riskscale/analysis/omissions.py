"""Which probes and comparisons do an audit's figures leave out, and why?"""

from collections.abc import Iterator

import numpy as np

from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.strangers import Gap
from riskscale.errors import Notice
from riskscale.summary import ScanSummary
from riskscale.text.wording import percent

_MOST_NAMED = 3  # The most probes that a warning names.


def omissions(probes: ProbeSet) -> Iterator[Notice]:
    summary = probes.summary_with_mates
    yield from _failures(probes)
    yield from _missing_comparisons(probes)
    yield from _left_out(probes)
    if not summary.histogram.is_known:
        yield Notice(
            "candidate-lists",
            f"The input is candidate lists, and {summary.censored.sum():,} mates lie at or beyond the end of theirs. "
            "The EER, backtests, and the ranks, sizes and models that need more than the lists hold are withheld.",
        )
    if probes.stranger_gap:
        yield _strangers_differ(probes, probes.stranger_gap)


def _failures(probes: ProbeSet) -> Iterator[Notice]:
    if probes.failed.any():
        message = f"{probes.failed.sum():,} mated probes have no mated score, and count as misses everywhere."
        yield Notice("failed-probes", message)
    unused_strangers = ~probes.summary_with_mates.has_mate & ~probes.for_fpir
    if unused_strangers.any():
        yield Notice(
            "failed-non-mated-probes",
            f"{unused_strangers.sum():,} non-mated probes failed or met too few people, and are left out of open-set "
            "rates.",
        )


def _missing_comparisons(probes: ProbeSet) -> Iterator[Notice]:
    summary = probes.summary_with_mates
    missing = int(summary.missing[summary.testers > 0].sum())
    if not missing:
        return
    message = (
        f"{missing:,} non-mated comparisons failed or were not made. Each search counts only the people "
        f"that it met, and the measured gallery size is the least of those, plus one: {probes.size:,}."
    )
    usual_size = int(np.median(summary.testers[probes.usable])) + 1
    if usual_size == probes.size:
        yield Notice("missing-comparisons", message)
        return
    message += f" Most probes would allow {usual_size:,}: compare the others again, or take them out."
    short = probes.usable & (summary.testers + 1 < usual_size)
    yield Notice("missing-comparisons", f"{message} {_fewest_testers(summary, short)}", without_ids=message)


def _left_out(probes: ProbeSet) -> Iterator[Notice]:
    summary = probes.summary_with_mates
    if summary.left_out:
        message = f"{summary.left_out:,} probes have no mate but those that --ignore-same rules out, and are left out."
        yield Notice("no-other-mate", message)
    short = summary.has_mate & ~probes.counted
    if short.any():
        message = f"{short.sum():,} mated probes met far fewer people than the rest, and are left out."
        yield Notice("few-testers", f"{message} {_fewest_testers(summary, short)}", without_ids=message)


def _fewest_testers(summary: ScanSummary, chosen: np.ndarray) -> str:
    """A sentence on those of the chosen probes that met the fewest testers."""
    rows = np.flatnonzero(chosen)
    by_testers_then_id = np.lexsort((summary.probe_id[rows], summary.testers[rows]))
    phrases = []
    for row in rows[by_testers_then_id[:_MOST_NAMED]]:
        probe = str(summary.probe_id[row])
        subject = str(summary.probe_subject[row])
        phrases.append(f"{summary.testers[row]:,} by probe {probe!r} of subject {subject!r}")
    return f"The fewest people met are {', '.join(phrases)}."


def _strangers_differ(probes: ProbeSet, gap: Gap) -> Notice:
    threshold = probes.summary.settings.direction.to_user(gap.threshold)
    return Notice(
        "strangers-differ",
        f"At a threshold of {threshold:.6g}, {percent(gap.strangers, 1)} of the searches for true strangers raise a "
        f"false alarm, but {percent(gap.mates_removed, 1)} of those for enrolled people with their mates removed. "
        "That is more than chance, so FPIR, the thresholds and the gates go by the "
        f"{probes.strangers.sum():,} searches for strangers alone. More of them would narrow the intervals.",
    )
