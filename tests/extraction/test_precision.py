"""The 16-bit scale space: when it is used, what it saves, and that only rounding comes of it."""

import numpy as np
import pytest

from siftgpu import Sift
from siftgpu.config import make_config
from siftgpu.extraction import prepared
from siftgpu.extraction.plan import Density, PassPlan
from tests.support.compare import assert_same, cosines, in_floats, levels_of, nearest
from tests.support.scenes import clouds, photo

STEP = 1 / 65535


def plan_of(image, preset="balanced", **options):
    return PassPlan.of(prepared.prepare(make_config(preset, **options), image).whole(), Density())


@pytest.mark.parametrize("preset", ["classic", "balanced", "best"])
def test_a_pixel_needs_at_most_110_bytes(preset):
    image = np.zeros((1080, 1920), np.uint8)
    assert plan_of(image, preset).total_bytes <= 110 * image.size


@pytest.mark.parametrize(
    ("gain", "options", "expected"),
    [
        (1, {}, 2),
        (900, {}, 2),
        (1, {"auto_range": False}, 2),
        (900, {"auto_range": False}, 4),
        (-1, {"auto_range": False}, 4),
        (1, {"peak_threshold": 0.0005}, 4),
        (1, {"darkness_adaptivity": True}, 4),
        (1, {"levels": 5}, 4),
    ],
)
def test_floats_stay_where_16_bits_would_clip_or_be_too_coarse(gain, options, expected):
    assert plan_of(np.float32(gain * (clouds(40, 30) / 255)), **options).level_bytes == expected


def test_values_beyond_white_are_not_clipped_after_an_image_that_had_none():
    sift, image = Sift("classic", auto_range=False), np.float32(photo(120, 90) / 255)
    plain, raised = sift.extract(image), sift.extract(image + 2)
    assert np.mean(nearest(plain.keypoints, raised.keypoints)[1] < 0.05) > 0.95
    assert_same(sift.extract(image), plain)


def test_the_levels_that_the_edge_test_reads_are_finer_than_16_bits():
    (found, *_), config = levels_of(photo(121, 93))
    (expected, *_), _ = in_floats(lambda: levels_of(photo(121, 93)))
    error = (found - expected).std(axis=(1, 2)) / STEP
    assert 0.25 < error[0] < 0.32 and error[-1] < 0.32  # uniform rounding gives 0.29
    assert error[1 : config.levels + 2].max() < 0.1


@pytest.mark.parametrize("preset", ["classic", "balanced"])
def test_features_differ_from_those_of_floats_by_rounding(preset):
    sift = Sift(preset)
    found, expected = sift.extract(photo()), in_floats(lambda: sift.extract(photo()))
    rows, distances = nearest(expected.keypoints, found.keypoints)
    alike = cosines(found.descriptors[rows], expected.descriptors) > 0.999
    assert np.mean(alike & (distances < 0.1)) > 0.98
    assert len(found) == pytest.approx(len(expected), rel=0.01)


def test_drawn_edges_do_not_flood_the_list_of_candidates(submissions):
    stripes = np.tile(np.repeat(np.uint8([40, 200]), 5), (200, 20))
    for image in stripes, stripes.T:
        assert len(Sift("classic", max_size=4321).extract(image)) == 0
    assert len(submissions) == 2
