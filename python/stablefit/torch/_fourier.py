"""Random Fourier features as custom ops: of each column alone, and of all columns together."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from stablefit import kernels
from stablefit._backend import _native
from stablefit._backend.cuda import select
from stablefit._backend.cuda.plain import fourier, product
from stablefit._utils.validation import check_spectrum_shapes
from stablefit.torch._arguments import (
    as_array,
    check_matrix,
    check_tensors,
    full_dtype,
    needs_plain_ops,
)
from stablefit.torch._arithmetic import without_autocast
from stablefit.torch._register import WAITS, Context, differentiate, save_tensors


def rff(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """Random Fourier features of each column, differentiable in all three arguments.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    frequencies, phases : Tensor of shape (p, k)

    Returns
    -------
    Tensor of shape (n, p * k)
        Column ``j * k + m`` is √2 cos(ω[j, m] x[:, j] + φ[j, m]). Float64 if `x` is, and otherwise
        float32, under autocast too.

    Examples
    --------
    >>> sf.torch.rff(torch.zeros(1, 2), torch.ones(2, 2), torch.zeros(2, 2))
    tensor([[1.4142, 1.4142, 1.4142, 1.4142]])
    """
    arguments = _prepare(x, frequencies, phases, projection=False)
    return (fourier if needs_plain_ops(*arguments) else _rff)(*arguments)


def rff_projection(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """The random Fourier projection √(2/k) cos(xΩ + φ), differentiable in all three arguments.

    These are the values of scikit-learn's `RBFSampler`. See `stablefit.kernels.rff_projection`.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    frequencies : Tensor of shape (p, k)
    phases : Tensor of shape (k,)

    Returns
    -------
    Tensor of shape (n, k)
        Float64 if `x` is, and otherwise float32, under autocast too.

    Examples
    --------
    >>> x = torch.tensor([[0.0, 0], [torch.pi, 0]])
    >>> sf.torch.rff_projection(x, torch.tensor([[1.0, 2], [5, 7]]), torch.zeros(2))
    tensor([[ 1.,  1.],
            [-1.,  1.]])
    """
    x, frequencies, phases = _prepare(x, frequencies, phases, projection=True)
    if needs_plain_ops(x, frequencies, phases):
        return _plain_projection(x, frequencies, phases)
    return _projection(x, frequencies, phases, True)


def unchecked_projection(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """For arguments of one type, float32 at least. NaN propagates, and nothing waits."""
    if select.handles(x) or needs_plain_ops(x, frequencies, phases):
        return _plain_projection(x, frequencies, phases)
    return _projection(x, frequencies, phases, False)


def _prepare(x: Tensor, frequencies: Tensor, phases: Tensor, projection: bool) -> list[Tensor]:
    check_tensors({"x": x, "frequencies": frequencies, "phases": phases})
    check_matrix(x, "x")
    check_spectrum_shapes(x.shape[1], frequencies.shape, phases.shape, projection=projection)
    return [tensor.to(full_dtype(x)) for tensor in (x, frequencies, phases)]


def _save_tensors(ctx: Context, inputs: Sequence[Tensor], output: Tensor) -> None:
    save_tensors(ctx, inputs[:3])


@torch.library.custom_op("stablefit::rff", mutates_args=(), **WAITS)
def _rff(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    if select.handles(x):
        with select.primitives(x.device) as ops:
            features = ops.rff(x, frequencies, phases)
        if features.sum().isfinite():
            return features
    return torch.from_numpy(kernels.rff(*map(as_array, (x, frequencies, phases)))).to(x.device)


@torch.library.custom_op("stablefit::rff_grad", mutates_args=())
def _rff_grad(
    x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    # Unchecked: a gradient scaler sends infinities on purpose, and must see them come out.
    if select.handles(x):
        with select.primitives(x.device) as ops:
            return ops.rff_grad(x, frequencies, phases, upstream)
    in_x, in_frequencies, in_phases = _native.rff_grad(
        *map(as_array, (x, frequencies, phases, upstream))
    )
    return torch.from_numpy(in_x), torch.from_numpy(in_frequencies), torch.from_numpy(in_phases)


def _rff_backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        return tuple(differentiate(fourier, ctx.saved_tensors, ctx.needs_input_grad, upstream))
    return _rff_grad(*ctx.saved_tensors, upstream)


_rff.register_fake(lambda x, frequencies, phases: x.new_empty(x.shape[0], frequencies.numel()))
_rff_grad.register_fake(lambda *inputs: tuple(at.new_empty(at.shape) for at in inputs[:3]))
_rff.register_autograd(_rff_backward, setup_context=_save_tensors)


def _plain_projection(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    with without_autocast(x.device):
        return (product(x, frequencies) + phases).cos() * math.sqrt(2 / frequencies.shape[1])


@torch.library.custom_op("stablefit::rff_projection", mutates_args=(), **WAITS)
def _projection(x: Tensor, frequencies: Tensor, phases: Tensor, checked: bool) -> Tensor:
    if select.handles(x):
        features = _plain_projection(x, frequencies, phases).contiguous()
        if not checked or features.sum().isfinite():
            return features
    rows, omega, phi = map(as_array, (x, frequencies, phases))
    if checked:
        return torch.from_numpy(kernels.rff_projection(rows, omega, phi)).to(x.device)
    return torch.from_numpy(_native.project(rows, omega, phi, None))


@torch.library.custom_op("stablefit::rff_projection_grad", mutates_args=())
def _projection_grad(
    x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor, Tensor, Tensor]:
    """On the CPU. Gradients that are not wanted are empty."""
    rows, omega, phi, in_features = map(as_array, (x, frequencies, phases, upstream))
    in_x, in_frequencies, in_phases = (
        x.new_empty(0) if gradient is None else torch.from_numpy(gradient)
        for gradient in _native.project_grad(rows, omega, phi, in_features, wanted)
    )
    return in_x, in_frequencies, in_phases


def _projection_backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad[:3]
    if torch.is_grad_enabled() or select.handles(upstream):
        return *differentiate(_plain_projection, ctx.saved_tensors, needed, upstream), None
    gradients = _projection_grad(*ctx.saved_tensors, upstream, needed)
    return *(found if need else None for found, need in zip(gradients, needed, strict=True)), None


@_projection_grad.register_fake
def _(
    x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor, ...]:
    inputs = zip((x, frequencies, phases), wanted, strict=True)
    return tuple(x.new_empty(at.shape if is_wanted else 0) for at, is_wanted in inputs)


_projection.register_fake(lambda x, frequencies, *_: x.new_empty(x.shape[0], frequencies.shape[1]))
_projection.register_autograd(_projection_backward, setup_context=_save_tensors)
