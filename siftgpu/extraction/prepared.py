"""An image that has been read and is ready for the pipeline, and the input of each pass over it."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu import cuda
from siftgpu.config import Config
from siftgpu.extraction.atlas import Region, Xy, octave_range
from siftgpu.extraction.given_keypoints import GivenKeypoints
from siftgpu.extraction.passes import Mask, PassInput
from siftgpu.gpu.device import Device
from siftgpu.host.exiting import delays_exit
from siftgpu.images import ImageSource, read_input
from siftgpu.images.image import Image, luma, strips

# The angle of an upright feature by EXIF orientation. A mirrored photo keeps its up and down.
_QUARTER_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}

# Fainter features, or levels that lie closer, would differ by too few of the 65,535 steps.
_LEAST_16_BIT_RESPONSE, _MOST_16_BIT_LEVELS = 0.001, 4


class PreparedImage(NamedTuple):
    config: Config
    image: Image  # shrunk, if `max_size` says so, but with its mask at full size
    octaves: range
    full_size: Xy
    decoded_bytes: int
    from_file: bool  # or else the caller may change the pixels later
    given: GivenKeypoints | None = None
    holder: cuda.Gpu | None = None  # the GPU that the results are for, if not the host
    to_cuda: bool = False  # they go there directly from a whole pass

    @property
    def enlarge(self) -> tuple[float, float]:
        """Full-size pixels for each processed pixel."""
        (width, height), size = self.full_size, self.image.size
        return width / max(size[0], 1), height / max(size[1], 1)

    @property
    def level_bytes(self) -> int:
        """The size of a sample of the scale space: 2 where a 16-bit fraction will do, or else 4.

        That halves the memory and its traffic. Half floats would be too coarse. Revision 1 keeps
        floats: 0.1.0's photos are extracted again once copied, and other bytes would undo pairs.
        """
        config, image = self.config, self.image
        least_response = config.peak_threshold * (0.1 if config.darkness_adaptivity else 1)
        coarse = least_response >= _LEAST_16_BIT_RESPONSE and config.levels <= _MOST_16_BIT_LEVELS
        return 2 if coarse and config.revision > 1 and image.is_bounded else 4

    def for_device(self, device: Device, *, on_device: bool) -> PreparedImage:
        """Decide whether the pixels and the results stay on the GPU or go through the host.

        They stay only on the device's own GPU, and only where CUDA's kernels could be built.
        """
        image = self.image
        if not (on_device or isinstance(image.pixels, cuda.CudaArray)):
            return self
        accelerator = cuda.accelerator(device)
        gpu, holder = accelerator.ready(), accelerator.holder() if on_device else None
        accelerator.warn_of_failure()
        if isinstance(image.pixels, cuda.CudaArray) and image.pixels.gpu is not gpu:
            image = replace(image, pixels=np.asarray(image.pixels))
        unscaled = image.size == self.full_size  # the host scales positions
        return self._replace(
            image=image, holder=holder, to_cuda=on_device and unscaled and bool(gpu)
        )

    def whole(self, *others: Image) -> PassInput:
        """Return the input of a pass over all of the image, and any like ones in its batch."""
        region = Region.whole(self.image.size, self.octaves)
        return self._pass_input(region, (self.image, *others), to_cuda=self.to_cuda)

    def tile(self, region: Region, source: Image) -> PassInput:
        """Return a tile's input. `source` is the image, or a level that earlier tiles exported."""
        (x, y), (width, height) = region.origin, region.size
        if region.size != source.size:
            source = replace(source, pixels=source.pixels[y : y + height, x : x + width])
        return self._pass_input(region, (source,), ranked=True)

    def _pass_input(self, region: Region, images: tuple[Image, ...], **how: bool) -> PassInput:
        return PassInput(
            self.config,
            region,
            images,
            level_bytes=self.level_bytes,
            mask=self._mask_for(region),
            enlarge=self.enlarge,
            given=self.given.within(region)[1] if self.given else None,
            has_angles=bool(self.given and self.given.has_angles),
            upright_angle=self._upright_angle(),
            **how,
        )

    def _upright_angle(self) -> float:
        if not self.config.upright or self.config.tuning.upright_as_stored:
            return 0.0
        return _QUARTER_TURNS.get(self.image.exif_orientation, 0) * math.pi / 2

    def _mask_for(self, region: Region) -> Mask | None:
        mask: NDArray[np.bool_] | None = self.image.mask
        if mask is None:
            return None
        zoom = np.multiply(self.enlarge, 2 ** (region.source_octave or 0))
        x, y = (region.origin * zoom).astype(int).tolist()
        right, bottom = (np.add(region.origin, region.size) * zoom).astype(int) + 1
        return Mask.pack(mask[y:bottom, x:right], (x, y))


@delays_exit
def prepare(
    config: Config, source: ImageSource, mask: ImageSource | None = None, *, bgr: bool = False
) -> PreparedImage:
    """Read an image and its mask, on any thread."""
    full = read_input(source, config, mask, bgr=bgr, cuda=True)
    image, from_file = shrunk(full, config.max_size), isinstance(source, str | os.PathLike)
    octaves = octave_range(image.size, config)
    return PreparedImage(config, image, octaves, full.size, full.pixels.nbytes, from_file)


def shrunk(image: Image, max_size: int | None) -> Image:
    """Return the image with its longer side at most `max_size`. Its mask keeps its size."""
    if max_size is None or max(image.size) <= max_size:
        return image
    import cv2

    size = [max(round(side * max_size / max(image.size)), 1) for side in image.size]
    pixels = full = np.asarray(image.pixels)
    if image.clip:  # first, or a hot pixel would stain its surroundings
        pixels = np.empty(pixels.shape[:2], np.float32)
        for rows in strips(pixels):
            pixels[rows] = luma(full[rows], image.bgr).clip(image.black, image.white)
    return replace(image, pixels=cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
