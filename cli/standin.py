"""`siftgpu-colmap`, which stands in for the `colmap` program in other people's scripts."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

from siftgpu.errors import SiftError

from . import terminal
from .standin_options import COMMANDS, DEFAULTS, parse, translate

_HELP = "-h", "--help", "help"
_VERSION = "4.2"  # of COLMAP, as we report it when there is no real program to ask
_PROGRAM, _IS_NESTED = "SIFTGPU_COLMAP", "SIFTGPU_COLMAP_HANDED_ON"  # in the environment
_ABOUT = f"""
siftgpu-colmap runs these commands on any vendor's GPU:
  {", ".join(COMMANDS)}
It hands every other to the real colmap: the one that {_PROGRAM} names, or else that on the PATH."""


def run(words: list[str]) -> int:
    """Run one of COLMAP's command lines, and return its exit status."""
    command, *rest = words or ["help"]
    if command in _HELP:  # scripts read the version from the line that begins with COLMAP
        status = _run_real(["help"]) if _real_program() else print(f"COLMAP {_VERSION} -- stand-in")
        print(_ABOUT)
        return status or 0
    if command not in COMMANDS:
        return _run_real(words)
    if {"-h", "--help"} & set(rest):
        print(f"COLMAP {_VERSION} -- options that siftgpu serves; others get a warning")
        print("\n".join(f"  --{name} arg" for name in COMMANDS[command][0]))
        return 0
    options = parse(rest)
    if obstacle := _obstacle(command, options):
        terminal.warn(f"the real colmap runs this {command}, since {obstacle}")
        return _run_real(words)
    return _serve(command, options)


def _obstacle(command: str, options: dict[str, str]) -> str | None:
    """Return why only the real colmap can run this, or None. Raises if an option is missing."""
    kind = options.get("FeatureExtraction.type") or options.get("FeatureMatching.type") or "SIFT"
    if "project_path" in options:
        return "its options are in a project file"
    if kind.upper() not in ("SIFT", "SIFT_BRUTEFORCE"):
        return f"siftgpu has no {kind}"
    if options.get("match_type", "pairs") != "pairs":
        return "its matches are given"
    required = {"feature_extractor": "image_path", "matches_importer": "match_list_path"}
    for name in filter(None, ("database_path", required.get(command))):
        if not options.get(name):
            raise click.UsageError(f"{command} needs --{name}")
    database = Path(options["database_path"])
    if command != "feature_extractor" and database.is_file() and not _is_ours(database):
        return "siftgpu extracted none of the database's features"
    return None


def _is_ours(database: Path) -> bool:
    from siftgpu.collection.outputs.colmap.database import ColmapDatabase

    return ColmapDatabase.peek(database)[0] is not None


def _serve(command: str, options: dict[str, str]) -> int:
    from siftgpu.collection.job import Job

    from .jobs import WATCHER, summary_lines

    keywords, ignored = translate(command, options)
    for option in ignored:
        hint = "; SIFTGPU_DEVICE=software keeps off the GPU" * (".use_gpu" in option)
        terminal.warn(f"{option} is ignored, since siftgpu has no such setting{hint}")
    database = Path(options["database_path"])
    if command == "feature_extractor":
        keywords = keywords if _is_ours(database) else DEFAULTS | keywords
        report = Job(options["image_path"], keywords, watcher=WATCHER).to_colmap(database)
    else:
        report = Job(database.parent, keywords, watcher=WATCHER).match_colmap(database)
    for line in summary_lines(report, database):
        terminal.say(line)
    if report.skipped:
        terminal.say("in this program, --exact is --SiftMatching.cpu_brute_force_matcher 1")
    return 0 if report.images else 1  # as in COLMAP, a bad photo is no failure


def _real_program() -> str | None:
    """Find the real colmap, skipping any link of that name to this program."""
    if os.environ.get(_IS_NESTED):  # the `colmap` that we ran was a script that runs us
        return None
    if named := os.environ.get(_PROGRAM):
        return named
    found = (shutil.which("colmap", path=folder) for folder in os.get_exec_path() if folder)
    this = Path(sys.argv[0]).resolve()
    return next((path for path in found if path and Path(path).resolve() != this), None)


def _run_real(words: list[str]) -> int:
    if not (program := _real_program()):
        raise SiftError(
            f"{words[0]} needs the real colmap, which is not on the PATH: install it (apt install "
            f"colmap, or conda install -c conda-forge colmap), or name it in {_PROGRAM}. "
            "`siftgpu reconstruct` makes a model without it"
        )
    status = subprocess.call([program, *words], env=os.environ | {_IS_NESTED: "1"})
    return 128 - status if status < 0 else status  # as a shell reports a signal
