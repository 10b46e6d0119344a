"""Who is who in a matrix or a list: each id's subject, and whether the two sides share samples."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.formats import side_files
from riskscale.data.formats.options import Options
from riskscale.data.formats.parsed import Column
from riskscale.errors import InputError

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


def from_side_files(probes: pa.Array, templates: pa.Array, options: Options) -> tuple[Side, Side] | None:
    if options.subjects:
        table = side_files.read_subjects(options.subjects, options)
        first, second = (Side(some, side_files.look_up(some, *table, options.subjects)) for some in (probes, templates))
        return first, second
    if options.mates:
        return from_mates(probes, templates, *side_files.read_mates(options.mates, options), options.mates)
    return None


def from_mates(
    probes: pa.Array, templates: pa.Array, mated_probes: pa.Array, mates: pa.Array, source: str
) -> tuple[Side, Side]:
    rows, columns = ids.find(mated_probes, probes), ids.find(mates, templates)
    for places, named, kind in ((rows, mated_probes, "probes"), (columns, mates, "templates")):
        if len(absent := np.flatnonzero(places < 0)):
            raise InputError(
                f"{source} names {len(absent):,} {kind} that have no score, such as {named[absent[0]].as_py()!r}. "
                "Give failed comparisons the score NaN, or remove those lines."
            )
    subjects = side_files.subjects_of_mates(probes, templates, rows, columns)
    return Side(probes, subjects[0]), Side(templates, subjects[1])


def id_variables(probes: Side, gallery: Side, options: Options, notes: list[str], *, shared: bool) -> dict[str, Column]:
    """``gallery_id`` is written only if an id on both sides is one sample, which must then never meet itself."""
    variables = {"probe_subject": probes.subject, "gallery_subject": gallery.subject, "probe_id": probes.id}
    same = np.asarray(pc.is_in(probes.full_id, gallery.full_id))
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
