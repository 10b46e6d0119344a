"""What each command prints, given what its function returned and its options.

For the commands that have a ``screen``, this is what ``--details`` prints.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.filesize import decimal

from riskscale.cli.screen import the_decision
from riskscale.options.audit import (
    AuditOptions,
    CompareOptions,
    DemoOptions,
    DuplicatesOptions,
    HistoryOptions,
    PlanOptions,
    PredictOptions,
    ReportOptions,
    SampleSizeOptions,
)
from riskscale.options.data import ImportOptions, SimulateOptions, VerifyOptions
from riskscale.options.fusion import FuseOptions
from riskscale.options.tbt import ApplyOptions, EvaluateOptions, TrainOptions
from riskscale.result import Answers, Comparison, History, Result, SampleSize, headline
from riskscale.text import cautions, changes, groups, running_system, tables
from riskscale.text.layout import Block, Table
from riskscale.text.wording import given_percent, percent

if TYPE_CHECKING:  # These modules load the numerical libraries, which --help does without.
    from riskscale.commands.plan import Cost
    from riskscale.commands.verify import Verified
    from riskscale.fusion.record import Fusion
    from riskscale.importing.importer import Imported
    from riskscale.tbt.evaluation import Evaluation
    from riskscale.tbt.model import Model

_PAIRS_SHOWN = 10


def audit(result: Result, options: AuditOptions | DuplicatesOptions | DemoOptions) -> Iterator[Block]:
    yield from cautions.doubts(result)
    yield headline(result)
    yield the_decision(result)
    if not result.has_mates:
        assert result.duplicates
        yield tables.strongest_pairs(result.duplicates, _PAIRS_SHOWN)
    asked_models = options.models if isinstance(options, AuditOptions) else ()
    yield from tables.answers(result, asked_models)
    for cohorts in result.cohorts:
        for table in (groups.rates(cohorts), groups.disparities(cohorts), groups.false_candidates(cohorts)):
            if table.rows:
                yield table
    if result.at_risk.owner_p_value is not None:
        yield groups.owners_differ(result.at_risk)
    if result.gates:
        yield "\n".join(tables.gates(result.gates))
    yield f"The audit is in {options.out}; start with report.html"


def demo(result: Result, options: DemoOptions) -> Iterator[Block]:
    yield from audit(result, options)
    yield f"A search of a gallery without labels is in {options.out}/duplicates; it has a report.html too"


def predict(answers: Answers, options: PredictOptions) -> Iterator[Block]:
    yield from cautions.doubts(answers)
    if answers.returned:
        yield running_system.index_headline(answers.returned)
    yield the_decision(answers)
    yield from tables.answers(answers, options.models)
    if answers.gates:
        yield "\n".join(tables.gates(answers.gates))
    yield from _page(options)


def _page(options: PredictOptions | CompareOptions | HistoryOptions) -> Iterator[Block]:
    if options.report is not None:
        yield f"The page is {options.report}"


def report(path: str, options: ReportOptions) -> Iterator[Block]:
    yield f"Wrote {path}"


def compare(comparison: Comparison, options: CompareOptions) -> Iterator[Block]:
    if options.more:
        yield changes.ranking(comparison.ranking)
    else:
        yield from _two_compared(comparison)
    yield from _page(options)


def _two_compared(comparison: Comparison) -> Iterator[Block]:
    yield (
        f"Galleries of {comparison.old_size:,} and {comparison.new_size:,}; "
        f"{comparison.shared_owners:,} owners are in both"
    )
    yield changes.differences([*comparison.open_set_differences, *comparison.differences])
    yield from map(changes.crossing, comparison.crossings)
    if comparison.differences and not comparison.crossings:
        yield "No crossing of the rank-1 curves is shown."


def fuse(fusion: Fusion, options: FuseOptions) -> Iterator[Block]:
    rows = [[matcher.name, f"{matcher.weight:.2f}", f"{matcher.missing:,}"] for matcher in fusion.matchers]
    yield Table(["matcher", "weight", "missing scores"], rows)
    lacking = f" No matcher has a score for {fusion.missing:,} comparisons." if fusion.missing else ""
    yield (
        f"Wrote {options.out}: {fusion.probes:,} probes and {fusion.subjects:,} subjects, "
        f"fused by the method {fusion.method}.{lacking}"
    )


def history(history: History, options: HistoryOptions) -> Iterator[Block]:
    yield from changes.trends(history)
    yield f"The trend is in {options.figure}"
    yield from _page(options)


def sample_size(needed: SampleSize, options: SampleSizeOptions) -> Iterator[Block]:
    figure = "FNIR" if options.fpir is None else "FPIR"
    kind = "mated" if options.fpir is None else "non-mated"
    errors = f"{given_percent(options.expected)} of them fail" if options.expected else "none of them fails"
    yield (
        f"{needed.searches:,} {kind} searches show with 95% confidence that {figure} is at most "
        f"{given_percent(options.limit)}, if {errors}.\n"
        f"They must be of {needed.owners:,} different people: more searches of the same people add little.\n"
        f"To pass a gate at that limit, use {needed.to_pass_gate:,}."
    )


def import_data(imported: Imported, options: ImportOptions) -> Iterator[Block]:
    yield f"{imported}\nWrote {options.store}"


def simulate(nothing: None, options: SimulateOptions) -> Iterator[Block]:
    yield f"Wrote {options.store}: {options.subjects:,} subjects and {options.probes:,} probes."


def plan(cost: Cost, options: PlanOptions) -> Iterator[Block]:
    if cost.command == "duplicates":
        what = f"A search of {cost.subjects:,} records for duplicates"
    else:
        what = f"{cost.probes:,} probes and {cost.subjects:,} subjects"
    workers = f"{decimal(cost.worker_bytes)} a worker of one thread"
    if cost.largest_worker_bytes > cost.worker_bytes:
        workers += f", but {decimal(cost.largest_worker_bytes)} in one of them"
    yield (
        f"{what}: {cost.comparisons:,} comparisons\n"
        f"Tasks: {cost.tasks:,}; input: {decimal(cost.input_bytes)}; to be read: {decimal(cost.bytes_read)}\n"
        f"Estimated scratch: {decimal(cost.scratch_bytes)}; requests, in an object store: {cost.requests:,}\n"
        f"Estimated memory: {workers}; {decimal(cost.client_bytes)} in the client\n"
        f"Estimated time: {timedelta(seconds=round(cost.seconds))} on {cost.cores:,} cores like this machine's"
    )


def verify(verified: Verified, options: VerifyOptions) -> Iterator[Block]:
    yield f"All {verified.chunks:,} chunks of the {verified.arrays} arrays can be read."
    if verified.without_checksums:
        yield f"These have no checksums, so an altered value could pass: {', '.join(verified.without_checksums)}."


def train_tbt(model: Model, options: TrainOptions) -> Iterator[Block]:
    record = model.record
    recipe = record.recipe
    tuned = "".join(f", {name} {value:g}" for name, value in vars(recipe).items() if isinstance(value, float))
    yield (
        f"{recipe.method} P{recipe.pca}L{recipe.dim}{tuned}; "
        f"{record.samples:,} samples in {record.classes:,} classes\n"
        f"Threshold {model.threshold:.6g}, with an EER of {percent(record.held_out_eer)} on held-out samples"
    )
    rows = [
        [str(number), f"{training_round.imbalance:.4f}", f"{training_round.step:.4f}"]
        for number, training_round in enumerate(record.rounds, start=1)
    ]
    rows.append(["end", f"{record.imbalance:.4f}", ""])
    yield Table(["round", "imbalance before", "step"], rows)
    yield f"The model is in {options.out}"


def apply_tbt(nothing: None, options: ApplyOptions) -> Iterator[Block]:
    yield f"Wrote {options.store}. Its features are to be compared with --metric euclidean."


def evaluate_tbt(evaluation: Evaluation, options: EvaluateOptions) -> Iterator[Block]:
    rows = []
    for row in evaluation.rows:
        spreads = [f"{100 * figure.mean:.2f} ± {100 * figure.deviation:.2f}" for figure in (row.eer, row.rank1)]
        means = [f"{100 * figure.mean:.2f}" for figure in (row.far, row.frr, row.threshold_cv, row.probe_threshold_cv)]
        rows.append([row.method, row.configuration, *spreads, *means])
    yield (
        f"{evaluation.subjects:,} subjects; means of {evaluation.protocol.splits} splits, in %. "
        "FAR and FRR are at the stored threshold.\n"
        "CV is the spread of the classes' own thresholds, by nearest centres and by probes."
    )
    yield Table(["method", "", "EER", "rank 1", "FAR", "FRR", "CV centres", "CV probes"], rows)
    yield f"The figures and pictures are in {options.out}"
