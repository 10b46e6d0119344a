"""``fuse``: line the inputs up, sample each matcher's scores to fit or to check its map, and write the fused store."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from riskscale.errors import Notice
from riskscale.fusion.attributes import Attribute, carried
from riskscale.fusion.blocks import blocks_of
from riskscale.fusion.drift import check_mapping
from riskscale.fusion.labels import columns_of, indexed, junk_notices, merged_junk
from riskscale.fusion.lineup import lined_up
from riskscale.fusion.mapping import Matcher
from riskscale.fusion.matchers import directions_for_import, idle_options, matchers_of
from riskscale.fusion.record import ATTRIBUTE, Fusion, recorded
from riskscale.fusion.sampling import chosen, folds, no_better_than_chance, sampled, weights_by_fold
from riskscale.fusion.writing import code_notices, write_scores
from riskscale.inputs import ids
from riskscale.inputs.door import opened_input
from riskscale.inputs.in_place import locations
from riskscale.inputs.schema import Input
from riskscale.options import takes
from riskscale.options.fusion import FuseOptions
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Index
from riskscale.scan.plan import regroup, scan_settings, scanned_variables, tile_source
from riskscale.scan.sources import TileSource
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, replacing_store

log = logging.getLogger("riskscale")


@takes(FuseOptions)
def fuse(options: FuseOptions) -> Fusion:
    """Join several matchers' scores for the same probes and subjects, into a store that can be audited.

    Returns
    -------
    Fusion
        The mapping, as the store records it, how many of each matcher's scores were missing, and any warnings.

    Raises
    ------
    InputError
        If an input is bad, the inputs' ids do not line up, their scores do not fit ``mapping``, or ``out`` may not be
        replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.fuse(["face.zarr", "finger.zarr"], "fused.zarr").table("matchers")
    >>> riskscale.run_audit("fused.zarr", "audit")
    """
    given = None if options.mapping is None else recorded(options.mapping, len(options.inputs))
    writing = Location.of(options.out), "input", locations(*options.inputs, options.mapping)
    with ExitStack() as opened:
        draft, scratch = opened.enter_context(replacing_store(*writing, overwrite=options.overwrite))
        reading = scratch, options.allow_missing_chunks, options.workers, options.scheduler
        inputs = [
            opened.enter_context(opened_input(source, *reading, direction))
            for source, direction in zip(options.inputs, directions_for_import(options, given), strict=True)
        ]
        writer = StoreWriter(draft, "input", {"higher_is_better": True})
        fusion = _fused(inputs, options, given, writer, scratch)
        for data in inputs:
            if data.refingerprint and data.refingerprint() != data.fingerprint:
                raise OSError(f"{data.name} changed while it was being read. Fuse again once it is complete.")
        writer.finish({ATTRIBUTE: msgspec.to_builtins(fusion)})
    for notice in fusion.warnings:
        log.warning("%s [%s]", notice.message, notice.code)
    return fusion


def _fused(
    inputs: list[Input], options: FuseOptions, given: Fusion | None, writer: StoreWriter, scratch: Location
) -> Fusion:
    matchers = matchers_of(inputs, options, given)
    names = [matcher.name for matcher in matchers]
    method = given.method if given else options.method or "tail"
    as_read = indexed(inputs, options)
    columns = columns_of(inputs, as_read, options.as_distractors)
    indexes = lined_up(columns.indexes, names)
    if any(len(index.testers.rows) > len(index.testers) for index in indexes):
        log.info(
            "Each subject's templates become one column. If a label is not one person, fuse with --as-distractors, "
            "since an audit cannot take the column apart."
        )
    attributes, lost = carried(inputs, indexes, names)
    _write_labels(writer, indexes[0], columns.subjects, attributes)
    notices = [*idle_options(inputs, options), *columns.notices, *lost]
    for name, index in zip(names, as_read, strict=True):
        notices += [Notice(notice.code, f"In {name}: {notice.message}") for notice in index.notices]

    reads = [file for data in inputs for file in data.shared_files]
    with cluster_for(scratch, reads, options.workers, options.scheduler) as client:
        places = [scratch / str(number) for number in range(len(inputs))]
        unmoved = list(map(_source, inputs, matchers, places))
        sources, indexes = _regrouped(client, unmoved, indexes, places)

        first = indexes[0]
        rows, subjects = chosen(first)
        owners = first.probe_subject.take(rows)
        blocks = blocks_of(sources, indexes, rows, subjects)
        calls = [(block, matcher, method) for block, matcher in zip(blocks, matchers, strict=True)]
        samples = run_all(client, "Sampling", sampled, calls)
        if given:
            notices += check_mapping(given, inputs, samples, min(len(pc.unique(owners)), len(subjects)))
        junk: set[str] = set()
        for source, index, sample in zip(unmoved, as_read, samples, strict=True):
            notices += no_better_than_chance(sample)
            junk |= merged_junk(client, source, index, sample, owners, columns.doubted)

        matchers = [sample.matcher for sample in samples]
        if method == "logistic" and not given:
            overall, by_fold = weights_by_fold(samples, blocks[0], owners, first.tester_id.take(subjects))
            matchers = [replace(old, weight=weight) for old, weight in zip(matchers, overall.tolist(), strict=True)]
            weights = by_fold[folds(first.probe_subject)]
        else:
            weights = np.tile([matcher.weight for matcher in matchers], (len(first.probes), 1))
        fusion = write_scores(client, writer, sources, indexes, Fusion(method, tuple(matchers)), weights)
    return replace(fusion, warnings=(*notices, *junk_notices(junk), *code_notices(fusion)))


def _source(data: Input, matcher: Matcher, scratch: Location) -> TileSource:
    for name in scanned_variables(data):
        data.variables[name].share(scratch / name)
    return tile_source(data, scan_settings(data, matcher.metric, matcher.higher_is_better, (), 0), 0, scratch)


def _regrouped(
    client: Client, sources: list[TileSource], indexes: list[Index], places: list[Location]
) -> tuple[list[TileSource], list[Index]]:
    """With a copy of each gallery that would be slow to read in the first input's order."""
    new_sources = []
    new_indexes = []
    for source, index, place in zip(sources, indexes, places, strict=True):
        copy, rows = regroup(client, source, index.testers.rows, place)
        new_sources.append(copy)
        new_indexes.append(replace(index, testers=replace(index.testers, rows=rows)))
    return new_sources, new_indexes


def _write_labels(writer: StoreWriter, index: Index, subjects: pa.Array, attributes: list[Attribute]) -> None:
    writer.put("gallery_subject", ("gallery",), ids.to_numpy(subjects))
    writer.put("probe_subject", ("probe",), ids.to_numpy(index.probe_subject))
    if index.probe_id is not None:
        writer.put("probe_id", ("probe",), ids.to_numpy(index.probe_id))
    for attribute in attributes:
        writer.put(attribute.name, (attribute.side,), attribute.values)
