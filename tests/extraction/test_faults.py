"""Extraction on a device that is short of memory, drops work, or is interrupted."""

import ctypes
import signal
import threading
import time
from itertools import chain, count
from types import SimpleNamespace

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.errors import ContextLostError, OutOfMemoryError, ShaderError
from siftgpu.extraction.stages import recording
from siftgpu.gpu import memory
from siftgpu.gpu.gl import api, window
from siftgpu.gpu.thread import DeviceThread
from tests.support import faults
from tests.support.compare import assert_same
from tests.support.processes import run_python
from tests.support.scenes import clouds

SIFT = Sift("classic", descriptors=False)
FRAMES = [clouds(48, 40, seed) for seed in range(6)]
STRIP = clouds(600, 40)


def in_one_array(frames):
    array = np.empty_like(frames[0])
    for frame in frames:
        array[...] = frame
        yield array


@pytest.mark.parametrize("share", [0, 0.5, 0.95])
@pytest.mark.parametrize("failing", range(len(FRAMES)))
def test_a_pass_that_runs_out_of_memory_yields_no_other_frame(failing, share, device, monkeypatch):
    sift = Sift("classic", max_features=15)
    expected = [sift.extract(frame) for frame in FRAMES]
    runs, errors = count(), []

    def share_that_runs():
        if next(runs) != failing:
            return 1
        errors.append(True)
        return share

    faults.drop_work(monkeypatch, device, share_that_runs)
    faults.run_out_of_memory(monkeypatch, device, lambda: errors and errors.pop())
    for found, wanted in zip(sift.extract_many(in_one_array(FRAMES)), expected, strict=True):
        assert_same(found, wanted)


def test_a_build_that_runs_out_of_memory_yields_no_other_frame(request, monkeypatch):
    expected = [SIFT.extract(frame) for frame in FRAMES]
    bag, errors = request.getfixturevalue("own_device").shaders, [OutOfMemoryError("building")]
    build = bag.build

    def failing_once(kernels):
        if len(kernels) > 1 and errors:
            time.sleep(0.1)  # in which a caller that has been released reuses its array
            raise errors.pop()
        return build(kernels)

    monkeypatch.setattr(bag, "build", failing_once)
    for found, wanted in zip(SIFT.extract_many(in_one_array(FRAMES)), expected, strict=True):
        assert_same(found, wanted)
    assert not errors


def test_ctrl_c_while_storage_is_released_leaks_none(device, monkeypatch):
    empty, when_done, calls = device.memory.bytes_held, device.queue.when_done, count()
    SIFT.extract(FRAMES[0])

    def interrupted(destroy):
        when_done(destroy)
        if next(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(device.queue, "when_done", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SIFT.close()
    siftgpu.release_memory()
    assert device.memory.bytes_held == empty


@pytest.mark.parametrize(
    "fault", [pytest.param("reset status", marks=pytest.mark.opengl), "dropped work"]
)
def test_a_silent_reset_does_not_return_the_image_before(fault, own_device, monkeypatch):
    expected = [SIFT.extract(frame) for frame in FRAMES[:2]]
    with monkeypatch.context() as patch:
        if fault == "reset status":
            if "NVIDIA" in own_device.version:
                pytest.skip("NVIDIA's driver reports a reset as an error")
            patch.setattr(own_device.gl, own_device.gl.reset_query, lambda: 0x8255)
        else:
            faults.drop_work(patch, own_device, lambda: 0)
        with pytest.raises(ContextLostError):
            SIFT.extract(FRAMES[0])
    assert_same(SIFT.extract(FRAMES[0]), expected[0])


@pytest.mark.parametrize("max_memory", [1_000_000, None])
def test_an_image_that_cannot_be_tiled_is_one_error_in_a_stream(max_memory, device, monkeypatch):
    if max_memory is None:
        monkeypatch.setattr(device.memory, "fixed_budget", 1_500_000)
    sift = Sift("classic", descriptors=False, max_memory=max_memory)
    images = [FRAMES[0], clouds(200, 150), FRAMES[1]]
    first, error, last = sift.extract_many(images, return_errors=True)
    assert isinstance(error, OutOfMemoryError)
    assert_same(first, SIFT.extract(FRAMES[0]))
    assert_same(last, SIFT.extract(FRAMES[1]))
    results = sift.extract_many(images)
    assert_same(next(results), first)
    with pytest.raises(OutOfMemoryError, match="200x150"):
        next(results)


def test_reused_arrays_are_tiled_amid_a_stream(device, monkeypatch):
    frames = [STRIP, STRIP[::-1], STRIP[:, ::-1]]
    expected = [SIFT.extract(frame) for frame in [FRAMES[0], *frames, FRAMES[1]]]
    SIFT.close()
    monkeypatch.setattr(device, "limits", device.limits._replace(max_texture_side=1000))
    found = list(SIFT.extract_many(chain(FRAMES[:1], in_one_array(frames), FRAMES[1:2])))
    assert [each.tiles > 1 for each in found] == [False, True, True, True, False]
    for each, wanted in zip(found, expected, strict=True):
        assert_same(each, wanted)


@pytest.mark.parametrize("failing", [0, 1, len(FRAMES) - 1])
def test_a_failed_submission_ends_a_stream_and_keeps_no_storage(failing, device, monkeypatch):
    empty, calls, submit = device.memory.bytes_held, count(), device.submit

    def failing_submit(*arguments):
        if next(calls) == failing:
            raise ShaderError("it does not compile")
        return submit(*arguments)

    monkeypatch.setattr(device, "submit", failing_submit)
    with pytest.raises(ShaderError, match="does not compile"):
        list(SIFT.extract_many(iter(FRAMES)))
    SIFT.close()
    assert device.memory.bytes_held == empty


def test_an_exception_that_is_not_ours_costs_no_context_and_no_stream(device):
    results = SIFT.extract_many(FRAMES)
    next(results)
    queue, bag = device.queue, device.shaders
    for _ in range(2):  # on the private thread, and then on this one
        with pytest.raises(ZeroDivisionError):
            device.call(lambda: 1 / 0)
    for found, frame in zip(results, FRAMES[1:], strict=True):
        assert_same(found, SIFT.extract(frame))
    assert (device.queue, device.shaders) == (queue, bag)


@pytest.mark.parametrize(
    "query", [api.GPU_MEMORY_INFO_CURRENT_AVAILABLE_VIDMEM_NVX, api.TEXTURE_FREE_MEMORY_ATI]
)
@pytest.mark.opengl
def test_an_image_is_tiled_to_fit_the_free_memory(query, own_device, monkeypatch):
    gl, held = own_device.gl, own_device.memory
    with SIFT:
        expected, card = SIFT.extract(STRIP), held.bytes_held

    def get_integers(name, values):
        assert name == query
        values[0] = (card - held.bytes_held) // 1024

    monkeypatch.setattr(own_device, "free_memory_query", query)
    monkeypatch.setattr(gl, "GetIntegerv", get_integers)
    assert SIFT.extract(STRIP).tiles == 1  # a full card pages a little, and refuses nothing
    SIFT.close()
    monkeypatch.setattr(memory, "LEAST_BUDGET", 0)
    held.peak = 0
    found = Sift("classic", descriptors=False, max_memory=10**9).extract(STRIP)
    assert expected.tiles == 1 < found.tiles
    assert held.peak <= 0.8 * card
    assert_same(found, expected)


def test_a_refused_size_is_not_asked_for_again_until_later(device, monkeypatch):
    refused, make = [], device.texture

    def texture(width, *others):
        if width > 1000:
            refused.append(width)
            raise OutOfMemoryError("refused")
        return make(width, *others)

    with monkeypatch.context() as patch:
        patch.setattr(device, "texture", texture)
        tiled = SIFT.extract(STRIP)
        assert refused and tiled.tiles > 1
        refused.clear()
        assert_same(SIFT.extract(STRIP), tiled)
        assert not refused
    monkeypatch.setattr(memory, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))
    assert SIFT.extract(STRIP).tiles == 1


@pytest.mark.opengl
def test_abandoned_work_on_a_software_renderer_stops_at_the_next_band(own_device, monkeypatch):
    if not own_device.software:
        pytest.skip("a GPU's commands are queued at once")
    monkeypatch.setattr(recording, "SOFTWARE_WORK", 60)
    dispatches, dispatch, interrupted = [], own_device.gl.DispatchCompute, threading.Event()

    def ctrl_c_at_the_third(*groups):
        dispatch(*groups)
        dispatches.append(groups)
        if len(dispatches) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait(60)

    monkeypatch.setattr(own_device.gl, "DispatchCompute", ctrl_c_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        next(SIFT.extract_many([STRIP]))
    interrupted.set()
    siftgpu.release_memory()
    assert len(dispatches) == 3
    assert len(SIFT.extract(STRIP)) > 0 and len(dispatches) > 100


def test_exit_waits_for_a_daemon_threads_call_and_lets_it_begin_no_other():
    output = run_python("""
        import atexit, threading, time
        atexit.register(lambda: (thread.join(60), print(thread.is_alive())))
        import numpy as np, siftgpu
        from siftgpu.extraction import prepared
        inside, read = threading.Event(), prepared.read_input

        def slowly(*arguments, **keywords):
            inside.set()
            time.sleep(0.2)
            print("read")
            return read(*arguments, **keywords)

        def for_ever():
            while True:
                siftgpu.extract(np.zeros((40, 40), np.uint8), preset="classic")

        siftgpu.devices()
        prepared.read_input = slowly
        thread = threading.Thread(target=for_ever, daemon=True)
        thread.start()
        inside.wait()
    """)
    assert output.split() == ["read", "False"]


def test_the_hidden_windows_messages_are_handled_while_idle(monkeypatch):
    queued, handled = [], threading.Semaphore(0)
    user32 = SimpleNamespace(
        PeekMessageW=lambda *_: queued and queued.pop(),
        DispatchMessageW=lambda _: handled.release(),
    )
    monkeypatch.setattr(window.platform, "system", lambda: "Windows")
    monkeypatch.setattr(ctypes, "WinDLL", {"user32": user32}.get, raising=False)
    worker = DeviceThread("window", window.message_pump())
    worker.post(lambda: None).result()
    for _ in range(2):
        queued.append("broadcast")
        assert handled.acquire(timeout=60)
    worker.stop()
