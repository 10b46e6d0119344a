"""The list of enrolled templates, which the workers build and keep in pieces, so that the client never holds it.

A subject's samples may be anywhere in the input, so the rows are sorted twice:

1. By subject id, which brings each subject's samples together. Each piece has a range of the ids, so it can also give
   each subject its *place* in the order of all the ids. Places settle ties, so that the order of the rows does not.
2. By each subject's first template, which is the order in which the scan reads them. This numbers the testers.

A small input is one piece, and takes the same steps in this process.
"""

import bisect
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.runtime.pieces import Piece, Site, column, gather, keep, load, numbers, scatter
from riskscale.scan.samples import TEMPLATE, UNSAID, SampleReader
from riskscale.storage.location import Location
from riskscale.summary import DRAWS

T = TypeVar("T")
FOLD_TESTERS = 100_000
PIECE_ROWS = 1 << 18
LARGEST = 4  # How many of the subjects with the most templates are noted.
_MOST_PIECES = 256  # Past this, the pieces grow instead, since a sort writes a file for each pair of them.
_SAMPLED = 1024  # Ids from each piece, from which the ranges are chosen.


@dataclass(frozen=True)
class Gallery:
    """A row for each template, in the order of the testers.

    To the columns of ``scan.samples`` it adds the ``tester`` number, that tester's ``place`` and ``hash``, and
    ``sample``: the number of the probe sample that the template is, or -2.
    """

    site: Site
    pieces: list[Piece]
    tester_bounds: np.ndarray  # The testers before each piece, and then in all.
    template_bounds: np.ndarray
    in_order: bool = True  # Whether the templates are in the order of their rows.
    fold_hashes: np.ndarray | None = None  # The least hashes, rising.
    largest: tuple[str, ...] = ()  # The subjects with the most templates.

    def __len__(self) -> int:
        return int(self.tester_bounds[-1])

    @property
    def templates(self) -> int:
        return int(self.template_bounds[-1])

    def each(self, function: Callable[..., T], *arguments: Any, here: bool = False) -> list[T]:
        """``function(piece, *arguments)`` for each piece."""
        return self.site.run(function, [(piece, *arguments) for piece in self.pieces], here=here)

    def shared(self, values: Any) -> Piece:
        """The column ``values``, kept where every task can read it, so that it is not sent to each."""
        return keep(pa.table({"values": values}), self.site.file(f"shared/{uuid4().hex}"))

    def whole_testers(self, **wanted: Any) -> pa.Table:
        """All the templates of the testers that have one of the wanted values in any of these columns."""
        shared = {name: self.shared(values) for name, values in wanted.items()}
        return pa.concat_tables(self.each(_whole_testers, shared)).combine_chunks()

    def ids_at(self, places: np.ndarray) -> np.ndarray:
        """The ids of the testers at these places, which rise."""
        found = self.whole_testers(place=places.astype(np.int32))
        return ids.to_numpy(column(found, "subject").take(np.unique(numbers(found, "place"), return_index=True)[1]))

    def cuts(self, templates: int) -> list[tuple[int, int]]:
        """Split the testers into runs of about this many templates."""
        bounds = np.interp(np.arange(0, self.templates, templates), self.template_bounds, self.tester_bounds)
        return list(pairwise(np.unique(np.append(np.rint(bounds).astype(np.int64), len(self))).tolist()))

    def holding(self, first: int, stop: int) -> Piece:
        """The pieces that hold these testers, as one."""
        low, high = np.searchsorted(self.tester_bounds, [first, stop - 1], side="right") - 1
        return sum(self.pieces[low : high + 1], ())

    def saved(self, folder: Location, rows: np.ndarray | None = None) -> Self:
        """With every piece in a file, for the tasks of a scan. ``rows`` are where the templates were moved to."""
        pieces = list(self.pieces)
        for number, (start, stop) in enumerate(pairwise(self.template_bounds)):
            if rows is not None or not self.site.scratch:
                table = load(pieces[number])
                table = table if rows is None else table.set_column(0, "row", [rows[start:stop]])
                pieces[number] = keep(table, folder / str(number))
        return replace(self, pieces=pieces, site=replace(self.site, scratch=self.site.scratch or folder))


def folds(hashes: np.ndarray, fold_hashes: np.ndarray) -> np.ndarray:
    """Each tester's fold: the random group of testers that it belongs to in backtests, or -1 for none.

    Testers are ordered by a hash of their ids, and the first 100,000 are dealt out in turn, which keeps the folds even.
    """
    fold, taking_part = np.full(len(hashes), -1, np.int8), hashes <= fold_hashes[-1]
    turn = np.searchsorted(fold_hashes, hashes[taking_part])
    fold[taking_part] = turn % DRAWS + DRAWS * (turn % 100 >= DRAWS)
    return fold


def tester_starts(tester: np.ndarray) -> np.ndarray:
    """Where each run of equal numbers starts, and where the last one ends."""
    return np.flatnonzero(np.diff(tester, prepend=-1, append=-1))


def build_gallery(
    reader: SampleReader, probe_side: SampleReader | None, seed: int, site: Site
) -> tuple[Gallery, pa.Table]:
    """The gallery, and the table of the probes, which in features are found among the same samples."""
    rows = max(PIECE_ROWS, -(-reader.count // _MOST_PIECES)) if site.scratch else reader.count
    if (count := -(-reader.count // rows)) == 1:
        site = Site()
    chunk = getattr(reader.subject, "chunks", (1,))[0]
    step = -(-rows // chunk) * chunk
    calls: list[tuple[Any, ...]]
    calls = [(reader, start, start + step, site.file(f"read/{start}")) for start in range(0, reader.count, step)]
    pieces, met, sampled = zip(*site.run(_read, calls, here=not reader.portable), strict=True)
    probes, also_met = probe_side.read(0, probe_side.count) if probe_side else (None, set())
    reader.check_met(also_met.union(*met))

    if count > 1:
        ordered = sorted(subject for own in sampled for subject in own)
        bounds = ordered[:: -(-len(ordered) // count) or 1][1:]
        calls = [(piece, bounds, site.file(f"by-id/{n}")) for n, piece in enumerate(pieces)]
        pieces = tuple(gather(site.run(_by_id, calls)).values()) or pieces
    calls = [(piece, n, rows, site.file(f"by-row/{n}")) for n, piece in enumerate(pieces)]
    ranges = site.run(_group, calls)
    if blank := sum(each.blank for each in ranges):
        raise InputError(f"{blank:,} enrolled templates have an empty subject id. Give each one its subject.")
    probes = pa.concat_tables([each.probes for each in ranges]).sort_by("row") if probes is None else probes

    by_row, testers = gather(each.sent for each in ranges), sum((each.testers for each in ranges), Counter())
    tester_bounds = np.cumsum([0, *(testers[number] for number in by_row)])
    place_offsets = np.cumsum([0, *(each.testers.total() for each in ranges)])
    gallery = Gallery(site, [], tester_bounds, np.zeros(1))
    if not len(gallery):
        return gallery, probes
    probe_ids = gallery.shared(pc.unique(probes["id"])) if "id" in probes.column_names else None
    # Twice as many hashes as are needed are expected below this.
    most = math.ceil(min(1.0, (2 * FOLD_TESTERS + 100) / len(gallery)) * 2**64) - 1
    calls = [
        (piece, first, place_offsets, probe_ids, seed, most, site.file(f"gallery/{n}"))
        for n, (piece, first) in enumerate(zip(by_row.values(), tester_bounds, strict=False))
    ]
    done, sizes, ends, hashes = zip(*site.run(_number, calls), strict=True)
    largest = sum((each.largest for each in ranges), Counter()).most_common(LARGEST)
    return replace(
        gallery,
        pieces=list(done),
        template_bounds=np.cumsum([0, *sizes]),
        in_order=None not in ends and all(before[1] < after[0] for before, after in pairwise(ends)),
        fold_hashes=np.sort(np.concatenate(hashes))[:FOLD_TESTERS],
        largest=tuple(subject for subject, _ in largest),
    ), probes


def _read(reader: SampleReader, start: int, stop: int, file: Location | None) -> tuple[Piece, set[str], list[str]]:
    """The samples sorted by subject, the labels met, and a few of the ids, evenly spaced."""
    table, met = reader.read(start, stop)
    table = table.sort_by("subject")
    sampled = np.arange(0, len(table), max(1, (stop - start) // _SAMPLED))
    return keep(table, file), met, table["subject"].take(sampled).to_pylist()


def _by_id(piece: Piece, bounds: list[str], folder: Location | None) -> dict[int, Piece]:
    subject = column(table := load(piece), "subject")
    starts = [bisect.bisect_left(subject, bound, key=pa.LargeStringScalar.as_py) for bound in bounds]
    return scatter(table, np.searchsorted(starts, np.arange(len(table)), side="right"), folder)


class _Range(NamedTuple):
    """What became of the subjects in one range of ids."""

    sent: dict[int, Piece]  # Their templates.
    testers: Counter[int]  # How many went to each piece.
    probes: pa.Table
    largest: Counter[str]
    blank: int  # Templates with an empty subject id.


def _group(piece: Piece, number: int, rows: int, folder: Location | None) -> _Range:
    """Tell the probes from the templates, and send each subject's templates to the piece of its first row."""
    table = load(piece)
    table = table.sort_by("subject") if len(piece) > 1 else table  # The sort is stable, so the rows stay in order.
    role, leads = numbers(table, "role"), _leads(column(table, "subject"))
    is_template = (role == TEMPLATE) | ((role == UNSAID) & leads)
    probes, table = table.filter(~is_template), table.filter(is_template)
    subject = column(table, "subject")
    starts = np.flatnonzero(leads := _leads(subject))
    place, first = np.cumsum(leads, dtype=np.int32) - 1, numbers(table, "row")[starts]
    added = {"first": first[place], "place": place, "range": np.full(len(table), number, np.int16)}
    sent = scatter(
        pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added), first[place] // rows, folder
    )
    sizes = np.diff(starts, append=len(table))
    top = np.argsort(-sizes, kind="stable")[:LARGEST]
    largest = Counter(dict(zip(subject.take(starts[top]).to_pylist(), sizes[top].tolist(), strict=True)))
    testers = Counter(dict(enumerate(np.bincount(first // rows).tolist())))
    return _Range(sent, testers, probes, largest, pc.sum(pc.equal(subject, "")).as_py() or 0)


def _leads(subject: pa.Array) -> np.ndarray:
    """Which entries differ from the one before."""
    return np.append(True, np.asarray(pc.not_equal(subject[1:], subject[:-1]), bool))[: len(subject)]


def _number(
    piece: Piece, first: int, places: np.ndarray, probe_ids: Piece | None, seed: int, most: int, file: Location | None
) -> tuple[Piece, int, tuple[int, int] | None, np.ndarray]:
    """Finish a piece. Returns it, its length, its first and last rows if they rise, and its hashes up to ``most``."""
    table = load(piece)
    table = table.take(np.argsort(numbers(table, "first"), kind="stable"))
    rows, leads = numbers(table, "row"), np.diff(numbers(table, "first"), prepend=-1) > 0
    hashes, sample = ids.hashes(column(table, "subject"), seed), np.full(len(table), -2, np.int32)
    if probe_ids and "id" in table.column_names:
        sample = pc.index_in(table["id"], column(load(probe_ids), "values")).fill_null(-2)
    columns = {name: table[name] for name in ("row", "subject", "id") if name in table.column_names}
    place = (numbers(table, "place") + places[numbers(table, "range")]).astype(np.int32)
    columns |= {"tester": first + np.cumsum(leads) - 1, "place": place, "hash": hashes, "sample": sample}
    ends = (rows[0], rows[-1]) if (np.diff(rows) > 0).all() else None
    return keep(pa.table(columns), file), len(table), ends, hashes[leads & (hashes <= np.uint64(most))]


def _whole_testers(piece: Piece, wanted: dict[str, Piece]) -> pa.Table:
    table = load(piece)
    tester = numbers(table, "tester")
    chosen = np.zeros(tester[-1] - tester[0] + 1, bool)
    for name, values in wanted.items():
        chosen[tester[np.asarray(pc.is_in(table[name], column(load(values), "values")))] - tester[0]] = True
    return table.filter(chosen[tester - tester[0]])
