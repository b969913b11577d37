"""The options of a run: those given, then those of the existing output, then the defaults."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from siftgpu.collection.pair_options import COLLECTION_DEFAULTS, PairOptions
from siftgpu.config import Config, make_config
from siftgpu.errors import ArgumentError, FileError

_PAIR_NAMES = {each.name for each in fields(PairOptions)}


@dataclass(frozen=True)
class Settings:
    config: Config
    pairs: PairOptions


def resolve(given: Mapping[str, Any], stored: Settings | None, output: Path) -> Settings:
    """Features of other options would not match the stored ones, so asking for them is an error."""
    pairing = {name: value for name, value in given.items() if name in _PAIR_NAMES}
    extraction = {name: value for name, value in given.items() if name not in _PAIR_NAMES}
    config = make_config(**({} if "preset" in given else COLLECTION_DEFAULTS) | extraction)
    if not config.descriptors:
        raise ArgumentError("matching needs descriptors")
    if stored is None:
        return Settings(config, PairOptions(**pairing))

    before, now = stored.config.recorded(), config.recorded()
    if changed := [name for name in before if name in given and before[name] != now[name]]:
        old, new = (", ".join(f"{n}={side[n]}" for n in changed) for side in (before, now))
        raise FileError(
            f"{output} was made with {old}, not {new}; "
            "leave that out to go on with it, or write somewhere else"
        )
    free = {name: getattr(config, name) for name in extraction if name not in before}
    return Settings(replace(stored.config, **free), replace(stored.pairs, **pairing))
