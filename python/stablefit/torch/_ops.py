"""The kernels as PyTorch custom ops. CPU tensors are shared with NumPy, not copied."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from stablefit import kernels
from stablefit._backend import _native, cuda
from stablefit._backend.cuda import compose, select
from stablefit._utils.types import Array
from stablefit._utils.validation import check_spectrum_shapes, label_numbers
from stablefit.torch import _plain

# For ops that wait for the device to check their result. Older versions of torch have no such tag.
_WAITS: Any = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)


def decorrelation_loss(x: Tensor, w: Tensor, *, groups: Any = None) -> Tensor:
    """Sum of the squared weighted covariances between columns, differentiable in `x` and `w`.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    w : Tensor of shape (n,)
        Non-negative, and not all zero.
    groups : sequence or Tensor of length p, optional
        One label for each column. Pairs with the same label are left out.

    Returns
    -------
    Tensor of shape ()
        Float64 if `x` is, and otherwise float32, under autocast too.

    Examples
    --------
    >>> x, w = torch.tensor([[0.0, 0], [1, 1], [2, 1], [3, 4]]), torch.ones(4).requires_grad_()
    >>> sf.torch.decorrelation_loss(x, w).backward()
    >>> w.grad
    tensor([ 1.1250, -1.8750, -2.6250,  3.3750])
    """
    x, w = _prepare(x=x, w=w)
    labels = None if groups is None else _group_labels(groups, x)
    if not _has_kernels(x) or _transformed(x, w):
        return _plain.decorrelation_loss(x, w, labels)
    record = torch.is_grad_enabled()
    return _loss(x, w, labels, record and x.requires_grad, record and w.requires_grad)[0]


def rff(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """Random Fourier features, differentiable in all three arguments.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    frequencies, phases : Tensor of shape (p, k)

    Returns
    -------
    Tensor of shape (n, p * k)
        Column ``j * k + m`` is √2 cos(ω[j, m] x[:, j] + φ[j, m]). Float64 if `x` is, and otherwise
        float32, under autocast too.
    """
    x, frequencies, phases = _prepare(x=x, frequencies=frequencies, phases=phases)
    check_spectrum_shapes(x.shape[1], frequencies.shape, phases.shape)
    plain = not _has_kernels(x) or _transformed(x, frequencies, phases)
    return (_plain.rff if plain else _rff)(x, frequencies, phases)


def rff_loss(x: Tensor, w: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    """`decorrelation_loss` of ``rff(x, frequencies, phases)``, each column's block a group.

    The features never exist for all rows, unless `frequencies` or `phases` need gradients too.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    w : Tensor of shape (n,)
    frequencies, phases : Tensor of shape (p, k)

    Returns
    -------
    Tensor of shape ()
    """
    x, w, frequencies, phases = _prepare(x=x, w=w, frequencies=frequencies, phases=phases)
    check_spectrum_shapes(x.shape[1], frequencies.shape, phases.shape)
    record = torch.is_grad_enabled()
    learned = record and (frequencies.requires_grad or phases.requires_grad)
    if learned or not _has_kernels(x) or _transformed(x, w, frequencies, phases):
        return decorrelation_loss(rff(x, frequencies, phases), w, groups=_plain.blocks(frequencies))
    wanted = record and x.requires_grad, record and w.requires_grad
    return _rff_loss(x, w, frequencies, phases, *wanted)[0]


def check_tensor(value: Any, name: str) -> None:
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a Tensor; got {type(value).__name__}.")
    eight_bit_float = value.is_floating_point() and value.dtype.itemsize < 2
    if value.is_complex() or eight_bit_float or value.layout != torch.strided:
        raise ValueError(
            f"{name} must be dense and real, and not an 8-bit float; "
            f"got {value.layout}, {value.dtype}."
        )


def checked_device(device: str | torch.device) -> torch.device:
    return cuda.resolve(device) if str(device).startswith("cuda") else torch.device(device)


def _has_kernels(x: Tensor) -> bool:
    return x.device.type in ("cpu", "cuda")


def _transformed(*tensors: Tensor) -> bool:
    """Whether torch.func or forward-mode AD is at work. A custom op would give them zeros."""
    return torch._C._are_functorch_transforms_active() or any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )


def _prepare(**tensors: Tensor) -> list[Tensor]:
    """Check the arguments, and bring them to x's precision, which is float32 at least."""
    x = tensors["x"]
    for name, tensor in tensors.items():
        check_tensor(tensor, name)
        if tensor.device != x.device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {x.device}.")
    if x.ndim != 2 or x.numel() == 0:
        raise ValueError(f"x must be a matrix that is not empty; got shape {tuple(x.shape)}.")
    if "w" in tensors and tensors["w"].shape != x.shape[:1]:
        raise ValueError(f"w must have shape ({x.shape[0]},); got {tuple(tensors['w'].shape)}.")
    dtype = torch.promote_types(x.dtype, torch.float32)
    return [tensor.to(dtype) for tensor in tensors.values()]


def _group_labels(groups: Any, x: Tensor) -> Tensor:
    if isinstance(groups, np.ndarray) and torch.compiler.is_compiling():
        groups = torch.from_numpy(groups)
    if not isinstance(groups, Tensor):
        return torch.tensor(label_numbers(groups, x.shape[1]), device=x.device)
    if groups.shape != x.shape[1:]:
        raise ValueError(f"groups must have shape ({x.shape[1]},); got {tuple(groups.shape)}.")
    return groups.to(x.device)


def _array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


@torch.library.custom_op("stablefit::decorrelation_loss", mutates_args=(), **_WAITS)
def _loss(
    x: Tensor, w: Tensor, groups: Tensor | None, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, with the gradients that backward will need: they share its covariance."""
    if select.handles(x) and (found := compose.decorrelation(x, w, groups, (), want_x, want_w)):
        return found
    # A card leaves bad input, and ranges that need care. The CPU names one and handles the other.
    labels = None if groups is None else _array(groups)
    arrays = _array(x), _array(w), labels, None
    return _as_tensors(x, *kernels._decorrelation(*arrays, grad_w=want_w, grad_x=want_x))


def _as_tensors(x: Tensor, value: float, in_w: Any, in_x: Any) -> tuple[Tensor, Tensor, Tensor]:
    if value > torch.finfo(x.dtype).max:
        raise ValueError(f"The loss overflows {x.dtype}; rescale x.")
    return (
        x.new_tensor(value),
        torch.from_numpy(in_x).to(x.device) if in_x is not None else x.new_empty(0),
        torch.from_numpy(in_w).to(x.device) if in_w is not None else x.new_empty(0),
    )


@torch.library.custom_op("stablefit::rff_loss", mutates_args=(), **_WAITS)
def _rff_loss(
    x: Tensor, w: Tensor, frequencies: Tensor, phases: Tensor, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    if select.handles(x):
        groups, waves = _plain.blocks(frequencies), (frequencies, phases)
        if found := compose.decorrelation(x, w, groups, waves, want_x, want_w):
            return found
    arrays = map(_array, (x, w, frequencies, phases))
    return _as_tensors(x, *kernels._rff_loss(*arrays, grad_w=want_w, grad_x=want_x))


def _register_loss(op: Any, plain: Callable[..., Tensor]) -> None:
    """For an op of (x, w, constants, want_x, want_w), whose maths `plain` repeats."""

    def fake(x: Tensor, w: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
        in_x, in_w = (
            x.new_empty(x.shape if rest[-2] else 0),
            x.new_empty(w.shape if rest[-1] else 0),
        )
        return x.new_empty(()), in_x, in_w

    def save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:-2], *output[1:])

    def backward(ctx: Any, upstream: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        x, w, *constants, in_x, in_w = ctx.saved_tensors
        gradients: list[Tensor | None] = [None, None]
        if upstream is not None and torch.is_grad_enabled():
            gradients = _traced(lambda x, w: plain(x, w, *constants), [x, w], upstream)
        elif upstream is not None:
            gradients = [upstream * saved if saved.numel() else None for saved in (in_x, in_w)]
        return *gradients, *[None] * (len(constants) + 2)

    op.register_fake(fake)
    op.register_autograd(backward, setup_context=save)


_register_loss(_loss, _plain.decorrelation_loss)
_register_loss(_rff_loss, _plain.rff_loss)


@torch.library.custom_op("stablefit::rff", mutates_args=(), **_WAITS)
def _rff(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    if select.handles(x):
        with select.primitives(x.device) as ops:
            features = ops.rff(x, frequencies, phases)
        if features.sum().isfinite():
            return features
    return torch.from_numpy(kernels.rff(*map(_array, (x, frequencies, phases)))).to(x.device)


@_rff.register_fake
def _(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], frequencies.numel())


@torch.library.custom_op("stablefit::rff_grad", mutates_args=())
def _rff_grad(
    x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    # Unchecked: a gradient scaler sends infinities on purpose, and must see them come out.
    if select.handles(x):
        with select.primitives(x.device) as ops:
            return ops.rff_grad(x, frequencies, phases, upstream)
    in_x, in_frequencies, in_phases = _native.rff_grad(
        *map(_array, (x, frequencies, phases, upstream))
    )
    return torch.from_numpy(in_x), torch.from_numpy(in_frequencies), torch.from_numpy(in_phases)


@_rff_grad.register_fake
def _(
    x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(frequencies.shape), x.new_empty(phases.shape)


def _rff_backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        return tuple(_traced(_plain.rff, ctx.saved_tensors, upstream))
    return _rff_grad(*ctx.saved_tensors, upstream)


_rff.register_autograd(
    _rff_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def _traced(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> list[Tensor | None]:
    """Gradients that can be differentiated again, for a backward pass with create_graph."""
    return list(torch.func.vjp(function, *inputs)[1](upstream))
