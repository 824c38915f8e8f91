"""`_native.weighted_cov` and `_native.decorrelation` for packed rows, from the solver's passes."""

from types import SimpleNamespace

import numpy as np

from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._utils.types import Array


def _centred(rows: Packed, w: Array) -> tuple[SimpleNamespace, Array, float]:
    """The map that centres the columns, their covariance, and the sum of the weights."""
    total, zeros = float(w.sum(dtype=np.float64)), np.zeros(rows.shape[1])
    shift = w.astype(np.float64) @ rows.rest / total
    shift[rows.positions] = np.einsum("i,ij->j", w, rows.dense, dtype=np.float64) / total
    centre = SimpleNamespace(shift=shift, scale=zeros + 1, offset=zeros)
    moments = _native.weighted_moments(rows, w, centre) / total
    centre.offset = -moments[0, 1:]
    return centre, moments[1:, 1:] - np.outer(centre.offset, centre.offset), total


@np.errstate(all="ignore")  # the caller explains a result that is not finite
def weighted_cov(rows: Packed, w: Array, out: Array) -> None:
    out[:] = _centred(rows, w)[1]


@np.errstate(all="ignore")
def decorrelation(
    rows: Packed,
    w: Array,
    groups: Array | None,
    pair_weights: Array | None,
    grad_w: Array | None,
    grad_x: None,
) -> float:
    centre, cov, total = _centred(rows, w)
    groups = np.arange(len(cov)) if groups is None else groups
    pull = cov * (groups != groups[:, None]) * (1 if pair_weights is None else pair_weights)
    loss = float(np.vdot(pull, cov))
    if grad_w is not None:
        form = np.pad(pull, (1, 0))
        form[0, 0] = -loss
        grad_w[:] = _native.row_scores(rows, centre, 2 / total * form)
    return loss
