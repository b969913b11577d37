"""WebGPU beside OpenGL on one machine: whether they agree, and what each takes.

python benchmarks/backends.py PHOTO
"""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
from measuring import heading, row, warm_median
from numpy.typing import NDArray

import siftgpu
from siftgpu import Features

DEVICES = {"OpenGL": 0, "WebGPU": "webgpu"}
PRESETS = "classic", "balanced", "best"
SECONDS = 0.25  # for each timing


def agreement(ours: Features, theirs: Features) -> tuple[float, float]:
    """The share of features that both have, and of those ones' descriptor bytes that differ.

    Two agree within 0.05 px, 1 % of scale and 0.02 radians, with descriptors at a cosine of 0.999.
    """

    def places(f: Features) -> NDArray[np.float32]:
        turn = np.column_stack([np.cos(f.keypoints[:, 3]), np.sin(f.keypoints[:, 3])])
        return np.column_stack([f.xy / 0.05, np.log(f.scale) / 0.01, turn / 0.02]).astype("f4")

    nearest = cv2.BFMatcher().match(places(ours), places(theirs))
    first, second = np.array([(m.queryIdx, m.trainIdx) for m in nearest if m.distance < 1]).T
    a, b = ours.descriptors[first].astype(float), theirs.descriptors[second].astype(float)
    alike = (a * b).sum(axis=1) > 0.999 * np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return alike.sum() / max(len(ours), len(theirs)), (a != b)[alike].mean()


def extraction(images: list[NDArray[np.uint8]]) -> None:
    size = "{1}x{0}".format(*images[0].shape)
    columns = (
        "Preset",
        "Features",
        "Agree, %",
        "Other bytes, %",
        "OpenGL, ms",
        "WebGPU, ms",
        "Ratio",
    )
    heading(f"Extraction at {size}", *columns)
    for preset in PRESETS:
        sifts = [siftgpu.Sift(preset, device=device) for device in DEVICES.values()]
        found = [sift.extract(images[0]) for sift in sifts]
        times = [warm_median(sift.extract, images, SECONDS) for sift in sifts]
        shares = (f"{100 * share:.2f}" for share in agreement(*found))
        counts = " and ".join(str(len(each)) for each in found)
        row(preset, counts, *shares, *(f"{t:.2f}" for t in (*times, times[1] / times[0])))


def matching(images: list[NDArray[np.uint8]], length: int, pairs: int) -> None:
    """All features are compared with all, since descriptors alone have no signs."""
    sift = siftgpu.Sift(max_features=length, peak_threshold=0, device=0)
    moved = [np.roll(images[0], (7 * n, 11 * n), (0, 1)) for n in range(4)]
    features = [sift.extract(image) for image in moved]
    sets = [np.resize(each.descriptors, (length, 128)) for each in features]
    keys, found = [(0, 3), (1, 2)] * (pairs // 2), []
    columns = "Matches", "`match`", "`match_many`, a pair", "`verify`"
    heading(f"Matching {length} against {length}, ms", "Back end", *columns)
    for name, device in DEVICES.items():
        many = partial(siftgpu.match_many, sets, device=device)
        found.append(list(many(keys[:2])))
        matches = siftgpu.match(*features[:2], device=device)
        verify = partial(siftgpu.verify, *features[:2], model="homography", device=device)
        times = (
            warm_median(partial(siftgpu.match, sets[0], device=device), sets[1:], SECONDS),
            warm_median(lambda keys, many=many: list(many(keys)), [keys], SECONDS) / len(keys),
            warm_median(verify, [matches], SECONDS),
        )
        row(name, sum(map(len, found[-1])), *(f"{each:.2f}" for each in times))
    equal = all(
        np.array_equal(a.pairs, b.pairs) and np.array_equal(a.distance, b.distance)
        for a, b in zip(*found, strict=True)
    )
    click.echo(f"\nThe matches and their distances are {'equal' if equal else 'NOT EQUAL'}.")


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--small", is_flag=True, help="Sizes that suit a software renderer.")
def main(photo: Path, small: bool) -> None:
    os.environ.pop("SIFTGPU_DEVICE", None)  # so that device 0 is OpenGL's
    os.environ["SIFTGPU_CUDA"] = "0"
    grey = cv2.imdecode(np.fromfile(photo, np.uint8), cv2.IMREAD_GRAYSCALE)
    image = cv2.resize(grey, (640, 360) if small else (1920, 1080), interpolation=cv2.INTER_AREA)
    images = [np.array(image[::down, ::across]) for down in (1, -1) for across in (1, -1)]
    click.echo(siftgpu.devices()[0].name)
    extraction(images)
    matching(images, *((1024, 8) if small else (8192, 256)))


if __name__ == "__main__":
    main()
