"""Neither the order of the rows nor one short candidate list changes what an audit finds."""

import numpy as np
import pytest

from riskscale.analysis.base import Analysis
from riskscale.analysis.estimator import rate_of
from riskscale.analysis.owners import at_risk, owners_csv
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.options.audit import Questions
from riskscale.result import Forecasts
from riskscale.scan import index
from tests.analysis.test_at_risk import people
from tests.oracles import lists_dataset, score_matrix, scores_dataset
from tests.scan.test_counts import scanned


def sample_of(dataset):
    return ProbeSet.of(scanned(dataset, (1000, 1000)))


@pytest.mark.parametrize("kind", ["scores", "named probes", "lists"])
def test_ties_go_by_the_ids(kind, monkeypatch):
    monkeypatch.setattr(index, "PANEL_PROBES", 50)
    rng, found = np.random.default_rng(0), []
    owner, gallery = np.repeat(np.arange(40), 5), np.arange(71)
    scores = np.rint(2 * rng.normal(size=(200, 71)) + 3 * (owner[:, None] == gallery))
    scores[(owner < 6)[:, None] & ((owner[:, None] == gallery) | (owner[:, None] + 50 == gallery))] = 40
    for _ in range(2):
        rows, columns = rng.permutation(200), rng.permutation(71)
        shuffled = scores[rows][:, columns], owner[rows], gallery[columns]
        data = lists_dataset(*shuffled, 71) if kind == "lists" else scores_dataset(*shuffled)
        sample = sample_of(data.assign(probe_id=("probe", rows)) if kind == "named probes" else data)
        summary, panel = sample.summary, rows[sample.summary.panel_probe]
        chosen = panel if kind == "named probes" else zip(owner[panel], scores[panel, owner[panel]], strict=True)
        found.append(
            (
                at_risk(Analysis(sample)),
                owners_csv(Analysis(sample)),
                summary.tester_id[summary.best_tester[np.argsort(rows)]].tolist(),
                sorted(chosen),
            )
        )
    assert found[0][0].suspected_duplicates
    assert found[0] == found[1]


@pytest.fixture(scope="module")
def doubled():
    """Lists of 20 from a gallery in which ten owners have a second id."""
    features, subject, sample = people(400, 0.5, 1)
    twice = np.arange(0, 100, 10)
    scores = score_matrix(features[400:800], np.vstack([features[:400], sample(twice)]), "cosine")
    return lambda lengths: sample_of(lists_dataset(scores, subject[:400], np.r_[subject[:400], 1000 + twice], lengths))


def warnings(sample):
    return {notice.code for notice in answers(Analysis(sample, Questions(sizes=400)), Forecasts).warnings}


@pytest.mark.parametrize("length", [1, 2, 6])
def test_one_short_list_turns_nothing_off_for_the_others(doubled, length):
    whole, short = doubled(20), doubled(np.r_[np.full(399, 20), length])
    assert (
        at_risk(Analysis(short)).suspected_duplicate_count == at_risk(Analysis(whole)).suspected_duplicate_count == 10
    )
    misses = [1 - rate_of(each.searches, "tail", 10**6, 1) for each in (whole, short)]
    assert misses[1] == pytest.approx(misses[0], rel=0.03)
    assert warnings(short) - warnings(whole) == {"short-lists"}


def test_lists_that_are_all_short_get_a_warning(doubled):
    assert {"short-lists", "no-score-tail"} <= warnings(doubled(2))
    assert {"short-lists", "no-score-tail"} & warnings(doubled(4)) == {"no-score-tail"}
    assert not {"short-lists", "no-score-tail"} & warnings(doubled(5))


def test_a_tiny_gallery_has_no_short_lists():
    assert not {"short-lists", "no-score-tail"} & warnings(sample_of(scores_dataset(np.eye(2), [0, 1], [0, 1])))
