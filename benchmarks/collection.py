"""Whole collections: pair rates, retrieval's recall, growth with size, and a reconstruction.

python benchmarks/collection.py [--small] rate|retrieval|growth|model PHOTOS...
"""

from __future__ import annotations

import multiprocessing
import sqlite3
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from measuring import host_bytes
from numpy.typing import NDArray

import siftgpu
from siftgpu.collection.executors.worker import Worker
from siftgpu.collection.inputs.photos import Inputs
from siftgpu.collection.options import NEIGHBOURS, InputOptions
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.pairs import orders
from siftgpu.collection.report import Report
from siftgpu.collection.tables import PAIR_BASE
from siftgpu.collection.values import ImageView, MemoryStore
from siftgpu.config import make_config
from siftgpu.host.ordered import cores

BEST = 10  # verified pairs of each image that retrieval should keep


def view(photo: NDArray[Any], width: int, seed: int) -> NDArray[np.uint8]:
    """A crop of 45 to 90 % of each side, turned by up to 30 degrees, in perspective, relit."""
    random = np.random.default_rng(seed)
    size, out = np.array(photo.shape[::-1]), np.array([width, width * 3 // 4])
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    half = random.uniform(0.45, 0.9) * min(size / out) * out / 2
    angle = np.radians(random.uniform(-30, 30))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    corners = ((2 * square - 1 + random.uniform(-0.15, 0.15, (4, 2))) * half) @ turn
    corners += random.uniform(half, size - half)
    matrix = cv2.getPerspectiveTransform(corners.astype("f4"), (square * out).astype("f4"))
    pixels = cv2.warpPerspective(photo, matrix, out.tolist(), flags=cv2.INTER_CUBIC)
    light = (255 * np.linspace(0, 1, 256) ** random.uniform(0.7, 1.4)).astype(np.float32)
    noise = 2 * random.standard_normal(pixels.shape, np.float32)
    return np.asarray(np.clip(cv2.LUT(pixels, light) + noise, 0, 255), np.uint8)


def make_collection(photos: Sequence[Path], folder: Path, count: int, width: int) -> list[Path]:
    """Views of each photo in turn, as JPEG files."""

    def read(path: Path) -> NDArray[Any]:
        photo = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
        if photo is None:
            raise click.ClickException(f"cannot read {path}")
        scale = min(1.5 * width / max(photo.shape), 1)
        return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    def write(index: int) -> Path:
        path = folder / f"{index:05}.jpg"
        cv2.imwrite(str(path), view(originals[index % len(originals)], width, index))
        return path

    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        originals = list(
            pool.map(
                read, (source.path for source in Inputs(photos, InputOptions(), folder).sources)
            )
        )
        if not originals:
            raise click.ClickException("there are no photos")
        click.echo(f"{count} views, {width} px wide, of {len(originals)} photos")
        return list(pool.map(write, range(count)))


def stages(report: Report) -> str:
    times = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in report.seconds.items())
    return f"{sum(report.seconds.values()):.2f} s ({times})"


@click.group()
@click.option("--small", is_flag=True, help="Sizes that a software renderer can manage.")
@click.pass_context
def main(context: click.Context, small: bool) -> None:
    """PHOTOS are files or folders. All but `model` make their collection by warps and crops."""
    context.obj, start = small, time.perf_counter()
    context.call_on_close(lambda: click.echo(f"({time.perf_counter() - start:.0f} s in all)\n"))
    click.echo(f"{context.invoked_subcommand} on {siftgpu.devices()[0].name}")


def part(function: Callable[..., None]) -> click.Command:
    """A sub-command. The function gets the photos, a temporary folder, `small` and its flags."""

    @click.argument("photos", nargs=-1, required=True, type=click.Path(True, path_type=Path))
    @click.pass_obj
    def command(small: bool, /, photos: Sequence[Path], **flags: Any) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            function(photos, Path(scratch), small, **flags)

    return main.command(function.__name__.strip("_"), help=function.__doc__)(command)


@click.option("--verified", default=48, help="Images whose pairs are also verified.")
@part
def rate(photos: Sequence[Path], scratch: Path, small: bool, verified: int) -> None:
    """Exhaustive matching, in pairs a second, before and with verification."""
    count, width, most = (6, 240, 256) if small else (200, 1440, 8192)
    paths = make_collection(photos, scratch / "images", count, width)
    with siftgpu.Sift(max_features=most, peak_threshold=0) as sift:
        found = list(sift.extract_many(paths))
    library = MemoryStore(
        {
            i: (
                f.descriptors,
                ImageView(None, None, f.image_size, f.xy, f.frames, f.sign * f.response),
            )
            for i, f in enumerate(found)
        }
    )
    lengths = [len(library.descriptors(image)) for image in range(count)]
    with closing(Worker(make_config())) as worker:
        list(worker.match([(0, 1)], library, PairOptions()))  # compiles the kernels
        start = time.perf_counter()
        results = worker.match(orders.exhaustive(range(count)), library, PairOptions())
        sizes = [len(each.matches) for each in results]
        seconds = time.perf_counter() - start
    click.echo(
        f"before verification: {len(sizes) / seconds:.0f} pairs/s with uploads ({len(sizes)} "
        f"pairs, {min(lengths)} to {max(lengths)} features, {np.mean(sizes):.0f} matches a pair)"
    )
    for path in paths[verified:]:
        path.unlink()
    report = siftgpu.to_colmap(
        scratch / "images", scratch / "rate.db", max_features=most, peak_threshold=0
    )
    click.echo(
        f"verified and written: {report.matched / report.seconds['match']:.0f} pairs/s on the "
        f"first {report.images} images ({report.matched} pairs, {report.verified} with a geometry)"
    )


def inliers(database: Path) -> dict[tuple[int, int], int]:
    with closing(sqlite3.connect(database)) as connection:
        rows = connection.execute("SELECT pair_id, rows FROM two_view_geometries")
        return {divmod(key, PAIR_BASE): count for key, count in rows}


def best_partners(counts: dict[tuple[int, int], int]) -> list[tuple[int, int]]:
    """Each image with each of the partners that it shares the most inliers with."""
    partners = defaultdict(list)
    for (a, b), count in sorted(counts.items(), key=lambda item: -item[1]):
        if count:
            partners[a].append(b)
            partners[b].append(a)
    return [(image, other) for image, others in partners.items() for other in others[:BEST]]


@click.option("--images", default=120, help="Size of the collection.")
@click.option("--features", type=int, help="For each image (default: 1024, or 256 if small).")
@part
def retrieval_(
    photos: Sequence[Path], scratch: Path, small: bool, images: int, features: int | None
) -> None:
    """The share of each image's ten best verified pairs that retrieval keeps."""
    width, most = (320, features or 256) if small else (800, features or 1024)
    make_collection(photos, scratch / "images", images, width)
    database, counts = scratch / "retrieval.db", {}
    for method in ("retrieval", "exhaustive"):  # the second adds the pairs that the first left out
        report = siftgpu.to_colmap(scratch / "images", database, pairs=method, max_features=most)
        counts[method] = inliers(database)
        verified = sum(map(bool, counts[method].values()))
        click.echo(f"{method}: {report.pairs} pairs, {verified} verified, {stages(report)}")
    best = best_partners(counts["exhaustive"])
    kept = sum((min(pair), max(pair)) in counts["retrieval"] for pair in best)
    click.echo(
        f"kept {kept} of {len(best)} best pairs ({kept / max(len(best), 1):.1%}) with "
        f"{most} features and {NEIGHBOURS['retrieval']} neighbours chosen by each image"
    )


def measured_run(images: Path, output: Path, most: int, verify: bool) -> tuple[Report, float]:
    """The report, and the peak of resident memory, sampled: getrusage would count the parent's."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, host_bytes() or 0)

    threading.Thread(target=watch, daemon=True).start()
    run = siftgpu.to_colmap if verify else siftgpu.to_hloc
    report = run(images, output, pairs="retrieval", max_features=most)
    done.set()
    return report, peak


@click.option("--verify", is_flag=True, help="Write for COLMAP, not hloc. Takes far longer.")
@part
def growth(photos: Sequence[Path], scratch: Path, small: bool, verify: bool) -> None:
    """Time and peak memory with retrieval, for a collection and for one ten times its size."""
    count, width, most = (300, 96, 64) if small else (2000, 480, 1024)
    paths = make_collection(photos, scratch / "all", count, width)
    (scratch / "tenth").mkdir()
    for path in paths[: count // 10]:
        (scratch / "tenth" / path.name).hardlink_to(path)
    results = []
    for name in ("tenth", "all"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            arguments = scratch / name, scratch / f"{name}.out", most, verify
            report, peak = process.submit(measured_run, *arguments).result()
        results.append((sum(report.seconds.values()), peak))
        click.echo(
            f"{report.images} images, {report.features} features, {report.pairs} pairs "
            f"{'' if verify else 'not '}verified: peak {peak / 1e6:.0f} MB, {stages(report)}"
        )
    times, memory = np.divide(results[1], results[0])
    click.echo(f"time grew {times:.1f} times, and peak memory {memory:.2f} times")


@click.option("--preset", default="balanced")
@part
def model(photos: Sequence[Path], scratch: Path, small: bool, preset: str) -> None:
    """One folder from one camera, through `siftgpu colmap` and COLMAP's incremental mapper."""
    import pycolmap

    if len(photos) > 1:
        raise click.UsageError("give one folder")
    size, most = (400, 500) if small else (1600, 12000)
    database = scratch / "model.db"
    report = siftgpu.to_colmap(
        photos[0], database, single_camera=True, max_size=size, max_features=most, preset=preset
    )
    click.echo(
        f"{preset}, --single-camera --max-size {size} --max-features {most}: {report.features} "
        f"features, {report.verified} of {report.pairs} pairs verified, {stages(report)}"
    )
    pycolmap.logging.minloglevel = 2
    options = pycolmap.IncrementalPipelineOptions(random_seed=0, extract_colors=False)
    options.num_threads = cores()
    start = time.perf_counter()
    models = pycolmap.incremental_mapping(database, photos[0], scratch / "sparse", options)
    if not models:
        raise click.ClickException("the mapper made no model")
    found = max(models.values(), key=lambda each: each.num_reg_images())
    click.echo(
        f"mapper: {found.num_reg_images()} of {report.images} images, {found.num_points3D()} "
        f"points, mean track {found.compute_mean_track_length():.2f}, error "
        f"{found.compute_mean_reprojection_error():.3f} px, {time.perf_counter() - start:.1f} s"
    )


if __name__ == "__main__":
    main()
