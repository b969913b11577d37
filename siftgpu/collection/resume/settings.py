"""Settles a run's options: those given, then those of the existing output, then the defaults."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from siftgpu.collection.pair_options import COLLECTION_DEFAULTS, PairOptions
from siftgpu.collection.resume.older_releases import settings_0_1
from siftgpu.config import Config, Tuning, make_config
from siftgpu.errors import ArgumentError, FileError


@dataclass(frozen=True)
class Settings:
    """Holds the options that an output's features and pairs are made with."""

    config: Config
    pairs: PairOptions

    def text(self) -> str:
        parts = {"tuning": asdict(self.config.tuning), "pairs": asdict(self.pairs)}
        if self.pairs.exact:  # as in version 2, which has no word for it
            del parts["pairs"]["exact"]
        values = self.config.recorded() | parts
        values.pop("revision", None)  # the tuning tells it, and 0.2.0 would refuse it
        return json.dumps(values)

    @classmethod
    def parse(cls, text: str) -> Settings:
        values = json.loads(text)
        if older := settings_0_1(values):
            return cls(*older)
        tuning = Tuning(**values.pop("tuning"))
        pairs = PairOptions(**{"exact": True} | values.pop("pairs"))
        return cls(Config(**values, revision=tuning.revision, tuning=tuning), pairs)


def resolve(
    extraction: Mapping[str, Any],
    matching: Mapping[str, Any],
    stored: Settings | None,
    output: Path,
) -> Settings:
    """Combine the user's keywords with the stored settings, or with the defaults if there are none.

    Other extraction options are refused, since their features would not match the stored ones.
    Other pair options are taken, and the pairs are then matched again.
    """
    config = make_config(**({} if "preset" in extraction else COLLECTION_DEFAULTS) | {**extraction})
    if not config.descriptors:
        raise ArgumentError("matching needs descriptors")
    if stored is None:
        return Settings(config, PairOptions(**matching))

    before, now = (c.recorded() | {"revision": c.revision} for c in (stored.config, config))
    if changed := [name for name in before if name in extraction and before[name] != now[name]]:
        old, new = (", ".join(f"{n}={side[n]}" for n in changed) for side in (before, now))
        raise FileError(
            f"{output} was made with {old}, not {new}; "
            "leave that out to go on with it, or write somewhere else"
        )
    free = {name: getattr(config, name) for name in extraction if name not in before}
    return Settings(replace(stored.config, **free), replace(stored.pairs, **matching))
