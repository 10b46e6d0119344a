"""What the user can say about a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from riskscale.errors import InputError

LIST_ROLES = ("probe", "gallery", "score", "probe_subject", "gallery_subject", "mated")
SAMPLE_ROLES = ("subject", "sample_id", "enrolled")
COLUMN_ROLES = (*LIST_ROLES, *SAMPLE_ROLES, "features")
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

    def given(self) -> dict[str, str]:
        """The flag of each option that is not at its default, and of each role in ``columns``."""
        names = [name for name, default in vars(Options()).items() if getattr(self, name) != default]
        flags = {name: f"--{name.replace('_', '-')}" for name in names if name != "columns"}
        if self.higher_is_better is False:
            flags["higher_is_better"] = "--lower-is-better"
        if self.all_against_all is False:
            flags["all_against_all"] = "--no-all-against-all"
        return flags | {role: f"--columns {role}" for role in self.columns}

    def refuse(self, *names: str, because: str) -> None:
        """A flag that would have no effect shows that the file is not being read as the user expects."""
        if flags := [flag for name, flag in self.given().items() if name in names]:
            raise InputError(f"{flags[0]} would have no effect: {because}. Remove it, or see --format.")
