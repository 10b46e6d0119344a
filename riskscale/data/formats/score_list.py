"""A row for each comparison, under a header: CSV, TSV or Parquet. bob's CSV files are of this kind."""

from dataclasses import replace
from pathlib import Path

from riskscale.data.importing import names
from riskscale.data.importing.rows import PairColumns, Pairs
from riskscale.data.importing.tables import Table, open_table
from riskscale.errors import InputError
from riskscale.options.data import LIST_ROLES, FileOptions


def read(paths: list[Path], options: FileOptions) -> Pairs:
    first, *others = (_one(open_table(path, options), options) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if _meaning(other) != _meaning(first):
            raise InputError(f"{path} and {paths[0]} have different columns. Give every file the same.")
    every = [first, *others]
    return replace(first, sources=[each.sources[0] for each in every], notes=[n for each in every for n in each.notes])


def read_candidates(paths: list[Path], options: FileOptions) -> Pairs:
    pairs = read(paths, options)
    return replace(pairs, sources=[replace(source, may_be_empty=True) for source in pairs.sources], are_candidates=True)


def _meaning(pairs: Pairs) -> tuple[object, ...]:
    given = [getattr(pairs.sources[0], role) is None for role in LIST_ROLES]
    return pairs.higher_is_better, pairs.attribute_names, pairs.has_sample_ids, given


def _one(table: Table, options: FileOptions) -> Pairs:
    if (header := table.header) is None:
        raise InputError(
            f"{table.path} has no header. Add one, such as: probe,probe_subject,gallery,gallery_subject,score"
        )
    found = {role: names.find(role, header, options.columns, table.path) for role in LIST_ROLES}
    plains = [names.plain(name) for name in header]
    if found["probe"] is None and {"realid", "probelabel"} <= set(plains):
        found |= {"probe": plains.index("probelabel")}
    has_sample_ids = found["probe"] is not None and found["gallery"] is not None
    for side in ("probe", "gallery"):
        found[side] = found[f"{side}_subject"] if found[side] is None else found[side]
    for role in ("probe", "gallery", "score"):
        if found[role] is None:
            raise InputError(
                f"{table.path} has no column for the {role}, among {names.listing(header)}. "
                f"Name it with --columns {role}=NAME."
            )
    if found["probe_subject"] is None or found["gallery_subject"] is None:
        options.refuse("probe_subject", "gallery_subject", because="only one side has a column of subjects")
        found |= {"probe_subject": None, "gallery_subject": None}
    else:
        options.refuse("subjects", "mates", "mated", because=f"{table.path} has columns of subjects")
        found["mated"] = None
    if options.subjects or options.mates:
        options.refuse("mated", because="a side file says who is who")
        found["mated"] = None
    others = [n for n in table.used if n not in found.values() and header[n]]
    of_probe = [n for n in others if header[n].lower().startswith(("probe_", "probe ")) and not options.symmetric]
    attributes = {names.attribute(header[n][6:].strip()): n for n in of_probe}
    left_out = [header[n] for n in others if n not in attributes.values()]
    columns = PairColumns(table, **found, attributes=tuple(attributes.values()))  # type: ignore[arg-type]
    return Pairs(
        [columns],
        True if {"biorefsubjectid", "claimedid"} & set(plains) else names.direction_of(header[found["score"] or 0]),
        tuple(attributes),
        is_ranked=bool({"rank", "candidaterank"} & set(plains)),
        has_sample_ids=has_sample_ids and found["gallery"] != found["gallery_subject"],
        notes=table.notes + ([f"Left out the columns {names.listing(left_out)}."] if left_out else []),
    )
