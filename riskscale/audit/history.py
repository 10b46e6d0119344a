"""The audits that are kept under one folder."""

import re

from riskscale.analysis.changes import analysis_of, difference
from riskscale.analysis.rates import Analysis
from riskscale.audit.folder import AuditFolder
from riskscale.audit.questions import MAX_SIZE
from riskscale.errors import InputError, whole_number
from riskscale.options import PathLike
from riskscale.result import Entry, History, Result
from riskscale.runtime.location import Location

# How every release's picture of a trend begins: a PNG of 1170 × 546 pixels, from Matplotlib.
_TREND = re.compile(rb"\x89PNG.{8}IHDR\0\0\x04\x92\0\0\x02\x22.{13}tEXtSoftware\0Matplotlib", re.DOTALL)


def audits_under(folder: Location, *, but: Location | None = None) -> list[tuple[Location, Result]]:
    """The finished ones, the oldest first. A ``result.json`` from some other program is passed over."""
    found = [AuditFolder(folder / name) for name in folder.folders() if folder / name != but]
    results = [(each.location, each.result()) for each in found if each.is_finished and each.is_audit]
    return sorted(results, key=lambda pair: (pair[1].provenance.finished, pair[0].name))


def history(folder: PathLike, *, size: float | None = None, figure: PathLike | None = None) -> History:
    """Rank-1 rates of the audits in ``folder``, at ``size``: by default, the largest that all have measured.

    ``figure`` names a PNG file for the trend. It must be new, or an earlier picture of a trend.
    """
    target = None if figure is None else Location.of(figure)
    if target and (target.stamp() or target.files()) and not _TREND.match(target.read() or b""):
        raise InputError(f"{target} exists, and riskscale did not draw it. Move it, or choose another --figure.")
    if not (audits := audits_under(location := Location.of(folder))):
        raise InputError(f"No folder in {location} holds a finished audit. Name the folder above the audits.")
    least = min(result.counts.gallery_size for _, result in audits)
    size, entries = least if size is None else whole_number(size, "--size", 2, MAX_SIZE), []
    before: Analysis | None = None
    for each, result in audits:
        analysis, counts = analysis_of(each), result.counts
        found = analysis.estimator.estimate("recommended", size, 1)
        change = difference(before, analysis, size, 1) if before and found.rate is not None else None
        facts = each.name, result.provenance.finished, counts.gallery_size, counts.owners, result.passed
        entries.append(Entry(*facts, *found, change))
        before = None if found.rate is None else analysis
    trend = History(size, tuple(entries))
    if target:
        from riskscale.report import (
            figures,  # Matplotlib is slow to import.
            style,
        )

        target.write(style.render(figures.history, trend, "png"))
    return trend
