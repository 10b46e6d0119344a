"""From each record's neighbours to the pairs that may be one person, and the records that are nobody.

A raw score ranks duplicates badly, because a record in a crowded region scores high against everyone. So a pair's
*strength* compares its distance with those of both records' next ten neighbours: it is 1 minus the ratio of the squared
distances. It is 0 for a pair that is no nearer than those neighbours, and 1 for copies.
"""

from typing import NamedTuple

import numpy as np
from distributed import Client

from riskscale.data import ids
from riskscale.errors import InputError
from riskscale.neighbours.records import NEIGHBOURS, Records, gathered
from riskscale.neighbours.search import FINAL
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.kernels.vectors import COSINE, DOT, EUCLIDEAN
from riskscale.spreadsheets import as_csv

SAMPLED_RECORDS = 100_000  # For error rates.
_NEXT = 10
# A record is crowded if this many records list it, or if its last neighbour is at this share of the usual distance.
_MOST_LISTINGS, _LEAST_DISTANCE = 25 * NEIGHBOURS, 1 / 3


class Candidates(NamedTuple):
    """Pairs of rows, of which ``first`` is the lesser."""

    first: np.ndarray
    second: np.ndarray
    score: np.ndarray
    strength: np.ndarray
    is_new: np.ndarray  # Whether either record is new or changed since the last search.

    def strongest(self, count: int) -> "Candidates":
        """Each pair once. Ties are in the order of the rows."""
        least = np.partition(self.strength, -2 * count)[-2 * count] if len(self.first) > 2 * count else -np.inf
        some = np.flatnonzero(self.strength >= least)
        some = some[np.unique(self.first[some].astype(np.int64) << 32 | self.second[some], return_index=True)[1]]
        return Candidates(*(values[some[np.argsort(-self.strength[some], kind="stable")[:count]]] for values in self))


class Sampled(NamedTuple):
    """Some records that can be compared, and their lists."""

    rows: np.ndarray
    neighbour: np.ndarray
    score: np.ndarray
    strength: np.ndarray  # NaN where either record is crowded.
    is_crowded: np.ndarray


class Found(NamedTuple):
    comparable: int
    crowded: int
    pairs: Candidates
    sample: Sampled


def find_pairs(client: Client, records: Records, count: int, is_update: bool) -> Found:
    """The strongest pairs, and a sample of the lists. The file ``unusual`` is left in scratch, as a CSV file."""
    [(comparable, crowded)] = run_all(client, "Judging records", _judge_records, [(records, is_update)])
    if comparable < 2:
        raise InputError("Fewer than two records can be compared: the rest are not finite or, under cosine, zero.")
    pairs, samples = None, {}
    for block, (some, sample) in run_tasks(client, "Ranking", _rank, [(records, b, count) for b in records.blocks]):
        samples[block] = sample
        pairs = Candidates(*map(np.concatenate, zip(pairs, some, strict=True))).strongest(count) if pairs else some
    assert pairs
    in_order = [samples[block] for block in records.blocks]
    return Found(comparable, crowded, pairs, Sampled(*map(np.concatenate, zip(*in_order, strict=True))))


def _closeness(scores: np.ndarray, metric: int) -> np.ndarray:
    """Scores on a scale on which the gap to a perfect score is a squared distance."""
    return -(scores**2) if metric == EUCLIDEAN else scores


def _judge_records(records: Records, is_update: bool) -> tuple[int, int]:
    """One task, which holds a few numbers for every record."""
    metric, listings, kept = records.source.metric, np.zeros(len(records) + 1, np.int64), []
    for block in records.blocks:
        lists = records.lists(FINAL, block)[0]
        np.add.at(listings, lists.neighbour[:, :NEIGHBOURS].ravel(), 1)
        nearest = np.where(lists.neighbour >= 0, _closeness(lists.score, metric), np.nan)
        head = nearest[:, : _NEXT + 1]
        kept.append([np.nansum(head, 1), np.fmin.reduce(head, 1), (head == head).sum(1), nearest[:, NEIGHBOURS - 1]])
    total, least, held, last = np.concatenate(kept, axis=1)
    length, content = gathered(records, "length"), gathered(records, "content")
    failed = np.isnan(length)
    _, same, copies = np.unique(content, return_inverse=True, return_counts=True)
    crowded = (listings[:-1] >= _MOST_LISTINGS) | (copies[same] > NEIGHBOURS)
    if metric != DOT and (gaps := float(metric == COSINE) - last[last == last]).size:
        crowded |= float(metric == COSINE) - last <= _LEAST_DISTANCE**2 * np.median(gaps)
    crowded &= ~failed
    is_new = records.file("match").load_arrays()["old_row"] < 0 if is_update else np.zeros(len(records), bool)
    facts = {"total": total, "least": least, "held": held, "length": length, "content": content}
    records.file("facts").save_arrays({**facts, "crowded": crowded, "is_new": is_new})

    rows = np.flatnonzero(failed | crowded)
    rows = rows[np.argsort(-listings[rows], kind="stable")]
    reasons = np.where(failed[rows], "cannot be compared", "near to too many")
    table = {
        "id": ids.to_numpy(records.ids(rows)),
        "reason": reasons,
        "listed_by": listings[rows],
        "copies": copies[same[rows]] - 1,
    }
    (records.folder / "unusual").write(as_csv(table))
    return int((~failed).sum()), int(crowded.sum())


def _rank(records: Records, block: int, count: int) -> tuple[Candidates, Sampled]:
    lists, facts, metric = records.lists(FINAL, block)[0], records.file("facts").load_arrays(), records.source.metric
    rows, other, score = records.rows(block), lists.neighbour[:, :NEIGHBOURS], lists.score[:, :NEIGHBOURS]
    own, closeness = np.broadcast_to(rows[:, None], other.shape), _closeness(score, metric)

    def around(each: np.ndarray) -> np.ndarray:
        """The mean of a record's next ten neighbours, which leaves out the other record of the pair."""
        return (facts["total"][each] - np.maximum(closeness, facts["least"][each])) / (facts["held"][each] - 1)

    perfect = facts["length"][own] * facts["length"][other] if metric == DOT else float(metric == COSINE)
    with np.errstate(invalid="ignore", divide="ignore"):
        usual = (around(rows[:, None]) + around(other)) / 2
        strength = np.clip(np.nan_to_num((closeness - usual) / np.maximum(perfect - usual, 0), nan=0), -9, 1 - 1e-9)
    strength[facts["content"][own] == facts["content"][other]] = 1
    strength[(other < 0) | facts["crowded"][own] | facts["crowded"][other]] = np.nan
    a, b = own[paired := ~np.isnan(strength)], other[paired]
    is_new = facts["is_new"][a] | facts["is_new"][b]
    pairs = Candidates(np.minimum(a, b), np.maximum(a, b), score[paired], strength[paired], is_new)
    # By a hash of the id, so that next month's sample has the same records.
    drawn = records.file("keys", block).load_arrays()["name"] / 2**64 <= SAMPLED_RECORDS / len(records)
    drawn &= other[:, 0] >= 0
    return pairs.strongest(count), Sampled(*(x[drawn] for x in (rows, other, score, strength, facts["crowded"][rows])))
