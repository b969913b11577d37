"""Many images in a row: files are decoded ahead, and the GPU works while results are copied."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cache

import numpy as np

from siftgpu.errors import OutOfMemoryError, SiftError
from siftgpu.extraction.extractor import Extraction
from siftgpu.features import Features
from siftgpu.gl.context import Context
from siftgpu.host.copying import busy
from siftgpu.host.ordered import OrderedQueue, cores
from siftgpu.images import ImageSource
from siftgpu.images.tensors import is_tensor

Input = tuple[ImageSource, "ImageSource | None"]  # an image and its mask
Reader = Callable[[ImageSource, "ImageSource | None"], Extraction]

_DECODED_BYTES = 2**30  # reading ahead stops at about this much
_MOST_DECODERS = 32
_DECODERS_SPARE = 16  # one core in this many is left to the threads that feed the GPU


def _read_ahead(
    read: Reader, inputs: Iterable[Input], meanwhile: Callable[[], object]
) -> Generator[Extraction | SiftError, None, None]:
    """Decodes files on a pool. Never reads past an array, which its producer may reuse."""

    def attempt(image: ImageSource, mask: ImageSource | None) -> Extraction | SiftError:
        try:
            return read(image, mask)
        except SiftError as error:
            return error

    decoders = min(cores() - cores() // _DECODERS_SPARE, _MOST_DECODERS)
    ahead = 1  # until an image's size is known
    with OrderedQueue[Extraction | SiftError](decoders, "siftgpu-decode", wait=False) as decoding:
        for image, mask in inputs:
            # Another library's mask is read on this thread, whose stream may still be writing it.
            is_file = isinstance(image, str | os.PathLike) and not is_tensor(mask)
            if is_file:
                if isinstance(mask, np.ndarray):
                    mask = mask.copy()  # its producer may reuse it meanwhile
                decoding.put(busy()(attempt), image, mask)
                meanwhile()
            while len(decoding) > (ahead if is_file else 0):
                outcome = decoding.get()
                if isinstance(outcome, Extraction):
                    ahead = min(2 * decoders, _DECODED_BYTES // max(outcome.decoded_bytes, 1))
                yield outcome
            if not is_file:
                yield attempt(image, mask)
        while decoding:
            yield decoding.get()


def stream(
    device: Callable[[], Context], read: Reader, inputs: Iterable[Input], *, overlap: bool
) -> Generator[Features | SiftError, None, None]:
    """Results in order. The device is opened while the first file is decoded.

    With `overlap`, one image is on the device and one is read back while a third is yielded.
    """
    context = cache(device)
    started: deque[Extraction | SiftError] = deque()
    previous: Extraction | None = None
    failure: list[Exception] = []

    def until_failure() -> Iterator[Input]:
        """If the producer raises, the results before that are still yielded first."""
        try:
            yield from inputs
        except Exception as error:
            failure.append(error)

    def finish() -> Features | SiftError:
        oldest = started[0]
        try:
            result = oldest.finish(context()) if isinstance(oldest, Extraction) else oldest
        except OutOfMemoryError as error:  # no tile of this image fits, but the next may
            result = error
        started.popleft()
        return result

    try:
        with closing(_read_ahead(read, until_failure(), context)) as outcomes:
            for outcome in outcomes:
                opened = context()
                started.append(outcome)
                if isinstance(outcome, Extraction):
                    try:
                        outcome.start(opened, previous)
                    except OutOfMemoryError as error:
                        started[-1] = error
                    previous = outcome if overlap else None
                if len(started) > 2 * overlap:
                    yield finish()
        while started:
            yield finish()
        if failure:
            raise failure.pop()
    finally:
        for outcome in started:
            if isinstance(outcome, Extraction):
                outcome.abandon(context())
