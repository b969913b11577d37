"""Which JPEG files the GPU decodes: plain baseline ones. The CPU has the others, and all errors."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from siftgpu.cuda import jpeg, starting
from siftgpu.errors import OutOfMemoryError
from siftgpu.host.ordered import cores
from siftgpu.images.arrays import Raster
from siftgpu.images.headers import shown
from siftgpu.images.pillow import exif_orientation

_CPU_SECONDS = 15e-9  # for each byte of a file, on one core
_GPU_SECONDS = 3e-3  # for a photo, with its extraction; cores that keep up with that are left to it
_MOST_BYTES, _MOST_PIXELS, _MOST_SIDE = 2**25, 2**26, 65_500
_FRAME, _HUFFMAN, _SCAN, _QUANTISATION, _RESTARTS = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_REMARKS = {*range(0xE0, 0xF0), 0xFE}
_SAMPLINGS = {
    1: (b"\x11",),
    3: (b"\x11\x11\x11", b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11"),
}


def decode_on_gpu(
    path: str | os.PathLike[str], max_pixels: int | None, fast_path: starting.FastPath
) -> Raster | None:
    """The luma, if CUDA is worth it and ready, and the file suits it."""
    try:
        size = Path(path).stat().st_size  # zero for a pipe, which may be read only once
        saved = size * _CPU_SECONDS / cores() - _GPU_SECONDS
        if not (0 < size < _MOST_BYTES and (saved > 0 or starting.is_forced())):
            return None
        with Path(path).open("rb") as file:
            if file.read(3) != b"\xff\xd8\xff" or not (gpu := fast_path.offer(max(saved, 0))):
                return None
            file.seek(0)
            data = file.read(size)
        scan, body = plain_scan(data)
        header = JpegImageFile(io.BytesIO(data[:body]))
    except (OSError, SyntaxError, ValueError, LookupError, struct.error):
        return None
    too_large = scan.size[0] * scan.size[1] > min(max_pixels or _MOST_PIXELS, _MOST_PIXELS)
    if too_large or header.info.get("adobe_transform", 1) != 1:  # which may mean RGB
        return None
    try:
        pixels: Any = jpeg.decode(gpu, scan, np.frombuffer(data, np.uint8, offset=body))
    except OutOfMemoryError:
        return None
    if pixels is None:
        return None
    starting.count("photos", 1)
    return Raster(pixels, exif_orientation=exif_orientation(header.info.get("exif"), shown(path)))


def plain_scan(data: bytes) -> tuple[jpeg.Scan, int]:
    """With the place where its codes begin. Raises unless it is the only one, of grey or YCbCr."""
    huffman: dict[int, bytes] = {}
    quantisation: dict[int, bytes] = {}
    frames, marker, place = [], 0, 2
    while marker != _SCAN:
        start, marker, length = struct.unpack_from(">BBH", data, place)
        segment, place = data[place + 4 : place + 2 + length], place + 2 + length
        _require(start == 0xFF and length >= 2)
        if marker == _FRAME:
            frames.append(segment)
        elif marker == _HUFFMAN:
            huffman.update(_huffman_tables(segment))
        elif marker == _QUANTISATION:
            _require(len(segment) % 65 == 0 and max(segment[::65]) < 4)
            quantisation |= {
                segment[i]: segment[i + 1 : i + 65] for i in range(0, len(segment), 65)
            }
        else:
            _require(marker in (_SCAN, *_REMARKS) or (marker, segment) == (_RESTARTS, b"\0\0"))
    (frame,) = frames
    bits, height, width, count = struct.unpack_from(">BHHB", frame)
    names, sampling = frame[6::3], frame[7::3]
    _require(bits == 8 and 0 < min(width, height) <= max(width, height) <= _MOST_SIDE)
    _require(len(frame) == 6 + 3 * count and sampling in _SAMPLINGS[count])
    _require(names == segment[1:-3:2] == b"\1\2\3"[:count] and segment[-3:] == b"\0\x3f\0")
    _require(segment[0] == count and len(segment) == 4 + 2 * count)
    _require(data.rfind(b"\xff\xd9", place) > place)
    luma, *_ = (quantisation[number] for number in frame[8::3])
    chosen = (key for both in segment[2:-3:2] for key in (both >> 4, 0x10 | both & 15))
    tables = tuple(huffman[key] for key in chosen)
    _require(all(max(table[16:]) < 12 for table in tables[::2]))
    return jpeg.Scan((width, height), divmod(sampling[0], 16), luma, tables), place


def _huffman_tables(segment: bytes) -> Iterator[tuple[int, bytes]]:
    while segment:
        counts = segment[1:17]
        end = 17 + sum(counts)
        room = sum(count << 16 - length for length, count in enumerate(counts, 1))
        _require(not segment[0] & ~0x13 and end <= min(len(segment), 17 + 256) and room < 2**16)
        yield segment[0], segment[1:end]
        segment = segment[end:]


def _require(usual: bool) -> None:
    if not usual:
        raise ValueError("an unusual header")
