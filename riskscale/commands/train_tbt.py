"""``train_tbt``: learn a transform, and write its model to a store."""

import logging

from riskscale.inputs.door import Door
from riskscale.options import takes
from riskscale.options.tbt import TrainOptions
from riskscale.storage.location import Location, locations
from riskscale.storage.stores import replaceable_files, replacing_store
from riskscale.tbt.graph import already_trained, sample_shape, train_on_cluster
from riskscale.tbt.model import ROLE, Model, Preprocessing

log = logging.getLogger("riskscale")


@takes(TrainOptions)
def train_tbt(options: TrainOptions) -> Model:
    """Learn a transform from features or images with subject ids, and write the model to a store.

    If ``out`` already holds the model of this very input and these options, it is returned without training.

    Returns
    -------
    Model
        Its ``transform(samples)`` gives features to compare by Euclidean distance, ``threshold`` is the distance below
        which to accept a claim, and ``record`` says how it was made.

    Raises
    ------
    InputError
        If the input holds scores, has fewer than two subjects or a sample with an infinite value or only some NaN,
        ``pca`` or ``dim`` is more than the samples allow, or ``out`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> model = riskscale.train_tbt("faces.npz", "model.zarr", resize=(46, 56))
    >>> riskscale.run_audit("others.npz", "audit", transform="model.zarr")
    """
    for warning in options.without_effect():
        log.warning(warning)
    target = Location.of(options.out)
    with (
        replacing_store(target, ROLE, locations(options.input), overwrite=True) as (draft, scratch),
        Door(scratch, options.allow_missing_chunks, options.workers, options.scheduler) as door,
    ):
        data = door.open(options.input)
        prepare = Preprocessing.of(sample_shape(data), options)
        stored = None if options.overwrite else already_trained(options, data, prepare)
        if stored is not None:
            log.info("%s already holds this model.", target)
            return stored
        replaceable_files(target, ROLE, overwrite=options.overwrite)  # Refuse before the training, not after it.
        model = train_on_cluster(options, data, prepare, scratch)
        model.write(draft)
        return model
