"""Small files that say who is who: labels, a table of subjects, a list of mates, and attributes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from riskscale.data import ids
from riskscale.data.damage import not_text
from riskscale.data.importing import containers, names
from riskscale.data.importing.tables import Table, TextTable, open_table
from riskscale.data.importing.text import SPACES, TextFile, magic
from riskscale.errors import InputError
from riskscale.options.data import FileOptions

_ID_NAMES = frozenset(name for role in ("sample_id", "probe", "gallery") for name in names.NAMES[role])
_SUBJECT_NAMES = frozenset(name for role in names.NAMES if role.endswith("subject") for name in names.NAMES[role])


def side_table(path: str, options: FileOptions) -> Table:
    return open_table(Path(path), FileOptions(encoding=options.encoding), numbers=False)


def whole_columns(table: Table, columns: list[int], *, optional: int = 0) -> list[pa.Array]:
    """As text. The last ``optional`` columns may have empty cells."""
    parts: list[list[pa.Array]] = [[pa.array([], pa.large_string())] for _ in columns]
    for batch in table.batches(columns, []):
        for at, (part, column) in enumerate(zip(parts, columns, strict=True)):
            values = batch.ids(column) if at < len(columns) - optional else batch.text[column]
            part.append(values.dictionary_decode().cast(pa.large_string()))
    return [pa.concat_arrays(part) for part in parts]


def _named(table: Table, wanted: frozenset[str]) -> list[int]:
    return [n for n, name in enumerate(table.header or ()) if names.plain(name) in wanted]


def read_labels(path: str, options: FileOptions) -> pa.Array:
    """One id a row: an ``.npy``, a file of lines, or the subject column of a table."""
    if magic(Path(path)).startswith(containers.NPY):
        with containers.open_container(Path(path)) as arrays:
            return ids.as_text(containers.as_vector(*arrays.values()), path)
    table = side_table(path, options)
    if isinstance(table, TextTable) and table.header is None and table.layout.delimiter == SPACES:
        table = open_table(Path(path), FileOptions(encoding=options.encoding, delimiter="\t"), numbers=False)
    columns = _named(table, _SUBJECT_NAMES) or _columns(table)
    if len(columns) != 1 or not len(labels := whole_columns(table, columns)[0]):
        raise InputError(f"{path} must have one id a line, or one column called 'subject'.")
    return labels


def _columns(table: Table) -> list[int]:
    """Without the row numbers that pandas and R add."""
    return [n for n in table.used if not (table.header and names.is_unnamed(table.header[n]) and table.numeric[n])]


def _two_columns(table: Table, first: frozenset[str], second: frozenset[str]) -> list[int]:
    """By their names, as far as those are familiar, and otherwise by their order."""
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
    numbers, distinct = ids.number(keys)
    first = np.unique(numbers, return_index=True)[1]
    codes = ids.number(values)[0]
    if len(clash := np.flatnonzero(codes != codes[first][numbers])):
        raise InputError(f"{path} lists {keys[clash[0]].as_py()!r} twice, with different values. Keep one.")
    if len(absent := np.flatnonzero((places := ids.find(wanted, distinct)) < 0)):
        raise InputError(f"{path} lacks {len(absent):,} ids, such as {wanted[absent[0]].as_py()!r}. Add them.")
    return values.take(first[places])


def read_mates(path: str, options: FileOptions) -> tuple[pa.Array, pa.Array]:
    """Pairs of a probe and a template."""
    table = side_table(path, options)
    if len(columns := _two_columns(table, *(frozenset(names.NAMES[role]) for role in ("probe", "gallery")))) != 2:
        raise InputError(f"{path} must have two columns: a probe, and a template that is its mate.")
    probes, templates = whole_columns(table, columns)
    for label in (n for n in _named(table, frozenset(names.NAMES["mated"])) if n not in columns):
        mated = np.concatenate([np.empty(0, bool), *(batch.flags(label) for batch in table.batches([label], []))])
        return probes.filter(mated), templates.filter(mated)
    return probes, templates


def subjects_of_mates(
    probes: pa.Array, templates: pa.Array, mated_probe: np.ndarray, mated_template: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """Whatever is joined by mated pairs is one subject, named after its first template."""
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
    """A table with a header, and a column of sample ids or of subjects."""
    table = side_table(path, options)
    by_subject = _named(table, _SUBJECT_NAMES)
    keys = [(n, samples) for n in _named(table, _ID_NAMES) if samples] + [(n, subjects) for n in by_subject if subjects]
    if table.header is None or not keys:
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
