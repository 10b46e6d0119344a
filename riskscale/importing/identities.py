"""Work out the subject of each probe and template, and which of them are the same sample.

Many score files name only samples. The subjects then come from a side file: labels, a table of ``id, subject``, or
a list of mated pairs. The first half of this module reads those files, and the second applies them.

In an all-against-all experiment each sample is both a probe and a template. Its comparison with itself must not
count as a match, so we have to tell whether equal ids on the two sides mean one sample. If in doubt, we ask.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import containers
from riskscale.importing.layout import open_table
from riskscale.importing.rows import TEMPLATE_ID, Column
from riskscale.importing.tables import Table, magic
from riskscale.importing.text import SPACES, TextFile, TextTable, not_text
from riskscale.inputs import ids, names
from riskscale.options.data import FileOptions

AMBIGUOUS = "Pass --all-against-all if they are the same samples, or --no-all-against-all if they are not."
_ID_NAMES = frozenset(name for role in ("sample_id", "probe", "gallery") for name in names.NAMES[role])
_SUBJECT_NAMES = frozenset(name for role in names.NAMES if role.endswith("subject") for name in names.NAMES[role])


def side_table(path: str, options: FileOptions) -> Table:
    return open_table(Path(path), FileOptions(encoding=options.encoding), numbers=False)


def whole_columns(table: Table, columns: list[int], *, optional: int = 0) -> list[pa.Array]:
    """Read columns into memory, as text. Only the last ``optional`` of them may have empty cells."""
    parts: list[list[pa.Array]] = [[pa.array([], pa.large_string())] for _ in columns]
    for batch in table.batches(columns, []):
        for at, (part, column) in enumerate(zip(parts, columns, strict=True)):
            values = batch.ids(column) if at < len(columns) - optional else batch.text[column]
            part.append(values.dictionary_decode().cast(pa.large_string()))
    return [pa.concat_arrays(part) for part in parts]


def _named(table: Table, wanted: Collection[str]) -> list[int]:
    """The columns that have one of these names."""
    return [n for n, name in enumerate(table.header) if names.plain(name) in wanted]


def read_labels(path: str, options: FileOptions) -> pa.Array:
    """One id a row: an ``.npy``, a file of lines, or the subject column of a table."""
    if magic(Path(path)).startswith(containers.NPY):
        with containers.open_container(Path(path)) as arrays:
            return ids.as_text(arrays[Path(path).stem].vector(), path)
    table = side_table(path, options)
    if isinstance(table, TextTable) and not table.header and table.delimiter == SPACES:
        _refuse_unnamed_columns(table)
        table = open_table(Path(path), FileOptions(encoding=options.encoding, delimiter="\t"), numbers=False)
    columns = _label_columns(table)
    if len(columns) != 1 or not len(labels := whole_columns(table, columns)[0]):
        raise InputError(f"{path} must have one id a line, or a header with one column called 'subject'.")
    return labels


def _label_columns(table: Table) -> list[int]:
    return _named(table, {"subject"}) or _named(table, _SUBJECT_NAMES) or _columns(table)


def _refuse_unnamed_columns(table: Table) -> None:
    """'Ann Lee' and 'person 7' are ids, but 'ann 2' or '17.jpg 4' may be two columns."""
    try:
        columns = [pc.unique(column) for column in whole_columns(table, table.used)]
    except InputError:  # The lines differ in their number of words, as names do.
        return
    varying = [column for column in columns if len(column) > 1]
    if len(varying) > 1 and any(pc.all(pc.match_substring_regex(column, r"\d")).as_py() for column in varying):
        raise InputError(
            f"{table.path} seems to have {len(columns)} columns. Add a header that calls one of them 'subject' or, "
            "if each line is one id, replace its spaces."
        )


def label_attributes(path: str | None, options: FileOptions) -> dict[str, pa.Array]:
    """The further columns of a file of labels. There are none if ``path`` is the name of an array."""
    if not path or not Path(path).is_file() or magic(Path(path)).startswith(containers.NPY):
        return {}
    table = side_table(path, options)
    taken = {*_label_columns(table), *table.lists}
    others = [n for n in _columns(table) if table.header and table.header[n] and n not in taken]
    columns = whole_columns(table, others, optional=len(others)) if others else []
    return {table.header[n]: column for n, column in zip(others, columns, strict=True)}


def label_variables(path: str | None, options: FileOptions, samples: pa.Array | None) -> dict[str, Column]:
    """The same, for embeddings, where a column may say what is enrolled, or show that the rows are in another order."""
    variables: dict[str, Column] = {}
    for name, column in label_attributes(path, options).items():
        if samples and names.plain(name) in _ID_NAMES and column != samples and column.sort() == samples.sort():
            raise ImportOptionError(
                f"{path} has the samples in another order. Pass it as --subjects, which matches ids."
            )
        if path and names.plain(name) in names.NAMES["enrolled"]:
            table = side_table(path, options)
            at = table.header.index(name)
            variables["enrolled"] = np.concatenate([batch.flags(at) for batch in table.batches([at], [])])
        else:
            variables[names.attribute(name)] = column
    return variables


def _columns(table: Table) -> list[int]:
    """The columns that hold data, leaving out the row numbers that pandas and R add."""
    return [n for n in table.used if not (table.header and names.is_unnamed(table.header[n]) and table.numeric[n])]


def _two_columns(table: Table, first: Collection[str], second: Collection[str]) -> list[int]:
    """Choose two columns by their names if those are familiar, and otherwise by their order."""
    left, right = _named(table, first), _named(table, second)
    others = [n for n in _columns(table) if n not in left + right]
    if left or right:
        return (left or others[:1]) + (right or others)
    return others


def read_subjects(path: str, options: FileOptions) -> tuple[pa.Array, pa.Array]:
    """Sample ids and their subjects: two columns or, in an ``.srt`` file, a line of samples for each subject."""
    if path.lower().endswith(".srt"):
        content = b"".join(block for _, block in TextFile.of(Path(path), options.encoding).blocks())
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise not_text(path, options.encoding) from None
        lines = [line.split() for line in text.splitlines()]
        samples, subjects = [word for line in lines for word in line], [line[0] for line in lines for _ in line]
        return pa.array(samples, pa.large_string()), pa.array(subjects, pa.large_string())
    table = side_table(path, options)
    if len(columns := _two_columns(table, _ID_NAMES, _SUBJECT_NAMES)) != 2:
        raise InputError(f"{path} must have two columns, or ones called 'id' and 'subject'.")
    sample_id, subject_id = whole_columns(table, columns)
    return sample_id, subject_id


def look_up(wanted: pa.Array, keys: pa.Array, values: pa.Array, path: str) -> pa.Array:
    """The value for each wanted key. An absent key, or one with two values, is an error in the file at ``path``."""
    numbers, distinct = ids.number(keys)
    first = np.unique(numbers, return_index=True)[1]
    codes = ids.number(values)[0]
    if len(clash := np.flatnonzero(codes != codes[first][numbers])):
        raise InputError(f"{path} lists {keys[clash[0]].as_py()!r} twice, with different values. Keep one.")
    if len(absent := np.flatnonzero((places := ids.find(wanted, distinct)) < 0)):
        raise InputError(f"{path} lacks {len(absent):,} ids, such as {wanted[absent[0]].as_py()!r}. Add them.")
    return values.take(first[places])


def read_mates(path: str, options: FileOptions) -> tuple[pa.Array, pa.Array]:
    """The probe and the template of each mated pair. If there is a true-or-false column, only true rows count."""
    table = side_table(path, options)
    if len(columns := _two_columns(table, names.NAMES["probe"], names.NAMES["gallery"])) != 2:
        raise InputError(f"{path} must have two columns: a probe, and a template that is its mate.")
    probes, templates = whole_columns(table, columns)
    if labels := [n for n in _named(table, names.NAMES["mated"]) if n not in columns]:
        mated = np.concatenate(
            [np.empty(0, bool), *(batch.flags(labels[0]) for batch in table.batches(labels[:1], []))]
        )
        return probes.filter(mated), templates.filter(mated)
    return probes, templates


def subjects_of_mates(
    probes: pa.Array, templates: pa.Array, mated_probe: np.ndarray, mated_template: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """The subject of each probe and template, given the positions of the mated pairs.

    Samples linked by any chain of mated pairs are one subject, which is named after its first template.
    """
    from scipy.sparse.csgraph import connected_components

    total = len(templates) + len(probes)
    links = sparse.coo_array(
        (np.ones(len(mated_probe)), (mated_template, len(templates) + mated_probe)), (total, total)
    )
    group = connected_components(links, directed=False)[1]
    strangers = pa.array([f"(no mate) {name}" for name in probes.to_pylist()], pa.large_string())
    named = pa.concat_arrays([templates, strangers]).take(np.unique(group, return_index=True)[1][group])
    return named[len(templates) :], named[: len(templates)]


def read_attributes(
    path: str, options: FileOptions, samples: pa.Array | None, subjects: pa.Array | None
) -> dict[str, pa.Array]:
    """Each sample's attributes, from a table keyed by sample id or by subject, whichever matches more samples."""
    table = side_table(path, options)
    by_subject = _named(table, _SUBJECT_NAMES)
    keys = [(n, samples) for n in _named(table, _ID_NAMES) if samples] + [(n, subjects) for n in by_subject if subjects]
    if not table.header or not keys:
        raise InputError(f"{path} needs a header, with a column called 'subject' or 'sample_id', as the source has.")
    key, wanted = max(
        keys, key=lambda key: pc.sum(pc.is_in(key[1], whole_columns(table, [key[0]], optional=1)[0])).as_py()
    )
    others = [n for n in _columns(table) if n != key and n not in by_subject[:1] and table.header[n]]
    if not others:
        raise InputError(f"{path} has no column besides the ids. Add the attributes, under a header.")
    known, *columns = whole_columns(table, [key, *others], optional=len(others))
    found = zip(others, columns, strict=True)
    return {names.attribute(table.header[n]): look_up(wanted, known, column, path) for n, column in found}


@dataclass(frozen=True)
class Side:
    """The ids and subjects of the probes, or of the templates."""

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
    """The probes and the templates, by ``--subjects`` or ``--mates``. None if neither was given."""
    if options.subjects:
        table = read_subjects(options.subjects, options)
        first, second = (Side(some, look_up(some, *table, options.subjects)) for some in (probes, templates))
        return first, second
    if options.mates:
        mates = read_mates(options.mates, options)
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
    """Derive subjects from mated pairs. ``shared`` says whether, in this format, equal ids can be one sample."""
    source, places = options.mates or "The list", [ids.find(mates[0], probes), ids.find(mates[1], templates)]
    for found, named, kind in zip(places, mates, ("probes", "templates"), strict=True):
        if len(absent := np.flatnonzero(found < 0)):
            raise InputError(
                f"{source} names {len(absent):,} {kind} that have no score, such as {named[absent[0]].as_py()!r}. "
                "Give failed comparisons the score NaN, or remove those lines."
            )
    links, itself = np.array(places), ids.find(probes, templates)
    selves = np.array([np.flatnonzero(itself >= 0), itself[itself >= 0]])
    # Lists seldom pair a sample with itself. Without that link, a subject with two samples would be split in two.
    if selves.size and _are_same_samples(mates, selves.shape[1], options, shared):
        links = np.hstack([links, selves])
    subjects = subjects_of_mates(probes, templates, *links)
    mated = ids.count(*subjects).sum()
    if unlisted := mated - len(np.unique(links[0] * len(templates) + links[1])):
        notes.append(f"{unlisted:,} pairs are not marked as mates, but share other mates, and so count as mates.")
    return Side(probes, subjects[0]), Side(templates, subjects[1])


def _are_same_samples(mates: tuple[pa.Array, pa.Array], on_both_sides: int, options: FileOptions, shared: bool) -> bool:
    """Whether a probe and a template with the same id are one sample.

    Unless the user has said, they are if each such pair is listed as mated, or if every mated pair is listed both ways.
    """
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
    raise ImportOptionError(f"{on_both_sides:,} ids are those of both a probe and a template. {AMBIGUOUS}")


def id_variables(
    probes: Side, gallery: Side, options: FileOptions, notes: list[str], *, shared: bool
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
    same = np.asarray(pc.is_in(probes.full_id, gallery.full_id))
    if options.all_against_all and not same.any():
        raise ImportOptionError(
            "No probe has the id and the subject of a template. Check the ids, or drop --all-against-all."
        )
    if not same.any() or not (shared if options.all_against_all is None else options.all_against_all):
        return variables
    clash = len(pc.unique(pa.concat_arrays([probes.id, gallery.id]))) < len(probes.id) + len(gallery.id) - same.sum()
    if options.all_against_all is None:
        if not (ids.count(probes.subject, gallery.subject) > same).any():
            notes.append("Every mate has its probe's id, so the two are taken to be different samples.")
            return variables
        if clash and not same.sum() == len(probes.id) == len(gallery.id):
            raise ImportOptionError(f"{same.sum():,} probes have the id and the subject of a template. {AMBIGUOUS}")
    notes.append(f"{same.sum():,} samples are both probes and templates, and do not meet themselves.")
    return variables | {
        "probe_id": probes.full_id if clash else probes.id,
        "gallery_id": (gallery.full_id if clash else gallery.id),
    }
