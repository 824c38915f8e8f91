"""The Hilbert-Schmidt independence criterion, from random Fourier projections."""

import math

import torch
from torch import Tensor

from stablefit._utils.validation import check_number
from stablefit.torch._all_rows import all_rows, from_first_rank, is_shared
from stablefit.torch._arguments import (
    check_matrix,
    check_row_weights,
    check_tensors,
    full_dtype,
    needs_plain_ops,
    precisions,
)
from stablefit.torch._arithmetic import differentiable, fastest, without_autocast
from stablefit.torch._formulas import squared_cross_covariance
from stablefit.torch._fourier import unchecked_projection
from stablefit.torch._ranks import Sync
from stablefit.torch._register import as_outputs, register_loss, require_finite, wanted

_PAIRS = 4096  # of rows, whose distances give the bandwidth
_MOST_PAIR_VALUES = 1 << 22


def hsic_loss(
    x: Tensor,
    y: Tensor,
    w: Tensor | None = None,
    *,
    bandwidth: float | None = None,
    n_features: int = 256,
    generator: torch.Generator | None = None,
    strict: bool = False,
    sync: Sync = False,
) -> Tensor:
    """How far `x` and `y` are from independent: HSIC for the kernel exp(−d² / 2 bandwidth²).

    It is the squared weighted cross-covariance of their random Fourier projections. That estimates
    the biased statistic tr(KHLH) / n² in time and memory that grow with n, and not with n².

    Parameters
    ----------
    x : Tensor of shape (n, p)
    y : Tensor of shape (n, q)
    w : Tensor of shape (n,), optional
        Non-negative, and not all zero. The default is equal weights.
    bandwidth : float, optional
        By default `x` and `y` each get the median distance between their rows that differ and have
        weight. The gradient allows for that, so shrinking `x` does not lower the loss.
    n_features : int, default=256
        The width of each projection. The estimate's noise falls with its square root.
    generator : torch.Generator, optional
        Draws the frequencies and phases, anew in each call. The default is torch's own.
    strict, sync : optional
        As in `vicreg_loss`. The projections are made in float32 at least either way. With `sync`,
        all ranks use the frequencies of the first.

    Returns
    -------
    Tensor of shape ()
        Float64 if `x` or `y` is, and otherwise float32.

    Examples
    --------
    >>> generator = torch.Generator().manual_seed(0)
    >>> x, noise = torch.randn(2, 1000, 1, generator=generator)
    >>> dependent = sf.torch.hsic_loss(x, x**2, generator=generator)
    >>> bool(dependent > 20 * sf.torch.hsic_loss(x, noise**2, generator=generator))
    True
    """
    check_tensors({"x": x, "y": y}, w=w)
    _check_options(bandwidth, n_features, generator)
    full, products = full_dtype(x, y), precisions(strict, x, y)[1]
    x, y, w = x.to(full), y.to(full), None if w is None else w.to(full)
    if shared := is_shared(sync):
        x, y, w = all_rows(sync, {"x": x, "y": y, "w": w}, True)  # type: ignore[assignment]
    check_matrix(x, "x")
    check_matrix(y, "y")
    if y.shape[0] != x.shape[0]:
        raise ValueError(f"x and y must have the same rows; got {x.shape[0]} and {y.shape[0]}.")
    check_row_weights(w, x)

    projections = []
    counts = x.new_ones(x.shape[0], 1) if w is None else (w > 0).to(full)[:, None]
    for rows in (x, y):
        spectrum = _draw_spectrum(rows, int(n_features), generator)
        if shared:
            spectrum = from_first_rank(sync, spectrum)
        # The kernel ignores a shift, and angles near 0 keep more digits.
        centred = rows - (rows * counts).sum(dim=0) / counts.sum()
        scaled = centred / (_median_distance(centred, counts) if bandwidth is None else bandwidth)
        projections.append(unchecked_projection(scaled, spectrum[:-1], spectrum[-1]))
    left, right = projections
    if needs_plain_ops(left, right, w):
        return _plain(left, right, w, products, strict)
    loss = _squared_cross_cov(left, right, w, products, strict, *wanted(left, right, w))[0]
    if strict:
        return require_finite(loss, f"The loss overflows {full}; rescale x and y.", x=x, y=y, w=w)
    return loss


def _check_options(
    bandwidth: float | None, n_features: int, generator: torch.Generator | None
) -> None:
    if bandwidth is not None:
        check_number(bandwidth, "bandwidth", 0)
        if bandwidth == 0:
            raise ValueError("bandwidth must be positive; got 0.")
    check_number(n_features, "n_features", 1, integer=True)
    if generator is not None and not isinstance(generator, torch.Generator):
        raise ValueError(f"generator must be a torch.Generator or None; got {generator!r}.")


def _draw_spectrum(x: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """Standard normal frequencies, above one row of phases. They are drawn in float32, so that a
    seed gives the same ones in any precision."""
    shape, dtype = (x.shape[1], count), torch.float32
    if generator is None:
        frequencies = torch.randn(shape, dtype=dtype, device=x.device)
        turns = torch.rand(1, count, dtype=dtype, device=x.device)
    else:
        frequencies = torch.randn(shape, generator=generator, dtype=dtype, device=generator.device)
        turns = torch.rand(1, count, generator=generator, dtype=dtype, device=generator.device)
    spectrum = torch.cat([frequencies, 2 * math.pi * turns])
    return spectrum.to(x.device, x.dtype, non_blocking=not x.is_cpu)


def _median_distance(x: Tensor, counts: Tensor) -> Tensor:
    """Between rows that differ, or 1 if none do. `counts` is 0 for a row without weight, or 1.

    It is the mean of the middle fifth of the distances in a fixed sample of pairs. The median
    itself would put its whole gradient on two rows.
    """
    n, p = x.shape
    count = max(256, min(_PAIRS, _MOST_PAIR_VALUES // p))
    # The first rows are spread evenly, and the steps from them to the second by the golden ratio.
    turn = torch.arange(count, device=x.device)
    first = turn * n // count
    second = (first + 1 + (turn * 40_503 % 65_536) * (n - 1) // 65_536) % n
    differences = x.index_select(0, first) - x.index_select(0, second)
    differences = differences * (counts[first] * counts[second])
    unit = (
        differences.detach().abs().amax().clamp(min=torch.finfo(x.dtype).tiny)
    )  # squares stay in range
    squares = (differences / unit).square().sum(dim=1).sort().values

    ties = (squares == 0).sum()
    middle, reach = (ties + count - 1) / 2, (count - ties) / 10 + 0.5
    chosen = ((turn - middle).abs() <= reach) & (turn >= ties)
    distances = torch.where(chosen, squares, 1).sqrt() * chosen
    return torch.where(ties < count, unit * distances.sum() / chosen.sum().clamp(min=1), 1)


def _plain(x: Tensor, y: Tensor, w: Tensor | None, products: torch.dtype, exact: bool) -> Tensor:
    with without_autocast(x.device):
        return squared_cross_covariance(differentiable(products, exact), x, y, w)[0]


@torch.library.custom_op("stablefit::squared_cross_cov", mutates_args=())
def _squared_cross_cov(
    x: Tensor,
    y: Tensor,
    w: Tensor | None,
    products: torch.dtype,
    exact: bool,
    want_x: bool,
    want_y: bool,
    want_w: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    with without_autocast(x.device):
        ops = fastest(x, products, exact)
        results = squared_cross_covariance(ops, x, y, w, want_x, want_y, want_w)
    loss, in_x, in_y, in_w = as_outputs(results, [x, y, w])
    return loss, in_x, in_y, in_w


register_loss(_squared_cross_cov, _plain, count=3)
