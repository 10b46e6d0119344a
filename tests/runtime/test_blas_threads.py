"""Tasks hold BLAS to one thread whichever thread they run in, and leave it as they found it."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl
from riskscale.runtime.tasks import _one_blas_thread as limit

def threads():
    return max((one["num_threads"] for one in threadpoolctl.threadpool_info() if one["user_api"] == "blas"), default=0)

first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
print(threads())
for starts, ends in (first, first), (second, second), (first, second):
    starts.submit(limit.__enter__).result()
    print(starts.submit(threads).result())
    ends.submit(limit.__exit__).result()
    print(threads())
"""


def test_the_limit_follows_tasks_from_thread_to_thread():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=False)
    if run.stdout.startswith(("0", "1")):
        pytest.skip("This BLAS has no threads to limit.")
    assert run.stdout.split() == ["2", *["1", "2"] * 3], run.stderr
