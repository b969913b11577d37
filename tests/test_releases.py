"""What earlier releases pickled and wrote still opens whole.

Files named v1 are from 0.1.0 (commit fc53f7e), and v2 from 0.2.0 (5070ad4). Never write them again:
users have files like them.
"""

import pickle
import shutil
from dataclasses import asdict, fields

import cv2
import numpy as np
import pytest

import siftgpu
from siftgpu.config import make_config
from siftgpu.formats import SUFFIXES
from tests.support import DATA, SAMPLES
from tests.support.compare import angle_between, assert_as_released, assert_same


def unpickled(name):
    return pickle.loads((DATA / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def second():
    """24 features of a sample, the `other` view of them, and what 0.2.0 made of the two.

    The second camera is turned by 0.1 about y, and the translation is (-1, 0, 0).
    """
    return unpickled("values-v2")


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_pickled_results_open_whole(release):
    values = unpickled(f"values-{release}")
    features, matches, geometry = (values[name] for name in ("features", "matches", "geometry"))
    kinds = siftgpu.Features, siftgpu.Matches, siftgpu.Geometry
    for value, kind in zip((features, matches, geometry), kinds, strict=True):
        assert type(value) is kind and all(hasattr(value, each.name) for each in fields(kind))
    assert (len(features[:5]), features.frames.shape) == (5, (24, 2, 2))
    assert (features.image_size, features.options["preset"]) == ((160, 120), "best")
    other = values.get("other", features)
    np.testing.assert_array_equal(siftgpu.match(features, other).pairs, matches.pairs)
    assert len(siftgpu.match(features, other, guide=geometry)) >= len(geometry.inliers) > 15


def test_a_pickled_geometry_keeps_its_model(second):
    matrix = unpickled("values-v1")["geometry"].matrix
    np.testing.assert_allclose(matrix / matrix[2, 2], np.eye(3), atol=1e-3)
    pose, camera = second["geometry"], siftgpu.Camera("SIMPLE_RADIAL", (150, 79.5, 59.5, -0.05))
    assert (pose.model, pose.cameras[0], second["camera"]) == ("essential", camera, camera)
    np.testing.assert_allclose(cv2.Rodrigues(pose.rotation)[0].ravel(), (0, 0.1, 0), atol=1e-3)
    np.testing.assert_allclose(pose.translation, (-1, 0, 0), atol=1e-3)


def test_a_pickled_device_keeps_its_fields(second):
    for device in (unpickled("device-v1"), second["device"]):
        assert type(device) is siftgpu.Device and asdict(device).keys() >= vars(device).keys()
        assert (device.index, device.backend, device.software) == (0, "egl", True)
        assert device.name.startswith("llvmpipe") and "Mesa" in device.version


def test_a_pickled_report_gains_the_later_fields():
    values = asdict(unpickled("report-v1"))
    assert (values["images"], values["pairs"], values["unmatched"]) == (4, 6, [])


def test_a_pickled_sift_gives_the_features_that_it_gave(second):
    sample = cv2.imread(str(SAMPLES / "caliterra_a.jpg"), 0)
    image = cv2.resize(sample, (160, 120), interpolation=cv2.INTER_AREA)
    found, expected = second["sift"].extract(image), second["features"]
    assert type(second["sift"]) is siftgpu.Sift and found.options == expected.options
    assert_as_released(lambda: second["sift"].extract(image), expected)


@pytest.mark.parametrize("preset", ["classic", "balanced", "fast", "best"])
def test_fingerprints_outlast_a_release_so_nothing_is_extracted_again(second, preset):
    config = second["configs"][preset]
    assert config == make_config(**config.recorded()) == make_config(preset, revision=2)
    assert config.fingerprint() == second["fingerprints"][preset]


@pytest.mark.parametrize("format", SUFFIXES)
def test_feature_files_open_and_are_written_as_before(second, format, tmp_path):
    shutil.unpack_archive(DATA / "formats-v2.zip", tmp_path)
    path, expected = tmp_path / f"{format}{SUFFIXES[format]}", second["features"][:6]
    found = siftgpu.load(path)
    np.testing.assert_allclose(found.keypoints[:, :3], expected.keypoints[:, :3], atol=0.006)
    assert angle_between(found.angle, expected.angle).max() < 1e-3
    np.testing.assert_array_equal(found.descriptors, expected.descriptors)
    if format == "npz":  # the others hold no more, and a zip file's bytes vary with Python
        assert_same(found, expected)
        assert (found.options, found.image_size) == (expected.options, expected.image_size)
    else:
        expected.save(tmp_path / "again", format)
        assert (tmp_path / "again").read_bytes() == path.read_bytes()
