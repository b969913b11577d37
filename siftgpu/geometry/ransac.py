"""RANSAC on the device, for a batch of pairs whose correspondences are there already.

For each kind of model, rounds of hypotheses alternate with the refinement of the best. All rounds
are recorded beforehand, and a pair that needs no more of them returns from each at once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.geometry.evidence import CHANCE_TRIALS, Evidence, objection
from siftgpu.geometry.models import (
    EPIPOLAR,
    SAMPLE_SIZES,
    Criteria,
    Doubles,
    Findings,
    Fit,
    Problem,
)
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, NOTHING, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel, constant, record

PREPARE = Kernel.of("geometry_prepare")
_UPLOAD, _MOST_UPLOAD_GROUPS = Kernel.of("geometry_upload"), 256
_RECORDS = "geometry.glsl"
_EVIDENCE = "inliers", "places", "chance_hits", "minor_variance"
_GROUP = 64  # hypotheses
_WITH_POSE = "essential", "shared focal"
_NUMBERS = {model: number for number, model in enumerate(SAMPLE_SIZES)}


class Round(NamedTuple):
    groups: int  # of hypotheses, at most
    refined: int  # the best hypotheses that are refined
    max_matches: int  # that refinement uses
    iterations: int  # of refinement
    widened: int = 2  # of those, with a wider limit


# The first round tells how many hypotheses the second needs, where its inliers are, and how exact.
# More than 8192 matches would add no accuracy that counts.
_FIRST, _SECOND = Round(16, 4, 512, 7), Round(256, 8, 8192, 20)
# A further round has eight times the second's hypotheses. Most come from neighbouring matches and
# are rough elsewhere, so their refinement starts wider.
_FURTHER = _SECOND._replace(groups=2048, widened=5)
_PLANE, _FOCAL = Round(8, 1, 512, 6), Round(16, 2, 8192, 20)

ORDINARY_SAMPLES = _GROUP * (_FIRST.groups + _SECOND.groups)  # all that a pair in a batch gets
FURTHER_SAMPLES = _GROUP * _FURTHER.groups  # in each further round of a long search


def _rounds(model: str, models: Collection[str], samples: int) -> list[Round]:
    """Return a model's rounds. Beside an epipolar model, only a dominant plane is sought."""
    if model == "shared focal":
        return [_FOCAL]
    if model == "homography" and any(each in models for each in EPIPOLAR):
        if samples <= ORDINARY_SAMPLES:
            return [_PLANE]
        samples = min(samples, ORDINARY_SAMPLES + FURTHER_SAMPLES // 4)
    left, rounds = -(-samples // _GROUP), list[Round]()
    for each in chain((_FIRST, _SECOND), repeat(_FURTHER)):
        if left <= 0 and each is _FURTHER:
            break
        rounds.append(each._replace(groups=max(min(each.groups, left), 1)))
        left -= each.groups
    # The last further round may find a model, which must then be refined with its own steepness.
    return rounds + [_SECOND._replace(groups=1)] * (samples > ORDINARY_SAMPLES)


def kernels(model: str, software: bool) -> tuple[Kernel, Kernel, Kernel]:
    """Return the programs that sample a model, refine it, and count its inliers."""
    number = _NUMBERS[model]
    drawn = 5 if model == "shared focal" else SAMPLE_SIZES[model]  # the focal length is drawn too
    threads = 8 if software else 256  # a CPU runs 8 as one vector, which needs no barriers
    return (
        Kernel.of("geometry_sample", MODEL=number, SAMPLE=drawn),
        Kernel.of("geometry_refine", MODEL=number, SAMPLE=drawn, THREADS=threads),
        Kernel.of("geometry_inliers", MODEL=number, SAMPLE=drawn, CHANCE_TRIALS=CHANCE_TRIALS),
    )


class Estimates(NamedTuple):
    """The arrays that a recorded search shares with the host."""

    problems: DeviceArray
    by_model: dict[str, tuple[DeviceArray, DeviceArray]]  # estimates by pair, and errors by match
    criteria: Criteria

    def upload_problems(self, problems: Sequence[Problem]) -> None:
        """Upload each pair's models and cameras, before the commands run."""
        self.problems.upload(_problem_table(tuple(problems)))

    def download(self, spans: Sequence[tuple[int, int]]) -> list[Findings]:
        """Return each pair's convincing models."""
        found = [Findings({}, {}, {}) for _ in spans]
        for model, (array, errors) in self.by_model.items():
            estimates = array.download()
            rows = estimates["inliers"].nonzero()[0]
            if len(rows) < len(estimates):  # the others hold what an earlier run left
                estimates = estimates[rows]
            factors = estimates["factors"][..., :3].astype(float)  # each is transposed
            matrices = (factors[:, 0] @ factors[:, 1] @ factors[:, 2]).swapaxes(1, 2).copy()
            needed = estimates["samples_needed"].tolist()
            columns = (estimates[name].tolist() for name in _EVIDENCE)
            for at, (index, *measured) in enumerate(zip(rows.tolist(), *columns, strict=True)):
                (first, count), own = spans[index], found[index]
                evidence, own.samples_needed[model] = Evidence(count, *measured), needed[at]
                if reason := objection(model, evidence, self.criteria):
                    own.reasons[model] = reason
                    continue
                squared_errors = errors.buffer.read((count,), np.float32, 4 * first)
                pose = _pose(estimates[at]) if model in _WITH_POSE else ()
                own.fits[model] = Fit(matrices[at], evidence.inliers, squared_errors, *pose)
        return found


@lru_cache(maxsize=8)
def _problem_table(problems: tuple[Problem, ...]) -> NDArray[Any]:
    table = np.zeros(len(problems), record(_RECORDS, "Problem"))
    cameras = np.array([problem.cameras for problem in problems], float)
    table["cameras"]["centre"] = cameras[:, :, 2:].reshape(-1, 4)
    table["cameras"]["scale"] = 1 / cameras[:, :, :2].reshape(-1, 4)
    table["wanted"] = [sum(1 << _NUMBERS[m] for m in problem.models) for problem in problems]
    return table


def _pose(estimate: Any) -> tuple[Doubles, Doubles, float, float]:
    rotation = estimate["rotation"][:, :3].T.astype(float)
    rotation = rotation @ (1.5 * np.eye(3) - 0.5 * rotation.T @ rotation)  # orthonormal in float64
    translation = estimate["translation"].astype(float)
    translation /= np.sqrt(translation @ translation)
    return rotation, translation, float(estimate["focal"]), float(estimate["focal_uncertainty"])


def record_upload(
    commands: Commands, scratch: Scratch, spans: DeviceArray, given: DeviceArray
) -> DeviceArray:
    """Record the copy of correspondences from a host buffer, and return the array that has them."""
    rows = scratch.array("correspondences", given.shape, given.dtype)
    groups = min(-(-len(given) // (256 * len(spans))), _MOST_UPLOAD_GROUPS), len(spans)
    commands.stage("upload")
    commands.dispatch(_UPLOAD, groups, then=BUFFERS, spans=spans, given=given, correspondences=rows)
    commands.flush(optional=True)
    return rows


def record_search(
    commands: Commands,
    scratch: Scratch,
    spans: DeviceArray,
    correspondences: DeviceArray,
    models: Collection[str],
    criteria: Criteria,
) -> Estimates:
    """Record the search for all `models` that any pair seeks. It needs barriers around it."""
    pairs, model_record = len(spans), record(_RECORDS, "Model")
    most_fits = constant(_RECORDS, "MODELS") * constant(_RECORDS, "FITS")
    rounds = {m: _rounds(m, models, criteria.max_samples or ORDINARY_SAMPLES) for m in models}
    most = 1 + max(each.groups for own in rounds.values() for each in own)
    blocks = {
        "spans": spans,
        "correspondences": correspondences,
        "shares": scratch.array("shares", correspondences.shape, np.float32),
        "problems": scratch.array("problems", (pairs,), record(_RECORDS, "Problem"), host=True),
        "searches": scratch.array("searches", (pairs,), record(_RECORDS, "Search")),
        "hypotheses": scratch.array("hypotheses", (pairs, most), model_record),
        "fits": scratch.array("fits", (pairs, most_fits), model_record),
    }
    shared = {"max_error": criteria.max_error, "seed": criteria.seed}

    def dispatch(kernel: Kernel, groups: int, then: int, **arguments: int) -> None:
        commands.dispatch(
            kernel, (groups, pairs), then=then, arguments=shared | arguments, **blocks
        )

    commands.stage("prepare")
    dispatch(PREPARE, 1, BUFFERS, min_matches=criteria.min_matches)
    ordered = sorted(models, key=_NUMBERS.__getitem__)  # each may draw on those before it
    for model in ordered:
        (sample, refine, _), drawn = kernels(model, commands.software), 0
        for number, each in enumerate(rounds[model]):
            commands.stage(f"{model}: sample")
            dispatch(
                sample,
                each.groups,
                BUFFERS,
                round_number=number,
                earlier_groups=drawn * (number > 1),
            )
            commands.stage(f"{model}: refine")
            counts = {"hypothesis_count": 1 + each.groups, "max_matches": each.max_matches}
            counts |= {"iterations": each.iterations, "widened": each.widened}
            dispatch(refine, each.refined, BUFFERS, **counts)
            commands.flush()
            drawn += each.groups

    commands.stage("inliers")
    by_model, estimate = {}, record(_RECORDS, "Estimate")
    for model in ordered:
        blocks["estimates"], blocks["errors"] = by_model[model] = (
            scratch.array(f"{model} estimates", (pairs,), estimate, host=True),
            scratch.array(f"{model} errors", correspondences.shape, np.uint32, host=True),
        )
        dispatch(kernels(model, commands.software)[2], 1, NOTHING)
        commands.expect_serial(blocks["estimates"])
    return Estimates(blocks["problems"], by_model, criteria)
