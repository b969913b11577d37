"""A Ray cluster's workers: an actor on each free GPU. Ray places, restarts and retries them."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import ray
from ray.util import ActorPool

from siftgpu.collection.executors.connection import connected
from siftgpu.collection.executors.sharing import (
    IN_FLIGHT,
    RETRIES,
    SOFTWARE_WORKERS,
    Answer,
    SharedWork,
    Task,
    answer,
)
from siftgpu.collection.executors.worker import Worker
from siftgpu.config import Config
from siftgpu.errors import DeviceError, SoftwareRendererWarning
from siftgpu.gl.egl import EglDevice, egl_devices

_SETTLE_SECONDS = 5


def assigned_device(gpu: int | str, visible: str | None, found: Sequence[EglDevice]) -> int | str:
    """The selector for the GPU that Ray gave, among those that EGL has found.

    CUDA numbers the GPUs of CUDA_VISIBLE_DEVICES from 0. Other vendors' GPUs have no such number in
    EGL, which lists them all whatever Ray has set, so Ray's number is their place in that list.
    """
    gpus = [device for device in found if not device.software]
    if any("EGL_NV_device_cuda" in device.extensions for device in gpus):
        return f"cuda:{visible.split(',').index(str(gpu)) if visible else gpu}"
    if str(gpu).isdecimal() and int(gpu) < len(gpus):
        return int(gpu)
    raise DeviceError(f"Ray gave this worker GPU {gpu}, but EGL lists {len(gpus)} GPUs here")


class SiftActor:
    def __init__(self, config: Config) -> None:
        device: int | str = "software"
        if gpus := ray.get_gpu_ids():
            device = assigned_device(gpus[0], os.environ.get("CUDA_VISIBLE_DEVICES"), egl_devices())
        self._worker = Worker(replace(config, device=device))

    def run(self, *task: Any) -> Answer:
        return answer(self._worker, *task)


class Cluster(SharedWork):
    def __init__(self, config: Config, address: str) -> None:
        with ExitStack() as stack:
            stack.enter_context(connected(address))
            workers, needs = _places(software=config.device == "software")
            super().__init__(workers)
            kind = ray.remote(SiftActor).options(
                max_restarts=-1, max_task_retries=RETRIES, scheduling_strategy="SPREAD", **needs
            )
            self._actors: list[Any] = [kind.remote(config) for _ in range(workers)]
            for actor in self._actors:
                stack.callback(ray.kill, actor)
            self.close = stack.pop_all().close

    def _answers(self, tasks: Iterable[Task]) -> Generator[Answer, None, None]:
        pool: Any = ActorPool(self._actors * IN_FLIGHT)
        for task in tasks:
            answers = [] if pool.has_free() else [_next_answer(pool)]
            pool.submit(lambda actor, arguments: actor.run.remote(*arguments), task)
            yield from answers
        while pool.has_next():
            yield _next_answer(pool)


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
    wanted = min(int(total.get("CPU", 0)), SOFTWARE_WORKERS * machines)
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


def _next_answer(pool: ActorPool) -> Answer:
    try:
        found: Answer = pool.get_next()
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        last_line = str(cause).strip().rpartition("\n")[2] or type(cause).__name__
        raise DeviceError(f"a Ray worker failed: {last_line}") from error
    return found
