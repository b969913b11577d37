"""The kinds of batch: screening, matching with its geometry, geometry alone, and neighbours."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from siftgpu import cuda
from siftgpu.errors import ArgumentError
from siftgpu.features import Matches
from siftgpu.geometry.models import Criteria, Findings, Problem
from siftgpu.geometry.ransac import Estimates, record_search, record_upload
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, Commands
from siftgpu.gpu.device import Device
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import record
from siftgpu.matching.guide import Guide
from siftgpu.matching.matcher import MatchLists, record_matching
from siftgpu.matching.neighbours import record_neighbours
from siftgpu.matching.rules import Rules
from siftgpu.matching.screening import agreements, record_screening
from siftgpu.matching.sets import Comparison, DescriptorSet, Uploads, allocate_sets
from siftgpu.twoview.batch import PairBatch
from siftgpu.twoview.cache import CudaDescriptorCache, DescriptorCache

Found = TypeVar("Found")
Result = TypeVar("Result")


class Request(NamedTuple):
    """One pair to match and, if it has a problem, to verify."""

    first: Hashable
    second: Hashable
    guide: Guide | None = None
    problem: Problem | None = None


class Given(NamedTuple):
    """One pair's own correspondences, to verify."""

    correspondences: NDArray[Any]
    problem: Problem


class Outcome(NamedTuple):
    matches: Matches
    findings: Findings
    distinctive: NDArray[np.bool_] | None  # after the filter: which pass the ratio test


def correspondence_record() -> np.dtype[Any]:
    return record("correspondence.glsl", "Correspondence")


def no_matches() -> Matches:
    return Matches(np.empty((0, 2), np.int32), np.empty(0, np.float32))


def _most_matches(device: Device) -> int:
    return device.limits.max_block_bytes // correspondence_record().itemsize


def require_room(device: Device, matches: int) -> None:
    if matches > (most := _most_matches(device)):
        raise ArgumentError(
            f"{device.name} can verify at most {most:,} matches of a pair, not {matches:,}"
        )


class _SearchArrays(NamedTuple, Generic[Found]):
    clearing: Commands
    uploads: Uploads
    found: Found


class _SearchBatch(PairBatch[_SearchArrays[Found], Result]):
    """Pairs whose descriptors are searched. They are uploaded, unless a cache has them."""

    doing = "matching"

    def __init__(
        self,
        device: Device,
        requests: Sequence[Request],
        new: Mapping[Hashable, DescriptorSet],
        rules: Rules,
        criteria: Criteria | None = None,
        cache: DescriptorCache | None = None,
    ) -> None:
        """`new` has the descriptors that the cache, if any, lacks.

        With a `CudaDescriptorCache` the tensor cores search, so no request may have a guide.
        """
        shapes = (each.shape for each in new.values())
        super().__init__(device, None if cache else (*requests, *shapes, rules, criteria))
        self._requests, self._new, self._cache = requests, new, cache
        self._rules, self._criteria = rules, criteria
        self._tensor_cores = isinstance(cache, CudaDescriptorCache)
        self._uploaded = {} if self._tensor_cores else new  # that cache fills itself

    @abstractmethod
    def record_pairs(
        self, commands: Commands, scratch: Scratch, pairs: list[Comparison[Any]], clearing: Commands
    ) -> Found: ...

    def submit(self, meanwhile: Callable[[], None]) -> None:
        try:
            super().submit(meanwhile)
        except BaseException:
            if self._cache:  # it may hold descriptors that were never filled in
                self._cache.close()
            raise
        if self._cache:
            self._cache.settle()

    def record(self, commands: Commands, scratch: Scratch) -> _SearchArrays[Found]:
        requests = self._requests
        if self._cache:
            stored = self._cache.admit({k: None for each in requests for k in each[:2]}, self._new)
        else:
            stored = allocate_sets(scratch, self._new)
        uploads, clearing = Uploads(scratch, self._uploaded, stored), self.device.commands()
        pairs = [Comparison(stored[a], stored[b], guide) for a, b, guide, _ in requests]
        found = self.record_pairs(commands, scratch, pairs, clearing)
        self.device.execute(clearing)
        return _SearchArrays(clearing, uploads, found)

    def upload(self, arrays: _SearchArrays[Found], meanwhile: Callable[[], None]) -> None:
        arrays.uploads.send(self._uploaded.values())
        if self._tensor_cores:
            meanwhile()
            cuda.accelerator(self.device).wait()

    def prepare_next(self, arrays: _SearchArrays[Found]) -> None:
        self.device.execute(arrays.clearing)


class ScreenBatch(_SearchBatch[DeviceArray, list[float]]):
    """Finds each pair's agreement, which tells whether it is worth matching."""

    def record_pairs(
        self, commands: Commands, scratch: Scratch, pairs: list[Comparison[Any]], clearing: Commands
    ) -> DeviceArray:
        return record_screening(commands, scratch, pairs, self._rules, clearing)

    def download(self, arrays: _SearchArrays[DeviceArray]) -> list[float]:
        return agreements(arrays.found)


_Matched = tuple[MatchLists, Estimates | None]


class MatchBatch(_SearchBatch[_Matched, list[Outcome]]):
    """Matches pairs, and verifies those that have a problem without a trip to the host."""

    def record_pairs(
        self, commands: Commands, scratch: Scratch, pairs: list[Comparison[Any]], clearing: Commands
    ) -> _Matched:
        lists = record_matching(commands, scratch, pairs, self._rules, clearing)
        models = {model for each in self._requests if each.problem for model in each.problem.models}
        if lists.spans is None or lists.correspondences is None or not models:
            return lists, None
        assert self._criteria
        require_room(self.device, len(lists.correspondences))
        commands.barrier(BUFFERS)
        return lists, record_search(
            commands, scratch, lists.spans, lists.correspondences, models, self._criteria
        )

    def upload(self, arrays: _SearchArrays[_Matched], meanwhile: Callable[[], None]) -> None:
        if estimates := arrays.found[1]:
            estimates.upload_problems([each.problem or Problem(()) for each in self._requests])
        super().upload(arrays, meanwhile)

    def download(self, arrays: _SearchArrays[_Matched]) -> list[Outcome]:
        (lists, estimates), outcomes = arrays.found, []
        spans = lists.found()
        found = estimates.download(spans) if estimates else [Findings({}, {}, {})] * len(spans)
        for (first, length), own in zip(spans, found, strict=True):
            matches, distinctive = lists.download(first, length, self._rules.local_affine)
            outcomes.append(Outcome(matches, own, distinctive))
        return outcomes


class _VerifyArrays(NamedTuple):
    spans: DeviceArray
    correspondences: DeviceArray
    estimates: Estimates


class VerifyBatch(PairBatch[_VerifyArrays, list[Findings]]):
    """Fits models to correspondences that come from the host."""

    doing = "verifying"

    def __init__(self, device: Device, given: Sequence[Given], criteria: Criteria) -> None:
        counts = [len(each.correspondences) for each in given]
        self._given, self._criteria = given, criteria
        self._spans = list(zip(accumulate(counts, initial=0), counts, strict=False))
        require_room(device, sum(counts))
        rounded = max(4096, 1 << (sum(counts) - 1).bit_length())  # so that the commands recur
        self._room = min(rounded, _most_matches(device))
        self._models = frozenset(model for each in given for model in each.problem.models)
        super().__init__(device, (len(given), self._room, self._models, criteria))

    def record(self, commands: Commands, scratch: Scratch) -> _VerifyArrays:
        spans = scratch.array("spans", (len(self._given), 2), np.uint32, host=True)
        given = scratch.array("given", (self._room,), correspondence_record(), host=True)
        rows = record_upload(commands, scratch, spans, given)
        estimates = record_search(commands, scratch, spans, rows, self._models, self._criteria)
        return _VerifyArrays(spans, given, estimates)

    def upload(self, arrays: _VerifyArrays, meanwhile: Callable[[], None]) -> None:
        arrays.spans.upload(self._spans)
        for (first, length), each in zip(self._spans, self._given, strict=True):
            arrays.correspondences[first : first + length].upload(each.correspondences)
        arrays.estimates.upload_problems([each.problem for each in self._given])

    def download(self, arrays: _VerifyArrays) -> list[Findings]:
        return arrays.estimates.download(self._spans)


class NeighbourBatch(PairBatch[tuple[Uploads, DeviceArray], NDArray[np.int32]]):
    """Finds the rows of `record_neighbours` for one pair."""

    doing = "finding neighbours"

    def __init__(self, device: Device, first: DescriptorSet, second: DescriptorSet) -> None:
        super().__init__(device, (first.shape, second.shape))
        self._sets: dict[Hashable, DescriptorSet] = {0: first, 1: second}

    def record(self, commands: Commands, scratch: Scratch) -> tuple[Uploads, DeviceArray]:
        stored = allocate_sets(scratch, self._sets)
        uploads = Uploads(scratch, self._sets, stored)
        return uploads, record_neighbours(commands, scratch, stored[0], stored[1])

    def upload(self, arrays: tuple[Uploads, DeviceArray], meanwhile: Callable[[], None]) -> None:
        arrays[0].send(self._sets.values())

    def download(self, arrays: tuple[Uploads, DeviceArray]) -> NDArray[np.int32]:
        return arrays[1].download()
