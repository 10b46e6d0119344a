"""Convert a file in any supported format to a Zarr store.

``recognise`` picks the format's reader, and this module writes what the reader returns: first the large variable,
then the ids and attributes. The store appears at its path only when it is complete and valid.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import readers, side_files
from riskscale.importing.pairs import write_pairs
from riskscale.importing.rows import TEMPLATE_ID, Column, Pairs, Rows
from riskscale.inputs import ids, names
from riskscale.inputs.schema import Input, as_flags, check_feature_count
from riskscale.options.data import SIDE_FILES, FileOptions, ImportOptions
from riskscale.runtime.cluster import HERE, connect
from riskscale.storage.arrays import rows_per_chunk, score_chunks, write_region
from riskscale.storage.location import Location, locations
from riskscale.storage.stores import StoreWriter, replacing_store
from riskscale.storage.variables import VARIABLES

log = logging.getLogger("riskscale")
_HELD_VALUES = 1 << 24  # A band of whole rows is held before it is written. This bounds its size for a matrix.
_LONGEST_NAME = 64  # Of a user's column, once it is stored as an array.


@dataclass(frozen=True)
class Imported:
    """A summary of an import: what was found in the source, and what was left out."""

    format: str
    kind: str
    probes: int
    mated_probes: int
    subjects: int  # Enrolled. Without labels, each sample counts as one.
    higher_is_better: bool | None
    attributes: tuple[str, ...]
    notes: tuple[str, ...]  # What was left out, and what was decided.

    def __str__(self) -> str:
        lines = [
            f"Format {self.format}: {self.probes:,} probes, {self.mated_probes:,} with a mate; "
            f"{self.subjects:,} enrolled subjects."
        ]
        if self.kind != "features":
            if self.higher_is_better is None:
                lines.append("The score direction is not stated: the audit will need a flag for it.")
            else:
                lines.append(f"{'Higher' if self.higher_is_better else 'Lower'} scores are better.")
        if self.attributes:
            lines.append(f"Attributes: {', '.join(self.attributes)}.")
        return "\n".join([*lines, *self.notes])


class _Counts(NamedTuple):
    probes: int
    mated_probes: int
    subjects: int  # Enrolled.


def convert(options: ImportOptions, *, is_whole_job: bool) -> Imported:
    """Do the import. As a step of another job it is handed that job's options, and does not warn that they are idle."""
    origin = Location.of(options.source)
    target = Location.of(options.store)
    inputs = locations(options.source, *(getattr(options, name) for name in SIDE_FILES))
    with (
        replacing_store(target, "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        ExitStack() as opened,
    ):
        options = _with_local_side_files(options, opened)
        local_source = opened.enter_context(origin.on_disk())
        format, parsed = readers.read(local_source, options.format, options, opened)
        writer = StoreWriter(draft, "input")
        if is_whole_job:
            _warn_of_idle_cluster(options, origin, format, is_list=isinstance(parsed, Pairs))

        if isinstance(parsed, Pairs):
            # A remote source has been downloaded, and only this machine has the copy.
            scheduler = HERE if not origin.is_local and options.workers is None else options.scheduler
            with connect(options.workers, scheduler) as client:
                variables, direction = write_pairs(client, parsed, options, writer, scratch)
        else:
            variables = _copy_rows(parsed, options, writer)
            direction = parsed.higher_is_better if options.higher_is_better is None else options.higher_is_better
        _add_side_files(variables, options, parsed.notes, of_samples=_holds_samples(writer))
        data = _write_variables(writer, variables, options)

        counts = _counts(data, variables)
        if data.kind == "features" and "subject" not in variables:
            parsed.notes.append("There are no subject ids: each sample is counted as a subject.")
        elif is_whole_job:
            options.warn("unlabelled", because="the samples have subject ids, and keep them")
        if data.kind != "features" and not counts.mated_probes:
            raise ImportOptionError(
                f"No probe in {origin} has a mate, when it is read in the format {format}. "
                "Check that the two sides have the same subject ids, or see --subjects and --format."
            )
        writer.finish({} if direction is None else {"higher_is_better": direction})
    return Imported(
        format=format,
        kind=data.kind,
        probes=counts.probes,
        mated_probes=counts.mated_probes,
        subjects=counts.subjects,
        higher_is_better=direction,
        attributes=tuple(name for name in data.variables if name not in VARIABLES),
        notes=tuple(parsed.notes),
    )


def _holds_samples(writer: StoreWriter) -> bool:
    return "features" in writer.arrays or "images" in writer.arrays


def _copy_rows(rows: Rows, options: FileOptions, writer: StoreWriter) -> dict[str, Column]:
    """Write the large variables, and return the ids and attributes."""
    _write_rows(writer, rows.main, rows.slabs)
    if rows.compared:
        _write_rows(writer, "compared", rows.compared)
    variables = rows.variables()
    return _from_label_files(rows.main, variables, options) | variables


def _warn_of_idle_cluster(options: ImportOptions, origin: Location, format: str, *, is_list: bool) -> None:
    if not is_list:
        given = {
            "--workers": options.workers,
            "--scheduler": options.scheduler,
            "--wait": dask.config.get("riskscale.wait", None),
        }
        because = f"the format {format} is read in this process, and only lists of scores on a cluster"
    elif not origin.is_local:
        given = {"--scheduler": options.scheduler}
        because = f"{origin} is downloaded to this machine, and read here"
    else:
        return
    for flag, value in given.items():
        if value is not None:
            log.warning("%s has no effect: %s.", flag, because)


def _with_local_side_files(options: ImportOptions, opened: ExitStack) -> ImportOptions:
    """Download each side file that is a URL. An empty path goes to ``Location`` too, which refuses it."""
    copies: dict[str, Any] = {}  # ``replace`` cannot be checked against names that are known only when it runs.
    for name in SIDE_FILES:
        path = getattr(options, name)
        if path is not None and ("://" in path or not path):
            copies[name] = str(opened.enter_context(Location.of(path).on_disk()))
    return replace(options, **copies)


def _ids(variables: dict[str, Column], name: str) -> pa.Array | None:
    column = variables.get(name)
    return ids.as_text(column, name) if isinstance(column, np.ndarray) else column


def _from_label_files(main: str, variables: dict[str, Column], options: FileOptions) -> dict[str, Column]:
    """What the files of labels hold besides the labels."""
    if main != "scores":
        return side_files.label_variables(options.labels, options, _ids(variables, "sample_id"))
    of_probes = side_files.label_attributes(options.probe_labels or options.labels, options)
    of_gallery = side_files.label_attributes(options.gallery_labels or options.labels, options)
    attributes = {names.attribute(name): column for name, column in of_probes.items()}
    return attributes | {names.of_gallery(name): column for name, column in of_gallery.items()}


def _add_side_files(variables: dict[str, Column], options: FileOptions, notes: list[str], *, of_samples: bool) -> None:
    """Add what ``--subjects`` and ``--attributes`` give."""
    row_ids = _ids(variables, "sample_id" if of_samples else "probe_id")
    template_ids = variables.pop(TEMPLATE_ID, None)
    if of_samples and options.subjects:
        if row_ids is None:
            raise ImportOptionError(
                "--subjects needs sample ids to look up. Pass --columns sample_id=NAME, or use --labels."
            )
        samples, subjects = side_files.read_subjects(options.subjects, options)
        variables["subject"] = side_files.look_up(row_ids, samples, subjects, options.subjects)
    if not options.attributes:
        return
    read_attributes = partial(side_files.read_attributes, options.attributes, options)
    variables |= read_attributes(row_ids, variables.get("subject" if of_samples else "probe_subject"))
    if "gallery_subject" in variables:
        try:
            of_gallery = read_attributes(template_ids or _ids(variables, "gallery_id"), variables["gallery_subject"])
            variables |= {names.of_gallery(name): column for name, column in of_gallery.items()}
        except InputError as error:  # A table may well describe only the probes.
            notes.append(f"The gallery gets no attributes from --attributes: {error}")


def _write_variables(writer: StoreWriter, variables: dict[str, Column], options: FileOptions) -> Input:
    """Write the ids and attributes, and check that all the variables fit together."""
    row_dim = "sample" if _holds_samples(writer) else "probe"
    if "scores" in writer.arrays:
        templates = writer.arrays["scores"].shape[1]
    else:
        templates = len(variables.get("gallery_subject", ()))
    for name, column in variables.items():
        values = _as_stored(column, name)
        if name in VARIABLES:
            dims, _ = VARIABLES[name]
            writer.put(name, dims, values)
        else:
            stored_name = _safe_name(name, taken={*VARIABLES, *variables, *writer.arrays})
            is_of_gallery = stored_name.startswith("gallery_") and len(values) == templates
            writer.put(stored_name, ("gallery" if is_of_gallery else row_dim,), values)
    data = Input("The source", writer.arrays, attributes={}, fingerprint="", unlabelled=options.unlabelled)
    for name, array in writer.arrays.items():
        if name not in VARIABLES:
            rows = data.sizes[array.dims[0]]
            if array.shape[0] != rows:
                raise InputError(f"'{name}' has {array.shape[0]:,} values for {rows:,} rows. They must match.")
    return data


def _safe_name(name: str, taken: set[str]) -> str:
    """A user's name for a column, changed if need be to suit a folder. A changed name avoids those ``taken``."""
    safe = re.sub(r"\W+", "_", name.strip().lower())
    safe = safe.lstrip("_")[:_LONGEST_NAME] or "column"
    while safe != name and safe in taken:
        safe += "_"
    return safe


def _as_stored(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, np.ndarray):
        return np.asarray(column) if column.type == pa.bool_() else ids.to_numpy(column)
    if column.dtype.kind in "cV" or (column.dtype.kind == "f" and column.dtype.itemsize > 8):
        raise InputError(f"'{name}' has the type {column.dtype}. Convert it to text or plain numbers, or remove it.")
    return ids.to_numpy(ids.as_text(column, name)) if column.dtype.kind in "SO" else column


def _counts(data: Input, variables: dict[str, Column]) -> _Counts:
    if data.kind == "owner-tester":
        return _Counts(probes=data.sizes["probe"], mated_probes=data.sizes["probe"], subjects=data.sizes["gallery"])
    if data.kind != "features":
        probe_subjects = variables["probe_subject"]
        template_subjects = variables["gallery_subject"]
    elif "subject" in variables:
        subjects: pa.Array = variables["subject"]
        is_enrolled = _is_enrolled(variables)
        probe_subjects = subjects.filter(~is_enrolled)
        template_subjects = subjects.filter(is_enrolled)
    else:
        return _Counts(probes=0, mated_probes=0, subjects=data.sizes["sample"])
    mates = ids.count(probe_subjects, template_subjects)
    if "gallery_id" in variables and "probe_id" in variables:
        probe_ids = ids.as_text(np.asarray(variables["probe_id"]), "probe_id")
        template_ids = ids.as_text(np.asarray(variables["gallery_id"]), "gallery_id")
        mates -= np.asarray(pc.is_in(probe_ids, template_ids))  # A sample is not its own mate.
    return _Counts(
        probes=len(probe_subjects), mated_probes=int((mates > 0).sum()), subjects=len(pc.unique(template_subjects))
    )


def _is_enrolled(variables: dict[str, Column]) -> np.ndarray:
    """By default, each subject's first sample is."""
    if "enrolled" in variables:
        return as_flags(np.asarray(variables["enrolled"]), "enrolled")
    subject_numbers, _ = ids.number(variables["subject"])
    _, first_samples = np.unique(subject_numbers, return_index=True)
    is_first = np.zeros(len(subject_numbers), bool)
    is_first[first_samples] = True
    return is_first


def _write_rows(writer: StoreWriter, name: str, slabs: Iterable[np.ndarray]) -> None:
    """Append slabs to a new variable. The array grows as they come, since a text file does not say how long it is."""
    slabs = iter(slabs)
    first = next(slabs, None)
    if first is None or not first.size:
        raise InputError(f"There are no {name} in the file. Check it.")
    if first.dtype.kind not in "fiub" or first.dtype.itemsize > 8:
        raise InputError(f"The {name} have the type {first.dtype}. Convert them to real numbers.")
    dims, _ = VARIABLES[name]
    width = first[0].size
    if dims[0] == "probe":
        chunks: tuple[int, ...] = score_chunks(max(1, _HELD_VALUES // width), width)
    else:
        check_feature_count(width)
        chunks = (rows_per_chunk(first.shape, first.dtype), *first.shape[1:])
    array = None
    rows_written = 0
    for band in _bands(chain([first], slabs), chunks[0]):
        if array is None:
            array = writer.create(name, dims, band.shape, band.dtype, chunks)
        array = array.resized((rows_written + len(band), *band.shape[1:]))
        corner = (rows_written, *[0] * (band.ndim - 1))
        write_region(array, corner, band)
        rows_written += len(band)
    assert array
    writer.save_shape(array)


def _bands(slabs: Iterator[np.ndarray], chunk_rows: int) -> Iterator[np.ndarray]:
    """Regroup slabs so that each, but for the last, is a whole number of chunks of ``chunk_rows`` rows."""
    held = []
    held_rows = 0
    row_shape = None
    for slab in slabs:
        row_shape = row_shape or slab.shape[1:]
        if slab.shape[1:] != row_shape:
            raise InputError(f"Some rows have {slab[0].size:,} values, and earlier ones have {np.prod(row_shape):,}.")
        held.append(slab)
        held_rows += len(slab)
        if held_rows >= chunk_rows:
            joined = np.concatenate(held)
            in_whole_chunks = held_rows - held_rows % chunk_rows
            yield joined[:in_whole_chunks]
            held = [joined[in_whole_chunks:]]
            held_rows -= in_whole_chunks
    if held_rows:
        yield np.concatenate(held)
