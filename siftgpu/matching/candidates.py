"""Finds each row's nearest column for a batch of pairs, and applies the tests to it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np

from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, NOTHING, Block, Commands, grid
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel, constant, record
from siftgpu.gpu.storage import Range
from siftgpu.matching import distances
from siftgpu.matching.bundles import covering, may_join, most_members, upload_tables
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import TILE, Comparison, DeviceDescriptors, keypoint_record
from siftgpu.matching.tensor_cores import CudaDescriptors, Keys, start_search

BATCH = "match_batch.glsl"
_NONE = 0xFFFFFFFF  # as a key and as a seed
_NEIGHBOURHOOD = 0.2  # its radius, in square roots of the area that the features cover
_SPARSEST = 50  # features in a square of that radius, at least

Pairs = Sequence[Comparison[Any]]
Arrays = dict[str, DeviceArray]  # by the name of their block in GLSL


def kernel(rules: Rules, with_keypoints: bool) -> Kernel:
    constants = {"WITH_KEYPOINTS": with_keypoints, "LOCAL_AFFINE": bool(rules.local_affine)}
    return Kernel.of("match_candidates", BY_TILE=False, **constants)


def record_candidates(
    commands: Commands, scratch: Scratch, pairs: Pairs, rules: Rules, clearing: Commands
) -> Arrays:
    """Record the search and match_candidates.comp, and return the pairs' `headers` and its arrays.

    All sets of a batch have keypoints, or none has. On `CudaDescriptors` the tensor cores start at
    once, and they must be done before the commands run. `clearing` gets the commands that must come
    before each run.
    """
    tops = list(accumulate((len(pair.first.tiles) * TILE for pair in pairs), initial=0))
    lefts = list(accumulate((len(pair.second.tiles) * TILE for pair in pairs), initial=0))
    kinds = {"nearestcolumns": record(BATCH, "NearestColumn")}
    if pairs[0].first.keypoints is not None:
        kinds |= {"points": np.dtype("V16"), "details": record(BATCH, "Detail")}
    by_row = {name: scratch.array(name, (tops[-1],), kind) for name, kind in kinds.items()}
    seeds = scratch.array("seeds", (len(pairs), constant(BATCH, "SEED_STRIDE")), np.uint32)

    commands.stage("distances")
    if rules.local_affine:
        commands.fill(seeds, _NONE)
    commands.barrier(BUFFERS)
    if isinstance(pairs[0].first, CudaDescriptors):
        keys = start_search(scratch, pairs, tops, lefts, cross_check=bool(rules.cross_check))
    else:
        keys = _record_search(commands, scratch, pairs, tops, lefts, clearing)

    commands.stage("candidates")
    tables, dispatches = [], []
    for bundle in _bundles(pairs, keys):
        table, blocks = _bundle_inputs(bundle, pairs, keys, tops, lefts)
        blocks |= {n: each[tops[bundle.start] : tops[bundle.stop]] for n, each in by_row.items()}
        if places := max(pairs[index].places for index in bundle):
            blocks["seeds"] = seeds[bundle.start : bundle.stop]
            dispatches.append(((*grid(-(-places // 256)), len(bundle)), blocks))
            tables.append(table)
    program = kernel(rules, with_keypoints="points" in by_row)
    uploaded = upload_tables(scratch, "match_candidates.comp", "Pair", tables)
    for (groups, blocks), own in zip(dispatches, uploaded, strict=True):
        commands.dispatch(
            program, groups, then=NOTHING, arguments=rules.arguments, pairs=own, **blocks
        )
    commands.barrier(BUFFERS)
    return by_row | {"seeds": seeds, "headers": _headers(scratch, pairs, tops)}


def _record_search(
    commands: Commands,
    scratch: Scratch,
    pairs: Sequence[Comparison[DeviceDescriptors]],
    tops: list[int],
    lefts: list[int],
    clearing: Commands,
) -> Keys:
    """Record the device's own search, in place of that on tensor cores."""
    middle = distances.ROW_BYTES * tops[-1]
    both = scratch.array("keys", (middle + distances.COLUMN_BYTES * lefts[-1],), np.uint8)
    clearing.fill(both, _NONE)
    clearing.flush()
    rows, columns = both[:middle].part(), both[middle:].part()
    each = zip(pairs, tops, lefts, strict=False)
    patches = chain.from_iterable(distances.patches(commands, *own) for own in each)
    distances.record_keys(commands, scratch, patches, rows, columns)
    commands.barrier(BUFFERS)
    arrays = ((a.keypoints, b.keypoints) for a, b, _ in pairs)
    keypoints = [(a.part(), b.part()) for a, b in arrays if a is not None and b is not None]
    return Keys(rows, columns, keypoints)


def _bundles(pairs: Pairs, keys: Keys) -> Iterator[range]:
    """Cut a batch into the pairs that can share a dispatch."""
    start, most, keypoints = 0, most_members(), keys.keypoints
    gathered = isinstance(pairs[0].first, CudaDescriptors)
    for index in range(1, len(pairs)):
        near = gathered or not keypoints or all(map(may_join, *keypoints[index - 1 : index + 1]))
        if index - start == most or not near:
            yield range(start, index)
            start = index
    yield range(start, len(pairs))


def _bundle_inputs(
    bundle: range, pairs: Pairs, keys: Keys, tops: list[int], lefts: list[int]
) -> tuple[list[tuple[Any, ...]], dict[str, Block]]:
    """Return a bundle's table, and the blocks with its keys and keypoints."""

    def part(whole: Range, size: int, starts: list[int]) -> Range:
        start, end = size * starts[bundle.start], size * starts[bundle.stop]
        return Range(whole.buffer, whole.offset + start, end - start)

    blocks: dict[str, Block] = {
        "rows": part(keys.rows, distances.ROW_BYTES, tops),
        "columns": part(keys.columns, distances.COLUMN_BYTES, lefts),
    }
    firsts = seconds = [0] * len(bundle)
    if keys.keypoints:
        a, b = zip(*keys.keypoints[bundle.start : bundle.stop], strict=True)
        blocks["firstkeypoints"], firsts = covering(a, keypoint_record().itemsize)
        blocks["secondkeypoints"], seconds = covering(b, keypoint_record().itemsize)
    top, left = tops[bundle.start], lefts[bundle.start]
    table = [
        (pairs[i].first.bounds, tops[i] - top, lefts[i] - left, pairs[i].places, first, second)
        for i, first, second in zip(bundle, firsts, seconds, strict=True)
    ]
    return table, blocks


def _headers(scratch: Scratch, pairs: Pairs, tops: list[int]) -> DeviceArray:
    headers = scratch.array("headers", (len(pairs),), record(BATCH, "PairHeader"), host=True)
    table = np.zeros(len(pairs), headers.dtype)
    table["first"], table["count"] = tops[:-1], [pair.rows for pair in pairs]
    table["radii"] = [(_radius(pair.first), _radius(pair.second)) for pair in pairs]
    headers.upload(table)
    return headers


def _radius(descriptors: DeviceDescriptors | CudaDescriptors) -> float:
    """Return the radius of a match's neighbourhood, in pixels.

    It grows where features are few, so that a neighbourhood still holds enough of them.
    """
    share = max(_NEIGHBOURHOOD, math.sqrt(_SPARSEST / max(descriptors.length, _SPARSEST)))
    return share * math.sqrt(descriptors.bounds[2] * descriptors.bounds[3])
