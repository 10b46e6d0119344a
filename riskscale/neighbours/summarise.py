"""The summary that a search for duplicates leaves, in ``scan.zarr``."""

import numpy as np

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels
from riskscale.neighbours import levels
from riskscale.neighbours.pairs import Found
from riskscale.neighbours.records import NEIGHBOURS, Records
from riskscale.scan.index import PANEL_PROBES
from riskscale.summary import DRAWS, FOLDS, ScanSettings, ScanSummary


def summarise(
    records: Records, found: Found, settings: ScanSettings, set_aside_level: int, notices: tuple[Notice, ...]
) -> ScanSummary:
    """Each sampled record is a search with its mate, itself, removed. Its neighbours are its best testers."""
    sample, count, testers = found.sample, len(found.sample.rows), found.comparable - 1
    if not count:
        raise InputError("No two records can be paired: they are all of one subject. Check the variable 'subject'.")
    names, best = ids.to_numpy(records.ids(sample.rows)), np.where(sample.neighbour >= 0, sample.score, np.nan)
    subjects = as_labels(records.read("subject", sample.rows)) if "subject" in records.columns else names
    nearest, position = np.unique(sample.neighbour[:, 0], return_inverse=True)
    best_tester = np.column_stack([position, np.full((count, NEIGHBOURS - 1), -1)]).astype(np.int32)
    is_duplicate = levels.of_strengths(np.nan_to_num(sample.strength)) >= set_aside_level

    # For the backtests, the neighbours are dealt into the folds of an audit. Only tenths are deep enough to be used.
    panel = np.arange(0, count, -(-count // PANEL_PROBES))
    fold = (ids.mix(sample.neighbour[panel].astype(np.uint64)) % DRAWS)[:, None] == np.arange(FOLDS)[:, None]
    in_folds = np.where(np.arange(FOLDS) < DRAWS, testers // DRAWS, 0) * np.ones((len(panel), 1), np.int32)
    zeros, unknown = np.zeros(count, np.int64), np.full(count, np.nan)
    return ScanSummary(
        settings=settings,
        enrolled=len(records),
        notices=notices,
        probe_subject=np.where(subjects == "", names, subjects),
        probe_id=names,
        has_mate=np.ones(count, bool),
        mated_score=unknown,
        testers=zeros + testers,
        missing=zeros,
        above=zeros,
        tied=zeros,
        censored=zeros > 0,
        accepted=np.zeros((count, len(settings.thresholds)), np.int64),
        mean=unknown,
        std=unknown,
        best_score=best,
        best_tester=best_tester,
        tester_id=ids.to_numpy(ids.as_text(nearest, "row")),
        edges=np.zeros(1),
        non_matches=np.zeros(3),
        panel_probe=panel,
        fold_testers=in_folds,
        fold_above=0 * in_folds,
        fold_tied=0 * in_folds,
        fold_best_score=-np.sort(-np.where(fold, best[panel, None], np.nan)),
        fold_non_matches=np.zeros((FOLDS, 3)),
        set_aside=np.isnan(sample.strength) | is_duplicate,
        crowded=sample.is_crowded,
    )
