"""Pixels in the form that the GPU takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

LUMA = (0.299, 0.587, 0.114)  # BT.601's weights of red, green and blue
STRIP_PIXELS = 1 << 18


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels, and how to read them as grey: BT.601 luma, with `black`..`white` mapped to 0..1.

    Alpha is ignored. If it was read with `cuda`, `pixels` may be a `CudaArray` of bytes.
    """

    pixels: NDArray[Any]  # (H, W) or (H, W, 3 or 4); native uint8, uint16 or finite float32
    black: float = 0.0
    white: float = 255.0
    clip: bool = False  # values beyond black..white are clamped
    bgr: bool = False
    exif_orientation: int = 1
    source_range: tuple[float, float] | None = None  # black and white before the host rescaled
    mask: NDArray[np.bool_] | None = None  # (H, W): where features may lie, if not everywhere

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def intensity_range(self) -> tuple[float, float]:
        """Black and white in the units of the file or array."""
        return self.source_range or (self.black, self.white)

    @property
    def is_bounded(self) -> bool:
        """Whether all grey values lie in 0..1."""
        if self.clip:
            return True
        pixels = self.pixels
        low, high = (0, 256**pixels.itemsize - 1) if pixels.dtype.kind == "u" else self._extremes
        return self.black <= low and high <= self.white

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        return float(self.pixels.min()), float(self.pixels.max())


def strips(pixels: NDArray[Any]) -> Iterator[slice]:
    """Split an image into slices of rows, to bound temporary arrays. Each starts at an even row."""
    height, width = pixels.shape[:2]
    rows = max(2, STRIP_PIXELS // width // 2 * 2)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))


def luma(pixels: NDArray[Any], bgr: bool = False) -> NDArray[np.float64]:
    """Return a new (H, W) array of grey. It is not finite wherever a colour channel is not."""
    with np.errstate(invalid="ignore", over="ignore"):
        if pixels.ndim == 2:
            return pixels.astype(np.float64)
        red, green, blue = (luma(pixels[..., c]) for c in ((2, 1, 0) if bgr else (0, 1, 2)))
        return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def grey8(image: Image) -> NDArray[np.uint8]:
    """Return the grey image that the extractor sees, as (H, W) bytes for drawing."""
    grey = np.empty(image.pixels.shape[:2], np.uint8)
    factor = 255 / (image.white - image.black)
    for rows in strips(grey):
        values = (luma(image.pixels[rows], image.bgr) - image.black) * factor
        grey[rows] = np.rint(values).clip(0, 255)
    return grey
