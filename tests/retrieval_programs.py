"""Records retrieval's largest work into a stand-in for the shader bag and the command list."""

from types import SimpleNamespace

import numpy as np

from siftgpu.retrieval import index, search, signatures

from .pair_programs import _array


def record_retrieval(ledger):
    rows = _array("", (signatures._BATCH_ROWS, 128), np.uint8)
    signatures.record_codes(ledger, ledger, {"descriptors": rows, "labels": rows})
    scratch = SimpleNamespace(array=_array)
    passing = search._passing(scratch, 8193)
    shard = index.Shard(*(np.empty(each.shape, each.dtype) for each in passing.values()))
    stored = search._stored(scratch, 0, shard, index.MOST_WANTED)
    search.record_pass(ledger, ledger, [stored], passing, index.SHARD)
