"""The outputs of every version can be added to, and lose nothing.

Each database in data/ holds a.png and b.png, with 40 `classic` features each, and their pair.
Each outputs-*.zip holds two photos with EXIF, and the four kinds of output that they gave with
`--max-features 40`. v1 is from version 0.1.0, and v2 from between that and 0.2.0. Since no copy
keeps a file's inode, a file's state was taken to be its size in those two. v3 has only the two
collections, in version 3 of our tables, and test_search.py opens it.
"""

import pickle
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

import siftgpu
from siftgpu import config
from siftgpu.collection.outputs import folder
from siftgpu.collection.resume import settings, stamps
from tests.support import DATA
from tests.support.commands import run
from tests.support.compare import in_floats
from tests.support.photosets import OPTIONS, photo, query, rows, strip


def results(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = "keypoints", "descriptors", "matches"
        return [connection.execute(f"SELECT data FROM {table}").fetchall() for table in tables]


@pytest.mark.parametrize("name", ["colmap-v1.db", "hloc-v1.db"])
def test_a_stored_database_takes_more_images(name, tmp_path):
    database = shutil.copyfile(DATA / name, tmp_path / "siftgpu.db")
    before = results(database)
    assert list(map(len, before)) == [2, 2, 1]
    images = strip(tmp_path / "images", ["c.png", "d.png"])
    job, output = (siftgpu.to_hloc, tmp_path) if "hloc" in name else (siftgpu.to_colmap, database)

    with pytest.raises(siftgpu.SiftError, match="max_features=40"):
        job(images, output, preset="classic", max_features=41)
    report = job(images, output, preset="classic", max_features=40)
    assert (report.extracted, report.matched) == (2, 5)
    for old, new in zip(before, results(database), strict=True):
        assert new[: len(old)] == old


@pytest.mark.parametrize("name", ["colmap-v1.db", "hloc-v1.db"])
def test_retrieval_covers_stored_images_and_ignores_earlier_words(name, tmp_path):
    database = shutil.copyfile(DATA / name, tmp_path / "siftgpu.db")
    query(database, "INSERT INTO siftgpu VALUES ('words', x'00'), ('images behind the words', 9)")
    images = strip(tmp_path / "images", ["c.png", "d.png"])
    job, output = (siftgpu.to_hloc, tmp_path) if "hloc" in name else (siftgpu.to_colmap, database)
    assert job(images, output, pairs="retrieval", neighbours=1).matched
    assert query(database, "SELECT count(*) FROM siftgpu_signatures") == [(4,)]


def test_copied_photos_of_version_0_1_keep_their_features_and_pairs(tmp_path):
    images, database = strip(tmp_path / "images", 2), tmp_path / "db"
    in_floats(lambda: siftgpu.to_colmap(images, database, revision=1, **OPTIONS))
    query(database, "UPDATE siftgpu_images SET stamp = 'a hash of the files before the copy'")
    before = results(database)
    report = siftgpu.to_colmap(images, database)
    assert (report.extracted, report.matched, results(database)) == (2, 0, before)


def unpack(version, tmp_path, monkeypatch):
    shutil.unpack_archive(DATA / f"outputs-{version}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_place(monkeypatch):
    """Makes the unpacked files the very ones that were stamped."""
    for module in (stamps, folder):
        monkeypatch.setattr(module, "file_state", lambda path: [path.stat().st_size, 0, 0, 0])


@pytest.fixture
def retuned(monkeypatch):
    other = {"levels": 2, "tuning": replace(config.PRESETS["balanced"]["tuning"], cell_width=2.0)}
    monkeypatch.setitem(config.PRESETS, "balanced", config.PRESETS["balanced"] | other)
    monkeypatch.setattr(settings, "COLLECTION_DEFAULTS", {"preset": "fast"})


def assert_alike(stored, again):
    """Another device made the stored descriptors, so a few may differ."""
    distances = np.abs(stored.astype(int)[:, None] - again).max(axis=2)
    assert np.median(distances.min(axis=1)) <= 1


JOBS = {"colmap": "colmap/database.db", "hloc": "hloc"}
DATABASES = {"colmap": "colmap/database.db", "hloc": "hloc/siftgpu.db"}


@pytest.mark.usefixtures("in_place", "retuned")
@pytest.mark.parametrize("version", ["v1", "v2", "0.2.0"])
@pytest.mark.parametrize("kind", JOBS)
def test_a_job_resumes_with_its_own_settings(kind, version, tmp_path, monkeypatch, capsys):
    unpack(version, tmp_path, monkeypatch)
    before = results(DATABASES[kind])
    shutil.copyfile("images/0.jpg", "images/twin.jpg")
    report = run(capsys, kind, "images", JOBS[kind], "--json").json
    assert [report[key] for key in ("extracted", "matched", "located")] == [1, 2, 3]
    assert len(report["cameras"]) == (kind == "colmap")
    after = results(DATABASES[kind])
    assert [new[: len(old)] for old, new in zip(before, after, strict=True)] == before
    first, _, twin = (np.frombuffer(data, np.uint8).reshape(-1, 128) for (data,) in after[1])
    assert_alike(first, twin)

    monkeypatch.setattr(stamps, "file_state", lambda path: [path.stat().st_size])  # as if copied
    assert run(capsys, kind, "images", JOBS[kind], "--json").json["extracted"] == 0


@pytest.mark.usefixtures("in_place", "retuned")
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(("format", "suffix"), [("npz", "npz"), ("lowe", "key")])
def test_a_folder_of_version_0_1_resumes_with_its_tuning(
    format, suffix, alone, tmp_path, monkeypatch, capsys
):
    unpack("v1", tmp_path, monkeypatch)
    before = {path: path.read_bytes() for path in Path(format).iterdir()}
    shutil.copyfile("images/0.jpg", "images/twin.jpg")
    flags = "-o", format, "--format", format, "--max-features", 40, "--json"
    result = run(capsys, "extract", "images/twin.jpg" if alone else "images", *flags)
    assert sum(not image["reused"] for image in result.json["images"]) == 1
    assert all(image["reused"] for image in run(capsys, "extract", "images", *flags).json["images"])
    assert {path: path.read_bytes() for path in before} == before
    assert_alike(*(siftgpu.load(f"{format}/{n}.jpg.{suffix}").descriptors for n in ("0", "twin")))


@pytest.mark.parametrize(("format", "suffix"), [("npz", "npz"), ("lowe", "key")])
def test_a_folder_of_version_0_2_opens_and_resumes(format, suffix, tmp_path, monkeypatch, capsys):
    unpack("0.2.0", tmp_path, monkeypatch)
    before = {path: path.read_bytes() for path in Path(format).iterdir()}
    shutil.copyfile("images/0.jpg", "images/twin.jpg")
    flags = "-o", format, "--format", format, "--max-features", 40, "--json"
    result = run(capsys, "extract", "images", *flags)
    assert [image["reused"] for image in result.json["images"]] == [True, True, False]
    assert {path: path.read_bytes() for path in before} == before
    stored, twin = (siftgpu.load(f"{format}/{name}.jpg.{suffix}") for name in ("0", "twin"))
    assert len(stored) == 40
    assert_alike(stored.descriptors, twin.descriptors)


def test_finished_jobs_of_version_0_2_stay_as_they_are(tmp_path, monkeypatch):
    unpack("0.2.0", tmp_path, monkeypatch)
    files = [Path("hloc", name) for name in ("features.h5", "matches.h5", "pairs.txt")]
    before = rows(JOBS["colmap"]), [path.read_bytes() for path in files]
    for report in siftgpu.to_colmap("images", JOBS["colmap"]), siftgpu.to_hloc("images", "hloc"):
        assert (report.images, report.pairs, report.extracted, report.matched) == (2, 1, 0, 0)
    assert (rows(JOBS["colmap"]), [path.read_bytes() for path in files]) == before


def test_a_pickled_report_of_version_0_2_opens_whole():
    values = asdict(pickle.loads((DATA / "report-0.2.0.pickle").read_bytes()))
    assert [values[key] for key in ("images", "features", "verified", "located")] == [2, 80, 1, 2]
    assert (values["cameras"][0]["model"], values["copies"]) == ("SIMPLE_RADIAL", [])


def test_a_copy_of_a_0_1_database_is_told_from_a_second_card(tmp_path, monkeypatch, capsys):
    unpack("v1", tmp_path, monkeypatch)
    before = results(DATABASES["colmap"])
    cameras = query(DATABASES["colmap"], "SELECT * FROM cameras")
    photo(Path("card/0.jpg"), seed=5)
    assert "name is taken" in run(capsys, "colmap", "card", JOBS["colmap"]).errors[0]
    assert results(DATABASES["colmap"]) == before
    report = run(capsys, "colmap", "images", JOBS["colmap"], "--json").json
    assert (report["extracted"], report["failed"]) == (2, [])
    assert query(DATABASES["colmap"], "SELECT * FROM cameras") == cameras  # so its pairs can stay
    assert query(DATABASES["colmap"], "SELECT count(*) FROM pose_priors") == [(2,)]
