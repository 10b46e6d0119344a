"""``compare``, ``history`` and ``no_drop`` agree on what can be set side by side, and say what they leave out."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from riskscale import InputError, compare, find_duplicates, history, run_audit
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.ranking import ranked
from riskscale.analysis.trend import Finished, trend
from riskscale.options.audit import CompareOptions, HistoryOptions, Questions
from riskscale.summary import ScanSettings
from riskscale.text import changes
from tests.analysis.by_hand import gallery_of, normal_scores, summary_of
from tests.analysis.test_changes_by_hand import judged

MATED, OTHERS = normal_scores(400, 20, 3)
PEAKS = OTHERS.max(axis=1)
OTHER_SCALES = {
    "normalised cosine scores": {"cohort": "abc"},
    "dot scores": {"metric": "dot"},
    "cosine scores through the model 01234567,": {"transform": "0123456789"},
    "stored distances": {"metric": None, "sign": -1},
    "stored similarities": {"metric": None},
}


def audit(
    thresholds=(),
    shift=0.0,
    metric="cosine",
    sign=1,
    cohort=None,
    transform=None,
    searches=400,
    strangers=0,
    labels=True,
):
    others = OTHERS[:searches] + shift * (np.arange(searches) < (strangers or searches))[:, None]
    if labels:
        accepted = (others[:, :, None] >= sign * np.array(thresholds)).sum(axis=1)
        summary = replace(summary_of(MATED[:searches], others, strangers=range(strangers)), accepted=accepted)
    else:
        summary = gallery_of(others)
    summary = replace(summary, settings=ScanSettings(metric, sign > 0, thresholds, 0, cohort))
    return Analysis(ProbeSet.of(summary), transform=transform)


def followed(*audits, **asked):
    facts = SimpleNamespace(
        counts=SimpleNamespace(gallery_size=21, owners=400), provenance=SimpleNamespace(finished=""), passed=True
    )
    finished = [Finished(name, facts, lambda each=each: each) for name, each in zip("abcd", audits, strict=False)]
    return trend(finished, HistoryOptions("", **asked))


def compared(*audits, **asked):
    return ranked(dict(zip("abcd", audits, strict=False)), CompareOptions("", "", **asked))


def told(found):
    return [f"{notice.code}: {notice.message}" for notice in found.warnings]


@pytest.mark.parametrize("scale", OTHER_SCALES)
def test_a_threshold_is_not_carried_to_another_scale(scale):
    old, new = audit((2.5,)), audit(shift=-2, **OTHER_SCALES[scale])
    series, pair, [gate] = followed(old, new), compared(old, new), judged(new, {"a": old}, no_drop=True)
    assert [entry.fpir for entry in series.audits] == [(PEAKS >= 2.5).mean(), None]
    assert [change.figure for change in (*series.audits[1].open_set_changes, *pair.open_set_differences)] == [
        "fnir"
    ] * 2
    for [message] in (told(series), told(pair)):
        assert (
            message.startswith("other-scale") and f"b has {scale}" in message and "but a has cosine scores." in message
        )
    assert f"this audit has {scale}" in gate.message and "FPIR at threshold" not in gate.message
    with pytest.raises(InputError, match="no threshold suits"):
        followed(old, new, threshold=2.5)
    with pytest.raises(InputError, match="no threshold suits"):
        compared(old, new, thresholds=2.5)


def test_the_scale_and_the_thresholds_are_those_of_the_latest_audit_that_has_any():
    found = followed(audit((1.0,), metric="dot"), audit((2.0,)), audit((2.5,), shift=0.5), audit())
    assert (found.threshold, found.thresholds) == (2.5, (2.5,))
    assert [entry.fpir for entry in found.audits] == [None, *((PEAKS + shift >= 2.5).mean() for shift in (0, 0.5, 0))]
    assert [[row.verdict for row in entry.open_set_changes if row.threshold] for entry in found.audits] == [
        [],
        [],
        ["worse"],
        ["better"],
    ]
    assert not told(followed(audit(), audit(metric="dot")))


@pytest.mark.parametrize("sign", [1, -1])
def test_every_threshold_is_followed_the_strictest_first(sign):
    thresholds = tuple(sorted([sign * 2.0, sign * 3.0]))
    found = followed(*(audit(thresholds, shift, None, sign) for shift in (0, 0.5)))
    expected = [(sign * level, (level <= PEAKS + 0.5).mean()) for level in (3, 2)]
    later = found.audits[1]
    assert [(row.threshold, row.fpir) for row in later.fpirs] == expected
    assert (found.threshold, later.fpir, later.fpir_low, later.fpir_high) == tuple(vars(later.fpirs[0]).values())
    assert [(row.threshold, row.new) for row in later.open_set_changes[1:]] == expected
    for table, change in zip(list(changes.trends(found))[1:3], later.open_set_changes[1:], strict=True):
        assert f"threshold {change.threshold:g} " in table.header[3]
        assert float(table.rows[1][3].split("%")[0]) == pytest.approx(100 * change.new, abs=0.5)
        assert float(table.rows[1][4].split()[0]) == pytest.approx(100 * change.difference, abs=0.5)


def test_an_audit_is_set_against_the_last_audit_and_not_a_search_between():
    found = followed(audit(), audit(labels=False), audit(shift=1), size=10, target_fpir=0.2)
    first, search, last = found.audits
    assert (search.rate, search.fnir, search.change, search.open_set_changes) == (None, None, None, ())
    assert (last.change.old, last.change.new, last.change.verdict) == (first.rate, last.rate, "worse")
    assert (last.change.size, last.open_set_changes[0].target_fpir, last.open_set_changes[0].new) == (
        10,
        0.2,
        last.fnir,
    )
    assert first.rate == audit().estimator.rate("recommended", 10, 1) and not told(found)


@pytest.mark.parametrize(("searches", "target"), [(300, 0.01), (299, 0.1), (29, None)])
def test_the_usual_target_is_one_that_every_audit_can_show(searches, target):
    audits = audit(searches=searches), audit()
    assert followed(*audits).target_fpir == target and bool(told(followed(*audits))) == (target is None)
    assert [row.target_fpir for row in compared(*audits).open_set_differences] == [target] * bool(target)


def test_it_is_the_strangers_who_must_show_it_once_any_differ():
    alike, differing = audit(strangers=100), audit(strangers=300, shift=1)
    assert (followed(alike, alike).target_fpir, followed(alike, differing).target_fpir) == (0.01, 0.1)
    assert not told(followed(alike, differing)) and not told(followed(audit(), alike))
    unlike = followed(audit(), differing)
    assert unlike.target_fpir == 0.01 and "strangers in b, " in told(unlike)[0] and "none in a." in told(unlike)[0]
    ranking = {row.audit: row.value for row in compared(alike, differing).ranking if row.figure == "fnir"}
    assert ranking["a"] == alike.by_strangers.open_set.operating_point(0.1, 21, 1).rates.fnir


@pytest.mark.parametrize(("asked", "fpir"), [(None, 0.01), (0.2, 0.2)])
def test_searches_for_duplicates_are_followed_at_the_threshold_for_a_target(asked, fpir):
    searches = audit(labels=False), audit(labels=False, shift=0.5)
    series = followed(audit(labels=False, metric="dot", shift=5), *searches, target_fpir=asked)
    [change] = compared(*searches, target_fpirs=[asked] * bool(asked)).open_set_differences
    assert (series.target_fpir, series.threshold, series.audits[1].fpir) == (None, change.threshold, fpir)
    assert (change.old, change.new) == (fpir, (change.threshold <= PEAKS + 0.5).mean())
    assert [message.split(":")[0] for message in told(series)] == ["other-scale"]


SEARCH = {"labels": False}
FEW = SEARCH | {"searches": 20}
DOT = {"metric": "dot"}


@pytest.mark.parametrize(
    ("job", "audits", "asked", "expected"),
    [
        (compared, [SEARCH] * 2, {}, None),
        (compared, [SEARCH] * 2, {"ranks": 5}, "no-effect: --ranks"),
        (compared, [SEARCH] * 2, {"target_fpirs": 0.1, "thresholds": 3}, "no-effect: --target-fpirs"),
        (compared, [FEW] * 2, {}, "unanswered: No threshold can be found at 21"),
        (compared, [DOT] * 2, {"sizes": [21, 100], "target_fpirs": 1e-4}, "give them: FNIR at FPIR 0.01% among 100."),
        (compared, [{}] * 2, {"thresholds": 3}, None),
        (compared, [{}] * 3, {}, None),
        (compared, [{}] * 3, {"thresholds": 3}, "no-effect: --thresholds"),
        (compared, [DOT, DOT, DOT | {"searches": 40}], {"sizes": 100, "target_fpirs": 0.01}, "not ranked, for: c."),
        (followed, [SEARCH] * 2, {"target_fpir": 0.1, "threshold": 3}, "no-effect: --target-fpir"),
        (followed, [SEARCH | {"thresholds": (3.0,)}] * 2, {"target_fpir": 0.1}, "no-effect: --target-fpir"),
        (followed, [SEARCH] * 2, {"threshold": 3}, None),
        (followed, [{}] * 2, {"target_fpir": 0.1, "threshold": 3}, None),
        (followed, [FEW] * 2, {}, "unanswered: FPIR is not followed"),
    ],
)
def test_what_is_not_compared_is_told(job, audits, asked, expected):
    found = told(job(*(audit(**each) for each in audits), **asked))
    assert [expected in message for message in found] == [True] * bool(expected)


def test_no_drop_says_which_target_it_could_not_judge():
    [gate] = judged(replace(audit(), asked=Questions(target_fpirs=[0.2, 0.001])), {"a": audit()}, no_drop=True)
    assert "FNIR at FPIR 20% at 21 has changed" in gate.message and "them: FNIR at FPIR 0.1% among 21." in gate.message


def test_searches_of_two_metrics_are_not_compared():
    with pytest.raises(InputError, match="differ in metric"):
        compared(audit(labels=False), audit(labels=False, metric="dot"))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("kept"), np.random.default_rng(0)
    people = rng.normal(size=(40, 8))
    data = np.r_[people, people + 0.3 * rng.normal(size=people.shape)], np.arange(80) % 40
    quick = {"sizes": 40, "ranks": 1, "target_rates": []}
    run_audit(data, root / "audits/1", thresholds=0.7, **quick)
    run_audit(data, root / "audits/2", normalise=rng.normal(size=(30, 8)), **quick)
    find_duplicates(people, root / "searches/1", sizes=40)
    return root, lambda out, **options: run_audit(data, out, **quick, **options)


def test_history_and_compare_both_pass_over_a_normalised_audit(folders, caplog):
    root, _ = folders
    series, pair = history(root / "audits"), compare(root / "audits/1", root / "audits/2")
    assert series.audits[0].fpir > 0 and series.audits[1].fpir is None
    assert series.warnings == pair.warnings and caplog.text.count("[other-scale]") == 2


@pytest.mark.parametrize(
    ("option", "folder", "cause"),
    [
        ("previous", "searches/1", "is a search for duplicates"),
        ("baseline", "searches/1", "is a search for duplicates"),
        ("previous", "searches", "no other finished audit with mates"),
    ],
)
def test_a_search_for_duplicates_is_nothing_to_drop_from(folders, tmp_path, option, folder, cause):
    root, run = folders
    with pytest.raises(InputError, match=cause):
        run(tmp_path / "out", **{option: root / folder})


@pytest.mark.parametrize(("previous", "baseline", "is_idle"), [("1", "2", True), ("2", "1", False), ("1", None, True)])
def test_a_previous_audit_that_the_baseline_overrules_is_told(folders, tmp_path, caplog, previous, baseline, is_idle):
    root, run = folders
    out = tmp_path / "out"
    run(out, previous=root / "audits" / previous, baseline=root / "audits" / baseline if baseline else out)
    assert ("--previous has no effect" in caplog.text) == is_idle
