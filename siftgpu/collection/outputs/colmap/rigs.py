"""Rigs and frames, which COLMAP has from 3.12 on. A frame is what a rig's cameras took at once.

Where a database has none, the mapper supplies them. Once it has any, every camera needs a rig and
every image a frame. siftgpu then adds what is missing, and takes no rig apart.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict

from siftgpu.collection.outputs.tables import Tables

_CAMERA = "sensor_type = 0"  # other sensors have ids of their own
_MEMBERS = (
    f"SELECT ref_sensor_id AS camera_id, rig_id FROM rigs WHERE ref_{_CAMERA} "
    f"UNION SELECT sensor_id, rig_id FROM rig_sensors WHERE {_CAMERA}"
)
_SHARED = "rig_id IN (SELECT rig_id FROM rig_sensors)"  # a rig of several sensors


class Rigs:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._sql = tables, tables.sql
        self._in_use = bool(tables.columns("rigs") and tables.value("SELECT 1 FROM rigs"))

    def cameras(self) -> set[int]:
        """Those in a rig of several sensors."""
        query = f"SELECT camera_id FROM ({_MEMBERS}) WHERE {_SHARED}"
        return {camera for (camera,) in self._sql(query)} if self._in_use else set()

    def shots(self) -> list[list[int]]:
        """The images of each frame of such a rig."""
        frames = defaultdict(list)
        query = (
            "SELECT frame_id, data_id FROM frames JOIN frame_data USING (frame_id) "
            f"WHERE {_CAMERA} AND {_SHARED}"
        )
        for frame, image in self._sql(query) if self._in_use else ():
            frames[frame].append(image)
        return list(frames.values())

    def forget_image(self, image: int) -> None:
        if self._in_use:
            where = f"FROM frame_data WHERE {_CAMERA} AND data_id = ?"
            frame = self._tables.value(f"SELECT frame_id {where}", image)
            self._sql(f"DELETE {where}", (image,))
            self._sql(
                "DELETE FROM frames WHERE frame_id = ? "
                "AND NOT EXISTS (SELECT 1 FROM frame_data WHERE frame_id = ?)",
                (frame, frame),
            )

    def forget_camera(self, camera: int) -> None:
        """For one that no image has, and that is alone in its rig."""
        if self._in_use:
            self._sql(f"DELETE FROM rigs WHERE ref_{_CAMERA} AND ref_sensor_id = ?", (camera,))

    def complete(self) -> None:
        if not self._in_use:
            return
        self._sql(
            "INSERT INTO rigs (ref_sensor_id, ref_sensor_type) SELECT camera_id, 0 FROM cameras "
            f"WHERE camera_id NOT IN (SELECT camera_id FROM ({_MEMBERS}))"
        )
        misplaced = self._sql(
            "SELECT data_id FROM frame_data LEFT JOIN images ON image_id = data_id "
            f"WHERE {_CAMERA} AND sensor_id IS NOT camera_id"
        )
        for (image,) in misplaced.fetchall():  # it has another camera now, or was deleted
            self.forget_image(image)
        loose = self._sql(
            f"SELECT image_id, name, camera_id, rig_id, {_SHARED} FROM images "
            f"JOIN ({_MEMBERS}) USING (camera_id) "
            f"WHERE image_id NOT IN (SELECT data_id FROM frame_data WHERE {_CAMERA}) ORDER BY 1"
        ).fetchall()
        frames = self._frames_by_name() if any(row[-1] for row in loose) else {}
        for image, name, camera, rig, shared in loose:
            key = rig, posixpath.basename(name)
            frame, members = frames.get(key, (0, {camera}))
            if not shared or camera in members:
                frame, members = frames[key] = self._tables.put("frames", rig_id=rig), set()
            members.add(camera)
            data = {"data_id": image, "sensor_id": camera, "sensor_type": 0}
            self._tables.put("frame_data", frame_id=frame, **data)

    def _frames_by_name(self) -> dict[tuple[int, str], tuple[int, set[int]]]:
        """Each frame and its cameras. As in COLMAP, its images have one file name."""
        frames: dict[tuple[int, str], tuple[int, set[int]]] = {}
        for frame, rig, name, camera in self._sql(
            "SELECT frame_id, rig_id, name, camera_id FROM frames JOIN frame_data USING (frame_id) "
            f"JOIN images ON image_id = data_id WHERE {_CAMERA}"
        ):
            frames.setdefault((rig, posixpath.basename(name)), (frame, set()))[1].add(camera)
        return frames
