"""Turns the stages' dispatches into commands for each image of a batch."""

from __future__ import annotations

from collections.abc import Callable

from siftgpu.extraction.plan import PassPlan
from siftgpu.gpu.commands import NOTHING, Arguments, Block, Commands, grid
from siftgpu.gpu.shaders import Constant, Kernel
from siftgpu.gpu.storage import Texture

# Work is measured in the nanoseconds that it takes on an H100. This much may be sent at once:
GPU_WORK = 10_000_000  # one second on a GPU 100 times slower; Windows resets it after two
SOFTWARE_WORK = 30_000  # some tenths of a second on one core, so that Ctrl-C is answered


class Recording:
    def __init__(
        self, plan: PassPlan, commands: Commands, resources: list[dict[str, Block | Texture]]
    ) -> None:
        """`resources` has each image's blocks and textures, by their names in the programs."""
        self.plan, self.commands, self.resources = plan, commands, resources
        self._most_work = SOFTWARE_WORK if commands.software else GPU_WORK
        self._unsent_work = 0.0

    def stage(self, name: str) -> None:
        self.commands.stage(name)

    def dispatch(
        self,
        source: str,
        constants: dict[str, Constant],
        groups: int,
        *,
        then: int,
        arguments: Arguments | None = None,
        leaves: str = "leaves",
    ) -> None:
        """Run a program for each image, with no barrier between them.

        One that includes pyramid_batch.glsl serves the whole batch in one dispatch. `leaves` names
        the block that the program's histogram pyramid is over.
        """
        levels = {"LEVELS": self.plan.config.levels, "LEVEL_BYTES": self.plan.level_bytes}
        kernel = Kernel.of(source, **constants, **levels)
        shape, depth, resources = grid(groups), 1, self.resources
        if "IMAGE_LAYERS" in constants:
            first = resources[0]
            whole = {"gaussians": first["target"], "remainders": first["all remainders"]}
            depth, resources = len(resources), [first | whole]
        for own in resources:
            named = own | {"leaves": own[leaves]}
            self.commands.dispatch(
                kernel, (*shape, depth), then=NOTHING, arguments=arguments, **named
            )
        self.commands.barrier(then)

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
        leaves: str = "leaves",
    ) -> None:
        """Run a program that includes extract_bands.glsl, in as many dispatches as its work needs.

        `count` is of its groups or, with `groups_for`, of the items that groups share out.
        """
        # A power of two fills the rows of a grid, so no group strays into the next band.
        band = 1 << max(int(self._most_work / work_each).bit_length() - 1, 0)
        constants = constants | {"BANDED": self.commands.software or count > band}
        for first in range(0, count, band):
            length = min(band, count - first)
            if self._unsent_work + length * work_each > self._most_work:
                self.commands.flush()
                self._unsent_work = 0.0
            self._unsent_work += length * work_each
            given = {**(arguments or {}), "band": (first, first + length)}
            groups = groups_for(length)
            self.dispatch(source, constants, groups, then=then, arguments=given, leaves=leaves)
