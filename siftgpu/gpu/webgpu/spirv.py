"""Reads a module of SPIR-V as instructions, and mends the one that naga gets wrong."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_HEADER_WORDS = 5
_SIGNED_REMAINDER, _SIGNED_MODULO = 138, 139


def instructions(code: bytes) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Yield each instruction's offset in bytes, its opcode and its operands."""
    words, at = struct.unpack(f"<{len(code) // 4}I", code), _HEADER_WORDS
    while at < len(words):
        end = at + (words[at] >> 16)
        yield 4 * at, words[at] & 0xFFFF, words[at + 1 : end]
        at = end


def with_exact_remainders(code: bytes) -> bytes:
    """Turn OpSMod, which naga computes in floats, into OpSRem.

    The two differ only for negative operands, for which GLSL's % is undefined.
    """
    mended = bytearray(code)
    for offset, opcode, _ in instructions(code):
        if opcode == _SIGNED_MODULO:
            struct.pack_into("<H", mended, offset, _SIGNED_REMAINDER)
    return bytes(mended)
