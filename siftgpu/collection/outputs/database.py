"""Stores a job's features and pairs in an SQLite file, for COLMAP and for hloc alike.

Results are committed whole, about once a second. Whatever stops a job, the file is left as it
was at a commit. The file is locked for as long as the job runs.
"""

from __future__ import annotations

import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from xxhash import xxh3_64_digest

from siftgpu.collection.identity.origins import ORIGIN_COLUMNS, Origins
from siftgpu.collection.inputs.exif import Exif, Position
from siftgpu.collection.report import warn
from siftgpu.collection.resume.older_releases import add_later_columns
from siftgpu.collection.resume.pairs import REDO_COLUMNS, DonePairs
from siftgpu.collection.resume.settings import Settings
from siftgpu.collection.sources import Source
from siftgpu.collection.tables import Tables
from siftgpu.collection.values import Descriptors, ImagePair, ImageView, IndexPairs, MatchedPair
from siftgpu.errors import FileError
from siftgpu.features import DESCRIPTOR_SIZE, Features, Floats
from siftgpu.host.files import make_folder

# Of our tables. Later releases must open every earlier one. An output with the exact search is
# marked with the version before, so that the release that began it can still add to it.
VERSION, _EXACT_VERSION = 3, 2
_COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.05  # of the time, at most: in a large COLMAP database a commit grows slow
_TABLES = {
    "siftgpu_origins": ORIGIN_COLUMNS,
    "siftgpu_redo": REDO_COLUMNS,
    "siftgpu_signatures": "image_id INTEGER PRIMARY KEY, data BLOB",  # for retrieval
    # Signed half floats. The digest is that of the keypoints, which another program may replace.
    "siftgpu_responses": "image_id INTEGER PRIMARY KEY, data BLOB, digest BLOB",
}


class JobDatabase(ABC):
    """Stores what both kinds of output share. Only one thread may use it.

    Each kind has the tables `keypoints`, `descriptors` and `matches`, keyed as COLMAP's are.
    """

    KIND: ClassVar[str]
    TABLES: ClassVar[dict[str, str]]  # the columns of each
    NAMES: ClassVar[str]  # the table with each `image_id` and `name`
    STAMPS: ClassVar[str]  # the table with each `image_id` and `stamp`
    IMAGE_TABLES: ClassVar[tuple[str, ...]]  # all that have a row for an `image_id`
    PAIR_TABLES: ClassVar[tuple[str, ...]]  # a row in the first means that a pair is done
    OUR_PAIRS: ClassVar[str]  # selects those that no other program made, and ends in a WHERE clause
    verifies: ClassVar[bool]

    def __init__(self, path: Path, tables: Tables) -> None:
        self.path, self.tables, self.sql = path, tables, tables.sql
        stamps = f"SELECT image_id, name, stamp FROM {self.NAMES}"
        if self.STAMPS != self.NAMES:
            stamps += f" JOIN {self.STAMPS} USING (image_id)"
        self.origins = Origins(tables, path, stamps)
        self.pairs = DonePairs(tables, self.PAIR_TABLES, self.OUR_PAIRS)
        self._due = time.monotonic() + _COMMIT_SECONDS

    @classmethod
    def peek(cls, path: Path) -> tuple[Settings | None, list[str]]:
        """Read a file's settings, if it has features of ours, and the names of its images."""
        if path.is_file():
            with suppress(sqlite3.Error), closing(Tables(path)) as tables:
                database = cls(path, tables)
                return database._stored_settings(), list(database.names())
        return None, []  # `open` says what is wrong with it

    def _stored_settings(self) -> Settings | None:
        text = self.tables.get_note("settings")
        usable = text and self.tables.get_note("version") <= VERSION
        has_features = self.tables.value("SELECT 1 FROM keypoints")
        return Settings.parse(text) if usable and has_features else None

    @classmethod
    @contextmanager
    def open(cls, path: Path, settings: Settings) -> Iterator[Self]:
        """Open and lock a new or existing file. One that is refused is left unchanged."""
        make_folder(path.parent)
        try:
            with closing(Tables(path)) as tables:
                database = cls(path, tables)
                database._prepare(settings)
                yield database
                database.commit()
        except sqlite3.Error as error:
            busy = "; another program has it open" * ("locked" in str(error))
            raise FileError(f"cannot use {path}: {error}{busy}") from error

    def _prepare(self, settings: Settings) -> None:
        self.settings, tables = settings, self.tables
        self.sql("PRAGMA page_size = 16384")  # of a new file: large rows are written faster
        self.sql("PRAGMA locking_mode = EXCLUSIVE")
        self.sql("BEGIN EXCLUSIVE")
        present = {name for (name,) in self.sql("SELECT name FROM sqlite_master")}
        if present and not present >= {"descriptors", "matches"}:
            raise FileError(f"{self.path} is another program's database")
        self.sql("CREATE TABLE IF NOT EXISTS siftgpu (key TEXT PRIMARY KEY, value)")
        if (version := tables.get_note("version")) not in (None, *range(1, VERSION + 1)):
            raise FileError(f"{self.path} was written by a later siftgpu; upgrade to use it")
        if (kind := tables.get_note("kind")) not in (None, self.KIND):
            raise FileError(f"{self.path} was written for {kind}, not {self.KIND}")
        for name, columns in (self.TABLES | _TABLES).items():
            self.sql(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
        add_later_columns(tables, self.TABLES | _TABLES)
        self._inspect(version or VERSION)
        self.origins.relocate()
        deleted = f"SELECT image_id FROM siftgpu_origins EXCEPT SELECT image_id FROM {self.NAMES}"
        for (image,) in self.sql(deleted).fetchall():  # by another program
            self.drop(image)
        self._undo_pairs_of_other_options()
        tables.set_note("version", _EXACT_VERSION if settings.pairs.exact else VERSION)
        tables.set_note("kind", self.KIND)
        tables.set_note("settings", settings.text())
        self.pairs.drop_outdated()
        self.sql("COMMIT")
        # Nearly all rows are new. A write-ahead log would write them twice, and take twice as long.
        self.sql("PRAGMA journal_mode = DELETE")
        self.sql("PRAGMA synchronous = NORMAL")
        self.sql("BEGIN")

    def _undo_pairs_of_other_options(self) -> None:
        before = self._stored_settings()
        if before and before.pairs != self.settings.pairs and (count := self.pairs.undo()):
            old, new = asdict(before.pairs), asdict(self.settings.pairs)
            changed = ", ".join(f"{n}={old[n]}" for n in old if old[n] != new[n])
            warn(f"{self.path} has {count} pairs made with {changed}, to be matched again")

    def commit(self) -> None:
        self.pairs.drop_outdated()
        self.sql("COMMIT")
        self.sql("BEGIN")

    def commit_if_due(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self.commit()
            end = time.monotonic()
            self._due = end + max(_COMMIT_SECONDS, (end - start) / _COMMIT_SHARE)

    def roll_back(self) -> None:
        self.tables.connection.rollback()
        self.pairs.forget_changes()
        self.sql("BEGIN")

    def finish_images(self) -> None:
        """Complete the rows that depend on all images together, and commit."""
        self.commit()

    def names(self) -> dict[str, int]:
        """Give the id of every image by its name, also of those without features."""
        return dict(self.sql(f"SELECT name, image_id FROM {self.NAMES}"))

    def usable(self) -> dict[str, int]:
        """Give the id of each image that can be matched, by its name."""
        return self.names()

    def id_of(self, name: str) -> int | None:
        query = f"SELECT image_id FROM {self.NAMES} WHERE name = ?"
        image: int | None = self.tables.value(query, name)
        return image

    def stamp(self, image: int | None) -> str | None:
        """Give the text of an image's stamp, if it has keypoints of ours."""
        rows = f"{self.STAMPS} JOIN keypoints USING (image_id) WHERE image_id = ?"
        text: str | None = self.tables.value(f"SELECT stamp FROM {rows}", image)
        return text

    def set_stamp(self, image: int, text: str) -> None:
        self.sql(f"UPDATE {self.STAMPS} SET stamp = ? WHERE image_id = ?", (text, image))

    def rename(self, image: int, name: str, folder: bytes) -> None:
        """Name an image from another folder, given by its key, unless that name is taken."""
        update = f"UPDATE OR IGNORE {self.NAMES} SET name = ? WHERE image_id = ?"
        if self.sql(update, (name, image)).rowcount:
            self.origins.move(image, folder)
            self.tables.raise_revision()

    def drop(self, image: int) -> None:
        """Remove an image with all its rows. Its pairs go at the next commit."""
        for table in (
            *self.IMAGE_TABLES,
            "siftgpu_origins",
            "siftgpu_signatures",
            "siftgpu_responses",
        ):
            self.sql(f"DELETE FROM {table} WHERE image_id = ?", (image,))
        self.pairs.new_features.add(image)
        self.tables.raise_revision()

    def _put_keypoints(self, image: int, keypoints: Floats, features: Features) -> None:
        """Store the rows of `keypoints` that stand for these features, and their responses."""
        self._put_array("keypoints", image, keypoints)
        data = (features.sign * features.response).astype(np.float16).tobytes()
        digest = xxh3_64_digest(keypoints.tobytes())
        self.tables.put("siftgpu_responses", image_id=image, data=data, digest=digest)

    def _responses(self, image: int, keypoints: bytes) -> Floats | None:
        """Give the signed responses that were stored with these very keypoints, if any were."""
        query = "SELECT data FROM siftgpu_responses WHERE image_id = ? AND digest = ?"
        data = self.tables.value(query, image, xxh3_64_digest(keypoints))
        return None if data is None else np.frombuffer(data, np.float16).astype(np.float32)

    def _put_array(self, table: str, image: int, array: np.ndarray[Any, Any], **more: int) -> None:
        """Store keypoints or descriptors. The image's pairs stay if the bytes are the same."""
        data = array.tobytes()
        old = self.sql(f"SELECT data FROM {table} WHERE image_id = ?", (image,)).fetchone()
        if old and (old[0] or b"") != data:
            self.pairs.new_features.add(image)
        if not old or image in self.pairs.new_features:
            self.sql("DELETE FROM siftgpu_signatures WHERE image_id = ?", (image,))
        rows, cols = array.shape
        self.tables.put(table, image_id=image, rows=rows, cols=cols, data=data, **more)

    def has_descriptors(self, image: int | None) -> bool:
        return bool(self.tables.value("SELECT 1 FROM descriptors WHERE image_id = ?", image))

    def descriptors(self, image: int) -> Descriptors:
        data = b""
        if self.tables.value("SELECT length(data) FROM descriptors WHERE image_id = ?", image):
            connection = self.tables.connection  # a query would copy the bytes twice
            with connection.blobopen("descriptors", "data", image, readonly=True) as blob:
                data = blob.read()
        return np.frombuffer(data, np.uint8).reshape(-1, DESCRIPTOR_SIZE)

    def positions(self) -> Iterator[tuple[int, Position, bool]]:
        """Yield each image that has a position, that position, and whether it is from GPS."""
        return ((image, position, True) for image, position in self.origins.positions())

    def shots(self) -> list[list[int]]:
        """Give the groups of images that a rig took at once."""
        return []

    def user_matches(self, pair: ImagePair) -> IndexPairs | None:
        return None

    def reserve_name(self, name: str) -> None:  # noqa: B027
        """Raise `FileError` if this kind of output cannot hold an image of this name."""

    def refresh_image(  # noqa: B027
        self, image: int, source: Source, exif: Exif | None, from_0_1: bool
    ) -> None:
        """Update the other rows of an image whose features hold. `exif` is None if on record."""

    @abstractmethod
    def _inspect(self, version: int) -> None:
        """Make this kind's tables ready, or raise `FileError` if they must not be added to."""

    @abstractmethod
    def put_image(
        self, image: int | None, source: Source, stamp: str, features: Features, exif: Exif
    ) -> int:
        """Add or replace an image and give its id; or raise `FileError` with nothing written."""

    @abstractmethod
    def view(self, image: int) -> ImageView: ...

    @abstractmethod
    def put_pair(self, matched: MatchedPair) -> None: ...

    @abstractmethod
    def overlaps(self) -> Iterator[ImagePair]:
        """Yield the pairs whose images overlap."""
