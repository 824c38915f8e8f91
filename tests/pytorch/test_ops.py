import numpy as np
import pytest
import torch

import stablefit as sf
from reference import decorrelation as reference
from reference import losses as in_torch
from stablefit._backend.cuda.plain import fourier
from stablefit.torch import _arguments, _decorrelation, _fourier
from support import TOLERANCE, assert_close, correlated, uneven_weights

GROUPS = [0, 0, 1, 2]


class Plain:
    """The ops, written out in torch."""

    decorrelation_loss = staticmethod(in_torch.decorrelation_loss)
    rff = staticmethod(fourier)

    @staticmethod
    def rff_loss(x, w, frequencies, phases):
        groups = np.arange(phases.numel()) // phases.shape[1]
        return in_torch.decorrelation_loss(fourier(x, frequencies, phases), w, groups)


@pytest.fixture(params=["kernels", "plain"])
def backend(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(_arguments, "has_kernels", lambda x: False)


def leaves(n=9, p=4, dtype=np.float64):
    arrays = (
        correlated(n, p, dtype),
        uneven_weights(n, dtype),
        *correlated(2 * p, 3, dtype).reshape(2, p, 3),
    )
    return [torch.from_numpy(array).requires_grad_() for array in arrays]


def test_values_and_gradients_match_the_reference(backend, dtype):
    tensors = x, w, frequencies, phases = leaves(200, 4, dtype)
    X, W, *spectrum = (tensor.detach().numpy() for tensor in tensors)
    loss, z = sf.torch.decorrelation_loss(x, w, groups=GROUPS), sf.torch.rff(x, frequencies, phases)
    actual = loss, z, *torch.autograd.grad(loss, [w, x])
    expected = reference.loss(X, W, groups=GROUPS), reference.rff(X, *spectrum)
    for got, wanted in zip(
        actual, (*expected, *reference.gradients(X, W, groups=GROUPS)), strict=True
    ):
        assert got.dtype == x.dtype
        assert_close(got.detach().numpy(), wanted, TOLERANCE[dtype])


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_finite_differences(backend, check):
    x, w, frequencies, phases = leaves()
    assert check(lambda x, w: sf.torch.decorrelation_loss(x, w, groups=GROUPS), (x, w))
    assert check(lambda w: sf.torch.decorrelation_loss(x.detach(), w), (w,))
    assert check(sf.torch.rff, (x, frequencies, phases))


def test_finite_differences_of_the_wide_form():
    assert torch.autograd.gradcheck(sf.torch.decorrelation_loss, leaves(4, 70)[:2])


@pytest.mark.parametrize("transposed", [False, True])
def test_opcheck(dtype, transposed):
    x, w, frequencies, phases = leaves(dtype=dtype)
    x = x.detach().T.contiguous().T.requires_grad_() if transposed else x
    upstream = torch.ones(9, 12, dtype=x.dtype)
    for op, arguments in [
        (_decorrelation._loss, (x, w, torch.tensor(GROUPS), True, True)),
        (_decorrelation._loss, (x.detach(), w, None, False, True)),
        (_decorrelation._rff_loss, (x, w, frequencies.detach(), phases.detach(), True, True)),
        (_fourier._rff, (x, frequencies, phases)),
        (_fourier._rff_grad, (x.detach(), frequencies.detach(), phases.detach(), upstream)),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def objective(x, w, frequencies, phases, groups):
    return sf.torch.decorrelation_loss(sf.torch.rff(x, frequencies, phases), w, groups=groups)


@pytest.mark.parametrize("kind", [list, torch.tensor, np.array, lambda g: list(map(str, g))])
def test_compiles_to_one_graph(kind):
    torch.compiler.reset()
    compiled = torch.compile(
        objective, fullgraph=True, backend="inductor" if kind is list else "aot_eager"
    )
    groups = kind([j // 3 for j in range(12)])
    for n in (9, 14):
        tensors = leaves(n, dtype=np.float32)
        results = [f(*tensors, groups) for f in (compiled, objective)]
        torch.testing.assert_close(*([r, *torch.autograd.grad(r, tensors)] for r in results))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_and_half_inputs_compute_in_float32(backend, half):
    x, *rest = leaves(100, dtype=np.float32)
    x = x.detach().to(half).requires_grad_()
    with torch.autocast("cpu", half):
        loss = objective(x, *rest, None)
    assert torch.equal(loss, objective(x.float(), *rest, None))
    assert torch.autograd.grad(loss, x)[0].dtype == half


def test_inputs_are_not_copied(monkeypatch):
    x, w, *_ = leaves()
    native, seen = sf._native.decorrelation, []
    monkeypatch.setattr(sf._native, "decorrelation", lambda *a: seen.extend(a) or native(*a))
    with torch.no_grad():
        sf.torch.decorrelation_loss(x[:, ::2], w)
    assert [array.ctypes.data for array in seen[:2]] == [x.data_ptr(), w.data_ptr()]
    assert seen[4:] == [None, None]


def test_a_device_without_kernels():
    loss = objective(*(tensor.to("meta") for tensor in leaves()), range(12))
    assert (loss.device.type, loss.shape, loss.requires_grad) == ("meta", (), True)


def test_a_gradient_scaler_can_see_overflow():
    x, _, *spectrum = leaves()
    (sf.torch.rff(x, *spectrum).sum() * torch.inf).backward()
    assert not x.grad.isfinite().any()


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        (torch.tensor([[1, torch.nan]]), torch.ones(1), "NaN in column 1"),
        (torch.eye(2), -torch.ones(2), "w is negative"),
        (torch.eye(2), torch.ones(3), r"w must have shape \(2,\)"),
        (torch.eye(2), torch.ones(2, device="meta"), "w is on meta, but x is on cpu"),
        (torch.eye(2), [1, 1], "w must be a Tensor"),
        (torch.eye(2) * 1j, torch.ones(2), "x must be dense and real"),
        (torch.eye(2) * 1e15, torch.ones(2), "overflows torch.float32"),
        (torch.ones(0, 2), torch.ones(0), "not empty"),
    ],
)
def test_bad_input(x, w, message):
    with pytest.raises(ValueError, match=message):
        sf.torch.decorrelation_loss(x, w)


@pytest.mark.parametrize("n", [9, 20])
@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_the_fused_loss(check, n):
    x, w, *spectrum = leaves(n)
    fixed = [tensor.detach() for tensor in spectrum]
    assert torch.allclose(sf.torch.rff_loss(x, w, *fixed), Plain.rff_loss(x, w, *fixed))
    assert check(lambda x, w: sf.torch.rff_loss(x, w, *fixed), (x, w))
    assert check(sf.torch.rff_loss, (x, w, *spectrum))


def forward_mode(function, at):
    with torch.autograd.forward_ad.dual_level():
        dual = function(torch.autograd.forward_ad.make_dual(at, at.cos()))
        return torch.autograd.forward_ad.unpack_dual(dual).tangent


TRANSFORMS = {
    "grad": lambda f, at: torch.func.grad(f)(at),
    "jvp": lambda f, at: torch.func.jvp(f, (at,), (at.cos(),))[1],
    "vmap": lambda f, at: torch.func.vmap(f)(torch.stack([at, at.square()])),
    "hessian": lambda f, at: torch.func.hessian(f)(at),
    "forward mode": forward_mode,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("name", "used"),
    [("decorrelation_loss", [0, 1]), ("rff", [0, 2, 3]), ("rff_loss", [0, 1, 2, 3])],
)
def test_transforms_give_whatPlain_ops_do(transform, name, used):
    arguments = [leaves()[i].detach() for i in used]
    extra = {"groups": None} if name == "decorrelation_loss" else {}
    for i, at in enumerate(arguments):

        def result(module, i=i, at=at):
            def function(value):
                return getattr(module, name)(
                    *arguments[:i], value, *arguments[i + 1 :], **extra
                ).sum()

            return TRANSFORMS[transform](function, at)

        assert result(Plain).abs().max() > 0 and torch.allclose(result(sf.torch), result(Plain))
