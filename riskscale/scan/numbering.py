"""In stored scores, look for signs that the pairs skipped as a sample with itself are two samples with one id."""

import numpy as np
from distributed import Client

from riskscale.errors import Notice
from riskscale.runtime.tasks import run_all
from riskscale.scan.identity import NOT_A_PROBE
from riskscale.scan.index import PILOT_PROBES, Index, Probes, Testers, pilot_positions
from riskscale.scan.selection import count_equal
from riskscale.scan.sources import TileSource

# A sample hardly ever matches another better than itself. Of two true mates, either is the better half of the time.
_MOST_BEATEN = 0.1


def separate_numbering(client: Client, source: TileSource, index: Index, mated: np.ndarray) -> list[Notice]:
    """Read the scores of a few of the skipped pairs, and compare them with the same probes' mated scores."""
    if not (index.testers.sample >= 0).any():
        return []
    probes, templates = index.sides()
    skipped = count_equal([probes.subject, probes.sample], [templates.subject, templates.sample])
    candidates = np.flatnonzero((skipped > 0) & np.isfinite(mated))
    if not len(candidates):
        return []
    tried = candidates[pilot_positions(len(candidates), PILOT_PROBES)]
    chosen = index.probes.take(tried)
    columns = [
        templates.rows[((templates.subject == mate) & (templates.sample == sample)).argmax()]
        for mate, sample in zip(chosen.mate, chosen.sample, strict=True)
    ]
    [scores] = run_all(client, "Checking ids", _scores, [(source, chosen.rows, np.array(columns))])
    is_known = np.isfinite(scores)
    is_filler = len(np.unique(scores[is_known])) < 2  # A matcher may write one value where it skips the pair.
    if is_filler or np.mean(scores[is_known] < mated[tried][is_known]) <= _MOST_BEATEN:
        return []
    message = (
        f"{skipped.sum():,} mated pairs have one id on both sides, and were skipped as a sample with itself, but they "
        "score like two samples. If 'probe_id' and 'gallery_id' are numbered separately, the rates are too low: "
        "remove those variables."
    )
    return [Notice("skipped-mates", message)]


def _scores(source: TileSource, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The score of each row against the column in the same position."""
    count = len(rows)
    probes = Probes(rows, np.full(count, -1), np.arange(count))
    templates = Testers(columns, np.arange(count + 1), np.full(count, NOT_A_PROBE))
    return source.mated(probes, source.load(probes), templates)[0]
