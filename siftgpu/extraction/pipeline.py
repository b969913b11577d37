"""The pipeline: one upload, every stage on the GPU, one wait.

A `Pipeline` belongs to a context, and all of it runs in that context's `call` or `post`.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from siftgpu.config import Config
from siftgpu.cuda.sharing import SharedBuffer
from siftgpu.errors import ContextLostError, ShaderError, SiftWarning
from siftgpu.extraction.atlas import Region, octave_range
from siftgpu.extraction.buffers import PassBuffers, Slot
from siftgpu.extraction.passes import (
    DeviceFeatures,
    FeatureArrays,
    HostFeatures,
    PassInput,
    download,
)
from siftgpu.extraction.plan import Density, PassPlan
from siftgpu.extraction.stages import describe, detect, lists, pyramid
from siftgpu.extraction.stages.recording import Recording
from siftgpu.extraction.uniforms import uniforms
from siftgpu.features import Floats
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import EVERYTHING, Block, Commands, Variable
from siftgpu.gl.context import Context
from siftgpu.gl.discovery import open_device
from siftgpu.gl.resources import Fence, HostBuffer
from siftgpu.images.image import Image
from siftgpu.shaderbag import ShaderBag, record

_USUAL = Density()
_MOST_DENSITIES = 256
_HEADER = "serial", "candidate_count", "keypoint_count", "feature_count", "uncapped_count"


def chain(recording: Recording, serial: Variable, *, subpixel: bool) -> Callable[[], object] | None:
    """Record every stage. Returns what `detect.refine` does, if that is among them."""
    plan, config, refiner = recording.plan, recording.plan.config, None
    pyramid.build(recording)
    if plan.region.exports:
        pyramid.export(recording, len(plan.atlas.octaves) - 1, 0, serial)
    if plan.atlas.searched:
        if plan.given is None:
            detect.mark_candidates(recording)
            lists.count_candidates(recording)
            refiner = detect.refine(recording, subpixel=subpixel)
        elif subpixel:
            describe.recognise(recording)
        if config.affine_shape:
            describe.adapt_shapes(recording)
        if not plan.has_angles:
            describe.orient(recording)
        if plan.capped:
            lists.keep_best(recording)
        lists.list_features(recording, serial)
        if config.descriptors:
            describe.describe(recording)
    recording.barrier(EVERYTHING)
    return refiner


class Submission:
    """A pass in flight. It holds a slot, in which its results lie, until it is closed."""

    def __init__(self, pipeline: Pipeline, inputs: PassInput, plan: PassPlan, slot: Slot) -> None:
        self.pipeline, self.plan, self.slot, self._image = pipeline, plan, slot, inputs.image
        self.commands, self._fell_back = slot.recorded[plan]
        self._serial, self._errors = pipeline.serial.value, pipeline.context.gl.errors
        self._fence: Fence | None = Fence(pipeline.context)

    def results(self) -> DeviceFeatures | None:
        """Wait for the device. None means that the pass must be submitted again."""
        plan, output = self.plan, self.slot.output
        try:
            self._wait()
        finally:
            # OpenGL does not say whose commands failed, and tells only the first who asks.
            if spoilt := self._errors != self.pipeline.context.gl.errors:
                self.pipeline.buffers.release()  # a pass that ran in part leaves counts behind
        if spoilt:
            return None
        serial, *counts, uncapped = self.pipeline.header(output.words(self.pipeline.header_words))
        if serial != self._serial:
            raise ContextLostError("the GPU dropped an image's work; the next call starts afresh")
        if not plan.atlas.searched:
            counts, uncapped = [0, 0, 0], 0
        elif any(map(operator.gt, counts, plan.capacity)):
            self.pipeline.make_room_for(plan, counts)
            return None
        count = counts[-1]
        uncapped = uncapped if plan.capped else count
        place = self.slot.shared if plan.to_cuda and self.slot.shared else output
        arrays = {
            name: DeviceArray(place, offset, (count, *row), dtype)
            for name, (row, dtype, offset) in plan.results.items()
        }
        if plan.region.exports:
            size, offset = plan.atlas.octaves[-1].size, plan.output_parts["level"][0]
            arrays["exported"] = DeviceArray(output, offset, size[::-1], np.dtype(np.float32))
        return FeatureArrays(**arrays, uncapped=uncapped, fell_back=self._fell_back)

    def image(self) -> Image:
        """The image as it was submitted, whatever has become of the caller's array since."""
        pixels, slot = self._image.pixels, self.slot
        if self.plan.from_cuda and slot.shared:
            copy = slot.shared.read(pixels.shape, pixels.dtype, slot.output.size)
            return replace(self._image, pixels=copy)
        return replace(self._image, pixels=self.slot.input.read(pixels.shape, pixels.dtype))

    def _wait(self) -> None:
        fence, self._fence = self._fence, None
        if fence:
            fence.wait("extracting features")

    def close(self) -> None:
        try:
            self._wait()
        finally:
            self.pipeline.buffers.give_back(self.slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Pipeline:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.buffers = PassBuffers(context)
        self.serial = Variable()  # of the latest submission
        names = record("extract_header.glsl", "Header").names or ()  # all are uint
        self.header, self.header_words = operator.itemgetter(*map(names.index, _HEADER)), len(names)
        self._shaders = context.resident(ShaderBag)
        self._densities: dict[Config, Density] = {}
        self._can_refine = True

    def plan(self, inputs: PassInput) -> PassPlan:
        return PassPlan.of(inputs, self._densities.get(inputs.config, _USUAL))

    def make_room_for(self, plan: PassPlan, counts: list[int]) -> None:
        """Have later plans with these options hold lists as long as these, and a quarter more."""
        if len(self._densities) > _MOST_DENSITIES:
            self._densities.clear()
        seen = (1.25 * count / plan.searched_pixels for count in counts)
        self._densities[plan.config] = Density(*map(max, plan.density, seen))

    def submit(self, inputs: PassInput, taken: Callable[[], None] | None = None) -> Submission:
        """Copy the input's arrays, call `taken`, and start the device without waiting for it."""
        plan = self.plan(inputs)
        slot = self.buffers.reserve(plan)
        try:
            if plan not in slot.recorded:
                slot.recorded[plan] = self._record(plan, slot)
            self._upload(inputs, plan, slot)
            if taken:
                taken()
            self.serial.value += 1
            slot.recorded[plan][0].run()
            return Submission(self, inputs, plan, slot)
        except BaseException:
            self.buffers.give_back(slot)
            raise

    def run(self, inputs: PassInput) -> HostFeatures:
        """Submit, wait and download, for as long as it takes to get a result."""
        while True:
            with self.submit(inputs) as submission:
                found = submission.results()
            if found:  # nothing takes the slot before this call ends
                if submission.plan.to_cuda:
                    self.context.step_aside()
                return download(found)

    def _record(self, plan: PassPlan, slot: Slot) -> tuple[Commands, bool]:
        """The commands, and whether whole pixels had to stand in for refined positions."""
        recording, subpixel = self._recording(plan, slot), plan.config.subpixel and self._can_refine
        wait_for_refiner = chain(recording, self.serial, subpixel=subpixel)
        if wait_for_refiner and subpixel:
            try:
                wait_for_refiner()
            except ShaderError as error:
                self._can_refine = False
                warnings.warn(f"keypoints stay at whole pixels: {error}", SiftWarning, stacklevel=1)
                return self._record(plan, slot)
        return recording.finish(), bool(wait_for_refiner) and subpixel != plan.config.subpixel

    def _recording(self, plan: PassPlan, slot: Slot) -> Recording:
        buffers, commands = self.buffers, Commands(self.context.gl)
        assert buffers.texture
        commands.use_texture(buffers.texture)
        commands.use_uniforms(buffers.named["uniforms"])
        blocks: dict[str, Block] = dict(buffers.named)
        blocks |= {name: slot.input.part(*part) for name, part in plan.input_parts.items()}
        blocks |= {name: slot.output.part(*part) for name, part in plan.output_parts.items()}
        if plan.from_cuda or plan.to_cuda:
            size = slot.output.size + slot.input.size
            slot.shared = shared = slot.shared or SharedBuffer(self.context, size)
            if plan.from_cuda:
                blocks["pixels"] = shared.part(slot.output.size, plan.input_parts["pixels"][1])
            if plan.to_cuda:
                parts = plan.output_parts.items()
                blocks |= {name: shared.part(*part) for name, part in parts if name != "header"}
        return Recording(plan, self._shaders, commands, blocks)

    def _upload(self, inputs: PassInput, plan: PassPlan, slot: Slot) -> None:
        buffers = self.buffers
        assert buffers.texture
        values = uniforms(plan, inputs, buffers.texture.shape[:2])
        if values != buffers.uniforms:
            buffers.named["uniforms"].write(np.frombuffer(values, np.uint8))
            buffers.uniforms = values
        pixels: Any = inputs.image.pixels
        if plan.from_cuda and slot.shared:
            slot.shared.receive(pixels, slot.output.size)
        else:
            slot.input.write(pixels)
        if slot.shared and (plan.from_cuda or plan.to_cuda):
            slot.shared.gpu.wait()  # also for the copy of the slot's last results
        if inputs.mask:
            slot.input.write(inputs.mask.bits, plan.input_parts["mask"][0])
        if inputs.given is not None:
            state: Any = np.zeros(1, record("extract_state.glsl", "State"))
            state["candidate_count"] = state["keypoint_count"] = len(inputs.given)
            buffers.named["state"].write(state)
            buffers.named["keypoints"].write(inputs.given)
            buffers.named["featurebits"].write(inputs.given["candidate"] << 4 | 1)

    def read_levels(self, inputs: PassInput) -> list[Floats]:
        """The Gaussian levels of each searched octave."""
        with self.submit(inputs) as submission:
            plan = submission.plan
            return [
                np.stack([self._read_level(submission, index, n) for n in range(plan.layers)])
                for index in plan.atlas.searched
            ]

    def _read_level(self, submission: Submission, octave: int, level: int) -> Floats:
        width, height = submission.plan.atlas.octaves[octave].size
        way_out = HostBuffer(self.context, 4 * width * height)
        try:
            recording = self._recording(submission.plan, submission.slot)
            recording.blocks["level"] = way_out
            pyramid.export(recording, octave, level, self.serial)
            recording.barrier(EVERYTHING)
            recording.finish().run()
            Fence(self.context).wait("reading the scale space")
            return way_out.read((height, width), np.float32)
        finally:
            way_out.close()


def scale_space(image: Image, config: Config) -> list[Floats]:
    """The Gaussian levels, as one array of (levels + 3, height, width) for each searched octave."""
    octaves = octave_range(image.size, config)
    if not octaves:
        return []
    context = open_device(config.device)
    inputs = PassInput(replace(config, descriptors=False), Region.whole(image.size, octaves), image)
    return context.call(lambda: context.resident(Pipeline).read_levels(inputs))
