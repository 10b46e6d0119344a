"""Files as people save them give the same store as clean ones."""

import gzip
import re

import numpy as np
import pytest

from riskscale import InputError
from tests.importing import samples as s


def on_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def empty_rows(text):
    lines = text.splitlines()
    return "\n".join(["", lines[0], "", *lines[1:4], "," * lines[0].count(","), " ", *lines[4:], "", ""])


VARIATIONS = {
    "semicolons and decimal commas": lambda text: re.sub(r"(\d)\.(\d\d)", r"\1,\2", text.replace(",", ";")),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "header case and spaces": on_header(
        lambda line: re.sub("probe|score|subject", lambda m: f" {m[0].title()} ", line)
    ),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "empty rows": empty_rows,
    "title": lambda text: "Scores, as exported\nSecond line,,,,\n\n" + text,
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "gzip, no last newline": lambda text: gzip.compress(text.rstrip().encode()),
}
TABLES = {
    "list": (lambda: s.pairs().to_csv(index=False), {}),
    "wide": (lambda: s.wide().to_csv(index_label="probe"), {"higher_is_better": True}),
    "embeddings": (lambda: s.embeddings().to_csv(index=False), {}),
}


def same(first, second):
    np.testing.assert_equal(first | {"printed": ""}, second | {"printed": ""})


@pytest.mark.parametrize("table", TABLES)
def test_variations_of_a_table(load, table):
    make, options = TABLES[table]
    clean = load(s.text("a.csv", make()), **options)
    for name, vary in VARIATIONS.items():
        same(load(s.text(f"{name}.csv", vary(make())), **options), clean)


def test_variations_of_a_side_file(load):
    source = s.csv("a.csv", s.pairs()[["probe", "gallery", "score"]])
    clean = load(source, subjects=s.subjects_file())
    text = "id,subject\n" + "".join(map("{},{}\n".format, s.PROBE + s.GALLERY, s.PROBE_SUBJECT + s.GALLERY_SUBJECT))
    for name, vary in VARIATIONS.items():
        same(load(source, subjects=s.text(f"{name}.csv", vary(text))), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_never_guessed(load, encoding):
    source = s.text("a.csv", s.embeddings().to_csv(index=False).encode(encoding))
    with pytest.raises(InputError, match="pass encoding"):
        load(source)
    assert load(source, encoding=encoding)["subject"].tolist() == s.SUBJECT


def test_thousands_are_not_taken_for_fractions(load):
    source = s.csv("a.csv", s.pairs().assign(score="1,234"), sep="\t")
    with pytest.raises(InputError, match="Pass decimal=','"):
        load(source)
    assert (load(source, decimal=",")["scores"] == 1.234).all()


def test_an_id_that_is_a_familiar_word_is_not_a_header(load):
    assert len(load(s.csv("a.csv", s.wide()[7:], index=True), higher_is_better=True)["scores"]) == 15
    np.save("a.npy", s.FEATURES[7:])
    assert load("a.npy", labels=s.labels("l.txt", s.SUBJECT[7:]))["subject"][0] == "test"
    table = s.pairs().assign(probe=lambda t: t.probe.replace("p00", "probe"))
    assert "compared" not in load(s.spaced("a", table, "gallery_subject probe_subject probe score"))
