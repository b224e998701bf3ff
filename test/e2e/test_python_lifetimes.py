"""The Python package over time: threads, forks, reloading, and what is freed when."""

import ctypes
import gc
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import ingot
from gradients import export
from harness import Checker


class Noisy(torch.nn.Module):
    """Has weights, state and random numbers, so that every method has something to do."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(300, 500)
        self.register_buffer("noise", torch.zeros(4))

    def forward(self, x):
        self.noise += torch.rand(4)
        return torch.nn.functional.gelu(self.linear(x)).softmax(-1)


@pytest.fixture(scope="module")
def shared_check(target, tmp_path_factory):
    check = Checker(target, tmp_path_factory.mktemp("lifetimes"))
    check.require_device()
    return check


@pytest.fixture(scope="module")
def library(shared_check):
    rows = ({0: Dim("rows", max=1000)},)
    archive = shared_check.export(Noisy(), torch.randn(67, 300), dynamic_shapes=rows)
    return shared_check.compile(archive).library


@pytest.fixture(scope="module")
def training_library(shared_check):
    archive = export(shared_check, torch.nn.Linear(4, 4), torch.randn(3, 4))
    return shared_check.compile(archive, "--train", "--input-grad", "input").library


@pytest.fixture
def x(shared_check):
    return torch.randn(67, 300, device=shared_check.device)


@pytest.fixture
def restless():
    """Makes threads take turns between almost any two statements."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def test_a_rebuilt_library_loads_afresh(check, tmp_path, monkeypatch):
    check.require_device()
    monkeypatch.chdir(tmp_path)
    x, models = torch.ones(3, device=check.device), []
    for archive in check.export(lambda x: x * 2, x.cpu()), check.export(lambda x: x * 5, x.cpu()):
        # The system has a library of this name too.
        ingot.compile(archive, "libm.so.6", target=check.target)
        models += [ingot.load("libm.so.6"), ingot.load(b"libm.so.6")]
    assert [model(x).max() for model in models] == [2, 2, 5, 5]

    for model in models:
        model.close()
    assert not is_mapped(tmp_path)
    with pytest.raises(ingot.InputError, match="closed"):
        models[0](x)


def test_threads_agree_bit_for_bit(library, x):
    shared = ingot.load(library, threads=1)
    expected = shared(x)
    start = threading.Barrier(4)

    def agrees(threads):
        start.wait()
        with ingot.load(library, threads=threads) as own:
            return all(torch.equal(model(x), expected) for model in [own, shared] * 10)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, [1, 2, 3, 7]))


def test_closing_under_other_threads_raises_in_them(library, x, restless):
    uses = [lambda m: m(x[:2]), lambda m: m.seed(1), ingot.Model.random_state, ingot.Model.state]

    def use_until_closed(model, use, start):
        start.wait()
        with pytest.raises(ingot.InputError, match="closed"):
            while True:
                use(model)

    with ThreadPoolExecutor(len(uses)) as pool:
        for _ in range(20):
            model, start = ingot.load(library, threads=2), threading.Barrier(len(uses) + 1)
            users = [pool.submit(use_until_closed, model, use, start) for use in uses]
            start.wait()
            model(x[:2])
            model.close()
            for user in users:
                user.result()


def test_each_thread_gets_the_gradients_of_its_own_call(training_library, x, restless):
    model = ingot.load(training_library, threads=1)

    def is_right(value):
        own = torch.full((3, 4), float(value), device=x.device)
        gradients = [torch.autograd.grad(model(own).sum(), model.weight)[0] for _ in range(50)]
        return all((gradient == 3 * value).all() for gradient in gradients)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, [1, 2, 3, 4]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_call_and_close(library, x):
    if x.is_cuda:
        pytest.skip("CUDA does not survive a fork")
    model, given = ingot.load(library, threads=3), x.numpy()
    expected = model(given)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            signal.alarm(60)
            is_same = (model(given) == expected).all()
            model.close()
            is_right = is_same
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_library_goes_with_its_last_user(library, training_library, x):
    gc.collect()
    gc.disable()
    try:
        entry = ingot.load(library).entry("forward")
        result = entry(x)
        assert is_mapped(library)
        del entry
        assert not is_mapped(library)
        torch.testing.assert_close(result.sum(-1), torch.ones_like(x[:, 0]))

        # The second call's input leads back to the model, through autograd's graph.
        model = ingot.load(training_library)
        model(model(x[:3, :4]))
        watched = weakref.ref(model)
        del model
        assert watched() is None and not is_mapped(training_library)

        with ingot.load(training_library) as model:
            weight, before = model.weight, model.weight.detach().clone()
        assert torch.equal(weight, before)
        del weight
        assert not is_mapped(training_library)
    finally:
        gc.enable()


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("words", ctypes.c_size_t * 10),)


def holdings():
    """The bytes in use from malloc, Python's objects, and the open files and threads."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    words = mallinfo().words
    mapped, in_arenas = words[4], words[7]
    handles = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]
    return mapped + in_arenas, sys.getallocatedblocks(), handles


def test_many_loads_and_calls_leave_nothing_behind(library, x):
    kept = ingot.load(library, threads=2)
    rows = torch.zeros(2000, 300, device=x.device)

    def churn(first):
        for _ in range(300):
            ingot.load(library, threads=2)(x[:2])
        # Every call has strides that the model has not seen, more than it may remember.
        for step in range(first, first + 400):
            kept(rows.as_strided((2 + step % 5, 300), (300 + step, 1)))
        kept.synchronize()

    churn(0)
    native, objects, handles = holdings()
    churn(400)
    later_native, later_objects, later_handles = holdings()
    assert later_handles == handles
    # Less than one object, or 200 bytes, for each load.
    assert later_objects - objects < 300
    assert later_native - native < 300 * 200
