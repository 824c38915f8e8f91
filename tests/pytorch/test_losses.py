"""The losses' values and gradients, on each route: see the `route` fixture."""

import runpy
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stablefit as sf
from awkward import VALUES
from reference import losses as reference
from stablefit._backend import cuda
from stablefit._backend.cuda import select
from stablefit._backend.cuda.plain import Plain
from stablefit.torch import _arguments, _decorrelation, _formulas, _two_views
from stablefit.torch._arithmetic import Arithmetic
from support import TOLERANCE, assert_close, correlated, uneven_weights

TWO_VIEWS = ["vicreg_loss", "barlow_twins_loss", "coral_loss"]
SHAPES = [(2, 1), (40, 5), (300, 270), (9, 70), (270, 610)]


@pytest.fixture(params=["cpu kernels", "cuda path", "plain ops"])
def route(request, monkeypatch):
    """The CUDA path runs on CPU tensors here. Plain ops serve other devices and torch.func."""
    if request.param == "cuda path":
        monkeypatch.setattr(cuda, "holds", torch.is_tensor)
        monkeypatch.setattr(select, "_chosen", {torch.device("cpu"): Plain()})
    elif request.param == "plain ops":
        monkeypatch.setattr(_arguments, "has_kernels", lambda x: False)
    if request.param != "cpu kernels":
        for name in ("decorrelation", "gram", "multiply", "project", "weighted_cov"):
            monkeypatch.delattr(sf._native, name)
    return request.param


def views(n, p, dtype=np.float64, rows_of_b=None):
    a = correlated(n, p, dtype) * np.linspace(0.3, 1.5, p, dtype=dtype) + 2
    noise = correlated(rows_of_b or n, p, dtype, seed=1)
    b = noise if rows_of_b else 0.7 * a + 0.5 * noise
    return torch.from_numpy(a), torch.from_numpy(b)


def with_gradients(function, *tensors, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    loss = function(*leaves, **options)
    return [loss.detach(), *torch.autograd.grad(3 * loss, leaves)]


def assert_matches(name, tensors, tolerance, oracle=None, ours=None, **options):
    found = with_gradients(getattr(sf.torch, name), *tensors, **options, **ours or {})
    exact = [tensor.double() for tensor in tensors]
    expected = with_gradients(oracle or getattr(reference, name), *exact, **options)
    assert [part.dtype for part in found[1:]] == [tensor.dtype for tensor in tensors]
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual.double().numpy(), wanted.numpy(), tolerance)


@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
@pytest.mark.parametrize("name", TWO_VIEWS)
@pytest.mark.parametrize("strict", [False, True])
def test_two_views_match_the_definitions(route, dtype, name, shape, strict):
    assert_matches(name, views(*shape, dtype), TOLERANCE[dtype], ours={"strict": strict})


@pytest.mark.parametrize("name", TWO_VIEWS)
@pytest.mark.parametrize("shape", [(37, 21), (21, 90), (290, 530)], ids=str)
def test_every_simd_path_and_a_transposed_input(simd, dtype, name, shape):
    a, b = views(*shape, dtype)
    assert_matches(name, [a.T.contiguous().T, b], TOLERANCE[dtype])


@pytest.mark.parametrize("shape", [(40, 5), (9, 70)], ids=str)
def test_the_terms_weights(route, shape):
    tensors = views(*shape)
    assert_matches("vicreg_loss", tensors, 1e-10, invariance=2, variance=7, covariance=0.3)
    for redundancy in (0, 0.4):
        assert_matches("barlow_twins_loss", tensors, 1e-10, redundancy=redundancy)


@pytest.mark.parametrize("shape", [(64, 16), (16, 200)], ids=str)
@pytest.mark.parametrize(
    ("name", "file", "peer"),
    [
        ("vicreg_loss", "vicreg_loss.py", "VICRegLoss"),
        ("barlow_twins_loss", "barlow_twins_loss.py", "BarlowTwinsLoss"),
    ],
)
def test_values_and_gradients_are_lightlys(dtype, shape, name, file, peer):
    pytest.importorskip("lightly")
    # The rest of lightly.loss needs torchvision.
    module = runpy.run_path(str(distribution("lightly").locate_file(f"lightly/loss/{file}")))
    assert_matches(name, views(*shape, dtype), TOLERANCE[dtype], oracle=module[peer]())


@pytest.mark.parametrize("rows", [(5, 11), (11, 5), (90, 40)], ids=str)
def test_coral_with_different_numbers_of_rows(route, dtype, rows):
    assert_matches("coral_loss", views(rows[0], 70, dtype, rows[1]), TOLERANCE[dtype])


def test_coral_of_nearly_equal_batches(route):
    a, b = views(16, 300, np.float32)
    near = a + 1e-3 * b.flip(0)
    assert sf.torch.coral_loss(a, a) == 0
    value, *gradients = with_gradients(sf.torch.coral_loss, a, near)
    exact, *expected = with_gradients(reference.coral_loss, a.double(), near.double())
    assert_close(torch.stack(gradients).numpy(), torch.stack(expected).numpy(), 1e-3)
    size = reference.coral_loss(a, 0 * a)
    assert abs(value - exact) < (1e-3 * exact if route == "cpu kernels" else 1e-6 * size)


def test_one_large_column_in_a_does_not_spoil_corals_gradient_in_b():
    a, b = views(24, 150, np.float32)
    a[:, 0] *= 1000
    with torch.autocast("cpu"):
        found = with_gradients(sf.torch.coral_loss, a, b)[2]
    expected = with_gradients(reference.coral_loss, a.double(), b.double())[2]
    assert_close(found.numpy(), expected.numpy(), 0.02)


GROUPS = {
    "none": lambda p: None,
    "neighbours": lambda p: [j // 3 for j in range(p)],
    "a tensor, scattered": lambda p: torch.arange(p) % 7,
    "one large": lambda p: np.maximum(np.arange(p), 3 * p // 4 - 1),
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("shape", [(40, 5), (90, 70), (20, 330)], ids=str)
def test_decorrelation_matches_the_definition(route, dtype, shape, groups, strict):
    x, w = views(*shape, dtype)[0], torch.from_numpy(uneven_weights(shape[0], dtype))
    w[3] = 0
    options = {"groups": GROUPS[groups](shape[1]), "ours": {"strict": strict}}
    assert_matches("decorrelation_loss", [x, w], TOLERANCE[dtype], **options)
    assert_matches("decorrelation_loss", [x], TOLERANCE[dtype], **options)


@pytest.mark.parametrize("kind", VALUES)
def test_any_values_keep_their_digits(route, kind):
    rows = VALUES[kind](np.random.default_rng(0).standard_normal((32, 700)))
    x = torch.from_numpy(rows).float()
    assert_matches("decorrelation_loss", [x, torch.ones(32)], 1e-3, ours={"strict": False})
    assert_matches("vicreg_loss", [x, x.flip(0)], 1e-3, invariance=0, variance=0)
    assert_matches("barlow_twins_loss", [x, x + x.flip(0)], 1e-3)


def test_a_strict_loss_that_cancels_on_a_gpu_is_left_to_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "holds", torch.is_tensor)
    x = torch.from_numpy(correlated(40, 300, np.float32))
    x[:, :30] = 1e4 * torch.linalg.qr(x[:, :30] - x[:, :30].mean(dim=0)).Q  # uncorrelated
    assert_matches("decorrelation_loss", [x], 1e-3)


@pytest.mark.parametrize("shape", [(7, 3), (3, 66)], ids=str)
@pytest.mark.parametrize("name", [*TWO_VIEWS, "decorrelation_loss", "hsic_loss"])
def test_finite_differences(route, name, shape):
    a, b, w = (t.requires_grad_() for t in (*views(*shape), torch.tensor(uneven_weights(shape[0]))))

    def loss(a, b, w):
        if name == "hsic_loss":
            generator = torch.Generator().manual_seed(0)
            return sf.torch.hsic_loss(a, b, w, n_features=5, generator=generator)
        other = w if name == "decorrelation_loss" else b
        return getattr(sf.torch, name)(a, other, strict=False)

    assert torch.autograd.gradcheck(loss, (a, b, w), fast_mode=shape[1] > 3)
    assert torch.autograd.gradgradcheck(loss, (a, b, w), fast_mode=True)


class Recorder(TorchDispatchMode):
    """The size of the largest tensor that any op returns, and the types of the matrix products."""

    def __init__(self):
        super().__init__()
        self.largest, self.products, self.waits = 0, set(), False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        sizes = [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        self.largest = max([self.largest, *sizes])
        if op.__name__ in ("mm.default", "bmm.default"):
            self.products.add(args[0].dtype)
        self.waits |= op.__name__.startswith(("_local_scalar_dense", "nonzero", "is_nonzero"))
        return result


WIDE_LOSSES = {
    **{name: getattr(sf.torch, name) for name in TWO_VIEWS},
    "decorrelation_loss": lambda a, b: sf.torch.decorrelation_loss(a + b),
    "groups": lambda a, b: sf.torch.decorrelation_loss(a + b, groups=np.arange(8192) // 5),
    "hsic_loss": sf.torch.hsic_loss,
}


@pytest.mark.parametrize("name", WIDE_LOSSES)
@pytest.mark.parametrize("transform", ["autograd", "torch.func"])
def test_wide_batches_make_no_square_matrix_on_other_devices(name, transform):
    a, b = torch.empty(2, 256, 8192, device="meta")
    with Recorder() as seen:
        if transform == "autograd":
            gradient = with_gradients(WIDE_LOSSES[name], a, b)[1]
        else:
            gradient = torch.func.grad(WIDE_LOSSES[name])(a, b)
    assert gradient.shape == a.shape and a.numel() <= seen.largest <= 4 * a.numel()


@pytest.mark.parametrize("route", ["cuda path"], indirect=True)
@pytest.mark.parametrize("groups", [None, torch.arange(8192) // 5], ids=["columns", "groups"])
def test_wide_batches_make_no_square_matrix_on_the_cuda_path(route, groups):
    x = torch.from_numpy(correlated(256, 8192, np.float32))
    with Recorder() as seen:  # below the custom op, inside which a mode sees nothing
        results = _decorrelation._checked_on_gpu(x, torch.ones(256), groups, (), True, True)
    assert results is not None and x.numel() <= seen.largest <= 2 * x.numel()


@pytest.mark.parametrize("route", ["cuda path"], indirect=True)
@pytest.mark.parametrize("shape", [(300, 8), (300, 200), (20, 200)], ids=str)
def test_without_strict_nothing_waits(route, shape):
    (a, b), w = views(*shape, np.float32), torch.ones(shape[0])
    ops = Arithmetic(torch.float32, exact=False)
    with Recorder() as seen:
        _decorrelation._unchecked(a, w, None, (), a.dtype, True, True)
        _formulas.vicreg(ops, a, b, 1, 1, 1, True, True)
        _two_views.barlow_twins(ops, a, b, 1, True, True)
        _formulas.coral(ops, a, b, True, True)
        _formulas.squared_cross_covariance(ops, a, b, w, True, True, True)
        sf.torch.hsic_loss(a, b, w)
    assert seen.products and not seen.waits
    with Recorder() as seen:
        _decorrelation._checked_on_gpu(a, w, None, (), True, True)
    assert seen.waits or shape[0] > shape[1]  # tall rows wait in tolist(), which is no op


LOSSES = [*TWO_VIEWS, "decorrelation_loss"]


def arguments_of(name, a, b):
    return [a] if name == "decorrelation_loss" else [a, b]


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(270, 20), (20, 270)], ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_half_precision_is_close(name, shape, half):
    tensors = [view.to(half) for view in arguments_of(name, *views(*shape))]
    assert_matches(name, tensors, 0.04, ours={"strict": False})
    assert getattr(sf.torch, name)(*tensors, strict=False).dtype == torch.float32


@pytest.mark.parametrize("name", LOSSES)
def test_float16_products_do_not_overflow(name):
    tensors = [(300 * view).half() for view in arguments_of(name, *views(20, 270))]
    found = getattr(sf.torch, name)(*tensors, strict=False)
    expected = getattr(reference, name)(*(tensor.double() for tensor in tensors))
    assert found.item() == pytest.approx(expected.item(), rel=5e-3)


@pytest.mark.parametrize("route", ["plain ops"], indirect=True)
@pytest.mark.parametrize("name", LOSSES)
def test_only_without_strict_do_products_follow_the_callers_precision(route, name):
    tensors = arguments_of(name, *views(20, 70, np.float32))

    def products(tensors, strict):
        with Recorder() as seen:
            getattr(sf.torch, name)(*tensors, strict=strict)
        return seen.products

    halves = [tensor.bfloat16() for tensor in tensors]
    assert (products(halves, False), products(halves, True)) == ({torch.bfloat16}, {torch.float32})
    with torch.autocast("cpu", torch.bfloat16):
        assert products(tensors, False) == {torch.bfloat16}
        assert products(tensors, True) == {torch.float32}
    torch.set_float32_matmul_precision("high")
    try:
        assert products(tensors, False) == {torch.float32}
        assert products(tensors, True) == {torch.float64}
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", LOSSES)
def test_float16_gradients_are_the_same_with_create_graph(name):
    tensors = [
        (0.01 * view).requires_grad_() for view in arguments_of(name, *views(20, 70, np.float32))
    ]
    with torch.autocast("cpu", torch.float16):
        loss = getattr(sf.torch, name)(*tensors, strict=False)
    (expected,) = torch.autograd.grad(loss, tensors[0], retain_graph=True)
    (found,) = torch.autograd.grad(loss, tensors[0], create_graph=True)
    assert_close(found.detach().numpy(), expected.numpy(), 0.01)


@pytest.mark.parametrize("name", TWO_VIEWS)
def test_a_frozen_teachers_output_from_inference_mode(name):
    a, b = views(20, 4)
    with torch.inference_mode():
        teacher = b.clone()
    loss = getattr(sf.torch, name)
    found = with_gradients(lambda a: loss(a, teacher), a)
    torch.testing.assert_close(found, with_gradients(loss, a, b)[:2])


def test_groups_as_a_list_of_tensors():
    x, groups = views(30, 6)[0], torch.tensor([0, 0, 0, 1, 1, 1])
    expected = reference.decorrelation_loss(x, groups=groups)
    torch.testing.assert_close(sf.torch.decorrelation_loss(x, groups=list(groups)), expected)


def any_loss(name, a, b, **options):
    if name == "rff_loss":
        spectrum = torch.ones(2, a.shape[1], 2, dtype=a.dtype).cumsum(dim=2)
        return sf.torch.rff_loss(a, None, *spectrum, **options)
    return getattr(sf.torch, name)(*arguments_of(name, a, b), **options)


@pytest.mark.parametrize("kind", [torch.float16, torch.float32])
@pytest.mark.parametrize("shape", [(50, 1), (50, 4), (6, 80)], ids=str)
@pytest.mark.parametrize("name", [*LOSSES, "hsic_loss", "rff_loss"])
def test_a_loss_scalers_overflow_comes_through(route, name, shape, kind):
    a, b = (view.to(kind) for view in views(*shape))
    a[3, 0] = torch.inf
    loss, gradient = with_gradients(lambda a: any_loss(name, a, b, strict=False), a)
    assert not loss.isfinite() and not gradient.isfinite().all()


@pytest.mark.parametrize("name", [*LOSSES, "hsic_loss", "rff_loss"])
def test_strict_locates_a_bad_value(name):
    a, b = views(6, 80, np.float32)
    a[3, 2] = torch.nan
    with pytest.raises(ValueError, match="NaN in column 2, row 3"):
        any_loss(name, a, b, strict=True)


@pytest.mark.parametrize("w", [[1.0, -1, 1], [0.0, 0, 0], [1, torch.nan, 1]], ids=str)
def test_bad_weights_give_nan_or_an_error(route, w):
    (a, b), w = views(3, 2, np.float32), torch.tensor(w)
    assert sf.torch.decorrelation_loss(a, w, strict=False).isnan()
    assert sf.torch.hsic_loss(a, b, w).isnan()
    if route == "cpu kernels":
        with pytest.raises(ValueError, match=r"^w (is|contains)"):
            sf.torch.hsic_loss(a, b, w, strict=True)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("shape", [(70, 4, 3), (10, 30, 5)], ids=str)
def test_the_fourier_loss_on_every_route(route, shape, strict):
    (n, p, k), w = shape, torch.tensor(uneven_weights(shape[0]))
    spectrum = torch.from_numpy(correlated(2 * p, k).reshape(2, p, k))

    def oracle(x, w):
        features = 2**0.5 * (x[:, :, None] * spectrum[0] + spectrum[1]).cos().flatten(1)
        return reference.decorrelation_loss(features, w, torch.arange(p * k) // k)

    found = with_gradients(
        lambda x, w: sf.torch.rff_loss(x, w, *spectrum, strict=strict), views(n, p)[0], w
    )
    torch.testing.assert_close(found, with_gradients(oracle, views(n, p)[0], w))


ONES = torch.ones(4, 3)


@pytest.mark.parametrize("name", [*TWO_VIEWS, "hsic_loss"])
@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (ONES, ONES.numpy(), {}, "must be a Tensor; got ndarray"),
        (ONES[0], ONES[0], {}, r"must be a matrix.*\[:, None\]"),
        (ONES[None], ONES[None], {}, r"must be a matrix.*\(1, 4, 3\)"),
        (ONES[:0], ONES[:0], {}, "not empty"),
        (ONES, ONES[:3, :2], {}, "must have the same"),
        (ONES, ONES.to("meta"), {}, "is on meta, but . is on cpu"),
        (ONES * 1j, ONES, {}, "dense and real"),
        (ONES.to_sparse(), ONES, {}, "dense and real"),
        (ONES, ONES, {"strict": "yes"}, "strict must be True or False"),
        (ONES, ONES, {"sync": "all"}, "sync must be True, False or a process group"),
    ],
)
def test_bad_arguments(name, a, b, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(sf.torch, name)(a, b, **options)


@pytest.mark.parametrize(
    ("name", "rows", "options", "message"),
    [
        ("vicreg_loss", ONES[:1], {}, "a needs at least 2 rows"),
        ("vicreg_loss", ONES, {"variance": -1}, "variance must be a number of at least 0"),
        ("barlow_twins_loss", ONES, {"redundancy": float("nan")}, "redundancy must be"),
        ("barlow_twins_loss", torch.eye(3) * 1e30, {"strict": True}, "overflows torch.float32"),
        ("coral_loss", ONES[:1, :1].expand(20_000, 20_000), {}, "on the shorter side"),
        ("hsic_loss", ONES, {"bandwidth": 0}, "bandwidth must be positive"),
        ("hsic_loss", ONES, {"n_features": 2.5}, "n_features must be an integer"),
        ("hsic_loss", ONES, {"generator": 0}, "generator must be a torch.Generator"),
    ],
)
def test_bad_options(name, rows, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(sf.torch, name)(rows, rows, **options)


@pytest.mark.parametrize("loss", ["vicreg", "barlow"])
def test_the_example_trains_alike_with_both_losses(loss, monkeypatch, capsys):
    pytest.importorskip("lightly")
    monkeypatch.setattr("sys.argv", ["", "--loss", loss, "--width", "200", "--steps", "8"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "self_supervised.py"))["main"]()
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    ours, theirs = np.array([row[1:] for row in rows if row[0].isdigit()], float).T
    assert ours == pytest.approx(theirs, rel=1e-3) and ours[-1] < 0.95 * ours[0]
