"""Turns the sources in glsl/ into programs specialised by constants, and keeps them."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from siftgpu.errors import ShaderError
from siftgpu.gl.commands import GRID_WIDTH
from siftgpu.gl.context import Context
from siftgpu.gl.layouts import Declarations
from siftgpu.gl.program import Program

# A range defines a macro that applies another to each number: `#define EACH(f) f(0) f(1) f(2)`.
# It unrolls what must stay in registers, where compilers would refuse or take minutes.
Constant = bool | int | float | tuple[float, ...] | range
Origin = tuple[str, int]  # a file and a line in it

_Key = tuple[str, tuple[tuple[str, Constant], ...]]

_INCLUDE = re.compile(r'#include "(.+)"')
# How drivers name a line: "0:12(3):" (Mesa), "0(12) :" (NVIDIA), "0:12:" (AMD, Intel).
_LOGGED_LINE = re.compile(r"\b0(?::(\d+)(?:\(\d+\))?|\((\d+)\) ?):")


@cache
def read_source(name: str) -> str:
    return files("siftgpu.glsl").joinpath(name).read_text(encoding="utf-8")


def _define(name: str, value: Constant) -> str:
    if isinstance(value, range):
        return f"#define {name}(f) {' '.join(f'f({number})' for number in value)}"
    if isinstance(value, tuple):
        return f"#define {name} float[]({', '.join(f'{number:.9e}' for number in value)})"
    return f"#define {name} {f'{value:.9e}' if isinstance(value, float) else int(value)}"


def generate(name: str, constants: dict[str, Constant]) -> tuple[str, list[Origin]]:
    """A program's full text, and where each of its lines comes from. Files are included once."""
    return _expand(f"{name}.comp", constants)


@cache
def _declarations(file: str) -> Declarations:
    return Declarations(_expand(file, {})[0])


@cache
def record(file: str, name: str) -> np.dtype[Any]:
    """The layout of a struct or block that a file declares or includes.

    A matrix is indexed by column first. The padding of a mat3 shows as a fourth row.
    """
    return _declarations(file).record(name)


@cache
def constant(file: str, name: str) -> int:
    """The value of a `const int` or `const uint` that a file declares or includes."""
    return _declarations(file).constant(name)


def _expand(first_file: str, constants: dict[str, Constant]) -> tuple[str, list[Origin]]:
    defined = {"GRID_WIDTH": GRID_WIDTH, **constants}
    lines = ["#version 430 core"]
    lines += [_define(key, value) for key, value in defined.items()]
    origins = [("constants", number + 1) for number in range(len(lines))]
    included: set[str] = set()

    def include(file: str) -> None:
        included.add(file)
        for number, line in enumerate(read_source(file).splitlines(), 1):
            if not (directive := _INCLUDE.match(line)):
                lines.append(line)
                origins.append((file, number))
            elif directive[1] not in included:
                include(directive[1])

    include(first_file)
    return "\n".join(lines) + "\n", origins


def _explain(log: str, origins: list[Origin]) -> str:
    def locate(found: re.Match[str]) -> str:
        line = min(int(found[1] or found[2]), len(origins))
        return "{}:{}:".format(*origins[line - 1])

    return "; ".join(_LOGGED_LINE.sub(locate, log).strip().splitlines()[:3])


class ShaderBag:
    """The programs of one context. Image sizes are never constants, so they rebuild nothing."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.software = context.traits.software
        self.programs: dict[_Key, Program] = {}
        self._building: dict[_Key, tuple[Program, list[Origin]]] = {}

    def prepare(self, name: str, **constants: Constant) -> None:
        """Start a program's build without waiting, so that the driver may overlap several."""
        key = name, tuple(constants.items())
        if key not in self.programs and key not in self._building:
            self._context.gl.checkpoint()  # a software renderer builds it here and now
            source, origins = generate(name, constants)
            self._building[key] = Program(self._context.gl, source), origins

    def program(self, name: str, **constants: Constant) -> Program:
        key = name, tuple(constants.items())
        if key not in self.programs:
            self.prepare(name, **constants)
            program, origins = self._building.pop(key)
            try:
                program.finish()
            except ShaderError as error:
                device, log = self._context.traits.name, _explain(str(error), origins)
                raise ShaderError(f"{device} cannot build {name}.comp: {log}") from None
            self.programs[key] = program
        return self.programs[key]
