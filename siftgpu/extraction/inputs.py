"""What a stream takes, and which of that may wait while later ones are fetched."""

from __future__ import annotations

import os

import numpy as np

from siftgpu.images import ImageSource
from siftgpu.images.tensors import is_tensor

Input = tuple[ImageSource, "ImageSource | None"]  # an image and its mask


def held(given: Input) -> Input | None:
    """A file may wait. An array may not, since its producer may reuse it, so a mask is copied.

    Another library's mask must be read on the caller's thread, whose stream may still write it.
    """
    image, mask = given
    if not isinstance(image, str | os.PathLike) or is_tensor(mask):
        return None
    return image, mask.copy() if isinstance(mask, np.ndarray) else mask
