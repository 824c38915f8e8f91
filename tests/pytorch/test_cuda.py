"""The CUDA back end, through the public API.

Each test runs on a GPU if there is one; on the emulated kernels if they were built; and on the
fallback to torch ops. The last two use CPU tensors.
"""

import sys
import types
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import stablefit as sf
from reference import decorrelation as reference
from stablefit._backend import cuda
from stablefit._backend.cuda import launch, select
from stablefit._backend.cuda.plain import Plain
from support import TOLERANCE, assert_close, correlated, run_python, uneven_weights

EMULATED = "stablefit._backend.cuda._emulated"
CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_emulation = pytest.mark.skipif(
    not find_spec(EMULATED), reason="built without STABLEFIT_CUDA_EMULATION"
)


@pytest.fixture
def pretend(monkeypatch):
    """Sends CPU tensors and device="cuda" down the CUDA path, on a device not yet checked."""
    monkeypatch.setattr(select, "handles", lambda x: True)
    monkeypatch.setattr(cuda, "resolve", lambda device: None if device == "cpu" else CPU)
    monkeypatch.setattr(select, "_chosen", {})
    monkeypatch.setattr(cuda, "in_use", {})


@pytest.fixture(
    params=[
        pytest.param("gpu", marks=needs_gpu),
        pytest.param("emulated", marks=needs_emulation),
        "fallback",
    ]
)
def device(request):
    if request.param == "gpu":
        yield torch.device("cuda", 0)
        assert set(sf.build_info()["cuda"]["devices"].values()) <= {"kernels"}
        return
    request.getfixturevalue("pretend")
    emulated = request.param == "emulated"
    select._chosen[CPU] = launch.Kernels(pytest.importorskip(EMULATED)) if emulated else Plain()
    yield CPU


@pytest.fixture
def no_cpu_kernels(monkeypatch):
    """The CPU steps in after a result that is not finite, which would hide a broken kernel."""
    for name in ("decorrelation", "rff", "rff_grad", "weigh_batch"):
        monkeypatch.delattr(sf._native, name)


def on(device, *arrays):
    return [torch.from_numpy(array).to(device).requires_grad_() for array in arrays]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 3), (1031, 31), (261, 32), (131, 70), (40, 300)], ids=str)
def test_loss_matches_the_reference(device, no_cpu_kernels, dtype, shape, order):
    X, W = np.asarray(correlated(*shape, dtype), order=order), uneven_weights(shape[0], dtype)
    X[:, 1] = 1e6 + np.sign(X[:, 0])
    groups, (x, w) = np.arange(shape[1]) // 2, on(device, X, W)
    loss = sf.torch.decorrelation_loss(x, w, groups=groups)
    expected = reference.loss(X, W, groups=groups), *reference.gradients(X, W, groups=groups)
    for actual, wanted in zip([loss, *torch.autograd.grad(loss, [w, x])], expected, strict=True):
        assert (actual.device, actual.dtype) == (x.device, x.dtype)
        assert_close(actual.numpy(force=True), wanted, TOLERANCE[dtype])
    assert torch.equal(loss, sf.torch.decorrelation_loss(x, w, groups=groups))


def test_rff_matches_the_reference(device, no_cpu_kernels, dtype):
    arrays = correlated(7, 77, dtype).T, *correlated(14, 3, dtype).reshape(2, 7, 3)
    tensors = on(device, *arrays)
    features = sf.torch.rff(*tensors)
    expected = reference.rff(*arrays), *reference.rff_grad(*arrays, np.ones((77, 21)))
    for actual, wanted in zip(
        [features, *torch.autograd.grad(features.sum(), tensors)], expected, strict=True
    ):
        assert_close(actual.numpy(force=True), wanted, TOLERANCE[dtype])


def test_gradients_match_finite_differences(device, no_cpu_kernels):
    x, w, *waves = on(
        device, correlated(4, 2), uneven_weights(4), *correlated(4, 2).reshape(2, 2, 2)
    )
    assert torch.autograd.gradcheck(sf.torch.decorrelation_loss, (x, w))
    assert torch.autograd.gradcheck(sf.torch.rff, (x, *waves))


def test_weigher_matches_the_cpu(device, dtype, monkeypatch):
    batches = [torch.from_numpy(correlated(n, 30, dtype, seed=n)) for n in (29, 1, 37)]
    for batch in batches:
        batch[:, 4] = 0.3
    options = {"max_iter": 4, "min_ess": 0.9, "random_state": 0}
    cpu, weigher = (sf.torch.StableNetWeigher(30, device=d, **options) for d in (CPU, device))
    with monkeypatch.context() as patch:
        patch.setattr(select, "handles", lambda x: False)
        expected = [cpu(batch) for batch in batches]
    monkeypatch.delattr(sf._native, "weigh_batch")
    for batch, wanted in zip(batches, expected, strict=True):
        torch.testing.assert_close(weigher(batch.to(device)), wanted.to(device), rtol=0, atol=1e-3)
    assert weigher.ess_ == pytest.approx(0.9, abs=1e-3)
    assert weigher.dependence_ == pytest.approx(cpu.dependence_, rel=1e-3)


@pytest.mark.parametrize("features", ["rank", "linear", "rff"])
def test_dwr_matches_the_cpu(device, dtype, features, monkeypatch):
    X, base = correlated(300, 3, dtype).round(1)[::-1], uneven_weights(300)
    model = sf.DWRRegressor(features=features, n_frequencies=3, min_ess=0.9, random_state=0)
    expected = model.fit(X, X[:, 0] ** 3, base).weights_
    monkeypatch.delattr(sf._native, "dual_pass")
    assert_close(
        model.set_params(device="cuda").fit(X, X[:, 0] ** 3, base).weights_, expected, 1e-3
    )


def test_bad_input_is_named(device):
    x, w = torch.ones(3, 2, device=device), torch.ones(3, device=device)
    with pytest.raises(ValueError, match="w is negative in row 0"):
        sf.torch.decorrelation_loss(x, -w)
    with pytest.raises(ValueError, match="8-bit float"):
        sf.torch.decorrelation_loss(x.to(torch.float8_e5m2), w)
    x[1, 1] = torch.nan
    with pytest.raises(ValueError, match="NaN in column 1, row 1"):
        sf.torch.decorrelation_loss(x, w)
    with pytest.raises(ValueError, match="NaN in column 1, row 1"):
        sf.torch.rff(x, x[::2], x[::2])


def loss_and_status():
    loss = sf.torch.decorrelation_loss(torch.eye(2), torch.ones(2))
    return float(loss), sf.build_info()["cuda"]["devices"]["cpu"]


@needs_emulation
def test_sound_kernels_pass_the_self_check(pretend, monkeypatch):
    monkeypatch.setattr(cuda, "MODULE", EMULATED)
    assert loss_and_status() == (0.125, "kernels")


@pytest.mark.parametrize(
    "name", ["moments", "dual_pass", "scores", "products", "rff", "rff_grad", "descend"]
)
@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_a_wrong_kernel_warns_once_and_is_not_used(pretend, monkeypatch, name, factor):
    def spoiled(self, *arguments):
        result = getattr(Plain(), name)(*arguments)
        return [part * factor for part in result] if isinstance(result, tuple) else result * factor

    monkeypatch.setattr(cuda, "MODULE", "math")
    monkeypatch.setattr(
        select, "Kernels", lambda module: type("Wrong", (Plain,), {name: spoiled})()
    )
    with pytest.warns(RuntimeWarning, match="not used on cpu: the self-check of"):
        first = loss_and_status()
    assert first == loss_and_status()
    assert first[0] == 0.125 and first[1].startswith("torch: the self-check")


def test_a_missing_module_or_a_cuda_error_falls_back(pretend, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("CUDA failed to launch a kernel")

    monkeypatch.setitem(sys.modules, "failing", types.SimpleNamespace(Map=fail, __spec__=True))
    for module, reason in [("absent", "needs nvcc"), ("failing", "CUDA failed to launch")]:
        monkeypatch.setattr(cuda, "MODULE", module)
        select._chosen.clear()
        with pytest.warns(RuntimeWarning, match=reason):
            assert loss_and_status()[0] == 0.125


def test_running_out_of_memory_is_explained(pretend, monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    select._chosen[CPU] = Plain()
    monkeypatch.setattr(Plain, "moments", exhausted)
    with pytest.raises(torch.OutOfMemoryError, match="stablefit ran out of memory on cpu"):
        loss_and_status()


def test_a_device_that_is_not_there():
    absent = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(ValueError, match=f"device='{absent}' is not available"):
        sf.Decorrelator(device=absent).fit(np.eye(3))
    with pytest.raises(ValueError, match="is not available"):
        sf.torch.StableNetWeigher(3, device=absent)
    with pytest.raises(ValueError, match='device must be "cpu"'):
        sf.DWRRegressor(device="gpu").fit(np.eye(3), [1, 2, 3])


@pytest.mark.skipif(not sf.build_info()["cuda"]["built"], reason="built without nvcc")
def test_the_real_module_imports_without_a_device_and_reports_its_errors():
    code = f"import {cuda.MODULE} as m; m.Call(0, 0, False, 0, 1, 1, 1, 1).rff(0, 0, 1, 0)"
    assert (
        "RuntimeError: CUDA failed to select the device"
        in run_python(code, CUDA_VISIBLE_DEVICES="").stderr
    )


@needs_gpu
def test_gpu_streams_compilation_and_mixed_devices():
    x, w = on("cuda", correlated(300_001, 16, np.float32), uneven_weights(300_001, np.float32))
    expected = sf.torch.decorrelation_loss(x, w)
    assert_close(expected.item(), reference.loss(x.numpy(force=True), w.numpy(force=True)), 1e-4)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        assert sf.torch.decorrelation_loss(x.clone(), w).item() == expected.item()
    compiled = torch.compile(sf.torch.decorrelation_loss, fullgraph=True, backend="aot_eager")
    with torch.autocast("cuda"):
        assert torch.equal(compiled(x, w), expected)
    with pytest.raises(ValueError, match="w is on cpu, but x is on cuda"):
        sf.torch.decorrelation_loss(x, w.cpu())


@needs_gpu
def test_gpu_indices_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 14e9:
        pytest.skip("needs 14 GB free on the GPU")
    x = torch.zeros(2**27 + 5, 16, device="cuda")
    w = torch.zeros(len(x), device="cuda")
    x[-1, :2], w[-2:] = 2, 1
    assert sf.torch.decorrelation_loss(x, w).item() == 2
