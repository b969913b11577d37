"""The programs that the shader bag generates."""

import math
from importlib.resources import files
from itertools import count, product

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.config import PRESETS, make_config
from siftgpu.errors import ShaderError
from siftgpu.extraction.atlas import Region, lay_out, octave_range
from siftgpu.gpu import shaders
from siftgpu.gpu.gl import api, program
from siftgpu.gpu.shaders import Kernel, ShaderBag
from tests.support import glsl
from tests.support.compare import assert_same
from tests.support.recording import Recorder
from tests.support.scenes import clouds, photo

# What OpenGL 4.3 guarantees, from ARB_compute_shader and ARB_shader_storage_buffer_object.
GROUPS_PER_SIDE = 65_535
GROUP_SIZE = 1024, 1024, 64
INVOCATIONS = 1024
SHARED_BYTES = 32_768
STORAGE_BINDINGS = 8
BLOCK_BYTES = 2**24
OFFSET_ALIGNMENT = 256
OUTPUT_RESOURCES = 8  # images and storage blocks together
TEXTURE_UNITS = 16


@pytest.fixture(scope="module")
def programs():
    """The text of the programs for every value of each option. None is compiled."""
    recorder = Recorder()
    for preset in PRESETS:
        recorder.extraction(make_config(preset), tile=True)
    recorder.extraction(make_config(), given=9)
    recorder.extraction(make_config(), batch=2)
    for levels, first_octave in product(range(1, 11), range(-2, 2)):
        recorder.extraction(make_config(levels=levels, first_octave=first_octave))
    for pixel in product((1, 3, 4), (1, 2, 4)):
        recorder.extraction(make_config(), pixel=pixel)
    flags = "upright", "subpixel", "darkness_adaptivity", "domain_size_pooling", "affine_shape"
    for peaks, *values in product(range(1, 5), *[(False, True)] * len(flags)):
        options = dict(zip(flags, values, strict=True))
        recorder.extraction(make_config(max_orientations=peaks, **options))
    for with_keypoints in (False, True):
        recorder.pair((500, 500), with_keypoints)
    recorder.retrieval().registration()
    return [
        (each.name, shaders.generate(each, "prelude_opengl.glsl")[0])
        for each in recorder.recorded.kernels()
    ]


def test_every_program_is_within_the_guaranteed_limits(programs):
    sources = {file.name for file in files("siftgpu.glsl").iterdir() if file.name.endswith(".comp")}
    assert {f"{name}.comp" for name, _ in programs} == sources - {"buffer_fill.comp"}
    for name, text in programs:
        needs = glsl.needs(text)
        assert text.startswith("#version 430 core\n") and not needs.extensions, name
        assert np.all(np.less_equal(needs.group_size, GROUP_SIZE)), name
        assert 1 < math.prod(needs.group_size) <= INVOCATIONS, name
        assert needs.shared_bytes <= SHARED_BYTES, name
        assert len(set(needs.storage)) == len(needs.storage), name
        assert max(needs.storage, default=0) < STORAGE_BINDINGS, name
        assert 0 < len(needs.storage) + needs.images <= OUTPUT_RESOURCES, name
        assert needs.samplers <= TEXTURE_UNITS, name


def test_the_needs_of_a_program_are_read_rightly():
    text = """
        #define SIDE (2 * HALF)  // shared float not_this[9];
        #define HALF 5
        #define ROWS(n) ((n) / 2 + 1)
        const int A = ROWS(SIDE + 1), B = A > 5 ? 3 : 4;
        layout(local_size_x = SIDE, local_size_y = 4) in;
        layout(r32f, binding = 0) writeonly uniform image2DArray target;
        layout(binding = 0) uniform sampler2DArray source;
        #if HALF > 9 || !SIDE
        layout(std430, binding = 1) buffer First { uint first[]; };
        #elif HALF == 5
        layout(std430, binding = 9) readonly buffer Second { uint second[]; };
        #else
        shared float unused[1000];
        #endif
        shared vec3 table[A][B + 1u], one;
    """
    assert glsl.needs(text) == ((10, 4, 1), 16 * (6 * 4 + 1), [9], 1, 1, [])


def test_the_largest_work_is_within_the_guaranteed_limits():
    recorder = Recorder()
    recorder.pair((1_000_000, 70_000), with_keypoints=False)
    recorder.pair((500_000, 70_000))
    recorder.retrieval()
    ranges = [block.part() for step in recorder.dispatches() for block in step.resources.values()]
    assert max(part.size for part in ranges) <= BLOCK_BYTES
    assert not any(part.offset % OFFSET_ALIGNMENT for part in ranges)
    for preset in PRESETS:
        recorder.extraction(make_config(preset), (16_384, 16_384), tile=True)
    grids = [step.groups for step in recorder.dispatches()]
    assert max(map(math.prod, grids)) > GROUPS_PER_SIDE >= max(map(max, grids))


def test_a_compile_error_names_the_file_and_line(device, monkeypatch):
    sources = {
        "outer.comp": '// one\n#include "inner.glsl"\nvoid main() { int a = OUTER; }',
        "inner.glsl": "layout(local_size_x = 1) in;\n\n\nvoid inner() { int b = INNER; }\n",
    }
    monkeypatch.setattr(shaders, "read_source", lambda name: sources.get(name, ""))
    bag = ShaderBag(device)
    with pytest.raises(ShaderError, match=r"outer\.comp: inner\.glsl:4: .*INNER") as error:
        device.call(lambda: bag.build([Kernel.of("outer", OUTER=1)]))
    assert device.name in str(error.value)
    assert "\n" not in str(error.value)
    with pytest.raises(ShaderError, match=r"outer\.comp:3: .*OUTER"):
        device.call(lambda: bag.build([Kernel.of("outer", INNER=1)]))


@pytest.mark.parametrize(
    ("offered", "seconds", "requests"), [(True, 0.004, 0), (True, 0.1, 1), (False, 0.1, 0)]
)
@pytest.mark.opengl
def test_compiler_threads_start_only_after_a_miss_of_the_cache(
    device, monkeypatch, offered, seconds, requests
):
    """They would add 0.15 s to the exit of a short process on NVIDIA's driver."""
    asked, source = [], "#version 430\nlayout(local_size_x = 1) in;\nvoid main() {}"
    monkeypatch.setattr(program, "thread_time", count(0, seconds).__next__)
    monkeypatch.setattr(device.gl, "offers_compiler_threads", offered)
    monkeypatch.setitem(vars(device.gl), "MaxShaderCompilerThreadsARB", asked.append)
    for _ in range(3):
        device.call(lambda: device.program(source).finish())
    assert len(asked) == requests


@pytest.mark.opengl
def test_opening_a_device_starts_no_compiler_threads(request, monkeypatch):
    asked = []
    monkeypatch.setattr(api.Api, "MaxShaderCompilerThreadsARB", asked.append, raising=False)
    assert request.getfixturevalue("own_device").gl.offers_compiler_threads
    assert not asked


@pytest.mark.parametrize("place", ["0:2(17):", "0(2) :", "ERROR: 0:2:"])
def test_each_vendors_way_to_name_a_line_is_understood(place):
    explained = shaders._explain(f"{place} bad", [("a.comp", 1), ("b.glsl", 70)])
    assert explained.endswith("b.glsl:70: bad")


def test_sizes_thresholds_caps_and_masks_compile_nothing(device):
    bag = device.shaders
    first = Sift("classic", max_features=9).extract(photo(64, 48))
    siftgpu.match(first, first)
    before = dict(bag.programs)
    for number, size in enumerate([(17, 16), (33, 150), (130, 41)]):
        options = {"peak_threshold": 0.001 * (number + 1), "edge_threshold": 9 + number}
        sift, image = Sift("classic", max_features=140 + number, **options), clouds(*size)
        assert len(siftgpu.match(*[sift.extract(image, image > 60)] * 2)) > 0
    assert bag.programs == before


def test_no_texture_side_is_a_power_of_two():
    """llvmpipe would compile a second variant of each program, behind the bag's back."""
    for size in product((16, 21, 64, 85, 512), repeat=2):
        extent = lay_out(Region.whole(size, octave_range(size, make_config("classic")))).extent
        assert min(side.bit_count() for side in extent) > 1


@pytest.mark.opengl
def test_a_device_without_extensions_gives_the_same_bytes(request, monkeypatch):
    images, sift = [photo(90, 70), photo(80, 64)], Sift("classic")
    expected = [sift.extract(image) for image in images]
    matches = siftgpu.match(*expected)
    monkeypatch.setenv("SIFTGPU_PORTABLE", "1")
    assert not request.getfixturevalue("own_device").maps_persistently
    for found, wanted in zip(sift.extract_many(images), expected, strict=True):
        assert_same(found, wanted)
    assert len(matches) > 10
    np.testing.assert_array_equal(siftgpu.match(*expected).pairs, matches.pairs)


def test_a_slow_gpu_is_never_sent_two_seconds_of_matching():
    seconds_a_tile = 100 * 0.53e-3 / 64**2  # 100 times what it takes an H100
    searches, recorder = ("match_distances", "match_guided"), Recorder().pair((200_000, 100_000))
    sent = recorder.between_flushes(lambda s: math.prod(s.groups) * (s.kernel.name in searches))
    assert sum(sent) * seconds_a_tile > 60 and max(sent) * seconds_a_tile < 0.5
