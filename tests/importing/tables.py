"""One small table of embeddings, and ways to cut it into parts that share no code with the readers."""

import gzip
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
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


def stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


def wide(table, path, **options):
    frame = pd.DataFrame(matrix(table).astype("f8")).add_prefix("emb_")
    frame = frame.assign(subject=table["subject"].to_pylist())
    shuffled = np.random.default_rng(len(table)).permutation(frame.columns)  # Each part has an order of its own.
    frame[shuffled].to_csv(path, index=False, **options)


def printed(table, path):
    frame = pd.DataFrame(table.to_pydict())
    Path(path).write_bytes(gzip.compress(frame.to_csv(index=False).encode()))


def json_lines(table, path):
    if len(table):
        pd.DataFrame(table.to_pydict()).to_json(path, orient="records", lines=True, double_precision=15)


def npz(table, path):
    np.savez(path, emb=matrix(table), label=np.array(table["subject"].to_pylist(), str))


def npy(table, path):
    np.save(path, matrix(table))


def assert_whole_table(found, rows=slice(None)):
    np.testing.assert_array_equal(found["features"].astype("f4"), VECTORS[rows])
    assert found["subject"].tolist() == np.array(SUBJECT)[rows].tolist()
