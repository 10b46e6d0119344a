"""Who is who in a matrix or a list: each id's subject, and whether the two sides share samples."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.importing import side_files
from riskscale.data.importing.rows import Column
from riskscale.errors import InputError
from riskscale.options.data import FileOptions

AMBIGUOUS = "Pass --all-against-all if they are the same samples, or --no-all-against-all if they are not."


@dataclass(frozen=True)
class Side:
    """The probes, or the templates."""

    id: pa.Array
    subject: pa.Array

    def take(self, chosen: np.ndarray) -> "Side":
        return Side(self.id.take(chosen), self.subject.take(chosen))

    @property
    def full_id(self) -> pa.Array:
        return pc.binary_join_element_wise(self.subject, self.id, pa.scalar("/", pa.large_string()))


def from_side_files(
    probes: pa.Array, templates: pa.Array, options: FileOptions, notes: list[str], *, shared: bool
) -> tuple[Side, Side] | None:
    if options.subjects:
        table = side_files.read_subjects(options.subjects, options)
        first, second = (Side(some, side_files.look_up(some, *table, options.subjects)) for some in (probes, templates))
        return first, second
    if options.mates:
        mates = side_files.read_mates(options.mates, options)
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
) -> tuple[Side, Side]:
    """``shared`` says whether the format lets an id on both sides be one sample."""
    source, places = options.mates or "The list", [ids.find(mates[0], probes), ids.find(mates[1], templates)]
    for found, named, kind in zip(places, mates, ("probes", "templates"), strict=True):
        if len(absent := np.flatnonzero(found < 0)):
            raise InputError(
                f"{source} names {len(absent):,} {kind} that have no score, such as {named[absent[0]].as_py()!r}. "
                "Give failed comparisons the score NaN, or remove those lines."
            )
    links, itself = np.array(places), ids.find(probes, templates)
    selves = np.array([np.flatnonzero(itself >= 0), itself[itself >= 0]])
    # Lists of mates seldom say that a sample is its own mate, and without that a subject would fall into two.
    if selves.size and _are_same_samples(mates, selves.shape[1], options, shared):
        links = np.hstack([links, selves])
    subjects = side_files.subjects_of_mates(probes, templates, *links)
    subject, distinct = ids.number(subjects[1])
    mated = np.append(np.bincount(subject), 0)[ids.find(subjects[0], distinct)].sum()
    if unlisted := mated - len(np.unique(links[0] * len(templates) + links[1])):
        notes.append(f"{unlisted:,} pairs are not marked as mates, but share other mates, and so count as mates.")
    return Side(probes, subjects[0]), Side(templates, subjects[1])


def _are_same_samples(mates: tuple[pa.Array, pa.Array], on_both_sides: int, options: FileOptions, shared: bool) -> bool:
    if options.all_against_all is not None:
        return options.all_against_all
    if options.symmetric or not shared:
        return options.symmetric
    own = pc.equal(*mates)
    if len(pc.unique(mates[0].filter(own))) == on_both_sides:
        return True
    there, back = (Side(*sides).full_id for sides in (mates, mates[::-1]))
    if pc.all(own).as_py() is False and pc.all(pc.is_in(there, back)).as_py():
        return True
    raise InputError(f"{on_both_sides:,} ids are those of both a probe and a template. {AMBIGUOUS}")


def id_variables(
    probes: Side, gallery: Side, options: FileOptions, notes: list[str], *, shared: bool
) -> dict[str, Column]:
    """``gallery_id`` is written only if an id on both sides is one sample, which must then never meet itself."""
    variables = {"probe_subject": probes.subject, "gallery_subject": gallery.subject, "probe_id": probes.id}
    same = np.asarray(pc.is_in(probes.full_id, gallery.full_id))
    if options.all_against_all and not same.any():
        raise InputError("No probe has the id and the subject of a template. Check the ids, or drop --all-against-all.")
    if not same.any() or not (shared if options.all_against_all is None else options.all_against_all):
        return variables
    clash = len(pc.unique(pa.concat_arrays([probes.id, gallery.id]))) < len(probes.id) + len(gallery.id) - same.sum()
    if options.all_against_all is None:
        subject, distinct = ids.number(gallery.subject)
        if not (np.append(np.bincount(subject), 0)[ids.find(probes.subject, distinct)] > same).any():
            notes.append("Every mate has its probe's id, so the two are taken to be different samples.")
            return variables
        if clash and not same.sum() == len(probes.id) == len(gallery.id):
            raise InputError(f"{same.sum():,} probes have the id and the subject of a template. {AMBIGUOUS}")
    notes.append(f"{same.sum():,} samples are both probes and templates, and do not meet themselves.")
    return variables | {
        "probe_id": probes.full_id if clash else probes.id,
        "gallery_id": (gallery.full_id if clash else gallery.id),
    }
