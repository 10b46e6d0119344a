"""Settle which verdicts hold for the records as they are now. The others are kept too, each with the reason."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Protocol

from scipy.cluster.hierarchy import DisjointSet

from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.review.sheets import DIFFERENT, NOTES_APART, REVIEWED, SAME, Pair
from riskscale.review.verdicts import Verdicts, loose_ids

# The statuses in reviewed.csv.
HOLDS = "holds"
LAPSED = "lapsed"
UNKNOWN_ID = "unknown id"
CONFLICT = "conflict"
OVERRULED = "overruled"

_MOST_NAMED = 3  # Pairs in a warning.
_WARNINGS = {
    LAPSED: ("lapsed-verdicts", "lapsed, since a record has changed or is gone"),
    UNKNOWN_ID: ("unknown-verdict-ids", "cannot be used: an id is unknown, or fits several records. Correct the ids"),
    CONFLICT: ("conflicting-verdicts", "cannot be used, since they conflict. Give each of those pairs one verdict"),
    OVERRULED: ("conflicting-verdicts", "gave way to a later verdict, which conflicts and so overrules"),
}


class Record(NamedTuple):
    row: int
    id: str
    key: str  # A hash, which changes if the record does.


class Spelling(NamedTuple):
    """One way in which a record may be named."""

    text: str
    record: Record


class Catalogue(Protocol):
    """The records that verdicts can be about."""

    @property
    def ids_may_shift(self) -> bool:
        """Whether the ids are only row numbers."""

    def named(self, typed: list[str]) -> list[Spelling]:
        """The spellings that are loosely among these."""

    def with_keys(self, keys: list[str]) -> list[Record]: ...

    def can_pair(self, first: Record, second: Record) -> bool: ...


class Entry(NamedTuple):
    pair: Pair  # With its status.
    records: tuple[Record, Record] | None  # If both are as they were.
    batch: int
    former_status: str  # Empty for a verdict that has just been given.


@dataclass(frozen=True)
class Ledger:
    entries: Sequence[Entry] = ()

    def holding(self, verdict: str) -> list[tuple[Record, Record]]:
        held = [entry for entry in self.entries if entry.pair.status == HOLDS and entry.pair.verdict == verdict]
        return [entry.records for entry in held if entry.records]

    def measured(self, measures: Mapping[frozenset[int], tuple[float, float]]) -> "Ledger":
        """With the score and the strength that pairs have now, by their rows."""
        entries = []
        for entry in self.entries:
            rows = frozenset(record.row for record in entry.records or ())
            score, strength = measures.get(rows, (entry.pair.score, entry.pair.strength))
            entries.append(entry._replace(pair=replace(entry.pair, score=score, strength=strength)))
        return Ledger(entries)

    def pairs(self) -> list[Pair]:
        """The oldest first. New ones are in the order of the list, however the reviewer has sorted the sheet."""

        def place(entry: Entry) -> tuple[int, float]:
            keeps_its_place = entry.former_status or math.isnan(entry.pair.strength)
            return entry.batch, -math.inf if keeps_its_place else -entry.pair.strength

        return [entry.pair for entry in sorted(self.entries, key=place)]

    def notices(self) -> Iterator[Notice]:
        """A conflict is reported until it is settled. Any other verdict that does not hold is reported once."""
        for status, (code, what) in _WARNINGS.items():
            of_status = [entry for entry in self.entries if entry.pair.status == status]
            news = [entry.pair for entry in of_status if entry.former_status != status or status == CONFLICT]
            if news:
                yield _notice(code, f"{len(news):,} of the verdicts {what}. {REVIEWED} keeps them.", news)
        if contradicted := self._contradicted():
            message = (
                f"{len(contradicted):,} of the verdicts say different, where others join the two records as the same. "
                "Each verdict is used as it stands; look at them again."
            )
            yield _notice("conflicting-verdicts", message, contradicted)

    def _contradicted(self) -> list[Pair]:
        """A is B and B is C, but A is not C."""
        people = DisjointSet(record for entry in self.entries for record in entry.records or ())
        for first, second in self.holding(SAME):
            people.merge(first, second)
        cleared = [entry for entry in self.entries if (entry.pair.status, entry.pair.verdict) == (HOLDS, DIFFERENT)]
        return [entry.pair for entry in cleared if entry.records and people.connected(*entry.records)]


def _notice(code: str, message: str, pairs: list[Pair]) -> Notice:
    names = list(dict.fromkeys(f"{pair.id_a[:60]!r} and {pair.id_b[:60]!r}" for pair in pairs))
    return Notice(code, f"{message} For example: {'; '.join(names[:_MOST_NAMED])}.", without_ids=message)


def settle(verdicts: Verdicts, catalogue: Catalogue | None) -> Ledger:
    """Without a catalogue, the job has no pairs, and only keeps the verdicts."""
    batches = verdicts.with_keys()
    pairs = [pair for batch in batches for pair in batch]
    if not pairs:
        return Ledger()
    finder = _Finder.of(pairs, catalogue) if catalogue else None
    entries_of_pair: dict[Hashable, list[Entry]] = defaultdict(list)
    for number, batch in enumerate(batches):
        for pair, names in zip(batch, loose_ids(batch), strict=True):
            records = finder.records(pair) if finder else None
            identity = frozenset(records) if records else (names, frozenset(pair.keys or ()))
            entries = entries_of_pair.pop(identity, [])  # So that it takes the place of its latest mention.
            entries_of_pair[identity] = [*entries, Entry(pair, records, number, former_status=pair.status)]
    return Ledger([entry for entries in entries_of_pair.values() for entry in _settled(entries)])


def _settled(entries: list[Entry]) -> Iterator[Entry]:
    """Of all that was said of one pair, the oldest first: an entry for each distinct verdict."""
    standing = [entry for entry in entries if entry.former_status != OVERRULED]
    latest_verdicts = {entry.pair.verdict for entry in standing if entry.batch == standing[-1].batch}
    for verdict in dict.fromkeys(entry.pair.verdict for entry in entries):
        alike = [entry for entry in entries if entry.pair.verdict == verdict]
        entry = alike[-1]
        if verdict not in latest_verdicts:
            status = OVERRULED
        elif entry.records is None:
            status = LAPSED if entry.pair.keys else UNKNOWN_ID
        else:
            status = CONFLICT if len(latest_verdicts) > 1 else HOLDS
        notes = dict.fromkeys(note for other in alike for note in other.pair.note.split(NOTES_APART) if note)
        given_as = next((other.pair.given_as for other in alike if other.pair.given_as), "")
        pair = replace(entry.pair, status=status, note=NOTES_APART.join(notes), given_as=given_as)
        if entry.records:
            first, second = entry.records
            pair = replace(pair, id_a=first.id, id_b=second.id, keys=(first.key, second.key))
        yield entry._replace(pair=pair)


@dataclass(frozen=True)
class _Finder:
    catalogue: Catalogue
    spellings: Mapping[str, list[Spelling]]  # By each id as it was typed.
    record_of_key: Mapping[str, Record]

    @classmethod
    def of(cls, pairs: list[Pair], catalogue: Catalogue) -> "_Finder":
        typed = list(dict.fromkeys(name for pair in pairs for name in (pair.id_a, pair.id_b)))
        found = catalogue.named(typed)
        by_loose_form = defaultdict(list)
        for spelling, form in zip(found, ids.loose_forms([spelling.text for spelling in found]), strict=True):
            by_loose_form[form].append(spelling)
        keys = list({key for pair in pairs for key in pair.keys or ()})
        return cls(
            catalogue=catalogue,
            spellings={name: by_loose_form[form] for name, form in zip(typed, ids.loose_forms(typed), strict=True)},
            record_of_key={record.key: record for record in catalogue.with_keys(keys)},
        )

    def records(self, pair: Pair) -> tuple[Record, Record] | None:
        """None if either record is unknown or has changed, or if the ids fit several pairs equally well."""
        key_a, key_b = pair.keys or (None, None)
        firsts = self._candidates(pair.id_a, key_a)
        seconds = self._candidates(pair.id_b, key_b)
        for one_side, other_side in ((firsts, seconds), (seconds, firsts)):
            fit = {
                (first, second): one_side[first] + other_side[second]
                for first, second in product(one_side, other_side)
                if self.catalogue.can_pair(first, second)
            }
            if fit:
                best_fit = max(fit.values())
                best = [records for records in fit if fit[records] == best_fit]
                return best[0] if len(set(map(frozenset, best))) == 1 else None
        return None

    def _candidates(self, typed: str, key: str | None) -> dict[Record, int]:
        """The records that may be meant, and how well each fits: best by its own id, exactly as it was typed."""
        spellings = self.spellings[typed]
        fit: dict[Record, int] = {}
        for text, record in spellings:
            if key in (None, record.key):
                closeness = 2 * (text == typed) + (text == record.id)
                fit[record] = max(closeness, fit.get(record, 0))
        # An id that names another record overrules the key, which may have been copied with its row.
        id_says_nothing = not spellings or self.catalogue.ids_may_shift
        if key and not fit and id_says_nothing and key in self.record_of_key:
            return {self.record_of_key[key]: 0}
        return fit
