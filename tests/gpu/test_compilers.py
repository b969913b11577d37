"""Programs that child processes compile."""

import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest

import siftgpu
from siftgpu.gpu.gl import compilers
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.matching import sets

pytestmark = pytest.mark.opengl

DESCRIPTORS = np.random.default_rng(0).integers(0, 90, (70, 128), np.uint8)


def children_end():
    for thread in threading.enumerate():
        if thread.name == "siftgpu-compiler":
            thread.join()


def test_binaries_of_a_child_give_the_same_matches(own_device, monkeypatch):
    expected = siftgpu.match(DESCRIPTORS, DESCRIPTORS[::-1])
    kernels, compiled = list(own_device.shaders.programs), []
    own_device.shaders.programs.clear()
    own_device.call(lambda: own_device.memory.release_idle())
    with monkeypatch.context() as patch:
        elsewhere, uuid = compilers.compile_elsewhere, own_device.cuda_uuid
        patch.setattr(compilers, "compile_elsewhere", lambda _, *rest: elsewhere(uuid, *rest))
        patch.setattr(compilers, "children_to_spare", lambda: 1)
        patch.setattr(own_device, "cuda_uuid", b"any")
        patch.setattr(own_device.gl, "offers_compiler_threads", False)
        own_device.call(lambda: own_device.shaders.prepare_for_later(kernels))
    children_end()
    monkeypatch.setattr(GlProgram, "_compile", lambda program: compiled.append(program))
    found = siftgpu.match(DESCRIPTORS, DESCRIPTORS[::-1])
    assert len(found) == 70 and not compiled
    assert own_device.shaders.programs.keys() == set(kernels)
    np.testing.assert_array_equal(found.pairs, expected.pairs)


def test_a_child_without_the_gpu_or_with_a_bad_source_ends_in_silence(device, capfd):
    (untouched,) = compilers.compile_elsewhere(bytes(16), ["anything"], 1)
    failed, left = compilers.compile_elsewhere(device.cuda_uuid, ["no program", "more"], 1)
    children_end()
    assert failed.result() is None
    assert untouched.cancel() and left.cancel()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("outcome", ["not begun", "failed", "refused"])
def test_a_program_that_no_child_delivers_is_compiled_here(device, outcome):
    def build():
        source, future = device.source(sets.ARRANGE)[0], Future()
        expected = device.shaders.build([sets.ARRANGE])[sets.ARRANGE]
        if outcome != "not begun":
            spoilt = expected.binary()._replace(data=bytes(64))
            future.set_result(spoilt if outcome == "refused" else None)
        program = GlProgram(device.gl, source, future)
        program.finish()
        device.poll_errors("building")
        return program.blocks, expected.blocks

    found, expected = device.call(build)
    assert found == expected != {}


@pytest.mark.parametrize(
    ("cores", "program", "expected"), [(16, "python3", 3), (2, "python3", 0), (16, "qgis", 0)]
)
def test_children_need_cores_and_an_interpreter(cores, program, expected, monkeypatch):
    monkeypatch.setattr(compilers, "cores", lambda: cores)
    monkeypatch.setattr(sys, "executable", f"/usr/bin/{program}")
    assert compilers.children_to_spare() == expected
