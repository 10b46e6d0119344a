"""Hamming distances agree with a brute force, with masks too, and their ties are not scored again."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from riskscale import run_audit
from riskscale.inputs.bits import Form, Packing
from riskscale.inputs.schema import InMemory
from riskscale.scan import binning, index
from riskscale.scan.kernels import instructions, marks, overlap, tiles
from riskscale.scan.kernels.vectors import HAMMING
from riskscale.scan.sources import binary
from tests.oracles import BruteForce, features_dataset, hamming_matrix
from tests.scan.test_counts import assert_agrees, scanned
from tests.scan.test_normalise import QUICK

DIMS = "sample", "feature"
TESTERS, PROBES = 600, 30


@pytest.fixture(autouse=True)
def rescored(monkeypatch):
    """Shrinks the scan, so that a small input has several tiles, and few of its pairs are scored again."""
    counts, record = [], tiles.record
    monkeypatch.setattr(binning, "SAMPLED_PAIRS", 300)
    monkeypatch.setattr(index, "PANEL_PROBES", 10)
    monkeypatch.setattr(binary, "_TILE_TEMPLATES", 256)
    monkeypatch.setattr(marks, "BATCH_PAIRS", 200)
    monkeypatch.setattr(tiles, "record", lambda rows, *others: counts.append(len(rows)) or record(rows, *others))
    return counts


def population(rng, bits, extra_templates=0):
    """Codes of 0 and 1 whose mates are often not first, their masks, their subjects, and which are enrolled."""
    gallery = rng.permutation(np.r_[np.arange(TESTERS), rng.integers(0, TESTERS, extra_templates)])
    subject = np.r_[gallery, rng.integers(0, TESTERS + 50, PROBES)]
    flips = rng.random((len(subject), bits)) < 0.3
    codes = (rng.random((TESTERS + 50, bits)) < 0.5)[subject] ^ flips
    masks = rng.random(codes.shape) < rng.choice([0, 0.05, 0.8, 1], (len(subject), 1), p=[0.02, 0.18, 0.6, 0.2])
    return codes, masks, subject, np.arange(len(subject)) < len(gallery)


def truth_of(codes, masks, subject, enrolled):
    both_masks = () if masks is None else (masks[~enrolled], masks[enrolled])
    scores = hamming_matrix(codes[~enrolled], codes[enrolled], *both_masks)
    return BruteForce.of(scores, subject[~enrolled], subject[enrolled])


@pytest.mark.parametrize("with_tables", [True, False])
@pytest.mark.parametrize("with_masks", [False, True])
@pytest.mark.parametrize("bits", [1, 13, 248, 256, 2051])
def test_each_way_of_counting_gives_every_score(monkeypatch, bits, with_masks, with_tables):
    """Codes with every bit set fill the lanes in which bits are summed."""
    if not with_tables:
        tables = overlap.lookup_tables()
        monkeypatch.setattr(overlap, "lookup_tables", lambda: tables[:0])
    rng = np.random.default_rng(bits)
    codes, masks = rng.random((2, 77, bits)) < np.resize([0.5, 1, 0, 0.9], (77, 1))
    masks = masks | np.roll(masks, 1, axis=0) if with_masks else None
    held = InMemory(codes.shape, codes.dtype, lambda: codes)
    held_masks = InMemory(codes.shape, codes.dtype, lambda: masks) if with_masks else None
    packing = Packing("codes", Form.BITS, Form.BITS if with_masks else None)
    source = binary.BinaryCodes(held, (held, held_masks), HAMMING, packing=packing, masks=held_masks)
    vectors = source.vectors(held, np.arange(77))
    [tile] = source.arrays_between(vectors[:7], vectors)
    expected = hamming_matrix(codes[:7], codes, *((masks[:7], masks) if with_masks else ()))
    np.testing.assert_array_equal(tile.exact(*np.indices((7, 77)).reshape(2, -1)), expected.ravel())
    np.testing.assert_allclose(tile.screen, expected, rtol=0, atol=tile.error.min())


@pytest.mark.parametrize(
    ("features", "looks_up"), [("+avx2", True), ("+avx2,+avx512bitalg", False), ("+neon", False), ("-avx2", False)]
)
def test_tables_are_for_processors_that_cannot_count_bits_in_lanes(monkeypatch, features, looks_up):
    monkeypatch.setattr(instructions.config, "CPU_FEATURES", features)
    assert bool(len(overlap.lookup_tables())) == looks_up


@pytest.mark.parametrize("with_masks", [False, True])
@settings(max_examples=4)
@given(st.integers(0, 2**32), st.sampled_from([5, 24, 100, 260]), st.sampled_from([0, 40, 900]), st.booleans())
def test_counts_equal_a_brute_force(with_masks, seed, bits, extra_templates, is_packed):
    rng = np.random.default_rng(seed)
    codes, masks, subject, enrolled = population(rng, bits, extra_templates)
    saved = np.packbits(codes, axis=1) if is_packed else codes.astype("f4")
    if not is_packed:
        codes = saved
        codes[rng.integers(0, len(codes), 20), 0] = np.nan
    dataset = features_dataset(saved, subject, enrolled=("sample", enrolled))
    if with_masks:
        dataset["mask"] = DIMS, np.packbits(masks, axis=1) if is_packed else masks
    truth = truth_of(codes, masks if with_masks else None, subject, enrolled)
    threshold = np.nanquantile(truth.others, 0.7, method="lower") + rng.choice([0, 1e-9])
    summary = scanned(dataset, (128, saved.shape[1]), rng.choice([0, 12_000]).item(), "hamming", [-threshold])
    assert_agrees(summary, truth, threshold)


def test_ties_with_a_mate_or_a_threshold_are_counted_without_being_scored_again(rescored):
    """Every mate is in the middle of the non-matches, where it ties with over a quarter of them."""
    codes = np.random.default_rng(0).random((20_000 + PROBES, 8)) < 0.5
    codes[20_000:] = codes[:PROBES] ^ (np.arange(8) < 4)
    subject = np.arange(len(codes)) % 20_000
    summary = scanned(features_dataset(codes, subject), (len(codes), 8), None, "hamming", [3])
    ties = (codes[20_000:, None] != codes[:20_000]).sum(axis=2) == 4
    assert summary.tied.tolist() == (ties.sum(axis=1) - 1).tolist()
    assert sum(rescored) < 0.6 * summary.tied.sum()


@pytest.mark.parametrize("with_masks", [False, True])
def test_normalised_distances_of_a_regrouped_gallery_are_exact(tmp_path, monkeypatch, with_masks):
    monkeypatch.setattr("riskscale.scan.regroup._MOST_READS", 0)
    rng = np.random.default_rng(0)
    codes, masks, subject, enrolled = population(rng, 70, 100)
    cohort, cohort_masks = rng.random((2, 80, 70)) < [[[0.5]], [[0.9]]]
    cohort[0], cohort_masks[0] = codes[0], masks[0]
    dataset = features_dataset(codes, subject, enrolled=("sample", enrolled))
    others = xr.Dataset({"features": (DIMS, cohort)})
    if with_masks:
        dataset["mask"] = DIMS, masks
        others["mask"] = DIMS, cohort_masks
    result = run_audit(dataset, tmp_path, normalise=others, metric="hamming", **QUICK)

    best = -np.sort(-hamming_matrix(codes, cohort, *((masks, cohort_masks) if with_masks else ())))[:, :10]
    offsets = np.nan_to_num(best.mean(axis=1) / 2)
    raw = hamming_matrix(
        codes[~enrolled], codes[enrolled], *((masks[~enrolled], masks[enrolled]) if with_masks else ())
    )
    truth = BruteForce.of(raw - (offsets[~enrolled, None] + offsets[enrolled]), subject[~enrolled], subject[enrolled])
    found = xr.open_zarr(tmp_path / "scan.zarr", consolidated=False)
    np.testing.assert_allclose(-found.best_score, truth.best(32), atol=1e-12)
    np.testing.assert_array_equal(found.above, truth.above)
    [warning] = [each.message for each in result.warnings if each.code == "cohort-overlaps"]
    assert "1 audited samples" in warning
