"""Losses between two batches of embeddings: VICReg, Barlow Twins and CORAL."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stablefit._utils.validation import check_number
from stablefit.torch import _formulas
from stablefit.torch._all_rows import all_rows, is_shared
from stablefit.torch._arguments import check_matrix, check_tensors, needs_plain_ops, precisions
from stablefit.torch._arithmetic import differentiable, fastest, without_autocast
from stablefit.torch._barlow import barlow_twins
from stablefit.torch._ranks import Sync
from stablefit.torch._register import as_outputs, register_loss, require_finite, wanted


def vicreg_loss(
    a: Tensor,
    b: Tensor,
    *,
    invariance: float = 25,
    variance: float = 25,
    covariance: float = 1,
    strict: bool = False,
    sync: Sync = False,
) -> Tensor:
    """The VICReg loss of Bardes, Ponce and LeCun (2022), with the value of lightly's `VICRegLoss`.

    Parameters
    ----------
    a, b : Tensor of shape (n, p)
        The embeddings of two views of the same n ≥ 2 examples.
    invariance : float, default=25
        The weight of the mean squared difference between `a` and `b`.
    variance : float, default=25
        The weight of max(0, 1 − √(variance + 1e-4)), averaged over the columns of both.
    covariance : float, default=1
        The weight of the squared covariances between columns, summed for both, over p.
    strict : bool, default=False
        False acts as torch's own ops do: NaN propagates, nothing waits for the device, and products
        follow the dtype, autocast and the TF32 setting. True computes in float32 at least, and
        raises an error that locates a NaN or an infinity.
    sync : bool or ProcessGroup, default=False
        Whether the rows of all ranks of torch.distributed, or of that group, are one batch. Every
        rank gets the whole loss. Under DistributedDataParallel the parameters then get the
        gradients of one process that has all the rows.

    Returns
    -------
    Tensor of shape ()
        Float64 if `a` or `b` is, and otherwise float32.

    Examples
    --------
    >>> a = torch.tensor([[1.0, 1], [-1, -1]])
    >>> sf.torch.vicreg_loss(a, a)
    tensor(8.)
    """
    weights = {"invariance": invariance, "variance": variance, "covariance": covariance}
    return _VICREG(a, b, weights, strict, sync)


def barlow_twins_loss(
    a: Tensor, b: Tensor, *, redundancy: float = 0.005, strict: bool = False, sync: Sync = False
) -> Tensor:
    """The loss of Zbontar et al. (2021), with the value of lightly's `BarlowTwinsLoss`.

    With R the correlations between the columns of `a` and those of `b`, it is
    Σ (1 − R_jj)² + redundancy · Σ_{j≠k} R_jk². Each variance has 1e-5 added, as in batch norm.

    Parameters
    ----------
    a, b : Tensor of shape (n, p)
        The embeddings of two views of the same n ≥ 2 examples.
    redundancy : float, default=0.005
    strict, sync : optional
        As in `vicreg_loss`.

    Returns
    -------
    Tensor of shape ()

    Examples
    --------
    >>> a = torch.tensor([[1.0, 1], [-1, -1]])
    >>> sf.torch.barlow_twins_loss(a, a)
    tensor(0.0100)
    """
    return _BARLOW_TWINS(a, b, {"redundancy": redundancy}, strict, sync)


def coral_loss(a: Tensor, b: Tensor, *, strict: bool = False, sync: Sync = False) -> Tensor:
    """The Deep CORAL loss of Sun and Saenko (2016): ‖C_a − C_b‖² / 4p², of the sample covariances.

    Parameters
    ----------
    a : Tensor of shape (n, p)
    b : Tensor of shape (m, p)
        The embeddings of two domains, with at least two rows each.
    strict, sync : optional
        As in `vicreg_loss`.

    Returns
    -------
    Tensor of shape ()

    Examples
    --------
    >>> sf.torch.coral_loss(torch.tensor([[1.0, 1], [-1, -1]]), torch.zeros(5, 2))
    tensor(1.)
    """
    return _CORAL(a, b, {}, strict, sync)


class _Loss:
    """One of `_formulas` as a custom op, with the checks that come before it."""

    def __init__(
        self, name: str, formula: Callable[..., _formulas.TwoGradients], same_rows: bool
    ) -> None:
        self._formula, self._same_rows = formula, same_rows

        @torch.library.custom_op(f"stablefit::{name}", mutates_args=())
        def op(
            a: Tensor,
            b: Tensor,
            options: Sequence[float],
            products: torch.dtype,
            exact: bool,
            want_a: bool,
            want_b: bool,
        ) -> tuple[Tensor, Tensor, Tensor]:
            ops = fastest(a if len(a) >= len(b) else b, products, exact)
            with without_autocast(a.device):
                loss, in_a, in_b = as_outputs(formula(ops, a, b, *options, want_a, want_b), [a, b])
            return loss, in_a, in_b

        register_loss(op, self._plain, count=2)
        self.op = op

    def __call__(
        self, a: Tensor, b: Tensor, options: dict[str, float], strict: bool, sync: Sync
    ) -> Tensor:
        check_tensors({"a": a, "b": b})
        for name, value in options.items():
            check_number(value, name, 0)
        held, products = precisions(strict, a, b)
        a, b = a.to(held), b.to(held)
        if is_shared(sync):
            a, b = all_rows(sync, {"a": a, "b": b}, self._same_rows)  # type: ignore[assignment]
        self._check_shapes(a, b)

        numbers = [float(value) for value in options.values()]
        if needs_plain_ops(a, b):
            return self._plain(a, b, numbers, products, strict)
        loss = self.op(a, b, numbers, products, strict, *wanted(a, b))[0]
        if strict:
            return require_finite(loss, f"The loss overflows {held}; rescale a and b.", a=a, b=b)
        return loss

    def _check_shapes(self, a: Tensor, b: Tensor) -> None:
        for name, x in [("a", a), ("b", b)]:
            check_matrix(x, name)
            if x.shape[0] < 2:
                raise ValueError(f"{name} needs at least 2 rows to have a variance; it has 1.")
        if a.shape[1] != b.shape[1] or (self._same_rows and a.shape[0] != b.shape[0]):
            same = "shape" if self._same_rows else "number of columns"
            raise ValueError(
                f"a and b must have the same {same}; got shapes {tuple(a.shape)} and "
                f"{tuple(b.shape)}."
            )

    def _plain(
        self, a: Tensor, b: Tensor, options: Sequence[float], products: torch.dtype, exact: bool
    ) -> Tensor:
        with without_autocast(a.device):
            return self._formula(differentiable(products, exact), a, b, *options)[0]


_VICREG = _Loss("vicreg_loss", _formulas.vicreg, same_rows=True)
_BARLOW_TWINS = _Loss("barlow_twins_loss", barlow_twins, same_rows=True)
_CORAL = _Loss("coral_loss", _formulas.coral, same_rows=False)
