"""Relative poses against true cameras, from our estimators and the peers that are installed.

python benchmarks/poses.py OUT/images [--preset NAME] [--local-affine] [--no-peers]

OUT comes from strecha.py. Every pair of photos of one scene counts, also those that hardly overlap,
and all estimators get the same matches. A pair's error is the greater of its rotation's and its
direction's. A fundamental matrix becomes a pose with the true intrinsics.
"""

from __future__ import annotations

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path

import click
import cv2
import numpy as np
from measuring import heading, row, warm_median
from strecha import Truth, truths

import siftgpu

MIN_INLIERS = 15


def points(a, b, matches):
    return [f.xy[rows].astype(float) for f, rows in zip((a, b), matches.pairs.T, strict=True)]


def from_fundamental(matrix, p, q, k):
    if matrix is None or len(p) < MIN_INLIERS:
        return None
    p, q = (
        cv2.undistortPoints(xy[:, None], each, None) for xy, each in zip((p, q), k, strict=True)
    )
    _, rotation, translation, _ = cv2.recoverPose(k[1].T @ matrix @ k[0], p, q)
    return rotation, translation.ravel(), len(p)


def our_essential(a, b, matches, k):
    found = siftgpu.verify(a, b, matches, "essential", cameras=k, max_error=1)
    return None if found.matrix is None else (found.rotation, found.translation, len(found.inliers))


def our_fundamental(a, b, matches, k, max_error):
    found = siftgpu.verify(a, b, matches, max_error=max_error)
    return from_fundamental(found.matrix, *points(a, b, found.inliers), k)


def poselib_essential(a, b, matches, k):
    import poselib

    params = (m[[0, 1, 0, 1], [0, 1, 2, 2]] for m in k)
    cameras = [{"model": "PINHOLE", "width": 0, "height": 0, "params": each} for each in params]
    limit = {"max_epipolar_error": 1}
    pose, info = poselib.estimate_relative_pose(*points(a, b, matches), *cameras, limit, {})
    return pose.R, pose.t, info["num_inliers"]


def poselib_fundamental(a, b, matches, k):
    import poselib

    p, q = points(a, b, matches)
    matrix, info = poselib.estimate_fundamental(p, q, {"max_epipolar_error": 1}, {})
    return from_fundamental(matrix, p[info["inliers"]], q[info["inliers"]], k)


def opencv_fundamental(a, b, matches, k):
    p, q = points(a, b, matches)
    matrix, mask = cv2.findFundamentalMat(p, q, cv2.USAC_MAGSAC, 1, 0.9999, 10_000)
    return (
        None
        if matrix is None
        else from_fundamental(matrix, p[mask[:, 0] > 0], q[mask[:, 0] > 0], k)
    )


OURS = {
    "siftgpu, essential, 1 px": our_essential,
    "siftgpu, fundamental, 1 px": partial(our_fundamental, max_error=1),
    "siftgpu, fundamental, 4 px": partial(our_fundamental, max_error=4),
}
PEERS = {"OpenCV MAGSAC++, fundamental, 1 px": opencv_fundamental}
if find_spec("poselib"):
    PEERS["PoseLib, essential, 1 px"] = poselib_essential
    PEERS["PoseLib, fundamental, 1 px"] = poselib_fundamental


def score(estimate, a, b, matches, first: Truth, second: Truth) -> tuple[float, float]:
    """Degrees, and seconds."""
    if len(matches) < MIN_INLIERS:
        return np.inf, np.nan
    start = time.perf_counter()
    found = estimate(a, b, matches, (first.k, second.k))
    seconds = time.perf_counter() - start
    if not found or found[2] < MIN_INLIERS or not np.any(found[1]):
        return np.inf, seconds
    rotation, direction = (
        second.rotation @ first.rotation.T,
        second.rotation @ (first.centre - second.centre),
    )
    turn = (np.trace(found[0].T @ rotation) - 1) / 2
    drift = found[1] @ direction / np.linalg.norm(found[1]) / np.linalg.norm(direction)
    return np.degrees(np.arccos(np.clip(min(turn, drift), -1, 1))), seconds


def report(name: str, results, scenes: list[str]) -> None:
    errors, seconds = np.array(list(results)).T
    areas = [np.fmax(1 - errors / limit, 0).mean() for limit in (1, 5)]
    areas += [np.fmax(1 - errors[np.equal(scenes, s)] / 5, 0).mean() for s in sorted(set(scenes))]
    wrong = np.count_nonzero(np.isfinite(errors) & (errors > 20))
    row(name, *(f"{area:.3f}" for area in areas), wrong, f"{1e3 * np.nanmean(seconds):.1f}")


def latency(a, b, k) -> None:
    matches = siftgpu.match(a, b, ratio=0.9)[:4000]
    heading(f"One `verify` of {len(matches)} matches", "Model", "Inliers", "ms")
    for model in "fundamental", "essential", "homography":
        verify = partial(siftgpu.verify, a, b, matches, cameras=k if model == "essential" else None)
        row(model, len(verify(model).inliers), f"{warm_median(verify, [model]):.2f}")


@click.command(help=__doc__)
@click.argument("images", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--preset", default="balanced")
@click.option("--max-features", default=8192)
@click.option("--local-affine", is_flag=True)
@click.option("--peers/--no-peers", default=True)
def main(images: Path, preset: str, max_features: int, local_affine: bool, peers: bool) -> None:
    truth, sift = truths(images), siftgpu.Sift(preset, max_features=max_features)
    features = dict(zip(truth, sift.extract_many([images / name for name in truth]), strict=True))
    pairs = [(a, b) for a, b in combinations(truth, 2) if Path(a).parent == Path(b).parent]
    matches = list(siftgpu.match_many(features, pairs, local_affine=local_affine))
    first, second = pairs[int(np.argmax(list(map(len, matches))))]
    latency(features[first], features[second], (truth[first].k, truth[second].k))

    bare = {name: replace(each, descriptors=None) for name, each in features.items()}
    sides = list(zip(*pairs, strict=True))
    columns = (
        *([bare[n] for n in side] for side in sides),
        matches,
        *([truth[n] for n in side] for side in sides),
    )
    scenes = [str(Path(name).parent) for name in sides[0]]
    areas = "AUC 1°", "AUC 5°", *sorted(set(scenes))
    heading(f"{len(pairs)} pairs", "Estimator", *areas, "Over 20° off", "ms a pair")
    for name, estimate in OURS.items():
        report(name, map(partial(score, estimate), *columns), scenes)
    with ProcessPoolExecutor(None, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        for name, estimate in PEERS.items() if peers else ():
            report(name, pool.map(partial(score, estimate), *columns, chunksize=8), scenes)


if __name__ == "__main__":
    main()
