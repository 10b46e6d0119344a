"""The recipes run as they are written, and give what a brute force gives."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from riskscale import read_result
from riskscale.cli import main
from tests.indexes import psql
from tests.services import postgres

RECIPES = Path(__file__).parents[1] / "docs" / "recipes.md"


def code_of(heading, language):
    [section] = [part for part in RECIPES.read_text("utf-8").split("\n## ") if heading in part.splitlines()[0]]
    [code] = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    return code


def faces(people, width, noise):
    """Three samples of each person, one person after another in each round."""
    rng = np.random.default_rng(0)
    return np.tile(rng.normal(size=(people, width)), (3, 1)) + noise * rng.normal(size=(3 * people, width))


@pytest.mark.system
def test_an_export_from_postgresql(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    vectors = faces(40, 128, noise=1.8)
    vectors[119] = vectors[118] + 0.01
    cells = [str(vector.tolist()) for vector in vectors]
    cells[50] = "\\N"
    people = [f"person {row % 40}" for row in range(115)] + ["\\N"] * 5
    rows = "".join(f"{row}\t{people[row]}\t{cells[row]}\n" for row in reversed(range(120)))
    with postgres() as settings:
        psql(settings, "-c", code_of("PostgreSQL", "sql"))
        psql(settings, "-c", "COPY faces FROM STDIN", input=rows.encode())
        for name, *arguments in map(shlex.split, code_of("PostgreSQL", "sh").splitlines()):
            if name == "psql":
                psql(settings, *arguments)
            else:
                assert (name, main(arguments)) == ("riskscale", 0)

    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    probes = np.arange(40, 115)
    is_hit = ((units[probes] @ units[:40].T).argmax(axis=1) == probes % 40) & (probes != 50)
    assert 0.5 < is_hit.mean() < 0.95
    assert read_result("audit").rate(40) == pytest.approx(is_hit.mean())
    assert re.search(r"\b5 samples", capsys.readouterr().err)
    first_pair = pd.read_csv("duplicates/duplicates.csv").iloc[0]
    assert {first_pair["id_a"], first_pair["id_b"]} == {118, 119}


def test_a_matcher_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gallery, probes = np.split(faces(40, 16, noise=0.8), [40])
    names = {"probes": probes, "gallery": gallery, "probe_subjects": np.arange(80) % 40}
    names["gallery_subjects"] = np.arange(40)
    exec(code_of("Dask", "python").replace("chunks=(1000,", "chunks=(30,"), names)
    nearest = np.abs(probes[:, None] - gallery).sum(axis=2).argmin(axis=1)
    assert names["scores"].numblocks == (3, 2)
    assert names["result"].rate(40) == pytest.approx(np.mean(nearest == np.arange(80) % 40))
