"""Stored options give the stored features again, and descriptors of two kinds are noticed.

In features-by-release.zip, first/ was made by commit fc53f7e and second/ by 5070ad4, with a cap of
24. The files named stamped.npz come from `siftgpu extract`, and so does resumed.npz, which the
second release added to a folder that the first had begun.
"""

import json
import pickle
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest

import siftgpu
from siftgpu import Sift, config
from tests.support import DATA
from tests.support.commands import run
from tests.support.compare import cosines, nearest
from tests.support.photosets import strip

INPUTS = {"deep": ("deep.png", "mask.png"), "upright": ("turned.jpg",)}
NAMES = "classic", "balanced", "fast", "best", "deep", "upright", "stamped"
FILES = [f"{release}/{name}" for release in ("first", "second") for name in NAMES]


@pytest.fixture(autouse=True)
def among_the_files(tmp_path, monkeypatch):
    shutil.unpack_archive(DATA / "features-by-release.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def stored(name):
    return siftgpu.load(f"{name}.npz")


def is_like(found, expected):
    """Rounding moves faint features a little, and may rank two at the cap differently."""
    rows, distances = nearest(expected.keypoints, found.keypoints)
    same = (distances < 0.05) & (cosines(found.descriptors[rows], expected.descriptors) > 0.999)
    return same.mean() > 0.9 and found.intensity_range == expected.intensity_range


@pytest.mark.parametrize("name", [*FILES, "second/resumed"])
def test_stored_options_give_the_stored_features_also_after_retuning(name, monkeypatch):
    expected, images = stored(name), INPUTS.get(name.split("/")[1], ["photo.png"])
    for preset, values in config.PRESETS.items():
        monkeypatch.setitem(config.PRESETS, preset, values | {"tuning": config.Tuning(2.0)})
    found = siftgpu.extract(*images, **json.loads(json.dumps(expected.options)))
    assert is_like(found, expected)
    found.save("again.npz")
    assert Sift(**stored("again").options)._config == Sift(**expected.options)._config


def test_a_revision_is_had_only_by_name_or_by_a_whole_record():
    first, second = stored("first/balanced"), stored("second/balanced")
    assert not is_like(first, second)
    assert is_like(siftgpu.extract("photo.png", max_features=24, revision=1), first)
    assert is_like(siftgpu.extract("photo.png", **first.options, revision=2), second)
    assert Sift(max_features=24).options == second.options
    for wrong in (0, 3, "1", None, True):
        with pytest.raises(siftgpu.SiftError, match="revision must be a whole number from 1 to 2"):
            Sift(revision=wrong)


def test_the_second_releases_pickle_of_the_first_ones_sift_knows_its_revision():
    first = Sift(revision=1)._config
    state = {name: value for name, value in vars(first).items() if name != "revision"}
    unpickled = object.__new__(config.Config)
    unpickled.__setstate__(state)
    assert unpickled == first == pickle.loads(pickle.dumps(first))


def test_a_collection_keeps_its_revision(tmp_path):
    images, options = strip(tmp_path / "images", 2), stored("first/fast").options
    assert siftgpu.to_hloc(images, "out", **options).extracted == 2
    assert siftgpu.to_hloc(images, "out", revision=1).extracted == 0
    assert siftgpu.to_hloc(images, "out").extracted == 0
    with pytest.raises(siftgpu.SiftError, match="made with revision=1, not revision=2"):
        siftgpu.to_hloc(images, "out", revision=2)


def remarks(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    return [str(each.message) for each in caught if each.category is siftgpu.SiftWarning]


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ("first/balanced", "second/balanced", "revision=1 and with revision=2"),
        ("second/resumed", "second/stamped", "revision=1 and with revision=2"),
        ("second/classic", "second/fast", "preset=classic and with preset=fast"),
        ("second/best", "second/balanced", "affine_shape=True and with preset=balanced"),
        ("first/upright", "first/balanced", "upright=True and with upright=False"),
        ("first/classic", "second/classic", None),
        ("first/stamped", "second/resumed", None),
        ("second/fast", "second/deep", None),
    ],
)
def test_descriptors_of_two_kinds_warn_once(a, b, words):
    pair = stored(a), stored(b)
    for work in (
        lambda: siftgpu.match(*pair),
        lambda: list(siftgpu.match_many(pair, [(0, 1)] * 3)),
    ):
        assert [words in each for each in remarks(work)] == ([True] if words else [])


@pytest.mark.parametrize("options", [{}, {"preset": "mine"}, {"preset": [], "x": np.ones(2)}])
def test_descriptors_of_an_unknown_kind_are_matched_in_silence(options):
    known = stored("second/best")
    for unknown in (options, known.options | options):
        assert not remarks(lambda o=unknown: siftgpu.match(known, replace(known, options=o)))


def test_the_command_warns_of_two_kinds_and_has_the_remedy(capsys):
    command = "match", "first/balanced.npz", "photo.png"
    assert any("two kinds" in line for line in run(capsys, *command).errors)
    assert not any("two kinds" in line for line in run(capsys, *command, "--revision", 1).errors)
