"""What a fused store records of how it was made, and the reading of that record for ``--mapping``."""

from dataclasses import dataclass

import msgspec

from riskscale.errors import InputError, Notice
from riskscale.fusion.mapping import Matcher
from riskscale.options import PathLike
from riskscale.result import Document
from riskscale.storage.location import Location
from riskscale.storage.stores import open_store

ATTRIBUTE = "fusion"


@dataclass(frozen=True)
class Fusion(Document):
    """What a fused store records, in its attribute ``fusion``."""

    method: str
    matchers: tuple[Matcher, ...]
    probes: int = 0
    subjects: int = 0
    missing: int = 0  # Comparisons for which no matcher has a score.
    warnings: tuple[Notice, ...] = ()


def recorded(store: PathLike, inputs: int) -> Fusion:
    """The fusion that made this store, which must be of as many matchers as there are ``inputs``."""
    try:
        stored_record = open_store(Location.of(store)).attributes.get(ATTRIBUTE)
        fusion = msgspec.convert(stored_record, Fusion)
    except msgspec.ValidationError:
        raise InputError(f"--mapping {store} holds no mapping. Name a store that 'riskscale fuse' wrote.") from None
    if len(fusion.matchers) != inputs:
        names = ", ".join(matcher.name for matcher in fusion.matchers)
        raise InputError(f"--mapping {store} is for {len(fusion.matchers)} matchers: {names}. Give those, in order.")
    return fusion
