"""The commands of "Auditing a running system" run as they are written, against PostgreSQL."""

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

PAGE = Path(__file__).parents[1] / "docs" / "running-system.md"
OWNERS, PEOPLE, TWICE = 300, 2000, 40


def fill_tables(server):
    """Some of the pilot's people are enrolled a second time, without a label. Returns each record's person."""
    rng = np.random.default_rng(0)
    faces = rng.normal(size=(PEOPLE, 128))
    person = np.r_[np.arange(PEOPLE), np.arange(TWICE)]

    def capture(who):
        return (faces[who] + 0.8 * rng.normal(size=128)).round(4).tolist()

    labels = [f"P{row}" if row < OWNERS else r"\N" for row in range(len(person))]
    records = "".join(f"{row:05}\t{labels[row]}\t{capture(who)}\n" for row, who in enumerate(person))
    probes = "".join(f"q{who}\tP{who}\t{'north' if who % 2 else 'south'}\t{capture(who)}\n" for who in range(OWNERS))
    psql(server, "-c", "COPY faces FROM STDIN", input=records.encode())
    psql(server, "-c", "COPY probes FROM STDIN; ANALYZE", input=probes.encode())
    return person


def review(folder, file, person):
    """pandas drops the ids' leading zeros, as a spreadsheet does."""
    pairs = pd.read_csv(Path(folder, "duplicates.csv"))[:100]
    first = pairs.id_a.str[1:].astype(int) if folder.startswith("audits") else person[pairs.id_a]
    pairs.assign(verdict=np.where(first == person[pairs.id_b], "Yes", "no")).to_csv(file, index=False, sep=";")


@pytest.mark.system
def test_a_month(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    printed = []
    with postgres() as server:
        for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
            if language == "sql":
                psql(server, "-c", code)
                person = fill_tables(server)
            elif language == "toml":
                Path("job.toml").write_text(code, "utf-8")
            elif "pilot-verdicts.csv" in code:
                review("audits/may", "pilot-verdicts.csv", person)
                review("galleries/may", "gallery-verdicts.csv", person)
            for name, *arguments in map(shlex.split, code.splitlines() if language == "sh" else []):
                if name == "psql":
                    psql(server, *arguments)
                else:
                    assert (name, main(arguments)) == ("riskscale", 0)
                    printed.append(capsys.readouterr().out)

    assert re.match(r"CHECK THE INPUT: About \d+ .* people seem to be among the distractors", printed[0])
    assert "Whose misses they are" in printed[0]
    assert not any("CHECK" in text for text in printed[1:])
    june = read_result("audits/june")
    assert (june.overlap.left_out_by_label, june.overlap.left_out_by_verdict) == (OWNERS, TWICE)
    assert june.counts.gallery_size == PEOPLE
    assert [gate.conclusive for gate in june.gates] == [True, True]
    lists = pd.read_csv("lists.csv").query(f"gallery < {PEOPLE}").sort_values("distance").groupby("probe").head(1)
    assert june.returned.rank1 == pytest.approx(np.mean(lists.probe.str[1:].astype(int) == lists.gallery))
    for folder in ("audits/june", "galleries/june"):
        assert (read_result(folder).review.confirmed, read_result(folder).review.cleared) == (TWICE, 100 - TWICE)
    assert Path("audits/history.png").exists()
