"""Who is who: which rows are probes, which templates make up each tester, and which tester is each probe's mate.

For example, features with the subjects ``a a b b c`` and no variable ``enrolled`` enrol each subject's first sample.
The testers 0, 1 and 2 then have the rows 0, 2 and 4, and the probes are the rows 1 and 3, with the mates 0 and 1.

Ids are turned into numbers here, once, so that the tasks handle only integers. The whole list of testers is the
``gallery``, which may lie in scratch files. The index itself holds the probes, and the few testers that go with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError, NoSubjectsError, Notice
from riskscale.inputs import ids
from riskscale.inputs.door import NO_LABELS
from riskscale.inputs.schema import Input, RowReader, as_flags, by_rows, is_portable
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Piece, Site, column, load, numbers
from riskscale.scan.distractors import LeftOut, own_people
from riskscale.scan.gallery import Gallery, build_gallery, tester_starts
from riskscale.scan.identity import by_vectors, shared_across_subjects
from riskscale.scan.occasions import Occasions, find_occasions
from riskscale.scan.samples import NOT_A_PROBE, NOT_A_TEMPLATE, SampleKeys, SampleReader
from riskscale.scan.selection import check_labels

NO_MATE = -1  # The mate of a probe whose subject is not enrolled. It is what `ids.find` gives for an absent id.

# The pilot is the sample of scores from which the histogram's bins are chosen. It is read in runs, to touch few chunks.
PILOT_RUNS = 4  # Along each side.
PILOT_PROBES = 64  # In each run.
PILOT_TESTERS = 128  # In each run.
PANEL_PROBES = 5_000  # The most that take part in backtests. Each has counts and best scores for every fold.


@dataclass(frozen=True)
class Probes:
    """Some probes."""

    rows: np.ndarray  # Positions in the input.
    sample: np.ndarray  # The number of the sample, or NOT_A_TEMPLATE.
    mate: np.ndarray  # The tester number of the probe's own subject, or NO_MATE.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_mated(self) -> np.ndarray:
        """Which probes' subjects are enrolled."""
        return self.mate != NO_MATE

    def take(self, chosen: slice | np.ndarray) -> Self:
        return type(self)(rows=self.rows[chosen], sample=self.sample[chosen], mate=self.mate[chosen])


@dataclass(frozen=True)
class Testers:
    """Some enrolled subjects. Tester ``t`` has the templates ``rows[starts[t]:starts[t + 1]]``."""

    rows: np.ndarray
    starts: np.ndarray
    sample: np.ndarray  # For each template, the number of the probe sample that it is, or NOT_A_PROBE.

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        """From some rows of a ``Gallery``."""
        starts = tester_starts(numbers(table, "tester"))
        return cls(rows=numbers(table, "row"), starts=starts, sample=numbers(table, "sample"))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def template_counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def tester_of_template(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.template_counts())

    def include_probes(self) -> bool:
        """Whether any template is also a probe."""
        return bool((self.sample != NOT_A_PROBE).any())

    def span(self, first: int, stop: int) -> Self:
        templates = slice(self.starts[first], self.starts[stop])
        starts_from_zero = self.starts[first : stop + 1] - self.starts[first]
        return type(self)(rows=self.rows[templates], starts=starts_from_zero, sample=self.sample[templates])

    def take(self, chosen: np.ndarray) -> Self:
        """The chosen testers, which may repeat."""
        template_counts = self.starts[chosen + 1] - self.starts[chosen]
        new_starts = np.concatenate([[0], np.cumsum(template_counts)])
        distance_moved = self.starts[chosen] - new_starts[:-1]
        templates = np.arange(new_starts[-1]) + np.repeat(distance_moved, template_counts)
        return type(self)(rows=self.rows[templates], starts=new_starts, sample=self.sample[templates])

    def cuts(self, templates: int) -> list[tuple[int, int]]:
        """Split into runs of about this many templates, never inside a tester."""
        even_cuts = np.arange(0, len(self.rows), templates)
        first_testers = np.searchsorted(self.starts, even_cuts)
        bounds = np.unique(np.append(first_testers, len(self)))
        return list(pairwise(bounds.tolist()))


class ProbeNames(TypedDict):
    """The fields of a summary that say who each probe is."""

    probe_subject: np.ndarray
    probe_id: np.ndarray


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
    input_rows: np.ndarray | None = None  # If the probes are averages, the row of each one's first sample.
    own_people: LeftOut = field(default_factory=LeftOut)  # The distractors that are left out.

    def probe_names(self) -> ProbeNames:
        """Without sample ids, a probe goes by its row."""
        rows = self.probes.rows if self.input_rows is None else self.input_rows
        probe_id = ids.as_text(rows, "row") if self.probe_id is None else self.probe_id
        return {"probe_subject": ids.to_numpy(self.probe_subject), "probe_id": ids.to_numpy(probe_id)}

    def numbered_probes(self) -> Probes:
        """With each mate's number in the whole gallery."""
        mate_in_gallery = np.where(self.probes.is_mated, self.numbers[self.probes.mate], NO_MATE)
        return replace(self.probes, mate=mate_in_gallery)

    def sample_keys(self) -> tuple[SampleKeys, SampleKeys]:
        """Of the probes, and of the templates of ``testers``. A subject's number is its position among those."""
        probes = SampleKeys(rows=self.probes.rows, subject=self.probes.mate, sample=self.probes.sample)
        tester = self.testers.tester_of_template()
        templates = SampleKeys(rows=self.testers.rows, subject=tester, sample=self.testers.sample)
        return probes, templates

    def kept_apart(self) -> tuple[Probes, Testers]:
        """For ``TileSource.mated``: where there are occasions, they are a second column of ``sample``."""
        if self.occasions is None:
            return self.probes, self.testers
        probe_occasion, template_occasion = self.occasions
        probes = replace(self.probes, sample=np.column_stack([self.probes.sample, probe_occasion]))
        testers = replace(self.testers, sample=np.column_stack([self.testers.sample, template_occasion]))
        return probes, testers

    def with_notices(self, *notices: Notice) -> Self:
        return replace(self, notices=(*self.notices, *notices))

    def panel(self, mated: np.ndarray, seed: int) -> np.ndarray:
        """The probes whose counts are also kept fold by fold: a seeded sample of those with a mated score.

        The choice must not depend on the order of the rows. So a probe is identified by its subject and by its position
        among that subject's probes, sorted by id or, without ids, by mated score.
        """
        subject_hash = ids.hashes(self.probe_subject, seed)
        key_within_subject = mated if self.probe_id is None else ids.hashes(self.probe_id, seed)
        by_subject = np.lexsort((key_within_subject, subject_hash))
        eligible = by_subject[~np.isnan(mated[by_subject])]

        sorted_hash = subject_hash[eligible]
        first_of_subject = np.searchsorted(sorted_hash, sorted_hash)
        position_within_subject = np.arange(len(eligible)) - first_of_subject
        lottery_number = ids.mix(sorted_hash + position_within_subject.astype(np.uint64))
        drawn = np.argsort(lottery_number)[:PANEL_PROBES]
        return np.sort(eligible[drawn])


def pilot_positions(count: int, run: int) -> np.ndarray:
    """A few stretches of ``run`` positions, evenly spread, which cover the input while touching few chunks."""
    if count <= PILOT_RUNS * run:
        return np.arange(count)
    run_starts = np.linspace(0, count - run, PILOT_RUNS).astype(np.int64)
    return np.concatenate([np.arange(start, start + run) for start in run_starts])


def build_index(
    data: Input,
    rules: Selection | None = None,
    seed: int = 0,
    site: Site | None = None,
    *,
    read_vectors: bool = True,
    confirmed: Sequence[str] = (),
) -> Index:
    """Without a ``site``, the whole gallery is held in this process.

    Without ``read_vectors``, no probe in features is found to be a template too. That serves only to count the work.
    With ``rules.average``, this is the index of the samples, and ``scan.averaging`` applies ``rules.ignore_same``.
    ``confirmed`` are subjects among the distractors that are left out, since they are the pilot's own people.
    """
    rules = rules or Selection()
    check_labels(data, rules)
    if site is None or data.kind == "candidates":  # Their summary names every subject, so pieces would gain nothing.
        site = Site()
    left_out = own_people(data, rules, confirmed, site)
    gallery, probe_table = _gallery_and_probes(data, rules, seed, site, left_out)
    index = replace(_assemble(gallery, probe_table), own_people=left_out).with_notices(*left_out.notices())

    # Settle which probes are templates too, so that no sample meets itself.
    if data.kind != "features":
        index = _with_ids_checked(data, index)
    elif read_vectors:
        index = _with_vectors_checked(data, index)
    else:
        no_samples = np.full(len(index.probes), NOT_A_TEMPLATE)
        index = replace(index, probes=replace(index.probes, sample=no_samples))

    if data.kind != "owner-tester":
        _need_mates_and_testers(data, index)
    if rules.ignore_same is not None and rules.average is None:
        occasions = find_occasions(data, *index.sample_keys(), rules.ignore_same)
        index = ignoring_same(index, occasions, rules.ignore_same)
    return index


def _gallery_and_probes(
    data: Input, rules: Selection, seed: int, site: Site, left_out: LeftOut
) -> tuple[Gallery, pa.Table]:
    if data.kind == "features":  # The probes are found among the same samples as the templates.
        reader = replace(SampleReader.of(data, "sample", rules), left_out_rows=left_out.rows)
        probe_reader = None
    else:
        reader = SampleReader.of(data, "gallery", rules)
        probe_reader = SampleReader.of(data, "probe", rules)
    gallery, probe_table = build_gallery(reader, probe_reader, seed, site)
    if gallery.unlabelled == reader.count:
        raise NoSubjectsError(f"No sample of {data.name} has a subject. {NO_LABELS}")
    if not len(probe_table) or not len(gallery):
        mateless = (
            f"No probe has a mate: {'every' if len(gallery) else 'no'} sample is enrolled. Some subject needs "
            "both an enrolled sample and another one; see --probes, or the variable 'enrolled'."
        )
        about_unlabelled = [notice.message for notice in _about_unlabelled(gallery)]
        raise InputError(" ".join([mateless, *about_unlabelled, NO_LABELS]))
    return gallery, probe_table


def _about_unlabelled(gallery: Gallery) -> tuple[Notice, ...]:
    if not gallery.unlabelled:
        return ()
    return (Notice("unlabelled", f"{gallery.unlabelled:,} samples have no subject, and are left out."),)


def _assemble(gallery: Gallery, probe_table: pa.Table) -> Index:
    probe_subject = column(probe_table, "subject")
    probe_id = column(probe_table, "id") if "id" in probe_table.column_names else None
    templates = _templates_to_hold(gallery, probe_subject, probe_id)
    testers = Testers.of(templates)
    first_templates = testers.starts[:-1]
    tester_id = column(templates, "subject").take(first_templates)

    if probe_id is not None and "id" in templates.column_names:
        sample, _ = ids.number(probe_id)
    else:
        sample = np.full(len(probe_table), NOT_A_TEMPLATE, np.int32)
    mate = ids.find(probe_subject, tester_id)
    return Index(
        gallery=gallery,
        numbers=numbers(templates, "tester")[first_templates],
        probes=Probes(rows=numbers(probe_table, "row"), sample=sample, mate=mate),
        testers=testers,
        probe_subject=probe_subject,
        probe_id=probe_id,
        tester_id=tester_id,
        notices=_about_unlabelled(gallery),
    )


def _templates_to_hold(gallery: Gallery, probe_subject: pa.Array, probe_id: pa.Array | None) -> pa.Table:
    """Those of the testers that the client needs or, if the gallery is in memory already, of them all."""
    if not gallery.site.scratch:
        return load(gallery.pieces[0])
    mates_and_largest = pa.concat_arrays([pc.unique(probe_subject), pa.array(gallery.largest, pa.large_string())])
    pilot_testers = pilot_positions(len(gallery), PILOT_TESTERS)
    probe_samples = np.arange(0 if probe_id is None else len(probe_id), dtype=np.int32)
    return gallery.whole_testers(subject=mates_and_largest, tester=pilot_testers, sample=probe_samples)


def _with_vectors_checked(data: Input, index: Index) -> Index:
    probes, templates = index.sample_keys()
    sample_numbers = by_vectors(data, probes, templates)
    return replace(
        index.with_notices(*sample_numbers.notices),
        probes=replace(index.probes, sample=sample_numbers.of_probes),
        testers=replace(index.testers, sample=sample_numbers.of_templates),
    )


def _with_ids_checked(data: Input, index: Index) -> Index:
    if data.kind == "owner-tester":
        index = _without_mates_among_testers(data, index)
    if not index.testers.include_probes():
        return index
    probes, templates = index.sample_keys()
    return index.with_notices(*shared_across_subjects(probes, templates))


def _without_mates_among_testers(data: Input, index: Index) -> Index:
    """For Owner-Tester scores, in which every column is a tester, whatever its id."""
    names_both_sides = "probe_subject" in data.variables and "gallery_subject" in data.variables
    if names_both_sides and index.probes.is_mated.any():
        message = (
            "Some searched people's ids are also in 'gallery_subject'. With 'mated_scores', every column counts as a "
            "stranger; if those columns are the mates, remove 'mated_scores'."
        )
        index = index.with_notices(Notice("owner-among-testers", message))
    no_mates = np.full(len(index.probes), NO_MATE)
    return replace(index, probes=replace(index.probes, mate=no_mates))


def _need_mates_and_testers(data: Input, index: Index) -> None:
    if not index.probes.is_mated.any():
        message = (
            f"No probe has a mate: no probe's subject (such as {index.probe_subject[0].as_py()!r}) is among "
            f"the enrolled subjects (such as {index.tester_id[0].as_py()!r}). Check that the ids agree. "
        )
        if data.kind == "features":
            message += NO_LABELS
        raise InputError(message)
    if len(index.gallery) < 2:
        raise InputError("Only one subject is enrolled, and a gallery size must be at least 2. Enrol others.")


def ignoring_same(index: Index, occasions: Occasions, attribute: str) -> Index:
    """With each sample's occasion, and without the probes that share theirs with all of their mates."""
    kept = np.flatnonzero(~occasions.left_without_mate)
    if not index.probes.is_mated[kept].any():
        raise InputError(
            f"Every probe has the same {attribute} as all of its mates. Enrol others, or drop --ignore-same."
        )
    return replace(
        index.with_notices(*occasions.notices),
        probes=index.probes.take(kept),
        probe_subject=index.probe_subject.take(kept),
        probe_id=None if index.probe_id is None else index.probe_id.take(kept),
        input_rows=None if index.input_rows is None else index.input_rows[kept],
        occasions=(occasions.of_probes[kept], occasions.of_templates),
        left_out=len(index.probes) - len(kept),
    )


def note_training(index: Index, data: Input) -> Index:
    """Warn if the input says that a transform was trained on some of its samples."""
    if data.kind != "features" or "trained_on" not in data.variables:
        return index
    trained_on = by_rows(data.variables["trained_on"])
    probes = _count_trained(trained_on, index.probes.rows)
    templates = sum(index.gallery.each(_count_trained_templates, trained_on, here=not is_portable(trained_on)))
    if not probes and not templates:
        return index
    message = (
        f"The transform was trained on at least {probes:,} of the probes and "
        f"{templates:,} of the templates, which flatters the rates. Audit unseen samples."
    )
    return index.with_notices(Notice("trained-on", message))


def _count_trained(trained_on: RowReader, rows: np.ndarray) -> int:
    return int(as_flags(trained_on.read(rows), "trained_on").sum())


def _count_trained_templates(piece: Piece, trained_on: RowReader) -> int:
    template_rows = numbers(load(piece), "row")
    return _count_trained(trained_on, template_rows)
