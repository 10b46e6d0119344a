"""A trained transform, and the Zarr store that holds it.

>>> model = Model.load("model.zarr")
>>> features = model.transform(images)

A model records how samples are prepared, so it is given raw samples, as it was in training. It also keeps hashes of its
training samples, so that an audit can warn when it is run on them.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from riskscale.errors import InputError
from riskscale.inputs.ids import mix
from riskscale.options import PathLike
from riskscale.options.tbt import EvaluateOptions, FitOptions
from riskscale.storage.location import Location
from riskscale.storage.stores import StoreWriter, open_store, read_mark, replacing_store
from riskscale.tbt.methods import Recipe, Round

ROLE = "model"
FINGERPRINTS = 1 << 16  # A model keeps this many of its training samples' hashes: the smallest, a fair sample.


@dataclass(frozen=True)
class Preprocessing:
    """What is done to a sample before the linear map: resize, equalise the histogram, and flatten."""

    shape: tuple[int, ...]  # Of a sample as it is given: (features,) or (height, width).
    resize: tuple[int, int] | None  # Width and height.
    equalise: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], options: FitOptions | EvaluateOptions) -> Self:
        is_image = len(shape) == 2
        if options.resize and not is_image:
            raise InputError("--resize takes a width and a height, and is for images only. Drop it for features.")
        equalise = is_image if options.equalise is None else bool(options.equalise)
        return cls(shape=shape, resize=options.resize, equalise=equalise)

    @property
    def width(self) -> int:
        return math.prod(self.resize or self.shape)

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuse samples of another shape. An image and its flattened row count as the same shape."""
        either_is_flat = len(shape) == 1 or len(self.shape) == 1
        has_as_many_values = math.prod(shape) == math.prod(self.shape)
        if shape == self.shape or (either_is_flat and has_as_many_values):
            return
        wanted = " × ".join(map(str, self.shape))
        given = " × ".join(map(str, shape))
        raise InputError(f"The model takes samples of {wanted} values, and these have {given}. Train one for them.")

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """The prepared samples, as rows of float64. A sample that is not finite becomes a row of NaN."""
        rows = samples.reshape(len(samples), -1).astype(np.float64)
        failed = ~np.isfinite(rows).all(axis=1)
        if self.resize:
            rows = _resized(rows, self.shape, self.resize)
        if self.equalise:  # Each pixel becomes the share of its image's pixels that are no brighter.
            for row in rows:
                row[:] = np.searchsorted(np.sort(row), row, side="right") / len(row)
        rows[failed] = np.nan
        return rows


def _resized(rows: np.ndarray, shape: tuple[int, ...], width_and_height: tuple[int, int]) -> np.ndarray:
    """Resize images of this shape, each of which is given and returned as a flat row."""
    from PIL import Image

    images = (Image.fromarray(row.reshape(shape).astype(np.float32)) for row in rows)
    resized = [np.asarray(image.resize(width_and_height, Image.Resampling.BILINEAR)) for image in images]
    return np.array(resized, np.float64).reshape(len(rows), -1)


def fingerprints(samples: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each sample's values, which is the same whatever type they are stored in."""
    with np.errstate(over="ignore"):
        as_float32 = np.ascontiguousarray(samples.reshape(len(samples), -1), np.float32)
    bits = as_float32.view(np.uint32)
    positions = np.arange(1, bits.shape[1] + 1, dtype=np.uint64)
    odd_multipliers = mix(positions) | 1  # Multiplying by an odd number loses no bits, modulo 2⁶⁴.
    return mix(np.einsum("ij,j->i", bits, odd_multipliers))


@dataclass(frozen=True)
class Record:
    """How a model was made."""

    request: dict[str, str | int | None]  # The options as they were given.
    recipe: Recipe
    preprocessing: Preprocessing
    samples: int
    classes: int
    rounds: tuple[Round, ...]
    converged: bool | None  # For TBT as published: whether its stopping rule was met.
    imbalance: float  # After the last round.
    held_out_eer: float
    seed: int
    input_fingerprint: str


@dataclass(frozen=True)
class Model:
    """A sample x becomes ``(preprocess(x) - mean) @ matrix``, and is compared by Euclidean distance."""

    matrix: np.ndarray
    mean: np.ndarray
    threshold: float  # A claim is accepted below it.
    record: Record
    fingerprints: np.ndarray  # In rising order.

    def transform(self, samples: np.ndarray) -> np.ndarray:
        """The features of each sample. Samples that are not finite give rows of NaN."""
        self.record.preprocessing.check(samples.shape[1:])
        return (self.record.preprocessing(samples) - self.mean) @ self.matrix

    def trained_on(self, samples: np.ndarray) -> np.ndarray:
        """Whether each sample is among the training samples whose hashes were kept."""
        hashes = fingerprints(samples)
        places = np.searchsorted(self.fingerprints[:-1], hashes)  # Without the last, no place is past the end.
        return self.fingerprints[places] == hashes

    def digest(self) -> str:
        """Text that changes whenever the transform does."""
        content = self.matrix.tobytes() + self.mean.tobytes() + msgspec.json.encode(self.record.preprocessing)
        return hashlib.sha256(content).hexdigest()

    def save(self, store: PathLike, *, overwrite: bool = False) -> None:
        with replacing_store(Location.of(store), ROLE, overwrite=overwrite) as (draft, _):
            self.write(draft)

    def write(self, draft: Location) -> None:
        """Write the store into an empty folder."""
        writer = StoreWriter(draft, ROLE, {"threshold": self.threshold, **msgspec.to_builtins(self.record)})
        writer.put("transform", ("feature", "component"), self.matrix)
        writer.put("mean", ("feature",), self.mean)
        writer.put("fingerprints", ("fingerprint",), self.fingerprints)
        writer.finish()

    @classmethod
    def load(cls, store: PathLike) -> Self:
        location = Location.of(store)
        mark = read_mark(location) or {}
        if mark.get("role") != ROLE:
            raise InputError(f"There is no riskscale model at {location}. Make one with 'riskscale tbt train'.")
        opened = open_store(location)
        try:
            matrix = opened.arrays["transform"].whole()
            mean = opened.arrays["mean"].whole()
            hashes = opened.arrays["fingerprints"].whole()
            threshold = float(opened.attributes["threshold"])
            record = msgspec.convert(opened.attributes, Record)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise InputError(f"The model {location} is damaged ({error}). Restore it, or train it again.") from None
        return cls(matrix=matrix, mean=mean, threshold=threshold, record=record, fingerprints=hashes)
