"""Run commands as an operator does, and see what they leave."""

import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from riskscale import read_result
from riskscale.commands.folder import AuditFolder
from riskscale.storage.location import Location
from tests.services import PATIENCE, Process

TASK_COMPARISONS = 1_000_000
QUESTIONS = ["--sizes", "1000", "--ranks", "1", "--thresholds", "0.9"]
PROGRESS = r"Resuming|Waiting|.* a second, |.* vectors of .*, compared by|Read .* parts|The features are"
COUNTS = ("mated_score", "testers", "above", "tied", "accepted", "best_score", "best_tester", "fold_above")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def error(self, status):
        """The one line that says what went wrong."""
        lines = [line for line in self.err.splitlines() if not re.match(PROGRESS, line)]
        assert (self.status, len(lines)) == (status, 1), self.err
        assert lines[0].startswith("riskscale: ")
        return lines[0]

    def done(self):
        assert self.status == 0, self.err
        assert "Traceback" not in self.err
        return self


class Command(Process):
    """riskscale in a process of its own. Both of its streams go to ``log``."""

    def __init__(self, arguments, log, environment, before=()):
        settings = {"DASK_RISKSCALE__TASK_COMPARISONS": str(TASK_COMPARISONS), **environment}
        super().__init__([*before, sys.executable, "-m", "riskscale", *arguments], log, settings)

    def outcome(self):
        return Outcome(self.wait(PATIENCE), "", self.log.read_text("utf-8"))


class Hold:
    """Steers ``hold.py`` in the processes that have ``environment``."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        preload = json.dumps([str(Path(__file__).with_name("hold.py"))])
        self.environment = {"HOLD_FOLDER": str(folder), "DASK_DISTRIBUTED__WORKER__PRELOAD": preload}

    def at(self, pattern, files=0):
        """Pause each write to a matching path whose folder already has this many files."""
        self.release()
        Location.of(self.folder / "rule").write(json.dumps([pattern, files]).encode())

    def mid_scan(self):
        self.at(r"/parts/", 5)

    def holds(self, *processes):
        return all((self.folder / f"held-{process.pid}").exists() for process in processes)

    def release(self):
        (self.folder / "rule").unlink(missing_ok=True)
        for file in self.folder.glob("held-*"):
            file.unlink()


def parts(out):
    """The stamp of each finished part of a scan."""
    files = (Location.of(out) / ".riskscale-work").files()
    return {name: stamp for name, stamp in files.items() if "/parts/" in name and not name.endswith(".partial")}


def assert_same_audit(out, expected):
    """And nothing else is left in ``out``."""
    found, wanted = (AuditFolder(Location.of(each)).summary() for each in (out, expected))
    for name in COUNTS:
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name), name)
    found, wanted = read_result(out), read_result(expected)
    assert (found.counts, found.measured.cmc) == (wanted.counts, wanted.measured.cmc)
    assert 0 < found.measured.cmc[0].rate < 1
    assert (Location.of(out) / "owners.csv").read() == (Location.of(expected) / "owners.csv").read()
    out = Location.of(out)
    names = {name.split("/")[0] for name in [*out.files(), *out.folders()]}
    assert names == {"metrics.prom", "owners.csv", "report.html", "result.json", "scan.zarr"}
