"""Lists of only the scores that pass a threshold, and incomplete lists that are no such thing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.sense import checks_of_sense
from tests.importing import samples as s
from tests.oracles import scores_dataset
from tests.scan.test_counts import scanned

RNG = np.random.default_rng(0)
PROBE, GALLERY = np.indices((120, 60)).reshape(2, -1)
IS_MATED = PROBE % 60 == GALLERY
BELL = RNG.normal(20, 5, len(PROBE)) + 12 * IS_MATED
SKEWED = np.where(IS_MATED, BELL, RNG.exponential(3, len(PROBE)))
CHANCE = RNG.random(len(PROBE))


def write(scores, kept):
    columns = {"probe": PROBE, "probe_subject": PROBE % 60, "gallery_subject": GALLERY, "score": scores}
    return s.csv("scores.csv", pd.DataFrame(columns)[kept])


@pytest.mark.parametrize(
    ("scores", "kept", "higher_is_better", "is_cut"),
    [
        (BELL, BELL > 27, True, True),
        (BELL.round(), BELL.round() >= 24, True, True),
        (100 - BELL, BELL > 25, False, True),
        (BELL + 30 * IS_MATED, (BELL > 25) | IS_MATED, True, True),
        (BELL, CHANCE < 0.3, True, False),
        (SKEWED, CHANCE < 0.3, True, False),
        (BELL, (CHANCE < 0.2) | IS_MATED, True, False),
        (SKEWED, (CHANCE < 0.2) | IS_MATED, True, False),
        (BELL, (CHANCE < 0.2) | (IS_MATED & (PROBE > 9)), True, False),
        (SKEWED.round(), (CHANCE < 0.2) | (IS_MATED & (PROBE > 9)), True, False),
    ],
)
def test_the_import_and_the_audit_warn_of_a_threshold(load, caplog, scores, kept, higher_is_better, is_cut):
    load(write(scores, kept))
    assert ("--format candidates" in caplog.text) == is_cut
    matrix, compared = scores.reshape(120, 60), (("probe", "gallery"), kept.reshape(120, 60))
    data = scores_dataset(matrix, np.arange(120) % 60, np.arange(60), higher_is_better).assign(compared=compared)
    warnings = {notice.code: notice.message for notice in checks_of_sense(ProbeSet.of(scanned(data, (120, 60))))}
    assert ("--format candidates" in warnings.get("cut-at-threshold", "")) == is_cut


def test_following_the_advice_counts_the_misses(load, audit):
    kept = BELL > 31
    write(BELL, kept)
    with Path("scores.csv").open("a") as file:
        file.writelines(f"{probe},{probe % 60},,\n" for probe in set(PROBE) - set(PROBE[kept]))
    load("scores.csv", format="candidates", gallery_labels=s.labels("enrolled", range(60)), higher_is_better=True)
    result = audit()
    is_hit = (BELL.reshape(120, 60).argmax(axis=1) == np.arange(120) % 60) & kept[IS_MATED]
    assert s.cmc(result)[0] == pytest.approx(is_hit.mean())
    assert "cut-at-threshold" not in [notice.code for notice in result.warnings]
