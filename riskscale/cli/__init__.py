"""The command line: arguments in, text out, and an exit status."""

import logging
import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import riskscale
from riskscale.cli.commands import COMMANDS
from riskscale.cli.parser import parse
from riskscale.cli.progress import show_progress
from riskscale.errors import InputError
from riskscale.options import flag_of
from riskscale.text.tables import as_text

log = logging.getLogger("riskscale")
DONE, FAILED, BAD_INPUT, GATE_FAILED = 0, 1, 2, 3
_TLS = {"tls_ca_file": "ca-file", "tls_cert": "client.cert", "tls_key": "client.key"}


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        name, options = parse(sys.argv[1:] if arguments is None else arguments)
        command, as_json = COMMANDS[name], options.pop("json", False)
        if name == "history":
            options.setdefault("figure", f"{options['folder'].rstrip('/')}/history.png")
        with _stopping_on_sigterm(), show_progress(), _dask_settings(options):
            returned = getattr(riskscale, command.function)(**options)
    except (InputError, OSError) as error:
        print(f"riskscale: error: {getattr(error, 'with_flags', error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("riskscale: stopped. An audit resumes if the same command is run again.", file=sys.stderr)
        return FAILED
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that lacks some id's letters.
    output = returned.to_json().rstrip() if as_json else as_text(command.show(returned, command.struct(**options)))
    with suppress(BrokenPipeError):
        print(output, flush=True)
    return DONE if getattr(returned, "passed", True) else GATE_FAILED


def _dask_settings(options: dict[str, Any]) -> Any:
    """Take out of the options the flags that are Dask's settings, and return a context in which they hold."""
    settings: dict[str, Any] = {}
    if "wait" in options:
        if not 0 <= options["wait"] < math.inf:
            raise InputError("--wait takes a number of seconds, of at least 0.")
        settings["riskscale.wait"] = options.pop("wait")
    if "scheduler_file" in options:
        if "scheduler" in options:
            raise InputError("--scheduler and --scheduler-file both name a scheduler. Give only one of them.")
        options["scheduler"] = str(Path(options.pop("scheduler_file")).absolute())
    for name in sorted(_TLS.keys() & options.keys()):
        path = options.pop(name)
        if not _joins_a_scheduler(options):
            log.warning("%s has no effect: the job runs on this machine. See --scheduler.", flag_of(name))
        elif Path(path).is_file():
            settings |= {f"distributed.comm.tls.{_TLS[name]}": path, "distributed.comm.require-encryption": True}
        else:
            raise InputError(f"There is no file at {path}, for {flag_of(name)}. Check the path.")
    return import_module("dask").config.set(settings) if settings else nullcontext()


def _joins_a_scheduler(options: dict[str, Any]) -> bool:
    from riskscale.runtime.cluster import scheduler_to_join  # Dask is slow to import, and --help needs none of it.

    return scheduler_to_join(options.get("workers"), options.get("scheduler")) is not None


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
