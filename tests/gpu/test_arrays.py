"""What stages are built from: shared records, named arguments, device arrays and the budget."""

import numpy as np
import pytest

import siftgpu
from siftgpu.gpu import shaders
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import EVERYTHING
from siftgpu.gpu.layouts import Declarations
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel
from tests.support.scenes import photo

RECORDS = """
const uint PAIR = 2u, THREE = 0x3u, SUM = PAIR + THREE;
struct Inner { float a; vec3 b; int c; };  // vec4 not_this;
struct Outer { uint a, b[THREE]; ivec2 c; mat3 d; Inner e[PAIR]; mat2 f; vec3 g[2]; mat4 h; };
layout(local_size_x = 1) in;
layout(std140, binding = 0) uniform Given { float first; Outer given[2]; };
layout(std430, binding = 0) writeonly buffer Copied { Outer copied[]; };
uniform int row;
uniform uvec2 added;
uniform vec3 colour;
uniform float unused;
void main() {
    Outer one = given[row];
    one.a = added.x + added.y;
    one.e[0].b = colour;
    copied[row] = one;
}
"""


def test_layouts_and_arguments_are_those_that_the_driver_uses(device, monkeypatch):
    rows = 3 if device.backend == "webgpu" else 2  # whose uniform blocks cannot hold a mat2
    text = RECORDS.replace("mat2 f", f"mat2x{rows} f")
    read = shaders.read_source
    monkeypatch.setattr(shaders, "read_source", lambda f: text if f == "records.comp" else read(f))
    declared = Declarations(text)
    given = np.zeros((), declared.record("Given"))
    given[None].view(np.float32)[:] = np.arange(1, 1 + given.nbytes // 4)

    def run():
        scratch, commands, kernel = Scratch(device), device.commands(), Kernel.of("records")
        uniforms = scratch.array("given", (), given.dtype)
        uniforms.upload(given)
        buffer = scratch.room("copied", 1024, device.buffer)
        blocks = {
            "given": uniforms,
            "copied": DeviceArray(buffer, 256, (2,), declared.record("Outer")),
        }
        for row in range(2):
            arguments = {"row": row, "added": (2**31, 5), "colour": (0.5, 1, 2), "unused": 1}
            commands.dispatch(kernel, (1, 1), then=EVERYTHING, arguments=arguments, **blocks)
        device.submit(commands, "copying").wait()
        return blocks["copied"].download()

    copied, given = device.call(run), given["given"]
    assert declared.constant("THREE") == 3
    with pytest.raises(ValueError, match="PAIR"):
        declared.constant("SUM")
    assert (copied["a"] == 2**31 + 5).all()
    assert (copied["e"]["b"][:, 0] == (0.5, 1, 2)).all()
    for found, wanted in (
        (copied["b"], given["b"][..., 0]),
        (copied["c"], given["c"]),
        (copied["d"][..., :3], given["d"][..., :3]),
        (copied["e"][:, 1], given["e"][:, 1]),
        (copied["f"][..., :rows], given["f"][..., :rows]),
        (copied["g"][..., :3], given["g"][..., :3]),
        (copied["h"], given["h"]),
    ):
        np.testing.assert_array_equal(found, wanted)


def test_records_and_constants_are_found_through_includes():
    assert shaders.record("describe_orient.comp", "Keypoint").itemsize == 96
    assert shaders.constant("describe_orient.comp", "SIDE") == 18


@pytest.mark.parametrize("host", [False, True])
def test_rows_of_a_device_array_go_up_and_come_down(device, host):
    rows = np.arange(30, dtype=np.int16).reshape(10, 3)

    def run():
        array = DeviceArray(
            Scratch(device).array("rows", (512,), "u1", host=host).buffer,
            256,
            rows.shape,
            rows.dtype,
        )
        array.upload(rows)
        array[8:].upload(-rows[:2])
        with pytest.raises(ValueError, match="cannot fill"):
            array[7:].upload(rows)
        return array[7:].download(), array[4:4].download()

    some, none = device.call(run)
    np.testing.assert_array_equal(some, [rows[7], -rows[0], -rows[1]])
    assert none.shape == (0, 3)


def test_idle_storage_gives_way_when_the_budget_would_be_passed(device, monkeypatch):
    memory = device.memory
    monkeypatch.setattr(memory, "fixed_budget", memory.bytes_held + 120_000)
    old, recent, new = device.call(lambda: [Scratch(device) for _ in range(3)])
    for scratch in (old, recent, new):
        device.call(lambda scratch=scratch: scratch.room("a", 40_000, device.buffer))
    assert [bool(each.bytes_held) for each in (old, recent, new)] == [False, True, True]
    assert (old.generation, recent.generation) == (1, 0)

    recent.pinned = True
    device.call(lambda: (new.room("a", 1, device.buffer), old.room("a", 40_000, device.buffer)))
    assert all(each.bytes_held for each in (old, recent, new))
    recent.pinned = False


def test_release_memory_frees_what_extract_and_match_keep(device):
    empty = device.memory.bytes_held
    for _ in range(2):
        features = siftgpu.extract(photo(60, 50), preset="classic")
        assert len(siftgpu.match(features, features)) > 10
        assert device.memory.bytes_held > empty
        siftgpu.release_memory()
        assert device.memory.bytes_held == empty
