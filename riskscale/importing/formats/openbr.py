"""Read OpenBR's binary score matrices.

An ``.mtx`` file has scores but no ids. Its ``.mask`` has a byte for each pair: 0xFF for mates, 0x7F for non-mates,
and 0 for a pair that does not count. We derive the subjects from the mated pairs. A comparison that failed has the
score -FLT_MAX.
"""

import re
from pathlib import Path

import numpy as np

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.containers import Array
from riskscale.importing.formats.matrices import without_failures
from riskscale.importing.identities import subjects_of_mates
from riskscale.importing.rows import Column, Rows
from riskscale.importing.tables import magic
from riskscale.inputs import ids
from riskscale.options.data import FileOptions

_HEADER = re.compile(rb"([SD])2\r?\n.*\n.*\nM([FB]) (\d{1,10}) (\d{1,10}) (\x78\x56\x34\x12|\x12\x34\x56\x78)\r?\n")
_MATE, _NON_MATE = 0xFF, 0x7F


def is_openbr(path: Path) -> bool:
    return bool(re.match(rb"[SD]2\r?\n", magic(path)))


def _open(path: Path, content: bytes) -> tuple[Array, bool]:
    """The values, and whether the header calls them similarities. ``content`` is F for scores or B for a mask."""
    header = _HEADER.match(magic(path, 1 << 16))
    if not header or header[2] != content:
        what = "scores" if content == b"F" else "mask"
        raise InputError(f"{path} does not begin as an OpenBR {what} file does. Check the path, or copy it again.")
    dtype = np.dtype("u1" if content == b"B" else "<f4" if header[5][0] == 0x78 else ">f4")
    shape, held = (int(header[3]), int(header[4])), path.stat().st_size - header.end()
    if not held or shape[0] * shape[1] * dtype.itemsize != held:
        raise InputError(
            f"{path} declares {shape[0]:,} × {shape[1]:,} values, but holds {held:,} bytes. Copy it again."
        )
    values = np.memmap(path, dtype, "r", header.end(), shape)
    return Array(path.name, shape, False, lambda at: np.array(values[at])), header[1] == b"S"


def read(path: Path, options: FileOptions) -> Rows:
    scores, higher_is_better = _open(path, b"F")
    if not (mask_path := Path(options.mask or path.with_suffix(".mask"))).is_file():
        raise ImportOptionError(
            f"There is no mask at {mask_path}, and only that says which pairs are mates. Pass --mask."
        )
    mask, mates, others = _open(mask_path, b"B")[0], [], False
    if mask.shape != scores.shape:
        raise InputError(f"{mask_path} has the shape {mask.shape}, and {path} has {scores.shape}. They must match.")
    first, selves = 0, scores.shape[0] == scores.shape[1]
    for slab in mask.slabs():
        if not np.isin(slab, (0, _MATE, _NON_MATE)).all():
            raise InputError(f"{mask_path} holds a byte other than 0x00, 0x7F and 0xFF. Copy it again.")
        mates.append(np.argwhere(slab == _MATE) + np.array([first, 0]))
        selves = selves and not slab.diagonal(first).any()
        first, others = first + len(slab), others or not slab.all()
    probes, templates = (ids.as_text(np.arange(length), "row") for length in scores.shape)
    if selves:  # Link each sample with itself, or a subject with two samples would be split in two.
        mates.append(np.arange(len(probes)).repeat(2).reshape(-1, 2))
    subjects = subjects_of_mates(probes, templates, *np.concatenate(mates).T)
    (probe, gallery), first = (ids.find(side, ids.number(subjects[1])[1]) for side in subjects), 0
    for slab in mask.slabs():
        if len(clash := np.argwhere((slab == _NON_MATE) & (probe[first : first + len(slab), None] == gallery))):
            raise InputError(
                f"{mask_path} calls row {first + clash[0, 0]} and column {clash[0, 1]} (from 0) non-mates, though "
                "they share other mates. Make the mask agree with one subject for each sample."
            )
        first += len(slab)
    variables: dict[str, Column] = {"probe_subject": subjects[0], "gallery_subject": subjects[1], "probe_id": probes}
    notes = ["The mask leaves out the diagonal, so the matrix is taken to be all against all."] if selves else []
    variables |= {"gallery_id": templates} if selves else {}
    compared = (slab != 0 for slab in mask.slabs()) if others else None
    return Rows(
        "scores",
        without_failures(scores.slabs(), notes, both_signs=not higher_is_better),
        lambda: variables,
        compared,
        higher_is_better,
        notes,
    )
