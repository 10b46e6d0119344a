"""Which samples make up each average, and the index of the averages. No vector is read here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.joined import JoinedInput, as_labels
from riskscale.inputs.schema import Input, RowReader, by_rows, is_portable
from riskscale.options.audit import Selection
from riskscale.runtime.pieces import Piece, keep, load, numbers
from riskscale.scan.averaging.overlaps import Grouped, same_occasions, same_samples
from riskscale.scan.gallery import Gallery, tester_starts
from riskscale.scan.index import Index, Probes, Testers, ignoring_same
from riskscale.scan.occasions import find_occasions, left_without_mate
from riskscale.scan.samples import NOT_A_PROBE
from riskscale.scan.selection import SIDES, count_equal, file_of, find_attribute, lacking
from riskscale.storage.location import Location

BY_SUBJECT = "subject"
LEFT_OUT = -1  # In place of a position among the probes.


@dataclass(frozen=True)
class Averaging:
    index: Index  # Of the averages. Their rows are the templates, in the order of the testers, and then the probes.
    members: Gallery  # The enrolled samples. The column ``average`` has the row of each one's average.
    probes: Grouped
    templates: Grouped

    def position_of_probes(self) -> np.ndarray:
        """For each sample of the probes, the position of its average among the probes of ``index``, or LEFT_OUT."""
        kept_groups = self.index.probes.rows - self.index.gallery.templates
        position_of_group = np.full(len(self.probes.sizes), LEFT_OUT)
        position_of_group[kept_groups] = np.arange(len(kept_groups))
        return position_of_group[self.probes.group]


def averaged_by(data: Input, asked: str) -> str:
    """BY_SUBJECT, or the name that the attribute has in the gallery."""
    if data.kind != "features":
        raise InputError("--average needs features, and this input holds scores. Drop it.")
    if asked.lower() == BY_SUBJECT:
        return BY_SUBJECT
    names = {side: find_attribute(data, asked, side) for side in SIDES}
    for side, name in names.items():
        if name is None:
            raise InputError(f"--average {lacking(data, asked, side)} For one template a person, give it 'subject'.")
    return str(names["gallery"])


def group_samples(data: Input, samples: Index, rules: Selection) -> Averaging:
    """``samples`` is what ``build_index`` gives for these rules."""
    assert rules.average is not None
    name = averaged_by(data, rules.average)
    attribute = None if name == BY_SUBJECT else rules.average
    probe_keys, template_keys = samples.sample_keys()

    enrolled = _group_gallery(samples.gallery, _values(data, attribute, "gallery") if attribute else None)
    template_rows = numbers(enrolled.members.whole_testers(tester=samples.numbers), "average")
    held_rows, template_group = np.unique(template_rows, return_inverse=True)
    templates = Grouped(template_keys, template_group)
    searched = _group_probes(samples, _values(data, attribute, "probe") if attribute else None)
    probes = Grouped(probe_keys, searched.group)

    index = _index_of_averages(samples, enrolled.averages, probes, templates, held_rows)
    index = index.with_notices(_about_counts(samples, index, name))
    if attribute:
        index = index.with_notices(
            *_about_missing(enrolled.missing + searched.missing, name),
            *_about_split_groups(data, probes, templates, rules),
        )
    if rules.ignore_same is not None:
        index = _ignoring_same(data, index, probes, templates, rules.ignore_same)
    return Averaging(index, enrolled.members, probes, templates)


def _values(data: Input, attribute: str, side: str) -> RowReader:
    """Each file keeps its own type. A type in common could round two values to one, and no group spans both sides."""
    if isinstance(data, JoinedInput):
        return data.joined_labels([find_attribute(part, attribute, side) for part in data.parts], as_labels)
    return by_rows(data.variables[str(find_attribute(data, attribute, side))])


def _value_numbers(values: RowReader, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row's value, and which values are missing. A missing value has a number to itself."""
    labels = ids.as_subjects(as_labels(values.read(rows)), "attribute")
    is_missing = np.asarray(pc.equal(labels, ids.UNLABELLED))
    number, distinct = ids.number(labels)
    return np.where(is_missing, len(distinct) + np.arange(len(rows)), number), is_missing


class _Groups(NamedTuple):
    group: np.ndarray  # Of each sample, numbered in order of first appearance.
    missing: int  # Samples that stay alone for lack of a value, though their subject has others.


def _by_value(subject: np.ndarray, rows: np.ndarray, values: RowReader) -> _Groups:
    """``subject`` is numbered from 0."""
    value, is_missing = _value_numbers(values, rows)
    group, _ = ids.number(pa.array(subject.astype(np.int64) * (value.max() + 1) + value))
    has_others = np.bincount(subject)[subject] > 1
    return _Groups(group, missing=int((is_missing & has_others).sum()))


def _group_probes(samples: Index, values: RowReader | None) -> _Groups:
    if values is None:
        return _Groups(group=np.arange(len(samples.probes)), missing=0)
    subject, _ = ids.number(samples.probe_subject)
    return _by_value(subject, samples.probes.rows, values)


class _GroupedPiece(NamedTuple):
    groups: Piece  # The column ``group``, for the rows of one piece of the gallery.
    averages: int
    missing: int


class _GroupedGallery(NamedTuple):
    members: Gallery
    averages: Gallery
    missing: int


def _group_gallery(gallery: Gallery, values: RowReader | None) -> _GroupedGallery:
    """A piece holds whole testers, and so whole groups. They are counted first, and then numbered."""
    site = gallery.site
    calls = [(piece, values, site.file(f"groups/{number}")) for number, piece in enumerate(gallery.pieces)]
    grouped = site.run(_group_piece, calls, here=values is not None and not is_portable(values))
    bounds = np.cumsum([0, *(part.averages for part in grouped)])
    numbering_calls = [
        (piece, part.groups, bounds[number], site.file(f"members/{number}"), site.file(f"averages/{number}"))
        for number, (piece, part) in enumerate(zip(gallery.pieces, grouped, strict=True))
    ]
    members, averages = zip(*site.run(_number_averages, numbering_calls), strict=True)
    return _GroupedGallery(
        members=replace(gallery, pieces=list(members)),
        averages=replace(gallery, pieces=list(averages), template_bounds=bounds, in_order=True),
        missing=sum(part.missing for part in grouped),
    )


def _group_piece(piece: Piece, values: RowReader | None, file: Location | None) -> _GroupedPiece:
    samples = load(piece)
    tester = numbers(samples, "tester")
    tester_in_piece = tester - tester[0]
    if values is None:
        groups = _Groups(group=tester_in_piece, missing=0)
    else:
        groups = _by_value(tester_in_piece, numbers(samples, "row"), values)
    saved = keep(pa.table({"group": groups.group}), file)
    return _GroupedPiece(groups=saved, averages=int(groups.group.max()) + 1, missing=groups.missing)


def _number_averages(
    piece: Piece, groups: Piece, first_row: int, members_file: Location | None, averages_file: Location | None
) -> tuple[Piece, Piece]:
    """A piece of the members, and one of the gallery of averages."""
    samples = load(piece)
    average = np.int64(first_row) + numbers(load(groups), "group")
    members = samples.select(["row", "tester"]).append_column("average", [average])
    rows, first_members = np.unique(average, return_index=True)
    averages = samples.select(["subject", "tester", "place", "hash"]).take(first_members)
    averages = averages.append_column("row", [rows])
    averages = averages.append_column("sample", [np.full(len(rows), NOT_A_PROBE, np.int32)])
    return keep(members, members_file), keep(averages, averages_file)


def _index_of_averages(
    samples: Index, gallery: Gallery, probes: Grouped, templates: Grouped, template_rows: np.ndarray
) -> Index:
    """An averaged probe goes by the id of its first sample."""
    probe_sample, template_sample = same_samples(probes, templates)
    firsts = probes.firsts
    probe_rows = gallery.templates + np.arange(len(firsts))
    starts = tester_starts(templates.keys.subject[templates.firsts])
    return replace(
        samples,
        gallery=gallery,
        probes=Probes(rows=probe_rows, sample=probe_sample, mate=samples.probes.mate[firsts]),
        testers=Testers(rows=template_rows, starts=starts, sample=template_sample),
        probe_subject=samples.probe_subject.take(firsts),
        probe_id=None if samples.probe_id is None else samples.probe_id.take(firsts),
        input_rows=samples.probes.rows[firsts],
    )


def _ignoring_same(data: Input, index: Index, probes: Grouped, templates: Grouped, attribute: str) -> Index:
    of_samples = find_occasions(data, probes.keys, templates.keys, attribute)
    of_probes, of_templates = same_occasions(
        probes, templates, (of_samples.of_probes, of_samples.of_templates), attribute
    )
    mateless = left_without_mate(*index.sample_keys(), of_probes, of_templates)
    of_averages = replace(of_samples, of_probes=of_probes, of_templates=of_templates, left_without_mate=mateless)
    return ignoring_same(index, of_averages, attribute)


def _about_counts(samples: Index, averages: Index, name: str) -> Notice:
    enrolled = f"{samples.gallery.templates:,} enrolled samples into {averages.gallery.templates:,} templates"
    searched = f"{len(samples.probes):,} other samples into {len(averages.probes):,} probes"
    if samples.gallery.templates > averages.gallery.templates or len(samples.probes) > len(averages.probes):
        sides = enrolled if name == BY_SUBJECT else f"{enrolled}, and {searched}"
        return Notice("averaged", f"--average {name} turned {sides}.")
    if name == BY_SUBJECT:
        reason = "each subject has one enrolled sample. To enrol more, see --probes, or the variable 'enrolled'."
    else:
        reason = "no two samples of a subject share a value of it, in the gallery or among the probes."
    return Notice("no-effect", f"--average {name} has no effect: {reason}")


def _about_missing(count: int, name: str) -> Iterator[Notice]:
    if count:
        yield Notice("missing-attribute", f"{count:,} samples have no {name}, so --average leaves each by itself.")


def _about_split_groups(data: Input, probes: Grouped, templates: Grouped, rules: Selection) -> Iterator[Notice]:
    """Two files may each number their groups from 0, but within one, a value on both sides is one group cut in two."""
    attribute = rules.average
    assert attribute is not None
    has_two_files = file_of(data, "probe") is not file_of(data, "gallery")
    if has_two_files or attribute.lower() == (rules.ignore_same or "").lower():
        return
    probe_firsts = probes.keys.take(probes.firsts)
    template_firsts = templates.keys.take(templates.firsts)
    value, _ = _value_numbers(_values(data, attribute, "gallery"), np.r_[probe_firsts.rows, template_firsts.rows])
    probe_value, template_value = np.split(value, [len(probe_firsts.rows)])
    is_split = count_equal([probe_firsts.subject, probe_value], [template_firsts.subject, template_value]) > 0
    if is_split.any():
        yield Notice(
            "split-groups",
            f"{is_split.sum():,} groups of --average {attribute} have both enrolled samples and probes. Each side is "
            "averaged apart, and the two are compared, which may flatter the rates. Enrol whole groups with the "
            f"variable 'enrolled', or pass --ignore-same {attribute}.",
        )
