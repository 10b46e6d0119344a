"""Missing and packed values, by the CF conventions that xarray and netCDF follow.

An array with ``_FillValue = -1`` and ``scale_factor = 0.01`` stores a failed comparison as -1, and 0.37 as 37.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from riskscale.errors import InputError

CODING_KEYS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


@dataclass(frozen=True)
class Coding:
    missing: tuple[Any, ...]
    scale: float
    offset: float
    is_unsigned: bool  # Whether signed integers stand for unsigned ones, which classic netCDF lacks.
    dtype: np.dtype  # Of the decoded values.

    @classmethod
    def of(cls, attributes: Mapping[Any, Any], stored: np.dtype, name: object) -> Self | None:
        """None if the stored values already mean what they say."""
        if stored.kind not in "fiu":
            return None
        found = {key: np.ravel(attributes[key]) for key in CODING_KEYS if attributes.get(key) is not None}
        is_unsigned = stored.kind == "i" and found.pop("_Unsigned", [""])[0] in ("true", b"true")
        found.pop("_Unsigned", None)
        try:
            numbers = {key: v if v.dtype.kind in "fiu" else v.astype(float) for key, v in found.items()}
            scale, offset = (
                float(np.ravel(numbers.get(k, v)).item()) for k, v in (("scale_factor", 1), ("add_offset", 0))
            )
        except (ValueError, TypeError):
            raise InputError(
                f"One of the attributes {', '.join(found)} of '{name}' is not a number. Repair it."
            ) from None
        marks = [mark for key in CODING_KEYS[:2] for mark in numbers.get(key, np.empty(0)).tolist()]
        missing = tuple(mark for mark in marks if not np.isnan(mark))
        packing = [numbers[key].dtype for key in CODING_KEYS[2:4] if key in numbers]
        if not missing and (scale, offset) == (1, 0) and not is_unsigned:
            return None
        return cls(missing, scale, offset, is_unsigned, np.result_type(np.float32, stored, *packing))

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """With NaN where a value is missing. A vector with nothing to change keeps its type, as ids must."""
        is_missing = np.zeros(stored.shape, bool)
        with np.errstate(over="ignore"):
            for mark in self.missing:
                is_missing |= stored == mark
        if self.is_unsigned:
            stored = stored.astype(f"u{stored.dtype.itemsize}")
        if stored.ndim < 2 and (self.scale, self.offset) == (1, 0) and not is_missing.any():
            return stored
        values = stored.astype(self.dtype)
        values[is_missing] = np.nan
        values *= self.scale
        values += self.offset
        return values
