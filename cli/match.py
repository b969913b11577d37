"""`siftgpu match`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import siftgpu
from siftgpu.collection.summary import Summary
from siftgpu.config import make_config
from siftgpu.formats import is_feature_file
from siftgpu.formats import matches as matchfile
from siftgpu.images import read_image

from . import terminal
from .options import (
    PATH,
    json_option,
    model_option,
    picture_path,
    require_descriptors,
    sift_options,
    spare_inputs,
)


@click.command("match")
@click.argument("paths", nargs=2, type=PATH, metavar="A B")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the matches: .npz, .json, or else a table of text.",
)
@model_option
@click.option("--guided", is_flag=True, help="Match again among the pairs that the model allows.")
@click.option("--draw", type=picture_path, metavar="PICTURE", help="Draw them: .png or .jpg.")
@json_option
@sift_options
def command(
    paths: tuple[Path, Path],
    output: Path | None,
    model: str,
    guided: bool,
    draw: Path | None,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    """Match two images or feature files, and verify the matches."""
    config = make_config(**options)
    spare_inputs(paths, output, draw)
    if draw and any(map(is_feature_file, paths)):
        raise click.UsageError("--draw needs two images, not feature files")
    require_descriptors(config)

    stored = {path: siftgpu.load(path) for path in paths if is_feature_file(path)}
    images = {
        path: read_image(path, max_pixels=config.max_pixels, auto_range=config.auto_range)
        for path in paths
        if path not in stored
    }
    with siftgpu.Sift(**options) as sift:
        a, b = (stored[p] if p in stored else sift.extract(images[p]) for p in paths)
    matches = siftgpu.match(a, b, device=config.device)
    geometry = siftgpu.verify(a, b, matches, model)
    if guided and geometry.matrix is None:
        terminal.warn("no model was found, so the matches are not guided")
        guided = False
    if guided:
        matches = siftgpu.match(a, b, guide=geometry, device=config.device)
        geometry = siftgpu.verify(a, b, matches, model)

    found = "no model fits" if geometry.matrix is None else f"{len(geometry.inliers)} inliers"
    verdict = f"{len(matches)}{' guided' * guided} matches, {found} ({model})"
    if output:
        matchfile.write(output, a, b, matches, geometry)
    if draw:
        from siftgpu.viewer.drawing import draw_matches, save_picture

        title = f"{paths[0].name} and {paths[1].name}: {verdict}"
        pair = [images[path] for path in paths]
        save_picture(draw_matches(pair, [a, b], matches, geometry, title), draw)

    summaries = list(zip(paths, map(Summary.of, (a, b)), strict=True))
    if as_json:
        terminal.say_json(
            {
                "images": [{"image": str(path)} | asdict(each) for path, each in summaries],
                "matches": len(matches),
                "inliers": len(geometry.inliers),
                "model": model,
                "matrix": None if geometry.matrix is None else geometry.matrix.tolist(),
                "guided": guided,
            }
        )
    else:
        for path, summary in summaries:
            terminal.say(f"{path}: {summary}")
        terminal.say(verdict)
