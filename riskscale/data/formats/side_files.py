"""Small files that say who is who: labels, a table of subjects, a list of mates, and attributes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from riskscale.data import ids
from riskscale.data.formats import containers, names
from riskscale.data.formats.batch import Table
from riskscale.data.formats.lines import TextFile, magic, not_text
from riskscale.data.formats.options import Options
from riskscale.data.formats.tables import open_table
from riskscale.errors import InputError

_ID_NAMES = frozenset(name for role in ("sample_id", "probe", "gallery") for name in names.NAMES[role])
_SUBJECT_NAMES = frozenset(name for role in names.NAMES if role.endswith("subject") for name in names.NAMES[role])


def side_table(path: str, options: Options) -> Table:
    return open_table(Path(path), Options(encoding=options.encoding), numbers=False)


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


def read_labels(path: str, options: Options) -> pa.Array:
    """One id a row: an ``.npy``, a file of lines, or the subject column of a table."""
    if magic(Path(path)).startswith(containers.NPY):
        with containers.open_container(Path(path)) as arrays:
            return ids.as_text(containers.as_vector(*arrays.values()), path)
    table = side_table(path, options)
    if table.header is None and getattr(getattr(table, "layout", None), "delimiter", "") == " ":
        table = open_table(Path(path), Options(encoding=options.encoding, delimiter="\t"), numbers=False)
    columns = _named(table, _SUBJECT_NAMES) or table.used
    if len(columns) != 1:
        raise InputError(f"{path} must have one id a line, or one column called 'subject'.")
    return whole_columns(table, columns)[0]


def read_subjects(path: str, options: Options) -> tuple[pa.Array, pa.Array]:
    """Sample ids and their subjects: two columns or, in an ``.srt`` file, a line of samples for each subject."""
    if path.lower().endswith(".srt"):
        try:
            text = b"".join(block for _, block in TextFile.of(Path(path), options.encoding).blocks()).decode(
                "utf-8-sig"
            )
        except UnicodeDecodeError:
            raise not_text(path, options.encoding) from None
        lines = [line.split() for line in text.splitlines()]
        samples, subjects = [word for line in lines for word in line], [line[0] for line in lines for _ in line]
        return pa.array(samples, pa.large_string()), pa.array(subjects, pa.large_string())
    table = side_table(path, options)
    subject = _named(table, _SUBJECT_NAMES)
    sample = _named(table, _ID_NAMES) or [n for n in table.used if n not in subject][: 1 if subject else None]
    if len(columns := sample + subject) != 2:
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


def read_mates(path: str, options: Options) -> tuple[pa.Array, pa.Array]:
    """Pairs of a probe and a template."""
    table = side_table(path, options)
    named = [_named(table, frozenset(names.NAMES[role])) for role in ("probe", "gallery")]
    if len(columns := named[0] + named[1] if all(named) else table.used) != 2:
        raise InputError(f"{path} must have two columns: a probe, and a template that is its mate.")
    probes, templates = whole_columns(table, columns)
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


def read_attributes(path: str, options: Options, samples: pa.Array | None, subjects: pa.Array) -> dict[str, pa.Array]:
    """A table with a header, and a column of sample ids or of subjects."""
    table = side_table(path, options)
    if table.header is None:  # Only the key's name is familiar, if that.
        raise InputError(f"{path} needs a header, with a column called 'subject' or 'sample_id'.")
    by_sample, by_subject = _named(table, _ID_NAMES) if samples else [], _named(table, _SUBJECT_NAMES)
    if not (keys := by_sample or by_subject):
        raise InputError(f"{path} needs a column called 'subject'" + (" or 'sample_id'." if samples else "."))
    others = [n for n in table.used if n != keys[0] and n not in by_subject[:1] and table.header[n]]
    key, *columns = whole_columns(table, [keys[0], *others], optional=len(others))
    wanted = samples if by_sample else subjects
    return {table.header[n]: look_up(wanted, key, column, path) for n, column in zip(others, columns, strict=True)}
