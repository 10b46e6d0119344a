"""What ``--help`` shows: two examples, a short line of usage, and the flags in groups by their purpose."""

import shutil
from argparse import ArgumentParser, HelpFormatter
from collections.abc import Collection
from typing import NamedTuple

from riskscale.cli.flags import PATH_LISTS
from riskscale.options import Option

_MOST_COLUMNS = 100  # Longer lines are hard to read, however wide the terminal.
_HELP_COLUMN = 30  # Where a flag's description begins. Nearly every flag fits before it, with its value.


class Example(NamedTuple):
    purpose: str
    arguments: str


# By the name of the command, which is empty for "riskscale --help".
EXAMPLES = {
    "": (
        Example("Try it on a simulated population", "demo"),
        Example("Forecast accuracy among a million people", "audit faces.npz --out audit --sizes 1e6"),
    ),
    "duplicates": (
        Example("Find the people who are enrolled twice", "duplicates gallery.npy --out galleries/may"),
        Example(
            "A month later, compare only the records that are new",
            "duplicates gallery.npy --out galleries/june --since galleries/may",
        ),
    ),
    "audit": (
        Example(
            "Forecast accuracy among a million people, for each region",
            "audit faces.npz --out audit --sizes 1e6 --by region",
        ),
        Example(
            "Search a gallery with separate probes, and judge the gates of a job file",
            "audit gallery.npz --probes probes.npz --config job.toml --out audits/june",
        ),
    ),
    "demo": (
        Example("Write to the folder riskscale-demo", "demo"),
        Example("Write elsewhere, with two worker processes", "demo --out trial --workers 2"),
    ),
    "predict": (
        Example(
            "Judge the gates of a job file, and write a page", "predict audit --config job.toml --report page.html"
        ),
        Example(
            "Find the threshold for an FPIR of 1%, and its false alarms in 50,000 searches",
            "predict audit --sizes 1e6 --target-fpirs 0.01 --searches 50000",
        ),
    ),
    "report": (
        Example("Build the audit's own page again", "report audit"),
        Example("Write a copy that names no one", "report audit --redact --out public.html"),
    ),
    "compare": (
        Example("See what has changed in a month", "compare audits/may audits/june"),
        Example("Rank three audits, and draw them", "compare raw normalised fused --sizes 1e6 --figure ranking.png"),
    ),
    "fuse": (
        Example("Join two matchers", "fuse face.zarr finger.zarr --out fused.zarr"),
        Example(
            "Join their later scores in the same way",
            "fuse new-face.zarr new-finger.zarr --mapping fused.zarr --out new-fused.zarr",
        ),
    ),
    "history": (
        Example("Tabulate the audits in a folder", "history audits"),
        Example("Follow FPIR at the deployed threshold too", "history audits --threshold 0.55 --figure trend.png"),
    ),
    "sample-size": (
        Example("To show that FPIR is at most 0.3%", "sample-size --fpir 0.003"),
        Example("To show that FNIR is at most 5%, if you expect 2%", "sample-size --fnir 0.05 --expected 0.02"),
    ),
    "import": (
        Example("A table of similarities", "import scores.csv scores.zarr --higher-is-better"),
        Example(
            "Embeddings in several files, with each row's subject",
            "import 'parts/*.npy' faces.zarr --labels labels.txt",
        ),
    ),
    "simulate": (
        Example("Embeddings of 10,000 people", "simulate people.zarr --subjects 1e4 --probes 2000 --dim 64"),
        Example(
            "The scores of a weaker matcher",
            "simulate scores.zarr --subjects 1000 --probes 500 --dim 64 --scores --noise 1.2",
        ),
    ),
    "plan": (
        Example("The cost of an audit on this machine", "plan gallery.zarr --probes probes.zarr"),
        Example("The cost of a search for duplicates on 64 cores", "plan gallery.zarr --duplicates --cores 64"),
    ),
    "verify": (
        Example("Check an input", "verify faces.zarr"),
        Example("Check an audit's scan, with four worker processes", "verify audit/scan.zarr --workers 4"),
    ),
    "tbt train": (
        Example("Learn a transform of embeddings", "tbt train faces.npz --out model"),
        Example("Learn one of images, made smaller first", "tbt train images.zarr --out model --resize 46x56"),
    ),
    "tbt apply": (
        Example("Transform other people's samples", "tbt apply model others.npz features.zarr"),
        Example("Replace an earlier output", "tbt apply model others.npz features.zarr --overwrite"),
    ),
    "tbt evaluate": (
        Example("Compare every method", "tbt evaluate faces.npz --train-per-subject 3 --out study"),
        Example(
            "Test on people who were never trained on",
            "tbt evaluate faces.npz --train-per-subject 3 --hold-out-subjects 10 --out study",
        ),
    ),
}

ARGUMENTS = "arguments"  # The first group: those that are positional or required.
GATES = "gates"
GENERAL = "general"  # The last: whatever has no other group.
ABOUT_GATES = "Set them in the table [gates] of a --config file. If one fails, the exit status is 3."

# The names of the options in each group, whichever command has them. The help keeps the order of both.
_OPTIONS_OF_GROUP = {
    "what to search": "probes distractors returned since leave_out as_distractors ignore_same average verdicts",
    "how to read the source": "format key columns delimiter decimal encoding",
    "who is who": "labels probe_labels gallery_labels subjects mates attributes unlabelled",
    "how to compare": "metric higher_is_better transform normalise exhaustive mask all_against_all symmetric",
    "the population": "noise families near_copies",
    "images": "resize equalise",
    "the method": "method methods mapping pca dim configurations rounds",
    "the trials": "splits enrol hold_out_subjects",
    "what to ask": "sizes size ranks thresholds threshold target_fpirs target_fpir target_fnirs target_rates by models "
    "fpir fnir expected",
    "workload": "searches mated_share enrol_from review_budget",
    GATES: "gates previous baseline",
    "output": "out scores chunk_rows pairs report figure matcher redact details json overwrite",
    "where to run": "cores workers scheduler scheduler_file wait tls_ca_file tls_cert tls_key",
}


def grouped(options: Collection[Option]) -> dict[str, list[Option]]:
    """By the title of the group. The first and the last are there even if they are empty."""
    groups = {ARGUMENTS: [option for option in options if option.positional or option.is_required]}
    ungrouped = {option.name: option for option in options if option not in groups[ARGUMENTS]}
    for title, names in _OPTIONS_OF_GROUP.items():
        members = [ungrouped.pop(name) for name in names.split() if name in ungrouped]
        if members:
            groups[title] = members
    groups[GENERAL] = list(ungrouped.values())
    return groups


def usage(options: Collection[Option]) -> str:
    """Only what must be given. argparse would list every flag, here and above each error."""
    words = ["%(prog)s"]
    for option in options:
        if option.positional and option.is_required:
            words.append(f"{option.metavar} ..." if option.kind in PATH_LISTS else f"{option.metavar}")
        elif option.positional:
            words.append(f"[{option.metavar} ...]")
    words += [f"{option.flag} {option.metavar}" for option in options if option.is_required and not option.positional]
    return " ".join([*words, "[options]"])


def formatter(prog: str) -> HelpFormatter:
    columns = min(shutil.get_terminal_size().columns, _MOST_COLUMNS)
    return HelpFormatter(prog, max_help_position=_HELP_COLUMN, width=columns - 1)  # A full line may wrap by itself.


class ParserWithExamples(ArgumentParser):
    examples: tuple[Example, ...] = ()

    def format_help(self) -> str:
        """The examples are never wrapped, so that they can be copied."""
        if not self.examples:
            return super().format_help()
        lines = ["examples:"]
        for example in self.examples:
            lines += [f"  # {example.purpose}", f"  riskscale {example.arguments}"]
        return "\n".join([*lines, "", super().format_help()])
