"""Each option of ``fuse`` has its effect, or says that it had none."""

import numpy as np
import pytest

from riskscale import InputError, fuse
from tests.fusion.cases import IDS, dataset, matrix, message, opened, z_sum
from tests.oracles import features_dataset

SCORES = matrix(0, size=30)
STATED = dataset(SCORES)
UNSTATED = STATED.drop_attrs()
FEATURES = features_dataset(np.tile(np.random.default_rng(0).normal(size=(30, 8)), (2, 1)), np.tile(IDS[:30], 2))


def settled(fusion):
    return [(matcher.metric, matcher.higher_is_better) for matcher in fusion.matchers]


def test_a_direction_serves_only_the_inputs_that_state_none(tmp_path):
    fusion = fuse([STATED, dataset(-SCORES).drop_attrs(), FEATURES], tmp_path / "f", higher_is_better=False)
    assert settled(fusion) == [(None, True), (None, False), ("cosine", True)] and not fusion.warnings


@pytest.mark.parametrize(("direction", "flag"), [(True, "--higher-is-better"), (False, "--lower-is-better")])
def test_a_direction_that_no_input_needs_is_told(tmp_path, caplog, direction, flag):
    STATED.to_zarr(tmp_path / "a.zarr", consolidated=False)
    caplog.set_level("WARNING", "riskscale")
    fusion = fuse([tmp_path / "a.zarr", STATED, FEATURES], tmp_path / "f", higher_is_better=direction)
    assert message(fusion, "no-effect").startswith(f"{flag} had no effect")
    assert f"{flag} had no effect" in caplog.text


def test_an_imported_file_takes_its_direction_from_the_flag_and_then_from_the_mapping(tmp_path):
    """A column named 'score' is otherwise taken for similarities."""
    rows = [f"{IDS[row]},{IDS[column]},{-score}" for (row, column), score in np.ndenumerate(SCORES)]
    (tmp_path / "a.csv").write_text("\n".join(["probe_subject,gallery_subject,score", *rows]))
    inputs = [tmp_path / "a.csv", STATED]
    assert not fuse(inputs, tmp_path / "may", method="z", higher_is_better=False).warnings
    assert not fuse(inputs, tmp_path / "june", mapping=tmp_path / "may").warnings
    june = opened(tmp_path / "june")
    order = {side: [int(name[1:]) for name in june[f"{side}_subject"].values] for side in ("probe", "gallery")}
    np.testing.assert_allclose(june.scores, z_sum([SCORES] * 2)[order["probe"]][:, order["gallery"]], atol=1e-5)


def test_metrics_go_to_the_features_in_turn(tmp_path):
    inputs = [FEATURES, STATED, FEATURES]
    each_its_own = fuse(inputs, tmp_path / "f", metric=["euclidean", "dot"])
    assert settled(each_its_own) == [("euclidean", False), (None, True), ("dot", True)]
    assert settled(fuse(inputs, tmp_path / "g", metric="dot")) == [("dot", True), (None, True), ("dot", True)]
    assert settled(fuse(inputs, tmp_path / "h", mapping=tmp_path / "f")) == settled(each_its_own)


def test_bad_inputs_and_options_are_refused(tmp_path):
    may = tmp_path / "may"
    fuse([STATED, FEATURES], may)
    STATED.to_zarr(tmp_path / "a.zarr", consolidated=False)
    cases = [
        ("0 of the inputs are features. Drop metric", [STATED] * 2, {"metric": "dot"}),
        ("3 of the inputs are features. Give metric one name", [FEATURES] * 3, {"metric": ["dot"] * 2}),
        ("input 2 is neither", [STATED, STATED.assign(mated_scores=("probe", np.ones(30)))], {}),
        ("does not state its score direction", [STATED, UNSTATED], {}),
        ("input 2 are all equal", [STATED, dataset(np.zeros((30, 30)))], {}),
        ("from 2 to 16", [STATED], {}),
        ("mapping fixes the method", [STATED, FEATURES], {"mapping": may, "method": "z"}),
        ("is for 2 matchers: input 1, input 2", [STATED] * 3, {"mapping": may}),
        ("holds no mapping", [STATED] * 2, {"mapping": tmp_path / "a.zarr"}),
        ("input 1 differs in kind or direction", [FEATURES, FEATURES], {"mapping": may}),
        ("a.zarr differs in kind or direction", [UNSTATED, tmp_path / "a.zarr"], {"mapping": may}),
        ("input 1 differs in kind", [STATED.assign_attrs(higher_is_better=False), FEATURES], {"mapping": may}),
    ]
    for error, inputs, options in cases:
        with pytest.raises(InputError, match=error):
            fuse(inputs, tmp_path / "f", **options)
    assert not (tmp_path / "f").exists()
    fuse([STATED] * 3, tmp_path / "three")
    with pytest.raises(InputError, match="is for 3 matchers"):
        fuse([STATED] * 2, tmp_path / "f", mapping=tmp_path / "three")
