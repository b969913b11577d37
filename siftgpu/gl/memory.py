"""One budget for all the storage that a context keeps between calls.

All of this runs in `Context.call` or `post`.
"""

from __future__ import annotations

import math
import time
from typing import Protocol, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.context import Context
from siftgpu.gl.resources import Buffer, reclaim

_Kind = TypeVar("_Kind", bound=Buffer)
_UNREPORTED_BUDGET = 2 * 2**30  # where the driver does not say how much is free
_SHARE_OF_FREE = 0.8  # the rest is for the driver, the desktop and other programs
_LEAST_BUDGET = 2**28  # a card that is full, or shares the host's memory, can still page this much
_REFUSAL_SECONDS = 60  # another program may have freed its memory by then


class Owner(Protocol):
    @property
    def bytes_held(self) -> int: ...

    def release(self) -> None:
        """Free what is idle. This may be called between any two of the owner's calls."""


class Memory:
    """`context.resident(Memory)` lets the owners of storage take turns when memory is short."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._last_turn: dict[Owner, int] = {}  # the call in which each owner last used storage
        self.fixed_budget: int | None = None  # overrides what the device has
        self._available: int | None = None
        self._refusal = math.inf, 0.0  # the most to ask for, and until when
        self.measure()
        context.on_recovery.append(self._release_owners)

    def measure(self) -> None:
        """Ask the driver again. Other programs take and free memory too."""
        free = self._context.free_bytes()
        if free is not None:
            self._available = max(int(_SHARE_OF_FREE * (free + self.bytes_held)), _LEAST_BUDGET)

    @property
    def budget(self) -> int:
        """The bytes that all owners together should stay within."""
        return self.fixed_budget or self._available or _UNREPORTED_BUDGET

    @budget.setter
    def budget(self, nbytes: int) -> None:
        self.fixed_budget = nbytes

    def allowance(self, asked: int | None) -> float:
        """What one owner may plan for. A user who has `asked` knows better than a guess."""
        known = self.fixed_budget or self._available
        ceiling, until = self._refusal
        budget = asked if asked and not known else min(self.budget, asked or math.inf)
        return min(budget, ceiling) if time.monotonic() < until else budget

    def note_refusal(self, nbytes: int) -> None:
        """The driver would not give an owner this much, so allow clearly less for a while."""
        ceiling = min(2 * nbytes // 3, self.allowance(nbytes))
        self._refusal = ceiling, time.monotonic() + _REFUSAL_SECONDS

    def forget_refusals(self) -> None:
        self._refusal = math.inf, 0.0

    @property
    def bytes_held(self) -> int:
        return self._context.gl.allocated

    def register(self, owner: Owner) -> None:
        self._last_turn.setdefault(owner, -1)

    def unregister(self, owner: Owner) -> None:
        self._last_turn.pop(owner, None)

    def use(self, owner: Owner) -> None:
        """Keep an owner's storage from being released for the rest of this call."""
        self._last_turn[owner] = self._context.turn

    def make_room(self, nbytes: int, owner: Owner, limit: int | None = None) -> bool:
        """Call this before allocating `nbytes` more. Returns whether they fit.

        Owners that this call has not used give way, the longest idle first, until all that is
        held fits the budget and any lower `limit`.
        """
        self.use(owner)
        self.measure()
        most = min(self.budget, limit or self.budget) - nbytes
        before = self.bytes_held
        for other, turn in sorted(self._last_turn.items(), key=lambda item: item[1]):
            if self.bytes_held > most and turn != self._context.turn and other.bytes_held:
                other.release()
        if self.bytes_held < before:
            reclaim(self._context)
        return self.bytes_held <= most

    def release(self) -> None:
        """Free all that is idle, and start afresh."""
        self._release_owners()
        self.forget_refusals()

    def _release_owners(self) -> None:
        for owner in list(self._last_turn):
            owner.release()
        reclaim(self._context)


class Scratch:
    """Named buffers that only grow. They last until the end of the call that asks for them.

    Usually they last longer: commands that name them stay valid while `generation` is unchanged.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._memory = context, context.resident(Memory)
        self._buffers: dict[str, Buffer] = {}
        self.generation = 0
        self.pins = 0  # while it is above zero, a later call needs the content and none is freed
        self._memory.register(self)

    @property
    def bytes_held(self) -> int:
        return sum(buffer.size for buffer in self._buffers.values())

    @overload
    def room(self, name: str, nbytes: int) -> Buffer: ...

    @overload
    def room(self, name: str, nbytes: int, kind: type[_Kind]) -> _Kind: ...

    def room(self, name: str, nbytes: int, kind: type[Buffer] = Buffer) -> Buffer:
        """A buffer of at least this size. Its content is lost if it has to grow."""
        self._memory.use(self)
        held = self._buffers.get(name)
        if held is None or held.size < nbytes or type(held) is not kind:
            if held is not None:
                self.generation += 1
                self._buffers.pop(name).close()
            roomy = nbytes + nbytes // 4  # so that slowly rising sizes seldom allocate
            size = roomy if self._memory.make_room(roomy, self) else nbytes
            held = self._buffers[name] = kind(self._context, size)
        return held

    def array(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike, kind: type[Buffer] = Buffer
    ) -> DeviceArray:
        """An array at the start of `room(name, ...)`."""
        dtype = np.dtype(dtype)
        return DeviceArray(
            self.room(name, math.prod(shape) * dtype.itemsize, kind), 0, shape, dtype
        )

    def release(self) -> None:
        while self._buffers and not self.pins:
            self.generation += 1
            self._buffers.popitem()[1].close()
