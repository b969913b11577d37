"""`siftgpu devices`."""

from __future__ import annotations

import platform
import sys
from dataclasses import asdict

import click

import siftgpu
from siftgpu.errors import DeviceError

from . import terminal
from .options import json_option


def _system() -> dict[str, str]:
    """Return the versions that a report of a failure needs."""
    found = {"platform": platform.platform(), "python": platform.python_version()}
    found["siftgpu"] = siftgpu.__version__
    if wgpu := sys.modules.get("wgpu"):
        found["wgpu"] = wgpu.__version__
    return found


@click.command("devices")
@click.option("--check", is_flag=True, help="Test extraction, matching and geometry on each.")
@json_option
def command(check: bool, as_json: bool) -> int:
    """List the devices that can run siftgpu."""
    from siftgpu import cuda, selftest
    from siftgpu.gpu.discovery import hidden_gpus, open_device

    records, status = [], 0
    for device in siftgpu.devices():
        record = asdict(device)
        kind = "software renderer" if device.software else "GPU"
        version = device.version if device.backend == "webgpu" else f"OpenGL {device.version}"
        line = f"{device.index}: {device.name} ({kind}, {device.backend}, {version})"
        opened = open_device(device.index)
        extra, jpeg = cuda.accelerator(opened), cuda.jpeg_accelerator(opened)
        record["cuda"], record["cuda_obstacle"] = bool(extra.ready()), extra.obstacle()
        record["cuda_jpeg"], record["cuda_jpeg_obstacle"] = bool(jpeg.ready()), jpeg.obstacle()
        if extra.is_possible:
            line += ", with CUDA" if record["cuda"] else f", without CUDA: {extra.obstacle()}"
        if record["cuda"]:
            line += " and nvJPEG" if record["cuda_jpeg"] else f", without nvJPEG: {jpeg.obstacle()}"
        if check:
            try:
                selftest.check(device.index)
                record["check"] = "passed"
            except DeviceError as error:
                terminal.error(f"device {device.index}: {error}")
                record["check"], record["failure"], status = "failed", str(error), 1
            line += f": check {record['check']}"
        records.append(record)
        if not as_json:
            terminal.say(line)
    if as_json:
        terminal.say_json({"devices": records, "system": _system()})
        return status
    if hidden := hidden_gpus():
        terminal.say(hidden)
    if status:
        terminal.say("Please report this, with the output of `siftgpu devices --check --json`.")
    return status
