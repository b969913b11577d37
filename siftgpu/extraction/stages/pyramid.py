"""The Gaussian scale space.

Each octave's first level is made straight from the one before, in a chain of ever smaller
dispatches. Each further level is then one dispatch for all octaves together.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from siftgpu.config import Config
from siftgpu.extraction.plan import PassPlan
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gpu.commands import BUFFERS, PIXELS, Arguments
from siftgpu.gpu.shaders import Constant

INPUT_BLUR = 0.5  # the sigma that pixels are taken to have
_SHARED_BYTES = 32768

Taps = tuple[tuple[float, ...], ...]  # one row for each phase of an enlargement


@lru_cache(maxsize=256)
def _gaussian(sigma: float, config: Config) -> tuple[float, ...]:
    radius = max(math.ceil(config.tuning.blur_extent * sigma - 0.5), 0)
    offsets, width = np.arange(-radius, radius + 1), max(sigma, 1e-3)
    taps = np.exp(-0.5 * (offsets / width) ** 2)
    # Cut at 3 sigma, a blur lacks up to 3 % of its variance, and each level another share. That is
    # as much as the DoG of a blob differs between levels, so a wider bell makes up for it.
    for _ in range(8 if config.tuning.exact_blur and radius > 1 else 0):
        width *= sigma / math.sqrt(np.average(offsets**2, weights=taps))
        taps = np.exp(-0.5 * (offsets / width) ** 2)
    return tuple((taps / taps.sum()).tolist())


@lru_cache(maxsize=256)
def _seed_taps(up: int, config: Config) -> Taps:
    """Return one filter that interpolates linearly, keeping each sample in place, and blurs."""
    sigma = math.sqrt(max(config.tuning.base_sigma**2 - (INPUT_BLUR * up) ** 2, 0))
    fine = np.convolve(1 - np.abs(np.arange(1 - up, up)) / up, _gaussian(sigma, config))
    reach = len(fine) // 2
    radius = (reach + up - 1) // up
    offsets = up * np.arange(-radius, radius + 1) - np.arange(up)[:, None]
    taps = np.pad(fine, 2 * up)[offsets + reach + 2 * up]
    return tuple(map(tuple, taps.tolist()))


def _halving_taps(config: Config) -> Taps:
    return (_gaussian(config.tuning.base_sigma * math.sqrt(3), config),)


def _level_taps(level: int, config: Config) -> Taps:
    before, after = (
        config.tuning.base_sigma * 2 ** (n / config.levels) for n in (level - 1, level)
    )
    return (_gaussian(math.sqrt(after**2 - before**2), config),)


def reach(config: Config) -> int:
    """Return how far, in an octave's own pixels, a pixel of the image can affect its levels."""
    levels = sum(len(_level_taps(n, config)[0]) // 2 for n in range(1, config.levels + 3))
    # All the halvings before it add under one radius together, since each is half as wide as the
    # next. The first blur is counted for the finest octave, where it spans the most pixels.
    return levels + len(_halving_taps(config)[0]) // 2 + 2 * len(_seed_taps(1, config)[0])


def _inputs(outputs: int, taps: Taps, down: int) -> int:
    """Count the pixels along one axis that a filter reads for this many outputs."""
    return (outputs - 1) * down // len(taps) + len(taps[0])


def _tile(taps: Taps, down: int) -> dict[str, int]:
    """Return the fastest tile whose filtered rows fit into shared memory.

    Neighbouring tiles both filter the rows between them, and taller tiles have fewer of those.
    """
    for width, height in ((16, 64), (16, 32), (16, 16))[down - 1 :]:
        if 4 * (_inputs(height, taps, down) + 1) * (width + 1) <= _SHARED_BYTES:
            break
    return {"TILE_WIDTH": width, "TILE_HEIGHT": height, "RUN_WIDTH": 8, "RUN_HEIGHT": 8 // down}


def _image_layers(plan: PassPlan) -> int:
    return plan.layers if plan.batch > 1 else 0


def _blur(
    recording: Recording,
    taps: Taps,
    octaves: range,
    layers: tuple[int, int],
    *,
    down: int = 1,
    from_source: bool = False,
    remainders: bool = False,
) -> None:
    tile = _tile(taps, down)
    columns, rows = (_inputs(tile[run], taps, down) for run in ("RUN_WIDTH", "RUN_HEIGHT"))
    constants: dict[str, Constant] = {
        "TAPS": sum(taps, ()),
        "RADIUS": len(taps[0]) // 2,
        "UP": len(taps),
        "DOWN": down,
        "FROM_SOURCE": from_source,
        "REMAINDERS": remainders,
        "IMAGE_LAYERS": _image_layers(recording.plan),
        **tile,
        # A CPU runs 8 threads as one vector, so barriers among them cost it nothing.
        "THREADS": 8 if recording.commands.software else 128,
        "EACH_TAP": range(len(taps[0])),
        "EACH_COLUMN_PAIR": range(0, columns, 2),
        "EACH_COLUMN": range(columns),
        "EACH_ROW_PAIR": range(0, rows, 2),
        "EACH_ROW": range(rows),
        "EACH_OUTPUT_COLUMN": range(tile["RUN_WIDTH"]),
        "EACH_OUTPUT_ROW": range(tile["RUN_HEIGHT"]),
    }
    groups = recording.plan.atlas.tiles(octaves, (tile["TILE_WIDTH"], tile["TILE_HEIGHT"]))
    arguments = {"octave_range": (octaves.start, octaves.stop), "layers": layers}
    work = tile["TILE_WIDTH"] * tile["TILE_HEIGHT"] * (10 + len(taps[0])) * down / 4000
    then = PIXELS | BUFFERS if remainders else PIXELS
    recording.dispatch_in_bands(
        "pyramid_blur", constants, groups, work_each=work, then=then, arguments=arguments
    )


def build(recording: Recording) -> None:
    plan = recording.plan
    config, atlas = plan.config, plan.atlas
    pixels = plan.region.size[0] * plan.region.size[1]
    is_image = plan.region.source_octave is None
    grey_layer = plan.layers - 1 if is_image else 0  # the last layer is free until the last blur

    recording.stage("upload")
    recording.dispatch_in_bands(
        "pyramid_ingest",
        {
            "CHANNELS": plan.channels,
            "SAMPLE_BYTES": plan.sample_bytes,
            "IMAGE_LAYERS": _image_layers(recording.plan),
        },
        -(-pixels // 1024),
        work_each=25,
        then=PIXELS,
        arguments={"layer": grey_layer},
    )
    recording.stage("octaves")
    if is_image:
        taps = _seed_taps(2 ** -atlas.octaves[0].number, config)
        _blur(recording, taps, range(1), (grey_layer, 0), from_source=True)
    recording.commands.flush(optional=True)  # the device starts while the rest is issued
    for index in range(1, len(atlas.octaves)):
        _blur(recording, _halving_taps(config), range(index, index + 1), (0, 0), down=2)
    recording.commands.flush(optional=True)
    recording.stage("levels")
    for level in range(1, plan.layers if atlas.searched else 0):
        taps, fine = _level_taps(level, config), level <= plan.fine_levels
        _blur(recording, taps, atlas.searched, (level - 1, level), remainders=fine)
    recording.commands.flush(optional=True)


def export(recording: Recording, octave: int, level: int) -> None:
    """Record the copy of one level into a buffer, for the host."""
    width, height = recording.plan.atlas.octaves[octave].size
    groups = -(-width * height // 256)
    arguments: Arguments = {"octave": octave, "layer": level}
    recording.dispatch_in_bands(
        "pyramid_export", {}, groups, work_each=25, then=BUFFERS, arguments=arguments
    )
