"""What the extra `cuda` gains, on a real GPU. PyTorch makes the tensors."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import combinations
from pathlib import Path

import click
import cv2
import numpy as np
from measuring import heading, host_bytes, row, warm_median

import siftgpu

SIFT = siftgpu.Sift("classic")


def frames(photo: Path, size: tuple[int, int], count: int) -> np.ndarray:
    """The photo and its three mirror images, in turn, as (N, 1, H, W)."""
    grey = cv2.resize(cv2.imread(str(photo), 0), size, interpolation=cv2.INTER_AREA)
    mirrors = grey, grey[::-1], grey[:, ::-1], grey[::-1, ::-1]
    return np.stack([mirrors[n % 4] for n in range(count)])[:, None]


def on_gpu(array: np.ndarray):
    import torch

    return torch.from_numpy(array).cuda()


def taken(features: siftgpu.Features) -> object:
    import torch

    return torch.from_dlpack(features.keypoints), torch.from_dlpack(features.descriptors)


def each_of(results: Callable[[], Iterable[object]], count: int) -> str:
    """Milliseconds for each of `count` results."""
    return f"{warm_median(lambda _: deque(results(), 0), [None], 0.3) / count:.3f}"


def both_ways(measure: Callable[[], str]) -> list[str]:
    figures = []
    for switch in "01":
        os.environ["SIFTGPU_CUDA"] = switch
        figures.append(measure())
    return figures


def tensors(photo: Path) -> None:
    heading("`extract`, ms", "Size", "Host to host", "CUDA to CUDA")
    for size in ((640, 480), (1920, 1080)):
        batch = frames(photo, size, 4)
        host = warm_median(SIFT.extract, batch)
        device = warm_median(lambda t: taken(SIFT.extract(t, on_device=True)), list(on_gpu(batch)))
        row("{}x{}".format(*size), f"{host:.3f}", f"{device:.3f}")


def batches(photo: Path) -> None:
    heading("`extract_many`, ms a frame", "Size", "Stream", "Batch", "Batch, CUDA to CUDA")
    for size, count in (((640, 480), 256), ((1920, 1080), 64)):
        batch = frames(photo, size, count)
        tensor = on_gpu(batch)
        row(
            "{} of {}x{}".format(count, *size),
            each_of(lambda b=batch: SIFT.extract_many(iter(b)), count),
            each_of(lambda b=batch: SIFT.extract_many(b), count),
            each_of(lambda t=tensor: map(taken, SIFT.extract_many(t, on_device=True)), count),
        )


def matching(photo: Path) -> None:
    """Views of the photo from 40 angles. Every pair overlaps, which is the most work."""
    grey, sift = frames(photo, (1920, 1280), 1)[0, 0], siftgpu.Sift("classic", max_features=8192)
    turns = (cv2.getRotationMatrix2D((960, 640), 3 * n, 1 + n / 200) for n in range(40))
    features = [sift.extract(cv2.warpAffine(grey, turn, (1920, 1280))) for turn in turns]
    pairs = list(combinations(range(len(features)), 2))
    matches = np.mean([len(each) for each in siftgpu.match_many(features, pairs)])
    title = f"{len(pairs)} pairs of {min(map(len, features))} features, {matches:.0f} matches"
    heading(f"`match_many`, ms a pair: {title}", "Model", "OpenGL", "With CUDA")
    for model in (None, "fundamental"):

        def measure(model: str | None = model) -> str:
            return each_of(lambda: siftgpu.match_many(features, pairs, model), len(pairs))

        row(model, *both_ways(measure))


def jpeg(photo: Path) -> None:
    """In a process of its own, all of whose threads are held to four cores."""
    if len(cores := sorted(os.sched_getaffinity(0))) > 4:
        command = [sys.executable, __file__, str(photo), "--part", "jpeg"]
        subprocess.run(["taskset", "-c", ",".join(map(str, cores[:4])), *command], check=True)
        return

    heading(f"{photo.name} from disk on {len(cores)} cores, ms a photo", "Preset", "CPU", "nvJPEG")
    for preset in ("classic", "balanced"):

        def measure(preset: str = preset) -> str:
            sift, count = siftgpu.Sift(preset), 64 if os.environ["SIFTGPU_CUDA"] == "0" else 1000
            deque(sift.extract_many([photo] * (count // 10)), 0)
            start = time.perf_counter()
            deque(sift.extract_many([photo] * count), 0)
            return f"{1e3 * (time.perf_counter() - start) / count:.2f}"

        row(preset, *both_ways(measure))


def memory(photo: Path) -> None:
    import torch

    batch = on_gpu(frames(photo, (640, 480), 500))
    heading("Megabytes in use; one frame in ten goes alone", "Frames", "Host", "GPU")
    for done in range(1000, 11_001, 1000):
        for part in (batch, batch[:400]):
            deque(map(taken, SIFT.extract_many(part, on_device=True)), 0)
        deque((taken(SIFT.extract(frame, on_device=True)) for frame in batch[400:]), 0)
        free, total = torch.cuda.mem_get_info()
        if done % 5000 == 1000:
            row(done, f"{host_bytes() / 1e6:.0f}", f"{(total - free) / 1e6:.0f}")


PARTS = {part.__name__: part for part in (tensors, batches, matching, jpeg, memory)}


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, path_type=Path))
@click.option("--part", "parts", type=click.Choice(list(PARTS)), multiple=True)
def main(photo: Path, parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        os.environ["SIFTGPU_CUDA"] = "1"
        PARTS[name](photo)


if __name__ == "__main__":
    main()
