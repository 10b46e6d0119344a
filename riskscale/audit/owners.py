"""``owners.csv``: a row for each owner, the most at risk first."""

import csv
import io

import numpy as np

from riskscale.audit.sample import Sample


def owner_table(sample: Sample) -> dict[str, np.ndarray]:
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
        return np.bincount(usable, values, len(owners)) / np.where(probes > 0, probes, np.nan)

    table = {
        "owner": owners,
        "probes": np.bincount(owner),
        "failed_probes": failures,
        "testers": mean(testers),
        "mean_count": mean(count),
        "risk": mean(count / testers),
        "rank1_rate": mean(evidence.hits(evidence.size, 1), scored + failures),
    }
    order = np.lexsort((table["rank1_rate"], -np.nan_to_num(table["risk"], nan=np.inf)))
    return {name: column[order] for name, column in table.items()}


def as_csv(table: dict[str, np.ndarray]) -> bytes:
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
