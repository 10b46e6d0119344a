"""Time whole commands, and watch the memory of every process that they start."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

GIB = 2**30


@dataclass(frozen=True)
class Run:
    seconds: float
    client_gib: float
    worker_gib: float  # The peak of the largest child process.
    output: str


def measure(*command: object, **environment: str) -> Run:
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=output, env=os.environ | environment)
        while True:
            with contextlib.suppress(psutil.Error):
                for member in [process, *process.children(recursive=True)]:
                    peaks[member.pid] = max(peaks.get(member.pid, 0), member.memory_info().rss)
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.2)
                break
        seconds = time.perf_counter() - began
        if status:
            raise subprocess.CalledProcessError(status, command)
        output.seek(0)
        return Run(seconds, peaks.pop(process.pid, 0) / GIB, max(peaks.values(), default=0) / GIB, output.read())


def python(*arguments: object) -> Run:
    return measure(sys.executable, *arguments)


def riskscale(*arguments: object, **environment: str) -> Run:
    return measure(sys.executable, "-m", "riskscale", *arguments, **environment)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{psutil.cpu_count()} cores of {names[0] if names else platform.processor()}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
