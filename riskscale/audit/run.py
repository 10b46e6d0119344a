"""Run an audit, and ask a finished one new questions."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import TypeVar
from uuid import uuid4

import msgspec

from riskscale.audit.analysis import Analysis
from riskscale.audit.folder import OWNERS, AuditFolder
from riskscale.audit.owners import as_csv, owner_table
from riskscale.audit.questions import TARGET_RATES, Questions
from riskscale.audit.sample import Sample
from riskscale.cluster import connect
from riskscale.data.formats.direct import opened_input
from riskscale.data.inputs import Source, open_input
from riskscale.data.location import Location, PathLike
from riskscale.result import Forecasts, Provenance, Result
from riskscale.scan.graph import scan
from riskscale.scan.index import build_index, note_training
from riskscale.scan.settings import scan_settings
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
    metric: str | None = None,
    higher_is_better: bool | None = None,
    transform: PathLike | None = None,
    seed: int = 0,
    allow_missing_chunks: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Scan ``input`` (a Zarr store, an ``.npz`` or an xarray Dataset) and write the audit to the folder ``out``.

    The options are those of ``riskscale audit``. Without ``workers`` or ``scheduler``, the current Dask
    client is used if there is one. If ``out`` already holds this very audit, its result is returned.
    Bad input raises ``InputError``.
    """
    questions = Questions.of(sizes, ranks, thresholds, target_fpirs, target_rates, models)
    with opened_input(
        input, Location.of(out) / "input", allow_missing_chunks, workers, scheduler, higher_is_better
    ) as data:
        model = None if transform is None else Location.of(transform)
        if model:
            Model.load(model.url).record.preprocessing.check(sample_shape(data))
            metric = metric or "euclidean"
        settings = scan_settings(data, metric, higher_is_better, questions.thresholds, seed)
        choices = {**asdict(settings), **asdict(questions), "allow_missing_chunks": allow_missing_chunks}
        choices["transform"] = model and Model.load(model.url).digest()
        choices = msgspec.json.decode(msgspec.json.encode(choices))
        provenance = Provenance(data.name, data.kind, data.fingerprint, choices, __version__, finished="")
        folder = AuditFolder(Location.of(out))
        if recorded := folder.recorded(provenance, overwrite=overwrite):
            log.info("%s already holds this audit.", folder.location)
            return _announced(recorded)

        index = build_index(data)
        try:
            with connect(workers, scheduler) as client:
                scratch = folder.scratch / uuid4().hex
                if model:
                    write_transformed(client, model, data, scratch / "transformed", scratch, refuse_failures=False)
                    data = open_input((scratch / "transformed").url)
                summary = scan(client, data, note_training(index, data), settings, scratch)
        finally:
            folder.scratch.remove()
        analysis = Analysis(Sample.of(summary))
        result = Result(
            **vars(analysis.forecasts(questions)),
            counts=analysis.sample.counts(),
            measured=analysis.measured(questions.ranks),
            fits=analysis.fits(),
            provenance=replace(provenance, finished=datetime.now(UTC).isoformat(timespec="seconds")),
        )
        folder.write(summary, {OWNERS: as_csv(owner_table(analysis.sample))}, result)
        return _announced(result)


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
