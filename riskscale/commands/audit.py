"""Run an audit: open the input, scan it on a cluster, answer the questions, and publish the folder."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import numpy as np

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.owners import owners_csv
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.commands.finished import announced
from riskscale.commands.folder import OWNERS, REPORT, AuditFolder, earlier_audits
from riskscale.commands.groups import probe_grouping, with_gallery
from riskscale.commands.unused import about_audit
from riskscale.errors import InputError, NoSubjectsError
from riskscale.inputs.door import opened_input
from riskscale.inputs.in_place import Source, locations, open_input
from riskscale.inputs.joined import join
from riskscale.inputs.schema import Input
from riskscale.models import ALWAYS
from riskscale.options import takes
from riskscale.options.audit import AuditOptions, Selection, as_recorded
from riskscale.report.ahead import page_later
from riskscale.result import Provenance, Result
from riskscale.runtime.pieces import Site
from riskscale.runtime.scratch import cluster_for, once, repair, resumable
from riskscale.scan.graph import scan
from riskscale.scan.index import NO_LABELS, build_index, note_training
from riskscale.scan.normalise import check_cohort
from riskscale.scan.plan import scan_settings
from riskscale.storage.location import DamagedScratchError, Location
from riskscale.summary import ScanSettings, ScanSummary
from riskscale.tbt.graph import sample_shape, write_transformed
from riskscale.tbt.model import Model
from riskscale.version import __version__

log = logging.getLogger("riskscale")


@takes(AuditOptions)
def run_audit(options: AuditOptions) -> Result:
    """Scan scores or embeddings, forecast accuracy at any gallery size, and write the audit to a folder.

    If the folder already holds this very audit, its result is returned. If it holds an unfinished one, that resumes.

    Returns
    -------
    Result
        A failed gate raises nothing: see ``Result.passed``.

    Raises
    ------
    InputError
        If the input or an argument is bad, or the folder holds another audit and ``overwrite`` is not set.
    OSError
        If the storage or the cluster fails. The same call then resumes.

    Examples
    --------
    >>> result = riskscale.run_audit("embeddings.npz", "audit", sizes=1e6, by="camera")
    >>> result.rate(1e6)
    """
    folder = AuditFolder(Location.of(options.out))
    folder.output.check_place()
    with folder.output.leaving_no_empty_folder():
        folder.output.finish_copying()
        how = {"workers": options.workers, "scheduler": options.scheduler, "higher_is_better": options.higher_is_better}
        with ExitStack() as opened:
            data, cohort = opened.enter_context(opened_inputs(options.input, options, folder.scratch, **how)), None
            if options.normalise is not None:
                reading = folder.scratch, options.allow_missing_chunks, options.workers, options.scheduler
                check_cohort(
                    data, cohort := opened.enter_context(opened_input(options.normalise, *reading, unlabelled=True))
                )
            return announced(_audit(data, cohort, folder, options))


def _audit(data: Input, cohort: Input | None, folder: AuditFolder, options: AuditOptions) -> Result:
    settings, provenance = _settle(data, cohort, options)
    scratch = folder.checkpoint(provenance, settings)
    if recorded := folder.recorded(provenance, overwrite=options.overwrite):
        log.info("%s already holds this audit.", folder.location)
        folder.tidy(only=scratch)  # The run that finished it may have been killed before it could.
        return recorded

    folder.replaceable_files(
        inputs := locations(options.input, options.probes, *options.distractors, options.transform, options.normalise)
    )
    earlier = earlier_audits(folder.location, options.previous, options.baseline) if options.gates.no_drop else []
    try:
        summary, groupings = _scan(data, cohort, settings, scratch, options)
    except (InputError, FileNotFoundError, DamagedScratchError):
        # Another run may have finished first, and cleared away the files that this one was using.
        if options.overwrite or not folder.is_finished:
            raise
        folder.tidy(only=scratch)
        return folder.recorded(provenance, overwrite=False) or folder.result()
    try:
        loaders = [(each.name, AuditFolder(each).analysis_if_kept) for each in earlier]
        analysis = Analysis(
            ProbeSet.of(summary), options, groupings, options.gates, loaders, transform=provenance.settings["transform"]
        )
        now = datetime.now(UTC).isoformat(timespec="seconds")
        result = answers(analysis, Result, provenance=replace(provenance, finished=now))
        page, owners = page_later(result, redact=bool(options.redact)), owners_csv(analysis)

        def write(draft: Location) -> None:
            (draft / OWNERS).write(owners)
            (draft / REPORT).write(page())

        result = folder.publish(summary, write, result, inputs, overwrite=options.overwrite)
    except InputError:  # The scan has nothing to measure, or another audit got there first.
        folder.tidy(only=scratch)
        raise
    folder.tidy()
    return result


@contextmanager
def opened_inputs(source: Source, rules: Selection, scratch: Location, **how: Any) -> Iterator[Input]:
    """The input, joined with any probes and distractors. ``how`` is for ``opened_input``."""
    with ExitStack() as opened:

        def one(source: Source, unlabelled: bool = False) -> Input:
            return opened.enter_context(
                opened_input(source, scratch, rules.allow_missing_chunks, **how, unlabelled=unlabelled)
            )

        try:
            data = one(source)
        except InputError as error:
            is_bare_matrix = isinstance(source, np.ndarray) and source.ndim == 2
            if rules.probes is None and (isinstance(error, NoSubjectsError) or is_bare_matrix):
                raise error.adding(NO_LABELS) from None
            raise
        probes = None if rules.probes is None else one(rules.probes)
        distractors = [one(each, unlabelled=True) for each in rules.distractors]
        yield join(data, distractors, probes) if probes or distractors else data


def _settle(data: Input, cohort: Input | None, options: AuditOptions) -> tuple[ScanSettings, Provenance]:
    """Check the options against the input, and note all that makes this audit differ from another."""
    model = None if options.transform is None else Model.load(options.transform)
    if model:
        for samples in filter(None, (data, cohort)):
            model.record.preprocessing.check(sample_shape(samples))
    metric = options.metric or ("euclidean" if model else None)
    gates = (*options.gates.greatest_fpir, *options.gates.greatest_fnir)
    counted = (*options.thresholds, *(gate.threshold for gate in gates if gate.threshold is not None))
    settings = scan_settings(data, metric, options.higher_is_better, counted, options.seed)
    settings = replace(settings, cohort=cohort.fingerprint if cohort else None)
    resolved = {
        "normalise": settings.cohort,
        "metric": settings.metric,
        "higher_is_better": settings.higher_is_better,
        "sizes": options.sizes or (),
        "models": list(dict.fromkeys([*ALWAYS, *options.models])),
        "transform": model and model.digest(),
        "previous": options.previous and Location.of(options.previous).url,
        "baseline": options.baseline and Location.of(options.baseline).url,
    }
    recorded = as_recorded(vars(options) | resolved, AuditOptions)
    return settings, Provenance(data.name, data.kind, data.fingerprint, recorded, __version__, finished="")


def _scan(
    data: Input, cohort: Input | None, settings: ScanSettings, scratch: Location, options: AuditOptions
) -> tuple[ScanSummary, list[Grouping]]:
    model, scanned = None if options.transform is None else Location.of(options.transform), data
    reads = data.shared_files + ([model / "zarr.json"] if model else [])
    with resumable(scratch), ExitStack() as opened:
        # A small input is indexed first, so that a fault in it is reported without waiting for a cluster.
        cluster = cache(lambda: opened.enter_context(cluster_for(scratch, reads, options.workers, options.scheduler)))
        index = build_index(data, options, settings.seed, Site(scratch / "index", cluster))
        groupings = {name: probe_grouping(data, index, name) for name in options.by}
        index = index.with_notices(*about_audit(data, cohort, index, groupings.values(), settings, options))
        client = cluster()

        def transformed(samples: Input, name: str, work: Location) -> Input:
            assert model
            write = partial(write_transformed, client, model, samples, scratch / name, work, refuse_failures=False)
            once(scratch / f"{name}.done", write)
            return replace(open_input((scratch / name).url, unlabelled=samples.unlabelled), name=samples.name)

        if model:
            scanned = transformed(data, "transformed", scratch)
            cohort = cohort and transformed(cohort, "transformed-cohort", scratch / "of-cohort")
        attempt = partial(scan, client, scanned, note_training(index, scanned), settings, scratch, cohort)
        try:
            summary = attempt()
        except DamagedScratchError:  # A machine that loses power leaves many such files.
            log.info("Some of the checkpoint is damaged, and will be done again.")
            repair(client, scratch)
            summary = attempt()
        both_sides = []
        for name, grouping in groupings.items():
            with_groups, notices = with_gallery(grouping, data, index.gallery, name, summary.tester_id)
            both_sides.append(with_groups)
            summary = replace(summary, notices=(*summary.notices, *notices))
    check_unchanged(data, scratch)
    return summary, both_sides


def check_unchanged(data: Input, scratch: Location) -> None:
    if data.refingerprint and data.refingerprint() != data.fingerprint:
        scratch.discard()
        raise OSError(f"{data.name} changed while it was being scanned. Run the audit again once it is complete.")
