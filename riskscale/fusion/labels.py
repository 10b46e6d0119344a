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
from riskscale.scan.index import Index, Testers, build_index, note_training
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
    named_labels = (*options.leave_out, *options.as_distractors)
    held_by_input = [_labels_held(data, named_labels) for data in inputs]
    for label in named_labels:
        if not any(label in held for held in held_by_input):
            raise InputError(f"No sample of any input has the label {label!r}. Check it.")
    indexes = []
    for data, held in zip(inputs, held_by_input, strict=True):
        selection = Selection(
            leave_out=tuple(held.intersection(options.leave_out)),
            as_distractors=tuple(held.intersection(options.as_distractors)),
        )
        index = build_index(data, selection)
        indexes.append(note_training(index, data))
    return indexes


def _labels_held(data: Input, labels: Collection[str]) -> set[str]:
    """Those of these labels that some sample of the input has."""
    if not labels:
        return set()
    variable_names = ["subject"] if data.kind == "features" else ["probe_subject", "gallery_subject"]
    subjects = pa.concat_arrays([_as_text(data.variables[name].whole(), name) for name in variable_names])
    matching_subjects = subjects.filter(_among(subjects, labels))
    return set(pc.unique(matching_subjects).to_pylist())


def _among(subjects: pa.Array, labels: Collection[str]) -> np.ndarray:
    return np.asarray(pc.is_in(subjects, pa.array(list(labels), pa.large_string())))


def doubted_labels(index: Index) -> set[str]:
    """Marks for nobody, and labels with far more templates than the rest and no probe to show that they are someone."""
    is_mark = pc.match_substring_regex(index.tester_id, _MARKS, ignore_case=True)
    marks = index.tester_id.filter(is_mark)
    marked_as_nobody = set(marks.to_pylist()) if len(marks) <= _MOST_MARKS else set()
    crowded_without_probes = {
        label for label in crowded_labels(index) if not _among(index.probe_subject, [label]).any()
    }
    return marked_as_nobody | crowded_without_probes


def columns_of(inputs: list[Input], indexes: list[Index], strangers: Collection[str]) -> Columns:
    """``strangers`` are the labels of ``--as-distractors``."""
    doubted = sorted({label for index in indexes for label in doubted_labels(index)})
    split_indexes = _with_templates_apart(inputs, indexes, [*strangers, *doubted])
    outcome = "Each of its templates keeps a column of its own, with that label."
    if split_indexes is None:
        split_indexes = _with_templates_apart(inputs, indexes, strangers)
        outcome = (
            "Its templates could not be matched between the inputs, for want of a 'gallery_id' (in features, a "
            "'sample_id'), and are merged into one column. An audit cannot take them as distractors."
        )
    if split_indexes is None:
        raise InputError(
            "The samples of --as-distractors cannot be matched, since the inputs enrol different samples or hold them "
            "in different orders. Give every input a 'gallery_id' (in features, a 'sample_id'), or use --leave-out."
        )

    # Each stranger's template becomes a subject, which is named by its key. The other columns keep their labels.
    first_index = split_indexes[0]
    labels = _tester_labels(inputs[0], first_index)
    subjects = pc.if_else(_among(labels, strangers), first_index.tester_id, labels)
    notices = [
        Notice("junk-label", f"The label {label!r} may not be one person. {outcome} {_REMEDY.format(label)}")
        for label in doubted
    ]
    return Columns(indexes=split_indexes, subjects=subjects, doubted=doubted, notices=notices)


def _with_templates_apart(inputs: list[Input], indexes: list[Index], labels: Collection[str]) -> list[Index] | None:
    """With a tester for each template of these labels. None if those cannot be matched between the inputs."""
    if not labels:
        return indexes
    split_indexes = [_split(index, labels) for index in indexes]
    subjects_by_input = [_tester_labels(data, index) for data, index in zip(inputs, split_indexes, strict=True)]
    keys_by_input = _keys_by_id(inputs, split_indexes, subjects_by_input, labels)
    if keys_by_input is None:
        keys_by_input = _keys_by_row(split_indexes[0], subjects_by_input, labels)
    if keys_by_input is None:
        return None
    return [_with_tester_ids(index, keys) for index, keys in zip(split_indexes, keys_by_input, strict=True)]


def _split(index: Index, labels: Collection[str]) -> Index:
    """Only ``testers`` is changed. They stay in the order of their first templates."""
    templates_per_tester = np.diff(index.testers.starts)
    becomes_own_tester = np.repeat(_among(index.tester_id, labels), templates_per_tester)
    split_starts = np.union1d(index.testers.starts, np.flatnonzero(becomes_own_tester))
    split_testers = replace(index.testers, starts=split_starts)
    by_first_row = np.argsort(_first_rows(split_testers))
    return replace(index, testers=split_testers.take(by_first_row))


def _with_tester_ids(index: Index, tester_id: pa.Array) -> Index:
    mate = ids.find(index.probe_subject, tester_id)
    return replace(index, tester_id=tester_id, probes=replace(index.probes, mate=mate))


def _keys_by_id(
    inputs: list[Input], indexes: list[Index], subjects_by_input: list[pa.Array], labels: Collection[str]
) -> list[pa.Array] | None:
    """None unless every input has the same ids for these labels' templates, and no id twice."""
    if not all(_template_id_variable(data) in data.variables for data in inputs):
        return None
    keys_by_input = []
    split_keys_by_input = []
    for data, index, subjects in zip(inputs, indexes, subjects_by_input, strict=True):
        template_ids = _of_first_templates(data, index, _template_id_variable(data))
        keys = _keys(subjects, template_ids, labels)
        keys_by_input.append(keys)
        split_keys_by_input.append(keys.filter(_among(subjects, labels)).sort())
    distinct_in_first = pc.unique(split_keys_by_input[0])
    all_agree = all(split_keys.equals(distinct_in_first) for split_keys in split_keys_by_input)
    return keys_by_input if all_agree else None


def _keys_by_row(
    first_index: Index, subjects_by_input: list[pa.Array], labels: Collection[str]
) -> list[pa.Array] | None:
    """None unless every input enrols its subjects in the same order."""
    first_subjects = subjects_by_input[0]
    if not all(subjects.equals(first_subjects) for subjects in subjects_by_input):
        return None
    row_numbers = ids.as_text(_first_rows(first_index.testers), "row")
    shared_keys = _keys(first_subjects, row_numbers, labels)
    return [shared_keys] * len(subjects_by_input)


def _keys(subjects: pa.Array, template_ids: pa.Array, labels: Collection[str]) -> pa.Array:
    """A tester goes by its subject or, if that is one of these labels, by "label #id"."""
    separator = pa.scalar(" #", pa.large_string())
    subject_and_id = pc.binary_join_element_wise(subjects, template_ids, separator)
    return pc.if_else(_among(subjects, labels), subject_and_id, subjects)


def _template_id_variable(data: Input) -> str:
    return "sample_id" if data.kind == "features" else "gallery_id"


def _tester_labels(data: Input, index: Index) -> pa.Array:
    """As the input gives them."""
    subject_variable = "subject" if data.kind == "features" else "gallery_subject"
    return _of_first_templates(data, index, subject_variable)


def _of_first_templates(data: Input, index: Index, variable_name: str) -> pa.Array:
    """A variable's value for each tester's first template, as text."""
    values = by_rows(data.variables[variable_name]).read(_first_rows(index.testers))
    return _as_text(values, variable_name)


def _as_text(values: np.ndarray, variable_name: str) -> pa.Array:
    """Only the subjects of features may be missing."""
    convert = ids.as_subjects if variable_name == "subject" else ids.as_text
    return convert(values, variable_name)


def _first_rows(testers: Testers) -> np.ndarray:
    """The input's row of each tester's first template."""
    first_templates = testers.starts[:-1]
    return testers.rows[first_templates]


def merged_junk(
    client: Client, source: TileSource, index: Index, sample: Sample, owners: pa.Array, doubted: Collection[str]
) -> set[str]:
    """The other crowded labels whose samples, by this matcher, are nearer to strangers than to mates.

    ``owners`` are those of the sampled probes.
    """
    crowded = [label for label in crowded_labels(index) if label not in doubted]
    ordinary_mated = sample.mated[~_among(owners, crowded) & np.isfinite(sample.mated)]
    if not len(ordinary_mated) or not len(sample.non_matches):
        return set()
    halfway_score = (np.median(ordinary_mated) + np.median(sample.non_matches)) / 2

    has_features = bool(sample.matcher.metric)
    calls = [(source, *pairs_within(index, label, has_features)) for label in crowded]
    median_within_label = run_all(client, "Checking labels", median_score, calls)
    return {label for label, score in zip(crowded, median_within_label, strict=True) if score < halfway_score}


def junk_notices(labels: Collection[str]) -> Iterator[Notice]:
    for label in sorted(labels):
        yield Notice(
            "junk-label",
            f"The label {label!r} has far more samples than the others, and they do not look like one person. Its "
            "templates are merged into one column, so an audit cannot take them as distractors. "
            + _REMEDY.format(label),
        )
