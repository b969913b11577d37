"""Life inside another program: its threads, forks and contexts, and a device that fails."""

import gc
import pickle
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.errors import ContextLostError, OutOfMemoryError
from tests.support import faults
from tests.support.compare import assert_same
from tests.support.processes import run_python
from tests.support.scenes import clouds, photo

DETECT = {"preset": "classic", "descriptors": False}


def test_threads_get_their_own_results_while_one_keeps_closing():
    images = [photo(60 + 9 * n, 70 - 7 * n) for n in range(4)]
    sifts = [Sift("classic", max_features=cap) for cap in (None, 20)] * 2
    expected = [sift.extract(image) for sift, image in zip(sifts, images, strict=True)]
    pairs = [siftgpu.match(features, expected[0]).pairs for features in expected]

    def work(n):
        sift, image = sifts[n], images[n]
        for found in sift.extract_many([image] * 2) if n < 2 else map(sift.extract, [image] * 2):
            assert_same(found, expected[n])
            np.testing.assert_array_equal(siftgpu.match(found, expected[0]).pairs, pairs[n])
            if n == 3:
                sift.close()
        return len(found)

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(work, range(4))) > 10


def test_a_used_sift_can_be_sent_to_a_spawned_worker():
    sift = Sift("classic", max_features=12)
    expected = sift.extract(photo(60, 70))
    assert_same(pickle.loads(pickle.dumps(sift)).extract(photo(60, 70)), expected)


def test_a_child_forked_after_use_raises_and_one_forked_before_works():
    output = run_python("""
        import os, signal, numpy as np, siftgpu
        image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
        rows, sift = image.reshape(-1, 128), siftgpu.Sift("classic")

        def in_child(*calls):
            if not os.fork():
                signal.alarm(120)  # only so that a hang ends
                for call in calls:
                    try:
                        print(call(), flush=True)
                    except siftgpu.SiftError as error:
                        print(error, flush=True)
                os._exit(0)
            assert os.wait()[1] == 0

        in_child(lambda: siftgpu.match(rows, rows))
        begun = sift.extract_many(iter([image] * 9))  # left unfinished at exit
        next(begun)
        in_child(
            siftgpu.devices,
            lambda: sift.extract(image),
            lambda: sift.describe(image, [(9, 9, 2)]),
            lambda: next(begun),
            lambda: next(sift.extract_many([image])),
            lambda: siftgpu.match(rows, rows),
            sift.close,
        )
        assert len(next(begun)) > 0
    """)
    before, *refusals, closed = output.splitlines()
    assert (before, closed) == ("<Matches: 8>", "None")
    assert ["spawn" in line for line in refusals] == [True] * 6


HOST = """
    import ctypes, numpy as np, siftgpu
    from OpenGL import EGL
    from OpenGL.EGL.devices import devices
    from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
    from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT
    from siftgpu.errors import ContextLostError
    from siftgpu.gpu.gl import api, egl

    rows = np.random.default_rng(0).integers(0, 256, (8, 128), np.uint8)
    handle = min(devices(), key=lambda device: device.software).handle
    display = eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, handle, None)
    EGL.eglInitialize(display, None, None)
    EGL.eglBindAPI(EGL.EGL_OPENGL_API)
    context = ctypes.cast(egl._create_context(display), EGL.EGLContext)
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)
"""


@pytest.mark.opengl
def test_a_hosts_own_context_or_lack_of_one_is_left_as_it_was():
    code = """
    gl = api.Api(lambda name: EGL.eglGetProcAddress(name.encode()))
    name, back = ctypes.c_uint(), np.zeros_like(rows)
    gl.GenBuffers(1, ctypes.byref(name))
    gl.BindBuffer(api.COPY_WRITE_BUFFER, name.value)
    gl.BufferData(api.COPY_WRITE_BUFFER, rows.nbytes, rows.ctypes.data, api.DYNAMIC_COPY)
    with siftgpu.Sift("classic") as sift:
        features = sift.extract(rows.reshape(32, 32))
        assert len(siftgpu.match(features, features)) > 0
    gl.GetBufferSubData(api.COPY_WRITE_BUFFER, 0, back.nbytes, back.ctypes.data)
    print((back == rows).all(), gl.GetError())

    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, EGL.EGL_NO_CONTEXT)
    EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
    for _ in range(3):
        assert len(siftgpu.match(rows, rows)) == 8
    print(bool(EGL.eglGetCurrentContext()), EGL.eglQueryAPI() == EGL.EGL_OPENGL_ES_API)
    """
    assert run_python(HOST + code) == "True 0\nFalse True\n"


@pytest.mark.opengl
def test_work_goes_on_after_a_host_terminates_its_display():
    code = """
    print(siftgpu.match(rows, rows))
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, EGL.EGL_NO_CONTEXT)
    EGL.eglTerminate(display)
    try:
        print(siftgpu.match(rows[:5], rows))
    except ContextLostError:
        print(siftgpu.match(rows[:5], rows))
    """
    assert run_python(HOST + code) == "<Matches: 8>\n<Matches: 5>\n"


def run_on_desktop(code, screen):
    desktop = {"DISPLAY": screen, "XDG_SESSION_TYPE": "x11", "WAYLAND_DISPLAY": None}
    return run_python(code, SIFTGPU_DEVICE=None, **desktop)


@pytest.mark.opengl
def test_work_goes_on_after_a_host_terminates_glfw(screen):
    code = """
    import glfw, numpy as np, siftgpu
    from siftgpu.errors import ContextLostError
    from siftgpu.gpu.gl import egl

    egl.egl_devices = list  # as on Windows
    image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    with siftgpu.Sift("classic") as sift:
        expected = sift.extract(image).descriptors
        glfw.terminate()
        try:
            sift.extract(image)
        except ContextLostError:
            print(len(expected) > 0, np.array_equal(sift.extract(image).descriptors, expected))
        glfw.terminate()
    """
    assert run_on_desktop(code, screen) == "True True\n"


@pytest.mark.opengl
def test_no_glx_context_is_current_between_calls(screen):
    """Mesa survives the closing of a current context's display, but NVIDIA's driver does not."""
    code = """
    import ctypes
    from siftgpu.gpu import discovery
    from siftgpu.gpu.gl import egl

    egl.egl_devices = list
    context = discovery.open_device(None)
    current = ctypes.CDLL("libGLX.so.0").glXGetCurrentContext
    current.restype = ctypes.c_void_p
    for ask in (lambda f: context.thread.post(f).result(), context.call) * 2:
        print(bool(ask(current)))
    """
    assert run_on_desktop(code, screen).split() == ["False", "True"] * 2


def test_any_one_allocation_may_fail(device, monkeypatch):
    image, empty = photo(40, 32), device.memory.bytes_held
    with Sift(**DETECT) as sift:
        expected = sift.extract(image)
    for failing in count():
        checks = count()
        with monkeypatch.context() as patch, Sift(**DETECT) as sift:
            faults.run_out_of_memory(patch, device, lambda c=checks, n=failing: next(c) == n)
            assert_same(sift.extract(image), expected)
        assert device.memory.bytes_held == empty
        if next(checks) <= failing:
            break
    assert failing > 5


def test_a_device_short_of_memory_gets_tiles_and_one_with_none_an_error(device, monkeypatch):
    image, held = clouds(600, 40), device.memory
    empty = held.bytes_held
    with Sift(**DETECT) as sift:
        expected = sift.extract(image)
        most = empty + 0.8 * (held.bytes_held - empty)
    faults.run_out_of_memory(monkeypatch, device, lambda: held.bytes_held > most)
    with sift:
        found = sift.extract(image)
    assert found.tiles > 1
    assert_same(found, expected)

    most = empty
    with pytest.raises(OutOfMemoryError, match=r"600x40.*ran out of memory while allocating"):
        sift.extract(image)
    assert held.bytes_held == empty
    most = np.inf
    assert_same(sift.extract(image), expected)


def test_matching_works_again_after_a_failed_allocation(own_device, monkeypatch):
    rows = np.random.default_rng(0).integers(0, 256, (900, 128), np.uint8)
    assert len(siftgpu.match(rows[:9], rows[:9])) == 9
    with monkeypatch.context() as patch:
        faults.run_out_of_memory(patch, own_device, lambda: True)
        with pytest.raises(OutOfMemoryError, match="ran out of memory while allocating"):
            siftgpu.match(rows, rows)
    assert [len(siftgpu.match(rows[:n], rows[:n])) for n in (9, 900)] == [9, 900]


def reset(context, patch):
    faults.reset(patch, context)


def unbind(context, patch):
    """OpenGL's calls then do nothing, and report nothing."""
    if context.backend == "glfw":
        import glfw

        context.post(lambda: glfw.make_context_current(None)).result()
    else:
        from OpenGL import EGL

        context.post(EGL.eglReleaseThread).result()


@pytest.mark.parametrize("lose", [reset, pytest.param(unbind, marks=pytest.mark.opengl)])
def test_a_lost_context_is_reported_and_the_next_call_works(lose, own_device, monkeypatch):
    rows = np.random.default_rng(0).integers(0, 256, (900, 128), np.uint8)
    for length in (9, 900):  # the second must allocate
        assert len(siftgpu.match(rows[:9], rows[:9])) == 9
        lose(own_device, monkeypatch)
        with pytest.raises(ContextLostError, match="the next call starts afresh"):
            siftgpu.match(rows[:length], rows[:length])
    assert len(siftgpu.match(rows, rows)) == 900


def test_a_context_lost_amid_a_stream_or_before_compiling(request, monkeypatch):
    image, sift = photo(40, 32), Sift(**DETECT)
    expected = sift.extract(image)
    context = request.getfixturevalue("own_device")
    results = sift.extract_many([image] * 4)
    assert_same(next(results), expected)
    reset(context, monkeypatch)
    with pytest.raises(ContextLostError):
        list(results)
    assert_same(sift.extract(image), expected)

    (reset if context.backend == "webgpu" else unbind)(context, monkeypatch)
    with pytest.raises(ContextLostError):
        Sift(**DETECT, subpixel=False).extract(image)


def test_dropping_a_stream_of_a_lost_context_spoils_no_later_one(own_device, monkeypatch):
    image, sift = photo(40, 32), Sift(**DETECT)
    old, new = (sift.extract_many([image] * 5) for _ in range(2))
    expected = next(old)
    own_device.call(lambda: None)  # its queued work is done
    reset(own_device, monkeypatch)
    with pytest.raises(ContextLostError):
        sift.extract(image)
    assert_same(next(new), expected)
    old.close()
    for _ in range(4):
        assert_same(next(new), expected)


def test_cached_descriptors_are_not_used_after_another_call_lost_them(own_device, monkeypatch):
    sets = np.random.default_rng(0).integers(0, 256, (2, 9, 128), np.uint8)
    results = siftgpu.match_many(sets, [(0, 0)] * 400)
    assert len(next(results)) == 9
    reset(own_device, monkeypatch)
    with pytest.raises(ContextLostError):
        siftgpu.match(*sets)
    with suppress(ContextLostError):  # for a batch that was in flight
        assert [len(matches) for matches in results] == [9] * 399
    assert len(next(siftgpu.match_many(sets, [(0, 0)]))) == 9


@pytest.mark.parametrize("step", ["buffer", "poll_errors", "encode", "execute", "fence"])
def test_the_call_after_ctrl_c_gives_the_right_bytes(step, request, monkeypatch):
    image, sift = photo(40, 32), Sift("classic")
    expected, threads = sift.extract(image), []
    context = request.getfixturevalue("own_device")
    sift.extract(image)
    sift.close()

    execute = context.execute

    def interrupt(*given, **_):
        if step == "execute":
            half = context.commands()
            half.steps = given[0].steps[: len(given[0].steps) // 2]
            execute(half)
        threads.append(threading.current_thread())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(context, step, interrupt)
        sift.extract(image[::-1])
    assert (threads == [threading.current_thread()]) == (context.backend == "egl")
    assert len(expected) > 0
    for _ in range(2):  # on the private thread, and then on this one
        assert_same(sift.extract(image), expected)


def test_closing_after_a_stream_does_not_bring_the_context_to_the_callers_thread(
    device, monkeypatch
):
    threads, finish = [], device.finish
    with Sift(**DETECT) as sift:
        list(sift.extract_many(iter([photo(40, 32)])))
        monkeypatch.setattr(
            device, "finish", lambda: threads.append(device.thread.is_current) or finish()
        )
    assert set(threads) == {True}


def test_finalizers_may_close_a_sift_amid_a_call_and_at_exit():
    output = run_python("""
        import signal, numpy as np, siftgpu
        from siftgpu.gpu.discovery import open_device
        device = open_device(None)
        signal.alarm(120)  # only so that a hang ends
        image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
        sift, other, run = siftgpu.Sift("classic"), siftgpu.Sift("classic"), device.execute

        def finalizer_then_run(commands):
            other.close()
            try:
                siftgpu.extract(image)
            except siftgpu.SiftError as error:
                print("finalizer" in str(error))
            run(commands)

        for extract in (sift.extract, lambda image: next(sift.extract_many([image]))):
            expected = other.extract(image).descriptors
            device.execute = finalizer_then_run
            print(np.array_equal(extract(image).descriptors, expected))
            device.execute = run

        def features():
            with sift:
                yield from sift.extract_many([image] * 9)

        unfinished = features()
        next(unfinished)
    """)
    assert output.split() == ["True"] * 4


def test_exit_waits_for_work_that_is_queued():
    code = """
        import time
        from siftgpu.gpu.thread import DeviceThread
        DeviceThread("late").post(lambda: time.sleep(0.2) or print("done"))
    """
    assert run_python(code) == "done\n"


def test_memory_stays_flat_over_mixed_sizes(device):
    sift, random = Sift(**DETECT), np.random.default_rng(0)
    sizes, scene = random.integers(16, 64, (6, 2)), clouds(64, 64)
    empty = device.memory.bytes_held
    with sift:
        sift.extract(scene)
        largest = device.memory.bytes_held - empty

    def held_after_a_round():
        images = [scene[:height, :width].copy() for width, height in sizes]
        inputs = list(map(weakref.ref, images))
        assert sum(map(len, sift.extract_many(images))) > 50
        del images
        gc.collect()
        assert not any(reference() is not None for reference in inputs)
        assert device.memory.bytes_held - empty < 2 * largest
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        held = [held_after_a_round() for _ in range(6)]
    finally:
        tracemalloc.stop()
    assert held[-1] - held[2] < 10_000
