"""A collection compares features of equal sign and skips pairs without overlap, unless `exact`."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import siftgpu
from siftgpu.cli import colmap_main
from siftgpu.collection.executors.worker import Worker
from siftgpu.collection.outputs.database import VERSION
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.values import ImageView, MemoryStore
from siftgpu.config import make_config
from siftgpu.matching import screening
from siftgpu.twoview import stream
from tests.support import DATA
from tests.support.commands import run, save, texture
from tests.support.photosets import FLAGS, OPTIONS, named_pairs, query, rows, strip
from tests.support.views import SIZE, photograph, scene

JOBS = {"colmap": (siftgpu.to_colmap, ""), "hloc": (siftgpu.to_hloc, "siftgpu.db")}


@pytest.fixture
def screened(monkeypatch):
    """Has even small images screened."""
    monkeypatch.setattr(screening, "LEAST_FEATURES", 1)


@pytest.fixture
def images(tmp_path):
    """Three windows that overlap, and a photo of something else."""
    folder = strip(tmp_path / "images", 3)
    save(folder / "other.png", texture(7, (72, 96)))
    return folder


def first_matches(database):
    (data,) = query(database, "SELECT data FROM matches ORDER BY pair_id")[0]
    return np.frombuffer(data, np.int32).reshape(-1, 2).tolist()


@pytest.mark.parametrize("kind", JOBS)
def test_the_matches_are_those_of_same_sign_or_of_the_exact_search(kind, tmp_path):
    (job, name), images = JOBS[kind], strip(tmp_path / "images", 2)
    a, b = (siftgpu.extract(images / f"{n}.png", **OPTIONS) for n in range(2))
    by_sign, exact = (siftgpu.match(a, b, 1, same_sign=on).pairs.tolist() for on in (True, False))
    assert by_sign != exact
    report = job(images, tmp_path / "out", ratio=1, local_affine=False, **OPTIONS)
    assert (report.exact, first_matches(tmp_path / "out" / name)) == (False, by_sign)
    for flag, wanted in (True, exact), (False, by_sign):
        with pytest.warns(siftgpu.SiftWarning, match=f"1 pairs made with exact={not flag}"):
            job(images, tmp_path / "out", exact=flag)
        report = job(images, tmp_path / "out")
        assert (report.exact, report.extracted, report.matched) == (flag, 0, 0)
        assert first_matches(tmp_path / "out" / name) == wanted


@pytest.mark.usefixtures("screened")
def test_skipped_pairs_are_reported_and_one_flag_matches_them(images, tmp_path, capsys):
    database = tmp_path / "db"
    result = run(capsys, "colmap", images, database, *FLAGS)
    assert "3 pairs were skipped, since" in result.out
    assert "other.png; 3 pairs were skipped, so try --exact" in result.errors[0]
    assert named_pairs(database, "config = 0") == {(f"{n}.png", "other.png") for n in range(3)}
    again = run(capsys, "colmap", images, database)
    assert "other.png; an earlier run may have skipped pairs, so try --exact" in again.errors[0]
    verified = named_pairs(database, "rows")
    report = run(capsys, "colmap", images, database, "--exact", "--json").json
    assert [report[key] for key in ("exact", "matched", "skipped", "verified")] == [True, 6, 0, 3]
    assert (named_pairs(database, "rows"), named_pairs(database, "config = 0")) == (verified, set())


@pytest.mark.usefixtures("screened")
def test_the_stand_in_names_its_own_option_for_skipped_pairs(images, tmp_path, capsys):
    database = tmp_path / "db"
    siftgpu.to_colmap(images, database, pairs="none", **OPTIONS)
    command = ["exhaustive_matcher", "--database_path", str(database)]
    assert colmap_main(command) == 0 and len(named_pairs(database, "config = 0")) == 3
    advice = capsys.readouterr().out.split("--exact is ")[1].split()
    assert colmap_main([*command, *advice]) == 0 and not named_pairs(database, "config = 0")


@pytest.mark.usefixtures("screened")
@pytest.mark.parametrize("guided", [False, True])
def test_a_run_in_parts_and_other_batches_gives_the_same_rows(
    images, tmp_path, monkeypatch, guided
):
    assert siftgpu.to_colmap(images, tmp_path / "plain", guided=guided, **OPTIONS).skipped == 3
    for name in "SOFTWARE_PACE", "GPU_PACE":
        monkeypatch.setattr(stream, name, stream.Pace(2, 2**19, 2**40, ahead=1))
    (tmp_path / "list").write_text("0.png\n1.png\n")
    parts = tmp_path / "parts"
    siftgpu.to_colmap(images, parts, image_list=tmp_path / "list", guided=guided, **OPTIONS)
    siftgpu.to_colmap(images, parts, pairs="none")
    assert siftgpu.to_colmap(images, parts).matched == 5
    assert rows(parts) == rows(tmp_path / "plain")


@pytest.mark.usefixtures("screened")
def test_keypoints_that_another_program_replaced_have_no_signs(images, tmp_path):
    for name, exact in ("db", False), ("exact", True):
        siftgpu.to_colmap(images, tmp_path / name, pairs="none", exact=exact, **OPTIONS)
        for table in "keypoints", "descriptors":
            for image, count, data in query(
                tmp_path / name, f"SELECT image_id, rows, data FROM {table}"
            ):
                backwards = np.frombuffer(data, np.uint8).reshape(count, -1)[::-1].tobytes().hex()
                query(
                    tmp_path / name,
                    f"UPDATE {table} SET data = x'{backwards}' WHERE image_id = {image}",
                )
        report = siftgpu.to_colmap(images, tmp_path / name)
        assert (report.extracted, report.skipped, report.verified) == (0, 0, 3)
    assert rows(tmp_path / "db") == rows(tmp_path / "exact")


@pytest.mark.usefixtures("screened")
@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.parametrize(("stored", "version"), [("0.2.0", 2), ("v3", VERSION)])
def test_a_stored_collection_goes_on_as_it_began(kind, stored, version, tmp_path):
    shutil.unpack_archive(DATA / f"outputs-{stored}.zip", tmp_path)
    job, name = JOBS[kind]
    output = tmp_path / kind / ("" if name else "database.db")
    before = first_matches(output / name)
    for seed in range(2):
        save(tmp_path / f"images/other{seed}.png", texture(7 + seed, (72, 96)))
    report = job(tmp_path / "images", output)
    assert (report.extracted, report.matched, first_matches(output / name)) == (2, 5, before)
    assert (report.exact, report.skipped) == ((True, 0) if version == 2 else (False, 5))
    notes = dict(query(output / name, "SELECT * FROM siftgpu"))
    assert (notes["version"], "exact" in json.loads(notes["settings"])["pairs"]) == (
        version,
        version > 2,
    )


def view(features):
    return features.descriptors, ImageView(
        None, None, SIZE, features.xy, features.frames, np.float32(features.sign)
    )


def test_a_small_overlap_is_matched_but_not_as_many_matches_that_disagree():
    random, count = np.random.default_rng(0), screening.LEAST_FEATURES
    a, seen, other = (photograph(scene(count, s), step) for s, step in ((0, 0), (0, 1), (1, 1)))
    scales, signs = random.uniform(1, 3, count), random.choice([-1, 1], count).astype(np.int8)
    corner = np.argsort(np.linalg.norm(a.xy - (100, 100), axis=1))[:50]
    other.descriptors[corner] = seen.descriptors[corner]
    scattered = replace(other, keypoints=other.keypoints.copy())
    other.keypoints[corner] = seen.keypoints[corner]
    views = [replace(each, sign=signs) for each in (a, other, scattered)]
    for each in views:
        each.keypoints[:, 2] = scales
    store = MemoryStore(dict(enumerate(map(view, views))))
    with closing(Worker(make_config())) as worker:
        weak, false = worker.match([(0, 1), (0, 2)], store, PairOptions(local_affine=False))
    assert (weak.skipped, false.skipped, len(false.matches)) == (False, True, 0)
    assert weak.matches.pairs.tolist() == [[row, row] for row in sorted(corner)]
