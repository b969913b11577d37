"""A Ray cluster's workers: an actor on each free GPU. Ray places, restarts and retries them."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from typing import Any

import ray
from ray.util import ActorPool

from siftgpu.collection.executors.connection import connected
from siftgpu.collection.executors.worker import Worker
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Library, Matched, Pair, Parcel
from siftgpu.config import Config
from siftgpu.errors import ArgumentError, DeviceError, SiftError, SoftwareRendererWarning
from siftgpu.features import Features

_RETRIES = 3  # of a task whose worker died
_IN_FLIGHT = 2  # tasks for each actor, so that it does not wait for the writer
_SETTLE_SECONDS = 5
_SOFTWARE_WORKERS = 2  # for each machine. One keeps many cores busy.
_MOST_SOURCES, _MOST_PAIRS, _MOST_IMAGES = 64, 1024, 128  # in a task

Answer = tuple[list[Any], list[Warning | str]]  # a task's results, and its warnings


def assigned_device(gpus: Sequence[int | str], visible: str | None) -> str:
    """The selector for the GPU that Ray gave: CUDA numbers those of CUDA_VISIBLE_DEVICES from 0."""
    if not gpus:
        return "software"
    return f"cuda:{visible.split(',').index(str(gpus[0])) if visible else gpus[0]}"


class SiftActor:
    def __init__(self, config: Config) -> None:
        device = assigned_device(ray.get_gpu_ids(), os.environ.get("CUDA_VISIBLE_DEVICES"))
        self._worker = Worker(replace(config, device=device))

    def run(self, work: Callable[..., Iterable[Any]], *arguments: Any) -> Answer:
        with warnings.catch_warnings(record=True) as caught:
            results = list(work(self._worker, *arguments))
        return results, [each.message for each in caught]


class Cluster:
    """`Workers` that read the images at the same paths as this process does."""

    def __init__(self, config: Config, address: str) -> None:
        if not isinstance(address, str):
            raise ArgumentError(f"ray must be an address or 'local', not {address!r}")
        if config.device not in (None, "software"):
            raise ArgumentError(f"Ray assigns the GPUs, so device cannot be {config.device!r}")
        with ExitStack() as stack:
            stack.enter_context(connected(address))
            workers, needs = _places(software=config.device == "software")
            kind = ray.remote(SiftActor).options(
                max_restarts=-1, max_task_retries=_RETRIES, scheduling_strategy="SPREAD", **needs
            )
            self._actors: list[Any] = [kind.remote(config) for _ in range(workers)]
            for actor in self._actors:
                stack.callback(ray.kill, actor)
            self.close = stack.pop_all().close

    def expect(self, options: PairOptions, verifies: bool) -> None:
        """An actor builds its programs when it first needs them."""

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]:
        def tasks() -> Iterator[tuple[Any, ...]]:
            remaining = (each.absolute() for each in sources)
            for size in self._sizes(_MOST_SOURCES):
                if not (part := list(islice(remaining, size))):
                    return
                yield Worker.extract, part

        return self._run(tasks())

    def match(
        self, pairs: Iterable[Pair], library: Library, options: PairOptions
    ) -> Generator[Matched, None, None]:
        def tasks() -> Iterator[tuple[Any, ...]]:
            remaining = iter(pairs)
            for size in self._sizes(_MOST_PAIRS):
                part, images = [], set[int]()
                for pair in islice(remaining, size):
                    part.append(pair)
                    images.update(pair)
                    if len(images) >= _MOST_IMAGES:
                        break
                if not part:
                    return
                yield Worker.match, part, Parcel.of(library, part), options

        return self._run(tasks())

    def _sizes(self, most: int) -> Iterator[int]:
        """Tasks double with each round of the workers, so that a small job is shared too."""
        last = most.bit_length() - 1
        return (2 ** min(index // len(self._actors), last) for index in count())

    def _run(self, tasks: Iterable[tuple[Any, ...]]) -> Generator[Any, None, None]:
        pool: Any = ActorPool(self._actors * _IN_FLIGHT)
        for task in tasks:
            results = [] if pool.has_free() else _next_results(pool)
            pool.submit(lambda actor, arguments: actor.run.remote(*arguments), task)
            yield from results
        while pool.has_next():
            yield from _next_results(pool)


def _places(software: bool) -> tuple[int, dict[str, int]]:
    """How many actors to start, and what each asks of Ray.

    Results are written in order, so a software renderer beside GPUs would only hold them up.
    """
    total = ray.cluster_resources()
    if not software and total.get("GPU"):
        return _free("GPU", int(total["GPU"])), {"num_gpus": 1, "num_cpus": 0}
    if not software:
        message = "the Ray cluster has no GPU, so its workers do the work on the CPU, slowly"
        warnings.warn(message, SoftwareRendererWarning, stacklevel=2)
    machines = sum(node["Alive"] for node in ray.nodes())  # type: ignore[no-untyped-call]
    wanted = min(int(total.get("CPU", 0)), _SOFTWARE_WORKERS * machines)
    return _free("CPU", wanted), {"num_gpus": 0, "num_cpus": 1}


def _free(resource: str, wanted: int) -> int:
    """How many of those wanted are free. Ray is slow to tell what a job has just given back."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (free := int(ray.available_resources().get(resource, 0))) < wanted:
        if time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if not free:
        raise DeviceError(f"the Ray cluster has no free {resource}")
    return min(free, wanted)


def _next_results(pool: ActorPool) -> list[Any]:
    try:
        answer: Answer = pool.get_next()
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        last_line = str(cause).strip().rpartition("\n")[2] or type(cause).__name__
        raise DeviceError(f"a Ray worker failed: {last_line}") from error
    for warning in answer[1]:
        warnings.warn(warning, stacklevel=2)
    return answer[0]
