"""JPEG files, and telling whole ones from cut ones."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from imagecodecs import Jpeg8Error, jpeg8_decode
from PIL.JpegImagePlugin import JpegImageFile

from siftgpu.images.arrays import Raster
from siftgpu.images.decoders.common import content, opencv_decode
from siftgpu.images.headers import Refusal, Request
from siftgpu.images.pillow import exif_orientation

_END = b"\xff\xd9"
_UNREACHED = 128  # the grey of the blocks for which libjpeg has no data
# Arbitrary codes, and again after each of the eight restart markers, since any may be due.
_CODES = bytes(range(1, 255, 3))
_MORE_CODES = _CODES + b"".join(bytes([0xFF, 0xD0 + number]) + _CODES for number in range(8))
# The start of a scan of one component: its first and last coefficient, and its range of bits.
_SCAN = re.compile(rb"\xff\xda\0\x08\x01..(...)", re.DOTALL)


def decode_jpeg(stream: BinaryIO, request: Request) -> Raster:
    """Unless colour is asked for, the luma plane alone, which spares the work on the others."""
    header = JpegImageFile(stream)
    request.check_size(*header.size)
    body, data = stream.tell(), content(stream)
    if data.rfind(_END, body) < 0:
        # An unfinished download may end in zeros, which are valid codes, and flash memory in 0xFF.
        # The last few such bytes may be the picture's own.
        codes = data[: len(data.rstrip(b"\0\xff")) + 3].rstrip(b"\xff")
        if _is_cut(codes) or _lacks_scans(header, codes[body:]):
            raise Refusal("truncated")
        data = codes + _END

    if header.mode == "CMYK":  # which libjpeg cannot convert
        raster = Raster.of(opencv_decode(data, grey=not request.every_band), bgr=True)
    else:
        colour = request.every_band and header.mode == "RGB"
        raster = Raster.of(jpeg8_decode(data, outcolorspace="RGB" if colour else "GRAYSCALE"))
    if (raster.pixels[-1, -8:] == _UNREACHED).all() and _is_cut(data[: data.find(_END, body)]):
        request.warn("damaged: its data ends before the picture does, and the rest is grey")
    return replace(raster, exif_orientation=exif_orientation(header.info.get("exif"), request.name))


def _is_cut(codes: bytes) -> bool:
    """Whether the picture needs more codes than these, so that it depends on what follows them.

    The decoder does not tell: it makes up what is missing.
    """
    try:
        first, second = (jpeg8_decode(codes + more + _END) for more in (b"", _MORE_CODES))
    except Jpeg8Error:
        return True
    return not np.array_equal(first, second)


def _lacks_scans(header: JpegImageFile, body: bytes) -> bool:
    """Whether a progressive file ends between two scans, where the decoder misses nothing."""
    if not header.info.get("progressive"):
        return False
    scans = _SCAN.findall(body)
    finished = sum(last - first + 1 for first, last, bits in scans if first and not bits & 15)
    return finished < 63 * len(header.getbands())
