"""The command as a process of its own, which may therefore set the garbage collector."""

import gc

from riskscale.cli import main


def run() -> int:
    # Each full collection walks all that the libraries have loaded, which is a fifth of a small job's time.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    try:
        return main()
    finally:
        gc.freeze()  # Python would collect several more times on its way out.


if __name__ == "__main__":
    raise SystemExit(run())
