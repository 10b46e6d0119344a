"""The flags of ``riskscale import``."""

from argparse import ArgumentTypeError, BooleanOptionalAction
from typing import Any

from riskscale.cli.options import add_cluster, add_command, add_direction, add_overwrite, image_size

_SIDE_FILES = {
    "--labels": "each row's subject, one a line; or the name of an array",
    "--probe-labels": "the same, for the rows of a matrix",
    "--gallery-labels": "the same, for its columns; or every enrolled id, for candidate lists",
    "--subjects": "a table of ids and their subjects, or an .srt",
    "--mates": "lines of a probe and its mate, or Kaldi's trials",
    "--mask": "the pairs of a matrix that count",
    "--attributes": "a table of attributes, by subject or by sample id",
}


def _roles(text: str) -> dict[str, str]:
    parts = [part.partition("=") for part in text.split(",")]
    if not all(name for _, _, name in parts):
        raise ArgumentTypeError(f"{text!r} is not of the form score=NAME,probe=NAME")
    return {role.strip().lower().replace("-", "_"): name.strip() for role, _, name in parts}


def add_import(commands: Any) -> None:
    parser = add_command(commands, "import", "convert scores, embeddings or images to a Zarr store", "import_data")
    parser.add_argument("source", metavar="SOURCE", help="a file, a folder, or a quoted pattern with *")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="list, candidates, matrix, embeddings, images, bob, pyeer, kaldi, csu, frte or openbr",
    )
    add_direction(parser)
    parser.add_argument(
        "--columns",
        type=_roles,
        metavar="ROLE=NAME,...",
        help="probe, gallery, score, probe_subject, gallery_subject, mated; subject, sample_id, enrolled, features",
    )
    parser.add_argument("--key", metavar="NAME", help="the matrix, in a file of several arrays")
    parser.add_argument("--all-against-all", action=BooleanOptionalAction, help="an id on both sides is one sample")
    parser.add_argument("--symmetric", action="store_true", help="each row of a list also gives the reverse pair")
    parser.add_argument("--resize", type=image_size, metavar="WxH", help="resize images")
    group = parser.add_argument_group("side files")
    for flag, meaning in _SIDE_FILES.items():
        group.add_argument(flag, metavar="FILE", help=meaning)
    group = parser.add_argument_group("text")
    group.add_argument("--delimiter", metavar="CHAR", help="a character, 'tab' or 'space' (default: recognised)")
    group.add_argument("--decimal", metavar=".|,", help="the decimal mark (default: recognised)")
    group.add_argument("--encoding", metavar="NAME", help="default: utf-8")
    add_overwrite(parser)
    add_cluster(parser)
