"""A COLMAP database.

A new one gets the tables of COLMAP 3.8, which every later version migrates when it opens them;
pycolmap's own writer would shut the older versions out. An existing one may have any layout
since, so columns are always named.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import ClassVar

import numpy as np

from siftgpu.collection import cameras
from siftgpu.collection.outputs.ledger import Ledger, pair_id
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Camera, Matched, Pair, Rows, View
from siftgpu.errors import FileError
from siftgpu.features import Features
from siftgpu.matching.descriptors import descriptors_of

_MATRIX = "rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB"
_OF_IMAGE = (
    "image_id INTEGER PRIMARY KEY NOT NULL, {}, "
    "FOREIGN KEY(image_id) REFERENCES images(image_id) ON DELETE CASCADE"
)
_GEOMETRY_BLOBS = ("F", "E", "H", "qvec", "tvec", "camera1", "camera2")
_SIFT = _CAMERA_SENSOR = 0


class ColmapDatabase(Ledger):
    KIND = "colmap"
    TABLES: ClassVar[dict[str, str]] = {
        "cameras": "camera_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, model INTEGER NOT NULL, "
        "width INTEGER NOT NULL, height INTEGER NOT NULL, params BLOB, "
        "prior_focal_length INTEGER NOT NULL",
        "images": "image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, name TEXT NOT NULL UNIQUE, "
        "camera_id INTEGER NOT NULL, prior_qw REAL, prior_qx REAL, prior_qy REAL, prior_qz REAL, "
        "prior_tx REAL, prior_ty REAL, prior_tz REAL, "
        "CONSTRAINT image_id_check CHECK(image_id >= 0 and image_id < 2147483647), "
        "FOREIGN KEY(camera_id) REFERENCES cameras(camera_id)",
        "keypoints": _OF_IMAGE.format(_MATRIX),
        "descriptors": _OF_IMAGE.format(_MATRIX),
        "matches": f"pair_id INTEGER PRIMARY KEY NOT NULL, {_MATRIX}",
        "two_view_geometries": f"pair_id INTEGER PRIMARY KEY NOT NULL, {_MATRIX}, "
        "config INTEGER NOT NULL, F BLOB, E BLOB, H BLOB, qvec BLOB, tvec BLOB, "
        "camera1 BLOB, camera2 BLOB",
        # Ours. `camera_group` is NULL where the user chose the camera.
        "siftgpu_images": _OF_IMAGE.format(
            "stamp TEXT NOT NULL, rows INTEGER NOT NULL, camera_group TEXT"
        ),
    }
    PAIR_TABLES = ("two_view_geometries", "matches")

    verifies = True
    single_camera = False

    def _inspect(self) -> None:
        foreign = self.sql(
            "SELECT name FROM images JOIN (SELECT image_id, rows FROM keypoints UNION "
            "SELECT image_id, rows FROM descriptors) AS stored USING (image_id) "
            "LEFT JOIN siftgpu_images AS ours USING (image_id) WHERE stored.rows IS NOT ours.rows"
        ).fetchone()
        if foreign:
            raise FileError(
                f"{self.path} holds features that siftgpu did not extract (those of {foreign[0]}), "
                "which may not match ours; use a new database"
            )
        present = self._columns("two_view_geometries")
        for column in _GEOMETRY_BLOBS:  # in COLMAP's order, since it reads them by position
            if column not in present:
                self.sql(f"ALTER TABLE two_view_geometries ADD COLUMN {column} BLOB")
        self._has_own = self.sql(
            "SELECT 1 FROM matches WHERE pair_id NOT IN (SELECT pair_id FROM two_view_geometries)"
        ).fetchone()
        self._typed = "type" in self._columns("descriptors")
        self._framed = self._columns("frames") and self.sql("SELECT 1 FROM frames").fetchone()
        self._groups: dict[str, int] = dict(
            self.sql(
                "SELECT camera_group, camera_id FROM images JOIN siftgpu_images USING (image_id)"
            )
        )

    def _columns(self, table: str) -> list[str]:
        return [row[1] for row in self.sql(f"PRAGMA table_info({table})")]

    def images(self) -> Iterator[tuple[str, int, str]]:
        return self.sql(
            "SELECT name, image_id, stamp FROM images JOIN siftgpu_images USING (image_id) "
            "JOIN keypoints USING (image_id) JOIN descriptors USING (image_id)"
        )

    def put_image(self, source: Source, stamp: str, features: Features) -> int:
        assert features.image_size
        size = features.image_size
        image, camera, group = self.sql(
            "SELECT image_id, camera_id, camera_group FROM images "
            "LEFT JOIN siftgpu_images USING (image_id) WHERE name = ?",
            (source.name,),
        ).fetchone() or (None, 0, None)
        before = camera
        if image is None or group is not None:
            group = "single" if self.single_camera else cameras.group(source, size)
            if group not in self._groups:
                self._put("cameras", **asdict(cameras.guess(source, size)))
                self._groups[group] = self._last_id()
            camera = self._groups[group]
        if size != ((known := self._camera(camera)).width, known.height):
            whose = "the single camera" if group else "its camera in the database"
            raise FileError(
                f"it is {size[0]}x{size[1]}, but {whose} is {known.width}x{known.height}"
            )

        if image is None:
            self._put("images", name=source.name, camera_id=camera)
            image = self._last_id()
        elif camera != before:
            self.sql("UPDATE images SET camera_id = ? WHERE image_id = ?", (camera, image))
            self._replaced.add(image)
        if self._framed and camera != before:
            self._put_frame(image, camera)
        frames = np.hstack([features.xy + np.float32(0.5), features.frames.reshape(-1, 4)])
        self._put_array("keypoints", image, frames)
        kind = {"type": _SIFT} if self._typed else {}
        self._put_array("descriptors", image, descriptors_of(features), **kind)
        self._put(
            "siftgpu_images", image_id=image, stamp=stamp, rows=len(frames), camera_group=group
        )
        return int(image)

    def _put_frame(self, image: int, camera: int) -> None:
        """Once one image has a frame, every image needs one, and every camera a rig."""
        sensor = (camera, _CAMERA_SENSOR)
        self.sql(
            "INSERT OR IGNORE INTO rigs (ref_sensor_id, ref_sensor_type) VALUES (?, ?)", sensor
        )
        self.sql(
            "DELETE FROM frames WHERE frame_id IN "
            "(SELECT frame_id FROM frame_data WHERE data_id = ? AND sensor_type = ?)",
            (image, _CAMERA_SENSOR),
        )
        self.sql(
            "INSERT INTO frames (rig_id) "
            "SELECT rig_id FROM rigs WHERE ref_sensor_id = ? AND ref_sensor_type = ?",
            sensor,
        )
        data = {"data_id": image, "sensor_id": camera, "sensor_type": _CAMERA_SENSOR}
        self._put("frame_data", frame_id=self._last_id(), **data)

    def _last_id(self) -> int:
        return int(self.sql("SELECT last_insert_rowid()").fetchone()[0])

    def _camera(self, camera: int) -> Camera:
        columns = "model, width, height, params, prior_focal_length"
        query = f"SELECT {columns} FROM cameras WHERE camera_id = ?"
        return Camera(*self.sql(query, (camera,)).fetchone())

    def view(self, image: int) -> View:
        camera, cols, data = self.sql(
            "SELECT camera_id, cols, data FROM images JOIN keypoints USING (image_id) "
            "WHERE image_id = ?",
            (image,),
        ).fetchone()
        keypoints = np.frombuffer(data or b"", np.float32).reshape(-1, cols)
        row, frames = self._camera(camera), keypoints[:, 2:].reshape(-1, 2, 2)
        return View(camera, row, (row.width, row.height), keypoints[:, :2].copy(), frames)

    def own_matches(self, pair: Pair) -> Rows | None:
        query = "SELECT data FROM matches WHERE pair_id = ?"
        row = self._has_own and self.sql(query, (pair_id(pair),)).fetchone()
        return np.frombuffer(row[0] or b"", np.int32).reshape(-1, 2) if row else None

    def put_pair(self, matched: Matched) -> None:
        """Matches that are there already stay: they may be another matcher's."""
        key, pairs, geometry = pair_id(matched.pair), matched.matches.pairs, matched.geometry
        assert geometry
        self.sql(
            "INSERT OR IGNORE INTO matches (pair_id, rows, cols, data) VALUES (?, ?, 2, ?)",
            (key, len(pairs), pairs.tobytes() or None),
        )
        inliers = len(geometry.inliers) // 8, geometry.inliers or None
        pose = geometry.qvec, geometry.tvec, geometry.camera1, geometry.camera2
        self.sql(
            "INSERT INTO two_view_geometries (pair_id, rows, cols, data, config, "
            f"{', '.join(_GEOMETRY_BLOBS)}) VALUES (?, ?, 2, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (key, *inliers, geometry.config, *geometry.matrices, *pose),
        )
