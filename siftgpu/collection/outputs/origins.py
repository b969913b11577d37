"""Where each photo of an output came from.

An output may hold several folders' photos. Their origins tell a photo that is gone from one of
another folder, and an edited photo from another one with the same name. Folders are stored
relative to the output, so that a project can be moved or copied as a whole.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from siftgpu.collection.inputs.exif import Exif, Position
from siftgpu.collection.outputs.tables import Tables
from siftgpu.collection.sources import Source

TABLE = "image_id INTEGER PRIMARY KEY, folder BLOB, taken TEXT, position BLOB, query INTEGER"


def packed(position: Position | None) -> bytes | None:
    return position and struct.pack("<3d", *position)


class Origins:
    """The first release kept none, nor has an image that COLMAP imported."""

    def __init__(self, tables: Tables, output: Path) -> None:
        self._tables, self._base = tables, Path(os.path.realpath(output.absolute().parent))
        self._keys: dict[Path, bytes] = {}
        # Where this run found the photos of each stored folder. None stands for an unknown one.
        self._found_in: dict[bytes | None, bytes] = {}

    def key(self, folder: Path) -> bytes:
        if folder not in self._keys:
            real = Path(os.path.realpath(folder))
            way = os.path.relpath(real, self._base) if real.drive == self._base.drive else real
            self._keys[folder] = os.fsencode(Path(way).as_posix())
        return self._keys[folder]

    def _path(self, key: bytes) -> Path:
        return Path(os.path.normpath(self._base / os.fsdecode(key)))

    def _get(self, column: str, image: int) -> bytes | None:
        query = f"SELECT {column} FROM siftgpu_origins WHERE image_id = ?"
        value: bytes | None = self._tables.value(query, image)
        return value

    def position(self, image: int) -> bytes | None:
        return self._get("position", image)

    def found(self, image: int, source: Source, exif: Exif | None, *, new: bool = False) -> None:
        """The image is at this source. Without `exif`, what is known of that stays."""
        here, before = self.key(source.folder), self._get("folder", image)
        self._found_in[here] = here
        if not new:
            self._found_in.setdefault(before, here)
        if exif:
            facts = {"taken": exif.taken, "position": packed(exif.position), "query": source.query}
            self._tables.put("siftgpu_origins", image_id=image, folder=here, **facts)
        elif before != here or bool(self._get("query", image)) != source.query:
            update = "UPDATE siftgpu_origins SET folder = ?, query = ? WHERE image_id = ?"
            self._tables.sql(update, (here, source.query, image))

    def may_be_an_edit(self, image: int, source: Source, exif: Exif) -> bool:
        """Whether a file with new content is in the image's place, and taken at the same time."""
        here, before = self.key(source.folder), self._get("folder", image)
        times = [each for each in (self._get("taken", image), exif.taken) if each]
        if self.elsewhere(image, source) and len(times) < 2:
            return False  # two cards may share some photos, so that does not show a copy
        return here in (before, self._found_in.get(before)) and len(set(times)) < 2

    def file(self, image: int, name: str) -> str | None:
        """The real path of the image's file, if its folder is known."""
        folder = self._get("folder", image)
        return None if folder is None else os.path.realpath(self._path(folder) / name)

    def elsewhere(self, image: int, source: Source) -> Path | None:
        """The image's own file, if that still exists and is not this source."""
        before = self._get("folder", image)
        if before is None or before == self.key(source.folder):
            return None
        path = self._path(before) / source.name
        return path if os.path.lexists(path) else None

    def missing(self, others: Mapping[str, int], folders: list[Path]) -> dict[str, bool]:
        """The images that are gone, of those that this run did not meet.

        With each goes whether it was in one of this run's `folders`. If not, it may only be on a
        card that is not mounted.
        """
        self._found_in.update((key, key) for key in map(self.key, folders))
        gone = {}
        for name, image in others.items():
            before = self._get("folder", image)
            folder = before if before and self._path(before).is_dir() else None
            folder = folder or self._found_in.get(before, before)  # it went with the others
            if folder is None:
                continue
            if folder != before:
                self._tables.sql(
                    "INSERT INTO siftgpu_origins (image_id, folder, query) VALUES (?, ?, 0) "
                    "ON CONFLICT (image_id) DO UPDATE SET folder = excluded.folder",
                    (image, folder),
                )
            if not os.path.lexists(self._path(folder) / name):
                gone[name] = folder in self._found_in
        return gone

    def queries(self) -> set[int]:
        query = "SELECT image_id FROM siftgpu_origins WHERE query"
        return {image for (image,) in self._tables.sql(query)}

    def positions(self) -> Iterator[tuple[int, Position]]:
        query = "SELECT image_id, position FROM siftgpu_origins WHERE position IS NOT NULL"
        return ((image, struct.unpack("<3d", data)) for image, data in self._tables.sql(query))

    def folders(self) -> list[Path]:
        query = "SELECT DISTINCT folder FROM siftgpu_origins WHERE NOT query ORDER BY folder"
        return [self._path(key) for (key,) in self._tables.sql(query)]
