"""The extra `cuda` on a real GPU, where it must equal OpenGL. PyTorch makes the tensors."""

import gc
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from itertools import product

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import siftgpu
from siftgpu.cuda import jpeg_accelerator, starting
from siftgpu.cuda.jpeg.scan import plain_scan
from siftgpu.gpu.discovery import open_device
from tests.images.test_tensors import assert_same
from tests.matching.test_signs import signed
from tests.support import SAMPLES, jpegs

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.opengl,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
PHOTO = np.array(Image.open(SAMPLES / "caliterra_a.jpg").convert("RGB"))[:403, :517]
GREY = PHOTO[..., 1].copy()
SIFT = siftgpu.Sift("classic")


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    monkeypatch.setenv("SIFTGPU_CUDA", "1")
    starting.done.clear()
    path = starting.accelerator(open_device(None))
    assert path.ready(), path.obstacle()


@contextmanager
def opengl_alone():
    before = starting.done.copy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIFTGPU_CUDA", "0")
        yield
    assert starting.done == before


def cuda(array):
    return torch.from_numpy(np.ascontiguousarray(array)).cuda()


LAYOUTS = {
    "grey": lambda: (cuda(GREY), GREY),
    "channels last": lambda: (cuda(PHOTO), PHOTO),
    "channels first": lambda: (cuda(PHOTO.transpose(2, 0, 1)), PHOTO),
    "one channel": lambda: (cuda(GREY[None]), GREY),
    "a view": lambda: (cuda(PHOTO)[5:300:2, 7:, 1], PHOTO[5:300:2, 7:, 1]),
    "floats": lambda: (cuda(PHOTO / np.float32(255)).permute(2, 0, 1), PHOTO / np.float32(255)),
    "tiny": lambda: (cuda(GREY[:3, :3]), GREY[:3, :3]),
    "blank": lambda: (cuda(0 * GREY), 0 * GREY),
}


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tensor_gives_what_its_array_does(layout, on_device):
    tensor, array = LAYOUTS[layout]()
    features = SIFT.extract(tensor, on_device=on_device)
    assert isinstance(features.descriptors, np.ndarray) != on_device
    assert_same(features.to_host(), SIFT.extract(array))


@pytest.mark.parametrize(
    "options",
    [
        {"max_size": 300},
        {"max_memory": 25_000_000},
        {"descriptors": False},
        {"intensity_range": (20, 200)},
        {"affine_shape": True, "max_features": 300},
    ],
    ids=str,
)
def test_options_hold_for_tensors(options):
    sift, mask = siftgpu.Sift("classic", **options), GREY > 60
    features = sift.extract(cuda(GREY), cuda(mask), on_device=True)
    assert features.keypoints.__dlpack_device__() == (2, 0)
    assert_same(features.to_host(), sift.extract(GREY, mask))


def test_keypoints_are_described_in_a_tensor():
    features = SIFT.extract(cuda(GREY), on_device=True)
    assert_same(SIFT.describe(cuda(GREY), features), SIFT.describe(GREY, features.to_host()))


@pytest.mark.parametrize("count", [3, 37])
@pytest.mark.parametrize("source", [cuda, np.asarray, lambda batch: list(cuda(batch))])
def test_a_batch_gives_what_its_frames_do(source, count):
    frames = np.stack([np.roll(PHOTO, 9 * n, 1) for n in range(count)])
    frames[1] = np.random.default_rng(0).integers(0, 256, PHOTO.shape)
    found = list(SIFT.extract_many(source(frames.transpose(0, 3, 1, 2)), on_device=True))
    for features, frame in zip(found, frames, strict=True):
        assert_same(features.to_host(), SIFT.extract(frame))


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_libraries_give_and_take_without_a_copy(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module, expected = pytest.importorskip(library), SIFT.extract(GREY)
    features = SIFT.extract(module.from_dlpack(cuda(GREY)), on_device=True)
    for name in ("keypoints", "descriptors", "response", "sign"):
        taken = torch.from_dlpack(module.from_dlpack(getattr(features, name)))
        assert taken.data_ptr() == getattr(features, name).address
        assert np.array_equal(taken.cpu().numpy(), getattr(expected, name))
    assert np.array_equal(torch.from_dlpack(features.xy).cpu().numpy(), expected.xy)


def test_a_result_outlives_its_features_and_all_later_work():
    expected = SIFT.extract(GREY)
    kept = torch.from_dlpack(SIFT.extract(cuda(GREY), on_device=True).descriptors)
    gc.collect()
    siftgpu.release_memory()
    for _ in range(20):
        SIFT.extract(cuda(GREY[::-1]), on_device=True)
    assert np.array_equal(kept.cpu().numpy(), expected.descriptors)


def test_work_is_ordered_against_the_callers_stream():
    expected, source, frame = SIFT.extract(GREY), cuda(GREY), cuda(0 * GREY)
    other = cuda(GREY[::-1])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        frame.copy_(source)
        taken = torch.from_dlpack(SIFT.extract(frame, on_device=True).descriptors)
        torch.cuda._sleep(10**8)
        late = taken.clone()
        del taken  # while the copy of it is still waiting
    for _ in range(5):
        SIFT.extract(other, on_device=True)
    torch.cuda.synchronize()
    assert np.array_equal(late.cpu().numpy(), expected.descriptors)


def test_features_on_the_device_serve_as_they_are(tmp_path):
    there = [SIFT.extract(cuda(each), on_device=True) for each in (GREY, GREY[9:, 20:])]
    here = [features.to_host() for features in there]
    matches = siftgpu.match(*there)
    assert len(matches) > 50
    assert np.array_equal(matches.pairs, siftgpu.match(*here).pairs)
    expected = siftgpu.verify(*here, matches, "homography").matrix
    assert np.array_equal(siftgpu.verify(*there, matches, "homography").matrix, expected)
    assert np.array_equal(next(siftgpu.match_many(there, [(0, 1)])).pairs, matches.pairs)
    there[0].save(tmp_path / "a.npz")
    assert_same(siftgpu.load(tmp_path / "a.npz"), here[0])
    assert_same(pickle.loads(pickle.dumps(there[0])), here[0])
    assert_same(there[0][5:9], here[0][5:9])


@pytest.mark.parametrize("cross_check", [True, False])
@pytest.mark.parametrize("ratio", [0.8, 1.0])
def test_tensor_cores_match_as_opengl_does(ratio, cross_check):
    random = np.random.default_rng(0)
    words = random.integers(0, 256, (3000, 128), np.uint8)
    words[0], words[1] = 0, 255
    sets = [words[random.integers(0, 3000, n)] for n in (0, 1, 2, 127, 129, 1000, 20_000)]
    sets += [words[:1], words[1:2], words, random.integers(0, 2, (700, 128), np.uint8)]
    pairs = list(product(range(len(sets)), repeat=2)) * 2
    options = {"ratio": ratio, "cross_check": cross_check}
    found = list(siftgpu.match_many(sets, pairs, **options))
    assert starting.done["pairs"] == len(pairs)
    with opengl_alone():
        for ours, theirs in zip(found, siftgpu.match_many(sets, pairs, **options), strict=True):
            assert np.array_equal(ours.pairs, theirs.pairs)
            assert np.array_equal(ours.distance, theirs.distance)


@pytest.mark.parametrize("cross_check", [True, False])
def test_tensor_cores_match_equal_signs_as_opengl_does(cross_check):
    sets = [*signed((3000, 700), ((-1, 1), (-1, 0, 1))), *signed((129, 1000), ((1,), (-1,)))]
    sets.append(sets[0][:0])
    pairs = list(product(range(len(sets)), repeat=2)) * 4
    options = {"same_sign": True, "cross_check": cross_check}
    found = list(siftgpu.match_many(sets, pairs, **options))
    assert starting.done["pairs"] == len(pairs)
    with opengl_alone():
        for ours, theirs in zip(found, siftgpu.match_many(sets, pairs, **options), strict=True):
            assert np.array_equal(ours.pairs, theirs.pairs)
            assert np.array_equal(ours.distance, theirs.distance)


@pytest.fixture
def decoder():
    path = jpeg_accelerator(open_device(None))
    if not path.ready() and "no JPEG hardware" in path.obstacle():
        pytest.skip(path.obstacle())
    assert path.decoder, path.obstacle()
    return path.decoder


def test_jpeg_files_give_what_the_cpu_does(decoder, tmp_path):
    plain = [each for size in ((517, 403), (32, 33), (1600, 1200)) for each in jpegs.plain(size)]
    others = [*jpegs.unusual((517, 403)), *jpegs.damaged(plain[0], 20)]
    paths = jpegs.written(plain + others, tmp_path)
    jpegs.outcomes(SIFT, paths[: len(plain)])
    assert starting.done["photos"] == len(plain)
    found = jpegs.outcomes(SIFT, paths)
    with opengl_alone():
        jpegs.assert_same_outcomes(found, jpegs.outcomes(SIFT, paths))


@pytest.mark.parametrize("options", [{"max_size": 300}, {"intensity_range": (9, 200)}, {}], ids=str)
def test_decoded_pixels_serve_every_way_through_the_pipeline(decoder, tmp_path, options):
    paths = jpegs.written([jpegs.jpeg((517, 403 + n)) for n in range(80)], tmp_path)
    sift, masks = siftgpu.Sift(**options), [GREY > 99] + [None] * 79
    found = list(sift.extract_many(paths, masks, on_device=not options))
    assert starting.done["photos"] == len(paths)
    for features, path, mask in zip(found, paths, masks, strict=True):
        assert_same(features.to_host(), sift.extract(path, mask))


def test_decoding_leaves_a_small_budget_to_extraction(decoder, tmp_path, monkeypatch):
    paths, context = jpegs.written([jpegs.jpeg((1600, 1200))] * 3, tmp_path), open_device(None)
    siftgpu.release_memory()
    expected, memory = SIFT.extract(paths[0]), context.memory
    monkeypatch.setattr(memory, "fixed_budget", 2 * memory.bytes_held)
    for features in SIFT.extract_many(paths):
        assert_same(features, expected)
    assert not starting.done["photos"]


def test_a_damaged_jpeg_file_is_decoded_only_if_libjpeg_finds_no_fault(decoder):
    files = [each for whole in jpegs.plain((517, 403)) for each in jpegs.damaged(whole, 100)]
    scans, taken = list(filter(None, map(plain_scan, files))), 0
    for start in range(0, len(scans), 14):
        batch = scans[start : start + 14]
        for scan, pixels in zip(batch, decoder.decode(batch), strict=True):
            if pixels is not None:
                expected = simplejpeg.decode_jpeg(scan.file, "GRAY", strict=True)
                assert np.array_equal(pixels, expected[..., 0])
                taken += 1
    assert 0 < taken < len(scans) / 2


@pytest.mark.parametrize(
    "take",
    [
        "list(stream)",
        "next(stream)",
        "next(stream); Thread(None, list, args=[stream], daemon=True).start()",
    ],
)
@pytest.mark.parametrize("images", ["[photo] * 99", "torch.ones(9, 99, 99).byte().cuda()"])
def test_a_program_that_ends_after_or_amid_a_stream_exits_cleanly(images, take):
    code = f"""if True:
        from threading import Thread
        import siftgpu, torch
        photo = {str(SAMPLES / "caliterra_a.jpg")!r}
        siftgpu.extract(photo)
        stream = siftgpu.Sift("classic").extract_many({images}, on_device=True)
        {take}
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_databases_are_equal_row_for_row(tmp_path):
    def rows(name):
        report = siftgpu.to_colmap(SAMPLES, tmp_path / name)
        tables = "keypoints", "descriptors", "matches", "two_view_geometries"
        with closing(sqlite3.connect(tmp_path / name)) as database:
            return report, [database.execute(f"SELECT * FROM {t}").fetchall() for t in tables]

    report, found = rows("cuda.db")
    with opengl_alone():
        plain_report, expected = rows("opengl.db")
    assert found == expected
    assert (report.verified, report.cuda["pairs"]) == (1, 1)
    assert plain_report.cuda == {"pairs": 0, "photos": 0}
