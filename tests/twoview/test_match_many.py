"""The batched path gives what single calls give, whatever the batches and the cache."""

from collections import Counter
from contextlib import closing
from functools import cache
from itertools import combinations, count

import numpy as np
import pytest

import siftgpu
from siftgpu.errors import ContextLostError, OutOfMemoryError
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import DescriptorSet, Uploads
from siftgpu.twoview import stream
from siftgpu.twoview.batches import Request
from tests.reference import matching as reference
from tests.support import barriers, faults
from tests.support.views import K, photograph, scene


@cache
def collection():
    random = np.random.default_rng(0)
    whole = random.integers(0, 200, (300, 128))
    return [
        (whole[random.permutation(300)[:n]] + random.integers(0, 50, (n, 128))).astype(np.uint8)
        for n in (130, 0, 257, 1, 90, 128, 200, 64, 150)
    ]


@pytest.fixture(params=[1, 5, 128])
def batch(request, monkeypatch):
    """Pairs in a batch, with one batch in flight ahead as on a GPU."""
    pace = stream.Pace(request.param, 2**19, 2**40, ahead=1)
    monkeypatch.setattr(stream, "SOFTWARE_PACE", pace)
    monkeypatch.setattr(stream, "GPU_PACE", pace)
    return request.param


def assert_right(matches, a, b, **rules):
    pairs, distances = reference.match(a, b, **rules) if len(a) and len(b) else ([], [])
    assert matches.pairs.tolist() == np.reshape(pairs, (-1, 2)).tolist()
    np.testing.assert_allclose(matches.distance, distances, rtol=1e-6)


def test_many_pairs_equal_brute_force(batch):
    sets, pairs = collection(), [*combinations(range(9), 2), (8, 8), (4, 1), (1, 1), (8, 0)]
    for (i, j), matches in zip(pairs, siftgpu.match_many(sets, pairs, ratio=0.7), strict=True):
        assert_right(matches, sets[i], sets[j], ratio=0.7)


@pytest.mark.parametrize("batch", [2], indirect=True)
@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize(("cache_bytes", "loads_of_first"), [(1, 2), (2**20, 1)])
def test_the_cache_spares_uploads_and_stays_within_its_size(
    batch, cache_bytes, loads_of_first, detached
):
    sets, loads = collection(), Counter()
    pairs = [(0, 2), (0, 4), (5, 6), (5, 7), (6, 8), (7, 8), (8, 0)]
    matcher = stream.PairStream(
        lambda i: loads.update([i]) or DescriptorSet(sets[i]), None, cache_bytes, detached=detached
    )
    for (i, j), outcome in matcher.match(((p, Request(*p)) for p in pairs), Rules()):
        assert_right(outcome.matches, sets[i], sets[j])
    assert (loads[0], loads[5], loads[8]) == (loads_of_first, 1, 1)
    matcher.close()


@pytest.mark.parametrize("batch", [1], indirect=True)
def test_a_detached_batch_that_fails_raises_in_its_turn_and_spoils_no_other(batch, monkeypatch):
    sets, pairs, sent = collection(), [(0, 2), (2, 4), (4, 5), (5, 0), (0, 4)], count()
    send = Uploads.send

    def fail_the_second(uploads, new):
        if next(sent) == 1:
            raise OutOfMemoryError("made up")
        send(uploads, new)

    monkeypatch.setattr(Uploads, "send", fail_the_second)
    with closing(stream.PairStream(lambda i: DescriptorSet(sets[i]), detached=True)) as matcher:
        results = matcher.match(((p, Request(*p)) for p in pairs), Rules())
        assert_right(next(results)[1].matches, sets[0], sets[2])
        with pytest.raises(OutOfMemoryError, match="made up"):
            next(results)
        for (i, j), outcome in matcher.match(((p, Request(*p)) for p in pairs), Rules()):
            assert_right(outcome.matches, sets[i], sets[j])


@pytest.mark.parametrize("batch", [128], indirect=True)
def test_the_cache_stays_within_its_size_though_each_batch_uses_all_its_buffers(batch):
    small = collection()[4][:9]
    size = 64 * DescriptorSet(small).device_bytes  # so four images share a buffer
    with closing(stream.PairStream(lambda _: DescriptorSet(small), None, size)) as matcher:
        for last in range(0, 76, 4):
            pairs = [(last, last + 1), (last + 2, last + 3), *((i, i) for i in range(0, last, 4))]
            for _, outcome in matcher.match(((p, Request(*p)) for p in pairs), Rules()):
                assert_right(outcome.matches, small, small)
            assert matcher._cache.bytes_held <= size
        assert len(matcher._cache._bytes_of) < 76  # the dropped images are forgotten


@pytest.mark.parametrize("batch", [2], indirect=True)
def test_memory_is_freed_also_amid_a_stream(batch, device):
    sets, pairs = collection(), [(0, 2), (2, 4), (4, 0)] * 3
    siftgpu.release_memory()
    before = device.memory.bytes_held
    for (i, j), matches in zip(pairs, siftgpu.match_many(sets, pairs), strict=True):
        siftgpu.release_memory()
        assert_right(matches, sets[i], sets[j])
    left = siftgpu.match_many(sets, pairs)
    next(left)
    assert device.memory.bytes_held > before
    left.close()
    siftgpu.release_memory()
    assert device.memory.bytes_held == before


@pytest.mark.parametrize(
    ("pair", "message"),
    [((0, "missing"), "no image 'missing'"), ((0,), "two keys"), ((0, "text"), "not str")],
)
def test_a_bad_pair_raises_in_its_turn(batch, pair, message):
    sets = dict(enumerate(collection())) | {"text": "a.jpg"}
    results = siftgpu.match_many(sets, [*[(0, 2)] * 7, pair, (0, 2)])
    for _ in range(7):
        assert_right(next(results), sets[0], sets[2])
    with pytest.raises(siftgpu.SiftError, match=message):
        next(results)


def test_it_is_lazy():
    def endless():
        while True:
            yield 0, 2

    assert len(next(siftgpu.match_many(collection(), endless()))) > 50
    assert list(siftgpu.match_many([], [])) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ration": 0.7}, "no option 'ration'"),
        ({"max_error": 1}, "needs a model"),
        ({"model": "elastic"}, "model must be"),
        ({"model": "essential"}, "needs cameras"),
        ({"model": "homography"}, "needs positions"),
    ],
)
def test_nonsense_is_named(options, message):
    with pytest.raises(siftgpu.SiftError, match=message):
        list(siftgpu.match_many(collection(), [(0, 2)], **options))


@pytest.mark.parametrize("batch", [1, 128], indirect=True)
@pytest.mark.parametrize("model", ["fundamental", "essential", "homography", "similarity"])
@pytest.mark.parametrize("local_affine", [False, True])
def test_a_model_gives_the_bytes_of_verify(batch, model, local_affine):
    views = [photograph(scene(), step) for step in range(3)]
    views += [photograph(scene(seed=1), 0), views[0][:0]]
    pairs = [(0, 1), (0, 3), (2, 1), (4, 0), (0, 2)]
    options = {"max_error": 2, "seed": 3, "cameras": (K, K) if model == "essential" else None}
    results = list(siftgpu.match_many(views, pairs, model, local_affine=local_affine, **options))
    for (i, j), found in zip(pairs, results, strict=True):
        matches = siftgpu.match(views[i], views[j], local_affine=local_affine)
        alone = siftgpu.verify(views[i], views[j], matches, model, **options)
        np.testing.assert_equal(vars(found) | {"inliers": 0}, vars(alone) | {"inliers": 0})
        np.testing.assert_equal(vars(found.inliers), vars(alone.inliers))
    assert [found.matrix is not None for found in results] == [True, False, True, False, True]


def test_cameras_may_have_the_keys_of_the_images():
    lens = siftgpu.Camera("RADIAL", (400, 320, 240, -0.2, 0.05))
    views = {"plain": photograph(scene(), 0), "wide": photograph(scene(), 2, lens)}
    cameras = {"plain": K, "wide": lens}
    pairs = [("plain", "wide"), ("wide", "plain")]
    there, back = siftgpu.match_many(views, pairs, "essential", cameras=cameras, max_error=1)
    assert len(there.inliers) > 0.9 * len(siftgpu.match(*views.values()))
    np.testing.assert_allclose(there.rotation, back.rotation.T, atol=2e-3)
    (listed,) = siftgpu.match_many(
        list(views.values()), [(1, 0)], "essential", cameras=[K, lens], max_error=1
    )
    np.testing.assert_array_equal(listed.rotation, back.rotation)


@pytest.mark.parametrize("call", ["match", "verify", "nearest"])
def test_a_run_that_did_nothing_does_not_give_the_result_before(own_device, monkeypatch, call):
    a, b = (photograph(scene(), step) for step in range(2))
    matches = siftgpu.match(a, b)
    work = {
        "match": lambda: siftgpu.match(a, b),
        "verify": lambda: siftgpu.verify(a, b, matches),
        "nearest": lambda: siftgpu.twoview.nearest(a, b, 2),
    }[call]
    work()
    with monkeypatch.context() as patch:
        faults.drop_work(patch, own_device, lambda: 0)
        with pytest.raises(ContextLostError, match="no result"):
            work()
    work()


@pytest.mark.parametrize("model", [None, "essential"])
@pytest.mark.opengl
def test_taking_out_any_one_barrier_is_noticed(device, monkeypatch, model):
    views = [photograph(scene(150), step) for step in range(2)]
    options = {"cameras": (K, K), "local_affine": True} if model else {}
    total, unnoticed = barriers.unnoticed(
        lambda: list(siftgpu.match_many(views, [(0, 1)], model, **options)), monkeypatch
    )
    assert total >= (12 if model else 4) and unnoticed == []
    siftgpu.release_memory()  # the last run left its writes without a barrier
