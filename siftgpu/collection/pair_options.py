"""Declares how a collection's pairs are matched and verified, and what it extracts by default."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypedDict

from siftgpu.errors import ArgumentError
from siftgpu.host.options import check_options, option

# For a new output. Any keyword of `Sift` may stand here; a preset that the user names replaces all.
COLLECTION_DEFAULTS: dict[str, Any] = {
    "preset": "best",
    "max_features": 12_000,
    "max_orientations": 1,
}


@dataclass(frozen=True)
class PairOptions:
    """Holds the options of matching and verification. The defaults are those of a new output."""

    ratio: float = option(0.8, "A match is nearer than this times the next best.", low=0, high=1)
    max_error: float | None = option(
        None,
        "Pixels that an inlier may be off; none is 1 to 4, as the pair's errors suggest.",
        low=0,
        metavar="PX|none",
    )
    min_inliers: int = option(15, "A pair with fewer inliers is not verified.", low=1)
    local_affine: bool = option(True, "Keep the matches that their neighbours agree with.")
    guided: bool = option(False, "Match a verified pair again, along its geometry.")
    ignore_stationary: bool = option(False, "Drop matches that do not move, as on a turntable.")
    exact: bool = option(False, "Compare all features of every pair, whatever their sign.")

    def __post_init__(self) -> None:
        check_options(self)
        for name in ("ratio", "max_error"):
            if getattr(self, name) == 0:
                raise ArgumentError(f"{name} must be above 0")


class PairKeywords(TypedDict, total=False):
    """Lists the fields of `PairOptions` for type checkers."""

    ratio: float
    max_error: float | None
    min_inliers: int
    local_affine: bool
    guided: bool
    ignore_stationary: bool
    exact: bool
