"""The example files of other toolkits give the values that those toolkits give."""

import pytest

from riskscale import InputError
from tests.importing.samples import cmc


@pytest.mark.parametrize("name", ["scores-cmc-4col.txt", "scores-cmc-5col.txt", "scores.mtx"])
def test_the_cmc_of_bob(public_data, audit, name):
    assert cmc(audit(public_data / "peers/bob" / name))[:5] == pytest.approx([0.76, 0.89, 0.96, 0.98, 1])


@pytest.mark.parametrize(("name", "identified", "alarms"), [("", 7, 0), ("-one-error", 6, 0), ("-two-errors", 6, 1)])
def test_the_open_set_of_bob(public_data, audit, name, identified, alarms):
    source = public_data / f"peers/bob/scores-cmc-4col-open-set{name}.txt"
    result = audit(source, thresholds=[0.5], sizes=[3], ranks=[1])
    assert (result.counts.mated_probes, result.counts.non_mated_probes) == (7, 2)
    assert (result.open_set[0].fnir, result.open_set[0].fpir_non_mated) == pytest.approx(
        (1 - identified / 7, alarms / 2)
    )


@pytest.mark.parametrize("name", ["dev-4col.txt", "dev-5col.txt"])
def test_a_verification_list_is_refused(public_data, load, name):
    with pytest.raises(InputError, match=r"two scores.*line \d+.*line \d+.*verification list"):
        load(public_data / "peers/bob" / name)


def test_the_cmc_of_pyeer(public_data, load, audit):
    folder = public_data / "peers/pyeer"
    load(folder / "exp1_scores.txt", mates=folder / "exp1_tp.txt", higher_is_better=True)
    assert [85 * point.worst for point in audit().measured.cmc[:6]] == pytest.approx([21, 27, 28, 28, 29, 30])
