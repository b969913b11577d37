"""`siftgpu-colmap`, with a mock of the real program; test_colmap_program.py has the real one."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import siftgpu
from siftgpu.cli import colmap_main
from siftgpu.collection.outputs.colmap.database import ColmapDatabase
from tests.support import ROOT
from tests.support.commands import Result
from tests.support.photosets import named_pairs, query, strip

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mock is a shell script")
EXTRACT = "feature_extractor --database_path db --image_path images"


@pytest.fixture
def colmap(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    for program in filter(None, map(shutil.which, ("glslang", "glslangValidator"))):  # for WebGPU
        Path("bin", Path(program).name).symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("SIFTGPU_COLMAP", raising=False)
    strip(Path("images"), 4)

    def call(line):
        status = colmap_main(line.split())
        out, err = capfd.readouterr()
        return Result(status, out, [line for line in err.splitlines() if " progress: " not in line])

    return call


def script(path, body):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)


def settings():
    return ColmapDatabase.peek(Path("db"))[0]


@pytest.mark.parametrize("section", ["Sift", "Feature"])
def test_options_are_honoured_in_old_and_new_spellings(colmap, section):
    result = colmap(
        f"{EXTRACT} --{section}Extraction.max_image_size=90 --{section}Extraction.use_gpu true "
        "--SiftExtraction.max_num_features 200 --ImageReader.single_camera 1 "
        "--ImageReader.camera_model PINHOLE --ImageReader.camera_params 100,100,48,36 "
        "--ImageReader.mask_path= --descriptor_normalization L2"
    )
    config = settings().config
    assert (result.status, result.errors, named_pairs("db")) == (0, [], set())
    assert (config.max_size, config.max_features, config.normalization) == (90, 200, "l2")
    assert query("db", "SELECT model, prior_focal_length FROM cameras") == [(1, 1)]

    Path("images").rename("away")  # a matcher needs no photos
    result = colmap(
        f"sequential_matcher --database_path db --{section}Matching.guided_matching 1 "
        "--SequentialMatching.overlap 1 --SiftMatching.max_ratio 0.7 "
        "--TwoViewGeometry.min_num_inliers 12 --SiftMatching.cpu_brute_force_matcher 1"
    )
    pairs = settings().pairs
    assert (result.status, result.errors) == (0, [])
    assert (pairs.guided, pairs.ratio, pairs.min_inliers, pairs.exact) == (True, 0.7, 12, True)
    assert named_pairs("db", "rows") == {(f"{n}.png", f"{n + 1}.png") for n in range(3)}


def test_each_matcher_adds_its_pairs(colmap):
    colmap(EXTRACT)
    Path("pairs.txt").write_text("0.png 3.png\n")
    colmap("matches_importer --database_path db --match_list_path pairs.txt --match_type pairs")
    assert named_pairs("db") == {("0.png", "3.png")}
    result = colmap("vocab_tree_matcher --database_path db --VocabTreeMatching.vocab_tree_path x")
    assert (result.errors, len(named_pairs("db"))) == ([], 6)
    assert (
        "0 matched (0 verified), 6 up to date"
        in colmap("exhaustive_matcher --database_path db").out
    )
    assert "no photo has a GPS position" in colmap("spatial_matcher --database_path db").errors[0]


def test_an_option_that_cannot_be_honoured_gets_a_warning(colmap):
    result = colmap(
        f"{EXTRACT} --SiftExtraction.use_gpu 0 --SiftExtraction.dsp_num_scales 5 "
        "--ImageReader.default_focal_length_factor 1.2 --ImageReader.existing_camera_id 3"
    )
    assert result.status == 0
    assert [line.split()[2] for line in result.errors] == [
        "--SiftExtraction.use_gpu",
        "--SiftExtraction.dsp_num_scales",
        "--ImageReader.existing_camera_id",
    ]


def test_a_bad_photo_is_named_and_stops_no_script(colmap):
    Path("images/bad.jpg").write_text("no photo")
    result = colmap(EXTRACT)
    assert (result.status, "bad.jpg" in result.errors[0]) == (0, True)


def test_a_database_of_the_colmap_command_goes_on_as_it_began(colmap):
    siftgpu.to_colmap("images", "db", preset="fast", pairs="none")
    assert (colmap(EXTRACT).status, settings().config.preset) == (0, "fast")


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("feature_extractor --database_path db", 2, "needs --image_path"),
        (f"{EXTRACT} --SiftExtraction.upright", 2, "expected --option value"),
        (f"{EXTRACT} --SiftExtraction.upright maybe", 2, "upright cannot be 'maybe'"),
        (f"{EXTRACT} --ImageReader.camera_model PINHOL", 1, "camera_model must be one of"),
        ("exhaustive_matcher --database_path db", 1, "is not a database with features"),
        (
            "mapper --database_path db",
            1,
            "needs the real colmap, which is not on the PATH: install",
        ),
    ],
)
def test_wrong_calls_are_refused_and_write_nothing(colmap, line, status, complaint):
    result = colmap(line)
    assert (result.status, complaint in result.errors[-1]) == (status, True)
    assert not Path("db").exists()


def test_other_commands_go_to_the_real_program_with_its_status(colmap, monkeypatch):
    script("bin/colmap", 'echo "got $@"; exit 3')
    assert colmap("mapper --Mapper.x=1 --y 2") == Result(3, "got mapper --Mapper.x=1 --y 2\n", [])
    for more in "--FeatureExtraction.type ALIKED_N16ROT", "--project_path a.ini":
        result = colmap(f"{EXTRACT} {more}")
        assert result.out == f"got {EXTRACT} {more}\n"
        assert "the real colmap runs this feature_extractor" in result.errors[0]
    script("other/program", "echo named")
    monkeypatch.setenv("SIFTGPU_COLMAP", "other/program")
    assert colmap("gui").out == "named\n"


def test_it_never_takes_itself_for_the_real_program(colmap, monkeypatch, tmp_path):
    main = "import sys; from siftgpu.cli import colmap_main; sys.exit(colmap_main())"
    script("bin/colmap", f'exec "{sys.executable}" -c "{main}" "$@"')
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    assert "needs the real colmap" in colmap("mapper").errors[0]

    script("later/colmap", "echo real")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{tmp_path / 'later'}")
    monkeypatch.setattr(sys, "argv", ["bin/colmap"])  # as if that were a link to it
    assert colmap("mapper").out == "real\n"


def test_help_has_the_version_and_the_options_that_scripts_look_for(colmap):
    def version(result):
        return result.status, next(
            x for x in result.out.split("\n") if x.startswith("COLMAP")
        ).split()[1]

    assert version(colmap("-h")) == (0, "4.2")
    script("bin/colmap", "echo 'COLMAP 3.9.1 -- Structure-from-Motion'")
    assert version(colmap("-h")) == (0, "3.9.1")
    usage = colmap("feature_extractor -h").out
    assert all(f"--{each}Extraction.use_gpu" in usage for each in ("Sift", "Feature"))
