"""Run the tests in a copy of the tree: once unchanged, to learn which tests reach each line, and then on mutants.

Each run is forked from a process that has already imported the libraries, but nothing of riskscale.
"""

import gc
import multiprocessing
import os
import resource
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import coverage
import msgspec
import pytest

LIBRARIES = [
    *("cosmic_ray.mutating", "coverage", "dask.array", "distributed", "h5py", "hypothesis.strategies", "jinja2"),
    *("matplotlib.figure", "matplotlib.style", "numba.np.arraymath", "numba.typed", "obstore", "onnxruntime"),
    *("pandas", "pyarrow.compute", "pytest", "scipy.optimize", "scipy.stats", "xarray", "zarr"),
]
MOST_MEMORY = 6 * 2**30
# A test has hung when it takes this many seconds, plus this many times what it took without the mutant.
LEAST_PATIENCE, SLOWDOWN = 20, 5
QUICK_SECONDS = 0.5
ON_IMPORT = ""  # The name that coverage gives to whatever runs outside a test.

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(LIBRARIES)


@dataclass
class Baseline:
    """What the tests did without a mutant."""

    seconds: dict[str, float] = field(default_factory=dict)
    # For the tests that share a fixture or its values with others: the fixtures, by file and name.
    shared: dict[str, set[str]] = field(default_factory=dict)
    reaching: dict[str, dict[int, set[str]]] = field(default_factory=dict)  # The tests, by file and line.

    def tests_for(self, file: str, lines: range | None) -> list[str]:
        """Every test that could notice a change to these lines, the likeliest and quickest first."""
        by_line = self.reaching.get(file, {})
        direct = {test for line in lines or () for test in by_line.get(line, ())}
        if not direct or ON_IMPORT in direct:  # It runs on import, or perhaps in a worker process, which is not traced.
            direct = {test for tests in by_line.values() for test in tests}
            chosen = set(self.seconds)
        else:
            # A fixture is built for the first test that asks, and what it memoises is worked out only once.
            fixtures = {name for test in direct for name in self.shared.get(test, ())}
            chosen = direct | {test for test, names in self.shared.items() if names & fixtures}

        def order(test: str) -> tuple[bool, bool, bool, str, float]:
            test_file = test.partition("::")[0]
            is_far = Path(file).stem not in Path(test_file).stem
            is_slow = test in self.shared or self.seconds[test] > QUICK_SECONDS
            # The tests of one file stay together if they share a fixture, or it would be built again for each.
            together = test_file if test in self.shared else ""
            return is_slow, is_far, test not in direct and not together, together, self.seconds[test]

        return sorted(chosen, key=order)

    def patience(self, test: str) -> int:
        """In seconds. A test may have to build a fixture that another test built in the baseline."""
        fixtures = self.shared.get(test, set())
        building = max((self.seconds[other] for other, names in self.shared.items() if names & fixtures), default=0)
        return round(LEAST_PATIENCE + SLOWDOWN * (self.seconds[test] + building))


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
class _Trial:
    """A pytest plugin that runs the given tests in order, and ends the process as soon as the outcome is known."""

    patience: dict[str, int]  # For each test.
    running: Path  # It holds the name of the test that is running.

    def pytest_load_initial_conftests(self) -> None:
        self.running.write_text("import")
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


def _pytest(tree: Path, paths: list[str], plugin: object) -> None:
    gc.freeze()  # Or each collection would copy the pages of all the libraries.
    os.setsid()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    os.chdir(tree)
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = str(tree)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = False
    with (tree / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    options = ["--quiet", "--exitfirst", "--disable-warnings", "-p", "no:cacheprovider", f"--basetemp={tree / 'tmp'}"]
    status = pytest.main([*options, *paths], [plugin])
    sys.stdout.flush()
    os._exit(status)


def _exit_status(tree: Path, paths: list[str], plugin: object) -> int:
    process = _processes.Process(target=_pytest, args=(tree, paths, plugin))
    process.start()
    try:
        process.join()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Any workers that it left.
    return process.exitcode


def run_baseline(tree: Path, paths: list[str]) -> Baseline:
    """It also leaves the tree's bytecode and numba's cache warm."""
    output = tree.parent / "baseline.json"
    if _exit_status(tree, paths, _Recorder(output)):
        sys.exit(f"{(tree / 'log').read_text()}\nThe tests must pass without a mutant.")
    return msgspec.json.decode(output.read_bytes(), type=Baseline)


def first_failure(tree: Path, tests: list[str], baseline: Baseline) -> str | None:
    """The first of these tests to fail in the tree, or None if they all pass."""
    trial = _Trial({test: baseline.patience(test) for test in tests}, tree / "running")
    files = sorted({test.partition("::")[0] for test in tests})
    status = _exit_status(tree, files, trial)
    if status == pytest.ExitCode.OK:
        return None
    return trial.running.read_text() + (" (timed out)" if status == -signal.SIGALRM else "")
