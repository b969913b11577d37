"""With `same_sign`, matching is brute force among the features whose signs are not opposite."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import siftgpu
from siftgpu import Geometry
from siftgpu.matching import distances
from siftgpu.twoview import stream
from tests.matching.test_matching import assert_equal, features, related
from tests.reference import matching as reference
from tests.support.scenes import photo, rotation, warped


def signed(sizes, signs=((-1, 1), (-1, 1))):
    random = np.random.default_rng(0)
    return [
        replace(
            features(random.uniform(0, 100, (len(each), 2)), each),
            sign=random.choice(own, len(each)).astype(np.int8),
        )
        for each, own in zip(related(*sizes), signs, strict=True)
    ]


def expected(a, b, allowed=True, **rules):
    allowed = allowed & (np.outer(a.sign, b.sign) >= 0)
    return reference.match(a.descriptors, b.descriptors, allowed=allowed, **rules)


@pytest.mark.parametrize("cross_check", [True, False])
@pytest.mark.parametrize(
    "signs",
    [((-1, 1), (-1, 1)), ((-1, 0, 1), (-1, 0, 1)), ((0,), (-1, 1)), ((-1, 1), (1,))],
    ids=str,
)
def test_matches_equal_brute_force(signs, cross_check):
    a, b = signed((700, 390), signs)
    matches = siftgpu.match(a, b, cross_check=cross_check, same_sign=True)
    assert_equal(matches, expected(a, b, cross_check=cross_check))
    assert len(matches) > 30


def test_a_run_may_span_several_dispatches(monkeypatch):
    monkeypatch.setattr(distances, "band", lambda commands: 2)
    a, b = signed((1001, 903), ((-1, -1, 0, 1), (-1, 0, 1, 1)))
    assert_equal(siftgpu.match(a, b, same_sign=True), expected(a, b))


def test_opposite_signs_alone_and_empty_sides_give_no_matches():
    a, b = signed((200, 200), ((1,), (-1,)))
    assert len(siftgpu.match(a, b)) > 30
    for pair in (a, b), (a, b[:0]), (a[:0], b):
        assert not len(siftgpu.match(*pair, same_sign=True))
        assert not len(next(siftgpu.match_many(pair, [(0, 1)], same_sign=True)))


def test_a_guide_and_the_signs_both_hold():
    a, b = signed((300, 420))
    guide = Geometry("homography", np.eye(3), None, 40.0)
    near = reference.transfer_distances(np.eye(3), a.xy, b.xy) <= 40
    matches = siftgpu.match(a, b, guide=guide, max_distance=np.inf, same_sign=True)
    assert_equal(matches, expected(a, b, near))
    assert len(matches) > 10


def test_many_pairs_of_all_sizes_share_their_dispatches(monkeypatch):
    for name in "SOFTWARE_PACE", "GPU_PACE":
        monkeypatch.setattr(stream, name, stream.Pace(128, 2**19, 2**40, ahead=1))
    a, b = signed((400, 400), ((-1, 1), (-1, 0, 1)))
    sets = [each[:count] for each in (a, b) for count in (400, 9, 130, 40, 257)]
    pairs = list(product(range(len(sets)), repeat=2))
    for (i, j), found in zip(pairs, siftgpu.match_many(sets, pairs, same_sign=True), strict=True):
        assert_equal(found, expected(sets[i], sets[j]))


def test_a_photo_keeps_its_matches_through_the_filter_and_the_model():
    image = photo(200, 150)
    views = [siftgpu.extract(each) for each in (image, warped(image, rotation(0.2))[0])]
    exact, by_sign = (
        next(siftgpu.match_many(views, [(0, 1)], "homography", local_affine=True, same_sign=on))
        for on in (False, True)
    )
    before, after = ({*map(tuple, each.inliers.pairs.tolist())} for each in (exact, by_sign))
    assert len(before & after) > 0.97 * len(before) > 150
    rows, columns = by_sign.inliers.pairs.T
    np.testing.assert_array_equal(views[0].sign[rows], views[1].sign[columns])


def test_arrays_have_no_signs():
    a, b = related(5, 5)
    with pytest.raises(siftgpu.SiftError, match="same_sign needs"):
        siftgpu.match(a, b, same_sign=True)
    with pytest.raises(siftgpu.SiftError, match="same_sign needs"):
        list(siftgpu.match_many([a, b], [(0, 1)], same_sign=True))
