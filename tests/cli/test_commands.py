"""The command line as a whole, `match` and `devices`."""

import json
import re
import subprocess
import sys
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import siftgpu
from siftgpu import selftest
from siftgpu.cli import group
from siftgpu.config import Options
from siftgpu.errors import DeviceError
from tests.support.commands import run, save, texture

SHIFT = (16, 8)


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = texture(shape=(112, 144))
    save(Path("a.png"), whole[SHIFT[1] :, SHIFT[0] :])
    save(Path("b.png"), whole[: -SHIFT[1], : -SHIFT[0]])


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "siftgpu", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("devices", "extract", "match"))
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"OpenGL", "glfw", "cv2", "tqdm"}


def test_version(capsys):
    result = run(capsys, "--version")
    assert (result.status, result.out) == (0, f"siftgpu {siftgpu.__version__}\n")


def test_every_option_is_a_flag():
    flags = {flag for parameter in group.commands["extract"].params for flag in parameter.opts}
    assert {"--" + name.replace("_", "-") for name in Options.__optional_keys__} <= flags


@pytest.mark.parametrize("name", ["extract", "match", "view", "colmap", "hloc", "reconstruct"])
def test_help_leads_with_a_few_flags_and_lists_every_flag_once(capsys, name):
    sections = re.split(r"^(\S.*):$", run(capsys, name, "--help").out, flags=re.MULTILINE)
    listed = [re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE) for text in sections[2::2]]
    assert sections[1] == "Common options" and 3 <= len(listed[0]) <= 8
    flags = [flag for each in group.commands[name].params for flag in each.opts]
    assert sorted(chain(*listed)) == sorted(["--help", *(f for f in flags if f[:2] == "--")])


@pytest.mark.parametrize(
    ("name", "preset", "most"), [("match", "balanced", 8192), ("hloc", "best", 12_000)]
)
def test_help_shows_the_commands_own_defaults(capsys, name, preset, most):
    text = " ".join(run(capsys, name, "--help").out.split())
    assert f"Features (default: {preset})" in text and f"features (default: {most})" in text


def test_the_short_flag_for_help_is_listed_only_where_it_gives_that_help(capsys):
    for words in [], ["extract"], ["devices"]:
        text = run(capsys, *words, "--help").out
        assert ("-h, --help" in text) == (run(capsys, *words, "-h").out == text) == bool(words)


def test_flags_override_the_preset_only_when_given(capsys):
    flags = ("--preset", "fast", "--max-features", "none", "--no-descriptors")
    assert run(capsys, "extract", "a.png", "-o", ".", *flags).status == 0
    options = siftgpu.load("a.png.npz").options
    assert (options["max_features"], options["descriptors"]) == (None, False)
    assert (options["first_octave"], options["subpixel"]) == (0, True)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("extrct", 2, "No such command"),
        ("extract a.png", 2, "--output"),
        ("extract a.png -o b.png", 2, "is a file"),
        ("extract a.png -o b.png/c", 1, "cannot make the folder b.png/c"),
        ("extract a.png -o x --max-features 0", 2, "--max-features must be a whole number of 1"),
        ("extract a.png -o x --max-size big", 2, "neither a whole number nor 'none'"),
        ("extract a.png -o x --peak-threshold nan", 2, "--peak-threshold must be"),
        ("extract a.png -o x --masks nowhere", 2, "nowhere"),
        ("extract a.png -o x --device no-such-card", 1, "no-such-card"),
        ("match a.png", 2, "takes 2 values"),
        ("match a.png c.png", 1, "c.png"),
        ("match a.png c.npz", 1, "c.npz"),
        ("match a.png b.png --draw m.gif", 2, "must end in .png or .jpg"),
        ("match a.png b.png --draw ./b.png", 2, "would be overwritten"),
        ("match a.png b.npz --draw m.png", 2, "--draw needs two images"),
        ("match a.png b.png --no-descriptors", 2, "needs descriptors"),
        ("match a.png b.png -o nowhere/m.txt", 1, "cannot write nowhere/m.txt"),
    ],
)
def test_a_mistake_gets_one_line(capsys, words, status, message):
    result = run(capsys, *words.split())
    assert (result.status, result.out, len(result.errors)) == (status, "", 1)
    assert message in result.errors[0]


def test_a_warning_is_one_line(capsys, monkeypatch):
    monkeypatch.setattr(siftgpu, "devices", lambda: warnings.warn("slow", stacklevel=1) or [])
    assert run(capsys, "devices").errors == ["siftgpu: warning: slow"]


def test_match_finds_the_shift_and_draws_it(capsys):
    flags = ("--model", "homography", "--json", "--draw", "m.png")
    report = run(capsys, "match", "a.png", "b.png", *flags).json
    assert report["matches"] >= report["inliers"] > 50
    moved = np.array(report["matrix"]) @ (60, 50, 1)
    assert moved[:2] / moved[2] - (60, 50) == pytest.approx(SHIFT, abs=0.1)
    with PIL.Image.open("m.png") as picture:
        assert picture.format == "PNG"
        assert picture.width > 2 * picture.height


def test_feature_files_match_as_their_images_do_and_guidance_loses_nothing(capsys):
    run(capsys, "extract", "a.png", "b.png", "-o", ".")
    plain = run(capsys, "match", "a.png", "b.png", "--json").json
    stored = run(capsys, "match", "a.png.npz", "b.png.npz", "--json").json
    assert (stored["matches"], stored["matrix"]) == (plain["matches"], plain["matrix"])
    guided = run(capsys, "match", "a.png.npz", "b.png.npz", "--json", "--guided").json
    assert guided["guided"]
    assert guided["inliers"] >= plain["inliers"] > 50


def test_the_three_kinds_of_match_file_agree(capsys):
    run(capsys, "extract", "a.png", "b.png", "-o", ".")
    for name in ("m.npz", "m.json", "m.txt"):
        result = run(capsys, "match", "a.png.npz", "b.png.npz", "-o", name)
    with np.load("m.npz") as file:
        archive = dict(file)
    assert {k: v.tolist() for k, v in archive.items()} == json.loads(Path("m.json").read_text())
    columns = [archive[name] for name in ("pairs", "xy_a", "xy_b", "distance", "inlier")]
    assert np.loadtxt("m.txt") == pytest.approx(np.column_stack(columns), abs=0.01)
    assert np.median(archive["xy_b"] - archive["xy_a"], axis=0) == pytest.approx(SHIFT, abs=0.01)
    verdict = f"{len(archive['pairs'])} matches, {archive['inlier'].sum()} inliers (fundamental)"
    assert result.out.splitlines()[-1] == verdict


def test_no_matches_is_a_result_and_guidance_says_that_it_was_dropped(capsys):
    save(Path("flat.png"), np.zeros((40, 30), np.uint8))
    flags = ("--json", "--guided", "--draw", "m.jpg", "-o", "m.txt")
    result = run(capsys, "match", "a.png", "flat.png", *flags)
    assert result.status == 0
    assert [result.json[key] for key in ("matches", "inliers", "matrix")] == [0, 0, None]
    assert result.errors == ["siftgpu: warning: no model was found, so the matches are not guided"]


def test_devices_are_listed_and_checked(capsys):
    result = run(capsys, "devices", "--check", "--json")
    assert result.status == 0
    listed = [(device["name"], device["check"]) for device in result.json["devices"]]
    assert listed == [(device.name, "passed") for device in siftgpu.devices()]


def test_a_failed_check_is_status_1(capsys, monkeypatch):
    def fail(device):
        raise DeviceError("wrong answer")

    monkeypatch.setattr(selftest, "check", fail)
    result = run(capsys, "devices", "--check")
    assert (result.status, result.errors[0]) == (1, "siftgpu: error: device 0: wrong answer")
    assert result.out.splitlines()[0].endswith("check failed")
    assert "devices --check --json" in result.out.splitlines()[-1]
    report = run(capsys, "devices", "--check", "--json").json
    assert report["devices"][0]["failure"] == "wrong answer"
    assert report["system"]["siftgpu"] == siftgpu.__version__
