"""Write ``riskscale/__init__.pyi``, which is what type checkers and editors see of the public interface.

The public functions get their signatures and docstrings from their options at run time, and load on first use. No
static tool can follow either step, so the stub spells out the outcome.
"""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import get_type_hints

import riskscale
from riskscale.options import accepted, options_of
from riskscale.options.accepted import OptionKind

STUB = Path(__file__).parents[1] / "riskscale" / "__init__.pyi"


def stub_text() -> str:
    imports: dict[str, set[str]] = defaultdict(set)
    imports[accepted.__name__] = _aliases_of_kinds()
    definitions = []
    for name in sorted(riskscale.__all__):
        value = getattr(riskscale, name)
        if hasattr(value, "__wrapped__"):  # By ``options.takes``.
            returned = get_type_hints(value.__wrapped__)["return"]
            if returned.__module__ != "builtins":
                imports[returned.__module__].add(returned.__name__)
            definitions.append(_definition(name, value, returned))
        else:
            imports[_home_of(name, value)].add(name)
    parts = [
        "# Written by `./dev stub`, from the options and the docstrings. Change those, and run it again.",
        f'"""{inspect.cleandoc(riskscale.__doc__ or "").splitlines()[0]}"""',
        "from collections.abc import Mapping, Sequence",
        "\n".join(_import_line(module, imports[module]) for module in sorted(imports)),
        "__all__ = [\n" + "".join(f'    "{name}",\n' for name in sorted(riskscale.__all__)) + "]",
        *definitions,
    ]
    return "\n\n".join(parts) + "\n"


def _aliases_of_kinds() -> set[str]:
    words = {word for kind in OptionKind for word in re.findall(r"\w+", kind.value)}
    imported_by_the_stub = {"Mapping", "Sequence"}
    return {word for word in words - imported_by_the_stub if hasattr(accepted, word)}


def _home_of(name: str, value: object) -> str:
    if name == "__version__":
        return "riskscale.version"
    return "." if inspect.ismodule(value) else value.__module__


def _import_line(module: str, names: set[str]) -> str:
    """Jedi takes a name to be exported only if it is imported as itself, whatever ``__all__`` says."""
    spelled = [f"{name} as {name}" if name in riskscale.__all__ else name for name in sorted(names)]
    return f"from {module} import {', '.join(spelled)}"


def _definition(name: str, function: Callable[..., object], returned: type) -> str:
    parameters = "".join(f"    {parameter},\n" for parameter in _parameters(function))
    returned_name = "None" if returned is NoneType else returned.__name__
    escaped = (inspect.getdoc(function) or "").replace("\\", "\\\\")
    docstring = textwrap.indent(f'"""{escaped}\n"""', "    ")
    return f"def {name}(\n{parameters}) -> {returned_name}:\n{docstring}"


def _parameters(function: Callable[..., object]) -> list[str]:
    positional = []
    keyword_only = []
    for parameter in inspect.signature(function).parameters.values():
        text = f"{parameter.name}: {parameter.annotation}"
        if parameter.default is not parameter.empty:
            text += f" = {parameter.default!r}"
        if parameter.kind is parameter.KEYWORD_ONLY:
            keyword_only.append(text)
        else:
            positional.append(text)
    struct = get_type_hints(inspect.unwrap(function))["options"]
    if any(option.takes_the_rest for option in options_of(struct)):
        return [*positional, "*further: PathLike", *keyword_only]
    if keyword_only:
        return [*positional, "*", *keyword_only]
    return positional


if __name__ == "__main__":
    STUB.write_text(stub_text(), "utf-8")
