"""Several audits in one table, and forecasts that are paired by owner."""

import math

import numpy as np
import pytest

from riskscale import compare, plots, run_audit
from riskscale.cli import main
from tests.oracles import scores_dataset

IDS = np.arange(600)


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("audits"), np.random.default_rng(0)
    noise, other, quality = rng.normal(size=(600, 600)), rng.normal(size=(600, 600)), rng.normal(size=600)
    matchers = {
        "weak": noise + np.diag(3.5 + quality),
        "better": noise + np.diag(3.9 + quality),
        "unrelated": other + np.diag(3.9 + quality[::-1]),
        "erratic": noise + np.diag(4.4 + 3.5 * quality),
    }
    for name, scores in matchers.items():
        run_audit(scores_dataset(scores, IDS, IDS), folder / name, sizes=600, ranks=1)
    return {name: folder / name for name in matchers}


def test_audits_are_ranked_and_only_real_differences_claimed_reported(audits, tmp_path, capsys):
    three = [audits[name] for name in ("weak", "better", "unrelated")]
    found = compare(*three, target_fpirs=0.1)
    for figure, order in (("rate", -1), ("fnir", 1)):
        rows = [row for row in found.ranking if row.figure == figure]
        assert sorted(rows, key=lambda row: order * row.value) == rows and rows[2].audit == "weak"
        assert [row.better_than for row in rows] == [("weak",), ("weak",), ()]
    drawn = {line.get_label().strip(): line.get_ydata().tolist() for line in plots.comparison(found).lines}
    assert drawn["weak"] == [found.ranking[2].value, 1 - found.ranking[5].value]
    assert main(["compare", *map(str, three), "--sizes", "1e4", "--figure", str(tmp_path / "f.png")]) == 0
    assert capsys.readouterr().out.count("unrelated  forecast") == 2


def test_what_two_forecasts_share_cancels(audits):
    paired, apart = (
        compare(audits["weak"], audits[name], sizes=6000).differences[0] for name in ("better", "unrelated")
    )
    assert paired.verdict == "better" and paired.high - paired.low < 0.6 * (apart.high - apart.low)
    ends = compare(audits["weak"], audits["unrelated"], sizes=6000).ranking[-2:]
    assert apart.high - apart.low == pytest.approx(math.hypot(*(r.high - r.low for r in ends)), rel=0.1)


def test_a_crossing_needs_a_real_difference_on_each_side(audits):
    assert [each.better_beyond for each in compare(audits["weak"], audits["erratic"]).crossings] == ["new"]
    found = compare(audits["better"], audits["unrelated"])
    leads = {np.sign(round(new.rate - old.rate, 3)) for old, new in zip(found.old_curve, found.new_curve, strict=True)}
    assert {-1, 1} <= leads and not found.crossings
