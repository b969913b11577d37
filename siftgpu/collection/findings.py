"""Fills in what a finished run knows of its photos. Each function also gives a warning."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from siftgpu.collection.outputs.database import JobDatabase
from siftgpu.collection.pairs import bridges
from siftgpu.collection.report import Report, warn
from siftgpu.collection.sources import some_of
from siftgpu.matching import screening

if TYPE_CHECKING:
    from siftgpu.collection.outputs.colmap.database import ColmapDatabase

NamesById = Mapping[int, str]  # of the images that the run paired, by id

_HEAD_BYTES = 256  # of an image's keypoints, so that few need to be read whole


def report_missing(
    report: Report, database: JobDatabase, missing: set[str], gone: set[str], pruning: bool
) -> None:
    """Name the photos that are not found. Those that are certainly `gone` can be pruned."""
    report.missing = sorted(missing - gone if pruning else missing)
    if gone and not pruning:
        names = some_of(sorted(gone))
        warn(f"{database.path} holds photos that are gone: {names}; --prune drops them")
    if unsure := sorted(missing - gone):
        warn(
            f"{database.path} holds photos that are not found, but may only be out of reach: "
            f"{some_of(unsure)}; they stay, also with --prune"
        )


def report_copies(report: Report, database: JobDatabase, names: NamesById) -> None:
    """Name the images with the very same keypoints, which also finds a copy with other EXIF."""

    def alike(images: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
        groups = defaultdict(list)
        for image in images:
            groups[key(image)].append(image)
        return [group for group in groups.values() if len(group) > 1]

    def keypoints(image: int, length: int = -1) -> int:
        with database.tables.connection.blobopen("keypoints", "data", image, readonly=True) as blob:
            return hash(blob.read(length))

    rows = database.sql("SELECT image_id FROM keypoints WHERE rows")
    images = [image for (image,) in rows if image in names]
    candidates = alike(images, lambda image: keypoints(image, _HEAD_BYTES))
    groups = (group for each in candidates for group in alike(each, keypoints))
    report.copies = sorted(sorted(names[image] for image in group) for group in groups)
    if report.copies:
        told = some_of([" = ".join(group) for group in report.copies], 5)
        warn(f"these are copies of one photo, and add no view; keep one of each: {told}")


def report_pieces(
    report: Report, database: JobDatabase, names: NamesById, methods: Sequence[str]
) -> None:
    """Name the photos and groups that nothing joins, and say whether all was tried."""
    pieces = bridges.pieces(names, database.overlaps())
    report.unmatched = sorted(names[each[0]] for each in pieces if len(each) == 1)
    report.pieces = [len(each) for each in pieces if len(each) > 1]
    if len(pieces) == 1 and not report.unmatched:
        return
    queries = database.origins.queries()  # which are never compared with each other
    piece_of = {
        image: n for n, piece in enumerate(pieces) for image in piece if image not in queries
    }
    within = sum(math.comb(size, 2) for size in Counter(piece_of.values()).values())
    between = math.comb(len(piece_of), 2) - within
    ends = ((piece_of.get(a), piece_of.get(b)) for a, b in database.pairs)
    report.uncompared = between - sum(a is not None and b is not None and a != b for a, b in ends)
    further = "exhaustive" if "retrieval" in methods else ",".join([*methods, "retrieval"])
    untried = (
        f"; {report.uncompared} of the {between} pairs that could join them were never compared, "
        f"so try --pairs {further}"
    ) * bool(report.uncompared)
    if report.skipped:
        untried += f"; {report.skipped} pairs were skipped, so try --exact"
    elif not report.exact and report.matched < report.pairs and _has_screened_pairs(database):
        untried += "; an earlier run may have skipped pairs, so try --exact"
    if report.unmatched:
        warn(
            f"these photos matched no other: {some_of(report.unmatched)}"
            + untried * (len(report.pieces) < 2)
        )
    if len(report.pieces) > 1:
        told = [f"{len(p)} with {names[p[0]]}" for p in pieces if len(p) > 1]
        apart = "that no pair joins" if report.uncompared else "that do not match each other"
        warn(
            f"the photos form {len(told)} groups {apart}, and will give as many models: "
            f"{some_of(told, 5)}{untried}"
        )


def _has_screened_pairs(database: JobDatabase) -> bool:
    query = "SELECT count(*) > 1 FROM keypoints JOIN siftgpu_responses USING (image_id) "
    return bool(database.tables.value(query + "WHERE rows >= ?", screening.LEAST_FEATURES))


def report_spheres(
    report: Report, database: JobDatabase, names: NamesById, right: set[int], advice: str
) -> None:
    """Name the photos that are spherical by their XMP, but for those with the `right` camera."""
    report.spherical = sorted(names[i] for i in names.keys() & database.origins.spherical() - right)
    if report.spherical:
        warn(f"these are spherical panoramas, by their XMP: {some_of(report.spherical)}; {advice}")


def report_cameras(report: Report, database: ColmapDatabase, names: NamesById) -> None:
    """Say where the mapper will get nothing, or wrong poses, from the cameras."""
    from siftgpu.collection.verification.parallax import only_turned

    advice = (
        "their poses will be wrong, unless whole spheres get --camera-model EQUIRECTANGULAR "
        "(with --image-list, if there are other photos)"
    )
    report_spheres(report, database, names, database.spheres(), advice)
    report.no_parallax = only_turned(database, names)
    if report.no_parallax:
        warn(
            "the camera seems to have stayed in one place and at most turned, so there is no "
            "parallax and the mapper will find few points or none; take photos from several places"
        )
