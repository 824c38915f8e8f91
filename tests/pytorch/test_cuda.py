"""The CUDA back end, through the public API.

Each test runs on a GPU if there is one; on the emulated kernels if they were built; and on the
fallback to torch ops. The last two use CPU tensors.
"""

import copy
import sys
import types
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import stablefit as sf
from reference import decorrelation as reference
from stablefit._backend import cuda
from stablefit._backend.cuda import check, dispatch, launch, select, step
from stablefit._backend.cuda.plain import Plain, Source
from stablefit._data.device import OnDevice
from stablefit._data.rows import SAMPLE_ROWS
from support import TOLERANCE, assert_close, correlated, run_python, uneven_weights
from training import WEIGHTINGS, few_digits, trainer

EMULATED = "stablefit._backend.cuda._emulated"
CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_emulation = pytest.mark.skipif(
    not find_spec(EMULATED), reason="built without STABLEFIT_CUDA_EMULATION"
)


def emulated_kernels(most_features=dispatch.WIDEST):
    return launch.Kernels(pytest.importorskip(EMULATED), most_features)


@pytest.fixture
def pretend(monkeypatch):
    """Sends CPU tensors and device="cuda" down the CUDA path, on a device not yet checked."""
    monkeypatch.setattr(cuda, "holds", torch.is_tensor)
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
def device(request, monkeypatch):
    if request.param == "gpu":
        gpu = torch.device("cuda", 0)
        with select.primitives(gpu) as ops:
            assert sf.build_info()["cuda"]["devices"] == {"cuda:0": "kernels"}
            monkeypatch.setattr(ops, "_most_features", dispatch.WIDEST)
        yield gpu
        return
    request.getfixturevalue("pretend")
    emulated = request.param == "emulated"
    select._chosen[CPU] = emulated_kernels() if emulated else Plain()
    yield CPU


@pytest.fixture
def no_cpu_kernels(monkeypatch):
    """The CPU steps in after a result that is not finite, which would hide a broken kernel."""
    for name in ("decorrelation", "rff", "rff_grad", "rff_loss", "weigh_batch"):
        monkeypatch.delattr(sf._native, name)


def on(device, *arrays):
    return [torch.from_numpy(array).to(device).requires_grad_() for array in arrays]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(5, 3), (777, 16), (1031, 31), (261, 32), (131, 70), (33, 256), (40, 300)], ids=str
)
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


@pytest.mark.parametrize("layout", ["offset", "every other", "one row"])
def test_views_that_cannot_be_read_16_bytes_at_a_time(device, no_cpu_kernels, layout):
    (stored,) = on(device, correlated(201, 48, np.float32))
    views = {"offset": stored[:, 1:17], "every other": stored[::2, ::2]}
    x = views.get(layout, stored[:1].expand(9, 48))
    W = uneven_weights(len(x), np.float32)
    loss = sf.torch.decorrelation_loss(x, *on(device, W))
    assert loss.item() == pytest.approx(reference.loss(x.numpy(force=True), W), rel=1e-4, abs=1e-20)


def test_a_shift_from_rows_without_weight_is_corrected(device, no_cpu_kernels):
    X, W = correlated(640, 4, np.float32), uneven_weights(640, np.float32)
    X[:500] += 1e5
    W[:500] = 0
    assert_close(sf.torch.decorrelation_loss(*on(device, X, W)).item(), reference.loss(X, W), 1e-4)


@pytest.mark.parametrize("shape", [(263, 3, 2), (131, 16, 5), (37, 60, 5)], ids=str)
def test_fused_rff_loss_matches_the_reference(device, no_cpu_kernels, dtype, shape, monkeypatch):
    monkeypatch.setattr("stablefit._backend.cuda.plain.BLOCK_VALUES", 8000)
    (n, p, k), groups = shape, np.arange(shape[1]).repeat(shape[2])
    X, W = correlated(n, p, dtype), uneven_weights(n, dtype)
    spectrum = correlated(2 * p, k, dtype).reshape(2, p, k)
    x, w = on(device, X, W)
    loss = sf.torch.rff_loss(x, w, *torch.from_numpy(spectrum).to(device))
    Z = reference.rff(X, *spectrum)
    in_w, in_z = reference.gradients(Z, W, groups=groups)
    expected = reference.loss(Z, W, groups=groups), in_w, reference.rff_grad(X, *spectrum, in_z)[0]
    for actual, wanted in zip([loss, *torch.autograd.grad(loss, [w, x])], expected, strict=True):
        assert_close(actual.numpy(force=True), wanted, TOLERANCE[dtype])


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
    x, w, *spectrum = on(
        device, correlated(4, 2), uneven_weights(4), *correlated(4, 2).reshape(2, 2, 2)
    )
    assert torch.autograd.gradcheck(sf.torch.decorrelation_loss, (x, w))
    assert torch.autograd.gradcheck(sf.torch.rff, (x, *spectrum))
    assert torch.autograd.gradcheck(
        sf.torch.rff_loss, (x, w, *(tensor.detach() for tensor in spectrum))
    )


@pytest.mark.parametrize("memory", ["average", "queue", "none"])
def test_weigher_matches_the_cpu(device, dtype, memory, monkeypatch):
    batches = [torch.from_numpy(correlated(n, 8, dtype, seed=n)) for n in (29, 1, 37, 45)]
    for batch in batches:
        batch[:, 4] = 0.3
    batches[-1][:, 5] = 2
    options = {"max_iter": 4, "min_ess": 0.9, "random_state": 0, "memory_size": 40}
    cpu, weigher = (
        sf.torch.StableNetWeigher(8, device=d, memory=memory, **options) for d in (CPU, device)
    )
    with monkeypatch.context() as patch:
        patch.setattr(select, "handles", lambda x: False)
        expected = [cpu(batch) for batch in batches]
    if isinstance(select._chosen[device], launch.Kernels):
        monkeypatch.delattr(sf._native, "weigh_batch")
    for batch, wanted in zip(batches, expected, strict=True):
        torch.testing.assert_close(weigher(batch.to(device)), wanted.to(device), rtol=0, atol=1e-3)
    assert weigher.ess_ == pytest.approx(0.9, abs=1e-3)
    assert weigher.dependence_ == pytest.approx(cpu.dependence_, rel=1e-3)
    torch.testing.assert_close(weigher.cpu().state_dict(), cpu.state_dict(), rtol=0, atol=1e-3)


@pytest.fixture(
    params=[pytest.param("gpu", marks=needs_gpu), pytest.param("emulated", marks=needs_emulation)]
)
def kernels(request):
    """A device on which our kernels run, and their module."""
    if request.param == "gpu":
        return torch.device("cuda", 0), pytest.importorskip(cuda.MODULE)
    request.getfixturevalue("pretend")
    select._chosen[CPU] = emulated_kernels()
    return CPU, pytest.importorskip(EMULATED)


class Launches(TorchDispatchMode):
    """Torch ops that give a GPU work: all but views and allocations."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not (op.is_view or "empty" in op.__name__ or "pin" in op.__name__):
            self.ops.append(op.__name__)
        return op(*args, **kwargs or {})


class Waits(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        reads = "item tolist numpy cpu nonzero __bool__ __int__ __float__ __index__ __array__"
        assert function.__name__ not in reads.split(), f"{function.__name__} waits for the GPU"
        return function(*args, **kwargs or {})


def test_a_weigher_step_makes_8_launches_at_most_and_no_wait(kernels, monkeypatch):
    device, module = kernels
    weigher = sf.torch.StableNetWeigher(4, max_iter=2, device=device)
    (x,) = on(device, correlated(20, 4, np.float32))
    weigher(x)
    monkeypatch.setattr(step.Later, "has_arrived", lambda self: False)  # the GPU lags behind
    before = module.launch_count()
    with Waits(), Launches() as seen:
        weigher(x)
    copies = 0 if x.is_cuda else 2  # the spectrum to the GPU, and the status back
    assert 0 < module.launch_count() - before <= 8 - len(seen.ops) - copies
    assert weigher.steps == 2
    with pytest.raises(AssertionError, match="waits"), Waits():
        weigher.ess_  # noqa: B018


@pytest.mark.parametrize("strict", [True, False])
def test_a_narrow_loss_leaves_the_host_little_to_do(kernels, strict, monkeypatch):
    device, module = kernels
    X, W = correlated(300, 16, np.float32), uneven_weights(300, np.float32)
    x, (w,) = torch.from_numpy(X).to(device), on(device, W)
    sf.torch.decorrelation_loss(x, w)  # a GPU's first call runs the self-check
    waits, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: waits.append(1) or tolist(self))
    before = module.launch_count()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        (gradient,) = torch.autograd.grad(sf.torch.decorrelation_loss(x, w, strict=strict), w)

    def is_op(event):
        return event is not None and event.name.startswith("aten::")

    ops = [event.name for event in profile.events() if is_op(event) and not is_op(event.cpu_parent)]
    ops = [
        name for name in ops if name not in ("aten::to", "aten::resolve_conj", "aten::resolve_neg")
    ]
    assert len(ops) <= 10 and not {"aten::item", "aten::is_nonzero"} & set(ops), ops
    assert len(waits) == strict and module.launch_count() - before == 6 + strict
    assert_close(gradient.numpy(force=True), reference.gradients(X, W)[0], 1e-4)


@pytest.mark.parametrize("strict", [True, False])
def test_the_fused_loss_on_awkward_weights(kernels, no_cpu_kernels, strict):
    X, W = correlated(640, 4, np.float32), uneven_weights(640, np.float32)
    X[:500] += 1e5
    X[:, 3], W[:500] = 1e6 / 3, 0
    groups = torch.tensor([0.5, 0.25, 0.5, 7])
    for scale in (1, 1e-30, 1e30):
        loss = sf.torch.decorrelation_loss(
            *on(kernels[0], X, scale * W), groups=groups, strict=strict
        )
        assert_close(loss.item(), reference.loss(X, W, groups=np.array([0, 1, 0, 2])), 1e-4)
    for bad in (W - 0.1, 0 * W, W + np.nan):
        assert sf.torch.decorrelation_loss(*on(kernels[0], X, bad), strict=False).isnan()


def test_a_shift_from_outlying_heavy_rows_is_corrected(kernels, no_cpu_kernels):
    X, W = correlated(20_000, 4, np.float32), np.ones(20_000, np.float32)
    X[::500, 0], W[::500] = 1e4, 1.01
    before = kernels[1].launch_count()
    (x,) = on(kernels[0], X)
    loss = sf.torch.decorrelation_loss(x.detach(), torch.from_numpy(W).to(x.device))
    assert_close(loss.item(), reference.loss(X, W), 1e-4)
    assert x.is_cuda or kernels[1].launch_count() - before == 6 + 5


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 1e35])
def test_a_bad_batch_changes_nothing_and_is_reported_later(kernels, value):
    (x,) = on(kernels[0], correlated(20, 4, np.float32))
    weigher = sf.torch.StableNetWeigher(4, max_iter=2, device=x.device)
    weigher(x)
    twin, bad = copy.deepcopy(weigher), x.detach().clone()
    bad[5, 3] = bad[6, 0] = value
    assert weigher(bad).tolist() == [1] * 20
    with pytest.raises(ValueError, match=r"earlier batch.* in column 3, row 5"):
        weigher(x)
    assert torch.equal(weigher(x), twin(x))
    torch.testing.assert_close(weigher.state_dict(), twin.state_dict(), rtol=0, atol=0)


def test_the_host_follows_a_reloaded_or_resting_weigher(kernels):
    (x,) = on(kernels[0], correlated(20, 4, np.float32))
    weigher = sf.torch.StableNetWeigher(4, max_iter=2, device=x.device)
    weigher(x)
    saved = copy.deepcopy(weigher.state_dict())
    resting, expected = weigher.eval()(x), weigher.train()(x)
    assert torch.equal(resting, expected) and not torch.equal(weigher(x), expected)
    weigher.load_state_dict(saved)
    assert torch.equal(weigher(x), expected)


@needs_emulation
def test_the_width_limits_decide_between_our_kernels_and_cublas(pretend):
    select._chosen[CPU], module = emulated_kernels(dispatch.MOST_FEATURES), sys.modules[EMULATED]
    for (precision, path), most in dispatch.MOST_FEATURES.items():
        for width in (most, most + 4):
            x = torch.rand(width, width, dtype=getattr(torch, precision))
            x, before = x.T.contiguous().T if path == "checked" else x, module.launch_count()
            if path == "fourier":
                sf.torch.rff_loss(x, x[:, 0], x.T[:, :1], x.T[:, :1])
            else:
                sf.torch.decorrelation_loss(x, x[:, 0])
            # The fused call, or else only the kernel that makes the Fourier features.
            expected = 6 if width == most else 2 if path == "fourier" else 0
            assert module.launch_count() - before == expected


def test_products_do_not_follow_the_callers_lower_precision(pretend):
    select._chosen[CPU], (x, w) = Plain(), on(CPU, *[correlated(9, 3, np.float32)] * 2)
    types = set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            if op.__name__ in ("mm.default", "mv.default"):
                types.add(args[0].dtype)
            return op(*args, **kwargs or {})

    torch.set_float32_matmul_precision("high")
    try:
        with Products():
            Plain().moments(Source(x.detach(), torch.zeros(3)), torch.ones(9))
            torch.func.grad(sf.torch.decorrelation_loss, (0, 1))(x, w[:, 0] ** 2)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert types == {torch.float64}


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="torch is too old")
@pytest.mark.parametrize("name", ["decorrelation_loss", "rff_loss", "rff"])
def test_ops_that_wait_stay_out_of_cuda_graphs(name):
    assert (
        sf.torch and torch.Tag.cudagraph_unsafe in getattr(torch.ops.stablefit, name).default.tags
    )


@pytest.mark.parametrize("features", ["rank", "linear", "rff"])
def test_dwr_matches_the_cpu(device, dtype, features, monkeypatch):
    X, base = correlated(300, 3, dtype).round(1)[::-1], uneven_weights(300)
    model = sf.DWRRegressor(features=features, n_frequencies=3, min_ess=0.9, random_state=0)
    expected = model.fit(X, X[:, 0] ** 3, base).weights_
    monkeypatch.delattr(sf._native, "dual_pass")
    assert_close(
        model.set_params(device="cuda").fit(X, X[:, 0] ** 3, base).weights_, expected, 1e-3
    )


@pytest.mark.parametrize("features", ["rank", "rff"])
def test_a_tensor_is_fitted_reported_and_weighed_where_it_is(device, features, monkeypatch):
    X, base = correlated(40_000, 3, np.float32), uneven_weights(40_000)
    options = {"features": features, "n_frequencies": 2, "min_ess": 0.9, "random_state": 0}
    expected, fetched = sf.Decorrelator(**options).fit(X, sample_weight=base), []
    fetch = OnDevice.__getitem__
    monkeypatch.setattr(
        OnDevice, "__getitem__", lambda *at: fetched.append(len(rows := fetch(*at))) or rows
    )
    monkeypatch.delattr(sf._native, "dual_pass")
    monkeypatch.delattr(sf._native, "row_scores")
    x, w = on(device, X, base)
    fitted = sf.Decorrelator(**options).fit(x, sample_weight=w)
    assert_close(fitted.weights_, expected.weights_, 2e-3)
    assert_close(fitted.report().correlation_after, expected.report().correlation_after, 1e-3)
    assert_close(fitted.weigh(x), fitted.weights_, 1e-5)
    assert sum(fetched) == SAMPLE_ROWS


def test_other_weighers_and_bad_tensors(device):
    X = correlated(200, 3)
    treated, x = X[:, 0] + X[::-1, 1] > 0, torch.tensor(X, device=device)
    for weigher in (sf.ConfounderBalancer(), sf.SRDO(random_state=0)):
        expected = weigher.fit(X, treated).weights_
        assert_close(weigher.fit(x, torch.tensor(treated, device=device)).weights_, expected, 1e-3)
    x[7, 1] = torch.nan
    for bad, message in [(x, "NaN in column 1, row 7"), (x[0], "matrix"), (x[:0], "one row")]:
        with pytest.raises(ValueError, match=message):
            sf.Decorrelator().fit(bad)
    assert sf.Decorrelator(missing="drop").fit(x).weights_[7] == 0


def test_score_takes_a_target_on_the_device(device):
    X = correlated(200, 3)
    y = torch.tensor(X[:, 0], device=device, requires_grad=True)  # which NumPy cannot read either
    assert sf.DWRRegressor().fit(X, y).score(X, y, sample_weight=y.abs()) > 0.99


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


@pytest.mark.parametrize("name", ["moments", "scores", "products", "rff", "rff_grad"])
@pytest.mark.parametrize("factor", [1.01, torch.nan])
def test_a_wrong_kernel_warns_once_and_is_not_used(pretend, monkeypatch, name, factor):
    def spoiled(self, *arguments):
        result = getattr(Plain(), name)(*arguments)
        return (
            [tensor * factor for tensor in result] if isinstance(result, tuple) else result * factor
        )

    wrong = type("Wrong", (Plain,), {name: spoiled, "with_processors": lambda self, count: self})
    monkeypatch.setattr(cuda, "MODULE", "math")
    monkeypatch.setattr(select, "Kernels", lambda *_: wrong())
    with pytest.warns(RuntimeWarning, match="not used on cpu: the self-check of .* off by"):
        first = loss_and_status()
    assert first == loss_and_status()
    assert first[0] == 0.125 and first[1].startswith("torch: the self-check")


@needs_emulation
def test_a_wrong_weigher_step_fails_the_self_check(pretend, monkeypatch):
    weigh = launch.Kernels.weigh
    monkeypatch.setattr(cuda, "MODULE", EMULATED)
    monkeypatch.setattr(launch.Kernels, "_takes", lambda *_: False)
    monkeypatch.setattr(launch.Kernels, "weigh", lambda *given, remember: weigh(*given, False))
    with pytest.warns(RuntimeWarning, match="the self-check of a weigher's step"):
        assert loss_and_status()[0] == 0.125


class FaultInStage(Plain):
    """Loses one stage of each block's rows, as the moments kernel shares them out at 8 packs."""

    def __init__(self, stage, processors=132):
        self.stage, self.processors = stage, processors

    def with_processors(self, count):
        return FaultInStage(self.stage, count)

    def moments(self, source, weights):
        stages = torch.arange(len(weights)) // (96 * 2 * self.processors)
        return super().moments(source, weights * (stages != self.stage))


@pytest.mark.parametrize("stage", [1, 128])
def test_a_fault_in_a_later_stage_fails_the_self_check_of_a_large_gpu(stage):
    check.self_check(FaultInStage(stage=10**6), CPU)
    with pytest.raises(RuntimeError, match="self-check of the moments"):
        check.self_check(FaultInStage(stage), CPU)


def test_the_switch_skips_the_kernels(pretend, monkeypatch):
    monkeypatch.setenv("STABLEFIT_CUDA_KERNELS", "0")
    monkeypatch.delattr(select, "import_module")
    assert loss_and_status() == (0.125, "torch: STABLEFIT_CUDA_KERNELS is 0")


def test_a_missing_module_or_a_cuda_error_falls_back(pretend, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("CUDA failed to launch a kernel")

    monkeypatch.setitem(sys.modules, "failing", types.SimpleNamespace(Call=fail, __spec__=True))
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
    code = f"import {cuda.MODULE} as m; m.Call(0, 0, 1, False, 0, 1, 1, 1, 1, 0, 0, 0, 1).rff(0)"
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
def test_gpu_tf32_changes_nothing():
    X, W = correlated(5000, 300, np.float32), uneven_weights(5000, np.float32)
    x, w = on("cuda", X, W)
    torch.set_float32_matmul_precision("high")
    try:
        (gradient,) = torch.autograd.grad(sf.torch.decorrelation_loss(x, w), x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(gradient.numpy(force=True), reference.gradients(X, W)[1], 2e-5)


@needs_gpu
def test_gpu_graphs():
    x, w = on("cuda", correlated(999, 16, np.float32), uneven_weights(999, np.float32))
    compiled = torch.compile(
        lambda x, w: sf.torch.decorrelation_loss(2 * x, w), mode="reduce-overhead"
    )
    for scale in (1, 2, 3, 4):  # the third call is the first replay
        expected = sf.torch.decorrelation_loss(2 * scale * x, w)
        torch.testing.assert_close(compiled(scale * x.detach(), w.detach()), expected.detach())
    weigher = sf.torch.StableNetWeigher(16, device="cuda")
    with (
        pytest.raises(RuntimeError, match="cannot be captured"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        weigher(x)


@needs_gpu
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_gpu_trainer(weighting):
    data, options = few_digits(), {"weighting": weighting, "autocast": torch.float16}
    history = trainer(device="cuda", epochs=8, **options).fit(data, validation=data).history_
    assert history[-1]["loss"] < history[0]["loss"]


@needs_gpu
def test_gpu_weigher_step_does_not_synchronise():
    weigher, x = sf.torch.StableNetWeigher(512, device="cuda"), torch.randn(128, 512, device="cuda")
    weigher(x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        weights = weigher(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert weights.mean().item() == pytest.approx(1)


@needs_gpu
def test_gpu_indices_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 14e9:
        pytest.skip("needs 14 GB free on the GPU")
    x = torch.zeros(2**27 + 5, 16, device="cuda")
    w = torch.zeros(len(x), device="cuda")
    x[-1, :2], w[-2:] = 2, 1
    assert sf.torch.decorrelation_loss(x, w).item() == 2
