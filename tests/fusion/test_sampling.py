"""The sample is bounded and goes by ids, and the weights of a fold never see it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from riskscale import fuse
from riskscale.direction import Direction
from riskscale.fusion import sampling
from riskscale.fusion.blocks import Block
from riskscale.fusion.mapping import Matcher, logistic_weights
from riskscale.fusion.sampling import Sample, chosen, folds, no_better_than_chance, sampled
from riskscale.inputs.dataset import open_dataset
from riskscale.scan.index import build_index
from riskscale.scan.sources.stored import StoredScores
from riskscale.storage.location import Location
from tests.fusion.cases import IDS, dataset, matrix, message, non_matches, opened
from tests.oracles import scores_dataset

BLANK = Matcher("face", None, True)


@pytest.mark.parametrize("has_ids", [False, True])
def test_the_sample_is_bounded_holds_its_mates_and_ignores_the_order(has_ids):
    subjects = np.arange(5000)
    probes = np.arange(3000) % 500 - 100 if has_ids else np.arange(3000) - 100
    more = {"probe_id": ("probe", np.arange(3000))} if has_ids else {}
    data = scores_dataset(np.broadcast_to(0.0, (3000, 5000)), probes, subjects, **more)
    found = []
    for step in (1, -1):
        turned = data.isel(probe=slice(None, None, step), gallery=slice(None, None, step))
        rows, columns = chosen(build_index(open_dataset(turned, read_large=False)))
        found.append((set(np.arange(3000)[::step][rows]), set(subjects[::step][columns])))
        assert len(rows) == 2048 and (np.diff(rows) > 0).all() and (np.diff(columns, prepend=-1) > 0).all()
    rows, columns = found[0]
    owners = {owner for owner in probes[list(rows)] if owner >= 0}
    assert found[1] == found[0] and owners <= columns
    assert 2048 < len(columns) < 2048 + len(owners)


def test_there_are_five_even_folds():
    counts = Counter(folds(pa.array(map(str, range(5000)), pa.large_string())).tolist())
    assert sorted(counts) == [0, 1, 2, 3, 4] and all(900 < count < 1100 for count in counts.values())


def test_a_sample_keeps_the_mated_scores_and_evenly_spaced_non_matches(tmp_path, monkeypatch):
    scores = matrix(0, size=10)
    data = open_dataset(dataset(scores))
    index = build_index(data)
    source = StoredScores(
        (data.variables["scores"].share(Location.of(tmp_path / "scores")),), Direction(higher_is_better=True)
    )
    block = Block(source, index.probes, index.testers)
    ordered = np.sort(non_matches(scores))
    assert sampled(block, BLANK, "z").non_matches.tolist() == ordered.tolist()
    monkeypatch.setattr(sampling, "_KEPT_SCORES", 20)
    sample = sampled(block, BLANK, "tail")
    assert sample.non_matches.tolist() == np.median(ordered.reshape(-1, 5), axis=1).tolist()
    assert sample.mated.tolist() == scores.diagonal().tolist()
    assert sample.values is None and sample.matcher.fitted_without_codes
    assert not BLANK.fitted_without_codes


@pytest.mark.parametrize(
    ("above", "tied", "others", "warns"),
    [(11, 9, 3, False), (10, 10, 3, True), (54, 46, 3, True), (0, 19, 3, False), (0, 20, 0, False), (20, 0, 3, False)],
)
def test_a_matcher_is_no_better_than_chance_if_few_mates_beat_the_median(above, tied, others, warns):
    mated = np.repeat([2, 1, np.nan], [above, tied, 30])
    sample = Sample(BLANK, mated, np.array([0, 1, 9])[:others], None)
    assert bool(list(no_better_than_chance(sample))) == warns


def test_logistic_weights_mute_noise_and_never_see_their_own_owners(tmp_path):
    matrices = [matrix(0), matrix(1), matrix(2, 0)]
    fusion = fuse(list(map(dataset, matrices)), tmp_path / "f", method="logistic")
    assert fusion.matchers[2].weight < 0.2
    assert "input 3 looks no better than chance" in message(fusion, "no-better-than-chance")

    values = np.stack([m.mapped(scores) for m, scores in zip(fusion.matchers, matrices, strict=True)], axis=-1)

    def weights_from(people):
        pairs = values[people][:, people]
        is_mate = np.eye(len(pairs), dtype=bool)
        return logistic_weights(pairs[is_mate], pairs[~is_mate])

    np.testing.assert_allclose([m.weight for m in fusion.matchers], weights_from(np.arange(150)), atol=1e-3)
    fold = folds(pa.array(IDS, pa.large_string()))
    fused = opened(tmp_path / "f").scores.values
    for own in range(5):
        np.testing.assert_allclose(fused[fold == own], values[fold == own] @ weights_from(fold != own), rtol=2e-3)
