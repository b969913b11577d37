"""A batch of pairs on the device: one upload, matching and geometry, one wait, one download.

All of this runs in `Context.call` or `post`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.cuda.starting import fast_path
from siftgpu.errors import ArgumentError, ContextLostError, SiftError
from siftgpu.features import Matches
from siftgpu.geometry.models import Criteria, Fits, Problem
from siftgpu.geometry.ransac import Verdicts, record_search
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import BUFFERS, EVERYTHING, Commands, Variable
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import Fence, HostBuffer, aligned
from siftgpu.matching.guide import Guide
from siftgpu.matching.matcher import Comparison, MatchLists, record_matching
from siftgpu.matching.neighbours import record_neighbours
from siftgpu.matching.rules import Rules
from siftgpu.matching.sides import Arrival, Side, Stored
from siftgpu.shaderbag import ShaderBag, record
from siftgpu.twoview.cache import CudaSideCache, SideCache

_serials = count(1)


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
    fits: Fits
    distinctive: NDArray[np.bool_] | None  # after the filter: which pass the ratio test


def correspondence_record() -> np.dtype[Any]:
    return record("correspondence.glsl", "Correspondence")


def no_matches() -> Matches:
    return Matches(np.empty((0, 2), np.int32), np.empty(0, np.float32))


@dataclass
class _Recording:
    """Commands, and those of their arrays that the host writes or reads."""

    commands: Commands
    arrivals: Sequence[Arrival] = ()
    early: Commands | None = None  # before the arrivals
    primed: bool = False  # whether `early` has already run for the next time
    lists: MatchLists | None = None
    verdicts: Verdicts | None = None
    arrays: Sequence[DeviceArray] = ()


class _Slot:
    """The storage of one batch in flight. It keeps its last commands, since sizes tend to recur."""

    def __init__(self, context: Context, spare: list[_Slot]) -> None:
        self.scratch, self.spare = Scratch(context), spare
        self.kept: tuple[Hashable, int, _Recording] | None = None


@dataclass
class Flight:
    """A batch that has been submitted. `land` it or `abandon` it."""

    slot: _Slot | None
    fence: Fence
    doing: str
    download: Callable[[], Any]
    _early: Future[Any] | None = None

    def land_early(self) -> None:
        """Do the work of `land` now, and keep its results or its error for then."""
        if self.slot:
            early: Future[Any] = Future()
            try:
                early.set_result(self.land())
            except SiftError as error:
                early.set_exception(error)
            self._early = early

    def land(self) -> Any:
        if self._early:
            return self._early.result()
        results = self._finish(self.download)
        if results is None:
            raise ContextLostError(
                f"the GPU gave no result while {self.doing}; the next call starts afresh"
            )
        return results

    def abandon(self) -> None:
        if self.slot:
            self._finish(lambda: None)

    def _finish(self, then: Callable[[], Any]) -> Any:
        slot, self.slot = self.slot, None
        assert slot
        try:
            self.fence.wait(self.doing)
            results = then()
        except BaseException:  # its commands may still be running, so its storage is not reused
            slot.scratch.pins = 0
            slot.scratch.release()
            raise
        finally:
            slot.scratch.pins = 0
            slot.spare.append(slot)
        return results


class Batches:
    """A context's one driver of the matcher and of RANSAC."""

    def __init__(self, context: Context) -> None:
        self._context, self._shaders = context, context.resident(ShaderBag)
        self._spare: defaultdict[str, list[_Slot]] = defaultdict(list)
        self._serial = Variable()  # of the latest run

    def match(
        self,
        requests: Sequence[Request],
        new: Mapping[Hashable, Side],
        rules: Rules,
        criteria: Criteria | None = None,
        cache: SideCache | None = None,
        previous: Flight | None = None,
    ) -> Flight:
        """Lands as a list of `Outcome`s. `new` has the sides that the cache, if any, lacks.

        With a `CudaSideCache` the tensor cores search, so no request may have a guide. Meanwhile
        the results of a `previous` batch are fetched.
        """
        tensor_cores = isinstance(cache, CudaSideCache)
        arriving = {} if tensor_cores else new
        serial = next(_serials) % 2**31

        def record(commands: Commands, scratch: Scratch) -> _Recording:
            if cache is None:
                stored = _in_scratch(scratch, new)
            else:
                stored = cache.admit({key: None for each in requests for key in each[:2]}, new)
            recording = _Recording(commands, self._arrivals(scratch, arriving, stored))
            pairs = [Comparison(stored[a], stored[b], guide) for a, b, guide, _ in requests]
            recording.early = Commands(self._context.gl)
            recording.lists = lists = record_matching(
                commands, self._shaders, scratch, pairs, rules, self._serial, recording.early
            )
            models = {model for each in requests if each.problem for model in each.problem.models}
            if lists.spans is not None and lists.correspondences is not None and models:
                assert criteria
                self._require_fit(lists.correspondences)
                commands.barrier(BUFFERS)
                recording.verdicts = record_search(
                    commands,
                    self._shaders,
                    scratch,
                    lists.spans,
                    lists.correspondences,
                    models,
                    criteria,
                )
            return recording

        def upload(recording: _Recording) -> Callable[[], list[Outcome] | None]:
            assert recording.early
            self._serial.value = serial
            if not recording.primed:
                recording.early.run()
            _send(recording.arrivals, arriving)
            if recording.verdicts:
                recording.verdicts.pose([each.problem or Problem(()) for each in requests], serial)
            if tensor_cores:
                if previous:
                    previous.land_early()
                fast_path(self._context).wait()
            return lambda: _outcomes(recording, serial, rules)

        key = None if cache else (*requests, *map(_shape, new.values()), rules, criteria)
        return self._submit("matching", key, record, upload)

    def verify(self, given: Sequence[Given], criteria: Criteria) -> Flight:
        """Lands as a list of `Fits`."""
        counts = [len(each.correspondences) for each in given]
        spans = list(zip(accumulate(counts, initial=0), counts, strict=False))
        room = max(4096, 1 << (sum(counts) - 1).bit_length())  # so that the commands recur
        models = frozenset(model for each in given for model in each.problem.models)
        serial = next(_serials) % 2**31

        def record(commands: Commands, scratch: Scratch) -> _Recording:
            table = scratch.array("spans", (len(given), 2), np.uint32, HostBuffer)
            lists = scratch.array("correspondences", (room,), correspondence_record())
            self._require_fit(lists)
            verdicts = record_search(
                commands, self._shaders, scratch, table, lists, models, criteria
            )
            return _Recording(commands, verdicts=verdicts, arrays=(table, lists))

        def upload(recording: _Recording) -> Callable[[], list[Fits] | None]:
            (table, lists), verdicts = recording.arrays, recording.verdicts
            assert verdicts
            table.upload(spans)
            for (first, length), each in zip(spans, given, strict=True):
                lists[first : first + length].upload(each.correspondences)
            verdicts.pose([each.problem for each in given], serial)
            return lambda: verdicts.download(spans, serial)

        return self._submit("verifying", (len(given), room, models, criteria), record, upload)

    def neighbours(self, first: Side, second: Side) -> Flight:
        """Lands as the rows of `record_neighbours`."""
        sides: dict[Hashable, Side] = {0: first, 1: second}

        def record(commands: Commands, scratch: Scratch) -> _Recording:
            stored = _in_scratch(scratch, sides)
            arrivals = self._arrivals(scratch, sides, stored)
            rows = record_neighbours(commands, self._shaders, scratch, stored[0], stored[1])
            return _Recording(commands, arrivals, arrays=[rows])

        def upload(recording: _Recording) -> Callable[[], NDArray[np.int32] | None]:
            _send(recording.arrivals, sides)
            (rows,) = recording.arrays
            rows[-1:].upload([[-1] * 4])  # a row that is not written would be an earlier run's
            return lambda: found if (found := rows.download())[-1, 0] >= 0 else None

        return self._submit("finding neighbours", (_shape(first), _shape(second)), record, upload)

    def _submit(
        self,
        doing: str,
        key: Hashable,
        record: Callable[[Commands, Scratch], _Recording],
        upload: Callable[[_Recording], Callable[[], Any]],
    ) -> Flight:
        """`key` tells all that `record` depends on, or is None. `upload` gives the way back."""
        spare = self._spare[doing]
        slot = spare.pop() if spare else _Slot(self._context, spare)
        try:
            if key is None or not slot.kept or slot.kept[:2] != (key, slot.scratch.generation):
                slot.kept = None
                recording = record(Commands(self._context.gl), slot.scratch)
                recording.commands.barrier(EVERYTHING)
                slot.kept = key, slot.scratch.generation, recording
            recording = slot.kept[2]
            download = upload(recording)
            recording.primed = False
            recording.commands.run()
        except BaseException:
            slot.scratch.release()
            spare.append(slot)
            raise
        slot.scratch.pins = 1
        flight = Flight(slot, Fence(self._context), doing, download)
        if key is not None and recording.early:  # now, while the host would only wait
            recording.early.start()
            recording.primed = True
        return flight

    def _arrivals(
        self,
        scratch: Scratch,
        new: Mapping[Hashable, Side],
        stored: Mapping[Hashable, Stored],
    ) -> list[Arrival]:
        offsets = list(accumulate((aligned(s.descriptors.nbytes) for s in new.values()), initial=0))
        staging, arrivals = scratch.room("staging", offsets[-1], HostBuffer), []
        for (key, side), offset in zip(new.items(), offsets, strict=False):
            packed = DeviceArray(staging, offset, side.descriptors.shape, side.descriptors.dtype)
            arrivals.append(Arrival(packed, stored[key], Commands(self._context.gl)))
            arrivals[-1].record(self._shaders)
        for arrival in arrivals[:-1]:  # the device reads it while the host copies the next
            arrival.commands.flush()
        return arrivals

    def _require_fit(self, correspondences: DeviceArray) -> None:
        traits = self._context.traits
        if correspondences.nbytes > traits.max_block_bytes:
            most = traits.max_block_bytes // correspondences.dtype.itemsize
            raise ArgumentError(f"{traits.name} can verify at most {most:,} matches of a pair")


def _send(arrivals: Sequence[Arrival], sides: Mapping[Hashable, Side]) -> None:
    for arrival, side in zip(arrivals, sides.values(), strict=True):
        arrival.send(side)


def _shape(side: Side) -> Hashable:
    return len(side.descriptors), side.places is None, side.bounds


def _in_scratch(scratch: Scratch, sides: Mapping[Hashable, Side]) -> dict[Hashable, Stored]:
    return {
        key: Stored.within(scratch.room(f"side {number}", side.device_bytes), side)
        for number, (key, side) in enumerate(sides.items())
    }


def _outcomes(recording: _Recording, serial: int, rules: Rules) -> list[Outcome] | None:
    lists, verdicts = recording.lists, recording.verdicts
    assert lists
    if (spans := lists.found(serial)) is None:
        return None
    fits = verdicts.download(spans, serial) if verdicts else [{} for _ in spans]
    if fits is None:
        return None
    outcomes = []
    for (first, length), own in zip(spans, fits, strict=True):
        matches, distinctive = lists.download(first, length, rules.local_affine)
        outcomes.append(Outcome(matches, own, distinctive))
    return outcomes
