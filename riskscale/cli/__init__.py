"""The command line: arguments in, text out, and an exit status."""

import logging
import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from io import TextIOWrapper
from pathlib import Path

import riskscale
from riskscale.cli.commands import COMMANDS
from riskscale.cli.parser import parse
from riskscale.cli.progress import show_progress
from riskscale.cli.screen import Screen, wrapped
from riskscale.cli.signals import stopping_on_signals
from riskscale.errors import InputError
from riskscale.options import flag_of
from riskscale.result import Answers, Result
from riskscale.text.layout import as_text

log = logging.getLogger("riskscale")

# The exit statuses.
DONE = 0
FAILED = 1
BAD_INPUT = 2
GATE_FAILED = 3

_DASK_SETTING_OF_TLS_FLAG = {
    "tls_ca_file": "distributed.comm.tls.ca-file",
    "tls_cert": "distributed.comm.tls.client.cert",
    "tls_key": "distributed.comm.tls.client.key",
}


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        name, options = parse(sys.argv[1:] if arguments is None else arguments)
        command = COMMANDS[name]
        as_json = options.pop("json", False)
        in_detail = options.pop("details", False)
        one_screen = None if as_json or in_detail else command.one_screen
        if name == "history":
            folder = str(options["folder"]).rstrip("/")
            options.setdefault("figure", f"{folder}/history.png")
        with stopping_on_signals(), show_progress(one_screen is not None) as display, _dask_settings(options):
            if as_json and in_detail:
                log.warning("--details has no effect: the JSON always has everything.")
            function = getattr(riskscale, command.function)
            returned = function(**options)
    except InputError as error:
        print(f"riskscale: error: {error.with_flags}", file=sys.stderr)
        return BAD_INPUT
    except OSError as error:
        print(f"riskscale: error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print(
            "riskscale: stopped. A scan, or an import of many parts, resumes if the same command is run again.",
            file=sys.stderr,
        )
        return FAILED
    if as_json:
        _print(returned.to_json().rstrip())
    elif one_screen:
        _print_screen(one_screen(returned, command.struct(**options)), display.lines_on_screen)
    else:
        _print(as_text(command.show(returned, command.struct(**options))))
    failed_a_gate = isinstance(returned, Result | Answers) and not returned.passed
    return GATE_FAILED if failed_a_gate else DONE


def _print_screen(screen: Screen, lines_before: int) -> None:
    _print(screen.body())
    if warnings := screen.warnings(lines_before):
        print(warnings, file=sys.stderr, flush=True)
    _print(wrapped(screen.closing, keep_paths=True))


def _print(text: str) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that lacks some id's letters.
    with suppress(BrokenPipeError):
        print(text, flush=True)


def _dask_settings(options: dict[str, object]) -> AbstractContextManager[object]:
    """Take out of the options the flags that are Dask's settings, and return a context in which they hold."""
    settings = _pop_wait(options)
    _pop_scheduler_file(options)
    settings |= _pop_tls_flags(options)
    if not settings:
        return nullcontext()
    import dask  # It is slow to import, and the commands that read finished audits need none of it.

    return dask.config.set(settings)


def _pop_wait(options: dict[str, object]) -> dict[str, object]:
    if "wait" not in options:
        return {}
    seconds = options.pop("wait")
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise InputError("--wait takes a number of seconds, of at least 0.")
    return {"riskscale.wait": seconds}


def _pop_scheduler_file(options: dict[str, object]) -> None:
    """In Python, ``scheduler`` takes a file too."""
    if "scheduler_file" not in options:
        return
    if "scheduler" in options:
        raise InputError("--scheduler and --scheduler-file both name a scheduler. Give only one of them.")
    path = Path(str(options.pop("scheduler_file")))
    options["scheduler"] = str(path.absolute())


def _pop_tls_flags(options: dict[str, object]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, setting in _DASK_SETTING_OF_TLS_FLAG.items():
        if name not in options:
            continue
        path = str(options.pop(name))
        if not _joins_a_scheduler(options):
            log.warning("%s has no effect: the job runs on this machine. See --scheduler.", flag_of(name))
        elif Path(path).is_file():
            settings[setting] = path
            settings["distributed.comm.require-encryption"] = True
        else:
            raise InputError(f"There is no file at {path}, for {flag_of(name)}. Check the path.")
    return settings


def _joins_a_scheduler(options: dict[str, object]) -> bool:
    from riskscale.runtime.cluster import scheduler_to_join  # Dask is slow to import, and --help needs none of it.

    if "workers" in options:  # They make a local cluster.
        return False
    scheduler = str(options["scheduler"]) if "scheduler" in options else None
    return scheduler_to_join(workers=None, scheduler=scheduler) is not None
