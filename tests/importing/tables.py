"""One small table of embeddings, and ways to cut it into parts that share no code with the readers."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

ROWS = 60
VECTORS = np.random.default_rng(5).normal(size=(ROWS, 6)).astype("f4")
SUBJECT = [f"é{row % 20:03}" for row in range(ROWS)]
IDS = [f"face {row}" for row in range(ROWS)]
TABLE = pa.table({"id": IDS, "subject": SUBJECT, "embedding": pa.array(VECTORS.tolist(), pa.list_(pa.float32()))})
CUTS = (0, 7, 7, 8, 20, 21, 25, 30, 34, 41, 50, 60)  # Eleven parts, so that 10 must come after 9. One is empty.


def with_column(name, values, table=TABLE):
    """In place of any column of that name."""
    others = table.drop_columns([name] if name in table.column_names else [])
    return others.append_column(name, values if isinstance(values, pa.Array) else pa.array(values))


def save(path, table=TABLE, write=parquet.write_table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write(table, str(path))
    return str(path)


def in_parts(name="part-{}.parquet", write=parquet.write_table, table=TABLE, cuts=CUTS, folder="faces"):
    for number, (start, stop) in enumerate(pairwise(cuts)):
        save(Path(folder, name.format(number)), table.slice(start, stop - start), write)
    return folder


def matrix(table):
    return np.array(table["embedding"].to_pylist(), "f4").reshape(-1, VECTORS.shape[1])


def assert_whole_table(found, rows=slice(None)):
    np.testing.assert_array_equal(found["features"].astype("f4"), VECTORS[rows])
    assert found["subject"].tolist() == np.array(SUBJECT)[rows].tolist()
