"""Put the probes and the subjects of every input in the order of the first, or say why they do not line up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.scan.index import Index


def lined_up(indexes: list[Index], names: list[str]) -> list[Index]:
    """The probes have the ids of the first input that gives them any."""
    first = indexes[0]
    keys = _probe_keys(indexes, names)
    probe_id = None
    found = []
    for index, own, name in zip(indexes, keys, names, strict=True):
        subjects = _positions(first.tester_id, index.tester_id, "enrolled subjects", names[0], name)
        probes = _positions(keys[0], own, "probes", names[0], name)
        wrong = np.flatnonzero(pc.not_equal(first.probe_subject, index.probe_subject.take(probes)))
        if len(wrong):
            raise InputError(
                f"{len(wrong):,} probes, such as {_examples(keys[0].take(wrong))}, have one subject in {names[0]} and "
                f"another in {name}. Correct the labels or the probes' ids."
            )
        if probe_id is None and index.probe_id is not None:
            probe_id = index.probe_id.take(probes)
        in_order = replace(index.probes.take(probes), mate=first.probes.mate)
        found.append(replace(first, probes=in_order, testers=index.testers.take(subjects)))
    return [replace(index, probe_id=probe_id) for index in found]


def _has_repeats(values: pa.Array) -> bool:
    return len(pc.unique(values)) < len(values)


def _probe_keys(indexes: list[Index], names: list[str]) -> list[pa.Array]:
    """A probe goes by its id. Without ids it goes by its subject or, if every input has the same ones, by its row."""
    if all(index.probe_id is not None for index in indexes):
        for index, name in zip(indexes, names, strict=True):
            if _has_repeats(index.probe_id):
                raise InputError(f"Two probes of {name} have the same id. Give each its own.")
        return [index.probe_id for index in indexes]
    subjects = [index.probe_subject for index in indexes]
    if not any(map(_has_repeats, subjects)):
        return subjects
    if all(own.equals(subjects[0]) for own in subjects):
        return [ids.as_text(np.arange(len(subjects[0])), "row")] * len(indexes)
    counts = pc.value_counts(next(filter(_has_repeats, subjects)))
    several = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    raise InputError(
        f"Some subjects, such as {_examples(several)}, have several probes, and the inputs hold different probes or "
        "hold them in different orders. Give every input a 'probe_id' (in features, a 'sample_id') to match them by."
    )


def _positions(wanted: pa.Array, held: pa.Array, what: str, first: str, other: str) -> np.ndarray:
    lacking = []
    for ours, theirs, here, there in ((wanted, held, first, other), (held, wanted, other, first)):
        absent = ours.filter(pc.invert(pc.is_in(ours, theirs)))
        if len(absent):
            lacking.append(f"{len(absent):,} of {here} are not in {there}, such as {_examples(absent)}")
    if lacking:
        raise InputError(
            f"The {what} do not line up: {'; '.join(lacking)}. Give every input the same ones, with NaN where a "
            "matcher has no score."
        )
    return ids.find(wanted, held)


def _examples(values: pa.Array) -> str:
    return ", ".join(map(repr, values[:3].to_pylist()))
