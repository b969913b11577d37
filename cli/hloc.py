"""`siftgpu hloc`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .jobs import make_job, pair_options, pairs_option, ray_option, tell
from .options import PATH, json_option, masks_option, sift_options


@click.command("hloc")
@click.argument("images", type=PATH)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@pairs_option
@masks_option
@ray_option
@json_option
@sift_options
@pair_options
def command(
    images: Path,
    folder: Path,
    pairs: str,
    masks: Path | None,
    ray: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> int:
    """Write hloc's feature, match and pair files.

    Extracts and matches the folder IMAGES into features.h5, matches.h5 and pairs.txt in FOLDER.
    A bad image is named and skipped. Run again, it does only what is left.
    """
    return tell(make_job(images, pairs, masks, ray, options).to_hloc(folder), folder, as_json)
