"""Programs that child processes compile."""

import sys
import threading
from concurrent.futures import Future
from functools import partial

import numpy as np
import pytest

import siftgpu
from siftgpu.errors import ShaderError
from siftgpu.gpu.gl import compilers
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.matching import sets

pytestmark = pytest.mark.opengl

DESCRIPTORS = np.random.default_rng(0).integers(0, 90, (70, 128), np.uint8)


def children_end():
    for thread in threading.enumerate():
        if thread.name == "siftgpu-compiler":
            thread.join()


@pytest.fixture
def missed(own_device, monkeypatch, tmp_path):
    """A device whose driver has had to compile, with one child to spare and an empty cache."""
    monkeypatch.setenv("__GL_SHADER_DISK_CACHE_PATH", str(tmp_path))
    monkeypatch.setattr(compilers, "children_to_spare", lambda: 1)
    monkeypatch.setattr(
        own_device, "programs_for_later", partial(compilers.start_programs, own_device)
    )
    own_device.gl.has_compiled = True
    return own_device


def test_a_childs_binaries_give_the_same_matches_now_and_in_later_runs(missed, monkeypatch):
    expected = siftgpu.match(DESCRIPTORS, DESCRIPTORS[::-1])
    kernels, compiled = list(missed.shaders.programs), []
    monkeypatch.setattr(GlProgram, "_compile", lambda program: compiled.append(program))
    for _ in "now", "later":
        missed.shaders.programs.clear()
        siftgpu.release_memory()
        missed.call(lambda: missed.shaders.prepare_for_later(kernels))
        children_end()
        found = siftgpu.match(DESCRIPTORS, DESCRIPTORS[::-1])
        assert len(found) == 70 and not compiled
        assert missed.shaders.programs.keys() == set(kernels)
        np.testing.assert_array_equal(found.pairs, expected.pairs)
        monkeypatch.setattr(compilers, "children_to_spare", lambda: 0)


@pytest.mark.parametrize("has_the_gpu", [False, True])
def test_a_child_that_fails_leaves_the_error_to_the_parent(missed, has_the_gpu, monkeypatch, capfd):
    if not has_the_gpu:
        monkeypatch.setattr(missed, "cuda_uuid", bytes(16))
    sources = ["no program", missed.source(sets.ARRANGE)[0]]
    bad, good = missed.call(lambda: missed.programs_for_later(sources))
    children_end()
    with pytest.raises(ShaderError):
        missed.call(bad.finish)
    missed.call(good.finish)
    assert good.blocks and "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("outcome", ["not begun", "failed", "refused"])
def test_a_program_that_no_child_delivers_is_compiled_here(device, outcome):
    def build():
        source, future = device.source(sets.ARRANGE)[0], Future()
        expected = device.shaders.build([sets.ARRANGE])[sets.ARRANGE]
        if outcome != "not begun":
            spoilt = expected.binary()[:4] + bytes(64)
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
