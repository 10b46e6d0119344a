"""Say how an input was understood, before the scan, so that a wrong guess is seen at once."""

import logging

from riskscale.inputs.schema import Input
from riskscale.summary import ScanSettings

log = logging.getLogger("riskscale")


def say_what_was_understood(data: Input, settings: ScanSettings) -> None:
    if data.kind == "features":
        log.info("%s: %s vectors, compared by %s.", data.name, f"{data.sizes['sample']:,}", settings.metric)
