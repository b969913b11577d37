"""Lowe's `.key` text: `N 128`, then `y x sigma angle` and 128 integers for each feature."""

from math import pi

from siftgpu.features import Features
from siftgpu.formats import text
from siftgpu.formats.records import Convention

SUFFIX = ".key"
CONVENTION = Convention(origin=0.0, y_first=True, angle_sign=-1, least_angle=-pi)


def encode(features: Features) -> bytes:
    descriptor = "" if features.descriptors is None else text.twenty_a_line(" %d")
    return text.encode(features, CONVENTION, "%.2f %.2f %.2f %.3f\n" + descriptor)


def decode(data: bytes, convention: Convention = CONVENTION) -> Features:
    table, values = text.parse(data)
    # SiftGPU, which writes this format too, does not cap its integers at 255.
    return convention.features(table, text.descriptor_bytes(values, highest=512))
