"""Show the library's log on standard error: bars in a terminal, and plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10
# These log a lost connection with tracebacks, and the command's own error says the same in a line.
_SILENCED = ("distributed.client", "distributed.batched")


class _Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._bars: Progress | None = None
        self._current_bar: TaskID | None = None
        self._stage_began = 0.0
        self._last_line_printed = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "riskscale.progress":
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)
            return
        stage, done, total = cast(tuple[str, int, int], record.args)  # As ``runtime.tasks`` logs them.
        if sys.stderr.isatty():
            self._draw_bar(stage, done, total)
        else:
            self._print_line(stage, done, total)

    def stop_bars(self) -> None:
        if self._bars is not None:
            self._bars.stop()

    def _draw_bar(self, stage: str, done: int, total: int) -> None:
        if self._bars is None:
            from rich.console import Console  # It is slow to import, and most commands draw no bar.
            from rich.progress import Progress

            self._bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        is_new_stage = done == 0
        if self._current_bar is None or is_new_stage:
            self._bars.start()
            self._current_bar = self._bars.add_task(stage, total=total)
        self._bars.update(self._current_bar, completed=done)

    def _print_line(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        is_new_stage = done == 0
        if is_new_stage:
            self._stage_began = now
            self._last_line_printed = now
        elif now - self._last_line_printed >= _SECONDS_BETWEEN_LINES:
            self._last_line_printed = now
            tasks_a_second = done / (now - self._stage_began)
            time_left = timedelta(seconds=round((total - done) / tasks_a_second))
            print(f"{stage}: {done:,} of {total:,} tasks, about {time_left} left", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[None]:
    logger = logging.getLogger("riskscale")
    earlier_level = logger.level
    logger.setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).disabled = True
    display = _Display()
    logger.addHandler(display)
    try:
        yield
    finally:
        display.stop_bars()
        logger.removeHandler(display)
        logger.setLevel(earlier_level)
        for name in _SILENCED:
            logging.getLogger(name).disabled = False
