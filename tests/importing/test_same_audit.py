"""One data set, written in every format."""

import gzip
from csv import QUOTE_NONNUMERIC
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image
from scipy.io import savemat

from riskscale import train_tbt
from riskscale.cli import main
from riskscale.tbt.model import Model
from tests.importing import samples as s
from tests.importing.samples import CMC, FEATURES, GALLERY_SUBJECT, PROBE_SUBJECT, SCORES, SUBJECT, csv, pairs

UP = {"higher_is_better": True}
BARE = ["probe", "gallery", "score"]
MASK = np.where(s.MATED, 0xFF, 0x7F)


def saved(save, path, *arguments, **options):
    save(path, *arguments, **options)
    return path


def shuffled():
    return pairs().sample(frac=1, random_state=0)


def several_files():
    csv("parts/1.csv", shuffled()[:100])
    csv("parts/2.tsv", shuffled()[100:150].iloc[:, ::-1], sep="\t")
    csv("parts/3.tsv", shuffled()[:0], sep="\t")
    shuffled()[150:].to_parquet("parts/4.parquet")
    s.text("parts/_SUCCESS", "")
    return "parts"


def sides():
    return {"probe_labels": s.labels("p.txt", PROBE_SUBJECT), "gallery_labels": s.labels("g.txt", GALLERY_SUBJECT)} | UP


def named():
    return {"scores": SCORES, "probe_labels": PROBE_SUBJECT, "gallery_labels": GALLERY_SUBJECT}


def kaldi():
    table = shuffled().assign(label=lambda t: np.where(t.probe_subject == t.gallery_subject, "target", "nontarget"))
    return s.spaced("a", pairs(), "gallery probe score"), {"mates": s.spaced("trials", table, "gallery probe label")}


def bob_csv():
    names = ["probe_template_id", "probe_subject_id", "bio_ref_template_id", "bio_ref_subject_id", "score"]
    return csv("a.csv", pairs().set_axis(names, axis=1))


SCORE_FILES = {
    "csv": lambda: (csv("a.csv", pairs()), UP),
    "tsv": lambda: (csv("a.tsv", shuffled(), sep="\t"), UP),
    "parquet": lambda: (saved(shuffled().to_parquet, "a.parquet", row_group_size=50), UP),
    "gzip": lambda: (s.text("a.csv.gz", gzip.compress(pairs().to_csv().encode())), UP),
    "folder": lambda: (several_files(), UP),
    "pattern": lambda: (several_files() + "/*.*", UP),
    "distances": lambda: (csv("a.csv", pairs(-SCORES).rename(columns={"score": "distance"})), {}),
    "named columns": lambda: (
        csv("a.csv", pairs().rename(columns={"probe": "a", "score": "b"})),
        {"columns": {"probe": "a", "score": "b"}} | UP,
    ),
    "subjects": lambda: (csv("a.csv", pairs()[BARE]), {"subjects": s.subjects_file()} | UP),
    "mates": lambda: (csv("a.csv", pairs()[BARE]), {"mates": s.mates_file()} | UP),
    "mates with labels": lambda: (
        csv("a.csv", pairs()[BARE]),
        {"mates": csv("m.csv", pairs()[BARE[:2]].assign(genuine=s.MATED.ravel()))} | UP,
    ),
    "label column": lambda: (csv("a.csv", pairs()[BARE].assign(label=s.MATED.ravel())), UP),
    "wide": lambda: (csv("a.csv", s.wide(), index=True), UP),
    "wide from R": lambda: (csv("a.txt", s.wide(), index=True, index_label=False, sep=" ", quoting=2), UP),
    "wide with row numbers": lambda: (csv("a.csv", s.wide().rename_axis("probe").reset_index(), index=True), UP),
    "wide, ids last": lambda: (csv("a.csv", s.wide().assign(probe=PROBE_SUBJECT)), UP),
    "wide parquet": lambda: (saved(s.wide().to_parquet, "a.parquet"), UP),
    "wide with samples": lambda: (
        csv("a.csv", pd.DataFrame(SCORES, s.PROBE, s.GALLERY), index=True),
        {"subjects": s.subjects_file()} | UP,
    ),
    "bare text": lambda: (saved(np.savetxt, "a.txt", SCORES), sides()),
    "npy": lambda: (saved(np.save, "a.npy", SCORES), sides()),
    "npz": lambda: (saved(np.savez, "a.npz", **named()), UP),
    "npz, transposed": lambda: (saved(np.savez_compressed, "a.npz", SCORES.T.copy()), sides()),
    "npz, column-major": lambda: (saved(np.savez, "a.npz", np.asfortranarray(SCORES)), sides()),
    "mat": lambda: (saved(savemat, "a.mat", named()), UP),
    "mat 7.3": lambda: (s.matlab_73("a.mat", **named()), UP),
    "hdf5": lambda: (s.hdf5("a.h5", **named()), UP),
    "zarr": lambda: (saved(zarr.create_array, "a.zarr", data=SCORES, chunks=(8, 8)), sides()),
    "bob 4": lambda: (s.spaced("a", pairs(), "gallery_subject probe_subject probe score"), {}),
    "bob 5": lambda: (s.spaced("a", pairs(), "gallery_subject gallery probe_subject probe score"), {}),
    "bob csv": lambda: (bob_csv(), {"format": "bob"}),
    "pyeer": lambda: (s.spaced("a", pairs(), "probe gallery score"), {"mates": s.mates_file()} | UP),
    "kaldi": kaldi,
    "openbr": lambda: (s.openbr(SCORES, MASK), {}),
    "openbr, big-endian distances": lambda: (s.openbr(-SCORES, MASK, ">", "D"), {}),
    "frte": lambda: s.frte(s.best(10)),
    "candidates": lambda: (csv("a.csv", s.best(10)), {"gallery_labels": s.labels("g.txt", GALLERY_SUBJECT)} | UP),
}


@pytest.mark.parametrize("name", SCORE_FILES)
def test_scores_give_one_audit(load, audit, name):
    source, options = SCORE_FILES[name]()
    store = load(source, **options)
    assert "22 probes, 20 with a mate; 10 enrolled subjects" in store["printed"]
    if "scores" in store:
        assert sorted(abs(store["scores"]).ravel()) == sorted(abs(SCORES).ravel())
        assert s.cmc_in(store) == pytest.approx(CMC) and CMC[0] < CMC[1] < 1
    if name in ("frte", "candidates"):
        result = audit()
        assert (result.counts.comparisons, result.counts.non_mated_probes, result.counts.owners) == (220, 2, 10)
        assert s.cmc(result) == pytest.approx(CMC)


@pytest.mark.parametrize("name", ["tsv", "parquet", "gzip", "kaldi", "wide", "npz, transposed", "openbr"])
def test_the_sizes_of_pieces_change_nothing(load, name, request):
    source, options = SCORE_FILES[name]()
    whole = load(source, **options)
    request.getfixturevalue("small_pieces")
    np.testing.assert_equal(load(source, **options), whole)
    assert zarr.open_array("store/scores").chunks == (7, 3)


V = [f"V{n}" for n in range(1, 7)]
NUMBERS = np.unique(SUBJECT, return_inverse=True)[1]
EMBEDDING_FILES = {
    "npy": lambda: (saved(np.save, "a.npy", FEATURES), {"labels": s.labels("l.txt", SUBJECT)}),
    "npz": lambda: (saved(np.savez, "a.npz", X=FEATURES, y=SUBJECT), {}),
    "npz with keys": lambda: (
        saved(np.savez, "a.npz", a=FEATURES, b=-FEATURES, c=SUBJECT),
        {"key": "a", "labels": "c"},
    ),
    "npz with subjects": lambda: (
        saved(np.savez, "a.npz", features=FEATURES, photo=s.GALLERY + s.PROBE[:20]),
        {"columns": {"sample_id": "photo"}, "subjects": s.subjects_file()},
    ),
    "mat": lambda: (saved(savemat, "a.mat", {"fea": FEATURES.T, "gnd": np.array(SUBJECT, object)}), {}),
    "mat 7.3": lambda: (s.matlab_73("a.mat", features=FEATURES, labels=SUBJECT), {}),
    "hdf5 groups": lambda: (
        s.hdf5("a.h5", **{"a/x": FEATURES, "a/labels": SUBJECT, "b/x": -FEATURES, "b/labels": SUBJECT[::-1]}),
        {"key": "a/x"},
    ),
    "zarr": lambda: (saved(zarr.create_array, "a", data=FEATURES), {"labels": saved(np.save, "l.npy", SUBJECT)}),
    "parquet lists": lambda: (
        saved(pd.DataFrame({"age": 30, "arcface": list(FEATURES), "label": SUBJECT}).to_parquet, "a.parquet"),
        {},
    ),
    "parquet columns": lambda: (saved(s.embeddings(V).to_parquet, "a.parquet"), {}),
    "pandas": lambda: (csv("a.csv", s.embeddings(), index=True), {}),
    "pandas, twice": lambda: (csv("a.csv", s.embeddings().reset_index(names="Unnamed: 0"), index=True), {}),
    "pandas, by subject": lambda: (csv("a.csv", pd.DataFrame(FEATURES, SUBJECT), index=True), {}),
    "R": lambda: (csv("a.csv", s.embeddings(V).rename(index=str), index=True, quoting=QUOTE_NONNUMERIC), {}),
    "Excel": lambda: (s.text("a.csv", "\ufeff" + s.embeddings(V).to_csv(index=False, sep=";", decimal=",")), {}),
    "no header": lambda: (csv("a.csv", s.embeddings(), header=False), {}),
    "numeric attributes": lambda: (csv("a.csv", s.embeddings(V).assign(age=30, camera2=1, scores=5)), {}),
}


@pytest.mark.parametrize("name", EMBEDDING_FILES)
def test_embeddings_give_one_store(load, name):
    source, options = EMBEDDING_FILES[name]()
    store = load(source, **options)
    np.testing.assert_array_equal(store["features"], FEATURES)
    assert store["subject"].tolist() == SUBJECT


def test_matlab_labels_are_one_row_of_doubles(load):
    store = load(s.matlab_73("a.mat", fea=FEATURES, gnd=NUMBERS[None].astype(float)))
    assert store["subject"].tolist() == [str(number) for number in NUMBERS]


@pytest.mark.parametrize("source", ["faces", "faces/*/*"])
def test_a_folder_of_images(load, source):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3, 4, 5), np.uint8)
    Path("faces").mkdir()
    for folder, images in zip(["faces/007", "faces/s2", "elsewhere"], pixels, strict=True):
        Path(folder).mkdir()
        for name, image in zip(["1.pgm", "2.png", "10.PNG"], images, strict=True):
            Image.fromarray(image).save(Path(folder, name))
    Path("faces/s10").symlink_to(Path("elsewhere").resolve())
    s.text("faces/007/notes.txt", "")
    store = load(source)
    np.testing.assert_array_equal(store["images"], pixels.reshape(9, 4, 5))
    assert store["subject"].tolist() == ["007"] * 3 + ["s2"] * 3 + ["s10"] * 3
    assert "Left out 1 files" in store["printed"]
    Image.new("RGB", (9, 9)).save("faces/s2/3.jpg")
    assert load(source, resize=(3, 2))["images"].shape == (10, 2, 3)


def test_commands_take_a_file_directly(audit, capsys):
    assert s.cmc(audit(csv("list.csv", pairs()), **UP)) == pytest.approx(CMC)
    assert s.cmc(audit(csv("a.csv", s.embeddings()))) == pytest.approx(CMC)
    train_tbt("a.csv", "from-text", method="pca-lda")
    assert main(["import", "a.csv", "store"]) == 0
    assert "20 probes, 20 with a mate" in capsys.readouterr().out
    train_tbt("store", "from-store", method="pca-lda")
    np.testing.assert_array_equal(*(Model.load(model).matrix for model in ("from-text", "from-store")))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_scores_are_not_rounded_into_ties(load, suffix):
    table = pairs(0.5 + np.arange(220).reshape(22, 10) * 2.0**-53)
    source = csv("a.csv", table) if suffix == "csv" else saved(table.to_parquet, "a.parquet")
    assert sorted(load(source)["scores"].ravel()) == table.score.tolist()


def test_attributes_follow_their_probes(load):
    table = shuffled().assign(probe_camera=lambda t: "c" + t.probe, probe_scores="high")
    people = pd.DataFrame({"Name": "someone", "Subject": PROBE_SUBJECT, "Age group": [f"a{n}" for n in PROBE_SUBJECT]})
    store = load(csv("a.csv", table), attributes=csv("people.csv", people.drop_duplicates()))
    assert store["camera"].tolist() == [f"c{probe}" for probe in store["probe_id"]]
    assert store["age_group"].tolist() == [f"a{subject}" for subject in store["probe_subject"]]
    assert store["scores"].shape == (22, 10) and set(store["scores_"]) == {"high"}
