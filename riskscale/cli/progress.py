"""Show the library's log on standard error: bars in a terminal, and plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, cast

from riskscale.cli.screen import wrapped

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

# At first. The wait for the next line of progress doubles, so that a short job's answer stays on one screen.
_SECONDS_BETWEEN_LINES = 10
_MOST_SECONDS_BETWEEN_LINES = 300
_MOST_PROGRESS_ON_SCREEN = 5  # Lines, of five minutes' work. A longer log is no reason to cut the warnings short.
# These log a lost connection with tracebacks, and the command's own error says the same in a line.
_SILENCED = ("distributed.client", "distributed.batched")


class _Display(logging.Handler):
    def __init__(self, one_screen: bool) -> None:
        super().__init__()
        self._lines_of_messages = 0
        self._lines_of_progress = 0
        self._one_screen = one_screen
        self._seconds_between_lines = _SECONDS_BETWEEN_LINES
        self._bars: Progress | None = None
        self._current_bar: TaskID | None = None
        self._stage_began = 0.0
        self._last_line_printed = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "riskscale.progress":
            self._print_message(record)
            return
        stage, done, total = cast(tuple[str, int, int], record.args)  # As ``runtime.tasks`` logs them.
        if sys.stderr.isatty():
            self._draw_bar(stage, done, total)
        else:
            self._print_line(stage, done, total)

    @property
    def lines_on_screen(self) -> int:
        return self._lines_of_messages + min(self._lines_of_progress, _MOST_PROGRESS_ON_SCREEN)

    def stop_bars(self) -> None:
        if self._bars is not None:
            self._bars.stop()

    def _print_message(self, record: logging.LogRecord) -> None:
        if self._one_screen and hasattr(record, "notice"):  # It is in the result, and the screen has a place for it.
            return
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        message = prefix + record.getMessage()
        if self._one_screen:
            message = wrapped(getattr(record, "brief", message))
        print(message, file=sys.stderr)
        self._lines_of_messages += len(message.splitlines())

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
        elif now - self._last_line_printed >= self._seconds_between_lines:
            self._seconds_between_lines = min(2 * self._seconds_between_lines, _MOST_SECONDS_BETWEEN_LINES)
            self._last_line_printed = now
            tasks_a_second = done / (now - self._stage_began)
            time_left = timedelta(seconds=round((total - done) / tasks_a_second))
            print(f"{stage}: {done:,} of {total:,} tasks, about {time_left} left", file=sys.stderr)
            self._lines_of_progress += 1


@contextmanager
def show_progress(one_screen: bool = False) -> Iterator[_Display]:
    logger = logging.getLogger("riskscale")
    earlier_level = logger.level
    logger.setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).disabled = True
    display = _Display(one_screen)
    logger.addHandler(display)
    try:
        yield display
    finally:
        display.stop_bars()
        logger.removeHandler(display)
        logger.setLevel(earlier_level)
        for name in _SILENCED:
            logging.getLogger(name).disabled = False
