"""Warn where the features seem to be meant for another metric than the one in use."""

from collections.abc import Iterator

from riskscale.errors import Notice
from riskscale.inputs.schema import Input
from riskscale.summary import ScanSettings


def about_metric(data: Input, settings: ScanSettings) -> Iterator[Notice]:
    if data.mask and settings.metric != "hamming":
        yield Notice("unused-input", f"'mask' in {data.name} is not used: only --metric hamming takes a mask.")
