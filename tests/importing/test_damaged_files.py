"""Truncated and altered files give a clear error or a valid store, and nothing else."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from riskscale import InputError, import_data
from tests.importing import samples as s
from tests.inputs.opening import as_input

UP = {"higher_is_better": True}


def arrays():
    np.savez("a.npz", features=s.FEATURES[:, :2], labels=s.SUBJECT)
    return "a.npz", {}


def parquet():
    s.pairs().to_parquet("a.parquet")
    return "a.parquet", {}


def side_file():
    return s.csv("a.csv", s.pairs()[["probe", "gallery", "score"]]), {"subjects": s.subjects_file()}


FILES = {
    "list.csv": lambda: (s.csv("list.csv", s.pairs()[:30]), {}),
    "list.gz": lambda: (s.text("list.gz", gzip.compress(s.pairs().to_csv().encode(), mtime=0)), {}),
    "bob": lambda: (s.spaced("bob", s.pairs()[:30], "gallery_subject probe_subject probe score"), {}),
    "wide.csv": lambda: (s.csv("wide.csv", s.wide()[:6].round(2), index=True), UP),
    "vectors.csv": lambda: (s.csv("vectors.csv", s.embeddings().round(2)), {}),
    "a.candidate": lambda: s.frte(s.best(2).round(2)),
    "a.mtx": lambda: (s.openbr(s.SCORES[:3, :4], np.where(s.MATED, 0xFF, 0x7F)[:3, :4]), {}),
    "a.mask": lambda: (s.openbr(s.SCORES[:3, :4], np.where(s.MATED, 0xFF, 0x7F)[:3, :4]), {}),
    "a.npz": arrays,
    "a.parquet": parquet,
    "subjects.csv": side_file,
}
INSERTS = [b"", b"\n", b"\r", b",", b";", b" ", b'"', b"\0", b"\xff", b"\x1f", b"-", b"9" * 12]


@pytest.mark.parametrize("name", FILES)
def test_damage_is_an_input_error(load, name):
    source, options = FILES[name]()
    whole = Path(name).read_bytes()
    load(source, **options)
    rng = np.random.default_rng(list(name.encode()))
    for _ in range(15):
        # Headers and footers decide the most, so most of the damage is there.
        place = rng.choice([rng.integers(len(whole)), rng.integers(40), len(whole) - 1 - rng.integers(40)])
        inserted = [*INSERTS, rng.bytes(1), rng.bytes(4)][rng.integers(len(INSERTS) + 2)]
        s.text(name, whole[:place] + inserted + whole[place + rng.choice([0, len(inserted), 8, len(whole)]) :])
        try:
            import_data(source, "store", overwrite=True, **options)
        except InputError:
            continue
        assert all(variable.whole().size for variable in as_input("store").variables.values())
