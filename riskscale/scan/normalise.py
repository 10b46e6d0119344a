"""Cohort normalisation, which makes one threshold suit everyone.

Some samples score high against anybody. A sample's *offset* is half the mean of its ten best scores against a cohort of
other people, and a normalised score is the raw one less the offsets of both its samples. The offsets are worked out
once, into scratch, and the scan subtracts them as it goes.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import as_labels
from riskscale.inputs.schema import Input
from riskscale.runtime.pieces import column
from riskscale.runtime.scratch import once
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Index
from riskscale.scan.kernels.cohort import NEAREST, best_of_rows
from riskscale.scan.kernels.vectors import norms
from riskscale.scan.sources.embeddings import Embeddings
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location

_MOST_VALUES = 1 << 25  # In a cohort, which every task holds.
_TASK_VALUES = 1 << 21


def check_cohort(data: Input, cohort: Input) -> None:
    if data.kind != "features" or cohort.kind != "features":
        raise InputError("--normalise needs features, both to audit and as the cohort. Drop it for scores.")
    if cohort.width != data.width:
        raise InputError(
            f"The cohort's samples have {cohort.width:,} features, and the audited ones {data.width:,}. "
            "Make both with the same matcher."
        )
    most = max(NEAREST, _MOST_VALUES // cohort.width)
    if not NEAREST <= cohort.sizes["sample"] <= most:
        raise InputError(f"The cohort has {cohort.sizes['sample']:,} samples. Give it from {NEAREST} to {most:,}.")


def normalised(
    client: Client, source: Embeddings, index: Index, cohort: Input, scratch: Location
) -> tuple[Embeddings, tuple[Notice, ...]]:
    """The source of normalised scores, and any warnings about the cohort."""
    vectors = cohort.variables[cohort.main].whole().reshape(-1, cohort.width)
    vectors = np.ascontiguousarray(vectors, np.result_type(vectors.dtype, np.float32).newbyteorder("="))
    vectors = vectors[~np.isnan(norms(vectors, source.metric))]
    if len(vectors) < NEAREST:
        raise InputError(f"Under {NEAREST} of the cohort's samples can be compared: the rest are not finite, or zero.")
    (saved := scratch / "cohort").save_arrays({"vectors": vectors})
    count, step = source.samples.shape[0], max(1, _TASK_VALUES // cohort.width)
    offsets = create_array(scratch / "offsets", (count,), "f8", (step,))

    def write() -> None:
        calls = [(source, saved, offsets, np.arange(top, min(top + step, count))) for top in range(0, count, step)]
        copies = sum(run_all(client, "Normalising", _write_offsets, calls))
        (scratch / "overlap").save_arrays({"copies": np.array(copies)})

    once(scratch / "offsets.done", write)
    copies = int((scratch / "overlap").load_arrays()["copies"])
    source = replace(source, gallery=(*source.gallery, offsets), offsets=offsets)
    return source, (*_overlap(index, cohort, copies), *_unusable(cohort.sizes["sample"], len(vectors)))


def _unusable(given: int, usable: int) -> Iterator[Notice]:
    if usable < given:
        message = f"{given - usable:,} of the cohort's {given:,} samples are not finite, or are zero, and are left out."
        yield Notice("unused-input", message)


def _write_offsets(source: Embeddings, saved: Location, offsets: StoredArray, rows: np.ndarray) -> int:
    """Returns how many of these samples are in the cohort too."""
    vectors, cohort = source.vectors(source.samples, rows), saved.load_arrays()["vectors"]
    scores, nearest = best_of_rows(source.between(vectors, cohort), len(rows))
    write_region(offsets, rows[:1].tolist(), np.nan_to_num(scores.mean(axis=1) / 2, neginf=0))
    alike = np.flatnonzero((nearest[:, 0] >= 0) & np.isclose(vectors[:, 0], cohort[nearest[:, 0], 0], 1e-4, 0))
    gaps = np.abs(vectors[alike] - cohort[nearest[alike, 0]]).max(axis=1)
    return int((gaps <= 1e-6 * np.abs(vectors[alike]).max(axis=1)).sum())


def _overlap(index: Index, cohort: Input, copies: int) -> Iterator[Notice]:
    found = [f"{copies:,} audited samples are in it"] if copies else []
    if "subject" in cohort.variables:
        labels = pc.unique(ids.as_text(as_labels(cohort.variables["subject"].whole()), "subject"))
        enrolled = column(index.gallery.whole_testers(subject=labels), "subject")
        if shared := pc.sum(pc.is_in(labels, pa.concat_arrays([enrolled, index.probe_subject]))).as_py():
            found.append(f"{shared:,} of its subject ids are audited too")
    if found:
        message = f"The cohort should be of other people, but {' and '.join(found)}. That distorts their scores."
        yield Notice("cohort-overlaps", message)
