"""A collection's pairs, from descriptors to rows.

Each step is a stream that does its part for the pairs that need it, and passes the others on.
Most pairs are matched and verified in the first.
"""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.cameras import undistorted
from siftgpu.collection import twoview
from siftgpu.collection.extras import require
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.twoview import Finding, Lens
from siftgpu.collection.values import Library, Matched, Pair, Rows, TwoView, View
from siftgpu.config import Normalization
from siftgpu.errors import FileError, SiftWarning
from siftgpu.features import Floats, Matches
from siftgpu.geometry.evidence import is_repetition, tightened
from siftgpu.geometry.models import DEFAULT_MAX_ERROR, EPIPOLAR, Criteria, Fits, Problem
from siftgpu.host.ordered import OrderedQueue, cores
from siftgpu.matching.guide import Guide, guided_max_distance
from siftgpu.matching.rules import Rules
from siftgpu.matching.sides import Side
from siftgpu.twoview.batches import Given, Request, no_matches
from siftgpu.twoview.stream import PairStream
from siftgpu.twoview.verification import correspondences

_VIEWS = 256  # images whose positions are kept at hand
_STATIONARY = 4.0  # pixels, as in COLMAP
_BACKLOG = 256  # pairs that may wait for the CPU


def _rules(options: PairOptions) -> Rules:
    stationary = _STATIONARY if options.ignore_stationary else None
    return Rules(options.ratio, local_affine=options.local_affine, stationary=stationary)


def prepare(stream: PairStream, options: PairOptions, verifies: bool) -> None:
    """Have the programs built meanwhile, which takes seconds until the driver has cached them."""
    models = ["homography", "fundamental"] * (verifies or options.guided)
    models += ["essential", "shared focal"] * verifies
    stream.prepare(_rules(options), models, options.guided)


class _Image(NamedTuple):
    view: View
    lens: Lens
    keypoints: Floats  # x, y, scale and no angle; without the distortion of a trusted camera


@dataclass
class _State:
    """What is known of a pair so far."""

    pair: Pair
    a: _Image
    b: _Image
    problem: Problem | None  # None if the GPU is not to verify it
    own: bool  # the matches are the user's
    matches: Matches = field(default_factory=no_matches)
    distinctive: NDArray[np.bool_] | None = None  # of the matches, if the filter chose them
    fits: Fits = field(default_factory=dict)
    finding: Finding | None = None
    inliers: Rows = field(default_factory=lambda: no_matches().pairs)
    watermark: NDArray[np.float64] | None = None  # its shift

    @property
    def overlaps(self) -> bool:
        return self.finding is not None and self.watermark is None


class Pairing:
    """One run over some pairs. `side` is what the stream loads images with."""

    def __init__(
        self, library: Library, options: PairOptions, normalization: Normalization
    ) -> None:
        self._library, self._options, self._rules = library, options, _rules(options)
        self._guided = replace(self._rules, max_distance=guided_max_distance(normalization))
        self._criteria = Criteria(
            options.max_error or DEFAULT_MAX_ERROR, min_matches=options.min_inliers
        )
        self._image, self._lens = lru_cache(_VIEWS)(self._read_image), lru_cache(_VIEWS)(Lens.of)

    def side(self, image: int) -> Side:
        view, _, keypoints = self._image(image)
        descriptors = self._library.descriptors(image)
        return Side.placed(descriptors, keypoints[:, :2], keypoints[:, 2], view.frames)

    def run(self, stream: PairStream, pairs: Iterable[Pair]) -> Generator[Matched, None, None]:
        with ExitStack() as stack:
            states = stack.enter_context(closing(self._match(stream, pairs)))
            states = stack.enter_context(closing(self._verify_given(stream, states)))
            if self._options.guided:
                states = stack.enter_context(closing(self._match_guided(stream, states)))
            yield from self._rows(states)

    def _read_image(self, image: int) -> _Image:
        view = self._library.view(image)
        lens = self._lens(view.camera)
        keypoints = np.zeros((len(view.xy), 4), np.float32)
        keypoints[:, :2] = undistorted(lens.camera if lens.trusted else None, view.xy)
        keypoints[:, 2] = np.sqrt(view.squared_scales)
        return _Image(view, lens, keypoints)

    def _begin(self, pair: Pair) -> tuple[_State, Request | None]:
        a, b, problem = self._image(pair[0]), self._image(pair[1]), None
        if (self._library.verifies or self._options.guided) and not _needs_rays(a, b):
            problem = twoview.problem(a.lens, b.lens, a.view.camera_id == b.view.camera_id)
        if (own := self._library.own_matches(pair)) is None:
            return _State(pair, a, b, problem, own=False), Request(*pair, problem=problem)
        if len(own) and (
            own.min() < 0 or (own.max(axis=0) >= (len(a.keypoints), len(b.keypoints))).any()
        ):
            raise FileError(
                f"the database's matches of images {pair[0]} and {pair[1]} "
                "refer to features that those do not have; delete that row of `matches`"
            )
        if self._options.ignore_stationary:
            motion = a.view.xy[own[:, 0]] - b.view.xy[own[:, 1]]
            own = own[np.linalg.norm(motion, axis=1) > _STATIONARY]
        return _State(pair, a, b, problem, True, Matches(own, np.zeros(len(own), np.float32))), None

    def _judged(
        self, state: _State, matches: Matches, fits: Fits, distinctive: NDArray[np.bool_] | None
    ) -> _State:
        least = self._options.min_inliers
        finding = twoview.choose(fits, least) if fits else None
        if finding and self._options.max_error is None:
            fit = tightened(finding.fit)
            finding = finding._replace(fit=fit) if fit.count >= least else finding
        if (
            finding
            and distinctive is not None
            and is_repetition(distinctive[finding.fit.inliers], least)
        ):
            finding = None
        judged = _State(
            state.pair,
            state.a,
            state.b,
            state.problem,
            state.own,
            matches,
            distinctive,
            fits,
            finding,
        )
        if finding:
            judged.inliers = matches.pairs.take(finding.fit.inliers, axis=0)
            judged.watermark = twoview.shift_if_watermark(
                state.a.view, state.b.view, judged.inliers
            )
        return judged

    def _match(self, stream: PairStream, pairs: Iterable[Pair]) -> Generator[_State, None, None]:
        with closing(stream.match(map(self._begin, pairs), self._rules, self._criteria)) as results:
            for state, outcome in results:
                yield state if outcome is None else self._judged(state, *outcome)

    def _verify_given(
        self, stream: PairStream, states: Iterable[_State]
    ) -> Generator[_State, None, None]:
        """The user's own matches; and those beside a watermark, which may hide a true overlap."""

        def given(state: _State) -> tuple[tuple[_State, NDArray[np.intp] | None], Given | None]:
            if state.problem is None or not (state.own or state.watermark is not None):
                return (state, None), None
            first, second = state.matches.pairs.T
            p, q = state.a.keypoints[first], state.b.keypoints[second]
            usable = np.isfinite(p[:, 0] + q[:, 0])
            if state.watermark is not None:
                shifts = state.b.view.xy[second] - state.a.view.xy[first]
                usable &= np.linalg.norm(shifts - state.watermark, axis=1) > _STATIONARY
            rows = np.flatnonzero(usable)
            listed = correspondences(p[rows], q[rows], state.matches.distance[rows])
            return (state, rows), Given(listed, state.problem)

        with closing(stream.verify(map(given, states), self._criteria)) as results:
            for (state, rows), fits in results:
                if rows is None or fits is None:
                    yield state
                    continue
                fits = {name: fit.among(rows, len(state.matches)) for name, fit in fits.items()}
                again = self._judged(state, state.matches, fits, state.distinctive)
                yield again if state.own or again.overlaps else state

    def _match_guided(
        self, stream: PairStream, states: Iterable[_State]
    ) -> Generator[_State, None, None]:
        def request(state: _State) -> tuple[_State, Request | None]:
            if state.own or not (state.finding and state.overlaps):
                return state, None
            model = state.finding.model if state.finding.has_parallax else "homography"
            limit = self._options.max_error or max(state.finding.fit.squares.max(), 1) ** 0.5
            guide = Guide.of(model in EPIPOLAR, state.fits[model].matrix, float(limit))
            return state, Request(*state.pair, guide, state.problem)

        with closing(stream.match(map(request, states), self._guided, self._criteria)) as results:
            for state, outcome in results:
                again = state if outcome is None else self._judged(state, *outcome[:2], None)
                yield again if again.overlaps and len(again.inliers) > len(state.inliers) else state

    def _rows(self, states: Iterable[_State]) -> Iterator[Matched]:
        warned = False
        with OrderedQueue[Matched](cores(), "siftgpu-verify") as queue:
            for state in states:
                on_cpu = self._library.verifies and state.problem is None
                if on_cpu and not warned:
                    require("pycolmap", "colmap")
                    message = (
                        "pairs with a known fisheye or spherical camera are verified on the CPU"
                    )
                    warnings.warn(message, SiftWarning, stacklevel=2)
                    warned = True
                if on_cpu or queue:
                    queue.put(self._row, state)
                else:
                    yield self._row(state)
                yield from queue.results(_BACKLOG)
            yield from queue.results()

    def _row(self, state: _State) -> Matched:
        row = TwoView() if self._library.verifies else None
        if row and state.problem is None:
            from siftgpu.collection import wide_angle

            row = wide_angle.estimate(
                state.a.view, state.b.view, state.matches.pairs, self._options
            )
        elif row and (finding := state.finding):
            if state.watermark is not None:
                finding = finding._replace(config=twoview.WATERMARK)
            row = twoview.row(finding, state.fits, state.inliers, state.a.view)
        return Matched(state.pair, state.matches, row)


def _needs_rays(a: _Image, b: _Image) -> bool:
    return a.lens.needs_rays or b.lens.needs_rays
