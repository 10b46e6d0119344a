import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from riskscale import history, read_result
from riskscale.cli import main
from riskscale.cli.parser import parse

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def options(command, job=None):
    if job is not None:
        Path("job.toml").write_text(job, "utf-8")
        command += " --config job.toml"
    return parse(command.split())[1]


def test_the_examples_run_as_their_first_lines_say():
    Path("jobs").symlink_to(JOBS)
    for job in sorted(JOBS.glob("*.toml")):
        _, program, *arguments = shlex.split(job.read_text("utf-8").splitlines()[0])
        assert (program, f"jobs/{job.name}" in arguments) == ("riskscale", True)
        assert main(arguments) == 0, job.name
    monthly = read_result("riskscale-demo/audits/2027-01")
    assert {v.gate for v in monthly.gates} == {
        "least_rate",
        "greatest_fpir",
        "greatest_fnir",
        "greatest_cohort_ratio",
        "no_drop",
    }
    assert "Since baseline" in monthly.gates[-1].message
    assert len(history("riskscale-demo/audits").audits) == 2
    assert Path("riskscale-demo/model.zarr/zarr.json").is_file()


@pytest.mark.parametrize(
    ("command", "flags", "job"),
    [
        ("demo", "--out d --workers 2", 'out = "d"\nworkers = 2'),
        ("simulate --probes 5", "s --subjects 1e3 --dim 8 --scores", 'store="s"\nsubjects=1e3\ndim=8\nscores=true'),
        ("import", "a b --columns score=s --resize 4x5", 'source="a"\nstore="b"\ncolumns={score="s"}\nresize=[4, 5]'),
        ("import a b", "--no-all-against-all --lower-is-better", "all-against-all=false\nlower_is_better=true"),
        ("audit", "i --out o --by a,b --thresholds -0.5", 'input="i"\nout="o"\nby=["a", "b"]\nthresholds=-0.5'),
        ("audit i --out o", "--lower-is-better --sizes 10,1e6", 'Higher-Is-Better=false\nsizes="10, 1e6"'),
        ("predict", "d --target-fpirs 1e-5 --json", 'folder="d"\ntarget_fpirs=[1e-5]\njson=true'),
        ("report", "d --redact", 'folder="d"\nredact=true'),
        ("compare", "a b --figure f", 'old="a"\nnew="b"\nfigure="f"'),
        ("history", "d --size 100", 'folder="d"\nsize=100'),
        ("tbt train", "i --out m --pca 9 --no-equalise", 'input="i"\nout="m"\npca=9\nequalise=false'),
        ("tbt apply", "m i s", 'model="m"\ninput="i"\nstore="s"'),
        ("tbt evaluate", "i --out o --train-per-subject 2", 'input="i"\nout="o"\ntrain_per_subject=2'),
    ],
)
def test_a_file_says_what_flags_say(command, flags, job):
    assert options(command, job) == options(f"{command} {flags}")


def test_flags_override_the_file():
    job = 'input="a"\nout="b"\nsizes=[10]\nranks=[2]\nredact=true\nworkers=2\nlower_is_better=true\ntarget_rates=[]'
    flags = "audit c --sizes 20 --no-redact --scheduler there --higher-is-better"
    assert options(flags, job) == options(f"{flags} --out b --ranks 2") | {"target_rates": []}
    assert options("demo --out here", 'out = "there"')["out"] == "here"


def test_paths_are_relative_to_the_working_directory(capfd):
    Path("elsewhere").mkdir()
    Path("elsewhere/job.toml").write_text('store="s.zarr"\nsubjects=9\nprobes=4\ndim=8', "utf-8")
    assert main(["simulate", "--config", "elsewhere/job.toml", "--dim", "3"]) == 0
    assert xr.open_zarr("s.zarr", consolidated=False).features.shape == (13, 3)


def test_a_gate_in_a_file_sets_the_exit_status(capfd):
    np.savez("in.npz", scores=np.eye(9), probe_subject=range(9), gallery_subject=range(9), higher_is_better=True)
    Path("job.toml").write_text('input="in.npz"\nout="o"\n[[gates.least_rate]]\nrate=0.99\nsize=9e0', "utf-8")
    assert main(["audit", "--config", "job.toml", "--json"]) == 3
    [gate] = json.loads(capfd.readouterr().out)["gates"]
    assert (gate["passed"], gate["value"]) == (False, pytest.approx(0.7, abs=0.05))  # Nine hits prove little.


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("sises = [10]", "'sises' in job.toml is unknown. Did you mean 'sizes'?"),
        ("[gate]", "Did you mean 'gates'?"),
        ("sizes = ['many']", "'many' is not a number"),
        ("sizes = true", "cannot be true or false"),
        ("redact = 'yes'", "must be true or false"),
        ("metric = 3", "must be text"),
        ("workers = 1.5", "--workers must be a whole number"),
        ("workers = []", "'workers' in job.toml is not valid"),
        ("by = { a = 1 }", "'by' in job.toml is not valid"),
        ("higher_is_better = true\nlower_is_better = true", "sets higher_is_better twice"),
        ("sizes = [10", "not valid TOML"),
        ("metric = 'caf\xe9'", "not valid TOML in UTF-8"),
        (None, "no job file at job.toml"),
    ],
)
def test_a_bad_file_is_refused(capfd, job, cause):
    if job:
        Path("job.toml").write_text(job, "latin-1")
    assert main(["audit", "in.npz", "--out", "o", "--config", "job.toml"]) == 2
    assert cause in capfd.readouterr().err


def test_what_neither_gives_is_asked_for(capfd):
    with pytest.raises(SystemExit, match="2"):
        options("audit", "sizes = [10]")
    assert "required: INPUT, --out" in capfd.readouterr().err
