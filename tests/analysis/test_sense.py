"""Each check of sense fires on its fault, and not on sound input."""

import numpy as np
import pytest
import xarray as xr

from riskscale import run_audit
from riskscale.cli import main
from riskscale.tables import DOUBTS
from tests.oracles import BruteForce, features_dataset, lists_dataset, score_matrix, scores_dataset

RNG, IDS = np.random.default_rng(0), np.arange(60)
GALLERY = RNG.normal(size=(60, 16))
PROBES = GALLERY + RNG.normal(size=GALLERY.shape)
SCORES, JUNK = score_matrix(PROBES, GALLERY, "cosine"), RNG.normal(size=(24, 16))


@pytest.fixture
def audit(tmp_path):
    def run(data, **options):
        result = run_audit(
            data, tmp_path, sizes=2, ranks=1, target_rates=[], target_fpirs=0.5, overwrite=True, **options
        )
        return result, {notice.code: notice.message for notice in result.warnings if notice.code in DOUBTS}

    return run


def people(probes=PROBES, subjects=IDS):
    return features_dataset(np.concatenate([GALLERY, probes]), np.concatenate([IDS.astype(subjects.dtype), subjects]))


@pytest.mark.parametrize(
    ("data", "codes"),
    [
        (people(), []),
        (people(subjects=np.roll(IDS, 1)), ["no-better-than-chance"]),
        (scores_dataset(np.zeros((60, 60)), IDS, IDS), ["no-better-than-chance"]),
        (scores_dataset(-SCORES, IDS, IDS), ["worse-than-chance"]),
        (lists_dataset(SCORES, IDS, IDS, 3), []),
        (lists_dataset(SCORES, np.roll(IDS, 1), IDS, 3), ["no-better-than-chance"]),
        (scores_dataset(np.minimum(1.3 * SCORES, 1), IDS, IDS), []),  # Scores that level off are not copies.
        (people(np.concatenate([PROBES, GALLERY[0] + 0.9 * JUNK]), np.r_[IDS, [0] * 24]), []),  # A celebrity.
    ],
)
def test_what_fires(audit, data, codes):
    assert list(audit(data)[1]) == codes


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "dot", "stored"])
def test_copies_are_counted_and_the_rate_is_given_without_them(audit, metric):
    probes = np.concatenate(
        [GALLERY[:20].astype("f2"), PROBES[20:]] if metric != "dot" else [GALLERY[:20], PROBES[20:]]
    )
    scores = score_matrix(probes, GALLERY, metric)
    doubts = (
        audit(scores_dataset(scores, IDS, IDS))[1] if metric == "stored" else audit(people(probes), metric=metric)[1]
    )
    rate = (scores.argmax(axis=1) == IDS)[20:].mean()
    assert doubts["copied-probes"].startswith("20 of 60") and f"rate is {rate:.2%}" in doubts["copied-probes"]


@pytest.mark.parametrize("kind", ["features", "scores"])
def test_a_label_that_is_nobody(audit, tmp_path, kind):
    templates, probes = np.concatenate([JUNK[:10], GALLERY]), np.concatenate([PROBES, JUNK[10:]])
    enrolled, searched = np.r_[[-1] * 10, IDS], np.r_[IDS, [-1] * 14]
    data = scores_dataset(score_matrix(probes, templates, "cosine"), searched, enrolled)
    if kind == "features":
        flags = ("sample", np.arange(144) < 70)
        data = features_dataset(np.concatenate([templates, probes]), np.r_[enrolled, searched], enrolled=flags)
    assert audit(data)[1]["junk-label"].startswith("The label '-1' has 24 samples")
    strangers = JUNK if kind == "features" else JUNK[:10]
    for options, more in (({"leave_out": -1}, JUNK[:0]), ({"as_distractors": ["-1"]}, strangers)):
        result, doubts = audit(data, **options)
        brute = BruteForce.of(
            score_matrix(PROBES, np.concatenate([GALLERY, more]), "cosine"), IDS, range(60 + len(more))
        )
        assert not doubts and result.counts.gallery_size == 60 + len(more)
        np.testing.assert_array_equal(xr.open_zarr(tmp_path / "scan.zarr", consolidated=False).above, brute.above)


@pytest.mark.parametrize(("first", "second"), [("Ann", "ann"), ("Zo\u00eb", "Zoe\u0308"), ("STRASSE", "straße")])
def test_one_id_in_two_spellings(audit, first, second):
    names = np.array([first, *(f"P{n}" for n in IDS[1:])], object)
    assert not audit(scores_dataset(SCORES, names, names))[1]
    assert list(audit(scores_dataset(SCORES, np.r_[[second], names[1:]], names))[1]) == ["similar-ids"]


def test_a_doubt_comes_before_any_figure(tmp_path, capsys):
    np.savez(tmp_path / "in.npz", features=np.tile(GALLERY, (2, 1)), subject=np.tile(IDS, 2))
    assert main(["audit", str(tmp_path / "in.npz"), "--out", str(tmp_path), "--sizes", "60"]) == 0
    assert capsys.readouterr().out.startswith("CHECK THE INPUT: 60 of 60 mated probes are copies")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("are copies") < page.index('class="lead"')
