import shutil

import numpy as np
import pytest

from riskscale import InputError, compare, history, read_result, run_audit
from riskscale.cli import main
from tests.oracles import lists_dataset, scores_dataset

SIZE = 400
IDS, NOISE = np.arange(SIZE), np.random.default_rng(0).normal(size=(SIZE, SIZE))
QUICK = {"sizes": [SIZE], "ranks": [1], "target_rates": []}


def system(strength, sign=1):
    scores = sign * (NOISE + strength * np.eye(SIZE))
    return scores_dataset(scores, IDS, IDS, sign > 0, side=("probe", IDS % 2), few=("probe", IDS // 10))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("audits") / "first"
    run_audit(system(4), out, by="side", thresholds=[3.5], gates={"no_drop": True, "greatest_cohort_ratio": 2}, **QUICK)
    return out


def test_the_first_audit_has_nothing_to_drop_from(first):
    result = read_result(first)
    ratio, drop = result.gates
    assert result.passed
    assert ratio.value == max(gap.over_best_low for gap in result.cohorts[0].disparities)
    assert (drop.gate, drop.value) == ("no_drop", None)
    assert "Every gate was passed" in (first / "report.html").read_text("utf-8")


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
def test_gates_go_by_the_cautious_end(first, tmp_path, sign):
    known = read_result(first)
    rate, errors, point = known.measured.cmc[0], known.open_set[0], known.operating_points[0].rates
    least = [(rate.low - 1e-6, SIZE, 1), (rate.rate - 1e-6, SIZE, 1), (rate.rate, SIZE, 10), (rate.low, 1e6, 1)]
    most = [(errors.fpir_high + 1e-6, SIZE), (errors.fpir + 1e-6, SIZE), (errors.fpir_high, 1e4)]
    gates = {
        "least_rate": [{"rate": limit, "size": size, "rank": rank} for limit, size, rank in least],
        "greatest_fpir": [{"fpir": limit, "size": size, "threshold": sign * 3.5} for limit, size in most],
        "greatest_fnir": [
            {"fnir": point.fnir_high + 1e-6, "size": SIZE, "fpir": 0.1},
            {"fnir": point.fnir_high, "size": 1e4, "fpir": 0.1},
            {"fnir": errors.fnir + 1e-6, "size": SIZE, "threshold": sign * 3.5},
        ],
    }
    result = run_audit(system(4, sign), tmp_path, gates=gates, **QUICK)
    assert [verdict.passed for verdict in result.gates] == [
        True,
        False,
        True,
        False,
        True,
        False,
        False,
        True,
        False,
        False,
    ]
    assert not result.passed
    expected = [rate.low, errors.fpir_high, point.fnir_high, errors.fnir_high]
    assert [result.gates[n].value for n in (0, 4, 7, 9)] == pytest.approx(expected)
    assert [n for n, verdict in enumerate(result.gates) if verdict.basis == "forecast"] == [3, 6, 8]
    assert all(f"Judged on a {verdict.basis}" in verdict.message for verdict in result.gates)


def test_a_failed_gate_writes_everything_and_fails_again(first, tmp_path, capfd):
    np.savez(tmp_path / "input.npz", **{name: values.data for name, values in system(3.5).items()})
    out = tmp_path / "out"
    arguments = ["audit", str(tmp_path / "input.npz"), "--out", str(out), "--higher-is-better", "--sizes", "400"]
    assert main([*arguments, "--previous", str(first)]) == 3
    printed, written = capfd.readouterr().out, (out / "result.json").read_bytes()
    assert "Gate FAILED: Since first" in printed
    names = {path.name for path in out.iterdir()}
    assert names == {"result.json", "scan.zarr", "owners.csv", "report.html", "metrics.prom"}
    assert "The audit failed a gate" in (out / "report.html").read_text("utf-8")

    assert main([*arguments, "--previous", str(first)]) == 3
    assert (capfd.readouterr().out, (out / "result.json").read_bytes()) == (printed, written)

    assert main([*arguments, "--previous", str(shutil.copytree(first, tmp_path / "other"))]) == 2
    assert "with other settings (previous)" in capfd.readouterr().err


def audit_month(folder, month, strength, **options):
    [drop] = run_audit(system(strength), folder / month, gates={"no_drop": True}, **QUICK, **options).gates
    return drop.passed, drop.message.split(",")[0]


def test_a_drop_fails_until_it_is_accepted(first, tmp_path):
    shutil.copytree(first, tmp_path / "first")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/result.json").write_text('{"accuracy": 1}')
    assert audit_month(tmp_path, "second", 3.5) == (False, "Since first")
    assert audit_month(tmp_path, "third", 3.5) == (False, "Since first")
    assert audit_month(tmp_path, "fourth", 3.5, baseline=tmp_path / "second") == (True, "Since second")
    assert audit_month(tmp_path, "fifth", 3, baseline=tmp_path / "fifth")[0]


@pytest.mark.parametrize("sign", [1, -1], ids=["similarities", "distances"])
def test_scores_that_drift_upward_fail_though_rank_1_is_untouched(tmp_path, sign, capsys):
    options = {"thresholds": sign * 3.5, "gates": {"no_drop": True}, **QUICK}
    run_audit(system(4, sign), tmp_path / "a", **options)
    drifted = system(4, sign).assign(scores=system(4, sign).scores + sign * 0.2)
    [drop] = run_audit(drifted, tmp_path / "b", **options).gates
    assert not drop.passed and f"FPIR at threshold {sign * 3.5} at 400" in drop.message
    found, peaks = compare(tmp_path / "a", tmp_path / "b"), np.where(np.eye(SIZE), -9, NOISE).max(axis=1)
    fnir, fpir = found.open_set_differences
    assert (found.differences[0].difference, fnir.difference, fnir.target_fpir) == (0, 0, 0.01)
    assert (fpir.old, fpir.new, fpir.verdict) == ((peaks >= 3.5).mean(), (peaks >= 3.3).mean(), "worse")
    later = history(tmp_path).audits[1]
    assert (later.fnir, later.fpir, later.open_set_changes) == (fnir.new, fpir.new, (fnir, fpir))
    assert main(["history", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("worse") == 1


def test_more_misses_at_the_threshold_fail_though_rank_1_is_untouched(tmp_path):
    clear = scores_dataset(NOISE + 9 * np.eye(SIZE), IDS, IDS)
    run_audit(clear, tmp_path / "a", **QUICK)
    faint = clear.assign(scores=clear.scores - np.where(IDS % 4, 0, 9)[:, None])  # A whole search scores lower.
    [drop] = run_audit(faint, tmp_path / "b", previous=tmp_path / "a", **QUICK).gates
    assert not drop.passed and "FNIR at FPIR 1% at 400 has changed by +2" in drop.message


def test_a_slow_decline_fails(first, tmp_path):
    shutil.copytree(first, tmp_path / "0")
    needed = (NOISE - np.diag(np.full(SIZE, np.inf))).max(axis=1) - NOISE.diagonal()
    strengths = np.sort(needed[needed < 4])[[-3, -6, -9]] - 1e-9  # Each month loses three more owners.
    months = [audit_month(tmp_path, str(month), strength) for month, strength in enumerate(strengths, 1)]
    assert months[0] == (True, "Since 0")
    assert months[-1] == (False, "Since 0")
    assert {entry.change.verdict for entry in history(tmp_path).audits[1:]} == {"no significant change"}


def test_the_interval_allows_for_having_picked_the_best(first, tmp_path):
    for month in range(5):
        shutil.copytree(first, tmp_path / f"kept/{month}")
    [drop] = run_audit(system(3.9), tmp_path / "out", previous=tmp_path / "kept", **QUICK).gates
    [alone] = compare(first, tmp_path / "out").differences
    assert (drop.value - alone.difference) / (alone.high - alone.difference) == pytest.approx(2.5758 / 1.96, rel=1e-4)
    assert "the best of 5" in drop.message


def test_an_audit_that_failed_is_no_baseline_while_another_passed(first, tmp_path):
    failed = run_audit(system(5), tmp_path / "strong", by="few", gates={"greatest_cohort_ratio": 9}, **QUICK)
    assert (failed.passed, failed.gates[0].value) == (False, None)  # Every group is too small to judge.
    assert audit_month(tmp_path, "weak", 4) == (False, "Since strong")
    shutil.copytree(first, tmp_path / "first")
    assert audit_month(tmp_path, "next", 4) == (True, "Since first")


def test_an_earlier_audit_that_is_damaged_is_never_passed_over_in_silence(first, tmp_path):
    for name in ("whole", "pruned"):
        shutil.copytree(first, tmp_path / name)
    shutil.rmtree(tmp_path / "pruned/scan.zarr")
    [drop] = run_audit(system(4), tmp_path / "new", gates={"no_drop": True}, **QUICK).gates
    assert "could not be compared with pruned" in drop.message
    (tmp_path / "whole/result.json").write_text("{")
    with pytest.raises(InputError, match=r"whole/result\.json is damaged"):
        audit_month(tmp_path, "next", 4)


def test_a_gate_that_cannot_be_judged_fails(first, tmp_path):
    """Short candidate lists do not give the rate in a smaller gallery, and equal scores give no forecast."""
    scores = np.random.default_rng(1).normal(size=(SIZE, 2 * SIZE)) + 3 * np.eye(SIZE, 2 * SIZE)
    [drop] = run_audit(
        lists_dataset(scores, IDS, np.arange(2 * SIZE), 3), tmp_path / "a", previous=first, **QUICK
    ).gates
    assert (drop.passed, drop.value) == (False, None)
    gates = {"least_rate": {"rate": 0, "size": 1e6}, "greatest_fpir": {"fpir": 1, "size": 1e6, "threshold": 0.5}}
    unknown = run_audit(scores_dataset(np.eye(SIZE), IDS, IDS), tmp_path / "b", gates=gates, **QUICK).gates
    assert [(gate.passed, gate.value) for gate in unknown] == [(False, None)] * 2


@pytest.mark.parametrize(
    ("gates", "cause"),
    [
        ({"least_rates": {}}, "Did you mean 'least_rate'"),
        ({"least_rate": {"rate": 0.9, "sise": 10}}, "Did you mean 'size'"),
        ({"least_rate": {"rate": 95, "size": 10}}, "Rates are fractions"),
        ({"least_rate": {"rate": 0.9}}, "missing required field `size`"),
        ({"least_rate": 0.9}, "must be a table with the keys: rate, size, rank"),
        ({"greatest_fpir": {"fpir": 0.1, "size": 10, "threshold": float("nan")}}, "threshold"),
        ({"greatest_fnir": {"fnir": 0.1, "size": 10}}, "either fpir or threshold"),
        ({"greatest_cohort_ratio": 2}, "Pass by=ATTRIBUTE"),
        ({"no_drop": "maybe"}, "no_drop"),
        (False, "must be a table"),
    ],
)
def test_bad_gates_are_refused(tmp_path, gates, cause):
    with pytest.raises(InputError, match=cause):
        run_audit(system(4), tmp_path, gates=gates)


def test_a_previous_audit_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no other finished audit"):
        run_audit(system(4), tmp_path / "out", previous=tmp_path / "typo")
