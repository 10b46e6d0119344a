"""Read a safetensors file: named matrices and vectors, or one vector for each sample under its id."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskscale.errors import InputError
from riskscale.inputs import names
from riskscale.storage.damage import reporting_damage, undecodable

log = logging.getLogger("riskscale")
_MAX_HEADER = 100_000_000  # In bytes. The format allows no more.
_DTYPES = {
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits // 8}") for kind in "IU" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "BF16": np.dtype(np.float32),  # It holds every bfloat16 exactly.
    "BOOL": np.dtype(bool),
}
_PARAMETER = re.compile(r"(^|[./])(weight|bias|kernel|running_mean|running_var)$")


@dataclass(frozen=True)
class Tensor:
    file: Any  # The library's open file.
    name: str
    shape: tuple[int, ...]
    stored_type: str
    where: str

    @property
    def can_decode(self) -> bool:
        return self.stored_type in _DTYPES

    @property
    def problem(self) -> str:
        return undecodable(self.where, f"its type is {self.stored_type}")

    @property
    def dtype(self) -> np.dtype:
        if not self.can_decode:
            raise InputError(self.problem)
        return _DTYPES[self.stored_type]

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        """The library refuses slices that are empty or run past the end, so it is asked only for whole rows."""
        dtype = self.dtype
        if not self.shape:
            return self.file.get_tensor(self.name).astype(dtype)
        rows = range(self.shape[0])[region[0]]
        if rows and all(self.shape):
            values = self.file.get_slice(self.name)[rows.start : rows.stop].astype(dtype, copy=False)
        else:
            values = np.empty((len(rows), *self.shape[1:]), dtype)
        return values[:, *region[1:]]


class Stacked:
    """Tensors that are each one sample's vector, as the rows of a matrix."""

    def __init__(self, rows: list[Tensor]) -> None:
        self._rows = rows
        self.shape = (len(rows), rows[0].shape[-1])
        self.dtype = np.result_type(*{tensor.dtype for tensor in rows})

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        rows = self._rows[region[0]]
        values = np.empty((len(rows), self.shape[1]), self.dtype)
        for position, tensor in enumerate(rows):
            values[position] = tensor[np.s_[:,]]
        return values[:, *region[1:]]


class Contents(NamedTuple):
    arrays: Mapping[str, Tensor | Stacked | np.ndarray]
    metadata: dict[str, str]


def is_safetensors(path: Path, start: bytes) -> bool:
    """Such a file begins with the length of its header, which is JSON."""
    has_header = start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_HEADER
    return has_header or path.suffix.lower() == ".safetensors"


def open_tensors(path: Path, opened: ExitStack) -> Contents:
    import ml_dtypes  # noqa: F401  (It gives NumPy the type bfloat16.)
    from safetensors import SafetensorError, safe_open

    opened.enter_context(
        reporting_damage((SafetensorError,), f"{path} is cut short or damaged", "Save or copy it again.")
    )
    file = opened.enter_context(safe_open(path, "np"))
    tensors = {}
    for name in sorted(file.keys(), key=_natural_order):
        view = file.get_slice(name)
        tensors[name] = Tensor(file, name, tuple(view.get_shape()), view.get_dtype(), f"'{name}' in {path}")
    metadata = file.metadata() or {}
    if not any(names.plain(name) in (*names.NAMES["features"], *names.NAMES["score"]) for name in tensors):
        _refuse_weights(path, list(tensors))
        if len(tensors) > 1 and all(map(_is_one_row, tensors.values())):
            return Contents(_one_for_each_id(path, list(tensors.values())), metadata)
    return Contents(_lists_in(metadata) | tensors, metadata)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]{1,30})", name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def _refuse_weights(path: Path, tensor_names: list[str]) -> None:
    parameters = list(filter(_PARAMETER.search, tensor_names))
    if len(parameters) > 1:
        raise InputError(
            f"{path} holds a model's weights, such as {names.listing(parameters, 3)}, and no embeddings. "
            "Run the model on your samples, and save what it gives as 'embeddings', beside their 'labels'."
        )


def _is_one_row(tensor: Tensor) -> bool:
    return len(tensor.shape) == 1 or (len(tensor.shape) == 2 and tensor.shape[0] == 1)


def _one_for_each_id(path: Path, rows: list[Tensor]) -> dict[str, Stacked | np.ndarray]:
    first = rows[0]
    for tensor in rows:
        if tensor.shape[-1] != first.shape[-1]:
            raise InputError(
                f"{tensor.where} has {tensor.shape[-1]:,} values, and {first.name!r} has {first.shape[-1]:,}. "
                "Save a matrix of embeddings, or one vector for each sample, all of one width."
            )
    sample_ids = [tensor.name for tensor in rows]
    # The format does not keep the order in which they were saved, which a file of labels may have.
    log.info("Each tensor of %s is a sample. They are read in the order %s.", path.name, names.listing(sample_ids, 3))
    return {"features": Stacked(rows), "sample_id": np.array(sample_ids, np.dtypes.StringDType())}


def _lists_in(metadata: dict[str, str]) -> dict[str, np.ndarray]:
    """A tensor cannot hold text, so ids and labels are often kept in the metadata, as lists in JSON."""
    lists = {}
    for name, text in metadata.items():
        with suppress(ValueError, RecursionError):
            values = json.loads(text)
            if isinstance(values, list) and all(isinstance(value, str | int | None) for value in values):
                lists[name] = np.array(values, object)
    return lists
