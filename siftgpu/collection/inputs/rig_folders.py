"""Telling a rig from its folders: as COLMAP has it, one for each camera, with the same names."""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable

_MOST_CAMERAS = 32  # more folders than this with one name are a data set's sequences


def rig_shots(names: Iterable[str]) -> list[list[str]]:
    """The names of each shot's images. Most of a rig folder's files have twins in its siblings."""
    twins, sizes = defaultdict(list), Counter[str]()
    for name in names:
        folder, file = posixpath.split(name)
        if folder:
            twins[posixpath.dirname(folder), file].append(name)
            sizes[folder] += 1
    shots = [shot for shot in twins.values() if 1 < len(shot) <= _MOST_CAMERAS]
    shared = Counter(posixpath.dirname(name) for shot in shots for name in shot)
    cameras = {folder for folder, count in shared.items() if 2 * count > sizes[folder]}
    shots = [[name for name in shot if posixpath.dirname(name) in cameras] for shot in shots]
    return [shot for shot in shots if len(shot) > 1]
