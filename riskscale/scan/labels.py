"""Look for two signs that the labels do not say who is who: a label that is nobody, and one id spelt in two ways."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskscale.errors import Notice
from riskscale.inputs import ids
from riskscale.runtime.pieces import Piece, column, gather, keep, load, scatter
from riskscale.scan.gallery import LARGEST
from riskscale.scan.index import Index, Probes, Testers
from riskscale.scan.sources import TileSource
from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
_MOST_LABELS, _LEAST_SAMPLES, _FAR_MORE, _PAIRS = LARGEST - 1, 8, 3, 128
_NOBODY = re.compile(
    r"-\d+|0+|unknown|unlabell?ed|none|null|nan|n/?a|junk|other|distractors?|background|", re.IGNORECASE
)


def similar_ids(index: Index) -> Iterator[Notice]:
    """Ids such as "Zoë" and "zoë", or "ë" as one character and as two, count as different people."""
    site, searching = index.gallery.site, pa.table({"subject": index.probe_subject})
    pieces = [*index.gallery.pieces, keep(searching, site.file("probe-subjects"))]
    if not any(site.run(_has_other_forms, [(piece,) for piece in pieces])):
        return
    calls = [(piece, len(index.gallery.pieces), site.file(f"by-form/{n}")) for n, piece in enumerate(pieces)]
    found = site.run(_spellings, [(piece,) for piece in gather(site.run(_by_plain_form, calls)).values()])
    if count := sum(each for each, _ in found):
        message = (
            f"{count:,} subject ids are spelt in more than one way, by letter case or Unicode form, and each "
            "spelling counts as another person. If they are one person, spell the id in one way."
        )
        log.warning("For example, %s.", " and ".join(map(ascii, max(found)[1])))
        yield Notice("similar-ids", message)


def near_mates(index: Index) -> Iterator[Notice]:
    """A probe of the subject 7 is a stranger to "007" or "7.0", as when only one file kept its ids as text."""
    is_stranger = index.probes.mate < 0
    if is_stranger.any() and not is_stranger.all():  # Owner-Tester scores have no mates among the columns.
        strangers = index.probe_subject.filter(is_stranger)
        wanted = index.gallery.shared(pc.unique(_unpadded(strangers)))
        enrolled = pa.concat_arrays(index.gallery.each(_enrolled_as, wanted))
        position = pc.index_in(_unpadded(strangers), _unpadded(enrolled))
        if count := len(position) - position.null_count:
            example = strangers.filter(position.is_valid())[0], enrolled.take(position.drop_null())[0]
            log.warning("For example, %s.", " and ".join(ascii(name.as_py()) for name in example))
            yield Notice(
                "similar-ids",
                f"{count:,} probes count as non-mated, though their subject's id is an enrolled one but for leading "
                "zeros, spaces or a closing '.0'. If they are one person, write the id in one way.",
            )


def _unpadded(subject: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(subject), r"^0*(\d+)(?:\.0*)?$", r"\1")


def _enrolled_as(piece: Piece, wanted: Piece) -> pa.Array:
    """The enrolled ids that are among the wanted ones, once their padding is removed."""
    subject = column(load(piece), "subject")
    return pc.unique(subject.filter(pc.is_in(_unpadded(subject), column(load(wanted), "values"))))


def _plain_forms(piece: Piece) -> tuple[pa.Array, pa.Array]:
    """The subject ids, and the same in lower case and one Unicode form."""
    subject = column(load(piece), "subject")
    if pc.all(pc.string_is_ascii(subject)).as_py():
        return subject, pc.ascii_lower(subject)
    return subject, pa.array([normalize("NFKC", name).casefold() for name in subject.to_pylist()], subject.type)


def _has_other_forms(piece: Piece) -> bool:
    return not pa.Array.equals(*_plain_forms(piece))


def _by_plain_form(piece: Piece, count: int, folder: Location | None) -> dict[int, Piece]:
    subject, plain = _plain_forms(piece)
    return scatter(pa.table({"subject": subject, "plain": plain}), ids.hashes(plain, 0) % count, folder)


def _spellings(piece: Piece) -> tuple[int, list[str]]:
    """How many ids have several spellings, and two spellings of one of them."""
    table = load(piece)
    numbered, subject = ids.number(column(table, "subject"))
    plain = ids.number(column(table, "plain"))[0][np.unique(numbered, return_index=True)[1]]
    several = np.flatnonzero(np.bincount(plain) > 1)
    return len(several), subject.filter(np.isin(plain, several[:1]))[:2].to_pylist()


def crowded_labels(index: Index) -> dict[str, int]:
    """The labels, if any, that have far more samples than the rest, each with its number of samples."""
    counts = Counter(index.probe_subject.to_pylist())
    templates = np.diff(index.testers.starts)
    having = np.union1d(
        np.argsort(-templates, kind="stable")[: _MOST_LABELS + 1], index.probes.mate[index.probes.mate >= 0]
    )
    counts.update(dict(zip(index.tester_id.take(having).to_pylist(), templates[having].tolist(), strict=True)))
    top = counts.most_common(_MOST_LABELS + 1)
    for crowded in range(len(top) - 1, 0, -1):
        if top[crowded - 1][1] >= max(_LEAST_SAMPLES, _FAR_MORE * top[crowded][1]):
            return dict(top[:crowded])
    return {}


def pairs_within(index: Index, label: str, is_features: bool) -> tuple[Probes, Testers]:
    """Random pairs of a label's samples, as probes that each have one mate. In scores there may be none."""
    probes = index.probes.take(np.flatnonzero(pc.equal(index.probe_subject, label)))
    own = index.testers.take(np.flatnonzero(pc.equal(index.tester_id, label)))
    left, right = np.array([probes.rows, probes.sample]), np.array([own.rows, own.sample])
    if is_features:  # Any two samples can be compared, so long as they are not the same row.
        left = right = np.tile(np.concatenate([probes.rows, own.rows]), (2, 1))
    count, rng = _PAIRS if left.size and right.size else 0, np.random.default_rng(0)
    left, right = (side[:, rng.integers(max(1, side.shape[1]), size=count)] for side in (left, right))
    return Probes(left[0], left[1], np.arange(count)), Testers(right[0], np.arange(count + 1), right[1])


def median_score(source: TileSource, probes: Probes, mates: Testers) -> float:
    return _median(source.mated(probes, source.load(probes), mates)[0]) if len(probes) else math.nan


def junk_labels(
    index: Index, within: Mapping[str, float], mated: np.ndarray, non_matches: np.ndarray
) -> Iterator[Notice]:
    """``within`` has the median score among each crowded label's samples, or NaN if that cannot be known.

    The samples are not alike if it is nearer to a typical non-match than to a typical mated score of other subjects.
    """
    others = ~np.asarray(pc.is_in(index.probe_subject, pa.array(list(within), pa.large_string())))
    halfway = (_median(mated[others]) + _median(non_matches)) / 2
    for label, samples in crowded_labels(index).items():
        if within[label] < halfway or (math.isnan(within[label] + halfway) and _NOBODY.fullmatch(label)):
            # A label that is not a mark for nobody may be a real id, and the report may have to leave ids out.
            name = f"The label {label!r}" if _NOBODY.fullmatch(label) else "One label"
            log.warning("The label %r does not look like one person.", label)
            yield Notice(
                "junk-label",
                f"{name} has {samples:,} samples, far more than the others, and they do not look like one person. "
                "If it marks bad or unknown samples, pass it to --leave-out, or to --as-distractors to enrol each "
                "sample as a stranger.",
            )


def _median(scores: np.ndarray) -> float:
    return float(np.median(scores[np.isfinite(scores)])) if np.isfinite(scores).any() else math.nan
