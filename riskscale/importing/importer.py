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
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import identities, recognise
from riskscale.importing.pairs import write_pairs
from riskscale.importing.rows import TEMPLATE_ID, Column, Pairs
from riskscale.inputs import ids, names
from riskscale.inputs.in_place import locations
from riskscale.inputs.schema import Input, as_flags, check_feature_count
from riskscale.options.data import SIDE_FILES, FileOptions, ImportOptions
from riskscale.runtime.cluster import HERE, connect
from riskscale.storage.arrays import rows_per_chunk, score_chunks, write_region
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, replacing_store
from riskscale.storage.variables import VARIABLES

log = logging.getLogger("riskscale")
_HELD_VALUES = 1 << 24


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
        direction = f"{'Higher' if self.higher_is_better else 'Lower'} scores are better."
        if self.higher_is_better is None:
            direction = "The score direction is not stated: the audit will need a flag for it."
        lines = [
            f"Format {self.format}: {self.probes:,} probes, {self.mated_probes:,} with a mate; "
            f"{self.subjects:,} enrolled subjects.",
            *([direction] if self.kind != "features" else []),
            *([f"Attributes: {', '.join(self.attributes)}."] if self.attributes else []),
            *self.notes,
        ]
        return "\n".join(lines)


def convert(options: ImportOptions, *, is_whole_job: bool) -> Imported:
    """Do the import. As a step of another job it is handed that job's options, and does not warn that they are idle."""
    origin, target = Location.of(options.source), Location.of(options.store)
    inputs = locations(options.source, *(getattr(options, name) for name in SIDE_FILES))
    with (
        replacing_store(target, "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        ExitStack() as opened,
    ):
        options = _with_local_side_files(options, opened)
        format, parsed = recognise.read(opened.enter_context(origin.on_disk()), options.format, options, opened)
        direction = parsed.higher_is_better if options.higher_is_better is None else options.higher_is_better
        writer = StoreWriter(draft, "input")
        if is_whole_job:
            _warn_of_idle_cluster(options, origin, format, is_list=isinstance(parsed, Pairs))
        if isinstance(parsed, Pairs):
            # A remote source has been downloaded, and only this machine has the copy.
            scheduler = HERE if not origin.is_local and options.workers is None else options.scheduler
            with connect(options.workers, scheduler) as client:
                variables, direction = write_pairs(client, parsed, options, writer, scratch)
        else:
            _write_rows(writer, parsed.main, parsed.slabs)
            if parsed.compared:
                _write_rows(writer, "compared", parsed.compared)
            variables = parsed.variables()
            variables = _from_label_files(parsed.main, variables, options) | variables
        _add_side_files(
            variables, options, parsed.notes, of_samples=bool({"features", "images"} & writer.arrays.keys())
        )
        data = _write_variables(writer, variables, options)
        probes, mated_probes, subjects = _counts(data, variables)
        if data.kind == "features" and "subject" not in variables:
            parsed.notes.append("There are no subject ids: each sample is counted as a subject.")
        elif is_whole_job:
            options.warn("unlabelled", because="the samples have subject ids, and keep them")
        if data.kind != "features" and not mated_probes:
            raise ImportOptionError(
                f"No probe in {origin} has a mate, when it is read in the format {format}. "
                "Check that the two sides have the same subject ids, or see --subjects and --format."
            )
        writer.finish({} if direction is None else {"higher_is_better": direction})
    attributes = tuple(name for name in data.variables if name not in VARIABLES)
    return Imported(format, data.kind, probes, mated_probes, subjects, direction, attributes, tuple(parsed.notes))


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
    copies: dict[str, Any] = {}
    for name in SIDE_FILES:
        if (path := getattr(options, name)) is not None and ("://" in path or not path):
            copies[name] = str(opened.enter_context(Location.of(path).on_disk()))
    return replace(options, **copies)


def _ids(variables: dict[str, Column], name: str) -> pa.Array | None:
    column = variables.get(name)
    return ids.as_text(column, name) if isinstance(column, np.ndarray) else column


def _from_label_files(main: str, variables: dict[str, Column], options: FileOptions) -> dict[str, Column]:
    """What the files of labels hold besides the labels."""
    if main != "scores":
        return identities.label_variables(options.labels, options, _ids(variables, "sample_id"))
    of_probe, of_gallery = (
        identities.label_attributes(path or options.labels, options)
        for path in (options.probe_labels, options.gallery_labels)
    )
    found = {names.attribute(name): column for name, column in of_probe.items()}
    return found | {names.of_gallery(name): column for name, column in of_gallery.items()}


def _add_side_files(variables: dict[str, Column], options: FileOptions, notes: list[str], *, of_samples: bool) -> None:
    """Add what ``--subjects`` and ``--attributes`` give."""
    sample, templates = _ids(variables, "sample_id" if of_samples else "probe_id"), variables.pop(TEMPLATE_ID, None)
    if of_samples and options.subjects:
        if sample is None:
            raise ImportOptionError(
                "--subjects needs sample ids to look up. Pass --columns sample_id=NAME, or use --labels."
            )
        table = identities.read_subjects(options.subjects, options)
        variables["subject"] = identities.look_up(sample, *table, options.subjects)
    if not options.attributes:
        return
    read = partial(identities.read_attributes, options.attributes, options)
    variables |= read(sample, variables.get("subject" if of_samples else "probe_subject"))
    if "gallery_subject" in variables:
        try:
            found = read(templates or _ids(variables, "gallery_id"), variables["gallery_subject"])
            variables |= {names.of_gallery(name): column for name, column in found.items()}
        except InputError as error:  # A table may well describe only the probes.
            notes.append(f"The gallery gets no attributes from --attributes: {error}")


def _write_variables(writer: StoreWriter, variables: dict[str, Column], options: FileOptions) -> Input:
    """Write the ids and attributes, and check that all the variables fit together."""
    dim = "sample" if {"features", "images"} & writer.arrays.keys() else "probe"
    enrolled = (
        writer.arrays["scores"].shape[1] if "scores" in writer.arrays else len(variables.get("gallery_subject", ()))
    )
    for name, column in variables.items():
        values = _as_stored(column, name)
        safe = name if name in VARIABLES else re.sub(r"\W+", "_", name.strip().lower()).lstrip("_")[:64] or "column"
        while safe != name and (safe in VARIABLES or safe in variables or safe in writer.arrays):
            safe += "_"
        along = "gallery" if safe.startswith("gallery_") and len(values) == enrolled else dim
        writer.put(safe, VARIABLES.get(name, ((along,),))[0], values)
    data = Input("The source", writer.arrays, {}, "", unlabelled=options.unlabelled)
    for name, array in writer.arrays.items():
        if name not in VARIABLES and array.shape[0] != (rows := data.sizes[array.dims[0]]):
            raise InputError(f"'{name}' has {array.shape[0]:,} values for {rows:,} rows. They must match.")
    return data


def _as_stored(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, np.ndarray):
        return np.asarray(column) if column.type == pa.bool_() else ids.to_numpy(column)
    if column.dtype.kind in "cV" or (column.dtype.kind == "f" and column.dtype.itemsize > 8):
        raise InputError(f"'{name}' has the type {column.dtype}. Convert it to text or plain numbers, or remove it.")
    return ids.to_numpy(ids.as_text(column, name)) if column.dtype.kind in "SO" else column


def _counts(data: Input, variables: dict[str, Column]) -> tuple[int, int, int]:
    """How many probes, probes with a mate, and enrolled subjects there are."""
    if data.kind == "owner-tester":
        return data.sizes["probe"], data.sizes["probe"], data.sizes["gallery"]
    if data.kind == "features":
        if "subject" not in variables:
            return 0, 0, data.sizes["sample"]
        subject: pa.Array = variables["subject"]
        enrolled = np.zeros(len(subject), bool)  # By default, each subject's first sample.
        enrolled[np.unique(ids.number(subject)[0], return_index=True)[1]] = True
        enrolled = as_flags(np.asarray(variables.get("enrolled", enrolled)), "enrolled")
        probes, gallery = subject.filter(~enrolled), subject.filter(enrolled)
    else:
        probes, gallery = variables["probe_subject"], variables["gallery_subject"]
    mates = ids.count(probes, gallery)
    if "gallery_id" in variables and "probe_id" in variables:
        own, others = (ids.as_text(np.asarray(variables[name]), name) for name in ("probe_id", "gallery_id"))
        mates -= np.asarray(pc.is_in(own, others))  # A sample is not its own mate.
    return len(probes), int((mates > 0).sum()), len(pc.unique(gallery))


def _write_rows(writer: StoreWriter, name: str, slabs: Iterable[np.ndarray]) -> None:
    """Append slabs to a new variable. The array grows as they come, since a text file does not say how long it is."""
    first = next(slabs := iter(slabs), None)
    if first is None or not first.size:
        raise InputError(f"There are no {name} in the file. Check it.")
    if first.dtype.kind not in "fiub" or first.dtype.itemsize > 8:
        raise InputError(f"The {name} have the type {first.dtype}. Convert them to real numbers.")
    dims, width = VARIABLES[name][0], first[0].size
    if dims[0] == "probe":
        chunks: tuple[int, ...] = score_chunks(max(1, _HELD_VALUES // width), width)
    else:
        check_feature_count(width)
        chunks = (rows_per_chunk(first.shape, first.dtype), *first.shape[1:])
    array, count = None, 0
    for band in _bands(chain([first], slabs), chunks[0]):
        array = array or writer.create(name, dims, band.shape, band.dtype, chunks)
        array = array.resized((count + len(band), *band.shape[1:]))
        write_region(array, (count, *[0] * (band.ndim - 1)), band)
        count += len(band)
    assert array
    writer.save_shape(array)


def _bands(slabs: Iterator[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    """Regroup slabs so that each, but for the last, is a whole number of chunks of ``rows`` rows."""
    held, count, shape = [], 0, None
    for slab in slabs:
        if slab.shape[1:] != (shape := shape or slab.shape[1:]):
            raise InputError(f"Some rows have {slab[0].size:,} values, and earlier ones have {np.prod(shape):,}.")
        held.append(slab)
        if (count := count + len(slab)) >= rows:
            joined, whole = np.concatenate(held), count - count % rows
            yield joined[:whole]
            held, count = [joined[whole:]], count % rows
    if count:
        yield np.concatenate(held)
