"""Every command: the public function that it calls, its options, and what it prints of what that returns."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from rich.filesize import decimal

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
from riskscale.text import tables
from riskscale.text.tables import Block, Table
from riskscale.text.wording import percent

Show = Callable[[Any, Any], Iterator[Block]]


class Command(NamedTuple):
    function: str
    struct: Any
    summary: str
    has_json: bool
    show: Show


COMMANDS: dict[str, Command] = {}


def _command(name: str, function: str, struct: Any, summary: str, *, json: bool = False) -> Callable[[Show], Show]:
    def register(show: Show) -> Show:
        COMMANDS[name] = Command(function, struct, summary, json, show)
        return show

    return register


@_command("audit", "run_audit", AuditOptions, "scan scores or embeddings, and forecast accuracy", json=True)
@_command(
    "duplicates", "find_duplicates", DuplicatesOptions, "search a gallery without labels against itself", json=True
)
def _audit(result: Any, options: Any) -> Iterator[Block]:
    yield from tables.doubts(result)
    yield tables.headline(result)
    if result.duplicates:
        yield tables.strongest_pairs(result.duplicates, 10)
    yield from tables.answers(result, getattr(options, "models", ()))
    for cohorts in result.cohorts:
        shown = tables.groups(cohorts), tables.disparities(cohorts), tables.false_candidates(cohorts)
        yield from (table for table in shown if table.rows)
    if result.at_risk.owner_p_value is not None:
        yield tables.owners_differ(result.at_risk)
    if result.gates:
        yield "\n".join(tables.gates(result))
    yield f"The audit is in {options.out}; start with report.html"


@_command("demo", "demo", DemoOptions, "simulate a population, audit it, and search a gallery for duplicates")
def _demo(result: Any, options: Any) -> Iterator[Block]:
    yield from _audit(result, options)
    yield f"A search of a gallery without labels is in {options.out}/duplicates; it has a report.html too"


@_command("predict", "predict", PredictOptions, "ask a finished audit new questions, without a rescan", json=True)
def _predict(forecasts: Any, options: Any) -> Iterator[Block]:
    yield from tables.doubts(forecasts)
    yield from tables.answers(forecasts, options.models)


@_command("report", "build_report", ReportOptions, "build the page of a finished audit again")
def _report(path: str, _: Any) -> Iterator[Block]:
    yield f"Wrote {path}"


@_command("compare", "compare", CompareOptions, "compare or rank audits at the same gallery size", json=True)
def _compare(found: Any, options: Any) -> Iterator[Block]:
    if options.more:
        yield tables.ranking(found)
        return
    yield f"Galleries of {found.old_size:,} and {found.new_size:,}; {found.shared_owners:,} owners are in both"
    yield tables.differences(found)
    for crossing in found.crossings:
        verb = "cross" if crossing.measured else "are forecast to cross"
        yield f"The curves {verb} near {crossing.size:,}: beyond it, the {crossing.better_beyond} one is better."
    if found.differences and not found.crossings:
        yield "No crossing of the rank-1 curves is shown."


@_command("fuse", "fuse", FuseOptions, "join several matchers' scores into one store", json=True)
def _fuse(found: Any, options: Any) -> Iterator[Block]:
    yield Table(
        ["matcher", "weight", "missing scores"], [[m.name, f"{m.weight:.2f}", f"{m.missing:,}"] for m in found.matchers]
    )
    lacking = f" No matcher has a score for {found.missing:,} comparisons." if found.missing else ""
    yield (
        f"Wrote {options.out}: {found.probes:,} probes and {found.subjects:,} subjects, "
        f"fused by the method {found.method}.{lacking}"
    )


@_command("history", "history", HistoryOptions, "tabulate the audits in a folder, and draw their trend", json=True)
def _history(found: Any, options: Any) -> Iterator[Block]:
    yield from tables.trends(found)
    yield f"The trend is in {options.figure}"


@_command("sample-size", "sample_size", SampleSizeOptions, "say how large a pilot must be to show a rate", json=True)
def _sample_size(found: Any, options: Any) -> Iterator[Block]:
    figure, kind = ("FNIR", "mated") if options.fpir is None else ("FPIR", "non-mated")
    errors = f"{100 * options.expected:g}% of them fail" if options.expected else "none of them fails"
    yield (
        f"{found.searches:,} {kind} searches show with 95% confidence that {figure} is at most "
        f"{100 * (options.fpir or options.fnir):g}%, if {errors}.\n"
        f"They must be of {found.owners:,} different people: more searches of the same people add little.\n"
        f"To pass a gate at that limit, use {found.to_pass_gate:,}."
    )


@_command("import", "import_data", ImportOptions, "convert scores, embeddings or images to a Zarr store")
def _import(found: Any, options: Any) -> Iterator[Block]:
    yield f"{found}\nWrote {options.store}"


@_command("simulate", "simulate", SimulateOptions, "write a simulated population to a Zarr store")
def _simulate(_: None, options: Any) -> Iterator[Block]:
    yield f"Wrote {options.store}: {options.subjects:,} subjects and {options.probes:,} probes."


@_command("plan", "plan", PlanOptions, "say what an audit would cost, without scanning", json=True)
def _plan(cost: Any, _: Any) -> Iterator[Block]:
    yield (
        f"{cost.probes:,} probes and {cost.subjects:,} subjects: {cost.comparisons:,} comparisons\n"
        f"Tasks: {cost.tasks:,}; input: {decimal(cost.input_bytes)}; to be read: {decimal(cost.bytes_read)}\n"
        f"Estimated memory: {decimal(cost.worker_bytes)} a worker of one thread, "
        f"{decimal(cost.client_bytes)} in the client\n"
        f"Estimated time: {timedelta(seconds=round(cost.seconds))} on {cost.cores:,} cores like this machine's"
    )


@_command("verify", "verify", VerifyOptions, "check every chunk of a Zarr store")
def _verify(found: Any, _: Any) -> Iterator[Block]:
    yield f"All {found.chunks:,} chunks of the {found.arrays} arrays can be read."
    if found.without_checksums:
        yield f"These have no checksums, so an altered value could pass: {', '.join(found.without_checksums)}."


@_command("tbt train", "train_tbt", TrainOptions, "learn a transform from features or images")
def _train(model: Any, options: Any) -> Iterator[Block]:
    record, recipe = model.record, model.record.recipe
    chosen = "".join(f", {name} {value:g}" for name, value in vars(recipe).items() if isinstance(value, float))
    rounds = [[str(number), f"{r.imbalance:.4f}", f"{r.step:.4f}"] for number, r in enumerate(record.rounds, 1)]
    yield (
        f"{recipe.method} P{recipe.pca}L{recipe.dim}{chosen}; "
        f"{record.samples:,} samples in {record.classes:,} classes\n"
        f"Threshold {model.threshold:.6g}, with an EER of {percent(record.held_out_eer)} on held-out samples"
    )
    yield Table(["round", "imbalance before", "step"], [*rounds, ["end", f"{record.imbalance:.4f}", ""]])
    yield f"The model is in {options.out}"


@_command("tbt apply", "apply_tbt", ApplyOptions, "write samples through a model to a features store")
def _apply(_: None, options: Any) -> Iterator[Block]:
    yield f"Wrote {options.store}. Its features are to be compared with --metric euclidean."


@_command("tbt evaluate", "evaluate_tbt", EvaluateOptions, "compare the methods on random splits")
def _evaluate(found: Any, options: Any) -> Iterator[Block]:
    rows = []
    for row in found.rows:
        spreads = [f"{100 * figure.mean:.2f} ± {100 * figure.deviation:.2f}" for figure in (row.eer, row.rank1)]
        means = [f"{100 * figure.mean:.2f}" for figure in (row.far, row.frr, row.threshold_cv, row.probe_threshold_cv)]
        rows.append([row.method, row.configuration, *spreads, *means])
    yield (
        f"{found.subjects:,} subjects; means of {found.protocol.splits} splits, in %. FAR and FRR are at the stored "
        "threshold.\nCV is the spread of the classes' own thresholds, by nearest centres and by probes."
    )
    yield Table(["method", "", "EER", "rank 1", "FAR", "FRR", "CV centres", "CV probes"], rows)
    yield f"The figures and pictures are in {options.out}"
