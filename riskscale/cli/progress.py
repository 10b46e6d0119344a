"""Show the library's log on standard error: bars in a terminal, and plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_SECONDS_BETWEEN_LINES = 10
# These log a lost connection with tracebacks, and the command's own error says the same in a line.
_SILENCED = ("distributed.client", "distributed.batched")


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.bars: Any = None
        self._bar: int | None = None
        self._began = self._last_line = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "riskscale.progress":
            arguments: Any = record.args
            (self._draw if sys.stderr.isatty() else self._line)(*arguments)
        else:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)

    def _draw(self, stage: str, done: int, total: int) -> None:
        if self.bars is None:
            from rich.console import Console  # It is slow to import, and most commands draw no bar.
            from rich.progress import Progress

            self.bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        if self._bar is None or not done:
            self.bars.start()
            self._bar = self.bars.add_task(stage, total=total)
        self.bars.update(self._bar, completed=done)

    def _line(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if not done:
            self._began = self._last_line = now
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line, rate = now, done / (now - self._began)
            left = timedelta(seconds=round((total - done) / rate))
            print(f"{stage}: {done:,} of {total:,} tasks, about {left} left", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[None]:
    logger, display = logging.getLogger("riskscale"), _Display()
    level = logger.level
    logger.setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).disabled = True
    logger.addHandler(display)
    try:
        yield
    finally:
        if display.bars:
            display.bars.stop()
        logger.removeHandler(display)
        logger.setLevel(level)
        for name in _SILENCED:
            logging.getLogger(name).disabled = False
