"""An SQLite file that holds a job's results and what each was made from, so that it can resume.

Results are committed whole, about once a second. Whatever stops a job, the file is left as it
was at a commit. The file is locked for as long as the job runs.
"""

from __future__ import annotations

import json
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from siftgpu.collection.pair_options import FIRST_RELEASE, PairOptions
from siftgpu.collection.settings import Settings
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Descriptors, Matched, Pair, Rows, View
from siftgpu.config import make_config
from siftgpu.errors import FileError
from siftgpu.features import DESCRIPTOR_SIZE, Features
from siftgpu.host.files import make_folder

VERSION = 1  # of our tables. Later releases must open every earlier one.
PAIR_BASE = 2147483647  # COLMAP's
_COMMIT_SECONDS = 1.0


def pair_id(pair: Pair) -> int:
    return pair[0] * PAIR_BASE + pair[1]


class Ledger(ABC):
    """For one thread. Both kinds have tables `descriptors` and `matches` keyed as COLMAP's are."""

    KIND: ClassVar[str]
    TABLES: ClassVar[dict[str, str]]  # the columns of each
    PAIR_TABLES: ClassVar[tuple[str, ...]]  # a row in the first means that a pair is done
    verifies: ClassVar[bool]

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path, self.sql = path, connection.execute
        self._committed = time.monotonic()
        self._replaced: set[int] = set()

    @classmethod
    def settings_in(cls, path: Path) -> Settings | None:
        """What the file's features were made with. None if it has none, or is not ours."""
        if not path.is_file():
            return None
        with closing(sqlite3.connect(path, timeout=0)) as connection, suppress(sqlite3.Error):
            return cls(path, connection)._settings()
        return None

    def _settings(self) -> Settings | None:
        recorded, pairs = self.recall("settings"), self.recall("pair options")
        usable = recorded and self.recall("version") <= VERSION
        if not (usable and self.sql("SELECT 1 FROM descriptors").fetchone()):
            return None
        options = json.loads(recorded)
        options.pop("single_camera", None)
        return Settings(
            make_config(**options), PairOptions(**json.loads(pairs)) if pairs else FIRST_RELEASE
        )

    @classmethod
    @contextmanager
    def open(cls, path: Path, settings: Settings) -> Iterator[Self]:
        """Refuses a file that must not be added to, and leaves it unchanged."""
        make_folder(path.parent)
        try:
            with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as connection:
                ledger = cls(path, connection)
                ledger._prepare(settings)
                yield ledger
                ledger.commit()
        except sqlite3.Error as error:
            busy = "; another program has it open" * ("locked" in str(error))
            raise FileError(f"cannot use {path}: {error}{busy}") from error

    def _prepare(self, settings: Settings) -> None:
        self.sql("PRAGMA page_size = 16384")  # of a new file: large rows are written faster
        self.sql("PRAGMA locking_mode = EXCLUSIVE")
        self.sql("BEGIN EXCLUSIVE")
        tables = {name for (name,) in self.sql("SELECT name FROM sqlite_master")}
        if tables and not tables >= {"descriptors", "matches"}:
            raise FileError(f"{self.path} is another program's database")
        self.sql("CREATE TABLE IF NOT EXISTS siftgpu (key TEXT PRIMARY KEY, value)")
        if self.recall("version") not in (None, VERSION):
            raise FileError(f"{self.path} was written by a later siftgpu; upgrade to use it")
        if (kind := self.recall("kind")) not in (None, self.KIND):
            raise FileError(f"{self.path} was written for {kind}, not {self.KIND}")
        for name, columns in self.TABLES.items():
            self.sql(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
        self._inspect()
        self.note("version", VERSION)
        self.note("kind", self.KIND)
        self.note("settings", json.dumps(settings.config.recorded()))
        self.note("pair options", json.dumps(asdict(settings.pairs)))
        self.sql("COMMIT")
        self.sql("PRAGMA journal_mode = WAL")
        self.sql("PRAGMA synchronous = NORMAL")
        self.sql("BEGIN")

    def recall(self, key: str) -> Any:
        row = self.sql("SELECT value FROM siftgpu WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def note(self, key: str, value: int | str | bytes) -> None:
        self.sql("INSERT OR REPLACE INTO siftgpu VALUES (?, ?)", (key, value))

    def commit(self) -> None:
        """Also drops the pairs of replaced images, which takes a pass over all pairs."""
        if self._replaced:
            ids = f"({','.join(map(str, self._replaced))})"
            stale = f"pair_id / {PAIR_BASE} IN {ids} OR pair_id % {PAIR_BASE} IN {ids}"
            for table in self.PAIR_TABLES:
                self.sql(f"DELETE FROM {table} WHERE {stale}")
            self._replaced.clear()
        self.sql("COMMIT")
        self.sql("BEGIN")
        self._committed = time.monotonic()

    def commit_if_due(self) -> None:
        if time.monotonic() - self._committed >= _COMMIT_SECONDS:
            self.commit()

    def _put_array(self, table: str, image: int, array: np.ndarray[Any, Any], **more: int) -> None:
        """The image's pairs stay if the bytes are the same, as after a folder was copied."""
        data = array.tobytes()
        old = self.sql(f"SELECT data FROM {table} WHERE image_id = ?", (image,)).fetchone()
        if old and (old[0] or b"") != data:
            self._replaced.add(image)
        rows, cols = array.shape
        self._put(table, image_id=image, rows=rows, cols=cols, data=data, **more)

    def _put(self, table: str, **row: object) -> None:
        names, marks = ", ".join(row), ", ".join("?" * len(row))
        self.sql(f"INSERT OR REPLACE INTO {table} ({names}) VALUES ({marks})", [*row.values()])

    def descriptors(self, image: int) -> Descriptors:
        (data,) = self.sql("SELECT data FROM descriptors WHERE image_id = ?", (image,)).fetchone()
        return np.frombuffer(data or b"", np.uint8).reshape(-1, DESCRIPTOR_SIZE)

    def has_pair(self, pair: Pair) -> bool:
        query = f"SELECT 1 FROM {self.PAIR_TABLES[0]} WHERE pair_id = ?"
        return self.sql(query, (pair_id(pair),)).fetchone() is not None

    def check_name(self, name: str) -> None:
        """Raises `FileError` if the output cannot hold an image of this name."""
        if any("\ud800" <= character <= "\udfff" for character in name):
            raise FileError("its name is not valid UTF-8; rename it")

    def own_matches(self, pair: Pair) -> Rows | None:
        return None

    @abstractmethod
    def view(self, image: int) -> View: ...

    @abstractmethod
    def _inspect(self) -> None:
        """Look at what the file holds already, and raise `FileError` if it must not be added to."""

    @abstractmethod
    def images(self) -> Iterator[tuple[str, int, str]]:
        """The name, id and stamp of each image that has features."""

    @abstractmethod
    def put_image(self, source: Source, stamp: str, features: Features) -> int:
        """Add or replace an image and give its id; or raise `FileError` with nothing written."""

    @abstractmethod
    def put_pair(self, matched: Matched) -> None: ...
