"""OpenCV's recipe for a homography from two images, with its detector and matcher and with ours.

python benchmarks/recipe.py PHOTO [--size 1920 1080]

The second image is the first, turned and shrunk. Times include all Python objects.
"""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from types import ModuleType

import click
import cv2
import numpy as np
from measuring import heading, row
from numpy.typing import NDArray
from peers import Bytes

import siftgpu

STEPS = ("detectAndCompute twice", "knnMatch", "Ratio test, points", "findHomography", "Freeing")


def recipe(
    library: ModuleType, first: Bytes, second: Bytes, marks: list[float]
) -> tuple[NDArray[np.float64], str]:
    """Appends the clock's reading to `marks` after each step."""
    sift = library.SIFT_create()
    keypoints_a, descriptors_a = sift.detectAndCompute(first, None)
    keypoints_b, descriptors_b = sift.detectAndCompute(second, None)
    marks.append(time.perf_counter())
    candidates = library.BFMatcher().knnMatch(descriptors_a, descriptors_b, k=2)
    marks.append(time.perf_counter())
    good = [best for best, other in candidates if best.distance < 0.7 * other.distance]
    points_a = np.float32([keypoints_a[match.queryIdx].pt for match in good])
    points_b = np.float32([keypoints_b[match.trainIdx].pt for match in good])
    marks.append(time.perf_counter())
    homography, _ = cv2.findHomography(points_a, points_b, cv2.RANSAC, 5.0)
    marks.append(time.perf_counter())
    return homography, f"{len(keypoints_a)}, {len(keypoints_b)}, {len(good)}"


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--size", nargs=2, default=(1920, 1080), help="Width and height.")
@click.option("--seconds", default=3.0, help="For each library, after a warm-up.")
def main(photo: Path, size: tuple[int, int], seconds: float) -> None:
    grey = cv2.imdecode(np.fromfile(photo, np.uint8), cv2.IMREAD_GRAYSCALE)
    first = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    truth = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 20, 0.9)
    second = cv2.warpAffine(first, truth, size)
    corners = np.float64([[(0, 0), (size[0], 0), size, (0, size[1])]])

    click.echo(f"{siftgpu.devices()[0].name}; OpenCV on {cv2.getNumThreads()} threads")
    columns = *STEPS, "All", "Keypoints and matches", "Error at the corners, px"
    heading("Median milliseconds at {}x{}".format(*size), "", *columns)
    totals = []
    for library in (cv2, siftgpu):
        for least_runs, duration in ((2, seconds / 3), (3, seconds)):
            runs, end = [], time.perf_counter() + duration
            while time.perf_counter() < end or len(runs) < least_runs:
                marks = [time.perf_counter()]
                homography, counts = recipe(library, first, second, marks)
                runs.append(1e3 * np.diff([*marks, time.perf_counter()]))
        totals.append(statistics.median(map(sum, runs)))
        error = cv2.perspectiveTransform(corners, homography) - cv2.transform(corners, truth)
        times = (f"{each:.1f}" for each in (*np.median(runs, axis=0), totals[-1]))
        row(library.__name__, *times, counts, f"{np.linalg.norm(error, axis=2).mean():.2f}")
    click.echo(f"\n{totals[0] / totals[1]:.1f} times as fast")


if __name__ == "__main__":
    main()
