"""Turns the sources in glsl/ into programs specialised by constants, and keeps them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from siftgpu.errors import ShaderError
from siftgpu.gpu.layouts import Declarations

if TYPE_CHECKING:
    from siftgpu.gpu.device import Device

GRID_WIDTH = 1024  # groups in a row; a grid's side may be limited to 65,535

# A range defines a macro that applies another to each number: `#define EACH(f) f(0) f(1) f(2)`.
# It unrolls what must stay in registers, where compilers would refuse or take minutes.
Constant = bool | int | float | tuple[float, ...] | range
Origin = tuple[str, int]  # a file and a line in it

_INCLUDE = re.compile(r'#include "(.+)"')
# How drivers name a line: "0:12(3):" (Mesa), "0(12) :" (NVIDIA), "0:12:" (AMD, Intel).
# glslang has "stdin:12:".
_LOGGED_LINE = re.compile(r"\b(?:0|stdin)(?::(\d+)(?:\(\d+\))?|\((\d+)\) ?):")


class Kernel(NamedTuple):
    """Names a program: a .comp file in glsl/, and the constants that it is built with."""

    name: str
    constants: tuple[tuple[str, Constant], ...]

    @classmethod
    def of(cls, name: str, **constants: Constant) -> Kernel:
        return cls(name, tuple(constants.items()))


class Program(Protocol):
    def finish(self) -> None:
        """Wait for the build, or raise a `ShaderError` with the driver's log."""


@cache
def read_source(name: str) -> str:
    return files("siftgpu.glsl").joinpath(name).read_text(encoding="utf-8")


def _define(name: str, value: Constant) -> str:
    if isinstance(value, range):
        return f"#define {name}(f) {' '.join(f'f({number})' for number in value)}"
    if isinstance(value, tuple):
        return f"#define {name} float[]({', '.join(f'{number:.9e}' for number in value)})"
    return f"#define {name} {f'{value:.9e}' if isinstance(value, float) else int(value)}"


def generate(kernel: Kernel, prelude: str) -> tuple[str, list[Origin]]:
    """Return a program's text, and where each of its lines comes from. Files are included once."""
    return _expand([prelude, f"{kernel.name}.comp"], dict(kernel.constants))


@cache
def _declarations(file: str) -> Declarations:
    return Declarations(_expand([file], {})[0])


@cache
def record(file: str, name: str) -> np.dtype[Any]:
    """Return the layout of a struct or block that a file declares or includes.

    A matrix is indexed by column first. The padding of a mat3 shows as a fourth row.
    """
    return _declarations(file).record(name)


@cache
def constant(file: str, name: str) -> int:
    """Return the value of a `const int` or `const uint` that a file declares or includes."""
    return _declarations(file).constant(name)


def _expand(sources: list[str], constants: dict[str, Constant]) -> tuple[str, list[Origin]]:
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

    for source in sources:
        include(source)
    return "\n".join(lines) + "\n", origins


def _explain(log: str, origins: list[Origin]) -> str:
    def locate(found: re.Match[str]) -> str:
        line = min(int(found[1] or found[2]), len(origins))
        return "{}:{}:".format(*origins[line - 1])

    return "; ".join(_LOGGED_LINE.sub(locate, log).strip().splitlines()[:3])


class ShaderBag:
    """The programs of one device. Image sizes are never constants, so they rebuild nothing."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.programs: dict[Kernel, Program] = {}
        self._building: dict[Kernel, tuple[Program, list[Origin]]] = {}

    def prepare(self, kernels: Iterable[Kernel]) -> None:
        """Start to build programs without waiting, so that the driver may overlap them."""
        for kernel in kernels:
            if kernel not in self.programs and kernel not in self._building:
                self._device.checkpoint()  # a software renderer builds it here and now
                source, origins = self._device.source(kernel)
                self._building[kernel] = self._device.program(source), origins

    def build(self, kernels: Sequence[Kernel]) -> dict[Kernel, Program]:
        """Return all programs, once these are among them."""
        self.prepare(kernels)
        for kernel in filter(self._building.__contains__, kernels):
            program, origins = self._building.pop(kernel)
            try:
                program.finish()
            except ShaderError as error:
                self._device.queue.check("building a program")  # which may be the true cause
                device, log = self._device.name, _explain(str(error), origins)
                raise ShaderError(f"{device} cannot build {kernel.name}.comp: {log}") from None
            self.programs[kernel] = program
        return self.programs
