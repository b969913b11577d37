"""Reads from a program what it must be given, which wgpu does not tell."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from enum import Enum, IntEnum
from typing import NamedTuple

from siftgpu.gpu.webgpu.spirv import instructions


class Kind(Enum):
    UNIFORM_BLOCK = 1
    READ_BLOCK = 2
    WRITTEN_BLOCK = 3
    TEXTURE = 4
    SAMPLER = 5
    IMAGE = 6
    ARGUMENTS = 7  # the block of all plain uniforms


class Binding(NamedTuple):
    number: int
    kind: Kind
    integers: bool = False  # whether a texture or an image holds them


class Argument(NamedTuple):
    offset: int
    format: str  # for `struct`


class Signature(NamedTuple):
    """Has only what the program uses."""

    bindings: dict[str, Binding]  # by name in lower case
    arguments: dict[str, Argument]


# The numbers are those of the SPIR-V specification, section 3.
class _Op(IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    INT = 21
    FLOAT = 22
    VECTOR = 23
    IMAGE = 25
    SAMPLER = 26
    STRUCT = 30
    POINTER = 32
    CONSTANT = 43
    VARIABLE = 59
    LOAD = 61
    ACCESS_CHAIN = 65
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72


_BLOCK, _NON_WRITABLE, _BINDING, _OFFSET = 2, 24, 33, 35  # decorations


def _string(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode()


class _Module:
    """The declarations of a module for Vulkan 1.0, as glslang writes it."""

    def __init__(self, code: bytes) -> None:
        self.operands: defaultdict[int, list[tuple[int, ...]]] = defaultdict(list)
        for _, opcode, operands in instructions(code):
            self.operands[opcode].append(operands)
        kinds = _Op.INT, _Op.FLOAT, _Op.VECTOR, _Op.IMAGE, _Op.SAMPLER, _Op.STRUCT, _Op.POINTER
        self.types = {each[0]: (op, each[1:]) for op in kinds for each in self.operands[op]}
        self.names = {each[0]: _string(each[1:]) for each in self.operands[_Op.NAME]}
        self.notes = {each[:2]: each[2:] for each in self.operands[_Op.DECORATE]}
        self.member_notes = {each[:3]: each[3:] for each in self.operands[_Op.MEMBER_DECORATE]}

    def binding(self, variable: int, kind: int) -> tuple[str, Binding]:
        (number,), (op, details) = self.notes[variable, _BINDING], self.types[kind]
        if op == _Op.SAMPLER:
            return self.names[variable], Binding(number, Kind.SAMPLER)
        if op == _Op.IMAGE:
            use = Kind.TEXTURE if details[5] == 1 else Kind.IMAGE
            return self.names[variable], Binding(number, use, self.types[details[0]][0] == _Op.INT)
        if (kind, _BLOCK) in self.notes:
            use = Kind.ARGUMENTS if self.names[kind] == "Arguments" else Kind.UNIFORM_BLOCK
            return self.names[kind].lower(), Binding(number, use)
        use = (
            Kind.READ_BLOCK if (kind, 0, _NON_WRITABLE) in self.member_notes else Kind.WRITTEN_BLOCK
        )
        return self.names[kind].lower(), Binding(number, use)

    def format(self, kind: int) -> str:
        op, details = self.types[kind]
        if op == _Op.VECTOR:
            return self.format(details[0]) * details[1]
        return "f" if op == _Op.FLOAT else "i" if details[1] else "I"

    def arguments(self, variable: int, kind: int) -> dict[str, Argument]:
        members = [
            Argument(self.member_notes[kind, index, _OFFSET][0], self.format(member))
            for index, member in enumerate(self.types[kind][1])
        ]
        values = {each[1]: each[2] for each in self.operands[_Op.CONSTANT]}
        used = {values[each[3]] for each in self.operands[_Op.ACCESS_CHAIN] if each[2] == variable}
        return {
            _string(each[2:]): members[each[1]]
            for each in self.operands[_Op.MEMBER_NAME]
            if each[0] == kind and each[1] in used
        }


def of_spirv(code: bytes) -> Signature:
    module, found = _Module(code), Signature({}, {})
    uses = _Op.LOAD, _Op.ACCESS_CHAIN, _Op.ARRAY_LENGTH
    used = {each[2] for op in uses for each in module.operands[op]}
    for pointer, variable, *_ in module.operands[_Op.VARIABLE]:
        kind = module.types[pointer][1][1]
        if variable in used and (variable, _BINDING) in module.notes:
            name, found.bindings[name] = module.binding(variable, kind)
            if found.bindings[name].kind is Kind.ARGUMENTS:
                found.arguments.update(module.arguments(variable, kind))
    return found


def of_wgsl(source: str) -> Signature:
    """Read the blocks of a program that has no other resources."""
    kinds = {
        "read": Kind.READ_BLOCK,
        "read_write": Kind.WRITTEN_BLOCK,
        "uniform": Kind.UNIFORM_BLOCK,
    }
    blocks = re.findall(r"@binding\((\d+)\) var<(?:storage, )?(\w+)> (\w+)", source)
    return Signature({name: Binding(int(number), kinds[use]) for number, use, name in blocks}, {})
