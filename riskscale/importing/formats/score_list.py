"""Read lists of scores, which have a row for each comparison.

``read`` takes CSV, TSV or Parquet with a header, and finds the columns by name::

    probe,probe_subject,gallery,gallery_subject,score
    p1,alice,g7,bob,0.31

The other readers take the files of bob, pyeer, Kaldi, wespeaker, CSU and NIST's FRTE, whose columns are in a fixed
order. A reader only says which column is which: the workers read the rows later.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.layout import open_table
from riskscale.importing.rows import PairColumns, Pairs, StatusColumns
from riskscale.importing.side_tables import holds_flags, side_table
from riskscale.importing.tables import NEITHER, TableFile
from riskscale.inputs import names
from riskscale.options.data import LIST_ROLES, FileOptions

_RANKS = {"rank", "candidaterank"}
_OF_BOB = {"biorefsubjectid", "claimedid"}  # These columns mark a file from bob, whose scores are similarities.


def read(paths: list[Path], options: FileOptions, *, are_candidates: bool = False) -> Pairs:
    first, *others = (_by_names(open_table(path, options), options, are_candidates) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if _meaning(other) != _meaning(first):
            raise InputError(f"{path} and {paths[0]} have different columns. Give every file the same.")
    return replace(first, sources=[pairs.sources[0] for pairs in (first, *others)])


def read_candidates(paths: list[Path], options: FileOptions) -> Pairs:
    return read(paths, options, are_candidates=True)


def _meaning(pairs: Pairs) -> tuple[object, ...]:
    """What all the files of one list must agree on. The order of their columns may differ."""
    lacking = [getattr(pairs.sources[0], role) is None for role in LIST_ROLES]
    return pairs.higher_is_better, pairs.attribute_names, pairs.gallery_attribute_names, pairs.has_sample_ids, lacking


def _by_names(table: TableFile, options: FileOptions, are_candidates: bool) -> Pairs:
    """Find the columns of one file by their names."""
    header = table.header
    if not header:
        raise InputError(
            f"{table.path} has no header. Add one, such as: probe,probe_subject,gallery,gallery_subject,score"
        )
    plain_names = [names.plain(name) for name in header]
    roles = {role: names.find(role, header, options.columns, table.path) for role in LIST_ROLES}
    if roles["probe"] is None and {"realid", "probelabel"} <= set(plain_names):
        roles["probe"] = plain_names.index("probelabel")  # In bob's files, this is a sample's id.
    has_id_columns = roles["probe"] is not None and roles["gallery"] is not None
    probe = _required(table, "probe", roles["probe"], roles["probe_subject"])
    gallery = _required(table, "gallery", roles["gallery"], roles["gallery_subject"])
    score = _required(table, "score", roles["score"])
    roles |= dict.fromkeys(_unused_roles(table, roles, options), None)

    taken = {probe, gallery, *roles.values()}
    others = [column for column in table.used if column not in taken and header[column]]
    ranks = [column for column in others if plain_names[column] in _RANKS and table.numeric[column]]
    of_probe, of_gallery = _attributes(table, others, are_candidates=are_candidates, symmetric=options.symmetric)
    source = PairColumns(
        table=table,
        probe=probe,
        gallery=gallery,
        score=score,
        probe_subject=roles["probe_subject"],
        gallery_subject=roles["gallery_subject"],
        mated=roles["mated"],
        attributes=tuple(of_probe.values()),
        gallery_attributes=tuple(of_gallery.values()),
        rank=ranks[0] if ranks else None,
        may_be_empty=are_candidates,
    )
    return Pairs(
        sources=[source],
        higher_is_better=True if _OF_BOB & set(plain_names) else names.direction_of(header[score]),
        attribute_names=tuple(map(names.attribute, of_probe)),
        gallery_attribute_names=tuple(names.attribute(f"gallery_{name}") for name in of_gallery),
        score_name=header[score],
        are_candidates=are_candidates,
        is_ranked=bool(_RANKS & set(plain_names)),
        has_sample_ids=has_id_columns and gallery != source.gallery_subject,
    )


def _required(table: TableFile, role: str, *choices: int | None) -> int:
    """The first of these columns that the table has."""
    for column in choices:
        if column is not None:
            return column
    raise ImportOptionError(
        f"{table.path} has no column for the {role}, among {names.listing(table.header)}. "
        f"Name it with --columns {role}=NAME."
    )


def _unused_roles(table: TableFile, roles: dict[str, int | None], options: FileOptions) -> list[str]:
    """Only one thing tells the mates: columns of subjects on both sides, else a side file, else a column ``mated``."""
    if roles["probe_subject"] is not None and roles["gallery_subject"] is not None:
        options.refuse("subjects", "mates", "mated", because=f"{table.path} has columns of subjects")
        return ["mated"]
    options.refuse("probe_subject", "gallery_subject", because="only one side has a column of subjects")
    if options.subjects or options.mates:
        options.refuse("mated", because="a side file says who is who")
        return ["probe_subject", "gallery_subject", "mated"]
    return ["probe_subject", "gallery_subject"]


def _attributes(
    table: TableFile, columns: list[int], *, are_candidates: bool, symmetric: bool
) -> tuple[dict[str, int], dict[str, int]]:
    """Which of these columns describe the probe, and which the template. The rest are named in the table's notes."""
    header = table.header
    of_probe = _prefixed("probe", header, columns)
    # Candidate lists show only a part of the gallery, and a rank or a score is not a fact about a template.
    facts = [column for column in columns if not re.search("rank|score", names.plain(header[column]))]
    of_gallery = {} if are_candidates else _prefixed("gallery", header, facts)
    if symmetric:  # Each sample is on both sides.
        of_probe = {name: column for name, column in of_probe.items() if name in of_gallery}
        of_gallery = {name: of_gallery[name] for name in of_probe}
    kept = {*of_probe.values(), *of_gallery.values()}
    if left_out := [header[column] for column in columns if column not in kept]:
        table.notes.append(f"Left out the columns {names.listing(left_out)}.")
    return of_probe, of_gallery


def _prefixed(side: str, header: list[str], columns: list[int]) -> dict[str, int]:
    """The columns with names such as 'probe_age' or 'Probe age', by the rest of the name."""
    matching = [column for column in columns if re.match(f"{side}[_ ].", header[column].lower())]
    return {header[column][len(side) + 1 :].strip(): column for column in matching}


def _tables(paths: list[Path], options: FileOptions, *layouts: str) -> list[TableFile]:
    """Open files whose columns must be those of one of the ``layouts``. A header is optional."""
    tables = [open_table(path, options) for path in paths]
    for table in tables:
        wanted = next((layout.split() for layout in layouts if len(layout.split()) == len(table.used)), None)
        if wanted is None:
            raise InputError(f"{table.path} has {len(table.used)} columns, and must have: {'; or '.join(layouts)}.")
        headings = [table.header[column] for column in table.used] if table.header else []
        if not all(map(_agrees, headings, wanted)):
            raise ImportOptionError(
                f"{table.path}, line 1: the first row is neither data that ends in a number, nor the header "
                f"'{' '.join(wanted)}'. Repair it or, if the columns are others, pass --format list or candidates."
            )
    return tables


def _agrees(name: str, wanted: str) -> bool:
    name = names.plain(name)
    wanted = names.plain(wanted)
    return name == wanted or any(name in synonyms and wanted in synonyms for synonyms in names.NAMES.values())


def read_bob(paths: list[Path], options: FileOptions) -> Pairs:
    layouts = "claimed_id real_id probe_label score", "claimed_id model_label real_id probe_label score"
    sources = []
    for table in _tables(paths, options, *layouts):
        claimed_id, *model_label, real_id, probe_label, score = table.used
        source = PairColumns(
            table,
            probe=probe_label,
            gallery=model_label[0] if model_label else claimed_id,
            score=score,
            probe_subject=real_id,
            gallery_subject=claimed_id,
        )
        sources.append(source)
    return Pairs(sources, higher_is_better=True, has_sample_ids=False)


def read_pyeer(paths: list[Path], options: FileOptions) -> Pairs:
    sources = []
    for table in _tables(paths, options, "probe template score"):
        probe, template, score = table.used
        sources.append(PairColumns(table, probe=probe, gallery=template, score=score))
    return Pairs(sources)


def read_kaldi(paths: list[Path], options: FileOptions) -> Pairs:
    """The trials say which pairs are mates. They are a file of their own or, as in wespeaker, a fourth column."""
    sources = []
    for table in _tables(paths, options, "speaker utterance score", "enrol test score target"):
        speaker, utterance, *others = table.used
        score, label = _score_and_label(table, others)
        mated = None if options.mates else label
        sources.append(PairColumns(table, probe=utterance, gallery=speaker, score=score, mated=mated))
    if all(source.mated is not None for source in sources):
        return Pairs(sources, higher_is_better=True)
    trials = None if options.mates is None else side_table(options.mates, options)
    if trials is None or len(trials.used) != 3:
        raise ImportOptionError("Kaldi scores need --mates, the trials: lines of 'speaker utterance target|nontarget'.")
    label = _label_column(trials)
    speaker, utterance = (column for column in trials.used if column != label)
    sources.append(PairColumns(trials, probe=utterance, gallery=speaker, score=None, mated=label))
    return Pairs(sources, higher_is_better=True)


def _score_and_label(table: TableFile, columns: list[int]) -> tuple[int, int | None]:
    """wespeaker puts the label after the score, and 3D-Speaker and SpeechBrain put it before."""
    if len(columns) == 1:
        return columns[0], None
    third, fourth = columns
    is_label_first = table.numeric[fourth] and holds_flags(table, third) and not holds_flags(table, fourth)
    return (fourth, third) if is_label_first else (third, fourth)


def _label_column(trials: TableFile) -> int:
    """Kaldi puts the label last, and VoxCeleb first. The column that holds only true and false tells which."""
    first, *_, last = trials.used
    batch = trials.first_batch([first, last], [])
    if batch is None:
        return last
    share_of_flags = {column: np.mean(batch.meanings(column) != NEITHER) for column in (first, last)}
    if min(share_of_flags.values()) < 1:
        return first if share_of_flags[first] > share_of_flags[last] else last
    # Ids of 0 and 1 pass for flags too, so the column with more words of letters wins.
    words = {column: batch.text[column].dictionary.to_pylist() for column in (first, last)}
    share_of_letters = {column: np.mean([word.isalpha() for word in words[column]]) for column in (first, last)}
    if share_of_letters[first] == share_of_letters[last]:
        raise InputError(f"The label in {trials.path} could be first or last. Write it as target or nontarget.")
    return first if share_of_letters[first] > share_of_letters[last] else last


def read_csu(paths: list[Path], options: FileOptions) -> Pairs:
    """Each file has the distances from one image, and is named after it."""
    subject_files = [str(path) for path in paths if path.suffix.lower() == ".srt"]
    distance_files = [path for path in paths if str(path) not in subject_files]
    if not distance_files:
        raise InputError(f"{paths[0]} only lists subjects. Name the folder of distance files.")
    sources = []
    for table in _tables(distance_files, options, "image distance"):
        image, distance = table.used
        sources.append(PairColumns(table, probe=table.path.name, gallery=image, score=distance))
    return Pairs(sources, higher_is_better=False, subjects=subject_files[0] if len(subject_files) == 1 else None)


def read_frte(paths: list[Path], options: FileOptions) -> Pairs:
    layout = "searchId candidateRank searchRetCode isAssigned templateId score"
    sources = []
    for table in _tables(paths, options, layout, f"{layout} decision"):
        search, rank, return_code, is_assigned, template, score, *_ = table.used
        status = StatusColumns(return_code, is_assigned)
        sources.append(PairColumns(table, probe=search, gallery=template, score=score, rank=rank, status=status))
    return Pairs(sources, higher_is_better=True, are_candidates=True, has_sample_ids=False)
