"""Every command works on S3, through a scheduler and two worker processes, as it does on a disk."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import zarr
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

from riskscale import read_result, run_audit
from riskscale.runtime import tasks
from riskscale.storage.location import Location
from riskscale.tbt.model import Model
from tests.importing import tables
from tests.inputs.opening import as_input
from tests.runtime.conftest import PEOPLE
from tests.runtime.support import QUESTIONS, assert_same_audit
from tests.services import dask_cluster

SMALL = ["--subjects", 60, "--probes", 240, "--dim", 8, "--chunk-rows", 64]


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), environment=s3.environment) as cluster:
        yield cluster


@pytest.fixture
def riskscale(riskscale, s3, cluster, monkeypatch):
    """Afterwards, looks for the keys in all that was sent, printed, logged or stored."""
    seen, payloads = [], tasks.payloads

    def recorded(*arguments):
        seen.extend(sent := list(payloads(*arguments)))
        return sent

    def run(*arguments):
        outcome = riskscale(*arguments)
        seen.append((outcome.out + outcome.err).encode())
        return outcome

    monkeypatch.setattr(tasks, "payloads", recorded)
    yield run
    seen += [process.log.read_bytes() for process in [cluster.scheduler, *cluster.workers]]
    seen += [(Location(s3.url) / name).read() for name in Location(s3.url).files()]
    assert any(s3.url.encode() in content for content in seen)
    assert not [content for content in seen if b"-secret-key" in content or b"-access-key" in content]


def test_audits(people, expected, riskscale, s3, cluster):
    store, old, new = (f"{s3.url}/{name}" for name in ("people.zarr", "audits/old", "audits/new"))
    sizes = [text for name, value in PEOPLE.items() for text in (f"--{name.replace('_', '-')}", value)]
    riskscale("simulate", store, *sizes, *cluster.flags).done()
    riskscale("audit", store, "--out", old, *QUESTIONS, "--scheduler-file", cluster.scheduler_file).done()
    assert_same_audit(old, expected)
    assert "already holds this audit" in riskscale("audit", store, "--out", old, *QUESTIONS).done().err
    assert riskscale("verify", store, *cluster.flags).done().out == riskscale("verify", people).done().out
    remote, local = (riskscale("predict", each, "--sizes", 5000).done().out for each in (old, expected))
    assert remote == local
    (page := Location(old) / "report.html").remove()
    riskscale("report", old).done()
    assert b"140,000" in page.read()

    riskscale("simulate", store, *SMALL, "--noise", 3, "--overwrite", *cluster.flags).done()
    assert "of other input" in riskscale("audit", store, "--out", old, *QUESTIONS).error(2)
    assert riskscale("audit", store, "--out", new, "--previous", f"{s3.url}/audits", *cluster.flags).status == 3
    assert [(gate.gate, gate.passed) for gate in read_result(new).gates] == [("no_drop", False)]
    assert riskscale("compare", old, new).done().out == riskscale("compare", expected, new).done().out.replace(
        str(expected), old
    )
    history = json.loads(riskscale("history", f"{s3.url}/audits", "--json").done().out)
    assert [(audit["name"], audit["passed"]) for audit in history["audits"]] == [("old", True), ("new", False)]
    assert (Location(s3.url) / "audits/history.png").read().startswith(b"\x89PNG")

    (Location(store) / "features/c/1/0").remove()
    assert "features/c/1/0 is missing" in riskscale("verify", store, *cluster.flags).err


def test_sharded_scores_are_read_by_ranges(s3, tmp_path):
    scores = np.random.default_rng(0).normal(size=(300, 1400)).astype("f4") + 3 * np.eye(300, 1400, dtype="f4")
    group = zarr.create_group(tmp_path / "in", attributes={"higher_is_better": True})
    group.create_array("scores", data=scores, chunks=(256, 256), shards=(512, 512))
    for name, count in (("probe_subject", 300), ("gallery_subject", 1400)):
        group.create_array(name, data=np.arange(count))
    for name, content in contents(tmp_path / "in").items():
        Location(f"{s3.url}/sharded/{name}").write(content)
    last = as_input(f"{s3.url}/sharded").variables["scores"].quick.read((slice(256, 300), slice(1280, 1400)))
    np.testing.assert_array_equal(last, scores[256:, 1280:])
    run_audit(f"{s3.url}/sharded", tmp_path / "out", sizes=10)
    above = zarr.open_array(tmp_path / "out/scan.zarr/above")[:]
    np.testing.assert_array_equal(above, (scores > scores.diagonal()[:, None]).sum(axis=1))


def test_training(riskscale, s3, cluster, tmp_path):
    for folder, flags in [(tmp_path, []), (remote := f"{s3.url}/tbt", cluster.flags)]:
        store, model = f"{folder}/people.zarr", f"{folder}/model"
        riskscale("simulate", store, *SMALL, *flags).done()
        riskscale("tbt", "train", store, "--out", model, *flags).done()
        riskscale("audit", store, "--transform", model, "--out", f"{folder}/audit", *QUESTIONS, *flags).done()
        riskscale("tbt", "apply", model, store, f"{folder}/applied.zarr", *flags).done()
    np.testing.assert_allclose(Model.load(model).matrix, Model.load(tmp_path / "model").matrix, atol=1e-9)
    assert_same_audit(f"{remote}/audit", tmp_path / "audit")
    assert contents(f"{remote}/applied.zarr/features") == contents(tmp_path / "applied.zarr/features")
    assert sorted(Location(remote).folders()) == ["applied.zarr", "audit", "model", "people.zarr"]


def contents(folder):
    folder = Location.of(folder)
    assert folder.files()
    return {name: (folder / name).read() for name in folder.files()}


@pytest.mark.parametrize("name", ["scores.csv", "features.npz"])
def test_files(name, riskscale, s3, cluster, tmp_path):
    random, remote = np.random.default_rng(0), Location(f"{s3.url}/{name[-3:]}")
    scores = random.normal(size=(12, 12)) + np.eye(12)
    rows = [f"p{probe},p{tester},{score}" for (probe, tester), score in np.ndenumerate(scores)]
    (tmp_path / "scores.csv").write_text("\n".join(["probe_subject,gallery_subject,score", *rows]), "utf-8")
    np.savez(tmp_path / "features.npz", features=random.normal(size=(40, 3)), subject=np.arange(40) // 4)
    (remote / name).write((tmp_path / name).read_bytes())
    direction = ["--higher-is-better"] * name.endswith("csv")
    for folder, flags in [(tmp_path, direction), (remote, direction + cluster.flags)]:
        riskscale("import", f"{folder}/{name}", f"{folder}/store", *flags).done()
        riskscale("audit", f"{folder}/{name}", "--out", f"{folder}/audit", *QUESTIONS, *flags).done()
    assert contents(f"{remote}/store") == contents(tmp_path / "store")
    assert_same_audit(f"{remote}/audit", tmp_path / "audit")
    assert sorted(remote.folders()) == ["audit", "store"]


@pytest.mark.parametrize("layout", ["parquet", "csv", "npz", "delta"])
def test_parts(layout, riskscale, s3, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if layout == "delta":
        write_deltalake("faces", tables.TABLE)
        DeltaTable("faces").delete(f"subject = '{tables.SUBJECT[3]}'")
        write_deltalake("faces", tables.TABLE[:10], mode="append")
    else:
        write = {"parquet": parquet.write_table, "csv": tables.wide, "npz": tables.npz}[layout]
        tables.in_parts(f"site=a/{{}}.{layout}", write)
    remote = Location(f"{s3.url}/parts-{layout}")
    for name, content in contents("faces").items():
        (remote / "faces" / name).write(content)
    source = "faces" if layout == "delta" else f"faces/*/*.{layout}"
    for folder, flags in [(tmp_path, []), (remote, cluster.flags)]:
        assert "alone" not in riskscale("import", f"{folder}/{source}", f"{folder}/store", *flags).done().err
        riskscale("audit", f"{folder}/{source}", "--out", f"{folder}/audit", *QUESTIONS, *flags).done()
    assert contents(f"{remote}/store") == contents("store")
    assert_same_audit(f"{remote}/audit", tmp_path / "audit")
    assert sorted(remote.folders()) == ["audit", "faces", "store"]

    last = max(name for name in (remote / "faces").files() if name.startswith("site") or name.endswith("parquet"))
    part = remote / "faces" / last
    if layout == "delta":
        assert "is a Delta table" in riskscale("import", f"{remote}/faces/*.parquet", "other").error(2)
        return
    part.write(part.read()[:60])
    assert part.url in riskscale("audit", f"{remote}/{source}", "--out", f"{remote}/audit", *cluster.flags).error(2)


def test_an_audit_of_a_pattern_notices_new_parts(riskscale, s3, tmp_path):
    content = Path(tables.save(tmp_path / "a.parquet")).read_bytes()
    command = ["audit", f"{s3.url}/growing/*.parquet", "--out", tmp_path / "audit", *QUESTIONS]
    Location(f"{s3.url}/growing/0.parquet").write(content)
    riskscale(*command).done()
    Location(f"{s3.url}/growing/1.parquet").write(Path(tables.save(tmp_path / "b", tables.TABLE[1:])).read_bytes())
    assert "of other input" in riskscale(*command).error(2)


def test_workers_that_cannot_read_the_parts_leave_them_to_the_client(riskscale, s3, cluster, tmp_path):
    for number in range(2):
        Location(f"{s3.url}/unseen/{number}").write(Path(tables.save(tmp_path / "a.parquet")).read_bytes())
    cluster.add_workers(environment={"AWS_SECRET_ACCESS_KEY": "wrong-secret-key"})
    try:
        outcome = riskscale("import", f"{s3.url}/unseen", tmp_path / "store", *cluster.flags).done()
    finally:
        cluster.kill_worker()
    assert "is read on this machine alone" in outcome.err
    assert zarr.open_array(tmp_path / "store/features").shape == (2 * tables.ROWS, 6)


def test_wrong_keys_and_buckets(people, riskscale, s3, cluster, monkeypatch, tmp_path):
    store, out = f"{s3.url}/keys/people.zarr", f"{s3.url}/keys/audit"
    riskscale("simulate", store, *SMALL, *cluster.flags).done()
    commands = [["audit", store, "--out", tmp_path], ["audit", people, "--out", out], ["history", out]]
    commands += [["verify", store], ["predict", out], ["simulate", out, *SMALL], ["tbt", "train", store, "--out", out]]
    for name, wrong in [("AWS_SECRET_ACCESS_KEY", "wrong-secret-key"), ("AWS_ACCESS_KEY_ID", "wrong-access-key")]:
        with monkeypatch.context() as patch:
            patch.setenv(name, wrong)
            for command in commands:
                assert re.search(f"{s3.url}/keys.*(credentials|403)", riskscale(*command).error(1))
    for source, target in [("s3://absent/people.zarr", out), (store, "s3://absent/audit")]:
        assert "s3://absent" in riskscale("audit", source, "--out", target, *cluster.flags).error(2)

    [worker] = cluster.add_workers(environment={"AWS_SECRET_ACCESS_KEY": "wrong-secret-key"})
    try:
        assert "The worker tcp://" in riskscale("audit", store, "--out", out, *cluster.flags).error(1)
        assert b"-secret-key" not in worker.log.read_bytes()
    finally:
        cluster.kill_worker()
    assert not Location(out).files()
