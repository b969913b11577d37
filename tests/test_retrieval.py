"""Choosing each image's neighbours."""

from itertools import combinations

import numpy as np
import pytest

import siftgpu
from siftgpu.retrieval import vlad as retrieval
from tests.commands import save, texture
from tests.photosets import OPTIONS


@pytest.mark.parametrize("block_bytes", [1, 7 * 64, 2**24])
def test_the_search_is_exact_whatever_the_blocks(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(retrieval, "_BLOCK_BYTES", block_bytes)
    vectors = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -np.inf)
    expected = np.argsort(-similarity, axis=1)[:, :25]
    np.testing.assert_array_equal(retrieval.neighbours(iter(vectors), 25, 40, tmp_path), expected)
    expected = np.argsort(-similarity[:, :9], axis=1)[:, :5]
    np.testing.assert_array_equal(retrieval.neighbours(iter(vectors), 5, 9, tmp_path), expected)
    assert not list(tmp_path.iterdir())


def test_images_without_features_get_other_images_as_neighbours(tmp_path):
    nothing = np.zeros((0, 128), np.uint8)
    words = retrieval.learn(range(30), lambda image: nothing)
    found = retrieval.neighbours([retrieval.aggregate(nothing, words)] * 30, 25, 30, tmp_path)
    for image, others in enumerate(found):
        assert len(set(others) - {image}) == 25


def test_the_vocabulary_is_the_same_each_time():
    descriptors = np.random.default_rng(0).integers(0, 128, (4, 300, 128), np.uint8)
    first, second = (retrieval.learn(range(4), descriptors.__getitem__) for _ in range(2))
    assert len(first) > 1
    np.testing.assert_array_equal(first, second)


def test_views_of_one_scene_find_each_other(tmp_path):
    images, out = tmp_path / "images", tmp_path / "out"

    def add(view, scene):
        window = texture(scene, (96, 96))[6 * view : 6 * view + 72]
        save(images / f"{view}-{scene}.png", np.rot90(window, 2 * view))

    for view, scene in np.ndindex(3, 8):
        add(view, scene)
    report = siftgpu.to_hloc(images, out, pairs="retrieval", neighbours=3, **OPTIONS)
    lines = set((out / "pairs.txt").read_text().splitlines())
    assert len(lines) == report.matched <= 24 * 3
    views = combinations(range(3), 2)
    assert lines >= {f"{a}-{s}.png {b}-{s}.png" for a, b in views for s in range(8)}

    add(3, 0)
    report = siftgpu.to_hloc(images, out, pairs="retrieval", neighbours=3, **OPTIONS)
    new = set((out / "pairs.txt").read_text().splitlines()) - lines
    assert len(new) == report.matched
    assert new >= {f"{view}-0.png 3-0.png" for view in range(3)}
    assert all("3-0.png" in line for line in new)
