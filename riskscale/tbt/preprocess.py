"""What is done to a sample before the transform."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from riskscale.data.ids import mix
from riskscale.errors import InputError, whole_number


@dataclass(frozen=True)
class Preprocessing:
    shape: tuple[int, ...]  # Of a sample as it is given: (features,) or (height, width).
    resize: tuple[int, int] | None  # Width and height.
    equalise: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], resize: tuple[int, int] | None, equalise: bool | None) -> Self:
        if resize is not None:
            if len(shape) != 2 or len(resize) != 2:
                raise InputError("--resize takes a width and a height, and is for images only. Drop it for features.")
            width, height = (whole_number(side, "Each side of --resize", 1, 1024) for side in resize)
            resize = width, height
        return cls(shape, resize, len(shape) == 2 if equalise is None else bool(equalise))

    @property
    def width(self) -> int:
        return math.prod(self.resize or self.shape)

    def check(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape and not (
            1 in (len(shape), len(self.shape)) and math.prod(shape) == math.prod(self.shape)
        ):
            wanted, found = (" × ".join(map(str, sides)) for sides in (self.shape, shape))
            raise InputError(f"The model takes samples of {wanted} values, and these have {found}. Train one for them.")

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """As rows of float64. A sample that is not finite becomes a row of NaN."""
        rows = samples.reshape(len(samples), -1).astype(np.float64)
        failed = ~np.isfinite(rows).all(axis=1)
        if self.resize:
            from PIL import Image

            images = (Image.fromarray(row.reshape(self.shape).astype(np.float32)) for row in rows)
            resized = [np.asarray(image.resize(self.resize, Image.Resampling.BILINEAR)) for image in images]
            rows = np.array(resized, np.float64).reshape(len(rows), -1)
        if self.equalise:  # Each pixel becomes the share of its image's pixels that are no brighter.
            for row in rows:
                row[:] = np.searchsorted(np.sort(row), row, side="right") / len(row)
        rows[failed] = np.nan
        return rows


def fingerprints(samples: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each sample's values, which is the same whatever type they are stored in."""
    with np.errstate(over="ignore"):
        words = np.ascontiguousarray(samples.reshape(len(samples), -1), np.float32).view(np.uint32)
    return mix(np.einsum("ij,j->i", words, mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | 1))
