"""Work out the subject of each probe and template, and which of them are the same sample.

Many score files name only samples. The subjects then come from a side file: a table of ``id, subject``, or a list of
mated pairs.

In an all-against-all experiment each sample is both a probe and a template. Its comparison with itself must not
count as a match, so we have to tell whether equal ids on the two sides mean one sample. If in doubt, we ask.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import side_files
from riskscale.importing.rows import TEMPLATE_ID, Column
from riskscale.inputs import ids
from riskscale.options.data import FileOptions

AMBIGUOUS = "Pass --all-against-all if they are the same samples, or --no-all-against-all if they are not."


@dataclass(frozen=True)
class Identities:
    """The ids and subjects of the probes, or of the templates."""

    id: pa.Array
    subject: pa.Array

    def take(self, chosen: np.ndarray) -> "Identities":
        return Identities(self.id.take(chosen), self.subject.take(chosen))

    @property
    def full_id(self) -> pa.Array:
        return _joined(self.subject, self.id)


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(first, second, pa.scalar("/", pa.large_string()))


def from_side_files(
    probes: pa.Array, templates: pa.Array, options: FileOptions, notes: list[str], *, shared: bool
) -> tuple[Identities, Identities] | None:
    """The probes and the templates, by ``--subjects`` or ``--mates``. None if neither was given."""
    if options.subjects:
        samples, subjects = side_files.read_subjects(options.subjects, options, wanted=probes)
        probe_subjects = side_files.look_up(probes, samples, subjects, options.subjects)
        template_subjects = side_files.look_up(templates, samples, subjects, options.subjects)
        side_files.refuse_unlabelled(pa.concat_arrays([probe_subjects, template_subjects]), options.subjects)
        return Identities(probes, probe_subjects), Identities(templates, template_subjects)
    if options.mates:
        mates = side_files.read_mates(options.mates, options, probes=probes, templates=templates)
        return from_mates(probes, templates, mates, options, notes, shared=shared)
    return None


def from_mates(
    probes: pa.Array,
    templates: pa.Array,
    mates: tuple[pa.Array, pa.Array],
    options: FileOptions,
    notes: list[str],
    *,
    shared: bool,
) -> tuple[Identities, Identities]:
    """Derive subjects from mated pairs. ``shared`` says whether, in this format, equal ids can be one sample."""
    mated_probes, mated_templates = mates
    source = options.mates or "The list"
    rows = _positions(mated_probes, probes, "probes", source)
    columns = _positions(mated_templates, templates, "templates", source)
    column_of_same_id = ids.find(probes, templates)
    on_both_sides = np.flatnonzero(column_of_same_id != ids.ABSENT)
    # Lists seldom pair a sample with itself. Without that link, a subject with two samples would be split in two.
    if len(on_both_sides) and _are_same_samples(mates, len(on_both_sides), options, shared):
        rows = np.concatenate([rows, on_both_sides])
        columns = np.concatenate([columns, column_of_same_id[on_both_sides]])
    probe_subjects, template_subjects = subjects_of_mates(probes, templates, rows, columns)
    mated_pairs = ids.count(probe_subjects, template_subjects).sum()
    listed_pairs = len(np.unique(rows * len(templates) + columns))
    if unlisted := mated_pairs - listed_pairs:
        notes.append(f"{unlisted:,} pairs are not marked as mates, but share other mates, and so count as mates.")
    return Identities(probes, probe_subjects), Identities(templates, template_subjects)


def _positions(named: pa.Array, scored: pa.Array, kind: str, source: str) -> np.ndarray:
    """Where each id that a list of mates names is among the ids that have scores."""
    positions = ids.find(named, scored)
    absent = np.flatnonzero(positions == ids.ABSENT)
    if len(absent):
        raise InputError(
            f"{source} names {len(absent):,} {kind} that have no score, such as {named[absent[0]].as_py()!r}. "
            "Give failed comparisons the score NaN, or remove those lines."
        )
    return positions


def _are_same_samples(mates: tuple[pa.Array, pa.Array], on_both_sides: int, options: FileOptions, shared: bool) -> bool:
    """Whether a probe and a template with the same id are one sample.

    Unless the user has said, they are if each such pair is listed as mated, or if every mated pair is listed both ways.
    """
    if options.all_against_all is not None:
        return options.all_against_all
    if options.symmetric:
        return True
    if not shared:
        return False
    probes, templates = mates
    has_equal_ids = pc.equal(probes, templates)
    mated_with_own_id = pc.unique(probes.filter(has_equal_ids))
    if len(mated_with_own_id) == on_both_sides:
        return True
    some_ids_differ = pc.all(has_equal_ids).as_py() is False  # With no pairs at all, this is None.
    is_listed_both_ways = pc.is_in(_joined(templates, probes), _joined(probes, templates))
    if some_ids_differ and pc.all(is_listed_both_ways).as_py():
        return True
    raise ImportOptionError(f"{on_both_sides:,} ids are those of both a probe and a template. {AMBIGUOUS}")


def id_variables(
    probes: Identities, gallery: Identities, options: FileOptions, notes: list[str], *, shared: bool
) -> dict[str, Column]:
    """The variables of ids and subjects to store.

    ``gallery_id`` is among them only if some probes are also templates: it is how the audit skips self-comparisons.
    """
    variables = {
        "probe_subject": probes.subject,
        "gallery_subject": gallery.subject,
        "probe_id": probes.id,
        TEMPLATE_ID: gallery.id,
    }
    is_also_template = np.asarray(pc.is_in(probes.full_id, gallery.full_id))
    on_both_sides = int(is_also_template.sum())
    if options.all_against_all and not on_both_sides:
        raise ImportOptionError(
            "No probe has the id and the subject of a template. Check the ids, or drop --all-against-all."
        )
    may_be_same_samples = shared if options.all_against_all is None else options.all_against_all
    if not on_both_sides or not may_be_same_samples:
        return variables

    distinct_samples = len(probes.id) + len(gallery.id) - on_both_sides
    distinct_ids = len(pc.unique(pa.concat_arrays([probes.id, gallery.id])))
    ids_are_reused = distinct_ids < distinct_samples
    if options.all_against_all is None:
        other_mates = ids.count(probes.subject, gallery.subject) - is_also_template
        if not (other_mates > 0).any():
            notes.append("Every mate has its probe's id, so the two are taken to be different samples.")
            return variables
        sides_are_equal = on_both_sides == len(probes.id) == len(gallery.id)
        if ids_are_reused and not sides_are_equal:
            raise ImportOptionError(f"{on_both_sides:,} probes have the id and the subject of a template. {AMBIGUOUS}")
    notes.append(f"{on_both_sides:,} samples are both probes and templates, and do not meet themselves.")
    if ids_are_reused:
        return variables | {"probe_id": probes.full_id, "gallery_id": gallery.full_id}
    return variables | {"gallery_id": gallery.id}


def subjects_of_mates(
    probes: pa.Array, templates: pa.Array, mated_probe: np.ndarray, mated_template: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """The subject of each probe and template, given the positions of the mated pairs.

    Samples linked by any chain of mated pairs are one subject, which is named after its first template.
    """
    from scipy import sparse  # It is slow to import.
    from scipy.sparse.csgraph import connected_components

    samples = len(templates) + len(probes)  # The templates are numbered first.
    ends = (mated_template, len(templates) + mated_probe)
    links = sparse.coo_array((np.ones(len(mated_probe)), ends), (samples, samples))
    _, subject_of_sample = connected_components(links, directed=False)
    _, first_sample_of_subject = np.unique(subject_of_sample, return_index=True)
    names_if_unmated = pa.array([f"(no mate) {name}" for name in probes.to_pylist()], pa.large_string())
    sample_names = pa.concat_arrays([templates, names_if_unmated])
    subjects = sample_names.take(first_sample_of_subject[subject_of_sample])
    return subjects[len(templates) :], subjects[: len(templates)]
