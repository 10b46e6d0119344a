"""Find the sets of records that are all far nearer to one another than to anyone else, as one person's are.

Someone who is enrolled many times fills their own lists, so none of their pairs stands out from the next neighbours.
The set does stand out. Records that are among one another's best few are joined, for several values of "few", and a
joined set is a *clique* if its members are much nearer to one another than to the strangers that they list.

A *gap* here is the log of a squared distance, so that a difference of gaps does not depend on the matcher's scale.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SMALLEST = 3  # Two records are an ordinary pair.
LARGEST = 64  # A larger set is taken for a kind of people, and not for one person.
NONE = -1  # The clique of a record that is in none, and the place of a record in a list that lacks it.
_MARGIN = 3  # In spacings. Real galleries have loose families of look-alikes, which chance alone would not give.
_UNCAPPED = 0.9
_ROUNDING = 1e-5  # Gaps, which are in float32, are the same if they differ by less.
_ROWS_AT_ONCE = 16_384  # Keeps the temporary arrays to a few megabytes.


class Graph(NamedTuple):
    """Every record's list. Each array is (record, place)."""

    neighbour: np.ndarray  # NONE where the place is empty.
    gap: np.ndarray  # NaN where the place is empty.
    place_back: np.ndarray  # Where the record is in that neighbour's list, or NONE.

    @classmethod
    def of(cls, neighbour: np.ndarray, gap: np.ndarray) -> "Graph":
        place_back = np.empty(neighbour.shape, np.int8)
        for rows in _in_parts(np.arange(len(neighbour))):
            is_here = neighbour[neighbour[rows]] == rows[:, None, None]
            is_listed = is_here.any(axis=2) & (neighbour[rows] != NONE)
            place_back[rows] = np.where(is_listed, is_here.argmax(axis=2), NONE)
        return cls(neighbour, gap, place_back)


class Cliques(NamedTuple):
    """A value for each record."""

    number: np.ndarray  # From 0, or NONE.
    size: np.ndarray  # Of its clique, or 0.
    outside: np.ndarray  # The usual gap from its clique to the nearest strangers, or NaN.


def find_cliques(graph: Graph) -> Cliques:
    count, places = graph.neighbour.shape
    comparable = int(np.count_nonzero(graph.neighbour[:, 0] != NONE))
    largest = min(LARGEST, comparable // 2)  # A set can stand out only from a greater number.
    spacing = usual_spacing(graph.gap)
    inside = np.full(count, np.nan)
    outside = np.full(count, np.nan)
    for depth in range(SMALLEST - 1, places + 1):
        number = mutual_sets(graph, depth)
        size = _sizes(number)
        rows = np.flatnonzero((size >= SMALLEST) & (size <= largest))
        if not len(rows):
            continue
        near, far = inside_and_outside(graph, number, rows)
        stands_out = far > near + spacing * least_spacings(size[rows], comparable)
        inside[rows[stands_out]] = near[stands_out]
        outside[rows[stands_out]] = far[stands_out]
    return settle(graph, inside, outside, largest)


def usual_spacing(gap: np.ndarray) -> float:
    """By how much the gap grows as the number of neighbours grows e-fold, which is 2 over the local dimension.

    It is NaN if no list is full.
    """
    some = np.sort(gap[:: 1 + len(gap) // _ROWS_AT_ONCE])
    some = some[np.isfinite(some).all(axis=1)]
    if not len(some):
        return np.nan
    steps = np.diff(some)
    spacings = np.arange(1, some.shape[1]) * steps
    # Duplicates widen some spacings, at some places. Capping an exponential law at a quantile leaves that share of its
    # mean.
    capped = np.minimum(spacings, np.quantile(spacings, _UNCAPPED, axis=0))
    spacing = np.quantile(capped.mean(axis=0) / _UNCAPPED, 0.25)
    # Scores with many ties, as of binary codes, show no spacing that is finer than one of their steps.
    finest = np.median(steps.min(axis=1, where=steps > _ROUNDING, initial=np.inf))
    return float(max(spacing, finest))


def least_spacings(size: np.ndarray, records: int) -> np.ndarray:
    """How much further off than its members a clique's strangers must be.

    The chance that ``size - 1`` neighbours are each x spacings nearer than is usual falls as ``exp(-x (size - 1))``,
    and every record has that chance.
    """
    return _MARGIN + np.log(records) / (size - 1)


def mutual_sets(graph: Graph, depth: int) -> np.ndarray:
    """Number the sets that are joined by pairs of records that each have the other among their best ``depth``."""
    place_back = graph.place_back[:, :depth]
    return _joined(graph.neighbour[:, :depth], (place_back != NONE) & (place_back < depth))


def with_followers(graph: Graph, number: np.ndarray) -> np.ndarray:
    """Give a record that is in no set the number of its best two neighbours, if they have the same.

    It may be a poor capture, which lists its person's records and is listed late. So it is not counted as a stranger.
    """
    first, second = graph.neighbour[:, :2].T
    follows = (_sizes(number) < SMALLEST) & (second != NONE) & (number[first] == number[second])
    return np.where(follows, number[first], number)


def inside_and_outside(graph: Graph, number: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these rows, the usual gap between the members of its set, and that from them to strangers."""
    followed = with_followers(graph, number)
    to_members = []
    to_strangers = []
    for part in _in_parts(rows):
        is_member = number[graph.neighbour[part]] == number[part, None]
        is_stranger = followed[graph.neighbour[part]] != number[part, None]
        to_members.append(_median_where(is_member, graph.gap[part]))
        to_strangers.append(_median_where(is_stranger, graph.gap[part]))
    inside = np.concatenate(to_members)
    outside = np.concatenate(to_strangers)

    # Where a list shows no stranger, they are taken to be as far as other records' last neighbours.
    shows_none = np.isnan(outside)
    last = np.delete(graph.gap[:, -1], rows[shows_none])
    last = last[np.isfinite(last)]
    if len(last):
        outside[shows_none] = np.median(last)
    return _median_by(number[rows], inside), _median_by(number[rows], outside)


def settle(graph: Graph, inside: np.ndarray, outside: np.ndarray, largest: int) -> Cliques:
    """Settle who belongs, given the gaps of the sets that stand out, which are NaN for all other records.

    Such a set may hold a stranger, or two people, and may lack a poor capture. So it is cut at every gap that is more
    than half way from inside to outside. A record then belongs to the first of these *cores* that it lists, if it is
    as near as that to most of the members that it lists.
    """
    count = len(inside)
    reach = (inside + outside) / 2
    is_link = np.zeros(graph.neighbour.shape, bool)
    for rows in _in_parts(np.flatnonzero(~np.isnan(reach))):
        is_near = graph.gap[rows] <= np.minimum(reach[rows, None], reach[graph.neighbour[rows]])
        is_link[rows] = is_near & (graph.place_back[rows] != NONE)
    core = _joined(graph.neighbour, is_link)
    lists_a_core = (_sizes(core) >= SMALLEST)[graph.neighbour] & (graph.neighbour != NONE)

    host = np.full(count, NONE)  # For each record that belongs, a member of its core.
    for rows in _in_parts(np.flatnonzero(lists_a_core.any(axis=1))):
        first = graph.neighbour[rows, lists_a_core[rows].argmax(axis=1)]
        is_member = lists_a_core[rows] & (core[graph.neighbour[rows]] == core[first, None])
        is_near = _median_where(is_member, graph.gap[rows]) <= reach[first]
        host[rows] = np.where(is_near & (is_member.sum(axis=1) >= SMALLEST - 1), first, NONE)

    members = np.flatnonzero(host != NONE)
    size = _sizes(core[host[members]])
    members = members[(size >= SMALLEST) & (size <= largest)]
    number = np.unique(core[host[members]], return_inverse=True)[1]
    cliques = Cliques(np.full(count, NONE), np.zeros(count, int), np.full(count, np.nan))
    cliques.number[members] = number
    cliques.size[members] = _sizes(number)
    cliques.outside[members] = _median_by(number, outside[host[members]])
    return cliques


def _in_parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield rows[start : start + _ROWS_AT_ONCE]


def _joined(neighbour: np.ndarray, is_link: np.ndarray) -> np.ndarray:
    """For each record, the number of the set into which these of its pairs join it. Each link must be mutual."""
    count = len(neighbour)
    rows = np.broadcast_to(np.arange(count, dtype=neighbour.dtype)[:, None], neighbour.shape)
    once = is_link & (rows < neighbour)
    links = coo_array((once[once], (rows[once], neighbour[once])), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _sizes(number: np.ndarray) -> np.ndarray:
    """For each number, how many there are of it."""
    return np.bincount(number)[number]


def _median_where(is_chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The median of each row's chosen values, or NaN. Of two it is the higher, so one near pair makes no clique."""
    chosen = np.sort(np.where(is_chosen, values, np.nan))
    middle = np.count_nonzero(~np.isnan(chosen), axis=1) // 2
    return chosen[np.arange(len(chosen)), middle]


def _median_by(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the median of those with its label: the lower, if there are two. NaN counts as the highest."""
    _, label, counts = np.unique(labels, return_inverse=True, return_counts=True)
    starts = np.cumsum(counts) - counts
    in_order = values[np.lexsort((values, labels))]
    return in_order[starts + (counts - 1) // 2][label]
