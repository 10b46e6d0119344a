"""Read lists of scores, which have a row for each comparison.

``read`` takes CSV, TSV or Parquet with a header, and finds the columns by name::

    probe,probe_subject,gallery,gallery_subject,score
    p1,alice,g7,bob,0.31

The other readers take the files of bob, pyeer, Kaldi, CSU and NIST's FRTE, whose columns are in a fixed order.
A reader only says which column is which: the workers read the rows later.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.identities import side_table
from riskscale.importing.layout import open_table
from riskscale.importing.rows import PairColumns, Pairs
from riskscale.importing.tables import Table
from riskscale.inputs import names
from riskscale.options.data import LIST_ROLES, FileOptions

_RANKS = {"rank", "candidaterank"}


def read(paths: list[Path], options: FileOptions, *, are_candidates: bool = False) -> Pairs:
    first, *others = (_one(open_table(path, options), options, are_candidates) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if _meaning(other) != _meaning(first):
            raise InputError(f"{path} and {paths[0]} have different columns. Give every file the same.")
    return replace(first, sources=[each.sources[0] for each in (first, *others)])


def read_candidates(paths: list[Path], options: FileOptions) -> Pairs:
    return read(paths, options, are_candidates=True)


def _meaning(pairs: Pairs) -> tuple[object, ...]:
    """What all the files of one list must agree on. The order of their columns may differ."""
    given = [getattr(pairs.sources[0], role) is None for role in LIST_ROLES]
    return pairs.higher_is_better, pairs.attribute_names, pairs.gallery_attribute_names, pairs.has_sample_ids, given


def _one(table: Table, options: FileOptions, are_candidates: bool) -> Pairs:
    """Find the columns of one file by their names."""
    if not (header := table.header):
        raise InputError(
            f"{table.path} has no header. Add one, such as: probe,probe_subject,gallery,gallery_subject,score"
        )
    found = {role: names.find(role, header, options.columns, table.path) for role in LIST_ROLES}
    plains = [names.plain(name) for name in header]
    if found["probe"] is None and {"realid", "probelabel"} <= set(plains):  # In bob's files, this is a sample's id.
        found |= {"probe": plains.index("probelabel")}
    has_sample_ids = found["probe"] is not None and found["gallery"] is not None
    for side in ("probe", "gallery"):
        found[side] = found[f"{side}_subject"] if found[side] is None else found[side]
    for role in ("probe", "gallery", "score"):
        if found[role] is None:
            raise ImportOptionError(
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
    rank = next((n for n in others if plains[n] in _RANKS and table.numeric[n]), None)
    of_probe, of_gallery = (
        {header[n][len(side) + 1 :].strip(): n for n in others if re.match(f"{side}[_ ].", header[n].lower())}
        for side in ("probe", "gallery")
    )
    # Candidate lists show only a part of the gallery, and a rank or a score is not a fact about a template.
    of_gallery = {
        name: n for name, n in of_gallery.items() if not are_candidates and not re.search("rank|score", plains[n])
    }
    if options.symmetric:  # Each sample is on both sides.
        of_probe = {name: n for name, n in of_probe.items() if name in of_gallery}
        of_gallery = {name: of_gallery[name] for name in of_probe}
    left_out = [header[n] for n in others if n not in (*of_probe.values(), *of_gallery.values())]
    if left_out:
        table.notes.append(f"Left out the columns {names.listing(left_out)}.")
    columns = PairColumns(table, **found, rank=rank, may_be_empty=are_candidates)  # type: ignore[arg-type]
    return Pairs(
        [replace(columns, attributes=tuple(of_probe.values()), gallery_attributes=tuple(of_gallery.values()))],
        True if {"biorefsubjectid", "claimedid"} & set(plains) else names.direction_of(header[found["score"] or 0]),
        tuple(map(names.attribute, of_probe)),
        tuple(names.attribute(f"gallery_{name}") for name in of_gallery),
        score_name=header[found["score"] or 0],
        are_candidates=are_candidates,
        is_ranked=bool(_RANKS & set(plains)),
        has_sample_ids=has_sample_ids and found["gallery"] != found["gallery_subject"],
    )


def _tables(paths: list[Path], options: FileOptions, *layouts: str) -> list[Table]:
    """Open files whose columns must be those of one of the ``layouts``. A header is optional."""
    tables = [open_table(path, options) for path in paths]
    for table in tables:
        wanted = next((layout.split() for layout in layouts if len(layout.split()) == len(table.used)), None)
        if wanted is None:
            raise InputError(f"{table.path} has {len(table.used)} columns, and must have: {'; or '.join(layouts)}.")
        if table.header and not all(map(_agrees, (table.header[n] for n in table.used), wanted)):
            raise ImportOptionError(
                f"{table.path}, line 1: the first row is neither data that ends in a number, nor the header "
                f"'{' '.join(wanted)}'. Repair it or, if the columns are others, pass --format list or candidates."
            )
    return tables


def _agrees(name: str, wanted: str) -> bool:
    name, wanted = names.plain(name), names.plain(wanted)
    return name == wanted or any(name in synonyms and wanted in synonyms for synonyms in names.NAMES.values())


def read_bob(paths: list[Path], options: FileOptions) -> Pairs:
    layouts = "claimed_id real_id probe_label score", "claimed_id model_label real_id probe_label score"
    tables = _tables(paths, options, *layouts)
    sources = [PairColumns(t, t.used[-2], t.used[-4], t.used[-1], t.used[-3], t.used[0]) for t in tables]
    return Pairs(sources, higher_is_better=True, has_sample_ids=False)


def read_pyeer(paths: list[Path], options: FileOptions) -> Pairs:
    tables = _tables(paths, options, "probe template score")
    return Pairs([PairColumns(t, t.used[0], t.used[1], t.used[2]) for t in tables])


def read_kaldi(paths: list[Path], options: FileOptions) -> Pairs:
    if options.mates is None or len((trials := side_table(options.mates, options)).used) != 3:
        raise ImportOptionError("Kaldi scores need --mates, the trials: lines of 'speaker utterance target|nontarget'.")
    tables = _tables(paths, options, "speaker utterance score")
    sources = [PairColumns(table, table.used[1], table.used[0], table.used[2]) for table in tables]
    label = _label_column(trials)
    speaker, utterance = (n for n in trials.used if n != label)
    sources.append(PairColumns(trials, utterance, speaker, None, mated=label))
    return Pairs(sources, higher_is_better=True)


def _label_column(trials: Table) -> int:
    """Kaldi puts the label last, and VoxCeleb first. The column that holds only true and false tells which."""
    first, last = ends = trials.used[0], trials.used[-1]
    if not (batch := next(trials.batches(ends, []), None)):
        return last
    share = {n: np.mean(batch.meanings(n) >= 0) for n in ends}
    if share[first] == share[last] == 1:
        share = {n: np.mean([word.isalpha() for word in batch.text[n].dictionary.to_pylist()]) for n in ends}
        if share[first] == share[last]:
            raise InputError(f"The label in {trials.path} could be first or last. Write it as target or nontarget.")
    return first if share[first] > share[last] else last


def read_csu(paths: list[Path], options: FileOptions) -> Pairs:
    lists = [str(path) for path in paths if path.suffix.lower() == ".srt"]
    tables = _tables([path for path in paths if str(path) not in lists], options, "image distance")
    if not tables:
        raise InputError(f"{paths[0]} only lists subjects. Name the folder of distance files.")
    sources = [PairColumns(table, table.path.name, table.used[0], table.used[1]) for table in tables]
    return Pairs(sources, higher_is_better=False, subjects=lists[0] if len(lists) == 1 else None)


def read_frte(paths: list[Path], options: FileOptions) -> Pairs:
    layout = "searchId candidateRank searchRetCode isAssigned templateId score"
    tables = _tables(paths, options, layout, f"{layout} decision")
    sources = [
        PairColumns(t, t.used[0], t.used[4], t.used[5], rank=t.used[1], status=(t.used[2], t.used[3])) for t in tables
    ]
    return Pairs(sources, higher_is_better=True, are_candidates=True, has_sample_ids=False)
