"""Every program keeps to the GLSL that WebGPU takes, and to Apple's limits. See docs/design.md."""

import math
import re
import subprocess
from importlib.resources import files

import pytest

from siftgpu.config import PRESETS, make_config
from siftgpu.gpu import discovery, shaders
from siftgpu.gpu.shaders import Kernel
from siftgpu.gpu.webgpu import glslang
from tests.support import glsl
from tests.support.recording import Recorder

pytest.importorskip("wgpu")

# From Apple's "Metal Feature Set Tables", as wgpu's Metal back end has them.
SHARED_BYTES = 32_768
THREADS = 256  # of the 1024 that it lists, a program with many registers gets fewer
BUFFERS = 31 - 1  # wgpu passes the lengths of arrays in one


@pytest.fixture(scope="module")
def kernels():
    """The programs of each preset and each kind of work. Blurs that differ in width count once."""
    recorder = Recorder()
    for preset in PRESETS:
        recorder.extraction(make_config(preset), tile=True)
    recorder.extraction(make_config(), given=9).extraction(make_config(), pixel=(3, 4), batch=2)
    recorder.pair((500, 500), with_keypoints=False).pair((500, 500)).retrieval().registration()

    def kind(kernel):
        if kernel.name != "pyramid_blur":
            return kernel
        return tuple(each for each in kernel.constants if not re.match("EACH|TAPS|RADIUS", each[0]))

    found = [*{kind(each): each for each in recorder.recorded.kernels()}.values()]
    found.append(Kernel.of("buffer_fill"))
    sources = {file.name for file in files("siftgpu.glsl").iterdir() if file.name.endswith(".comp")}
    assert {f"{each.name}.comp" for each in found} == sources
    return found


def text(kernel):
    return shaders.generate(kernel, "prelude_webgpu.glsl")[0]


def test_every_program_is_within_apples_limits(kernels):
    for kernel in kernels:
        needs = glsl.needs(text(kernel))
        assert needs.shared_bytes <= SHARED_BYTES, kernel.name
        assert math.prod(needs.group_size) <= THREADS, kernel.name
        assert len(needs.storage) + 2 <= BUFFERS, kernel.name  # with the plan and the arguments


def test_every_program_builds(kernels):
    device = discovery.open_device("webgpu")
    built = device.call(lambda: device.shaders.build(kernels))
    assert all(built[kernel].signature.bindings for kernel in kernels)


def test_every_program_translates_to_metals_language(kernels, tmp_path):
    """By SPIRV-Cross. On a Mac naga does it, so what naga is known to refuse must not be needed."""
    for kernel in kernels:
        (tmp_path / "a.spv").write_bytes(glslang.compiled(text(kernel)))
        command = ["spirv-cross", tmp_path / "a.spv", "--msl", "--msl-version", "20300"]
        metal = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "kernel void" in metal, kernel.name
        assert not re.search("spvInverse|spvOuter|outerProduct|mulhi", metal), kernel.name
