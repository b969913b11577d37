"""A batch of like frames that are all at hand, which may therefore go in stacks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from siftgpu.config import Config
from siftgpu.cuda.arrays import CudaArray
from siftgpu.errors import OutOfMemoryError, ShaderError, SiftError
from siftgpu.extraction.passes import PassInput
from siftgpu.extraction.stacks import Flight, Stacks
from siftgpu.extraction.streaming import Reader, stream
from siftgpu.features import Features
from siftgpu.gl.context import Context
from siftgpu.gl.thread import is_forked_child
from siftgpu.images.arrays import Raster
from siftgpu.images.tensors import as_array, is_tensor

_LEAST_FRAMES = 8  # fewer would not repay the storage and the programs of a stack


def like_frames(images: object) -> Sequence[Any] | None:
    """The images, if they are many arrays of bytes with one shape, in one place."""
    if not isinstance(images, list | tuple | np.ndarray | CudaArray) or len(images) < _LEAST_FRAMES:
        return None
    frames: Any = images
    if isinstance(images, list | tuple):
        if not all(type(each) is np.ndarray or is_tensor(each) for each in images):
            return None
        try:
            frames = [as_array(each, "an image") for each in images]
        except SiftError:  # which the stream raises in its turn
            return None
        kinds = {(each.shape, each.dtype, getattr(each, "gpu", None)) for each in frames}
        return frames if len(kinds) == 1 and frames[0].dtype == np.uint8 else None
    return list(frames) if frames.dtype == np.uint8 and not hasattr(frames, "mask") else None


def gains_by_stacks(context: Context) -> bool:
    return not context.traits.software


def in_stacks(
    device: Callable[[], Context], read: Reader, frames: Sequence[Any], config: Config
) -> Generator[Features | SiftError, None, None]:
    """As `stream`. One stack is on the device while the results of the one before are yielded."""
    context, height = device(), 0

    def alone(frame: Any) -> Features | SiftError:
        try:
            return read(frame, None).finish(context)
        except OutOfMemoryError as error:
            return error

    with suppress(SiftError):  # the stream reports it for each frame
        if gains_by_stacks(context):
            first = read(frames[0], None)  # which tells all but the pixels of the others
            first.meet_cuda(context)
            if first.is_plain(Raster.of(frames[0], cuda=True).picture):
                inputs = first.prepared.whole()
                height = context.post(lambda: context.resident(Stacks).height(inputs)).result()
    if height < 2:
        yield from stream(device, read, ((frame, None) for frame in frames), config)
        return

    flying: deque[tuple[Sequence[Any], Flight | None]] = deque()

    def land() -> Generator[Features | SiftError, None, None]:
        stack, flight = flying.popleft()
        found: Sequence[Any] = [None] * len(stack)
        if flight:
            with suppress(OutOfMemoryError):
                found = context.post(partial(flight.stacks.land, flight)).result()
        for frame, own in zip(stack, found, strict=True):
            yield first.finish(context, own) if own else alone(frame)

    try:
        for start in range(0, len(frames), height):
            stack = frames[start : start + height]
            pixels = [Raster.of(frame, cuda=True).picture for frame in stack]
            flying.append((stack, context.post(partial(_submit, context, inputs, pixels)).result()))
            if len(flying) > 1:
                yield from land()
        yield from land()
    finally:
        for _, flight in flying:
            if flight and not context.lost and not is_forked_child():
                context.post(partial(flight.stacks.land, flight, wanted=False))


def _submit(context: Context, inputs: PassInput, pixels: Sequence[Any]) -> Flight | None:
    """One by one, frames have remedies for a lack of memory and for a program that fails."""
    with suppress(OutOfMemoryError, ShaderError):
        return context.resident(Stacks).submit(inputs, pixels)
    return None
