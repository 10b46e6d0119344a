"""Keep apart the templates of a label that is nobody, such as -1, which would otherwise become one subject.

Each such template gets a column of its own. With ``--as-distractors`` it also becomes a subject. Otherwise it keeps its
label, so that an audit of the fused store can treat that label as it would in any matrix of scores.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import InputError, Notice
from riskscale.fusion.sampling import Sample
from riskscale.inputs import ids
from riskscale.inputs.schema import Input, by_rows
from riskscale.options.audit import Selection
from riskscale.options.fusion import FuseOptions
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Index, build_index, note_training
from riskscale.scan.labels import crowded_labels, median_score, pairs_within
from riskscale.scan.sources import TileSource

# These count however few samples they have, so 0 is not among them: it is also the first of many numbered people.
_MARKS = r"^(-\d+|unknown|unlabell?ed|none|null|nan|n/?a|junk|other|distractors?|background)$"
_MOST_MARKS = 3  # If more labels look so, they are real ids, such as signed hashes.
_REMEDY = "If it marks bad or unknown samples, fuse with --leave-out {0!r} or with --as-distractors {0!r}."


@dataclass(frozen=True)
class Columns:
    indexes: list[Index]  # With a tester for each column, whose ``tester_id`` is the same in every input.
    subjects: pa.Array  # The label of each of the first input's columns.
    doubted: list[str]  # Labels of which the user is warned, without a look at their scores.
    notices: list[Notice]


def indexed(inputs: list[Input], options: FuseOptions) -> list[Index]:
    """A label that is to be left out need not be in every input."""
    held = [_held(data, (*options.leave_out, *options.as_distractors)) for data in inputs]
    for label in (*options.leave_out, *options.as_distractors):
        if not any(label in labels for labels in held):
            raise InputError(f"No sample of any input has the label {label!r}. Check it.")
    indexes = []
    for data, labels in zip(inputs, held, strict=True):
        rules = Selection(
            leave_out=labels.intersection(options.leave_out),
            as_distractors=labels.intersection(options.as_distractors),
        )
        indexes.append(note_training(build_index(data, rules), data))
    return indexes


def _held(data: Input, labels: Collection[str]) -> set[str]:
    if not labels:
        return set()
    names = ["subject"] if data.kind == "features" else ["probe_subject", "gallery_subject"]
    subjects = pa.concat_arrays([ids.as_text(data.variables[name].whole(), name) for name in names])
    return set(pc.unique(subjects.filter(_among(subjects, labels))).to_pylist())


def _among(subjects: pa.Array, labels: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(subjects, pa.array(list(labels), pa.large_string())))


def doubted_labels(index: Index) -> set[str]:
    """Marks for nobody, and labels with far more templates than the rest and no probe to show that they are someone."""
    is_mark = pc.match_substring_regex(index.tester_id, _MARKS, ignore_case=True)
    marks = index.tester_id.filter(is_mark)
    found = set(marks.to_pylist()) if len(marks) <= _MOST_MARKS else set()
    return found | {label for label in crowded_labels(index) if not _among(index.probe_subject, [label]).any()}


def columns_of(inputs: list[Input], indexes: list[Index], strangers: Collection[str]) -> Columns:
    doubted = sorted(set().union(*map(doubted_labels, indexes)))
    apart = _apart(inputs, indexes, [*strangers, *doubted])
    outcome = "Each of its templates keeps a column of its own, with that label."
    if apart is None:
        apart = _apart(inputs, indexes, strangers)
        outcome = (
            "Its templates could not be matched between the inputs, for want of a 'gallery_id' (in features, a "
            "'sample_id'), and are merged into one column. An audit cannot take them as distractors."
        )
    if apart is None:
        raise InputError(
            "The samples of --as-distractors cannot be matched, since the inputs enrol different samples or hold them "
            "in different orders. Give every input a 'gallery_id' (in features, a 'sample_id'), or use --leave-out."
        )
    first = apart[0]
    labels = _first_templates(inputs[0], first, "subject")
    notices = [
        Notice("junk-label", f"The label {label!r} may not be one person. {outcome} {_REMEDY.format(label)}")
        for label in doubted
    ]
    return Columns(apart, pc.if_else(_among(labels, strangers), first.tester_id, labels), doubted, notices)


def _apart(inputs: list[Input], indexes: list[Index], labels: Collection[str]) -> list[Index] | None:
    """With a tester for each template of these labels. None if those cannot be matched between the inputs."""
    if not labels:
        return indexes
    indexes = [_split(index, labels) for index in indexes]
    subjects = [_first_templates(data, index, "subject") for data, index in zip(inputs, indexes, strict=True)]
    keys = _keys_by_id(inputs, indexes, subjects, labels)
    if keys is None:
        if not all(own.equals(subjects[0]) for own in subjects):
            return None
        rows = indexes[0].testers.rows[indexes[0].testers.starts[:-1]]
        keys = [_keys(subjects[0], ids.as_text(rows, "row"), labels)] * len(indexes)
    return [
        replace(index, tester_id=own, probes=replace(index.probes, mate=ids.find(index.probe_subject, own)))
        for index, own in zip(indexes, keys, strict=True)
    ]


def _split(index: Index, labels: Collection[str]) -> Index:
    """Only ``testers`` is changed. They stay in the order of their first templates."""
    testers = index.testers
    is_alone = np.repeat(_among(index.tester_id, labels), np.diff(testers.starts))
    testers = replace(testers, starts=np.union1d(testers.starts, np.flatnonzero(is_alone)))
    return replace(index, testers=testers.take(np.argsort(testers.rows[testers.starts[:-1]])))


def _keys_by_id(
    inputs: list[Input], indexes: list[Index], subjects: list[pa.Array], labels: Collection[str]
) -> list[pa.Array] | None:
    """None unless every input has the same ids for these labels' templates, and no id twice."""
    if not all(_variable(data, "id") in data.variables for data in inputs):
        return None
    keys = []
    lone = []
    for data, index, own in zip(inputs, indexes, subjects, strict=True):
        keys.append(_keys(own, _first_templates(data, index, "id"), labels))
        lone.append(keys[-1].filter(_among(own, labels)).sort())
    is_matched = all(own.equals(pc.unique(lone[0])) for own in lone)
    return keys if is_matched else None


def _keys(subjects: pa.Array, samples: pa.Array, labels: Collection[str]) -> pa.Array:
    named = pc.binary_join_element_wise(subjects, samples, pa.scalar(" #", pa.large_string()))
    return pc.if_else(_among(subjects, labels), named, subjects)


def _variable(data: Input, what: str) -> str:
    """The name of the variable that holds each template's "subject" or "id"."""
    return {"subject": "subject", "id": "sample_id"}[what] if data.kind == "features" else f"gallery_{what}"


def _first_templates(data: Input, index: Index, what: str) -> pa.Array:
    name = _variable(data, what)
    return ids.as_text(by_rows(data.variables[name]).read(index.testers.rows[index.testers.starts[:-1]]), name)


def merged_junk(
    client: Client, source: TileSource, index: Index, sample: Sample, owners: pa.Array, doubted: Collection[str]
) -> set[str]:
    """The other crowded labels whose samples, by this matcher, are nearer to strangers than to mates.

    ``owners`` are those of the sampled probes.
    """
    crowded = [label for label in crowded_labels(index) if label not in doubted]
    mated = sample.mated[~_among(owners, crowded) & np.isfinite(sample.mated)]
    if not len(mated) or not len(sample.non_matches):
        return set()
    halfway = (np.median(mated) + np.median(sample.non_matches)) / 2
    calls = [(source, *pairs_within(index, label, bool(sample.matcher.metric))) for label in crowded]
    within = run_all(client, "Checking labels", median_score, calls)
    return {label for label, score in zip(crowded, within, strict=True) if score < halfway}


def junk_notices(labels: Collection[str]) -> Iterator[Notice]:
    for label in sorted(labels):
        yield Notice(
            "junk-label",
            f"The label {label!r} has far more samples than the others, and they do not look like one person. Its "
            "templates are merged into one column, so an audit cannot take them as distractors. "
            + _REMEDY.format(label),
        )
