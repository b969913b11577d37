"""An image as a word and a code for each feature. The code tells where in its word's cell it is."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import DESCRIPTOR_SIZE
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import EVERYTHING, Commands
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import Buffer, Fence, HostBuffer
from siftgpu.host.ordered import OrderedQueue
from siftgpu.retrieval.vocabulary import Assign, Descriptors, Vocabulary
from siftgpu.shaderbag import ShaderBag, constant

MOST_FEATURES = 2048  # of an image. The search's work grows with the square of this.
_CODE_BYTES = DESCRIPTOR_SIZE // 8
_BATCH_ROWS, _BATCH_IMAGES = 2**17, 256  # the rows fill the 16 MiB that a block is sure to span
_SOFTWARE_ROWS = 2**14  # under a second of work, for which Ctrl-C has to wait
_THREADS = 2  # one packs a batch while the other has the device


class Signature(NamedTuple):
    words: NDArray[np.uint16]
    codes: NDArray[np.uint8]  # 128 bits for each

    def blob(self) -> bytes:
        """The codes, and then the words as little-endian."""
        return self.codes.tobytes() + self.words.astype("<u2").tobytes()

    @classmethod
    def parse(cls, blob: bytes) -> Signature:
        data = np.frombuffer(blob, np.uint8)
        end = len(data) // (_CODE_BYTES + 2) * _CODE_BYTES
        return cls(data[end:].view("<u2"), data[:end].reshape(-1, _CODE_BYTES))


def describe(
    context: Context, images: Iterable[Descriptors], vocabulary: Vocabulary, assign: Assign
) -> Generator[Signature, None, None]:
    """`images` is advanced on the caller's thread, while the device works on earlier ones."""

    def signatures(batch: Sequence[Descriptors]) -> list[Signature]:
        rows = np.concatenate(batch)
        labels = assign(rows, vocabulary.words)
        codes = context.call(lambda: context.resident(_Coder).codes(rows, labels, vocabulary))
        words, ends = labels.astype(np.uint16), accumulate(map(len, batch), initial=0)
        return [Signature(words[start:end], codes[start:end]) for start, end in pairwise(ends)]

    with OrderedQueue[list[Signature]](_THREADS, "siftgpu-describe", wait=False) as queue:
        for batch in _batches(images, _SOFTWARE_ROWS if context.traits.software else _BATCH_ROWS):
            queue.put(signatures, batch)
            for done in queue.results(2 * _THREADS):
                yield from done
        for done in queue.results():
            yield from done


def _batches(images: Iterable[Descriptors], most_rows: int) -> Iterator[list[Descriptors]]:
    batch: list[Descriptors] = []
    rows = 0
    for image in images:
        if rows + len(image) > most_rows or len(batch) == _BATCH_IMAGES:
            yield batch
            batch, rows = [], 0
        batch.append(image)
        rows += len(image)
    if batch:
        yield batch


class _Coder:
    """A context's storage for retrieval_codes.comp."""

    def __init__(self, context: Context) -> None:
        self._context, self._scratch = context, Scratch(context)

    def codes(
        self, rows: Descriptors, labels: NDArray[np.int32], vocabulary: Vocabulary
    ) -> NDArray[np.uint8]:
        if not len(rows):
            return np.empty((0, _CODE_BYTES), np.uint8)
        context, scratch = self._context, self._scratch
        axes = vocabulary.axes.reshape(DESCRIPTOR_SIZE, -1, 4).swapaxes(0, 1).astype(np.float32)
        blocks = {"codes": scratch.array("codes", (len(rows), _CODE_BYTES), np.uint8, HostBuffer)}
        inputs: list[tuple[str, NDArray[Any], type[Buffer]]] = [
            ("descriptors", rows, HostBuffer),  # which is read only once
            ("labels", labels, Buffer),
            ("words", vocabulary.words, Buffer),
            ("axes", axes, Buffer),
        ]
        for name, data, kind in inputs:
            blocks[name] = scratch.array(name, data.shape, data.dtype, kind)
            blocks[name].upload(data)
        commands = Commands(context.gl)
        record_codes(commands, context.resident(ShaderBag), blocks)
        commands.run()
        Fence(context).wait("describing images")
        return blocks["codes"].download()


def record_codes(commands: Commands, shaders: ShaderBag, blocks: dict[str, DeviceArray]) -> None:
    count = len(blocks["labels"])
    commands.dispatch(
        shaders.program("retrieval_codes"),
        (-(-count // constant("retrieval_codes.comp", "ROWS")), 1),
        then=EVERYTHING,
        arguments={"row_count": count},
        **blocks,
    )
