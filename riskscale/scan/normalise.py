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
from riskscale.runtime.checkpoint import Step
from riskscale.runtime.pieces import column
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Index
from riskscale.scan.kernels.cohort import NEAREST, best_of_rows
from riskscale.scan.sources.features import Features
from riskscale.storage.arrays import StoredArray, create_array, write_region
from riskscale.storage.location import Location

_MOST_VALUES = 1 << 25  # In a cohort, which every task holds.
_TASK_VALUES = 1 << 21  # In the samples of one task: 8 MiB of float32.
_COPY_TOLERANCE = 1e-6  # A copy differs by at most this share of its largest value, which allows for float32.
_FIRST_FEATURE_TOLERANCE = 1e-4  # A quick and looser test, which spares most samples the other.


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
    client: Client, source: Features, index: Index, cohort: Input, scratch: Location
) -> tuple[Features, tuple[Notice, ...]]:
    """The source of normalised scores, and any warnings about the cohort."""
    vectors = _usable_vectors(cohort, source)
    saved_cohort = Step(scratch / "cohort")
    saved_cohort.save({"vectors": vectors})
    sample_count = source.samples.shape[0]
    task_rows = max(1, _TASK_VALUES // cohort.width)
    offsets = create_array(scratch / "offsets", (sample_count,), "f8", (task_rows,))

    def write_offsets() -> dict[str, int]:
        calls = []
        for start in range(0, sample_count, task_rows):
            rows = np.arange(start, min(start + task_rows, sample_count))
            calls.append((source, saved_cohort, offsets, rows))
        return {"copies": sum(run_all(client, "Normalising", _write_offsets, calls))}

    copies = int(Step(offsets.location).do(write_offsets)["copies"])
    source = replace(source, gallery=(*source.gallery, offsets), offsets=offsets)
    return source, (*_overlap(index, cohort, copies), *_unusable(cohort.sizes["sample"], len(vectors)))


def _usable_vectors(cohort: Input, source: Features) -> np.ndarray:
    """Those of the cohort's samples that can be compared."""
    vectors = source.vectors_of(cohort)
    is_comparable = ~np.isnan(source.lengths(vectors))
    if is_comparable.sum() < NEAREST:
        raise InputError(f"Under {NEAREST} of the cohort's samples can be compared: the rest are not finite, or zero.")
    return vectors[is_comparable]


def _unusable(given: int, usable: int) -> Iterator[Notice]:
    if usable < given:
        message = f"{given - usable:,} of the cohort's {given:,} samples are not finite, or are zero, and are left out."
        yield Notice("unused-input", message)


def _write_offsets(source: Features, saved_cohort: Step, offsets: StoredArray, rows: np.ndarray) -> int:
    """offset = mean(the best scores against the cohort) / 2. Returns how many of these samples are in the cohort."""
    vectors = source.vectors(source.samples, rows)
    cohort = saved_cohort.load()["vectors"]
    best_scores, best_in_cohort = best_of_rows(source.between(vectors, cohort), len(rows))
    half_of_mean = best_scores.mean(axis=1) / 2
    write_region(offsets, [int(rows[0])], np.nan_to_num(half_of_mean, neginf=0))
    return _count_copies(vectors, cohort, nearest=best_in_cohort[:, 0])


def _count_copies(vectors: np.ndarray, cohort: np.ndarray, nearest: np.ndarray) -> int:
    """How many vectors equal their nearest in the cohort, but for rounding."""
    if vectors.dtype.kind != "f":  # Binary codes.
        return int(((nearest >= 0) & (vectors == cohort[nearest]).all(axis=1)).sum())
    starts_alike = np.isclose(vectors[:, 0], cohort[nearest, 0], rtol=_FIRST_FEATURE_TOLERANCE, atol=0)
    suspects = np.flatnonzero((nearest >= 0) & starts_alike)
    largest_gap = np.abs(vectors[suspects] - cohort[nearest[suspects]]).max(axis=1)
    largest_value = np.abs(vectors[suspects]).max(axis=1)
    return int((largest_gap <= _COPY_TOLERANCE * largest_value).sum())


def _overlap(index: Index, cohort: Input, copies: int) -> Iterator[Notice]:
    signs = []
    if copies:
        signs.append(f"{copies:,} audited samples are in it")
    if shared := _shared_subjects(index, cohort):
        signs.append(f"{shared:,} of its subject ids are audited too")
    if signs:
        message = f"The cohort should be of other people, but {' and '.join(signs)}. That distorts their scores."
        yield Notice("cohort-overlaps", message)


def _shared_subjects(index: Index, cohort: Input) -> int:
    """How many of the cohort's subject ids are those of an enrolled subject or of a probe."""
    if "subject" not in cohort.variables:
        return 0
    labels = as_labels(cohort.variables["subject"].whole())
    cohort_subjects = pc.unique(ids.as_text(labels, "subject"))
    enrolled = column(index.gallery.whole_testers(subject=cohort_subjects), "subject")
    audited = pa.concat_arrays([enrolled, index.probe_subject])
    return pc.sum(pc.is_in(cohort_subjects, audited)).as_py()
