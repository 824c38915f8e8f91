"""The covariance and `_native.decorrelation` for packed rows, from the solver's passes."""

from dataclasses import dataclass

import numpy as np

from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._utils.types import Array


@dataclass
class _Centring:
    """(x − shift) · scale + offset. The kernels read these fields by name."""

    shift: Array
    scale: Array
    offset: Array


def _centred(rows: Packed, w: Array) -> tuple[_Centring, Array, float]:
    """The map that centres and scales the columns, their covariance, and the sum of the weights."""
    total = float(w.sum(dtype=np.float64))
    shares = w / np.float64(total)
    shift = shares @ rows.rest
    # The passes judge by the scale whether 0 is far from the weighted rows, so a rough one will do.
    variance = shares @ rows.rest.astype(np.float64).power(2) - shift**2
    exponent = np.frexp(np.sqrt(np.maximum(variance, 1e-12 * shift**2)))[1]
    scale = np.ldexp(1.0, -exponent.clip(-100, 100))
    shift[rows.positions] = np.einsum("i,ij->j", w, rows.dense, dtype=np.float64) / total
    centre = _Centring(shift, scale, offset=np.zeros_like(shift))
    moments = _native.weighted_moments(rows, w, centre) / total
    centre.offset = -moments[0, 1:]
    cov = moments[1:, 1:] - np.outer(centre.offset, centre.offset)
    cov /= scale
    cov /= scale[:, None]
    return centre, cov, total


@np.errstate(all="ignore")  # the caller explains a result that is not finite
def weighted_cov(rows: Packed, w: Array) -> Array:
    return _centred(rows, w)[1]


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
    penalised = cov * (groups != groups[:, None]) * (1 if pair_weights is None else pair_weights)
    loss = float(np.vdot(penalised, cov))
    if grad_w is not None:
        form = np.pad(penalised / centre.scale / centre.scale[:, None], (1, 0))
        form[0, 0] = -loss
        grad_w[:] = _native.row_scores(rows, centre, 2 / total * form)
    return loss
