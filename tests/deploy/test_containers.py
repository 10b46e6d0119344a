"""One test holds every check, because each xdist worker would build an image of its own."""

import json
import os

from riskscale import read_result, run_audit
from riskscale.cli import main
from riskscale.storage.location import Location
from riskscale.tbt.model import Model
from tests.deploy.image import Image
from tests.deploy.manifests import WORKLOADS, build, operator_objects
from tests.services import free_port, minio

JOB_NAME = "metadata.labels['batch.kubernetes.io/job-name']"


def test_each_container_runs_its_own_command(tmp_path, monkeypatch):
    built = {name: build(name) for name in WORKLOADS}
    with minio(tmp_path / "minio") as store:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        objects = {each["ConfigMap"]["metadata"]["name"]: each["ConfigMap"]["data"] for each in built.values()}
        objects["riskscale-storage"] = store.environment
        image = Image(tmp_path / "image")
        assert int(image.user.partition(":")[0]) > 0
        installed = image.files()

        def run(pod, fields=None, status=0):
            with image.start(pod, objects, fields) as container:
                assert container.wait(300) == status, container.log.read_text("utf-8")
            return container.log.read_text("utf-8")

        simulate("embeddings")
        expected = run_audit("s3://riskscale/embeddings.zarr", tmp_path / "expected", sizes=[1e4, 1e6])
        assert 0.5 < expected.measured.cmc[0].rate < 1

        run(built["audit"]["Job"]["spec"]["template"]["spec"])
        assert read_result("s3://riskscale/audits/single").measured.cmc == expected.measured.cmc

        check_training(run, built["train"]["Job"]["spec"]["template"]["spec"])
        check_the_dask_job(run, lambda pod, fields: image.start(pod, objects, fields), built["dask"]["DaskJob"])
        assert read_result("s3://riskscale/audits/cluster").measured.cmc == expected.measured.cmc
        check_periodic_audits(run, built["periodic"]["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"])
        check_duplicates(run, built["duplicates"]["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]["spec"])

        assert image.files() == installed
        assert list((image.root / "tmp" / "numba").rglob("*.nbi"))


def simulate(name, flags=""):
    assert main(f"simulate s3://riskscale/{name}.zarr --subjects 200 --probes 800 --dim 32 {flags}".split()) == 0


def check_training(run, pod):
    simulate("training")
    run(pod)
    assert Model.load("s3://riskscale/models/tbt.zarr").record.classes == 200


def check_the_dask_job(run, start, dask_job):
    text = json.dumps(operator_objects(dask_job))
    service = "riskscale-cluster-scheduler.riskscale.svc.cluster.local"
    made = json.loads(text.replace(service, "127.0.0.1").replace("8786", str(free_port())))
    scheduler, worker = (made[role]["spec"]["template"]["spec"] for role in ("scheduler", "worker"))
    second = json.loads(json.dumps(worker).replace("worker-0", "worker-1"))
    fields = {"status.podIP": "127.0.0.1"}
    with start(scheduler, fields) as running, start(worker, fields), start(second, fields):
        running.wait_until(lambda: running.log.read_bytes().count(b"Register worker") == 2)
        run(made["client"]["spec"])
        assert b"Receive client connection" in running.log.read_bytes()


def check_periodic_audits(run, pod):
    january, february = ({JOB_NAME: f"riskscale-periodic-{minute}"} for minute in (29_979_480, 30_024_120))
    run(pod, january)
    assert "periodic/2027-01-01T0200Z already holds this audit" in run(pod, january)

    simulate("embeddings", "--noise 1.5 --overwrite")
    run(pod, february, status=3)
    [gate] = read_result("s3://riskscale/periodic/2027-02-01T0200Z").gates
    assert (gate.gate, gate.passed) == ("no_drop", False)
    assert gate.message.startswith("Since 2027-01-01T0200Z")

    run(pod, {JOB_NAME: "by-hand-20270214"}, status=3)  # The drop is still there.
    folders = Location.of("s3://riskscale/periodic").folders()
    assert sorted(folders) == ["2027-01-01T0200Z", "2027-02-01T0200Z", "by-hand-20270214"]


def check_duplicates(run, pod):
    simulate("gallery")
    run(pod, {JOB_NAME: "riskscale-duplicates-29979480"})
    assert "0 of 1,000 records are new" in run(pod, {JOB_NAME: "riskscale-duplicates-30024120"})
    assert read_result("s3://riskscale/duplicates/2027-02-01T0200Z").duplicates.new_likely_pairs == 0
