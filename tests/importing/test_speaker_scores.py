"""Four columns with no header: wespeaker's and its relatives', and bob's."""

import numpy as np
import pytest

from riskscale import InputError
from tests.importing import samples as s

WORDS = np.where(s.MATED.ravel(), "target", "nontarget")
PAIRS = s.pairs().assign(word=WORDS, bit=s.MATED.ravel().astype(int))


@pytest.mark.parametrize("format", [None, "kaldi"])
@pytest.mark.parametrize("last", ["score word", "word score", "score bit"])
def test_scores_with_their_trials(load, format, last):
    store = load(s.spaced("eval.score", PAIRS, f"gallery probe {last}"), format=format)
    assert "Format kaldi: 22 probes, 20 with a mate; 10 enrolled" in store["printed"]
    assert store["higher_is_better"] is True and s.cmc_in(store) == pytest.approx(s.CMC)


def test_trials_that_are_given_too_say_which_pairs_count(load):
    trials = s.spaced("trials", PAIRS[PAIRS.probe != "p21"], "gallery probe word")
    store = load(s.spaced("eval.score", PAIRS, "gallery probe score word"), mates=trials)
    assert "10 scores are of pairs that are not among the trials" in store["printed"]


def test_bob_is_kept_apart(load):
    assert "Format bob" in load(s.spaced("a", PAIRS, "gallery_subject probe_subject probe score"))["printed"]
    with pytest.raises(InputError, match="kaldi or bob"):
        load(s.spaced("a", PAIRS, "gallery probe bit score"))
    assert s.cmc_in(load("a", format="kaldi")) == pytest.approx(s.CMC)


def test_a_misspelt_label_is_named(load):
    pairs = PAIRS.copy()
    pairs.loc[6, "word"] = "taget"
    with pytest.raises(InputError, match="line 7: column 4 is neither true nor false"):
        load(s.spaced("eval.score", pairs, "gallery probe score word"))
