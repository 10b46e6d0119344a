"""Draw the report in a second process, which loads Matplotlib on another core while the first one starts and scans.

Only the command line does this. If there is no such process, or it fails, the page is drawn in this one.
"""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

    from riskscale.result import Result

_waiting: list[Any] = []  # The pipe to the process, until it has been given its one page.


def start_drawing_process() -> None:
    """Call this before any thread has started, since it forks."""
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        return
    ours, theirs = multiprocessing.Pipe()
    with suppress(OSError):
        if not os.fork():
            try:
                ours.close()  # So that the pipe ends, and this process with it, however the other one ends.
                _serve(theirs)
            finally:
                os._exit(0)
        _waiting.append(ours)
    theirs.close()


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in range(3):  # Or a reader of the command's output would wait for this process too.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    from riskscale.report import page

    page.warm_up()
    result, redact = pipe.recv()
    pipe.send_bytes(page.page(result, redact=redact).encode())


def page_later(result: "Result", *, redact: bool) -> "Callable[[], bytes]":
    """Start on the page, and return a function that waits for it."""
    pipe = _waiting.pop() if _waiting else None
    if pipe:
        with suppress(OSError):
            pipe.send((result, redact))

    def wait() -> bytes:
        if pipe:
            with suppress(OSError, EOFError), pipe:
                return pipe.recv_bytes()
        from riskscale.report.page import page

        return page(result, redact=redact).encode()

    return wait
