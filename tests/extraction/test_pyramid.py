"""The Gaussian scale space."""

import math

import numpy as np
import pytest

from tests.reference import pyramid
from tests.support.compare import levels_of
from tests.support.scenes import blob, clouds, photo


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((131, 97), {}),
        ((67, 193), {"first_octave": 0}),
        ((65, 63), {"first_octave": -2}),
        ((259, 150), {"first_octave": 1}),
        ((128, 128), {"preset": "balanced", "levels": 4, "octaves": 2}),
    ],
)
def test_levels_equal_the_reference(size, options):
    image = photo(*size)
    space, config = levels_of(image, **options)
    expected = pyramid.scale_space(
        image / 255, config.first_octave, len(space), config.levels, config.tuning.base_sigma
    )
    assert len(space) >= 2
    cut_off = math.erfc(config.tuning.blur_extent / math.sqrt(2))  # of a Gaussian's weight
    for found, wanted in zip(space, expected, strict=True):
        assert found.shape == wanted.shape
        error = np.abs(found - wanted)
        # Repeating the edge before each of several blurs differs from doing so once.
        assert error.max() < 0.08
        assert error[:, 14:-14, 14:-14].max(initial=0) < 5e-4 + cut_off
        sigmas = config.tuning.base_sigma * 2 ** (np.arange(len(found)) / config.levels)
        for before, after, variance in zip(found, found[1:], np.diff(sigmas**2), strict=False):
            assert np.abs(after - pyramid.blur(before, np.sqrt(variance))).max() < cut_off


@pytest.mark.parametrize("preset", ["classic", "balanced"])
def test_each_level_spreads_a_blob_by_its_sigma_and_leaves_it_in_place(preset):
    centre, sigma = (101.3, 90.6), 2.0
    image = blob((200, 190), centre, sigma).astype(np.float32)
    space, config = levels_of(image, preset, auto_range=False, peak_threshold=0)  # in floats
    for octave, levels in enumerate(space[:3], config.first_octave):
        for number, level in enumerate(levels):
            y, x = np.indices(level.shape) * 2.0**octave
            blur = config.tuning.base_sigma * 2 ** (octave + number / config.levels)
            interpolation = 1 / 8  # the variance that linear doubling adds
            variance = sigma**2 - pyramid.CAMERA_BLUR**2 + interpolation + blur**2
            assert level.sum() * 4.0**octave == pytest.approx(2 * np.pi * sigma**2, rel=1e-3)
            for along, middle in zip((x, y), centre, strict=True):
                assert np.average(along, weights=level) == pytest.approx(middle, abs=1e-3)
                spread = np.average((along - middle) ** 2, weights=level)
                assert spread == pytest.approx(variance, rel=5e-3)


def test_a_constant_image_stays_constant_after_a_larger_one():
    levels_of(clouds(160, 140))
    space, _ = levels_of(np.full((37, 71), 51, np.uint8))
    assert len(space) == 3
    for levels in space:
        np.testing.assert_allclose(levels, 0.2, atol=2e-6)


def test_octaves_end_at_the_least_side():
    space, config = levels_of(clouds(300, 70))
    assert space[0].shape[1:] == (140, 600)
    assert space[-1].shape[1] // 2 < config.tuning.min_octave_side <= space[-1].shape[1]


@pytest.mark.parametrize(
    ("dtype", "white", "channels"), [("u1", 255, 3), ("u1", 255, 4), ("u2", 65535, 3), ("f4", 1, 4)]
)
def test_colour_becomes_luma(dtype, white, channels):
    planes = np.dstack([clouds(45, 39, seed) / 255 for seed in range(channels)])
    pixels = (planes * white).astype(dtype)
    grey = (pixels[..., :3] @ (0.299, 0.587, 0.114) / white).astype(np.float32)
    (found,), (expected,) = (levels_of(p, octaves=1, auto_range=False)[0] for p in (pixels, grey))
    np.testing.assert_allclose(found, expected, atol=1.01 / 65535)
