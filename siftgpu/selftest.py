"""A known-answer test of a device, through every stage."""

from __future__ import annotations

import numpy as np

from siftgpu.errors import DeviceError
from siftgpu.sift import Sift
from siftgpu.twoview import match

_BLOBS = np.array([(40.25, 50.5, 3.0), (120.0, 44.75, 5.0), (84.5, 110.0, 8.0)])  # x, y, sigma


def _require(holds: object, what: str, device: str | None) -> None:
    if not holds:
        raise DeviceError(f"{device} failed the self-test: {what}")


def check(device: int | str | None = None) -> None:
    """Raise a `DeviceError` unless the device computes the right answers."""
    sift = Sift("classic", device=device, peak_threshold=0.02, max_features=1000)
    y, x = np.mgrid[:161, :161]
    spots = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * s**2)) for a, b, s in _BLOBS)
    found = sift.extract(np.rint(40 + 180 * np.asarray(spots)).astype(np.uint8))
    for blob in _BLOBS:
        near = np.linalg.norm(found.xy - blob[:2], axis=1) < 0.25
        # The DoG is named after the finer of its two levels, a sixth of an octave below its peak.
        sized = np.abs(found.scale * 2 ** (1 / 6) / blob[2] - 1) < 0.1
        _require((near & sized).any(), "a blob was not found in its place and size", found.device)

    texture = np.random.default_rng(0).integers(0, 256, (23, 23), np.uint8)
    texture = np.kron(texture, np.ones((7, 7), np.uint8))
    a, b, again = (sift.extract(image) for image in (texture, np.rot90(texture), texture))
    same = np.array_equal(a.keypoints, again.keypoints) and np.all(
        a.descriptors == again.descriptors
    )
    _require(same, "two runs gave different results", a.device)
    first, second = match(a, b, device=device).pairs.T
    turned = np.column_stack([a.xy[first, 1], 160 - a.xy[first, 0]])
    right = np.linalg.norm(turned - b.xy[second], axis=1) < 0.5
    _require(right.sum() > max(0.8 * len(a), 50), "a turned image did not match", a.device)
