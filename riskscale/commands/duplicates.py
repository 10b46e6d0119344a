"""Audit a gallery that has no labels: search it against itself, list the duplicates, and work out its false alarms."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import fields, replace
from datetime import UTC, datetime

import numpy as np

from riskscale.analysis.base import Analysis, Grouping
from riskscale.analysis.probes import ProbeSet
from riskscale.analysis.questions import answers
from riskscale.commands.audit import check_unchanged
from riskscale.commands.finished import announced
from riskscale.commands.folder import DUPLICATES, REPORT, UNUSUAL, AuditFolder, audits_under
from riskscale.commands.groups import crossed_attributes, groups
from riskscale.errors import InputError, Notice
from riskscale.inputs import ids
from riskscale.inputs.door import opened_input
from riskscale.inputs.in_place import locations
from riskscale.inputs.schema import Input
from riskscale.neighbours import levels
from riskscale.neighbours.chance import by_chance, least_likely, least_set_aside, within_found
from riskscale.neighbours.pairs import Found, find_pairs
from riskscale.neighbours.records import NEIGHBOURS, Records, records_of
from riskscale.neighbours.review import group_numbers
from riskscale.neighbours.search import search_all
from riskscale.neighbours.summarise import summarise
from riskscale.neighbours.update import SPARE_STORE, update, write_stores
from riskscale.options import PathLike, takes
from riskscale.options.audit import DuplicatesOptions, Questions, ThresholdQuestions, as_recorded
from riskscale.report.ahead import page_later
from riskscale.result import DuplicatePair, DuplicateSearch, Provenance, Result
from riskscale.runtime.scratch import cluster_for, repair, resumable
from riskscale.scan.plan import scan_settings
from riskscale.scan.selection import attribute
from riskscale.storage.location import DamagedScratchError, Location
from riskscale.storage.stores import read_mark
from riskscale.summary import ScanSettings
from riskscale.text.spreadsheets import as_csv
from riskscale.version import __version__

log = logging.getLogger("riskscale")
_SHOWN = 200  # Pairs in the result. duplicates.csv has them all.


@takes(DuplicatesOptions)
def find_duplicates(options: DuplicatesOptions) -> Result:
    """Search every record of a gallery against every other, exactly. It needs no labels and no probes.

    The folder gets ``duplicates.csv``, ``unusual.csv`` and ``neighbours.zarr``, and a result and a report with FPIR at
    any threshold and size. If it already holds this very search, its result is returned. An unfinished one resumes.

    Returns
    -------
    Result
        ``duplicates`` sums up the pairs. No figure that needs mates is given.

    Raises
    ------
    InputError
        If the input or an argument is bad, or the folder holds other output and ``overwrite`` is not set.
    OSError
        If the storage or the cluster fails. The same call then resumes.

    Examples
    --------
    >>> result = riskscale.find_duplicates("gallery.npy", "june", since="may")
    >>> result.table("duplicates.strongest")
    """
    folder, cluster = AuditFolder(Location.of(options.out)), (options.workers, options.scheduler)
    folder.output.check_place()
    with folder.output.leaving_no_empty_folder():
        folder.output.finish_copying()
        with opened_input(
            options.input, folder.scratch, options.allow_missing_chunks, *cluster, unlabelled=True
        ) as data:
            if data.kind != "features":
                raise InputError(
                    f"{data.name} holds scores, and a search for duplicates needs features. Give it those."
                )
            return announced(_search(data, folder, options))


def _search(data: Input, folder: AuditFolder, options: DuplicatesOptions) -> Result:
    thresholds = (*options.thresholds, *(gate.threshold for gate in options.gates.greatest_fpir))
    settings = scan_settings(data, options.metric, None, thresholds, options.seed)
    resolved = {"metric": settings.metric, "since": options.since and Location.of(options.since).url}
    recorded = as_recorded(
        vars(options) | resolved | {"higher_is_better": settings.higher_is_better}, DuplicatesOptions
    )
    provenance = Provenance(data.name, "gallery", data.fingerprint, recorded, __version__, finished="")
    scratch = folder.checkpoint(provenance, replace(settings, thresholds=()))
    if finished := folder.recorded(provenance, overwrite=options.overwrite):
        log.info("%s already holds this search.", folder.location)
        folder.tidy(only=scratch)
        return finished

    old = _earlier_search(folder.location, options.since, settings)
    folder.replaceable_files(inputs := [*locations(options.input), *([old.location] if old else [])])
    by = [[attribute(data, part, "probe", "--by") for part in crossed_attributes(data, each)] for each in options.by]
    label = hashlib.sha256(repr(old and old.result().provenance).encode()).hexdigest()[:16]
    with resumable(scratch), cluster_for(scratch, data.shared_files, options.workers, options.scheduler) as client:
        records = records_of(data, settings, sorted({name for names in by for name in names}), scratch, label)

        def attempt() -> tuple[Found, bool]:
            """What was found, and whether the earlier search spared any work."""
            was_updated = old is not None and update(client, records, old.output.current(), settings.sign)
            if not was_updated:
                search_all(client, records)
            return find_pairs(client, records, options.pairs, bool(old)), was_updated

        try:
            found, was_updated = attempt()
        except DamagedScratchError:
            log.info("Some of the checkpoint is damaged, and will be done again.")
            repair(client, scratch)
            found, was_updated = attempt()
        check_unchanged(data, scratch)
        chance = within_found(found.reaching, by_chance(found.sample, found.comparable))
        table, listing = _listing(records, found, chance, settings.sign, bool(old))
        groupings = [_grouping(records, found, names) for names in by]
        notices = (*_notices(listing, chance), *_idle_options(options, listing, groupings, old, was_updated))
        summary = summarise(records, found, settings, least_set_aside(found.reaching, chance), notices)
        asked = Questions(**{each.name: getattr(options, each.name) for each in fields(ThresholdQuestions)})
        analysis = Analysis(ProbeSet.of(summary), asked, groupings, options.gates)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        result = answers(
            analysis, Result, provenance=replace(provenance, finished=now), duplicates=listing, format_version=2
        )

        page = page_later(result, redact=bool(options.redact))

        def write(draft: Location) -> None:
            write_stores(client, records, draft, settings)
            (records.folder / "unusual").copy_to(draft / UNUSUAL)
            (draft / DUPLICATES).write(as_csv(table))
            (draft / REPORT).write(page())

        result = folder.publish(summary, write, result, inputs, overwrite=options.overwrite)
    folder.tidy()
    return result


def _earlier_search(out: Location, since: PathLike | None, settings: ScanSettings) -> AuditFolder | None:
    """The search that ``since`` names, or the latest in that folder. The first search of a series has none."""
    if since is None:
        return None
    old = AuditFolder(Location.of(since))
    if not old.is_finished:
        searches = [each for each, result in audits_under(old.location, but=out) if result.duplicates]
        if not searches and old.location == out.parent:
            return None
        old = AuditFolder(searches[-1]) if searches else old
    if not (result := old.result()).duplicates or not read_mark(old.output.current() / SPARE_STORE):
        raise InputError(f"--since {old.location} is not a search for duplicates with its {SPARE_STORE}. Drop it.")
    if (metric := result.provenance.settings["metric"]) != settings.metric:
        raise InputError(
            f"--since {old.location} was searched by the {metric} metric. Pass --metric {metric}, or drop it."
        )
    return old


def _listing(
    records: Records, found: Found, chance: np.ndarray, sign: int, is_update: bool
) -> tuple[dict[str, np.ndarray], DuplicateSearch]:
    """The columns of ``duplicates.csv``, and what the result says of the pairs, whether listed or not."""
    pairs = found.pairs
    likely_level = least_likely(found.reaching, chance)
    table = {
        "id_a": ids.to_numpy(records.ids(pairs.first)),
        "id_b": ids.to_numpy(records.ids(pairs.second)),
        "score": sign * pairs.score + 0,
        "strength": pairs.strength,
        "group": group_numbers(pairs),
        "by_chance": chance[levels.of_strengths(pairs.strength)].round(2),
        "new": pairs.is_new.astype(float) if is_update else np.full(len(pairs.first), np.nan),
    }
    head = [[None if x != x else x for x in column[:_SHOWN].tolist()] for column in table.values()]
    head[-1] = [None if new is None else bool(new) for new in head[-1]]
    return table, DuplicateSearch(
        records=len(records),
        not_comparable=len(records) - found.comparable,
        crowded=found.crowded,
        pairs=len(pairs.first),
        copies=int(found.reaching[levels.COPIES]),
        likely_pairs=int(found.reaching[likely_level]),
        new_likely_pairs=int(found.new_reaching[likely_level]) if is_update else None,
        strongest=tuple(map(DuplicatePair, *head)),
    )


def _notices(listing: DuplicateSearch, chance: np.ndarray) -> Iterator[Notice]:
    yield Notice(
        "duplicates-raise-fpir",
        "A record that matches its own duplicate counts here as a false alarm, so FPIR is overstated. It is also given "
        "with the likely duplicates and any crowded records set aside. That figure is too low if those pairs are "
        "different people who are very alike, so review some of them before you rely on it.",
    )
    if listing.not_comparable:
        message = f"{listing.not_comparable:,} records are not finite or, under cosine, are zero. See unusual.csv."
        yield Notice("not-comparable", message)
    if listing.crowded:
        yield Notice(
            "crowded-records",
            f"{listing.crowded:,} records are near to far too many others, as blank captures and people enrolled over "
            f"{NEIGHBOURS} times are, and are not paired. See unusual.csv.",
        )
    if listing.likely_pairs > listing.pairs:
        yield Notice(
            "more-duplicates",
            f"duplicates.csv lists only {listing.pairs:,} of the {listing.likely_pairs:,} likely pairs. The counts "
            "and rates take in all of them. To list more, raise --pairs.",
        )
    if np.isnan(chance).all():
        yield Notice(
            "no-chance-estimate",
            "Too few records have ordinary neighbours to say how many pairs chance gives, so only copies count as "
            "likely duplicates. Review duplicates.csv from the top.",
        )


def _idle_options(
    options: DuplicatesOptions,
    listing: DuplicateSearch,
    groupings: list[Grouping],
    old: AuditFolder | None,
    was_updated: bool,
) -> Iterator[Notice]:
    """The options that were given, and did not do what they are for."""
    if options.since is not None and old is None:
        yield Notice(
            "no-earlier-search",
            f"--since {Location.of(options.since)} holds no earlier search for duplicates, so every record was "
            "searched, and no pair is marked as new. That is right only for the first search of a series.",
        )
    if old is not None and not was_updated:
        yield Notice(
            "full-search",
            f"--since {old.location} spared no work: over half of the records are new or changed, or have lost their "
            "neighbours. If you did not expect that, check that it is the same gallery, with the same ids.",
        )
    if listing.pairs < options.pairs != DuplicatesOptions.pairs:
        yield Notice(
            "fewer-pairs",
            f"--pairs asks for {options.pairs:,}, and there are only {listing.pairs:,} to list: a record is paired "
            f"only with its best {NEIGHBOURS} neighbours.",
        )
    if options.seed != DuplicatesOptions.seed:
        yield Notice("no-effect", "--seed has no effect: a search for duplicates makes no random choice. Drop it.")
    for grouping in groupings:
        if len(grouping.names) == 1:
            yield Notice(
                "no-effect",
                f"--by {grouping.attribute} compares nothing: every record is in the group {grouping.names[0]!r}.",
            )


def _grouping(records: Records, found: Found, names: list[str]) -> Grouping:
    """Of the sampled records and their nearest neighbours. The gallery's shares are those in the sample."""
    sample, nearest = found.sample.rows, np.unique(found.sample.neighbour[:, 0])
    name, labels, numbers = groups({name: records.read(name, np.r_[sample, nearest]) for name in names})
    of_probe, of_nearest = np.split(numbers, [len(sample)])
    shares = dict(zip(labels, (np.bincount(of_probe, minlength=len(labels)) / len(sample)).tolist(), strict=True))

    def of_testers(rows: np.ndarray) -> np.ndarray:
        return np.array(labels, object)[of_nearest[np.searchsorted(nearest, rows.astype(np.int64))]]

    return Grouping(name, labels, of_probe, shares, of_testers)
