"""Checks what a user passes as descriptors, and whether two sets of them suit each other."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import make_config, revision_of
from siftgpu.cuda import CudaArray
from siftgpu.errors import ArgumentError
from siftgpu.features import DESCRIPTOR_SIZE, Features

Described = Features | NDArray[Any]
KindOptions = tuple[tuple[str, Any], ...]  # the options that decide a descriptor's kind
_WANTED = f"matching takes Features or (N, {DESCRIPTOR_SIZE}) arrays of uint8 or floats"
_KIND_OPTIONS = "preset", "upright", "domain_size_pooling", "affine_shape"  # and the revision


def on_host(features: Described) -> Described:
    """Download features or descriptors that were left on the GPU, and pass on anything else."""
    if isinstance(features, Features):
        return features.to_host()
    return np.asarray(features) if isinstance(features, CudaArray) else features


def descriptors_of(features: Described) -> NDArray[np.uint8]:
    """Return the descriptors as bytes. Floats must be whole numbers up to 255, as OpenCV's are."""
    array = features.descriptors if isinstance(features, Features) else features
    if array is None:
        raise ArgumentError("features without descriptors cannot be matched")
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"{_WANTED}, not {type(array).__name__}")
    is_float = array.dtype.kind == "f"
    if array.shape[1:] != (DESCRIPTOR_SIZE,) or not (is_float or array.dtype.char == "B"):
        raise ArgumentError(f"{_WANTED}, not {array.shape} {array.dtype}")
    if not is_float:
        return array
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.uint8)
    if not np.array_equal(whole, array):
        stray = array[whole != array][0]
        raise ArgumentError(
            f"float descriptors must be whole numbers from 0 to 255, not {stray}; "
            "those of unit length become so by np.clip(np.rint(512 * descriptors), 0, 255)"
        )
    return whole


def signs_of(features: Described) -> NDArray[np.int8]:
    if not isinstance(features, Features) or features.sign is None:
        raise ArgumentError("same_sign needs the blobs' signs: pass Features, not arrays")
    return features.sign


def check_alike(a: Described, b: Described) -> str | None:
    """Refuse descriptors that cannot match each other. Return a warning if they match poorly."""
    if not (isinstance(a, Features) and isinstance(b, Features)):
        return None
    if {a.normalization, b.normalization} == {"root", "l2"}:
        raise ArgumentError(
            f"{a.normalization} descriptors cannot be matched against {b.normalization} "
            "descriptors; extract both with the same normalization"
        )
    with suppress(KeyError, TypeError, ValueError):  # the options are not known, or are not ours
        if a.options != b.options and (
            differing := _differences(_kind_options(a), _kind_options(b))
        ):
            return (
                f"descriptors of two kinds match poorly, and these were made with {differing}; "
                "extract both with the same options"
            )
    return None


def _kind_options(features: Features) -> KindOptions:
    options = features.options
    return ("revision", revision_of(options)), *((name, options[name]) for name in _KIND_OPTIONS)


@lru_cache(maxsize=64)
def _differences(a: KindOptions, b: KindOptions) -> str | None:
    """Name the options that differ, if they give two kinds of descriptor."""
    if make_config(**dict(a)).descriptor_kind() == make_config(**dict(b)).descriptor_kind():
        return None
    return " and with ".join(
        ", ".join(f"{name}={value}" for name, value in own if (name, value) not in other)
        for own, other in ((a, b), (b, a))
    )
