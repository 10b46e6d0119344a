"""Read a folder of images that has a subfolder for each subject.

``faces/alice/1.png`` becomes a sample of the subject ``alice``, with the id ``alice/1.png``.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from riskscale.errors import ImportOptionError, InputError
from riskscale.importing.rows import Column, Rows
from riskscale.inputs import names
from riskscale.inputs.schema import MAX_FEATURES
from riskscale.options.data import FileOptions
from riskscale.storage.damage import reporting_damage

SUFFIXES = (".pgm", ".ppm", ".pnm", ".png", ".jpg", ".jpeg")
MAX_PIXELS = 1 << 26  # In an image that is to be resized.


def read(folder: Path, files: list[Path], options: FileOptions) -> Rows:
    paths = [path for path in files if path.suffix.lower() in SUFFIXES and path.parent != folder]
    if not paths:
        raise InputError(f"{folder} must hold a folder for each subject, of PGM, PNG or JPEG images.")
    places = [path.relative_to(folder) for path in paths]
    variables: dict[str, Column] = {
        "subject": pa.array([place.parts[0] for place in places], pa.large_string()),
        "sample_id": pa.array([place.as_posix() for place in places], pa.large_string()),
    }

    def slabs() -> Iterator[np.ndarray]:
        first = _pixels(paths[0], options.resize)
        for path in paths:
            pixels = _pixels(path, options.resize)
            if (pixels.shape, pixels.dtype) != (first.shape, first.dtype):
                raise ImportOptionError(
                    f"{path} is {_described(pixels)}, but {paths[0]} is {_described(first)}. "
                    "Give all one depth, and one size or --resize WxH."
                )
            yield pixels[None]

    others = [path.relative_to(folder).as_posix() for path in sorted(set(files) - set(paths))]
    notes = []
    if others:
        notes.append(f"Left out {len(others):,} files that are not a subject's images: {names.listing(others, 3)}.")
    return Rows(main="images", slabs=slabs(), variables=lambda: variables, notes=notes)


def _described(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]} × {pixels.shape[0]} ({pixels.dtype})"


def _pixels(path: Path, size: tuple[int, int] | None) -> np.ndarray:
    """The image in grey, rotated as its EXIF data says, and resized if ``size`` is given."""
    from PIL import Image, ImageOps

    errors = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
    with (
        reporting_damage(errors, f"{path} cannot be read as an image", "Repair or remove it."),
        warnings.catch_warnings(action="ignore"),
        Image.open(path, formats=["PPM", "PNG", "JPEG"]) as image,
    ):
        limit = MAX_PIXELS if size else MAX_FEATURES
        if image.width * image.height > limit:
            raise ImportOptionError(f"{path} has over {limit:,} pixels. Make it smaller, or pass --resize WxH.")
        has_over_8_bits = image.mode.startswith(("I", "F"))
        grey = ImageOps.exif_transpose(image).convert("F" if has_over_8_bits else "L")
        return np.asarray(grey.resize(size, Image.Resampling.BILINEAR) if size else grey)
