"""Fixtures that the tests of the core share."""

import os
import subprocess
import sys

import pytest

from siftgpu.extraction.pipeline import Pipeline
from siftgpu.gpu import discovery
from tests.support import barriers

pytest.register_assert_rewrite("tests.support.compare", "tests.support.processes")
barriers.watch_all_contexts()

ON_WEBGPU = sys.platform == "darwin" or os.environ.get("SIFTGPU_DEVICE") == "webgpu"
os.environ.setdefault("SIFTGPU_WEBGPU", "0")  # or each new process would look for a GPU there too


def pytest_runtest_setup(item):
    if ON_WEBGPU and item.get_closest_marker("opengl"):
        pytest.skip("about OpenGL or CUDA, and the device is WebGPU's")


@pytest.fixture(autouse=True)
def no_missing_barriers():
    """Fails any test in which the device was given a race that llvmpipe would hide."""
    yield
    missing, barriers.MISSING[:] = sorted(set(barriers.MISSING)), []
    assert not missing, "\n".join(missing)


def _release(device):
    device.call(lambda: device.memory.release())


@pytest.fixture
def device():
    """The default device, with no storage left over from other extractions."""
    opened = discovery.open_device(None)
    _release(opened)
    yield opened
    opened.memory.forget_refusals()


@pytest.fixture
def own_device(device, monkeypatch):
    """Opens the default device anew, so that the test is free to spoil it."""
    monkeypatch.setattr(discovery, "finder", discovery.Finder())
    opened = discovery.open_device(None)
    yield opened
    _release(opened)


@pytest.fixture
def submissions(monkeypatch):
    """The passes that the device has been given."""
    tasks, submit = [], Pipeline.submit
    monkeypatch.setattr(
        Pipeline,
        "submit",
        lambda self, task, *rest: tasks.append(task) or submit(self, task, *rest),
    )
    return tasks


@pytest.fixture
def screen():
    """The name of a new virtual display."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()
