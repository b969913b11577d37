"""How long one pair is searched, and how the score follows its noise."""

import cv2
import numpy as np
import pytest

from siftgpu import match, match_many, verify
from siftgpu.geometry.models import Criteria, Problem
from siftgpu.geometry.ransac import ORDINARY_SAMPLES
from siftgpu.twoview.batches import Given, VerifyBatch
from siftgpu.twoview.verification import correspondences
from tests.support.correspondences import H, lift, plane, project, rows_found
from tests.support.views import features_at

LONG = 300_000


@pytest.fixture
def runs(monkeypatch):
    """The `max_samples` of each submission."""
    seen, run = [], VerifyBatch.run
    monkeypatch.setattr(
        VerifyBatch, "run", lambda b: seen.append(b._criteria.max_samples) or run(b)
    )
    return seen


def test_a_long_search_finds_one_inlier_in_twenty():
    short = 0
    for seed in range(3):
        p, q = plane(500, 25, seed=seed)
        found = verify(p, q, "homography", max_error=2, max_samples=LONG)
        assert set(range(25)) <= set(rows_found(found))
        ordinary = verify(p, q, "homography", max_error=2, max_samples=ORDINARY_SAMPLES)
        short += ordinary.matrix is not None
    assert short <= 1
    again = verify(p, q, "homography", max_error=2, max_samples=LONG)
    assert again.matrix.tobytes() == found.matrix.tobytes()


@pytest.mark.parametrize(
    ("count", "true", "max_samples", "expected"),
    [
        (300, 150, LONG, [None]),
        (12, 0, LONG, [None]),  # a few matches have few samples
        (100, 0, 30_000, [None, 30_000]),
        (100, 0, 500, [500]),
    ],
)
def test_only_doubt_leads_to_a_second_submission(runs, count, true, max_samples, expected):
    verify(*plane(count, true), "homography", max_samples=max_samples)
    assert runs == expected


def test_each_pair_of_an_uneven_batch_gets_all_its_correspondences(device):
    counts, given = (40, 9000, 8, 257), []
    for count in counts:
        p, q = (np.pad(each, ((0, 0), (0, 2))) for each in plane(count, count, seed=count))
        given.append(Given(correspondences(p, q, 0), Problem(("homography",))))
    found = VerifyBatch(device, given, Criteria()).run()
    assert tuple(each.fits["homography"].count for each in found) == counts


def test_only_a_gpu_searches_long_by_default(device, runs):
    verify(*plane(100, 0), "homography")
    assert len(runs) == (1 if device.software else 2)


def test_a_few_samples_find_only_what_is_easy():
    assert verify(*plane(300, 280), "homography", max_samples=1).matrix is not None
    assert verify(*plane(300, 45), "homography", max_samples=1).matrix is None
    assert verify(*plane(300, 45), "homography").matrix is not None


def test_match_many_searches_long_only_when_asked():
    descriptors = np.random.default_rng(0).integers(0, 99, (500, 128), np.uint8)
    a, b = (features_at(xy, descriptors) for xy in plane(500, 25))
    settings = {"model": "homography", "max_error": 2}
    (short,) = match_many([a, b], [(0, 1)], **settings)
    assert short.matrix is None and "chance" in short.reason
    (found,) = match_many([a, b], [(0, 1)], **settings, max_samples=LONG)
    alone = verify(a, b, match(a, b), **settings, max_samples=LONG)
    assert found.matrix.tobytes() == alone.matrix.tobytes()


@pytest.mark.parametrize("noise", [0.05, 1.0])
def test_a_model_is_nearly_as_exact_as_least_squares_on_the_true_matches(noise):
    ours = best = 0.0
    for seed in range(8):
        p, q = plane(150, 100, noise, seed)
        if noise < 1:  # near misses, which a score for greater noise would heed
            q[100:130] = project(lift(p[100:130]), H) + np.array([1.5, 0])
        found, fitted = verify(p, q, "homography").matrix, cv2.findHomography(p[:100], q[:100])[0]
        errors = [np.abs(project(lift(p), m) - project(lift(p), H)).mean() for m in (found, fitted)]
        ours, best = ours + errors[0], best + errors[1]
    assert ours < (1.3 if noise == 1 else 2) * best
