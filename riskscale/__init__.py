"""Forecast how the accuracy of a biometric search falls as its gallery grows.

The names exported here are the public interface. They load on first use, which keeps ``--help`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from riskscale.errors import InputError
from riskscale.version import __version__

if TYPE_CHECKING:
    from riskscale.audit.demo import demo
    from riskscale.audit.folder import read_result
    from riskscale.audit.run import predict, run_audit
    from riskscale.data.simulate import simulate

_HOMES = {
    "demo": "audit.demo",
    "predict": "audit.run",
    "read_result": "audit.folder",
    "run_audit": "audit.run",
    "simulate": "data.simulate",
}
__all__ = ["InputError", "__version__", "demo", "predict", "read_result", "run_audit", "simulate"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'riskscale' has no attribute {name!r}")
    return getattr(import_module(f"riskscale.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
