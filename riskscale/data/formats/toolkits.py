"""The score files of bob, pyeer, Kaldi, CSU and NIST's FRTE, in which each column has a fixed place."""

from pathlib import Path

from riskscale.data.importing import names
from riskscale.data.importing.rows import PairColumns, Pairs
from riskscale.data.importing.side_files import side_table
from riskscale.data.importing.tables import Table, open_table
from riskscale.errors import InputError
from riskscale.options.data import FileOptions


def _tables(paths: list[Path], options: FileOptions, *layouts: str) -> list[Table]:
    tables = [open_table(path, options) for path in paths]
    for table in tables:
        wanted = next((layout.split() for layout in layouts if len(layout.split()) == len(table.used)), None)
        if wanted is None:
            raise InputError(f"{table.path} has {len(table.used)} columns, and must have: {'; or '.join(layouts)}.")
        if table.header and not all(map(_agrees, (table.header[n] for n in table.used), wanted)):
            raise InputError(
                f"{table.path}, line 1: the first row is neither data that ends in a number, nor the header "
                f"'{' '.join(wanted)}'. Repair it or, if the columns are others, pass --format list or candidates."
            )
    return tables


def _agrees(name: str, wanted: str) -> bool:
    name, wanted = names.plain(name), names.plain(wanted)
    return name == wanted or any(name in synonyms and wanted in synonyms for synonyms in names.NAMES.values())


def _notes(tables: list[Table]) -> list[str]:
    return [note for table in tables for note in table.notes]


def read_bob(paths: list[Path], options: FileOptions) -> Pairs:
    layouts = "claimed_id real_id probe_label score", "claimed_id model_label real_id probe_label score"
    tables = _tables(paths, options, *layouts)
    sources = [PairColumns(t, t.used[-2], t.used[-4], t.used[-1], t.used[-3], t.used[0]) for t in tables]
    return Pairs(sources, higher_is_better=True, has_sample_ids=False, notes=_notes(tables))


def read_pyeer(paths: list[Path], options: FileOptions) -> Pairs:
    tables = _tables(paths, options, "probe template score")
    return Pairs([PairColumns(t, t.used[0], t.used[1], t.used[2]) for t in tables], notes=_notes(tables))


def read_kaldi(paths: list[Path], options: FileOptions) -> Pairs:
    if options.mates is None or len((trials := side_table(options.mates, options)).used) != 3:
        raise InputError("Kaldi scores need --mates, the trials: lines of 'speaker utterance target|nontarget'.")
    tables = _tables(paths, options, "speaker utterance score")
    sources = [PairColumns(table, table.used[1], table.used[0], table.used[2]) for table in tables]
    sources.append(PairColumns(trials, trials.used[1], trials.used[0], None, mated=trials.used[2]))
    return Pairs(sources, higher_is_better=True, notes=_notes(tables))


def read_csu(paths: list[Path], options: FileOptions) -> Pairs:
    lists = [str(path) for path in paths if path.suffix.lower() == ".srt"]
    tables = _tables([path for path in paths if str(path) not in lists], options, "image distance")
    if not tables:
        raise InputError(f"{paths[0]} only lists subjects. Name the folder of distance files.")
    sources = [PairColumns(table, table.path.name, table.used[0], table.used[1]) for table in tables]
    return Pairs(sources, higher_is_better=False, subjects=lists[0] if len(lists) == 1 else None, notes=_notes(tables))


def read_frte(paths: list[Path], options: FileOptions) -> Pairs:
    tables = _tables(paths, options, "searchId candidateRank searchRetCode isAssigned templateId score")
    sources = [PairColumns(t, t.used[0], t.used[4], t.used[5], status=(t.used[2], t.used[3])) for t in tables]
    return Pairs(sources, higher_is_better=True, are_candidates=True, has_sample_ids=False, notes=_notes(tables))
