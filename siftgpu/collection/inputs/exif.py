"""Reads a photo's camera, time and place from its EXIF and XMP, without decoding its pixels."""

from __future__ import annotations

import math
import pkgutil
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, BinaryIO

Position = tuple[float, float, float]  # degrees north and east, and metres up or NaN

# Pillow's own `open` would refuse a large image, by a limit that belongs to the host program.
_READERS = {
    rb"\xff\xd8": "PIL.JpegImagePlugin:JpegImageFile",
    rb"\x89PNG": "PIL.PngImagePlugin:PngImageFile",
    rb"II|MM": "PIL.TiffImagePlugin:TiffImageFile",
    rb"RIFF": "PIL.WebPImagePlugin:WebPImageFile",
    rb"....ftyp(....)*avi[fs]": "PIL.AvifImagePlugin:AvifImageFile",
    rb"....ftyp": "pillow_heif:HeifImageFile",
}
_SPHERICAL = rb"""ProjectionType\s*(=\s*["']|>)\s*equirectangular"""  # an attribute or an element
_BELOW = (1, 3, b"\1", b"\3")  # GPSAltitudeRef for below the ellipsoid, and below the sea
_NO_ZOOM = 1.01  # without zoom, phones record a ratio a little above 1
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # of FocalPlaneResolutionUnit


@dataclass(frozen=True)
class Exif:
    """Holds what a photo's records say. Empty text and zero mean missing or invalid."""

    make: str = ""
    model: str = ""
    serial: str = ""  # of the body
    lens: str = ""  # its model and serial number
    focal_mm: float = 0
    focal_35mm: float = 0
    pixels_per_mm: float = 0  # on the sensor, of the image as the camera stored it
    zoom: float = 1  # digital
    size: tuple[float, float] = (0, 0)  # as the camera stored it
    taken: str = ""
    position: Position | None = None
    orientation: int = 0  # 1 to 8
    spherical: bool = False  # by the XMP of Google's photo spheres, which 360 cameras write


def read_exif(path: Path) -> Exif:
    """Read a file's records. The result is empty if it has none that can be read."""
    with suppress(Exception), path.open("rb") as stream:  # damage raises all kinds of errors
        start = stream.read(48)
        stream.seek(0)
        for signature, reader in _READERS.items():
            if re.match(signature, start, re.DOTALL):
                return _read(reader, stream)
    return Exif()


def _read(reader: str, stream: BinaryIO) -> Exif:
    from PIL.ExifTags import IFD, Base
    from PIL.Image import Image

    picture = pkgutil.resolve_name(reader)(stream)
    record = Image.getexif(picture)  # PNG's own getexif would decode the pixels
    tags: dict[int, Any] = {**record, **record.get_ifd(IFD.Exif)}

    def text(*keys: int) -> str:
        return " ".join(str(tags.get(key, "")).split("\0")[0].strip() for key in keys).strip()

    def number(key: int) -> float:
        value = _number(tags.get(key))
        return value if 0 < value < math.inf else 0

    unit = _MM_PER_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2), math.inf)
    return Exif(
        text(Base.Make),
        text(Base.Model),
        text(Base.BodySerialNumber, Base.CameraSerialNumber),
        text(Base.LensModel, Base.LensSerialNumber),
        number(Base.FocalLength),
        number(Base.FocalLengthIn35mmFilm),
        number(Base.FocalPlaneXResolution) / unit,
        zoom if (zoom := number(Base.DigitalZoomRatio)) > _NO_ZOOM else 1.0,
        (number(Base.ExifImageWidth), number(Base.ExifImageHeight)),
        text(Base.DateTimeOriginal, Base.SubsecTimeOriginal),
        _position(record.get_ifd(IFD.GPSInfo)),
        int(code) if (code := number(Base.Orientation)) in range(1, 9) else 0,
        bool(re.search(_SPHERICAL, picture.info.get("xmp") or b"", re.IGNORECASE)),
    )


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan


def _position(tags: Mapping[int, Any]) -> Position | None:
    from PIL.ExifTags import GPS

    def degrees(key: int, side: int, negative: str) -> float:
        value = tags.get(key)
        whole, *rest = value if isinstance(value, tuple) else (value,)
        # Some cameras give decimal degrees or minutes, and 0/0 for what follows.
        parts = [whole, *(part if getattr(part, "numerator", 1) else 0 for part in rest)]
        # Not by `sum`, which rounds otherwise from Python 3.12 on, and would move stored positions.
        angle: float = reduce(add, (_number(part) / 60**index for index, part in enumerate(parts)))
        return -abs(angle) if str(tags.get(side)).upper().startswith(negative) else angle

    north = degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
    east = degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
    if not (abs(north) <= 90 and abs(east) <= 180) or north == east == 0:  # zeros mean no fix
        return None
    up = _number(tags.get(GPS.GPSAltitude))
    return north, east, -abs(up) if tags.get(GPS.GPSAltitudeRef) in _BELOW else up
