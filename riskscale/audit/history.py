"""The audits that are kept under one folder."""

from riskscale.audit.analysis import Analysis
from riskscale.audit.comparison import analysis_of, difference
from riskscale.audit.folder import RESULT, AuditFolder
from riskscale.audit.questions import MAX_SIZE
from riskscale.data.location import Location, PathLike
from riskscale.errors import InputError, whole_number
from riskscale.result import Entry, History, Result

FIGURE = "history.png"


def audits_under(folder: Location, *, but: Location | None = None) -> list[tuple[Location, Result]]:
    """The finished ones, the oldest first."""
    found = [folder / name for name in folder.folders()]
    results = [(each, AuditFolder(each).result()) for each in found if each != but and (each / RESULT).stamp()]
    return sorted(results, key=lambda pair: (pair[1].provenance.finished, pair[0].name))


def history(folder: PathLike, *, size: float | None = None) -> History:
    """Rank-1 rates of the audits in ``folder``, at ``size``: by default, the largest that all have measured.

    The trend is drawn to ``history.png`` in that folder.
    """
    from riskscale.report import changes, style  # Matplotlib is slow to import.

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
    (location / FIGURE).write(style.render(changes.history, trend, "png"))
    return trend
