"""Joins the commands of `siftgpu`."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module

import click
import numpy  # noqa: F401 (it must load here, while Ctrl-C is held back)

from siftgpu import __version__

NAMES = "colmap", "devices", "extract", "hloc", "match", "reconstruct", "view"  # of their modules


def group_of(names: Iterable[str]) -> click.Group:
    commands = [import_module(f"{__package__}.{name}").command for name in names]
    for command in commands:  # before a command's name, -h is SiftGPU's flag
        command.context_settings["help_option_names"] = ["-h", "--help"]
    group = click.Group(
        "siftgpu",
        commands,
        help="Find and match SIFT features on the GPU.",
        context_settings={"max_content_width": 100},
        epilog="SiftGPU's own flags work too: siftgpu -i IMAGE -o FILE ... (see siftgpu -help).",
    )
    return click.version_option(__version__, message="%(prog)s %(version)s")(group)


def run(words: list[str]) -> int:
    """Run a command line. Only its own command is loaded, so that the device opens sooner."""
    if not (names := [word for word in words[:1] if word in NAMES]):
        from . import legacy

        if legacy.is_legacy(words):
            return legacy.run(words)
    return int(group_of(names or NAMES).main(words, "siftgpu", standalone_mode=False) or 0)
