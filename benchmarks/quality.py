"""Correct matches under known homographies, and the agreement of `classic` with COLMAP.

python benchmarks/quality.py FOLDER

FOLDER holds sequences as the Oxford affine set has them: img1.*, img2.*, ... and H1to2p, ...
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import click
import cv2
import numpy as np
import peers
from measuring import heading, row
from numpy.typing import NDArray
from peers import Bytes, Described, Extractor

import siftgpu

CORRECT = 3.0  # pixels
BUDGETS = 2000, 8000


class Sequence(NamedTuple):
    name: str
    images: list[Bytes]
    truths: list[NDArray[Any]]  # from the first image to each other

    @staticmethod
    def read(folder: Path) -> Sequence:
        files = sorted(folder.glob("img[1-9].*"))
        images = [cv2.imdecode(np.fromfile(f, np.uint8), cv2.IMREAD_GRAYSCALE) for f in files]
        return Sequence(folder.name, images, list(map(np.loadtxt, sorted(folder.glob("H1to?p")))))


def ours(image: Bytes, **options: Any) -> Described:
    features = siftgpu.extract(image, **options)
    return features.keypoints, features.descriptors


def dog_strength(image: Bytes, points: NDArray[Any]) -> NDArray[Any]:
    """|DoG| at each keypoint, with its scale rounded to a sixth of an octave."""
    levels, strength = np.rint(6 * np.log2(points[:, 2])).astype(int), np.zeros(len(points))
    for level in np.unique(levels):
        zoom = 2 if level < 6 else 1
        base = cv2.resize(image.astype(np.float32), None, fx=zoom, fy=zoom)
        sigmas = (zoom * max(2 ** (n / 3) - 0.25, 0.01) ** 0.5 for n in (level, level + 2))
        dog = cv2.absdiff(*(cv2.GaussianBlur(base, (0, 0), sigma) for sigma in sigmas))
        for i in np.flatnonzero(levels == level):
            centre = (points[i, :2] + 0.5) * zoom - 0.5
            strength[i] = cv2.getRectSubPix(dog, (1, 1), centre.tolist())[0, 0]
    return strength


def colmap_within(budgets: tuple[int, ...]) -> dict[str, Extractor]:
    """At our presets' threshold, and capped by |DoG|: its own cap overshoots by whole levels."""
    extract, ranked = peers.colmap(peak_threshold=0.001, max_num_features=10**7), {}

    def strongest(image: Bytes, budget: int) -> Described:
        if id(image) not in ranked:
            points, descriptors = extract(image)
            order = np.argsort(-dog_strength(image, points), kind="stable")
            ranked[id(image)] = points[order], descriptors[order]
        return tuple(each[:budget] for each in ranked[id(image)])

    return {f"COLMAP, {budget}": partial(strongest, budget=budget) for budget in budgets}


def mutual_matches(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.int32]:
    """Mutual nearest neighbours that pass a ratio test of 0.8 from the first to the second."""
    first, second = first.astype(np.uint8), second.astype(np.uint8)
    forward = siftgpu.match(first, second, 0.8, cross_check=False).pairs
    backward = dict(siftgpu.match(second, first, 1.0, cross_check=False).pairs.tolist())
    return forward[[backward.get(j) == i for i, j in forward.tolist()]]


def scores(extract: Extractor, sequence: Sequence) -> Iterator[tuple[float, ...]]:
    """For each pair: features, correct matches, distinct ones, precision, within 1 px."""
    (points, descriptors), *others = map(extract, sequence.images)
    for (other_points, other_descriptors), truth in zip(others, sequence.truths, strict=True):
        i, j = mutual_matches(descriptors, other_descriptors).T
        moved = np.column_stack([points[i, :2], np.ones(len(i))]) @ truth.T
        error = np.linalg.norm(moved[:, :2] / moved[:, 2:] - other_points[j, :2], axis=1)
        correct = i[error <= CORRECT]
        distinct = len(np.unique(np.rint(points[correct, :2]), axis=0))
        precision = len(correct) / max(len(i), 1)
        yield len(other_points), len(correct), distinct, precision, np.sum(error <= 1)


def agreement(found: Described, wanted: Described) -> tuple[float, float]:
    """The share of `wanted` that is found in place, scale and angle; their median cosine."""
    cosines = []
    for point, descriptor in zip(*wanted, strict=True):
        near = np.flatnonzero(np.hypot(*(found[0][:, :2] - point[:2]).T) < max(1, point[2] / 4))
        turn = np.abs((found[0][near, 3] - point[3] + np.pi) % (2 * np.pi) - np.pi)
        alike = (np.abs(np.log2(found[0][near, 2] / point[2])) < 1 / 6) & (turn < np.radians(10))
        if alike.any():
            a, b = found[1][near[alike][turn[alike].argmin()]].astype(float), descriptor
            cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return len(cosines) / len(wanted[0]), float(np.median(cosines))


def half_turn_bias(image: Bytes) -> float:
    """Half the mean shift of features between an image and the same upside down."""
    a, b = (siftgpu.extract(each, preset="classic") for each in (image, image[::-1, ::-1]))
    i, j = siftgpu.match(a, b).pairs.T
    shift = a.xy[i] + b.xy[j] - (np.array(a.image_size) - 1)
    return float(np.linalg.norm(shift[np.hypot(*shift.T) < 1].mean(axis=0)) / 2)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--colmap", is_flag=True, help="Also score COLMAP's CPU extractor, which is slow.")
def main(folder: Path, colmap: bool) -> None:
    sequences = [Sequence.read(each.parent) for each in sorted(folder.glob("*/H1to2p"))]
    if not sequences:
        raise click.UsageError(f"{folder} holds no sequence")
    extractors: dict[str, Extractor] = {
        f"{preset}, {budget}": partial(ours, preset=preset, max_features=budget)
        for preset in ("balanced", "best")
        for budget in BUDGETS
    }
    extractors |= {preset: partial(ours, preset=preset) for preset in ("fast", "classic")}
    extractors["OpenCV"] = peers.opencv()
    if colmap:
        extractors |= {"COLMAP": peers.colmap(), **colmap_within(BUDGETS)}
    heading(
        f"Means over the pairs, on {siftgpu.devices()[0].name}",
        *("Extractor", "Features", "Distinct", "Precision", "Within 1 px"),
        *(f"Distinct in {each.name}" for each in sequences),
        *(f"Correct in {each.name}" for each in sequences),
    )
    for name, extract in extractors.items():
        table = [np.array(list(scores(extract, each))) for each in sequences]
        features, _, distinct, precision, close = np.concatenate(table).mean(axis=0)
        views = (" ".join(f"{count:.0f}" for count in each[:, 1]) for each in table)
        means = round(features), round(distinct), f"{precision:.3f}", round(close)
        row(name, *means, *(round(each[:, 2].mean()) for each in table), *views)

    heading("classic on each first image", "Image", "Of COLMAP's", "Cosine", "180° bias, px")
    for name, (image, *_), _ in sequences:
        cells = ["no pycolmap", ""]
        if find_spec("pycolmap"):
            share, cosine = agreement(ours(image, preset="classic"), peers.colmap()(image))
            cells = [f"{share:.1%}", f"{cosine:.4f}"]
        row(name, *cells, f"{half_turn_bias(image):.4f}")


if __name__ == "__main__":
    main()
