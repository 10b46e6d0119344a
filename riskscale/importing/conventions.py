"""What the names of the files in a folder say about the table that they make up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import pyarrow as pa

from riskscale.errors import InputError
from riskscale.inputs.names import SPLITS
from riskscale.storage.location import Location

_DESCRIPTION = re.compile(
    r"^(readme|licen[cs]e)"
    r"|^info$"  # Dask's to_npy_stack leaves it.
    r"|\.(md|ya?ml|toml|py|sh|log|crc|html|pdf)$",
    re.IGNORECASE,
)
_SHARD_OF_TOTAL = re.compile(r"(?P<series>.*?)\d+-of-(?P<total>\d+)\b")  # As in train-00001-of-00003.parquet.


def data_among(names: Sequence[str]) -> list[str]:
    """Without what tools and people leave beside the parts of a table."""
    is_saved_dataset = any(name.endswith("dataset_info.json") for name in names)
    has_archives = any(name.endswith(".ark") for name in names)
    stores = tuple(name.removesuffix("zarr.json") for name in names if name.endswith("/zarr.json"))

    def is_data(name: str) -> bool:
        path = PurePosixPath(name)
        is_of_job = any(level.startswith("_") and "=" not in level for level in path.parts)  # As Spark has it.
        is_cache = is_saved_dataset and path.name.startswith("cache-")  # The same rows again, after a `map`.
        is_index = has_archives and path.suffix == ".scp"
        return not (is_of_job or is_cache or is_index or name.startswith(stores) or _DESCRIPTION.search(path.name))

    data = list(filter(is_data, names))
    # Beside files of another format, JSON describes them. Alone, it holds the rows.
    not_json = [name for name in data if not name.lower().endswith(".json")]
    has_json_lines = any(".json" in name.lower() for name in not_json)
    return (data if has_json_lines else not_json) or data or list(names)


def hive_columns(folders: PurePosixPath) -> dict[str, str]:
    """A folder called ``site=north`` gives the column ``site``."""
    keys = dict.fromkeys(name.partition("=")[0] for name in folders.parts if "=" in name)
    if not keys:
        return {}
    from pyarrow import dataset  # It is slow to import.

    as_text = pa.schema([(key, pa.string()) for key in keys])  # Left to itself, Arrow would read the id 007 as 7.
    try:
        values = dataset.get_partition_keys(dataset.HivePartitioning(as_text).parse(f"/{folders}/"))
    except pa.ArrowInvalid as error:
        raise InputError(f"The folder {folders} cannot be read as a Hive partition ({error}). Rename it.") from None
    return {key: values.get(key) or "" for key in keys}


def splits_of(names: Sequence[str]) -> list[str] | None:
    """Each file's split, if the names begin with both sides, as in ``gallery/0.arrow`` and ``query-00000.parquet``."""
    splits = []
    for name in names:
        first_words = [re.split(r"[^a-z]", level.lower())[0] for level in name.split("/")]
        splits.append(next((word for word in first_words if word in SPLITS), first_words[-1]))
    has_both_sides = {SPLITS.get(split) for split in splits} >= {True, False}
    return splits if has_both_sides else None


def refuse_missing_shards(names: Sequence[str], folder: Location) -> None:
    found = defaultdict(list)
    for name in names:
        if shard := _SHARD_OF_TOTAL.match(name):
            found[shard["series"], int(shard["total"])].append(name)
    for (series, total), present in found.items():
        if len(present) < total:
            raise InputError(
                f"{folder} has only {len(present):,} of the {total:,} files that {present[0]!r} is one of. "
                f"Copy the others, or choose these with the pattern '{folder / series}*'."
            )
