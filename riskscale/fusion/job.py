"""The steps of a fusion: line the inputs up, sample their scores to fit or to check each map, and write the store."""

import logging
from dataclasses import replace
from typing import NamedTuple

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
from riskscale.fusion.matchers import idle_options, matchers_of, settings_of
from riskscale.fusion.record import ATTRIBUTE, Fusion
from riskscale.fusion.sampling import chosen, folds, no_better_than_chance, sampled, weights_by_fold
from riskscale.fusion.writing import code_notices, write_scores
from riskscale.inputs import ids
from riskscale.inputs.schema import Input
from riskscale.options.fusion import FuseOptions
from riskscale.runtime.checkpoint import copy_for_workers
from riskscale.runtime.scratch import Cluster
from riskscale.runtime.tasks import run_all
from riskscale.scan.index import Index
from riskscale.scan.plan import scanned_variables, tile_source
from riskscale.scan.regroup import regroup
from riskscale.scan.sources import TileSource
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter

log = logging.getLogger("riskscale")


class Fitted(NamedTuple):
    """All that it takes to write the fused store. The lists have an entry for each matcher."""

    fusion: Fusion  # As yet without its counts, and with the warnings so far.
    sources: list[TileSource]
    indexes: list[Index]
    weights: np.ndarray  # (probe, matcher)
    subjects: pa.Array
    attributes: list[Attribute]


def fit(
    inputs: list[Input], options: FuseOptions, given: Fusion | None, checkpoint: Location, cluster: Cluster
) -> Fitted:
    """Fit each matcher's map to a sample of its scores or, if a mapping is ``given``, check that it still fits."""
    matchers = matchers_of(inputs, options, given)
    names = [matcher.name for matcher in matchers]
    method = given.method if given else options.method or "tail"
    indexes_as_read = indexed(inputs, options)
    columns = columns_of(inputs, indexes_as_read, options.as_distractors)
    indexes = lined_up(columns.indexes, names)
    _say_if_templates_merge(indexes)
    attributes, lost_attributes = carried(inputs, indexes, names)
    notices = [*idle_options(inputs, options), *columns.notices, *lost_attributes]
    for name, index in zip(names, indexes_as_read, strict=True):
        notices += [Notice(notice.code, f"In {name}: {notice.message}") for notice in index.notices]

    client = cluster.client()
    folders = [checkpoint / str(number) for number in range(len(inputs))]
    sources_as_read = list(map(_source, inputs, matchers, folders))
    sources, indexes = _regrouped(client, sources_as_read, indexes, folders)

    first = indexes[0]
    sampled_probes, sampled_testers = chosen(first)
    owners = first.probe_subject.take(sampled_probes)
    blocks = blocks_of(sources, indexes, sampled_probes, sampled_testers)
    calls = [(block, matcher, method) for block, matcher in zip(blocks, matchers, strict=True)]
    samples = run_all(client, "Sampling", sampled, calls)
    if given:
        people = min(len(pc.unique(owners)), len(sampled_testers))
        notices += check_mapping(given, inputs, samples, people)
    junk: set[str] = set()
    for source, index, sample in zip(sources_as_read, indexes_as_read, samples, strict=True):
        notices += no_better_than_chance(sample)
        junk |= merged_junk(client, source, index, sample, owners, columns.doubted)
    notices += junk_notices(junk)

    matchers = [sample.matcher for sample in samples]
    if method == "logistic" and not given:
        overall, by_fold = weights_by_fold(samples, blocks[0], owners, first.tester_id.take(sampled_testers))
        matchers = [replace(old, weight=weight) for old, weight in zip(matchers, overall.tolist(), strict=True)]
        weights = by_fold[folds(first.probe_subject)]
    else:
        weights = np.tile([matcher.weight for matcher in matchers], (len(first.probes), 1))
    return Fitted(
        fusion=Fusion(method, tuple(matchers), warnings=tuple(notices)),
        sources=sources,
        indexes=indexes,
        weights=weights,
        subjects=columns.subjects,
        attributes=attributes,
    )


def write_store(client: Client, fitted: Fitted, store: Location) -> Fusion:
    """Returns the fusion as the store records it."""
    writer = StoreWriter(store, "input", {"higher_is_better": True})
    _write_labels(writer, fitted.indexes[0], fitted.subjects, fitted.attributes)
    counted = write_scores(client, writer, fitted.sources, fitted.indexes, fitted.fusion, fitted.weights)
    fusion = replace(counted, warnings=(*fitted.fusion.warnings, *code_notices(counted)))
    writer.finish({ATTRIBUTE: msgspec.to_builtins(fusion)})
    return fusion


def _say_if_templates_merge(indexes: list[Index]) -> None:
    if any(len(index.testers.rows) > len(index.testers) for index in indexes):
        log.info(
            "Each subject's templates become one column. If a label is not one person, fuse with --as-distractors, "
            "since an audit cannot take the column apart."
        )


def _source(data: Input, matcher: Matcher, folder: Location) -> TileSource:
    """One matcher's scores, where the workers can read them."""
    settings = settings_of(data, matcher)
    for name in scanned_variables(data, settings):
        copy_for_workers(data.variables[name], folder / name)
    return tile_source(data, settings, comparisons=0, scratch=folder)  # So few that they are never screened in int8.


def _regrouped(
    client: Client, sources: list[TileSource], indexes: list[Index], folders: list[Location]
) -> tuple[list[TileSource], list[Index]]:
    """With a copy of each gallery that would be slow to read in the first input's order."""
    new_sources = []
    new_indexes = []
    for source, index, folder in zip(sources, indexes, folders, strict=True):
        copy, rows = regroup(client, source, index.testers.rows, folder)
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
