"""The sharp frames of a video, through PyAV."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from siftgpu.errors import FileError, SiftWarning
from siftgpu.images.headers import shown

_SAMPLED_ROWS = 48  # of each frame, to judge its sharpness by
_SLACK = 0.5  # seconds by which a whole file's packets may end before its stated duration
_STEP = 2  # pixels that a difference spans, so that detail counts for more than noise
# PyAV 18, the last for Python 3.11, refuses titles that are not UTF-8 unless it is told not to.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


class Video:
    """The first video stream of a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as container:
            stream = container.streams.video[0]
            self.seconds = (container.duration or 0) / av.time_base  # 0 if the file does not tell
            self.rate = float(stream.guessed_rate or 25)
            self._pixel_shape = stream.sample_aspect_ratio or 1  # width over height

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        try:
            # FFmpeg would take some names for addresses, and follow those in a playlist.
            name, local = f"file:{self.path.absolute()}", {"protocol_whitelist": "file"}
            with av.open(name, container_options=local, **_ANY_METADATA) as container:
                if not container.streams.video:
                    raise FileError(f"cannot read {shown(self.path)}: it holds no video")
                container.streams.video[0].codec_context.thread_type = "AUTO"
                yield container
        except av.FFmpegError as error:
            raise FileError(f"cannot read {shown(self.path)}: {error.strerror}") from error

    def frames(self) -> Generator[av.VideoFrame, None, None]:
        """Damaged frames are left out, with a warning."""
        with self._opened() as container:
            stream = container.streams.video[0]
            listed, whole, damaged = stream.frames, 0, 0  # the first is 0 if the file does not tell
            end = 0.0  # of any stream, since the sound may last longer than the picture
            for packet in container.demux():
                if packet.pts is not None and packet.time_base:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is not stream:
                    continue
                listed -= packet.is_discard
                try:
                    frames = cast("list[av.VideoFrame]", packet.decode())
                except av.InvalidDataError:
                    frames, damaged = [], damaged + 1
                for frame in frames:
                    damaged += frame.is_corrupt
                    if not frame.is_corrupt:
                        whole += 1
                        yield frame
            # Matroska states no number of frames, but unlike some formats an exact duration.
            if "matroska" in container.format.name and self.seconds > end + _SLACK:
                listed = whole + round((self.seconds - end) * self.rate)
        if whole and (lost := max(damaged, listed - whole)):
            message = f"{shown(self.path)} is damaged or cut short: {lost} of its frames are lost"
            warnings.warn(message, SiftWarning, stacklevel=2)

    def sharp_frames(
        self, fps: float, stopped: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """The sharpest frame of each `1 / fps` seconds, with its number in the video."""
        best: tuple[int, av.VideoFrame] | None = None
        start, interval, record = None, 0, 0.0
        for number, frame in enumerate(self.frames()):
            if stopped():
                return
            time = number / self.rate if frame.pts is None else frame.time
            start = time if start is None else start
            now = math.floor((time - start + 0.25 / self.rate) * fps)  # times are rounded
            if best and now != interval:
                yield best
                best = None
            interval, sharpness = now, _sharpness(frame)
            if best is None or sharpness > record:
                best, record = (number, frame), sharpness
        if best:
            yield best

    def pixels(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """RGB as a player shows it: upright, and with square pixels."""
        width = round(frame.width * self._pixel_shape)
        rgb = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)), np.uint8)


def _sharpness(frame: av.VideoFrame) -> float:
    """The product of the luma's energies across and down, which blur in any direction lowers."""
    if not (frame.format.name.startswith("yuv") and frame.format.is_planar):
        frame = frame.reformat(format="gray")
    plane, deep = frame.planes[0], frame.format.components[0].bits > 8
    order = ">" if frame.format.is_big_endian else "<"
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    luma = rows.view(f"{order}u{1 + deep}")[:, : plane.width]
    every = max(plane.height // _SAMPLED_ROWS, 1)
    upper, lower = luma[:-_STEP:every].astype(np.float32), luma[_STEP::every]
    steps = upper[:, _STEP:] - upper[:, :-_STEP], upper - lower
    return math.prod(float(np.einsum("ij,ij->", step, step)) for step in steps)
