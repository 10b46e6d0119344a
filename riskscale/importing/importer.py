"""Convert a file in any supported format to a Zarr store.

``readers`` picks the format's reader, and this module has what the reader returns written: first the large variable,
then the ids and attributes. The store appears at its path only when it is complete and valid.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import readers, side_files
from riskscale.importing.census import Counts, count_in_samples, count_in_scores
from riskscale.importing.in_parts import SampleImport
from riskscale.importing.parts import find_source
from riskscale.importing.rows import TEMPLATE_ID, Column, Pairs, Rows, Samples, Wanted
from riskscale.importing.variables import as_stored, check_numbers, dims_of, stored_names
from riskscale.inputs import ids, names
from riskscale.inputs.schema import Input
from riskscale.inputs.split import with_split
from riskscale.options.data import SIDE_FILES, FileOptions, ImportOptions
from riskscale.runtime.cluster import HERE, connect
from riskscale.runtime.pieces import Site
from riskscale.storage.arrays import rows_per_chunk, score_chunks, write_region
from riskscale.storage.location import Location, locations
from riskscale.storage.stores import StoreWriter, replacing_store, store_output
from riskscale.storage.variables import VARIABLES

log = logging.getLogger("riskscale")
_HELD_VALUES = 1 << 24  # A band of whole rows is held before it is written. This bounds its size for a matrix.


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


class _Draft(NamedTuple):
    """A store that has all its variables, and is not yet published."""

    format: str
    data: Input
    direction: bool | None
    notes: list[str]
    counts_of_scores: Counts | None  # None for samples, which are counted only if someone asks.
    site: Site  # Who can work on the samples.

    def summary(self) -> Imported:
        counts = self.counts_of_scores
        notes = list(self.notes)
        if counts is None:
            data = with_split(self.data)
            counts = count_in_samples(data, replace(self.site, stage="Counting"))
            notes += data.notes
            if "subject" not in data.variables:
                notes.append("There are no subject ids: each sample is counted as a subject.")
        if counts.unlabelled:
            notes.append(f"{counts.unlabelled:,} samples have no subject, so an audit leaves them out.")
        return Imported(
            format=self.format,
            kind=self.data.kind,
            probes=counts.probes,
            mated_probes=counts.mated_probes,
            subjects=counts.subjects,
            higher_is_better=self.direction,
            attributes=tuple(
                name for name, array in self.data.variables.items() if name not in VARIABLES and len(array.shape) == 1
            ),
            notes=tuple(notes),
        )


def convert(options: ImportOptions) -> Imported:
    """Do the import, as a job of its own."""
    with _drafting(options, Wanted(), checkpoints=None) as draft:
        if draft.data.kind == "features" and "subject" in draft.data.variables:
            options.warn("unlabelled", because="the samples have subject ids, and keep them")
        return draft.summary()


def convert_for_job(options: ImportOptions, wanted: Wanted, checkpoints: Location) -> tuple[str, ...]:
    """Do the import as a step of another job, which has a folder for its checkpoint. Returns notes on any samples."""
    with _drafting(options, wanted, checkpoints) as draft:
        if draft.data.kind == "features":
            return tuple(draft.notes)
        log.info("%s", draft.summary())
        return ()


@contextmanager
def _drafting(options: ImportOptions, wanted: Wanted, checkpoints: Location | None) -> Iterator[_Draft]:
    """Write the store, and publish it on leaving.

    With ``checkpoints``, the options of the cluster are another job's, so there is no warning that they are idle.
    """
    origin = Location.of(options.source)
    target = Location.of(options.store)
    given_side_files = [path for name in SIDE_FILES if (path := getattr(options, name)) is not None]
    inputs = locations(options.source, *given_side_files)
    with (
        replacing_store(target, "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        ExitStack() as opened,
    ):
        settings = repr([options.format, options.key, options.columns, options.delimiter, options.decimal, wanted])
        options = _with_local_side_files(options, opened)
        format, parsed = readers.read(origin, options, _files_among(inputs[1:]), wanted, opened)
        writer = StoreWriter(draft, "input")

        # Of a remote source that has been downloaded, only this machine has the copy.
        is_downloaded = not origin.is_local and (not isinstance(parsed, Samples) or parsed.source.origin.is_local)
        scheduler = HERE if is_downloaded and options.workers is None else options.scheduler
        site = Site()
        if isinstance(parsed, Samples):
            work = checkpoints or store_output(target).work
            job = SampleImport(
                parsed, settings, work, checkpoints is not None, scratch, options.workers, scheduler, opened
            )
            site = job.site
        if checkpoints is None:
            uses_cluster = isinstance(parsed, Pairs) or site.cluster is not None
            _warn_of_idle_cluster(options, origin, uses_cluster=uses_cluster, is_downloaded=is_downloaded)

        direction = None
        if isinstance(parsed, Samples):
            variables = _copy_samples(job, options, writer)
        elif isinstance(parsed, Pairs):
            from riskscale.importing.pairs import write_pairs  # It needs SciPy, which is slow to import.

            with connect(options.workers, scheduler) as client:
                variables, direction = write_pairs(client, parsed, options, writer, scratch)
        else:
            variables = _copy_rows(parsed, options, writer)
            direction = parsed.higher_is_better if options.higher_is_better is None else options.higher_is_better
        _add_side_files(variables, options, parsed.notes, of_samples=_holds_samples(writer))
        data = _write_variables(writer, variables, options)

        counts = None if data.kind == "features" else count_in_scores(data, variables)
        if counts and not counts.mated_probes:
            raise ImportOptionError(
                f"No probe in {origin} has a mate, when it is read in the format {format}. "
                "Check that the two sides have the same subject ids, or see --subjects and --format."
            )
        yield _Draft(format, data, direction, parsed.notes, counts, site)
        attributes: dict[str, object] = {} if isinstance(parsed, Pairs) else dict(parsed.attributes)
        if data.kind == "features" and (side_file := options.subjects or options.labels):
            attributes[names.SUBJECTS_FROM] = Path(side_file).name
        writer.finish(attributes if direction is None else attributes | {"higher_is_better": direction})


def _files_among(side_files: list[Location]) -> list[Location]:
    """A side file may be a pattern too."""
    files = list(side_files)
    for pattern in (location for location in side_files if "*" in location.url):
        files += [part.location for part in find_source(pattern).parts]
    return files


def _copy_samples(job: SampleImport, options: FileOptions, writer: StoreWriter) -> dict[str, Column]:
    """Write all that the parts hold. The ids are returned only if side files need them."""
    samples = job.samples
    if failed_captures := job.write(writer):
        samples.notes.append(f"{failed_captures:,} rows have no vector, and count as failed captures.")
    if not (samples.labels or options.subjects or options.attributes):
        return {}
    held = [name for name in ("sample_id", "subject") if name in writer.arrays]
    variables: dict[str, Column] = {name: ids.as_text(writer.arrays[name].whole(), name) for name in held}
    if samples.labels:
        variables["subject"] = side_files.read_labels(samples.labels, options)
    of_labels = side_files.label_variables(samples.labels, options, _ids(variables, "sample_id"))
    return {name: values for name, values in of_labels.items() if name not in writer.arrays} | variables


def _holds_samples(writer: StoreWriter) -> bool:
    return "features" in writer.arrays or "images" in writer.arrays


def _copy_rows(rows: Rows, options: FileOptions, writer: StoreWriter) -> dict[str, Column]:
    """Write the large variables, and return the ids and attributes."""
    _write_rows(writer, rows.main, rows.slabs)
    if rows.compared:
        _write_rows(writer, "compared", rows.compared)
    if rows.mask:
        _write_rows(writer, "mask", rows.mask)
    variables = rows.variables()
    return _from_label_files(rows.main, variables, options) | variables


def _warn_of_idle_cluster(options: ImportOptions, origin: Location, *, uses_cluster: bool, is_downloaded: bool) -> None:
    if not uses_cluster:
        given = {
            "--workers": options.workers,
            "--scheduler": options.scheduler,
            "--wait": dask.config.get("riskscale.wait", None),
        }
        because = "only lists of scores and embeddings in several parts are read on a cluster"
    elif is_downloaded:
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
            copies[name] = _downloaded(Location.of(path), opened)
    return replace(options, **copies)


def _downloaded(side_file: Location, opened: ExitStack) -> str:
    if "*" in side_file.url:
        return opened.enter_context(find_source(side_file).on_disk()).origin.url
    return str(opened.enter_context(side_file.on_disk()))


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
    for name, stored_name in stored_names(variables, taken=writer.arrays).items():
        values = as_stored(variables[name], name)
        if stored_name == "mask" and "mask" in writer.arrays and len(writer.arrays["mask"].shape) > 1:
            stored_name = "mask_"
        if stored_name in writer.arrays:  # A side file overrules what the parts held.
            writer.remove(stored_name)
        if name in VARIABLES:
            dims, _ = VARIABLES[name]
        else:
            is_of_gallery = stored_name.startswith("gallery_") and len(values) == templates
            dims = ("gallery" if is_of_gallery else row_dim,)
        writer.put(stored_name, dims, values)
    data = Input("The source", writer.arrays, attributes={}, fingerprint="", unlabelled=options.unlabelled)
    for name, array in writer.arrays.items():
        if name not in VARIABLES:
            rows = data.sizes[array.dims[0]]
            if array.shape[0] != rows:
                raise InputError(f"'{name}' has {array.shape[0]:,} values for {rows:,} rows. They must match.")
    return data


def _write_rows(writer: StoreWriter, name: str, slabs: Iterable[np.ndarray]) -> None:
    """Append slabs to a new variable. The array grows as they come, since a text file does not say how long it is."""
    slabs = iter(slabs)
    first = next(slabs, None)
    if first is None or not first.size:
        raise InputError(f"There are no {name} in the file. Check it.")
    check_numbers(name, first)
    dims = dims_of(name, first.ndim)
    width = first[0].size
    if dims[0] == "probe":
        chunks: tuple[int, ...] = score_chunks(max(1, _HELD_VALUES // width), width)
    else:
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
