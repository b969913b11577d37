"""Where the viewer's frames go: into a window, or into an array with no display."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from siftgpu.errors import DeviceError
from siftgpu.gpu.discovery import open_device
from siftgpu.gpu.gl.device import GlDevice
from siftgpu.gpu.gl.frame import Frame
from siftgpu.gpu.gl.viewport import Painter, Window
from siftgpu.gpu.shaders import read_source
from siftgpu.viewer.drawing import Bytes
from siftgpu.viewer.viewer import Viewer

WINDOW_SIZE = (1280, 800)


def show(title: str, make_viewer: Callable[[], Viewer]) -> None:
    """Run a window until it is closed. It opens first, so that a missing display shows at once."""
    with closing(Window(title, WINDOW_SIZE)) as window:
        window.run(make_viewer(), Painter(read_source))


def render(frame: Frame, device: int | str | None = None) -> Bytes:
    """Draw a frame on the device, without a display, and return its RGB pixels."""

    def draw() -> Bytes:
        with closing(Painter(read_source)) as painter:
            painter.paint(frame)
            return painter.read()

    opened = open_device(device)
    if not isinstance(opened, GlDevice):
        raise DeviceError(f"the viewer draws with OpenGL, and {opened.name} is open through WebGPU")
    return opened.call(draw)
