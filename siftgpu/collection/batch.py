"""Extracting from many images into a store: skip the bad, reuse the done, overlap the writing."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from siftgpu.collection.outputs.folder import Store
from siftgpu.collection.sources import Failure, Source
from siftgpu.collection.summary import Summary
from siftgpu.errors import FileError, SiftError
from siftgpu.features import Features
from siftgpu.host.files import make_folder

Extractor = Callable[[Sequence[Source]], Iterable[Features | SiftError]]  # lazy, and in order

_WRITERS = 4
_BACKLOG = 16  # results that may wait for the disk
_HOPELESS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # the next file would fail the same way


@dataclass(frozen=True)
class Done:
    """An image whose features are in the store."""

    source: Source
    output: Path
    summary: Summary
    reused: bool = False


def fill(
    store: Store, sources: Sequence[Source], extract: Extractor
) -> Generator[Done | Failure, None, None]:
    """Bring the store up to date. Yields once per source, first for those that need no work."""
    make_folder(store.folder)
    unfinished = store.unfinished(sources)
    options = store.config.recorded()
    owners: dict[str, Source] = {}
    todo: dict[Source, str] = {}
    for source in sources:
        output = store.path(source)
        owner = owners.setdefault(os.path.normcase(output), source)
        if owner is not source:
            clash = f"{source.path} would overwrite {output}, the output of {owner.path}"
            yield Failure(source.path, f"{clash}; extract it to another folder")
            continue
        try:
            stamp = source.stamp(options)
        except FileError as error:
            yield Failure(source.path, str(error))
            continue
        if summary := store.lookup(source, stamp):
            yield Done(source, output, summary, reused=True)
        else:
            todo[source] = stamp
    if todo:
        yield from _write_all(store, todo, extract(list(todo)))
    for path in unfinished:  # only now: a run beside this one has had time to finish its own
        path.unlink(missing_ok=True)


def _write_all(
    store: Store, todo: dict[Source, str], results: Iterable[Features | SiftError]
) -> Iterator[Done | Failure]:
    backlog: deque[Future[Done | Failure]] = deque()
    with ThreadPoolExecutor(_WRITERS, "siftgpu-write") as writers:
        for (source, stamp), result in zip(todo.items(), results, strict=True):
            backlog.append(writers.submit(_write, store, source, stamp, result))
            while backlog and (backlog[0].done() or len(backlog) > _BACKLOG):
                yield backlog.popleft().result()
        for future in backlog:
            yield future.result()


def _write(
    store: Store, source: Source, stamp: str, result: Features | SiftError
) -> Done | Failure:
    if isinstance(result, SiftError):
        return Failure(source.path, str(result))
    try:
        return Done(source, store.path(source), store.write(source, stamp, result))
    except SiftError as error:
        if getattr(error.__cause__, "errno", None) in _HOPELESS:
            raise
        return Failure(source.path, str(error))
