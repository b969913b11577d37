"""One run from photos to matched pairs: its stages, and the one writer of its output."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from siftgpu.collection.executors.start import start
from siftgpu.collection.extras import require
from siftgpu.collection.inputs.photos import Inputs, is_video
from siftgpu.collection.options import CameraOptions, ChoiceOptions, InputOptions, as_path
from siftgpu.collection.outputs.ledger import Ledger
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.pairs import graph
from siftgpu.collection.pairs.choosing import Chooser, PairFiles
from siftgpu.collection.report import Report, Watcher
from siftgpu.collection.resume import fill
from siftgpu.collection.settings import resolve
from siftgpu.collection.sources import Failure, some_of
from siftgpu.collection.values import Pair
from siftgpu.config import Config
from siftgpu.cuda import starting
from siftgpu.errors import ArgumentError, FileError, SiftWarning
from siftgpu.host.options import declared, refuse_unknown

PathLike = str | os.PathLike[str]
L = TypeVar("L", bound=Ledger)


class Job:
    """Nothing is written until the arguments are known to be usable."""

    def __init__(
        self,
        images: PathLike,
        options: Mapping[str, Any],
        ray: str | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """`options` holds only the keywords that the user gave."""
        self._images, self._options, self._ray = as_path("images", images), options, ray
        self._watcher, self._report = watcher or Watcher(), Report()
        self._choice = ChoiceOptions(**self._given(ChoiceOptions))
        self._stack = ExitStack()

    def _given(self, kind: type[Any]) -> dict[str, Any]:
        known = {each.name for each in fields(kind)}
        return {name: value for name, value in self._options.items() if name in known}

    def to_colmap(self, database: PathLike) -> Report:
        from siftgpu.collection.outputs.colmap.database import ColmapDatabase

        path, report = as_path("database", database), self._report
        with self._stack:
            with report.stage("start"):
                cameras = CameraOptions(**self._given(CameraOptions))
                self._check_names(*declared(CameraOptions))
                ledger = self._start(ColmapDatabase, path, None)
                sources = self._inputs.sources
                sources[:] = [each for each in sources if each.name not in ledger.foreign]
                ledger.follow(sources)
                ledger.cameras.begin(cameras, sources)
                report.verified = 0
            self._fill(ledger)
            with report.stage("finish"):
                report.cameras = ledger.cameras.records()
                self._finish(ledger)
        return report

    def to_hloc(self, folder: PathLike, queries: PathLike | None = None) -> Report:
        path = as_path("folder", folder)
        with self._stack:
            with self._report.stage("start"):
                self._check_names()
                require("h5py", "hloc")
                from siftgpu.collection.outputs.hloc import LEDGER, HlocFolder

                asking = None if queries is None else as_path("queries", queries)
                ledger = self._start(HlocFolder, path / LEDGER, asking)
                ledger.follow(self._inputs.sources)
            chosen = self._fill(ledger)
            with self._report.stage("finish"):
                ledger.export({image: name for name, image in self._ids.items()}, chosen)
                if asking:
                    usable = (s for s in self._inputs.sources if s.query and s.name in self._ids)
                    ledger.export_queries({self._ids[each.name]: each for each in usable})
                self._finish(ledger)
        return self._report

    def _check_names(self, *more: str) -> None:
        kinds = Config, PairOptions, InputOptions, ChoiceOptions
        refuse_unknown(self._options, ["preset", *more, *chain(*map(declared, kinds))])

    def _start(self, kind: type[L], path: Path, queries: Path | None) -> L:
        stored, self._stored_names = kind.peek(path)
        settings = resolve(self._given(Config), self._given(PairOptions), stored, path)
        options, video = InputOptions(**self._given(InputOptions)), is_video(self._images)
        if not (video or self._images.is_dir()):
            raise FileError(f"{self._images} is not a folder or a video")
        if queries and not queries.is_dir():
            raise FileError(f"{queries} is not a folder")
        asked = self._choice.pairs or ("sequential" if video else "exhaustive",)
        self._methods = [each for each in asked if isinstance(each, str)]
        self._files = [each for each in asked if isinstance(each, Path)]
        if queries and not self._files and set(self._methods) == {"sequential"}:
            raise ArgumentError("queries are in no sequence; add retrieval or spatial to pairs")

        self._inputs = inputs = Inputs([self._images], options, path.parent / "frames", queries)
        self._report.passed_over = dict(inputs.passed_over)
        if not (inputs.sources or inputs.videos):
            raise FileError(str(next(iter(inputs.unusable), f"{self._images} holds only masks")))
        self._listed = None if video else self._read_files(inputs.names)
        workers = start(settings.config, self._ray, has_work=stored is None)
        self._workers = self._stack.enter_context(closing(workers))
        ledger = self._stack.enter_context(kind.open(path, settings))
        ledger.prune = self._choice.prune
        return ledger

    def _read_files(self, names: list[str]) -> PairFiles | None:
        if not self._files:
            return None
        return PairFiles(self._files, names + self._stored_names, self._inputs.folders, self._stack)

    def _fill(self, ledger: Ledger) -> Iterator[Pair]:
        """Gives this run's pairs."""
        report, bridges, before = self._report, list[Pair](), starting.done.copy()
        with report.stage("extract"):
            if self._methods != ["none"] or self._files:
                self._workers.expect(ledger.settings.pairs, ledger.verifies)
            self._settle(ledger, self._extract(ledger))
            ledger.finish_images()
        with report.stage("choose"):
            listed = self._listed or self._read_files(list(self._ids))
            asking = {source.name for source in self._inputs.sources if source.query}
            neighbours, progress = self._choice.neighbours, self._watcher.progress
            chooser = Chooser(ledger, self._workers, self._ids, asking, neighbours, progress)
            chosen, report.pairs = chooser.choose(self._methods, listed, self._stack)
        with report.stage("match"):
            self._match(ledger, chosen(), report.pairs)
            with closing(chooser.bridges(self._methods, chosen)) as rounds:
                for pairs in rounds:
                    self._match(ledger, pairs, len(pairs))
                    bridges += pairs
            report.pairs += len(bridges)
            report.bridges = len(bridges)
            ledger.finish_pairs()
        report.cuda = {kind: starting.done[kind] - before[kind] for kind in ("pairs", "photos")}
        return chain(chosen(), bridges)

    def _extract(self, ledger: Ledger) -> set[str]:
        """Gives the names of the images that are up to date now."""
        done = set()
        with (
            closing(self._inputs.batches()) as batches,
            closing(
                fill(ledger, batches, ledger.settings.config, self._workers.extract)
            ) as results,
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
                ledger.commit_if_due()
        return done

    def _settle(self, ledger: Ledger, done: set[str]) -> None:
        """Decide about the output's other images: most are paired too, and some are gone."""
        inputs, report = self._inputs, self._report
        others = {name: image for name, image in ledger.names().items() if name not in done}
        folders = [*inputs.folders, *(video.folder for video in inputs.videos)]
        missing = ledger.origins.missing(others, folders)
        if self._choice.prune:
            for name in missing:
                ledger.drop(name)
        elif missing:
            report.missing = sorted(missing)
            _warn(
                f"{ledger.path} holds photos that are gone: {some_of(report.missing)}; "
                "--prune drops them"
            )
        failed = {os.path.realpath(each["image"]) for each in report.failed}
        left_out = {name for name, from_here in missing.items() if from_here}
        left_out.update(
            n for n, i in others.items() if failed and ledger.origins.file(i, n) in failed
        )
        self._ids = {name: i for name, i in ledger.usable().items() if name not in left_out}
        report.images, report.pruned = len(self._ids), ledger.pruned

    def _match(self, ledger: Ledger, pairs: Iterable[Pair], count: int) -> None:
        with self._watcher.progress(count, "pairs") as advance:

            def missing() -> Iterator[Pair]:
                for pair in pairs:
                    if ledger.has_pair(pair):
                        advance()
                    else:
                        yield pair

            todo = missing()
            if (first := next(todo, None)) is None:
                return  # without opening a device
            results = self._workers.match(chain([first], todo), ledger, ledger.settings.pairs)
            with closing(results):
                for matched in results:
                    ledger.put_pair(matched)
                    self._report.add_pair(matched)
                    ledger.commit_if_due()
                    advance()

    def _finish(self, ledger: Ledger) -> None:
        report, names = self._report, {image: name for name, image in self._ids.items()}
        report.located = sum(image in names for image, _, _ in ledger.positions())
        report.folders = [str(folder) for folder in ledger.origins.folders()]
        if report.pairs:
            pieces = graph.pieces(names, ledger.overlaps())
            report.unmatched = sorted(names[each[0]] for each in pieces if len(each) == 1)
            report.pieces = [len(each) for each in pieces if len(each) > 1]
            if report.unmatched:
                _warn(f"these photos matched no other: {some_of(report.unmatched)}")
            if len(report.pieces) > 1:
                told = [f"{len(p)} with {names[p[0]]}" for p in pieces if len(p) > 1]
                _warn(
                    f"the photos form {len(told)} groups that do not match each other, and will "
                    f"give as many models: {some_of(told, 5)}"
                )
        self._stack.close()


def _warn(message: str) -> None:
    warnings.warn(message, SiftWarning, stacklevel=2)
