"""Stores features and pairs in a COLMAP database.

A new one gets the tables of COLMAP 3.8 with the few later additions that every version tolerates,
and each version migrates it when it opens it; pycolmap's own writer would shut the older versions
out. An existing one may have any layout since, so columns are always named.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from siftgpu.collection.inputs.exif import Exif, Position
from siftgpu.collection.options import MODEL_NAMES
from siftgpu.collection.outputs.colmap import cameras, priors, rigs
from siftgpu.collection.outputs.colmap.cameras import Cameras
from siftgpu.collection.outputs.colmap.priors import Priors
from siftgpu.collection.outputs.colmap.rigs import Rigs
from siftgpu.collection.outputs.database import JobDatabase
from siftgpu.collection.report import warn
from siftgpu.collection.resume.older_releases import upgrade_colmap_0_1
from siftgpu.collection.sources import Source, some_of
from siftgpu.collection.tables import HAS_OVERLAP, checksum, pair_id
from siftgpu.collection.values import ImagePair, ImageView, IndexPairs, MatchedPair
from siftgpu.errors import FileError
from siftgpu.features import DESCRIPTOR_SIZE, Features, Floats, round_frames

_MATRIX = "rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB"
_OF_IMAGE = (
    "image_id INTEGER PRIMARY KEY NOT NULL, {}, "
    "FOREIGN KEY(image_id) REFERENCES images(image_id) ON DELETE CASCADE"
)
_GEOMETRY_BLOBS = ("F", "E", "H", "qvec", "tvec", "camera1", "camera2")  # in COLMAP's order
_PUT_GEOMETRY = (
    f"INSERT INTO two_view_geometries (pair_id, rows, cols, data, config, "
    f"{', '.join(_GEOMETRY_BLOBS)}) VALUES (?, ?, 2, ?, ?{', ?' * len(_GEOMETRY_BLOBS)})"
)
_SIFT = 0


class ColmapDatabase(JobDatabase):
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
        "pose_priors": _OF_IMAGE.format(priors.COLUMNS),
        "keypoints": _OF_IMAGE.format(_MATRIX),
        "descriptors": _OF_IMAGE.format(_MATRIX),
        "matches": f"pair_id INTEGER PRIMARY KEY NOT NULL, {_MATRIX}",
        "two_view_geometries": f"pair_id INTEGER PRIMARY KEY NOT NULL, {_MATRIX}, "
        f"config INTEGER NOT NULL, {', '.join(f'{name} BLOB' for name in _GEOMETRY_BLOBS)}",
        **rigs.TABLES,
        # The rest are ours. They tell the rows that we wrote from those of the user.
        "siftgpu_images": _OF_IMAGE.format(
            "stamp TEXT NOT NULL, rows INTEGER NOT NULL, camera_group TEXT, camera_options TEXT"
        ),
        "siftgpu_cameras": cameras.TABLE,
        # The checksum of the matches is NULL where they are the user's.
        "siftgpu_pairs": "pair_id INTEGER PRIMARY KEY, matches INTEGER, inliers INTEGER, "
        "checksum INTEGER",
    }
    NAMES, STAMPS = "images", "siftgpu_images"
    IMAGE_TABLES = ("keypoints", "descriptors", "siftgpu_images", "images")
    PAIR_TABLES = ("two_view_geometries", "matches", "siftgpu_pairs")
    OUR_PAIRS = (
        "SELECT pair_id FROM siftgpu_pairs JOIN two_view_geometries USING (pair_id) "
        "WHERE rows = inliers"
    )
    verifies = True

    def _inspect(self, version: int) -> None:
        tables = self.tables
        self._typed = "type" in tables.columns("descriptors")  # as from COLMAP 4 on
        self._find_foreign_features()
        tables.add_columns("two_view_geometries", "BLOB", *_GEOMETRY_BLOBS)
        self._rigs, self._priors = Rigs(tables), Priors(tables)
        self.cameras = Cameras(tables, self._rigs, self.origins)
        if version == 1:
            upgrade_colmap_0_1(tables)
        # Where the user has put other matches, our geometry does not go with them.
        self.pairs.undo(
            "matches != (SELECT rows FROM matches WHERE pair_id = siftgpu_pairs.pair_id)"
        )
        self._images_may_change = True
        self._unverified = False  # whether any pair has matches but no geometry, as the user's do

    def _find_foreign_features(self) -> None:
        """Find the images that another extractor did. A database with only those is refused."""
        self.foreign: dict[str, int] = dict(
            self.sql(
                "SELECT name, image_id FROM images JOIN (SELECT image_id, rows FROM keypoints "
                "UNION SELECT image_id, rows FROM descriptors) AS stored USING (image_id) "
                "LEFT JOIN siftgpu_images AS ours USING (image_id) "
                "WHERE stored.rows IS NOT ours.rows"
            )
        )
        if not self.foreign:
            return
        ids = ",".join(map(str, self.foreign.values()))
        self.sql(f"DELETE FROM siftgpu_images WHERE image_id IN ({ids})")
        names = some_of(sorted(self.foreign), 3)
        said = f"{self.path} holds features that siftgpu did not extract (those of {names})"
        if not self.tables.value("SELECT 1 FROM siftgpu_images JOIN keypoints USING (image_id)"):
            raise FileError(f"{said}, which may not match ours; use a new database")
        warn(f"{said}; they stay, but may match ours poorly")

    def usable(self) -> dict[str, int]:
        is_sift = f" AND type = {_SIFT}" if self._typed else ""
        return dict(
            self.sql(
                "SELECT name, image_id FROM images JOIN keypoints AS k USING (image_id) "
                "JOIN descriptors AS d USING (image_id) "
                f"WHERE k.rows = d.rows AND d.cols = {DESCRIPTOR_SIZE}{is_sift}"
            )
        )

    def refresh_image(self, image: int, source: Source, exif: Exif | None, from_0_1: bool) -> None:
        if self.cameras.reconsider(image, source, exif if from_0_1 else None):
            self.pairs.new_cameras.add(image)
        if exif:
            self._priors.put(image, exif.position, self.origins.position(image))

    def put_image(
        self, image: int | None, source: Source, stamp: str, features: Features, exif: Exif
    ) -> int:
        assert features.image_size and features.descriptors is not None
        choice = self.cameras.choose(image, source, exif, features.image_size)
        if image is None:
            image = self.tables.put("images", name=source.name, camera_id=choice.camera)
        else:
            if self.cameras.assign(image, choice.camera):
                self.pairs.new_cameras.add(image)
            extracted = self.tables.value("SELECT 1 FROM siftgpu_images WHERE image_id = ?", image)
            if extracted and not self.stamp(image):  # its keypoints were deleted since
                self.pairs.new_features.add(image)
        self._priors.put(image, exif.position, self.origins.position(image))
        frames = np.hstack([features.xy + np.float32(0.5), features.frames.reshape(-1, 4)])
        self._put_keypoints(image, frames, features)
        kind = {"type": _SIFT} if self._typed else {}
        self._put_array("descriptors", image, features.descriptors, **kind)
        camera = {"camera_group": choice.group, "camera_options": choice.options}
        self.tables.put("siftgpu_images", image_id=image, stamp=stamp, rows=len(frames), **camera)
        return image

    def drop(self, image: int) -> None:
        self._priors.forget(image)
        self._rigs.forget_image(image)
        super().drop(image)

    def commit(self) -> None:
        if self._images_may_change:
            self._rigs.complete()
        super().commit()

    def finish_images(self) -> None:
        self._priors.follow_cameras()
        self._priors.put_gravity(self.origins.orientations())
        self.cameras.finish()
        self._rigs.complete()
        self._images_may_change = False
        super().finish_images()
        self._unverified = bool(
            self.tables.value(
                "SELECT 1 FROM matches "
                "WHERE pair_id NOT IN (SELECT pair_id FROM two_view_geometries)"
            )
        )

    def positions(self) -> Iterator[tuple[int, Position, bool]]:
        """Yield the images' positions. A pose prior, which the user may set, goes before EXIF."""
        found = {each[0]: each for each in super().positions()}
        stored = {each[0]: each for each in self._priors.positions()}
        if not all(is_gps for _, _, is_gps in stored.values()):  # two systems cannot be compared
            return (each for each in stored.values() if not each[2])
        return iter((found | stored).values())

    def spheres(self) -> set[int]:
        """Give the images whose camera sees a whole sphere."""
        model = MODEL_NAMES.index("EQUIRECTANGULAR")
        query = "SELECT image_id FROM images JOIN cameras USING (camera_id) WHERE model = ?"
        return {image for (image,) in self.sql(query, (model,))}

    def inliers(self, pair: ImagePair) -> IndexPairs:
        query = "SELECT data FROM two_view_geometries WHERE pair_id = ?"
        return np.frombuffer(self.tables.value(query, pair_id(pair)), np.int32).reshape(-1, 2)

    def shots(self) -> list[list[int]]:
        return self._rigs.shots()

    def view(self, image: int) -> ImageView:
        camera, rows, cols, data = self.sql(
            "SELECT camera_id, rows, cols, data FROM images JOIN keypoints USING (image_id) "
            "WHERE image_id = ?",
            (image,),
        ).fetchone()
        keypoints = np.frombuffer(data or b"", np.float32).reshape(rows, cols)
        row = self.cameras.row(camera)
        xy, responses = keypoints[:, :2].copy(), self._responses(image, data or b"")
        return ImageView(camera, row, (row.width, row.height), xy, _frames(keypoints), responses)

    def user_matches(self, pair: ImagePair) -> IndexPairs | None:
        query = (
            "SELECT data, checksum FROM matches LEFT JOIN siftgpu_pairs USING (pair_id) "
            "WHERE pair_id = ?"
        )
        row = self._unverified and self.sql(query, (pair_id(pair),)).fetchone()
        if not row or checksum(row[0]) == row[1]:
            return None
        return np.frombuffer(row[0] or b"", np.int32).reshape(-1, 2)

    def put_pair(self, matched: MatchedPair) -> None:
        """Store a pair's matches and geometry. Matches that the user stored stay as they are."""
        key, geometry = pair_id(matched.pair), matched.geometry
        assert geometry
        if (given := self.user_matches(matched.pair)) is not None:
            count, crc = len(given), None
        else:
            data = matched.matches.pairs.tobytes()
            count, crc = len(matched.matches), checksum(data)
            self.sql(
                "INSERT OR REPLACE INTO matches (pair_id, rows, cols, data) VALUES (?, ?, 2, ?)",
                (key, count, data or None),
            )
        inliers = len(geometry.inliers) // 8
        pose = geometry.qvec, geometry.tvec, geometry.camera1, geometry.camera2
        row = key, inliers, geometry.inliers or None, geometry.config, *geometry.matrices, *pose
        self.sql(_PUT_GEOMETRY, row)
        self.sql(
            "INSERT OR REPLACE INTO siftgpu_pairs VALUES (?, ?, ?, ?)", (key, count, inliers, crc)
        )

    def overlaps(self) -> Iterator[ImagePair]:
        return self.tables.pairs(
            f"SELECT pair_id FROM two_view_geometries WHERE rows AND {HAS_OVERLAP}"
        )


def _frames(keypoints: Floats) -> Floats:
    """Give the affine frames of COLMAP's keypoints, whether they have 2, 4 or 6 columns."""
    if keypoints.shape[1] == 6:
        return keypoints[:, 2:].reshape(-1, 2, 2)
    plain = np.tile(np.array([1, 0], np.float32), (len(keypoints), 1))
    return round_frames(*(keypoints[:, 2:] if keypoints.shape[1] == 4 else plain).T)
