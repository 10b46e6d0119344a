"""The forms in which binary codes and their masks are saved, and how each is turned into packed bytes.

A type does not settle the form: uint8 may hold eight bits a value or one, and text gives floats for either. So the form
is told from a sample of the values, and every row is checked against it as it is read.
"""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from riskscale.errors import InputError
from riskscale.inputs.joined import parts_of
from riskscale.inputs.sampled import telling_rows
from riskscale.inputs.schema import Input

MOST_BITS = 1 << 23  # In a code. The kernel adds up the bits of two in float32, which is exact up to 2^24.
_HOW_TO_BINARISE = (
    "To cut embeddings to one bit a feature, save numpy.packbits(features > 0, axis=1), after centring them if they "
    "lie far from the origin. Save wider packed words as unsigned integers, such as uint64."
)


class Form(Enum):
    """Each value is how a message names it."""

    BITS = "one bit a value, as 0 and 1"
    SIGNS = "one bit a value, as -1 and +1"
    BYTES = "bits packed into bytes from 0 to 255"
    SIGNED_BYTES = "bits packed into bytes from -128 to 127"
    WORDS_16 = "bits packed into uint16"
    WORDS_32 = "bits packed into uint32"
    WORDS_64 = "bits packed into uint64"

    @property
    def bits(self) -> int:
        """In each value."""
        return 8 * np.dtype(_PACKED_TYPES[self]).itemsize if self in _PACKED_TYPES else 1

    def fits(self, values: np.ndarray) -> bool:
        """Whether all of these finite values can be of this form."""
        if self is Form.BITS:
            return values.dtype == bool or bool(((values == 0) | (values == 1)).all())
        if self is Form.SIGNS:
            return bool((np.abs(values) == 1).all())
        packed_type = _PACKED_TYPES[self]
        if np.can_cast(values.dtype, packed_type):
            return True
        limits = np.iinfo(packed_type)
        return bool(((limits.min <= values) & (values <= limits.max) & (values == np.round(values))).all())

    def packed(self, values: np.ndarray) -> np.ndarray:
        """As (code, byte), with the first bit in the highest place, as ``numpy.packbits`` has it."""
        if self.bits == 1:
            return np.packbits(values if values.dtype == bool else values > 0, axis=1)
        return np.ascontiguousarray(values, _PACKED_TYPES[self]).view(np.uint8)


_PACKED_TYPES = {
    Form.BYTES: "u1",
    Form.SIGNED_BYTES: "i1",
    Form.WORDS_16: ">u2",
    Form.WORDS_32: ">u4",
    Form.WORDS_64: ">u8",
}
_WORDS_OF_SIZE = {2: Form.WORDS_16, 4: Form.WORDS_32, 8: Form.WORDS_64}


def form_of(sample: np.ndarray) -> Form | None:
    """The form of these values, or None if they are not binary codes."""
    values = sample[np.isfinite(sample)]
    is_of_bytes = sample.dtype.kind in "iu" and sample.dtype.itemsize == 1
    is_unsigned = sample.dtype.kind == "u"
    # Bytes or words that are all zero say nothing, and as packed bits they leave room for any other values.
    if Form.BITS.fits(values) and (values.any() or not (is_of_bytes or is_unsigned)):
        return Form.BITS
    if set(np.unique(values).tolist()) == {-1, 0, 1}:  # Three states, which are no bits.
        return None
    if is_unsigned:
        return _WORDS_OF_SIZE.get(sample.dtype.itemsize, Form.BYTES)
    if Form.SIGNS.fits(values) and (not is_of_bytes or (values == 1).any()):  # As a byte, -1 is eight set bits.
        return Form.SIGNS
    if is_of_bytes:
        return Form.SIGNED_BYTES
    return next((form for form in (Form.BYTES, Form.SIGNED_BYTES) if form.fits(values)), None)


@dataclass(frozen=True)
class Packing:
    """How the codes of an input are saved, and its masks if it has any."""

    name: str
    codes: Form
    masks: Form | None

    def check_same(self, other: "Packing") -> None:
        """Two forms are never mixed, since they may give one bit opposite values."""
        if other.codes is not self.codes:
            raise InputError(
                f"{self.name} holds {self.codes.value}, and {other.name} holds {other.codes.value}. "
                "Save the codes of both in one form."
            )
        if self.masks is other.masks:
            return
        if self.masks and other.masks:
            raise InputError(
                f"'mask' holds {self.masks.value} in {self.name}, and {other.masks.value} in {other.name}. "
                "Save the masks of both in one form."
            )
        with_mask, without = (self, other) if self.masks else (other, self)
        raise InputError(
            f"{with_mask.name} has a 'mask', and {without.name} has none. Give each file one, with every bit set "
            "where a whole code is valid."
        )

    def packed(self, form: Form, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bytes of some codes or masks, and which rows are failed captures. Those have no bit set."""
        is_failed = np.zeros(len(values), bool)
        if values.dtype.kind == "f":
            is_failed = ~np.isfinite(values).all(axis=1)
            values = np.where(is_failed[:, None], 1, values)  # It fits every form.
        if not form.fits(values):
            raise InputError(
                f"The first rows of {self.name} hold {form.value}, but later ones hold other values, and --metric "
                "hamming compares bits. Save every row in one form, with NaN for a failed capture."
            )
        code_bytes = form.packed(values)
        return np.where(is_failed[:, None], np.uint8(0), code_bytes) if is_failed.any() else code_bytes, is_failed


def packing_of(data: Input) -> Packing:
    """It refuses features that are not binary codes, and masks that do not go with them."""
    first, *others = map(_packing_of_file, parts_of(data))
    for other in others:
        first.check_same(other)
    return replace(first, name=data.name)


def _packing_of_file(file: Input) -> Packing:
    sample = telling_rows(file.variables[file.main])
    form = form_of(sample)
    if form is None:
        distinct = np.unique(sample[np.isfinite(sample)])
        least_middle_and_most = np.unique(distinct[[0, len(distinct) // 2, -1]])
        examples = ", ".join(f"{value:g}" for value in least_middle_and_most.tolist())
        raise InputError(
            f"--metric hamming compares bits, and {file.name} holds values such as {examples}. {_HOW_TO_BINARISE}"
        )
    bits = file.width * form.bits
    if bits > MOST_BITS:
        raise InputError(f"A code in {file.name} has {bits:,} bits, and the limit is {MOST_BITS:,}. Shorten them.")
    return Packing(file.name, form, _form_of_mask(file, form))


def _form_of_mask(file: Input, of_codes: Form) -> Form | None:
    mask = file.variables.get("mask")
    if mask is None or mask.shape in ((), (file.sizes["sample"],)):  # With one value a sample, it is an attribute.
        return None
    if not file.mask:
        raise InputError(
            f"'mask' in {file.name} has the shape {mask.shape}, and the codes have {file.variables[file.main].shape}. "
            "Save a mask for each code, and pack either both or neither."
        )
    form = form_of(telling_rows(mask)) if mask.dtype.kind in "biuf" else None
    if form is None or form is Form.SIGNS or form.bits != of_codes.bits:
        held = form.value if form else "values that are not bits"
        remedy = "Make it true or false." if of_codes.bits == 1 else "Pack it as the codes are packed."
        raise InputError(f"'mask' in {file.name} holds {held}, and the codes hold {of_codes.value}. {remedy}")
    return form
