"""Which images share a camera, and COLMAP's first guess at it."""

from __future__ import annotations

import json
import warnings

import numpy as np
import PIL.ExifTags
import PIL.Image

from siftgpu.collection.sources import Source
from siftgpu.collection.values import Camera
from siftgpu.errors import SiftWarning

_Tag = PIL.ExifTags.Base
_SIMPLE_RADIAL = 2


def _lens(source: Source) -> list[str] | None:
    """Make, model and focal lengths; None if the file tells no focal length."""
    try:
        with PIL.Image.open(source.path) as image:
            exif = PIL.Image.Image.getexif(image)  # PNG's own method would decode the pixels
            details = exif.get_ifd(PIL.ExifTags.IFD.Exif)
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        return None  # another library decoded it
    focal = [details.get(_Tag.FocalLength), details.get(_Tag.FocalLengthIn35mmFilm)]
    if not any(focal):
        return None
    return [str(value) for value in (exif.get(_Tag.Make), exif.get(_Tag.Model), *focal)]


def group(source: Source, size: tuple[int, int]) -> str:
    """The same text for images of one make, model, focal length and size. Others stand alone."""
    lens = _lens(source)
    return json.dumps([lens if lens and "None" not in lens[:2] else source.name, size])


def guess(source: Source, size: tuple[int, int]) -> Camera:
    """pycolmap decodes the whole image for this, so it is asked only if there is EXIF to read."""
    width, height = size
    focal, known = 1.2 * max(size), False
    if _lens(source):
        import pycolmap

        try:
            camera = pycolmap.infer_camera_from_image(source.path)
            focal, known = camera.focal_length, camera.has_prior_focal_length
        except ValueError:
            message = f"COLMAP cannot read {source.path}, so its focal length is a guess"
            warnings.warn(message, SiftWarning, stacklevel=2)
    params = np.array([focal, width / 2, height / 2, 0])
    return Camera(_SIMPLE_RADIAL, width, height, params.tobytes(), known)
