"""Files as other tools save them are read rightly, or refused with the remedy."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from riskscale import InputError
from tests.importing import samples as s
from tests.importing.test_unlabelled import group, opened, saved

X, WHO, CAMERA = s.FEATURES.round(4), np.tile(np.arange(10), 3), np.arange(30) % 4
SERIES = pd.DataFrame(X).add_prefix("f").assign(subject=WHO)
UP = {"higher_is_better": True}


def two_sides(name, features="f", labels="label", cameras="cam", sides=("gallery", "query")):
    arrays = {features: X, labels: WHO, cameras: CAMERA}
    rows = zip(sides, (slice(10), slice(10, None)), strict=True)
    return {name.format(side, rest): values[at] for side, at in rows for rest, values in arrays.items()}


@pytest.mark.parametrize(
    "source",
    [
        lambda: saved("a.mat", savemat, two_sides("{}_{}")),
        lambda: saved("a.mat", savemat, {"out": {k: v.T for k, v in two_sides("{}{}", "Fea", "Label", "Cam").items()}}),
        lambda: saved("a.npz", np.savez, **two_sides("{}{}", "f", "_pids", "_camids", "gq")),
        lambda: s.hdf5("a.h5", **two_sides("{}/{}", "features", "labels", "cameras")),
        lambda: group(**two_sides("{1}_{0}", cameras="camera")),
    ],
)
def test_queries_and_a_gallery_in_one_file(source):
    found, _ = opened(source(), unlabelled=False)
    for name, values in {"features": X, "subject": WHO, "camera": CAMERA, "enrolled": np.arange(30) < 10}.items():
        np.testing.assert_array_equal(found[name].astype(values.dtype), values)


def test_a_gallery_of_integers_does_not_round_the_queries(load, small_pieces):
    np.savez("a.npz", **two_sides("{}_{}") | {"gallery_f": X[:10].astype(int)})
    np.testing.assert_array_equal(load("a.npz")["features"][10:], X[10:])


PRINTED = [
    lambda row: str(row.tolist()),
    lambda row: np.array2string(row, max_line_width=30),
    lambda row: np.array_repr(row.astype("f4"), max_line_width=30),
    lambda row: str(list(row)),
    lambda row: "{" + ",".join(map(str, row)) + "}",
    lambda row: f"tensor([{row.tolist()}], device='cuda:0')",
    lambda row: ";".join(map(str, row)),
    lambda row: " ".join(map(str, row)),
]


@pytest.mark.parametrize("printed", PRINTED)
@pytest.mark.parametrize("others", [{}, {"width": range(30), "score": 0.5}])
def test_a_vector_in_one_cell(load, small_pieces, printed, others):
    table = pd.DataFrame({"subject": s.SUBJECT, "embedding": map(printed, X), **others})
    np.testing.assert_allclose(load(s.csv("a.csv", table))["features"], X)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("[1. 2. ... 5. 6.]", "'...'"), ("(6,[0,3],[1.0,2.0])", "not a number"), ("[0,1 0,2 0,3]", "not a number")],
)
def test_a_doubtful_vector_is_refused_by_its_line(load, cell, message):
    cells = [*["[1 2 3\n 4 5 6]"] * 5, cell]
    with pytest.raises(InputError, match=f"line 12: .*{message}"):
        load(s.csv("a.csv", pd.DataFrame({"subject": list("abcabc"), "embedding": cells})))


def test_json_lines(load, small_pieces):
    payload = [{"subject": name, "day": "2020-01-02"} for name in s.SUBJECT]
    pd.DataFrame({"vector": X.tolist(), "payload": payload}).to_json("a.jsonl", orient="records", lines=True)
    found = load("a.jsonl")
    np.testing.assert_array_equal(found["features"], X)
    assert found["subject"].tolist() == s.SUBJECT and set(found["day"]) == {"2020-01-02"}


def with_string(path, name):
    """Append a MATLAB string object, which SciPy cannot write."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    inner = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 1, 1)) + element(1, b"")
    words = b"".join(element(1, word) for word in (name.encode(), b"MCOS", b"string"))
    body = element(6, struct.pack("<II", 17, 0)) + words + element(14, inner + element(6, bytes(4)))
    return s.text(path, Path(path).read_bytes() + element(14, body))


def test_matlab_structs_and_strings(load):
    elements = np.array(list(zip(X, s.SUBJECT, strict=True)), [("fea", object), ("label", object)])
    for faces in ({"fea": X, "label": np.array(s.SUBJECT, object)}, elements):
        found = load(with_string(saved("a.mat", savemat, {"faces": faces}), "remark"))
        np.testing.assert_array_equal(found["features"], X)
        assert found["subject"].tolist() == s.SUBJECT
    with pytest.raises(InputError, match=r"'labels'.*cellstr"):
        load(with_string(saved("a.mat", savemat, {"fea": X}), "labels"))


@pytest.mark.parametrize("others", [dict.fromkeys(["x1", "y1", "x2", "y2"], WHO), {"box": "[1, 2, 3]"}])
def test_a_box_is_not_among_the_features(load, others):
    np.testing.assert_array_equal(load(s.csv("a.csv", SERIES.assign(**others)))["features"], X)


@pytest.mark.parametrize(
    "table",
    [
        SERIES.join(pd.DataFrame(X).add_prefix("voice")),
        SERIES.assign(**dict.fromkeys("abcdef", 0.5)),
        pd.DataFrame(X, columns=list("abcdef")).assign(subject=WHO, age=range(30)),
    ],
)
def test_features_are_not_guessed(load, table):
    with pytest.raises(InputError, match="Name the features"):
        load(s.csv("a.csv", table))
    assert load("a.csv", columns={"features": "f[0-2]|[a-c]"})["features"].shape[1] in (3, 6)


def test_further_columns_of_labels(load):
    np.save("a.npy", X)
    table = pd.DataFrame({"subject": WHO, "camera": CAMERA, "enrolled": np.arange(30) >= 20})
    found = load("a.npy", labels=s.csv("labels.csv", table))
    assert found["camera"].astype(int).tolist() == CAMERA.tolist() and found["enrolled"].tolist() == [*table.enrolled]
    with pytest.raises(InputError, match="Add a header"):
        load("a.npy", labels=s.spaced("labels.txt", table, "subject camera"))


@pytest.mark.parametrize("route", ["list", "arrays", "attributes"])
def test_attributes_of_the_gallery(load, route):
    site = {name: f"at {name}" for name in s.PROBE_SUBJECT}
    of_probe, of_gallery = ([site[name] for name in side] for side in (s.PROBE_SUBJECT, s.GALLERY_SUBJECT))
    if route == "list":
        table = s.pairs().assign(probe_site=np.repeat(of_probe, 10), gallery_site=of_gallery * 22)
        found = load(s.csv("a.csv", table))
    else:
        arrays = {"q_site": of_probe, "g_site": of_gallery} if route == "arrays" else {}
        np.savez("a.npz", scores=s.SCORES, q_pids=s.PROBE_SUBJECT, g_pids=s.GALLERY_SUBJECT, **arrays)
        table = pd.DataFrame(site.items(), columns=["subject", "site"])
        found = load("a.npz", attributes=None if arrays else s.csv("b.csv", table))
    for name, subject in (("site", "probe_subject"), ("gallery_site", "gallery_subject")):
        assert found[name].tolist() == [site[each] for each in found[subject]]


@pytest.mark.parametrize("words", [("1", "0"), ("target", "nontarget")])
def test_trials_with_the_label_first(load, words):
    table = s.pairs().assign(label=np.where(s.MATED.ravel(), *words))
    trials = s.spaced("trials", table, "label gallery probe")
    assert s.cmc_in(load(s.spaced("scores", table, "gallery probe score"), mates=trials)) == s.CMC


def test_candidates_name_a_subject_twice_and_are_padded(load):
    best = s.best(2).drop(columns="gallery")
    padding = best[::2].assign(gallery_subject="-1", score=-3.4028235e38, rank=4)
    table = pd.concat([best, best.assign(score=best.score - 9, rank=best["rank"] + 2), padding])
    options = {"gallery_labels": s.labels("g", s.GALLERY_SUBJECT), **UP}
    assert np.isfinite(load(s.csv("a.csv", table), **options)["candidate_score"]).sum() == 22 * 4
    with pytest.raises(InputError, match="two scores at one rank"):
        load(s.csv("a.csv", table.assign(rank=0)), **options)


def test_frte_ranks_give_the_direction_and_a_decision_is_passed_over(load):
    source, options = s.frte(s.best(3).assign(score=lambda table: 1 - table.score).sample(frac=1, random_state=0))
    s.csv(source, pd.read_csv(source, sep=" ").assign(decision=0), sep=" ")
    assert load(source, **options)["higher_is_better"] is False
    with pytest.raises(InputError, match="rise with candidateRank"):
        load(source, **options, **UP)


@pytest.mark.parametrize("table", [s.pairs(), s.best(3), s.best(2)[-4:]])
def test_a_distance_that_is_a_similarity(load, table):
    options = {"gallery_labels": s.labels("g", s.GALLERY_SUBJECT)} if "rank" in table else {}
    with pytest.raises(InputError, match=r"'distance' should hold distances, but .* Pass higher_is_better"):
        load(s.csv("a.csv", table.rename(columns={"score": "distance"})), **options)


def test_openbr_failures(load):
    scores = np.where(np.arange(22)[:, None] < 3, np.finfo("f4").min, s.SCORES)
    found = load(s.openbr(scores, np.where(s.MATED, 0xFF, 0x7F)))
    assert np.isnan(found["scores"]).sum(axis=1).tolist() == [10] * 3 + [0] * 19
