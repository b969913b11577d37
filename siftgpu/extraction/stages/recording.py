"""Collects the stages' dispatches, and turns them into commands."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from siftgpu.extraction.plan import PassPlan
from siftgpu.gl.commands import Arguments, Block, Commands, grid
from siftgpu.shaderbag import Constant, ShaderBag

# Work is measured in the nanoseconds that it takes on an H100. This much may be sent at once:
GPU_WORK = 10_000_000  # one second on a GPU 100 times slower; Windows resets it after two
SOFTWARE_WORK = 30_000  # some tenths of a second on one core, so that Ctrl-C is answered


class Recording:
    """Each program starts to build when a stage names it, and none is waited for until `finish`."""

    def __init__(
        self, plan: PassPlan, shaders: ShaderBag, commands: Commands, blocks: dict[str, Block]
    ) -> None:
        self.plan, self.shaders = plan, shaders
        self.blocks = blocks  # by the names of the programs' storage blocks
        self._commands = commands
        self._steps: list[Callable[[], None]] = []
        self._most_work = SOFTWARE_WORK if shaders.software else GPU_WORK
        self._unsent_work = 0.0

    def stage(self, name: str) -> None:
        self._steps.append(partial(self._commands.stage, name))

    def barrier(self, bits: int) -> None:
        self._steps.append(partial(self._commands.barrier, bits))

    def flush(self) -> None:
        self._steps.append(self._commands.flush)
        self._unsent_work = 0.0

    def dispatch(
        self,
        source: str,
        constants: dict[str, Constant],
        groups: int,
        *,
        then: int,
        arguments: Arguments | None = None,
        **blocks: Block,
    ) -> None:
        """Run a program in one piece."""

        def record() -> None:
            program = self.shaders.program(source, **constants)
            self._commands.dispatch(
                program, grid(groups), then=then, arguments=arguments, **self.blocks | blocks
            )

        self.shaders.prepare(source, **constants)
        self._steps.append(record)

    def dispatch_in_bands(
        self,
        source: str,
        constants: dict[str, Constant],
        count: int,
        *,
        work_each: float,
        then: int,
        arguments: Arguments | None = None,
        groups_for: Callable[[int], int] = int,
        **blocks: Block,
    ) -> dict[str, Constant]:
        """Run a program that includes extract_bands.glsl, in as many dispatches as its work needs.

        `count` is of its groups or, with `groups_for`, of the items that groups share out. Returns
        the constants of the variant that it took.
        """
        # A power of two fills the rows of a grid, so no group strays into the next band.
        band = 1 << max(int(self._most_work / work_each).bit_length() - 1, 0)
        constants = constants | {"BANDED": self.shaders.software or count > band}
        for first in range(0, count, band):
            length = min(band, count - first)
            if self._unsent_work + length * work_each > self._most_work:
                self.flush()
            self._unsent_work += length * work_each
            given = {**(arguments or {}), "band": (first, first + length)}
            groups = groups_for(length)
            self.dispatch(source, constants, groups, then=then, arguments=given, **blocks)
        return constants

    def finish(self) -> Commands:
        for step in self._steps:
            step()
        return self._commands
