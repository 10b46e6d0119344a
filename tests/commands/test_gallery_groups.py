"""The enrolled subjects' groups: damage is an error, and a table that is left out is told."""

import numpy as np
import pytest
import zarr

from riskscale import InputError, run_audit
from riskscale.scan import gallery
from tests.inputs.test_joined import QUICK
from tests.oracles import features_dataset, scores_dataset

RNG = np.random.default_rng(0)
SCORES = RNG.random((20, 240)) + np.eye(20, 240) / 2


def matrix(**attributes):
    return scores_dataset(SCORES, np.arange(20), np.arange(240), sex=("probe", np.arange(20) % 2), **attributes)


def test_a_lost_chunk_of_the_gallerys_attribute_is_an_error(tmp_path):
    store, encoding = tmp_path / "in.zarr", {"gallery_sex": {"chunks": (60,)}}
    dataset = matrix(gallery_sex=("gallery", np.arange(240) % 2))
    dataset.to_zarr(store, encoding=encoding, consolidated=False, write_empty_chunks=True)
    (store / "gallery_sex/c/1").unlink()
    with pytest.raises(InputError, match="gallery_sex/c/1"):
        run_audit(store, tmp_path / "out", by="sex", **QUICK)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({}, "not an attribute of the templates (gallery_sex)"),
        ({"gallery_sex": ("gallery", np.arange(240))}, "over 200"),
    ],
)
def test_a_table_that_is_left_out_is_told(tmp_path, attributes, reason):
    result = run_audit(matrix(**attributes), tmp_path, by="sex", **QUICK)
    [message] = [notice.message for notice in result.warnings if notice.code == "no-gallery-groups"]
    assert reason in message
    assert not result.cohorts[0].false_candidates


def test_probes_that_lack_the_attribute_are_refused(tmp_path):
    subject = np.arange(20)
    np.savez(tmp_path / "probes.npz", features=SCORES, subject=subject)
    enrolled = features_dataset(SCORES, subject, sex=("sample", subject % 2))
    with pytest.raises(InputError, match=r"not an attribute of the probes in .*probes\.npz"):
        run_audit(enrolled, tmp_path / "out", probes=tmp_path / "probes.npz", by="sex")


def test_every_piece_counts_when_only_one_has_a_missing_value(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "PIECE_ROWS", 100)
    store = tmp_path / "in.zarr"
    matrix().to_zarr(store, consolidated=False, write_empty_chunks=True)
    sex = np.where(np.arange(240) < 24, -1, 1 + np.arange(240) % 2)
    zarr.open_group(store).create_array("gallery_sex", data=sex, attributes={"missing_value": -1})
    [cohorts] = run_audit(store, tmp_path / "out", by="sex", **QUICK).cohorts
    shares = {cell.candidate_group: cell.gallery_share for cell in cohorts.false_candidates}
    assert sorted(shares.values()) == [0.1, 0.45, 0.45]
