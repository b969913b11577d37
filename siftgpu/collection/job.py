"""The stages of a job, and the one writer of its output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from siftgpu.collection import pairs
from siftgpu.collection.executors.start import start
from siftgpu.collection.extras import require
from siftgpu.collection.outputs.ledger import Ledger
from siftgpu.collection.report import Report, Watcher
from siftgpu.collection.settings import resolve
from siftgpu.collection.sources import Failure, Source, collect
from siftgpu.collection.values import Pair
from siftgpu.errors import ArgumentError, FileError, SiftError
from siftgpu.features import DESCRIPTOR_SIZE, Floats

PathLike = str | os.PathLike[str]
Pairs = Callable[[], Iterator[Pair]]  # gives the same pairs each time
_METHODS = ("exhaustive", "sequential", "retrieval")


class Job:
    """One run over a folder. Nothing is written until the arguments are known to be usable."""

    def __init__(
        self,
        images: PathLike,
        options: Mapping[str, Any],
        pairing: PathLike = "exhaustive",
        masks: PathLike | None = None,
        ray: str | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        resolve(options, None, Path())  # checks them
        self._folder = _folder("images", images)
        self._masks = None if masks is None else _folder("masks", masks)
        self._pairing = pairing if pairing in _METHODS else _path("pairs", pairing)
        self._given, self._ray = options, ray
        self._watcher, self._report = watcher or Watcher(), Report()
        self._listed: pairs.Listed | None = None
        self._ids: dict[str, int] = {}  # the images whose features are up to date

    def to_colmap(self, database: PathLike, single_camera: bool) -> Report:
        path = _path("database", database)
        with ExitStack() as stack:
            with self._report.stage("start"):
                from siftgpu.collection.outputs.colmap import ColmapDatabase

                self._settings = resolve(self._given, ColmapDatabase.settings_in(path), path)
                self._start(stack)
                ledger = stack.enter_context(ColmapDatabase.open(path, self._settings))
            ledger.single_camera, self._report.verified = single_camera, 0
            self._fill(ledger)
            with self._report.stage("finish"):
                stack.close()
        return self._report

    def to_hloc(self, folder: PathLike) -> Report:
        path = _path("folder", folder)
        with ExitStack() as stack:
            with self._report.stage("start"):
                require("h5py", "hloc")
                from siftgpu.collection.outputs.hloc import LEDGER, HlocFolder

                self._settings = resolve(self._given, HlocFolder.settings_in(path / LEDGER), path)
                self._start(stack)
                ledger = stack.enter_context(HlocFolder.open(path / LEDGER, self._settings))
            chosen = self._fill(ledger)
            with self._report.stage("finish"):
                ledger.export({image: name for name, image in self._ids.items()}, chosen())
                stack.close()
        return self._report

    def _start(self, stack: ExitStack) -> None:
        self._sources, self._unusable = collect([self._folder], self._masks)
        if not self._sources:
            raise FileError(str(next(iter(self._unusable), f"{self._folder} holds only masks")))
        if isinstance(self._pairing, Path):
            names = {source.name for source in self._sources}
            names.update(each.path.relative_to(self._folder).as_posix() for each in self._unusable)
            listed = pairs.Listed(pairs.read(self._pairing, names))
            self._listed = stack.enter_context(closing(listed))
        self._workers = stack.enter_context(closing(start(self._settings.config, self._ray)))

    def _fill(self, ledger: Ledger) -> Pairs:
        with self._report.stage("extract"):
            self._extract(ledger, self._outdated(ledger))
            ledger.commit()
        with self._report.stage("choose"):
            self._report.images = count = len(self._ids)
            chosen = self._choose(ledger)
            every = self._pairing == "exhaustive"  # may be too many to count one by one
            self._report.pairs = count * (count - 1) // 2 if every else sum(1 for _ in chosen())
        with self._report.stage("match"):
            self._match(ledger, chosen)
            ledger.commit()
        return chosen

    def _fail(self, failure: Failure) -> None:
        self._report.failed.append(failure.record())
        self._watcher.failed(failure)

    def _outdated(self, ledger: Ledger) -> dict[Source, str]:
        """The sources to extract, with their stamps. The other usable ones get their ids."""
        for failure in self._unusable:
            self._fail(failure)
        stored = {name: (image, stamp) for name, image, stamp in ledger.images()}
        options, todo = self._settings.config.recorded(), {}
        for source in self._sources:
            try:
                ledger.check_name(source.name)
                stamp = source.stamp(options)
            except FileError as error:
                self._fail(Failure(source.path, str(error)))
                continue
            image, before = stored.get(source.name, (0, None))
            if before == stamp:
                self._ids[source.name] = image
            else:
                todo[source] = stamp
        return todo

    def _extract(self, ledger: Ledger, todo: dict[Source, str]) -> None:
        if not todo:
            return
        with (
            closing(self._workers.extract(list(todo))) as results,
            self._watcher.progress(len(todo), "images") as advance,
        ):
            for (source, stamp), result in zip(todo.items(), results, strict=True):
                advance()
                if isinstance(result, SiftError):
                    self._fail(Failure(source.path, str(result)))
                    continue
                try:
                    self._ids[source.name] = ledger.put_image(source, stamp, result)
                except FileError as error:
                    self._fail(Failure(source.path, str(error)))
                    continue
                self._report.add_image(result)
                ledger.commit_if_due()

    def _choose(self, ledger: Ledger) -> Pairs:
        if self._listed:
            return partial(self._listed.among, self._ids)
        images = pairs.in_order(self._ids)
        if self._pairing == "retrieval":
            return self._retrieve(ledger, images)
        return partial(
            pairs.sequential if self._pairing == "sequential" else pairs.exhaustive, images
        )

    def _retrieve(self, ledger: Ledger, images: list[int]) -> Pairs:
        from siftgpu.retrieval import vlad as retrieval

        if len(images) <= retrieval.NEIGHBOURS + 1:
            return partial(pairs.exhaustive, images)
        # New words would give the old images other neighbours, all to be matched.
        if len(images) >= 2 * (ledger.recall("images behind the words") or 0):
            ledger.note("words", retrieval.learn(images, ledger.descriptors).tobytes())
            ledger.note("images behind the words", len(images))
        words = np.frombuffer(ledger.recall("words"), np.float32).reshape(-1, DESCRIPTOR_SIZE)

        def vectors() -> Iterator[Floats]:
            with self._watcher.progress(len(images), "images") as advance:
                for image in images:
                    yield retrieval.aggregate(ledger.descriptors(image), words)
                    advance()

        return partial(
            pairs.neighbouring, images, retrieval.neighbours(vectors(), ledger.path.parent)
        )

    def _match(self, ledger: Ledger, chosen: Pairs) -> None:
        with self._watcher.progress(self._report.pairs, "pairs") as advance:

            def missing() -> Iterator[Pair]:
                for pair in chosen():
                    if ledger.has_pair(pair):
                        advance()
                    else:
                        yield pair

            todo = missing()
            if (first := next(todo, None)) is None:
                return  # without opening a device
            results = self._workers.match(chain([first], todo), ledger, self._settings.pairs)
            with closing(results):
                for matched in results:
                    ledger.put_pair(matched)
                    self._report.add_pair(matched)
                    ledger.commit_if_due()
                    advance()


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{name} must be text or a path, not {type(value).__name__}")
    return Path(value)


def _folder(name: str, value: object) -> Path:
    if not (folder := _path(name, value)).is_dir():
        raise FileError(f"{folder} is not a folder")
    return folder
