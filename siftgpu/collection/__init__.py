"""Whole collections: extract every image, choose pairs, match them, and write for another program.

Only these two functions load with siftgpu. The rest loads when one is called.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from siftgpu.collection.pair_options import PairKeywords
from siftgpu.config import Options

if TYPE_CHECKING:
    from siftgpu.collection.report import Report


class Keywords(Options, PairKeywords, total=False):
    """The options of `Sift` and of `PairOptions`. An existing output supplies those not given."""

    preset: str


def to_colmap(
    images: str | os.PathLike[str],
    database: str | os.PathLike[str],
    *,
    pairs: str | os.PathLike[str] = "exhaustive",
    single_camera: bool = False,
    masks: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    **options: Unpack[Keywords],
) -> Report:
    """Extract, match and verify a folder of images into a database for COLMAP's mapper.

    `pairs` is "exhaustive", "sequential", "retrieval" or a file, `masks` a folder, and `ray` a
    cluster's address or "local". A bad image is skipped, with a warning, and listed in the
    report's `failed`. Called again, it does only what is left.
    """
    from siftgpu.collection.job import Job

    job = Job(images, options, pairs, masks, ray)
    return job.to_colmap(database, single_camera)


def to_hloc(
    images: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    pairs: str | os.PathLike[str] = "exhaustive",
    masks: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    **options: Unpack[Keywords],
) -> Report:
    """Write hloc's features.h5, matches.h5 and pairs.txt in `folder`. Otherwise as `to_colmap`."""
    from siftgpu.collection.job import Job

    return Job(images, options, pairs, masks, ray).to_hloc(folder)
