"""The viewer: its pictures of known blobs, its controls, and a real window on a virtual screen."""

import os
import subprocess
import sys

import numpy as np
import PIL.Image
import PIL.ImageGrab
import pytest

from siftgpu.gpu.gl.frame import Frame, Layer, Style, corners_of
from siftgpu.images import Image
from siftgpu.viewer.output import render
from siftgpu.viewer.scene import Scene, View
from siftgpu.viewer.viewer import Viewer
from tests.support.commands import run, save, texture

pytestmark = pytest.mark.opengl
STRONG, FAINT = (24, 20), (70, 40)  # x, y
SIZE = (384, 256 + 30)  # four times the image, and the caption
OPTIONS = {"preset": "classic", "peak_threshold": 0.02, "upright": True}


def blobs():
    """A bright blob well above the threshold, and a dark one somewhat below it."""
    y, x = np.mgrid[:64, :96]
    strong, faint = (np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 32) for cx, cy in (STRONG, FAINT))
    return np.rint(100 + 130 * strong - 36 * faint).astype(np.uint8)


def viewer(kind, octave=0, level=1, orientation=1, **options):
    scene = Scene([Image(blobs(), exif_orientation=orientation)], OPTIONS | options, "homography")
    return Viewer(scene, View(kind, octave, level))


def picture(viewer, size=SIZE):
    return render(viewer.frame(size, help=False))[:-30].astype(int)


def on_screen(xy):
    return (np.array(xy) + 0.5) * 4 - 0.5


def at(picture, xy):
    x, y = on_screen(xy).astype(int)
    return picture[y, x]


def middle(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2


def marks(picture):
    return np.ptp(picture, axis=2) > 50


def test_a_keypoint_is_drawn_on_its_blob_upright():
    assert middle(marks(picture(viewer("keypoints")))) == pytest.approx(on_screen(STRONG), abs=1)
    turned = picture(viewer("keypoints", orientation=6), (256, 384 + 30))
    expected = on_screen((63 - STRONG[1], STRONG[0]))
    assert middle(marks(turned)) == pytest.approx(expected, abs=1)
    assert middle(turned.min(axis=2) > 120) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("octave", "options"), [(-1, {}), (1, {}), (0, {"max_size": 48})])
def test_levels_lie_over_the_image(octave, options):
    shown = viewer("gaussian", octave, **options)
    shown.press("k")
    weight = (picture(shown)[..., 0] - 104).clip(0)
    y, x = (np.average(axis, weights=weight) for axis in np.indices(weight.shape))
    assert (x, y) == pytest.approx(on_screen(STRONG), abs=0.4)


def test_dog_colours_tell_the_sign():
    shown = viewer("dog", 1, 0)
    shown.press("k")
    (red, _, blue), (faint_red, _, faint_blue) = (at(picture(shown), p) for p in (STRONG, FAINT))
    assert red > 2 * blue
    assert faint_blue > 2 * faint_red


def test_the_response_shows_what_the_threshold_keys_will_find():
    shown = viewer("response")
    shown.press("k")
    before = picture(shown)
    assert at(before, STRONG)[0] > at(before, STRONG)[2]
    assert at(before, FAINT)[2] > max(120, at(before, FAINT)[0])
    assert "threshold 0.02  |  1 features" in shown.status
    shown.press("-")
    assert "threshold 0.0141  |  2 features" in shown.status
    red, _, blue = at(picture(shown), FAINT)
    assert red > blue


def test_the_response_is_the_maximum_of_cubic_b_splines():
    grids = np.random.default_rng(0).uniform(0, 0.99, (2, 8, 8)).astype(np.float32)
    corners = corners_of(8, 8)
    layers = [Layer(grid, Style.RESPONSE, (corners + 0.5) * 8, corners) for grid in grids]
    no_lines, caption = np.empty((0, 8), np.float32), np.zeros((1, 64, 3), np.uint8)
    blue = render(Frame((64, 65), (0, 0, 0), (0, 0, 1), layers, 1.0, no_lines, caption))[:64, :, 2]
    distance = np.abs((np.arange(64)[:, None] + 0.5) / 8 - 0.5 - np.arange(-2, 10))
    weights = ((2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6
    splines = [weights @ np.pad(grid, 2, "edge") @ weights.T for grid in grids]
    assert blue == pytest.approx(np.maximum(*splines) * 0.8 * 255, abs=2)


def test_zoom_holds_the_point_under_the_cursor_and_drag_moves_it():
    shown = viewer("keypoints")
    fitted = picture(shown)
    shown.scroll(*on_screen(STRONG) + 0.5, 3)
    shown.drag(30, 10)
    zoomed = marks(picture(shown))
    assert middle(zoomed) - (30, 10) == pytest.approx(on_screen(STRONG), abs=1)
    widths = [np.ptp(np.nonzero(mask)[1]) for mask in (zoomed, marks(fitted))]
    assert widths[0] == pytest.approx(1.25**3 * widths[1], abs=3)
    shown.press("0")
    assert np.array_equal(picture(shown), fitted)


def test_arrows_stop_at_the_ends_of_the_scale_space():
    shown = viewer("keypoints")
    for key in ("2", "3", *["right"] * 9, *["down"] * 9):
        shown.press(key)
    assert shown.status.startswith("gaussian -1:5, sigma 2.54")
    shown.press("4")
    assert shown.status.startswith("dog -1:4")
    for key in ("5", *["down"] * 9, "up"):
        shown.press(key)
    assert shown.status.startswith("response of octaves -1 to 0")


@pytest.fixture
def pair(tmp_path):
    whole = texture(shape=(80, 104))
    return save(tmp_path / "a.png", whole[8:, 8:]), save(tmp_path / "b.png", whole[:-8, :-8])


def test_matches_are_written_with_no_display(capsys, pair, tmp_path):
    result = run(capsys, "view", *pair, "-o", tmp_path / "m.png", "--model", "homography")
    assert result.status == 0
    assert int(result.out.split()[-2]) > 30  # inliers
    with PIL.Image.open(tmp_path / "m.png") as file:
        halves = np.array_split(marks(np.asarray(file)), 2, axis=1)
    assert min(half.sum() for half in halves) > 5000


@pytest.mark.parametrize(
    ("view", "status", "message"),
    [("blur", 2, "is not keypoints"), ("matches", 2, "two images"), ("dog:9", 1, "no octave 9")],
)
def test_a_view_that_does_not_exist(capsys, pair, tmp_path, view, status, message):
    result = run(capsys, "view", pair[0], "--show", view, "-o", tmp_path / "v.png")
    assert (result.status, len(result.errors)) == (status, 1)
    assert message in result.errors[0]


def start_viewer(path, display):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("DISPLAY")} | display
    environment["XDG_SESSION_TYPE"] = "x11"  # keeps glfw off a Wayland desktop
    command = [sys.executable, "-m", "siftgpu", "view", path, "--upright", "--peak-threshold=0.02"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def test_with_no_display_the_error_points_to_pictures(pair):
    with start_viewer(pair[0], {}) as process:
        (line,) = process.stderr.readlines()
    assert process.returncode == 1
    assert "cannot open a window" in line
    assert "-o PICTURE" in line


def test_the_window_follows_keys_and_mouse(screen, tmp_path):
    def xdotool(*words):
        environment = os.environ | {"DISPLAY": screen}
        subprocess.run(["xdotool", *words], env=environment, check=True, timeout=60)

    def wait_for(title):  # which the window sets once it has drawn
        xdotool("search", "--sync", "--name", title)
        return np.asarray(PIL.ImageGrab.grab(xdisplay=screen))[:740]

    with start_viewer(save(tmp_path / "blobs.png", blobs()), {"DISPLAY": screen}) as process:
        try:
            centre = middle(marks(wait_for("blobs.png.*keypoints.* 1 features")))
            scale = 740 / 64
            expected = (np.array(STRONG) + 0.5 - (48, 32)) * scale + (640, 370)
            assert centre == pytest.approx(expected, abs=2)

            x, y = expected.round().astype(int)
            xdotool(*f"mousemove {x} {y} click 4 mousedown 1 mousemove {x + 90} {y + 40}".split())
            xdotool("mouseup", "1", "key", "plus")
            moved = middle(marks(wait_for("threshold 0.0283")))
            assert moved - centre == pytest.approx((90, 40), abs=2)

            xdotool("key", "4", "Up", "Right")
            wait_for("dog 0:2")
            xdotool("key", "q")
            assert process.wait(60) == 0
        finally:
            process.kill()
