"""However shards are wrapped or nested, sound ones are read, and a lost inner chunk is never read as the fill value."""

import json
from dataclasses import make_dataclass

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec, ZstdCodec

from riskscale import InputError, verify
from riskscale.cli import main
from riskscale.scan.regroup import regroup
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location

pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")

SHARD = ShardingCodec(chunk_shape=(2, 2))
TURN = TransposeCodec(order=(1, 0))
LAYOUTS = {
    "alone": {"serializer": SHARD},
    "compressed": {"serializer": SHARD, "compressors": [ZstdCodec()]},
    "transposed": {"serializer": SHARD, "filters": [TURN]},
    "nested": {"serializer": ShardingCodec(chunk_shape=(4, 4), codecs=[SHARD])},
    "big-endian index": {"serializer": ShardingCodec(chunk_shape=(2, 2), index_codecs=[BytesCodec(endian="big")])},
}


def written(folder, values, fill=0, *, empty_chunks=True, **codecs):
    options = {"compressors": None, "config": {"write_empty_chunks": empty_chunks}} | codecs
    return zarr.create_array(folder, data=values, chunks=(4, 8), fill_value=fill, **options).metadata


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("f4", 1), ("i2", 0), ("?", False)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stored_fill_values_are_read_and_absent_ones_are_refused(layout, dtype, fill, tmp_path):
    values = np.arange(2, 72).reshape(7, 10).astype(dtype)
    values[4:6, 2:4] = fill

    def stored(name, *, empty_chunks, allow_missing=False):
        metadata = written(tmp_path / name, values, fill, empty_chunks=empty_chunks, **LAYOUTS[layout])
        return StoredArray(Location.of(tmp_path / name), metadata, (0, 1), False, allow_missing)

    sound, holed = stored("sound", empty_chunks=True), stored("holed", empty_chunks=False)
    np.testing.assert_array_equal(sound.whole(), values)
    np.testing.assert_array_equal(sound.read(slice(3, 5), np.array([0, 3])), values[3:5, [0, 3]])
    for read in (holed.whole, lambda: holed.read(slice(4, 5)), lambda: holed.points(np.array([5]), np.array([2]))):
        with pytest.raises(InputError, match=r"holed/c/1/0 is missing.*allow_missing_chunks=True"):
            read()
    np.testing.assert_array_equal(stored("meant", empty_chunks=False, allow_missing=True).whole(), values)


def test_a_lost_chunk_of_text_is_refused(tmp_path):
    values = np.full((4, 8), "a", "T")
    values[:2, :2] = ""
    codecs = {"serializer": ShardingCodec(chunk_shape=(2, 2), codecs=[zarr.codecs.VLenUTF8Codec()])}
    metadata = written(tmp_path, values, "", empty_chunks=False, compressors=[ZstdCodec()], **codecs)
    array = StoredArray(Location.of(tmp_path), metadata, (0, 1))
    assert array.read(slice(2, 4)).tolist() == values[2:].tolist()
    with pytest.raises(InputError, match="c/0/0 is missing"):
        array.whole()


def test_a_short_shard_is_noticed_behind_a_filter(tmp_path):
    shard = ShardingCodec(chunk_shape=(2, 2), codecs=[BytesCodec(), BloscCodec()], index_location="start")
    metadata = written(tmp_path, np.ones((4, 8)), serializer=shard, filters=[TURN])
    (tmp_path / "c/0/0").write_bytes((tmp_path / "c/0/0").read_bytes()[:-3])
    with pytest.raises(InputError, match="shorter than its index says"):
        StoredArray(Location.of(tmp_path), metadata, (0, 1)).whole()


def test_an_outage_while_part_of_a_shard_is_read_is_not_called_corruption(tmp_path, monkeypatch):
    array = StoredArray(Location.of(tmp_path), written(tmp_path, np.ones((4, 8)), serializer=SHARD), (0, 1))
    get = zarr.storage.LocalStore.get

    async def only_the_index(self, key, prototype=None, byte_range=None):
        if isinstance(byte_range, zarr.abc.store.RangeByteRequest):
            raise ConnectionError("The storage is down.")
        return await get(self, key, prototype, byte_range)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", only_the_index)
    with pytest.raises(ConnectionError):
        array.read(slice(0, 1), slice(0, 1))  # Less than a chunk is read by Zarr.


def test_the_checksum_of_an_index_does_not_count_for_the_values(tmp_path):
    zarr.create_group(tmp_path)
    for name, codecs in (LAYOUTS | {"summed": {"serializer": SHARD, "compressors": [Crc32cCodec()]}}).items():
        written(tmp_path / name, np.ones((4, 8)), **codecs)
    assert set(verify(tmp_path).without_checksums) == LAYOUTS.keys()


@pytest.mark.parametrize("switched_on", [False, True])
@pytest.mark.parametrize("command", ["audit", "verify", "import"])
def test_a_rectilinear_grid_is_refused_by_name(command, switched_on, scores, write_zarr, tmp_path, capsys):
    store = write_zarr(scores)
    document = json.loads((store / "scores/zarr.json").read_text())
    document["chunk_grid"] = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[4, 12]] * 2}}
    (store / "scores/zarr.json").write_text(json.dumps(document))
    out = {"verify": [], "import": [str(tmp_path / "out")], "audit": ["--out", str(tmp_path / "out")]}[command]
    with zarr.config.set({"array.rectilinear_chunks": switched_on}):
        assert main([command, str(store), *out]) == 2
    assert "rectilinear" in capsys.readouterr().err.replace(str(tmp_path), "").lower()


def test_interleaved_testers_are_regrouped_into_shards_that_read_back(client, tmp_path):
    features = np.random.default_rng(0).normal(size=(64, 3)).astype("f4")
    write_region(array := create_array(Location.of(tmp_path / "in"), features.shape, "f4", (4, 3)), (0, 0), features)
    source = make_dataclass("Source", ["gallery", "gallery_axis", "slab_templates"])((array,), 0, 4)
    rows = np.arange(64).reshape(16, 4).T.ravel()
    regrouped, moved = regroup(client, source, rows, Location.of(tmp_path / "scratch"))
    np.testing.assert_array_equal(regrouped.gallery[0].read(moved), features[rows])
