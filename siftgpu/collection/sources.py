"""An image to extract from, and an input that was skipped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

PICTURE_SUFFIX = ".keypoints.jpg"  # of the pictures that a run draws, which are never inputs


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # the path below the folder that was given, with "/"; else the file's name
    mask: Path | None = None
    video: str | None = None  # the name of the video that it is a frame of
    query: bool = False  # it is paired with the collection, and is no part of it

    @property
    def folder(self) -> Path:
        """The folder that `name` starts from."""
        return self.path.parents[self.name.count("/")]

    def absolute(self) -> Source:
        """For a process with another working folder."""
        return replace(self, path=self.path.absolute(), mask=self.mask and self.mask.absolute())


@dataclass(frozen=True)
class Failure:
    path: Path
    reason: str

    def __str__(self) -> str:
        named = str(self.path) in self.reason
        return self.reason if named else f"{self.path}: {self.reason}"

    def record(self) -> dict[str, str]:
        """Fit for JSON."""
        return {"image": str(self.path), "error": str(self)}


def some_of(names: list[str], most: int = 10) -> str:
    """For a message."""
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
