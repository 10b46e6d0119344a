"""Convert a file in any supported format to a Zarr store.

``readers`` picks the format's reader, and this module has what the reader returns written: first the large variable,
then the ids and attributes. The store appears at its path only when it is complete and valid.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import dask

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing import readers
from riskscale.importing.census import SUBJECT_HASH, Counts, count_in_samples, count_in_scores, with_subject_hashes
from riskscale.importing.in_parts import able_to_read, import_samples
from riskscale.importing.row_writer import write_rows
from riskscale.importing.rows import Column, Pairs, Rows, Samples, Wanted
from riskscale.importing.sample_writer import survey
from riskscale.importing.side_variables import (
    add_side_files,
    from_label_files,
    of_stored_samples,
    side_locations,
    side_parts,
    with_local_side_files,
)
from riskscale.importing.variables import as_stored, stored_names
from riskscale.inputs import names
from riskscale.inputs.schema import Input
from riskscale.inputs.split import with_split
from riskscale.options.data import FileOptions, ImportOptions
from riskscale.runtime.cluster import HERE, connect
from riskscale.runtime.pieces import Site
from riskscale.storage.arrays import StoredArray
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, replacing_store, store_output
from riskscale.storage.variables import VARIABLES

log = logging.getLogger("riskscale")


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
    subject_hashes: StoredArray | None
    site: Site  # Who can work on the samples.

    def summary(self) -> Imported:
        counts = self.counts_of_scores
        notes = list(self.notes)
        if counts is None:
            data = with_split(self.data)
            is_as_read = data.variables.get("subject") is self.data.variables.get("subject")
            counts = count_in_samples(
                data, self.subject_hashes if is_as_read else None, replace(self.site, stage="Counting")
            )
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
    """Write the store, and publish it on leaving."""
    inputs = [Location.of(options.source), *side_locations(options)]
    with (
        replacing_store(Location.of(options.store), "input", inputs, overwrite=options.overwrite) as (draft, scratch),
        ExitStack() as opened,
    ):
        side_files = side_parts(options)
        options = with_local_side_files(options, opened)
        format, parsed = readers.read(Location.of(options.source), options, side_files, wanted, opened)
        writer = StoreWriter(draft, "input")
        copied = _Copying(options, writer, scratch, checkpoints, opened).copy(parsed)

        subject_hashes = writer.arrays.pop(SUBJECT_HASH, None)
        variables = copied.variables
        add_side_files(variables, options, parsed.notes, of_samples=_holds_samples(writer))
        data = _write_variables(writer, variables, options)
        counts = None if data.kind == "features" else count_in_scores(data, variables)
        if counts and not counts.mated_probes:
            raise ImportOptionError(
                f"No probe in {inputs[0]} has a mate, when it is read in the format {format}. "
                "Check that the two sides have the same subject ids, or see --subjects and --format."
            )
        yield _Draft(format, data, copied.direction, parsed.notes, counts, subject_hashes, copied.site)
        if subject_hashes:
            subject_hashes.location.remove()
        writer.finish(_store_attributes(parsed, data, options, copied.direction))


class _Copied(NamedTuple):
    variables: dict[str, Column]  # The ids and attributes that are still to be written.
    direction: bool | None = None
    site: Site = Site()


@dataclass(frozen=True)
class _Copying:
    """Writes the large variables of whatever a reader returned, here or on a cluster."""

    options: ImportOptions
    writer: StoreWriter
    scratch: Location
    checkpoints: Location | None  # Of the job that the import is a step of, if it is one.
    opened: ExitStack

    @property
    def _origin(self) -> Location:
        return Location.of(self.options.source)

    def copy(self, parsed: Rows | Samples | Pairs) -> _Copied:
        if isinstance(parsed, Rows):
            return self._rows(parsed)
        return self._samples(parsed) if isinstance(parsed, Samples) else self._pairs(parsed)

    def _rows(self, rows: Rows) -> _Copied:
        self._warn_of_no_cluster()
        write_rows(rows, self.writer)
        variables = rows.variables()
        asked = self.options.higher_is_better
        direction = rows.higher_is_better if asked is None else asked
        return _Copied(from_label_files(rows.main, variables, self.options) | variables, direction)

    def _samples(self, samples: Samples) -> _Copied:
        is_one_piece = len(samples.source.parts) == 1 and len(survey(samples, Site())[0]) <= 1
        if is_one_piece:
            self._warn_of_no_cluster()
            site = Site(self.scratch)
        else:
            scheduler = self._scheduler(is_downloaded=samples.source.origin != self._origin)
            client = self.opened.enter_context(able_to_read(samples, self.scratch, self.options.workers, scheduler))
            site = Site(self.scratch, lambda: client)
        will_be_counted = self.checkpoints is None
        if will_be_counted and not samples.labels and not self.options.subjects:
            samples = with_subject_hashes(samples)
        work = self.checkpoints or store_output(Location.of(self.options.store)).work
        if failed_captures := import_samples(samples, self.writer, site, work, is_shared=bool(self.checkpoints)):
            samples.notes.append(f"{failed_captures:,} rows have no vector, and count as failed captures.")
        return _Copied(of_stored_samples(samples.labels, self.options, self.writer), site=site)

    def _pairs(self, pairs: Pairs) -> _Copied:
        from riskscale.importing.pairs import write_pairs  # It needs SciPy, which is slow to import.

        with connect(self.options.workers, self._scheduler(is_downloaded=not self._origin.is_local)) as client:
            return _Copied(*write_pairs(client, pairs, self.options, self.writer, self.scratch))

    def _scheduler(self, *, is_downloaded: bool) -> str | None:
        """Of a remote source that has been downloaded, only this machine has the copy."""
        if not is_downloaded or self.options.workers is not None:
            return self.options.scheduler
        because = f"{self._origin} is downloaded to this machine, and read here"
        self._warn({"--scheduler": self.options.scheduler}, because)
        return HERE

    def _warn_of_no_cluster(self) -> None:
        given = {
            "--workers": self.options.workers,
            "--scheduler": self.options.scheduler,
            "--wait": dask.config.get("riskscale.wait", None),
        }
        self._warn(given, because="only lists of scores, and embeddings in several pieces, are read on a cluster")

    def _warn(self, given: dict[str, object], because: str) -> None:
        """As a step of another job, the import is handed that job's options, which are not idle."""
        for flag, value in given.items():
            if value is not None and self.checkpoints is None:
                log.warning("%s has no effect: %s.", flag, because)


def _store_attributes(
    parsed: Rows | Samples | Pairs, data: Input, options: FileOptions, direction: bool | None
) -> dict[str, object]:
    attributes: dict[str, object] = {} if isinstance(parsed, Pairs) else dict(parsed.attributes)
    side_file = options.subjects or options.labels
    if side_file and data.kind == "features":
        attributes[names.SUBJECTS_FROM] = Path(side_file).name
    if direction is not None:
        attributes["higher_is_better"] = direction
    return attributes


def _holds_samples(writer: StoreWriter) -> bool:
    return "features" in writer.arrays or "images" in writer.arrays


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
