"""One test holds every check, because each xdist worker would start a fixture of its own."""

from copy import deepcopy
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from tests.deploy.control_plane import control_plane
from tests.deploy.manifests import WORKLOADS, build, operator_objects

CRDS = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
SHORTEST_MONTH = timedelta(days=28)


def test_a_real_control_plane_accepts_the_manifests(tmp_path):
    built = {name: build(name) for name in ("namespace", "monitoring", *WORKLOADS)}
    with control_plane(tmp_path, "riskscale") as plane:
        plane.kubectl("create", "--filename", CRDS / "daskjob.yaml")
        plane.wait_until(lambda: plane.attempt("get", "daskjobs").returncode == 0)
        plane.create(*built["namespace"].values())
        plane.wait_until(lambda: plane.get("serviceaccounts")["items"])
        plane.create(*(each for name in WORKLOADS for each in built[name].values()))
        # As the server stored it, without any field that the operator's schema lacks.
        dask = operator_objects(plane.get("daskjob/riskscale-cluster"))
        plane.create(*dask.values())

        scheduled = check_the_cronjob_yields_a_dated_job(plane)
        plane.wait_until(lambda: len(plane.get("pods")["items"]) == 6)
        check_pods(plane)
        check_only_the_dask_cluster_is_open_to_itself(plane, dask["service"])
        check_a_monthly_job_may_push(plane, built["monitoring"]["NetworkPolicy"], scheduled)
        check_a_privileged_pod_is_refused(plane, dask["client"])
        check_retries(plane, built["audit"]["Job"], scheduled)
        check_a_stuck_job_gives_way(plane, scheduled)


def check_the_cronjob_yields_a_dated_job(plane):
    # A run that it seems to have missed starts at once.
    before = datetime.now(UTC) - timedelta(days=40)
    plane.set_status("cronjob/riskscale-periodic", lastScheduleTime=f"{before:%Y-%m-%dT%H:%M:%SZ}")
    [job] = plane.wait_until(lambda: scheduled_jobs(plane)).values()
    [pod] = plane.wait_until(lambda: pods_of(plane, job["metadata"]["name"]))
    minute = int(pod["metadata"]["labels"]["batch.kubernetes.io/job-name"].removeprefix("riskscale-periodic-"))
    due = datetime.fromisoformat(job["metadata"]["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"])
    assert datetime.fromtimestamp(60 * minute, UTC) == due
    assert (due.day, due.hour, due.minute) == (1, 2, 0)
    return job


def check_pods(plane):
    job_files = {each["metadata"]["name"] for each in plane.get("configmaps")["items"]}
    pods = plane.get("pods")["items"]
    not_yet_due = plane.get("cronjob/riskscale-duplicates")["spec"]["jobTemplate"]["spec"]["template"]
    mounted = {
        v["configMap"]["name"] for pod in [*pods, not_yet_due] for v in pod["spec"]["volumes"] if "configMap" in v
    }
    assert mounted == job_files
    for pod in pods:
        [container] = pod["spec"]["containers"]
        assert container["image"] == "team/riskscale:test"
        assert container["resources"]["requests"].keys() >= {"cpu", "memory"}
        assert container["resources"]["requests"]["memory"] == container["resources"]["limits"]["memory"]
        assert pod["spec"]["securityContext"]["runAsGroup"] > 0
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert [m["mountPath"] for m in container["volumeMounts"] if not m.get("readOnly")] == ["/tmp"]
        if container["name"] == "riskscale":
            [threads] = (each for each in container["env"] if each["name"] == "DASK_RISKSCALE__THREADS")
            assert threads["valueFrom"]["resourceFieldRef"]["resource"] == "requests.cpu"


def check_only_the_dask_cluster_is_open_to_itself(plane, service):
    def containers(labels):
        found = plane.get("pods", "--selector", ",".join(f"{key}={value}" for key, value in labels.items()))
        return sorted(pod["spec"]["containers"][0]["name"] for pod in found["items"])

    closed, opened = (plane.get("networkpolicy", name)["spec"] for name in ("storage-only", "riskscale-cluster"))
    assert (closed["podSelector"], closed["policyTypes"], closed.get("ingress")) == ({}, ["Ingress", "Egress"], None)
    for peer in (opened, opened["ingress"][0]["from"][0], opened["egress"][0]["to"][0]):
        assert containers(peer["podSelector"]["matchLabels"]) == ["client", "scheduler", "worker"]
    assert containers(service["spec"]["selector"]) == ["scheduler"]


def check_a_monthly_job_may_push(plane, policy, scheduled):
    plane.create(policy)
    selected = plane.get("networkpolicy/pushgateway")["spec"]["podSelector"]["matchLabels"]
    [pod] = pods_of(plane, scheduled["metadata"]["name"])
    assert pod["metadata"]["labels"].items() >= selected.items()


def check_a_privileged_pod_is_refused(plane, accepted):
    pod = deepcopy(accepted) | {"metadata": {"name": "refused"}}
    # The baseline profile would let the second through.
    for context in ({"privileged": True}, {"allowPrivilegeEscalation": True}):
        pod["spec"]["containers"][0]["securityContext"] = context
        refusal = plane.attempt("create", "--filename=-", given=pod)
        assert refusal.returncode == 1
        assert 'is forbidden: violates PodSecurity "restricted' in refusal.stderr


def check_retries(plane, job, scheduled):
    """The test ends each Pod as a node would, and the real controller decides what follows."""
    policy = plane.get("job/riskscale-audit")["spec"]["podFailurePolicy"]
    assert scheduled["spec"]["podFailurePolicy"] == policy
    endings = {"outage": 1, "evicted": 1, "out-of-memory": 137, "bad-input": 2, "gate": 3}
    plane.create(*(job | {"metadata": {"name": name}} for name in endings))
    for name, code in endings.items():
        [pod] = plane.wait_until(lambda name=name: pods_of(plane, name))
        state = {"terminated": {"exitCode": code}}
        ended = {"name": "riskscale", "state": state, "ready": False, "restartCount": 0, "image": "", "imageID": ""}
        conditions = [{"type": "DisruptionTarget", "status": "True"}] * (name == "evicted")
        plane.set_status(
            f"pod/{pod['metadata']['name']}", phase="Failed", containerStatuses=[ended], conditions=conditions
        )

    def outcome(name):
        status = plane.get("job", name)["status"]
        if reasons := [each["reason"] for each in status.get("conditions", ()) if each["type"] == "Failed"]:
            return reasons[0], len(pods_of(plane, name))
        return len(pods_of(plane, name)) == 2 and ("retried", plane.get("job", name)["status"].get("failed", 0))

    assert {name: plane.wait_until(lambda name=name: outcome(name)) for name in endings} == {
        "outage": ("retried", 1),
        "evicted": ("retried", 0),
        "out-of-memory": ("retried", 1),
        "bad-input": ("PodFailurePolicy", 1),
        "gate": ("PodFailurePolicy", 1),
    }


def check_a_stuck_job_gives_way(plane, scheduled):
    """With no node, its Pod never starts."""
    name = scheduled["metadata"]["name"]
    deadline = scheduled["spec"]["activeDeadlineSeconds"]
    assert timedelta(seconds=deadline) < SHORTEST_MONTH
    assert plane.get("job/riskscale-audit")["spec"]["activeDeadlineSeconds"] == deadline

    # The next run falls due, and is held back.
    plane.set_spec("cronjob/riskscale-periodic", schedule="* * * * *")
    # After a new schedule the controller sleeps until the next minute. Any other change wakes it.
    plane.kubectl("annotate", "cronjob/riskscale-periodic", "test=wake")
    plane.wait_until(lambda: plane.get("events", "--field-selector=reason=JobAlreadyActive")["items"])
    assert list(scheduled_jobs(plane)) == [name]

    # Then its time runs out.
    plane.set_spec(f"job/{name}", activeDeadlineSeconds=1)
    plane.wait_until(lambda: len(scheduled_jobs(plane)) == 2)
    conditions = scheduled_jobs(plane)[name]["status"]["conditions"]
    assert [each["reason"] for each in conditions if each["type"] == "Failed"] == ["DeadlineExceeded"]


def scheduled_jobs(plane):
    return {job["metadata"]["name"]: job for job in plane.get("jobs")["items"] if "ownerReferences" in job["metadata"]}


def pods_of(plane, job):
    return plane.get("pods", f"--selector=batch.kubernetes.io/job-name={job}")["items"]
