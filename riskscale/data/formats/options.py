"""What the user can say about a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

COLUMN_ROLES = (
    *("probe", "gallery", "score", "probe_subject", "gallery_subject", "mated"),
    *("subject", "sample_id", "enrolled", "features"),
)
SIDE_FILES = ("labels", "probe_labels", "gallery_labels", "subjects", "mates", "mask", "attributes")


@dataclass(frozen=True)
class Options:
    """Each is a flag of ``riskscale import``. In a file of arrays, labels and masks may name an array of that file."""

    higher_is_better: bool | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # By role.
    key: str | None = None
    labels: str | None = None
    probe_labels: str | None = None
    gallery_labels: str | None = None
    subjects: str | None = None
    mates: str | None = None
    mask: str | None = None
    attributes: str | None = None
    all_against_all: bool | None = None
    symmetric: bool = False
    resize: tuple[int, int] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
