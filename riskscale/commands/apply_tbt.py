"""``apply_tbt``: transform an input with a trained model, and write the features to a store."""

import logging

from riskscale.inputs.door import Door
from riskscale.options import takes
from riskscale.options.tbt import ApplyOptions
from riskscale.storage.location import Location, locations
from riskscale.storage.stores import replacing_store
from riskscale.tbt.graph import apply_on_cluster

log = logging.getLogger("riskscale")


@takes(ApplyOptions)
def apply_tbt(options: ApplyOptions) -> None:
    """Transform every sample of an input, and write the features to a store with their ids and attributes.

    Returns
    -------
    None
        The result is the store. Its variable ``trained_on`` marks the samples that the model was trained on, and
        its attribute ``metric`` is "euclidean". A sample that is all NaN stays so, as a failed capture.

    Raises
    ------
    InputError
        If the model is absent or damaged, the samples have another shape than it takes or have an infinite value or
        only some NaN, or ``store`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.apply_tbt("model.zarr", "others.npz", "features.zarr")
    >>> riskscale.run_audit("features.zarr", "audit", metric="euclidean")
    """
    inputs = locations(options.input, options.model)
    with (
        replacing_store(Location.of(options.store), "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        Door(scratch, options.allow_missing_chunks, options.workers, options.scheduler) as door,
    ):
        data = door.open(options.input)
        written = apply_on_cluster(options, data, draft, scratch)
    if written.failed_captures:
        log.warning("%s samples have no vector, and are kept as failed captures.", f"{written.failed_captures:,}")
    for variable in written.left_out:
        log.warning("Left out %s", variable)
