"""The command as a process of its own, which may therefore make changes that a library should not."""

import gc
import sys
from importlib.abc import MetaPathFinder

from riskscale.cli import main
from riskscale.report.ahead import start_drawing_process

_WRITES_A_REPORT = ("audit", "duplicates", "demo")
_READS_IDS = (*_WRITES_A_REPORT, "predict", "compare", "history", "fuse", "plan")


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_pandas_from_arrow() -> None:
    """On its first conversion, Arrow imports pandas, if it can, to see whether it was given a Series. It never is."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    pyarrow.array([0])
    sys.meta_path.remove(finder)


def run() -> int:
    # Each collection walks much of what the libraries have loaded, which is a fifth of a small job's time.
    gc.set_threshold(20_000, 20, 100)
    command = "" if {"-h", "--help"} & set(sys.argv) else "".join(sys.argv[1:2])
    if command in _WRITES_A_REPORT:
        start_drawing_process()
    if command in _READS_IDS:
        _keep_pandas_from_arrow()
    try:
        return main()
    finally:
        gc.freeze()  # Python would collect several more times on its way out.


if __name__ == "__main__":
    raise SystemExit(run())
