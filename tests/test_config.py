"""Options: their one declaration, their fingerprint, and what version 0.1.0 stored."""

import pickle
from dataclasses import fields, replace

import cv2
import numpy as np
import pytest

from siftgpu import Sift
from siftgpu.config import PRESETS, Config, Options, Tuning, as_released, make_config
from siftgpu.host.options import declared
from tests.support import DATA, SAMPLES
from tests.support.compare import ARRAYS, assert_as_released, assert_same
from tests.support.scenes import photo


@pytest.fixture(scope="module")
def pickled():
    """Made by version 0.1.0: a `Sift` of each preset, and 24 features matched with themselves."""
    return pickle.loads((DATA / "values-v1.pickle").read_bytes())


def test_type_checkers_know_the_declared_options():
    known = {name: str(kind.__forward_arg__) for name, kind in Options.__annotations__.items()}
    assert known == {f.name: f.type for f in fields(Config) if f.name in declared(Config)}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_pickled_sift_and_recorded_options_give_the_released_settings(pickled, preset):
    sift = pickled[preset]
    recorded = {name: value for name, value in sift.options.items() if name != "rank"}
    assert as_released(recorded | {"single_camera": True}).recorded() == sift.options
    assert sift.options["rank"] == ("response" if preset == "classic" else "score")
    found = sift.extract(photo(60, 50))
    assert len(found) > 5
    for same in (pickle.loads(pickle.dumps(sift)), Sift(**sift.options)):
        assert_same(same.extract(photo(60, 50)), found)


def test_the_released_settings_still_give_the_released_features(pickled):
    sample = cv2.imread(str(SAMPLES / "caliterra_a.jpg"), 0)
    image, expected = (
        cv2.resize(sample, (160, 120), interpolation=cv2.INTER_AREA),
        pickled["features"],
    )
    found = pickled["best"].extract(image)
    assert_as_released(lambda: pickled["best"].extract(image), expected)
    assert_same(Sift(**expected.options).extract(image), found)


def test_fingerprints_stay_as_they_were_stored(pickled):
    assert Config().fingerprint() == '{"algorithm": 1}'
    assert as_released(pickled["features"].options).fingerprint() == (
        '{"affine_shape": true, "algorithm": 1, "blur_extent": 3.0, "cell_width": 3.5, '
        '"domain_size_pooling": true, "early_score": true, "edge_threshold": 20.0, "levels": 4, '
        '"max_features": 24, "peak_threshold": 0.001, "rank": "score", "shape_share": 0.85}'
    )


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({}, {"preset": "other", "max_memory": 10**9, "max_pixels": None, "device": 0}),
        ({}, {"rank": "scale"}),
        ({"max_features": 9}, {"rank": "scale"}),
        ({}, {"max_orientations": 1}),
        ({"upright": True}, {"max_orientations": 1}),
        ({}, {"peak_threshold": 0.03}),
        ({}, {"tuning": Tuning(cell_width=3.5)}),
        ({}, {"tuning": Tuning(pooling_range=1.5, shape_noise=1, score_margin=7, further_score=1)}),
        ({"domain_size_pooling": True}, {"tuning": Tuning(pooling_range=1.5)}),
        ({"affine_shape": True}, {"tuning": Tuning(shape_noise=0.5)}),
        ({"max_features": 9, "rank": "score"}, {"tuning": Tuning(score_margin=7)}),
        ({"upright": True}, {"tuning": Tuning(orientation_window=2, orientation_stride=3)}),
        ({"descriptors": False}, {"tuning": Tuning(cell_width=3.5, shape_share=0.5)}),
    ],
)
def test_the_fingerprint_changes_exactly_when_the_features_do(options, change):
    configs = make_config("classic", **options), replace(Config(**options), **change)
    a, b = (Sift._with_config(config).extract(photo(80, 60)) for config in configs)
    same = all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ARRAYS)
    assert (configs[0].fingerprint() == configs[1].fingerprint()) == same
