"""A call of the library leaves the caller's process as it found it."""

import subprocess
import sys

from tests.services import PATIENCE, ROOT, environment

PROGRAM = """
import copy, logging, os, sys
import dask
from riskscale.runtime.cluster import connect

def state():
    loggers = {name: each for name, each in logging.root.manager.loggerDict.items() if isinstance(each, logging.Logger)}
    logs = {
        name: (each.level, each.disabled, list(each.filters), [(handler, handler.level) for handler in each.handlers])
        for name, each in (loggers | {"": logging.root}).items()
        if each.level or each.disabled or each.filters or set(map(type, each.handlers)) - {logging.NullHandler}
    }
    return {**os.environ, **logs, "dask": copy.deepcopy(dask.config.config)}

def check(when):
    after = state()
    print(when, sorted(name for name in before | after if before.get(name) != after.get(name)))

before = state()
with connect():
    pass
check("threads")
with connect(workers=1) as client:
    print("during", os.environ.get("OPENBLAS_NUM_THREADS"), *client.run(os.getenv, "OPENBLAS_NUM_THREADS").values())
    os.environ.update(client.cluster.workers[0].pre_spawn_env)  # As when a worker is replaced.
check("processes")
"""


def test_the_environment_the_logs_and_dasks_settings_are_left_alone():
    own = {name: value for name, value in environment().items() if not name.startswith(("OPENBLAS", "MALLOC"))}
    own["PYTHONHASHSEED"] = "0"  # Which Dask replaces.
    command = [sys.executable, "-c", PROGRAM]
    run = subprocess.run(command, env=own, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert run.stdout.splitlines() == ["threads []", "during None 1", "processes []"], run.stderr
