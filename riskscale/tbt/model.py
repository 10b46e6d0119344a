"""A trained transform, and the store that holds it."""

import hashlib
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from riskscale.data.location import Location, PathLike
from riskscale.data.writer import StoreWriter, read_mark, replacing_store
from riskscale.data.zarr_input import open_store
from riskscale.errors import InputError
from riskscale.tbt.methods import Recipe, Round
from riskscale.tbt.preprocess import Preprocessing, fingerprints

ROLE = "model"
FINGERPRINTS = 1 << 16  # The least of the training samples' hashes are kept: a fair sample of them.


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
    fingerprints: np.ndarray

    def transform(self, samples: np.ndarray) -> np.ndarray:
        """Samples that are not finite give rows of NaN."""
        self.record.preprocessing.check(samples.shape[1:])
        return (self.record.preprocessing(samples) - self.mean) @ self.matrix

    def trained_on(self, samples: np.ndarray) -> np.ndarray:
        hashes = fingerprints(samples)
        return self.fingerprints[np.searchsorted(self.fingerprints[:-1], hashes)] == hashes

    def digest(self) -> str:
        """Text that changes whenever the transform does."""
        content = self.matrix.tobytes(), self.mean.tobytes(), msgspec.json.encode(self.record.preprocessing)
        return hashlib.sha256(b"".join(content)).hexdigest()

    def save(self, store: PathLike, *, overwrite: bool = False) -> None:
        with replacing_store(Location.of(store), ROLE, overwrite=overwrite) as (draft, _):
            write_model(self, draft)

    @classmethod
    def load(cls, store: PathLike) -> Self:
        location = Location.of(store)
        if (read_mark(location) or {}).get("role") != ROLE:
            raise InputError(f"There is no riskscale model at {location}. Make one with 'riskscale tbt train'.")
        opened = open_store(location)
        try:
            matrix, mean, hashes = (opened.arrays[name].whole() for name in ("transform", "mean", "fingerprints"))
            threshold, record = float(opened.attributes["threshold"]), msgspec.convert(opened.attributes, Record)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise InputError(f"The model {location} is damaged ({error}). Restore it, or train it again.") from None
        return cls(matrix, mean, threshold, record, hashes)


def write_model(model: Model, draft: Location) -> None:
    writer = StoreWriter(draft, ROLE, {"threshold": model.threshold, **msgspec.to_builtins(model.record)})
    writer.put("transform", ("feature", "component"), model.matrix)
    writer.put("mean", ("feature",), model.mean)
    writer.put("fingerprints", ("fingerprint",), model.fingerprints)
    writer.finish()
