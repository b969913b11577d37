"""Finds missing memory barriers, which llvmpipe hides by running one command at a time.

It follows every OpenGL call of the tests. What a dispatch may write, judging by its blocks'
qualifiers, must not be touched again before a barrier for that way of access (OpenGL 4.3, section
7.12.2). Ranges that do not overlap need none.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import wraps
from itertools import count
from weakref import WeakKeyDictionary

from siftgpu.gpu.gl import api
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.gpu.gl.resources import MappedBuffer

MISSING = []  # one line for each race
overlooks = bool  # a test may have this say True of a barrier, as if it had not been issued
BITS = {
    "storage block": api.SHADER_STORAGE_BARRIER_BIT,
    "sampler": api.TEXTURE_FETCH_BARRIER_BIT,
    "image": api.SHADER_IMAGE_ACCESS_BARRIER_BIT,
    "uniform block": 0x0004,
    "transfer": 0x0200,
    "mapping": 0x4000,
}
BLOCKS = {api.SHADER_STORAGE_BUFFER: "storage block", api.UNIFORM_BUFFER: "uniform block"}
WHOLE = 0, float("inf")


@dataclass
class Write:
    program: str
    start: int
    end: float
    barriers: int = 0  # the bits issued since


class Watcher:
    """One context's bindings and unsettled writes. Its capitalised methods are OpenGL's calls."""

    def __init__(self):
        self.programs, self.program, self.bound = {}, None, {}
        self.writes = defaultdict(list)  # by ("buffer" or "texture", name)

    def learn(self, program):
        text = re.sub(r"//.*", "", program.source)
        declared = re.findall(r"([\w ]*)\bbuffer (\w+)", text)
        written = {name.lower() for qualifiers, name in declared if "readonly" not in qualifiers}
        uses = [
            (BLOCKS[target], (target, point), name, name in written)
            for name, (target, point) in program.blocks.items()
        ]
        for way, name in ("sampler", program.sampler), ("image", program.image):
            uses += [(way, way, name, way == "image")] if name else []
        title = re.search(r"// (\w+\.comp)", program.source)
        self.programs[program.name] = title[1] if title else "a program", uses

    def touch(self, who, way, storage, start, end):
        for write in self.writes.get(storage, ()):
            if write.start < end and start < write.end and not write.barriers & BITS[way]:
                MISSING.append(f"no barrier between {write.program} and the {way} {who}")

    def transfer(self, offset, size):
        storage = "buffer", self.bound[api.COPY_WRITE_BUFFER]
        self.touch("after it", "transfer", storage, offset, offset + size)

    def UseProgram(self, name):
        self.program = name

    def BindBuffer(self, target, name):
        self.bound[target] = name

    def BindBufferRange(self, target, point, name, offset, size):
        self.bound[target, point] = ("buffer", name), offset, offset + size
        if offset % 256:
            MISSING.append(f"a block is bound at {offset}, which not every driver allows")

    def BindTexture(self, target, name):
        self.bound["sampler"] = ("texture", name), *WHOLE

    def BindImageTexture(self, unit, name, *_):
        self.bound["image"] = ("texture", name), *WHOLE

    def DispatchCompute(self, *groups):
        title, uses = self.programs[self.program]
        for way, place, name, _ in uses:
            self.touch(f"`{name}` of {title}", way, *self.bound[place])
        for storage, start, end in (self.bound[place] for _, place, _, writes in uses if writes):
            others = [w for w in self.writes[storage] if (w.start, w.end) != (start, end)]
            self.writes[storage] = [*others, Write(title, start, end)]

    def MemoryBarrier(self, bits):
        if overlooks():
            return
        if bits == api.ALL_BARRIER_BITS:
            self.writes.clear()
        for writes in self.writes.values():
            for write in writes:
                write.barriers |= bits

    def BufferSubData(self, target, offset, size, data):
        self.transfer(offset, size)

    GetBufferSubData = BufferSubData

    def ClearBufferSubData(self, target, format, offset, size, *_):
        self.transfer(offset, size)

    def CopyBufferSubData(self, source, target, source_offset, target_offset, size):
        for place, offset in ((source, source_offset), (target, target_offset)):
            self.touch("after it", "transfer", ("buffer", self.bound[place]), offset, offset + size)

    def DeleteBuffers(self, count, name):
        self.writes.pop(("buffer", name._obj.value), None)

    def DeleteTextures(self, count, name):
        self.writes.pop(("texture", name._obj.value), None)


def unnoticed(work, patch):
    """Count the barriers of some work, and list those whose absence would not be noticed."""

    def without(barrier):
        numbers = count()
        patch.setattr(f"{__name__}.overlooks", lambda: next(numbers) == barrier)
        work()
        found, MISSING[:] = MISSING[:], []
        return found, next(numbers)

    work()  # allocating has barriers of its own
    found, total = without(None)
    assert not found
    return total, [number for number in range(total) if not without(number)[0]]


def watch_all_contexts():
    watchers = WeakKeyDictionary()
    entry_point, finish = api.Api.__getattr__, GlProgram.finish
    view = MappedBuffer.view

    def watcher(gl):
        return watchers.setdefault(gl, Watcher())

    def watched_entry_point(gl, name):
        function = entry_point(gl, name)
        if note := getattr(watcher(gl), name, None):

            def watched(*arguments):
                note(*(getattr(each, "value", each) for each in arguments))
                return function(*arguments)

            watched.argtypes = function.argtypes
            setattr(gl, name, watched)
        return getattr(gl, name)

    @wraps(finish)
    def watched_finish(program):
        finish(program)
        watcher(program._gl).learn(program)

    def watched_view(buffer, shape, dtype, offset=0):
        array, storage = view(buffer, shape, dtype, offset), ("buffer", buffer.name)
        watcher(buffer.gl).touch("after it", "mapping", storage, offset, offset + array.nbytes)
        return array

    api.Api.__getattr__, GlProgram.finish = watched_entry_point, watched_finish
    MappedBuffer.view = watched_view
