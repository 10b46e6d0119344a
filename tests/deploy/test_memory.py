import yaml
from dask.utils import parse_bytes

from tests.services import ROOT


def test_a_worker_is_told_the_memory_limit_of_its_container():
    job = yaml.safe_load((ROOT / "deploy" / "dask" / "daskjob.yaml").read_text("utf-8"))
    [worker] = job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"]
    words = worker["command"] + worker["args"]
    assert parse_bytes(words[words.index("--memory-limit") + 1]) == parse_bytes(worker["resources"]["limits"]["memory"])
