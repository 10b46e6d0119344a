"""Find a test that catches each mutant.

The nearest tests catch most mutants in a second or two. A survivor must pass every test that could catch it, which
takes minutes, so the mutants that are left take the other tests together. A mutant is caught only if a test fails
on it alone.
"""

import math
import shutil
import tempfile
import threading
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path

import msgspec

from benchmarks.mutation.judges import IMPORT, Baseline, file_of, first_failure
from benchmarks.mutation.mutants import Mutant, apply, overlap

SECONDS_ALONE = 12  # Of its nearest tests, that each mutant takes by itself.


@dataclass(frozen=True)
class Outcome:
    mutant: Mutant
    caught_by: str | None


class Trial:
    def __init__(self, tree: Path, baseline: Baseline, mutants: list[Mutant], results: Path) -> None:
        self.tree = tree
        self.baseline = baseline
        self.results = results
        self.caught_by: dict[Mutant, str | None] = dict.fromkeys(mutants)
        self.untried = {mutant: baseline.tests_for(mutant.file, mutant.statement(tree)) for mutant in mutants}
        self.passes_by_itself: dict[str, bool] = {}
        self.recording = threading.Lock()

    def run(self, pool: Executor, *, alone: bool) -> None:
        self._save()
        list(pool.map(partial(self._try_nearest, seconds=math.inf if alone else SECONDS_ALONE), self.caught_by))
        left = [mutant for mutant, test in self.caught_by.items() if test is None]
        print(f"{len(left)} passed their nearest tests, and now take the others.", flush=True)
        by_file = [list(tests) for _, tests in groupby(self.baseline.seconds, file_of)]
        list(pool.map(partial(self._try_together, left), by_file))

    def outcomes(self) -> list[Outcome]:
        return [Outcome(mutant, test) for mutant, test in self.caught_by.items()]

    def _try_nearest(self, mutant: Mutant, seconds: float) -> None:
        tests = self.untried[mutant]
        spent = accumulate(map(self.baseline.cost, tests))
        count = 1 + sum(total < seconds for total in spent)
        self._try_together([mutant], tests[:count])
        self.untried[mutant] = tests[count:]

    def _try_together(self, mutants: list[Mutant], tests: list[str]) -> None:
        mutants = [
            mutant for mutant in mutants if not self.caught_by[mutant] and set(tests) & set(self.untried[mutant])
        ]
        wanted = {test for mutant in mutants for test in self.untried[mutant]}
        tests = [test for test in tests if test in wanted]
        if not tests:
            return
        failure = IMPORT if overlap(mutants) else self._first_failure(mutants, tests)
        if failure is None:
            return
        if self._fails_anyway(failure):
            print(f"{failure} is no judge: run by itself, it fails without a mutant.", flush=True)
        elif len(mutants) == 1:
            self._record(mutants[0], failure)
        else:
            for half in (mutants[::2], mutants[1::2]):
                self._try_together(half, tests if failure == IMPORT else [failure])
        if failure != IMPORT:
            self._try_together(mutants, tests[tests.index(failure) + 1 :])

    def _fails_anyway(self, test: str) -> bool:
        """A test that shares a fixture may rely on what an earlier test did to it, and would then catch any mutant."""
        if test in self.baseline.shared and test not in self.passes_by_itself:
            self.passes_by_itself[test] = self._first_failure([], [test]) is None
        return not self.passes_by_itself.get(test, True)

    def _first_failure(self, mutants: list[Mutant], tests: list[str]) -> str | None:
        with tempfile.TemporaryDirectory(dir=self.tree.parent, ignore_cleanup_errors=True) as folder:
            copy = Path(folder)
            shutil.copytree(self.tree, copy, dirs_exist_ok=True)
            apply(mutants, copy)
            return first_failure(copy, tests, self.baseline)

    def _record(self, mutant: Mutant, test: str) -> None:
        with self.recording:
            self.caught_by[mutant] = test
            self._save()
            caught = sum(map(bool, self.caught_by.values()))
            print(f"{caught:4} {mutant.file}:{mutant.line} is caught by {test}", flush=True)

    def _save(self) -> None:
        self.results.write_bytes(msgspec.json.format(msgspec.json.encode(self.outcomes())))
