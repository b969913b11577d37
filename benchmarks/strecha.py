"""Scenes of Strecha's benchmark as ordinary JPEG files, with their true cameras.

python benchmarks/strecha.py SOURCE OUT [--width 1536] castle-P19 castle-P30 fountain-P11

SOURCE is Benchmarking_Camera_Calibration_2008 in github.com/openMVG/SfM_quality_evaluation
(Strecha, von Hansen, Van Gool, Fua and Thoennessen, CVPR 2008; for evaluation only).
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np


class Truth(NamedTuple):
    """x = k rotation (X - centre), with the first pixel's centre at (0, 0)."""

    k: np.ndarray
    rotation: np.ndarray
    centre: np.ndarray


def truths(images: Path) -> dict[str, Truth]:
    """By the names below OUT/images or one scene's folder in it. Empty for any other folder."""
    for root in images.resolve().parents[:2]:
        if (file := root / "cameras.json").exists():
            paths = {root / "images" / name: c for name, c in json.loads(file.read_text()).items()}
            return {
                path.relative_to(images.resolve()).as_posix(): Truth(
                    *(np.array(c[x]) for x in "KRC")
                )
                for path, c in sorted(paths.items())
                if path.is_relative_to(images.resolve())
            }
    return {}


@click.command(help=__doc__)
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.argument("scenes", nargs=-1, required=True)
@click.option("--width", default=1536)
def main(source: Path, out: Path, scenes: tuple[str, ...], width: int) -> None:
    cameras = {}
    for scene in scenes:
        (out / "images" / scene).mkdir(parents=True, exist_ok=True)
        for path in sorted((source / scene / "images").glob("*.jpg")):
            name, photo = f"{scene}/{path.name}", cv2.imread(str(path))
            zoom = width / photo.shape[1]
            photo = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            cv2.imwrite(str(out / "images" / name), photo, [cv2.IMWRITE_JPEG_QUALITY, 85])
            rows = np.loadtxt(
                source / scene / "gt_dense_cameras" / f"{path.name}.camera", max_rows=8
            )
            resize = np.array([[zoom, 0, (zoom - 1) / 2], [0, zoom, (zoom - 1) / 2], [0, 0, 1]])
            u, _, vt = np.linalg.svd(rows[4:7].T)  # the files round the rotation to six digits
            cameras[name] = {"K": resize @ rows[:3], "R": u @ vt, "C": rows[7]}
    (out / "cameras.json").write_text(json.dumps(cameras, default=np.ndarray.tolist))


if __name__ == "__main__":
    main()
