"""Tell the user of each option that changes nothing for this input, and of any input that is passed over."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from riskscale.analysis.base import Grouping
from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import JoinedInput, as_labels, parts_of
from riskscale.inputs.schema import Input, Kind, by_rows
from riskscale.options.audit import AuditOptions, Selection
from riskscale.runtime.pieces import Piece, load, numbers
from riskscale.scan.index import Index
from riskscale.storage.variables import VARIABLES
from riskscale.summary import ScanSettings

_OPTION = "no-effect"
_INPUT = "unused-input"
_SLAB = 1 << 20
_OF_SCORES = {"probe_subject", "probe_id", "gallery_subject", "gallery_id", "higher_is_better"}
#: Besides its main variable, those of the schema that an audit of each kind of input reads.
_READ: dict[Kind, set[str]] = {
    "features": {"subject", "sample_id", "enrolled", "trained_on", "higher_is_better"},
    "scores": {*_OF_SCORES, "compared"},
    "owner-tester": {*_OF_SCORES, "compared", "mated_scores"},
    "candidates": {*_OF_SCORES, "candidate_subject"},
}


def about_audit(
    data: Input,
    cohort: Input | None,
    index: Index,
    groupings: Iterable[Grouping],
    settings: ScanSettings,
    options: AuditOptions,
) -> Iterator[Notice]:
    yield from about_selection(data, cohort, index, options)
    yield from _direction(data, settings, options)
    for grouping in groupings:
        if len(grouping.names) == 1:
            message = f"--by {grouping.attribute} compares nothing: every probe is in the group {grouping.names[0]!r}."
            yield Notice(_OPTION, message)


def about_selection(data: Input, cohort: Input | None, index: Index, rules: Selection) -> Iterator[Notice]:
    """What ``audit`` and ``plan`` share."""
    for file in parts_of(data):
        yield from _unread_variables(file)
    if isinstance(data, JoinedInput):
        yield from _overruled_enrolment(data)
        yield from _merged_distractors(data, index)
    if rules.as_distractors and data.kind == "scores":
        yield from _dropped_rows(data, rules)
    if cohort:
        yield from _kept_in_cohort(cohort, rules)


def _unread_variables(file: Input) -> Iterator[Notice]:
    """Variables whose names promise an effect."""
    read = _READ[file.kind]
    for name in file.variables:
        if name in VARIABLES and name not in (*read, file.main):
            yield Notice(_INPUT, f"'{name}' in {file.name} is not used: it has no meaning beside '{file.main}'.")
        elif name.lower() in read and name.lower() not in file.variables:
            message = f"'{name}' in {file.name} is taken for an attribute. If it means '{name.lower()}', spell it so."
            yield Notice(_INPUT, message)


def _overruled_enrolment(data: JoinedInput) -> Iterator[Notice]:
    roles = [(file, True, "--distractors enrols") for file in data.distractors]
    if data.probes:
        roles += [(data.gallery, True, "--probes enrols"), (data.probes, False, "--probes searches with")]
    for file, is_enrolled, effect in roles:
        if "enrolled" not in file.variables:
            continue
        overruled = sum(int((flags.astype(bool) != is_enrolled).sum()) for flags in _slabs(file, "enrolled"))
        if overruled:
            yield Notice(
                _INPUT,
                f"{effect} every sample of {file.name}, though its variable 'enrolled' says otherwise for "
                f"{overruled:,} of them. If they do not belong, remove them from that file.",
            )


def _slabs(file: Input, name: str) -> Iterator[np.ndarray]:
    variable = by_rows(file.variables[name])
    count = variable.shape[0]
    for start in range(0, count, _SLAB):
        yield variable.read(np.arange(start, min(start + _SLAB, count)))


def _merged_distractors(data: JoinedInput, index: Index) -> Iterator[Notice]:
    if sum("subject" in file.variables for file in data.distractors) < 2:
        return
    file_ends = np.cumsum([file.sizes["sample"] for file in data.parts])
    if merged := sum(index.gallery.each(_testers_in_two_files, file_ends)):
        yield Notice(
            "merged-distractors",
            f"{merged:,} labels are in more than one file of --distractors, and each counts as one person. If the "
            "files number their people separately, give them other labels, or none.",
        )


def _testers_in_two_files(piece: Piece, file_ends: np.ndarray) -> int:
    table = load(piece)
    tester = numbers(table, "tester")
    file = np.searchsorted(file_ends, numbers(table, "row"), side="right")
    changes_file = (np.diff(tester) == 0) & (np.diff(file) != 0)
    return len(np.unique(tester[1:][changes_file]))


def _labelled(file: Input, name: str, labels: Iterable[str]) -> int:
    """How many rows have one of these labels."""
    wanted = ids.as_text(np.array(list(labels), object), "label")
    return sum(pc.sum(pc.is_in(ids.as_text(as_labels(slab), name), wanted)).as_py() for slab in _slabs(file, name))


def _dropped_rows(data: Input, rules: Selection) -> Iterator[Notice]:
    if rows := _labelled(data, "probe_subject", rules.as_distractors):
        columns = _labelled(data, "gallery_subject", rules.as_distractors)
        yield Notice(
            _INPUT,
            f"--as-distractors enrols {columns:,} columns, and leaves out the {rows:,} probes with those labels, "
            "since a row of scores cannot be enrolled.",
        )


def _kept_in_cohort(cohort: Input, rules: Selection) -> Iterator[Notice]:
    if rules.leave_out and "subject" in cohort.variables and (kept := _labelled(cohort, "subject", rules.leave_out)):
        yield Notice(
            _OPTION,
            f"--leave-out has no effect on the cohort of --normalise, where {kept:,} samples have those labels. "
            "If they do not belong, remove them from that file.",
        )


def _direction(data: Input, settings: ScanSettings, options: AuditOptions) -> Iterator[Notice]:
    flag = "--higher-is-better" if settings.higher_is_better else "--lower-is-better"
    if settings.metric and options.higher_is_better is not None:
        yield Notice(_OPTION, f"{flag} has no effect on features: the {settings.metric} metric sets the direction.")
    cause = f"the {settings.metric} metric (see --metric)" if settings.metric else flag
    for file in parts_of(data):
        if _states(file, not settings.higher_is_better):
            stated = "lower" if settings.higher_is_better else "higher"
            yield Notice(_INPUT, f"{file.name} says that {stated} scores are better, and {cause} overrules it.")


def _states(file: Input, higher_is_better: bool) -> bool:
    """Unlike ``Input.stated_direction``, this passes over a value that is neither true nor false: it is overruled."""
    variable = file.variables.get("higher_is_better")
    stated = file.attributes.get("higher_is_better") if variable is None else variable.whole()
    return str(stated).lower() in (("true", "1") if higher_is_better else ("false", "0"))
