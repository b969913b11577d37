"""Time from host pixels to host arrays, where it goes, and what the peers take.

python benchmarks/speed.py PHOTO
"""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import click
import command
import cv2
import inside
import numpy as np
import peers
from measuring import heading, row, warm_median
from peers import Bytes

import siftgpu

Size = tuple[int, int]
Views = dict[Size, list[Bytes]]


def views(photo: Bytes, size: Size) -> list[Bytes]:
    """The photo and its three mirror images, so that no call finds its input in a cache."""
    image = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    return [np.array(image[::down, ::across]) for down in (1, -1) for across in (1, -1)]


def label(size: Size) -> str:
    return "{}x{}".format(*size)


def extraction(images: Views, middle: Size, frames: int) -> None:
    cases = [("classic", size) for size in images]
    cases += [(preset, middle) for preset in ("balanced", "fast", "best")]
    warm_median(siftgpu.Sift("classic").extract, images[middle], 1.0)  # an idle GPU's clock is low
    heading("Extraction", "Preset", "Size", "Features", "ms", "extract_many, frames/s")
    for preset, size in cases:
        sift = siftgpu.Sift(preset)
        milliseconds = warm_median(sift.extract, images[size])
        deque(sift.extract_many(images[size]), 0)
        start = time.perf_counter()
        deque(sift.extract_many(islice(cycle(images[size]), frames)), 0)
        rate = frames / (time.perf_counter() - start)
        count = len(sift.extract(images[size][0]))
        row(preset, label(size), count, f"{milliseconds:.2f}", f"{rate:.2f}")

    profiles = [inside.profile(preset, images[size][0], frames // 10) for preset, size in cases]
    heading("On the device, ms", "Stage", *(f"{preset} {label(size)}" for preset, size in cases))
    for stage in profiles[-1].stages:
        row(stage, *(f"{p.stages[stage]:.3f}" if stage in p.stages else "" for p in profiles))
    row("All stages", *(f"{sum(p.stages.values()):.2f}" for p in profiles))
    row("Floor, host to host", *(f"{p.floor:.2f}" for p in profiles))
    row("Dispatches", *(p.dispatches for p in profiles))
    pixels = (width * height for _, (width, height) in cases)
    row("GPU bytes per pixel", *(round(p.memory / next(pixels)) for p in profiles))


def matching(images: list[Bytes], lengths: tuple[int, ...], per_batch: int) -> None:
    """A batch of `match_many` has `per_batch` descriptors on each side, or 16 pairs if more."""
    sift = siftgpu.Sift(max_features=max(lengths), peak_threshold=0)
    sets = [sift.extract(image).descriptors for image in images]
    torch_match = peers.torch_matcher()
    heading("Matching, ms", "Descriptors", "siftgpu", "`match_many`", "PyTorch, half floats")
    for length in lengths:
        sides = [np.resize(each, (length, 128)) for each in sets]
        pairs = list(zip(sides, sides[::-1], strict=True))
        ours = warm_median(lambda pair: siftgpu.match(*pair), pairs)
        batch = [(0, 3), (1, 2)] * max(per_batch // length // 2, 8)
        many = partial(siftgpu.match_many, sides)
        cached = warm_median(lambda keys, many=many: list(many(keys)), [batch]) / len(batch)
        theirs = f"{warm_median(torch_match, pairs):.2f}" if torch_match else "not available"
        row(f"{length}²", f"{ours:.2f}", f"{cached:.2f}", theirs)


def other_extractors(images: Views) -> None:
    heading(
        "Peers on the CPU, ms (features); one run if over a second", "Peer", *map(label, images)
    )
    for name, extract in peers.extractors().items():
        cells = []
        for image, *_ in images.values():
            start = time.perf_counter()
            count, first = len(extract(image)[0]), time.perf_counter() - start
            milliseconds = 1e3 * first if first > 1 else warm_median(extract, [image], 0)
            cells.append(f"{milliseconds:.0f} ({count})")
        row(name, *cells)


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--small", is_flag=True, help="Sizes that suit a software renderer.")
@click.option("--skip", multiple=True, type=click.Choice(["matching", "command", "peers"]))
def main(photo: Path, small: bool, skip: tuple[str, ...]) -> None:
    grey = cv2.imdecode(np.fromfile(photo, np.uint8), cv2.IMREAD_GRAYSCALE)
    sizes = [(800, 640)] if small else [(640, 480), (1920, 1080), (3072, 2048)]
    images, middle = {size: views(grey, size) for size in sizes}, sizes[len(sizes) // 2]
    device = siftgpu.devices()[0]
    click.echo(f"{device.name}, OpenGL {device.version}")
    extraction(images, middle, 10 if small else 300)
    if "matching" not in skip:
        lengths, per_batch = ((1024,), 2**14) if small else ((2048, 8192, 32768), 2**21)
        matching(images[middle], lengths, per_batch)
    if "command" not in skip:
        command.report(photo, 3 if small else 500)
    if "peers" not in skip:
        other_extractors(images)


if __name__ == "__main__":
    main()
