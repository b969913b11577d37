"""The models that COLMAP's incremental mapper makes of our database and of COLMAP's own.

python benchmarks/models.py IMAGES... [-v FLAGS]... [--seeds 3] [--points FILE.npz]
python benchmarks/models.py --draw FILE.npz PICTURE

Figures are medians over the mapper's seeds. For a scene from strecha.py the true intrinsics are
given and kept fixed, and the cameras are compared with the true ones.
"""

from __future__ import annotations

import shlex
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
import pycolmap
from job import fill
from measuring import heading, row
from strecha import Truth, truths

COLUMNS = "Placed", "Points", "Distinct", "Track length", "Error, px", "Cameras off, mm"
FORMATS = ".0f", ",.0f", ",.0f", ".2f", ".3f", ".2f"


def import_true_camera(images: Path, database: Path, k: np.ndarray) -> None:
    known = f"{k[0, 0]},{k[1, 1]},{k[0, 2] + 0.5},{k[1, 2] + 0.5}"
    options = pycolmap.ImageReaderOptions(camera_model="PINHOLE", camera_params=known)
    pycolmap.Database.open(database).close()
    pycolmap.import_images(database, images, pycolmap.CameraMode.SINGLE, options=options)


def millimetres_off(model: pycolmap.Reconstruction, truth: dict[str, Truth]) -> float:
    """The cameras' mean distance from the true ones, after the best similarity."""
    placed = [model.image(i) for i in model.reg_image_ids()]
    x = np.array([image.projection_center() for image in placed])
    y = np.array([truth[image.name].centre for image in placed])
    x, y = x - x.mean(0), y - y.mean(0)
    u, s, vt = np.linalg.svd(y.T @ x)
    flip = np.array([1, 1, np.linalg.det(u @ vt)])
    moved = (s @ flip) / (x**2).sum() * x @ (u * flip @ vt).T
    return 1e3 * float(np.linalg.norm(moved - y, axis=1).mean())


def distinct_points(model: pycolmap.Reconstruction) -> int:
    """Points that any photo sees in the same pixel count once, as do a keypoint's orientations."""
    parent = {point: point for point in model.point3D_ids()}

    def root(point: int) -> int:
        while parent[point] != point:
            point = parent[point]
        return point

    for image in model.reg_image_ids():
        seen: dict[tuple[int, int], int] = {}
        for each in model.image(image).get_observation_points2D():
            other = seen.setdefault((round(each.xy[0]), round(each.xy[1])), each.point3D_id)
            parent[root(each.point3D_id)] = root(other)
    return sum(point == above for point, above in parent.items())


def reconstruct(images: Path, database: Path, seed: int) -> tuple[list[float], np.ndarray]:
    """The largest model's figures; and its points, if the photos' GPS gives them a place."""
    pycolmap.logging.minloglevel, truth = 2, truths(images)
    options = pycolmap.IncrementalPipelineOptions(random_seed=seed, num_threads=1)
    options.extract_colors = False
    options.ba_refine_focal_length = options.mapper.abs_pose_refine_focal_length = not truth
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(database, scratch)
        models = pycolmap.incremental_mapping(copy, images, scratch, options).values()
        model = max(models, key=lambda each: each.num_reg_images(), default=None)
        if model is None:
            return [0, 0, 0, np.nan, np.nan, np.nan], np.empty((0, 3))
        points = on_the_map(model, copy)
    counts = [model.num_reg_images(), model.num_points3D(), distinct_points(model)]
    errors = [model.compute_mean_track_length(), model.compute_mean_reprojection_error()]
    return [*counts, *errors, millimetres_off(model, truth) if truth else np.nan], points


def on_the_map(model: pycolmap.Reconstruction, database: str) -> np.ndarray:
    """Metres east, north and up from the photos' middle."""
    with pycolmap.Database.open(database) as opened:
        gps = {p.corr_data_id.id: p.position for p in opened.read_all_pose_priors()}
    placed = [i for i in model.reg_image_ids() if i in gps and np.isfinite(gps[i]).all()]
    if len(placed) < 3:
        return np.empty((0, 3))
    degrees = np.array([gps[i] for i in placed]) - np.mean([gps[i] for i in placed], axis=0)
    per_degree = 111_320 * np.array([np.cos(np.radians(gps[placed[0]][0])), 1])
    metres = np.column_stack([degrees[:, 1::-1] * per_degree, degrees[:, 2]])
    centres = np.array([model.image(i).projection_center() for i in placed])
    points = np.array([point.xyz for point in model.points3D.values()])
    return pycolmap.estimate_sim3d(centres, metres) * points


def scene_of(images: Path) -> str:
    return images.parent.name if images.name == "images" else images.name


def draw(points: Path, picture: Path) -> None:
    """Each model from above, coloured by height."""
    import matplotlib.pyplot as plt

    models = dict(np.load(points))
    figure, panels = plt.subplots(1, len(models), figsize=(10, 5), layout="constrained")
    low, high = np.percentile(np.vstack(list(models.values())), (0.5, 99.5), axis=0)
    for axes, (name, xyz) in zip(panels, models.items(), strict=True):
        axes.scatter(*xyz.T[:2], 2, xyz[:, 2] - np.median(xyz[:, 2]), lw=0, vmin=-3, vmax=6)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xlabel="Metres")
        axes.set_title(f"{name}: {len(xyz):,} points")
    figure.savefig(picture, dpi=90)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-v", "--variant", "variants", multiple=True, default=[""], metavar="FLAGS")
@click.option("--seeds", default=3)
@click.option("--databases", type=click.Path(path_type=Path), help="Keep them here, or use them.")
@click.option("--points", type=click.Path(path_type=Path), help="Keep those of a scene with GPS.")
@click.option("--draw", "kept", type=click.Path(exists=True, path_type=Path), help="Draw them.")
def main(
    folders: tuple[Path, ...],
    variants: tuple[str, ...],
    seeds: int,
    databases: Path | None,
    points: Path | None,
    kept: Path | None,
) -> None:
    if kept:
        return draw(kept, folders[0])
    tools = {f"siftgpu {flags}".strip(): shlex.split(flags) for flags in variants} | {
        "COLMAP": None
    }
    pycolmap.logging.minloglevel, runs, located = 2, {}, {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(None, get_context("spawn")) as pool,
    ):
        for images in folders:
            for name, flags in tools.items():
                database = Path(databases or scratch) / f"{scene_of(images)}, {name}.db"
                if not database.exists():
                    if truth := truths(images):
                        import_true_camera(images, database, next(iter(truth.values())).k)
                    fill(images, database, flags)
                runs[images, name] = [
                    pool.submit(reconstruct, images, database, s) for s in range(seeds)
                ]
        if not seeds:
            return None
        heading("Models", "Scene", "Features", *COLUMNS)
        for (images, name), futures in runs.items():
            results = sorted((future.result() for future in futures), key=lambda each: each[0][1])
            medians = np.median([figures for figures, _ in results], axis=0)
            cells = (
                format(x, f) if np.isfinite(x) else ""
                for x, f in zip(medians, FORMATS, strict=True)
            )
            row(scene_of(images), name, *cells)
            if len(middle := results[len(results) // 2][1]):
                located[name] = middle.astype(np.float32)
    if points:
        np.savez(points, **located)


if __name__ == "__main__":
    main()
