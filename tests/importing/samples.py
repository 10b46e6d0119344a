"""One small data set, and ways to write it that share no code with the readers."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from tests.oracles import BruteForce, score_matrix

# Ten enrolled subjects with two probes each, and two probes with no mate.
GALLERY_SUBJECT = ["007", "7", "7.0", "1e3", "1000", "NA", "émile", "test", "b", "c"]
PROBE_SUBJECT = [*GALLERY_SUBJECT, *GALLERY_SUBJECT, "x1", "x2"]
PROBE, GALLERY = [f"p{n:02}" for n in range(22)], [f"g{n}" for n in range(10)]
SUBJECT = GALLERY_SUBJECT + PROBE_SUBJECT[:20]
_rng = np.random.default_rng(0)
_centres = _rng.normal(size=(12, 6))
_vectors = _centres[[*range(10), *range(10), *range(12)]] + 0.8 * _rng.normal(size=(32, 6))
FEATURES = _vectors[:30]
SCORES = score_matrix(_vectors[10:], _vectors[:10], "cosine").astype(np.float32).astype(np.float64)
MATED = np.array(PROBE_SUBJECT)[:, None] == np.array(GALLERY_SUBJECT)
RANKS = BruteForce.of(SCORES, PROBE_SUBJECT, GALLERY_SUBJECT).above[:20] + 1
CMC = [np.mean(rank >= RANKS) for rank in range(1, 11)]


def pairs(scores=SCORES):
    row, column = np.indices(scores.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "probe": np.array(PROBE)[row],
            "probe_subject": np.array(PROBE_SUBJECT)[row],
            "gallery": np.array(GALLERY)[column],
            "gallery_subject": np.array(GALLERY_SUBJECT)[column],
            "score": scores.ravel(),
        }
    )


def wide():
    return pd.DataFrame(SCORES, PROBE_SUBJECT, GALLERY_SUBJECT)


def embeddings(names=None):
    table = pd.DataFrame(FEATURES, columns=names)
    table.insert(0, "subject", SUBJECT)
    return table


def text(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def csv(path, table, **options):
    return text(path, table.to_csv(**{"index": False} | options))


def spaced(path, table, columns):
    return csv(path, table[columns.split()], sep=" ", header=False)


def labels(path, ids):
    return text(path, "".join(f"{name}\n" for name in ids))


def subjects_file():
    return csv("subjects.csv", pd.DataFrame({"id": PROBE + GALLERY, "subject": PROBE_SUBJECT + GALLERY_SUBJECT}))


def mates_file():
    return spaced("mates.txt", pairs()[MATED.ravel()], "probe gallery")


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def matlab_73(path, **arrays):
    """Column-major, with a list of text as a 1 × n cell array."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if isinstance(values, list):
                codes = (np.frombuffer(word.encode("utf-16-le"), "<u2")[:, None] for word in values)
                cells = [file.create_dataset(f"#refs#/{name}{n}", data=word).ref for n, word in enumerate(codes)]
                values = np.array([cells], h5py.ref_dtype)
            file[name] = values.T
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def openbr(scores, mask, order="<", kind="S"):
    for suffix, letter, values in (("mtx", "F", scores.astype(f"{order}f4")), ("mask", "B", mask.astype("u1"))):
        header = f"{kind}2\ntarget.xml\nquery.xml\nM{letter} {len(values)} {values.shape[1]} ".encode()
        text(f"a.{suffix}", header + np.array(0x12345678, f"{order}i4").tobytes() + b"\n" + values.tobytes())
    return "a.mtx"


def best(length, scores=SCORES):
    table = pairs(scores).sort_values(["probe", "score"], ascending=[True, False]).groupby("probe").head(length)
    return table.assign(rank=table.groupby("probe").cumcount())


def frte(table):
    names = {"probe": "searchId", "rank": "candidateRank", "gallery": "templateId"}
    table = table.assign(searchRetCode=table.get("code", 0), isAssigned=table.get("assigned", 1)).rename(columns=names)
    order = ["searchId", "candidateRank", "searchRetCode", "isAssigned", "templateId", "score"]
    options = {"mates": mates_file(), "gallery_labels": labels("enrolled.txt", GALLERY)}
    return csv("a.candidate", table[order], sep=" "), options


def cmc_in(store):
    """By brute force, which is quicker here than an audit."""
    scores = np.where(store.get("compared", True), store["scores"] * (1 if store["higher_is_better"] else -1), np.nan)
    if "gallery_id" in store:
        scores[store["probe_id"][:, None] == store["gallery_id"]] = np.nan
    truth = BruteForce.of(scores, store["probe_subject"].tolist(), store["gallery_subject"].tolist())
    return [np.mean(truth.above[~np.isnan(truth.mated)] < rank) for rank in range(1, len(truth.subjects) + 1)]


def cmc(result):
    return [point.rate for point in result.measured.cmc]
