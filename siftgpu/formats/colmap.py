"""COLMAP's import text: `N 128`, then one line a feature, `x y scale angle` and 128 integers."""

from siftgpu.features import DESCRIPTOR_SIZE, Features
from siftgpu.formats import text
from siftgpu.formats.records import Convention, MalformedError, descriptors_for, require_all

SUFFIX = ".txt"
CONVENTION = Convention(origin=0.5, y_first=False, angle_sign=1)


def encode(features: Features) -> bytes:
    descriptors_for("colmap", features)
    return text.encode(features, CONVENTION, "%.9g %.9g %.9g %.9g" + " %d" * DESCRIPTOR_SIZE + "\n")


def decode(data: bytes) -> Features:
    table, values = text.parse(data)
    width = 4 + values.shape[1]
    # Only the line breaks tell this format from Lowe's, which has x and y the other way round.
    filled = [(number, len(line)) for number, line in text.words_by_line(data) if line]
    for number, length in filled[1:]:
        if length != width:
            raise MalformedError(
                f"line {number} has {length} numbers, not {width} "
                "(name Lowe's text .key and SiftGPU's .sift)"
            )
    require_all(~(table[:, 2] < 0), "has a negative scale")
    return CONVENTION.features(table, text.descriptor_bytes(values, highest=255))
