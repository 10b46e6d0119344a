"""``fuse``: join several matchers' scores into one store."""

import logging
from dataclasses import replace
from functools import partial

from riskscale.commands.life_cycle import Job, check_unchanged, run_job
from riskscale.commands.metric_checks import about_metric
from riskscale.fusion.job import Fitted, fit, write_store
from riskscale.fusion.matchers import directions_for_import, settings_of
from riskscale.fusion.record import Fusion, recorded
from riskscale.inputs.door import Door
from riskscale.inputs.split import with_split
from riskscale.options import takes
from riskscale.options.fusion import FuseOptions
from riskscale.runtime.scratch import Cluster
from riskscale.storage.location import Location, locations
from riskscale.storage.output import Output
from riskscale.storage.stores import check_replaceable, store_output

log = logging.getLogger("riskscale")


@takes(FuseOptions)
def fuse(options: FuseOptions) -> Fusion:
    """Join several matchers' scores for the same probes and subjects, into a store that can be audited.

    Returns
    -------
    Fusion
        The mapping, as the store records it, how many of each matcher's scores were missing, and any warnings.

    Raises
    ------
    InputError
        If an input is bad, the inputs' ids do not line up, their scores do not fit ``mapping``, or ``out`` may not be
        replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.fuse(["face.zarr", "finger.zarr"], "fused.zarr").table("matchers")
    >>> riskscale.run_audit("fused.zarr", "audit")
    """
    given = None if options.mapping is None else recorded(options.mapping, len(options.inputs))
    output = store_output(Location.of(options.out))
    fusion = run_job(output, options, partial(_Fuse, options, given, output))
    for notice in fusion.warnings:
        log.warning("%s [%s]", notice.message, notice.code)
    return fusion


class _Fuse(Job[Fitted, Fusion]):
    def __init__(self, options: FuseOptions, given: Fusion | None, output: Output, door: Door) -> None:
        self.options = options
        self.given = given
        self.output = output
        self.replaceable_files()  # A refusal need not wait for the inputs to be imported.
        self.directions = directions_for_import(options, given)
        self.inputs = [
            with_split(door.open(source, higher_is_better=direction))
            for source, direction in zip(options.inputs, self.directions, strict=True)
        ]

    def identity(self) -> object:
        """The checkpoint holds only copies of the inputs, in the order of the subjects that are kept."""
        fingerprints = [data.fingerprint for data in self.inputs]
        options = self.options
        return fingerprints, self.directions, options.allow_missing_chunks, options.leave_out, options.as_distractors

    def shared_files(self) -> list[Location]:
        return [file for data in self.inputs for file in data.shared_files]

    def finished(self) -> None:
        """A store does not record its inputs, so a finished one is never taken for this job's. It is refused."""

    def replaceable_files(self) -> set[str]:
        sources = locations(*self.options.inputs, self.options.mapping)
        return check_replaceable(self.output, "input", sources, overwrite=self.options.overwrite)

    def scan(self, checkpoint: Location, cluster: Cluster) -> Fitted:
        fitted = fit(self.inputs, self.options, self.given, checkpoint, cluster)
        notices = list(fitted.fusion.warnings)
        for data, matcher in zip(self.inputs, fitted.fusion.matchers, strict=True):
            notices += about_metric(replace(data, name=matcher.name), settings_of(data, matcher))
        return fitted._replace(fusion=replace(fitted.fusion, warnings=tuple(notices)))

    def write(self, scanned: Fitted, draft: Location, cluster: Cluster) -> Fusion:
        fusion = write_store(cluster.client(), scanned, draft)
        check_unchanged(self.inputs, "read")
        return fusion
