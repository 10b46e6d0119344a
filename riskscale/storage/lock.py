"""A lock file that works on a disk and in an object store, and that a killed run cannot hold for ever."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from riskscale.storage.location import Location

log = logging.getLogger("riskscale")
RENEW_SECONDS = 2.0  # Google's storage allows one write a second to an object.
DEAD_SECONDS = 10.0  # Long enough that a few slow or failed renewals do not lose the lock.


@contextmanager
def locked(lock: Location) -> Iterator[None]:
    """Hold a lock file, and keep rewriting it to show that this run is alive.

    Others wait until it is gone or stops changing, so no clocks need agree. The operating system's locks would not do:
    they do not exist in an object store, and a stalled process would hold one for ever.
    """
    name = uuid4().bytes
    _take(lock, name)
    stop = threading.Event()

    def is_held() -> bool:
        return (lock.read() or b"").startswith(name)

    def renew() -> None:
        while not stop.wait(RENEW_SECONDS):
            with suppress(OSError):
                if is_held():
                    lock.write(name + uuid4().bytes)

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        stop.set()
        renewing.join()
        with suppress(OSError):
            if is_held():
                lock.remove()


def _take(lock: Location, name: bytes) -> None:
    """Wait until the lock is free, or its holder has stopped renewing it."""
    last_content = None
    last_change = time.monotonic()
    while not lock.create(name):
        if last_content is None:
            log.info("Waiting for another run that is writing there.")
        content = lock.read() or b""
        if content != last_content:
            last_content = content
            last_change = time.monotonic()
        elif time.monotonic() - last_change > DEAD_SECONDS:
            lock.remove()
        time.sleep(0.1 if lock.is_local else RENEW_SECONDS)


def any_is_held(folder: Location) -> bool:
    """Whether a lock in this folder is being renewed. If a killed run has left one, it takes a while to tell."""
    at_first = folder.files()
    deadline = time.monotonic() + DEAD_SECONDS
    while at_first and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        now = folder.files()
        if now != at_first:
            return bool(now)
    return False
