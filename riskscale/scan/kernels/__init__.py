"""All of the numba code. This file has the decorators that compile it, so that the options are set in one place.

``tiles`` counts the scores of a tile into a ``tally``, ``vectors`` scores embeddings, ``lanes`` has the SIMD operations
that they use, and ``int8`` multiplies quantised embeddings.
"""

from collections.abc import Callable
from typing import TypedDict, TypeVar, Unpack

import numba

T = TypeVar("T")


class _Options(TypedDict, total=False):
    """numba's options. A kernel that leaves one out inherits it from the kernel that calls it."""

    forceinline: bool
    fastmath: set[str]


def kernel(function: Callable[..., T], **options: Unpack[_Options]) -> Callable[..., T]:
    """Compile without the GIL, and cache the code if any folder is writable."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
    except RuntimeError:  # There is no folder for the cache.
        return numba.njit(function, nogil=True, error_model="numpy", **options)


def inlined_kernel(function: Callable[..., T]) -> Callable[..., T]:
    """A part of a kernel that is too short to repay a call."""
    return kernel(function, forceinline=True)


def summing_kernel(function: Callable[..., T]) -> Callable[..., T]:
    """A kernel whose sums may be reordered, and so vectorised. Full fastmath would also assume away NaN."""
    return kernel(function, fastmath={"reassoc", "nsz"})
