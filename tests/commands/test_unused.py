"""An option that changes nothing, or input that is passed over, is told to the user."""

import logging.handlers

import numpy as np
import pytest

from riskscale import plan, run_audit
from tests.inputs.test_joined import QUICK
from tests.oracles import features_dataset, lists_dataset, score_matrix, scores_dataset

RNG = np.random.default_rng(0)
SUBJECT = np.arange(40) // 2
GALLERY, PROBES = (np.eye(20)[SUBJECT] + 0.3 * RNG.normal(size=(40, 20)) for _ in range(2))
STRANGERS = RNG.normal(size=(40, 20))
SCORES = score_matrix(PROBES, GALLERY, "cosine")
FIRST_TEN = ("sample", np.arange(40) < 10)
CODES = ("no-effect", "unused-input", "merged-distractors")


def features(vectors=GALLERY, subject=SUBJECT, **others):
    return features_dataset(vectors, subject, **others)


def scores(**others):
    return scores_dataset(SCORES, SUBJECT, SUBJECT, **others)


def assert_told(messages, expected):
    assert len(messages) == len(expected), messages
    for part in expected:
        assert any(part in message for message in messages), (part, messages)


SELECTIONS = {
    "plain": (features(), {"probes": features(PROBES), "distractors": STRANGERS, "leave_out": 3}, []),
    "enrolled in the gallery": (features(enrolled=FIRST_TEN), {"probes": features(PROBES)}, ["otherwise for 30"]),
    "enrolled among the probes": (features(), {"probes": features(PROBES, enrolled=FIRST_TEN)}, ["otherwise for 10"]),
    "enrolled among distractors": (
        features(enrolled=("sample", np.arange(40) % 2)),
        {"distractors": features(STRANGERS, SUBJECT + 20, enrolled=FIRST_TEN)},
        ["--distractors enrols every sample"],
    ),
    "distractors' labels": (
        features(),
        {"distractors": [(STRANGERS, SUBJECT + 20), (-STRANGERS, SUBJECT + 35)]},
        ["5 labels are in more than one file"],
    ),
    "another spelling": (features(Enrolled=FIRST_TEN), {}, ["If it means 'enrolled'"]),
    "a variable of scores": (features(probe_id=("probe", [1, 2])), {}, ["'probe_id' in the Dataset is not used"]),
    "a variable of features": (scores(enrolled=FIRST_TEN), {}, ["'enrolled' in the Dataset is not used"]),
    "a mask beside lists": (
        lists_dataset(SCORES, SUBJECT, SUBJECT, 5).assign(compared=(("probe", "gallery"), SCORES > 0)),
        {},
        ["'compared' in the Dataset is not used"],
    ),
    "rows as distractors": (scores(), {"as_distractors": [3, 4]}, ["enrols 4 columns, and leaves out the 4 probes"]),
    "no chunks": (scores(), {"allow_missing_chunks": True}, ["--allow-missing-chunks has no effect"]),
    "too many cores": (scores(), {"cores": 64}, ["--cores above 1 saves no time"]),
}


@pytest.fixture
def logged():
    """Not from caplog, whose handler Dask silences."""
    handler = logging.handlers.BufferingHandler(100)
    handler.setLevel(logging.WARNING)
    logging.getLogger("riskscale").addHandler(handler)
    yield lambda: [record.getMessage() for record in handler.buffer]
    logging.getLogger("riskscale").removeHandler(handler)


@pytest.mark.parametrize("case", SELECTIONS)
def test_plan(logged, case):
    data, options, expected = SELECTIONS[case]
    plan(data, **options)
    assert_told(logged(), expected)


def test_a_store_from_another_program_may_lack_chunks(logged, write_zarr):
    store = write_zarr({"scores": SCORES, "probe_subject": SUBJECT, "gallery_subject": SUBJECT})
    plan(store, allow_missing_chunks=True)
    assert logged() == []


AUDITS = {
    "plain": (scores(), {"higher_is_better": True}, []),
    "scores": (
        scores(higher_is_better=False, site=("probe", ["a"] * 40)),
        {"higher_is_better": True, "by": "site"},
        ["and --higher-is-better overrules it", "--by site compares nothing"],
    ),
    "features": (
        features().assign_attrs(higher_is_better=False),
        {"higher_is_better": True, "leave_out": 3, "normalise": (STRANGERS * (SUBJECT > 0)[:, None], SUBJECT)},
        ["has no effect on features", "the cosine metric (see", "where 2 samples have", "2 of the cohort's 40"],
    ),
}


@pytest.mark.parametrize("case", AUDITS)
def test_audit(tmp_path, case):
    data, options, expected = AUDITS[case]
    warnings = run_audit(data, tmp_path, **options, **QUICK).warnings
    assert_told([notice.message for notice in warnings if notice.code in CODES], expected)
