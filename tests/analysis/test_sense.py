"""Each check of sense fires on its fault, and not on sound input."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from riskscale import run_audit
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.sense import checks_of_sense
from riskscale.cli import main
from riskscale.summary import ScanSettings
from riskscale.text.cautions import DOUBTS
from tests.analysis.by_hand import summary_of, with_counts
from tests.oracles import BruteForce, features_dataset, lists_dataset, score_matrix, scores_dataset
from tests.scan.test_counts import scanned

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


@pytest.mark.parametrize("padded", ["007", "7.0", "7.000"])
def test_a_stranger_whose_id_is_an_enrolled_one_but_for_padding(audit, padded):
    names = IDS.astype(str)
    searched = np.where(names == "7", padded, names)
    assert list(audit(scores_dataset(SCORES, searched, names))[1]) == ["similar-ids"]


def test_a_doubt_comes_before_any_figure(tmp_path, capsys):
    np.savez(tmp_path / "in.npz", features=np.tile(GALLERY, (2, 1)), subject=np.tile(IDS, 2))
    assert main(["audit", str(tmp_path / "in.npz"), "--out", str(tmp_path), "--sizes", "60"]) == 0
    assert capsys.readouterr().out.startswith("CHECK THE INPUT: 60 of 60 mated probes are copies")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("are copies") < page.index('class="decision"')


@pytest.mark.parametrize("code", [-np.inf, -9999, -1e38])
@pytest.mark.parametrize(("shortlist", "sign"), [(1, 1), (5, 1), (1, -1), (5, -1)])
@pytest.mark.parametrize("copies", [0, 3])
def test_a_code_outside_each_shortlist_makes_no_copies_and_hides_none(code, shortlist, sign, copies):
    scores = SCORES.copy()
    scores[IDS[:copies], IDS[:copies]] = 1
    scores[scores < np.sort(scores)[:, -shortlist, None]] = code
    data = scores_dataset(scores if sign > 0 else 1 - scores, IDS, IDS, sign > 0)
    found = [notice.message for notice in checks_of_sense(ProbeSet.of(scanned(data, (60, 60))))]
    assert [message.split()[0] for message in found] == ["3"] * bool(copies)


def doubts_by_hand(mated, others, metric=None, sign=1):
    summary = replace(summary_of(mated, others), settings=ScanSettings(metric, sign > 0, (), 0))
    summary = replace(summary, mean=np.mean(others, axis=1))
    return {notice.code: notice.message for notice in checks_of_sense(ProbeSet.of(summary))}


@pytest.mark.parametrize(
    ("risks", "code"),
    [
        ([47], None),
        ([49], "no-better-than-chance"),
        ([51], "no-better-than-chance"),
        ([53], "worse-than-chance"),
        ([38, 48] * 2, "no-better-than-chance"),  # Three standard errors are 7.5 points.
        ([37, 47] * 2, None),
        ([0, 48], None),  # They would be 51, but the margin stops at 25.
        ([0, 52], "no-better-than-chance"),
    ],
)
def test_the_margin_around_chance(risks, code):
    mated, others = with_counts(risks, 100)
    found = doubts_by_hand(mated, others)
    assert list(found) == [code] * bool(code)
    assert all(f"{np.mean(risks):.0f}% of other people" in message for message in found.values())


@pytest.mark.parametrize(
    ("sign", "metric", "remedy"), [(1, None, "--lower"), (-1, None, "--higher"), (1, "cosine", "labels")]
)
def test_the_remedy_for_scores_that_are_worse_than_chance(sign, metric, remedy):
    assert remedy in doubts_by_hand(*with_counts([90], 100), metric, sign)["worse-than-chance"]


@pytest.mark.parametrize(
    ("metric", "sign", "mated", "is_copy"),
    [
        ("cosine", 1, 1 - 4e-7, True),
        ("cosine", 1, 1 - 6e-7, False),
        ("euclidean", -1, -4e-4, True),
        ("euclidean", -1, -6e-4, False),
    ],
)
def test_a_copy_is_a_millionth_as_far_from_perfect_as_a_stranger(metric, sign, mated, is_copy):
    others = np.tile([0.4, 0.6], (2, 1)) - (sign < 0)
    found = doubts_by_hand([mated, others.min() + 0.15], others, metric, sign)
    assert ("copied-probes" in found) == is_copy
    assert not is_copy or ("1 of 2 mated probes" in found["copied-probes"] and "is 0.00%" in found["copied-probes"])


@pytest.mark.parametrize(("other", "is_copy"), [(0.98, True), (0.995, False), (1.2, False)])
def test_in_stored_scores_a_copy_must_stand_apart_at_the_top(other, is_copy):
    assert ("copied-probes" in doubts_by_hand([1, other], np.tile([0.4, 0.6], (2, 1)))) == is_copy
