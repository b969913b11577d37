"""`match_many`, which matches and verifies many pairs in batches."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from operator import length_hint
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from siftgpu.cameras import Camera, distorts
from siftgpu.errors import ArgumentError, SiftWarning
from siftgpu.features import Features, Geometry, Matches
from siftgpu.geometry.models import (
    DEFAULT_FALSE_ALARMS,
    DEFAULT_MAX_ERROR,
    Criteria,
    Model,
    require_model,
)
from siftgpu.host.options import refuse_unknown
from siftgpu.matching.descriptors import Described, check_alike, descriptors_of, on_host, signs_of
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import DescriptorSet
from siftgpu.twoview.batches import Request
from siftgpu.twoview.guides import GivenGuide
from siftgpu.twoview.pair import guide_for, set_with_keypoints, under_guide
from siftgpu.twoview.results import Cameras, checked_cameras, geometry_of, problem_of
from siftgpu.twoview.search import is_unfinished, ordinary
from siftgpu.twoview.stream import PairStream
from siftgpu.twoview.verification import require_finite, verify_checked

FeaturesByKey = Sequence[Described] | Mapping[Any, Described]
_CACHED_IMAGES = 256  # kept after a look-up, since a mapping may read them from disk
_AMBIGUOUS_CAMERAS = (
    "with two images, two cameras may be one for each image or those of each pair's first and "
    "second, and are taken as the {}; give them by key, as in cameras={{0: k0, 1: k1}}"
)


class Options(TypedDict, total=False):
    """The keywords of `match` and `verify`."""

    ratio: float
    cross_check: bool
    max_distance: float | None
    guide: Geometry | ArrayLike | None
    local_affine: bool
    same_sign: bool
    max_error: float
    seed: int
    max_samples: int | None
    max_false_alarms: float
    cameras: Any
    device: int | str | None


@overload
def match_many(
    features: FeaturesByKey, pairs: Iterable[Any], model: None = None, **options: Unpack[Options]
) -> Iterator[Matches]: ...


@overload
def match_many(
    features: FeaturesByKey, pairs: Iterable[Any], model: Model, **options: Unpack[Options]
) -> Iterator[Geometry]: ...


def match_many(
    features: FeaturesByKey,
    pairs: Iterable[Any],
    model: Model | None = None,
    **options: Unpack[Options],
) -> Iterator[Matches | Geometry]:
    """Match each pair of keys of `features` as `match` does and, with a model, `verify` it.

    Results come lazily and in order. Pairs go to the GPU in batches, and each image is uploaded
    once while the images in use fit its cache. `cameras` is a pair as for `verify`, or has the keys
    of `features`. A bad pair raises in its turn. A pair gets 17,408 samples at most, unless
    `max_samples` allows it the longer search of `verify`.
    """
    refuse_unknown(options, Options.__optional_keys__)
    if not hasattr(features, "__getitem__") or isinstance(features, Features | str):
        raise ArgumentError(
            f"features must be a sequence or mapping of images, not {type(features).__name__}"
        )
    if not isinstance(pairs, Iterable):
        raise ArgumentError(f"pairs must be pairs of keys, not {type(pairs).__name__}")
    if model is None:
        for name in options.keys() & {
            "max_error",
            "seed",
            "max_samples",
            "max_false_alarms",
            "cameras",
        }:
            raise ArgumentError(f"{name} is for verification, so it needs a model")
    else:
        require_model(model)
    return _ManyPairs(features, model, options).results(pairs)


class _ManyPairs:
    def __init__(self, features: FeaturesByKey, model: str | None, options: Options) -> None:
        self._by_key, self._model, self._device = features, model, options.get("device")
        self._warned: set[str] = set()
        self._features = lru_cache(_CACHED_IMAGES)(self._look_up)
        self._rules = Rules(
            options.get("ratio", 0.8),
            options.get("cross_check", True),
            options.get("max_distance"),
            bool(options.get("local_affine")),
        )
        self._criteria = Criteria(
            options.get("max_error", DEFAULT_MAX_ERROR),
            options.get("seed", 0),
            max_samples=options.get("max_samples"),
            max_false_alarms=options.get("max_false_alarms", DEFAULT_FALSE_ALARMS),
        )
        guide, self._same_sign = options.get("guide"), bool(options.get("same_sign"))
        self._guide = None if guide is None else GivenGuide.of(guide)
        self._cameras = _camera_lookup(model, options.get("cameras"), features, self._warn)
        self._guides_cameras = self._guide.cameras if self._guide else None

    def _warn(self, message: str) -> None:
        """Give a warning once, however many pairs it holds for."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, SiftWarning, stacklevel=2)

    def _look_up(self, key: Any) -> Described:
        try:
            return on_host(self._by_key[key])
        except (LookupError, TypeError) as error:
            raise ArgumentError(f"features has no image {key!r}") from error

    def _load(self, key_and_camera: tuple[Hashable, Camera | None]) -> DescriptorSet:
        """Return an image's set, with the camera's distortion taken out of its keypoints."""
        key, camera = key_and_camera
        features = self._features(key)
        if self._model and isinstance(features, Features):
            require_finite(f"image {key!r}", features.keypoints)
        if self._model or self._guide or self._rules.local_affine:
            why = "a model" if self._model else "a guide" if self._guide else "local_affine"
            loaded = set_with_keypoints(features, camera, self._rules, why)
        else:
            loaded = DescriptorSet(descriptors_of(features))
        return loaded.by_sign(signs_of(features)) if self._same_sign else loaded

    def _request(self, pair: Any) -> tuple[tuple[Any, Any, Cameras | None], Request]:
        try:
            first, second = pair
            hash((first, second))
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"a pair must be two keys of features, not {pair!r}") from error
        a, b, cameras = self._features(first), self._features(second), self._cameras(first, second)
        if warning := check_alike(a, b):
            self._warn(warning)
        distorting = [
            c if c and distorts(c) else None
            for c in cameras or self._guides_cameras or (None, None)
        ]
        problem = problem_of(self._model, cameras) if self._model else None
        guide = guide_for(self._guide, a, b) if self._guide else None
        return (a, b, cameras), Request(
            (first, distorting[0]), (second, distorting[1]), guide, problem
        )

    def results(self, pairs: Iterable[Any]) -> Iterator[Matches | Geometry]:
        requests = map(self._request, pairs)
        if (first := next(requests, None)) is None:
            return
        rules = under_guide(self._rules, first[0][0]) if self._guide else self._rules
        criteria, budget = ordinary(self._criteria), self._criteria.max_samples or 0
        with (
            closing(PairStream(self._load, self._device)) as stream,
            closing(stream.match(chain([first], requests), rules, criteria)) as outcomes,
        ):
            a, b, _ = first[0]
            if not self._guide:
                products = length_hint(pairs) * length_hint(a) * length_hint(b)
                stream.expect(products / 2 if self._same_sign else products)
            for (a, b, cameras), outcome in outcomes:
                assert outcome
                matches, found, _ = outcome
                if self._model is None:
                    yield matches
                elif is_unfinished(found, self._model, budget):
                    yield verify_checked(
                        (a, b), matches, self._model, self._criteria, cameras, self._device
                    )
                else:
                    yield geometry_of(self._model, found, matches, self._criteria, (a, b), cameras)


def _camera_lookup(
    model: str | None, cameras: Any, features: FeaturesByKey, warn: Callable[[str], None]
) -> Callable[[Any, Any], Cameras | None]:
    """Return a function that gives the cameras of a pair of keys.

    Two cameras for two images are ambiguous. They are one for each image if `features` is a
    sequence, and a pair as for `verify` if it is a mapping; released programs rely on both.
    """
    listed = isinstance(cameras, Sequence | np.ndarray)

    def by_key(first: Any, second: Any) -> Cameras | None:
        try:
            both = cameras[first], cameras[second]
        except (LookupError, TypeError) as error:
            raise ArgumentError(f"cameras lacks that of image {first!r} or {second!r}") from error
        return checked_cameras("essential", both)

    if model == "essential" and (len(cameras) != 2 if listed else isinstance(cameras, Mapping)):
        return by_key
    pair = checked_cameras(model, cameras) if model else None
    if not (pair and isinstance(features, Sequence | Mapping) and len(features) == 2):
        return lambda first, second: pair
    if isinstance(features, Mapping) and set(features) != {0, 1}:
        return lambda first, second: pair
    own_cameras = isinstance(features, Sequence)

    def either(first: Any, second: Any) -> Cameras | None:
        if (own := by_key(first, second)) != pair:
            warn(_AMBIGUOUS_CAMERAS.format("former" if own_cameras else "latter"))
        return own if own_cameras else pair

    return either
