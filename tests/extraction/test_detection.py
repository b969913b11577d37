"""Keypoints: where they are, how large, and which are refused."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.errors import ShaderError
from siftgpu.gpu import shaders
from tests.reference import detection
from tests.support.compare import assert_same, interior, levels_of, nearest
from tests.support.scenes import blob, clouds, photo


def extract(image, preset="classic", **options):
    return Sift(preset, auto_range=False, **options).extract(image)


def floats(pixels):
    return np.asarray(pixels, np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subpixel": False},
        {"darkness_adaptivity": True, "peak_threshold": 0.015},
        {"edge_threshold": 3, "peak_threshold": 0.002},
        {"first_octave": 0, "peak_threshold": 0.002},
        {"preset": "balanced", "levels": 4, "octaves": 2, "peak_threshold": 0.005},
    ],
    ids=str,
)
def test_keypoints_equal_the_reference(options):
    image = photo(163, 119)
    expected = detection.keypoints(*levels_of(image, **options))
    found = extract(image, upright=True, **options)
    index, distance = nearest(expected[:, :3], found.keypoints[:, :3])
    same = distance < 0.01
    assert len(expected) > 50
    assert same.mean() > 0.99
    assert len(found) == pytest.approx(len(expected), rel=0.01)
    signed = (found.sign * found.response)[index]
    np.testing.assert_allclose(signed[same], expected[same, 3], atol=1e-5)


@pytest.mark.parametrize("sigma", [1.7, 2.6, 4.0, 6.3, 11.0])
@pytest.mark.parametrize("height", [0.4, -0.4])
def test_a_blob_is_found_with_its_place_size_sign_and_strength(sigma, height):
    centre = 70.3, 61.8
    found = extract(floats(0.5 + height * blob((141, 127), centre, sigma)), peak_threshold=0.02)
    assert len(np.unique(found.xy, axis=0)) == 1
    assert np.linalg.norm(found.xy[0] - centre) < 0.02 * sigma
    # A DoG is named after the finer of its levels, which lie a factor k apart.
    k = 2 ** (1 / 3)
    assert found.scale[0] * np.sqrt(k) == pytest.approx(sigma, rel=0.04)
    assert found.sign[0] == -np.sign(height)
    assert found.response[0] == pytest.approx(abs(height) * (k - 1) / (k + 1), rel=0.06)


def test_a_blob_between_pixels_is_found_once():
    image = floats(0.2 + 0.6 * blob((64, 64), (31.5, 31.5), 3.0))
    found = extract(image, first_octave=0, upright=True, peak_threshold=0.02)
    np.testing.assert_allclose(found.xy, [(31.5, 31.5)], atol=0.06)


def test_the_presets_seldom_find_a_blob_twice():
    def twins_and_blobs(sift):
        found = sift.extract(photo())
        near = np.linalg.norm(found.xy[:, None] - found.xy, axis=2) < 0.5 * found.scale
        alike = np.abs(np.log2(found.scale[:, None] / found.scale)) < 0.5
        twins = np.sum((near & alike).sum(axis=1) > 1)
        return twins, len(found) - twins / 2

    sift = Sift(upright=True, descriptors=False)
    tuning = replace(sift._config.tuning, one_per_blob=False)
    twins, blobs = twins_and_blobs(sift)
    before = twins_and_blobs(Sift._with_config(replace(sift._config, tuning=tuning)))
    assert twins < 0.5 * before[0]
    assert blobs > 0.95 * before[1]


def test_the_peak_threshold_bounds_the_refined_response():
    everything = extract(photo(), peak_threshold=0.001)
    strong = everything[everything.response > 0.012]
    found = extract(photo(), peak_threshold=0.012)
    assert found.response.min() > 0.012
    assert len(everything) > 2 * len(strong) > 100
    assert len(found) == pytest.approx(len(strong), rel=0.02)


def test_the_edge_threshold_refuses_a_ridge():
    ridge = floats(0.2 + 0.6 * blob((121, 61), (60.2, 30.3), np.diag([14.0, 2.0])))
    assert len(extract(ridge, peak_threshold=0.02)) == 0
    found = extract(ridge, peak_threshold=0.02, edge_threshold=200, upright=True)
    assert nearest(np.array([(60.2, 30.3)]), found.xy)[1] < 0.1


def test_darkness_adaptivity_finds_a_faint_blob_only_in_the_dark():
    faint = 0.03 * blob((64, 64), (30, 33), 3.0)
    assert len(extract(floats(0.02 + faint))) == 0
    assert len(extract(floats(0.6 + faint), darkness_adaptivity=True)) == 0
    found = extract(floats(0.02 + faint), darkness_adaptivity=True, upright=True)
    assert nearest(np.array([(30, 33)]), found.xy)[1] < 0.05


@pytest.mark.parametrize("size", [(200, 150), (193, 161)])
@pytest.mark.parametrize("first_octave", [-1, 0])
def test_a_half_turn_shows_no_bias(size, first_octave):
    image = clouds(*size)
    a, b = (extract(i, first_octave=first_octave, upright=True) for i in (image, image[::-1, ::-1]))
    back = np.subtract(size, 1) - b.xy
    index, distance = nearest(a.xy, back)
    assert (distance < 1).mean() > 0.85
    assert np.abs((a.xy - back[index])[distance < 1].mean(axis=0) / 2).max() < 0.02


def test_a_crop_has_the_same_keypoints_inside():
    image = clouds(211, 173)
    whole, crop = (extract(i, octaves=2, upright=True) for i in (image, image[13:150, 7:178]))
    crop = interior(crop, 12)
    assert len(crop) > 100
    assert nearest(crop.xy + np.array((7, 13)), whole.xy)[1].max() < 0.01


def test_max_size_reports_full_size_coordinates():
    centre, sigma = (170.4, 121.7), 12.0
    image = floats(0.2 + 0.6 * blob((301, 250), centre, sigma))
    found = extract(image, max_size=100, peak_threshold=0.02, upright=True)
    assert (found.image_size, found.processed_size) == ((301, 250), (100, 83))
    np.testing.assert_allclose(found.xy, [centre], atol=0.25)
    assert found.scale[0] * 2 ** (1 / 6) == pytest.approx(sigma, rel=0.04)


def test_without_subpixel_keypoints_lie_on_pixels_and_levels():
    found = extract(photo(), subpixel=False)
    steps = 3 * np.log2(found.scale / 1.6)
    assert len(found) > 100
    assert not found.fell_back
    np.testing.assert_array_equal(found.xy % 0.5, 0)
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-4)


def test_a_driver_that_cannot_refine_falls_back_and_warns_once(own_device, monkeypatch):
    generate = shaders.generate

    def spoilt(kernel, prelude):
        source, origins = generate(kernel, prelude)
        return source + "no program" * (("SUBPIXEL", True) in kernel.constants), origins

    monkeypatch.setattr(shaders, "generate", spoilt)
    with pytest.warns(siftgpu.SiftWarning, match="whole pixels.*detect_refine.comp"):
        found = extract(photo())
    with warnings.catch_warnings(action="error"):
        again, other_size = extract(photo()), extract(photo(90, 70))
        on_purpose = extract(photo(), subpixel=False)
    assert found.fell_back and again.fell_back and other_size.fell_back
    assert not on_purpose.fell_back
    assert_same(found, on_purpose)

    monkeypatch.setattr(shaders, "generate", lambda *a: ("no program", generate(*a)[1]))
    with pytest.raises(ShaderError, match="cannot build"):  # other programs have no stand-in
        extract(photo(), normalization="l2")
