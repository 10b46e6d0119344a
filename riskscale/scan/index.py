"""Who is who: which rows are probes, which templates make up each tester, and which tester is each probe's mate.

For example, features with the subjects ``a a b b c`` and no variable ``enrolled`` enrol each subject's first sample.
The testers 0, 1 and 2 then have the rows 0, 2 and 4, and the probes are the rows 1 and 3, with the mates 0 and 1.

Ids are turned into numbers here, once, so that the tasks handle only integers. The whole list of testers is the
``gallery``, which may lie in scratch files. The index itself holds the probes, and the few testers that go with them.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.schema import Input, as_flags, by_rows, is_portable
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Piece, Site, column, load, numbers
from riskscale.scan.gallery import Gallery, build_gallery, tester_starts
from riskscale.scan.identity import by_vectors, shared_across_subjects
from riskscale.scan.occasions import Side, find_occasions
from riskscale.scan.samples import SampleReader
from riskscale.scan.selection import Samples, check_labels

NO_LABELS = "For a gallery with no labels or no probes, use 'riskscale duplicates'."
PILOT_RUNS, PILOT_PROBES, PILOT_TESTERS = 4, 64, 128  # The pilot has this many runs, each of so many of either.
PANEL_PROBES = 5_000


@dataclass(frozen=True)
class Probes:
    """Some probes. ``rows`` are positions in the input; ``sample`` numbers the samples, or is -1."""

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

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        """From some rows of a ``Gallery``."""
        return cls(numbers(table, "row"), tester_starts(numbers(table, "tester")), numbers(table, "sample"))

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
    """``testers`` are the probes' mates and a few others or, if the gallery is in memory, everyone.

    A probe's ``mate`` is a position among them, and ``numbers`` gives each one's number in the whole gallery.
    """

    gallery: Gallery
    numbers: np.ndarray
    probes: Probes
    testers: Testers
    probe_subject: pa.Array
    probe_id: pa.Array | None
    tester_id: pa.Array
    notices: tuple[Notice, ...] = ()
    # With ``ignore_same``, a probe does not meet a template of its own subject if these numbers are equal.
    occasions: tuple[np.ndarray, np.ndarray] | None = None
    left_out: int = 0  # Probes that ``ignore_same`` left without a mate. They are not among ``probes``.

    def probe_names(self) -> dict[str, Any]:
        """Without sample ids, a probe goes by its row."""
        sample = ids.as_text(self.probes.rows, "row") if self.probe_id is None else self.probe_id
        return {"probe_subject": ids.to_numpy(self.probe_subject), "probe_id": ids.to_numpy(sample)}

    def numbered_probes(self) -> Probes:
        """With each mate's number in the whole gallery."""
        return replace(self.probes, mate=np.append(self.numbers, -1)[self.probes.mate])

    def sides(self) -> tuple[Side, Side]:
        """The probes, and the templates of ``testers``. A subject's number is its position among those."""
        tester = np.repeat(np.arange(len(self.testers)), np.diff(self.testers.starts))
        probes = Side(self.probes.rows, self.probes.mate, self.probes.sample)
        return probes, Side(self.testers.rows, tester, self.testers.sample)

    def kept_apart(self) -> tuple[Probes, Testers]:
        """For ``TileSource.mated``: where there are occasions, they are a second column of ``sample``."""
        if self.occasions is None:
            return self.probes, self.testers
        of_probes, of_templates = self.occasions
        probes = replace(self.probes, sample=np.column_stack([self.probes.sample, of_probes]))
        return probes, replace(self.testers, sample=np.column_stack([self.testers.sample, of_templates]))

    def with_notices(self, *notices: Notice) -> Self:
        return replace(self, notices=(*self.notices, *notices))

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


def pilot_positions(count: int, run: int) -> np.ndarray:
    """A few stretches of ``run`` positions, evenly spread, which cover the input while touching few chunks."""
    if count <= PILOT_RUNS * run:
        return np.arange(count)
    return (np.linspace(0, count - run, PILOT_RUNS).astype(np.int64)[:, None] + np.arange(run)).ravel()


def build_index(
    data: Input, rules: Selection | None = None, seed: int = 0, site: Site | None = None, *, read_vectors: bool = True
) -> Index:
    """Without a ``site``, the whole gallery is held in this process.

    Without ``read_vectors``, no probe in features is found to be a template too. That serves only to count the work.
    """
    check_labels(data, rules := rules or Selection())
    is_matrix = data.kind != "features"
    reader = SampleReader.of(data, "gallery" if is_matrix else "sample", rules)
    probe_side = SampleReader.of(data, "probe", rules) if is_matrix else None
    # The summary of candidate lists names every subject, so nothing would be gained by pieces.
    site = site if site and data.kind != "candidates" else Site()
    gallery, searching = build_gallery(reader, probe_side, seed, site)
    if not len(searching) or not len(gallery):
        raise InputError(
            f"No probe has a mate: {'every' if len(gallery) else 'no'} sample is enrolled. Some subject needs "
            "both an enrolled sample and another one; see --probes, or the variable 'enrolled'. " + NO_LABELS
        )
    probes = Samples.of(searching)
    if gallery.site.scratch:
        subjects = pa.concat_arrays([pc.unique(probes.subject), pa.array(gallery.largest, pa.large_string())])
        same_sample = np.arange(0 if probes.id is None else len(probes.id), dtype=np.int32)
        held = gallery.whole_testers(
            subject=subjects, tester=pilot_positions(len(gallery), PILOT_TESTERS), sample=same_sample
        )
    else:
        held = load(gallery.pieces[0])
    index = _assemble(gallery, probes, held)
    if data.kind != "features":
        index = _with_ids_checked(data, index)
    elif read_vectors:
        index = _with_vectors_checked(data, index)
    else:
        index = replace(index, probes=replace(index.probes, sample=np.full(len(index.probes), -1)))
    if data.kind != "owner-tester":
        if not (index.probes.mate >= 0).any():
            raise InputError(
                f"No probe has a mate: no probe's subject (such as {index.probe_subject[0].as_py()!r}) is among "
                f"the enrolled subjects (such as {index.tester_id[0].as_py()!r}). Check that the ids agree. "
                + NO_LABELS
                * (data.kind == "features")
            )
        if len(gallery) < 2:
            raise InputError("Only one subject is enrolled, and a gallery size must be at least 2. Enrol others.")
    return index if rules.ignore_same is None else _ignoring(data, index, rules.ignore_same)


def note_training(index: Index, data: Input) -> Index:
    """Warn if the input says that a transform was trained on some of its samples."""
    if data.kind != "features" or "trained_on" not in data.variables:
        return index
    flags = by_rows(data.variables["trained_on"])
    probes = as_flags(flags.read(index.probes.rows), "trained_on").sum()
    templates = sum(index.gallery.each(_count_trained, flags, here=not is_portable(flags)))
    message = (
        f"The transform was trained on at least {probes:,} of the probes and "
        f"{templates:,} of the templates, which flatters the rates. Audit unseen samples."
    )
    return index.with_notices(Notice("trained-on", message)) if probes or templates else index


def _count_trained(piece: Piece, flags: Any) -> int:
    return int(as_flags(flags.read(numbers(load(piece), "row")), "trained_on").sum())


def _ignoring(data: Input, index: Index, attribute: str) -> Index:
    occasions = find_occasions(data, *index.sides(), attribute)
    kept = np.flatnonzero(~occasions.left_without_mate)
    if not (index.probes.mate[kept] >= 0).any():
        raise InputError(
            f"Every probe has the same {attribute} as all of its mates. Enrol others, or drop --ignore-same."
        )
    return replace(
        index.with_notices(*occasions.notices),
        probes=index.probes.take(kept),
        probe_subject=index.probe_subject.take(kept),
        probe_id=index.probe_id and index.probe_id.take(kept),
        occasions=(occasions.of_probes[kept], occasions.of_templates),
        left_out=len(index.probes) - len(kept),
    )


def _with_vectors_checked(data: Input, index: Index) -> Index:
    of_probes, of_templates, notices = by_vectors(data, *index.sides())
    return replace(
        index.with_notices(*notices),
        probes=replace(index.probes, sample=of_probes),
        testers=replace(index.testers, sample=of_templates),
    )


def _with_ids_checked(data: Input, index: Index) -> Index:
    if data.kind == "owner-tester":
        if {"probe_subject", "gallery_subject"} <= data.variables.keys() and (index.probes.mate >= 0).any():
            message = (
                "Some owners' ids are also in 'gallery_subject'. With 'mated_scores', every column counts as a "
                "tester; if those columns are the mates, remove 'mated_scores'."
            )
            index = index.with_notices(Notice("owner-among-testers", message))
        index = replace(index, probes=replace(index.probes, mate=np.full(len(index.probes), -1)))
    if not (index.testers.sample >= 0).any():
        return index
    return index.with_notices(*shared_across_subjects(*index.sides()))


def _assemble(gallery: Gallery, probes: Samples, held: pa.Table) -> Index:
    testers = Testers.of(held)
    tester_id = column(held, "subject").take(testers.starts[:-1])
    sample = np.full(len(probes.rows), -1, np.int32)
    if probes.id is not None and "id" in held.column_names:
        sample = ids.number(probes.id)[0]
    return Index(
        gallery,
        numbers(held, "tester")[testers.starts[:-1]],
        Probes(probes.rows, sample, ids.find(probes.subject, tester_id)),
        testers,
        probes.subject,
        probes.id,
        tester_id,
    )
