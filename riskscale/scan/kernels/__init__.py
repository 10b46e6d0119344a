"""All of the numba code. This file has the decorators that compile it, so that the options are set in one place.

``tiles`` counts the scores of a tile into a ``tally``, ``vectors`` scores embeddings, ``lanes`` has the SIMD operations
that they use, and ``int8`` multiplies quantised embeddings.
"""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile without the GIL, and cache the code if any folder is writable."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def inlined_kernel(function: Callable[..., Any]) -> Any:
    """A part of a kernel that is too short to repay a call."""
    return kernel(function, forceinline=True)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, and so vectorised. Full fastmath would also assume away NaN."""
    return kernel(function, fastmath={"reassoc", "nsz"})
