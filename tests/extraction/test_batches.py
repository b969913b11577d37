"""Like images that share a pass."""

from itertools import count

import numpy as np
import pytest

import siftgpu
from siftgpu.errors import OutOfMemoryError, ShaderError
from siftgpu.extraction import streaming
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.plan import Density
from tests.images.test_tensors import FRAMES, SIFT, assert_same
from tests.support import faults
from tests.support.commands import save
from tests.support.tensors import Tensor


@pytest.fixture(autouse=True)
def batches_of_three(monkeypatch):
    monkeypatch.setattr(streaming, "BATCH_IMAGES", 3)
    monkeypatch.setattr(streaming, "SOFTWARE_BATCH_IMAGES", 3)


def sizes(submissions):
    return [len(each.images) for each in submissions]


def assert_as_alone(sift, frames):
    found = list(sift.extract_many(frames))
    for features, frame in zip(found, frames, strict=True):
        assert_same(features, sift.extract(frame))
    return found


@pytest.mark.parametrize(
    "options", [{}, {"max_features": 9, "affine_shape": True}, {"max_size": 60}], ids=str
)
def test_batches_give_what_single_frames_do(options, submissions):
    found = assert_as_alone(siftgpu.Sift("classic", **options), FRAMES)
    assert sizes(submissions) == [3, 3, 2] + [1] * 8
    assert len(found[0]) > 8


def test_only_frames_with_the_same_tones_share_a_pass(submissions):
    frames = list(FRAMES)
    frames[4:6] = [
        frame.astype(np.uint16) * gain for frame, gain in zip(frames[4:6], (3, 40), strict=True)
    ]
    assert_as_alone(SIFT, frames)
    assert sizes(submissions)[:5] == [3, 1, 1, 1, 2]


def test_frames_that_a_producer_may_reuse_go_one_by_one(submissions):
    list(SIFT.extract_many(iter(FRAMES)))
    assert sizes(submissions) == [1] * 8


def test_a_frame_that_overflows_its_lists_goes_again_alone(device, monkeypatch, submissions):
    frames = list(0 * FRAMES)
    frames[4] = FRAMES[4]
    expected = SIFT.extract(frames[4])
    pipeline = device.resident(Pipeline)
    plan = pipeline.plan(submissions.pop())
    cramped = Density(features=-1020 / plan.searched_pixels)  # each list has 1024 places more
    monkeypatch.setattr(pipeline, "densities", {plan.config: cramped})
    found = list(SIFT.extract_many(frames))
    assert sizes(submissions) == [3, 3, 2, 1]
    assert_same(found.pop(4), expected)
    assert not any(map(len, found))


def test_a_batch_that_the_driver_refuses_goes_one_by_one(device, monkeypatch):
    make = device.texture

    def texture(width, height, layers, sample_bytes):
        if layers > 6:
            raise OutOfMemoryError("refused")
        return make(width, height, layers, sample_bytes)

    monkeypatch.setattr(device, "texture", texture)
    assert {each.tiles for each in assert_as_alone(SIFT, FRAMES)} == {1}


def test_a_batch_that_fails_midway_goes_one_by_one(device, monkeypatch, submissions):
    runs, errors = count(), []
    faults.drop_work(monkeypatch, device, lambda: next(runs) != 2 or errors.append(True) or 0.7)
    faults.run_out_of_memory(monkeypatch, device, lambda: errors and errors.pop())
    assert_as_alone(SIFT, FRAMES)
    assert sizes(submissions).count(1) > len(FRAMES)


def test_batches_leave_nothing_behind(device):
    before = device.memory.bytes_held
    results = SIFT.extract_many(FRAMES)
    next(results)
    siftgpu.release_memory()
    assert_same(list(results)[-1], SIFT.extract(FRAMES[-1]))
    next(SIFT.extract_many(FRAMES))
    siftgpu.release_memory()
    assert device.memory.bytes_held == before


def test_a_batch_whose_programs_cannot_be_built_goes_one_by_one(own_device, monkeypatch):
    make = own_device.program

    def program(source):
        if "#define IMAGE_LAYERS 6" in source:
            raise ShaderError("it does not compile")
        return make(source)

    monkeypatch.setattr(own_device, "program", program)
    assert len(assert_as_alone(SIFT, FRAMES)[0]) > 8


def test_a_larger_image_does_not_keep_the_layers_of_a_batch(device):
    larger = np.pad(FRAMES[0], ((0, 9), (0, 9), (0, 0)))
    with SIFT:
        SIFT.extract(larger)
        needed = device.memory.bytes_held
    list(SIFT.extract_many(FRAMES))
    SIFT.extract(larger)
    assert device.memory.bytes_held == needed


def test_paths_in_an_array_are_no_batch_and_shapes_may_be_lists(tmp_path, submissions):
    list(SIFT.extract_many(np.array([str(save(tmp_path / "a.png", FRAMES[0]))] * 8)))
    tensors = [Tensor(frame) for frame in FRAMES]
    for tensor in tensors:
        tensor.shape = list(FRAMES[0].shape)
    list(SIFT.extract_many(tensors))
    assert sizes(submissions) == [1] * 8 + [3, 3, 2]
