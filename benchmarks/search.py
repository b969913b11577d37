"""What a collection's default search loses against the exact one, from pairs to models.

python benchmarks/search.py IMAGES... [--against PYTHON]

Each scene is reconstructed twice. The second run has --exact or, with --against, is the default of
the siftgpu that another interpreter's command imports. Strong pairs are those that the second run
verifies with 50 inliers or more, and they are kept if the first verifies them too.
"""

from __future__ import annotations

import json
import shlex
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click
import pycolmap
from measuring import heading, row
from models import scene_of
from reconstruct import scores

from siftgpu.collection.tables import HAS_OVERLAP, PAIR_BASE

STRONG = 50  # inliers
COLUMNS = "Skipped", "Verified", "Strong pairs kept", "Inliers", "Placed", "Points", "Error, px"


class Run(NamedTuple):
    report: dict[str, Any]
    inliers: dict[frozenset[str], int]  # of each verified pair
    model: pycolmap.Reconstruction


def reconstruct(python: Sequence[str], images: Path, *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as out:
        words = ["-m", "siftgpu", "reconstruct", str(images), out, "--json", *flags]
        done = subprocess.run([*python, *words], capture_output=True, text=True, check=False)
        if done.returncode:
            raise click.ClickException(done.stderr)
        with closing(sqlite3.connect(Path(out, "database.db"))) as database:
            names = dict(database.execute("SELECT image_id, name FROM images"))
            query = f"SELECT pair_id, rows FROM two_view_geometries WHERE rows AND {HAS_OVERLAP}"
            inliers = {
                frozenset(names[image] for image in divmod(pair, PAIR_BASE)): count
                for pair, count in database.execute(query)
            }
        model = pycolmap.Reconstruction(Path(out, "sparse", "0"))
        return Run(json.loads(done.stdout), inliers, model)


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--against", metavar="PYTHON")
def main(folders: tuple[Path, ...], against: str | None) -> None:
    heading("The search", "Scene", "Search", "Match, s", "Pairs", *COLUMNS, "AUC")
    for images in folders:
        ours = reconstruct([sys.executable], images)
        if against:
            other = reconstruct(shlex.split(against), images)
        else:
            other = reconstruct([sys.executable], images, "--exact")
        strong = {pair for pair, count in other.inliers.items() if count >= STRONG}
        for name, (report, inliers, model) in ("default", ours), (against or "exact", other):
            pairs = report["pairs"], report.get("skipped", 0), len(inliers)
            kept = f"{len(strong & inliers.keys())} of {len(strong)}"
            seconds, total = f"{report['seconds']['match']:.2f}", f"{sum(inliers.values()):,}"
            row(scene_of(images), name, seconds, *pairs, kept, total, *scores(model, images))


if __name__ == "__main__":
    main()
