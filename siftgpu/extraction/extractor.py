"""From one prepared image to its `Features`, in one pass or in tiles."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from siftgpu.config import Config
from siftgpu.cuda import CudaArray
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.given_keypoints import GivenKeypoints, checked_keypoints
from siftgpu.extraction.passes import FeatureArrays, HostFeatures, with_signs
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.plan import usual_shortlist
from siftgpu.extraction.prepared import PreparedImage
from siftgpu.extraction.tiling import run_tiled
from siftgpu.features import DESCRIPTOR_SIZE, Features, Floats
from siftgpu.gpu.device import Device


def extract(device: Device, prepared: PreparedImage) -> Features:
    return features_of(device, prepared, *_find(device, prepared))


def describe(
    device: Device,
    prepared: PreparedImage,
    keypoints: ArrayLike,
    levels: NDArray[Any] | None = None,
) -> Features:
    """Describe the caller's keypoints, at the `levels` that OpenCV's keypoints name, if any."""
    rows, config = checked_keypoints(keypoints), prepared.config
    inner: Floats = rows.copy()
    inner[:, :2] = (rows[:, :2].astype(float) + 0.5) / prepared.enlarge - 0.5
    inner[:, 2] /= np.sqrt(np.prod(prepared.enlarge))
    image, octaves = prepared.image, prepared.octaves
    if not octaves:  # too small to search, but sampling needs only 2x2 pixels
        short = [(0, max((2 << max(config.first_octave, 0)) - n, 0)) for n in image.size[::-1]]
        padding: Any = short + [(0, 0)] * (image.pixels.ndim - 2)
        image = replace(image, pixels=np.pad(image.pixels, padding, "edge"))
        octaves = range(config.first_octave, config.first_octave + 1)
    given = GivenKeypoints.place(inner, image.size, octaves, config, levels)
    padded = prepared._replace(image=image, octaves=octaves, given=given)
    found, tiles = _find(device, padded.for_device(device, on_device=False))
    features = features_of(device, prepared, given.choose(found), tiles)
    features.keypoints[:, : rows.shape[1]] = rows
    return features


def scale_space(device: Device, prepared: PreparedImage) -> list[Floats]:
    """Return the Gaussian levels: an array of (levels + 3, height, width) for each octave."""

    def read() -> list[Floats]:
        with closing(device.resident(Pipeline).submit(inputs)) as running:
            levels, octaves = range(running.plan.layers), running.plan.atlas.searched
            return [np.stack([running.read_level(o, level) for level in levels]) for o in octaves]

    inputs = prepared.whole()._replace(config=replace(prepared.config, descriptors=False))
    return device.call(read) if prepared.octaves else []


def _find(device: Device, prepared: PreparedImage) -> tuple[HostFeatures, int]:
    """Return the features, and the number of tiles that the image took."""
    if not prepared.octaves:
        return _nothing(prepared.config), 1
    try:
        inputs = prepared.whole()
        return device.call(lambda: device.resident(Pipeline).run(inputs)), 1
    except OutOfMemoryError as error:
        return run_tiled(device, prepared, error)


def _nothing(config: Config) -> HostFeatures:
    return FeatureArrays(
        np.empty((0, 4), np.float32),
        np.empty(0, np.float32),
        np.empty((0, DESCRIPTOR_SIZE), np.uint8) if config.descriptors else None,
        np.empty((0, 2, 2), np.float32) if config.affine_shape else None,
    )


def features_of(
    device: Device, prepared: PreparedImage, found: HostFeatures, tiles: int = 1
) -> Features:
    """Return the public result, in the pixels of the full-size image."""
    config, image, found = prepared.config, prepared.image, with_signs(found)
    keypoints, frames = found.keypoints, found.frames
    assert found.sign is not None
    if image.size != prepared.full_size:
        zoom = np.sqrt(np.prod(prepared.enlarge))
        keypoints[:, :2] = (keypoints[:, :2] + 0.5) * prepared.enlarge - 0.5
        keypoints[:, 2] *= zoom
        if frames is not None:
            frames *= zoom
    # Beyond the usual shortlist, only the count of keypoints is the same in every pass and tile.
    before_cap = found.detected if found.detected > usual_shortlist(config) else found.uncapped
    features = Features(
        keypoints,
        found.descriptors,
        response=found.response,
        sign=found.sign,
        affine=frames,
        image_size=prepared.full_size,
        normalization=config.normalization,
        count_before_cap=before_cap,
        fell_back=found.fell_back,
        processed_size=image.size,
        intensity_range=image.intensity_range,
        exif_orientation=image.exif_orientation,
        tiles=tiles,
        device=device.name,
        options=config.recorded(),
    )
    if prepared.holder and isinstance(keypoints, np.ndarray):
        return features._converted(partial(CudaArray.uploaded, prepared.holder))
    return features
