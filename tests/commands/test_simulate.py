import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, simulate
from tests.inputs.opening import as_input


def simulated(store, **options):
    simulate(store, **{"subjects": 1100, "probes": 1200, "dim": 8} | options)  # Past one block of random rows.
    return xr.open_zarr(store, consolidated=False, chunks=None).load()


@pytest.mark.parametrize("scores", [False, True])
def test_values_depend_on_the_seed_and_not_on_the_chunks(scores, tmp_path, monkeypatch):
    first = simulated(tmp_path / "a", scores=scores)
    monkeypatch.setattr("riskscale.commands.simulate._TASK_VALUES", 1)  # A task for each chunk.
    xr.testing.assert_identical(first, simulated(tmp_path / "b", scores=scores, chunk_rows=333))
    main = "scores" if scores else "features"
    assert (first[main] != simulated(tmp_path / "c", scores=scores, seed=1)[main]).mean() > 0.99


def test_scores_are_the_cosines_of_the_features(tmp_path):
    samples, scores = simulated(tmp_path / "a"), simulated(tmp_path / "b", scores=True)
    unit = samples.features.values / np.linalg.norm(samples.features.values, axis=1, keepdims=True)
    enrolled = samples.enrolled.values
    np.testing.assert_allclose(scores.scores, unit[~enrolled] @ unit[enrolled].T, atol=1e-6)
    np.testing.assert_array_equal(scores.probe_subject, samples.subject[~enrolled])
    np.testing.assert_array_equal(scores.gallery_subject, samples.subject[enrolled])


def test_a_finished_store_is_replaced_only_when_asked(tmp_path):
    simulated(tmp_path, subjects=5)
    with pytest.raises(InputError, match="overwrite=True"):
        simulated(tmp_path, subjects=5)
    assert "features" not in simulated(tmp_path, subjects=5, scores=True, overwrite=True)


def test_other_files_are_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a riskscale"):
        simulated(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("option", "step", "least"), [("families", 275, 0.2), ("near_copies", 550, 0.4)])
def test_a_share_of_the_subjects_have_look_alikes(option, step, least, tmp_path):
    vectors = simulated(tmp_path / "a", dim=512, noise=0.1, **{option: 0.3}).features.values[:1100]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert np.mean((vectors[:-step] * vectors[step:]).sum(axis=1) > 0.1 + least) == pytest.approx(0.3, abs=0.07)
    with pytest.raises(InputError, match="share from 0 to 1"):
        simulated(tmp_path / "b", **{option: 30})


@pytest.mark.parametrize("option", ["families", "near_copies"])
def test_a_share_that_chooses_nobody_says_so(option, tmp_path, caplog):
    def features(share):
        simulate(tmp_path / str(share), subjects=8, probes=1, dim=2, **{option: share})
        return as_input(tmp_path / str(share)).variables["features"].whole()

    plain = features(0)
    assert not np.array_equal(features(0.9), plain)
    assert not caplog.messages
    np.testing.assert_array_equal(features(0.001), plain)
    [warning] = caplog.messages
    assert warning.startswith(f"--{option.replace('_', '-')} has no effect")
