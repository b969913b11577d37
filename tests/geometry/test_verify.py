"""`verify` on scenes whose geometry is known."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

import siftgpu
from siftgpu import Camera, Matches, SiftError, verify
from siftgpu.geometry import ransac
from tests.support.correspondences import (
    MODELS,
    H,
    lift,
    options,
    plane,
    problem,
    project,
    rows_found,
    scatter,
    stereo,
    with_outliers,
)
from tests.support.scenes import rotation
from tests.support.views import SIZE, K, degrees_apart, photograph, pose, projected, scene
from tests.support.views import features_at as features


def test_homography_is_recovered_among_outliers(estimator):
    p = scatter(300)
    q = project(lift(p), H) + np.random.default_rng(1).normal(0, 0.3, p.shape)
    q[120:] = scatter(180, seed=2)
    geometry = verify(*problem(p, q), "homography")
    assert geometry.inliers.pairs.tolist() == [[i, 299 - i] for i in range(120)]
    assert (geometry.estimator, geometry.kind, geometry.matrix[2, 2]) == (estimator, "planar", 1)
    assert geometry.inliers.distance.tolist() == list(range(120))
    assert np.abs(project(lift(p), geometry.matrix) - project(lift(p), H)).max() < 0.5


def test_fundamental_matrix_is_recovered_among_outliers(estimator):
    p, q = stereo(300)
    q[150:, 1] += np.random.default_rng(2).uniform(20, 200, 150) * np.resize([1, -1], 150)
    q = project(lift(q), H)
    geometry = verify(*problem(p, q))
    assert (geometry.model, geometry.max_error, geometry.kind) == ("fundamental", 4.0, "general")
    assert geometry.inliers.pairs[:, 0].tolist() == list(range(150))
    lines = lift(p[:150]) @ geometry.matrix.T  # x2' F x1 = 0
    distance = (lines * lift(q[:150])).sum(axis=1) / np.hypot(lines[:, 0], lines[:, 1])
    assert np.abs(distance).max() < 0.05


@pytest.mark.parametrize(("model", "per_pixel"), [("fundamental", 0.5**0.5), ("homography", 1)])
def test_max_error_is_in_pixels(estimator, model, per_pixel):
    p, q = stereo(200) if model == "fundamental" else (scatter(200), scatter(200) + 9)
    q[0, 1] += 1.8 / per_pixel
    q[1, 1] += 2.3 / per_pixel
    kept = verify(*problem(p, q), model, max_error=2).inliers.pairs[:, 0]
    assert kept.tolist() == [0, *range(2, 200)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("count", [15, 200])
def test_an_image_verifies_against_itself(model, count):
    assert len(verify(*problem(scatter(count), scatter(count)), **options(model)).inliers) == count


@pytest.mark.parametrize("model", MODELS)
def test_same_seed_gives_the_same_bytes(estimator, model):
    p = scatter(200)
    q = p + np.random.default_rng(1).normal(0, 2, p.shape)
    q[100:] = scatter(100, seed=2)
    first, second = (verify(*problem(p, q), **options(model), seed=5) for _ in range(2))
    assert first.matrix.tobytes() == second.matrix.tobytes()
    assert np.array_equal(first.inliers.pairs, second.inliers.pairs)


@pytest.mark.parametrize("model", ["fundamental", "essential"])
def test_points_may_be_normalised(estimator, model):
    p, q = ((xy - (320, 240)) / 800 for xy in stereo(100))
    q[80:, 1] += np.random.default_rng(2).uniform(0.05, 0.2, 20) * np.resize([1, -1], 20)
    cameras = (np.eye(3), np.eye(3)) if model == "essential" else None
    geometry = verify(p, q, model=model, cameras=cameras, max_error=1 / 800)
    assert geometry.inliers.pairs[:, 0].tolist() == list(range(80))


@pytest.mark.parametrize("model", ["homography", "affine", "similarity"])
@pytest.mark.parametrize(("pixel", "origin"), [(0.05, (5e5, 5e6)), (1e-6, (12.5, 48.1))])
def test_points_may_be_metres_or_degrees_on_a_map(estimator, model, pixel, origin):
    p = scatter(100)
    q = p * pixel + origin
    geometry = verify(p, q, model=model, max_error=pixel)
    assert len(geometry.inliers) == 100
    assert np.abs(project(lift(p), geometry.matrix) - q).max() < 0.05 * pixel


LINE = scatter(60)[:, [0, 0]] + np.random.default_rng(3).normal(0, 0.2, (60, 2))
HOPELESS = {
    **{f"{n} true": (scatter(n), scatter(n) + 5) for n in (0, 1, 2)},
    **{f"{n} random": (scatter(n), scatter(n, seed=1)) for n in (7, 8, 12, 40, 600)},
    "one place": (np.full((60, 2), 5.0), np.full((60, 2), 9.0)),
    "many to one": (scatter(60), np.full((60, 2), 9.0)),
    "four places repeated": (scatter(4).repeat(15, 0), scatter(4, seed=1).repeat(15, 0)),
    "a line": (LINE, LINE + 7),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("case", HOPELESS)
def test_few_random_or_degenerate_matches_give_no_model(estimator, model, case):
    geometry = verify(*problem(*HOPELESS[case]), **options(model))
    assert geometry.matrix is geometry.kind is geometry.rotation is None
    assert geometry.inliers.pairs.shape == geometry.xy_a.shape == geometry.xy_b.shape == (0, 2)
    assert geometry.reason.endswith(".")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "elastic"}, "model must be"),
        ({"max_error": 0}, "max_error must be"),
        ({"max_error": float("nan")}, "max_error must be"),
        ({"seed": -1}, "seed must be"),
        ({"matches": np.zeros((3, 3))}, r"matches must be Matches or .* not \(3, 3\)"),
        ({"matches": np.full((3, 2), 0.5)}, "whole numbers"),
        ({"a": "a.jpg"}, "a must be Features"),
        ({"max_samples": 0}, "max_samples must be"),
        ({"max_samples": 1.5}, "max_samples must be"),
        ({"max_false_alarms": 0}, "max_false_alarms must be"),
        ({"max_false_alarms": np.nan}, "max_false_alarms must be"),
        ({"b": features(scatter(5))}, "feature 19 of b, which has 5"),
        ({"matches": [[0, 0], [-1, 1]]}, "feature -1 of a"),
        ({"model": "essential"}, "needs cameras"),
        ({"cameras": (K, K)}, "cameras are for the essential model"),
        ({"model": "essential", "cameras": (K, np.ones((3, 3)))}, "a camera must be"),
        ({"model": "essential", "cameras": (K, K * [[-1], [1], [1]])}, "must be positive"),
        ({"matches": None}, "matches must be Matches or .* not None"),
        ({"a": scatter(9), "b": scatter(8), "matches": None}, "9 points and b has 8"),
        ({"a": scatter(9), "b": np.ones((9, 3)), "matches": None}, r"shape \(9, 3\)"),
        ({"a": scatter(9) * np.nan, "b": scatter(9), "matches": None}, "not finite"),
        ({"device": "no such"}, "no device"),
        ({"a": features(np.full((20, 2), np.nan))}, "not finite"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = dict(zip(("a", "b", "matches"), problem(scatter(20), scatter(20)), strict=True))
    with pytest.raises(SiftError, match=message) as caught:
        verify(**arguments | change)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("model", "linear"),
    [
        ("translation", np.eye(2)),
        ("rigid", rotation(2.5)),
        ("similarity", 1.3 * rotation(2.5)),
        ("affine", [[0.8, 0.3], [0.2, -1.1]]),
    ],
)
def test_a_flat_map_is_recovered_from_two_arrays(estimator, model, linear):
    p = scatter(200)
    exact = p @ np.transpose(linear) + (40, -12)
    p, q, true = with_outliers(p, exact + np.random.default_rng(1).normal(0, 0.3, p.shape), 0.7)
    geometry = verify(p, q.astype(np.float32)[:, None], model)
    assert geometry.inliers.pairs.tolist() == [[i, i] for i in range(true)]
    assert np.abs(project(lift(p), geometry.matrix) - exact).max() < 0.3
    assert geometry.matrix[2].tolist() == [0, 0, 1]
    (a, b), (c, d) = geometry.matrix[:2, :2]
    assert model == "affine" or (a, b) == pytest.approx((d, -c))
    assert model != "rigid" or np.hypot(a, b) == pytest.approx(1)
    assert model != "translation" or (a, b) == (1, 0)


@pytest.mark.parametrize("model", ["rigid", "translation"])
def test_lengths_are_kept(estimator, model):
    p = scatter(100)
    assert verify(p, 1.5 * p, model, max_error=1).matrix is None
    assert len(verify(p, p + 7, model).inliers) == 100


@pytest.mark.parametrize("kind", ["features", "points"])
def test_rows_may_stand_for_matches_and_the_positions_come_back(estimator, kind):
    p, q = plane(100, 60)
    a, b, matches = problem(p, q)
    sides = (replace(a, image_size=SIZE), b) if kind == "features" else (p, q[::-1])
    geometry = verify(*sides, matches.pairs.astype(np.int64), "homography")
    assert geometry.inliers.pairs.tolist() == matches.pairs[:60].tolist()
    assert (geometry.image_size, geometry.reason) == (SIZE if kind == "features" else None, None)
    for found, given in (geometry.xy_a, p), (geometry.xy_b, q):
        assert found.flags.c_contiguous and np.array_equal(found, given[:60].astype(found.dtype))
    refitted = cv2.findHomography(geometry.xy_a, geometry.xy_b)[0]
    assert np.abs(project(lift(p), refitted) - project(lift(p), H)).max() < 1


@pytest.mark.parametrize("model", ["similarity", "homography"])
def test_map_coordinates_lose_no_precision(model):
    p = scatter(50) + np.array([512_000, 5_400_000])
    q = (p - p.mean(axis=0)) @ rotation(0.3).T + (3e6, -2e6)
    geometry = verify(p, q, model=model, max_error=0.05)
    assert len(geometry.inliers) == 50
    assert np.abs(project(lift(p), geometry.matrix) - q).max() < 0.01


LENS = Camera("OPENCV", (420, 410, 330, 235, -0.25, 0.08, 0.002, -0.001))


@pytest.mark.parametrize("second", [K, LENS], ids=["matrix", "distortion"])
@pytest.mark.parametrize("step", [1, 3])
def test_the_essential_matrix_gives_the_pose(estimator, second, step):
    a, b = photograph(scene(), 0), photograph(scene(), step, second)
    p, q, true = with_outliers(a.xy, b.xy, 0.4)
    geometry = verify(p, q, "essential", cameras=(K, second), max_error=1)
    turn, shift = pose(step)
    slack = 1 if estimator == "opengl" else 10
    assert degrees_apart(geometry.rotation, turn) < 0.25 * slack
    assert degrees_apart(geometry.translation, shift) < 1.2 / step * slack
    assert np.linalg.norm(geometry.translation) == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(geometry.rotation @ geometry.rotation.T, np.eye(3), atol=1e-10)
    product = np.cross(geometry.translation, geometry.rotation.T).T
    np.testing.assert_allclose(geometry.matrix, product, atol=1e-12)
    assert 0.95 * true < len(geometry.inliers) < true + 6
    assert np.array_equal(geometry.xy_b, q[rows_found(geometry)])  # with their distortion
    assert pickle.loads(pickle.dumps(geometry)).cameras == geometry.cameras


@pytest.mark.parametrize("turn", [(0, 0, 3.0), (0, -1.2, 0.3), (0.1, 0.1, 0)], ids=str)
@pytest.mark.parametrize("distance", [3.5, 5, 9])
def test_any_motion_is_found(turn, distance):
    points, turn = scene(200, relief=1.0).points, cv2.Rodrigues(np.array(turn, float))[0]
    shift = (0.4, 0.2, distance) - turn @ (0, 0, 5)
    p, q, _ = with_outliers(projected(points, K), projected(points @ turn.T + shift, K), 0.5)
    geometry = verify(p, q, "essential", cameras=(K, K), max_error=1)
    assert degrees_apart(geometry.rotation, turn) < 0.1
    assert degrees_apart(geometry.translation, shift) < 0.2


def test_a_camera_that_only_turned_is_planar_and_has_the_right_rotation():
    points, turn = scene(200).points, pose(1)[0]
    q = projected(points @ turn.T, K) + np.random.default_rng(0).normal(0, 0.2, (200, 2))
    geometry = verify(projected(points, K), q, "essential", cameras=(K, K), max_error=1)
    assert (geometry.kind, len(geometry.inliers)) == ("planar", 200)
    assert degrees_apart(geometry.rotation, turn) < 0.15


@pytest.mark.parametrize("model", ["fundamental", "essential"])
@pytest.mark.parametrize("seed", range(4))
def test_a_dominant_plane_does_not_hide_what_lies_off_it(model, seed):
    points, (turn, shift) = scene(600, seed, relief=0).points.copy(), pose(2)
    points[:12] *= np.random.default_rng(seed).uniform(0.5, 0.8, (12, 1))
    q = projected(points @ turn.T + shift, K) + np.random.default_rng(0).normal(0, 0.15, (600, 2))
    p, q, _ = with_outliers(projected(points, K), q, 0.1)
    geometry = verify(p, q, **options(model), max_error=1, seed=seed)
    assert geometry.kind == "planar"
    assert np.isin(range(12), geometry.inliers.pairs[:, 0]).all()


def test_a_generous_limit_costs_little_accuracy():
    """A third of the matches are wrong by two or three pixels, all to one side."""
    a, b = photograph(scene(), 0, noise=0.1), photograph(scene(), 2, noise=0.1)
    b.xy[:170, 1] += np.linspace(2.5, 4, 170)
    rows = np.arange(500, dtype=np.int32).repeat(2).reshape(-1, 2)
    matches = Matches(rows, np.zeros(500, np.float32))
    geometry = verify(a, b, matches, "essential", cameras=(K, K), max_error=4)
    assert len(geometry.inliers) == 500
    assert degrees_apart(geometry.rotation, pose(2)[0]) < 0.1


def test_very_many_matches():
    p = scatter(150_000)
    p, q, true = with_outliers(p, project(lift(p), H), 0.3)
    inliers = verify(p, q, "homography", max_error=0.5).inliers.pairs[:, 0]
    assert inliers[:true].tolist() == list(range(true)) and len(inliers) < true + 5


@pytest.mark.parametrize("model", MODELS)
def test_refinement_with_a_gpus_threads_gives_the_same_model(own_device, monkeypatch, model):
    wall = scene(300, relief=0.6 if model in ("fundamental", "essential") else 0.0)
    step = 0.1 if model in ("rigid", "translation") else 1
    second = projected(wall.points @ pose(step)[0].T + pose(step)[1], K)
    p, q, _ = with_outliers(photograph(wall, 0).xy, second, 0.3)
    programs, found = ransac.kernels, []
    for software in (True, False):
        monkeypatch.setattr(ransac, "kernels", lambda m, _, kind=software: programs(m, kind))
        siftgpu.release_memory()
        found.append(set(verify(p, q, **options(model)).inliers.pairs[:, 0]))
    assert len(found[0] & found[1]) > 0.97 * len(found[0] | found[1]) > 20


def caption(count=60):
    return np.random.default_rng(4).uniform((10, 450), (400, 475), (count, 2))


@pytest.mark.parametrize(
    ("p", "shift", "size", "kind"),
    [
        (caption(), (0, 0), SIZE, "watermark"),
        (caption(), (12, 1), SIZE, "watermark"),
        (caption(), (160, 120), (800, 600), "watermark"),  # in the corner of a larger photo
        (caption(), (0, -445), SIZE, "planar"),  # two tiles of a mosaic
        (scatter(60), (0, 0), SIZE, "planar"),  # a camera that stood still
    ],
)
def test_a_caption_is_no_overlap(estimator, p, shift, size, kind):
    matches = problem(p, p)[2]
    a, b = features(p, image_size=SIZE), features(p[::-1] + shift, image_size=size)
    assert verify(a, b, matches, "homography").kind == kind


def test_keypoints_need_no_scale():
    a, b, matches = problem(*stereo(100))
    a.scale[:], b.scale[::2] = 0, np.nan
    assert len(verify(a, b, matches).inliers) == 100
