"""How a collection's pairs are matched and verified, and what it extracts by default."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from siftgpu.errors import ArgumentError

# For a new output. Any keyword of `Sift` may stand here; a preset that the user names replaces all.
COLLECTION_DEFAULTS: dict[str, Any] = {"preset": "balanced", "max_features": 8192}


def _option(default: Any, meaning: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": meaning, "metavar": metavar})


@dataclass(frozen=True)
class PairOptions:
    """A complete, checked set. The defaults are those of a new output."""

    ratio: float = _option(0.8, "A match is nearer than this times the second nearest.", "X")
    max_error: float = _option(4.0, "Pixels that an inlier may lie from the geometry.", "PX")
    min_inliers: int = _option(15, "A pair with fewer inliers is not verified.", "N")
    local_affine: bool = _option(False, "Keep the matches that their neighbours agree with.")
    guided: bool = _option(False, "Match a verified pair again, along its geometry.")
    ignore_stationary: bool = _option(False, "Drop matches that do not move, as on a turntable.")

    def __post_init__(self) -> None:
        self._number("ratio", Real, float, 1, "a number above 0 and at most 1")
        self._number("max_error", Real, float, math.inf, "a number above 0")
        self._number("min_inliers", Integral, int, math.inf, "a whole number of 1 or more")
        for name in (each.name for each in fields(self) if each.type == "bool"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ArgumentError(f"{name} must be True or False, not {value!r}")
            object.__setattr__(self, name, bool(value))

    def _number(self, name: str, kind: type, plain: type, most: float, wanted: str) -> None:
        value = getattr(self, name)
        fits = isinstance(value, kind) and not isinstance(value, bool)
        if not (fits and 0 < plain(value) <= most and math.isfinite(plain(value))):
            raise ArgumentError(f"{name} must be {wanted}, not {value!r}")
        object.__setattr__(self, name, plain(value))


class PairKeywords(TypedDict, total=False):
    """The fields of `PairOptions`, for type checkers."""

    ratio: float
    max_error: float
    min_inliers: int
    local_affine: bool
    guided: bool
    ignore_stationary: bool


# Outputs of the first release record no pair options. These are the ones that it used.
FIRST_RELEASE = PairOptions(0.8, 4.0, 15, local_affine=False, guided=False, ignore_stationary=False)
