"""A folder of feature files that knows what each was made from, so that a batch can resume.

Each file has a receipt: the source's stamp and a summary. An npz file holds its own. The other
formats have no room, so theirs is a hidden file alongside, which is written second and describes
the feature file too: after an interruption between the two writes, it no longer fits.
A picture has the stamp as its JPEG comment.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from siftgpu import formats
from siftgpu.collection.sources import PICTURE_SUFFIX, Source, file_state
from siftgpu.collection.summary import Summary
from siftgpu.config import Config
from siftgpu.errors import FileError
from siftgpu.features import Features
from siftgpu.formats import npz
from siftgpu.host.files import atomic_write
from siftgpu.images import read_input


@dataclass(frozen=True)
class Store:
    folder: Path
    config: Config
    format: str = "npz"
    draw: bool = False  # a picture of the keypoints goes with each file

    def path(self, source: Source) -> Path:
        suffix = formats.SUFFIXES[self.format]
        if self.format == "visualsfm":  # the only name that VisualSFM looks for
            return (self.folder / source.name).with_suffix(suffix)
        return self.folder / (source.name + suffix)

    def lookup(self, source: Source, stamp: str) -> Summary | None:
        """The summary of a finished result with this stamp, if there is one."""
        path = self.path(source)
        try:
            text = npz.read_stamp(path) if self.format == "npz" else _sidecar(path).read_text()
            receipt = json.loads(text or "")
            if receipt["stamp"] != stamp or receipt["format"] != self.format:
                return None
            if self.format != "npz" and receipt["file"] != file_state(path):
                return None
            if self.draw and _picture_stamp(path) != stamp.encode():
                return None
            return Summary(**receipt["summary"])
        except (OSError, ValueError, LookupError, TypeError):  # no receipt, or not one of ours
            return None

    def write(self, source: Source, stamp: str, features: Features) -> Summary:
        """Store one result. Calls for different sources may run at once."""
        path, summary = self.path(source), Summary.of(features)
        receipt = {"stamp": stamp, "format": self.format, "summary": asdict(summary)}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.format == "npz":
                npz.write(features, path, json.dumps(receipt))
            else:
                formats.save(features, path, self.format)
                with atomic_write(_sidecar(path)) as stream:
                    stream.write(json.dumps(receipt | {"file": file_state(path)}).encode())
        except OSError as error:
            raise FileError(f"cannot write {path}: {error.strerror}") from error
        if self.draw:
            from siftgpu.viewer.drawing import draw_keypoints, save_picture

            image = read_input(source.path, self.config, source.mask)
            save_picture(draw_keypoints(image, features, source.name), _picture(path), stamp)
        return summary

    def unfinished(self, sources: Iterable[Source]) -> list[Path]:
        """The hidden files that `atomic_write` leaves when its process is killed."""
        folders = {self.path(source).parent for source in sources}
        return [path for folder in folders for path in folder.glob(".siftgpu-*.part")]


def _sidecar(path: Path) -> Path:
    return path.with_name(f".{path.name}.stamp")


def _picture(path: Path) -> Path:
    return path.with_suffix(PICTURE_SUFFIX)


def _picture_stamp(path: Path) -> object:
    import PIL.Image

    with PIL.Image.open(_picture(path)) as picture:
        return picture.info.get("comment")
