"""A lazy Dataset is computed once, by the workers, and has the same fingerprint as one in memory."""

import os
from pathlib import Path
from uuid import uuid4

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, run_audit
from riskscale.inputs.door import Door
from riskscale.storage.location import Location
from tests.inputs.opening import as_input

FINGERPRINT = "1dbfbb07ac72bbb257ac3f0ded83101e88bc06e802e58a19c35c5db68ca55685"


def in_memory():
    variables = {
        "features": (("feature", "sample"), (np.arange(240).reshape(6, 40) * 7 % 31).astype(">f4")),
        "subject": ("sample", np.array([f"s{n // 2}" for n in range(40)], object)),
        "session": ((), 3),
    }
    return xr.Dataset(variables, attrs={"matcher": "v1"})


def counting(dataset, log):
    """The same Dataset in four blocks. Each read of a block leaves a file named after the variable and the process."""

    def read(block, name):
        Path(log, f"{name}-{os.getpid()}-{uuid4().hex}").touch()
        return block

    log.mkdir()
    lazy = dataset.chunk(sample=10)
    for name in ("features", "subject"):
        lazy[name].data = da.map_blocks(read, lazy[name].data, name, meta=lazy[name].data._meta)
    return lazy


def reads(log):
    return [len(list(log.glob(f"{name}-*"))) for name in ("features", "subject")]


@pytest.mark.system
def test_an_audit_reads_each_block_once_on_a_worker(tmp_path):
    result = run_audit(counting(in_memory(), log := tmp_path / "log"), tmp_path / "out", workers=1)
    assert reads(log) == [4, 4]
    assert not list(log.glob(f"*-{os.getpid()}-*"))
    assert result.provenance.fingerprint == FINGERPRINT
    assert not list((tmp_path / "out").rglob("input-*"))


def test_the_fingerprint_is_the_recorded_one_in_memory():
    assert as_input(in_memory()).fingerprint == FINGERPRINT


def test_a_file_opened_without_dask_is_copied_too(tmp_path, monkeypatch):
    monkeypatch.setattr("riskscale.storage.arrays.CHUNK_BYTES", 48)
    in_memory().to_zarr(tmp_path / "in", consolidated=False, zarr_format=2)
    lazy = xr.open_zarr(tmp_path / "in", consolidated=False, chunks=None)
    with Door(Location.of(tmp_path / "scratch")) as door:
        data = door.open(lazy)
        assert data.shared_files and data.fingerprint == as_input(lazy).fingerprint
        np.testing.assert_array_equal(data.variables["features"].whole(), in_memory().features.T)


def test_the_large_variable_can_be_left_unread(tmp_path):
    lazy = counting(in_memory(), log := tmp_path / "log")
    with Door(Location.of(tmp_path), read_large=False) as door:
        data = door.open(lazy)
        for _ in range(2):
            assert len(data.variables["subject"].whole()) == 40
    assert reads(log) == [0, 4]
    assert lazy.subject.chunks, "the caller's Dataset stays lazy"


def test_a_malformed_dataset_is_refused_unread(tmp_path):
    with pytest.raises(InputError, match="lacks the variable 'subject'"):
        run_audit(counting(in_memory(), log := tmp_path / "log").drop_vars("subject"), tmp_path / "out")
    assert reads(log) == [0, 0]
