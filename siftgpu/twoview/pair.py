"""Matching one pair of images: a batch of one."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from siftgpu.cameras import Camera, undistorted
from siftgpu.errors import ArgumentError, SiftWarning
from siftgpu.features import Features, Floats, Geometry, Matches
from siftgpu.gpu.discovery import open_device
from siftgpu.matching.descriptors import Described, check_alike, descriptors_of, on_host, signs_of
from siftgpu.matching.guide import Guide, guided_max_distance
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import DescriptorSet
from siftgpu.twoview.batches import MatchBatch, NeighbourBatch, Request, no_matches
from siftgpu.twoview.guides import GivenGuide


def set_with_keypoints(
    features: Described, camera: Camera | None, rules: Rules, why: str
) -> DescriptorSet:
    """Return a set with undistorted keypoints. `why` names what needs them, for an error."""
    descriptors = descriptors_of(features)
    if not isinstance(features, Features):
        raise ArgumentError(f"{why} needs positions: pass Features, not arrays")
    if rules.local_affine and len(features) and not features.scale.any():
        raise ArgumentError("local_affine needs the keypoints' scales, and these are all 0")
    frames = features.frames if rules.local_affine else None
    xy = undistorted(camera, features.xy)
    return DescriptorSet.with_keypoints(descriptors, xy, features.scale, frames)


def under_guide(rules: Rules, features: Described) -> Rules:
    """Give the rules the default `max_distance` of guided matching, unless they have one."""
    if rules.max_distance is not None or not isinstance(features, Features):
        return rules
    return replace(rules, max_distance=guided_max_distance(features.normalization))


def guide_for(given: GivenGuide, a: Described, b: Described) -> Guide:
    if not (isinstance(a, Features) and isinstance(b, Features)):
        raise ArgumentError("guided matching needs positions: pass Features, not arrays")
    return given.between(a.xy, b.xy)


def match(
    a: Described,
    b: Described,
    ratio: float = 0.8,
    cross_check: bool = True,
    max_distance: float | None = None,
    *,
    guide: Geometry | ArrayLike | None = None,
    local_affine: bool = False,
    same_sign: bool = False,
    device: int | str | None = None,
) -> Matches:
    """Match each feature of `a` to its nearest in `b`, if that passes Lowe's `ratio` test.

    With `cross_check` the same must hold from `b` to `a`. The result equals brute force. With a
    `guide` from `verify`, only the pairs that its geometry allows compete, and `max_distance` has a
    default. A 3x3 matrix as `guide` maps `a` to `b`, or is a fundamental matrix if its rank is 2,
    and allows 4 pixels. With `local_affine`, the matches that pass are only seeds: what is kept is
    every nearest neighbour that agrees with the matches around one. With `same_sign`, a dark blob
    is never compared with a bright one, which halves the work.
    """
    rules, request = Rules(ratio, cross_check, max_distance, bool(local_affine)), Request(0, 1)
    a, b = on_host(a), on_host(b)
    if warning := check_alike(a, b):
        warnings.warn(warning, SiftWarning, stacklevel=2)
    if guide is None and not local_affine:
        first, second = DescriptorSet(descriptors_of(a)), DescriptorSet(descriptors_of(b))
    else:
        cameras = None
        if guide is not None:
            given = GivenGuide.of(guide)
            rules, request = under_guide(rules, a), Request(0, 1, guide_for(given, a, b))
            cameras = given.cameras
        why = "local_affine" if guide is None else "guided matching"
        first = set_with_keypoints(a, cameras and cameras[0], rules, why)
        second = set_with_keypoints(b, cameras and cameras[1], rules, why)
    if same_sign:
        first, second = first.by_sign(signs_of(a)), second.by_sign(signs_of(b))
    if not (len(first.descriptors) and len(second.descriptors)):
        return no_matches()
    return MatchBatch(open_device(device), [request], {0: first, 1: second}, rules).run()[0].matches


def nearest(
    a: Described, b: Described, k: int, device: int | str | None = None
) -> tuple[NDArray[np.int32], Floats]:
    """Return the indices in `b` of each row's `k` nearest, and their distances: (N, k) each.

    Of equally near ones the first is taken. Where `b` has too few, they are -1 and infinity.
    """
    if k not in (1, 2):
        raise ArgumentError(f"k must be 1 or 2, not {k!r}")
    first, second = (DescriptorSet(descriptors_of(on_host(each))) for each in (a, b))
    rows = np.full((len(first.descriptors), 4), -1, np.int32)
    if len(rows) and len(second.descriptors):
        rows = NeighbourBatch(open_device(device), first, second).run()
    indices = np.ascontiguousarray(rows[:, : 2 * k : 2])
    squared = np.where(indices < 0, np.float32(np.inf), rows[:, 1 : 2 * k : 2].astype(np.float32))
    return indices, np.sqrt(squared)
