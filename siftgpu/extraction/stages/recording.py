"""What a stage needs to record its work."""

from __future__ import annotations

from dataclasses import dataclass

from siftgpu.extraction.sizes import Plan
from siftgpu.gl.commands import Arguments, Commands, grid
from siftgpu.gl.resources import Buffer, Range
from siftgpu.shaderbag import Constant, ShaderBag


@dataclass(frozen=True)
class Recording:
    plan: Plan
    shaders: ShaderBag
    commands: Commands
    blocks: dict[str, Buffer | Range]  # by the names of the programs' storage blocks

    def dispatch(
        self,
        source: str,
        constants: dict[str, Constant],
        groups: int,
        *,
        then: int,
        arguments: Arguments | None = None,
        **blocks: Buffer | Range,
    ) -> None:
        program = self.shaders.program(source, **constants)
        self.commands.dispatch(
            program, grid(groups), then=then, arguments=arguments, **self.blocks | blocks
        )
