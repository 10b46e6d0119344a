import json

import numpy as np
import pytest
from PIL import Image

from riskscale import InputError, compare, history, plots, run_audit
from riskscale.cli import main
from tests.oracles import scores_dataset

OWNERS = 1000
RNG = np.random.default_rng(0)
OTHERS, MATED = RNG.normal(size=(OWNERS, 2 * OWNERS)), RNG.normal(4.4, 1, OWNERS)
UNEVEN = np.where(np.arange(OWNERS) % 10, 9, RNG.normal(size=OWNERS))


def scores(mated, size=OWNERS):
    matrix = OTHERS[:, :size].copy()
    np.fill_diagonal(matrix, mated)
    return matrix


def hits(matrix):
    return matrix.argmax(axis=1) == np.arange(OWNERS)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """Three months of one system, and two other audits."""
    root = tmp_path_factory.mktemp("kept")
    for name, matrix, first_id, sign in [
        ("months/01", scores(MATED), 0, 1),
        ("months/02", scores(MATED, 2 * OWNERS), 0, -1),
        ("months/03", scores(MATED - 0.12), 0, 1),
        ("renamed", scores(MATED - 0.12), 5000, 1),
        ("uneven", scores(UNEVEN), 0, 1),
    ]:
        ids = first_id + np.arange(matrix.shape[1])
        order = RNG.permutation(OWNERS)
        data = scores_dataset(sign * matrix[order], ids[order], ids, sign > 0)
        run_audit(data, root / name, sizes=[OWNERS], ranks=[1], target_rates=[])
    return root


def test_growth_is_not_decay(kept):
    found = compare(kept / "months/01", kept / "months/02")
    [change] = found.differences
    assert hits(scores(MATED)).mean() - hits(scores(MATED, 2 * OWNERS)).mean() > 0.03
    assert (found.old_size, found.new_size, found.shared_owners) == (OWNERS, 2 * OWNERS, OWNERS)
    assert (change.size, change.measured, change.verdict) == (OWNERS, True, "no significant change")
    assert change.low < 0 < change.high


def test_a_drop_is_flagged_only_because_owners_are_paired(kept):
    paired, apart = (compare(kept / "months/01", kept / new) for new in ("months/03", "renamed"))
    [narrow], [wide] = paired.differences, apart.differences
    before, after = hits(scores(MATED)), hits(scores(MATED - 0.12))
    lost = after.astype(float) - before
    assert (paired.shared_owners, apart.shared_owners) == (OWNERS, 0)
    assert (narrow.verdict, wide.verdict) == ("worse", "no significant change")
    assert (narrow.old, narrow.difference, wide.difference) == pytest.approx((before.mean(), lost.mean(), lost.mean()))
    assert narrow.high - narrow.difference == pytest.approx(1.96 * np.sqrt(lost.var() / OWNERS), rel=0.05)
    assert wide.high - wide.difference == pytest.approx(1.96 * np.sqrt((before.var() + after.var()) / OWNERS), rel=0.05)
    assert paired.crossings == ()


def test_an_audit_does_not_differ_from_itself_at_any_size(kept):
    found = compare(kept / "uneven", kept / "uneven", sizes=[2, 1e6], ranks=[1, 5])
    assert [(d.size, d.rank, d.measured) for d in found.differences] == [
        (2, 1, True),
        (2, 5, True),
        (10**6, 1, False),
        (10**6, 5, False),
    ]
    assert {(d.difference, d.verdict) for d in found.differences} == {(0, "no significant change")}


def test_curves_cross_where_the_verdict_turns(kept, capfd, tmp_path):
    """The uneven matcher is hopeless for a tenth of the owners and perfect for the rest."""
    arguments = ["compare", str(kept / "months/01"), str(kept / "uneven"), "--sizes", "10,1e5"]
    assert main([*arguments, "--json", "--figure", str(tmp_path / "curves.png")]) == 0
    found = json.loads(capfd.readouterr().out)
    assert [(d["verdict"], d["measured"]) for d in found["differences"]] == [("worse", True), ("better", False)]
    [crossing] = found["crossings"]
    assert (crossing["better_beyond"], crossing["measured"]) == ("new", True)
    assert Image.open(tmp_path / "curves.png").format == "PNG"

    there = compare(kept / "months/01", kept / "uneven", sizes=[crossing["size"]])
    assert there.differences[0].difference == pytest.approx(0, abs=2e-4)
    assert f"They cross at {crossing['size']:,}" in plots.comparison(there).get_legend_handles_labels()[1]

    assert main(arguments) == 0
    assert f"cross near {crossing['size']:,}: beyond it, the new one is better" in capfd.readouterr().out
    assert main([*arguments, "--figure", str(tmp_path / "curves.png")]) == 2
    assert "exists" in capfd.readouterr().err


def test_history_holds_the_size_still(kept, capfd):
    (kept / "months/unfinished").mkdir()
    found = history(kept / "months")
    assert found.size == OWNERS
    assert [(a.name, a.gallery_size, a.change and a.change.verdict) for a in found.audits] == [
        ("01", OWNERS, None),
        ("02", 2 * OWNERS, "no significant change"),
        ("03", OWNERS, "worse"),
    ]
    assert found.audits[2].rate == pytest.approx(hits(scores(MATED - 0.12)).mean())
    picture = kept / "months/history.png"
    assert not picture.exists()
    assert "Worse rank 1, FNIR or FPIR" in plots.history(found).get_legend_handles_labels()[1]

    assert main(["history", str(kept / "months"), "--size", "100"]) == 0
    header, *rows = capfd.readouterr().out.split("\n\n")[1].splitlines()
    assert "rank 1 at 100 " in header
    assert rows[2].split()[0] == "03"
    assert main(["history", str(kept / "months"), "--json"]) == 0
    assert capfd.readouterr().out == found.to_json()
    Image.open(picture).save(picture)  # It is now the user's own.
    assert main(["history", str(kept / "months")]) == 2
    assert "riskscale did not draw it" in capfd.readouterr().err


def test_a_folder_without_an_audit_is_refused(kept):
    with pytest.raises(InputError, match="no finished audit"):
        compare(kept / "months", kept / "uneven")
    with pytest.raises(InputError, match="folder above the audits"):
        history(kept / "uneven")
