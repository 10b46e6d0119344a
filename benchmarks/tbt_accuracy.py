"""Every method on the ORL and Yale B faces, under the paper's protocol."""

import tempfile

from benchmarks.harness import print_table
from benchmarks.public import path_of
from riskscale import evaluate_tbt

SETS = {
    "orl": {"train_per_subject": 3, "resize": (46, 56), "configurations": ["P80L39", "P40L39"]},
    "yaleb": {"train_per_subject": 6, "configurations": ["P190L37", "P100L37"]},
}


def main() -> None:
    for name, options in SETS.items():
        with tempfile.TemporaryDirectory() as out:
            evaluation = evaluate_tbt(path_of(name), out, **options)
        rows = [
            [
                f"`{row.method}`",
                row.configuration,
                *(f"{100 * figure.mean:.1f} ± {100 * figure.deviation:.1f}" for figure in (row.eer, row.rank1)),
                *(
                    f"{100 * figure.mean:.1f}"
                    for figure in (row.far, row.frr, row.threshold_cv, row.probe_threshold_cv)
                ),
            ]
            for row in evaluation.rows
        ]
        print_table([name, "Dimensions", "EER", "Rank 1", "FAR", "FRR", "CV by centres", "CV by probes"], rows)


if __name__ == "__main__":
    main()
