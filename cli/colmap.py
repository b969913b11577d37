"""`siftgpu colmap`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .jobs import make_job, pair_options, pairs_option, ray_option, tell
from .options import PATH, json_option, masks_option, sift_options


@click.command("colmap")
@click.argument("images", type=PATH)
@click.argument("database", type=click.Path(dir_okay=False, path_type=Path))
@pairs_option
@click.option("--single-camera", is_flag=True, help="All images share one camera.")
@masks_option
@ray_option
@json_option
@sift_options
@pair_options
def command(
    images: Path,
    database: Path,
    pairs: str,
    single_camera: bool,
    masks: Path | None,
    ray: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> int:
    """Fill a database for COLMAP's mapper.

    Extracts, matches and verifies the folder IMAGES. A bad image is named and skipped.
    Run again, it does only what is left.
    """
    job = make_job(images, pairs, masks, ray, options)
    return tell(job.to_colmap(database, single_camera), database, as_json)
