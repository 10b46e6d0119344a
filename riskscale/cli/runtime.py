"""What holds while a command runs: Dask's settings for the cluster, and a clean stop on SIGTERM."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask

from riskscale.errors import InputError

_TLS = {"tls_ca_file": "ca-file", "tls_cert": "client.cert", "tls_key": "client.key"}


def cluster_settings(options: dict[str, Any]) -> Any:
    """Takes the flags that are Dask settings out of the options."""
    settings: dict[str, Any] = {}
    for name in _TLS.keys() & options.keys():
        if not Path(path := options.pop(name)).is_file():
            raise InputError(f"There is no file at {path}, for --{name.replace('_', '-')}. Check the path.")
        settings[f"distributed.comm.tls.{_TLS[name]}"] = path
    if settings:
        settings["distributed.comm.require-encryption"] = True
    if "wait" in options:
        if not 0 <= options["wait"] < math.inf:
            raise InputError("--wait takes a number of seconds, of at least 0.")
        settings["riskscale.wait"] = options.pop("wait")
    if "scheduler_file" in options:
        if "scheduler" in options:
            raise InputError("--scheduler and --scheduler-file both name a scheduler. Give only one of them.")
        options["scheduler"] = str(Path(options.pop("scheduler_file")).absolute())
    return dask.config.set(settings)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
