"""The quick read of a chunk gives what Zarr gives, or leaves the chunk to Zarr."""

from itertools import combinations

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ZstdCodec

from riskscale import InputError, run_audit, simulate
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location


def written(folder, values, chunks, endian="little"):
    options = {"serializer": BytesCodec(endian=endian), "compressors": [Crc32cCodec()]}
    return zarr.create_array(folder, data=values, chunks=chunks, **options).metadata


@pytest.mark.parametrize("endian", ["little", "big"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_any_slices_give_the_stored_values(axes, dtype, endian, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(7, 10)).astype(dtype)
    array = StoredArray(Location.of(tmp_path), written(tmp_path, values, (3, 4), endian), axes)
    assert bool(array.quick) == (endian == "little")
    whole = [(slice(top, top + 3), slice(left, left + 4)) for top in (0, 3, 6) for left in (0, 4, 8)]
    others = [tuple(slice(*sorted(rng.integers(0, 11, 2).tolist())) for _ in axes) for _ in range(30)]
    for region in whole + others:
        read = array.read(*(region[axis] for axis in axes))
        np.testing.assert_array_equal(read, values[region].transpose(axes), strict=True)
        assert read.flags.writeable
    if array.quick:
        assert all(array.quick.read(region) is not None for region in whole)


def test_any_run_of_rows_is_read_from_a_stack_of_chunks_unless_one_is_lost(tmp_path):
    values = np.random.default_rng(0).normal(size=(10, 4)).astype("f4")
    array = StoredArray(Location.of(tmp_path), written(tmp_path, values, (3, 4), "little"), (0, 1))
    for start, stop in combinations(range(12), 2):
        if start < len(values):
            np.testing.assert_array_equal(array.quick.read((slice(start, stop), slice(None))), values[start:stop])
    (tmp_path / "c/1/0").unlink()
    assert array.quick.read((slice(1, 8), slice(None))) is None


@pytest.mark.parametrize("index", [None, "start", "end"])
@pytest.mark.parametrize("codecs", [[], [ZstdCodec()], [BloscCodec()], [ZstdCodec(), Crc32cCodec()]])
def test_compressed_chunks_and_shards(codecs, index, tmp_path):
    values = np.random.default_rng(0).normal(size=(7, 10)).astype("f4")
    values[3:6, 4:8] = 0  # Zarr leaves this chunk out.
    shards = index and {"shape": (6, 8), "index_location": index}
    stored = zarr.create_array(tmp_path, data=values, chunks=(3, 4), shards=shards, compressors=codecs, fill_value=0)
    array = StoredArray(Location.of(tmp_path), stored.metadata, (0, 1))
    for region in ((slice(top, top + 3), slice(left, left + 4)) for top in (0, 3, 6) for left in (0, 4, 8)):
        if values[region].any():
            np.testing.assert_array_equal(array.quick.read(region), values[region], strict=True)
    with pytest.raises(InputError, match="is missing"):
        array.read(slice(3, 6), slice(4, 8))
    (tmp_path / "c/0/0").write_bytes((tmp_path / "c/0/0").read_bytes()[:20])
    with pytest.raises(InputError, match="c/0/0 is corrupt"):
        StoredArray(array.location, stored.metadata, (0, 1)).read(slice(3), slice(4))


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: b"\1\2\3" + data[3:]])
def test_a_damaged_chunk_is_named(damage, tmp_path):
    array = StoredArray(Location.of(tmp_path), written(tmp_path, np.ones((4, 4), "f4"), (2, 2)), (0, 1))
    chunk = tmp_path / "c/1/0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(InputError, match="c/1/0 is corrupt"):
        array.read(slice(2, 4), slice(0, 2))


def test_a_scan_by_single_chunks_counts_as_brute_force_does(tmp_path):
    simulate(store := tmp_path / "in", subjects=4500, probes=600, dim=8, scores=True)
    stored = zarr.open_array(store / "scores")
    assert StoredArray(Location.of(store / "scores"), stored.metadata, (0, 1)).quick
    assert min(stored.cdata_shape) > 1
    scores = stored[:]
    run_audit(store, tmp_path / "out")
    above = zarr.open_array(tmp_path / "out/scan.zarr/above")[:]
    np.testing.assert_array_equal(above.ravel(), (scores > scores.diagonal()[:, None]).sum(axis=1))
