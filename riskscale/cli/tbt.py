"""The flags of ``riskscale tbt``."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from riskscale.cli.options import add_cluster, add_command, add_input, add_overwrite, add_seed, image_size, names

_METHODS = "eigenfaces, pca-lda, s-tbt, tbt (as published) or damped-tbt"


def add_tbt(commands: Any) -> None:
    parent = commands.add_parser("tbt", help="train, apply or evaluate the threshold balanced transformation")
    steps = parent.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (_train, _apply, _evaluate):
        parser = add(steps)
        add_overwrite(parser)
        add_cluster(parser)


def _training_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, metavar="R", help="the most rounds of TBT as published (default: 5)")
    parser.add_argument("--resize", type=image_size, metavar="WxH", help="resize images first")
    parser.add_argument("--equalise", action=BooleanOptionalAction, help="histogram equalisation (on for images)")
    add_seed(parser)


def _train(steps: Any) -> ArgumentParser:
    parser = add_command(steps, "train", "learn a transform from features or images", "train_tbt")
    add_input(parser)
    parser.add_argument("--out", required=True, metavar="MODEL", help="the store for the model")
    parser.add_argument("--method", metavar="NAME", help=f"{_METHODS} (the default)")
    parser.add_argument("--pca", type=int, metavar="P", help="principal components to keep")
    parser.add_argument("--dim", type=int, metavar="L", help="features in the output")
    _training_flags(parser)
    return parser


def _apply(steps: Any) -> ArgumentParser:
    parser = add_command(steps, "apply", "write samples through a model to a features store", "apply_tbt")
    parser.add_argument("model", metavar="MODEL")
    add_input(parser)
    parser.add_argument("store", metavar="STORE")
    return parser


def _evaluate(steps: Any) -> ArgumentParser:
    parser = add_command(steps, "evaluate", "compare the methods on random splits", "evaluate_tbt")
    add_input(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the table and the pictures")
    parser.add_argument("--train-per-subject", type=int, required=True, metavar="N", help="the others are probes")
    parser.add_argument("--configurations", type=names, metavar="PmLn,...", help="default: the largest dimensions")
    parser.add_argument("--methods", type=names, metavar="NAME,...", help=f"{_METHODS} (default: all)")
    parser.add_argument("--splits", type=int, metavar="K", help="default: 10")
    parser.add_argument("--enrol", metavar="one|mean", help="one training sample (the default), or their mean")
    parser.add_argument("--hold-out-subjects", type=int, metavar="N", help="test on N subjects never trained on")
    _training_flags(parser)
    return parser
