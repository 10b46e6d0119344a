"""Forecast how the accuracy of a biometric search falls as its gallery grows.

The names exported here are the public interface. They load on first use, which keeps ``--help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from riskscale.errors import InputError
from riskscale.version import __version__

if TYPE_CHECKING:
    from riskscale.analysis.changes import compare
    from riskscale.audit.cost import plan
    from riskscale.audit.folder import read_result
    from riskscale.audit.history import history
    from riskscale.audit.run import build_report, demo, predict, run_audit
    from riskscale.data.importing.importer import import_data
    from riskscale.data.simulate import simulate
    from riskscale.data.verification import verify
    from riskscale.tbt.estimator import TBT
    from riskscale.tbt.evaluation import evaluate_tbt
    from riskscale.tbt.graph import apply_tbt, train_tbt

_HOMES = {
    "build_report": "audit.run",
    "compare": "analysis.changes",
    "history": "audit.history",
    "demo": "audit.run",
    "import_data": "data.importing.importer",
    "plan": "audit.cost",
    "verify": "data.verification",
    "predict": "audit.run",
    "read_result": "audit.folder",
    "run_audit": "audit.run",
    "simulate": "data.simulate",
    "TBT": "tbt.estimator",
    "apply_tbt": "tbt.graph",
    "evaluate_tbt": "tbt.evaluation",
    "train_tbt": "tbt.graph",
}
__all__ = [
    "TBT",
    "InputError",
    "__version__",
    "apply_tbt",
    "build_report",
    "compare",
    "demo",
    "evaluate_tbt",
    "history",
    "import_data",
    "plan",
    "predict",
    "read_result",
    "run_audit",
    "simulate",
    "train_tbt",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'riskscale' has no attribute {name!r}")
    return getattr(import_module(f"riskscale.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
