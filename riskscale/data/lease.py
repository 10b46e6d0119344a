"""A lock that works on a disk and in an object store, and that a dead holder cannot keep."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from uuid import uuid4

from riskscale.data.location import Location

_BEAT, _DEAD_AFTER = 0.5, 8.0
_FREE = b"free"


class LeaseLostError(OSError):
    """The holder stalled for so long that it was taken for dead."""


@contextmanager
def lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the lock has passed to someone else.

    Whoever creates the next numbered file holds the lock, and keeps rewriting it. Others wait until it says that it
    is free, or stops changing. No two clocks need agree.
    """
    number = next(n for n in count() if _take(folder / str(n)))
    file, stop = folder / str(number), threading.Event()
    (token := folder / uuid4().hex).write(b"")  # It goes if a later holder clears the whole lock away.

    def beat() -> None:
        while not stop.wait(_BEAT):
            with suppress(OSError):
                file.write(uuid4().bytes)

    def check() -> None:
        if (folder / str(number + 1)).stamp() or not token.stamp():
            raise LeaseLostError(
                f"Another run took over {folder.parent.parent} while this one was stalled. Run one of them again."
            )

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield check
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            file.write(_FREE)


def _take(file: Location) -> bool:
    """False once the file's holder has let go, or died."""
    if file.create(uuid4().bytes):
        return True
    seen, since = None, time.monotonic()
    while time.monotonic() - since < _DEAD_AFTER and (content := file.read()) != _FREE:
        if content is None:
            return _take(file)
        if content != seen:
            seen, since = content, time.monotonic()
        time.sleep(0.1)
    return False


def is_free(folder: Location) -> bool:
    numbers = [int(name) for name in folder.files() if name.isdecimal()]
    return not numbers or (folder / str(max(numbers))).read() == _FREE
