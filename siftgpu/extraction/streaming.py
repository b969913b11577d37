"""Many images in a row. The GPU works on one batch while the one before is copied back."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from itertools import groupby, islice
from queue import SimpleQueue

from siftgpu.config import Config
from siftgpu.errors import OutOfMemoryError, ShaderError, SiftError
from siftgpu.extraction.extractor import extract, features_of
from siftgpu.extraction.passes import HostFeatures, PassInput, download, with_signs
from siftgpu.extraction.pipeline import Pass, Pipeline
from siftgpu.extraction.prepared import PreparedImage
from siftgpu.extraction.reading import Input, read_ahead
from siftgpu.features import Features
from siftgpu.gpu.device import Device
from siftgpu.gpu.stream import failing_last, pipelined
from siftgpu.gpu.thread import Posted

Found = list[HostFeatures | None]  # None for an image that has to be extracted alone

BATCH_IMAGES, SOFTWARE_BATCH_IMAGES = 16, 1  # at most
_BATCH_BYTES = 3 * 2**30
_BATCH_PIXELS = 2**20  # a larger image fills the GPU alone, and gains only by sharing CUDA's turn


class BatchTask:
    """The pass over a batch. An image that it has no room for is extracted alone afterwards."""

    def __init__(self, device: Device, images: list[PreparedImage]) -> None:
        self.device, self._images = device, images
        self._inputs = images[0].whole(*(each.image for each in images[1:]))
        self._uploaded: SimpleQueue[object] = SimpleQueue()
        self._pass: Pass | None = None
        self._refused = False
        self._early: list[Features | SiftError] = []  # the results, if they could not wait

    def submit(self, meanwhile: Callable[[], None]) -> None:
        pipeline = self.device.resident(Pipeline)
        try:
            self._pass = pipeline.submit(self._inputs, partial(self._uploaded.put, None))
        except OutOfMemoryError:
            self._refused = True
        except ShaderError:  # batches have programs of their own
            self._refused = len(self._images) > 1
            if not self._refused:
                raise

    def await_upload(self, submitting: Posted[None]) -> None:
        if not self._images[0].from_file:
            submitting.add_done_callback(self._uploaded.put)  # in case there is no upload
            self._uploaded.get()
            if self._refused:
                self._early = [_alone(self.device, each) for each in self._images]

    def collect(self) -> Found:
        running, self._pass = self._pass, None
        found: Found = [None] * len(self._images)
        if running:
            with closing(running):
                with suppress(OutOfMemoryError):
                    found = [each and download(each) for each in running.results()]
                # Each NumPy call gives up the GIL. Here that would mean queueing behind decoders,
                # and on the caller's thread passing it to and fro with this one.
                if not self._images[0].from_file:
                    found = [each and with_signs(each) for each in found]
                for number, each in enumerate(self._images):
                    if found[number] is None:
                        self._images[number] = each._replace(
                            image=running.submitted(number, each.image)
                        )
        return found

    def discard(self) -> None:
        running, self._pass = self._pass, None
        if running:
            running.close()

    def features(self, found: Found) -> Iterator[Features | SiftError]:
        """Yield the results of `collect` in their public form, on the caller's thread."""
        yield from self._early or (
            features_of(self.device, each, own) if own else _alone(self.device, each)
            for each, own in zip(self._images, found, strict=True)
        )


def _alone(device: Device, prepared: PreparedImage) -> Features | SiftError:
    try:
        return extract(device, prepared)
    except OutOfMemoryError as error:  # no tile of this image fits, but the next image may
        return error


def _batch_key(prepared: PreparedImage | SiftError) -> object:
    """Return what the images of a batch have in common: all but their pixels' values."""
    if isinstance(prepared, SiftError) or prepared.image.mask is not None:
        return object()
    image, pixels = prepared.image, prepared.image.pixels
    tones = image.black, image.white, image.clip, image.bgr, image.exif_orientation
    return type(pixels), pixels.shape, pixels.dtype, prepared.full_size, prepared.level_bytes, tones


def _batch_size(device: Device, inputs: PassInput) -> int:
    """Return how many images like this one should share a pass."""
    pipeline, (width, height) = device.resident(Pipeline), inputs.region.size
    plan, room = pipeline.plan(inputs), min(device.memory.allowance(None) / 2, _BATCH_BYTES)
    if width * height > _BATCH_PIXELS and not (plan.from_cuda or plan.to_cuda):
        return 1
    most = SOFTWARE_BATCH_IMAGES if device.software else BATCH_IMAGES
    return min(int(room // plan.total_bytes), most) if pipeline.buffers.fits(plan, room) else 1


def stream(
    open_device: Callable[[], Device],
    config: Config,
    inputs: Iterable[Input],
    *,
    bgr: bool,
    on_device: bool,
    batched: bool,
) -> Generator[Features | SiftError, None, None]:
    """Yield each image's features or its error, in order.

    Images may be `batched` only if their producer does not reuse them. One batch is on the device
    and one is read back while a third is yielded, unless the memory is limited.
    """
    device = cache(open_device)

    def placed(image: PreparedImage | SiftError) -> PreparedImage | SiftError:
        opened = device()  # so that the lack of one is not taken for an image's error
        return (
            image if isinstance(image, SiftError) else image.for_device(opened, on_device=on_device)
        )

    def tasks(
        images: Iterable[PreparedImage | SiftError],
    ) -> Iterator[tuple[BatchTask | PreparedImage | SiftError, BatchTask | None]]:
        size = 0 if batched else 1
        for _, like in groupby(map(placed, images), _batch_key):
            for first in like:
                if isinstance(first, SiftError) or not first.octaves:
                    yield first, None
                    continue
                size = size or device().post(partial(_batch_size, device(), first.whole())).result()
                others = (
                    each for each in islice(like, size - 1) if isinstance(each, PreparedImage)
                )
                task = BatchTask(device(), [first, *others])
                yield task, task

    with (
        failing_last(inputs) as sources,
        closing(read_ahead(device, config, sources, bgr=bgr)) as images,
        closing(pipelined(tasks(images), ahead=0 if config.max_memory else 2)) as results,
    ):
        for item, found in results:
            if isinstance(item, BatchTask):
                yield from item.features(found or [])
            else:
                yield item if isinstance(item, SiftError) else extract(device(), item)
