"""Extraction options: their defaults, their presets and their valid values."""

from __future__ import annotations

import json
import math
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import ArgumentError
from siftgpu.host.options import check_options, declared, option, refuse_unknown

Preset = Literal["balanced", "fast", "best", "classic"]
Normalization = Literal["root", "l2"]
Rank = Literal["score", "response", "scale"]

ALGORITHM = 1  # goes up when the same `Config` no longer gives the same features


class Options(TypedDict, total=False):
    """The keywords of `Sift` besides `preset`, for type checkers. `Config` declares each."""

    max_features: int | None
    rank: Rank
    peak_threshold: float
    edge_threshold: float
    first_octave: int
    octaves: int | None
    levels: int
    max_orientations: int
    upright: bool
    subpixel: bool
    descriptors: bool
    normalization: Normalization
    darkness_adaptivity: bool
    domain_size_pooling: bool
    affine_shape: bool
    max_size: int | None
    max_memory: int | None
    max_pixels: int | None
    auto_range: bool
    intensity_range: tuple[float, float] | None
    alpha_mask: bool
    revision: int
    device: int | str | None


@dataclass(frozen=True)
class Tuning:
    """Constants of the algorithm. Not public: only presets and the drop-ins change them."""

    base_sigma: float = 1.6  # blur of each octave's first level, in that octave's pixels
    blur_extent: float = 4.0  # a blur's radius is ceil(blur_extent * sigma - 0.5)
    exact_blur: bool = False  # blurs make up for the variance that their cut-off tails held
    min_octave_side: int = 16  # no octave has a shorter side
    one_per_blob: bool = False  # of several candidates of one blob, only one is kept
    orientation_window: float = 1.5  # of the Gaussian that weighs the votes, in sigmas
    orientation_extent: float = 3.0  # radius of the voting window, in units of that
    orientation_stride: int = 1  # bins between the taps of the votes' second smoothing, 1 to 3
    orientation_peak: float = 0.8  # least height of an extra peak, relative to the highest
    cell_width: float = 3.0  # side of a descriptor cell, in sigmas
    pooling_range: float = 2.0  # pooled windows are up to this many times larger and smaller
    shape_share: float = 1.0  # affine frames take the measured stretch to this power
    shape_noise: float = 0.0  # the logarithm of a stretch so slight that it takes half that power
    score_margin: float = 0.0  # the score falls within this many sigmas of the image's edge
    further_score: float = 0.3  # of a keypoint's further orientations, relative to its first
    pixel_gradients: bool = False  # for given keypoints that are large for the level they name
    raw_descriptors: bool = False  # float32 histograms, not normalised, in place of bytes
    upright_as_stored: bool = False  # `upright` ignores the EXIF orientation
    early_score: bool = False  # rank="score" is that of version 0.1.0

    @property
    def revision(self) -> int:
        """The revision of the presets that these constants are from."""
        return 1 if self.upright_as_stored else 2

    @property
    def has_score_bound(self) -> bool:
        """Whether votes are those that the bound in describe_score.glsl was fitted to."""
        votes = self.orientation_window, self.orientation_extent, self.orientation_stride
        return votes == (1.75, 3.0, 3) and not self.early_score


def device_choice(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _checked_device(value: Any) -> int | str:
    if isinstance(value, str):
        return value
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        raise ArgumentError(f"device must be a whole number of 0 or more, not {value!r}")
    return int(value)


def _checked_range(value: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError, OverflowError):
        black, white = (float(each) if isinstance(each, Real) else math.nan for each in value)
        if -math.inf < black < white < math.inf:
            return black, white
    raise ArgumentError(
        f"intensity_range must be two numbers, black and then a greater white, not {value!r}"
    )


@dataclass(frozen=True)
class Config:
    """A complete, checked set of options. The defaults are those of `classic`.

    Stored results rely on the defaults here and in `Tuning`, so they never change. A new option's
    default must leave the features as they were.
    """

    preset: str = "classic"
    max_features: int | None = option(None, "Keep at most this many features.", low=1)
    rank: Rank = option(
        "response",
        "What max_features keeps: the likeliest to match, the greatest |DoG|, or the largest.",
        choices=("score", "response", "scale"),
    )
    peak_threshold: float = option(
        0.02 / 3, "Least |DoG| of a feature, for an image in 0..1.", low=0
    )
    edge_threshold: float = option(10.0, "Greatest ratio of principal curvatures.", low=1)
    first_octave: int = option(-1, "-1 doubles the image, 0 keeps it, 1 halves it.", low=-2, high=8)
    octaves: int | None = option(None, "Search at most this many octaves.", low=1)
    levels: int = option(3, "DoG levels searched per octave.", low=1, high=10)
    max_orientations: int = option(2, "Features per keypoint, 1 to 4.", low=1, high=4)
    upright: bool = option(False, "Keep every feature upright, as the photo is shown.")
    subpixel: bool = option(True, "Refine position and scale.")
    descriptors: bool = option(True, "Compute descriptors, or only detect.")
    normalization: Normalization = option(
        "root", "RootSIFT or Lowe's descriptors.", choices=("root", "l2")
    )
    darkness_adaptivity: bool = option(False, "Lower the threshold in dark regions.")
    domain_size_pooling: bool = option(False, "Pool each descriptor over several scales.")
    affine_shape: bool = option(False, "Adapt each feature's shape to the viewpoint.")
    auto_range: bool = option(True, "Scale 16-bit and float images by the range they use.")
    intensity_range: tuple[float, float] | None = option(
        None,
        "The pixel values to take as black and white.",
        metavar="BLACK,WHITE",
        check=_checked_range,
        parse=lambda text: tuple(map(float, text.split(","))),
    )
    alpha_mask: bool = option(False, "Keep features off wholly transparent pixels.")
    revision: int = option(
        2, "Of the presets: 1 gives the features of the first release.", low=1, high=2
    )
    max_size: int | None = option(None, "Shrink images to this longest side first.", low=1)
    max_memory: int | None = option(
        None, "GPU memory to stay within, by tiling.", low=1, metavar="BYTES|none"
    )
    max_pixels: int | None = option(500_000_000, "Refuse files with more pixels.", low=1)
    device: int | str | None = option(
        None,
        "Index or part of a name: see siftgpu devices.",
        metavar="INDEX|NAME",
        check=_checked_device,
        parse=device_choice,
    )
    tuning: Tuning = field(default_factory=Tuning)

    def __post_init__(self) -> None:
        check_options(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Version 0.1.0 had no `rank`, and its pickles must give the same features."""
        state.pop("_recorded", None)
        if "rank" not in state:
            tuning = dict(vars(state["tuning"]))
            scored = tuning.pop("ranking") == "matchability"
            state["rank"] = "score" if scored else "response"
            state["tuning"] = replace(_RELEASED_CLASSIC, **tuning, early_score=scored)
        vars(self).update({"revision": state["tuning"].revision} | state)

    @property
    def peaks(self) -> int:
        """The most features that one keypoint gives."""
        return 1 if self.upright else self.max_orientations

    def level_of(self, scale: NDArray[Any]) -> NDArray[Any]:
        """Convert sigmas to fractional levels, counted on from the first level of octave 0."""
        return np.asarray(self.levels * np.log2(scale / self.tuning.base_sigma))

    def recorded(self) -> dict[str, Any]:
        """Return the options that decide the result, as keywords of `Sift` that are fit for JSON.

        Revision 2 goes unnamed, so that its records stay equal to those that users have stored.
        """
        return self._recorded.copy()

    @cached_property
    def _recorded(self) -> dict[str, Any]:
        named = {} if self.revision == Config.revision else {"revision": self.revision}
        return {name: getattr(self, name) for name in _RECORDED} | named

    def fingerprint(self) -> str:
        """Return text that differs between two configurations exactly when their features may."""
        unused = {"preset", "revision", "tuning", *_RESOURCES, *self._without_effect()}
        values = {
            each.name: getattr(part, each.name)
            for part in (self, self.tuning)
            for each in fields(part)
            if each.name not in unused and getattr(part, each.name) != each.default
        }
        return json.dumps({"algorithm": ALGORITHM, **values}, sort_keys=True)

    def descriptor_kind(self) -> tuple[object, ...]:
        """Return what decides the patch that a keypoint's descriptor sees, and how it is turned.

        Descriptors of one kind match each other well, however their keypoints were detected.
        """
        tuning = self.tuning
        return (
            tuning.cell_width,
            self.upright or (tuning.orientation_window, tuning.orientation_stride),
            self.domain_size_pooling and tuning.pooling_range,
            self.affine_shape and (tuning.shape_share, tuning.shape_noise),
        )

    def _without_effect(self) -> list[str]:
        """List the options and constants that others have turned off."""
        scored = self.max_features is not None and self.rank == "score"
        voted, rescored = scored or not self.upright, scored and not self.tuning.early_score
        effective = {
            ("rank",): self.max_features is not None,
            ("auto_range",): self.intensity_range is None,
            ("max_orientations",): not self.upright,
            ("upright_as_stored",): self.upright,
            ("orientation_peak",): self.peaks > 1,
            ("orientation_window", "orientation_extent", "orientation_stride"): voted,
            ("early_score",): scored,
            ("score_margin",): rescored,
            ("further_score",): rescored and self.peaks > 1,
            ("shape_share", "shape_noise"): self.affine_shape,
            ("pooling_range",): self.descriptors and self.domain_size_pooling,
            ("cell_width", "domain_size_pooling", "raw_descriptors"): self.descriptors,
        }
        return [name for names, has_effect in effective.items() if not has_effect for name in names]

    def __hash__(self) -> int:  # quick, since each image looks its plan up
        return hash((self.preset, self.max_features, self.peak_threshold, self.max_memory))


_RESOURCES = "max_memory", "max_pixels", "device"  # options that leave the features as they are
_RECORDED = ["preset", *(n for n in declared(Config) if n not in ("revision", *_RESOURCES))]
# The options that every release has recorded, besides the preset. The first had no others.
FIRST_OPTIONS = (
    *("max_features", "peak_threshold", "edge_threshold", "first_octave", "octaves"),
    *("levels", "max_orientations", "upright", "subpixel", "descriptors", "normalization"),
    *("darkness_adaptivity", "domain_size_pooling", "affine_shape", "max_size", "auto_range"),
)

DEFAULT_PRESET: Preset = "balanced"
_PURPOSES: dict[Preset, str] = {
    "balanced": "The default: the 8192 features that are likeliest to match.",
    "fast": "2048 features, from the image at its own size.",
    "best": "As balanced, with affine shapes and pooled descriptors for wide baselines.",
    "classic": "Textbook SIFT, with no cap. It can be matched against other programs' features.",
}
# docs/quality.md gives the reason for each.
_MATCHABLE = Tuning(
    blur_extent=3.0,
    exact_blur=True,
    one_per_blob=True,
    orientation_window=1.75,
    orientation_stride=3,
    cell_width=3.5,
    pooling_range=1.7,
    shape_share=0.75,
    shape_noise=0.5,
    score_margin=7.0,
    further_score=0.1,
)
# Many candidates, for the ranking to choose from.
_BALANCED = {
    "max_features": 8192,
    "rank": "score",
    "peak_threshold": 0.001,
    "edge_threshold": 20.0,
    "levels": 4,
    "tuning": _MATCHABLE,
}
_SECOND: dict[str, dict[str, Any]] = {
    "classic": {},
    "balanced": _BALANCED,
    "fast": _BALANCED
    | {"max_features": 2048, "first_octave": 0, "octaves": 4, "levels": 3, "max_orientations": 1},
    "best": _BALANCED | {"domain_size_pooling": True, "affine_shape": True},
}
_RELEASED_CLASSIC = Tuning(upright_as_stored=True)
_RELEASED_OTHERS = replace(
    _RELEASED_CLASSIC, early_score=True, cell_width=3.5, blur_extent=3.0, shape_share=0.85
)
_FIRST = {
    name: values | {"tuning": _RELEASED_CLASSIC if name == "classic" else _RELEASED_OTHERS}
    for name, values in _SECOND.items()
}
# Stored options rely on a released revision, so it never changes. To retune a preset, add one.
_REVISIONS = {1: _FIRST, 2: _SECOND}
PRESETS = dict(_SECOND)  # the newest


def explain_options() -> str:
    """List the presets, and each option with its value in the default preset, for `help`."""
    values = make_config()
    options = {f"{name}={getattr(values, name)!r}": o.help for name, o in declared(Config).items()}

    def listed(texts: Mapping[Any, str]) -> str:
        lines = (f"    {name:<28}{text}" for name, text in texts.items())
        return "\n".join(textwrap.fill(line, 92, subsequent_indent=" " * 32) for line in lines)

    return f"Presets:\n{listed(_PURPOSES)}\n\nOptions, as in {DEFAULT_PRESET}:\n{listed(options)}"


def revision_of(options: Mapping[str, Any]) -> int | None:
    """Return the revision that some keywords of `Sift` ask for, or None if they leave it open.

    A whole record of options that names none is from one of the two releases that had no such
    option, and only the second of those had `rank`.
    """
    if "revision" in options:
        return int(declared(Config)["revision"].checked("revision", options["revision"]))
    if all(name in options for name in FIRST_OPTIONS):
        return 2 if "rank" in options else 1
    return None


def make_config(preset: str = DEFAULT_PRESET, **options: Any) -> Config:
    """Return a preset's configuration, with some options overridden."""
    if not isinstance(preset, str) or preset not in PRESETS:
        raise ArgumentError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    refuse_unknown(options, declared(Config))
    if revision := revision_of(options):
        values: dict[str, Any] = _REVISIONS[revision][preset] | options | {"revision": revision}
        return Config(preset=preset, **values)
    return Config(preset=preset, **PRESETS[preset] | options)


def as_released(recorded: dict[str, Any]) -> Config:
    """Return the configuration of version 0.1.0, from the options that it stored with results.

    It recorded every option that it had. Other keys, such as a database's settings, are ignored.
    """
    return make_config(recorded["preset"], **{name: recorded[name] for name in FIRST_OPTIONS})
