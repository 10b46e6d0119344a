"""The summary that a search for duplicates leaves, in ``scan.zarr``."""

import math

import numpy as np

from riskscale.errors import NothingToMeasureError, Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels
from riskscale.neighbours import levels
from riskscale.neighbours.pairs import Found
from riskscale.neighbours.records import Records
from riskscale.neighbours.reviewed import is_among
from riskscale.scan.index import PANEL_PROBES
from riskscale.summary import DRAWS, GallerySummary, ScanSettings, best_first


def summarise(
    records: Records,
    found: Found,
    settings: ScanSettings,
    set_aside_level: int,
    cleared: np.ndarray,
    notices: tuple[Notice, ...],
) -> GallerySummary:
    """Each sampled record is a search against all the others, and its neighbours are its best testers.

    ``cleared`` has the codes of the pairs that are known to be two people, and so are never set aside.
    """
    sample = found.sample
    probe_count = len(sample.rows)
    if not probe_count:
        raise NothingToMeasureError(
            "No two records can be paired: they are all of one subject. Check the variable 'subject', and any verdicts."
        )
    record_ids = ids.to_numpy(records.ids(sample.rows))
    is_listed = sample.neighbour >= 0
    best_score = np.where(is_listed, sample.score, np.nan)
    has_no_strength = np.isnan(sample.strength)  # Either record is crowded, or the place is empty.
    is_duplicate = levels.of_strengths(np.nan_to_num(sample.strength)) >= set_aside_level
    panel = np.arange(0, probe_count, math.ceil(probe_count / PANEL_PROBES))
    return GallerySummary(
        settings=settings,
        enrolled=len(records),
        notices=notices,
        probe_subject=_subjects(records, sample.rows, record_ids),
        probe_id=record_ids,
        testers=np.full(probe_count, found.comparable - 1, np.int64),
        best_score=best_score,
        panel_probe=panel,
        nearest_row=sample.neighbour[:, 0].astype(np.int64),
        set_aside=(has_no_strength | is_duplicate) & ~is_among(sample, cleared),
        crowded=sample.is_crowded,
        tenth_best_score=_best_in_each_tenth(sample.neighbour[panel], best_score[panel]),
    )


def _subjects(records: Records, rows: np.ndarray, record_ids: np.ndarray) -> np.ndarray:
    """A record without a label is a subject of its own."""
    if "subject" not in records.columns:
        return record_ids
    labels = as_labels(records.read("subject", rows))
    return np.where(labels == "", record_ids, labels)


def _best_in_each_tenth(neighbour_rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Deal each record's neighbours into tenths of the gallery, by a hash of their rows."""
    tenth_of_neighbour = ids.mix(neighbour_rows.astype(np.uint64)) % DRAWS
    by_tenth = [np.where(tenth_of_neighbour == tenth, scores, np.nan) for tenth in range(DRAWS)]
    return best_first(np.stack(by_tenth, axis=1))
