"""``exact_distances`` is the definition of a Hamming score. ``overlap`` gives the same scores a tile at a time.

A binary code is held as a row of 64-bit words:

    the code │ the mask, if there are masks │ the number of valid bits

The bits that fill the last word of a code are zero, and so are those that its mask leaves out. A failed capture has no
valid bit.
"""

import numpy as np

from riskscale.scan.kernels import kernel
from riskscale.scan.kernels.lanes import set_bits
from riskscale.scan.kernels.strips import better
from riskscale.scan.kernels.vectors import Vectors


@kernel
def exact_distances(
    probes: Vectors, templates: Vectors, starts: np.ndarray, has_masks: bool, rows: np.ndarray, testers: np.ndarray
) -> np.ndarray:
    """As ``exact_scores``: the bits that differ or, with masks, their share of the bits that are valid in both."""
    words = (probes.values.shape[1] - 1) // (2 if has_masks else 1)
    best_scores = np.full(len(rows), np.nan)
    for pair in range(len(rows)):
        probe = rows[pair]
        tester = testers[pair]
        ours = probes.values[probe]
        for template in range(starts[tester], starts[tester + 1]):
            if np.isnan(probes.norms[probe] * templates.norms[template]):  # One of the two cannot be compared.
                continue
            theirs = templates.values[template]
            differing = 0
            if has_masks:
                our_mask = ours[words:]
                their_mask = theirs[words:]
                valid = 0
                for word in range(words):
                    valid_in_both = our_mask[word] & their_mask[word]
                    valid += set_bits(valid_in_both)
                    differing += set_bits((ours[word] ^ theirs[word]) & valid_in_both)
                score = -differing / valid  # With no valid bit in common, that is 0 / 0, or NaN.
            else:
                for word in range(words):
                    differing += set_bits(ours[word] ^ theirs[word])
                score = np.float64(-differing)
            score -= probes.offsets[probe] + templates.offsets[template]
            best_scores[pair] = better(best_scores[pair], score)
    return best_scores
