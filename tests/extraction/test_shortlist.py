"""The shortlist: keypoints that cannot make the cap get no shape or angles, and nothing changes."""

from contextlib import closing
from itertools import count

import numpy as np
import pytest

from siftgpu import Sift
from siftgpu.config import Tuning, make_config
from siftgpu.extraction import plan
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.prepared import prepare
from siftgpu.gpu.shaders import record
from tests.support.compare import assert_same
from tests.support.scenes import clouds, photo

IMAGE = photo(150, 110)
UNUSED_SIZES = count(5000)


def fresh(**options):
    """Options that no pass has had, since plans and their lists' lengths are kept."""
    return options | {"max_size": next(UNUSED_SIZES)}


@pytest.fixture
def shorten(monkeypatch):
    return lambda: monkeypatch.setattr(plan, "LEAST_SHORTLIST", 1)


@pytest.mark.parametrize(
    "options",
    [{}, {"preset": "best"}, {"upright": True}, {"rank": "scale"}, {"preset": "classic"}],
    ids=str,
)
def test_the_features_are_those_that_all_keypoints_give(options, shorten):
    expected = Sift(**fresh(max_features=40, **options)).extract(IMAGE)
    shorten()
    assert_same(Sift(**fresh(max_features=40, **options)).extract(IMAGE), expected)


def test_most_keypoints_get_no_angles(device, shorten):
    def scores():
        with closing(device.resident(Pipeline).submit(inputs)) as running:
            (found,) = running.results()
        keypoints = device.resident(Pipeline).buffers.work["keypoints"]
        return keypoints.read((found.detected,), record("extract_keypoint.glsl", "Keypoint"))

    shorten()
    inputs = prepare(make_config(**fresh(max_features=40, rank="response")), IMAGE).whole()
    keypoints = device.call(scores)
    assert 90 <= np.count_nonzero(keypoints["angles"][:, 0]) < 110 < len(keypoints) / 2


def test_a_shortlist_that_was_too_short_grows_and_stays_so(submissions, monkeypatch):
    expected = Sift(**fresh(max_features=40)).extract(IMAGE)
    monkeypatch.setattr(plan, "usual_shortlist", lambda config: 41)
    sift = Sift(**fresh(max_features=40))
    for passes in range(2, 6), [1]:
        submissions.clear()
        assert_same(sift.extract(IMAGE), expected)
        assert len(submissions) in passes


def test_beyond_a_shortlist_each_keypoint_counts_once_also_in_tiles_and_batches(shorten):
    image = clouds(700, 48, finest=3)
    keypoints = len(Sift(max_features=None, max_orientations=1).extract(image))
    assert Sift(**fresh(max_features=40)).extract(image).count_before_cap > keypoints
    shorten()
    whole = Sift(**fresh(max_features=40)).extract(image)
    tiled = Sift(**fresh(max_features=40, max_memory=3_000_000)).extract(image)
    assert tiled.tiles > 1
    for found in tiled, *Sift(**fresh(max_features=40)).extract_many([image] * 8):
        assert_same(found, whole)
        assert found.count_before_cap == whole.count_before_cap == keypoints


@pytest.mark.parametrize("options", [{}, {"levels": 2}, {"preset": "fast"}], ids=str)
def test_the_bound_on_the_score_leaves_the_ranking_as_it_is(options, monkeypatch):
    found = Sift(**fresh(max_features=60, **options)).extract(photo())
    monkeypatch.setattr(Tuning, "has_score_bound", False)
    assert_same(found, Sift(**fresh(max_features=60, **options)).extract(photo()))
