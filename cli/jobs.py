"""What the commands for whole collections share: their flags, and how they report."""

from __future__ import annotations

import functools
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.report import Report, Watcher
from siftgpu.config import make_config
from siftgpu.errors import ArgumentError

from . import terminal
from .options import Command, require_descriptors

if TYPE_CHECKING:
    from siftgpu.collection.job import Job

pairs_option = click.option(
    "--pairs",
    default="exhaustive",
    metavar="METHOD|FILE",
    help="exhaustive (default), sequential, retrieval, or a file with two names a line.",
)

ray_option = click.option(
    "--ray",
    metavar="ADDRESS",
    help="Use every free GPU of this Ray cluster. 'local' starts one on this machine.",
)


def pair_options(command: Command) -> Command:
    """Add the flags of `PairOptions`, below `sift_options`. Those given join `options`."""

    @functools.wraps(command)
    def gathered(options: dict[str, Any], **values: Any) -> Any:
        require_descriptors(make_config(**options))
        flags = {each.name: values.pop(each.name) for each in fields(PairOptions)}
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            PairOptions(**given)
        except ArgumentError as error:
            name, rest = str(error).split(" ", 1)
            raise click.UsageError(f"--{name.replace('_', '-')} {rest}") from error
        return command(options=options | given, **values)

    for each in reversed(fields(PairOptions)):
        name, kind = each.name.replace("_", "-"), type(each.default)
        flag = f"--{name}/--no-{name}" if kind is bool else f"--{name}"
        click.option(flag, type=kind, default=None, **each.metadata)(gathered)
    return gathered


def make_job(
    images: Path, pairs: str, masks: Path | None, ray: str | None, options: dict[str, Any]
) -> Job:
    from siftgpu.collection.job import Job

    watcher = Watcher(lambda failure: terminal.error(str(failure)), terminal.progress)
    return Job(images, options, pairs, masks, ray, watcher)


def tell(report: Report, output: Path, as_json: bool) -> int:
    """Print the report, and give the exit status."""
    if as_json:
        terminal.say_json(asdict(report))
    else:
        limits = {"capped": report.capped, "with whole-pixel positions": report.fell_back}
        notes = "".join(f", {count} {what}" for what, count in limits.items() if count)
        terminal.say(
            f"images: {report.extracted} extracted ({report.features} features{notes}), "
            f"{report.images - report.extracted} up to date, {len(report.failed)} failed"
        )
        verified = "" if report.verified is None else f" ({report.verified} verified)"
        terminal.say(
            f"pairs: {report.matched} matched{verified}, {report.pairs - report.matched} up to date"
        )
        times = ", ".join(f"{stage} {time:.1f} s" for stage, time in report.seconds.items())
        terminal.say(f"{times} -> {output}")
    return 1 if report.failed else 0
