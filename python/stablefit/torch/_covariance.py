"""The weighted covariance as a custom op."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stablefit._backend import covariance
from stablefit._backend.cuda import select
from stablefit._backend.cuda.plain import product
from stablefit._utils.validation import check_covariance_shapes, check_number
from stablefit.torch._arguments import as_array, check_tensors, full_dtype, needs_plain_ops
from stablefit.torch._arithmetic import Shares, weigh_rows, without_autocast
from stablefit.torch._formulas import shares_of
from stablefit.torch._register import WAITS, Context, require_finite, save_tensors

_NO_FREEDOM = "ddof leaves no degrees of freedom: there are too few rows with weight."


def weighted_cov(
    x: Tensor, w: Tensor | None = None, *, y: Tensor | None = None, ddof: float = 0
) -> Tensor:
    """Weighted covariance, as ``torch.cov(x.T, aweights=w, correction=ddof)``.

    It is differentiable in `x`, `w` and `y`. NaN or infinity raises an error that locates it.

    Parameters
    ----------
    x : Tensor of shape (..., n, p)
        Leading axes are a batch.
    w : Tensor of shape (n,) or (..., n), optional
        Non-negative, and not all zero. The default is equal weights.
    y : Tensor of shape (..., n, q), optional
        Gives the cross-covariance of x's columns with y's.
    ddof : float, default=0
        The result is divided by 1 − ddof Σπ², where π = w / Σw.

    Returns
    -------
    Tensor of shape (..., p, p), or (..., p, q) with `y`
        Float64 if `x` or `y` is, and otherwise float32, under autocast too.

    Examples
    --------
    >>> sf.torch.weighted_cov(torch.tensor([[0.0, 0], [1, 1], [2, 1], [3, 4]]))
    tensor([[1.2500, 1.5000],
            [1.5000, 2.2500]])
    """
    check_tensors({"x": x}, w=w, y=y)
    check_covariance_shapes(x.shape, None if y is None else y.shape, ("x", "y"))
    check_number(ddof, "ddof", 0)
    n = x.shape[-2]
    if w is not None and w.shape != x.shape[:-1] and w.shape != (n,):
        batch = f" or {tuple(x.shape[:-1])}" if x.ndim > 2 else ""
        raise ValueError(f"w must have shape ({n},){batch}; got {tuple(w.shape)}.")
    ddof = float(ddof)
    if w is None and n <= ddof:
        raise ValueError(_NO_FREEDOM)

    dtype = full_dtype(x) if y is None else full_dtype(x, y)
    x, w, y = x.to(dtype), None if w is None else w.to(dtype), None if y is None else y.to(dtype)
    is_plain = needs_plain_ops(x, w, y)
    cov = (_plain_cov if is_plain else _cov)(x, w, y)
    if ddof == 0:
        return cov
    shares = shares_of(w, n)
    if not isinstance(shares, Tensor):
        return cov * (n / (n - ddof))
    # 1 − Σπ² is twice the sum of the products of two shares, which does not cancel.
    pairs = (shares[..., 1:] * shares[..., :-1].cumsum(dim=-1)).sum(dim=-1)
    freedom = 1 - ddof + 2 * ddof * pairs
    rounding = 4 * torch.finfo(dtype).eps * abs(1 - ddof)
    freedom = torch.where(freedom > rounding, freedom, torch.nan)
    return cov / (freedom if is_plain else require_finite(freedom, _NO_FREEDOM))[..., None, None]


def _centred(x: Tensor, shares: Shares) -> Tensor:
    for _ in range(2):  # the second time keeps a column such as 1e6 ± 1 exact
        if isinstance(shares, Tensor):
            x = x - product(shares[..., None, :], x)
        else:
            x = x - x.mean(dim=-2, keepdim=True)
    return x


def _plain_cov(x: Tensor, w: Tensor | None, y: Tensor | None) -> Tensor:
    with without_autocast(x.device):
        shares = shares_of(w, x.shape[-2])
        left = _centred(x, shares)
        return product(weigh_rows(left, shares).mT, left if y is None else _centred(y, shares))


@torch.library.custom_op("stablefit::weighted_cov", mutates_args=(), **WAITS)
def _cov(x: Tensor, w: Tensor | None, y: Tensor | None) -> Tensor:
    if select.handles(x) and (cov := _plain_cov(x, w, y)).isfinite().all():
        return cov.contiguous()
    rows = as_array(x)
    weights, others = (None if tensor is None else as_array(tensor) for tensor in (w, y))
    result = covariance.weighted_cov(rows, weights, others, 0, rows.dtype, None, ("x", "y"))
    return torch.from_numpy(result).to(x.device)


@_cov.register_fake
def _(x: Tensor, w: Tensor | None, y: Tensor | None) -> Tensor:
    return x.new_empty(*x.shape[:-2], x.shape[-1], (x if y is None else y).shape[-1])


def _save(ctx: Context, inputs: Sequence[Tensor | None], output: Tensor) -> None:
    save_tensors(ctx, inputs)


def _backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """With G for `upstream`, ∂/∂xᵢ = πᵢ G(yᵢ − ν), and ∂/∂wᵢ is (xᵢ − μ)ᵀG(yᵢ − ν) less its mean,
    over Σw. These are plain ops, so they can be differentiated again."""
    (x, w, y), (want_x, want_w, want_y) = ctx.saved_tensors, ctx.needs_input_grad
    in_x = in_w = in_y = None
    with without_autocast(x.device):
        shares = shares_of(w, x.shape[-2])
        left = _centred(x, shares)
        if y is None:  # x stands on both sides
            pull = product(left, upstream + upstream.mT)
        elif want_x or want_w:
            pull = product(_centred(y, shares), upstream.mT)
        if want_x:
            in_x = weigh_rows(pull, shares)
        if want_y:
            in_y = weigh_rows(product(left, upstream), shares)
        if want_w:
            forms = (pull * left).sum(dim=-1) / (2 if y is None else 1)
            forms = forms - (forms * shares).sum(dim=-1, keepdim=True)
            in_w = (forms / w.sum(dim=-1, keepdim=True)).sum_to_size(w.shape)
    return in_x, in_w, in_y


_cov.register_autograd(_backward, setup_context=_save)
