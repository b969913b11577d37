"""`verify` on scenes whose geometry is known."""

import numpy as np
import pytest

from siftgpu import Features, Matches, SiftError, verify

MODELS = ["fundamental", "homography"]
H = np.array([[0.9, -0.2, 40], [0.15, 1.05, -12], [1e-4, -2e-4, 1]])


def features(xy):
    keypoints = np.column_stack([xy, np.ones((len(xy), 2))]).astype(np.float32)
    zeros = np.zeros(len(xy), np.float32)
    return Features(keypoints, None, response=zeros, sign=zeros.astype(np.int8))


def problem(p, q):
    """Features and matches that pair p[i] with q[i], the second image's rows reversed."""
    rows = np.arange(len(p), dtype=np.int32)
    matches = Matches(np.column_stack([rows, rows[::-1]]), rows.astype(np.float32))
    return features(p), features(q[::-1]), matches


def scatter(count, seed=0):
    return np.random.default_rng(seed).uniform(0, (640, 480), (count, 2))


def lift(xy):
    return np.column_stack([xy, np.ones(len(xy))])


def project(points, matrix):
    mapped = points @ matrix.T
    return mapped[:, :2] / mapped[:, 2:]


def stereo(count):
    """A deep scene from two cameras side by side: true matches share a row."""
    p = scatter(count)
    disparity = np.random.default_rng(1).uniform(10, 90, count)
    return p, p + np.outer(disparity, (1, 0))


def test_homography_is_recovered_among_outliers():
    p = scatter(300)
    q = project(lift(p), H) + np.random.default_rng(1).normal(0, 0.3, p.shape)
    q[120:] = scatter(180, seed=2)
    geometry = verify(*problem(p, q), "homography")
    assert geometry.inliers.pairs.tolist() == [[i, 299 - i] for i in range(120)]
    assert geometry.inliers.distance.tolist() == list(range(120))
    assert np.abs(project(lift(p), geometry.matrix) - project(lift(p), H)).max() < 0.5


def test_fundamental_matrix_is_recovered_among_outliers():
    p, q = stereo(300)
    q[150:, 1] += np.random.default_rng(2).uniform(20, 200, 150) * np.resize([1, -1], 150)
    q = project(lift(q), H)
    geometry = verify(*problem(p, q))
    assert (geometry.model, geometry.max_error) == ("fundamental", 4.0)
    assert geometry.inliers.pairs[:, 0].tolist() == list(range(150))
    lines = lift(p[:150]) @ geometry.matrix.T  # x2' F x1 = 0
    distance = (lines * lift(q[:150])).sum(axis=1) / np.hypot(lines[:, 0], lines[:, 1])
    assert np.abs(distance).max() < 0.05


@pytest.mark.parametrize(("model", "per_pixel"), [("fundamental", 0.5**0.5), ("homography", 1)])
def test_max_error_is_in_pixels(model, per_pixel):
    p, q = stereo(200) if model == "fundamental" else (scatter(200), scatter(200) + 9)
    q[0, 1] += 1.8 / per_pixel
    q[1, 1] += 2.3 / per_pixel
    kept = verify(*problem(p, q), model, max_error=2).inliers.pairs[:, 0]
    assert kept.tolist() == [0, *range(2, 200)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("count", [15, 200])
def test_an_image_verifies_against_itself(model, count):
    assert len(verify(*problem(scatter(count), scatter(count)), model).inliers) == count


@pytest.mark.parametrize("model", MODELS)
def test_same_seed_gives_the_same_bytes(model):
    p = scatter(200)
    q = p + np.random.default_rng(1).normal(0, 2, p.shape)
    q[100:] = scatter(100, seed=2)
    first, second = (verify(*problem(p, q), model, seed=5) for _ in range(2))
    assert first.matrix.tobytes() == second.matrix.tobytes()
    assert np.array_equal(first.inliers.pairs, second.inliers.pairs)


LINE = scatter(60)[:, [0, 0]] + np.random.default_rng(3).normal(0, 0.2, (60, 2))
HOPELESS = {
    **{f"{n} true": (scatter(n), scatter(n) + 5) for n in (0, 1, 4)},
    **{f"{n} random": (scatter(n), scatter(n, seed=1)) for n in (7, 8, 12, 40, 600)},
    "one place": (np.full((60, 2), 5.0), np.full((60, 2), 9.0)),
    "many to one": (scatter(60), np.full((60, 2), 9.0)),
    "four places repeated": (scatter(4).repeat(15, 0), scatter(4, seed=1).repeat(15, 0)),
    "a line": (LINE, LINE + 7),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("case", HOPELESS)
def test_few_random_or_degenerate_matches_give_no_model(model, case):
    geometry = verify(*problem(*HOPELESS[case]), model)
    assert geometry.matrix is None
    assert geometry.inliers.pairs.shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "rigid"}, "model must be"),
        ({"max_error": 0}, "max_error must be"),
        ({"max_error": float("nan")}, "max_error must be"),
        ({"seed": -1}, "seed must be"),
        ({"matches": np.zeros((3, 2))}, "matches must be Matches, not ndarray"),
        ({"a": scatter(20)}, "a must be Features"),
        ({"b": features(scatter(5))}, "feature 19 of b, which has 5"),
        ({"a": features(np.full((20, 2), np.nan))}, "not finite"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = dict(zip(("a", "b", "matches"), problem(scatter(20), scatter(20)), strict=True))
    with pytest.raises(SiftError, match=message) as caught:
        verify(**arguments | change)
    assert isinstance(caught.value, ValueError)
