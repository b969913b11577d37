"""Pairs of images: matching and geometry chained on the device, and their public functions."""

from siftgpu.twoview.many import match_many
from siftgpu.twoview.pair import match, nearest
from siftgpu.twoview.verification import verify

__all__ = ["match", "match_many", "nearest", "verify"]
