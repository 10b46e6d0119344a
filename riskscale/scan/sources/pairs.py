"""List the mated pairs a batch at a time. One subject can have far more of them than there are samples."""

from collections.abc import Iterator

import numpy as np

from riskscale.scan.index import Probes, Testers

BATCH_PAIRS = 1 << 20  # Scoring a pair takes about a hundred bytes.


def mated_pairs(probes: Probes, mates: Testers, first: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The position of the probe and of the template, for each pair of one subject that may meet.

    ``first`` is the number of the first of ``mates``. The pairs are in the order of the templates, so that a batch lies
    in few chunks of a matrix.
    """
    probes_by_mate = np.argsort(probes.mate, kind="stable")
    probe_starts = np.searchsorted(probes.mate[probes_by_mate], first + np.arange(len(mates) + 1))
    probes_of_tester = np.diff(probe_starts)
    tester_of_template = mates.tester_of_template()

    # Number the pairs without listing them: each template in turn, with every probe of its subject.
    pair_starts = np.append(0, np.cumsum(probes_of_tester[tester_of_template]))
    pair_count = pair_starts[-1]
    for start in range(0, pair_count, BATCH_PAIRS):
        pair = np.arange(start, min(start + BATCH_PAIRS, pair_count))
        template = np.searchsorted(pair_starts, pair, side="right") - 1
        # A template's n-th pair is with the n-th probe of its subject.
        probe = probes_by_mate[probe_starts[tester_of_template[template]] + (pair - pair_starts[template])]
        # With --ignore-same there are two columns, the sample and the occasion, and both must differ.
        differs = probes.sample[probe] != mates.sample[template]
        may_meet = differs.reshape(len(pair), -1).all(axis=1)
        yield probe[may_meet], template[may_meet]
