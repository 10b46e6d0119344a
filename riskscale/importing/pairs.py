"""Write a list of comparisons to a store, as a score matrix or as candidate lists.

``shuffle`` moves the scores. This module decides each id's subject and position, and ``missing_pairs`` checks a list
that lacks some.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import identities, side_files
from riskscale.importing.direction import checked_direction
from riskscale.importing.identities import Identities
from riskscale.importing.missing_pairs import Axes, refuse_best_matches, refuse_sparse, warn_of_threshold
from riskscale.importing.rows import (
    FIRST_ATTRIBUTE_PART,
    ID_PART,
    SEPARATOR,
    SUBJECT_PART,
    Column,
    PairColumns,
    Pairs,
    key_part,
    read_pairs,
)
from riskscale.importing.shuffle import (
    Cells,
    ConflictingScoresError,
    Spill,
    Spilled,
    spill_all,
    task_sources,
    write_matrix,
)
from riskscale.inputs import ids, names
from riskscale.inputs.schema import MAX_CANDIDATES
from riskscale.options.data import FileOptions
from riskscale.runtime.tasks import run_all
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter

_NOTES = {
    "missing": "pairs are missing. Each probe counts only the templates that it met",
    "repeated": "rows repeat a pair and its score, and count once",
    "unlisted": "scores are of pairs that are not among the trials, and are left out",
    "unscored": "trials have no score, and count as failed comparisons",
}


def write_pairs(
    client: Client, pairs: Pairs, options: FileOptions, writer: StoreWriter, scratch: Location
) -> tuple[dict[str, Column], bool | None]:
    """Write the scores. Returns the other variables, and whether higher is better. Adds to ``pairs.notes``."""
    if not options.subjects and not options.mates:
        options = replace(options, subjects=pairs.subjects)
    _check_side_files_are_given(pairs, options)
    tasks = task_sources(pairs.sources)
    spilled = spill_all(client, tasks, options.symmetric, scratch)
    scored = [spill for spill in spilled.spills if spill.is_score]
    if not scored:
        raise InputError(f"{pairs.sources[0].table.path} has no rows of scores. Check the file.")
    axes = _axes(pairs, spilled, options)
    variables = _ids_and_attributes(axes, pairs, options)
    keys = (axes.probe_keys, axes.template_keys)
    subjects = (axes.probes.subject, axes.gallery.subject)
    direction = checked_direction(pairs, options.higher_is_better, keys, subjects)
    try:
        if pairs.are_candidates:
            return variables | _candidates(scored, axes, repeats=pairs.subjects_repeat), direction
        refuse_sparse(scored, axes)
        counts = write_matrix(client, spilled.spills, axes.probe_keys, axes.template_keys, writer, scratch)
    except ConflictingScoresError as conflict:
        row, column = conflict.args
        probe = axes.probe_keys[row].as_py()
        template = axes.template_keys[column].as_py()
        raise _trace_conflict(client, tasks, probe, template, options.symmetric) from None
    if not counts["missing"]:
        writer.remove("compared")
    elif options.all_against_all is None and not options.symmetric:
        refuse_best_matches(pairs, scored, axes, counts["missing"])
    if counts["missing"] > len(axes.probe_keys):  # That is more than each sample's comparison with itself.
        warn_of_threshold(scored, axes, direction, has_self_pairs="gallery_id" in variables)
    pairs.notes.extend(_notes(counts, options.symmetric))
    return variables, direction


def _check_side_files_are_given(pairs: Pairs, options: FileOptions) -> None:
    columns_tell_mates = pairs.sources[0].probe_subject is not None or pairs.sources[-1].mated is not None
    if not (columns_tell_mates or options.subjects or options.mates):
        raise NoSubjectsInFileError(
            f"{pairs.sources[0].table.path} does not say who is who. Pass --subjects (a table of ids) or --mates, or "
            "name the columns of subjects with --columns probe_subject=NAME,gallery_subject=NAME."
        )
    if pairs.are_candidates and not options.gallery_labels:
        raise ImportOptionError(
            "Candidate lists do not show the gallery's size. Pass --gallery-labels, a file of every enrolled id."
        )


def _axes(pairs: Pairs, spilled: Spilled, options: FileOptions) -> Axes:
    """Put the probes in the order of their keys, and the templates in the order of their subjects."""
    probe_keys = spilled.probes.sort()
    template_keys = spilled.templates.sort()
    if pairs.are_candidates:
        template_keys = _enrolled(template_keys, pairs, options)
    probes, gallery = _identities(probe_keys, template_keys, pairs, spilled, options)
    by_subject = pc.sort_indices(gallery.subject).to_numpy()
    return Axes(
        probe_keys=probe_keys,
        template_keys=template_keys.take(by_subject),
        probes=probes,
        gallery=gallery.take(by_subject),
    )


def _ids_and_attributes(axes: Axes, pairs: Pairs, options: FileOptions) -> dict[str, Column]:
    variables = _attributes_in(axes.probe_keys, pairs.attribute_names)
    variables |= _attributes_in(axes.template_keys, pairs.gallery_attribute_names)
    if pairs.are_candidates:
        variables |= _enrolled_attributes(axes.gallery, pairs, options)
    variables |= identities.id_variables(axes.probes, axes.gallery, options, pairs.notes, shared=pairs.has_sample_ids)
    if pairs.are_candidates and "gallery_id" in variables:
        raise ImportOptionError(
            "Some searches are also in the gallery, and would find themselves. Search with other samples, or pass "
            "--no-all-against-all if they only have the same ids."
        )
    return variables


def _attributes_in(keys: pa.Array, attribute_names: tuple[str, ...]) -> dict[str, Column]:
    return {name: key_part(keys, part) for part, name in enumerate(attribute_names, FIRST_ATTRIBUTE_PART)}


def _notes(counts: Counter[str], symmetric: bool) -> list[str]:
    if symmetric:
        del counts["repeated"]  # We added those repeats ourselves.
    return [f"{counts[name]:,} {note}." for name, note in _NOTES.items() if counts[name]]


def _enrolled(returned_keys: pa.Array, pairs: Pairs, options: FileOptions) -> pa.Array:
    """Keys for the whole gallery: those in the lists, and those that no search returned."""
    assert options.gallery_labels
    returned_keys = returned_keys.filter(pc.not_equal(returned_keys, ""))
    labels_are_subjects = pairs.sources[0].gallery_subject is not None
    returned = key_part(returned_keys, SUBJECT_PART if labels_are_subjects else ID_PART)
    enrolled = pc.unique(side_files.read_labels(options.gallery_labels, options, listed=returned))
    side_files.refuse_unlabelled(enrolled, options.gallery_labels)
    side_files.look_up(returned, enrolled, enrolled, options.gallery_labels)  # Raises if one is not enrolled.
    never_returned = enrolled.filter(pc.invert(pc.is_in(enrolled, returned))).to_pylist()
    other_keys = [f"{name if labels_are_subjects else ''}{SEPARATOR}{name}" for name in never_returned]
    return pa.concat_arrays([returned_keys, pa.array(other_keys, returned_keys.type)])


def _enrolled_attributes(gallery: Identities, pairs: Pairs, options: FileOptions) -> dict[str, Column]:
    """The further columns of the file of enrolled ids."""
    path = options.gallery_labels
    assert path
    attributes = {}
    wanted = gallery.id if pairs.sources[0].gallery_subject is None else gallery.subject
    columns = side_files.label_attributes(path, options, listed=wanted)
    enrolled = side_files.read_labels(path, options, listed=wanted) if columns else None
    for name, column in columns.items():
        try:
            attributes[names.of_gallery(name)] = side_files.look_up(wanted, enrolled, column, path)
        except InputError:
            pairs.notes.append(f"Left out the column {name!r} of {path}, which gives one subject two values.")
    return attributes


def _identities(
    probe_keys: pa.Array, template_keys: pa.Array, pairs: Pairs, spilled: Spilled, options: FileOptions
) -> tuple[Identities, Identities]:
    """The id and subject of every probe and template, from the list's own columns or from a side file."""
    probes = _identities_in(probe_keys, "probe", pairs.attribute_names)
    gallery = _identities_in(template_keys, "template", pairs.gallery_attribute_names)
    if pairs.sources[0].probe_subject is not None:
        return probes, gallery
    if pairs.sources[-1].mated is not None and not options.subjects:
        mated_pairs = pc.unique(pa.chunked_array(spilled.mates))
        mates = key_part(mated_pairs, 0), key_part(mated_pairs, 1)
        return identities.from_mates(probes.id, gallery.id, mates, options, pairs.notes, shared=pairs.has_sample_ids)
    sides = identities.from_side_files(probes.id, gallery.id, options, pairs.notes, shared=pairs.has_sample_ids)
    assert sides
    return sides


def _identities_in(sorted_keys: pa.Array, kind: str, attribute_names: tuple[str, ...]) -> Identities:
    """Split the keys. A sample has two of them, which is an error, if its rows disagree on an attribute."""
    samples = Identities(id=key_part(sorted_keys, ID_PART), subject=key_part(sorted_keys, SUBJECT_PART))
    if attribute_names:
        sample_numbers, _ = ids.number(samples.full_id)
        repeats = np.flatnonzero(np.diff(sample_numbers) == 0)
        if len(repeats):
            raise InputError(
                f"The {kind} {samples.id[repeats[0]].as_py()!r} has two values in one of its columns "
                f"({', '.join(attribute_names)}). Make them agree, or rename the column so that it is left out."
            )
    return samples


def _candidates(spills: list[Spill], axes: Axes, *, repeats: bool) -> dict[str, Column]:
    """Each search's candidates as a row, padded to the longest list. This is done in memory, hence the limit."""
    if sum(spill.rows for spill in spills) > MAX_CANDIDATES:
        raise InputError(f"The lists hold over {MAX_CANDIDATES:,} candidates. Use fewer or shorter lists.")
    row, column, score = _distinct_cells(spills, axes, repeats=repeats)
    place_in_list = np.arange(len(row)) - np.searchsorted(row, row)
    searches = len(axes.probe_keys)
    longest = int(place_in_list.max()) + 1
    if searches * longest > MAX_CANDIDATES:
        raise InputError(f"One list has {longest:,} candidates, too many for {searches:,} searches. Cut it short.")
    scores = np.full((searches, longest), np.nan)
    scores[row, place_in_list] = score
    templates = np.full((searches, longest), ids.ABSENT)
    templates[row, place_in_list] = column
    subject_of_template = np.append(ids.to_numpy(axes.gallery.subject), "")  # As an index, ABSENT picks the "".
    return {"candidate_score": scores, "candidate_subject": subject_of_template[templates]}


def _distinct_cells(spills: list[Spill], axes: Axes, *, repeats: bool) -> Cells:
    """All the pairs, by row and then by column, with a repeated one only once.

    With ``repeats``, two scores for one pair are of two templates. Both are kept, and the audit counts the better.
    """
    cells = Cells(*(np.concatenate(field) for field in zip(*map(axes.cells, spills), strict=True)))
    cells = cells.take(np.lexsort((cells.score, cells.column, cells.row)))
    is_repeat = np.append(False, (np.diff(cells.row) == 0) & (np.diff(cells.column) == 0))
    is_repeat &= cells.column != ids.ABSENT
    has_previous_score = cells.score == np.roll(cells.score, 1)
    if repeats:
        is_repeat &= has_previous_score
    follows_nan = np.roll(np.isnan(cells.score), 1)  # NaN sorts last, so this score is NaN too.
    conflicts = np.flatnonzero(is_repeat & ~has_previous_score & ~follows_nan)
    if len(conflicts):
        raise ConflictingScoresError(cells.row[conflicts[0]], cells.column[conflicts[0]])
    return cells.take(~is_repeat)


def _trace_conflict(
    client: Client, tasks: list[list[PairColumns]], probe: str, template: str, symmetric: bool
) -> InputError:
    """Read the list again to find the two rows that disagree, since spills do not keep line numbers."""
    calls = [(task, probe, template, symmetric) for task in tasks]
    place_of_score: dict[str, str] = {}
    for places in run_all(client, "Tracing a repeat", _places_of_scores, calls):
        place_of_score = places | place_of_score
    first, second = [f"{score} ({place})" for score, place in place_of_score.items()][:2]
    probe_id = probe.split(SEPARATOR)[ID_PART]
    template_id = template.split(SEPARATOR)[ID_PART]
    return InputError(
        f"The probe {probe_id!r} and the template {template_id!r} have two scores: {first} and {second}. "
        "Give each sample an id of its own. A verification list, whose probes have none, cannot be audited."
    )


def _places_of_scores(sources: list[PairColumns], probe: str, template: str, symmetric: bool) -> dict[str, str]:
    """The pair's first two distinct scores, each with the file and line where it appears."""
    place_of_score: dict[str, str] = {}
    for source in sources:
        if source.score is None:
            continue
        for rows, batch in read_pairs(source, symmetric):
            is_the_pair = pc.and_(pc.equal(rows["probe"], probe), pc.equal(rows["gallery"], template))
            for row in np.flatnonzero(is_the_pair):
                score = rows["score"][row].as_py()
                written = "0.0" if score == 0 else repr(score)  # -0.0 is the same score.
                if len(place_of_score) < 2 and written not in place_of_score:
                    place_of_score[written] = batch.where(int(row))
    return place_of_score
