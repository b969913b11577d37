"""Writing a video's sharp frames as JPEG files, which the mapper and later steps need as well.

A hidden record beside the frames says which video they are from, and which were chosen. So a
second run need not decode the video, and another video of the same name overwrites nothing.
"""

from __future__ import annotations

import glob
import hashlib
import json
import math
import re
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import av
import imagecodecs

from siftgpu.errors import FileError
from siftgpu.host.files import atomic_write, make_folder
from siftgpu.host.ordered import OrderedQueue, cores
from siftgpu.images.video import Video

_QUALITY = 95
_SAMPLE_BYTES = 2**20  # from each end of a video, which with its size tell it from others


class Frames:
    """`clip.mp4` gives `clip-000012.jpg` and so on, by each frame's number in the video."""

    def __init__(self, path: Path, folder: Path, fps: float) -> None:
        self.path, self.folder = path, folder
        self._video, self._fps = Video(path), fps
        self.expected = math.ceil(self._video.seconds * min(fps, self._video.rate))
        self.stem = re.sub(r"\s", "_", path.stem).lstrip(".")  # hloc cannot list a space
        self._record_path, self._identity = folder / f".{self.stem}.frames", _identity(path)
        self._record = self._read_record()
        if self._record.get("video") != self._identity:
            self._record = {}
            for taken in folder.glob(f"{glob.escape(self.stem)}-{'[0-9]' * 6}*.jpg"):
                raise FileError(
                    f"{taken} is not a frame of {path}; "
                    "rename the video, or choose another folder for its frames"
                )

    def _read_record(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._record_path.read_text()))
        except (OSError, ValueError, TypeError):
            return {}

    def _write_record(self, **more: object) -> None:
        with atomic_write(self._record_path) as stream:
            stream.write(json.dumps({"video": self._identity, **more}).encode())

    def _path(self, number: int) -> Path:
        return self.folder / f"{self.stem}-{number:06}.jpg"

    def batches(self) -> Generator[list[Path], None, None]:
        """In order. Decoding goes on meanwhile, and each batch holds all that is ready."""
        if self._record.get("fps") == self._fps:
            paths = [self._path(number) for number in self._record["numbers"]]
            if all(path.is_file() for path in paths):
                yield paths
                return
        ready: SimpleQueue[Path | None] = SimpleQueue()
        stop = threading.Event()
        with ThreadPoolExecutor(1, "siftgpu-video") as thread:
            writing = thread.submit(self._write_all, ready.put, stop)
            writing.add_done_callback(lambda _: ready.put(None))
            try:
                batch: list[Path | None] = []
                while None not in batch:
                    batch = [ready.get(), *(ready.get() for _ in range(ready.qsize()))]
                    yield [path for path in batch if path]
            finally:
                stop.set()
            writing.result()

    def _write_all(self, written: Callable[[Path], None], stop: threading.Event) -> None:
        make_folder(self.folder)
        self._write_record()
        numbers = []
        with OrderedQueue[Path](cores(), "siftgpu-frames") as queue:
            try:
                for number, frame in self._video.sharp_frames(self._fps, stop.is_set):
                    numbers.append(number)
                    queue.put(self._write, frame, self._path(number))
                    for path in queue.results(2 * cores()):
                        written(path)
            finally:  # the frames before a damaged place are good
                for path in queue.results():
                    written(path)
        if not stop.is_set():
            if not numbers:
                raise FileError(f"cannot read {self.path}: it holds no frames")
            self._write_record(fps=self._fps, numbers=numbers)

    def _write(self, frame: av.VideoFrame, path: Path) -> Path:
        if not path.exists():
            data = imagecodecs.jpeg8_encode(self._video.pixels(frame), _QUALITY)
            with atomic_write(path) as stream:
                stream.write(data)
        return path


def _identity(path: Path) -> str:
    with path.open("rb") as stream:
        start, size = stream.read(_SAMPLE_BYTES), path.stat().st_size
        stream.seek(max(size - _SAMPLE_BYTES, 0))
        return f"{size} {hashlib.sha256(start + stream.read()).hexdigest()}"
