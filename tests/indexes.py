"""Real approximate indexes, for the tests and the benchmarks. Each returns the best ten by cosine, at some settings."""

import io
import os
import subprocess

import numpy as np
import pandas as pd

from tests.services import program

LENGTH = 10


def in_faiss(gallery, probes, factory, settings):
    """An array of rows for each setting. The vectors must be of unit length."""
    import faiss

    index = faiss.index_factory(gallery.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
    index.train(gallery)
    index.add(gallery)
    for setting in settings:
        faiss.ParameterSpace().set_index_parameters(index, setting)
        yield index.search(probes, LENGTH)[1]


def psql(server, *arguments, **options):
    command = [program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", *arguments]
    return subprocess.run(
        command, env=server | {"PATH": os.defpath}, check=True, stdout=subprocess.PIPE, **options
    ).stdout


def in_pgvector(server, gallery, probes, method, settings):
    """A table of probe, gallery and rank for each setting. Ids are rows."""
    psql(
        server,
        "-c",
        "SET client_min_messages = error; CREATE EXTENSION IF NOT EXISTS vector; DROP TABLE IF EXISTS gallery, probes",
    )
    for table, vectors in (("gallery", gallery), ("probes", probes)):
        rows = "".join(f"{row}\t{vector}\n" for row, vector in enumerate(np.asarray(vectors).tolist()))
        psql(server, "-c", f"CREATE TABLE {table} (id int, embedding vector({vectors.shape[1]}))")
        psql(server, "-c", f"COPY {table} FROM STDIN", input=rows.encode())
    build = f"CREATE INDEX ON gallery USING {method} (embedding vector_cosine_ops)"
    psql(server, "-c", f"SET maintenance_work_mem = '1GB'; SET max_parallel_maintenance_workers = 0; {build}; ANALYZE")
    search = f"""
        SELECT p.id AS probe, g.id AS gallery, row_number() OVER (PARTITION BY p.id ORDER BY distance) AS rank
        FROM probes p, LATERAL (
            SELECT id, embedding <=> p.embedding AS distance FROM gallery ORDER BY distance LIMIT {LENGTH}
        ) g"""
    for setting in settings:
        found = psql(server, "--csv", "-c", f"SET enable_seqscan = off; SET {setting}", "-c", search)
        yield pd.read_csv(io.BytesIO(found))
