"""Each warning is given on one side of its limit, and not on the other."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from riskscale.analysis import cautions
from riskscale.analysis.base import Analysis
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.unanswered import unanswered
from riskscale.options.audit import AuditOptions, Questions
from tests.analysis.by_hand import analysis_of, gallery_of, normal_scores, with_counts

MATED, OTHERS = normal_scores(400, 99)


def told(notices):
    return {notice.code: notice.message for notice in notices}


def about_thresholds(**asked):
    analysis = analysis_of(MATED, OTHERS, {"sizes": 100, "target_fpirs": 0.1} | asked, owner=np.arange(400) // 2)
    return told(cautions._about_thresholds(analysis))


@pytest.mark.parametrize(
    ("asked", "codes"),
    [
        ({}, set()),
        ({"sizes": 2, "thresholds": -1}, {"fpir-bounds"}),
        ({"sizes": 200, "target_fpirs": 1e-4}, {"target-out-of-reach"}),
        ({"sizes": 2000}, set()),
        ({"sizes": 2001}, {"untested-growth"}),
        ({"sizes": 4000}, {"untested-growth"}),
        ({"sizes": 4001}, {"untested-growth", "few-false-alarms"}),
        ({"target_fpirs": 0.002}, set()),
    ],
)
def test_warnings_about_thresholds(asked, codes):
    assert set(about_thresholds(**asked)) == codes


def test_the_furthest_threshold_is_the_one_that_is_warned_of():
    found = about_thresholds(sizes=[200, 3000, 8000], target_fpirs=[0.1, 0.01])
    assert (
        "FPIR of 1% among 8,000, this audit's 400 searches of 200 different people would raise only 0.05 "
        in found["few-false-alarms"]
    )
    assert "takes 60 times" in found["few-false-alarms"] and "from 3,000 up" in found["untested-growth"]


@pytest.mark.parametrize(
    ("ratio", "size", "is_poor"),
    [(0.49, 101, True), (0.5, 101, False), (2, 101, False), (2.01, 101, True), (9, 100, False)],
)
def test_a_backtest_of_fpir_may_be_out_by_a_factor_of_two(monkeypatch, ratio, size, is_poor):
    test = SimpleNamespace(testers=50, fpir=0.125, forecast=0.125 * ratio)
    monkeypatch.setattr(cautions, "open_set_backtests", lambda _: [test])
    assert ("poor-fit" in about_thresholds(sizes=size)) == is_poor


@pytest.mark.parametrize(
    ("testers", "listed", "codes"),
    [
        (20, 4, set()),
        (20, 3, {"no-score-tail"}),
        (4, 3, set()),
        (5, 3, {"no-score-tail"}),
        (20, 1, {"no-score-tail", "short-lists"}),
        (1, 1, set()),
    ],
)
def test_warnings_about_short_lists(testers, listed, codes):
    found = told(cautions._about_lists(analysis_of(*normal_scores(50, testers), listed=listed).probes.searches))
    assert set(found) == codes and found.get("short-lists", "50 of 50").startswith("50 of 50")


@pytest.mark.parametrize(("misses", "is_few"), [(19, True), (20, False)])
def test_under_twenty_misses_are_few(misses, is_few):
    analysis = analysis_of(*with_counts(np.arange(128) < misses, 8))
    assert (
        list(told(cautions._about_forecast(analysis.probes.searches, analysis.backtests, 9))) == ["few-misses"] * is_few
    )


def about_forecast(size, bias=0.0, reach=1000, members=(0.8, 0.8)):
    searches = analysis_of(MATED, OTHERS).probes.searches
    vars(cautions.fitted(searches, "recommended"))["member_rates"] = lambda _: dict(enumerate(members))
    backtests = SimpleNamespace(of=lambda _: [SimpleNamespace(testers=50, bias=bias)], reach=reach)
    return told(cautions._about_forecast(searches, backtests, size))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ({"bias": 0.03}, None, ""),
        ({"bias": None}, None, ""),
        ({"bias": 0.031}, "poor-fit", "3.1 points too high"),
        ({"bias": -0.05}, "poor-fit", "5.0 points too low"),
        ({"bias": 0.5, "size": 100}, None, ""),
        ({"members": (0.6, 0.46)}, None, ""),
        ({"members": (0.6, 0.44, 0.5)}, "models-disagree", "44.0% to 60.0%"),
        ({"members": (0.99, 0.961)}, None, ""),
        ({"members": (0.99, 0.959)}, "models-disagree", "95.9% to 99.0%"),
        ({"members": (1.0, 0.991)}, None, ""),  # Under four misses in the 400 probes.
        ({"members": (1.0, 0.989)}, "models-disagree", ""),
        ({"members": (0.2,)}, None, ""),
        ({"reach": 10, "size": 1049}, None, ""),
        (
            {"reach": 10, "size": 1060},
            "beyond-backtest",
            "is 11 times the measured gallery, and the backtests go up to 10 times",
        ),
        (
            {"reach": 1, "size": 250},
            "beyond-backtest",
            "is 2.5 times the measured gallery, and a backtest needs all the scores of a gallery of over 500",
        ),
    ],
)
def test_warnings_about_the_forecast(arguments, code, words):
    found = about_forecast(**{"size": 1000} | arguments)
    assert list(found) == [code] * bool(code) and words in found.get(code, "")


@pytest.mark.parametrize(("r2", "codes"), [(0.9, []), (0.89, ["poor-fit"])])
def test_a_published_model_must_fit(r2, codes):
    searches = analysis_of(MATED, OTHERS).probes.searches
    vars(cautions.fitted(searches, "weibull"))["r2"] = r2
    assert list(told(cautions._about_fits(searches, ("recommended", "weibull")))) == codes
    assert list(told(cautions._about_fits(analysis_of(*with_counts([0] * 9, 8)).probes.searches, ("weibull",)))) == [
        "no-fit"
    ]


@pytest.mark.parametrize(
    ("copies", "words"), [(0, None), (1, "1 person in the gallery"), (2, "2 people in the gallery")]
)
def test_suspected_duplicates_are_counted_in_an_audit(copies, words):
    others = OTHERS.copy()
    others[range(copies), range(copies)] = 9.5
    analysis = analysis_of(np.full(400, 9.5), others)
    assert not list(cautions._about_duplicates(analysis))
    found = list(cautions._about_duplicates(replace(analysis, asked=AuditOptions("in", "out"))))
    assert [notice.message.startswith(words) for notice in found] == [True] * bool(copies)


@pytest.mark.parametrize(
    ("searches", "asked", "expected"),
    [
        (29, {}, []),
        (29, {"searches": 100}, ["--searches gives no workload: 29 searches"]),
        (29, {"enrol_from": 0}, ["--enrol-from gives no workload"]),
        (29, {"searches": 100, "thresholds": 3}, []),
        (30, {"searches": 100, "target_fnirs": 0.5, "target_rates": 0.5}, []),
        (29, {"target_fnirs": 0.5}, ["--target-fnirs gives no capacity"]),
        (30, {"target_fnirs": 0.5, "ranks": 2}, ["--ranks has no effect on --target-fnirs"]),
        (30, {"ranks": 2}, []),
    ],
)
def test_a_question_without_an_answer_is_told(searches, asked, expected):
    analysis = analysis_of(MATED[:searches], OTHERS[:searches], {"sizes": 50} | asked)
    found = [notice.message for notice in cautions.warnings(analysis) if notice.code in ("unanswered", "no-effect")]
    assert [message[: len(words)] for message, words in zip(found, expected, strict=True)] == expected


def test_a_capacity_that_cannot_be_found_is_told():
    analysis = analysis_of(*normal_scores(200, 20, 1), {"target_rates": 0.999}, listed=3)
    [notice] = unanswered(analysis)
    assert "given for 99.9% at rank 1: " in notice.message


@pytest.mark.parametrize(("ranks", "codes"), [(1, []), (5, ["no-effect"])])
def test_a_gallery_without_labels_has_no_ranks(ranks, codes):
    summary = gallery_of(OTHERS)
    assert list(told(cautions.warnings(Analysis(ProbeSet.of(summary), Questions(ranks=ranks, sizes=100))))) == codes
