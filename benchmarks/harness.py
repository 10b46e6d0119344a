"""Time whole commands, and watch the memory of every process that they start."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import psutil

Name = TypeVar("Name")
GIB = 2**30
ROUNDS = int(os.environ.get("ROUNDS", "3"))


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
                status = process.wait(0.1)
                break
        seconds = time.perf_counter() - began
        if status:
            raise subprocess.CalledProcessError(status, command)
        output.seek(0)
        return Run(seconds, peaks.pop(process.pid, 0) / GIB, max(peaks.values(), default=0) / GIB, output.read())


def quickest(ways: dict[Name, Callable[[], Run]]) -> dict[Name, Run]:
    """Run the commands in turn, for some rounds. Other load only adds time, so each keeps its least, and its peak."""
    rounds = [[way() for way in ways.values()] for _ in range(ROUNDS)]
    return {
        name: replace(
            min(runs, key=lambda run: run.seconds),
            client_gib=max(run.client_gib for run in runs),
            worker_gib=max(run.worker_gib for run in runs),
        )
        for name, runs in zip(ways, zip(*rounds, strict=True), strict=True)
    }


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
