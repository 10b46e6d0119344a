"""Galleries whose truth is known, and their neighbours by brute force."""

import csv

import dask
import numpy as np
import xarray as xr

from riskscale.inputs.door import Door
from riskscale.neighbours.records import records_of
from riskscale.scan.plan import scan_settings
from riskscale.storage.location import Location
from tests.oracles import score_matrix

QUICK = {"sizes": 10, "target_fpirs": 0.5}


def gallery(count=400, seed=0, width=20):
    return np.random.default_rng(seed).normal(size=(count, width)).astype("f4")


def enrolled(times, once, noise, width=64, seed=0):
    """The captures of people who are enrolled these numbers of times, then of others, and the person in each."""
    person = np.r_[np.repeat(np.arange(len(times)), times), len(times) + np.arange(once)].astype(int)
    faces = gallery(len(times) + once, seed, width)
    return faces[person] + noise * gallery(len(person), seed + 1, width), person


def blocks_of(rows, screening="auto"):
    return dask.config.set({"riskscale.task-comparisons": rows**2, "riskscale.screening": screening})


def scores_of(vectors, metric="cosine", subject=None):
    """Higher is better, and pairs of one subject are NaN."""
    subject = np.arange(len(vectors)) if subject is None else subject
    return np.where(subject[:, None] == subject, np.nan, score_matrix(vectors, vectors, metric))


def best_of(scores, places=16):
    """Each row's best columns, or -1, and their scores, or NaN."""
    padded = np.pad(scores, ((0, 0), (0, places)), constant_values=np.nan)
    order = np.argsort(-padded, axis=1, kind="stable")[:, :places]
    best = np.take_along_axis(padded, order, 1)
    return np.where(np.isnan(best), -1, order), best


def as_dataset(vectors, **columns):
    return xr.Dataset({"features": (("sample", "feature"), vectors)} | {k: ("sample", v) for k, v in columns.items()})


def records_in(folder, vectors, metric="cosine", **columns):
    """A gallery that is ready for the tasks of a search."""
    scratch = Location.of(folder)
    with Door(scratch) as door:
        data = door.open(as_dataset(vectors, **columns), unlabelled=True)
        return records_of(data, scan_settings(data, metric, None, (), 0), (), scratch, "search")


def rows_of(out, name="duplicates.csv"):
    with (out / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
