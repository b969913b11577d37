"""Records the stages' commands for a GPU that is not there, so that tests can read the steps."""

from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np

from siftgpu.extraction.atlas import Region, octave_range
from siftgpu.extraction.pipeline import record_stages
from siftgpu.extraction.plan import Density, PassPlan
from siftgpu.extraction.stages.recording import Recording
from siftgpu.features import Features, Matches
from siftgpu.geometry.models import SAMPLE_SIZES, Criteria
from siftgpu.geometry.ransac import record_search, record_upload
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import Commands, Dispatch, Flush
from siftgpu.gpu.storage import Range
from siftgpu.matching import matcher, screening
from siftgpu.matching.guide import Guide
from siftgpu.matching.neighbours import record_neighbours
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import Comparison, DescriptorSet, Uploads, allocate_sets, keypoint_record
from siftgpu.registration.sheet import SheetBatch, lay_out
from siftgpu.registration.tentative import Pairing, SupportBatch
from siftgpu.registration.views import all_round
from siftgpu.retrieval import index, search, signatures


class Recorder:
    """Stands in for a device and its scratch buffers. All commands go into one list."""

    def __init__(self):
        self.device, self.recorded = self, Commands(software=False)

    def commands(self):
        return self.recorded

    def buffer(self, *_, **__):
        buffer = SimpleNamespace(size=2**40, write=lambda *_: None)
        buffer.part = partial(Range, buffer)
        return buffer

    room = buffer

    def array(self, name, shape, dtype, host=False):
        return DeviceArray(self.buffer(), 0, shape, dtype)

    def dispatches(self):
        return [step for step in self.recorded.steps if isinstance(step, Dispatch)]

    def between_flushes(self, amount):
        """Sum `amount(dispatch)` over each run of steps that is sent at once."""
        sums = [0]
        for step in self.recorded.steps:
            if isinstance(step, Flush) and not step.optional:
                sums.append(0)
            elif isinstance(step, Dispatch):
                sums[-1] += amount(step)
        return sums

    def extraction(
        self, config, size=(640, 480), pixel=(1, 1), tile=False, level_bytes=2, **details
    ):
        region = Region.whole(size, octave_range(size, config))._replace(exports=tile)
        plan = PassPlan(config, region, *pixel, Density(), level_bytes, ranked=tile, **details)
        resources = [defaultdict(lambda: None)] * plan.batch
        record_stages(Recording(plan, self.recorded, resources), subpixel=config.subpixel)
        return self

    def pair(self, lengths, with_keypoints=True):
        """Record every program or, with `with_keypoints=False`, those of plain matching."""
        commands, sets = self.recorded, {}
        for key, length in enumerate(lengths):
            keypoints = np.empty(length, keypoint_record()) if with_keypoints else None
            sets[key] = DescriptorSet(np.empty((length, 128), np.uint8), keypoints)
        stored = allocate_sets(self, sets)
        Uploads(self, sets, stored)
        record_neighbours(commands, self, *stored.values())
        matcher.record_matching(commands, self, [Comparison(*stored.values())], Rules(), commands)
        for epipolar in (False, True) if with_keypoints else ():
            pair = Comparison(*stored.values(), Guide.of(epipolar, np.eye(3), 4))
            lists = matcher.record_matching(
                commands, self, [pair], Rules(local_affine=True), commands
            )
            arrays = lists.spans, record_upload(commands, self, lists.spans, lists.correspondences)
            record_search(commands, self, *arrays, list(SAMPLE_SIZES), Criteria())
            screening.record_screening(commands, self, [pair], Rules(), commands)
        return self

    def registration(self, size=(640, 480), matches=500):
        """Record the views of an image, the search for rivals, and the support of matches."""
        grey = np.zeros((8, 8), np.float32)
        SheetBatch(self, grey, *lay_out(all_round(size))).record(self.recorded, self)
        sets = allocate_sets(self, {0: DescriptorSet(np.empty((matches, 128), np.uint8))})
        positions = self.array("", (matches, 2), np.float32)
        record_neighbours(self.recorded, self, sets[0], sets[0], positions)
        ones = np.ones(matches)
        features = Features(np.ones((matches, 4)), None, response=ones, sign=ones)
        pairing = Pairing(features, features, Matches(np.zeros((matches, 2))))
        SupportBatch(self, pairing).record(self.recorded, self)
        return self

    def retrieval(self):
        """Record its largest work."""
        rows = self.array("", (signatures.BATCH_ROWS, 128), np.uint8)
        signatures.record_codes(self.recorded, {"descriptors": rows, "labels": rows})
        entries = np.empty((index.SHARD * signatures.MOST_FEATURES, 4), np.uint32)
        members = np.empty(index.SHARD, index.MEMBER)
        shard = index.Shard(members, entries, entries[:, 0], entries[:8193, 0])
        arrays = search.shard_arrays(self, "", shard, index.MOST_WANTED)
        search.record_pass(self.recorded, [arrays], dict(arrays))
        return self
