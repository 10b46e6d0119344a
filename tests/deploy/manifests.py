"""The manifests as Kustomize builds them, and the Pods that controllers make of them."""

import subprocess

import yaml
from dask_kubernetes.operator.controller import controller

from tests.services import ROOT, program

WORKLOADS = ("audit", "train", "periodic", "duplicates", "dask")


def build(name):
    """By kind. The placeholders are filled in, as a user would fill them."""
    text = subprocess.check_output([program("kubectl"), "kustomize", ROOT / "deploy" / name], text=True)
    for placeholder, value in (("YOUR-BUCKET", "riskscale"), ("YOUR-REGISTRY", "team"), ("YOUR-TAG", "test")):
        text = text.replace(placeholder, value)
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def operator_objects(dask_job):
    """What the Dask operator would create, from its own functions."""
    name, namespace, labels = (dask_job["metadata"][key] for key in ("name", "namespace", "labels"))
    client, cluster = dask_job["spec"]["job"], dask_job["spec"]["cluster"]["spec"]
    scheduler, worker = cluster["scheduler"], cluster["worker"]
    return {
        "client": controller.build_job_pod_spec(name, name, namespace, client["spec"], {}, labels),
        "service": controller.build_scheduler_service_spec(name, scheduler["service"], {}, labels),
        "scheduler": controller.build_scheduler_deployment_spec(name, scheduler["spec"], {}, labels),
        "worker": controller.build_worker_deployment_spec(name, namespace, name, "0", worker["spec"], {}, labels),
    }
