"""Put the probes and the subjects of every input in the order of the first, or say why they do not line up."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.scan.index import Index

_EXAMPLES = 3  # How many ids a message quotes.


def lined_up(indexes: list[Index], names: list[str]) -> list[Index]:
    """The probes have the ids of the first input that gives them any."""
    first = indexes[0]
    keys_by_input = _probe_keys(indexes, names)
    first_keys = keys_by_input[0]
    probe_id = None
    reordered = []
    for index, keys, name in zip(indexes, keys_by_input, names, strict=True):
        subject_order = _positions(first.tester_id, index.tester_id, "enrolled subjects", names[0], name)
        probe_order = _positions(first_keys, keys, "probes", names[0], name)
        relabelled = np.flatnonzero(pc.not_equal(first.probe_subject, index.probe_subject.take(probe_order)))
        if len(relabelled):
            raise InputError(
                f"{len(relabelled):,} probes, such as {_examples(first_keys.take(relabelled))}, have one subject in "
                f"{names[0]} and another in {name}. Correct the labels or the probes' ids."
            )
        if probe_id is None and index.probe_id is not None:
            probe_id = index.probe_id.take(probe_order)
        probes = replace(index.probes.take(probe_order), mate=first.probes.mate)
        reordered.append(replace(first, probes=probes, testers=index.testers.take(subject_order)))
    return [replace(index, probe_id=probe_id) for index in reordered]


def _has_repeats(values: pa.Array) -> bool:
    return len(pc.unique(values)) < len(values)


def _probe_keys(indexes: list[Index], names: list[str]) -> list[pa.Array]:
    """A probe goes by its id. Without ids it goes by its subject or, if every input has the same ones, by its row."""
    if all(index.probe_id is not None for index in indexes):
        for index, name in zip(indexes, names, strict=True):
            if _has_repeats(index.probe_id):
                raise InputError(f"Two probes of {name} have the same id. Give each its own.")
        return [index.probe_id for index in indexes]

    subjects_by_input = [index.probe_subject for index in indexes]
    with_repeats = [subjects for subjects in subjects_by_input if _has_repeats(subjects)]
    if not with_repeats:
        return subjects_by_input

    first_subjects = subjects_by_input[0]
    if all(subjects.equals(first_subjects) for subjects in subjects_by_input):
        row_numbers = ids.as_text(np.arange(len(first_subjects)), "row")
        return [row_numbers] * len(indexes)
    raise InputError(
        f"Some subjects, such as {_examples(_repeated(with_repeats[0]))}, have several probes, and the inputs hold "
        "different probes or hold them in different orders. Give every input a 'probe_id' (in features, a "
        "'sample_id') to match them by."
    )


def _repeated(values: pa.Array) -> pa.Array:
    value_counts = pc.value_counts(values)
    is_repeated = pc.greater(value_counts.field("counts"), 1)
    return value_counts.field("values").filter(is_repeated)


def _positions(first_ids: pa.Array, other_ids: pa.Array, what: str, first_name: str, other_name: str) -> np.ndarray:
    """Where each id of the first input is in the other. Both must have the same ids."""
    complaints = [
        *_absences(first_ids, other_ids, first_name, other_name),
        *_absences(other_ids, first_ids, other_name, first_name),
    ]
    if complaints:
        raise InputError(
            f"The {what} do not line up: {'; '.join(complaints)}. Give every input the same ones, with NaN where a "
            "matcher has no score."
        )
    return ids.find(first_ids, other_ids)


def _absences(own_ids: pa.Array, other_ids: pa.Array, own_name: str, other_name: str) -> Iterator[str]:
    absent = own_ids.filter(pc.invert(pc.is_in(own_ids, other_ids)))
    if len(absent):
        yield f"{len(absent):,} of {own_name} are not in {other_name}, such as {_examples(absent)}"


def _examples(values: pa.Array) -> str:
    return ", ".join(repr(value) for value in values[:_EXAMPLES].to_pylist())
