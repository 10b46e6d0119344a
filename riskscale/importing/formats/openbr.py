"""Read OpenBR's binary score matrices.

An ``.mtx`` file has scores but no ids. Its ``.mask`` has a byte for each pair: 0xFF for mates, 0x7F for non-mates,
and 0 for a pair that does not count. We derive the subjects from the mated pairs. A comparison that failed has the
score -FLT_MAX.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.containers import Array
from riskscale.importing.formats.matrices import without_failures
from riskscale.importing.identities import subjects_of_mates
from riskscale.importing.rows import Column, Rows
from riskscale.importing.tables import magic
from riskscale.inputs import ids
from riskscale.options.data import FileOptions

_LITTLE_ENDIAN = b"\x78\x56\x34\x12"  # The header ends in the number 0x12345678, which shows the order of bytes.
_HEADER = re.compile(
    rb"(?P<direction>[SD])2\r?\n.*\n.*\n"
    rb"M(?P<content>[FB]) (?P<rows>\d{1,10}) (?P<columns>\d{1,10}) (?P<order>\x78\x56\x34\x12|\x12\x34\x56\x78)\r?\n"
)
_LONGEST_HEADER = 1 << 16
_MATE = 0xFF
_NON_MATE = 0x7F
_IGNORED = 0


class _MaskContent(NamedTuple):
    mates: np.ndarray  # The row and the column of each mated pair.
    ignores_diagonal: bool  # Of a square matrix, and all of it.
    ignores_any: bool


def is_openbr(path: Path) -> bool:
    return bool(re.match(rb"[SD]2\r?\n", magic(path)))


def _open(path: Path, content: bytes) -> tuple[Array, bool]:
    """The values, and whether the header calls them similarities. ``content`` is F for scores or B for a mask."""
    is_mask = content == b"B"
    header = _HEADER.match(magic(path, _LONGEST_HEADER))
    if not header or header["content"] != content:
        what = "mask" if is_mask else "scores"
        raise InputError(f"{path} does not begin as an OpenBR {what} file does. Check the path, or copy it again.")
    score_type = "<f4" if header["order"] == _LITTLE_ENDIAN else ">f4"
    dtype = np.dtype("u1" if is_mask else score_type)
    rows = int(header["rows"])
    columns = int(header["columns"])
    held_bytes = path.stat().st_size - header.end()
    if not held_bytes or rows * columns * dtype.itemsize != held_bytes:
        raise InputError(
            f"{path} declares {rows:,} × {columns:,} values, but holds {held_bytes:,} bytes. Copy it again."
        )
    values = np.memmap(path, dtype, mode="r", offset=header.end(), shape=(rows, columns))
    array = Array(path.name, values.shape, is_text=False, read=lambda region: np.array(values[region]))
    return array, header["direction"] == b"S"


def read(path: Path, options: FileOptions) -> Rows:
    scores, higher_is_better = _open(path, b"F")
    mask_path = Path(options.mask or path.with_suffix(".mask"))
    if not mask_path.is_file():
        raise ImportOptionError(
            f"There is no mask at {mask_path}, and only that says which pairs are mates. Pass --mask."
        )
    mask, _ = _open(mask_path, b"B")
    if mask.shape != scores.shape:
        raise InputError(f"{mask_path} has the shape {mask.shape}, and {path} has {scores.shape}. They must match.")
    content = _read_mask(mask, mask_path)

    probe_ids = ids.as_text(np.arange(scores.shape[0]), "row")
    template_ids = ids.as_text(np.arange(scores.shape[1]), "row")
    mated_rows, mated_columns = content.mates.T
    if content.ignores_diagonal:  # Link each sample with itself, or a subject with two samples would be split in two.
        mated_rows = np.concatenate([mated_rows, np.arange(len(probe_ids))])
        mated_columns = np.concatenate([mated_columns, np.arange(len(probe_ids))])
    probe_subjects, template_subjects = subjects_of_mates(probe_ids, template_ids, mated_rows, mated_columns)
    _check_non_mates(mask, mask_path, probe_subjects, template_subjects)

    variables: dict[str, Column] = {
        "probe_subject": probe_subjects,
        "gallery_subject": template_subjects,
        "probe_id": probe_ids,
    }
    notes = []
    if content.ignores_diagonal:
        variables["gallery_id"] = template_ids
        notes.append("The mask leaves out the diagonal, so the matrix is taken to be all against all.")
    return Rows(
        main="scores",
        slabs=without_failures(scores.slabs(), notes, both_signs=not higher_is_better),
        variables=lambda: variables,
        compared=(slab != _IGNORED for slab in mask.slabs()) if content.ignores_any else None,
        higher_is_better=higher_is_better,
        notes=notes,
    )


def _read_mask(mask: Array, path: Path) -> _MaskContent:
    mates = []
    ignores_diagonal = mask.shape[0] == mask.shape[1]
    ignores_any = False
    first_row = 0
    for slab in mask.slabs():
        if not np.isin(slab, (_IGNORED, _MATE, _NON_MATE)).all():
            raise InputError(f"{path} holds a byte other than 0x00, 0x7F and 0xFF. Copy it again.")
        mates.append(np.argwhere(slab == _MATE) + np.array([first_row, 0]))
        if (slab.diagonal(first_row) != _IGNORED).any():
            ignores_diagonal = False
        if (slab == _IGNORED).any():
            ignores_any = True
        first_row += len(slab)
    return _MaskContent(mates=np.concatenate(mates), ignores_diagonal=ignores_diagonal, ignores_any=ignores_any)


def _check_non_mates(mask: Array, path: Path, probe_subjects: pa.Array, template_subjects: pa.Array) -> None:
    subject_of_column, subjects = ids.number(template_subjects)
    subject_of_row = ids.find(probe_subjects, subjects)
    first_row = 0
    for slab in mask.slabs():
        is_same_subject = subject_of_row[first_row : first_row + len(slab), None] == subject_of_column
        clashes = np.argwhere((slab == _NON_MATE) & is_same_subject)
        if len(clashes):
            row, column = clashes[0]
            raise InputError(
                f"{path} calls row {first_row + row} and column {column} (from 0) non-mates, though "
                "they share other mates. Make the mask agree with one subject for each sample."
            )
        first_row += len(slab)
