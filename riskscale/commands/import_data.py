"""Convert another tool's file to a Zarr store, as a job of its own."""

from riskscale.importing.importer import Imported, convert
from riskscale.options import takes
from riskscale.options.data import ImportOptions


@takes(ImportOptions)
def import_data(options: ImportOptions) -> Imported:
    """Convert scores, embeddings or images to a Zarr store that can be audited.

    Returns
    -------
    Imported
        What was understood and what was left out. Print it to read it.

    Raises
    ------
    InputError
        If the source is malformed or could be read in two ways, or the store may not be replaced.

    Examples
    --------
    >>> print(riskscale.import_data("scores.csv", "scores.zarr", higher_is_better=True))
    """
    return convert(options)
