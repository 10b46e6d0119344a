"""From each record's neighbours to the pairs that may be one person, and the records that are nobody.

A raw score ranks duplicates badly, because a record in a crowded region scores high against everyone. So a pair's
*strength* compares its distance with those of both records' next ten neighbours: it is 1 minus the ratio of the squared
distances. It is 0 for a pair that is no nearer than those neighbours, and 1 for copies. The next neighbours of a
clique's members are the same person again, so its pairs are compared with the strangers nearest to it.
"""

from typing import NamedTuple

import numpy as np
from distributed import Client

from riskscale.errors import InputError
from riskscale.inputs import ids
from riskscale.neighbours import levels
from riskscale.neighbours.cliques import NONE, Cliques, Graph, find_cliques
from riskscale.neighbours.records import NEIGHBOURS, Records, gathered
from riskscale.neighbours.search import FINAL
from riskscale.runtime.tasks import run_all, run_tasks
from riskscale.scan.kernels.vectors import COSINE, DOT, EUCLIDEAN
from riskscale.text.spreadsheets import as_csv

SAMPLED_RECORDS = 100_000  # For error rates, and for the number of chance pairs.
_NEXT = 10
# A record is crowded if this many records list it, or if its last neighbour is at this share of the usual distance.
_MOST_LISTINGS = 25 * NEIGHBOURS
_LEAST_DISTANCE = 1 / 3


class Candidates(NamedTuple):
    """Pairs of rows, each pair once, of which ``first`` is the lesser."""

    first: np.ndarray
    second: np.ndarray
    score: np.ndarray
    strength: np.ndarray
    is_new: np.ndarray  # Whether either record is new or changed since the last search.
    clique: np.ndarray  # The one that both records are in, or NONE.

    def strongest(self, count: int) -> "Candidates":
        """Ties are in the order of the rows."""
        some = np.arange(len(self.strength))
        if len(some) > count:
            some = some[self.strength >= np.partition(self.strength, -count)[-count]]
        some = some[np.lexsort((self.second[some], self.first[some], -self.strength[some]))]
        return Candidates(*(values[some[:count]] for values in self))


class Sampled(NamedTuple):
    """Some records that can be compared, and their lists."""

    rows: np.ndarray
    neighbour: np.ndarray
    score: np.ndarray
    strength: np.ndarray  # NaN where either record is crowded.
    is_crowded: np.ndarray
    in_clique: np.ndarray  # For each place, whether both records are in one clique.


class Found(NamedTuple):
    comparable: int
    crowded: int
    pairs: Candidates
    reaching: np.ndarray  # How many pairs, listed or not, reach each level.
    new_reaching: np.ndarray  # The same, for the pairs that are new.
    sample: Sampled


class _Facts(NamedTuple):
    """What the ranking of a block must know of every record. The first three are of its best eleven neighbours."""

    total: np.ndarray  # Of their closeness.
    least: np.ndarray
    held: np.ndarray
    length: np.ndarray
    content: np.ndarray
    is_crowded: np.ndarray
    is_new: np.ndarray
    clique: np.ndarray
    outside: np.ndarray  # The gap from its clique to strangers.


def find_pairs(client: Client, records: Records, count: int, is_update: bool) -> Found:
    """The strongest pairs, and a sample of the lists. The file ``unusual`` is left in scratch, as a CSV file."""
    [(comparable, crowded)] = run_all(client, "Judging records", _judge_records, [(records, is_update)])
    if comparable < 2:
        raise InputError("Fewer than two records can be compared: the rest are not finite or, under cosine, zero.")
    pairs = None
    reaching = np.zeros((2, levels.COPIES + 1), int)
    samples = {}
    calls = [(records, block, count) for block in records.blocks]
    for block, (some, counts, sample) in run_tasks(client, "Ranking", _rank, calls):
        pairs = Candidates(*map(np.concatenate, zip(pairs, some, strict=True))).strongest(count) if pairs else some
        reaching += counts
        samples[block] = sample
    assert pairs
    in_order = [samples[block] for block in records.blocks]
    sample = Sampled(*map(np.concatenate, zip(*in_order, strict=True)))
    return Found(comparable, crowded, pairs, reaching[0], reaching[1], sample)


def _closeness(scores: np.ndarray, metric: int) -> np.ndarray:
    """Scores on a scale on which the gap to a perfect score is a squared distance."""
    return -(scores**2) if metric == EUCLIDEAN else scores


def squared_distances(scores: np.ndarray, lengths: np.ndarray, metric: int) -> np.ndarray:
    """``lengths`` are the products of both records' lengths. A dot product has no distance but that of its cosine."""
    if metric == EUCLIDEAN:
        return scores**2
    with np.errstate(invalid="ignore"):
        return np.maximum(1 - (scores / lengths if metric == DOT else scores), 0)


def near_to_too_many(listings: np.ndarray, copies: np.ndarray, last_gap: np.ndarray, metric: int) -> np.ndarray:
    """Which records are like blank captures, by how many list them, how many are the same, and their last neighbour."""
    is_crowded = (listings >= _MOST_LISTINGS) | (copies >= NEIGHBOURS)
    known = last_gap[~np.isnan(last_gap)]
    if metric != DOT and len(known):  # By dot product, the last neighbour is not the furthest.
        is_crowded |= last_gap <= np.median(known) + 2 * np.log(_LEAST_DISTANCE)
    return is_crowded


def _read_lists(records: Records, length: np.ndarray) -> tuple[Graph, np.ndarray]:
    """Every record's list; and the total, the least and the number of the closenesses at its head."""
    metric = records.source.metric
    neighbour = np.empty((len(records), NEIGHBOURS), np.int32)
    gap = np.empty(neighbour.shape, np.float32)
    heads = []
    for block in records.blocks:
        rows = records.rows(block)
        other, score = _best(records, block)
        score = np.where(other == NONE, np.nan, score)
        neighbour[rows] = other
        with np.errstate(divide="ignore"):
            gap[rows] = np.log(squared_distances(score, length[rows, None] * length[other], metric))
        head = _closeness(score[:, : _NEXT + 1], metric)
        heads.append([np.nansum(head, axis=1), np.fmin.reduce(head, axis=1), (~np.isnan(head)).sum(axis=1)])
    return Graph.of(neighbour, gap), np.concatenate(heads, axis=1)


def _best(records: Records, block: int) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours and the scores of a block, without the spare places, which an update may leave empty."""
    lists, _ = records.lists(FINAL, block)
    return lists.neighbour[:, :NEIGHBOURS], lists.score[:, :NEIGHBOURS]


def _judge_records(records: Records, is_update: bool) -> tuple[int, int]:
    """One task, which holds every record's list. It returns how many can be compared, and how many are crowded."""
    length = gathered(records, "length")
    content = gathered(records, "content")
    graph, (total, least, held) = _read_lists(records, length)
    cliques = find_cliques(graph)

    listings = np.zeros(len(records), int)
    for others in graph.neighbour.T:
        listings += np.bincount(others[others != NONE], minlength=len(records))
    _, same, counts = np.unique(content, return_inverse=True, return_counts=True)
    copies = counts[same] - 1
    reasons = {  # A record is given the first that holds.
        "cannot be compared": np.isnan(length),
        "near to too many": near_to_too_many(listings, copies, graph.gap[:, -1], records.source.metric),
        "one of a tight group": cliques.size
        > NEIGHBOURS,  # Too many pairs to list, and the lists do not hold them all.
    }
    _write_unusual(records, reasons, listings, copies, cliques)

    is_comparable = ~np.isnan(length)
    is_crowded = np.any(list(reasons.values()), axis=0) & is_comparable
    is_new = records.file("match").load_arrays()["old_row"] < 0 if is_update else np.zeros(len(records), bool)
    facts = _Facts(total, least, held, length, content, is_crowded, is_new, cliques.number, cliques.outside)
    records.file("facts").save_arrays(facts._asdict())
    for block in records.blocks:
        records.file("mutual", block).save_arrays({"is_mutual": graph.place_back[records.rows(block)] != NONE})
    return int(is_comparable.sum()), int(is_crowded.sum())


def _write_unusual(
    records: Records, reasons: dict[str, np.ndarray], listings: np.ndarray, copies: np.ndarray, cliques: Cliques
) -> None:
    """The most listed records come first."""
    holds = np.array(list(reasons.values()))
    rows = np.flatnonzero(holds.any(axis=0))
    rows = rows[np.argsort(-listings[rows], kind="stable")]
    in_clique = cliques.number[rows] != NONE
    group = np.full(len(rows), np.nan)
    group[in_clique] = 1 + np.unique(cliques.number[rows[in_clique]], return_inverse=True)[1]
    table = {
        "id": ids.to_numpy(records.ids(rows)),
        "reason": np.array(list(reasons))[holds[:, rows].argmax(axis=0)],
        "listed_by": listings[rows],
        "copies": copies[rows],
        "group": group,
    }
    (records.folder / "unusual").write(as_csv(table))


def _rank(records: Records, block: int, count: int) -> tuple[Candidates, np.ndarray, Sampled]:
    """A block's strongest pairs, how many of all its pairs and of its new ones reach each level, and its sample."""
    facts = _Facts(**records.file("facts").load_arrays())
    rows = records.rows(block)
    other, score = _best(records, block)
    own = np.broadcast_to(rows[:, None], other.shape)
    clique = np.where(facts.clique[own] == facts.clique[other], facts.clique[own], NONE)
    strength = _strengths(own, other, score, clique != NONE, facts, records.source.metric)

    # A pair that is in both of its records' lists is taken from that of the lesser.
    is_mutual = records.file("mutual", block).load_arrays()["is_mutual"]
    taken = ~np.isnan(strength) & ((own < other) | ~is_mutual)
    a, b = own[taken], other[taken]
    is_new = facts.is_new[a] | facts.is_new[b]
    pairs = Candidates(np.minimum(a, b), np.maximum(a, b), score[taken], strength[taken], is_new, clique[taken])
    level = levels.of_strengths(pairs.strength)
    reaching = np.array([levels.reaching(level), levels.reaching(level[is_new])])

    # By a hash of the id, so that next month's sample has the same records.
    drawn = records.file("keys", block).load_arrays()["name"] / 2**64 <= SAMPLED_RECORDS / len(records)
    drawn &= other[:, 0] != NONE
    whole = Sampled(rows, other, score, strength, facts.is_crowded[rows], clique != NONE)
    return pairs.strongest(count), reaching, Sampled(*(values[drawn] for values in whole))


def _strengths(
    own: np.ndarray, other: np.ndarray, score: np.ndarray, share_a_clique: np.ndarray, facts: _Facts, metric: int
) -> np.ndarray:
    """The strength of each of these pairs. It is NaN for an empty place, and where either record is crowded."""
    closeness = _closeness(score, metric)
    lengths = facts.length[own] * facts.length[other]
    perfect = lengths if metric == DOT else float(metric == COSINE)

    def around(rows: np.ndarray) -> np.ndarray:
        """The mean of a record's next ten neighbours, which leaves out the other record of the pair."""
        return (facts.total[rows] - np.maximum(closeness, facts.least[rows])) / (facts.held[rows] - 1)

    with np.errstate(invalid="ignore", divide="ignore"):
        usual = (around(own) + around(other)) / 2
        strength = np.nan_to_num((closeness - usual) / np.maximum(perfect - usual, 0))
        beside_strangers = 1 - squared_distances(score, lengths, metric) / np.exp(facts.outside[own])
    strength = np.where(share_a_clique, np.fmax(strength, beside_strangers), strength)
    strength = np.clip(strength, levels.WEAKEST, levels.STRONGEST)
    strength[facts.content[own] == facts.content[other]] = 1
    strength[(other == NONE) | facts.is_crowded[own] | facts.is_crowded[other]] = np.nan
    return strength
