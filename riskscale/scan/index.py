"""Who is who: which rows are probes, which templates make up each tester, and which tester is each probe's mate.

For example, features with the subjects ``a a b b c`` and no variable ``enrolled`` enrol each subject's first sample.
The testers 0, 1 and 2 then have the rows 0, 2 and 4, and the probes are the rows 1 and 3, with the mates 0 and 1.

Ids are turned into numbers here, once, so that the tasks handle only integers.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.joined import enrolled_samples
from riskscale.data.schema import Input
from riskscale.errors import InputError, Notice
from riskscale.options.audit import Selection
from riskscale.scan.selection import Samples, left_without_mate, occasions, without_labels
from riskscale.summary import DRAWS

NO_LABELS = "For a gallery with no labels or no probes, use 'riskscale duplicates'."
FOLD_TESTERS = 100_000
PANEL_PROBES = 5_000


@dataclass(frozen=True)
class Probes:
    """Some probes. ``rows`` are positions in the input; ``sample`` numbers their ids, or is -1."""

    rows: np.ndarray
    sample: np.ndarray
    mate: np.ndarray  # The tester number of the probe's own subject, or -1.

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: slice | np.ndarray) -> Self:
        return type(self)(self.rows[chosen], self.sample[chosen], self.mate[chosen])


@dataclass(frozen=True)
class Testers:
    """Some enrolled subjects. Tester ``t`` has the templates ``rows[starts[t]:starts[t + 1]]``."""

    rows: np.ndarray
    starts: np.ndarray
    sample: np.ndarray  # For each template, the number of the probe sample that it is, or -2.

    def __len__(self) -> int:
        return len(self.starts) - 1

    def span(self, first: int, stop: int) -> Self:
        templates = slice(self.starts[first], self.starts[stop])
        return type(self)(
            self.rows[templates], self.starts[first : stop + 1] - self.starts[first], self.sample[templates]
        )

    def take(self, chosen: np.ndarray) -> Self:
        """The chosen testers, which may repeat."""
        counts = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.concatenate([[0], np.cumsum(counts)])
        templates = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], counts)
        return type(self)(self.rows[templates], starts, self.sample[templates])

    def cuts(self, templates: int) -> list[tuple[int, int]]:
        """Split into runs of about this many templates, never inside a tester."""
        bounds = np.searchsorted(self.starts, np.arange(0, len(self.rows), templates))
        edges = np.unique(np.append(bounds, len(self))).tolist()
        return list(pairwise(edges))


@dataclass(frozen=True)
class Index:
    probes: Probes
    testers: Testers
    probe_subject: pa.Array
    probe_id: pa.Array | None
    tester_id: pa.Array
    notices: tuple[Notice, ...] = ()
    # A probe does not meet a template of its own subject if these numbers are equal. By default they are ``sample``.
    occasions: tuple[np.ndarray, np.ndarray] | None = None
    left_out: int = 0  # Probes that ``ignore_same`` left without a mate. They are not among ``probes``.

    def probe_names(self) -> dict[str, Any]:
        """Without sample ids, a probe goes by its row."""
        sample = ids.as_text(self.probes.rows, "row") if self.probe_id is None else self.probe_id
        return {"probe_subject": ids.to_numpy(self.probe_subject), "probe_id": ids.to_numpy(sample)}

    @cached_property
    def place(self) -> np.ndarray:
        """Each tester's place in the order of the ids. It settles ties, so that the order of the rows does not."""
        return pc.rank(self.tester_id).to_numpy().astype(np.int32) - 1

    def ids_at(self, places: np.ndarray) -> np.ndarray:
        """The ids of the testers at these places in the order of the ids."""
        numbers = np.empty_like(self.place)
        numbers[self.place] = np.arange(len(numbers))
        return ids.to_numpy(self.tester_id.take(numbers[places]))

    def folds(self, seed: int) -> np.ndarray:
        """Each tester's fold: the random group of testers that it belongs to in backtests, or -1 for none.

        Testers are ordered by a hash of their ids, and the first 100,000 are dealt out in turn, which keeps the folds
        even.
        """
        hashed = ids.hashes(self.tester_id, seed)
        taking_part = np.argpartition(hashed, min(FOLD_TESTERS, len(hashed)) - 1)[:FOLD_TESTERS]
        fold = np.full(len(hashed), -1, np.int8)
        turn = np.arange(len(taking_part))
        fold[taking_part[np.argsort(hashed[taking_part])]] = turn % DRAWS + DRAWS * (turn % 100 >= DRAWS)
        return fold

    def panel(self, mated: np.ndarray, seed: int) -> np.ndarray:
        """The probes whose counts are also kept fold by fold: a seeded sample of those with a mated score.

        The choice must not depend on the order of the rows. So a probe is identified by its subject and by its position
        among that subject's probes, sorted by id or, without ids, by mated score.
        """
        subject = ids.hashes(self.probe_subject, seed)
        order = np.lexsort((mated if self.probe_id is None else ids.hashes(self.probe_id, seed), subject))
        order = order[~np.isnan(mated[order])]
        turn = np.arange(len(order)) - np.searchsorted(subject[order], subject[order])
        return np.sort(order[np.argsort(ids.mix(subject[order] + turn.astype(np.uint64)))[:PANEL_PROBES]])


def build_index(data: Input, rules: Selection | None = None) -> Index:
    rules = rules or Selection()
    probes, templates = without_labels(data, *(_of_features if data.kind == "features" else _of_scores)(data), rules)
    if not len(probes.rows) or not len(templates.rows):
        raise InputError(
            f"No probe has a mate: {'every' if len(templates.rows) else 'no'} sample is enrolled. Some subject needs "
            "both an enrolled sample and another one; see --probes, or the variable 'enrolled'. " + NO_LABELS
        )
    index = (
        _assemble(probes, templates)
        if rules.ignore_same is None
        else _ignoring(data, probes, templates, rules.ignore_same)
    )
    index = _with_ids_checked(data, index)
    if data.kind != "owner-tester":
        if not (index.probes.mate >= 0).any():
            raise InputError(
                f"No probe has a mate: no probe's subject (such as {index.probe_subject[0].as_py()!r}) is among "
                f"the enrolled subjects (such as {index.tester_id[0].as_py()!r}). Check that the ids agree. "
                + NO_LABELS
                * (data.kind == "features")
            )
        if len(index.testers) < 2:
            raise InputError("Only one subject is enrolled, and a gallery size must be at least 2. Enrol others.")
    return index


def note_training(index: Index, data: Input) -> Index:
    """Warn if the input says that a transform was trained on some of its samples."""
    if data.kind != "features" or "trained_on" not in data.variables or not (seen := data.flags("trained_on")).any():
        return index
    message = (
        f"The transform was trained on at least {seen[index.probes.rows].sum():,} of the probes and "
        f"{seen[index.testers.rows].sum():,} of the templates, which flatters the rates. Audit unseen samples."
    )
    return replace(index, notices=(*index.notices, Notice("trained-on", message)))


def _text(data: Input, name: str) -> pa.Array | None:
    return ids.as_text(data.variables[name].whole(), name) if name in data.variables else None


def _of_features(data: Input) -> tuple[Samples, Samples]:
    subject = ids.as_text(data.variables["subject"].whole(), "subject")
    every, enrolled = (
        Samples(np.arange(len(subject)), subject, _text(data, "sample_id")),
        enrolled_samples(data, subject),
    )
    return every.take(np.flatnonzero(~enrolled)), every.take(np.flatnonzero(enrolled))


def _of_scores(data: Input) -> tuple[Samples, Samples]:
    def side(name: str) -> Samples:
        rows, subject = np.arange(data.sizes[name]), _text(data, f"{name}_subject")
        return Samples(rows, ids.as_text(rows, name) if subject is None else subject, _text(data, f"{name}_id"))

    return side("probe"), side("gallery")


def _ignoring(data: Input, probes: Samples, templates: Samples, attribute: str) -> Index:
    of_probes, of_templates = occasions(data, probes, templates, attribute)
    if not len(kept := np.flatnonzero(~left_without_mate(probes, templates, of_probes, of_templates))):
        raise InputError(
            f"Every probe has the same {attribute} as all of its mates. Enrol others, or drop --ignore-same."
        )
    index = _assemble(probes.take(kept), templates)
    in_order = of_templates[np.searchsorted(templates.rows, index.testers.rows)]
    return replace(index, occasions=(of_probes[kept], in_order), left_out=len(probes.rows) - len(kept))


def _with_ids_checked(data: Input, index: Index) -> Index:
    notices = []
    if data.kind == "owner-tester":
        if {"probe_subject", "gallery_subject"} <= data.variables.keys() and (index.probes.mate >= 0).any():
            message = (
                "Some owners' ids are also in 'gallery_subject'. With 'mated_scores', every column counts as a "
                "tester; if those columns are the mates, remove 'mated_scores'."
            )
            notices.append(Notice("owner-among-testers", message))
        index = replace(index, probes=replace(index.probes, mate=np.full(len(index.probes), -1)))
    elif shared := _shared_across_subjects(index):
        if data.kind == "features":
            raise InputError("One 'sample_id' belongs to two different subjects. Give each sample an id of its own.")
        message = (
            f"{shared:,} templates have the id of another subject's probe, and were not compared with it. "
            "If 'probe_id' and 'gallery_id' are numbered separately, remove them."
        )
        notices.append(Notice("shared-sample-id", message))
    return replace(index, notices=tuple(notices))


def _assemble(probes: Samples, templates: Samples) -> Index:
    """Number the subjects and samples, and group the templates by tester."""
    if blank := pc.sum(pc.equal(templates.subject, "")).as_py():
        raise InputError(f"{blank:,} enrolled templates have an empty subject id. Give each one its subject.")
    tester, tester_id = ids.number(templates.subject)
    order = np.argsort(tester, kind="stable")
    starts = np.concatenate([[0], np.cumsum(np.bincount(tester))])
    probe_sample, template_sample = np.full(len(probes.rows), -1, np.int32), np.full(len(order), -2, np.int32)
    if probes.id is not None and templates.id is not None:
        probe_sample, distinct = ids.number(probes.id)
        template_sample = pc.index_in(templates.id, value_set=distinct).fill_null(-2).to_numpy()[order]
    return Index(
        Probes(probes.rows, probe_sample, ids.find(probes.subject, tester_id)),
        Testers(templates.rows[order], starts, template_sample),
        probes.subject,
        probes.id,
        tester_id,
    )


def _shared_across_subjects(index: Index) -> int:
    """How many templates have the sample id of a probe of another subject."""
    templates = np.flatnonzero(index.testers.sample >= 0)
    if not len(templates):
        return 0
    mate_of_sample = np.empty(index.probes.sample.max() + 1, np.int64)
    mate_of_sample[index.probes.sample] = index.probes.mate
    tester = np.searchsorted(index.testers.starts, templates, side="right") - 1
    return int((mate_of_sample[index.testers.sample[templates]] != tester).sum())
