"""Forecast how the accuracy of a biometric search falls as its gallery grows.

The names exported here are the public interface. They load on first use, which keeps ``--help`` quick.
Type checkers and editors read ``__init__.pyi`` in place of this file, and ``./dev stub`` writes that.
"""

from importlib import import_module

from riskscale.errors import InputError
from riskscale.version import __version__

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
    "commands.fuse": ["fuse"],
    "result": ["Result"],
    "tbt.estimator": ["TBT"],
    "commands.evaluate_tbt": ["evaluate_tbt"],
    "commands.apply_tbt": ["apply_tbt"],
    "commands.train_tbt": ["train_tbt"],
}
_HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = ["InputError", "__version__", "plots", *_HOMES]


def __getattr__(name: str) -> object:
    if name == "plots":
        return import_module("riskscale.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'riskscale' has no attribute {name!r}")
    home = import_module(f"riskscale.{_HOMES[name]}")
    return getattr(home, name)


def __dir__() -> list[str]:
    return __all__
