"""Weighted linear models, with an elastic-net penalty on the standardised coefficients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet, LogisticRegression

from stablefit._backend import _native
from stablefit._backend.packed import Packed, stack_columns
from stablefit._data.features import AffineMap, rough_maps, standardise
from stablefit._data.rows import Rows
from stablefit._solvers import binary_logistic
from stablefit._utils.types import Array
from stablefit._utils.validation import members

_BLOCK_VALUES = 1 << 20
_BLOCK_COLUMNS = 32


def _joined(maps: Sequence[AffineMap]) -> AffineMap:
    """One map for the columns of several, which have no offsets."""
    shift = np.concatenate([own.shift for own in maps])
    return AffineMap(shift, np.concatenate([own.scale for own in maps]), np.zeros_like(shift))


def joint_moments(rows: Rows, y: Array, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """The mean, 1 / standard deviation and correlations of (X, y), summed in float64."""
    targets = y.reshape(len(y), -1)
    # A rough standardisation, from a sample, keeps the sums from cancelling.
    samples = (Rows(side, rows.sample_weight).sample(4096) for side in (rows.X, targets))
    maps = [rough_maps(sample)[0] for sample in samples]
    rough = _joined(maps)
    shift = rough.shift
    sums = np.zeros((len(shift) + 1,) * 2)
    step = max(4096, _BLOCK_VALUES // len(shift))
    for start in range(0, len(y), step):
        at = slice(start, start + step)
        block = stack_columns(rows.X[at], targets[at].astype(np.float64))
        weights = None if rows.sample_weight is None else rows.sample_weight[at]
        sums += _native.weighted_moments(block, weights, rough)
    mean, factor, correlation = standardise(sums / sums[0, 0], [*names, *["y"] * targets.shape[1]])
    return shift + mean / rough.scale, factor * rough.scale, correlation


def scaler_of(rows: Rows, names: Sequence[str]) -> AffineMap:
    """The map that gives each column a weighted mean of 0 and a variance of 1."""
    rough = rough_maps(rows.sample(1024))[0]
    return rough.standardised(*standardise(rows.moments(rough), names)[:2])


def standardised_copy(
    rows: Rows, targets: Array, names: Sequence[str]
) -> tuple[Rows, AffineMap, Array]:
    """A standardised copy of (targets, X), the map that made it, and counts of distinct values.

    The copy is column-major float64. A count is exact up to the number of knots in a rank map.
    """
    table = np.empty((len(targets), targets.shape[1] + rows.X.shape[1]), order="F")
    table[:, : targets.shape[1]] = targets
    zeros, ones = np.zeros(rows.width), np.ones(rows.width)
    _native.map_columns(rows.X, zeros, ones, zeros, table[:, targets.shape[1] :])
    result = Rows(table, rows.sample_weight)
    # A few columns at a time, because each sample is another copy.
    blocks = np.split(table, range(_BLOCK_COLUMNS, table.shape[1], _BLOCK_COLUMNS), axis=1)
    maps, ranks = zip(*(rough_maps(replace(result, X=X).sample()) for X in blocks), strict=True)
    rough = _joined(maps)
    scaler = rough.standardised(
        *standardise(result.moments(rough), ["y"] * targets.shape[1] + list(names))[:2]
    )
    _native.map_columns(table, scaler.shift, scaler.scale, scaler.offset, table)
    knots = np.concatenate([block.knots for block in ranks])
    return result, scaler, 1 + np.count_nonzero(np.diff(knots), axis=1)


def environment_moments(rows: Rows, codes: Array) -> Array:
    """For each environment that has weight, its share of the rows times its moments of (1, X)."""
    sums = [
        _native.weighted_moments(
            rows.X[at], None if rows.sample_weight is None else rows.sample_weight[at], None
        )
        for at in members(codes)
        if len(at)
    ]
    return np.array([matrix for matrix in sums if matrix[0, 0] > 0]) / rows.total


def costs_of_dropping(moments: Array, n_targets: int, sources: Array) -> Array:
    """The relative rise in the squared error of least squares without each source.

    `moments` are those of (1, targets, columns), standardised. `sources` gives each column a code,
    and columns with one code are dropped together.
    """
    first = 1 + n_targets
    cross = moments[first:, 1:first]
    inverse = np.linalg.inv(moments[first:, first:] + 1e-9 * np.eye(len(cross)))
    coef = inverse @ cross
    loss = max(np.trace(moments[1:first, 1:first]) - (coef * cross).sum(), 1e-9)
    rises = [
        (coef[own] * np.linalg.solve(inverse[np.ix_(own, own)], coef[own])).sum()
        for own in members(sources)
    ]
    return np.maximum(rises, 0) / loss


def cost_of_dropping(moments: Array, n_targets: int, dropped: Array) -> float:
    """The relative rise in squared error without all the flagged columns."""
    if not dropped.any():
        return 0.0
    return float(costs_of_dropping(moments, n_targets, (~dropped).astype(np.intp))[0])


def least_squares(
    rows: Rows, y: Array, names: Sequence[str], alpha: float, l1_ratio: float
) -> tuple[Array, float]:
    """Minimise ½ E[(y − prediction)²] + the penalty, from one pass's moments.

    Collinear columns share their effect: without a penalty this is the minimum-norm solution.
    """
    mean, factor, correlation = joint_moments(rows, y, names)
    if factor[-1] == 0:
        return np.zeros(len(mean) - 1), float(mean[-1])
    values, vectors = np.linalg.eigh(correlation[:-1, :-1])
    kept = values > 1e-13 * values[-1]
    values, vectors = values[kept], vectors[:, kept]
    projected = vectors.T @ correlation[:-1, -1] / factor[-1]
    if alpha * l1_ratio == 0:
        coef = vectors @ (projected / (values + alpha))
    else:
        # A few made-up rows with the data's own moments have the same solution.
        root, count = np.sqrt(values), np.sqrt(len(values))
        model = ElasticNet(
            alpha, l1_ratio=l1_ratio, fit_intercept=False, tol=1e-8, max_iter=100_000
        )
        coef = model.fit((vectors * root).T * count, projected / root * count).coef_
    coef = coef * factor[:-1]
    return coef, float(mean[-1] - coef @ mean[:-1])


def _scaled(X: Array | Packed, scaler: AffineMap) -> tuple[Array | csr_array, AffineMap]:
    """X for scikit-learn, and the map that made it. Sparse columns are not centred."""
    if not isinstance(X, Packed):
        return _native.features(X, scaler), scaler
    at, centred = X.positions, np.isin(np.arange(X.shape[1]), X.positions)
    dense = (X.dense - scaler.shift[at]) * scaler.scale[at] + scaler.offset[at]
    table = Packed(dense, at, X.rest.multiply(scaler.scale).tocsr()).tocsr()
    return table, AffineMap(scaler.shift * centred, scaler.scale, scaler.offset * centred)


def logistic(
    rows: Rows,
    y: Array,
    names: Sequence[str],
    alpha: float,
    l1_ratio: float,
    start: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Minimise the mean log loss + the penalty. Two classes get one row of coefficients.

    `start` is the result of a similar fit. It only saves time.
    """
    precise = Rows(rows.X.astype(np.float64, copy=False), rows.sample_weight)
    table, scaler = _scaled(precise.X, scaler_of(precise, names))
    weights = None if rows.sample_weight is None else rows.sample_weight / rows.sample_weight.mean()
    found = None
    if isinstance(table, np.ndarray) and l1_ratio == 0 and binary_logistic.suits(table, y, alpha):
        guess = np.zeros(1 + table.shape[1]) if start is None else _for_scaled(*start, scaler)
        found = binary_logistic.by_newton(table, y, weights, alpha, guess)
    if found is None:
        scaled_coef, intercept = _general_logistic(table, y, weights, alpha, l1_ratio)
    else:
        scaled_coef, intercept = found[None, 1:], found[:1]
    coef = scaled_coef * scaler.scale
    return coef, intercept + scaled_coef @ scaler.offset - coef @ scaler.shift


def _for_scaled(coef: Array, intercept: Array, scaler: AffineMap) -> Array:
    """The intercept and the coefficients that give the same log-odds from the scaled columns."""
    scaled = np.divide(coef[0], scaler.scale, out=np.zeros(coef.shape[1]), where=scaler.scale > 0)
    return np.r_[intercept + coef @ scaler.shift - scaled @ scaler.offset, scaled]


def logistic_model(penalty: float, **options: object) -> LogisticRegression:
    """`penalty` is relative to the sum of the rows' losses, and not to their mean."""
    if "alpha" in LogisticRegression().get_params():  # from scikit-learn 1.10
        return LogisticRegression(alpha=penalty, **options)
    return LogisticRegression(C=1 / penalty if penalty > 0 else np.inf, **options)


def _general_logistic(
    table: Array | csr_array, y: Array, weights: Array | None, alpha: float, l1_ratio: float
) -> tuple[Array, Array]:
    """By scikit-learn, for any number of classes and any penalty."""
    sparse = alpha * l1_ratio > 0
    model = logistic_model(
        alpha * len(y),
        l1_ratio=l1_ratio if sparse else 0.0,
        solver="saga" if sparse else "lbfgs",
        tol=1e-5 if sparse else 1e-8,
        max_iter=10_000,
        random_state=0,
    ).fit(table, y, sample_weight=weights)
    return model.coef_, model.intercept_
