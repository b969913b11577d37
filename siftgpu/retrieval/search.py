"""The exact search of an inverted file on the device.

As many shards of rows as fit stay there, while all shards of columns pass by. Two images meet only
on the words that they share, and nothing but each row's best comes back.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import BUFFERS, EVERYTHING, NOTHING, Commands, Variable
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Memory, Scratch
from siftgpu.gl.resources import Fence
from siftgpu.retrieval.index import MEMBER, SHARD, Ranking, Shard
from siftgpu.retrieval.signatures import MOST_FEATURES
from siftgpu.shaderbag import ShaderBag

_MOST_ENTRIES = SHARD * MOST_FEATURES  # their codes fill the 16 MiB that a block is sure to span
_SHARD_BYTES = 36 * 2**20  # on the device, at most, with its scores and its best
_MOST_BYTES = 8 * 2**30

Arrays = dict[str, DeviceArray]  # by block name


def search(
    context: Context,
    rows: Sequence[Shard],
    columns: Sequence[Shard],
    wanted: int,
    max_memory: int | None = None,
) -> Generator[Ranking, None, None]:
    """For each shard of `rows`, its images' `wanted` most alike among those of `columns`."""
    allowed = context.call(lambda: context.resident(Memory).allowance(max_memory))
    height = max(int(min(allowed / 2, _MOST_BYTES)) // _SHARD_BYTES, 1)
    for top in range(0, len(rows), height):
        band = (rows[index] for index in range(top, min(top + height, len(rows))))
        yield from context.call(partial(_search_band, context, band, columns, wanted))


def _search_band(
    context: Context, band: Iterable[Shard], columns: Sequence[Shard], wanted: int
) -> list[Ranking]:
    scratch, commands, column_count = Scratch(context), Commands(context.gl), Variable()
    try:
        rows = []
        for index, shard in enumerate(band):
            rows.append(_stored(scratch, index, shard, wanted))
            passing = _passing(scratch, len(shard.starts))
            commands.fill(rows[-1]["scores"], 0)
            commands.fill(rows[-1]["best"], 0)
        commands.barrier(EVERYTHING)
        commands.run()

        commands = Commands(context.gl)
        record_pass(commands, context.resident(ShaderBag), rows, passing, column_count)
        for shard in columns:  # each is read while the device works on the one before
            Fence(context).wait("searching for similar images")
            context.gl.checkpoint()
            column_count.value = len(shard.members)
            for array, data in zip(passing.values(), shard, strict=True):
                array[: len(data)].upload(data)
            commands.run()
        Fence(context).wait("searching for similar images")
        keys = (arrays["best"].download() for arrays in rows)
        return [Ranking(~each[..., 1], each[..., 0].view(np.float32)) for each in keys]
    finally:
        scratch.release()
        context.resident(Memory).unregister(scratch)


def _stored(scratch: Scratch, index: int, shard: Shard, wanted: int) -> Arrays:
    count = len(shard.members)
    arrays = {
        "scores": scratch.array(f"scores {index}", (count, SHARD), np.uint32),
        "best": scratch.array(f"best {index}", (count, wanted, 2), np.int32),
    }
    given: dict[str, Any] = {"rows": shard.members, "rowcodes": shard.codes}
    for name, data in (given | {"rowowners": shard.owners}).items():
        arrays[name] = scratch.array(f"{name} {index}", data.shape, data.dtype)
        arrays[name].upload(data)
    return arrays


def _passing(scratch: Scratch, starts: int) -> Arrays:
    """Room for any shard, in the order of its fields."""
    return {
        "columns": scratch.array("columns", (SHARD,), MEMBER),
        "codes": scratch.array("codes", (_MOST_ENTRIES, 4), np.uint32),
        "owners": scratch.array("owners", (_MOST_ENTRIES,), np.uint32),
        "starts": scratch.array("starts", (starts,), np.uint32),
    }


def record_pass(
    commands: Commands,
    shaders: ShaderBag,
    rows: Sequence[Arrays],
    passing: Arrays,
    column_count: Variable,
) -> None:
    """Every shard of rows against the one of columns. The rows' shards share no output."""
    scores, ranks = shaders.program("retrieval_scores"), shaders.program("retrieval_ranks")
    for arrays in rows:
        if entries := len(arrays["rowowners"]):
            groups, arguments = (-(-entries // 128), 1), {"entry_count": entries}
            commands.dispatch(
                scores, groups, then=NOTHING, arguments=arguments, **arrays, **passing
            )
            commands.flush()
    commands.barrier(BUFFERS)
    for arrays in rows:
        count, wanted, _ = arrays["best"].shape
        commands.dispatch(
            ranks,
            (count, 1),
            then=NOTHING,
            arguments={"column_count": column_count, "wanted": wanted},
            **arrays,
            **passing,
        )
    commands.barrier(EVERYTHING)
    commands.flush()
