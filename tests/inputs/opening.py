"""Open an input that needs no copy, as a command would."""

from riskscale.inputs.door import Door
from riskscale.storage.location import Location

NO_SCRATCH = Location("/dev/null/no-copy-is-expected")


def as_input(source, *, allow_missing_chunks=False, unlabelled=False):
    return Door(NO_SCRATCH, allow_missing_chunks).open(source, unlabelled=unlabelled)
