"""Where an extraction's time goes on the device, and the least that it could take."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import warm_median
from numpy.typing import NDArray

from siftgpu.config import make_config
from siftgpu.extraction.extractor import Extraction
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.plan import PassPlan
from siftgpu.gl.commands import EVERYTHING, Commands
from siftgpu.gl.context import Context
from siftgpu.gl.discovery import open_device
from siftgpu.gl.program import Program
from siftgpu.gl.resources import Buffer, Fence, HostBuffer


class Profile(NamedTuple):
    stages: dict[str, float]  # milliseconds, by timer queries
    dispatches: int
    memory: int  # bytes of buffers and textures
    floor: float  # milliseconds


def _floor(context: Context, plan: PassPlan, image: NDArray[np.uint8], result_bytes: int) -> float:
    """Plain copies, with no arithmetic: pixels in, results out, and the scale space's traffic.

    Each level must be written, read to make the next, and read for detection. A copy both reads and
    writes, so it stands for that at one and a half times the size.
    """
    layer = 4 * plan.searched_pixels
    way_in, way_out = HostBuffer(context, image.nbytes), HostBuffer(context, result_bytes)
    first, second = (Buffer(context, max(layer, way_in.size, way_out.size)) for _ in range(2))
    commands = Commands(context.gl)
    program = Program(context.gl, Path(__file__).with_name("copy.comp").read_text())
    program.finish()

    def copy(source: Buffer, target: Buffer, size: int) -> None:
        groups = min(-(-size // 4096), 8192), 1
        commands.dispatch(
            program, groups, then=EVERYTHING, source=source.part(0, size), target=target
        )

    copy(way_in, first, way_in.size)
    commands.flush()
    for _ in range(plan.layers * 3 // 2):
        copy(first, second, layer)
        first, second = second, first
    copy(first, way_out, way_out.size)

    def move(pixels: NDArray[np.uint8]) -> None:
        way_in.write(pixels)
        commands.run()
        Fence(context).wait("copying")
        way_out.read((result_bytes,), np.uint8)

    milliseconds = warm_median(move, [image], 0.1)
    for buffer in (way_in, way_out, first, second):
        buffer.close()
    return milliseconds


def profile(preset: str, image: NDArray[np.uint8], repeats: int) -> Profile:
    context = open_device(None)
    task = Extraction(make_config(preset), image, None, False).prepared.whole()

    def measure() -> Profile:
        pipeline = context.resident(Pipeline)
        pipeline.buffers.release()
        found = pipeline.run(task)
        with pipeline.submit(task) as run:
            times = [run.commands.profile() for _ in range(repeats)]
        return Profile(
            {stage: statistics.median(each[stage] for each in times) for stage in times[0]},
            run.commands.dispatches,
            pipeline.buffers.bytes_held,
            _floor(context, run.plan, image, sum(a.nbytes for a in found[:4] if a is not None)),
        )

    return context.call(measure)
