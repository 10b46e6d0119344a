"""Run the tests on a random sample of mutants, and list the mutants that no test notices."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.mutation.judges import Baseline, first_failure, run_baseline
from benchmarks.mutation.mutants import Mutant, mutants_of

ROOT = Path(__file__).parents[2]
PACKAGES = ["analysis", "models", "neighbours", "fusion"]
# Never tests/released: a pinned output notices any change, right or wrong.
JUDGES = [*(f"tests/{package}" for package in PACKAGES), "tests/test_searches.py"]


@dataclass(frozen=True)
class Outcome:
    mutant: Mutant
    diff: str
    caught_by: str | None
    seconds: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    parser.add_argument("targets", nargs="*", default=PACKAGES, help="packages of riskscale, or paths of its files")
    parser.add_argument("--count", type=int, default=150, help="how many mutants to draw (150)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the draw (a fresh one)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="mutants at a time (one a core)")
    parser.add_argument("--tests", nargs="+", default=JUDGES, help="judge by only these files or folders")
    parser.add_argument("--survivors", type=Path, metavar="RESULTS", help="try again the survivors of an earlier run")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1:
        parser.error("--count and --jobs must be at least 1")
    return arguments


def files_of(target: str) -> list[str]:
    path = ROOT / target if (ROOT / target).exists() else ROOT / "riskscale" / target
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    if not path.exists() or not path.is_relative_to(ROOT / "riskscale"):
        sys.exit(f"{target} is neither a package nor a file of riskscale. Try one of {', '.join(PACKAGES)}.")
    return [str(file.relative_to(ROOT)) for file in files]


def copy_checkout(scratch: Path) -> Path:
    tree = scratch / "tree"
    for folder in ("riskscale", "tests", "benchmarks"):
        shutil.copytree(ROOT / folder, tree / folder)
    shutil.copy2(ROOT / "pyproject.toml", tree)
    (scratch / "shared").symlink_to(ROOT.parent / "shared")  # Tests look for the public data beside the tree.
    return tree


def draw(tree: Path, files: list[str], count: int, seed: int) -> list[Mutant]:
    mutants = [mutant for file in files for mutant in mutants_of(tree, file)]
    sample = random.Random(seed).sample(mutants, min(count, len(mutants)))
    print(f"{len(sample)} of {len(mutants):,} mutants, drawn with --seed {seed}.")
    return sample


def survivors_in(results: Path, tree: Path) -> list[Mutant]:
    """They are found by their diffs, since lines may have moved."""
    outcomes = msgspec.json.Decoder(Outcome).decode_lines(results.read_bytes())
    survivors = [outcome for outcome in outcomes if outcome.caught_by is None]
    files = {outcome.mutant.file for outcome in survivors}
    mutants = [mutant for file in files if (tree / file).exists() for mutant in mutants_of(tree, file)]
    found = []
    for outcome in survivors:
        old = outcome.mutant
        alike = [new for new in mutants if (new.file, new.operator) == (old.file, old.operator)]
        alike.sort(key=lambda new: abs(new.occurrence - old.occurrence))
        same = next((new for new in alike if new.diff(tree) == outcome.diff), None)
        if same is None:
            print(f"Left out, since its line has changed: {old.file}:{old.line}\n{outcome.diff}")
        else:
            found.append(same)
    return found


def judge(mutant: Mutant, tree: Path, baseline: Baseline) -> Outcome:
    start = time.monotonic()
    tests = baseline.tests_for(mutant.file, mutant.statement(tree))
    with tempfile.TemporaryDirectory(dir=tree.parent, ignore_cleanup_errors=True) as folder:
        copy = Path(folder)
        shutil.copytree(tree, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tmp"))
        (copy / mutant.file).write_text(mutant.source(tree))
        caught_by = first_failure(copy, tests, baseline)
    return Outcome(mutant, mutant.diff(tree), caught_by, round(time.monotonic() - start, 1))


def report(outcomes: list[Outcome]) -> None:
    survivors = [outcome for outcome in outcomes if outcome.caught_by is None]
    for outcome in sorted(survivors, key=lambda outcome: (outcome.mutant.file, outcome.mutant.line)):
        print(f"\n{outcome.mutant.file}:{outcome.mutant.line}\n{outcome.diff}")
    if outcomes:
        caught = len(outcomes) - len(survivors)
        print(f"\nThe tests caught {caught} of {len(outcomes)} mutants ({caught / len(outcomes):.1%}).")


def main() -> None:
    arguments = parse_arguments()
    files = sorted({file for target in arguments.targets for file in files_of(target)})
    results = ROOT / ".mutants" / f"{time.strftime('%Y%m%d-%H%M%S')}.jsonl"
    results.parent.mkdir(exist_ok=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The jobs already fill the cores.
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        tree = copy_checkout(Path(scratch).resolve())
        if arguments.survivors:
            mutants = survivors_in(arguments.survivors, tree)
        else:
            mutants = draw(tree, files, arguments.count, arguments.seed)
        print(f"Running the tests without a mutant. Results will go to {results.relative_to(ROOT)}.", flush=True)
        baseline = run_baseline(tree, arguments.tests)
        try:
            for done in as_completed([pool.submit(judge, mutant, tree, baseline) for mutant in mutants]):
                outcome = done.result()
                outcomes.append(outcome)
                with results.open("ab") as file:
                    file.write(msgspec.json.encode(outcome) + b"\n")
                place = f"{outcome.mutant.file}:{outcome.mutant.line}"
                print(
                    f"{len(outcomes):4} {place:44}{outcome.seconds:6} s  {outcome.caught_by or 'SURVIVED'}", flush=True
                )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            report(outcomes)


if __name__ == "__main__":
    main()
