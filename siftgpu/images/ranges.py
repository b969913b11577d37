"""Chooses which values of a 16-bit or float image count as black and white."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.images.image import luma, strips

BLOCKS = 1 << 13  # 3x3 blocks to look at, unless they would be further apart than MAX_STEP
MAX_STEP = 24
USUAL_WHITES = (1.0, 255.0, 65535.0)
OVERSHOOT = 0.02  # how far resampling may have pushed values beyond a usual range
SPECK_SHARE = 0.01  # the share of the blocks, at either end, that may be specks
SPECK_DISTANCE = 2.0  # how far outside the range of the others a speck lies, in widths of it
DETAIL = 1.0  # in `_has_detail`, white noise gives 0.7 and photos 2 to 10
USUAL_STAR = 0.8  # on a plain background, this quantile of the outliers is a usual star
STAR_DISTANCE = 4.0  # there, a speck stands out this many times as far as a usual star

Values = NDArray[np.float64]


@cache
def type_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the range of an integer type, or 0..1 for floats."""
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    return 0.0, 1.0


def used_range(
    pixels: NDArray[Any], bgr: bool, valid: NDArray[np.bool_] | None = None, specks: bool = False
) -> tuple[float, float]:
    """Estimate the range of values that a picture uses, ignoring defects and invalid pixels.

    The range runs from the least to the greatest median of 3x3 blocks, which hot pixels and dead
    columns do not move. A median far outside the rest is a speck, and is left out unless `specks`.
    But if the rest is plain background, the specks are the picture, as stars are, and only extreme
    ones go. A percentile would lose them all. A range near a usual one, such as 0..1, becomes that.
    """
    area = pixels.shape[0] * pixels.shape[1]
    if valid is not None and valid.any():  # with few valid pixels, the blocks must lie closer
        rows, columns = (np.flatnonzero(valid.any(axis=axis)) for axis in (1, 0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        pixels, valid = pixels[box], valid[box]
        area = max(np.count_nonzero(valid), valid.size // 16)
    step = min(max(3, math.isqrt(area // BLOCKS)), MAX_STEP)
    grid = _blocks(pixels, step)
    blocks = grid.reshape(-1, *grid.shape[2:])
    parts = [_median_and_noise(luma(blocks[part], bgr)) for part in strips(blocks)]
    medians, noise = np.concatenate(parts, axis=1).reshape(2, *grid.shape[:2])
    if valid is not None:
        inside = _blocks(valid, step).all(axis=2)
        medians[~inside], blocks = np.nan, grid[inside]
    kept = medians[~np.isnan(medians)] if specks else _without_specks(medians, noise)
    low, high = (float(kept.min()), float(kept.max())) if kept.size else (0.0, 0.0)
    flat = low == high
    if flat:  # any detail lies between the blocks
        low, high = _extremes(pixels, bgr, valid)
    if low > high:  # no finite value
        return 0.0, 1.0
    rounding = 4 * float(np.finfo(pixels.dtype).eps) if pixels.dtype.kind == "f" else 0.0
    if high - low <= rounding * abs(low):  # constant: any wide range will do
        return (low, low + max(-low, 1.0)) if low <= 0 else (0.0, max(high, 1.0))
    for white in USUAL_WHITES:
        fits = -OVERSHOOT * white <= low and high <= (1 + OVERSHOOT) * white
        if fits and (high - low >= white / 2 or (not flat and _was_bytes(blocks, white))):
            return 0.0, white
    return low, high


def _blocks(pixels: NDArray[Any], step: int) -> NDArray[Any]:
    """Sample 3x3 blocks `step` apart, as (rows, columns, 9[, 3]). A tiny image has smaller ones."""
    height, width = pixels.shape[:2]
    rows, columns = min(3, height), min(3, width)
    colours = pixels[..., :3] if pixels.ndim == 3 else pixels
    members = [
        colours[y : height - rows + y + 1 : step, x : width - columns + x + 1 : step]
        for y, x in np.ndindex(rows, columns)
    ]
    return np.stack(members, axis=2)


def _median_and_noise(blocks: Values) -> Values:
    """Return each block's median, NaN unless all of it is finite, and its interquartile range."""
    blocks.sort()  # which puts values that are not finite first or last
    finite = np.isfinite(blocks[:, 0]) & np.isfinite(blocks[:, -1])
    size = blocks.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        noise = blocks[:, size - 1 - size // 4] - blocks[:, size // 4]
    return np.stack([np.where(finite, blocks[:, size // 2], np.nan), noise])


def _without_specks(medians: Values, noise: Values) -> Values:
    """Return the medians of a grid that are neither NaN nor specks."""
    known = np.sort(medians[~np.isnan(medians)])
    if not known.size:
        return known
    tail = int(SPECK_SHARE * known.size)
    low, high = known[tail], known[-1 - tail]
    with np.errstate(over="ignore", invalid="ignore"):
        beyond = np.maximum(low - medians, medians - high)
        reach = SPECK_DISTANCE * (high - low)
        outliers = np.sort(beyond[beyond > reach])
        # A block on a speck's rim may have an ordinary median, but its spread gives it away.
        rest = np.where((beyond > reach) | (noise > reach), np.nan, medians)
        if outliers.size and not _has_detail(rest, noise):
            reach = STAR_DISTANCE * outliers[int(USUAL_STAR * outliers.size)]
        return np.asarray(medians[beyond <= reach])


def _has_detail(medians: Values, noise: Values) -> bool:
    """Tell whether a grid of medians shows more than noise and uneven lighting.

    Second differences cancel a slope. Those of white noise are about as large as `noise` is.
    """
    bends = []
    for grid in (medians, medians.T):
        gap = max(len(grid) // 32, 1)
        bends.append(np.abs(grid[: -2 * gap] - 2 * grid[gap:-gap] + grid[2 * gap :]).ravel())
    known = np.concatenate(bends)
    known = known[~np.isnan(known)]
    return bool(known.size and known.mean() > DETAIL * noise[~np.isnan(medians)].mean())


def _extremes(
    pixels: NDArray[Any], bgr: bool, valid: NDArray[np.bool_] | None
) -> tuple[float, float]:
    """Return the least and greatest valid grey value, or (inf, -inf) if there is none."""
    low, high = math.inf, -math.inf
    for rows in strips(pixels):
        grey = luma(pixels[rows], bgr)
        known = grey[np.isfinite(grey) if valid is None else np.isfinite(grey) & valid[rows]]
        low, high = float(known.min(initial=low)), float(known.max(initial=high))
    return low, high


def _was_bytes(blocks: NDArray[Any], white: float) -> bool:
    """Tell whether these are 8-bit values that were scaled to 0..`white`."""
    if blocks.dtype.itemsize <= 2 and blocks.dtype.kind in "iu" and white < 65535:
        return False  # more likely a dark exposure of a deep sensor
    values = blocks[:: max(1, len(blocks) // 1024)].astype(np.float64)
    levels = values[(values > 0) & (values <= white)] * (255 / white)
    return bool(levels.size and np.abs(levels - np.rint(levels).clip(1)).max() < 1e-3)
