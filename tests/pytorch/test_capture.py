"""Every op keeps its value and its gradients, however a graph is captured or transformed."""

import io
import warnings

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import stablefit as sf
from reference import losses as reference
from support import TOLERANCE, assert_close, correlated, uneven_weights

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

# Each takes two matrices of one shape, weights, and a (p, 3) matrix.
OPS = {
    "decorrelation_loss": lambda a, b, w, m: sf.torch.decorrelation_loss(a, w),
    "no weights": lambda a, b, w, m: sf.torch.decorrelation_loss(a),
    "not strict": lambda a, b, w, m: sf.torch.decorrelation_loss(
        a, w, groups=[j // 2 for j in range(m.shape[0])], strict=False
    ),
    "rff": lambda a, b, w, m: sf.torch.rff(a, m, m.cos()),
    "rff_loss": lambda a, b, w, m: sf.torch.rff_loss(a, w, m, m.cos()),
    "fixed rff_loss": lambda a, b, w, m: sf.torch.rff_loss(
        a, w, *torch.ones(2, *m.shape).cumsum(dim=2), strict=False
    ),
    "rff_projection": lambda a, b, w, m: sf.torch.rff_projection(a, m, m[0]),
    "weighted_cov": lambda a, b, w, m: sf.torch.weighted_cov(a, w, ddof=1),
    "cross weighted_cov": lambda a, b, w, m: sf.torch.weighted_cov(a[None], w, y=b[None]),
    "vicreg_loss": lambda a, b, w, m: sf.torch.vicreg_loss(a, b),
    "barlow_twins_loss": lambda a, b, w, m: sf.torch.barlow_twins_loss(a, b, strict=True),
    "coral_loss": lambda a, b, w, m: sf.torch.coral_loss(a, b),
    "hsic_loss": lambda a, b, w, m: sf.torch.hsic_loss(a, b, w, n_features=8),
}


def inputs(n=9, p=4):
    arrays = correlated(n, p), correlated(n, p, seed=1), uneven_weights(n), correlated(p, 3, seed=2)
    return tuple(map(torch.from_numpy, arrays))


class Module(torch.nn.Module):
    def __init__(self, *names):
        super().__init__()
        self.names = names

    def forward(self, a, b, w, m):
        return sum(OPS[name](a, b, w, m).square().sum() for name in self.names)


def results(function, tensors):
    torch.manual_seed(0)
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    value = function(*leaves)
    return [value, *torch.autograd.grad(value, leaves, materialize_grads=True)]


def exported_without_gradients(module, example):
    with torch.no_grad():
        return torch.export.export(module, example).module()


def saved_and_loaded(module, example):
    rows = {0: torch.export.Dim.DYNAMIC}
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, example, dynamic_shapes=[rows] * 3 + [{}]), file)
    file.seek(0)
    return torch.export.load(file).module()


def traced(module, example):
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        return torch.jit.trace(module, example, check_trace=False)


CAPTURES = {
    "compile": lambda module, _: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "export": lambda module, example: torch.export.export(module, example).module(),
    "strict export": lambda module, at: torch.export.export(module, at, strict=True).module(),
    "export under no_grad": exported_without_gradients,
    "decomposed": lambda module, at: torch.export.export(module, at).run_decompositions().module(),
    "make_fx": lambda module, example: make_fx(module)(*example),
}
if hasattr(torch.jit, "trace"):  # torch 2.16 has no TorchScript
    CAPTURES["jit.trace"] = traced


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("name", OPS)
def test_a_captured_graph_has_the_gradients(name, capture):
    torch.compiler.reset()
    module, example = Module(name), inputs()
    expected = results(module, example)
    assert expected[1].abs().max() > 0
    torch.testing.assert_close(results(CAPTURES[capture](module, example), example), expected)


def test_a_saved_export_takes_other_numbers_of_rows():
    module = Module(*OPS)
    loaded = saved_and_loaded(module, inputs(9, 70))
    for n in (5, 90):  # wide and tall
        torch.testing.assert_close(results(loaded, inputs(n, 70)), results(module, inputs(n, 70)))


def test_inductor_compiles_them():
    torch.compiler.reset()
    module = Module("vicreg_loss", "barlow_twins_loss", "rff_projection")
    found = results(torch.compile(module, fullgraph=True), inputs(5, 70))
    torch.testing.assert_close(found, results(module, inputs(5, 70)))


class OurCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "stablefit":
            self.calls.append((op, tree_map_only(torch.Tensor, torch.Tensor.detach, args)))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPS)
def test_opcheck(name, kind):
    shape = (9, 4) if kind == torch.float32 else (5, 70)
    with OurCalls() as seen:
        results(Module(name), [tensor.to(kind).t().contiguous().t() for tensor in inputs(*shape)])
    assert seen.calls
    for op, (first, *rest) in seen.calls:
        first.requires_grad_("_grad" not in op.name())
        assert set(torch.library.opcheck(op, (first, *rest)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("shape", [(9, 4), (5, 70)], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_torch_func_agrees_with_autograd(name, shape):
    module, tensors = Module(name), inputs(*shape)
    value, *gradients = results(module, tensors)

    def seeded(transformed, *arguments):
        torch.manual_seed(0)
        return transformed(*arguments)

    found = seeded(torch.func.grad(module, argnums=(0, 1, 2, 3)), *tensors)
    torch.testing.assert_close(list(found), gradients)
    along = sum(
        (gradient * at.cos()).sum() for gradient, at in zip(gradients, tensors, strict=True)
    )
    directions = tuple(at.cos() for at in tensors)
    torch.testing.assert_close(seeded(torch.func.jvp, module, tensors, directions)[1], along)
    twice = [torch.stack([at, at]) for at in tensors]
    batched = seeded(torch.func.vmap(module, randomness="same"), *twice)
    torch.testing.assert_close(batched, value.expand(2))


@pytest.mark.parametrize("ddof", [0, 1])
@pytest.mark.parametrize("cross", [False, True])
@pytest.mark.parametrize("weights", [None, (6,), (2, 6)], ids=str)
def test_the_covariance_and_its_gradients(weights, cross, ddof):
    x, y = (torch.from_numpy(correlated(12, p, seed=p)).view(2, 6, p) for p in (3, 2))
    w = weights and torch.from_numpy(uneven_weights(12)[: torch.Size(weights).numel()])
    given = x, w if w is None else w.view(weights), y if cross else None
    given = [tensor if tensor is None else tensor.requires_grad_() for tensor in given]

    def cov(x, w, y):
        return sf.torch.weighted_cov(x, w, y=y, ddof=ddof)

    torch.testing.assert_close(cov(*given), reference.cov(*given, ddof))
    assert torch.autograd.gradcheck(cov, given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(cov, given, fast_mode=True)


def test_ddof_with_one_dominant_weight():
    x, w = inputs(30)[0], torch.eye(30, dtype=torch.float64)[0] + 1e-7
    found = sf.torch.weighted_cov(x.float(), w.float(), ddof=1)
    assert_close(found.numpy(), reference.cov(x, w, ddof=1).numpy(), 1e-4)


def test_the_covariance_compiles_with_dynamic_arguments():
    torch.compiler.reset()
    options = {"backend": "aot_eager", "fullgraph": True, "dynamic": True}
    (x, _, w, _), compiled = inputs(), torch.compile(sf.torch.weighted_cov, **options)
    torch.testing.assert_close(compiled(x, w, ddof=1), reference.cov(x, w, ddof=1))


def test_the_projection_and_its_gradients(dtype):
    a, _, _, m = inputs()
    given = [tensor.clone().requires_grad_() for tensor in (a, m, m[0])]
    found = sf.torch.rff_projection(
        *(torch.from_numpy(t.numpy(force=True).astype(dtype)) for t in given)
    )
    assert_close(found.numpy(), reference.rff_projection(*given).detach().numpy(), TOLERANCE[dtype])
    assert torch.autograd.gradcheck(sf.torch.rff_projection, given)
    assert torch.autograd.gradgradcheck(sf.torch.rff_projection, given)


EYE = torch.eye(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sf.torch.weighted_cov(EYE[0]), "x must be two-dimensional"),
        (lambda: sf.torch.weighted_cov(EYE, EYE), r"w must have shape \(3,\)"),
        (lambda: sf.torch.weighted_cov(EYE, y=EYE[:2]), "y must have the shape of x"),
        (lambda: sf.torch.weighted_cov(EYE, y=EYE.to("meta")), "y is on meta"),
        (lambda: sf.torch.weighted_cov(EYE, y=EYE / 0), "y contains infinity in column 0"),
        (lambda: sf.torch.weighted_cov(EYE, ddof=3), "no degrees of freedom"),
        (lambda: sf.torch.weighted_cov(EYE, EYE[0], ddof=1), "no degrees of freedom"),
        (lambda: sf.torch.rff_projection(EYE, EYE, EYE), r"phases must have shape \(3,\)"),
        (lambda: sf.torch.rff_projection(EYE.log(), EYE, EYE[0]), "infinity in column 1, row 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
