"""Sheets as reviewers save them, and which of their verdicts hold. No job is run."""

from dataclasses import dataclass

import numpy as np
import pytest

from riskscale import InputError
from riskscale.inputs import ids
from riskscale.review import sheets
from riskscale.review.ledger import Entry, Ledger, Record, Spelling, settle
from riskscale.review.progress import Reaching, progress
from riskscale.review.sheets import Pair, as_reviewed, read_sheet
from riskscale.review.verdicts import Verdicts
from riskscale.storage.location import Location


@pytest.fixture
def saved(tmp_path):
    def save(content, name="verdicts.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Location.of(tmp_path / name)

    return save


@pytest.mark.parametrize(
    "text",
    [
        "id_a,id_b,verdict\na,b,same\nc,d,different\ne,f,\n",
        "\ufeffID A;Id_B;Verdict\r\na;b;YES\r\n;;\r\nc;d; No \r\ne;f\r\n",
        "Reviewed in May, by the night shift\n\nverdict\tid_a\tid_b\nTRUE\t'a\tb\n0\tc\t'd\n\te\tf",
        'id_a,id_b,score,verdict,\n"a", "b","0,93",Same\nid_a,id_b,score,verdict,\nc,d,x,n,\ne,f,1,,',
    ],
)
def test_a_sheet_is_read_however_it_was_saved(saved, text):
    read = [(pair.id_a, pair.id_b, pair.verdict) for pair in read_sheet(saved(text))]
    assert read == [("a", "b", "same"), ("c", "d", "different"), ("e", "f", "")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,same\n", "has no header with the columns"),
        ("id_a,id_b\na,b\n", "no column 'verdict'"),
        ("id_a,id_b,verdict,Verdict\n", "several columns 'verdict'"),
        ("id_a,id_b,verdict\n\na,b,maybe\n", "line 3: the verdict 'maybe' is unknown"),
        ("id_a,id_b,verdict\na,,same\n", "line 2: it has a verdict, but lacks an id"),
        ("id_a,id_b,verdict\na,b,,same\n", "line 2: its verdict is in the wrong column"),
        ('id_a,id_b,verdict,note\na,b,same,"blurred\nc,d,same,\n', "line 2: a quotation mark is not closed"),
        ("id_a,id_b,verdict\nZoë,b,same\n".encode("cp1252"), "not text in UTF-8"),
        ("id_a,id_b,verdict\n" + "a,b,same\n" * 4, "over 3 pairs"),
    ],
)
def test_a_bad_sheet_is_refused_with_its_cause(saved, monkeypatch, content, cause):
    monkeypatch.setattr(sheets, "MOST_ROWS", 3)
    with pytest.raises(InputError, match=cause):
        read_sheet(saved(content))


def test_awkward_ids_and_notes_come_back_as_they_were_and_stay_text(saved):
    pairs = [
        Pair("=1+1", "'x;y|z", "same", ("0" * 16, "f" * 16), 0.5, 0.25, "holds", '@a "twin",\nI think'),
        Pair("007", 'a,"b"\nc', "different", None, 1.0, 0.5, "unknown id"),
    ]
    content = as_reviewed(pairs)
    assert b"'=1+1" in content and b"'@a" in content
    assert read_sheet(saved(content)) == pairs


@dataclass
class Gallery:
    """The key of a record is its id, unless it has changed."""

    names: list
    changed: tuple = ()
    ids_may_shift = False

    def records(self):
        return [Record(row, name, key_of(name + "!" * (name in self.changed))) for row, name in enumerate(self.names)]

    def named(self, typed):
        wanted = ids.loose(ids.text_array(typed)).to_pylist()
        forms = ids.loose(ids.text_array(self.names)).to_pylist()
        return [Spelling(record.id, record) for record in self.records() if forms[record.row] in wanted]

    def with_keys(self, keys):
        return [record for record in self.records() if record.key in keys]

    def can_pair(self, first, second):
        return first != second


def key_of(name):
    return name.encode().hex().zfill(16)


def keyed(id_a, id_b, verdict, typed=None):
    return Pair(*(typed or (id_a, id_b)), verdict, (key_of(id_a), key_of(id_b)))


def statuses(ledger):
    return [(pair.id_a, pair.id_b, pair.verdict, pair.status) for pair in ledger.pairs()]


def test_an_id_is_taken_exactly_or_else_loosely_if_only_one_record_fits():
    gallery = Gallery(["007", "7", "008", "08", "009", "Ann"])
    typed = [Pair("7", "ann", "same"), Pair("9.0", "007", "same"), Pair("8", "Ann", "same"), Pair("7", "Bob", "same")]
    ledger = settle(Verdicts([typed]), gallery)
    assert [row[:2] + row[3:] for row in statuses(ledger)] == [
        ("7", "Ann", "holds"),
        ("009", "007", "holds"),
        ("8", "Ann", "unknown id"),
        ("7", "Bob", "unknown id"),
    ]
    [notice] = ledger.notices()
    assert notice.code == "unknown-verdict-ids" and "'Bob'" in notice.message and "Bob" not in notice.without_ids


def test_an_id_that_may_be_in_thousands_is_not_taken_for_another_record():
    ledger = settle(Verdicts([[Pair("7.000", "8", "same")]]), Gallery(["7", "8"]))
    assert [pair.status for pair in ledger.pairs()] == ["unknown id"]


def test_keys_and_listings_mend_what_a_spreadsheet_did_to_an_id():
    gallery = Gallery(["007", "7", "008", "08", "12345678"])
    by_key = keyed("007", "12345678", "same", typed=("7", "1.23E+07"))
    by_listing = Pair("8", "7", "different")
    ledger = settle(Verdicts([[by_key, by_listing]], listings=[[keyed("007", "08", "")]]), gallery)
    assert statuses(ledger) == [("007", "12345678", "same", "holds"), ("007", "08", "different", "holds")]


def test_a_row_that_was_copied_and_given_other_ids_is_not_taken_for_the_first_pair():
    copied = keyed("a", "b", "different", typed=("c", "d"))
    ledger = settle(Verdicts([[keyed("a", "b", "same"), copied]]), Gallery(list("abcd")))
    assert statuses(ledger) == [("a", "b", "same", "holds"), ("c", "d", "different", "lapsed")]


def test_conflicts_are_reported_and_a_later_verdict_settles_them():
    gallery = Gallery(list("abc"))
    first = settle(Verdicts([[Pair("a", "b", "same"), Pair("b", "a", "different")]]), gallery)
    assert [pair.status for pair in first.pairs()] == ["conflict"] * 2
    assert not first.holding("same") and not first.holding("different")
    assert [notice.code for notice in settle(Verdicts([first.pairs()]), gallery).notices()] == ["conflicting-verdicts"]

    second = settle(Verdicts([first.pairs(), [Pair("a", "b", "different")]]), gallery)
    assert [row[2:] for row in statuses(second)] == [("same", "overruled"), ("different", "holds")]
    assert "overrule" in next(second.notices()).message
    third = settle(Verdicts([second.pairs()]), gallery)
    assert statuses(third) == statuses(second) and not list(third.notices())

    chain = [Pair("a", "b", "same"), Pair("b", "c", "same"), Pair("c", "a", "different")]
    [notice] = settle(Verdicts([chain]), gallery).notices()
    assert notice.code == "conflicting-verdicts" and "'c' and 'a'" in notice.message


def test_two_reviewers_files_do_not_overrule_each_other(saved):
    files = [saved(f"id_a,id_b,verdict\na,b,{word}\n", f"{word}.csv") for word in ("yes", "no")]
    assert {pair.status for pair in settle(Verdicts.given(files), Gallery(list("ab"))).pairs()} == {"conflict"}


def test_a_verdict_lapses_while_a_record_is_changed_and_is_reported_once():
    given = settle(Verdicts([[Pair("a", "b", "same")]]), Gallery(list("ab")))
    lapsed = settle(Verdicts([given.pairs()]), Gallery(list("ab"), changed=("b",)))
    assert [notice.code for notice in lapsed.notices()] == ["lapsed-verdicts"] and not lapsed.holding("same")
    assert not list(settle(Verdicts([lapsed.pairs()]), Gallery(["a"])).notices())
    assert settle(Verdicts([lapsed.pairs()]), Gallery(list("ab"))).holding("same")


def reviewed_down_to(is_same, count, chance_per_pair):
    """The pair in place n has the strength -n."""
    strengths = -np.arange(1.0, len(is_same) + 1)
    pairs = [
        Pair("", "", "same" if is_same[n] else "different", strength=strengths[n], status="holds") for n in range(count)
    ]
    ledger = Ledger([Entry(pair, None, 0, "") for pair in sorted(pairs, key=lambda pair: pair.verdict)])
    by_chance = np.cumsum(chance_per_pair)
    return progress(ledger, strengths[count:], lambda wanted: Reaching(-wanted, by_chance[(-wanted).astype(int) - 1]))


@pytest.mark.parametrize("count", [0, 100, 200, 400])
def test_the_next_hundred_are_foreseen_and_the_order_of_the_sheet_does_not_matter(count):
    share = 1 / (1 + (np.arange(1, 601) / 150) ** 3)
    is_same = np.diff(np.floor(np.cumsum(share)), prepend=0) > 0
    review = reviewed_down_to(is_same, count, 1 - share)
    assert review.expected_in_next == pytest.approx(is_same[count : count + 100].sum(), rel=0.3, abs=3)
    assert review.recent_same_share == (is_same[count - 50 : count].mean() if count else None)
    assert (review.confirmed, review.cleared) == (is_same[:count].sum(), count - is_same[:count].sum())


def test_verdicts_outweigh_a_wrong_count_of_chance_pairs():
    assert reviewed_down_to(np.zeros(300, bool), 0, np.full(300, 0.3)).expected_in_next == 70
    assert reviewed_down_to(np.zeros(300, bool), 100, np.full(300, 0.3)).expected_in_next < 4
