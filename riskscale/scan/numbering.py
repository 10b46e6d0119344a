"""In stored scores, look for signs that the pairs skipped as a sample with itself are two samples with one id."""

import numpy as np
from distributed import Client

from riskscale.errors import Notice
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import PILOT_PROBES, Index, Probes, Testers, pilot_positions
from riskscale.scan.samples import NOT_A_PROBE, NOT_A_TEMPLATE, SampleKeys
from riskscale.scan.sources import TileSource

# A sample hardly ever matches another better than itself. Of two true mates, either is the better half of the time.
_GREATEST_SHARE_BEATEN = 0.1


def separate_numbering(client: Client, source: TileSource, index: Index, mated: np.ndarray) -> list[Notice]:
    """Read the scores of a few of the skipped pairs, and compare them with the same probes' mated scores."""
    if not index.testers.include_probes():
        return []
    probes, templates = index.sample_keys()
    skipped_pairs = probes.count_itself_among(templates)
    checkable = np.flatnonzero((skipped_pairs > 0) & np.isfinite(mated))
    if not len(checkable):
        return []

    checked = checkable[pilot_positions(len(checkable), PILOT_PROBES)]
    columns = _rows_as_templates(probes.take(checked), templates)
    [skipped_scores] = run_all(client, "Checking ids", _paired_scores, [(source, probes.rows[checked], columns)])
    if not _score_like_two_samples(skipped_scores, mated[checked]):
        return []
    message = (
        f"{skipped_pairs.sum():,} mated pairs have one id on both sides, and were skipped as a sample with itself, but "
        "they score like two samples. If 'probe_id' and 'gallery_id' are numbered separately, the rates are too low: "
        "remove those variables."
    )
    return [Notice("skipped-mates", message)]


def _rows_as_templates(probes: SampleKeys, templates: SampleKeys) -> np.ndarray:
    """For each probe, the first template that has its subject and its sample number."""
    rows = []
    for subject, sample in zip(probes.subject, probes.sample, strict=True):
        is_same_sample = (templates.subject == subject) & (templates.sample == sample)
        rows.append(templates.rows[is_same_sample][0])
    return np.array(rows)


def _score_like_two_samples(skipped_scores: np.ndarray, mated_scores: np.ndarray) -> bool:
    # The pairs were skipped as a sample with itself, which should outscore any other sample of the mate.
    is_known = np.isfinite(skipped_scores)
    is_filler = len(np.unique(skipped_scores[is_known])) < 2  # A matcher may write one value where it skips the pair.
    if is_filler:
        return False
    share_beaten = np.mean(skipped_scores[is_known] < mated_scores[is_known])
    return bool(share_beaten > _GREATEST_SHARE_BEATEN)


def _paired_scores(source: TileSource, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The score of each row against the column in the same position."""
    count = len(rows)
    # Each column is made a tester of its own, and the mate of its row. With no sample numbers, no pair is skipped.
    probes = Probes(rows=rows, sample=np.full(count, NOT_A_TEMPLATE), mate=np.arange(count))
    mates = Testers(rows=columns, starts=np.arange(count + 1), sample=np.full(count, NOT_A_PROBE))
    scores, _ = source.mated(probes, source.load(probes), mates)
    return scores
