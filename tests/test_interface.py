"""The Python interface, as a user meets it."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest

import riskscale
from riskscale import InputError, Result, predict, read_result, run_audit
from riskscale.cli import main
from tests.oracles import scores_dataset

IDS = np.arange(80)
SCORES = np.random.default_rng(0).normal(size=(80, 80)) + 3 * np.eye(80)
DATA = scores_dataset(SCORES, IDS, IDS, site=("probe", np.where(IDS % 2, "<b>", "x")))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone") / "audit"  # The gate compares it with any audit beside it.
    run_audit(DATA, folder, sizes=1e3, ranks=1, target_fpirs=[0.2, 1e-6], by="site", gates={"no_drop": True})
    return folder


def test_one_value_is_a_list_of_one(out):
    listed = predict(out, sizes=[1e4], ranks=[2], thresholds=[3], target_rates=[0.5], models=["tail"])
    assert predict(out, sizes=1e4, ranks=np.int64(2), thresholds=3, target_rates=0.5, models="tail") == listed


def test_a_rate_that_was_not_asked_for_is_worked_out(out):
    result, asked = pickle.loads(pickle.dumps(read_result(out))), predict(out, sizes=[1e3, 1e5], ranks=[1, 5])
    assert isinstance(result, Result)
    assert result.rate(80) == pytest.approx((SCORES.argmax(axis=1) == IDS).mean())
    assert [result.rate(1e3), result.rate(1e5, rank=5)] == [asked.predictions[n].rate for n in (0, 3)]
    with pytest.raises(InputError, match="No rank-1 rate at 70 was asked for"):
        asked.rate(70)


def test_a_rate_never_comes_from_another_audit(tmp_path):
    old = run_audit(DATA, tmp_path, sizes=80)
    run_audit(DATA, tmp_path, sizes=80, higher_is_better=False, overwrite=True)
    with pytest.raises(InputError, match="now holds another audit"):
        old.rate(50)


def test_any_list_of_rows_is_a_data_frame(out):
    result = read_result(out)
    assert result.table("predictions").to_dict("records")[0] == vars(result.predictions[0])
    assert result.table("cmc").equals(result.table("measured.cmc"))
    assert list(result.table("operating_points")["rates.fnir"].isna()) == [False, True]
    by_group = result.table("groups.predictions").query("size == 80")
    assert list(by_group["name"]) == ["<b>", "x"]
    assert by_group["rate"].mean() == pytest.approx(result.rate(80))
    assert list(result.table("suspected_duplicates").columns[:2]) == ["owner", "tester"]
    with pytest.raises(InputError, match=r"Choose from: predictions, .*at_risk\.owners"):
        result.table("rates")


def test_a_result_shows_in_a_few_lines(out):
    result = read_result(out)
    assert len(repr(result).splitlines()) < 12
    for shown in (repr(result), result._repr_html_()):
        assert (
            f"{result.rate(1e3):.0%} (" in shown.replace("<small>", "(")
            and "Gate passed" in shown
            and "beyond-backtest" in shown
        )


def test_an_error_names_the_argument_or_the_flag(out, capsys):
    with pytest.raises(InputError, match=r"^Each of sizes must"):
        predict(out, sizes=1)
    with pytest.raises(InputError, match=r"Choose another out, or pass overwrite=True\."):
        run_audit(DATA, out)
    with pytest.raises(InputError, match=r"higher_is_better=True for similarities or higher_is_better=False for"):
        run_audit(DATA.drop_attrs(), out / "a--b")
    with pytest.raises(InputError, match=r"/--out x--out:"):
        read_result(out / "--out x--out")
    assert main(["predict", str(out), "--sizes", "1"]) == 2
    assert "Each of --sizes must" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", [name for name in riskscale.__all__ if name.islower() and name[0] != "_" and name != "plots"]
)
def test_a_public_function_is_documented(name):
    function = getattr(riskscale, name)
    lines = inspect.getdoc(function).splitlines()
    assert {"Parameters", "Returns", "Raises", "Examples", *inspect.signature(function).parameters} <= set(lines)


def test_finished_audits_need_neither_dask_nor_numba(out, tmp_path):
    commands = [["predict", out], ["compare", out, out], ["report", out, "--out", tmp_path / "page.html"]]
    program = f"""
import sys, riskscale
from riskscale.cli import main
assert riskscale.plots.scaling
assert not any(map(main, {[list(map(str, command)) for command in commands]}))
assert not sys.modules.keys() & {{"dask", "distributed", "numba"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_untested_forecast_leads_with_its_range(tmp_path):
    gates = {"least_rate": {"rate": 0.5, "size": 1e4}}
    result = run_audit(DATA, tmp_path, sizes=[300, 3000, 1e4], ranks=1, target_fpirs=0.2, gates=gates)
    assert [p.untested for p in result.predictions if p.model == "recommended"] == [False, False, True]
    assert [p.rates.untested for p in result.operating_points] == [False, True, True]
    far = result.predictions[2]
    ends = f"{far.low:.0%} to {far.high:.0%}"
    assert f"{ends} (guess {far.rate:.0%})" in repr(result) and ends in result.gates[0].message
    assert f"comes first in {ends} (guess" in (tmp_path / "report.html").read_text("utf-8")
    assert "untested-growth" in repr(result)


def test_attributes_may_be_named_in_a_numpy_array(tmp_path):
    result = run_audit(DATA, tmp_path, sizes=80, by=np.array(["site"]))
    assert result.provenance.settings["by"] == ["site"]
