"""Folders through which tasks exchange data. Every worker must reach them, so they lie beside the output."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from riskscale.data.location import Location


@contextmanager
def scratch_beside(target: Location) -> Iterator[Location]:
    scratch = Location(f"{target.url}.{uuid4().hex[:8]}.riskscale-work")
    try:
        yield scratch
    finally:
        scratch.remove()
