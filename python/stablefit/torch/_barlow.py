"""The Barlow Twins loss, a cross-product of standardised columns. See `_formulas`."""

from torch import Tensor

from stablefit.torch._arithmetic import Arithmetic
from stablefit.torch._cross_product import ByRows, prefers_rows
from stablefit.torch._formulas import TwoGradients

Pair = tuple[Tensor, Tensor]

_EPSILON = 1e-5  # added to each variance, as batch norm does


def barlow_twins(
    ops: Arithmetic,
    a: Tensor,
    b: Tensor,
    redundancy: float,
    want_a: bool = False,
    want_b: bool = False,
) -> TwoGradients:
    n, p = a.shape
    (centred_a, variances_a), (centred_b, variances_b) = (ops.centre(x, 1 / n) for x in (a, b))
    scale_a, scale_b = ((v + _EPSILON).rsqrt() for v in (variances_a, variances_b))
    form = _BarlowByRows if prefers_rows(n, p, p) else _BarlowByColumns
    sides = form(ops, (centred_a, centred_b), (scale_a, scale_b), redundancy)
    # A variance that overflows would standardise its column to 0. This makes the loss NaN.
    overflow = 0 * (variances_a + variances_b).max()
    return (
        (1 - sides.diagonal).square().sum() + redundancy * sides.off_diagonal + overflow,
        sides.gradient(0) if want_a else None,
        sides.gradient(1) if want_b else None,
    )


class _BarlowByRows:
    """In both forms, standardising undoes any change of a column along itself, so that part of the
    gradient is removed. Side 0 is a, and side 1 is b."""

    def __init__(self, ops: Arithmetic, centred: Pair, scales: Pair, redundancy: float) -> None:
        self._ops, self._scales, self._redundancy = ops, scales, redundancy
        self._share = 1 / len(centred[0])
        self.diagonal = ops.column_dots(*centred) * (self._share * scales[0] * scales[1])
        self._standard = [ops.scale_columns(*side) for side in zip(centred, scales, strict=True)]
        self._squares = ByRows(ops, self._standard[0], self._standard[1], self._share)
        self.off_diagonal = (self._squares.value - self.diagonal.square().sum()).clamp(min=0)

    def gradient(self, side: int) -> Tensor:
        own, other = self._standard[side], self._standard[1 - side]
        pull = self._squares.pull_right if side else self._squares.pull_left
        in_diagonal = 2 * self._share * (self.diagonal - 1 - self._redundancy * self.diagonal)
        whole = pull(2 * self._share * self._redundancy, [(other, in_diagonal)], self._scales[side])
        along = self._share * self._ops.column_dots(whole, own)
        return whole.addcmul_(own, -along.to(own.dtype))


class _BarlowByColumns:
    """Here the scales and the part along each column cost no pass over the rows."""

    def __init__(self, ops: Arithmetic, centred: Pair, scales: Pair, redundancy: float) -> None:
        self._ops, self._centred, self._scales, self._redundancy = ops, centred, scales, redundancy
        self._share = 1 / len(centred[0])
        cov = ops.multiply(centred[0].T, centred[1], self._share).to(scales[0].dtype)
        self._matrix = ops.scale_columns(ops.scale_columns(cov, scales[1]).T, scales[0]).T
        self.diagonal = self._matrix.diagonal().clone()
        self._matrix.diagonal().mul_(0)
        self._column_squares = ops.column_dots(self._matrix, self._matrix)
        self.off_diagonal = self._column_squares.sum()

    def gradient(self, side: int) -> Tensor:
        own, other = self._centred[side], self._centred[1 - side]
        own_scale, other_scale = self._scales[side], self._scales[1 - side]
        matrix = self._matrix if side else self._matrix.T
        squares = self._column_squares if side else self._matrix.norm(dim=1).square()
        factor = 2 * self._share * self._redundancy
        in_diagonal = 2 * self._share * (self.diagonal - 1)
        along = factor * squares + in_diagonal * self.diagonal
        terms = [(other, in_diagonal * other_scale), (own, -along * own_scale)]
        return self._ops.multiply(other, matrix, factor * other_scale, terms, own_scale)
