"""What ``scan.zarr`` holds: a ``ScanSummary`` for an audit, and a ``GallerySummary`` for a search for duplicates.

Everything after the scan reads this and nothing else. Its size grows with the probes, and not with the gallery.
``summary.has_mates`` tells the two kinds apart, for a type checker too.
"""

from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np

from riskscale.direction import Direction
from riskscale.errors import InputError, Notice
from riskscale.findings import Overlap
from riskscale.models.histogram import Histogram
from riskscale.storage.location import Location
from riskscale.storage.stores import OpenStore, StoreWriter, open_store

ROLE = "scan"
# For the backtests, the testers are dealt into folds. Fold t holds a hundredth of them, and with fold 10 + t a tenth.
DRAWS = 10
FOLDS = 2 * DRAWS
NO_TESTER = -1  # In an empty place of a list of best testers.
NOT_RETURNED = -1  # The place of a mate that an index did not return.

# A release that reads only version 1 needs an audit's arrays in every summary, so it must refuse a gallery's as newer.
_GALLERY_FORMAT_VERSION = 2
_REMEDY = "Run the audit again with --overwrite."


@dataclass(frozen=True)
class ScanSettings:
    """The choices that a scan depends on."""

    metric: str | None  # None for stored scores.
    higher_is_better: bool
    thresholds: tuple[float, ...]  # In the user's units.
    seed: int
    cohort: str | None = None  # The fingerprint of the cohort, if scores are normalised.

    @property
    def direction(self) -> Direction:
        return Direction(self.higher_is_better)


def level_of(threshold: float, score_types: tuple[str, ...]) -> float:
    """What scores of these types are compared with, where higher is better.

    A float32 score of 2.8 is a little less than 2.8. It meets a threshold if it does so as it is written, in the
    fewest digits that tell it from its neighbours or in nine.
    """
    levels = [_level_for_type(threshold, score_type) for score_type in score_types]
    return min(levels, default=threshold)


def _level_for_type(threshold: float, score_type: str) -> float:
    is_narrow_float = score_type in ("float16", "float32")
    if not is_narrow_float or abs(threshold) > float(np.finfo(score_type).max):
        return threshold
    nearest_score = np.dtype(score_type).type(threshold)
    exact = float(nearest_score)
    in_fewest_digits = float(np.format_float_scientific(nearest_score))
    in_nine_digits = float(f"{exact:.9g}")
    meets_threshold = max(exact, in_fewest_digits, in_nine_digits) >= threshold
    return exact if meets_threshold else threshold


def levels_of(settings: ScanSettings, score_types: tuple[str, ...]) -> np.ndarray:
    """What scores are compared with, for each threshold at which the scan counts every tester."""
    thresholds = [settings.direction.from_user(threshold) for threshold in settings.thresholds]
    return np.array([level_of(threshold, score_types) for threshold in thresholds], np.float64)


def best_first(scores: np.ndarray) -> np.ndarray:
    """Sorted along the last axis, with any NaN at the end."""
    return -np.sort(-scores)


def _array(*dims: str) -> dict[str, object]:
    """Marks a field as an array of the store. A field without such a mark is an attribute."""
    return {"dims": dims, "score": False}


def _scores(*dims: str) -> dict[str, object]:
    """Marks an array of scores, whose direction is turned on the way to and from the store."""
    return {"dims": dims, "score": True}


@dataclass(frozen=True)
class _Common:
    """What every summary has. Here, higher scores are always better. In ``scan.zarr`` they are in the user's own units.

    A field that is added needs a default, which stands for it in the stores that were written without it.
    """

    settings: ScanSettings
    enrolled: int  # Subjects in the gallery.
    notices: tuple[Notice, ...]

    probe_subject: np.ndarray = field(metadata=_array("probe"))
    probe_id: np.ndarray = field(metadata=_array("probe"))  # The row in the input, if it has no sample ids.
    testers: np.ndarray = field(metadata=_array("probe"))
    best_score: np.ndarray = field(metadata=_scores("probe", "best"))  # NaN past the last tester.
    panel_probe: np.ndarray = field(metadata=_array("panel"))  # The probes that take part in the backtests.

    @classmethod
    def read(cls, store: Location) -> Self:
        """For a store that is known to be of this kind. ``read_summary`` takes any."""
        return cls._from_store(open_store(store), store)

    @classmethod
    def _from_store(cls, opened: OpenStore, store: Location) -> Self:
        attributes = [item for item in fields(cls) if not item.metadata and item.name in opened.attributes]
        arrays = [item for item in fields(cls) if item.metadata and item.name in opened.arrays]
        required = [item for item in fields(cls) if item.default is MISSING and item.default_factory is MISSING]
        if not set(required) <= {*attributes, *arrays}:
            raise InputError(f"{store} is not the summary of a scan. {_REMEDY}")

        values = {}
        for attribute in attributes:
            try:
                values[attribute.name] = msgspec.convert(opened.attributes[attribute.name], attribute.type)
            except msgspec.ValidationError as error:
                message = f"The attribute '{attribute.name}' of {store} is damaged ({error}). {_REMEDY}"
                raise InputError(message) from None
        direction = values["settings"].direction
        for array in arrays:
            values[array.name] = opened.arrays[array.name].whole()
            if array.metadata["score"]:
                values[array.name] = direction.from_user(values[array.name])
        return cls(**values)

    def _attributes(self) -> dict[str, object]:
        attributes = {item.name: getattr(self, item.name) for item in fields(self) if not item.metadata}
        return msgspec.to_builtins(attributes)

    def _put_arrays(self, writer: StoreWriter) -> None:
        arrays = [item for item in fields(self) if item.metadata]
        for array in arrays:
            values = getattr(self, array.name)
            if values is None:
                continue
            if array.metadata["score"]:
                values = self.settings.direction.to_user(values)
            writer.put(array.name, array.metadata["dims"], values)


@dataclass(frozen=True)
class ScanSummary(_Common):
    """Of an audit: counts and best scores for each probe, and a histogram of the non-matches."""

    has_mates: ClassVar[Literal[True]] = True

    has_mate: np.ndarray = field(metadata=_array("probe"))
    # NaN if the probe failed or has no mate; -inf if the mate is not in its candidate list.
    mated_score: np.ndarray = field(metadata=_scores("probe"))
    missing: np.ndarray = field(metadata=_array("probe"))  # Other enrolled subjects with no score.
    above: np.ndarray = field(metadata=_array("probe"))
    tied: np.ndarray = field(metadata=_array("probe"))
    # Its candidate list ends too soon, so `above` and `tied` are lower bounds.
    censored: np.ndarray = field(metadata=_array("probe"))
    accepted: np.ndarray = field(metadata=_array("probe", "threshold"))  # Testers at or above each threshold.
    mean: np.ndarray = field(metadata=_scores("probe"))
    std: np.ndarray = field(metadata=_array("probe"))
    best_tester: np.ndarray = field(metadata=_array("probe", "best"))  # Positions in tester_id, or NO_TESTER.
    tester_id: np.ndarray = field(metadata=_array("listed_tester"))  # In an order that settles ties.

    edges: np.ndarray = field(metadata=_scores("edge"))
    non_matches: np.ndarray = field(metadata=_array("bin"))

    # The panel's counts and best scores within each fold.
    fold_testers: np.ndarray = field(metadata=_array("panel", "fold"))
    fold_above: np.ndarray = field(metadata=_array("panel", "fold"))
    fold_tied: np.ndarray = field(metadata=_array("panel", "fold"))
    fold_best_score: np.ndarray = field(metadata=_scores("panel", "fold", "fold_best"))
    fold_non_matches: np.ndarray = field(metadata=_array("fold", "bin"))

    score_types: tuple[str, ...] = ()  # Of stored scores.
    left_out: int = 0  # Mated probes that --ignore-same left without a mate. They were not scanned.
    # For the dot product: a probe's score with itself.
    square_norm: np.ndarray | None = field(default=None, metadata=_array("probe"))
    # Rising scores, and each probe's testers at or above them. They give FPIR where the lists of best testers end.
    ladder: np.ndarray | None = field(default=None, metadata=_scores("level"))
    ladder_counts: np.ndarray | None = field(default=None, metadata=_array("probe", "level"))

    overlap: Overlap | None = None  # If there are distractors.
    # If the pilot's people were found among them: the places in the lists that may be the probe's own person.
    same_person: np.ndarray | None = field(default=None, metadata=_array("probe", "best"))
    # With an index's lists: how many other subjects each has before the mate, or NOT_RETURNED; and the most in any.
    returned_place: np.ndarray | None = field(default=None, metadata=_array("probe"))
    list_length: int = 0

    def level(self, threshold: float) -> float:
        """What these scores are compared with, for a threshold in their direction."""
        return level_of(threshold, self.score_types)

    @property
    def histogram(self) -> Histogram:
        return Histogram(self.edges, self.non_matches)

    def nearest_testers(self, probes: np.ndarray) -> np.ndarray:
        """The id of each of these probes' best tester."""
        return self.tester_id[self.best_tester[probes, 0]]

    @cached_property
    def without_same_person(self) -> Self:
        """With those places taken out of the lists of best testers, and out of each probe's counts."""
        assert self.same_person is not None
        removed = np.where(self.same_person, self.best_score, np.nan)
        probe, place = np.nonzero(self.same_person)

        def removed_reaching(levels: np.ndarray) -> np.ndarray:
            counts = np.zeros((len(removed), len(levels)), np.int64)
            np.add.at(counts, probe, removed[probe, place, None] >= levels)
            return counts

        kept_first = np.argsort(self.same_person, axis=1, kind="stable")
        mated = self.mated_score[:, None]
        ladder_counts = self.ladder_counts
        if self.ladder is not None and ladder_counts is not None:
            ladder_counts = np.maximum(ladder_counts - removed_reaching(self.ladder), 0)
        return replace(
            self,
            best_score=best_first(np.where(self.same_person, np.nan, self.best_score)),
            best_tester=np.take_along_axis(np.where(self.same_person, NO_TESTER, self.best_tester), kept_first, axis=1),
            above=np.maximum(self.above - (removed > mated).sum(axis=1), 0),
            tied=np.maximum(self.tied - (removed == mated).sum(axis=1), 0),
            accepted=self.accepted - removed_reaching(levels_of(self.settings, self.score_types)),
            ladder_counts=ladder_counts,
            same_person=None,
        )

    def write(self, store: Location) -> None:
        writer = StoreWriter(store, ROLE, self._attributes())
        self._put_arrays(writer)
        writer.put("threshold", ("threshold",), np.array(self.settings.thresholds, np.float64))
        writer.finish()


@dataclass(frozen=True)
class GallerySummary(_Common):
    """Of a gallery without labels, searched against itself.

    The probes are a sample of its records. A probe's testers are all the other records that can be compared, and
    its best testers are its neighbours.
    """

    has_mates: ClassVar[Literal[False]] = False

    nearest_row: np.ndarray = field(metadata=_array("probe"))  # The row of its first neighbour in the gallery.
    # The neighbours that are likely duplicates, and those of a pair in which either record is crowded.
    set_aside: np.ndarray = field(metadata=_array("probe", "best"))
    crowded: np.ndarray = field(metadata=_array("probe"))
    # The panel's best scores within each tenth of the gallery. A hundredth holds too few neighbours to be used.
    tenth_best_score: np.ndarray = field(metadata=_scores("panel", "tenth", "best"))

    def level(self, threshold: float) -> float:
        """The threshold itself, since these scores are worked out in float64."""
        return threshold

    @property
    def histogram(self) -> Histogram:
        """Not known, as for candidate lists: only the best scores are kept."""
        return Histogram(edges=np.zeros(1), counts=np.zeros(3))

    def nearest_testers(self, probes: np.ndarray) -> np.ndarray:
        """The row of each of these probes' first neighbour."""
        return self.nearest_row[probes]

    def write(self, store: Location) -> None:
        writer = StoreWriter(store, ROLE, self._attributes(), format_version=_GALLERY_FORMAT_VERSION)
        self._put_arrays(writer)
        writer.finish()


@dataclass(frozen=True)
class _GalleryOfVersion1(_Common):
    """A gallery's summary in the arrays of an audit. Those that are not named here hold nothing but filler."""

    best_tester: np.ndarray = field(metadata=_array("probe", "best"))  # Only the first is filled in.
    tester_id: np.ndarray = field(metadata=_array("listed_tester"))  # Rows of the gallery, as text.
    fold_best_score: np.ndarray = field(metadata=_scores("panel", "fold", "fold_best"))  # The tenths come first.
    set_aside: np.ndarray = field(metadata=_array("probe", "best"))
    crowded: np.ndarray = field(metadata=_array("probe"))

    def converted(self) -> GallerySummary:
        common = {item.name: getattr(self, item.name) for item in fields(_Common)}
        return GallerySummary(
            **common,
            nearest_row=self.tester_id[self.best_tester[:, 0]].astype(np.int64),
            set_aside=self.set_aside,
            crowded=self.crowded,
            tenth_best_score=self.fold_best_score[:, :DRAWS],
        )


Summary = ScanSummary | GallerySummary


def read_summary(store: Location) -> Summary:
    opened = open_store(store)
    is_of_gallery = "set_aside" in opened.arrays
    has_arrays_of_audit = "has_mate" in opened.arrays
    if not is_of_gallery:
        return ScanSummary._from_store(opened, store)
    if has_arrays_of_audit:
        return _GalleryOfVersion1._from_store(opened, store).converted()
    return GallerySummary._from_store(opened, store)
