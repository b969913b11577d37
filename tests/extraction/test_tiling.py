"""Images that do not fit: tiled, they give the bytes of a single pass."""

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift
from siftgpu.config import make_config
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction import tiling
from siftgpu.extraction.atlas import Region, lay_out, octave_range
from siftgpu.extraction.plan import Density, PassPlan
from tests.support.compare import assert_same
from tests.support.scenes import clouds, lattice, photo


def strip(preset="classic", height=40, margins=8, **options):
    """An image that is some margins long, so that it is cheap and can be cut."""
    config = make_config(preset, **options)
    length = margins * tiling.tile_margin(config) * 2.0 ** min(config.first_octave, 0)
    return clouds(int(length) | 1, height, finest=3)


@pytest.fixture
def compared(device):
    """Does some work at once, then within a share of the memory that this took."""

    def measured(work, preset, **options):
        with Sift(preset, **options) as sift:
            device.memory.peak = before = device.memory.bytes_held
            return work(sift), device.memory.peak - before

    def compare(work, share, preset="classic", **options):
        whole, needed = measured(work, preset, **options)
        limit = int(share * needed)
        tiled, used = measured(work, preset, max_memory=limit, **options)
        assert whole.tiles == 1 < tiled.tiles
        assert len(whole) > 30
        assert_same(tiled, whole)
        assert tiled.count_before_cap == whole.count_before_cap
        assert 0 < used <= limit
        return tiled

    return compare


def test_tiles_in_rows_and_columns_with_coarse_octaves(compared, submissions):
    found = compared(lambda sift: sift.extract(photo(291, 263)), 0.7)
    regions = [task.region for task in submissions if task.ranked]
    assert any(min(region.origin) > 0 for region in regions)
    assert found.scale.max() > 8 * 2.0 ** regions[0].searched.stop


def test_all_tiles_and_rounds_share_one_texture(device, monkeypatch):
    shapes, make = [], device.texture
    monkeypatch.setattr(device, "texture", lambda *a: shapes.append(a) or make(*a))
    with Sift("classic", max_memory=6_000_000) as sift:
        assert sift.extract(photo(291, 263)).tiles > 4
    assert len(shapes) == 1


def test_one_cap_and_one_mask_apply_to_a_shrunk_image(compared):
    image = strip(margins=11).T
    mask = np.random.default_rng(0).integers(0, 2, image.shape).astype(bool)
    options = {"max_features": 50, "max_size": len(image) * 3 // 4}
    found = compared(lambda sift: sift.extract(image, mask), 0.7, **options)
    assert len(found) == 50 < found.count_before_cap


def test_the_cap_cuts_through_ties_across_tiles(compared):
    image = np.tile(clouds(16, 16), (3, 36))
    found = compared(lambda sift: sift.extract(image), 0.7, max_features=45)
    assert len(np.unique(found.response)) < 20


@pytest.mark.parametrize("preset", ["balanced", "fast", "best"])
def test_presets(compared, preset):
    image = strip(preset, margins=6)
    compared(lambda sift: sift.extract(image), 0.85, preset, max_features=40)


def test_a_first_octave_below_those_that_tiles_reach(compared):
    image = np.kron(strip(margins=6, height=36), np.ones((2, 5), np.uint8))
    compared(lambda sift: sift.extract(image), 0.6, first_octave=1, peak_threshold=0.001)


@pytest.mark.parametrize("columns", [3, 4])
def test_describing_keeps_the_callers_order(compared, columns):
    image, random = strip(), np.random.default_rng(0)
    high = image.shape[1] + 3, image.shape[0] + 3, 3, 6
    rows = random.uniform((-3, -3, -1, 0), high, (150, 4))
    rows[:, 2] = 2 ** rows[:, 2]
    compared(lambda sift: sift.describe(image, rows[:, :columns]), 0.7)


def test_lists_that_outgrow_a_tile_make_the_tiles_smaller(device):
    image = lattice(240, 18, 4)
    options = {"octaves": 1, "upright": True, "descriptors": False, "peak_threshold": 0.03}
    config = make_config("classic", **options)
    halves = tiling.cut_into_tiles(
        image.shape[::-1], None, range(-1, 0), image.shape[1] - 1, config
    )
    limit = max(
        PassPlan(config, half, 1, 1, Density(), 2, ranked=True).total_bytes for half in halves
    )
    device.memory.peak = before = device.memory.bytes_held
    found = Sift("classic", max_memory=limit, **options).extract(image)
    assert device.memory.peak - before <= limit
    assert found.tiles > 2
    assert_same(found, Sift("classic", **options).extract(image))


def test_each_octave_beyond_the_largest_texture_is_tiled(device, monkeypatch, submissions):
    image, sift = strip(height=64, margins=10, first_octave=0), Sift("classic", first_octave=0)
    with sift:
        expected = sift.extract(image)
    side = image.shape[1] * 9 // 20
    monkeypatch.setattr(device, "limits", device.limits._replace(max_texture_side=side))
    found = sift.extract(image)
    assert found.processed_size == image.shape[::-1]
    assert_same(found, expected)
    assert {t.region.source_octave for t in submissions if any(t.region.origin)} == {None, 1}
    assert {t.region.source_octave for t in submissions} == {None, 1, 2}


def test_too_little_memory_is_an_error_with_the_numbers():
    with pytest.raises(OutOfMemoryError, match=r"200x150.*max_memory=100,000"):
        siftgpu.extract(photo(), max_memory=100_000)


@pytest.mark.parametrize("first_octave", [-2, -1, 0, 1, 4])
@pytest.mark.parametrize("size", [(17_321, 11_547), (100_003, 700), (4097, 4099)], ids=str)
def test_tiles_own_each_pixel_of_each_octave_once(size, first_octave):
    config = make_config("classic", first_octave=first_octave)
    octaves = octave_range(size, config)
    regions = tiling.cut_into_tiles(size, None, octaves, 3000, config)
    whole = lay_out(Region.whole(size, octaves)).octaves
    assert len(regions) > 1
    assert max(max(region.size) for region in regions) <= 3000
    for expected, *parts in zip(whole, *(lay_out(p).octaves for p in regions), strict=False):
        for axis in (0, 1):
            firsts, ends = zip(
                *sorted({(part.own_first[axis], part.own_end[axis]) for part in parts}), strict=True
            )
            assert (*firsts, expected.size[axis]) == (0, *ends)
