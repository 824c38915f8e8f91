"""The decorrelation loss as custom ops: of columns, and of their Fourier features.

| rows                | CPU         | CUDA                                     |
|---------------------|-------------|------------------------------------------|
| tall                | our kernels | our kernels, in `_backend/cuda/compose`  |
| wide                | our kernels | `_formulas`, with no (p, p) matrix       |
| in half precision   | `_formulas` | `_formulas`                              |
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stablefit import kernels
from stablefit._backend import _native
from stablefit._backend.cuda import compose, dispatch, select
from stablefit._backend.cuda.plain import Source, fourier
from stablefit._utils.types import Array, Groups
from stablefit._utils.validation import check_shorter_side, check_spectrum_shapes, group_codes
from stablefit.torch._arguments import (
    Labels,
    as_array,
    check_matrix,
    check_row_weights,
    check_tensors,
    full_dtype,
    group_labels,
    needs_plain_ops,
    precisions,
)
from stablefit.torch._arithmetic import (
    Arithmetic,
    differentiable,
    fastest,
    runs_on_cpu_kernels,
    without_autocast,
)
from stablefit.torch._formulas import Decorrelation, shares_of
from stablefit.torch._fourier import rff
from stablefit.torch._off_diagonal import is_wide
from stablefit.torch._register import WAITS, as_outputs, register_loss, wanted

Results = tuple[Tensor, Tensor, Tensor]

_MOST_SUBTRACTED = 30  # times the loss; more would leave float32 under four digits


def decorrelation_loss(
    x: Tensor, w: Tensor | None = None, *, groups: Groups | Tensor = None, strict: bool = True
) -> Tensor:
    """Sum of the squared weighted covariances between columns, differentiable in `x` and `w`.

    With equal weights this is twice the DeCov loss. Wide batches make no (p, p) matrix.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    w : Tensor of shape (n,), optional
        Non-negative, and not all zero. The default is equal weights.
    groups : sequence or Tensor of length p, optional
        One label for each column. Pairs with the same label are left out.
    strict : bool, default=True
        True computes in float32 at least, and raises an error that locates a NaN or an infinity,
        for which it waits for the device. False acts as torch's own ops do: NaN propagates, nothing
        waits, and products follow the dtype, autocast and the TF32 setting.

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
    check_tensors({"x": x}, w=w)
    check_matrix(x, "x")
    check_row_weights(w, x)
    labels = group_labels(groups, x.shape[1])
    held, products = precisions(strict, x)
    x, w = x.to(held), None if w is None else w.to(full_dtype(x))
    if needs_plain_ops(x, w):
        return _plain_loss(x, w, labels, products, strict)
    numbers = torch.tensor(labels, device="cpu") if isinstance(labels, list) else labels
    if strict:
        return _loss(x, w, numbers, *wanted(x, w))[0]
    return _unchecked_loss(x, w, numbers, products, *wanted(x, w))[0]


def rff_loss(
    x: Tensor, w: Tensor | None, frequencies: Tensor, phases: Tensor, *, strict: bool = True
) -> Tensor:
    """`decorrelation_loss` of ``rff(x, frequencies, phases)``, each column's block a group.

    The features never exist for all rows, unless they outnumber the rows, the products are in half
    precision, or `frequencies` or `phases` need gradients too.

    Parameters
    ----------
    x : Tensor of shape (n, p)
    w : Tensor of shape (n,), or None for equal weights
    frequencies, phases : Tensor of shape (p, k)
    strict : bool, default=True
        As in `decorrelation_loss`. The features are made in float32 at least either way.

    Returns
    -------
    Tensor of shape ()

    Examples
    --------
    >>> x = torch.tensor([[0.0, 0.0], [torch.pi, torch.pi]])
    >>> sf.torch.rff_loss(x, None, torch.ones(2, 1), torch.zeros(2, 1))
    tensor(8.0000)
    """
    check_tensors({"x": x, "frequencies": frequencies, "phases": phases}, w=w)
    check_matrix(x, "x")
    check_row_weights(w, x)
    check_spectrum_shapes(x.shape[1], frequencies.shape, phases.shape)
    full, products = full_dtype(x), precisions(strict, x)[1]
    x, frequencies, phases = x.to(full), frequencies.to(full), phases.to(full)
    w = None if w is None else w.to(full)
    is_learned = any(wanted(frequencies, phases))
    if not (is_learned or products != full or needs_plain_ops(x, w, frequencies, phases)):
        fused = _rff_loss if strict else _unchecked_rff_loss
        return fused(x, w, frequencies, phases, *wanted(x, w))[0]
    features = (rff if strict else fourier)(x, frequencies, phases).to(products)
    return decorrelation_loss(features, w, groups=_blocks(frequencies), strict=strict)


def _blocks(frequencies: Tensor) -> list[int] | Tensor:
    """The column that each Fourier feature comes from."""
    p, k = frequencies.shape
    if torch.compiler.is_compiling():
        return torch.arange(p * k, device="cpu") // k
    return [feature // k for feature in range(p * k)]


def _plain_loss(
    x: Tensor,
    w: Tensor | None,
    labels: Labels,
    products: torch.dtype | None = None,
    exact: bool = False,
) -> Tensor:
    with without_autocast(x.device):
        return Decorrelation(differentiable(products or x.dtype, exact), x, w, labels).value


def _plain_rff_loss(
    x: Tensor, w: Tensor | None, frequencies: Tensor, phases: Tensor, exact: bool = False
) -> Tensor:
    return _plain_loss(fourier(x, frequencies, phases), w, _blocks(frequencies), exact=exact)


@torch.library.custom_op("stablefit::decorrelation_loss", mutates_args=(), **WAITS)
def _loss(
    x: Tensor, w: Tensor | None, groups: Tensor | None, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    on_host = None if groups is None else groups.cpu()
    if select.handles(x) and (found := _checked_on_gpu(x, w, on_host, (), want_x, want_w)):
        return found
    # A GPU leaves bad input, and ranges that need care. The CPU names one and handles the other.
    arrays = as_array(x), _optional_array(w), _optional_array(on_host), None
    return _as_tensors(x, *kernels._decorrelation(*arrays, grad_w=want_w, grad_x=want_x))


@torch.library.custom_op("stablefit::rff_loss", mutates_args=(), **WAITS)
def _rff_loss(
    x: Tensor, w: Tensor | None, frequencies: Tensor, phases: Tensor, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    spectrum = frequencies, phases
    if select.handles(x):
        groups = torch.as_tensor(_blocks(frequencies), device="cpu")
        if found := _checked_on_gpu(x, w, groups, spectrum, want_x, want_w):
            return found
    arrays = as_array(x), _optional_array(w), as_array(frequencies), as_array(phases)
    return _as_tensors(x, *kernels._rff_loss(*arrays, grad_w=want_w, grad_x=want_x))


@torch.library.custom_op("stablefit::unchecked_decorrelation_loss", mutates_args=())
def _unchecked_loss(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    products: torch.dtype,
    want_x: bool,
    want_w: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    return _unchecked(x, w, groups, (), products, want_x, want_w)


@torch.library.custom_op("stablefit::unchecked_rff_loss", mutates_args=())
def _unchecked_rff_loss(
    x: Tensor, w: Tensor | None, frequencies: Tensor, phases: Tensor, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    groups = torch.as_tensor(_blocks(frequencies), device="cpu")
    return _unchecked(x, w, groups, (frequencies, phases), x.dtype, want_x, want_w)


register_loss(_loss, partial(_plain_loss, exact=True), count=2, constants=1)
register_loss(_rff_loss, partial(_plain_rff_loss, exact=True), count=2, constants=2)
register_loss(_unchecked_loss, _plain_loss, count=2, constants=1)
register_loss(_unchecked_rff_loss, _plain_rff_loss, count=2, constants=2)


def _checked_on_gpu(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    want_x: bool,
    want_w: bool,
) -> Results | None:
    """None if the input is bad, or the result has lost too many digits."""
    width = spectrum[0].numel() if spectrum else x.shape[1]
    if not is_wide(len(x), width, groups is not None):
        return compose.decorrelation(x, w, _beside(x, groups), spectrum, want_x, want_w)
    ops = Arithmetic(x.dtype, exact=True)
    results, subtracted = _by_formula(ops, x, w, groups, spectrum, want_x, want_w)
    is_finite = torch.stack([result.sum() for result in results]).isfinite().all()
    return results if is_finite & (subtracted <= _MOST_SUBTRACTED * results[0]) else None


def _unchecked(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    products: torch.dtype,
    want_x: bool,
    want_w: bool,
) -> Results:
    if runs_on_cpu_kernels(x, products):
        return _unchecked_on_cpu(x, w, groups, spectrum, want_x, want_w)
    width = spectrum[0].numel() if spectrum else x.shape[1]
    if select.handles(x) and x.dtype == products == full_dtype(x):
        most = dispatch.MOST_FEATURES[dispatch.kind_of(Source(x, x, spectrum))]
        if (spectrum or width <= most) and not is_wide(len(x), width, groups is not None):
            return compose.without_waiting(x, w, _beside(x, groups), spectrum, want_x, want_w)
    ops = fastest(x, products, exact=False)
    return _by_formula(ops, x, w, groups, spectrum, want_x, want_w)[0]


def _beside(x: Tensor, groups: Tensor | None) -> Tensor | None:
    return None if groups is None else groups.to(x.device, non_blocking=True)


def _by_formula(
    ops: Arithmetic,
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    want_x: bool,
    want_w: bool,
) -> tuple[Results, Tensor | float]:
    """The results, and how much was subtracted from the loss."""
    with without_autocast(x.device):
        features = x
        if spectrum:
            with select.primitives(x.device) as on_gpu:
                features = on_gpu.rff(x, *spectrum)
        formula = Decorrelation(ops, features, w, groups)
        loss, in_x, in_w = formula.with_gradients(want_x, want_w)
        if spectrum and in_x is not None:
            in_x = on_gpu.rff_grad(x, spectrum[0], spectrum[1], in_x)[0]
    loss, in_x, in_w = as_outputs([loss, in_x, in_w], [x, w])
    return (loss, in_x, in_w), formula.subtracted


def _unchecked_on_cpu(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    want_x: bool,
    want_w: bool,
) -> Results:
    rows, omega_phi = as_array(x), [as_array(tensor) for tensor in spectrum]
    width = omega_phi[0].size if omega_phi else rows.shape[1]
    check_shorter_side(len(rows), width, "x")
    shares = x.new_ones(len(x)) * shares_of(w, len(x))
    is_fused = bool(omega_phi) and width < len(rows)
    features = rows
    if omega_phi and not is_fused:
        features = np.empty((len(rows), width), rows.dtype)
        _native.rff(rows, omega_phi[0], omega_phi[1], features)

    in_w = np.empty(len(rows), rows.dtype) if want_w else None
    in_x = np.empty(features.shape, rows.dtype) if want_x else None
    if is_fused:
        loss = _native.rff_loss(rows, as_array(shares), omega_phi[0], omega_phi[1], in_w, in_x)
    else:
        codes = None if groups is None else group_codes(as_array(groups), range(width))
        loss = _native.decorrelation(features, as_array(shares), codes, None, in_w, in_x)
    for gradient in (in_w, in_x):
        if gradient is not None and not math.isfinite(loss):
            gradient.fill(np.nan)  # the kernel has stopped before it
    if features is not rows and in_x is not None:
        in_x = _native.rff_grad(rows, omega_phi[0], omega_phi[1], in_x)[0]
    return (
        torch.tensor(loss, dtype=torch.float64, device="cpu").to(x.dtype),
        _optional_tensor(in_x, x),
        _optional_tensor(in_w, x) / (1 if w is None else w.sum(dtype=torch.float64)),
    )


def _as_tensors(x: Tensor, value: float, in_w: Array | None, in_x: Array | None) -> Results:
    if value > torch.finfo(x.dtype).max:
        raise ValueError(f"The loss overflows {x.dtype}; rescale x.")
    return x.new_tensor(value), _optional_tensor(in_x, x), _optional_tensor(in_w, x)


def _optional_array(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else as_array(tensor)


def _optional_tensor(array: Array | None, like: Tensor) -> Tensor:
    return like.new_empty(0) if array is None else torch.from_numpy(array).to(like.device)
