"""Runs a collection through its stages: start, extract, choose, match and finish."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import fields
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from siftgpu import cuda
from siftgpu.collection import findings
from siftgpu.collection.executors.start import started
from siftgpu.collection.extras import require
from siftgpu.collection.identity.missing import find_missing
from siftgpu.collection.identity.names import claim_video, follow_folders, refuse_as_queries
from siftgpu.collection.inputs.photos import Inputs
from siftgpu.collection.options import CameraOptions, ChoiceOptions, InputOptions, as_path
from siftgpu.collection.outputs.database import JobDatabase
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.pairs.choosing import PairChooser, PairFiles
from siftgpu.collection.report import Report, Watcher
from siftgpu.collection.resume.database import DatabaseOutput
from siftgpu.collection.resume.images import fill
from siftgpu.collection.resume.settings import Settings, resolve
from siftgpu.collection.sources import Failure, video_of
from siftgpu.collection.values import ImagePair
from siftgpu.config import Config
from siftgpu.errors import ArgumentError, FileError
from siftgpu.host.options import declared, refuse_unknown
from siftgpu.images.folders import is_video

PathLike = str | os.PathLike[str]
D = TypeVar("D", bound=JobDatabase)


class Job:
    """Does one run, as the only writer of its output. Arguments are checked before it writes."""

    def __init__(
        self,
        images: PathLike,
        options: Mapping[str, Any],
        ray: str | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """`options` holds only the keywords that the user gave; the output has the others."""
        self._images, self._options, self._ray = as_path("images", images), options, ray
        self._watcher, self._report = watcher or Watcher(), Report()
        self._choice = ChoiceOptions(**self._given(ChoiceOptions))
        self._stack = ExitStack()

    def _given(self, kind: type[Any]) -> dict[str, Any]:
        """Pick the user's keywords that are fields of this dataclass."""
        known = {each.name for each in fields(kind)}
        return {name: value for name, value in self._options.items() if name in known}

    def to_colmap(self, path: PathLike) -> Report:
        from siftgpu.collection.outputs.colmap.database import ColmapDatabase

        path, report = as_path("database", path), self._report
        with self._stack:
            with report.stage("start"):
                cameras = CameraOptions(**self._given(CameraOptions))
                self._check_names(*declared(CameraOptions))
                database = self._start(ColmapDatabase, path, None)
                sources = self._inputs.sources
                sources[:] = [each for each in sources if each.name not in database.foreign]
                output = self._follow_folders(database)
                database.cameras.begin(cameras, sources)
                report.verified = 0
            self._extract_and_match(output)
            with report.stage("finish"):
                report.cameras = database.cameras.records()
                findings.report_cameras(report, database, self._names)
                self._finish(database)
        return report

    def match_colmap(self, path: PathLike) -> Report:
        """Match the features that a database holds, as COLMAP's matchers do. No photo is read."""
        from siftgpu.collection.outputs.colmap.database import ColmapDatabase

        path, report = as_path("database", path), self._report
        with self._stack:
            with report.stage("start"):
                stored, self._stored_names = ColmapDatabase.peek(path)
                if stored is None:
                    raise FileError(f"{path} is not a database with features of siftgpu")
                settings = resolve(self._given(Config), self._given(PairOptions), stored, path)
                self._inputs = Inputs([], InputOptions(), path.parent)
                database = self._open(ColmapDatabase, path, settings, has_work=False)
                self._workers.expect(settings.pairs, database.verifies)
                database.finish_images()
                self._pair_among(database.usable())
                report.verified = 0
            self._choose_and_match(database)
            with report.stage("finish"):
                findings.report_cameras(report, database, self._names)
                self._finish(database)
        return report

    def to_hloc(self, folder: PathLike, queries: PathLike | None = None) -> Report:
        path = as_path("folder", folder)
        with self._stack:
            with self._report.stage("start"):
                self._check_names()
                require("h5py", "hloc")
                from siftgpu.collection.outputs.hloc import DATABASE, HlocFolder

                asking = None if queries is None else as_path("queries", queries)
                database = self._start(HlocFolder, path / DATABASE, asking)
                refuse_as_queries(database, self._inputs.sources, self._images)
                output = self._follow_folders(database)
            chosen = self._extract_and_match(output)
            with self._report.stage("finish"):
                usable = (s for s in self._inputs.sources if s.query and s.name in self._ids)
                asked = {self._ids[each.name]: each for each in usable}
                if self._done and (asked or not asking):  # a failed run keeps the old lists
                    database.export(self._names, chosen)
                    if asking:
                        database.export_queries(asked)
                advice = "hloc would give them a pinhole camera, in place of EQUIRECTANGULAR"
                findings.report_spheres(self._report, database, self._names, set(), advice)
                self._finish(database)
        return self._report

    def _check_names(self, *more: str) -> None:
        kinds = Config, PairOptions, InputOptions, ChoiceOptions
        refuse_unknown(self._options, ["preset", *more, *chain(*map(declared, kinds))])

    def _start(self, kind: type[D], path: Path, queries: Path | None) -> D:
        """Settle the options, list the inputs, and open the output with its workers."""
        stored, self._stored_names = kind.peek(path)
        settings = resolve(self._given(Config), self._given(PairOptions), stored, path)
        options = InputOptions(**self._given(InputOptions))
        if not (is_video(self._images) or self._images.is_dir()):
            raise FileError(f"{self._images} is not a folder or a video")
        if queries and not queries.is_dir():
            raise FileError(f"{queries} is not a folder")
        frames = path.parent / "frames"
        self._inputs = inputs = Inputs([self._images], options, frames, queries, skip_still=True)
        self._report.passed_over = dict(inputs.passed_over)
        self._require_inputs()
        if queries and set(self._choice.pairs or self._default_pairs()) == {"sequential"}:
            raise ArgumentError("queries are in no sequence; add retrieval or spatial to pairs")
        database = self._open(kind, path, settings, has_work=stored is None)
        inputs.admit_videos(partial(claim_video, database), path)
        self._require_inputs()
        return database

    def _open(self, kind: type[D], path: Path, settings: Settings, *, has_work: bool) -> D:
        """Check the lists of pairs, start the workers, and open the output."""
        asked = self._choice.pairs or self._default_pairs()
        self._report.exact = settings.pairs.exact
        self._methods = [each for each in asked if isinstance(each, str)]
        self._files = [each for each in asked if isinstance(each, Path)]
        self._listed = None if self._inputs.videos else self._read_files(self._inputs.names)
        workers = started(settings.config, self._ray, has_work=has_work)
        self._workers = self._stack.enter_context(workers)
        return self._stack.enter_context(kind.open(path, settings))

    def _require_inputs(self) -> None:
        inputs = self._inputs
        if not (inputs.sources or inputs.videos):
            raise FileError(str(next(iter(inputs.unusable), f"{self._images} holds only masks")))

    def _default_pairs(self) -> tuple[str, ...]:
        """Pair all photos, or a video's frames in order, and several videos by retrieval too."""
        if not (videos := {video.stem for video in self._inputs.videos}):
            return ("exhaustive",)
        alone = len(videos.union(map(video_of, self._stored_names))) == 1
        return ("sequential",) if alone else ("sequential", "retrieval")

    def _read_files(self, names: list[str]) -> PairFiles | None:
        if not self._files:
            return None
        return PairFiles(self._files, names + self._stored_names, self._inputs.folders, self._stack)

    def _follow_folders(self, database: JobDatabase) -> DatabaseOutput:
        """Give each photo one name for the rest of the run, and the output to extract into."""
        longer_names = self._stack.enter_context(follow_folders(database, self._inputs.sources))
        return DatabaseOutput(database, longer_names, self._choice.prune)

    def _extract_and_match(self, output: DatabaseOutput) -> Iterator[ImagePair]:
        """Bring the images and then the pairs up to date, and give this run's pairs."""
        database, report, before = output.database, self._report, cuda.done.copy()
        with report.stage("extract"):
            if self._methods != ["none"] or self._files:
                self._workers.expect(database.settings.pairs, database.verifies)
            self._done = self._extract(output)
            gone = self._sort_other_images(output)
            database.finish_images()
        chosen = self._choose_and_match(database)
        if gone:  # only now, so that a run that fails drops nothing
            for image in gone.values():
                database.drop(image)
            database.finish_images()
        report.pruned = [*output.pruned, *gone]
        report.cuda = {kind: cuda.done[kind] - before[kind] for kind in ("pairs", "photos")}
        return chosen

    def _choose_and_match(self, database: JobDatabase) -> Iterator[ImagePair]:
        """Choose this run's pairs, match those that are not done, and give them all."""
        report, bridges = self._report, list[ImagePair]()
        with report.stage("choose"):
            listed = self._listed or self._read_files(list(self._ids))
            asking = {source.name for source in self._inputs.sources if source.query}
            neighbours, progress = self._choice.neighbours, self._watcher.progress
            chooser = PairChooser(database, self._workers, self._ids, asking, neighbours, progress)
            chosen, report.pairs = chooser.choose(self._methods, listed, self._stack)
        with report.stage("match"):
            self._match(database, chosen(), report.pairs)
            with closing(chooser.bridge_rounds(self._methods, chosen)) as rounds:
                for pairs in rounds:
                    self._match(database, pairs, len(pairs))
                    bridges += pairs
            report.pairs += len(bridges)
            report.bridges = len(bridges)
            database.pairs.clear_redone()
            database.commit()
        return chain(chosen(), bridges)

    def _extract(self, output: DatabaseOutput) -> set[str]:
        """Extract what is new or changed, and give the names of the images that are up to date."""
        database, done = output.database, set()
        config = database.settings.config
        with (
            closing(self._inputs.batches()) as batches,
            closing(fill(output, batches, config, self._workers.extract)) as results,
            self._watcher.progress(self._inputs.expected, "images") as advance,
        ):
            for result in results:
                advance()
                if isinstance(result, Failure):
                    self._report.failed.append(result.record())
                    self._watcher.failed(result)
                    continue
                done.add(result.source.name)
                if result.summary:
                    self._report.add_image(result.summary)
                database.commit_if_due()
        self._report.still = sum(video.still for video in self._inputs.videos)
        return done

    def _sort_other_images(self, output: DatabaseOutput) -> dict[str, int]:
        """Decide which images that this run did not meet are paired too, and give those to prune.

        All are paired, except those that failed, are gone from this run's folders, or get pruned.
        """
        database, inputs, report = output.database, self._inputs, self._report
        others = {name: image for name, image in database.names().items() if name not in self._done}
        missing = find_missing(database.origins, others, inputs.folders)
        given = {Path(os.path.realpath(folder)) for folder in inputs.folders}
        videos = {video.stem for video in inputs.videos}
        gone, left_out = [], set()
        for name, (certain, folder) in missing.items():
            from_here = folder in given or video_of(name) in videos
            if certain and (from_here or not video_of(name)):  # frames can be made again
                gone.append(name)
                if from_here or self._choice.prune:
                    left_out.add(name)
        pruning = self._choice.prune and bool(self._done)
        findings.report_missing(report, database, set(missing), set(gone), pruning)
        failed = {os.path.realpath(each["image"]) for each in report.failed}
        for name in others.keys() - output.longer_names.values() if failed else ():
            if database.origins.file(others[name], name) in failed:
                left_out.add(name)
        self._pair_among({name: i for name, i in database.usable().items() if name not in left_out})
        return {name: others[name] for name in gone} if pruning else {}

    def _pair_among(self, ids: dict[str, int]) -> None:
        self._ids, self._names = ids, {image: name for name, image in ids.items()}
        self._report.images = len(ids)

    def _match(self, database: JobDatabase, pairs: Iterable[ImagePair], count: int) -> None:
        """Match and store those of the `count` pairs that are not done."""
        with self._watcher.progress(count, "pairs") as advance:

            def not_done() -> Iterator[ImagePair]:
                for pair in pairs:
                    if pair in database.pairs:
                        advance()
                    else:
                        yield pair

            todo = not_done()
            if (first := next(todo, None)) is None:
                return  # without opening a device
            results = self._workers.match(chain([first], todo), database, database.settings.pairs)
            with closing(results):
                for matched in results:
                    database.put_pair(matched)
                    self._report.add_pair(matched)
                    database.commit_if_due()
                    advance()

    def _finish(self, database: JobDatabase) -> None:
        report, names = self._report, self._names
        report.located = sum(image in names for image, _, _ in database.positions())
        report.folders = [str(folder) for folder in database.origins.folders()]
        findings.report_copies(report, database, names)
        if report.pairs:
            findings.report_pieces(report, database, names, self._methods)
        self._stack.close()
