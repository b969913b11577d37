"""Defines what a job tells its caller: a `Watcher` while it runs, and a `Report` at its end."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from siftgpu.collection.sources import Failure
from siftgpu.collection.values import MatchedPair
from siftgpu.errors import SiftWarning
from siftgpu.formats.summary import Summary


@dataclass
class Report:
    """Says what a job did. `dataclasses.asdict` makes it fit for JSON."""

    images: int = 0  # with features in the output, that pairs were chosen among
    extracted: int = 0  # in this run
    features: int = 0  # that this run extracted
    capped: int = 0  # extracted images that had more than `max_features`
    fell_back: int = 0  # extracted images whose positions are whole pixels
    pairs: int = 0  # chosen
    bridges: int = 0  # of those, the ones that were added to join pieces
    matched: int = 0  # in this run
    verified: int | None = None  # matched pairs that overlap; None if no geometry is sought
    failed: list[dict[str, str]] = field(default_factory=list)  # "image" and "error"
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, on the wall clock
    passed_over: dict[str, int] = field(default_factory=dict)  # files that are not read, by suffix
    missing: list[str] = field(default_factory=list)  # in the output, but the photo is not found
    pruned: list[str] = field(default_factory=list)  # dropped from the output by this run
    unmatched: list[str] = field(default_factory=list)  # images that overlap no other
    pieces: list[int] = field(default_factory=list)  # sizes of the groups that the rest form
    located: int = 0  # images with a position
    cameras: list[dict[str, Any]] = field(default_factory=list)  # those in a COLMAP database
    folders: list[str] = field(default_factory=list)  # that the images' names start from
    cuda: dict[str, int] = field(default_factory=dict)  # "pairs" and "photos" done with CUDA
    copies: list[list[str]] = field(default_factory=list)  # names of images with the same pixels
    no_parallax: bool = False  # the camera only turned, so the mapper can find no depth
    uncompared: int = 0  # pairs between the pieces and unmatched images that were never matched
    spherical: list[str] = field(default_factory=list)  # by their XMP, but not by their camera
    still: int = 0  # frames of videos that were left out, since nothing had moved
    exact: bool = True  # all features of every pair are compared, and not only those of equal sign
    skipped: int = 0  # matched pairs that ended with their salient features, which show no overlap

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle a report, with defaults for the fields that an earlier version lacked."""
        vars(self).update(vars(Report()) | state)

    def add_image(self, summary: Summary) -> None:
        self.extracted += 1
        self.features += summary.features
        self.capped += (summary.count_before_cap or 0) > summary.features
        self.fell_back += summary.fell_back

    def add_pair(self, matched: MatchedPair) -> None:
        self.matched += 1
        self.skipped += matched.skipped
        if matched.geometry and matched.geometry.verified:
            self.verified = (self.verified or 0) + 1

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the time that the block takes to that of a stage."""
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start


def warn(message: str) -> None:
    warnings.warn(message, SiftWarning, stacklevel=3)


# Takes a total and its unit. Its block gets a function to call whenever one more is done.
Progress = Callable[[int, str], AbstractContextManager[Callable[[], object]]]


@dataclass(frozen=True)
class Watcher:
    """Holds the callbacks by which a running job tells of skipped inputs and of its progress."""

    failed: Callable[[Failure], None] = lambda failure: warn(f"skipped {failure}")
    progress: Progress = lambda total, unit: nullcontext(lambda: None)
