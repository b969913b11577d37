"""From an array of any usual type and layout to an `Image`, without a copy where possible."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import ArgumentError
from siftgpu.images.image import Image, luma, strips
from siftgpu.images.ranges import type_range, used_range

HUGE = 1e30  # float32 holds this, and sums of it


@dataclass(frozen=True, eq=False)
class Raster:
    """Pixels as a decoder or the user gave them."""

    pixels: NDArray[Any]  # (H, W) or (H, W, 3 or 4), of booleans, integers or floats
    bgr: bool = False
    exif_orientation: int = 1
    white: float | None = None  # if a file declares less than its type's greatest value


def as_pixels(source: Any, what: str = "an image") -> NDArray[Any]:
    """A view fit for a `Raster`. Of grey and alpha only grey is kept."""
    try:
        pixels = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged lists, tensors on a GPU
        cause = " ".join(str(error).split())
        raise ArgumentError(
            f"cannot make {what} of this {type(source).__name__}: {cause}"
        ) from None
    if pixels.ndim == 0 and not isinstance(source, np.ndarray):
        given = type(source).__name__
        raise ArgumentError(f"{what} must be a path, an array or a PIL image, not {given}")
    if pixels.dtype.kind not in "buif":
        raise ArgumentError(f"{what} must hold real numbers, not dtype {pixels.dtype}")
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.shape[2:] > (4,):
        planar = pixels.ndim == 3 and pixels.size and len(pixels) <= 4
        raise ArgumentError(
            f"{what} must have shape (height, width) or (height, width, 1 to 4 channels), "
            f"not {pixels.shape}{'; use np.moveaxis(image, 0, -1)' if planar else ''}"
        )
    if hasattr(source, "filled") and np.ma.is_masked(source):
        pixels = np.where(source.mask, np.float32("nan"), pixels)
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] < 3 else pixels


def to_image(raster: Raster, auto_range: bool) -> Image:
    """Choose black and white, and convert only what the GPU cannot take."""
    pixels, bgr, orientation = raster.pixels, raster.bgr, raster.exif_orientation
    if pixels.dtype == np.uint8:
        return Image(pixels, 0.0, raster.white or 255.0, False, bgr, orientation)
    if pixels.dtype == np.bool_:  # Pillow's True is the byte 255
        return Image(pixels.astype(np.uint8), 0.0, 1.0, False, bgr, orientation)
    if auto_range:
        black, white = used_range(pixels, bgr)
    else:
        black, white = (0.0, raster.white) if raster.white else type_range(pixels.dtype)
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        pixels = pixels.astype(np.uint16, copy=False)
    elif not _suits_float32(black, white):
        pixels = _float_grey(pixels, bgr, black, white, 0.0)
        return Image(pixels, 0.0, 1.0, auto_range, bgr, orientation, source_range=(black, white))
    elif not (pixels.dtype == np.float32 and -HUGE <= pixels.min() <= pixels.max() <= HUGE):
        pixels = _float_grey(pixels, bgr, 0.0, 1.0, black)
    return Image(pixels, black, white, auto_range, bgr, orientation)


def _suits_float32(black: float, white: float) -> bool:
    """Whether float32 resolves the range into some thousand steps and can divide by it."""
    size = max(abs(black), abs(white))
    return 1e-20 < size < 1e20 and white - black > size * 2**-12


def _float_grey(
    pixels: NDArray[Any], bgr: bool, zero: float, one: float, default: float
) -> NDArray[np.float32]:
    """Finite grey values, with `zero` mapped to 0 and `one` to 1."""
    grey = np.empty(pixels.shape[:2], np.float32)
    holes = False
    for rows in strips(pixels):
        band = luma(pixels[rows], bgr)
        missing = ~np.isfinite(band)
        with np.errstate(over="ignore", invalid="ignore"):
            if (zero, one) != (0.0, 1.0):  # halves, because the difference may overflow
                band = (band / 2 - zero / 2) / (one / 2 - zero / 2)
            grey[rows] = band.clip(-HUGE, HUGE, out=band)
        if missing.any():
            grey[rows][missing], holes = np.nan, True
    if holes:
        from siftgpu.images.inpaint import fill_holes

        fill_holes(grey, default)
    return grey
