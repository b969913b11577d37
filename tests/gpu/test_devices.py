"""Finding, choosing and checking a device."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift, selftest
from siftgpu.collection.executors.processes import every_device
from siftgpu.errors import DeviceError, SoftwareRendererWarning
from siftgpu.gpu import discovery, webgpu
from siftgpu.gpu.gl import egl, visibility, window
from tests.support.processes import run_python
from tests.support.scenes import photo


def test_importing_and_help_need_no_opengl():
    output = run_python("""
        import sys
        sys.modules.update(OpenGL=None, glfw=None)  # importing either now fails
        import siftgpu
        from siftgpu.cli import main
        siftgpu.Sift().close()
        assert main(["--help"]) == main(["extract", "--help"]) == 0
    """)
    assert "--max-features" in output


@pytest.mark.opengl
def test_with_no_device_one_line_says_what_was_tried_and_what_to_install():
    code = """
        import sys
        from siftgpu.cli import main
        sys.stderr = sys.stdout
        assert main(["devices"]) == 1
    """
    no_driver = {"__EGL_VENDOR_LIBRARY_FILENAMES": "", "XDG_SESSION_TYPE": "x11"}
    (line,) = run_python(code, DISPLAY=None, WAYLAND_DISPLAY=None, **no_driver).splitlines()
    for words in ("OpenGL 4.3", "EGL: ", "glfw window: ", "apt install", "NVIDIA_DRIVER"):
        assert words in line
    assert "b'" not in line


def test_a_device_opens_without_pyopengl():
    output = run_python("""
        import sys
        sys.modules.update(OpenGL=None)
        import siftgpu
        print(siftgpu.devices()[0].name)
    """)
    assert output.strip() == siftgpu.devices()[0].name


def test_the_real_devices_can_be_chosen_and_are_recorded():
    listed = siftgpu.devices()
    assert [device.index for device in listed] == list(range(len(listed)))
    name = listed[0].name
    for wanted in (0, "0", name[1:-1].swapcase()):
        assert discovery.open_device(wanted) is discovery.open_device(0)
    assert siftgpu.extract(np.zeros((4, 4)), device=0).device == name
    with pytest.raises(siftgpu.SiftError, match="no device 99; the devices are 0: ") as error:
        siftgpu.extract(photo(), device=99)
    assert isinstance(error.value, ValueError)
    assert name in str(error.value)


@pytest.fixture
def machine(monkeypatch):
    """Sets up a machine from its EGL devices' names, and its window's. Returns what gets opened."""
    opened = []

    def context(backend, make_current):
        name = make_current()
        opened.append(name)
        if name.startswith("no "):
            raise DeviceError(name)
        return SimpleNamespace(
            backend=backend, name=name, software="llvmpipe" in name, version="4.6"
        )

    def egl_device(number, name):
        return SimpleNamespace(
            number=number,
            software="llvmpipe" in name,
            make_current=lambda: name,
            cuda_index=lambda: {"RTX 4090": 1, "H100": 0}.get(name),
        )

    def adapter(name):
        return webgpu.Adapter(
            "llvmpipe" in name, "H100" in name, lambda: context("webgpu", lambda: name)
        )

    def set_up(*names, in_window="no display", in_webgpu=()):
        monkeypatch.setattr(webgpu, "adapters", lambda: list(map(adapter, in_webgpu)))
        devices = [egl_device(*each) for each in enumerate(names)]
        monkeypatch.setattr(egl, "egl_devices", lambda: devices)
        monkeypatch.setattr(window, "make_current", lambda: in_window)
        return opened

    for name in ("SIFTGPU_DEVICE", "SIFTGPU_WEBGPU", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(discovery, "finder", discovery.Finder(context))
    return set_up


def chosen(wanted=None):
    return discovery.open_device(wanted).name


def test_gpus_come_first_and_only_the_one_in_use_is_opened(machine):
    opened = machine("llvmpipe", "no OpenGL 4.3", "RTX 4090", "H100", in_window="Iris")
    assert chosen() == "RTX 4090"
    assert opened == ["no OpenGL 4.3", "RTX 4090"]
    assert [device.name for device in siftgpu.devices()] == ["RTX 4090", "H100", "llvmpipe"]
    assert len(opened) == 4


def test_a_window_comes_before_software(machine):
    machine("llvmpipe", in_window="Iris")
    assert [(d.name, d.backend, d.software) for d in siftgpu.devices()] == [
        ("Iris", "glfw", False),
        ("llvmpipe", "egl", True),
    ]


def listed():
    return [f"{device.backend} {device.name}" for device in siftgpu.devices()]


@pytest.mark.parametrize(
    ("egl_names", "in_window", "expected"),
    [
        (["Radeon", "llvmpipe"], "no display", ["egl Radeon", "egl llvmpipe"]),
        (["llvmpipe"], "Iris", ["glfw Iris", "egl llvmpipe"]),
        (["no OpenGL 4.3", "llvmpipe"], "no display", ["webgpu Mali", "egl llvmpipe"]),
        ([], "no display", ["webgpu Mali", "webgpu llvmpipe"]),
    ],
)
def test_webgpu_stands_in_for_what_opengl_lacks(machine, egl_names, in_window, expected):
    machine(*egl_names, in_window=in_window, in_webgpu=["Mali", "llvmpipe"])
    assert listed() == expected
    assert chosen("WebGPU") == "Mali"


@pytest.mark.parametrize("why", ["macOS", "variable"])
def test_opengl_is_not_tried_on_macos_or_if_the_variable_says_webgpu(machine, monkeypatch, why):
    opened = machine("H100", "llvmpipe", in_window="Iris", in_webgpu=["M2", "llvmpipe 2"])
    if why == "macOS":
        monkeypatch.setattr(discovery.sys, "platform", "darwin")
    else:
        monkeypatch.setenv("SIFTGPU_DEVICE", "webgpu")
    assert (chosen(), chosen("software")) == ("M2", "llvmpipe 2")
    assert listed() == ["webgpu M2", "webgpu llvmpipe 2"]
    assert opened == ["M2", "llvmpipe 2"]


@pytest.mark.parametrize(
    ("name", "value"), [("CUDA_VISIBLE_DEVICES", "1"), ("SIFTGPU_WEBGPU", "0")]
)
def test_a_variable_keeps_webgpu_off_a_gpu_until_it_is_asked_for(machine, monkeypatch, name, value):
    machine("llvmpipe", in_webgpu=["H100"])
    monkeypatch.setattr(visibility, "visible", list)
    monkeypatch.setenv(name, value)
    assert listed() == ["egl llvmpipe"]
    assert chosen("webgpu") == "H100"


def test_the_warning_tells_why_a_gpu_of_webgpus_is_not_used(machine):
    machine("llvmpipe", in_webgpu=["no glslang"])
    with pytest.warns(SoftwareRendererWarning, match="WebGPU adapter 0: no glslang"):
        assert chosen() == "llvmpipe"


def test_software_warns_once_unless_it_was_asked_for(machine):
    machine("llvmpipe")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert chosen("software") == chosen(0) == "llvmpipe"
        assert not caught
        assert chosen() == chosen() == "llvmpipe"
    assert [warning.category for warning in caught] == [SoftwareRendererWarning]


def test_choosing_by_index_name_cuda_number_or_variable(machine, monkeypatch):
    machine("RTX 4090", "H100", "llvmpipe")
    assert {chosen(wanted) for wanted in (1, "1", "h1", "100", "cuda:0")} == {"H100"}
    assert {chosen(wanted) for wanted in (None, 0, "4090", "CUDA:1")} == {"RTX 4090"}
    monkeypatch.setenv("SIFTGPU_DEVICE", "software")
    assert (chosen(), chosen("h100")) == ("llvmpipe", "H100")
    for wanted in (3, 4090, "cuda:2", "Radeon"):
        with pytest.raises(ValueError, match="0: RTX 4090, 1: H100, 2: llvmpipe"):
            chosen(wanted)


def test_a_hidden_gpu_is_never_opened_not_even_through_a_window(machine, monkeypatch):
    opened = machine("H100", "llvmpipe", in_window="H100 on the screen")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(visibility, "visible", lambda found: found[1:])
    words = "CUDA_VISIBLE_DEVICES='' hides 1 GPU"
    with pytest.warns(SoftwareRendererWarning, match=words):
        assert chosen() == "llvmpipe"
    with pytest.warns(SoftwareRendererWarning, match=words):
        assert set(every_device(software=False)) == {"software"}
    for wanted in ("h100", "cuda:0", 1):
        with pytest.raises(ValueError, match=words):
            chosen(wanted)
    assert opened == ["llvmpipe"]


def test_with_all_devices_hidden_the_error_names_the_variable(machine, monkeypatch):
    machine("H100", "RTX 4090")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(visibility, "visible", lambda found: [])
    with pytest.raises(DeviceError, match=r"'-1' hides 2 GPUs.*\. Name a GPU in CUDA_VISIBLE"):
        chosen()


@pytest.mark.parametrize(("platform", "advice"), [("linux", "Mesa"), ("win32", "driver")])
def test_each_failure_is_told_with_the_platforms_advice(machine, monkeypatch, platform, advice):
    machine("no desktop OpenGL")
    monkeypatch.setattr(discovery, "sys", SimpleNamespace(platform=platform))
    with pytest.raises(DeviceError, match=f"0: no desktop OpenGL.*window: no display.*{advice}"):
        siftgpu.extract(photo())


def moved(features, call):
    return replace(features, keypoints=features.keypoints + np.float32([0.5, 0, 0, 0]))


def unrepeatable(features, call):
    return replace(features, descriptors=features.descriptors ^ (call == 3))


def not_invariant(features, call):
    return replace(features, descriptors=np.roll(features.descriptors, call == 2, axis=0))


def seamed(features, call):
    return replace(features, descriptors=features.descriptors ^ (features.tiles > 1))


@pytest.mark.parametrize("model", ["homography", "fundamental", "essential"])
def test_the_self_test_notices_a_wrong_model(model, monkeypatch):
    def verify(a, b, matches, wanted, **options):
        return siftgpu.verify(a, b[::-1] if wanted == model else b, matches, wanted, **options)

    monkeypatch.setattr(selftest, "_check_blobs", lambda sift: None)
    monkeypatch.setattr(selftest, "_check_tiles", lambda *_: None)
    monkeypatch.setattr(selftest, "verify", verify)
    with pytest.raises(DeviceError, match=f"failed the self-test: .*{model}"):
        selftest.check()


def test_the_self_test_passes_and_notices_each_kind_of_fault(monkeypatch):
    results, extract = [], Sift.extract
    monkeypatch.setattr(Sift, "extract", lambda *a: results.append(extract(*a)) or results[-1])
    selftest.check()
    assert [each.tiles > 1 for each in results[-2:]] == [True, False]
    faults = {moved: "blob", unrepeatable: "two runs", not_invariant: "turned", seamed: "tiles"}
    for fault, words in faults.items():
        faulty = (fault(features, call) for call, features in enumerate(results))
        monkeypatch.setattr(Sift, "extract", lambda *_, faulty=faulty: next(faulty))
        with pytest.raises(DeviceError, match=f"failed the self-test: .*{words}"):
            selftest.check()


def test_a_sift_for_each_image_allocates_and_compiles_nothing(device, monkeypatch):
    image, empty = photo(48, 40), device.memory.bytes_held
    count = len(Sift("classic").extract(image))
    bag = device.shaders
    held, programs = device.memory.bytes_held, dict(bag.programs)
    with monkeypatch.context() as patch:
        for name in ("buffer", "texture"):
            patch.setattr(device, name, None)
        assert [len(Sift("classic").extract(image)) for _ in range(3)] == [count] * 3
    assert (device.memory.bytes_held, bag.programs) == (held, programs)
    with Sift("classic") as sift:
        sift.extract(image)
    assert device.memory.bytes_held == empty < held
