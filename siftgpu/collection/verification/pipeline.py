"""Takes a collection's pairs from descriptors to rows, in up to five steps.

It screens out those that show no overlap; matches and verifies; verifies the matches that the user
stored or that a watermark hid; matches again along the geometry, if asked; and makes the rows. Each
step is a stream that does its part for the pairs that need it, and passes the others on. What a
pair comes to depends on its two images alone, so it is the same in whichever run it is matched.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.cameras import undistorted
from siftgpu.collection.extras import require
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.report import warn
from siftgpu.collection.values import (
    FeatureStore,
    GeometryRow,
    ImagePair,
    ImageView,
    IndexPairs,
    MatchedPair,
)
from siftgpu.collection.verification import rules
from siftgpu.collection.verification.geometry_rows import geometry_row
from siftgpu.collection.verification.rules import UNDEFINED, WATERMARK, ChosenModel, Intrinsics
from siftgpu.config import Normalization
from siftgpu.errors import FileError
from siftgpu.features import Floats, Matches
from siftgpu.geometry.evidence import watermark_shift
from siftgpu.geometry.models import DEFAULT_MAX_ERROR, Criteria, Findings, Fits, Problem
from siftgpu.host.ordered import OrderedQueue, cores
from siftgpu.matching import screening
from siftgpu.matching.guide import guided_max_distance
from siftgpu.matching.rules import STATIONARY, Rules
from siftgpu.matching.sets import DescriptorSet
from siftgpu.twoview.batches import Given, Request, no_matches
from siftgpu.twoview.stream import PairStream
from siftgpu.twoview.verification import correspondences

_VIEWS = 256  # images whose positions are kept at hand
_USUAL_SHARE = 0.3  # of the exact search's work is left, if half of the pairs overlap
_BACKLOG = 256  # pairs that may wait for the CPU
_NO_MATCHES = no_matches()


def _rules(options: PairOptions) -> Rules:
    stationary = STATIONARY if options.ignore_stationary else None
    return Rules(options.ratio, local_affine=options.local_affine, stationary=stationary)


def prepare(stream: PairStream, options: PairOptions, verifies: bool, products: float) -> None:
    """Start building the programs for these options, which takes seconds if they are not cached.

    `products` is a guess at the pairs of descriptors that the exact search would compare.
    """
    models = ["homography", "fundamental"] * (verifies or options.guided)
    models += ["essential", "shared focal"] * verifies
    stream.prepare(_rules(options), models, options.guided, screened=not options.exact)
    stream.expect(products if options.exact else _USUAL_SHARE * products)


class _Salient(NamedTuple):
    """Names the set of an image's salient features. The image's id names that of all."""

    image: int


SetKey = int | _Salient


class _Image(NamedTuple):
    view: ImageView
    intrinsics: Intrinsics
    keypoints: Floats  # x, y, scale and no angle; without the distortion of a trusted camera
    responses: Floats | None  # signed; None if all its features are to be compared

    @property
    def is_screened(self) -> bool:
        return self.responses is not None and len(self.responses) >= screening.LEAST_FEATURES


@dataclass
class _State:
    """Holds what is known of a pair so far."""

    pair: ImagePair
    a: _Image
    b: _Image
    problem: Problem | None  # None if the GPU is not to verify it
    from_user: bool  # the matches are the user's
    matches: Matches = _NO_MATCHES
    skipped: bool = False  # by the screening
    distinctive: NDArray[np.bool_] | None = None  # of the matches, if the filter chose them
    fits: Fits = field(default_factory=dict)
    chosen: ChosenModel | None = None
    inliers: IndexPairs = field(default_factory=lambda: _NO_MATCHES.pairs)
    watermark: NDArray[np.float64] | None = None  # its translation, if the inliers are one

    @property
    def overlaps(self) -> bool:
        return self.chosen is not None and self.watermark is None


class PairPipeline:
    """Runs the steps over some pairs of a store."""

    def __init__(
        self, store: FeatureStore, options: PairOptions, normalization: Normalization
    ) -> None:
        self._store, self._options, self._rules = store, options, _rules(options)
        self._guided = replace(self._rules, max_distance=guided_max_distance(normalization))
        self._criteria = Criteria(
            options.max_error or DEFAULT_MAX_ERROR, min_matches=options.min_inliers
        )
        self._image = lru_cache(_VIEWS)(self._read_image)

    def descriptor_set(self, key: SetKey) -> DescriptorSet:
        """Load an image for the stream: its descriptors, and where its keypoints lie."""
        image = key.image if isinstance(key, _Salient) else key
        view, _, keypoints, responses = self._image(image)
        descriptors, frames = self._store.descriptors(image), view.frames
        if isinstance(key, _Salient) and responses is not None:
            rows = screening.salient(keypoints[:, 2], responses)
            descriptors, keypoints = descriptors.take(rows, axis=0), keypoints.take(rows, axis=0)
            frames, responses = frames.take(rows, axis=0), responses[rows]
        whole = DescriptorSet.with_keypoints(descriptors, keypoints[:, :2], keypoints[:, 2], frames)
        return whole if responses is None else whole.by_sign(responses)

    def run(
        self, stream: PairStream, pairs: Iterable[ImagePair]
    ) -> Generator[MatchedPair, None, None]:
        with ExitStack() as stack:
            states = stack.enter_context(closing(self._screen(stream, map(self._begin, pairs))))
            states = stack.enter_context(closing(self._match(stream, states)))
            states = stack.enter_context(closing(self._verify_given(stream, states)))
            if self._options.guided:
                states = stack.enter_context(closing(self._match_guided(stream, states)))
            yield from self._rows(states)

    def _read_image(self, image: int) -> _Image:
        view = self._store.view(image)
        intrinsics = Intrinsics.of(view.camera)
        keypoints = np.zeros((len(view.xy), 4), np.float32)
        keypoints[:, :2] = undistorted(intrinsics.camera if intrinsics.trusted else None, view.xy)
        keypoints[:, 2] = np.sqrt(view.squared_scales)
        return _Image(view, intrinsics, keypoints, None if self._options.exact else view.responses)

    def _begin(self, pair: ImagePair) -> _State:
        """Give a pair's first state, with the user's matches if there are any."""
        a, b, problem = self._image(pair[0]), self._image(pair[1]), None
        needs_rays = a.intrinsics.needs_rays or b.intrinsics.needs_rays
        if (self._store.verifies or self._options.guided) and not needs_rays:
            problem = rules.problem(
                a.intrinsics, b.intrinsics, a.view.camera_id == b.view.camera_id
            )
        if (rows := self._store.user_matches(pair)) is None:
            return _State(pair, a, b, problem, from_user=False)
        if len(rows) and (
            rows.min() < 0 or (rows.max(axis=0) >= (len(a.keypoints), len(b.keypoints))).any()
        ):
            raise FileError(
                f"the database's matches of images {pair[0]} and {pair[1]} "
                "refer to features that those do not have; delete that row of `matches`"
            )
        if self._options.ignore_stationary:
            motion = a.view.xy[rows[:, 0]] - b.view.xy[rows[:, 1]]
            rows = rows[np.linalg.norm(motion, axis=1) > STATIONARY]
        return _State(pair, a, b, problem, from_user=True, matches=Matches(rows))

    def _judged(
        self,
        state: _State,
        matches: Matches,
        found: Findings,
        distinctive: NDArray[np.bool_] | None,
    ) -> _State:
        """Give a pair's state with these matches, and with what the rules make of their fits."""
        judged = _State(state.pair, state.a, state.b, state.problem, state.from_user, matches)
        judged.fits, judged.distinctive = found.fits, distinctive
        judged.chosen = chosen = rules.judge(found.fits, self._options, distinctive)
        if chosen:
            judged.inliers = matches.pairs.take(chosen.fit.inliers, axis=0)
            a, b = state.a.view, state.b.view
            judged.watermark = watermark_shift((a.xy, b.xy), (a.size, b.size), judged.inliers)
        return judged

    def _screen(
        self, stream: PairStream, states: Iterable[_State]
    ) -> Generator[_State, None, None]:
        """Mark the pairs whose salient features show no overlap."""

        def request(state: _State) -> tuple[_State, Request | None]:
            if state.from_user or not (state.a.is_screened and state.b.is_screened):
                return state, None
            return state, Request(_Salient(state.pair[0]), _Salient(state.pair[1]))

        with closing(stream.screen(map(request, states), self._rules)) as results:
            for state, agreement in results:
                state.skipped = agreement is not None and agreement < screening.LEAST_AGREEMENT
                yield state

    def _match(self, stream: PairStream, states: Iterable[_State]) -> Generator[_State, None, None]:
        def request(state: _State) -> tuple[_State, Request | None]:
            settled = state.from_user or state.skipped
            return state, None if settled else Request(*state.pair, problem=state.problem)

        with closing(stream.match(map(request, states), self._rules, self._criteria)) as results:
            for state, outcome in results:
                yield state if outcome is None else self._judged(state, *outcome)

    def _verify_given(
        self, stream: PairStream, states: Iterable[_State]
    ) -> Generator[_State, None, None]:
        """Verify the user's matches, and those beside a watermark, which may hide an overlap."""

        def given(state: _State) -> tuple[tuple[_State, NDArray[np.intp] | None], Given | None]:
            if state.problem is None or not (state.from_user or state.watermark is not None):
                return (state, None), None
            first, second = state.matches.pairs.T
            p, q = state.a.keypoints[first], state.b.keypoints[second]
            usable = np.isfinite(p[:, 0] + q[:, 0])
            if state.watermark is not None:
                shifts = state.b.view.xy[second] - state.a.view.xy[first]
                usable &= np.linalg.norm(shifts - state.watermark, axis=1) > STATIONARY
            rows = np.flatnonzero(usable)
            listed = correspondences(p[rows], q[rows], state.matches.distance[rows])
            return (state, rows), Given(listed, state.problem)

        with closing(stream.verify(map(given, states), self._criteria)) as results:
            for (state, rows), found in results:
                if rows is None or found is None:
                    yield state
                    continue
                found = found.among(rows, len(state.matches))
                again = self._judged(state, state.matches, found, state.distinctive)
                yield again if state.from_user or again.overlaps else state

    def _match_guided(
        self, stream: PairStream, states: Iterable[_State]
    ) -> Generator[_State, None, None]:
        """Match overlapping pairs again along their geometry, and keep what has more inliers."""

        def request(state: _State) -> tuple[_State, Request | None]:
            if state.from_user or not (state.chosen and state.overlaps):
                return state, None
            guide = rules.guide(state.chosen, state.fits, self._options)
            return state, Request(*state.pair, guide, state.problem)

        with closing(stream.match(map(request, states), self._guided, self._criteria)) as results:
            for state, outcome in results:
                again = state if outcome is None else self._judged(state, *outcome[:2], None)
                yield again if again.overlaps and len(again.inliers) > len(state.inliers) else state

    def _rows(self, states: Iterable[_State]) -> Iterator[MatchedPair]:
        """Make the rows in order. Pairs that the GPU cannot verify are verified on threads."""
        warned = False
        with OrderedQueue[MatchedPair](cores(), "siftgpu-verify") as queue:
            for state in states:
                on_cpu = self._store.verifies and state.problem is None
                if on_cpu and not warned:
                    require("pycolmap", "colmap")
                    warn("pairs with a known fisheye or spherical camera are verified on the CPU")
                    warned = True
                if on_cpu or queue:
                    queue.put(self._row, state)
                else:
                    yield self._row(state)
                yield from queue.results(_BACKLOG)
            yield from queue.results()

    def _row(self, state: _State) -> MatchedPair:
        row = GeometryRow() if self._store.verifies else None
        if row and state.skipped:
            row = GeometryRow(config=UNDEFINED)
        elif row and state.problem is None:
            from siftgpu.collection.verification import wide_angle

            row = wide_angle.estimate(
                state.a.view, state.b.view, state.matches.pairs, self._options
            )
        elif row and (chosen := state.chosen):
            if state.watermark is not None:
                chosen = chosen._replace(config=WATERMARK)
            row = geometry_row(chosen, state.fits, state.inliers, state.a.view)
        return MatchedPair(state.pair, state.matches, row, state.skipped)
