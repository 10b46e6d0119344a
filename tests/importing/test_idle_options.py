"""An option that has no effect says so, and one that has an effect does not."""

import dask
import numpy as np
import pandas as pd
import pytest

from riskscale import import_data, simulate, verify
from riskscale.cli import main
from riskscale.inputs.door import Door
from riskscale.storage.location import Location
from tests.importing import samples as s

MATRIX = {"scores": s.SCORES, "probe_subject": s.PROBE_SUBJECT, "gallery_subject": s.GALLERY_SUBJECT}
SAMPLES = [f"i{n}" for n in range(30)]


def npz(**arrays):
    np.savez("a.npz", **arrays)
    return "a.npz"


def embeddings():
    return s.csv("a.csv", s.embeddings([f"emb_{n}" for n in range(6)]))


def subjects_by_sample():
    return s.csv("who.csv", pd.DataFrame({"id": SAMPLES, "subject": s.SUBJECT}))


# The source, the options that matter, and the one that does not.
IDLE = {
    "--workers": lambda: (embeddings(), {}, {"workers": 2}),
    "--scheduler": lambda: (npz(**MATRIX), {}, {"scheduler": "threads"}),
    "--unlabelled": lambda: (embeddings(), {}, {"unlabelled": True}),
    "--labels": lambda: (npz(**MATRIX), {}, {"labels": s.labels("ids.txt", s.PROBE)}),
    "--columns subject, matrix": lambda: (npz(**MATRIX, who=s.PROBE), {}, {"columns": {"subject": "who"}}),
    "--columns subject, embeddings": lambda: (
        npz(features=s.FEATURES, sample_id=SAMPLES, who=SAMPLES),
        {"subjects": subjects_by_sample()},
        {"columns": {"subject": "who"}},
    ),
    "--encoding": lambda: (npz(fea=s.FEATURES, who=s.SUBJECT), {"labels": "who"}, {"encoding": "cp1252"}),
    "'typo*' in --columns features": lambda: (embeddings(), {}, {"columns": {"features": "emb_*|typo*"}}),
}


@pytest.mark.parametrize("case", IDLE)
def test_an_idle_option_of_import_is_named(case, load, caplog):
    source, needed, idle = IDLE[case]()
    without = load(source, **needed)
    assert not caplog.messages
    found = load(source, **needed, **idle)
    [warning] = caplog.messages
    assert warning.startswith(f"{case.partition(',')[0]} has no effect")
    for name in {"scores", "features", "subject", "probe_subject"} & without.keys():
        np.testing.assert_array_equal(found[name], without[name])


def test_options_that_have_an_effect_give_no_warning(load, caplog):
    labels = s.text("ids.txt", "\n".join(s.SUBJECT).encode("cp1252"))
    assert load(npz(fea=s.FEATURES), labels=labels, encoding="cp1252")["subject"].tolist() == s.SUBJECT
    import_data(npz(fea=s.FEATURES), "distractors", unlabelled=True)
    with dask.config.set({"riskscale.wait": 60}):
        load(s.csv("list.csv", s.pairs()))
        assert not caplog.messages
        load(embeddings())
    [warning] = caplog.messages
    assert warning.startswith("--wait has no effect")


def test_an_import_within_another_job_does_not_warn_of_that_jobs_options(caplog):
    with Door(Location.of("scratch"), workers=2) as door:
        data = door.open(embeddings(), unlabelled=True)
        assert data.sizes["sample"] == 30
    assert not caplog.messages


def test_a_downloaded_list_is_not_sent_to_the_scheduler(served, capsys):
    s.csv("list.csv", s.pairs())
    assert main(["import", f"{served}/list.csv", "store", "--scheduler-file", "never-written.json"]) == 0
    assert "warning: --scheduler has no effect" in capsys.readouterr().err


def test_what_a_side_file_displaces_or_cannot_supply_is_named():
    everything = np.ones(s.SCORES.shape, bool)
    source = npz(**MATRIX, compared=everything, other=everything)
    assert "Left out the array 'compared'" in str(import_data(source, "masked", mask="other"))
    assert "'compared'" not in str(import_data(source, "own", mask="compared"))

    source = npz(gallery_f=s.FEATURES[:10], query_f=s.FEATURES[10:])
    gallery = s.csv("gallery.csv", pd.DataFrame({"subject": s.SUBJECT[:10]}))
    probes = s.csv("probes.csv", pd.DataFrame({"subject": s.SUBJECT[10:], "age": 30}))
    assert "Left out the columns 'age'" in str(import_data(source, "s", gallery_labels=gallery, probe_labels=probes))


def test_missing_chunks_can_be_allowed_only_in_another_programs_store(scores, write_zarr, caplog):
    def open_allowing(source):
        with Door(Location.of("scratch"), allow_missing_chunks=True) as door:
            door.open(source)

    open_allowing(foreign := write_zarr(scores))
    verify(foreign, allow_missing_chunks=True)
    assert not caplog.messages

    simulate("ours", subjects=3, probes=3, dim=2)
    for source in ("ours", npz(**MATRIX), embeddings()):
        open_allowing(source)
    verify("ours", allow_missing_chunks=True)
    assert len(caplog.messages) == 4
    assert all(message.startswith("--allow-missing-chunks has no effect") for message in caplog.messages)
