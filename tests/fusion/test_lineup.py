"""Every input's probes and subjects are put in the order of the first."""

import numpy as np
import pytest

from riskscale import InputError
from riskscale.fusion.lineup import lined_up
from riskscale.inputs.dataset import open_dataset
from riskscale.scan.index import build_index
from tests.oracles import scores_dataset


def index(probes, gallery="abc", probe_ids=None):
    more = {} if probe_ids is None else {"probe_id": ("probe", list(probe_ids))}
    data = scores_dataset(np.zeros((len(probes), len(gallery))), list(probes), list(gallery), **more)
    return build_index(open_dataset(data))


def lined(*indexes):
    return lined_up(list(indexes), ["face", "finger", "iris"][: len(indexes)])


def test_probes_go_by_subject_and_subjects_bring_all_their_templates():
    first, second, third = lined(index("abx"), index("xab", "cbab"), index("bxa", "bca"))
    assert [own.probes.rows.tolist() for own in (first, second, third)] == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
    assert (second.testers.rows.tolist(), second.testers.starts.tolist()) == ([2, 1, 3, 0], [0, 1, 3, 4])
    assert third.probes.mate.tolist() == [0, 1, -1] and third.probe_id is None


def test_probes_go_by_id_only_if_every_input_has_them():
    assert lined(index("aab", probe_ids="123"), index("baa", probe_ids="321"))[1].probes.rows.tolist() == [2, 1, 0]
    found = lined(index("aab"), index("aab", probe_ids="213"), index("aab", probe_ids="789"))
    assert [own.probes.rows.tolist() for own in found] == [[0, 1, 2]] * 3
    assert found[0].probe_id.to_pylist() == ["2", "1", "3"]


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        (("a", "abc"), ("a", "ab"), "subjects do not line up: 1 of face are not in finger, such as 'c'. Give"),
        (("ab",), ("abcdef",), "probes do not line up: 4 of finger are not in face, such as 'c', 'd', 'e'. Give"),
        (("ab",), ("ac",), "1 of face are not in finger, such as 'b'; 1 of finger are not in face, such as 'c'"),
        (("abc",), ("abbccc",), "such as 'b', 'c', have several probes"),
        (("aab",), ("aba",), "such as 'a', have several probes"),
        (("ab", "abc", "12"), ("ab", "abc", "11"), "Two probes of finger have the same id"),
        (("abc", "abc", "123"), ("aca", "abc", "321"), "2 probes, such as '2', '3', have one subject in face and anot"),
    ],
)
def test_inputs_that_do_not_line_up_are_refused(first, second, error):
    with pytest.raises(InputError, match=error):
        lined(index(*first), index(*second))
