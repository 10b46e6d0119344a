"""Open an input that needs no copy, as a command would."""

import xarray as xr

from riskscale.inputs.dataset import open_dataset
from riskscale.inputs.door import Door
from riskscale.storage.location import Location

NO_SCRATCH = Location("/dev/null/no-copy-is-expected")


def as_input(source, *, allow_missing_chunks=False, unlabelled=False):
    if isinstance(source, xr.Dataset):  # The door would have the workers copy a lazy one.
        return open_dataset(source, unlabelled=unlabelled)
    return Door(NO_SCRATCH, allow_missing_chunks).open(source, unlabelled=unlabelled)
