"""Feature lists: their order, their length, and their overflow."""

from dataclasses import replace

import numpy as np
import pytest

from siftgpu import Sift
from siftgpu.extraction.plan import Capacity, Density, PassPlan
from tests.support.compare import assert_same
from tests.support.scenes import clouds, lattice, photo

BLOBS_ONLY = {
    "first_octave": 0,
    "octaves": 1,
    "upright": True,
    "descriptors": False,
    "peak_threshold": 0.03,
}


@pytest.mark.parametrize("preset", ["classic", "balanced", "fast", "best"])
def test_the_same_input_gives_the_same_bytes(preset):
    first = Sift(preset).extract(photo(120, 90))
    with Sift(preset) as sift:
        sift.extract(clouds(130, 50))
        second = sift.extract(photo(120, 90))
    assert len(first) > 30
    assert_same(second, first)
    assert_same(Sift(preset).extract(photo(120, 90)), first)


def test_every_blob_of_a_vast_lattice_is_listed_once():
    """More than 65,535, which bounds both a side of a grid and llvmpipe's loops."""
    across, down, period = 272, 250, 7
    found = Sift("classic", **BLOBS_ONLY).extract(lattice(across, down, period))
    cells = np.floor(found.xy / period).astype(int)
    counts = np.zeros((across, down), int)
    np.add.at(counts, tuple(cells.T), 1)
    inner = ((cells > 1) & (cells < (across - 2, down - 2))).all(axis=1)
    assert inner.sum() > 65_535
    np.testing.assert_array_equal(counts[2:-2, 2:-2], 1)
    np.testing.assert_allclose(found.xy[inner], cells[inner] * period + period // 2, atol=0.01)
    np.testing.assert_array_equal(found.sign[inner], cells[inner].sum(axis=1) % 2 * 2 - 1)


@pytest.mark.parametrize("short", Capacity._fields)
@pytest.mark.parametrize("max_features", [None, 1100])
def test_a_list_that_overflows_is_redone_with_room(short, max_features, submissions, monkeypatch):
    image = lattice(40, 32, 7)
    image += clouds(*image.shape[::-1]) // 16
    sift = Sift("classic", max_features=max_features, **BLOBS_ONLY)
    expected = sift.extract(image)
    assert expected.count_before_cap > 1100

    # Options that no other test has used, since lists keep the room that they once needed.
    unused = 1000 + 2 * Density._fields.index(short) + bool(max_features)
    sift = Sift._with_config(replace(sift._config, max_size=unused))
    cramped, plan_of = Density(1, 0.1, 0.1)._replace(**{short: 0.0}), PassPlan.of
    monkeypatch.setattr(
        PassPlan, "of", lambda task, room: plan_of(task, cramped if room == Density() else room)
    )
    submissions.clear()
    found = sift.extract(image)
    assert len(submissions) > 1
    assert_same(found, expected)
    assert found.count_before_cap == expected.count_before_cap

    submissions.clear()
    assert_same(sift.extract(image), expected)
    assert len(submissions) == 1


def test_nothing_is_left_over_from_the_image_before():
    sift = Sift()
    assert len(sift.extract(photo(120, 90))) > 100
    empty = sift.extract(np.full_like(photo(120, 90), 77))
    assert (len(empty), empty.count_before_cap, empty.descriptors.shape) == (0, 0, (0, 128))
