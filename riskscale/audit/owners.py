"""Who is at risk: a row for each owner, the most at risk first, for ``owners.csv`` and the report."""

import csv
import io
from typing import Any

import numpy as np

from riskscale.audit.confusers import nearest_confusers, suspected_duplicates
from riskscale.audit.sample import Sample
from riskscale.result import AtRisk, Confuser, Duplicate, OwnerAtRisk

_LISTED = 20


def at_risk(sample: Sample) -> tuple[AtRisk, bytes]:
    """The heads of the lists, and ``owners.csv``."""
    duplicates = suspected_duplicates(sample)
    table, nearest = _owner_table(sample, duplicates)
    times = np.bincount(nearest[nearest >= 0])
    frequent = np.argsort(-times, kind="stable")[:_LISTED]
    head = {name: [None if x != x else x for x in column[:_LISTED].tolist()] for name, column in table.items()}
    confusers = [tuple(sample.summary.tester_id[row[row >= 0]].tolist()) for row in nearest[:_LISTED]]
    owners: Any = (head[name] for name in ("owner", "probes", "risk", "rank1_rate"))
    return AtRisk(
        tuple(map(OwnerAtRisk, *owners, confusers)),
        tuple(Confuser(str(sample.summary.tester_id[n]), int(times[n])) for n in frequent if times[n] > 1),
        tuple(duplicates[: 5 * _LISTED]),
        len(duplicates),
    ), _as_csv(table)


def _owner_table(sample: Sample, duplicates: list[Duplicate]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Counts and risk are means over the usable probes. The rank-1 rate also counts failed probes, as misses."""
    summary, evidence = sample.summary, sample.evidence
    _, first, owner = np.unique(sample.owner[summary.has_mate], return_index=True, return_inverse=True)
    owners = summary.probe_subject[summary.has_mate][first]
    testers, count = (
        evidence.rivals.testers,
        np.where(summary.censored, np.nan, summary.above + summary.tied / 2)[sample.usable],
    )
    usable, failed = owner[sample.usable[summary.has_mate]], owner[sample.failed[summary.has_mate]]
    scored, failures = np.bincount(usable, minlength=len(owners)), np.bincount(failed, minlength=len(owners))

    def mean(values: np.ndarray, probes: np.ndarray = scored) -> np.ndarray:
        order = np.argsort(values)  # The last bit of a sum depends on its order, and can settle a tie.
        return np.bincount(usable[order], values[order], len(owners)) / np.where(probes > 0, probes, np.nan)

    table = {
        "owner": owners,
        "probes": np.bincount(owner),
        "failed_probes": failures,
        "testers": mean(testers),
        "mean_count": mean(count),
        "risk": mean(count / testers),
        "rank1_rate": mean(evidence.hits(evidence.size, 1), scored + failures),
    }
    nearest, names = nearest_confusers(sample, owner), np.append(summary.tester_id, "")
    table |= {f"confuser_{place + 1}": names[column] for place, column in enumerate(nearest.T)}
    double = {duplicate.owner: duplicate.tester for duplicate in reversed(duplicates)}
    table["suspected_duplicate"] = np.array([double.get(name, "") for name in owners.tolist()], owners.dtype)
    order = np.lexsort((table["rank1_rate"], -np.nan_to_num(table["risk"], nan=np.inf)))
    return {name: column[order] for name, column in table.items()}, nearest[order]


def _as_csv(table: dict[str, np.ndarray]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table)
    writer.writerows(zip(*map(_cells, table.values()), strict=True))
    return text.getvalue().encode()


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "T":
        return [_inert(text) for text in column.tolist()]
    return [f"{value:.12g}" if value == value else "" for value in column.tolist()]


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "'"))
    return f"'{text}" if risky and not (text[0] == "-" and text[1:].isdecimal()) else text
