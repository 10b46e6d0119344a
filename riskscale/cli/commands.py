"""Every command: the public function that it calls, its options, and what it prints of what that returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from riskscale.cli import output, screen
from riskscale.options import Options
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
from riskscale.text.layout import Block


@dataclass(frozen=True, kw_only=True)
class Command:
    summary: str
    function: str  # Its name in ``riskscale``, which loads it only when it is called.
    struct: type[Options]
    show: Callable[..., Iterator[Block]]  # It takes what the function returned, and the struct.
    has_json: bool = False
    # If it has this, it prints one screen by default, and the rest only with --details. It takes what `show` does.
    one_screen: Callable[..., screen.Screen] | None = None


# In the order of the help.
COMMANDS = {
    "duplicates": Command(
        summary="search a gallery without labels against itself",
        function="find_duplicates",
        struct=DuplicatesOptions,
        show=output.audit,
        one_screen=screen.audit,
        has_json=True,
    ),
    "audit": Command(
        summary="scan scores or embeddings, and forecast accuracy",
        function="run_audit",
        struct=AuditOptions,
        show=output.audit,
        one_screen=screen.audit,
        has_json=True,
    ),
    "demo": Command(
        summary="simulate a population, audit it, and search a gallery for duplicates",
        function="demo",
        struct=DemoOptions,
        show=output.demo,
        one_screen=screen.demo,
    ),
    "predict": Command(
        summary="ask a finished audit new questions, or judge it by gates, without a rescan",
        function="predict",
        struct=PredictOptions,
        show=output.predict,
        one_screen=screen.predict,
        has_json=True,
    ),
    "report": Command(
        summary="build the page of a finished audit again",
        function="build_report",
        struct=ReportOptions,
        show=output.report,
    ),
    "compare": Command(
        summary="compare or rank audits at the same gallery size",
        function="compare",
        struct=CompareOptions,
        show=output.compare,
        has_json=True,
    ),
    "fuse": Command(
        summary="join several matchers' scores into one store",
        function="fuse",
        struct=FuseOptions,
        show=output.fuse,
        has_json=True,
    ),
    "history": Command(
        summary="tabulate the audits in a folder, and draw their trend",
        function="history",
        struct=HistoryOptions,
        show=output.history,
        has_json=True,
    ),
    "sample-size": Command(
        summary="say how large a pilot must be to show a rate",
        function="sample_size",
        struct=SampleSizeOptions,
        show=output.sample_size,
        has_json=True,
    ),
    "import": Command(
        summary="convert scores, embeddings or images to a Zarr store",
        function="import_data",
        struct=ImportOptions,
        show=output.import_data,
    ),
    "simulate": Command(
        summary="write a simulated population to a Zarr store",
        function="simulate",
        struct=SimulateOptions,
        show=output.simulate,
    ),
    "plan": Command(
        summary="say what an audit or a search for duplicates would cost, without scanning",
        function="plan",
        struct=PlanOptions,
        show=output.plan,
        has_json=True,
    ),
    "verify": Command(
        summary="check every chunk of a Zarr store",
        function="verify",
        struct=VerifyOptions,
        show=output.verify,
    ),
    "tbt train": Command(
        summary="learn a transform from features or images",
        function="train_tbt",
        struct=TrainOptions,
        show=output.train_tbt,
    ),
    "tbt apply": Command(
        summary="write samples through a model to a features store",
        function="apply_tbt",
        struct=ApplyOptions,
        show=output.apply_tbt,
    ),
    "tbt evaluate": Command(
        summary="compare the methods on random splits",
        function="evaluate_tbt",
        struct=EvaluateOptions,
        show=output.evaluate_tbt,
    ),
}
