"""Writes hloc's features.h5, matches.h5 and pairs.txt, and its list of queries.

An HDF5 file does not survive a kill in mid-write. So results gather in a database in the same
folder, and each file is written whole from that, under another name, and then moved in place.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import h5py
import numpy as np

from siftgpu.collection.inputs.exif import Exif, read_exif
from siftgpu.collection.inputs.focal import focal_length
from siftgpu.collection.options import DEFAULT_MODEL
from siftgpu.collection.outputs.database import JobDatabase
from siftgpu.collection.report import warn
from siftgpu.collection.sources import Source, some_of
from siftgpu.collection.tables import PAIR_BASE, pair_id
from siftgpu.collection.values import Descriptors, ImagePair, ImageView, MatchedPair
from siftgpu.errors import FileError
from siftgpu.features import Features, Floats, round_frames
from siftgpu.host.files import atomic_write, digest, file_digest, unfinished_files, would_overwrite
from siftgpu.host.ordered import OrderedQueue

DATABASE, QUERIES = "siftgpu.db", "queries.txt"
_FILES = ("features.h5", "matches.h5", "pairs.txt")
_NORM = 512  # of a descriptor's bytes
_BACKLOG = 16  # groups that may wait to be written
_MATRIX = "image_id INTEGER PRIMARY KEY, rows INTEGER, cols INTEGER, data BLOB"

Write = Callable[[h5py.File], None]


def _flat(name: str) -> str:
    """Give an image's name as hloc has it in the name of a pair."""
    return name.replace("/", "-")


class HlocFolder(JobDatabase):
    KIND = "hloc"
    TABLES: ClassVar[dict[str, str]] = {
        "photos": "image_id INTEGER PRIMARY KEY, name TEXT UNIQUE, stamp TEXT, "
        "width INTEGER, height INTEGER, uncertainty REAL",
        "keypoints": _MATRIX,  # float32: x, y, scale, angle, response, perhaps an affine frame
        "descriptors": _MATRIX,
        "matches": "pair_id INTEGER PRIMARY KEY, data BLOB, distances BLOB",  # int32, float32
        "exports": "name TEXT, size INTEGER, mtime_ns INTEGER, content TEXT, digest TEXT",
    }
    NAMES = STAMPS = "photos"
    IMAGE_TABLES = ("keypoints", "descriptors", "photos")
    PAIR_TABLES = ("matches",)
    OUR_PAIRS = "SELECT pair_id FROM matches WHERE 1"
    verifies = False

    def _inspect(self, version: int) -> None:
        for path in map(self.path.with_name, _FILES):
            if path.exists() and self._content(path) is None:
                raise would_overwrite(path)
        self._owners = {_flat(name): name for name in self.names()}
        for path in unfinished_files(self.path.parent):  # the database's lock keeps other runs out
            path.unlink()

    def _content(self, path: Path) -> str | None:
        """Give the label of what we wrote into a file, or None if it is missing or not ours.

        A file is known by its size and date, or after a copy by its digest. Where none was
        recorded, its size decides.
        """
        if not path.exists():
            return None
        status = path.stat()
        key = path.name, status.st_size, status.st_mtime_ns
        where = "FROM exports WHERE name = ? AND size = ? AND"
        content = self.tables.value(f"SELECT content {where} mtime_ns = ?", *key)
        if content is None:
            found = file_digest(path)
            query = f"SELECT content {where} coalesce(digest = ?, 1) ORDER BY rowid DESC"
            if (content := self.tables.value(query, *key[:2], found)) is None:
                return None
            self.sql("INSERT INTO exports VALUES (?, ?, ?, ?, ?)", (*key, content, found))
        return str(content)

    def reserve_name(self, name: str) -> None:
        if name.split() != [name]:
            raise FileError("hloc's list of pairs cannot hold a name with white space; rename it")
        if (owner := self._owners.setdefault(_flat(name), name)) != name:
            raise FileError(f"hloc would give it the matches of {owner}; rename one of them")

    def put_image(
        self, image: int | None, source: Source, stamp: str, features: Features, exif: Exif
    ) -> int:
        assert features.image_size and features.processed_size and features.descriptors is not None
        width, height = features.image_size
        shrunk = max(width, height) / max(features.processed_size)
        sizes = {"width": width, "height": height, "uncertainty": shrunk}
        image = self.tables.put("photos", image_id=image, name=source.name, stamp=stamp, **sizes)
        affine = [] if features.affine is None else [features.affine.reshape(-1, 4)]
        keypoints = np.column_stack([features.keypoints, features.response, *affine])
        self._put_keypoints(image, keypoints, features)
        self._put_array("descriptors", image, features.descriptors)
        return image

    def view(self, image: int) -> ImageView:
        width, height, cols, data = self.sql(
            "SELECT width, height, cols, data FROM photos JOIN keypoints USING (image_id) "
            "WHERE image_id = ?",
            (image,),
        ).fetchone()
        rows = np.frombuffer(data, np.float32).reshape(-1, cols)
        affine = rows[:, 5:].reshape(-1, 2, 2) if cols > 5 else None
        frames = round_frames(rows[:, 2], rows[:, 3]) if affine is None else affine
        xy, responses = rows[:, :2] + np.float32(0.5), self._responses(image, data)
        return ImageView(None, None, (width, height), xy, frames, responses)

    def put_pair(self, matched: MatchedPair) -> None:
        data = matched.matches.pairs.tobytes(), matched.matches.distance.tobytes()
        self.sql("INSERT INTO matches VALUES (?, ?, ?)", (pair_id(matched.pair), *data))

    def overlaps(self) -> Iterator[ImagePair]:
        least = 8 * self.settings.pairs.min_inliers  # bytes
        return self.tables.pairs(f"SELECT pair_id FROM matches WHERE length(data) >= {least}")

    def export(self, names: Mapping[int, str], pairs: Iterable[ImagePair]) -> None:
        """Bring the three files up to date with these images. A query comes first in its pairs."""
        listed = hashlib.sha256(json.dumps(sorted(names.items())).encode()).hexdigest()
        images = f"{listed} {self.tables.get_note('revision')}"
        matches = f"{images} {self.tables.value('SELECT count(*) FROM matches')}"
        features_h5, matches_h5, pairs_txt = map(self.path.with_name, _FILES)
        if self._content(features_h5) != images:
            matches_h5.unlink(missing_ok=True)  # never beside features that it does not index
            self._write(features_h5, images, partial(_write_h5, self._features(names)))
        if self._content(matches_h5) != matches:
            self._write(matches_h5, matches, partial(_write_h5, self._matches(names)))
        queries = self.origins.queries()
        ordered = ((b, a) if b in queries else (a, b) for a, b in pairs)
        lines = (f"{names[a]} {names[b]}\n".encode() for a, b in ordered)
        self._write(pairs_txt, "pairs", lambda stream: stream.writelines(lines))

    def export_queries(self, queries: Mapping[int, Source]) -> None:
        """Write the list of queries, unless the user has written or edited the existing one."""
        path = self.path.with_name(QUERIES)
        if path.exists() and self._content(path) is None:
            warn(f"{path} is not as siftgpu wrote it, and is kept; see that it has all queries")
            return
        text = _query_list((source, self.view(image).size) for image, source in queries.items())
        self._write(path, "queries", lambda stream: stream.writelines([text]))

    def _write(self, path: Path, content: str, fill: Callable[[BinaryIO], None]) -> None:
        """Write a file. It is recorded before it appears, so a kill cannot make it look foreign."""
        with atomic_write(path, readable=True) as stream:
            fill(stream)
            stream.flush()
            os.fsync(stream.fileno())
            status = os.fstat(stream.fileno())
            stream.seek(0)
            hashed = digest(stream, status.st_size)
            row = path.name, status.st_size, status.st_mtime_ns, content, hashed
            newest = self.sql("INSERT INTO exports VALUES (?, ?, ?, ?, ?)", row).lastrowid
            self.commit()
        self.sql("DELETE FROM exports WHERE name = ? AND rowid < ?", (path.name, newest))

    def _features(self, names: Mapping[int, str]) -> Iterator[Write]:
        for image, width, height, uncertainty, cols, data in self.sql(
            "SELECT image_id, width, height, uncertainty, cols, data "
            "FROM photos JOIN keypoints USING (image_id)"
        ):
            if image in names:
                arrays = np.frombuffer(data, np.float32).reshape(-1, cols), self.descriptors(image)
                yield partial(_image_group, names[image], *arrays, (width, height), uncertainty)

    def _matches(self, names: Mapping[int, str]) -> Iterator[Write]:
        counts = dict(self.sql("SELECT image_id, rows FROM keypoints"))
        for key, data, distances in self.sql("SELECT * FROM matches"):
            a, b = divmod(key, PAIR_BASE)
            if a in names and b in names:
                name = f"{_flat(names[a])}/{_flat(names[b])}"
                yield partial(_pair_group, name, data, distances, (counts[a], counts[b]))


def _query_list(queries: Iterable[tuple[Source, tuple[int, int]]]) -> bytes:
    """Give a line for each source and its size: name, model, width, height and parameters."""
    lines, guessed = [], []
    for source, (width, height) in queries:
        focal = focal_length(read_exif(source.path), (width, height))
        camera = DEFAULT_MODEL, width, height, round(focal.pixels, 2), width / 2, height / 2, 0
        lines.append(" ".join(map(str, [source.name, *camera])) + "\n")
        if not focal.trusted:
            guessed.append(source.name)
    if guessed:
        message = f"{QUERIES} has only a guess at the focal length of {some_of(guessed)}"
        warn(f"{message}; put the true one there")
    return "".join(lines).encode()


def _write_h5(groups: Iterable[Write], stream: BinaryIO) -> None:
    """Write an HDF5 file on another thread. On the main one, h5py's callbacks swallow Ctrl-C."""
    opened: list[h5py.File] = []
    with OrderedQueue[None](1, "siftgpu-hdf5") as queue:
        try:
            queue.put(lambda: opened.append(h5py.File(stream, "w")))
            queue.get()
            for write in groups:
                queue.put(write, opened[0])
                for _ in queue.results(_BACKLOG):
                    pass
        finally:
            queue.put(lambda: opened.pop().close() if opened else None)
            errors = []
            while queue:  # all of them, so that the file is closed before its stream
                try:
                    queue.get()
                except Exception as error:
                    errors.append(error)
    if errors:
        raise errors[0]


_HALVES = (np.arange(256) / _NORM).astype(np.float16)  # the exact half float of each byte


def _image_group(
    name: str,
    keypoints: Floats,
    descriptors: Descriptors,
    size: tuple[int, int],
    uncertainty: float,
    file: h5py.File,
) -> None:
    group = file.create_group(name)
    group["keypoints"] = keypoints[:, :2]
    group["keypoints"].attrs["uncertainty"] = uncertainty
    group["descriptors"] = _HALVES[descriptors.T]
    group["scales"] = keypoints[:, 2]
    group["oris"] = np.degrees(keypoints[:, 3])
    group["scores"] = keypoints[:, 4]
    group["image_size"] = np.array(size)


def _pair_group(
    name: str, data: bytes, distances: bytes, counts: tuple[int, int], file: h5py.File
) -> None:
    rows, columns = np.frombuffer(data, np.int32).reshape(-1, 2).T
    kind: Any = np.int16 if counts[1] <= 2**15 else np.int32
    found, scores = np.full(counts[0], -1, kind), np.zeros(counts[0], np.float16)
    found[rows] = columns
    # (cosine + 1) / 2, as hloc's own nearest neighbours have it
    scores[rows] = 1 - (np.frombuffer(distances, np.float32) / (2 * _NORM)) ** 2
    group = file.create_group(name)
    group["matches0"], group["matching_scores0"] = found, scores
