"""From a file in any format to a store."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.data import ids
from riskscale.data.importing import recognise, side_files
from riskscale.data.importing.pairs import write_pairs
from riskscale.data.importing.rows import Column, Pairs, write_rows
from riskscale.data.inputs import locations
from riskscale.data.schema import VARIABLES, Input, as_flags
from riskscale.data.stores import StoreWriter, replacing_store
from riskscale.errors import InputError
from riskscale.options import takes
from riskscale.options.data import SIDE_FILES, FileOptions, ImportOptions
from riskscale.runtime.cluster import HERE, connect
from riskscale.runtime.location import Location


@dataclass(frozen=True)
class Imported:
    """What was understood."""

    format: str
    kind: str
    probes: int
    mated_probes: int
    subjects: int  # Enrolled.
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


@takes(ImportOptions)
def import_data(options: ImportOptions) -> Imported:
    """Convert scores, embeddings or images to a Zarr store that can be audited.

    Returns
    -------
    Imported
        What was understood and what was left out. Print it to read it.

    Raises
    ------
    InputError
        If the source is malformed or could be read in two ways, or the store may not be replaced.

    Examples
    --------
    >>> print(riskscale.import_data("scores.csv", "scores.zarr", higher_is_better=True))
    """
    paths = {name: path for name in SIDE_FILES if (path := getattr(options, name)) is not None}
    source, format, higher_is_better = options.source, options.format, options.higher_is_better
    workers, scheduler, overwrite = options.workers, options.scheduler, options.overwrite
    origin, target = Location.of(source), Location.of(options.store)
    inputs = locations(source, *paths.values())
    with replacing_store(target, "input", inputs, overwrite=overwrite) as (draft, scratch), ExitStack() as opened:
        for name, path in paths.items():
            if "://" in path or not path:
                paths[name] = str(opened.enter_context(Location.of(path).on_disk()))
        options = replace(options, **paths)
        format, parsed = recognise.read(opened.enter_context(origin.on_disk()), format, options, opened)
        if not origin.is_local and isinstance(parsed, Pairs) and workers is None:
            scheduler = HERE  # Only this machine has the copy.
        direction = parsed.higher_is_better if higher_is_better is None else higher_is_better
        writer = StoreWriter(draft, "input", {} if direction is None else {"higher_is_better": direction})
        if isinstance(parsed, Pairs):
            with connect(workers, scheduler) as client:
                variables = write_pairs(client, parsed, options, writer, scratch)
        else:
            write_rows(writer, parsed.main, parsed.slabs)
            if parsed.compared:
                write_rows(writer, "compared", parsed.compared)
            variables = parsed.variables()
        data = _write_variables(writer, variables, options)
        counts = _counts(data, variables)
        if data.kind != "features" and not counts[1]:
            raise InputError(
                f"No probe in {origin} has a mate, when it is read in the format {format}. "
                "Check that the two sides have the same subject ids, or see --subjects and --format."
            )
        named = tuple(name for name in data.variables if name not in VARIABLES)
        writer.finish()
    return Imported(format, data.kind, *counts, direction, named, tuple(parsed.notes))


def _write_variables(writer: StoreWriter, variables: dict[str, Column], options: FileOptions) -> Input:
    dim = "sample" if {"features", "images"} & writer.arrays.keys() else "probe"
    sample = variables.get("sample_id" if dim == "sample" else "probe_id")
    sample = ids.as_text(sample, "id") if isinstance(sample, np.ndarray) else sample
    if dim == "sample" and options.subjects:
        if sample is None:
            raise InputError("--subjects needs sample ids to look up. Pass --columns sample_id=NAME, or use --labels.")
        table = side_files.read_subjects(options.subjects, options)
        variables["subject"] = side_files.look_up(sample, *table, options.subjects)
    if options.attributes:
        subject = variables.get("subject" if dim == "sample" else "probe_subject")
        variables |= side_files.read_attributes(options.attributes, options, sample, subject)
    for name, column in variables.items():
        values = _as_stored(column, name)
        safe = name if name in VARIABLES else re.sub(r"\W+", "_", name.strip().lower()).lstrip("_")[:64] or "column"
        while safe != name and (safe in VARIABLES or safe in variables or safe in writer.arrays):
            safe += "_"
        writer.put(safe, VARIABLES.get(name, ((dim,),))[0], values)
    rows = next(iter(writer.arrays.values())).shape[0]
    for name, array in writer.arrays.items():
        if name not in VARIABLES and array.shape[0] != rows:
            raise InputError(f"'{name}' has {array.shape[0]:,} values for {rows:,} rows. They must match.")
    return Input("The source", writer.arrays, {}, "")


def _as_stored(column: Column, name: str) -> np.ndarray:
    if not isinstance(column, np.ndarray):
        return np.asarray(column) if column.type == pa.bool_() else ids.to_numpy(column)
    if column.dtype.kind in "cV" or (column.dtype.kind == "f" and column.dtype.itemsize > 8):
        raise InputError(f"'{name}' has the type {column.dtype}. Convert it to text or plain numbers, or remove it.")
    return ids.to_numpy(ids.as_text(column, name)) if column.dtype.kind in "SO" else column


def _counts(data: Input, variables: dict[str, Column]) -> tuple[int, int, int]:
    if data.kind == "owner-tester":
        return data.sizes["probe"], data.sizes["probe"], data.sizes["gallery"]
    if data.kind == "features":
        subject: pa.Array = variables["subject"]
        enrolled = np.zeros(len(subject), bool)
        enrolled[np.unique(ids.number(subject)[0], return_index=True)[1]] = True
        enrolled = as_flags(np.asarray(variables.get("enrolled", enrolled)), "enrolled")
        probes, gallery = subject.filter(~enrolled), subject.filter(enrolled)
    else:
        probes, gallery = variables["probe_subject"], variables["gallery_subject"]
    subject, distinct = ids.number(gallery)
    templates = np.append(np.bincount(subject), 0)[ids.find(probes, distinct)]
    if "gallery_id" in variables and "probe_id" in variables:
        own, others = (ids.as_text(np.asarray(variables[name]), name) for name in ("probe_id", "gallery_id"))
        templates -= np.asarray(pc.is_in(own, others))
    return len(probes), int((templates > 0).sum()), len(distinct)
