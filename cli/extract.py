"""`siftgpu extract`."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import click

from siftgpu.collection.batch import Done, fill
from siftgpu.collection.executors.start import start
from siftgpu.collection.outputs.folder import Store
from siftgpu.collection.sources import Failure, collect
from siftgpu.config import make_config
from siftgpu.formats import SUFFIXES

from . import terminal
from .jobs import ray_option
from .options import PATH, json_option, masks_option, sift_options


@click.command("extract")
@click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="IMAGE_OR_FOLDER...")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where the feature files go.",
)
@click.option(
    "--format",
    type=click.Choice(list(SUFFIXES)),
    default="npz",
    help="The files' format (default: npz).",
)
@masks_option
@click.option("--draw", is_flag=True, help="Also write a picture of each image's keypoints.")
@ray_option
@json_option
@sift_options
def command(
    inputs: tuple[Path, ...],
    output: Path,
    format: str,
    masks: Path | None,
    draw: bool,
    ray: str | None,
    as_json: bool,
    options: dict[str, Any],
) -> int:
    """Write a feature file for each image.

    a/b.jpg below a given folder becomes FOLDER/a/b.jpg.npz. A bad image is named and skipped.
    Run again, it does only the images that are new or whose file, mask or options changed.
    """
    sources, unusable = collect(inputs, masks)
    store = Store(output, make_config(**options), format, draw)
    done: list[Done] = []
    failed: list[Failure] = []
    with (
        closing(start(store.config, ray)) as workers,
        closing(fill(store, sources, workers.extract)) as outcomes,
        terminal.progress(len(unusable) + len(sources), "images") as advance,
    ):
        for outcome in chain(unusable, outcomes):
            advance()
            if isinstance(outcome, Failure):
                failed.append(outcome)
                terminal.error(str(outcome))
                continue
            done.append(outcome)
            if not as_json:
                state = "already in" if outcome.reused else "->"
                terminal.say(f"{outcome.source.path}: {outcome.summary} {state} {outcome.output}")
    if as_json:
        rank = {source: index for index, source in enumerate(sources)}
        images = [_record(each) for each in sorted(done, key=lambda each: rank[each.source])]
        terminal.say_json({"images": images, "failed": [each.record() for each in failed]})
    elif len(done) + len(failed) > 1:
        reused = sum(each.reused for each in done)
        terminal.say(f"{len(done) - reused} extracted, {reused} up to date, {len(failed)} failed")
    return 1 if failed else 0


def _record(done: Done) -> dict[str, Any]:
    names = {"image": str(done.source.path), "output": str(done.output)}
    return names | asdict(done.summary) | {"reused": done.reused}
