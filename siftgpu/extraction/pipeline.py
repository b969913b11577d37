"""The pipeline: one upload, every stage on the GPU, one wait. It runs in `Device.call` or `post`.

A pass takes a batch of like images, since one small image cannot fill a GPU. Most are batches of
one: a whole image, or a tile of it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from siftgpu import cuda
from siftgpu.config import Config
from siftgpu.errors import DeviceError, ShaderError, SiftWarning
from siftgpu.extraction.buffers import PassBuffers, StagingBuffers
from siftgpu.extraction.passes import (
    DeviceFeatures,
    FeatureArrays,
    HostFeatures,
    PassInput,
    download,
)
from siftgpu.extraction.plan import Density, PassPlan, header_record
from siftgpu.extraction.stages import describe, detect, lists, pyramid
from siftgpu.extraction.stages.recording import Recording
from siftgpu.extraction.uniforms import uniforms
from siftgpu.features import Floats
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import EVERYTHING, Commands
from siftgpu.gpu.device import Device
from siftgpu.gpu.shaders import record
from siftgpu.gpu.storage import Range
from siftgpu.images.image import Image

_USUAL = Density()
_MOST_DENSITIES = 256


def record_stages(recording: Recording, *, subpixel: bool) -> None:
    plan, config = recording.plan, recording.plan.config
    pyramid.build(recording)
    if plan.region.exports:
        pyramid.export(recording, len(plan.atlas.octaves) - 1, 0)
    if plan.atlas.searched:
        if plan.given is None:
            detect.mark_candidates(recording)
            lists.count_candidates(recording)
            detect.refine(recording, subpixel=subpixel)
        elif subpixel:
            describe.recognise(recording)
        if plan.shortlist_length:
            lists.shortlist(recording)
        if config.affine_shape:
            describe.adapt_shapes(recording)
        if not plan.has_angles:
            describe.orient(recording)
        if plan.capped:
            lists.keep_best(recording)
        lists.list_features(recording)
        if config.descriptors:
            describe.describe(recording)
    recording.commands.barrier(EVERYTHING)


class Pipeline:
    """A device's storage for passes, and what it has learned from earlier ones."""

    def __init__(self, device: Device) -> None:
        self.device, self.buffers = device, PassBuffers(device)
        self.densities: dict[Config, Density] = {}  # where the usual ones have overflowed
        self.can_refine = True

    def plan(self, inputs: PassInput) -> PassPlan:
        return PassPlan.of(inputs, self.densities.get(inputs.config, _USUAL))

    def lengthen_lists(self, plan: PassPlan, needed: Density) -> None:
        """Have later plans with these options hold lists that are at least this long."""
        if len(self.densities) > _MOST_DENSITIES:
            self.densities.clear()
        known = self.densities.get(plan.config, _USUAL)
        self.densities[plan.config] = Density(*map(max, known, plan.density, needed))

    def submit(self, inputs: PassInput, uploaded: Callable[[], None] = lambda: None) -> Pass:
        """Copy the input's arrays, call `uploaded`, and start the device without waiting for it."""
        plan = self.plan(inputs)
        started = Pass(self, plan, self.buffers.reserve(plan))
        try:
            started.submit(inputs, uploaded)
        except BaseException:
            self.buffers.give_back(started.staging)
            raise
        return started

    def run(self, inputs: PassInput) -> HostFeatures:
        """Return the features of one image, after as many passes as its lists need."""
        while True:
            with closing(self.submit(inputs)) as running:
                (found,) = running.results()
            if found:  # nothing takes the staging buffers before this call ends
                if running.plan.to_cuda:
                    cuda.step_aside(self.device)
                return download(found)


class Pass:
    """One run of all stages. It holds staging buffers, with its results, until it is closed."""

    def __init__(self, pipeline: Pipeline, plan: PassPlan, staging: StagingBuffers) -> None:
        self._pipeline, self.plan, self.staging = pipeline, plan, staging
        self._buffers = pipeline.buffers.work | staging.buffers
        self._headers = self._array("header", 0, (plan.batch,), header_record())

    def _part(self, name: str, image: int = 0) -> Range:
        buffer, offset, size, stride = self.plan.parts[name]
        return Range(self._buffers[buffer], offset + image * stride, size)

    def _array(
        self, name: str, image: int, shape: tuple[int, ...], dtype: Any, start: int = 0
    ) -> DeviceArray:
        buffer, offset, _, stride = self.plan.parts[name]
        return DeviceArray(self._buffers[buffer], offset + image * stride + start, shape, dtype)

    def submit(self, inputs: PassInput, uploaded: Callable[[], None]) -> None:
        plan, recorded = self.plan, self.staging.recorded
        self.commands = recorded[plan] = recorded.get(plan) or self._record()
        self._upload(inputs)
        uploaded()
        self._submission = self._pipeline.device.submit(self.commands, "extracting features")

    def _recording(self) -> Recording:
        plan, texture = self.plan, self._pipeline.buffers.texture
        assert texture
        resources: list[dict[str, Any]] = []
        for image in range(plan.batch):
            own = texture.layers(image * plan.layers, plan.layers) if plan.batch > 1 else texture
            parts = {name: self._part(name, image) for name in plan.parts}
            whole = {"target": texture, "all remainders": self._buffers["remainders"]}
            resources.append({**parts, **whole, "gaussians": own})
        return Recording(plan, self._pipeline.device.commands(), resources)

    def _record(self) -> Commands:
        """Record the stages. If the driver cannot build the subpixel fit, do without it."""
        pipeline, recording = self._pipeline, self._recording()
        subpixel = self.plan.config.subpixel and pipeline.can_refine
        record_stages(recording, subpixel=subpixel)
        recording.commands.expect_serial(self._headers)
        shaders, kernels = pipeline.device.shaders, recording.commands.kernels()
        shaders.prepare(kernels)
        try:
            shaders.build([each for each in kernels if subpixel and each.name == "detect_refine"])
        except ShaderError as error:
            pipeline.can_refine = False
            warnings.warn(f"keypoints stay at whole pixels: {error}", SiftWarning, stacklevel=1)
            return self._record()
        shaders.build(kernels)  # now, since a failure after the upload could not be made good
        return recording.commands

    def _upload(self, inputs: PassInput) -> None:
        plan, buffers = self.plan, self._pipeline.buffers
        assert buffers.texture
        values = uniforms(plan, inputs, buffers.texture.shape[:2])
        if values != buffers.uniforms:
            buffers.work["plan"].write(np.frombuffer(values, np.uint8))
            buffers.uniforms = values
        way_in: Any = self._buffers[plan.parts["pixels"].buffer]
        upload = way_in.receive if plan.from_cuda else way_in.write
        for number, image in enumerate(inputs.images):
            upload(image.pixels, number * plan.pixel_bytes)
        if plan.from_cuda or plan.to_cuda:  # also for the copies of the last results there
            cuda.accelerator(self._pipeline.device).wait()
        if inputs.mask:
            buffer, offset, _ = self._part("mask")
            buffer.write(inputs.mask.bits, offset)
        if inputs.given is not None:
            state: Any = np.zeros(1, record("extract_state.glsl", "State"))
            state["candidate_count"] = state["keypoint_count"] = len(inputs.given)
            buffers.work["state"].write(state)
            buffers.work["keypoints"].write(inputs.given)
            buffers.work["featurebits"].write(inputs.given["candidate"] << 4 | 1)

    def results(self) -> list[DeviceFeatures | None]:
        """Wait for each image's features. None means that a list has overflowed: run it again."""
        self._wait()
        headers = enumerate(self._headers.view().tolist())
        return [self._features(image, header) for image, header in headers]

    def _features(self, image: int, header: tuple[int, ...]) -> DeviceFeatures | None:
        plan, (_, *counts, uncapped, too_short) = self.plan, header
        if not plan.atlas.searched:
            counts, uncapped = [0, 0, 0], 0
        elif any(count > room for count, room in zip(counts, plan.capacity, strict=True)):
            seen = (1.25 * count / plan.searched_pixels for count in counts)
            self._pipeline.lengthen_lists(plan, Density(*seen))
            return None
        elif too_short:
            self._pipeline.lengthen_lists(plan, Density(shortlist=1.4 * plan.density.shortlist))
            return None
        arrays = {
            name: self._array(block, image, (counts[-1], *row), dtype, start)
            for name, (block, start, row, dtype) in plan.results.items()
        }
        if plan.region.exports:
            arrays["exported"] = self._array("level", 0, plan.atlas.octaves[-1].size[::-1], "f4")
        refines = plan.config.subpixel and plan.given is None and bool(plan.atlas.searched)
        return FeatureArrays(
            **arrays,
            uncapped=uncapped if plan.capped else counts[-1],
            detected=counts[1] if plan.shortlist_length else 0,
            fell_back=refines and not self._pipeline.can_refine,
        )

    def submitted(self, number: int, image: Image) -> Image:
        """Return an image with the pixels that it had, whatever the caller has done to them."""
        shape, dtype, start = image.pixels.shape, image.pixels.dtype, number * self.plan.pixel_bytes
        return replace(image, pixels=self._array("pixels", 0, shape, dtype, start).download())

    def read_level(self, octave: int, level: int) -> Floats:
        """Return one Gaussian level of the first image, before another pass is submitted."""
        device, (width, height) = self._pipeline.device, self.plan.atlas.octaves[octave].size
        self._wait()
        with closing(device.buffer(4 * width * height, host=True)) as way_out:
            recording = self._recording()
            recording.resources[0]["level"] = way_out
            pyramid.export(recording, octave, level)
            recording.commands.barrier(EVERYTHING)
            device.submit(recording.commands, "reading the scale space").wait()
            return way_out.read((height, width), np.float32)

    def _wait(self) -> None:
        try:
            self._submission.wait()
        except DeviceError:  # a pass that ran in part leaves counts behind
            self._pipeline.buffers.release()
            raise

    def close(self) -> None:
        try:
            self._wait()
        finally:
            self._pipeline.buffers.give_back(self.staging)
