"""hloc's features.h5, matches.h5 and pairs.txt.

An HDF5 file does not survive a kill in mid-write. So results gather in a ledger in the same
folder, and each file is written whole from that, under another name, and then moved in place.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import h5py
import numpy as np

from siftgpu.collection.outputs.ledger import PAIR_BASE, Ledger, pair_id
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Matched, Pair, View
from siftgpu.errors import FileError
from siftgpu.features import Features
from siftgpu.matching.descriptors import descriptors_of

LEDGER = "siftgpu.db"
_FILES = ("features.h5", "matches.h5", "pairs.txt")
_NORM = 512  # of a descriptor's bytes
_MATRIX = "image_id INTEGER PRIMARY KEY, rows INTEGER, cols INTEGER, data BLOB"


def _flat(name: str) -> str:
    return name.replace("/", "-")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class HlocFolder(Ledger):
    KIND = "hloc"
    TABLES: ClassVar[dict[str, str]] = {
        "photos": "image_id INTEGER PRIMARY KEY, name TEXT UNIQUE, stamp TEXT, "
        "width INTEGER, height INTEGER, uncertainty REAL",
        "keypoints": _MATRIX,  # float32: x, y, scale, angle, response, perhaps an affine frame
        "descriptors": _MATRIX,
        "matches": "pair_id INTEGER PRIMARY KEY, data BLOB, distances BLOB",  # int32, float32
        "exports": "name TEXT, size INTEGER, mtime_ns INTEGER, content TEXT",
    }
    PAIR_TABLES = ("matches",)
    verifies = False

    def _inspect(self) -> None:
        for path in map(self.path.with_name, _FILES):
            if path.exists() and self._content(path) is None:
                raise FileError(
                    f"{path} is not as siftgpu wrote it, and would be overwritten; "
                    "move it away, or choose another folder"
                )
        self._owners = {_flat(name): name for name, _, _ in self.images()}

    def _content(self, path: Path) -> str | None:
        """What we put in this file; None if it is missing, or not ours."""
        query = "SELECT content FROM exports WHERE name = ? AND size = ? AND mtime_ns = ?"
        row = path.exists() and self.sql(query, (path.name, *_identity(path))).fetchone()
        return str(row[0]) if row else None

    def check_name(self, name: str) -> None:
        super().check_name(name)
        if name.split() != [name]:
            raise FileError("hloc's list of pairs cannot hold a name with white space; rename it")
        if (owner := self._owners.setdefault(_flat(name), name)) != name:
            raise FileError(f"hloc would give it the matches of {owner}; rename one of them")

    def images(self) -> Iterator[tuple[str, int, str]]:
        return self.sql("SELECT name, image_id, stamp FROM photos")

    def put_image(self, source: Source, stamp: str, features: Features) -> int:
        assert features.image_size and features.processed_size
        width, height = features.image_size
        shrunk = max(width, height) / max(features.processed_size)
        old = self.sql("SELECT image_id FROM photos WHERE name = ?", (source.name,)).fetchone()
        row = (old and old[0], source.name, stamp, width, height, shrunk)
        image = self.sql("INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?, ?, ?)", row).lastrowid
        assert image
        affine = [] if features.affine is None else [features.affine.reshape(-1, 4)]
        keypoints = np.column_stack([features.keypoints, features.response, *affine])
        self._put_array("keypoints", image, keypoints)
        self._put_array("descriptors", image, descriptors_of(features))
        return image

    def view(self, image: int) -> View:
        width, height, cols, data = self.sql(
            "SELECT width, height, cols, data FROM photos JOIN keypoints USING (image_id) "
            "WHERE image_id = ?",
            (image,),
        ).fetchone()
        rows = np.frombuffer(data, np.float32).reshape(-1, cols)
        affine = rows[:, 5:].reshape(-1, 2, 2) if cols > 5 else None
        signs = np.zeros(len(rows), np.int8)
        found = Features(rows[:, :4], None, response=rows[:, 4], sign=signs, affine=affine)
        return View(None, None, (width, height), found.xy + np.float32(0.5), found.frames)

    def put_pair(self, matched: Matched) -> None:
        data = matched.matches.pairs.tobytes(), matched.matches.distance.tobytes()
        self.sql("INSERT INTO matches VALUES (?, ?, ?)", (pair_id(matched.pair), *data))

    def export(self, names: Mapping[int, str], pairs: Iterable[Pair]) -> None:
        """Bring the three files up to date with these images."""
        digest = hashlib.sha256()
        for name, image, stamp in self.images():
            digest.update(json.dumps([name, stamp, image in names]).encode())
        images = digest.hexdigest()
        matches = f"{images} {self.sql('SELECT count(*) FROM matches').fetchone()[0]}"
        features_h5, matches_h5, pairs_txt = map(self.path.with_name, _FILES)
        if self._content(features_h5) != images:
            matches_h5.unlink(missing_ok=True)  # never beside features that it does not index
            self._write(features_h5, images, lambda stream: self._features(stream, names))
        if self._content(matches_h5) != matches:
            self._write(matches_h5, matches, lambda stream: self._matches(stream, names))
        lines = (f"{names[a]} {names[b]}\n".encode() for a, b in pairs)
        self._write(pairs_txt, "pairs", lambda stream: stream.writelines(lines))

    def _write(self, path: Path, content: str, fill: Callable[[BinaryIO], None]) -> None:
        """The file is on record before it appears, so a kill cannot make it look foreign."""
        unfinished = path.with_name(f".{path.name}.part")
        try:
            with unfinished.open("w+b") as stream:
                fill(stream)
                stream.flush()
                os.fsync(stream.fileno())
            row = (path.name, *_identity(unfinished), content)
            self.sql("INSERT INTO exports VALUES (?, ?, ?, ?)", row)
            self.commit()
            unfinished.replace(path)
        except OSError as error:
            raise FileError(f"cannot write {path}: {error.strerror or error}") from error
        finally:
            unfinished.unlink(missing_ok=True)

    def _features(self, stream: BinaryIO, names: Mapping[int, str]) -> None:
        rows = self.sql(
            "SELECT image_id, width, height, uncertainty, cols, data "
            "FROM photos JOIN keypoints USING (image_id)"
        )
        halves = (np.arange(256) / _NORM).astype(np.float16)  # exact
        with h5py.File(stream, "w") as file:
            for image, width, height, uncertainty, cols, data in rows:
                if image in names:
                    keypoints = np.frombuffer(data, np.float32).reshape(-1, cols)
                    group = file.create_group(names[image])
                    group["keypoints"] = keypoints[:, :2]
                    group["keypoints"].attrs["uncertainty"] = uncertainty
                    group["descriptors"] = halves[self.descriptors(image).T]
                    group["scales"] = keypoints[:, 2]
                    group["oris"] = np.degrees(keypoints[:, 3])
                    group["scores"] = keypoints[:, 4]
                    group["image_size"] = np.array([width, height])

    def _matches(self, stream: BinaryIO, names: Mapping[int, str]) -> None:
        counts = dict(self.sql("SELECT image_id, rows FROM keypoints"))
        with h5py.File(stream, "w") as file:
            for key, data, distances in self.sql("SELECT * FROM matches"):
                a, b = divmod(key, PAIR_BASE)
                if a in names and b in names:
                    rows, columns = np.frombuffer(data, np.int32).reshape(-1, 2).T
                    kind: Any = np.int16 if counts[b] <= 2**15 else np.int32
                    found, scores = np.full(counts[a], -1, kind), np.zeros(counts[a], np.float16)
                    found[rows] = columns
                    # (cosine + 1) / 2, as hloc's own nearest neighbours have it
                    scores[rows] = 1 - (np.frombuffer(distances, np.float32) / (2 * _NORM)) ** 2
                    group = file.create_group(f"{_flat(names[a])}/{_flat(names[b])}")
                    group["matches0"], group["matching_scores0"] = found, scores
