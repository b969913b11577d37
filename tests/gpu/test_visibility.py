"""CUDA_VISIBLE_DEVICES: its rules on a made-up machine, and CUDA's own reading on a real one."""

import json
import sys
from types import SimpleNamespace

import pytest

from siftgpu.errors import DeviceError
from siftgpu.gpu.gl import egl, nvml, visibility
from tests.support.processes import run_python

UUIDS = "GPU-aa11-0", "GPU-ab22-1", "GPU-cc33-2", "GPU-dd44-3"  # in the order of the bus
BY_CUDA = "cuda"  # stands for the answer that only CUDA has


@pytest.fixture
def shown(monkeypatch):
    """Gives the places on the bus of the visible GPUs. EGL has another order, and lacks GPU 3."""

    def visible(value, models="AAAA", order=None, uuids=UUIDS):
        asked = []

        def gpu(place):
            number = {2: 0, 0: 1}.get(place)
            return SimpleNamespace(
                place=place,
                is_nvidia=True,
                uuid=lambda: uuids[place],
                cuda_index=lambda: asked.append(place) or number,
            )

        def listed_gpus():
            if not models:
                raise DeviceError("NVML cannot be loaded")
            return list(map(nvml.ListedGpu, UUIDS, models))

        monkeypatch.setattr(nvml, "listed_gpus", listed_gpus)
        for name, text in (("CUDA_VISIBLE_DEVICES", value), ("CUDA_DEVICE_ORDER", order)):
            monkeypatch.delenv(name, raising=False)
            if text is not None:
                monkeypatch.setenv(name, text)
        other = SimpleNamespace(is_nvidia=False)
        *gpus, last = visibility.visible([gpu(1), gpu(0), gpu(2), other])
        assert last is other
        places = [each.place for each in gpus]
        assert not asked or places == [2, 0]
        return BY_CUDA if asked else places

    return visible


@pytest.mark.parametrize(
    ("value", "places"),
    [
        (None, [1, 0, 2]),
        ("0", [0]),
        ("2,1", [2, 1]),
        (" 2, 0,", [2, 0]),
        ("1,1", [1]),
        ("3,1", [1]),
        ("0,2,-1,1", [0, 2]),
        ("1,4,0", [1]),
        ("1,,0", [1]),
        *((nothing, []) for nothing in ("", "-1", "NoDevFiles", "all", "GPU-", "aa11")),
        ("GPU-cc33-2,GPU-aa11-0", [2, 0]),
        ("GPU-c,GPU-AB", [2, 1]),
        ("GPU-c,GPU-a,GPU-ab", [2]),
        ("GPU-ee,GPU-aa", []),
        ("MIG-GPU-aa11-0/1/2", BY_CUDA),
    ],
)
def test_the_variable_is_read_as_cuda_documents_it(shown, value, places):
    assert shown(value) == places


def test_cuda_is_asked_only_what_nothing_else_knows(shown):
    assert shown("1", "ABAA") == shown("1", "ABAA", "FASTEST_FIRST") == BY_CUDA
    assert shown("1", "ABAA", "PCI_BUS_ID") == shown("GPU-ab", "ABAA") == [1]
    assert shown("", "ABAA") == []
    assert shown("1", models=None) == shown("1", uuids=[None] * 3) == BY_CUDA


def test_other_vendors_devices_are_left_alone(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(nvml, "listed_gpus", None)
    found = [egl.EglDevice(0, False, 0, ("EGL_EXT_device_drm",)), egl.EglDevice(1, True, 0, ())]
    assert visibility.visible(found) == found


def test_a_uuid_is_written_as_nvidia_smi_does(monkeypatch):
    def query(name, handle, what, size, value, written):
        value.raw = bytes(range(0, 256, 16))
        return True

    monkeypatch.setattr(egl, "_call", query)
    device = egl.EglDevice(0, False, 0, ("EGL_EXT_device_persistent_id",))
    assert device.uuid() == "GPU-00102030-4050-6070-8090-a0b0c0d0e0f0"


needs_nvidia = pytest.mark.skipif(
    sys.platform != "linux" or not any(device.is_nvidia for device in egl.egl_devices()),
    reason="there is no NVIDIA GPU",
)
BOTH_READINGS = """
    import ctypes, json, os, uuid
    from siftgpu.gpu import discovery
    from siftgpu.gpu.gl import visibility
    if os.environ.get("ASK_CUDA"):
        visibility._named = lambda entries: None
    contexts = [each for each in discovery.finder.usable() if "NVIDIA" in each.version]
    ours = [str(uuid.UUID(bytes=each.cuda_uuid)) for each in contexts]

    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    started = cuda.cuDeviceGetCount(ctypes.byref(count)) != 3  # CUDA_ERROR_NOT_INITIALIZED
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    theirs = [ctypes.create_string_buffer(16) for _ in range(count.value)]
    assert not any(cuda.cuDeviceGetUuid(each, number) for number, each in enumerate(theirs))
    print(json.dumps([ours, [str(uuid.UUID(bytes=each.raw)) for each in theirs], started]))
"""


@pytest.mark.opengl
@needs_nvidia
@pytest.mark.parametrize(
    "value", ["", "0", "1", "-1,0", "0,-1", "99,0", "{}", "{:.12}", "GPU-00000000", "MIG-{}/1/2"]
)
def test_on_a_gpu_we_see_what_cuda_sees_without_starting_it(value):
    value = value.format(nvml.listed_gpus()[0].uuid)
    variables = {"CUDA_VISIBLE_DEVICES": value, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    ours, theirs, started = json.loads(run_python(BOTH_READINGS, **variables))
    assert ours == theirs
    assert not started or value.startswith("MIG-")


@pytest.mark.opengl
@needs_nvidia
@pytest.mark.parametrize(("value", "count"), [("0", 1), ("", 0), ("99", 0)])
def test_on_a_gpu_egl_can_ask_cuda_instead(value, count):
    ours, theirs, _ = json.loads(
        run_python(BOTH_READINGS, CUDA_VISIBLE_DEVICES=value, ASK_CUDA="1")
    )
    assert ours == theirs
    assert len(ours) == count
