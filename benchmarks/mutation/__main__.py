"""Run the tests on a random sample of mutants, and list the mutants that no test notices."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.mutation.judges import Baseline, run_baseline
from benchmarks.mutation.mutants import Mutant, sites_in
from benchmarks.mutation.trial import Outcome, Trial

ROOT = Path(__file__).parents[2]
PACKAGES = ["analysis", "models", "neighbours", "fusion"]
# Never tests/released: a pinned output notices any change, right or wrong.
JUDGES = [f"tests/{package}" for package in PACKAGES]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    parser.add_argument("targets", nargs="*", default=PACKAGES, help="packages of riskscale, or paths of its files")
    parser.add_argument("--count", type=int, default=150, help="how many mutants to draw (150)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the draw (a fresh one)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="mutants at a time (one a core)")
    parser.add_argument("--tests", nargs="+", default=JUDGES, help="judge by only these files or folders")
    parser.add_argument("--survivors", type=Path, metavar="RESULTS", help="try again the survivors of an earlier run")
    parser.add_argument("--alone", action="store_true", help="never try mutants together, which is far slower")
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


def test_files_of(target: str) -> list[str]:
    path = ROOT / target
    if not path.exists():
        sys.exit(f"There is no {target}. Give --tests paths from the root of the checkout.")
    return [str(file.relative_to(ROOT)) for file in (path.rglob("test_*.py") if path.is_dir() else [path])]


def copy_checkout(scratch: Path) -> Path:
    tree = scratch / "tree"
    for folder in ("riskscale", "tests", "benchmarks"):
        shutil.copytree(ROOT / folder, tree / folder)
    shutil.copy2(ROOT / "pyproject.toml", tree)
    (scratch / "shared").symlink_to(ROOT.parent / "shared")  # Tests look for the public data beside the tree.
    return tree


def draw(tree: Path, files: list[str], count: int, seed: int) -> list[Mutant]:
    sites = [site for file in files for site in sites_in(tree, file)]
    sample = random.Random(seed).sample(sites, min(count, len(sites)))
    print(f"{len(sample)} of {len(sites):,} mutants, drawn with --seed {seed}.")
    return [site.mutant(tree) for site in sample]


def survivors_in(results: Path, tree: Path) -> list[Mutant]:
    """They are found by their diffs, since lines may have moved."""
    outcomes = msgspec.json.decode(results.read_bytes(), type=list[Outcome])
    survivors = [outcome.mutant for outcome in outcomes if outcome.caught_by is None]
    files = {mutant.file for mutant in survivors}
    sites = [site for file in files if (tree / file).exists() for site in sites_in(tree, file)]
    found = []
    for old in survivors:
        alike = [site for site in sites if (site.file, site.operator) == (old.file, old.operator)]
        alike.sort(key=lambda site: abs(site.line - old.line))
        mutants = (site.mutant(tree) for site in alike)
        same = next((mutant for mutant in mutants if mutant.diff == old.diff), None)
        if same is None:
            print(f"Left out, since its line has changed: {old.file}:{old.line}\n{old.diff}")
        else:
            found.append(same)
    return found


def report(outcomes: list[Outcome]) -> None:
    survivors = [outcome.mutant for outcome in outcomes if outcome.caught_by is None]
    for mutant in sorted(survivors, key=lambda mutant: (mutant.file, mutant.line)):
        print(f"\n{mutant.file}:{mutant.line}\n{mutant.diff}")
    caught = len(outcomes) - len(survivors)
    print(f"\nThe tests caught {caught} of {len(outcomes)} mutants ({caught / len(outcomes):.1%}).")


def main() -> None:
    arguments = parse_arguments()
    files = sorted({file for target in arguments.targets for file in files_of(target)})
    test_files = sorted({file for target in arguments.tests for file in test_files_of(target)})
    results = ROOT / ".mutants" / f"{time.strftime('%Y%m%d-%H%M%S')}.json"
    results.parent.mkdir(exist_ok=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The jobs already fill the cores.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        tree = copy_checkout(Path(scratch).resolve())
        if arguments.survivors:
            mutants = survivors_in(arguments.survivors, tree)
        else:
            mutants = draw(tree, files, arguments.count, arguments.seed)
        if not mutants:
            sys.exit("There are no mutants to try.")
        print(f"Running the tests without a mutant. Results will go to {results.relative_to(ROOT)}.", flush=True)
        baseline = Baseline()
        for part in pool.map(partial(run_baseline, tree), test_files):
            baseline.add(part)
        trial = Trial(tree, baseline, mutants, results)
        trial.run(pool, alone=arguments.alone)
        report(trial.outcomes())


if __name__ == "__main__":
    main()
