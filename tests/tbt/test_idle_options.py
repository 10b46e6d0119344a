"""An option warns exactly where changing it leaves the transform as it was."""

import logging

import numpy as np
import pytest

from riskscale import TBT
from riskscale.options.tbt import METHODS
from tests.tbt.people import people

X, LABELS = people(8, 4, 6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("option", [{"rounds": 1}, {"pca": 4}], ids=["rounds", "pca"])
def test_the_estimator_warns_if_and_only_if_an_option_changes_nothing(method, option, caplog):
    caplog.set_level(logging.WARNING)
    usual = TBT(method, dim=3).fit(X, LABELS).components_
    assert not caplog.messages
    changed = TBT(method, dim=3, **option).fit(X, LABELS).components_
    [name] = option
    assert np.array_equal(changed, usual) == any(text.startswith(f"{name} has no effect") for text in caplog.messages)


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        ("train --method pca-lda --rounds 2", "--rounds"),
        ("train --method tbt --rounds 2", None),
        ("train --method eigenfaces --pca 5 --dim 3", "--pca"),
        ("train --method eigenfaces --pca 5", None),
        ("evaluate --methods pca-lda --rounds 2", "--rounds"),
        ("evaluate --methods eigenfaces --configurations P5L3", "--configurations"),
        ("evaluate --methods eigenfaces,tbt --rounds 2 --configurations P5L3", None),
    ],
)
def test_the_commands_name_an_idle_flag(arguments, idle, run):
    np.savez("input.npz", features=X, subject=LABELS)
    protocol = ["--train-per-subject", 3, "--splits", 1] if arguments.startswith("evaluate") else []
    status, _, err = run("tbt", *arguments.split(), "input.npz", "--out", "out", *protocol)
    assert status == 0
    assert err.count("has no effect") == (idle is not None)
    assert idle is None or f"{idle} has no effect" in err
