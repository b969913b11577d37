"""Lists of work for a device. They are plain values, which a back end encodes once and replays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.shaders import GRID_WIDTH, Kernel
from siftgpu.gpu.storage import Buffer, Range, Texture

# Barriers, named after what later commands read of a dispatch's writes. The last includes the host.
NOTHING, PIXELS, BUFFERS, EVERYTHING = 0b000, 0b001, 0b010, 0b111

Block = Buffer | Range | DeviceArray  # what a program may have as a storage or uniform block
Arguments = Mapping[str, float | tuple[float, ...]]  # plain uniforms, by name


def grid(groups: int) -> tuple[int, int]:
    """Return a grid with room for this many groups, as grid.glsl numbers them."""
    return min(groups, GRID_WIDTH), -(-groups // GRID_WIDTH)


class Dispatch(NamedTuple):
    kernel: Kernel
    groups: tuple[int, ...]
    arguments: Arguments
    resources: Mapping[str, Block | Texture]


class Barrier(NamedTuple):
    reads: int


class Fill(NamedTuple):
    part: Range
    word: int


class Flush(NamedTuple):
    optional: bool


class Stage(NamedTuple):
    name: str


Step = Dispatch | Barrier | Fill | Flush | Stage


class Commands:
    """Records steps for `Device.submit`. Once they have run, no more may be added."""

    def __init__(self, *, software: bool) -> None:
        self.software = software  # stages choose other programs and smaller dispatches for a CPU
        self.steps: list[Step] = []
        self.receipts: list[DeviceArray] = []
        self.encoded: Callable[[], None] | None = None  # the back end's form of the steps

    def dispatch(
        self,
        kernel: Kernel,
        groups: tuple[int, ...],
        *,
        then: int,
        arguments: Arguments | None = None,
        **resources: Block | Texture,
    ) -> None:
        """Run a program, and `then` make its writes visible.

        Resources go by the names in the program, in lower case; those that it lacks are ignored.
        The device sets a uniform named `serial` to the submission's number.
        """
        self.steps.append(Dispatch(kernel, groups, arguments or {}, resources))
        self.barrier(then)

    def barrier(self, reads: int) -> None:
        """Make earlier writes visible to these later reads. Two barriers in a row become one."""
        if reads:
            if self.steps and type(last := self.steps[-1]) is Barrier:
                reads |= last.reads
                self.steps.pop()
            self.steps.append(Barrier(reads))

    def fill(self, block: Block, word: int) -> None:
        self.steps.append(Fill(block.part(), word))

    def flush(self, *, optional: bool = False) -> None:
        """Let the device start on the steps so far.

        That keeps what it is sent at once within a display driver's time limit. An `optional` one
        only gives it a head start, and a back end leaves it out if it costs more than it gains.
        """
        self.steps.append(Flush(optional))

    def stage(self, name: str) -> None:
        """Name the steps that follow, for `Device.profile`."""
        self.steps.append(Stage(name))

    def expect_serial(self, records: DeviceArray) -> None:
        """Say that a program writes its `serial` into the field of that name in each record.

        A driver may drop work silently, and the buffers then still hold an earlier run's results.
        """
        self.receipts.append(records)

    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(step.kernel for step in self.steps if type(step) is Dispatch))
