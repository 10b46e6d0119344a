"""Which probes count, how large the measured gallery is, and what the user is told of the rest."""

from dataclasses import replace

import numpy as np
import pytest

from riskscale import InputError, read_result, run_audit
from riskscale.analysis.omissions import omissions
from riskscale.analysis.probes import ProbeSet
from riskscale.report.page import page
from tests.analysis.by_hand import gallery_of, normal_scores, summary_of
from tests.oracles import scores_dataset


def probes_with(testers, **layout):
    mated, others = normal_scores(len(testers), 100, failed=layout.pop("failed", 0))
    others[np.arange(100) >= np.array(testers)[:, None]] = np.nan
    return ProbeSet.of(summary_of(mated, others, **layout))


def told(probes):
    return {notice.code: notice.message for notice in omissions(probes)}


@pytest.mark.parametrize(
    ("short", "testers", "everyone", "size"),
    [(1, 49, 10, 101), (1, 50, 10, 51), (2, 49, 10, 50), (5, 49, 100, 101), (6, 49, 100, 50), (6, 0, 100, 101)],
)
def test_a_few_probes_with_under_half_the_testers_are_left_out(short, testers, everyone, size):
    probes = probes_with([testers] * short + [100] * (everyone - short))
    assert (probes.size, probes.counts().left_out_probes) == (size, short * (size == 101))
    assert probes.for_fpir.sum() == probes.counted.sum() == everyone - short * (size == 101)
    assert ("few-testers" in told(probes)) == (size == 101)


def test_the_counts():
    probes = probes_with(
        [100] * 6 + [10, 100, 100, 0], failed=2, strangers=[7, 8, 9], owner=[0, 0, 1, 1, 2, 3, 4, 5, 6, 7]
    )
    probes = replace(probes, summary=replace(probes.summary, left_out=4))
    assert tuple(vars(probes.counts()).values()) == (14, 11, 3, 2, 5, 5, 101, 810 + 5)
    assert probes.scored_share == pytest.approx(4 / 6) and probes.strangers.sum() == 2
    assert {code: message.split()[0] for code, message in told(probes).items()} == {
        "failed-probes": "2",
        "failed-non-mated-probes": "1",
        "missing-comparisons": "90",
        "no-other-mate": "4",
        "few-testers": "1",
    }
    assert told(probes)["few-testers"].endswith("are 10 by probe '6' of subject 'owner00004'.")


def test_the_probes_that_shrink_the_gallery_are_named():
    message = told(probes_with([100, 90, 100, 60, 99, 70, *[100] * 10]))["missing-comparisons"]
    assert "plus one: 61. Most probes would allow 101" in message
    assert message.endswith(
        "60 by probe '3' of subject 'owner00003', 70 by probe '5' of subject 'owner00005', "
        "90 by probe '1' of subject 'owner00001'."
    )
    assert told(probes_with([99, 100, 100]))["missing-comparisons"].endswith("99 by probe '0' of subject 'owner00000'.")
    assert told(probes_with([90] * 5))["missing-comparisons"].endswith("plus one: 91.")


def test_a_redacted_page_does_not_name_them(tmp_path):
    scores = np.random.default_rng(0).normal(size=(30, 30)) + 3 * np.eye(30)
    scores[0, 20:] = scores[1, 3:] = np.nan
    names = np.array(["Quentin", "Zelda", *(f"p{number}" for number in range(28))])
    run_audit(scores_dataset(scores, names, names), tmp_path, sizes=10, ranks=1)
    shown, redacted = (page(read_result(tmp_path), redact=redact) for redact in (False, True))
    assert "of subject &#39;Quentin" in shown and "of subject &#39;Zelda" in shown
    assert "Most probes would allow 30" in redacted and "Quentin" not in redacted and "Zelda" not in redacted


def test_candidate_lists_say_how_many_mates_they_lack():
    mated, others = normal_scores(50, 20, 1)
    message = told(ProbeSet.of(summary_of(mated, others, listed=3)))["candidate-lists"]
    assert f"and {((others > mated[:, None]).sum(axis=1) >= 3).sum()} mates lie" in message


def test_what_cannot_be_measured_is_refused():
    with pytest.raises(InputError, match="All 3 mated probes failed"):
        probes_with([100] * 4, failed=3, strangers=[3])
    summary = summary_of([1, 2], [[0], [0]])
    with pytest.raises(InputError, match="below 2"):
        ProbeSet.of(replace(summary, testers=np.zeros(2, int)))
    with pytest.raises(InputError, match="In 1 searches the mate ties"):
        ProbeSet.of(replace(summary, censored=np.array([True, False])))
    assert ProbeSet.of(summary).size == 2


def test_a_gallery_without_labels_counts_each_pair_once():
    summary = gallery_of(normal_scores(7, 9)[1])
    probes = ProbeSet.of(summary)
    assert tuple(vars(probes.counts()).values()) == (7, 0, 7, 0, 0, 0, 10, 45)
    assert probes.for_fpir.all() and not probes.counted.any() and not probes.strangers.any()
    assert not probes.has_mates
    with pytest.raises(TypeError, match="has no mates"):
        _ = probes.summary_with_mates


def test_owners_are_numbered_in_the_order_of_their_ids():
    assert probes_with([100] * 4, owner=[9, 2, 9, 5]).owner.tolist() == [2, 0, 2, 1]
