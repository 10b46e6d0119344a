"""``fuse``: sample each matcher's scores to fit its map, then write the fused scores a block at a time."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product

import msgspec
import numpy as np
from distributed import Client

from riskscale.data import ids
from riskscale.data.arrays import StoredArray, score_chunks, write_region
from riskscale.data.importing.direct import opened_input
from riskscale.data.inputs import locations
from riskscale.data.schema import Input
from riskscale.data.stores import StoreWriter, open_store, replacing_store
from riskscale.errors import InputError
from riskscale.fusion.lineup import lined_up
from riskscale.fusion.mapping import FOLDS, Matcher, fitted, logistic_weights
from riskscale.options import PathLike, takes
from riskscale.options.fusion import FuseOptions
from riskscale.result import Document
from riskscale.runtime.location import Location
from riskscale.runtime.scratch import cluster_for
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.binning import pilot_scores
from riskscale.scan.index import Index, Probes, Testers, build_index
from riskscale.scan.plan import regroup, scan_settings, scanned_variables, tile_source
from riskscale.scan.selection import attributes
from riskscale.scan.sources import TileSource

log = logging.getLogger("riskscale")
SAMPLED_PROBES, SAMPLED_SUBJECTS = 2048, 2048  # For fitting. The sampled probes' owners are added to the subjects.
_ATTRIBUTE = "fusion"
_BATCH = 1024  # Blocks whose tasks the client holds at once.
Piece = tuple[TileSource, Probes, Testers]  # Some of one matcher's scores. The probes' mates are among these testers.


@dataclass(frozen=True)
class Fusion(Document):
    """What a fused store records, in its attribute ``fusion``."""

    method: str
    matchers: tuple[Matcher, ...]
    probes: int = 0
    subjects: int = 0
    missing: int = 0  # Comparisons for which no matcher has a score.


@takes(FuseOptions)
def fuse(options: FuseOptions) -> Fusion:
    """Join several matchers' scores for the same probes and subjects, into a store that can be audited.

    Returns
    -------
    Fusion
        The mapping, as the store records it, and how many of each matcher's scores were missing.

    Raises
    ------
    InputError
        If an input is bad, the inputs' ids do not line up, or ``out`` may not be replaced.
    OSError
        If the storage or the cluster fails.

    Examples
    --------
    >>> riskscale.fuse(["face.zarr", "finger.zarr"], "fused.zarr").table("matchers")
    >>> riskscale.run_audit("fused.zarr", "audit")
    """
    given = None if options.mapping is None else _recorded(options.mapping, len(options.inputs))
    writing = Location.of(options.out), "input", locations(*options.inputs, options.mapping)
    with ExitStack() as opened:
        draft, scratch = opened.enter_context(replacing_store(*writing, overwrite=options.overwrite))
        how = scratch, options.allow_missing_chunks, options.workers, options.scheduler, options.higher_is_better
        inputs = [opened.enter_context(opened_input(each, *how)) for each in options.inputs]
        matchers = _matchers(inputs, options, given)
        indexes = lined_up([build_index(data) for data in inputs], [matcher.name for matcher in matchers])
        reads = [file for data in inputs for file in data.shared_files]
        client = opened.enter_context(cluster_for(scratch, reads, options.workers, options.scheduler))
        sources = []
        for number, (data, matcher) in enumerate(zip(inputs, matchers, strict=True)):
            own, settings = scratch / str(number), scan_settings(data, matcher.metric, matcher.higher_is_better, (), 0)
            for name in scanned_variables(data):
                data.variables[name].share(own / name)
            testers = indexes[number].testers
            source, moved = regroup(client, tile_source(data, settings, 0, own), testers.rows, own)
            sources.append(source)
            indexes[number] = replace(indexes[number], testers=replace(testers, rows=moved))

        if given:
            fusion, weights = (
                replace(given, matchers=tuple(matchers)),
                np.tile([m.weight for m in matchers], (FOLDS, 1)),
            )
        else:
            fusion, weights = _fit(client, sources, indexes, Fusion(options.method or "tail", tuple(matchers)))
        writer = StoreWriter(draft, "input", {"higher_is_better": True})
        _write_labels(writer, inputs, indexes)
        fusion = _write_scores(client, writer, sources, indexes, fusion, weights)
        for data in inputs:
            if data.refingerprint and data.refingerprint() != data.fingerprint:
                raise OSError(f"{data.name} changed while it was being read. Fuse again once it is complete.")
        writer.finish({_ATTRIBUTE: msgspec.to_builtins(fusion)})
    return fusion


def _recorded(store: PathLike, inputs: int) -> Fusion:
    try:
        fusion = msgspec.convert(open_store(Location.of(store)).attributes.get(_ATTRIBUTE), Fusion)
    except msgspec.ValidationError:
        raise InputError(f"--mapping {store} holds no mapping. Name a store that 'riskscale fuse' wrote.") from None
    if len(fusion.matchers) != inputs:
        names = ", ".join(matcher.name for matcher in fusion.matchers)
        raise InputError(f"--mapping {store} is for {len(fusion.matchers)} matchers: {names}. Give those, in order.")
    return fusion


def _matchers(inputs: list[Input], options: FuseOptions, given: Fusion | None) -> list[Matcher]:
    with_features, found = sum(data.kind == "features" for data in inputs), []
    if len(options.metric) not in (0, min(1, with_features), with_features):
        raise InputError(
            f"{with_features} of the inputs are features. Give --metric one name for each, or one for all."
        )
    metrics = iter((options.metric or (None,)) * with_features)
    for number, data in enumerate(inputs):
        name = data.name if "/" in data.name else f"input {number + 1}"
        if data.kind not in ("features", "scores"):
            raise InputError(f"Fusion needs features, or a whole matrix of scores with its mates. {name} is neither.")
        metric, stated = (next(metrics), None) if data.kind == "features" else (None, data.stated_direction())
        if given:
            old = given.matchers[number]
            if (old.metric is None) != (data.kind == "scores") or stated not in (None, old.higher_is_better):
                raise InputError(f"{name} differs in kind or direction from {old.name}. Check the inputs' order.")
            found.append(replace(old, name=name))
        else:
            direction = options.higher_is_better if stated is None and data.kind == "scores" else stated
            settings = scan_settings(data, metric, direction, (), 0)
            found.append(Matcher(name, settings.metric, settings.higher_is_better))
    return found


def _pieces(sources: list[TileSource], indexes: list[Index], rows: np.ndarray, subjects: np.ndarray) -> list[Piece]:
    """``subjects`` must rise."""
    mate = indexes[0].probes.mate[rows]
    mate = np.where(np.isin(mate, subjects), np.searchsorted(subjects, mate), -1)
    return [
        (source, replace(index.probes.take(rows), mate=mate), index.testers.take(subjects))
        for source, index in zip(sources, indexes, strict=True)
    ]


def _scores(source: TileSource, probes: Probes, testers: Testers) -> tuple[np.ndarray, np.ndarray]:
    """Exact, by each subject's best template; and which probes were compared with their mates."""
    scores = pilot_scores(source, probes, testers, np.arange(len(testers)))
    mated, has_mate = source.mated(probes, source.load(probes), testers)
    scores[has_mate, probes.mate[has_mate]] = mated[has_mate]
    return scores, has_mate


def _folds(subjects: np.ndarray) -> np.ndarray:
    return (ids.mix(subjects) % FOLDS).astype(np.int64)


def _fit(client: Client, sources: list[TileSource], indexes: list[Index], fusion: Fusion) -> tuple[Fusion, np.ndarray]:
    """The maps, and the weights for each fold of owners. The sample goes by the ids, and not by their order."""
    first = indexes[0]
    owners, testers = ids.hashes(first.probe_subject, 0), ids.hashes(first.tester_id, 0)
    keys = owners if first.probe_id is None else ids.hashes(first.probe_id, 0)
    rows = np.sort(np.argsort(keys, kind="stable")[:SAMPLED_PROBES])
    mates = first.probes.mate[rows]
    subjects = np.union1d(np.argsort(testers)[:SAMPLED_SUBJECTS], mates[mates >= 0])
    is_mate, matchers, values = mates[:, None] == subjects, list(fusion.matchers), {}
    for number, (scores, _) in run_tasks(client, "Sampling", _scores, _pieces(sources, indexes, rows, subjects)):
        matchers[number] = fitted(matchers[number], scores[~is_mate], fusion.method)
        values[number] = matchers[number].mapped(scores).astype(np.float32)
        if is_mate.sum() >= 20 and np.mean(values[number][is_mate] > np.median(values[number])) < 0.55:
            log.warning("%s looks no better than chance. Check its direction and its ids.", matchers[number].name)
    weights = np.ones((FOLDS, len(matchers)))
    if fusion.method == "logistic":
        pairs = np.stack([values[number] for number in range(len(matchers))], axis=-1)
        down, across = _folds(owners[rows]), _folds(testers[subjects])

        def without(fold: int) -> np.ndarray:
            others = (down != fold)[:, None] & (across != fold)
            return logistic_weights(pairs[is_mate & others], pairs[~is_mate & others])

        weights = np.array([without(fold) for fold in range(FOLDS)])
        matchers = [replace(m, weight=weight) for m, weight in zip(matchers, without(-1).tolist(), strict=True)]
    return replace(fusion, matchers=tuple(matchers)), weights


def _write_labels(writer: StoreWriter, inputs: list[Input], indexes: list[Index]) -> None:
    """The ids, and the probes' attributes from the first input that has each."""
    first = indexes[0]
    writer.put("gallery_subject", ("gallery",), ids.to_numpy(first.tester_id))
    writer.put("probe_subject", ("probe",), ids.to_numpy(first.probe_subject))
    if first.probe_id is not None:
        writer.put("probe_id", ("probe",), ids.to_numpy(first.probe_id))
    for data, index in zip(inputs, indexes, strict=True):
        for name, variable in attributes(data, "probe").items():
            if name not in writer.arrays and not name.startswith("gallery_"):
                writer.put(name, ("probe",), variable.whole()[index.probes.rows])


def _write_scores(
    client: Client,
    writer: StoreWriter,
    sources: list[TileSource],
    indexes: list[Index],
    fusion: Fusion,
    weights: np.ndarray,
) -> Fusion:
    first = indexes[0]
    shape, fold = (len(first.probes), len(first.testers)), _folds(ids.hashes(first.probe_subject, 0))
    array = writer.create("scores", ("probe", "gallery"), shape, "f4", score_chunks(*shape))
    bands, runs = (np.split(np.arange(n), range(step, n, step)) for n, step in zip(shape, array.chunks, strict=True))
    missing, unmet = np.zeros(len(sources) + 1, np.int64), np.zeros(shape[0], bool)
    blocks = list(product(bands, runs))
    for start in range(0, len(blocks), _BATCH):
        calls = [
            (array, (rows[0], run[0]), _pieces(sources, indexes, rows, run), fusion.matchers, weights[fold[rows]])
            for rows, run in blocks[start : start + _BATCH]
        ]
        for number, (counts, lacking) in run_tasks(client, "Fusing", _write_block, calls):
            missing += counts
            unmet[blocks[start + number][0]] |= lacking
    if unmet.any():  # These probes were never compared with their own subject, which is no failure.
        mask = writer.create("compared", ("probe", "gallery"), shape, bool, array.chunks)
        left_out = np.where(unmet, first.probes.mate, -1)
        run_all(client, "Writing", _write_mask, [(mask, rows[0], left_out[rows]) for rows in bands])
    matchers = (replace(matcher, missing=n) for matcher, n in zip(fusion.matchers, missing.tolist(), strict=False))
    return Fusion(fusion.method, tuple(matchers), *shape, int(missing[-1]))


def _write_block(
    array: StoredArray, corner: tuple[int, int], pieces: list[Piece], matchers: tuple[Matcher, ...], weights: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Returns how many scores each matcher lacks, and then all of them; and which probes never met their mates."""
    _, probes, testers = pieces[0]
    fused, lacking, counts = np.zeros((len(probes), len(testers))), np.True_, []
    unmet = probes.mate >= 0
    for piece, matcher, weight in zip(pieces, matchers, weights.T, strict=True):
        scores, has_mate = _scores(*piece)
        fused += weight[:, None] * matcher.mapped(scores)
        lacking, unmet = lacking & np.isnan(scores), unmet & ~has_mate
        counts.append(int(np.isnan(scores).sum()))
    write_region(array, corner, np.where(lacking, np.nan, fused).astype(np.float32))
    return [*counts, int(lacking.sum())], unmet


def _write_mask(mask: StoredArray, top: int, left_out: np.ndarray) -> None:
    for left in range(0, mask.shape[1], mask.chunks[1]):
        write_region(mask, (top, left), left_out[:, None] != np.arange(left, min(left + mask.chunks[1], mask.shape[1])))
