"""A matrix or embeddings in a file of arrays, with ids in that file or beside it."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.data import ids
from riskscale.data.formats import names, side_files
from riskscale.data.formats.containers import Array, as_vector, is_vector, open_container
from riskscale.data.formats.matrices import CORNER, matrix_ids, slabs_of
from riskscale.data.formats.options import Options
from riskscale.data.formats.parsed import Column, Rows
from riskscale.data.schema import VARIABLES, as_flags
from riskscale.errors import InputError


def read(path: Path, options: Options, kind: str | None, opened: ExitStack) -> Rows:
    """``kind`` is "matrix" or "embeddings", or None to go by the names and the flags."""
    arrays = opened.enter_context(open_container(path))
    main = _main(path, arrays, options.key)
    others = {name.rsplit("/", 1)[-1]: array for name, array in arrays.items() if array is not main}

    def labels(given: str | None, role: str) -> pa.Array | None:
        if given and given not in arrays:
            return side_files.read_labels(given, options)
        at = None if given else names.find(role, list(others), options.columns, path)
        array = arrays[given] if given else None if at is None else others.pop(list(others)[at])
        others.pop((given or "").rsplit("/", 1)[-1], None)
        return None if array is None else ids.as_text(as_vector(array), array.name)

    probes, gallery = labels(options.probe_labels, "probe_subject"), labels(options.gallery_labels, "gallery_subject")
    samples, notes = None if probes is not None and gallery is not None else labels(options.labels, "subject"), []
    said_scores = names.plain(main.name.rsplit("/", 1)[-1]) in names.NAMES["score"] or options.all_against_all
    is_matrix = said_scores or probes is not None or gallery is not None or options.higher_is_better is not None
    if kind == "embeddings" or (kind is None and not is_matrix):
        if samples is None:
            raise InputError(
                f"{path} has no subject ids. For embeddings, pass --labels; for a matrix of scores, pass "
                "--probe-labels and --gallery-labels. Each is a file of ids, or the name of an array."
            )
        main = _upright(main, len(samples), None, notes)
        variables: dict[str, Column] = {"subject": samples, **_attributes(others, len(samples), ("sample",), notes)}
        return Rows("features" if len(main.shape) == 2 else "images", slabs_of(main), lambda: variables, notes=notes)

    probes, gallery = (samples if side is None else side for side in (probes, gallery))
    if len(main.shape) != 2 or ("mated_scores" not in others and (probes is None or gallery is None)):
        raise InputError(
            f"A matrix of scores has two dimensions, and needs --probe-labels and --gallery-labels: {path}"
        )
    mask = others.pop("compared", None)
    if options.mask:
        mask = arrays.get(options.mask) or _main(
            Path(options.mask), opened.enter_context(open_container(Path(options.mask))), None
        )
    if mask and mask.shape != main.shape:
        raise InputError(f"The mask has the shape {mask.shape}, and the scores have {main.shape}. They must match.")
    if (
        probes is not None
        and gallery is not None
        and (turned := _upright(main, len(probes), len(gallery), notes)) is not main
    ):
        main, mask = turned, mask and mask.transposed()
    stated = others.pop("higher_is_better", None)
    variables = {"gallery_id": as_vector(others.pop("gallery_id"))} if "gallery_id" in others else {}
    variables |= _attributes(others, main.shape[0], ("probe",), notes)
    if "mated_scores" in variables or "gallery_id" in variables:
        variables |= {name: side for name, side in (("probe_subject", probes), ("gallery_subject", gallery)) if side}
    else:
        variables |= matrix_ids(probes, gallery, main.read((slice(CORNER),) * 2).astype(float), options, notes)
    direction = bool(as_flags(stated.whole(), stated.name).all()) if stated else names.direction_of(main.name)
    compared = (as_flags(slab, "mask") for slab in slabs_of(mask)) if mask else None
    return Rows("scores", slabs_of(main), lambda: variables, compared, direction, notes)


def _main(path: Path, arrays: dict[str, Array], key: str | None) -> Array:
    tables = [name for name, array in arrays.items() if len(array.shape) in (2, 3) and not array.is_text]
    wanted = (*names.NAMES["score"], *names.NAMES["features"], "images")
    found = [name for name in tables if names.plain(name.rsplit("/", 1)[-1]) in wanted]
    found = [name for name in tables if name == key.strip("/")] if key else found
    found = found or ([] if key else [name for name in tables if not is_vector(arrays[name])])
    if len(found) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:20]) or "no arrays"
        raise InputError(f"Name the matrix of numbers in {path} with --key. It holds: {held}.")
    return arrays[found[0]]


def _upright(array: Array, rows: int, columns: int | None, notes: list[str]) -> Array:
    """A matrix that was saved the other way round is known by the number of its labels."""
    for turned in (array, array.transposed())[: 2 if len(array.shape) == 2 else 1]:
        if turned.shape[0] == rows and columns in (None, turned.shape[1]):
            notes.extend([f"'{array.name}' is read transposed, to match its labels."] * (turned is not array))
            return turned
    labels = f"{rows:,}" + ("" if columns is None else f" and {columns:,}")
    raise InputError(f"'{array.name}' has the shape {array.shape}, but there are {labels} labels. They must match.")


def _attributes(arrays: dict[str, Array], length: int, dims: tuple[str], notes: list[str]) -> dict[str, np.ndarray]:
    kept = {
        name: array
        for name, array in arrays.items()
        if VARIABLES.get(name, (dims,))[0] == dims
        and is_vector(array)
        and (max(array.shape) == length or name in VARIABLES)
    }
    if left_out := [name for name in arrays if name not in kept]:
        notes.append(f"Left out the arrays {names.listing(left_out)}.")
    return {name: as_vector(array) for name, array in kept.items()}
