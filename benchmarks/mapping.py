"""Scoring a database by the model that COLMAP's mapper makes of it."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pycolmap


def import_true_camera(images: Path, database: Path, k: list[list[float]]) -> None:
    known = f"{k[0][0]},{k[1][1]},{k[0][2] + 0.5},{k[1][2] + 0.5}"
    options = pycolmap.ImageReaderOptions(camera_model="PINHOLE", camera_params=known)
    pycolmap.Database.open(database).close()
    pycolmap.import_images(
        database, images, camera_mode=pycolmap.CameraMode.SINGLE, options=options
    )


def millimetres_off(model: pycolmap.Reconstruction, centres: dict[str, list[float]]) -> float:
    """The cameras' mean distance from the true ones, after the best similarity."""
    placed = [model.image(i) for i in model.reg_image_ids()]
    x = np.array([image.projection_center() for image in placed])
    y = np.array([centres[image.name] for image in placed])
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


def reconstruct(
    images: Path, database: Path, seed: int, fixed_focal: bool, mapper: str = "incremental"
) -> pycolmap.Reconstruction | None:
    """The largest model, made on one thread from a copy of the database."""
    pycolmap.logging.minloglevel = 2
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(database, scratch)
        if mapper == "global":
            if not fixed_focal:
                pycolmap.calibrate_view_graph(copy)
            settings = pycolmap.GlobalPipelineOptions(random_seed=seed, num_threads=1)
            models = pycolmap.global_mapping(copy, images, scratch, settings)
        else:
            options = pycolmap.IncrementalPipelineOptions(random_seed=seed, num_threads=1)
            options.extract_colors = False
            options.ba_refine_focal_length = not fixed_focal
            options.mapper.abs_pose_refine_focal_length = not fixed_focal
            models = pycolmap.incremental_mapping(copy, images, scratch, options)
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def scores(model: pycolmap.Reconstruction | None, centres: dict | None) -> dict[str, float]:
    if model is None:
        return {"placed": 0, "points": 0, "distinct": 0}
    result = {
        "placed": model.num_reg_images(),
        "points": model.num_points3D(),
        "distinct": distinct_points(model),
        "track": round(model.compute_mean_track_length(), 2),
        "px": round(model.compute_mean_reprojection_error(), 3),
    }
    return result | ({"mm": round(millimetres_off(model, centres), 1)} if centres else {})
