"""The command as a process of its own, which may therefore make changes that a library should not."""

import gc

from riskscale.cli import main


def run() -> int:
    # Each collection walks much of what the libraries have loaded, which is a fifth of a small job's time.
    gc.set_threshold(20_000, 20, 100)
    try:
        return main()
    finally:
        gc.freeze()  # Python would collect several more times on its way out.


if __name__ == "__main__":
    raise SystemExit(run())
