"""Run an audit, and ask a finished one new questions.

A whole audit with nothing to download.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import msgspec

from riskscale.analysis.cohorts import Grouping, cohorts, grouping
from riskscale.analysis.curves import curves
from riskscale.analysis.gates import earlier_audits, judge
from riskscale.analysis.owners import at_risk
from riskscale.analysis.probes import Sample
from riskscale.analysis.rates import Analysis
from riskscale.audit.folder import OWNERS, REPORT, AuditFolder
from riskscale.audit.questions import TARGET_RATES, Questions
from riskscale.data.importing.direct import opened_input
from riskscale.data.inputs import Source, locations, open_input
from riskscale.data.schema import Input
from riskscale.data.simulate import simulate
from riskscale.data.stores import read_mark
from riskscale.errors import InputError, Notice
from riskscale.options import PathLike
from riskscale.options.gates import Gates
from riskscale.result import Forecasts, Provenance, Result
from riskscale.runtime.location import DamagedScratchError, Location
from riskscale.runtime.scratch import cluster_for, once, repair, resumable
from riskscale.scan.graph import scan
from riskscale.scan.index import Index, build_index, note_training
from riskscale.scan.plan import scan_settings
from riskscale.summary import ScanSettings, ScanSummary
from riskscale.tbt.graph import sample_shape, write_transformed
from riskscale.tbt.model import Model
from riskscale.version import __version__

log = logging.getLogger("riskscale")
Answers = TypeVar("Answers", bound=Forecasts)


def run_audit(
    input: Source,
    out: PathLike,
    *,
    sizes: Iterable[float] | None = None,
    ranks: Iterable[float] = (1, 10),
    thresholds: Iterable[float] = (),
    target_fpirs: Iterable[float] = (),
    target_rates: Iterable[float] = TARGET_RATES,
    models: Iterable[str] = (),
    by: str | Iterable[str] = (),
    gates: Mapping[str, Any] | None = None,
    previous: PathLike | None = None,
    baseline: PathLike | None = None,
    redact: bool = False,
    metric: str | None = None,
    higher_is_better: bool | None = None,
    transform: PathLike | None = None,
    seed: int = 0,
    allow_missing_chunks: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Scan ``input`` (a store, a file or an xarray Dataset) and write the audit to the folder ``out``.

    The options are those of ``riskscale audit``, and ``gates`` is that table of a job file. Without ``workers`` or
    ``scheduler``, the current Dask client is used if there is one. If ``out`` already holds this very audit, its
    result is returned. Bad input raises ``InputError``. A failed gate raises nothing: see ``Result.passed``.
    """
    questions, limits = Questions.of(sizes, ranks, thresholds, target_fpirs, target_rates, models), Gates.of(gates)
    attributes, folder = [by] if isinstance(by, str) else list(dict.fromkeys(by)), AuditFolder(Location.of(out))
    if limits.greatest_cohort_ratio and not attributes:
        raise InputError("The gate greatest_cohort_ratio needs groups. Pass --by ATTRIBUTE.")
    if previous is not None or baseline is not None:
        limits = msgspec.structs.replace(limits, no_drop=True)
    with ExitStack() as opened:
        folder.output.check_place()
        opened.enter_context(folder.output.leaving_no_empty_folder())
        folder.output.finish_copying()
        data = opened.enter_context(
            opened_input(input, folder.scratch, allow_missing_chunks, workers, scheduler, higher_is_better)
        )
        model = None if transform is None else Model.load(transform)
        if model:
            model.record.preprocessing.check(sample_shape(data))
        counted = (*questions.thresholds, *(gate.threshold for gate in limits.greatest_fpir))
        settings = scan_settings(data, metric or ("euclidean" if model else None), higher_is_better, counted, seed)
        choices = {**asdict(settings), **asdict(questions), "by": attributes, "gates": limits, "redact": redact}
        choices |= {"transform": model and model.digest(), "allow_missing_chunks": allow_missing_chunks}
        for name, path in (("previous", previous), ("baseline", baseline)):
            choices[name] = None if path is None else Location.of(path).url
        choices = msgspec.json.decode(msgspec.json.encode(choices))
        provenance = Provenance(data.name, data.kind, data.fingerprint, choices, __version__, finished="")
        scratch = folder.checkpoint(provenance, settings)
        if recorded := folder.recorded(provenance, overwrite=overwrite):
            log.info("%s already holds this audit.", folder.location)
            folder.tidy(only=scratch)  # The run that finished it may have been killed before it could.
            return _announced(recorded)

        folder.replaceable_files(inputs := locations(input, transform))
        index = build_index(data)
        groupings = [grouping(data, index, attribute) for attribute in attributes]
        before = earlier_audits(folder.location, previous, baseline) if limits.no_drop else []
        try:
            summary = _scan(data, index, settings, transform, scratch, workers, scheduler)
        except (InputError, FileNotFoundError, DamagedScratchError):
            # Another run may have finished first, and cleared away the files that this one was using.
            if overwrite or not folder.is_finished:
                raise
            folder.tidy(only=scratch)
            return _announced(folder.recorded(provenance, overwrite=False) or folder.result())
        try:
            sample = Sample.of(summary)
        except InputError:  # No question can be asked of this scan, so its checkpoint is of no use.
            scratch.discard()
            raise
        result, owners = _reduce(sample, questions, groupings, limits, before, provenance)
        try:
            files = {OWNERS: owners, REPORT: _page(result, redact)}
            result = folder.publish(summary, files, result, inputs, overwrite=overwrite)
        except InputError:  # Another audit got there first.
            folder.tidy(only=scratch)
            raise
        folder.tidy()
    return _announced(result)


def _scan(
    data: Input,
    index: Index,
    settings: ScanSettings,
    transform: PathLike | None,
    scratch: Location,
    workers: int | None,
    scheduler: str | None,
) -> ScanSummary:
    model, scanned = None if transform is None else Location.of(transform), data
    reads = data.shared_files + ([model / "zarr.json"] if model else [])
    with resumable(scratch), cluster_for(scratch, reads, workers, scheduler) as client:
        if model:
            target = scratch / "transformed"
            once(
                scratch / "transformed.done",
                partial(write_transformed, client, model, data, target, scratch, refuse_failures=False),
            )
            scanned = replace(open_input(target.url), name=data.name)
        attempt = partial(scan, client, scanned, note_training(index, scanned), settings, scratch)
        try:
            summary = attempt()
        except DamagedScratchError:  # A machine that loses power leaves many such files.
            log.info("Some of the checkpoint is damaged, and will be done again.")
            repair(client, scratch)
            summary = attempt()
    if data.refingerprint and data.refingerprint() != data.fingerprint:
        scratch.discard()
        raise OSError(f"{data.name} changed while it was being scanned. Run the audit again once it is complete.")
    return summary


def _reduce(
    sample: Sample,
    questions: Questions,
    groupings: list[Grouping],
    gates: Gates,
    earlier: list[Location],
    provenance: Provenance,
) -> tuple[Result, bytes]:
    analysis = Analysis(sample)
    forecasts, (people, owners) = analysis.forecasts(questions), at_risk(sample)
    if count := people.suspected_duplicate_count:
        who = "1 tester" if count == 1 else f"{count:,} testers"
        message = f"{who} may be an owner under another id. The audit counts them as other people; see owners.csv."
        forecasts = replace(forecasts, warnings=(*forecasts.warnings, Notice("suspected-duplicates", message)))
    groups = tuple(cohorts(analysis, each, questions) for each in groupings)
    return Result(
        **vars(forecasts),
        counts=sample.counts(),
        measured=analysis.measured(questions.ranks),
        fits=analysis.fits(),
        cohorts=groups,
        at_risk=people,
        gates=tuple(judge(gates, analysis, groups, earlier)),
        curves=curves(analysis, max(questions.sizes_for(sample.size))),
        provenance=replace(provenance, finished=datetime.now(UTC).isoformat(timespec="seconds")),
    ), owners


def _page(result: Result, redact: bool) -> bytes:
    from riskscale.report.page import page  # Matplotlib is slow to import, and most commands do without.

    return page(result, redact=redact).encode()


def build_report(folder: PathLike, *, redact: bool | None = None, out: PathLike | None = None) -> str:
    """Write the page of the finished audit in ``folder`` again, or to the new file ``out``. Returns its path.

    ``redact`` leaves out every subject id, and by default is as the audit had it.
    """
    audit = AuditFolder(Location.of(folder))
    audit.output.finish_copying()
    result, target = audit.result(), audit.location / REPORT if out is None else Location.of(out)
    if target != audit.location / REPORT and (target.stamp() or target.files()):
        raise InputError(f"{target} exists. Choose another --out.")
    target.write(_page(result, result.provenance.settings["redact"] if redact is None else redact))
    return target.url


def predict(
    folder: PathLike,
    *,
    sizes: Iterable[float] | None = None,
    ranks: Iterable[float] = (1,),
    thresholds: Iterable[float] | None = None,
    target_fpirs: Iterable[float] = (),
    target_rates: Iterable[float] = (),
    models: Iterable[str] = (),
) -> Forecasts:
    """Ask the finished audit in ``folder`` new questions, without its input. ``thresholds`` default to its own."""
    summary = AuditFolder(Location.of(folder)).summary()
    thresholds = summary.settings.thresholds if thresholds is None else thresholds
    questions = Questions.of(sizes, ranks, thresholds, target_fpirs, target_rates, models)
    return _announced(Analysis(Sample.of(summary)).forecasts(questions))


def _announced(answers: Answers) -> Answers:
    for notice in answers.warnings:
        log.warning("%s [%s]", notice.message, notice.code)
    return answers


def demo(out: PathLike = "riskscale-demo", *, workers: int | None = None, scheduler: str | None = None) -> Result:
    """Simulate 20,000 subjects into ``out/population.zarr``, and audit them into ``out``."""
    store = Location.of(out) / "population.zarr"
    if not (read_mark(store) or {}).get("complete"):
        simulate(store.url, subjects=20_000, probes=4_000, dim=128, workers=workers, scheduler=scheduler)
    return run_audit(
        store.url, out, sizes=(1e3, 2e4, 1e5, 1e6, 1e7), by="cluster", workers=workers, scheduler=scheduler
    )
