import csv
import json
import os
import subprocess
import sys
from ipaddress import ip_address

import numpy as np
import psutil
import pytest
import xarray as xr
import zarr

from riskscale.cli import main
from riskscale.cli.parser import parse
from riskscale.runtime.cluster import connect
from riskscale.text.wording import percent

IDS = ["=1+1", "+a", "-a", "@a", "\ta", "'a", "-5", "007", 'a,"b"\nc', "Zoë"]
SCORES = np.random.default_rng(0).normal(size=(10, 10)) + 2 * np.eye(10)
SCORES[9, 9] = np.nan  # A failed probe, which draws a warning.
GOOD = {"scores": SCORES, "probe_subject": IDS, "gallery_subject": IDS, "higher_is_better": True}


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    np.savez(folder / "input.npz", **GOOD)
    assert main(["audit", str(folder / "input.npz"), "--out", str(folder)]) == 0
    (folder / "input.npz").unlink()
    return folder


def assert_refused(outcome, cause):
    status, out, err = outcome
    assert (status, out) == (2, "")
    [message] = err.splitlines()
    assert message.startswith("riskscale: error: ")
    assert cause in message


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"scores": None}, [], "scores"),
        ({"gallery_subject": None}, [], "lacks the variable 'gallery_subject'"),
        ({"probe_subject": IDS[1:]}, [], "'probe_subject' has length 9"),
        ({"higher_is_better": None}, [], "--lower-is-better"),
        ({"probe_subject": range(10)}, [], "No probe has a mate"),
        ({"gallery_subject": ["007"] * 10}, [], "at least 2"),
        ({}, ["--sizes", "1"], "--sizes"),
        ({}, ["--sizes", "nan"], "--sizes"),
        ({}, ["--ranks", "0"], "--ranks"),
        ({}, ["--workers", "0"], "--workers"),
        ({}, ["--out", "input.npz"], "is a file"),
        ({}, ["--out", "input.npz/audit"], "is a file"),
    ],
)
def test_bad_input_gets_one_message(change, flags, cause, run, tmp_path):
    np.savez("input.npz", **{name: values for name, values in (GOOD | change).items() if values is not None})
    out = [] if "--out" in flags else ["--out", "out"]
    assert_refused(run("audit", "input.npz", *out, *flags), cause)
    assert not (tmp_path / "out").exists()


def test_a_bad_store_gets_one_message(run, tmp_path):
    audit, chunk = ("audit", "store", "--out", "out"), tmp_path / "store/features/c/0/0"
    assert_refused(run(*audit), "no Zarr store")
    mark = {"role": "input", "format_version": 1, "complete": False, "variables": []}
    zarr.open_group("store", mode="w", attributes={"riskscale": mark})
    assert_refused(run(*audit), "unfinished")
    assert run("simulate", "store", "--subjects", "1e1", "--probes", 5, "--dim", 4)[0] == 0
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert_refused(run(*audit), f"{chunk} is corrupt")
    chunk.unlink()
    assert_refused(run(*audit), f"{chunk} is missing")
    assert_refused(run("predict", "out"), "no finished audit")


def test_thousands_separators_are_not_read_as_a_list(run, audited):
    status, _, err = run("predict", audited, "--sizes", "10,000")
    assert status == 2
    assert "commas separate" in err


def test_results_go_to_stdout_and_warnings_to_stderr(run, tmp_path):
    np.savez("input.npz", **GOOD)
    audit = ("audit", "input.npz", "--out", "out")
    status, out, err = run(*audit)
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert status == 0
    assert f"{result['measured']['cmc'][0]['rate']:.0%} (" in out
    assert "failed-probes" in err
    assert "failed-probes" not in out
    assert json.loads(run(*audit, "--json")[1]) == result
    assert_refused(run(*audit, "--lower-is-better"), "--overwrite")
    status, out, _ = run(*audit, "--lower-is-better", "--thresholds", "-0.5,1", "--overwrite", "--json")
    assert status == 0
    settings = json.loads(out)["provenance"]["settings"]
    assert (settings["higher_is_better"], settings["thresholds"]) == (False, [-0.5, 1])


def test_predict_agrees_with_the_audit_without_its_input(run, audited):
    def rates(text, size):
        return {(p["model"], p["rank"]): p["rate"] for p in json.loads(text)["predictions"] if p["size"] == size}

    status, out, _ = run("predict", audited, "--sizes", "5,1e3", "--ranks", "1,10", "--json")
    assert status == 0
    assert rates(out, 1000) == pytest.approx(rates((audited / "result.json").read_text(), 1000))
    assert 0 < rates(out, 5)["exact", 1] <= 0.9


def test_owners_csv_keeps_ids_as_text(audited):
    with (audited / "owners.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[:7] == ["owner", "probes", "failed_probes", "testers", "mean_count", "risk", "rank1_rate"]
    shown = [f"'{name}" for name in IDS[:6]] + IDS[6:]
    risk = {row[0]: row[5] for row in rows}
    assert sorted(risk) == sorted(shown)
    assert risk["Zoë"] == ""
    expected = (SCORES.diagonal()[:, None] < SCORES).sum(axis=1) / 9
    assert [float(risk[name]) for name in shown[:9]] == pytest.approx(expected[:9])


def test_the_scan_opens_in_xarray(audited):
    scan = xr.open_zarr(audited / "scan.zarr", consolidated=False, chunks=None).load()
    assert scan.probe_subject.values.tolist() == IDS
    np.testing.assert_array_equal(scan.mated_score, SCORES.diagonal())


@pytest.mark.parametrize(("rate", "text"), [(None, "-"), (0.5, "50.00%"), (1, "100.00%"), (0.99999, "99.999%")])
def test_a_miss_is_never_rounded_away(rate, text):
    assert percent(rate) == text


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "riskscale", "audit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--overwrite" in done.stdout
    assert "riskscale.cli" in imported
    assert not imported & {"numpy", "dask", "zarr"}


def test_local_clusters_listen_on_loopback_only():
    with connect(workers=1) as client:  # The session's threaded cluster is up as well, in this process.
        for pid in (os.getpid(), *client.run(os.getpid).values()):
            hosts = [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]
            assert hosts
            assert all(ip_address(host).is_loopback for host in hosts), hosts


def test_a_locale_without_the_tables_letters_is_no_crash(tmp_path):
    np.savez(tmp_path / "in.npz", **GOOD)
    command = sys.executable, "-m", "riskscale", "audit", tmp_path / "in.npz", "--out", tmp_path / "Zoë"
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert rb"Zo\xeb" in done.stdout


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--by", "sex", "--by=age"], "--by is given 2 times, and only the last has any effect. To give several"),
        (["--probes", "a", "--probes", "b"], "--probes is given 2 times, and only the last has any effect.\n"),
        (["--distractors", "a", "--distractors", "b", "--json", "--json"], ""),
    ],
)
def test_a_flag_that_replaces_its_own_value_says_so(flags, told, capsys):
    parse(["audit", "input.npz", "--out", "out", *flags])
    warning = capsys.readouterr().err
    assert told in warning and bool(warning) == bool(told)
