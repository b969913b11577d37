"""A real Ray cluster of two workers, on loopback."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
import ray

import siftgpu
from siftgpu.collection.executors.cluster import assigned_device
from siftgpu.collection.job import Job
from siftgpu.collection.report import Watcher
from tests.commands import run
from tests.photosets import FLAGS, OPTIONS, rows, strip
from tests.ray_cluster import local_cluster

SOFTWARE = OPTIONS | {"device": "software"}  # two workers, however many GPUs there are


def descendants():
    """The command line of each process below this one, by its id."""
    parents, commands = {}, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            commands[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
            parents[int(folder.name)] = int((folder / "stat").read_text().split(")")[-1].split()[1])
    found = [os.getpid()]
    for known in found:
        found += [child for child, parent in parents.items() if parent == known]
    return {process: commands[process] for process in found[1:]}


def actors():
    return [process for process, line in descendants().items() if line.startswith("ray::SiftActor")]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A folder with one bad file, and the rows that it gives without Ray."""
    folder = tmp_path_factory.mktemp("plain")
    images = strip(folder / "images", 10)
    (images / "4.png").write_text("no image")
    with pytest.warns(siftgpu.SiftWarning, match=r"4\.png"):
        assert siftgpu.to_colmap(images, folder / "plain.db", **SOFTWARE).verified > 20
    return images, rows(folder / "plain.db")


class TestCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def cluster(cls):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
            with local_cluster():
                yield

    def test_it_stays_on_this_machine(self):
        (node,) = ray.nodes()
        assert ipaddress.ip_address(node["NodeManagerAddress"]).is_loopback
        lines = descendants().values()
        assert any("gcs_server" in line for line in lines)
        assert not any("dashboard.py" in line for line in lines)  # it calls metadata services

    def test_the_rows_are_those_of_the_plain_run(self, plain, tmp_path, capsys):
        flags = [*FLAGS, "--device", "software", "--ray", "local"]
        result = run(capsys, "colmap", plain[0], tmp_path / "ray.db", *flags)
        assert result.status == 1
        assert any("4.png" in line for line in result.errors)
        assert rows(tmp_path / "ray.db") == plain[1]

    def test_also_when_workers_are_killed(self, plain, tmp_path):
        killed = {}

        @contextmanager
        def progress(total, unit):
            done = count(1)

            def advance():
                if next(done) == 2:  # each worker has answered once, and has more to do
                    first, _ = actors()
                    os.kill(first, signal.SIGKILL)
                    killed[unit] = first

            yield advance

        watcher = Watcher(lambda failure: None, progress)
        job = Job(plain[0], SOFTWARE, ray="local", watcher=watcher)
        assert len(job.to_colmap(tmp_path / "ray.db").failed) == 1
        assert killed.keys() == {"images", "pairs"}
        assert rows(tmp_path / "ray.db") == plain[1]

    def test_extract_joins_by_address(self, tmp_path, capsys):
        images = strip(tmp_path / "images", 3)
        flags = [*FLAGS, "--device", "software", "--format", "lowe"]
        join = ["--ray", ray.get_runtime_context().gcs_address]
        subprocess.run(
            [sys.executable, "-m", "siftgpu", "extract", "images", "-o", "ray", *flags, *join],
            cwd=tmp_path,
            env=os.environ
            | {"PYTHONPATH": str(Path(__file__).parent.parent)}
            | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},  # Ray's name for "loopback only"
            check=True,
        )
        run(capsys, "extract", images, "-o", tmp_path / "plain", *flags)
        theirs, ours = (
            [path.read_bytes() for path in sorted((tmp_path / name).glob("[!.]*"))]
            for name in ("ray", "plain")
        )
        assert len(theirs) == 3
        assert theirs == ours


@pytest.mark.parametrize(
    ("gpus", "visible", "device"),
    [
        ([], "", "software"),
        ([3], "3", "cuda:0"),
        ([3], None, "cuda:3"),
        (["5"], "2,5", "cuda:1"),
        (["GPU-1f"], "GPU-1f", "cuda:0"),
    ],
)
def test_an_actor_takes_the_gpu_that_ray_gave_it(gpus, visible, device):
    assert assigned_device(gpus, visible) == device


def test_wrong_addresses_and_devices_are_refused(tmp_path):
    images = strip(tmp_path / "images", 1)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(siftgpu.SiftError, match="cannot join the Ray cluster"):
            siftgpu.to_hloc(images, tmp_path / "out", ray=f"127.0.0.1:{unheard.getsockname()[1]}")
    with pytest.raises(ValueError, match="HOST:PORT"):
        siftgpu.to_hloc(images, tmp_path / "out", ray="no port")
    with pytest.raises(ValueError, match="Ray assigns the GPUs"):
        siftgpu.to_hloc(images, tmp_path / "out", ray="local", device=0)
    assert not (tmp_path / "out").exists()
