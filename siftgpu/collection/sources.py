"""The images of a batch: where each is, what it is called, and which mask goes with it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from siftgpu.errors import FileError
from siftgpu.images import find_images

PICTURE_SUFFIX = ".keypoints.jpg"  # of the pictures that a batch draws, which are never inputs


@dataclass(frozen=True)
class Source:
    """One image to extract from."""

    path: Path
    name: str  # the path below the folder that was given, with "/"; else the file's name
    mask: Path | None = None

    def absolute(self) -> Source:
        """For a process with another working folder."""
        return replace(self, path=self.path.absolute(), mask=self.mask and self.mask.absolute())

    def stamp(self, options: Mapping[str, Any]) -> str:
        """Text that changes when the image, its mask or the options do. Take it before reading."""
        try:
            files = [file_state(path) for path in (self.path, self.mask) if path]
        except OSError as error:
            raise FileError(f"cannot read {error.filename}: {error.strerror}") from error
        return hashlib.sha256(json.dumps([files, options], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Failure:
    """An input that was skipped."""

    path: Path
    reason: str

    def __str__(self) -> str:
        named = str(self.path) in self.reason
        return self.reason if named else f"{self.path}: {self.reason}"

    def record(self) -> dict[str, str]:
        """Fit for JSON."""
        return {"image": str(self.path), "error": str(self)}


def file_state(path: Path) -> list[int]:
    """Differs after a file is written or replaced, even if its size and date are put back."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def collect(
    inputs: Iterable[Path], masks: Path | None = None
) -> tuple[list[Source], list[Failure]]:
    """The images that files and folders stand for, each once, and the inputs that are unusable."""
    found: dict[tuple[str, str], Source] = {}
    failures = []
    for given in inputs:
        is_folder = os.path.isdir(given)  # noqa: PTH112 (Path.is_dir raises if access is denied)
        listed = _images_in(given, masks) if is_folder else [(given, given.name)]
        if not listed:
            failures.append(Failure(given, "there are no images in this folder"))
        for path, name in listed:
            mask = _mask_for(path, name, masks) if masks else None
            found.setdefault((os.path.realpath(path), name), Source(path, name, mask))
    if masks is None:
        return list(found.values()), failures

    mask_files = {os.path.realpath(source.mask) for source in found.values() if source.mask}
    images = [source for (real, _), source in found.items() if real not in mask_files]
    for source in images:
        if source.mask is None:
            tried = " or ".join(map(str, _mask_names(source.name, masks)))
            failures.append(Failure(source.path, f"{source.path} has no mask {tried}"))
    return [source for source in images if source.mask], failures


def _images_in(folder: Path, masks: Path | None) -> list[tuple[Path, str]]:
    skipped = None
    if masks and folder.resolve() in masks.resolve().parents:
        skipped = folder / masks.resolve().relative_to(folder.resolve())
    return [
        (path, path.relative_to(folder).as_posix())
        for path in find_images(folder)
        if not path.name.endswith(PICTURE_SUFFIX) and skipped not in path.parents
    ]


def _mask_names(name: str, masks: Path) -> list[Path]:
    return [masks / f"{name}.png", (masks / name).with_suffix(".png")]


def _mask_for(path: Path, name: str, masks: Path) -> Path | None:
    for mask in _mask_names(name, masks):
        if mask.is_file() and os.path.realpath(mask) != os.path.realpath(path):
            return mask
    return None
