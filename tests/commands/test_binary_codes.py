"""Binary codes as users hand them over: in each form, in several files, to each command, and under the wrong metric."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from riskscale import InputError, find_duplicates, fuse, run_audit, train_tbt
from riskscale.cli import main
from riskscale.commands.metric_checks import about_metric
from riskscale.inputs.bits import packing_of
from riskscale.summary import ScanSettings
from tests.inputs.opening import as_input
from tests.neighbours.galleries import QUICK as QUICK_SEARCH
from tests.neighbours.galleries import best_of, blocks_of, rows_of
from tests.oracles import BruteForce, features_dataset, hamming_matrix
from tests.scan.test_normalise import QUICK

RNG = np.random.default_rng(0)
SUBJECT = np.tile(np.arange(40), 3)
BITS = (RNG.random((40, 64)) < 0.5)[SUBJECT] ^ (RNG.random((120, 64)) < 0.2)
VALID = RNG.random(BITS.shape) < 0.8
PACKED = np.packbits(BITS, axis=1)
DIMS = "sample", "feature"
FORMS = {
    "bool": lambda bits: bits,
    "0 and 1 in uint8": lambda bits: bits.astype("u1"),
    "0 and 1 in floats": lambda bits: bits.astype("f2"),
    "signs in int8": lambda bits: np.where(bits, 1, -1).astype("i1"),
    "signs in floats": lambda bits: np.where(bits, 1.0, -1.0),
    "uint8": lambda bits: np.packbits(bits, axis=1),
    "int8 less 128": lambda bits: (np.packbits(bits, axis=1).astype(int) - 128).astype("i1"),
    "bytes in int64": lambda bits: np.packbits(bits, axis=1).astype("i8"),
    "signed bytes in floats": lambda bits: np.packbits(bits, axis=1).view("i1").astype("f4"),
    "uint16": lambda bits: np.packbits(bits, axis=1).view(">u2"),
    "uint64": lambda bits: np.packbits(bits, axis=1).view("u8"),
}


def dataset(codes, masks=None, subject=SUBJECT, **others):
    data = features_dataset(codes, subject, **others)
    return data if masks is None else data.assign(mask=(("sample", "bit")[: masks.ndim], masks))


def audited(source, out, **options):
    run_audit(source, out, metric="hamming", **QUICK, **options)
    return xr.open_zarr(out / "scan.zarr", consolidated=False)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_distances(form):
    saved = FORMS[form](BITS)
    packing = packing_of(as_input(dataset(saved)))
    code_bytes, _ = packing.packed(packing.codes, saved)
    distances = np.bitwise_count(code_bytes[:, None] ^ code_bytes).sum(axis=2)
    np.testing.assert_array_equal(distances, -hamming_matrix(BITS, BITS))


def test_a_file_may_start_with_many_failed_captures(tmp_path):
    codes = np.vstack([np.full((2000, 8), np.nan), PACKED])
    np.savez(tmp_path / "codes.npz", features=codes, subject=np.r_[100 + np.arange(2000), SUBJECT])
    packing = packing_of(as_input(tmp_path / "codes.npz"))
    code_bytes, is_failed = packing.packed(packing.codes, codes)
    assert code_bytes[2000:].tolist() == PACKED.tolist() and is_failed.sum() == 2000


def test_joined_files_with_masks_occasions_and_groups(tmp_path):
    """Three kinds of input. Words that differ only in their lowest bit are two samples, though they share an id."""
    bits = BITS.copy()
    bits[80] = bits[0] ^ (np.arange(64) == 7)
    words, masks = FORMS["uint64"](bits), FORMS["uint64"](VALID)
    day = np.r_[np.zeros(40), np.ones(40), np.arange(40) % 2 + 1]
    gallery = {"features": words[:80], "mask": masks[:80], "subject": SUBJECT[:80], "day": day[:80]}
    np.savez(tmp_path / "gallery.npz", **gallery, sample_id=np.arange(80))
    probes = dataset(words[80:], masks[80:], SUBJECT[80:], day=("sample", day[80:]), sample_id=("sample", range(40)))
    strangers = dataset(~words[:9], masks[:9], 100 + np.arange(9))
    strangers.to_zarr(tmp_path / "others.zarr", consolidated=False)
    found = audited(
        tmp_path / "gallery.npz",
        tmp_path / "out",
        probes=probes.chunk(sample=16),
        distractors=[tmp_path / "others.zarr"],
        ignore_same="day",
        by="day",
    )
    scores = hamming_matrix(bits[80:], np.r_[bits[:80], ~bits[:9]], VALID[80:], np.r_[VALID[:80], VALID[:9]])
    scores[np.arange(0, 40, 2), np.arange(40, 80, 2)] = np.nan
    truth = BruteForce.of(scores, SUBJECT[80:], np.r_[SUBJECT[:80], 100 + np.arange(9)])
    np.testing.assert_array_equal(-found.mated_score, truth.mated)
    np.testing.assert_array_equal(found.above, truth.above)


def test_a_mask_with_one_value_a_sample_is_an_attribute(tmp_path):
    found = audited(dataset(PACKED, np.arange(120) % 2 == 0), tmp_path, by="mask")
    assert found.mated_score.values.tolist() == (BITS[40:] != BITS[SUBJECT[40:]]).sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("gallery", "probes", "message"),
    [
        (dataset(RNG.normal(size=(120, 8))), None, r"numpy.packbits\(features > 0"),
        (dataset(RNG.integers(-1, 2, (120, 8), "i1")), None, "values such as -1, 0, 1"),
        (dataset(PACKED.view("i8")), None, "as unsigned integers"),
        (dataset(BITS, np.packbits(VALID, axis=1)), None, r"has the shape \(120, 8\)"),
        (dataset(PACKED, VALID[:, :8]), None, "Pack it as the codes are packed"),
        (dataset(BITS, 0.5 * VALID), None, "Make it true or false"),
        (dataset(BITS, VALID), dataset(BITS), "has a 'mask', and .* has none"),
        (dataset(BITS), dataset(BITS, VALID), "has a 'mask', and .* has none"),
        (dataset(PACKED), dataset(FORMS["int8 less 128"](BITS)), "Save the codes of both in one form"),
        (dataset(PACKED, PACKED), dataset(PACKED, PACKED.view("i1")), "Save the masks of both in one form"),
        (dataset(np.r_[np.ones((1100, 2)), [[0.5, 1]]], subject=np.arange(1101) % 1000), None, "later ones hold other"),
    ],
)
def test_what_is_not_a_code_is_refused(tmp_path, gallery, probes, message):
    with pytest.raises(InputError, match=message):
        audited(gallery, tmp_path, probes=probes)


@pytest.mark.parametrize("with_masks", [False, True])
def test_duplicates_and_an_update_list_what_a_brute_force_does(tmp_path, with_masks):
    rng = np.random.default_rng(1)
    codes, masks = rng.random((2, 330, 48)) < [[[0.5]], [[0.9]]]
    codes[320] = codes[17] ^ (np.arange(48) == 0)
    for name, rows, since in (("may", slice(0, 300), None), ("june", slice(5, 330), tmp_path / "may")):
        data = xr.Dataset({"features": (DIMS, codes[rows])} | ({"mask": (DIMS, masks[rows])} if with_masks else {}))
        with blocks_of(170):
            result = find_duplicates(data, tmp_path / name, metric="hamming", since=since, **QUICK_SEARCH)
        scores = hamming_matrix(codes[rows], codes[rows], *[masks[rows]] * 2 * with_masks)
        np.fill_diagonal(scores, np.nan)
        neighbour, score = best_of(scores)
        found = xr.open_zarr(tmp_path / name / "neighbours.zarr", consolidated=False)
        np.testing.assert_array_equal(found.neighbour, neighbour)
        np.testing.assert_array_equal(found.score, -score)
    strongest = rows_of(tmp_path / "june")[0]
    assert (strongest["id_a"], strongest["id_b"]) == ("12", "315") and 0.9 < float(strongest["strength"]) < 1
    assert "full-search" not in {each.code for each in result.warnings}


def test_fusion_takes_masks_and_leaves_out_the_unlabelled(tmp_path):
    subject = np.where(np.isin(np.arange(120), [85, 86, 87]), np.nan, SUBJECT)
    inputs = [dataset(BITS, VALID, subject), dataset(PACKED, subject=subject)]
    fusion = fuse(inputs, tmp_path / "fused", metric="hamming", method="z", leave_out="3")
    is_kept = ~np.isnan(subject) & (subject != 3)
    probes, templates = np.flatnonzero(is_kept)[39:], np.flatnonzero(is_kept)[:39]
    is_mate = SUBJECT[probes, None] == SUBJECT[templates]
    expected = 0
    for masks in ((VALID[probes], VALID[templates]), ()):
        scores = hamming_matrix(BITS[probes], BITS[templates], *masks)
        expected = expected + (scores - scores[~is_mate].mean()) / scores[~is_mate].std()
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "fused", consolidated=False).scores, expected, atol=1e-4)
    assert [each.code for each in fusion.warnings] == ["unlabelled"] * 2
    [warning] = fuse([dataset(BITS), dataset(PACKED)], tmp_path / "by-cosine").warnings
    assert "input 2 look like packed bits" in warning.message


def warned(source, metric):
    return " ".join(each.message for each in about_metric(as_input(source), ScanSettings(metric, True, (), 0)))


NOISE = RNG.normal(size=(120, 256))
SMOOTH = NOISE + np.roll(NOISE, 1, axis=1) + np.roll(NOISE, 2, axis=1)
BITS_IN_BYTES = {
    "random": PACKED,
    "from text": PACKED.astype(float),
    "signed": FORMS["int8 less 128"](BITS),
    "a word": FORMS["uint64"](BITS),
    "in runs": np.packbits(SMOOTH > 0, axis=1),
    "biased": np.packbits(NOISE + NOISE[0] > 0, axis=1),
}
NUMBERS_IN_BYTES = {
    "pixels of even brightness": (SMOOTH.argsort(axis=1).argsort(axis=1)).astype("u1"),
    "like SIFT": np.minimum(RNG.gamma(0.6, 45, (120, 128)), 255).astype("u1"),
    "quantised": np.clip(128 + 45 * NOISE, 0, 255).astype("u1"),
    "signed": np.clip(30 * NOISE, -127, 127).astype("i1"),
    "uniform, with mates": np.clip(RNG.integers(0, 256, (40, 256))[SUBJECT] + 15 * NOISE, 0, 255).astype("u1"),
}


@pytest.mark.parametrize("kind", BITS_IN_BYTES)
def test_packed_bits_are_warned_of_under_another_metric(kind):
    assert "pass --metric hamming" in warned(dataset(BITS_IN_BYTES[kind]), "euclidean")
    assert not warned(dataset(BITS_IN_BYTES[kind]), "hamming")


@pytest.mark.parametrize("kind", NUMBERS_IN_BYTES)
def test_numbers_are_warned_of_only_under_hamming(kind):
    assert not warned(dataset(NUMBERS_IN_BYTES[kind]), "cosine")
    assert "look like numbers" in warned(dataset(NUMBERS_IN_BYTES[kind]), "hamming")


def test_black_and_white_pixels_and_an_unused_mask():
    assert not warned(dataset(np.uint8(255) * BITS), "cosine")
    assert "all set or all clear" in warned(dataset(np.uint8(255) * BITS), "hamming")
    assert "'mask' in the Dataset is not used" in warned(dataset(BITS, VALID), "cosine")
    assert "name it 'mask'" in warned(dataset(BITS, VALID).rename(mask="Masks"), "hamming")


@pytest.mark.parametrize(
    ("name", "word", "remedy"),
    [
        ("metric", "Angular", None),
        ("space", "cosinesimil", None),
        ("space", "sRGB", None),
        ("distance", "L2", "--metric euclidean"),
        ("metric_type", "METRIC_INNER_PRODUCT", "--metric dot"),
        ("Distance_Metric", "maxInnerProduct", "--metric dot"),
        ("metric", b"hamming", "--metric hamming"),
        ("metric", "plda", "work out the scores yourself"),
    ],
)
def test_a_file_that_names_another_metric(tmp_path, name, word, remedy):
    np.savez(tmp_path / "named.npz", features=NOISE, subject=SUBJECT, **{name: word})
    for source in (tmp_path / "named.npz", dataset(NOISE).assign_attrs({name: word})):
        assert remedy in warned(source, "cosine") if remedy else not warned(source, "cosine")


def test_the_recipe_for_iris_rotations(tmp_path, monkeypatch):
    """It equals the usual search over rotations, in which each is compared under both masks."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(2)
    irises = (rng.random((20, 4, 64)) < 0.5)[np.arange(40) % 20] ^ (rng.random((40, 4, 64)) < 0.1)
    codes = np.array([np.roll(iris, rng.integers(-4, 5), axis=1) for iris in irises])
    masks = rng.random(codes.shape) < 0.8
    np.savez("irises.npz", codes=codes, masks=masks, eye=np.arange(40) % 20, enrolled=np.arange(40) < 20)
    page = (Path(__file__).parents[2] / "docs" / "binary-codes.md").read_text("utf-8")
    recipe = page.partition("## Iris rotations")[2]
    [(_, python), (_, command)] = re.findall(r"```(python|sh)\n(.*?)```", recipe, re.DOTALL)
    exec(python, {})
    assert main(shlex.split(command)[1:]) == 0

    def flat(values, shift=0):
        return np.roll(values, shift, axis=2).reshape(20, -1)

    by_shift = [
        hamming_matrix(flat(codes[20:]), flat(codes[:20], shift), flat(masks[20:]), flat(masks[:20], shift))
        for shift in range(-8, 9)
    ]
    found = xr.open_zarr("audit/scan.zarr", consolidated=False)
    np.testing.assert_array_equal(-found.mated_score, np.max(by_shift, axis=0).diagonal())
    assert not found.above.any()


def test_a_mask_is_read_by_the_names_of_its_dimensions():
    mask = np.triu(np.ones((8, 8), bool))
    variables = {"features": (("sample", "feature"), mask), "subject": ("sample", np.arange(8) // 2)}
    data = as_input(xr.Dataset(variables | {"mask": (("feature", "sample"), mask.T)}))
    np.testing.assert_array_equal(data.mask.whole(), mask)


def test_a_transform_is_refused(tmp_path):
    codes = (BITS.astype("f4"), SUBJECT)
    train_tbt(codes, tmp_path / "model")
    with pytest.raises(InputError, match="compares bits"):
        run_audit(codes, tmp_path / "audit", metric="hamming", transform=tmp_path / "model")
