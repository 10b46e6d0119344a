"""What a scan reduces to. Everything after the scan reads this and nothing else."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Self

import msgspec
import numpy as np

from riskscale.data.location import Location
from riskscale.data.writer import StoreWriter
from riskscale.data.zarr_input import open_store
from riskscale.errors import InputError, Notice
from riskscale.models.histogram import Histogram
from riskscale.scan.binning import Binning
from riskscale.scan.index import Index
from riskscale.scan.kernel import Tally
from riskscale.scan.settings import ScanSettings, level_of

ROLE = "scan"


def _variable(*dims: str, score: bool = False, **default: Any) -> Any:
    return field(metadata={"dims": dims, "score": score}, **default)


@dataclass(frozen=True)
class ScanSummary:
    """Here, higher scores are always better. In ``scan.zarr`` they are in the user's own units.

    A field that is added needs a default, which stands for it in the stores that were written without it.
    """

    settings: ScanSettings
    enrolled: int  # Subjects in the gallery.
    notices: tuple[Notice, ...]

    probe_subject: np.ndarray = _variable("probe")
    probe_id: np.ndarray = _variable("probe")  # The row in the input, if it has no sample ids.
    has_mate: np.ndarray = _variable("probe")
    mated_score: np.ndarray = _variable("probe", score=True)  # NaN if failed or non-mated; -inf if not in its list.
    testers: np.ndarray = _variable("probe")
    missing: np.ndarray = _variable("probe")  # Other enrolled subjects with no score.
    above: np.ndarray = _variable("probe")
    tied: np.ndarray = _variable("probe")
    censored: np.ndarray = _variable("probe")  # Its candidate list ends too soon, so those two are lower bounds.
    accepted: np.ndarray = _variable("probe", "threshold")  # Testers at or above each threshold.
    mean: np.ndarray = _variable("probe", score=True)
    std: np.ndarray = _variable("probe")
    best_score: np.ndarray = _variable("probe", "best", score=True)  # NaN past the last tester.
    best_tester: np.ndarray = _variable("probe", "best")  # Positions in tester_id, or -1.
    tester_id: np.ndarray = _variable("listed_tester")  # Sorted, so that a position can settle a tie.

    edges: np.ndarray = _variable("edge", score=True)
    non_matches: np.ndarray = _variable("bin")

    panel_probe: np.ndarray = _variable("panel")
    fold_testers: np.ndarray = _variable("panel", "fold")
    fold_above: np.ndarray = _variable("panel", "fold")
    fold_tied: np.ndarray = _variable("panel", "fold")
    fold_best_score: np.ndarray = _variable("panel", "fold", "fold_best", score=True)
    fold_non_matches: np.ndarray = _variable("fold", "bin")

    score_types: tuple[str, ...] = ()  # Of stored scores.

    def level(self, threshold: float) -> float:
        """What these scores are compared with, for a threshold in their direction."""
        return level_of(threshold, self.score_types)

    @property
    def histogram(self) -> Histogram:
        return Histogram(self.edges, self.non_matches)

    def write(self, store: Location) -> None:
        header = {each.name: getattr(self, each.name) for each in fields(self) if not each.metadata}
        writer = StoreWriter(store, ROLE, msgspec.to_builtins(header))
        for variable in (each for each in fields(self) if each.metadata):
            values = _turned(getattr(self, variable.name), variable, self.settings)
            writer.put(variable.name, variable.metadata["dims"], values)
        writer.put("threshold", ("threshold",), np.array(self.settings.thresholds, np.float64))
        writer.finish()

    @classmethod
    def read(cls, store: Location) -> Self:
        opened = open_store(store)
        held = [each for each in fields(cls) if each.name in (opened.arrays if each.metadata else opened.attributes)]
        if any(each not in held and each.default is each.default_factory is MISSING for each in fields(cls)):
            raise InputError(f"{store} is not the summary of a scan. Run the audit again with --overwrite.")
        found = {v.name: msgspec.convert(opened.attributes[v.name], v.type) for v in held if not v.metadata}
        found |= {v.name: _turned(opened.arrays[v.name].whole(), v, found["settings"]) for v in held if v.metadata}
        return cls(**found)


def _turned(values: np.ndarray, variable: Any, settings: ScanSettings) -> np.ndarray:
    return -values if variable.metadata["score"] and not settings.higher_is_better else values


def summarise(
    index: Index,
    settings: ScanSettings,
    score_types: tuple[str, ...],
    mated: np.ndarray,
    has_mate: np.ndarray,
    panel: np.ndarray,
    binning: Binning,
    tally: Tally,
) -> ScanSummary:
    listed = np.zeros(len(index.testers) + 1, bool)
    listed[tally.best_tester] = True
    position = np.cumsum(listed, dtype=np.int32) - 1
    position[-1] = -1
    tally.best_score[tally.best_tester < 0] = np.nan
    tally.fold_best[tally.fold_best == -np.inf] = np.nan
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean, square = (tally.sums / tally.testers[:, None]).T
        std = np.sqrt(np.maximum(square - mean**2, 0))

    # The scores at or below the cut were sampled, but their total is known.
    sampled = np.arange(tally.histogram.shape[1]) <= 2 * np.searchsorted(binning.edges, binning.cut) + 1
    pooled = tally.histogram.sum(axis=0)
    weight = np.where(sampled, (tally.testers.sum() - pooled[~sampled].sum()) / max(1, pooled[sampled].sum()), 1)
    return ScanSummary(
        settings=settings,
        enrolled=len(index.testers),
        notices=(*index.notices, *_unmet_mates(index, has_mate)),
        **index.probe_names(),
        has_mate=has_mate,
        mated_score=mated,
        testers=tally.testers,
        missing=len(index.testers) - (index.probes.mate >= 0) - tally.testers,
        above=tally.above[:, 0],
        tied=tally.tied[:, 0],
        censored=np.zeros(len(mated), bool),
        accepted=(tally.above + tally.tied)[:, 1:],
        mean=mean + binning.centre,
        std=std,
        best_score=tally.best_score,
        best_tester=position[tally.best_tester],
        tester_id=index.ids_at(np.flatnonzero(listed[:-1])),
        edges=binning.edges,
        non_matches=pooled * weight,
        panel_probe=panel,
        fold_testers=tally.fold_testers,
        fold_above=tally.fold_above,
        fold_tied=tally.fold_tied,
        fold_best_score=tally.fold_best.astype(np.float64) + binning.centre,
        fold_non_matches=tally.histogram[:-1] * weight,
        score_types=score_types,
    )


def _unmet_mates(index: Index, has_mate: np.ndarray) -> list[Notice]:
    count = int(((index.probes.mate >= 0) & ~has_mate).sum())
    message = (
        f"{count:,} probes of enrolled subjects were compared with no other sample of theirs, and count as non-mated. "
        "If those comparisons failed, give them the score NaN, and they will count as misses."
    )
    return [Notice("mate-not-compared", message)] if count else []
