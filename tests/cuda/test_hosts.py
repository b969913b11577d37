"""The extra `cuda` inside other programs, on a real GPU. Each has a process, since it may abort."""

import textwrap

import pytest

from tests.support.processes import run_python

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.opengl,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
START = """
import os, warnings
import numpy as np
import siftgpu
from tests.support.compare import assert_same
from tests.support.scenes import photo

grey, sift = photo(320, 240).copy(), siftgpu.Sift("classic")
planes = np.stack([grey, grey[::-1], grey // 2])
VIEWS = [
    lambda f: f.xy, lambda f: f.scale, lambda f: f.angle, lambda f: f.keypoints[::-1],
    lambda f: f.descriptors[::-2, ::-1], lambda f: f.response[1:], lambda f: f.sign[::-1],
    lambda f: f.keypoints[3:2:-1], lambda f: f.xy[:0], lambda f: f.descriptors,
]
"""


def run(code, **variables):
    return run_python(START + textwrap.dedent(code), **{"SIFTGPU_CUDA": None} | variables)


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_libraries_take_every_view_and_compute_with_it(library):
    pytest.importorskip(library)
    code = f"""
        import torch
        import {library} as xp
        there, here = sift.extract(grey, on_device=True), sift.extract(grey)
        requests = [{{}}, {{"copy": True}}]
        try:
            xp.from_dlpack(torch.ones(4, device="cuda"), copy=True)
        except RuntimeError:  # JAX 0.11 cannot copy any library's array on a GPU
            assert xp.__name__ == "jax.numpy"
            requests.pop()
        for number, view in enumerate(VIEWS):
            for request in requests:
                taken = xp.from_dlpack(view(there), **request)
                doubled = np.reshape((taken + taken).tolist(), taken.shape)
                assert np.array_equal(doubled, view(here) + view(here)), (number, request)
    """
    run(code, XLA_PYTHON_CLIENT_PREALLOCATE="false")


def test_a_copy_is_the_takers_own_and_may_be_on_the_host():
    run("""
        import torch
        there, here = sift.extract(grey, on_device=True), sift.extract(grey)
        torch.from_dlpack(there.keypoints, copy=True).zero_()
        torch.cuda.synchronize()
        for view in VIEWS:
            assert np.array_equal(np.from_dlpack(view(there), device="cpu"), view(here))
            assert np.array_equal(torch.from_dlpack(view(there), device="cpu").numpy(), view(here))
        assert torch.from_dlpack(there.xy, copy=False).data_ptr() == there.keypoints.address
        try:
            torch.from_dlpack(there.keypoints[::-1], copy=False)
        except BufferError:
            pass
        else:
            raise AssertionError("a reversed view was lent")
    """)


def test_a_tensor_need_not_be_on_pytorchs_current_device():
    """With a single GPU, PyTorch is made to believe that a second one is current."""
    run("""
        import torch
        tensor = torch.from_numpy(planes).cuda()
        if torch.cuda.device_count() > 1:
            torch.cuda.set_device(1)
        else:
            current = [1]

            def exchange(index):
                before, current[0] = current[0], index
                return before

            torch.cuda.current_device = lambda: current[0]
            torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = exchange
        try:
            tensor.__dlpack__()
        except BufferError:
            assert_same(sift.extract(tensor), sift.extract(planes))
        else:
            raise AssertionError("PyTorch lends it anyway, so this shows nothing")
        assert torch.cuda.current_device() == 1
    """)


def test_a_gpu_from_before_turing_works_through_the_host_with_one_warning():
    """The GPU is given Pascal's number, which the real NVRTC 13 does not know."""
    code = """
        import torch
        from siftgpu.cuda import driver
        driver.gpu_at(0).capability = 61
        here, tensor = sift.extract(planes), torch.from_numpy(planes).cuda()
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert_same(sift.extract(tensor), here)
            assert_same(sift.extract(tensor.float()), sift.extract(planes.astype("f4")))
            batch = list(sift.extract_many(torch.stack([tensor] * 9), on_device=True))
            (matches,) = siftgpu.match_many(batch, [(0, 8)])
            for view in VIEWS:
                assert np.array_equal(torch.from_dlpack(view(batch[8])).cpu().numpy(), view(here))
        assert np.array_equal(matches.pairs, siftgpu.match(here, here).pairs)
        print(*(each.message for each in caught if each.category is siftgpu.SiftWarning), sep="\\n")
    """
    (warning,) = run(code, SIFTGPU_CUDA="1").splitlines()
    assert "compute capability 6.1" in warning


@pytest.mark.parametrize(("switch", "works"), [("1", False), ("0", True)])
def test_a_forked_child_can_start_cuda_unless_we_have(switch, works):
    code = """
        import ctypes
        list(siftgpu.match_many([sift.extract(grey)], [(0, 0)]))
        if not os.fork():
            os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0) != 0)
        print(os.wait()[1] == 0)
    """
    assert run(code, SIFTGPU_CUDA=switch, CUDA_VISIBLE_DEVICES="0").strip() == str(works)
