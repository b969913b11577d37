"""The caller's own keypoints, as the records that detection would have left."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from siftgpu.config import Config
from siftgpu.errors import ArgumentError, SiftWarning
from siftgpu.extraction.atlas import Pair, Piece, lay_out
from siftgpu.extraction.passes import KEYPOINT
from siftgpu.features import Floats


def checked_keypoints(keypoints: ArrayLike) -> Floats:
    """A float32 copy of (N, 3) or (N, 4) rows, with any angles brought into [0, 2 pi)."""
    wanted = "keypoints must be rows of x, y, scale and perhaps angle"
    try:
        rows = np.array(keypoints, np.float32)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{wanted}: {error}") from error
    if rows.shape == (0,):
        rows = rows.reshape(0, 4)
    if rows.ndim != 2 or rows.shape[1] not in (3, 4):
        raise ArgumentError(f"{wanted}, not of shape {rows.shape}")
    bad = np.flatnonzero(~((np.abs(rows) < 1e9).all(axis=1) & (rows[:, 2] > 0)))
    if len(bad):
        raise ArgumentError(
            f"keypoints must be finite with a positive scale, but row {bad[0]} is {rows[bad[0]]}"
        )
    for _ in range(2):  # a tiny negative angle first rounds to 2 pi
        rows[:, 3:] %= np.float32(2 * np.pi)
    return rows


class Given(NamedTuple):
    records: NDArray[Any]  # with octaves by number, and pixels in the whole image's octave
    has_angles: bool

    @staticmethod
    def place(rows: Floats, size: Pair, octaves: range, config: Config) -> Given:
        """Put each keypoint into the level that is nearest to its scale."""
        steps = np.rint(config.level_of(rows[:, 2])).astype(int)
        octave = np.clip((steps - 1) // config.levels, octaves[0], octaves[-1])
        coarsest = (octaves[-1] + 1) * config.levels + 2
        if huge := np.count_nonzero(steps > coarsest + config.levels):
            # At twice a level's scale, the descriptor's samples lie as far apart as its blur spans.
            warnings.warn(
                f"{huge} of {len(rows)} keypoints are over twice the scale of the coarsest level; "
                "their descriptors are undersampled, or zero if all samples miss the image",
                SiftWarning,
                stacklevel=4,
            )
        zoom = 2.0 ** -octave[:, None]
        position = rows[:, :2] * zoom
        records = np.zeros(len(rows), KEYPOINT)
        records["octave"] = octave
        records["level"] = np.clip(steps - octave * config.levels, 0, config.levels + 2)
        records["pixel"] = np.clip(np.rint(position), 0, np.floor(size * zoom) - 1)
        records["offset"] = position - records["pixel"]
        records["sigma"] = rows[:, 2] * zoom[:, 0]
        records["shape"] = 1, 0, 0, 1
        records["angles"][:, : rows.shape[1] - 3] = rows[:, 3:]
        return Given(records, rows.shape[1] == 4)

    def within(self, piece: Piece) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """The rows that a piece owns, and their records as its pass wants them."""
        layout = lay_out(piece)
        number, pixel = self.records["octave"], self.records["pixel"]
        owned = np.zeros(len(number), bool)
        for octave in (layout.octaves[index] for index in layout.searched):
            inside = (pixel >= octave.own_first) & (pixel < octave.own_end)
            owned |= (number == octave.number) & inside.all(axis=1)
        records = self.records[owned]
        records["octave"] -= layout.octaves[0].number
        records["pixel"] -= np.array([o.origin for o in layout.octaves])[records["octave"]]
        records["candidate"] = np.arange(len(records))
        return np.flatnonzero(owned), records
