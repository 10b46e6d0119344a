"""Whatever befalls a run of ``audit``, ``duplicates`` or ``fuse``, the same call gives the undisturbed output.

Each job is given inputs that make it write every kind of file that it has: an imported copy, a transformed one, a
regrouped one, offsets, and so on.
"""

import json
import logging
import re
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

from riskscale import InputError, find_duplicates, fuse, run_audit, train_tbt
from riskscale.runtime.checkpoint import Step
from riskscale.runtime.cluster import HERE
from riskscale.storage.location import Location
from tests.services import PATIENCE

SUBJECTS = 24
WORK = ".riskscale-work"
# The arrays of an output are all written and copied alike, so a run is killed only at those of a few.
LIKE_THE_OTHERS = re.compile(r"/(scan|spares)\.zarr/(?!zarr\.json|testers/)|\.zarr/score/|/input-.*/(subject|enrolled)")


@dataclass
class Case:
    call: Callable  # It takes the output's path, and any further options.
    out: Path
    expected: dict
    refuses_finished: bool  # A fused store does not record its inputs, so a second run cannot know it for its own.

    def run(self, **options):
        try:
            self.call(self.out, **options)
        except InputError as error:
            if not (self.refuses_finished and "already holds a finished store" in str(error)):
                raise

    def check(self, note=""):
        assert contents(self.out) == self.expected, note
        assert not (self.out / WORK).exists(), note


def contents(out):
    """Every file's bytes, apart from the time of finishing."""
    files = {name: (out / name).read_bytes() for name in Location.of(out).files()}
    if "result.json" in files:
        finished = json.loads(files["result.json"])["provenance"]["finished"]
        files["result.json"] = files["result.json"].replace(finished.encode(), b"")
        files["report.html"] = files["report.html"].endswith(b"</html>\n") or files["report.html"][-20:]
        files["metrics.prom"] = re.sub(rb"\nriskscale_finished_timestamp_seconds \S+", b"", files["metrics.prom"])
    return files


def write_inputs(folder):
    rng = np.random.default_rng(0)
    subject = np.tile(np.arange(SUBJECTS), 3)  # Two templates each, far apart, and then a probe.
    enrolled = np.arange(len(subject)) < 2 * SUBJECTS
    for name in ("first", "second"):
        features = rng.normal(size=(SUBJECTS, 6))[subject] + 0.6 * rng.normal(size=(len(subject), 6))
        np.savez(folder / f"{name}.npz", features=features, subject=subject, enrolled=enrolled)
        table = pd.DataFrame(features).add_prefix("f").assign(subject=subject, enrolled=enrolled)
        table.to_csv(folder / f"{name}.csv", index=False)
    np.savez(folder / "changed.npz", features=np.r_[features[:-3], features[-3:] + 1], subject=subject)
    np.save(folder / "cohort.npy", rng.normal(size=(20, 6)))


def job_call(name, folder):
    if name == "audit":
        train_tbt(folder / "second.npz", folder / "model", method="pca-lda")
        options = {"transform": folder / "model", "normalise": folder / "cohort.npy", "target_rates": ()}
        return lambda out, **more: run_audit(folder / "first.npz", out, sizes=20, ranks=1, **options, **more)
    if name == "duplicates":
        return lambda out, **more: find_duplicates(folder / "first.csv", out, sizes=20, **more)
    if name == "duplicates --since":
        find_duplicates(folder / "second.npz", folder / "earlier", sizes=20)
        return lambda out, **more: find_duplicates(folder / "changed.npz", out, since=folder / "earlier", **more)
    return lambda out, **more: fuse([folder / "first.npz", folder / "second.csv"], out, method="z", **more)


@pytest.fixture(scope="module", params=["audit", "duplicates", "duplicates --since", "fuse"])
def undisturbed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    with pytest.MonkeyPatch.context() as patch, dask.config.set({"riskscale.task-comparisons": 36**2 // 2}):
        patch.setattr("riskscale.scan.regroup._MOST_READS", 0)
        call = job_call(request.param, folder)
        call(folder / "out")
        yield call, contents(folder / "out"), request.param == "fuse"


@pytest.fixture
def case(undisturbed, tmp_path):
    call, expected, refuses_finished = undisturbed
    return Case(call, tmp_path / "out", expected, refuses_finished)


def before_each_change(patch, act):
    """Call ``act(location)`` before a file is written, replaced or removed."""

    def watched(change):
        def changed(self, *arguments):
            act(self)
            return change(self, *arguments)

        return changed

    for name in ("write", "create", "copy_to", "remove"):
        patch.setattr(Location, name, watched(getattr(Location, name)))


def states_of_a_run(case, is_wanted):
    """The output's files before each wanted change, which is what a kill at that moment would leave."""
    states = []

    def note(location):
        if location.is_below(Location.of(case.out)) and is_wanted(location):
            files = {name: Location.of(case.out / name).read() for name in Location.of(case.out).files()}
            states.append((location, {name: content for name, content in files.items() if content is not None}))

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, note)
        case.run()
    return states


def restore(out, files):
    shutil.rmtree(out)
    for name, content in files.items():
        Location.of(out / name).write(content)


def stopped_before_publishing(case):
    (_, files), *_ = states_of_a_run(case, lambda location: location.url == f"{case.out}/{WORK}/drafts/lock")
    return files


def test_a_kill_at_any_step_is_mended_by_the_same_call(case, monkeypatch):
    states = states_of_a_run(case, lambda location: not LIKE_THE_OTHERS.search(location.url))
    assert len(states) > 30
    monkeypatch.setattr("riskscale.storage.lock.DEAD_SECONDS", 0)  # A killed run leaves its lock.
    for about_to_change, files in states:
        restore(case.out, files)
        case.run()
        case.check(f"killed before changing {about_to_change}")


def test_a_stopped_job_does_none_of_its_saved_work_again(case, monkeypatch):
    restore(case.out, stopped_before_publishing(case))
    done_again = []
    do = Step.do

    def watched(step, work):
        return do(step, lambda: done_again.append(step) or work())

    monkeypatch.setattr(Step, "do", watched)
    before_each_change(monkeypatch, lambda file: re.search(r"/parts/(update|\d)", file.url) and done_again.append(file))
    case.run()
    assert not done_again
    case.check()


def flipped(content):
    """In Zarr's metadata, a change that leaves sound JSON."""
    if content.startswith(b"{"):
        return re.sub(rb"float(32|64)", b"float16", content).replace(b'"complete": true', b'"complete": 0')
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_each_file_of_a_stopped_job_may_be_damaged(case):
    files = stopped_before_publishing(case)
    assert len(files) > 10
    for name, content in files.items():
        restore(case.out, files | {name: flipped(content)})
        case.run()
        case.check(f"damaged {name}")


@pytest.mark.parametrize("damage", ["cut", "empty", "chunks lost"])
def test_all_the_files_may_be_damaged_at_once(damage, case):
    files = stopped_before_publishing(case)
    if damage == "chunks lost":
        restore(case.out, {name: content for name, content in files.items() if "/c/" not in name})
    else:
        restore(case.out, {name: content[:-1] if damage == "cut" else b"" for name, content in files.items()})
    case.run()
    case.check()


def test_storage_that_damages_a_file_every_time_is_reported(case, monkeypatch):
    write = Location.write
    monkeypatch.setattr(
        Location, "write", lambda self, content: write(self, b"" if self.url.endswith(".step") else content)
    )
    with pytest.raises(OSError, match=r"is damaged again\. Check the storage"):
        case.run()


MOMENTS = {
    "starting": r"/zarr\.json$",
    "saving a step": r"\.step$",
    "scanning": r"/parts/0|/parts/update|/regrouped\.step",
    "about to publish": r"work/drafts/lock$",
    "writing the draft": r"/obsolete$",
}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("moment", MOMENTS)
def test_the_slower_of_two_equal_runs_ends_as_the_faster_does(moment, overwrite, case, monkeypatch):
    """The slower is held while the faster runs to its end or, if the slower has the lock, until it waits for that."""
    is_held = threading.Event()
    may_go_on = threading.Event()
    first_to_come = threading.Lock()

    def hold(location):
        is_in_a_copy = "/input-" in location.url and moment != "starting"
        if re.search(MOMENTS[moment], location.url) and not is_in_a_copy and first_to_come.acquire(blocking=False):
            is_held.set()
            assert may_go_on.wait(PATIENCE)

    def release_if_waiting(message, *_):
        if message.startswith("Waiting for another run"):
            may_go_on.set()

    before_each_change(monkeypatch, hold)
    monkeypatch.setattr(logging.getLogger("riskscale"), "info", release_if_waiting)
    with ThreadPoolExecutor(1) as thread:
        slower = thread.submit(case.run, scheduler=HERE, overwrite=overwrite)
        try:
            assert is_held.wait(PATIENCE)
            case.run(overwrite=overwrite)
        finally:
            may_go_on.set()
        slower.result()
    case.check()


def test_a_run_with_nothing_to_do_spares_a_live_run_and_clears_up_after_a_dead_one(case, monkeypatch):
    monkeypatch.setattr("riskscale.storage.lock.RENEW_SECONDS", 0.05)
    stopped = stopped_before_publishing(case)
    saved_steps = []

    def run_another(location):
        if location.url == f"{case.out}/{WORK}/drafts/lock" and not saved_steps:
            saved_steps.extend(case.out.rglob("*.step"))
            case.run()
            assert saved_steps and all(step.exists() for step in saved_steps)

    with monkeypatch.context() as patch:
        before_each_change(patch, run_another)
        case.run(overwrite=True)
    assert saved_steps
    case.check()

    if not case.refuses_finished:
        for name, content in stopped.items():
            Location.of(case.out / name).write(content)
        monkeypatch.setattr("riskscale.storage.lock.DEAD_SECONDS", 0.1)
        case.run()
        case.check()


def test_a_job_of_another_kind_spares_an_output_that_is_half_published(case, tmp_path, monkeypatch):
    *_, (_, files) = states_of_a_run(case, lambda location: re.search(r"/new/(result|zarr)\.json$", location.url))
    restore(case.out, files)
    monkeypatch.setattr("riskscale.storage.lock.DEAD_SECONDS", 0)
    people = np.eye(4)[[0, 1, 0, 1]], [0, 1, 0, 1]
    with pytest.raises(InputError):
        run_audit(tmp_path / "absent.npz", case.out) if case.refuses_finished else fuse([people, people], case.out)
    case.run()
    case.check()
