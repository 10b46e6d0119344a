"""Say how an input of features was understood, before the scan, so that a wrong guess is seen at once."""

import logging

from riskscale.inputs import names
from riskscale.inputs.bits import packing_of
from riskscale.inputs.joined import parts_of
from riskscale.inputs.schema import Input
from riskscale.storage.variables import VARIABLES
from riskscale.summary import ScanSettings

log = logging.getLogger("riskscale")


def say_what_was_understood(data: Input, settings: ScanSettings) -> None:
    """For each file, a line on what it holds and, if there is more to say, one on how it was read."""
    if data.kind != "features":
        return
    for file in parts_of(data):
        vectors = f"{file.sizes['sample']:,} vectors of {_length(file, settings)}"
        labels = _labels(file)
        who = f"The person is in {labels!r}." if labels else "No labels are used."
        brief = _in_brief(file.name, f"{vectors}, compared by {settings.metric}", labels)
        with_brief = logging.LoggerAdapter(log, {"brief": brief})
        with_brief.info("%s: %s, compared by the %s metric. %s", file.name, vectors, settings.metric, who)
        if notes := [*file.notes, *_unused_arrays(file)]:
            log.info("%s", " ".join(notes))


def _length(file: Input, settings: ScanSettings) -> str:
    if settings.metric != "hamming":
        return f"{file.width:,} features"
    bits = file.width * packing_of(file).codes.bits
    return f"{bits:,} bits with masks" if file.mask else f"{bits:,} bits"


def _labels(file: Input) -> str | None:
    """The name of the column or the array that says who is who."""
    return str(file.attributes.get(names.SUBJECTS_FROM, "subject")) if "subject" in file.variables else None


def _in_brief(path: str, vectors: str, labels: str | None) -> str:
    """For a command that has only one screen, and so one line for each file."""
    file_name = path.rstrip("/").rpartition("/")[2]
    who = f"labels in {labels!r}" if labels else "no labels"
    return f"{file_name}: {vectors}; {who}."


def _unused_arrays(file: Input) -> list[str]:
    """Of a store, an ``.npz`` or a Dataset: the arrays that are neither our variables nor one value for each sample."""
    unused = [
        name
        for name, variable in file.variables.items()
        if name not in VARIABLES and variable is not file.mask and variable.shape not in ((file.sizes["sample"],), ())
    ]
    return [f"Left out the arrays {names.listing(unused)}."] if unused else []
