"""An image that is ready for the pipeline, and the input of each pass over it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.extraction.atlas import Region
from siftgpu.extraction.given_keypoints import GivenKeypoints
from siftgpu.extraction.passes import Mask, PassInput
from siftgpu.images.image import Image

# The angle of an upright feature by EXIF orientation. A mirrored photo keeps its up and down.
_QUARTER_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}


class PreparedImage(NamedTuple):
    config: Config
    image: Image  # shrunk, if `max_size` says so
    octaves: range
    mask: NDArray[np.bool_] | None = None  # at full size
    enlarge: tuple[float, float] = (1.0, 1.0)
    given: GivenKeypoints | None = None
    on_device: bool = False  # the results of a whole pass are to stay there

    def pass_input(self, region: Region, source: Image, *, ranked: bool) -> PassInput:
        """`source` is the image, or the level that an earlier round of tiles has exported."""
        (x, y), (width, height) = region.origin, region.size
        if region.size != source.size:
            source = replace(source, pixels=source.pixels[y : y + height, x : x + width])
        given = self.given
        records, has_angles = (
            (given.within(region)[1], given.has_angles) if given else (None, False)
        )
        mask, angle = self._mask_for(region), self._upright_angle()
        return PassInput(
            self.config, region, source, mask, self.enlarge, records, has_angles, ranked, angle
        )

    def whole(self) -> PassInput:
        region = Region.whole(self.image.size, self.octaves)
        inputs = self.pass_input(region, self.image, ranked=False)
        return inputs._replace(on_device=True) if self.on_device else inputs

    def _upright_angle(self) -> float:
        if not self.config.upright or self.config.tuning.upright_as_stored:
            return 0.0
        return _QUARTER_TURNS.get(self.image.exif_orientation, 0) * math.pi / 2

    def _mask_for(self, region: Region) -> Mask | None:
        if self.mask is None:
            return None
        zoom = np.multiply(self.enlarge, 2 ** (region.source_octave or 0))
        x, y = (region.origin * zoom).astype(int).tolist()
        right, bottom = (np.add(region.origin, region.size) * zoom).astype(int) + 1
        return Mask.pack(self.mask[y:bottom, x:right], (x, y))
