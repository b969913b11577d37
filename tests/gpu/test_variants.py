"""What llvmpipe would not show by itself: races, and the programs that only a GPU is given."""

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.config import PRESETS, make_config
from siftgpu.extraction.stages import pyramid, recording
from tests.support import barriers
from tests.support.compare import assert_same, levels_of
from tests.support.recording import Recorder
from tests.support.scenes import clouds, photo

WORK = {
    "extract": lambda: Sift("best", max_features=20).extract(photo(48, 40)),
    "describe": lambda: Sift("classic").describe(photo(48, 40), [(20, 20, 2)]),
}


@pytest.fixture
def as_device(device, monkeypatch):
    """Has extraction choose its programs as for a software renderer, or as for a GPU."""

    def pretend(*, software):
        siftgpu.release_memory()  # and with it the recorded commands
        monkeypatch.setattr(device, "software", software)

    yield pretend
    siftgpu.release_memory()


@pytest.mark.parametrize("work", WORK)
@pytest.mark.opengl
def test_taking_out_any_one_barrier_is_noticed(work, device, as_device, monkeypatch):
    as_device(software=False)
    total, unnoticed = barriers.unnoticed(WORK[work], monkeypatch)
    assert total > 10 and unnoticed == []


@pytest.mark.parametrize(
    "options",
    [{"preset": preset} for preset in PRESETS]
    + [{"preset": "classic", "first_octave": -2, "levels": 1, "octaves": 2, "upright": True}],
    ids=str,
)
def test_a_gpus_programs_give_the_same_bytes(options, as_device):
    image, results = photo(75, 70), []
    for software in (True, False):
        as_device(software=software)
        sift = Sift(max_features=60, **options)
        features = sift.extract(image)
        results.append((levels_of(image, **options)[0], features, sift.describe(image, features)))
    (levels, *features), (gpu_levels, *gpu_features) = results
    for found, expected in zip(gpu_levels, levels, strict=True):
        np.testing.assert_array_equal(found, expected)
    for found, expected in zip(gpu_features, features, strict=True):
        assert len(found) > 5
        assert_same(found, expected)


def test_a_gpus_programs_for_tiles_and_colour_give_the_same_bytes(as_device):
    image = np.dstack([clouds(600, 40, seed) for seed in range(3)]).astype(np.uint16)
    expected = Sift("classic").extract(image)
    as_device(software=False)
    found = Sift("classic", max_memory=2_000_000).extract(image)
    assert found.tiles > 1 and len(found) > 30
    assert_same(found, expected)


def test_each_shape_of_blur_tile_gives_the_same_bytes(device, monkeypatch):
    image, shapes, tile = clouds(75, 70), set(), pyramid._tile
    options = {"first_octave": 0, "octaves": 2, "levels": 1}
    expected = levels_of(image, **options)[0]
    monkeypatch.setattr(
        pyramid, "_tile", lambda *a: shapes.add(tile(*a)["TILE_HEIGHT"]) or tile(*a)
    )
    for shared_bytes in (5000, 1):
        siftgpu.release_memory()
        monkeypatch.setattr(pyramid, "_SHARED_BYTES", shared_bytes)
        for found, wanted in zip(levels_of(image, **options)[0], expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    siftgpu.release_memory()
    assert shapes == {16, 32}  # besides the usual 64


def test_work_in_narrow_bands_gives_the_same_bytes(as_device, monkeypatch):
    image, sift = photo(90, 70), Sift("best", max_features=70)
    expected = sift.extract(image)
    described, levels = sift.describe(image, expected), levels_of(image, "best")[0]
    as_device(software=True)
    monkeypatch.setattr(recording, "SOFTWARE_WORK", 60)
    assert_same(sift.extract(image), expected)
    assert_same(sift.describe(image, expected), described)
    np.testing.assert_array_equal(levels_of(image, "best")[0][0], levels[0])


def sent(size, **details):
    """The features that are described between one flush and the next."""
    return (
        Recorder()
        .extraction(make_config("best", max_features=None), size, **details)
        .between_flushes(
            lambda step: (
                step.kernel.name == "describe_histograms" and np.ptp(step.arguments["band"])
            )
        )
    )


def test_a_slow_gpu_is_never_sent_two_seconds_of_work():
    seconds_each = 100 * 0.23e-3 / 8192  # 100 times what a pooled descriptor takes on an H100
    parts = sent((640, 480), given=5_000_000, has_angles=True)
    assert sum(parts) == 5_000_000
    assert max(parts) * seconds_each < 1.5
    assert len(sent((12_000, 9000))) > 10 > len(sent((1920, 1080)))
