"""What only the WebGPU back end does. These run whichever back end the other tests use."""

import sys
from itertools import product

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.errors import ContextLostError, DeviceError, OutOfMemoryError
from siftgpu.gpu import discovery, shaders
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import EVERYTHING
from siftgpu.gpu.webgpu import glslang
from siftgpu.twoview import stream
from siftgpu.viewer.output import render
from tests.support.compare import assert_same, cosines, nearest
from tests.support.processes import run_python
from tests.support.scenes import photo

pytest.importorskip("wgpu")
ROWS = np.random.default_rng(0).integers(0, 256, (300, 128), np.uint8)
EMPTY_PROGRAM = "#version 430\nlayout(local_size_x = 1) in;\nvoid main() {}"


@pytest.fixture
def new_finder(monkeypatch):
    monkeypatch.setattr(discovery, "finder", discovery.Finder())


@pytest.fixture
def webgpu():
    return discovery.open_device("webgpu")


@pytest.mark.opengl
def test_features_agree_with_opengls():
    theirs, ours = (Sift("classic", device=d).extract(photo(160, 120)) for d in (None, "webgpu"))
    places, distances = nearest(theirs.keypoints, ours.keypoints)
    alike = (distances < 0.05) & (cosines(theirs.descriptors, ours.descriptors[places]) > 0.999)
    assert alike.sum() >= 0.99 * max(len(theirs), len(ours)) > 100


def test_packed_bytes_give_the_matches_that_floats_give(new_finder, monkeypatch):
    first, second = ROWS.copy(), np.roll(ROWS, 1, axis=0)[:260] ^ 3
    first[0], second[5] = 0, 255
    found = []
    for packs in (True, False):  # a Mac does not
        monkeypatch.setattr(discovery, "finder", discovery.Finder())
        device = discovery.open_device("webgpu")
        device.packs_bytes = packs
        found.append(siftgpu.match(first, second, ratio=1, device="webgpu"))
        assert any("dot4" in each.source for each in device.shaders.programs.values()) == packs
    bundle = shaders.constant("match_bundle.glsl", "BUNDLE")
    assert f"const BUNDLE = {bundle};" in shaders.read_source("match_distances.wgsl")
    assert len(found[0]) >= 258
    np.testing.assert_array_equal(found[0].pairs, found[1].pairs)
    np.testing.assert_array_equal(found[0].distance, found[1].distance)


def test_a_stream_as_on_a_gpu_gives_the_same_bytes(new_finder, monkeypatch):
    """There, passes are held back while a batch is awaited."""
    sets = [ROWS[: 200 + n] for n in range(3)]
    pairs = [(0, 1), (2, 1), (0, 2)] * 3
    expected = [siftgpu.match(sets[a], sets[b], device="webgpu").pairs for a, b in pairs]
    monkeypatch.setattr(discovery.open_device("webgpu"), "software", False)
    monkeypatch.setattr(stream, "GPU_PACE", stream.GPU_PACE._replace(pairs=2))
    for found, wanted in zip(
        siftgpu.match_many(sets, pairs, device="webgpu"), expected, strict=True
    ):
        assert len(found) >= 200
        np.testing.assert_array_equal(found.pairs, wanted)


@pytest.mark.parametrize("host", [False, True])
def test_fills_and_writes_take_effect_in_their_order(webgpu, host):
    def work():
        words = DeviceArray(webgpu.buffer(8000, host=host), 0, (2000,), np.uint32)
        first, second = webgpu.commands(), webgpu.commands()
        first.fill(words, 1)
        second.fill(words[64:1100], 3)
        second.barrier(EVERYTHING)
        webgpu.execute(first)
        words[:100].upload(np.full(100, 2))
        webgpu.submit(second, "filling").wait()
        found, view = words.download(), words[64:1100].view()
        words.buffer.close()
        return found, view.sum()  # which outlives its buffer

    found, total = webgpu.call(work)
    np.testing.assert_array_equal(found, np.repeat([2, 3, 1], [64, 1036, 900]))
    assert total == 3 * 1036


def test_a_destroyed_device_is_reported_and_the_next_call_works(new_finder, webgpu):
    image, sift = photo(40, 32), Sift("classic", descriptors=False, device="webgpu")
    expected = sift.extract(image)
    webgpu.call(webgpu.raw.destroy)
    with pytest.raises(ContextLostError, match="the next call starts afresh"):
        sift.extract(image)
    assert len(expected) > 0
    assert_same(sift.extract(image), expected)


def test_too_large_a_buffer_is_a_lack_of_memory(webgpu):
    held = webgpu.memory.bytes_held
    with pytest.raises(OutOfMemoryError, match="allocating"):
        webgpu.call(lambda: webgpu.buffer(2**63))
    assert webgpu.memory.bytes_held == held


def test_without_glslang_the_error_says_how_to_install_it(new_finder, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match=r"brew install glslang.*conda-forge.*glslang-tools"):
        siftgpu.match(ROWS, ROWS, device="webgpu")


def test_without_wgpu_the_error_names_the_extra(new_finder, monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(DeviceError, match=r"siftgpu\[webgpu\]"):
        siftgpu.match(ROWS, ROWS, device="webgpu")


@pytest.mark.parametrize(
    "damage", ["sys.modules['cffi'] = None", "os.environ['WGPU_LIB_PATH'] = 'no such library'"]
)
def test_a_damaged_wgpu_is_one_more_way_that_failed(damage):
    said = run_python(f"""
        import os, sys, siftgpu
        {damage}
        try:
            siftgpu.extract([[0]], device="webgpu")
        except siftgpu.SiftError as error:
            print(error)
    """)
    assert "WebGPU: wgpu cannot be loaded" in said


def test_a_program_is_compiled_once_unless_its_file_is_damaged(monkeypatch, tmp_path):
    runs, run = [], glslang.subprocess.run
    monkeypatch.setattr(glslang.subprocess, "run", lambda *a, **k: runs.append(a) or run(*a, **k))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = glslang.compiled(EMPTY_PROGRAM)
    assert (glslang.compiled(EMPTY_PROGRAM), len(runs)) == (code, 1)
    (stored,) = tmp_path.glob("siftgpu/*")
    stored.write_bytes(stored.read_bytes()[:-4])
    assert (glslang.compiled(EMPTY_PROGRAM), len(runs)) == (code, 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))  # where no folder can be made
    assert (glslang.compiled(EMPTY_PROGRAM), len(runs)) == (code, 3)


STAND_INS = """
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Given { uvec2 given[]; };
layout(std430, binding = 1) writeonly buffer Found { uvec4 found[]; };
void main() {
    uint i = gl_LocalInvocationIndex, a = given[i].x, b = given[i].y, high, low;
    umulExtended(a, b, high, low);
    vec2 floats = uintBitsToFloat(given[i]);
    found[2u * i] = uvec4(high, low, is_less(floats.x, floats.y), is_at_most(floats.x, floats.y));
    found[2u * i + 1u] = uvec4(bitCount(a), findLSB(a) + 1, findMSB(a) + 1, int(a >> 1) % 41);
}
"""


def test_the_preludes_stand_ins_are_exact(webgpu, monkeypatch):
    special = [0, 1 << 23, 0x3F800000, 0x7F800000, 0x7FC00000, 0x80000000, 0xFF800000, 0xFFFFFFFF]
    given = np.array(list(product(special, special)), np.uint32)
    read = shaders.read_source
    monkeypatch.setattr(shaders, "read_source", lambda f: STAND_INS if f == "t.comp" else read(f))

    def work():
        commands, inputs, outputs = webgpu.commands(), webgpu.buffer(512), webgpu.buffer(2048)
        inputs.write(given)
        commands.dispatch(
            shaders.Kernel.of("t"), (1,), then=EVERYTHING, given=inputs, found=outputs
        )
        webgpu.submit(commands, "testing").wait()
        found = outputs.read((64, 8), np.uint32)
        inputs.close(), outputs.close()
        return found.tolist()

    for (a, b), (x, y), found in zip(
        given.tolist(), given.view("f4").tolist(), webgpu.call(work), strict=True
    ):
        assert found[:4] == [*divmod(a * b, 2**32), x < y, x <= y]
        assert found[4:7] == [a.bit_count(), (a & -a).bit_length(), a.bit_length()]
        assert found[7] == a // 2 % 41


def test_the_viewer_and_cuda_say_that_they_need_opengl():
    with pytest.raises(DeviceError, match="viewer draws with OpenGL"):
        render(None, "webgpu")
    with pytest.raises(DeviceError, match=r"on_device needs CUDA.*OpenGL"):
        Sift("classic", device="webgpu").extract(photo(40, 32), on_device=True)


def test_looking_for_devices_without_a_desktop_prints_nothing_and_leaves_no_variable():
    code = """
        import os
        os.dup2(1, 2)
        import siftgpu
        siftgpu.devices()
        assert "NODEVICE_SELECT" not in os.environ
    """
    assert run_python(code, XDG_RUNTIME_DIR=None, SIFTGPU_WEBGPU=None) == ""
