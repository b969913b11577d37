"""The pipeline: one upload, every stage on the GPU, one wait.

A `Pipeline` belongs to a context, and all of it runs in that context's `call` or `post`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from siftgpu.config import Config
from siftgpu.extraction.atlas import Piece, octave_range
from siftgpu.extraction.buffers import Slot, Workspace
from siftgpu.extraction.passes import Found, Task
from siftgpu.extraction.sizes import Density, Plan
from siftgpu.extraction.stages import describe, detect, lists, pyramid
from siftgpu.extraction.stages.recording import Recording
from siftgpu.features import Floats
from siftgpu.gl.commands import EVERYTHING, Commands
from siftgpu.gl.context import Context
from siftgpu.gl.discovery import open_device
from siftgpu.gl.resources import Buffer, Fence, HostBuffer, Range
from siftgpu.images.image import Image
from siftgpu.shaderbag import ShaderBag

_USUAL = Density()


def _chain(recording: Recording) -> bool:
    """Record every stage. Returns whether refinement fell back."""
    plan, config, fell_back = recording.plan, recording.plan.config, False
    pyramid.build(recording)
    if plan.piece.exports:
        pyramid.export(recording, len(plan.layout.octaves) - 1, 0)
    if plan.layout.searched:
        if plan.given is None:
            detect.mark_candidates(recording)
            lists.count_candidates(recording)
            fell_back = detect.refine(recording)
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
    return fell_back


@dataclass(eq=False)
class Run:
    """A task in flight. Pass it to `collect` or `abandon`, once."""

    pipeline: Pipeline
    task: Task
    plan: Plan
    slot: Slot
    commands: Commands
    fell_back: bool
    fence: Fence


class Pipeline:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._shaders = context.resident(ShaderBag)
        self.workspace = Workspace(context)
        self._densities: dict[Config, Density] = {}

    def plan(self, task: Task) -> Plan:
        return Plan.of(task, self._densities.get(task.config, _USUAL))

    def submit(self, task: Task) -> Run:
        """Copy the task's arrays and start the device on them, without waiting for it."""
        plan = self.plan(task)
        slot = self.workspace.reserve(plan)
        try:
            if (recorded := slot.recorded.get(plan)) is None:
                recording = self._recording(plan, slot)
                recorded = slot.recorded[plan] = recording.commands, _chain(recording)
            self._upload(task, plan, slot)
            recorded[0].run()
        except BaseException:
            self.workspace.give_back(slot)
            raise
        return Run(self, task, plan, slot, *recorded, Fence(self._context))

    def collect(self, run: Run) -> Found | Task:
        """The result; or, if a list was too short, the task to submit again, now with more room."""
        try:
            run.fence.wait("extracting features")
            counts = run.slot.output.words(4) if run.plan.layout.searched else [0] * 4
            if all(count <= room for count, room in zip(counts, run.plan.capacity, strict=False)):
                return _read_results(run, counts[2], counts[3] if run.plan.capped else counts[2])
            seen = (1.25 * count / run.plan.searched_pixels for count in counts)
            if len(self._densities) > 256:
                self._densities.clear()
            self._densities[run.task.config] = Density(*map(max, run.plan.density, seen))
            # The caller's array may have changed since.
            image = run.task.image
            pixels = run.slot.input.read(image.pixels.shape, image.pixels.dtype)
            return run.task._replace(image=replace(image, pixels=pixels))
        finally:
            self.workspace.give_back(run.slot)

    def abandon(self, run: Run) -> None:
        try:
            run.fence.wait("extracting features")
        finally:
            self.workspace.give_back(run.slot)

    def run(self, task: Task | Found) -> Found:
        while isinstance(task, Task):
            task = self.collect(self.submit(task))
        return task

    def _recording(self, plan: Plan, slot: Slot) -> Recording:
        workspace, commands = self.workspace, Commands(self._context.gl)
        assert workspace.texture
        commands.use_texture(workspace.texture)
        commands.use_uniforms(workspace.buffers["uniforms"])
        blocks: dict[str, Buffer | Range] = dict(workspace.buffers)
        blocks |= {name: slot.input.part(*part) for name, part in plan.input_parts.items()}
        blocks |= {name: slot.output.part(*part) for name, part in plan.output_parts.items()}
        return Recording(plan, self._shaders, commands, blocks)

    def _upload(self, task: Task, plan: Plan, slot: Slot) -> None:
        workspace = self.workspace
        assert workspace.texture
        uniforms = plan.uniforms(task, workspace.texture.shape[:2])
        if uniforms != workspace.uniforms:
            workspace.buffers["uniforms"].write(np.frombuffer(uniforms, np.uint8))
            workspace.uniforms = uniforms
        slot.input.write(task.image.pixels)
        if task.mask:
            slot.input.write(task.mask.bits, plan.input_parts["mask"][0])
        if task.given is not None:
            workspace.buffers["keypoints"].write(task.given)
            workspace.buffers["tallies"].write(task.given["candidate"] << 4 | 1)
            workspace.buffers["state"].write(np.full(2, len(task.given), np.uint32))  # the counts

    def read_levels(self, task: Task) -> list[Floats]:
        """The Gaussian levels of each searched octave."""
        run = self.submit(task)
        self.abandon(run)
        octaves = []
        for index in run.plan.layout.searched:
            width, height = run.plan.layout.octaves[index].size
            way_out = HostBuffer(self._context, 4 * width * height)
            levels = []
            for level in range(run.plan.layers):
                recording = self._recording(run.plan, run.slot)
                recording.blocks["level"] = way_out
                pyramid.export(recording, index, level)
                recording.commands.run()
                Fence(self._context).wait("reading the scale space")
                levels.append(way_out.read((height, width), np.float32))
            way_out.close()
            octaves.append(np.stack(levels))
        return octaves


def _read_results(run: Run, count: int, uncapped: int) -> Found:
    found = {
        name: run.slot.output.read((count, *shape), dtype, offset)
        for name, (shape, dtype, offset) in run.plan.results.items()
    }
    exported = None
    if run.plan.piece.exports:
        size, offset = run.plan.layout.octaves[-1].size, run.plan.output_parts["level"][0]
        exported = run.slot.output.read(size[::-1], np.float32, offset)
    return Found(
        found["keypoints"],
        found["response"],
        found.get("descriptors"),
        found.get("frames"),
        found.get("ranks"),
        uncapped,
        run.fell_back,
        exported,
    )


def scale_space(image: Image, config: Config) -> list[Floats]:
    """The Gaussian levels, as one array of (levels + 3, height, width) for each searched octave."""
    octaves = octave_range(image.size, config)
    if not octaves:
        return []
    context = open_device(config.device)
    task = Task(replace(config, descriptors=False), Piece.whole(image.size, octaves), image)
    return context.call(lambda: context.resident(Pipeline).read_levels(task))
