import re
import warnings

import numpy as np
import pytest
import xarray as xr

from riskscale import read_result, run_audit
from tests.oracles import scores_dataset
from tests.report.pages import Page

SIZE = 60
IDS, OWN = np.arange(SIZE), np.eye(SIZE, dtype=bool)
SCORES = np.random.default_rng(0).normal(size=(SIZE, SIZE)) + 2.5 * OWN
SOME = np.random.default_rng(1).random((SIZE, SIZE))
LISTS = ("probe", "candidate")


def square(scores, higher_is_better=True):
    return scores_dataset(scores, IDS[: len(scores)], IDS[: len(scores)], higher_is_better)


INPUTS = {
    "two subjects": square(SCORES[:2, :2]),
    "no misses": square(SCORES + 20 * OWN),
    "no hits": square(SCORES - 20 * OWN),
    "all ties": square(np.ones((SIZE, SIZE))),
    "integer distances": square((20 - 2 * SCORES).astype(np.int32), False),
    "sentinels": square(np.select([SOME < 0.1, SOME > 0.98], [-np.finfo(float).max, 9999], SCORES)),
    "infinities": square(np.select([SOME < 0.2, SOME > 0.98], [-np.inf, np.inf], SCORES)),
    "Owner-Tester": xr.Dataset(
        {"scores": (("probe", "gallery"), SCORES - 2.5 * OWN), "mated_scores": ("probe", 2 + SCORES[:, 0])},
        attrs={"higher_is_better": True},
    ),
    "candidate lists": square(SCORES)
    .drop_vars("scores")
    .assign(candidate_score=(LISTS, -np.sort(-SCORES)[:, :5]), candidate_subject=(LISTS, np.argsort(-SCORES)[:, :5])),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_degenerate_audit_gets_a_report(tmp_path, name):
    data = INPUTS[name].assign(side=("probe", np.arange(INPUTS[name].sizes["probe"]) % 2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = run_audit(
            data, tmp_path, by="side", sizes=[2, 1000], ranks=[1], target_fpirs=[0.1], target_rates=[0.9]
        )
    page = Page.at(tmp_path / "report.html")
    assert read_result(tmp_path) == result
    assert f"a gallery of {result.counts.gallery_size}" in page.text
    assert len(page.svgs) == 10
    assert not re.search(r"\b(nan|None)\b(?! is (near|shown))", " ".join([page.text, *page.labels]))
