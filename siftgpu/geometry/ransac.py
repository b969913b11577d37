"""RANSAC on the device, for a batch of pairs whose correspondences are there already.

For each kind of model, rounds of hypotheses alternate with the refinement of the best. All rounds
are recorded beforehand, and the groups of a pair that is settled leave at once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from siftgpu.geometry.evidence import CHANCE_TRIALS, Evidence, is_convincing
from siftgpu.geometry.models import EPIPOLAR, SAMPLE_SIZES, Criteria, Doubles, Fit, Fits, Problem
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import BUFFERS, NOTHING, Commands
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import HostBuffer
from siftgpu.shaderbag import Constant, ShaderBag, constant, record

_RECORDS = "geometry.glsl"
_EVIDENCE = "inliers", "places", "chance_hits", "breadth"
_POSED = "essential", "shared focal"
_NUMBERS = {model: number for number, model in enumerate(SAMPLE_SIZES)}


class Round(NamedTuple):
    groups: int  # of 64 hypotheses, at most
    refined: int
    fitted: int  # matches that refinement sees, at most
    iterations: int


# The first round tells how many hypotheses the second needs, and where its inliers are. More than
# 8192 matches would add no accuracy that counts.
_ROUNDS = Round(16, 4, 512, 7), Round(256, 8, 8192, 20)
_PLANE_ROUNDS = (Round(8, 1, 512, 6),)
_FOCAL_ROUNDS = (Round(16, 2, 8192, 20),)


def _rounds(model: str, models: Collection[str]) -> tuple[Round, ...]:
    """Beside an epipolar model, a homography counts only if most matches fit, so it is easy."""
    if model == "homography" and any(each in models for each in EPIPOLAR):
        return _PLANE_ROUNDS
    return _FOCAL_ROUNDS if model == "shared focal" else _ROUNDS


def programs(model: str, software: bool) -> dict[str, dict[str, Constant]]:
    """The constants of each program that a model needs."""
    own: dict[str, Constant] = {"MODEL": _NUMBERS[model]}
    drawn = 5 if model == "shared focal" else SAMPLE_SIZES[model]  # the focal length is drawn too
    return {
        "geometry_sample": own | {"SAMPLE": drawn},
        "geometry_refine": own | {"THREADS": 8 if software else 256},  # a vector needs no barriers
        "geometry_judge": own | {"CHANCE_TRIALS": CHANCE_TRIALS},
    }


class Verdicts(NamedTuple):
    """The arrays that a recorded search shares with the host."""

    problems: DeviceArray
    by_model: dict[str, tuple[DeviceArray, DeviceArray]]  # verdicts by pair, and errors by match
    max_error: float

    def pose(self, problems: Sequence[Problem], serial: int) -> None:
        """Say what each pair seeks, before the commands run."""
        table = np.zeros(len(problems), self.problems.dtype)
        cameras = np.array([problem.cameras for problem in problems], float)
        table["cameras"]["centre"] = cameras[:, :, 2:].reshape(-1, 4)
        table["cameras"]["scale"] = 1 / cameras[:, :, :2].reshape(-1, 4)
        table["wanted"] = [sum(1 << _NUMBERS[m] for m in problem.models) for problem in problems]
        table["serial"] = serial
        self.problems.upload(table)

    def download(self, spans: Sequence[tuple[int, int]], serial: int) -> list[Fits] | None:
        """Each pair's convincing models; None if these are not the results of that run."""
        fits: list[Fits] = [{} for _ in spans]
        for model, (array, errors) in self.by_model.items():
            verdicts = array.download()
            if (verdicts["serial"] != serial).any():
                return None
            inliers, places, hits, breadths = (verdicts[name].tolist() for name in _EVIDENCE)
            matrices = verdicts["matrix"][..., :3].swapaxes(1, 2)
            for index in verdicts["inliers"].nonzero()[0].tolist():
                first, count = spans[index]
                evidence = Evidence(count, places[index], hits[index], breadths[index])
                if is_convincing(model, evidence, self.max_error):
                    matrix = matrices[index].astype(float, order="C")
                    squares = errors.buffer.read((count,), np.float32, 4 * first)
                    pose = _pose(verdicts[index]) if model in _POSED else ()
                    fits[index][model] = Fit(matrix, inliers[index], squares, *pose)
        return fits


def _pose(verdict: Any) -> tuple[Doubles, Doubles, float, float]:
    rotation = verdict["rotation"][:, :3].T.astype(float)
    rotation = rotation @ (1.5 * np.eye(3) - 0.5 * rotation.T @ rotation)  # orthonormal in float64
    translation = verdict["translation"].astype(float)
    translation /= np.sqrt(translation @ translation)
    return rotation, translation, float(verdict["focal"]), float(verdict["focal_spread"])


def record_search(
    commands: Commands,
    shaders: ShaderBag,
    scratch: Scratch,
    spans: DeviceArray,
    correspondences: DeviceArray,
    models: Collection[str],
    criteria: Criteria,
) -> Verdicts:
    """`models` are all that any pair seeks. Barriers must come before and after."""
    pairs, model_record = len(spans), record(_RECORDS, "Model")
    slots = constant(_RECORDS, "MODELS") * constant(_RECORDS, "FITS")
    most = max(each.groups for model in models for each in _rounds(model, models))
    blocks = {
        "spans": spans,
        "correspondences": correspondences,
        "problems": scratch.array("problems", (pairs,), record(_RECORDS, "Problem"), HostBuffer),
        "searches": scratch.array("searches", (pairs,), record(_RECORDS, "Search")),
        "hypotheses": scratch.array("hypotheses", (pairs, most), model_record),
        "fits": scratch.array("fits", (pairs, slots), model_record),
    }
    shared = {"max_error": criteria.max_error, "seed": criteria.seed}

    def dispatch(
        name: str, constants: dict[str, Constant], groups: int, then: int, **arguments: int
    ) -> None:
        program = shaders.program(name, **constants)
        commands.dispatch(
            program, (groups, pairs), then=then, arguments=shared | arguments, **blocks
        )

    commands.stage("prepare")
    dispatch("geometry_prepare", {}, 1, BUFFERS, min_matches=criteria.min_matches)
    ordered = sorted(models, key=_NUMBERS.__getitem__)  # each may draw on those before it
    for model in ordered:
        constants, slot = programs(model, shaders.software), 0
        for number, (groups, refined, fitted, iterations) in enumerate(_rounds(model, models)):
            commands.stage(f"{model}: sample")
            dispatch(
                "geometry_sample",
                constants["geometry_sample"],
                groups,
                BUFFERS,
                round_number=number,
            )
            commands.stage(f"{model}: refine")
            counts = {"hypothesis_count": groups, "first_slot": slot}
            counts |= {"fitted": fitted, "iterations": iterations}
            dispatch("geometry_refine", constants["geometry_refine"], refined, BUFFERS, **counts)
            commands.flush()
            slot += refined

    commands.stage("judge")
    by_model, verdict = {}, record(_RECORDS, "Verdict")
    for model in ordered:
        blocks["verdicts"], blocks["errors"] = by_model[model] = (
            scratch.array(f"{model} verdicts", (pairs,), verdict, HostBuffer),
            scratch.array(f"{model} errors", correspondences.shape, np.uint32, HostBuffer),
        )
        dispatch("geometry_judge", programs(model, shaders.software)["geometry_judge"], 1, NOTHING)
    return Verdicts(blocks["problems"], by_model, criteria.max_error)
