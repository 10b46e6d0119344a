"""The jobs that read finished audits. They need no input and no cluster, and import neither Dask nor numba."""

import logging
import re
from collections import Counter
from dataclasses import replace
from typing import TypeVar

from riskscale.analysis.base import Analysis
from riskscale.analysis.curves import curves
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.analysis.ranking import ranked
from riskscale.analysis.trend import Finished, trend
from riskscale.commands.folder import REPORT, AuditFolder, audits_under, earlier_audits
from riskscale.errors import InputError, Notice
from riskscale.options import PathLike, takes
from riskscale.options.audit import CompareOptions, HistoryOptions, PredictOptions, ReportOptions
from riskscale.result import Answers, Comparison, Curves, Forecasts, History, Result
from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
WithWarnings = TypeVar("WithWarnings", bound=Forecasts | Comparison | History)
_MOST_COMPARED = 12  # Every audit's summary is held at once, and every pair of them is compared.
_LEFT_MARGIN = 1.1  # In inches: room for ticks like 99.975%.

# How every release's picture of a trend begins: a PNG of 1170 × 546 pixels, from Matplotlib.
_TREND = re.compile(rb"\x89PNG.{8}IHDR\0\0\x04\x92\0\0\x02\x22.{13}tEXtSoftware\0Matplotlib", re.DOTALL)
_PAGE_OF_TREND = re.compile(rb'<!doctype html>\n<html lang="en" class="riskscale-history">')


def announced(outcome: WithWarnings) -> WithWarnings:
    """Log its warnings, and hand it on."""
    for notice in outcome.warnings:
        log.warning("%s [%s]", notice.message, notice.code, extra={"notice": notice})
    return outcome


def read_result(folder: PathLike) -> Result:
    """Read the result of a finished audit.

    Parameters
    ----------
    folder
        the ``out`` of the audit

    Returns
    -------
    Result

    Raises
    ------
    InputError
        If the folder holds no finished audit, or a damaged one, or one from a later release.

    Examples
    --------
    >>> riskscale.read_result("audit").rate(1e6)
    """
    return AuditFolder(Location.of(folder)).result()


@takes(PredictOptions)
def predict(options: PredictOptions) -> Answers:
    """Ask a finished audit new questions, or judge it by gates, without its input and without a new scan.

    Returns
    -------
    Answers
        As in a ``Result``. A failed gate raises nothing: see ``passed``. Nothing is written but ``report``.

    Raises
    ------
    InputError
        If the folder holds no finished audit, an argument is out of range, or ``report`` exists.

    Examples
    --------
    >>> riskscale.predict("audit", sizes=1e7, target_fpirs=0.01).table("operating_points")
    >>> riskscale.predict("audit", gates={"least_rate": {"rate": 0.9, "size": 1e6}}, report="page.html").passed
    """
    target = _new_file(options.report, "--report")
    audit = AuditFolder(Location.of(options.folder))
    result = audit.result()
    analysis = _asked_again(audit, result, options)
    answered = answers(analysis, Answers)
    if target:
        with_answers = _with_answers(result, answered, curves(analysis))
        _write_page(with_answers, target, options.redact, asked_again=True)
    elif options.redact is not None:
        notice = Notice("no-effect", "--redact has no effect without a page. Pass --report FILE.")
        answered = replace(answered, warnings=(*answered.warnings, notice))
    return announced(answered)


def _with_answers(result: Result, answered: Answers, new_curves: Curves) -> Result:
    """The figures by group stay the audit's own, since its summary does not say who is in which."""
    if answered.returned and result.returned:
        by_group = result.returned
        returned = replace(answered.returned, cohorts=by_group.cohorts, losses_by_group=by_group.losses_by_group)
        answered = replace(answered, returned=returned)
    return replace(result, **vars(answered), curves=new_curves)


def _asked_again(audit: AuditFolder, result: Result, options: PredictOptions) -> Analysis:
    settings = result.provenance.settings
    if not result.has_mates:
        options.gates.check_without_mates()
        if any([options.target_rates, options.target_fnirs, options.models, options.mated_share]):
            raise InputError(
                "A search for duplicates has no mates. Drop --target-rates, --target-fnirs, --models and --mated-share."
            )
    if options.gates.greatest_cohort_ratio and not result.cohorts:
        raise InputError("The gate greatest_cohort_ratio needs groups. Run the audit again with --by ATTRIBUTE.")
    earlier = []
    if options.gates.no_drop:
        earlier = earlier_audits(audit.location, options.previous, options.baseline, until=result.provenance.finished)

    summary = audit.summary()
    if options.thresholds is None:
        options = replace(options, thresholds=summary.settings.thresholds)
    if settings.get("exhaustive") and not summary.histogram.is_known:
        options = replace(options, exhaustive=True)
    return Analysis(
        probes=ProbeSet.of(summary),
        asked=options,
        gates=options.gates,
        earlier=[(folder.name, AuditFolder(folder).deployed_if_kept) for folder in earlier],
        transform=settings.get("transform"),
        recorded_cohorts=result.returned.cohorts if result.returned else result.cohorts,
    )


@takes(ReportOptions)
def build_report(options: ReportOptions) -> str:
    """Write the HTML page of a finished audit again, for example without subject ids.

    Returns
    -------
    str
        The path of the page.

    Raises
    ------
    InputError
        If the folder holds no finished audit, or ``out`` exists.

    Examples
    --------
    >>> riskscale.build_report("audit", redact=True, out="public.html")
    """
    audit = AuditFolder(Location.of(options.folder))
    audit.output.finish_stopped_run()
    result = audit.result()
    own_report = audit.location / REPORT
    target = own_report if options.out is None else Location.of(options.out)
    if target != own_report and _exists(target):
        raise InputError(f"{target} exists. Choose another --out.")
    _write_page(result, target, options.redact)
    return target.url


def _write_page(result: Result, target: Location, redact: bool | None, *, asked_again: bool = False) -> None:
    """It is redacted as the audit's own page was, unless ``redact`` says otherwise."""
    from riskscale.report.page import page  # Matplotlib is slow to import, and most commands do without.

    if redact is None:
        redact = result.provenance.settings["redact"]
    target.write(page(result, redact=redact, asked_again=asked_again).encode())


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Compare two or more finished audits at the same gallery size, so that growth is not taken for decay.

    Returns
    -------
    Comparison
        Each change in a rate, with its 95% interval and a verdict, and the sizes at which the two curves cross.
        Those are for the first two audits, and ``ranking`` is for them all.

    Raises
    ------
    InputError
        If a folder holds no finished audit, one of the audits has no rate at a size, or ``figure`` or ``report``
        exists.

    Examples
    --------
    >>> riskscale.compare("audits/may", "audits/june").differences[0].verdict
    >>> riskscale.compare("face", "finger", "fused", sizes=1e5).table("ranking")
    """
    target = _new_file(options.figure, "--figure")
    report = _new_file(options.report, "--report")
    _check_apart(target, report)
    folders = [Location.of(folder) for folder in (options.old, options.new, *options.more)]
    if len(folders) > _MOST_COMPARED:
        raise InputError(f"At most {_MOST_COMPARED} audits can be ranked. To follow a series, use 'riskscale history'.")
    audits = {name: AuditFolder(folder).deployed() for name, folder in _by_distinct_names(folders).items()}
    deployed = [name for name, audit in audits.items() if audit.probes.exact]
    _say_which_are_deployed(deployed)
    comparison = ranked(audits, options)
    if target:
        _draw(comparison, target)
    if report:
        from riskscale.report.page import comparison_page  # Matplotlib is slow to import.

        report.write(comparison_page(comparison, list(audits), deployed).encode())
    return announced(comparison)


def _say_which_are_deployed(names: list[str]) -> None:
    if names:
        log.info("The figures of %s are as deployed, through the index.", ", ".join(names))


def _by_distinct_names(folders: list[Location]) -> dict[str, Location]:
    """Folders that share a name go by their place in the list and their whole path."""
    times_named = Counter(folder.name for folder in folders)
    by_name = {}
    for place, folder in enumerate(folders, start=1):
        name = folder.name if times_named[folder.name] == 1 else f"{place}: {folder.url}"
        by_name[name] = folder
    return by_name


@takes(HistoryOptions)
def history(options: HistoryOptions) -> History:
    """Follow the audits in a folder over time, at one gallery size.

    Returns
    -------
    History
        An entry for each audit, the oldest first, with its change since the one before.

    Raises
    ------
    InputError
        If the folder holds no audits, ``threshold`` cannot suit them all, or ``figure`` or ``report`` exists and is
        not an earlier picture or page of a trend.

    Examples
    --------
    >>> riskscale.history("audits").table("audits")
    """
    target = None if options.figure is None else Location.of(options.figure)
    if target and _exists(target) and not _begins_with(target, _TREND):
        raise InputError(f"{target} exists, and riskscale did not draw it. Move it, or choose another --figure.")
    report = None if options.report is None else Location.of(options.report)
    if report and _exists(report) and not _begins_with(report, _PAGE_OF_TREND):
        raise InputError(f"{report} exists, and is not a page of a trend. Move it, or choose another --report.")
    _check_apart(target, report)
    parent = Location.of(options.folder)
    audits = [Finished(folder.name, result, AuditFolder(folder).deployed) for folder, result in audits_under(parent)]
    if not audits:
        raise InputError(f"No folder in {parent} holds a finished audit. Name the folder above the audits.")
    deployed = [audit.name for audit in audits if audit.result.returned]
    _say_which_are_deployed(deployed)
    series = trend(audits, options)
    if target:
        _draw(series, target)
    if report:
        from riskscale.report.page import history_page  # Matplotlib is slow to import.

        report.write(history_page(series, deployed).encode())
    return announced(series)


def _exists(path: Location) -> bool:
    """As a file, or as a folder with files in it."""
    return bool(path.stamp() or path.files())


def _new_file(path: PathLike | None, flag: str) -> Location | None:
    target = None if path is None else Location.of(path)
    if target and _exists(target):
        raise InputError(f"{target} exists. Choose another {flag}.")
    return target


def _check_apart(figure: Location | None, report: Location | None) -> None:
    if figure and figure == report:
        raise InputError(f"--figure and --report both name {figure}. Give each a file of its own.")


def _begins_with(path: Location, pattern: re.Pattern[bytes]) -> bool:
    content = path.read()
    return content is not None and pattern.match(content) is not None


def _draw(outcome: Comparison | History, target: Location) -> None:
    from riskscale.report import figures, style  # Matplotlib is slow to import, and most commands do without.

    if isinstance(outcome, Comparison):
        picture = style.render(figures.comparison, outcome, "png", left=_LEFT_MARGIN)
    else:
        picture = style.render(figures.history, outcome, "png", left=_LEFT_MARGIN)
    target.write(picture)
