"""Add to the ids and attributes of a source what its side files give."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import side_files
from riskscale.importing.parts import find_source
from riskscale.importing.rows import TEMPLATE_ID, Column
from riskscale.inputs import ids, names
from riskscale.options.data import SIDE_FILES, FileOptions, ImportOptions
from riskscale.storage.location import Location, locations
from riskscale.storage.stores import StoreWriter


def side_locations(options: FileOptions) -> list[Location]:
    return locations(*(getattr(options, name) for name in SIDE_FILES))


def side_parts(options: FileOptions) -> list[Location]:
    """The same, with each pattern replaced by its files."""
    files = []
    for location in side_locations(options):
        files += [part.location for part in find_source(location).parts] if "*" in location.url else [location]
    return files


def with_local_side_files(options: ImportOptions, opened: ExitStack) -> ImportOptions:
    """Download each side file that is a URL. An empty path goes to ``Location`` too, which refuses it."""
    copies: dict[str, Any] = {}  # ``replace`` cannot be checked against names that are known only when it runs.
    for name in SIDE_FILES:
        path = getattr(options, name)
        if path is not None and ("://" in path or not path):
            copies[name] = _downloaded(Location.of(path), opened)
    return replace(options, **copies)


def _downloaded(side_file: Location, opened: ExitStack) -> str:
    if "*" in side_file.url:
        return opened.enter_context(find_source(side_file).on_disk()).origin.url
    return str(opened.enter_context(side_file.on_disk()))


def _ids(variables: dict[str, Column], name: str) -> pa.Array | None:
    column = variables.get(name)
    return ids.as_text(column, name) if isinstance(column, np.ndarray) else column


def of_stored_samples(labels: str | None, options: FileOptions, writer: StoreWriter) -> dict[str, Column]:
    """For samples that the workers have written: the ids that side files refer to, and the columns that those add."""
    if not (labels or options.subjects or options.attributes):
        return {}
    held = [name for name in ("sample_id", "subject") if name in writer.arrays]
    variables: dict[str, Column] = {name: ids.as_text(writer.arrays[name].whole(), name) for name in held}
    if labels:
        [rows] = {array.shape[0] for array in writer.arrays.values()}
        variables["subject"] = side_files.read_labels(labels, options, rows=[rows])
        if len(variables["subject"]) != rows:
            raise InputError(
                f"{labels} has {len(variables['subject']):,} labels, and the source has {rows:,} rows. They must match."
            )
    of_labels = side_files.label_variables(labels, options, _ids(variables, "sample_id"))
    further = of_labels | _beside_subjects(variables, writer.arrays, options)
    return {name: values for name, values in further.items() if name not in writer.arrays} | variables


def _beside_subjects(variables: dict[str, Column], held: Collection[str], options: FileOptions) -> dict[str, Column]:
    """The further columns of ``--subjects``, for embeddings whose source has the columns ``held``."""
    sample_ids = _ids(variables, "sample_id")
    if not options.subjects or sample_ids is None:
        return {}
    return side_files.subject_variables(options.subjects, options, sample_ids, held)


def from_label_files(main: str, variables: dict[str, Column], options: FileOptions) -> dict[str, Column]:
    """What the files of labels, or of subjects, hold besides those."""
    if main != "scores":
        of_labels = side_files.label_variables(options.labels, options, _ids(variables, "sample_id"))
        return of_labels | _beside_subjects(variables, variables.keys(), options)
    of_probes = side_files.label_attributes(options.probe_labels or options.labels, options)
    of_gallery = side_files.label_attributes(options.gallery_labels or options.labels, options)
    attributes = {names.attribute(name): column for name, column in of_probes.items()}
    return attributes | {names.of_gallery(name): column for name, column in of_gallery.items()}


def add_side_files(variables: dict[str, Column], options: FileOptions, notes: list[str], *, of_samples: bool) -> None:
    """Add what ``--subjects`` and ``--attributes`` give."""
    row_ids = _ids(variables, "sample_id" if of_samples else "probe_id")
    template_ids = variables.pop(TEMPLATE_ID, None)
    if of_samples and options.subjects:
        if row_ids is None:
            raise ImportOptionError(
                "--subjects needs sample ids to look up. Pass --columns sample_id=NAME, or use --labels."
            )
        samples, subjects = side_files.read_subjects(options.subjects, options, wanted=row_ids)
        variables["subject"] = side_files.look_up(row_ids, samples, subjects, options.subjects)
    elif options.subjects and options.subjects != options.attributes:
        unused = list(side_files.columns_beside_subjects(options.subjects, options))
        if unused:
            notes.append(
                f"Left out the columns {names.listing(unused)} of --subjects. "
                "To keep them with scores, pass the file as --attributes too."
            )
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
