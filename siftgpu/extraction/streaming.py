"""Many images in a row: files are decoded ahead, and the GPU works while results are copied."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import cache

from siftgpu.config import Config
from siftgpu.cuda.starting import may_start
from siftgpu.errors import OutOfMemoryError, SiftError
from siftgpu.extraction.extractor import Extraction
from siftgpu.extraction.inputs import Input, held
from siftgpu.extraction.predecoding import predecoded
from siftgpu.features import Features
from siftgpu.gl.context import Context
from siftgpu.host.copying import busy
from siftgpu.host.ordered import OrderedQueue, cores
from siftgpu.images import ImageSource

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
        for each in inputs:
            if file := held(each):
                decoding.put(busy()(attempt), *file)
                meanwhile()
            while len(decoding) > (ahead if file else 0):
                outcome = decoding.get()
                if isinstance(outcome, Extraction):
                    ahead = min(2 * decoders, _DECODED_BYTES // max(outcome.decoded_bytes, 1))
                yield outcome
            if not file:
                yield attempt(*each)
        while decoding:
            yield decoding.get()


def stream(
    device: Callable[[], Context], read: Reader, inputs: Iterable[Input], config: Config
) -> Generator[Features | SiftError, None, None]:
    """Results in order. The device is opened while the first file is decoded.

    One image is on the device and one is read back while a third is yielded, unless the memory
    is limited.
    """
    context, overlap = cache(device), config.max_memory is None
    started: deque[Extraction | SiftError] = deque()
    previous: Extraction | None = None
    failure: list[Exception] = []

    def until_failure() -> Generator[Input, None, None]:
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

    sources = until_failure()
    if overlap and may_start():
        sources = predecoded(context, sources, config.max_pixels)
    try:
        with closing(sources), closing(_read_ahead(read, sources, context)) as outcomes:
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
