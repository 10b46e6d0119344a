"""The commands and their flags."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from riskscale.cli.importing import add_import
from riskscale.cli.options import (
    add_cluster,
    add_command,
    add_direction,
    add_input,
    add_overwrite,
    add_seed,
    allow_job_file,
    names,
    number,
    numbers,
)
from riskscale.cli.tbt import add_tbt
from riskscale.version import __version__


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="riskscale",
        description="Forecast how the accuracy of a biometric search falls as its gallery grows.",
        epilog="Exit status: 0 done, 2 bad input or usage, 3 a gate failed, 1 anything else.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"riskscale {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_demo, _simulate, add_import, _plan, _audit, _predict, _report, _compare, _history, _verify, add_tbt):
        add(commands)
    allow_job_file(parser)
    return parser


def _demo(commands: Any) -> None:
    parser = add_command(commands, "demo", "simulate a population and audit it")
    parser.add_argument("--out", metavar="DIR", default="riskscale-demo", help="default: %(default)s")
    add_cluster(parser)


def _simulate(commands: Any) -> None:
    parser = add_command(commands, "simulate", "write a simulated population to a Zarr store")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--subjects", type=number, required=True, metavar="N", help="enrolled subjects")
    parser.add_argument("--probes", type=number, required=True, metavar="P", help="probes in all")
    parser.add_argument("--dim", type=number, required=True, metavar="D", help="features in a sample")
    parser.add_argument("--scores", action="store_true", help="write cosine scores in place of features")
    parser.add_argument("--noise", type=float, metavar="X", help="below 1, a stronger matcher (default: 1)")
    parser.add_argument("--chunk-rows", type=number, metavar="R", help="rows in a chunk (default: about 4 MiB)")
    add_seed(parser)
    add_overwrite(parser)
    add_cluster(parser)


def _questions(parser: ArgumentParser, ranks: str) -> None:
    group = parser.add_argument_group("questions")
    group.add_argument(
        "--sizes",
        type=numbers,
        metavar="M,...",
        help="gallery sizes (default: measured, and three powers of ten)",
    )
    group.add_argument("--ranks", type=numbers, metavar="N,...", help=f"default: {ranks}")
    group.add_argument("--thresholds", type=numbers, metavar="T,...", help="give FPIR and FNIR at these scores")
    group.add_argument("--target-fpirs", type=numbers, metavar="F,...", help="find the thresholds with these FPIRs")
    group.add_argument(
        "--target-rates", type=numbers, metavar="R,...", help="find the largest galleries that keep these rates"
    )
    group.add_argument(
        "--models",
        type=names,
        metavar="NAME,...",
        help="also show: all, exact, beta, latent, probit, tail, johnson, grother-phillips, wang-bhanu, classexreg",
    )
    _json(parser)


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def _redact(parser: ArgumentParser) -> None:
    parser.add_argument("--redact", action=BooleanOptionalAction, help="leave all subject ids out of the report")


def _audit(commands: Any) -> None:
    parser = add_command(commands, "audit", "scan scores or embeddings, and forecast accuracy")
    add_input(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the audit")
    parser.add_argument("--metric", metavar="cosine|euclidean|dot", help="for features (default: cosine)")
    parser.add_argument("--transform", metavar="MODEL", help="audit through a model, by Euclidean distance")
    add_direction(parser)
    parser.add_argument("--by", type=names, metavar="ATTRIBUTE,...", help="give rates for each group of probes")
    parser.add_argument(
        "--previous", metavar="DIR", help="fail on a significant drop since this audit, or the best in this folder"
    )
    parser.add_argument("--baseline", metavar="DIR", help="accept this audit's rate, and ignore the audits before it")
    _redact(parser)
    _questions(parser, "1,10")
    add_seed(parser)
    add_overwrite(parser)
    add_cluster(parser)


def _predict(commands: Any) -> None:
    parser = add_command(commands, "predict", "ask a finished audit new questions, without a rescan")
    parser.add_argument("folder", metavar="DIR")
    _questions(parser, "1")


def _report(commands: Any) -> None:
    parser = add_command(commands, "report", "build the page of a finished audit again")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--out", metavar="FILE", help="default: DIR/report.html")
    _redact(parser)


def _compare(commands: Any) -> None:
    parser = add_command(commands, "compare", "compare two audits at the same gallery size")
    parser.add_argument("old", metavar="OLD_DIR")
    parser.add_argument("new", metavar="NEW_DIR")
    parser.add_argument("--sizes", type=numbers, metavar="M,...", help="default: the largest that both measured")
    parser.add_argument("--ranks", type=numbers, metavar="N,...", help="default: 1")
    parser.add_argument("--figure", metavar="FILE", help="draw both curves to a new PNG file")
    _json(parser)


def _history(commands: Any) -> None:
    parser = add_command(commands, "history", "tabulate the audits in a folder, and draw their trend")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--size", type=number, metavar="M", help="default: the largest that all measured")
    parser.add_argument("--figure", metavar="FILE", help="draw the trend there (default: DIR/history.png)")
    _json(parser)


def _plan(commands: Any) -> None:
    parser = add_command(commands, "plan", "say what an audit would cost, without scanning")
    add_input(parser)
    parser.add_argument(
        "--cores", "--workers", type=int, metavar="N", help="in the whole cluster (default: this machine's)"
    )
    _json(parser)


def _verify(commands: Any) -> None:
    parser = add_command(commands, "verify", "check every chunk of a Zarr store")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--allow-missing-chunks", action="store_true", help="absent chunks mean the fill value")
    add_cluster(parser)
