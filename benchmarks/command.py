"""`siftgpu extract` as a whole process, beside decoding alone."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from measuring import heading, row

from siftgpu.host.ordered import cores


def _extract(source: Path) -> list[float]:
    """Seconds from the start to each line of output, and then to the end."""
    with tempfile.TemporaryDirectory() as output:
        words = [sys.executable, "-u", "-m", "siftgpu", "extract", str(source), "-o", output]
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
            times = [time.perf_counter() - start for _ in process.stdout or ()]
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        return [*times, time.perf_counter() - start]


def _decode(path: Path) -> None:
    cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)


def report(photo: Path, count: int) -> None:
    heading(f"siftgpu extract, default preset, {cores()} cores", "Work", "Result")
    _extract(photo)  # fills the driver's cache of programs
    row("One photo, whole process, second run", f"{_extract(photo)[-1]:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}{photo.suffix}") for n in range(count)]
        shutil.copyfile(photo, paths[0])
        for path in paths[1:]:  # links, or the disk would still be busy writing copies
            path.hardlink_to(paths[0])
        start = time.perf_counter()
        with ThreadPoolExecutor(cores()) as pool:
            list(pool.map(_decode, paths))
        decoding = count / (time.perf_counter() - start)
        times = _extract(Path(folder))
    row(f"Decoding {count} copies to grey, on all cores", f"{decoding:.0f}/s")
    # After a tenth, what was decoded ahead during start-up is used up. A few photos are all in
    # flight at once and come out together, so their lines give no rate.
    if count >= 100:
        begun = count // 10
        rate = (count - 1 - begun) / (times[count - 1] - times[begun])
        share = rate / decoding
        row("Extracting them, after the first tenth", f"{rate:.0f}/s, {share:.0%} of that")
    row("Extracting them, whole process", f"{times[-1]:.2f} s")
