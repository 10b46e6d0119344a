"""Gather the verdicts that a job must honour: those that it is given, and those in the folders of earlier jobs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.review.sheets import DUPLICATES, REVIEWED, Pair, is_sheet, read_sheet
from riskscale.storage.location import Location


@dataclass(frozen=True)
class Verdicts:
    """Both lists have the oldest first. A later batch overrules an earlier one."""

    batches: Sequence[Sequence[Pair]] = ()
    # The sheets of earlier jobs, whole. They say what a pair's records were, if a reviewer's copy has lost its keys.
    listings: Sequence[Sequence[Pair]] = ()

    @classmethod
    def in_folder(cls, folder: Location) -> Self:
        """A reviewer may have filled in ``duplicates.csv`` where it lies."""
        files = [folder / name for name in (REVIEWED, DUPLICATES)]
        sheets = [read_sheet(file, is_of_job=True) for file in files if is_sheet(file)]
        return cls(batches=[_with_verdicts(sheet) for sheet in sheets], listings=sheets)

    @classmethod
    def given(cls, paths: Iterable[Location]) -> "Verdicts":
        """Folders of earlier jobs, and files. The reviewers' own files make one batch, so none overrules another."""
        carried = Verdicts()
        from_reviewers: list[Pair] = []
        for path in paths:
            if not path.stamp() and path.can_list and (path / "result.json").stamp():
                carried += cls.in_folder(path)
                continue
            if not path.stamp():
                raise InputError(f"--verdicts {path} is neither a file nor a finished job's folder. Check the path.")
            pairs = _with_verdicts(read_sheet(path))
            carried += cls(batches=[[pair for pair in pairs if pair.status]])
            from_reviewers += [pair for pair in pairs if not pair.status]
        return carried + cls(batches=[from_reviewers])

    def __add__(self, later: "Verdicts") -> "Verdicts":
        return Verdicts([*self.batches, *later.batches], [*self.listings, *later.listings])

    def __bool__(self) -> bool:
        return any(self.batches)

    def digest(self) -> str:
        """The same for the same verdicts, however their files were saved."""
        said = [
            sorted((pair.id_a, pair.id_b, pair.verdict, pair.keys or (), pair.status) for pair in batch)
            for batch in self.batches
            if batch
        ]
        return hashlib.sha256(repr(said).encode()).hexdigest()

    def with_keys(self) -> list[list[Pair]]:
        """The batches. A pair without keys gets those of the latest listing that has it, and its ids from there.

        That would be wrong for a verdict that has been given before, since its records or their rows may have changed.
        """
        pairs = [pair for batch in self.batches for pair in batch]
        if all(pair.keys for pair in pairs):
            return [list(batch) for batch in self.batches]
        listed: dict[frozenset[str], list[Pair]] = {}
        for listing in self.listings:
            listed |= _by_loose_ids([pair for pair in listing if pair.keys])
        given_before = {(pair.given_as, pair.verdict, pair.keys): pair for pair in pairs if pair.given_as and pair.keys}
        return [_with_keys(batch, listed, given_before.values()) for batch in self.batches]


def _with_keys(
    batch: Sequence[Pair], listed: dict[frozenset[str], list[Pair]], given_before: Iterable[Pair]
) -> list[Pair]:
    """A file to which a reviewer keeps adding repeats old verdicts. It shows by a repeat that no list asks for."""
    earlier = defaultdict(list)
    for pair in given_before:
        earlier[pair.given_as, pair.verdict].append(pair)
    names_of_pairs = loose_ids(batch)
    marked = [
        pair if pair.keys or pair.given_as else replace(pair, given_as=" & ".join(sorted(names)))
        for pair, names in zip(batch, names_of_pairs, strict=True)
    ]
    repeats_old_verdicts = any(
        not pair.keys and earlier[pair.given_as, pair.verdict] and not _awaits_verdict(listed.get(names, []))
        for pair, names in zip(marked, names_of_pairs, strict=True)
    )

    keyed = []
    for pair, names in zip(marked, names_of_pairs, strict=True):
        repeated = earlier[pair.given_as, pair.verdict]
        if pair.keys:
            keyed.append(pair)
        elif repeats_old_verdicts and repeated:
            keyed.append(replace(repeated.pop(0), status="", note=pair.note))
        else:
            keyed.append(_as_listed(pair, listed.get(names, [])))
    return keyed


def _awaits_verdict(listed: list[Pair]) -> bool:
    return any(not pair.status for pair in listed)


def loose_ids(pairs: Sequence[Pair]) -> list[frozenset[str]]:
    """What stays of each pair's ids, whatever a spreadsheet does to them, and in whichever order they are."""
    firsts = ids.loose_forms([pair.id_a for pair in pairs])
    seconds = ids.loose_forms([pair.id_b for pair in pairs])
    return [frozenset(names) for names in zip(firsts, seconds, strict=True)]


def _with_verdicts(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.verdict]


def _by_loose_ids(pairs: Sequence[Pair]) -> dict[frozenset[str], list[Pair]]:
    found = defaultdict(list)
    for pair, names in zip(pairs, loose_ids(pairs), strict=True):
        found[names].append(pair)
    return found


def _as_listed(pair: Pair, alike: list[Pair]) -> Pair:
    """``alike`` are the listed pairs whose ids are loosely this one's, the latest last."""
    in_this_order = [listed for listed in alike if (listed.id_a, listed.id_b) == (pair.id_a, pair.id_b)]
    in_any_order = [listed for listed in alike if {listed.id_a, listed.id_b} == {pair.id_a, pair.id_b}]
    closest = in_this_order or in_any_order or alike
    if len({(listed.id_a, listed.id_b) for listed in closest}) != 1:
        return pair
    return replace(closest[-1], verdict=pair.verdict, status=pair.status, note=pair.note, given_as=pair.given_as)
