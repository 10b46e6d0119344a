"""Write a list of comparisons to a store, as a score matrix or as candidate lists.

``shuffle`` moves the scores. This module decides each id's subject and position, and refuses lists that would give
a misleading audit, such as each search's best matches passed off as a matrix.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import ImportOptionError, InputError, NoSubjectsInFileError
from riskscale.importing import identities
from riskscale.importing.direction import checked_direction
from riskscale.importing.identities import Side
from riskscale.importing.rows import SEPARATOR, Column, PairColumns, Pairs, key_part, read_pairs
from riskscale.importing.shuffle import (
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

_SPARSEST, _SMALL = 20, 1 << 22  # A matrix of more than _SMALL cells needs at least 1 pair in _SPARSEST.
_NOTES = {
    "missing": "pairs are missing. Each probe counts only the templates that it met",
    "repeated": "rows repeat a pair and its score, and count once",
    "unlisted": "scores are of pairs that are not among the trials, and are left out",
    "unscored": "trials have no score, and count as failed comparisons",
}
_BEST_MATCHES = (
    "If these are each search's best matches, pass --format candidates and --gallery-labels. If the pairs were chosen "
    "before they were scored, pass --all-against-all or --no-all-against-all, whichever is true."
)


def write_pairs(
    client: Client, pairs: Pairs, options: FileOptions, writer: StoreWriter, scratch: Location
) -> tuple[dict[str, Column], bool | None]:
    """Write the scores. Returns the other variables, and whether higher is better. Adds to ``pairs.notes``."""
    if not options.subjects and not options.mates:
        options = replace(options, subjects=pairs.subjects)
    has_columns = pairs.sources[0].probe_subject is not None or pairs.sources[-1].mated is not None
    if not (has_columns or options.subjects or options.mates):
        raise NoSubjectsInFileError(
            f"{pairs.sources[0].table.path} does not say who is who. Pass --subjects (a table of ids) or --mates, or "
            "name the columns of subjects with --columns probe_subject=NAME,gallery_subject=NAME."
        )
    if pairs.are_candidates and not options.gallery_labels:
        raise ImportOptionError(
            "Candidate lists do not show the gallery's size. Pass --gallery-labels, a file of every enrolled id."
        )
    tasks = task_sources(pairs.sources)
    spilled = spill_all(client, tasks, options.symmetric, scratch)
    if not any(spill.is_score for spill in spilled.spills):
        raise InputError(f"{pairs.sources[0].table.path} has no rows of scores. Check the file.")
    probe_keys, template_keys = spilled.probes.sort(), spilled.templates.sort()
    if pairs.are_candidates:
        template_keys = _enrolled(template_keys, pairs, options)
    probes, gallery = _sides(probe_keys, template_keys, pairs, spilled, options)
    order = pc.sort_indices(gallery.subject).to_numpy()
    gallery, template_keys = gallery.take(order), template_keys.take(order)
    variables = {name: key_part(probe_keys, 2 + n) for n, name in enumerate(pairs.attribute_names)}
    variables |= {name: key_part(template_keys, 2 + n) for n, name in enumerate(pairs.gallery_attribute_names)}
    if pairs.are_candidates:
        variables |= _enrolled_attributes(gallery, pairs, options)
    variables |= identities.id_variables(probes, gallery, options, pairs.notes, shared=pairs.has_sample_ids)
    if pairs.are_candidates and "gallery_id" in variables:
        raise ImportOptionError(
            "Some searches are also in the gallery, and would find themselves. Search with other samples, or pass "
            "--no-all-against-all if they only have the same ids."
        )
    subjects = probes.subject, gallery.subject
    direction = checked_direction(pairs, options.higher_is_better, (probe_keys, template_keys), subjects)
    scored = [spill for spill in spilled.spills if spill.is_score]
    rows = sum(spill.rows for spill in scored)
    try:
        if pairs.are_candidates:
            lists = _candidates(scored, probe_keys, template_keys, gallery.subject, repeats=pairs.subjects_repeat)
            return variables | lists, direction
        _refuse_sparse(rows, len(probe_keys) * len(template_keys))
        counts = write_matrix(client, spilled.spills, probe_keys, template_keys, writer, scratch)
    except ConflictingScoresError as conflict:
        row, column = conflict.args
        probe, template = probe_keys[row].as_py(), template_keys[column].as_py()
        raise _trace_conflict(client, tasks, probe, template, options.symmetric) from None

    if not (missing := counts["missing"]):
        writer.remove("compared")
    elif options.all_against_all is None and not options.symmetric and missing > len(probe_keys):
        if pairs.is_ranked:
            raise ImportOptionError(f"The list has a column of ranks, and lacks {missing:,} pairs. {_BEST_MATCHES}")
        if rows % len(probe_keys) == 0:
            _refuse_best_matches(scored, probe_keys, template_keys, probes, gallery)
    if options.symmetric:
        del counts["repeated"]  # We added those repeats ourselves.
    pairs.notes.extend(f"{counts[name]:,} {note}." for name, note in _NOTES.items() if counts[name])
    return variables, direction


def _refuse_sparse(rows: int, cells: int) -> None:
    if cells > max(_SMALL, _SPARSEST * rows):
        raise ImportOptionError(
            f"{cells - rows:,} of the {cells:,} pairs are missing. An audit needs each probe compared with most of the "
            "gallery, as a verification list is not. If these are each search's best matches, pass --format candidates."
        )


def _enrolled(seen: pa.Array, pairs: Pairs, options: FileOptions) -> pa.Array:
    """Keys for the whole gallery: those in the lists, and those that no search returned."""
    assert options.gallery_labels
    seen = seen.filter(pc.not_equal(seen, ""))
    listed = pc.unique(identities.read_labels(options.gallery_labels, options))
    by_subject = pairs.sources[0].gallery_subject is not None
    named = key_part(seen, 0 if by_subject else 1)
    identities.look_up(named, listed, listed, options.gallery_labels)
    unseen = listed.filter(pc.invert(pc.is_in(listed, named))).to_pylist()
    return pa.concat_arrays([seen, pa.array([f"{name * by_subject}{SEPARATOR}{name}" for name in unseen], seen.type)])


def _enrolled_attributes(gallery: Side, pairs: Pairs, options: FileOptions) -> dict[str, Column]:
    """The further columns of the file of enrolled ids."""
    path, found = options.gallery_labels, {}
    wanted = gallery.id if pairs.sources[0].gallery_subject is None else gallery.subject
    for name, column in identities.label_attributes(path, options).items():
        listed = identities.read_labels(path, options)
        try:
            found[names.of_gallery(name)] = identities.look_up(wanted, listed, column, path)
        except InputError:
            pairs.notes.append(f"Left out the column {name!r} of {path}, which gives one subject two values.")
    return found


def _sides(
    probe_keys: pa.Array, template_keys: pa.Array, pairs: Pairs, spilled: Spilled, options: FileOptions
) -> tuple[Side, Side]:
    """The id and subject of every probe and template, from the list's own columns or from a side file."""
    probes, gallery = (Side(key_part(keys, 1), key_part(keys, 0)) for keys in (probe_keys, template_keys))
    described = ("probe", probes, pairs.attribute_names), ("template", gallery, pairs.gallery_attribute_names)
    for kind, side, columns in described:
        if columns and len(twice := np.flatnonzero(np.diff(ids.number(side.full_id)[0]) == 0)):
            raise InputError(
                f"The {kind} {side.id[twice[0]].as_py()!r} has two values in one of its columns "
                f"({', '.join(columns)}). Make them agree, or rename the column so that it is left out."
            )
    if pairs.sources[0].probe_subject is not None:
        return probes, gallery
    if pairs.sources[-1].mated is not None and not options.subjects:
        keys = pc.unique(pa.chunked_array(spilled.mates))
        mates = key_part(keys, 0), key_part(keys, 1)
        return identities.from_mates(probes.id, gallery.id, mates, options, pairs.notes, shared=pairs.has_sample_ids)
    sides = identities.from_side_files(probes.id, gallery.id, options, pairs.notes, shared=pairs.has_sample_ids)
    assert sides
    return sides


def _candidates(
    spills: list[Spill], probes: pa.Array, templates: pa.Array, subjects: pa.Array, *, repeats: bool
) -> dict[str, Column]:
    """Each search's candidates as a row, padded to the longest list. This is done in memory, hence the limit.

    With ``repeats``, two scores for one pair are of two templates. Both are kept, and the audit counts the better.
    """
    if sum(spill.rows for spill in spills) > MAX_CANDIDATES:
        raise InputError(f"The lists hold over {MAX_CANDIDATES:,} candidates. Use fewer or shorter lists.")
    row, column, score = map(np.concatenate, zip(*(spill.load(probes, templates) for spill in spills), strict=True))
    order = np.lexsort((score, column, row))
    row, column, score = row[order], column[order], score[order]
    again = np.append(False, (np.diff(row) == 0) & (np.diff(column) == 0) & (column[1:] >= 0))
    if repeats:
        again &= score == np.roll(score, 1)
    for at in np.flatnonzero(again & (score != np.roll(score, 1)) & ~np.isnan(np.roll(score, 1))):
        raise ConflictingScoresError(row[at], column[at])
    row, column, score = row[~again], column[~again], score[~again]
    place = np.arange(len(row)) - np.searchsorted(row, row)
    if len(probes) * (length := int(place.max()) + 1) > MAX_CANDIDATES:
        raise InputError(f"One list has {length:,} candidates, too many for {len(probes):,} searches. Cut it short.")
    scores, chosen = np.full((len(probes), length), np.nan), np.full((len(probes), length), -1)
    scores[row, place], chosen[row, place] = score, column
    return {"candidate_score": scores, "candidate_subject": np.append(ids.to_numpy(subjects), "")[chosen]}


def _refuse_best_matches(
    spills: list[Spill], probe_keys: pa.Array, template_keys: pa.Array, probes: Side, gallery: Side
) -> None:
    """Refuse a list that looks like the top L matches of each search.

    Read as a matrix, a search that missed its mate would seem never to have been compared with it, and the miss would
    not count. The signs are that all probes have equally many scores, and some lack their mate or most of the gallery.
    """
    subject, distinct = ids.number(gallery.subject)
    own, rows, met = ids.find(probes.subject, distinct), np.zeros(len(probe_keys), int), np.zeros(len(probe_keys), bool)
    for row, column, _ in (spill.load(probe_keys, template_keys) for spill in spills):
        rows += np.bincount(row, minlength=len(rows))
        met[row[own[row] == subject[column]]] = True
    lacking = (~met & (own >= 0)).sum()
    if rows.min() == rows.max() and (lacking or 2 * rows[0] < len(template_keys)):
        raise ImportOptionError(
            f"Every probe has {rows[0]:,} scores of {len(template_keys):,}, and {lacking:,} lack their mate. "
            + _BEST_MATCHES
        )


def _trace_conflict(
    client: Client, tasks: list[list[PairColumns]], probe: str, template: str, symmetric: bool
) -> InputError:
    """Read the list again to find the two rows that disagree, since spills do not keep line numbers."""
    found: dict[str, str] = {}
    for rows in run_all(client, "Tracing a repeat", _rows_of, [(task, probe, template, symmetric) for task in tasks]):
        found = rows | found
    (first, here), (second, there), *_ = found.items()
    names = [key.split(SEPARATOR)[1] for key in (probe, template)]
    return InputError(
        f"The probe {names[0]!r} and the template {names[1]!r} have two scores: {first} ({here}) and {second} "
        f"({there}). Give each sample an id of its own. A verification list, whose probes have none, cannot be audited."
    )


def _rows_of(sources: list[PairColumns], probe: str, template: str, symmetric: bool) -> dict[str, str]:
    """The pair's first two distinct scores, each with the file and line where it appears."""
    found: dict[str, str] = {}
    for source in (source for source in sources if source.score is not None):
        for rows, batch in read_pairs(source, symmetric):
            for row in np.flatnonzero(pc.and_(pc.equal(rows["probe"], probe), pc.equal(rows["gallery"], template))):
                score = repr(rows["score"][row].as_py() + 0)  # Adding 0 turns -0.0 into 0.0.
                if len(found) < 2 and score not in found:
                    found[score] = batch.where(int(row))
    return found
