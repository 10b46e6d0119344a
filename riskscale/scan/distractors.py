"""Which distractors take no part in an audit, since they are known to be the pilot's own people."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import JoinedInput, all_subjects
from riskscale.inputs.schema import Input, by_rows
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Site
from riskscale.scan.lookup import rows_with


class LeftOut(NamedTuple):
    """Rows of the input."""

    by_label: np.ndarray = np.empty(0, np.int64)
    by_verdict: np.ndarray = np.empty(0, np.int64)

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self)

    def notices(self) -> Iterator[Notice]:
        if len(self.by_label):
            yield Notice(
                "distractors-left-out",
                f"{len(self.by_label):,} samples of the distractors have the label of someone in the gallery or among "
                "the probes, and are left out. If the files only number their people separately, give the distractors "
                "other labels.",
            )
        if len(self.by_verdict):
            yield Notice(
                "distractors-left-out",
                f"{len(self.by_verdict):,} samples of the distractors are left out, since a verdict says that they are "
                "of the pilot's own people.",
            )


def own_people(data: Input, rules: Selection, confirmed: Sequence[str], site: Site) -> LeftOut:
    """``confirmed`` are the subjects, among the distractors, that a verdict has found to be in the pilot."""
    if not isinstance(data, JoinedInput) or not data.distractors:
        return LeftOut()
    subjects = by_rows(data.variables["subject"])
    labels = _labels_of_pilot(data, rules)
    by_label, _ = rows_with(labels, subjects, site, within=_rows_that_may_have(labels, data))
    by_verdict, _ = rows_with(ids.text_array(confirmed), subjects, site, within=[data.distractor_rows])
    return LeftOut(by_label=by_label, by_verdict=np.setdiff1d(by_verdict, by_label))


def _labels_of_pilot(data: JoinedInput, rules: Selection) -> pa.Array:
    """Without those that stand for nobody."""
    subjects = [all_subjects(file) for file in (data.gallery, data.probes) if file]
    labels = pc.unique(pa.concat_arrays(subjects))
    for_nobody = ids.text_array([ids.UNLABELLED, *rules.leave_out, *rules.as_distractors])
    return labels.filter(pc.invert(pc.is_in(labels, for_nobody)))


def _rows_that_may_have(labels: pa.Array, data: JoinedInput) -> list[range]:
    """A distractor without a label is named by its row, and a pilot could have such a name for a label."""
    if pc.any(pc.starts_with(labels, "distractor ")).as_py():
        return [data.distractor_rows]
    rows_of_files = data.rows_of_parts[1:]
    return [rows for file, rows in zip(data.distractors, rows_of_files, strict=False) if "subject" in file.variables]
