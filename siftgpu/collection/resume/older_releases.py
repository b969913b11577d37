"""Holds all that serves only the outputs of earlier versions, which must keep opening.

Version 0.1.0 wrote version 1 of our tables. It recorded no tuning, no pair options and no folders,
and its stamp was one hash. Version 0.2.0 wrote version 2, which has only gained columns since.
Both knew only the exact search, so an output keeps version 2 for as long as it has that.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from siftgpu import formats
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.tables import Tables, checksum
from siftgpu.config import FIRST_OPTIONS, Config, as_released, make_config

PAIR_OPTIONS_0_1 = PairOptions(
    0.8, 4.0, 15, local_affine=False, guided=False, ignore_stationary=False, exact=True
)

# They are NULL in older rows, and the older versions can still use a table that has them.
_LATER_COLUMNS = {
    "exports": {"digest": "TEXT"},
    "siftgpu_images": {"camera_options": "TEXT"},
    "siftgpu_origins": {"base": "BLOB", "orientation": "INTEGER", "spherical": "INTEGER"},
}
_SIMPLE_RADIAL = 2  # the only camera model that 0.1.0 made


def settings_0_1(recorded: dict[str, Any]) -> tuple[Config, PairOptions] | None:
    """Give the options that 0.1.0 meant by a database's settings, or None if they are later."""
    return None if "tuning" in recorded else (as_released(recorded), PAIR_OPTIONS_0_1)


def config_0_1(keywords: Mapping[str, Any]) -> Config:
    """Give what these keywords of `Sift` meant to 0.1.0, unless they name a revision."""
    return make_config(**{"revision": 1, **keywords})


def is_stamp_0_1(text: str) -> bool:
    return not text.startswith("{")


class Stamps01:
    """Recognises the stamps that 0.1.0 gave to the features of one configuration."""

    def __init__(self, config: Config) -> None:
        self._options = {name: config.recorded()[name] for name in ("preset", *FIRST_OPTIONS)}
        self._possible = as_released(self._options).fingerprint() == config.fingerprint()

    def holds(self, text: str, states: list[list[int]]) -> bool:
        """Tell whether a stamp is the hash of these options and these states of files."""
        hashed = json.dumps([states, self._options], sort_keys=True).encode()
        return self._possible and hashlib.sha256(hashed).hexdigest() == text


def is_feature_file_0_1(path: Path, receipt: Mapping[str, Any]) -> bool:
    """Tell whether a file fits its receipt by its number of features, since 0.1.0 kept no hash."""
    count: int = receipt["summary"]["features"]
    return len(formats.load(path, receipt["format"])) == count


def is_camera_group_0_1(group: str | None) -> bool:
    """Tell whether 0.1.0 named this group: "single", or else a lens or name and a size."""
    return group is not None and (group == "single" or len(json.loads(group)) == 2)


def add_later_columns(tables: Tables, among: Container[str]) -> None:
    """Add to these tables of ours the columns that they did not always have."""
    for table in filter(among.__contains__, _LATER_COLUMNS):
        for column, kind in _LATER_COLUMNS[table].items():
            tables.add_columns(table, kind, column)


def upgrade_colmap_0_1(tables: Tables) -> None:
    """Record which pairs and cameras of a COLMAP database 0.1.0 made, which it did not note."""
    tables.connection.create_function("checksum", 1, checksum)
    tables.sql(
        "INSERT INTO siftgpu_pairs SELECT pair_id, m.rows, g.rows, checksum(m.data) "
        "FROM matches AS m JOIN two_view_geometries AS g USING (pair_id)"
    )
    tables.sql(
        "UPDATE siftgpu_images "
        "SET camera_options = CASE camera_group WHEN 'single' THEN ? ELSE ? END",
        [json.dumps([sharing, None, None]) for sharing in ("single", "auto")],
    )
    for camera, width, height, params, from_exif in tables.sql(
        "SELECT DISTINCT camera_id, width, height, params, prior_focal_length FROM cameras "
        "JOIN images USING (camera_id) JOIN siftgpu_images USING (image_id) "
        f"WHERE camera_group IS NOT NULL AND model = {_SIMPLE_RADIAL}"
    ).fetchall():
        if np.frombuffer(params)[1:].tolist() == [width / 2, height / 2, 0]:  # so not edited
            row = {"camera_id": camera, "model": _SIMPLE_RADIAL, "params": params}
            tables.put("siftgpu_cameras", **row, origin="EXIF" if from_exif else "a guess")
