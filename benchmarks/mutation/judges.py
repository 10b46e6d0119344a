"""Run the tests in a copy of the tree: once unchanged, to learn which tests reach each line, and then on mutants.

Each run is forked from a process that has already imported the libraries, but nothing of riskscale.
"""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import coverage
import msgspec
import pytest

LIBRARIES = [
    *("cosmic_ray.mutating", "coverage", "dask.array", "distributed", "h5py", "hypothesis.strategies", "jinja2"),
    *("matplotlib.figure", "matplotlib.style", "numba.np.arraymath", "numba.typed", "obstore"),
    *("pandas", "pyarrow.compute", "pytest", "scipy.optimize", "scipy.stats", "xarray", "zarr"),
]
MOST_MEMORY = 6 * 2**30
# A test has hung when it takes this many seconds, plus this many times what it took without the mutant.
LEAST_PATIENCE, SLOWDOWN = 20, 5
ON_IMPORT = ""  # The name that coverage gives to whatever runs outside a test.
IMPORT = "import"  # In place of a test, for a failure before any has started.

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(LIBRARIES)


@dataclass
class Baseline:
    """What the tests did without a mutant."""

    seconds: dict[str, float] = field(default_factory=dict)
    # For the tests that share a fixture or its values with others: the fixtures, by file and name.
    shared: dict[str, set[str]] = field(default_factory=dict)
    reaching: dict[str, dict[int, set[str]]] = field(default_factory=dict)  # The tests, by file and line.

    def add(self, other: "Baseline") -> None:
        self.seconds |= other.seconds
        self.shared |= other.shared
        for file, by_line in other.reaching.items():
            for line, tests in by_line.items():
                self.reaching.setdefault(file, {}).setdefault(line, set()).update(tests)

    def tests_for(self, file: str, lines: range | None) -> list[str]:
        """Every test that could notice a change to these lines, the nearest and quickest first."""
        by_line = self.reaching.get(file, {})
        direct = {test for line in lines or () for test in by_line.get(line, ())}
        if not direct or ON_IMPORT in direct:  # It runs on import, or perhaps in a worker process, which is not traced.
            direct = {test for tests in by_line.values() for test in tests}
            chosen = set(self.seconds)
        else:
            # A fixture is built for the first test that asks, and what it memoises is worked out only once.
            fixtures = {name for test in direct for name in self.shared.get(test, ())}
            chosen = direct | {test for test, names in self.shared.items() if names & fixtures}

        def distance(test: str) -> tuple[bool, bool, bool, float]:
            source, tests = Path(file), Path(file_of(test))
            is_namesake = source.stem in tests.stem and test not in self.shared
            return test not in direct, not is_namesake, source.parent.name != tests.parent.name, self.cost(test)

        return sorted(chosen, key=distance)

    def cost(self, test: str) -> float:
        """In seconds. A test may have to build a fixture that another test built in the baseline."""
        fixtures = self.shared.get(test, set())
        sharing = [self.seconds[other] for other, names in self.shared.items() if names & fixtures]
        return max(sharing, default=self.seconds[test])


def file_of(test: str) -> str:
    return test.partition("::")[0]


class _Recorder:
    """A pytest plugin that writes a Baseline."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.baseline = Baseline(seconds=defaultdict(float))

    def pytest_load_initial_conftests(self) -> None:
        self.tracer = coverage.Coverage(data_file=None, include=["riskscale/*"], config_file=False)
        self.tracer.start()

    def pytest_runtest_protocol(self, item: pytest.Function) -> None:
        self.tracer.switch_context(item.nodeid)
        _forget_cached_results()
        for name, definitions in item._fixtureinfo.name2fixturedefs.items():
            fixture = definitions[-1]
            if fixture.scope != "function" and not fixture._autouse and name not in ("tmp_path_factory", "public_data"):
                self.baseline.shared.setdefault(item.nodeid, set()).add(f"{fixture.baseid}:{name}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.baseline.seconds[report.nodeid] += report.duration

    def pytest_sessionfinish(self) -> None:
        self.tracer.stop()
        traced = self.tracer.get_data()
        for path in traced.measured_files():
            by_line = {line: set(tests) for line, tests in traced.contexts_by_lineno(path).items()}
            self.baseline.reaching[str(Path(path).relative_to(Path.cwd()))] = by_line
        self.output.write_bytes(msgspec.json.encode(self.baseline))


def _forget_cached_results() -> None:
    """A test that is handed a cached result would seem not to depend on the lines that made it."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("riskscale.", "tests.")):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


@dataclass
class _Runner:
    """A pytest plugin that runs the given tests in order, and ends the process as soon as the outcome is known."""

    patience: dict[str, int]  # For each test.
    running: Path  # It holds the name of the test that is running.

    def pytest_load_initial_conftests(self) -> None:
        self.running.write_text(IMPORT)
        signal.alarm(3 * LEAST_PATIENCE)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        collected = {item.nodeid: item for item in items}
        items[:] = [collected[test] for test in self.patience if test in collected]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.running.write_text(nodeid)
        signal.alarm(self.patience[nodeid])

    def pytest_runtest_makereport(self, call: pytest.CallInfo) -> None:
        if call.excinfo and not call.excinfo.errisinstance((pytest.skip.Exception, pytest.xfail.Exception)):
            os._exit(pytest.ExitCode.TESTS_FAILED)


def _pytest(tree: Path, scratch: Path, paths: list[str], plugin: object) -> None:
    gc.freeze()  # Or each collection would copy the pages of all the libraries.
    os.setsid()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    os.chdir(tree)
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = False
    with (scratch / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    options = [
        "--quiet",
        "--exitfirst",
        "--disable-warnings",
        "-p",
        "no:cacheprovider",
        f"--basetemp={scratch / 'tmp'}",
    ]
    status = pytest.main([*options, *paths], [plugin])
    sys.stdout.flush()
    os._exit(status)


def _exit_status(tree: Path, scratch: Path, paths: list[str], plugin: object) -> int:
    process = _processes.Process(target=_pytest, args=(tree, scratch, paths, plugin))
    process.start()
    try:
        process.join()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Any workers that it left.
    return process.exitcode


def run_baseline(tree: Path, test_file: str) -> Baseline:
    """It also leaves the tree's bytecode and numba's cache warm."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        if _exit_status(tree, scratch, [test_file], _Recorder(scratch / "baseline")):
            sys.exit(f"{(scratch / 'log').read_text()}\n{test_file} must pass without a mutant.")
        return msgspec.json.decode((scratch / "baseline").read_bytes(), type=Baseline)


def first_failure(tree: Path, tests: list[str], baseline: Baseline) -> str | None:
    """The first of these tests to fail or hang in the tree, or IMPORT, or None if they all pass."""
    patience = {test: round(LEAST_PATIENCE + SLOWDOWN * baseline.cost(test)) for test in tests}
    runner = _Runner(patience, tree / "running")
    status = _exit_status(tree, tree, sorted(set(map(file_of, tests))), runner)
    if status == -signal.SIGALRM:
        print(f"{runner.running.read_text()} timed out.", flush=True)
    return None if status == pytest.ExitCode.OK else runner.running.read_text()
