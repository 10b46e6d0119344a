"""Forecast how the accuracy of a biometric search falls as its gallery grows.

The names exported here are the public interface. They load on first use, which keeps ``--help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from riskscale.errors import InputError
from riskscale.version import __version__

if TYPE_CHECKING:
    from riskscale import plots
    from riskscale.analysis.sample_size import sample_size
    from riskscale.commands.apply_tbt import apply_tbt
    from riskscale.commands.audit import run_audit
    from riskscale.commands.demo import demo
    from riskscale.commands.duplicates import find_duplicates
    from riskscale.commands.evaluate_tbt import evaluate_tbt
    from riskscale.commands.finished import build_report, compare, history, predict, read_result
    from riskscale.commands.import_data import import_data
    from riskscale.commands.plan import plan
    from riskscale.commands.simulate import simulate
    from riskscale.commands.train_tbt import train_tbt
    from riskscale.commands.verify import verify
    from riskscale.fusion.job import fuse
    from riskscale.result import Result
    from riskscale.tbt.estimator import TBT

_NAMES_IN = {
    "analysis.sample_size": ["sample_size"],
    "commands.plan": ["plan"],
    "commands.finished": ["build_report", "compare", "history", "predict", "read_result"],
    "commands.demo": ["demo"],
    "commands.duplicates": ["find_duplicates"],
    "commands.audit": ["run_audit"],
    "commands.import_data": ["import_data"],
    "commands.simulate": ["simulate"],
    "commands.verify": ["verify"],
    "fusion.job": ["fuse"],
    "result": ["Result"],
    "tbt.estimator": ["TBT"],
    "commands.evaluate_tbt": ["evaluate_tbt"],
    "commands.apply_tbt": ["apply_tbt"],
    "commands.train_tbt": ["train_tbt"],
}
_HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = ["InputError", "__version__", "plots", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("riskscale.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'riskscale' has no attribute {name!r}")
    return getattr(import_module(f"riskscale.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
