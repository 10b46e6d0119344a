"""Runs the containers of every manifest against MinIO, in an image that is real or replayed."""

import json
import re
from contextlib import contextmanager
from copy import deepcopy

from riskscale import read_result, run_audit
from riskscale.cli import main
from riskscale.storage.location import Location
from riskscale.tbt.model import Model
from tests.deploy.manifests import WORKLOADS, build, operator_objects
from tests.services import free_port, minio, pushgateway, use_only

JOB_NAME = "metadata.labels['batch.kubernetes.io/job-name']"


class Pods:
    def __init__(self, image, secret):
        self.image = image
        self.built = {name: build(name) for name in WORKLOADS}
        config_maps = (each["ConfigMap"] for each in self.built.values())
        self.objects = {each["metadata"]["name"]: each["data"] for each in config_maps}
        self.objects["riskscale-storage"] = secret

    def template(self, workload):
        """The spec of the Pod that runs its command."""
        match self.built[workload]:
            case {"Job": job}:
                return job["spec"]["template"]["spec"]
            case {"CronJob": cron_job}:
                return cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
            case {"DaskJob": dask_job}:
                return dask_job["spec"]["job"]["spec"]

    def start(self, pod, fields=None):
        return self.image.start(pod, self.objects, fields)

    def run(self, pod, fields=None, status=0):
        """Returns its log."""
        with self.start(pod, fields) as container:
            assert container.wait(300) == status, container.log.read_text("utf-8")
        return container.log.read_text("utf-8")


@contextmanager
def namespace(image, folder, monkeypatch):
    """Its Pods and this process share a bucket."""
    with minio(folder / "minio") as store:
        use_only(store.environment, monkeypatch)
        yield Pods(image, store.environment)


def check_every_workload(pods, folder):
    simulate("embeddings")
    expected = run_audit("s3://riskscale/embeddings.zarr", folder / "expected", sizes=[1e4, 1e6])
    assert 0.5 < expected.measured.cmc[0].rate < 1

    pods.run(pods.template("audit"))
    assert read_result("s3://riskscale/audits/single").measured.cmc == expected.measured.cmc

    check_training(pods)
    check_the_dask_job(pods)
    assert read_result("s3://riskscale/audits/cluster").measured.cmc == expected.measured.cmc
    with pushgateway(folder / "pushgateway") as gateway:
        check_periodic_audits(pods, gateway)
        check_duplicates(pods, gateway)


def simulate(name, flags=""):
    assert main(f"simulate s3://riskscale/{name}.zarr --subjects 200 --probes 800 --dim 32 {flags}".split()) == 0


def check_training(pods):
    simulate("training")
    pods.run(pods.template("train"))
    assert Model.load("s3://riskscale/models/tbt.zarr").record.classes == 200


def check_the_dask_job(pods):
    text = json.dumps(operator_objects(pods.built["dask"]["DaskJob"]))
    service = "riskscale-cluster-scheduler.riskscale.svc.cluster.local"
    made = json.loads(text.replace(service, "127.0.0.1").replace("8786", str(free_port())))
    scheduler, worker = (made[role]["spec"]["template"]["spec"] for role in ("scheduler", "worker"))
    second = json.loads(json.dumps(worker).replace("worker-0", "worker-1"))
    fields = {"status.podIP": "127.0.0.1"}
    # The command must follow the resources, whatever they are.
    worker["containers"][0]["resources"] = {"requests": {"cpu": "3"}, "limits": {"memory": "7Gi"}}
    with pods.start(scheduler, fields) as running, pods.start(worker, fields) as first, pods.start(second, fields):
        running.wait_until(lambda: running.log.read_bytes().count(b"Register worker") == 2)
        pods.run(made["client"]["spec"])
        assert b"Receive client connection" in running.log.read_bytes()
        assert re.search(r"Threads: +3\n.*Memory: +7.00 GiB", first.log.read_text("utf-8"))


def pushing_to(gateway, pod):
    pod = deepcopy(pod)
    [variable] = (each for each in pod["containers"][0]["env"] if each["name"] == "PUSHGATEWAY")
    variable["value"] = gateway.url
    return pod


def check_periodic_audits(pods, gateway):
    pod = pods.template("periodic")
    january, february = ({JOB_NAME: f"riskscale-periodic-{minute}"} for minute in (29_979_480, 30_024_120))
    pods.run(pod, january)
    assert "periodic/2027-01-01T0200Z already holds this audit" in pods.run(pushing_to(gateway, pod), january)
    assert 'riskscale_passed{instance="",job="riskscale-audit"} 1' in gateway.scrape()

    simulate("embeddings", "--noise 1.5 --overwrite")
    pods.run(pushing_to(gateway, pod), february, status=3)
    assert 'riskscale_gate_passed{gate="no_drop",instance="",job="riskscale-audit"} 0' in gateway.scrape()
    [gate] = read_result("s3://riskscale/periodic/2027-02-01T0200Z").gates
    assert (gate.gate, gate.passed) == ("no_drop", False)
    assert gate.message.startswith("Since 2027-01-01T0200Z")

    pods.run(pod, {JOB_NAME: "by-hand-20270214"}, status=3)  # The drop is still there.
    folders = Location.of("s3://riskscale/periodic").folders()
    assert sorted(folders) == ["2027-01-01T0200Z", "2027-02-01T0200Z", "by-hand-20270214"]


def check_duplicates(pods, gateway):
    pod = pods.template("duplicates")
    simulate("gallery")
    pods.run(pod, {JOB_NAME: "riskscale-duplicates-29979480"})
    log = pods.run(pushing_to(gateway, pod), {JOB_NAME: "riskscale-duplicates-30024120"})
    assert "0 of 1,000 records are new" in log
    passed = re.findall(r'^riskscale_passed.*job="(.*)"} (.*)', gateway.scrape(), re.MULTILINE)
    assert passed == [("riskscale-audit", "0"), ("riskscale-duplicates", "1")]
    assert read_result("s3://riskscale/duplicates/2027-02-01T0200Z").duplicates.new_likely_pairs == 0
