"""Ways to compare features."""

from unittest.mock import patch

import numpy as np

from siftgpu.config import make_config
from siftgpu.extraction.extractor import scale_space
from siftgpu.extraction.prepared import PreparedImage, prepare
from siftgpu.gpu.discovery import open_device

ARRAYS = "keypoints", "descriptors", "response", "sign", "affine"


def assert_same(found, expected):
    """To the byte, and in the same order."""
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


def levels_of(image, preset="classic", **options):
    """The device's Gaussian levels and the options, for a reference of a later stage."""
    config = make_config(preset, **options)
    return scale_space(open_device(None), prepare(config, image)), config


def in_floats(work):
    """Do some work with a scale space of floats, as versions before 0.3.0 had."""
    with patch.object(PreparedImage, "level_bytes", 4):
        return work()


def assert_as_released(extract, expected):
    """In floats all features come again, on any device. In 16 bits a few may differ."""
    found = in_floats(extract)
    np.testing.assert_allclose(found.keypoints, expected.keypoints, atol=0.01)
    assert cosines(found.descriptors, expected.descriptors).min() > 0.999
    rows, distances = nearest(expected.keypoints, (found := extract()).keypoints)
    alike = cosines(found.descriptors[rows], expected.descriptors) > 0.999
    assert len(found) == len(expected) and np.mean(alike & (distances < 0.05)) > 0.9


def nearest(points, others):
    """For each point, the index of the nearest other one and the distance to it."""
    distances = np.linalg.norm(points[:, None].astype(float) - others, axis=2)
    return distances.argmin(axis=1), distances.min(axis=1)


def angle_between(a, b):
    return np.abs((np.subtract(a, b) + np.pi) % (2 * np.pi) - np.pi)


def cosines(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    return (a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def interior(features, sigmas):
    """Those at least this many of their own sigmas from the image's edge."""
    margin = np.minimum(features.xy, np.subtract(features.image_size, 1) - features.xy).min(axis=1)
    return features[margin > sigmas * features.scale]
