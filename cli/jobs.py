"""The flags and the report that the commands for whole collections share."""

from __future__ import annotations

import functools
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from siftgpu.collection.pair_options import COLLECTION_DEFAULTS
from siftgpu.collection.report import Report, Watcher
from siftgpu.collection.sources import some_of
from siftgpu.config import make_config

from . import terminal
from .help import GroupedOption
from .options import Command, option_flags, require_descriptors, sift_options

if TYPE_CHECKING:
    from siftgpu.collection.job import Job

_MOST_CAMERAS = 8  # that a report lists one by one
WATCHER = Watcher(lambda failure: terminal.error(str(failure)), terminal.progress)

ray_option = click.option(
    "--ray",
    cls=GroupedOption,
    heading="Devices",
    metavar="ADDRESS",
    help="Use every free GPU of this Ray cluster. 'local' is --device all.",
)


def job_options(*kinds: type) -> Callable[[Command], Command]:
    """Add the flags of these dataclasses and of `Sift`. Those given arrive as `options`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def joined(options: dict[str, Any], **values: Any) -> Any:
            require_descriptors(make_config(**options))
            for kind in kinds:
                options |= values.pop(kind.__name__)
            return command(options=options, **values)

        flagged = sift_options(all_devices=True, **COLLECTION_DEFAULTS)(joined)
        for kind in reversed(kinds):
            flagged = option_flags(kind, kind.__name__)(flagged)
        return flagged

    return decorate


def make_job(images: Path, options: dict[str, Any], ray: str | None) -> Job:
    from siftgpu.collection.job import Job

    return Job(images, options, ray, WATCHER)


def print_report(report: Report, output: Path, as_json: bool, last_lines: Sequence[str]) -> int:
    """Print the report and then `last_lines`, and return the exit status."""
    if as_json:
        terminal.say_json(asdict(report))
    else:
        for line in (*summary_lines(report, output), *last_lines):
            terminal.say(line)
    return 1 if report.failed else 0


def summary_lines(report: Report, output: Path) -> Iterator[str]:
    limits = {"capped": report.capped, "with whole-pixel positions": report.fell_back}
    others = {"still frames skipped": report.still, "with a position": report.located}
    yield (
        f"images: {report.extracted} extracted ({report.features} features{_counts(limits)}), "
        f"{report.images - report.extracted} up to date, {len(report.failed)} failed"
        + _counts(others)
    )
    if report.pruned:
        yield f"{len(report.pruned)} pruned: {some_of(report.pruned)}"
    yield from _camera_lines(report.cameras)
    bridges = _counts({"in all tried between pieces": report.bridges})
    verified = "" if report.verified is None else f" ({report.verified} verified)"
    yield (
        f"pairs: {report.matched} matched{verified}, {report.pairs - report.matched} up to date"
        + bridges
    )
    if report.skipped:
        yield (
            f"{report.skipped} pairs were skipped, since their salient features show no overlap; "
            "--exact compares all"
        )
    times = ", ".join(f"{stage} {time:.1f} s" for stage, time in report.seconds.items())
    yield f"{times} -> {output}"
    if len(report.folders) > 1:
        folders = ", ".join(report.folders)
        yield f"other programs need one folder with the photos of all of these: {folders}"


def image_folder(report: Report) -> str:
    """Return the folder that the images' names are relative to, for a command that we suggest."""
    if len(report.folders) != 1:
        return "ALL_PHOTOS"
    folder = Path(report.folders[0])
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)


def shell_line(*words: object) -> str:
    return shlex.join(map(str, words))


def _counts(counts: dict[str, int]) -> str:
    return "".join(f", {count} {what}" for what, count in counts.items() if count)


def _camera_lines(cameras: list[dict[str, Any]]) -> list[str]:
    """Describe the cameras with the most images, and count the rest."""
    ordered = sorted(cameras, key=lambda camera: -camera["images"])
    lines = []
    for camera in ordered[:_MOST_CAMERAS]:
        (width, height), count, focal = camera["size"], camera["images"], camera["params"][0]
        lens = f", focal length {focal:.0f} px" if focal else ""
        lines.append(
            f"camera {camera['id']}: {count} image{'s' * (count > 1)}, {camera['model']} "
            f"{width}x{height}{lens} ({camera['focal_from']})"
        )
    rest = Counter(camera["focal_from"] for camera in ordered[_MOST_CAMERAS:])
    return lines + [f"{count} more cameras ({origin})" for origin, count in rest.items()]
