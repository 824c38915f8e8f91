"""The invariant step: which columns to use so that one model suits every environment.

For a set of columns, fit pooled least squares with Gram matrix H. In environment k, with share πₖ,
let gₖ be the loss's gradient and Lₖ the loss. Then

    L = Σ πₖ Lₖ          Q = Σ πₖ [gₖᵀH⁻¹gₖ + (Lₖ − L)² / 2L]

The instability Q is 0 if the model is optimal and equally good in every environment. The paper
learns a soft gate for each column. Here a column is in or out, and the choice minimises L + 20 Q.
Only moments enter, so nothing here depends on the number of rows.
"""

from collections.abc import Collection

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri

from stablefit._solvers.evidence import limits
from stablefit._utils.types import Array

_RIDGE = 1e-8  # makes collinear columns harmless


class Gates:
    """Pooled least squares on any set of columns, judged in each environment."""

    def __init__(self, group_moments: Array, n_targets: int) -> None:
        self._whole = group_moments.sum(axis=0)
        group_moments = group_moments[group_moments[:, 0, 0] > 1e-9]
        self.shares = group_moments[:, 0, 0]
        self._moments = group_moments / self.shares[:, None, None]
        self._targets = np.arange(1, 1 + n_targets)

    def scores(self, columns: Collection[int]) -> tuple[float, float]:
        """The pooled loss L and the instability Q of a model on these columns."""
        inverse, residuals = self._fit(columns)
        gradients = self._moments @ residuals
        losses = (residuals * gradients).sum(axis=(1, 2))
        gradient_norms = (gradients * (inverse @ gradients)).sum(axis=(1, 2))
        loss, instability = self._combine(losses, gradient_norms)
        return float(loss), float(instability)

    def residuals(self, columns: Collection[int]) -> Array:
        """The residuals of pooled least squares, as a linear map of u."""
        return self._fit(columns)[1]

    def trend_as_cause(self, columns: Collection[int], rest: Collection[int]) -> float:
        """Positive if the columns that `columns` has beyond `rest` behave as causes of the target.

        Take what they add to the prediction, and compare its variance with its covariance with the
        target across environments. Extra variance in a cause reaches the target, so the covariance
        rises in proportion. Extra noise in an effect does not, so the covariance stays flat. The
        line is drawn at the variance's cube root, as a label cannot follow a cause without limit.
        """
        unexplained = self.residuals(rest)
        added = unexplained - self.residuals(columns)
        covariance = (added * (self._moments @ unexplained)).sum(axis=(1, 2))
        variance = np.maximum((added * (self._moments @ added)).sum(axis=(1, 2)), 1e-300)
        trend = (variance - self.shares @ variance) * covariance / np.cbrt(variance)
        return float(self.shares @ trend)

    def columns_to_exclude(
        self, columns: Collection[int], candidates: Collection[int]
    ) -> frozenset[int]:
        """The candidates to leave out of `columns`: the best of backward and forward selection."""
        loss, instability = self.scores(columns)
        best, excluded = loss + limits.PENALTY * instability, frozenset[int]()
        for adding in (False, True):
            left = sorted(candidates)
            used = set(columns) - set(left) if adding else set(columns)
            inverse = self._fit(used)[0]
            while left:
                objectives, changes = self._after_toggling(inverse, left, adding)
                at = int(objectives.argmin())
                inverse += np.outer(changes[:, at], changes[:, at] * (1 if adding else -1))
                used ^= {left.pop(at)}
                if objectives.min() < best - 1e-12:
                    best, excluded = objectives.min(), frozenset(columns) - used
        return excluded

    def _fit(self, columns: Collection[int]) -> tuple[Array, Array]:
        """H⁻¹, padded with zeros, and the residuals as a linear map of u."""
        used = np.zeros(len(self._whole))
        used[[0, *columns]] = 1
        mask = np.outer(used, used)
        factor = cholesky(self._whole * mask + np.diag(1 - used + _RIDGE), check_finite=False)
        root = dtrtri(factor, overwrite_c=True)[0]
        inverse = root @ root.T * mask
        return inverse, self._unexplained(inverse, self._targets)

    def _unexplained(self, inverse: Array, columns: Array | list[int]) -> Array:
        """The residuals of `columns` on the regressors whose H⁻¹ is `inverse`, as a map of u."""
        residuals = -(inverse @ self._whole[:, columns])
        residuals[columns, np.arange(len(columns))] += 1
        return residuals

    def _after_toggling(
        self, inverse: Array, toggles: list[int], adding: bool
    ) -> tuple[Array, Array]:
        """L + 20 Q after adding or removing each of `toggles` alone.

        Such a change moves H⁻¹ by ±vvᵀ. The second result has that v for each, as a column.
        """
        residuals = self._unexplained(inverse, self._targets)
        if adding:
            v = self._unexplained(inverse, toggles)
            v /= np.sqrt(np.abs((v * (self._whole @ v)).sum(axis=0)) + _RIDGE)
        else:
            v = inverse[:, toggles] / np.sqrt(inverse[toggles, toggles])
        sign = 1 if adding else -1
        losses, gradient_norms = np.zeros((2, len(self.shares), len(toggles)))
        for target, residual in zip(self._targets, residuals.T, strict=True):
            changed = residual[:, None] - sign * v * (self._whole[target] @ v)
            gradients = self._moments @ changed
            losses += (changed * gradients).sum(axis=1)
            gradient_norms += (gradients * (inverse @ gradients)).sum(axis=1)
            gradient_norms += sign * (gradients * v).sum(axis=1) ** 2
        loss, instability = self._combine(losses, gradient_norms)
        return loss + limits.PENALTY * instability, v

    def _combine(self, losses: Array, gradient_norms: Array) -> tuple[Array, Array]:
        """L and Q, from each environment's Lₖ and gₖᵀH⁻¹gₖ."""
        loss = np.maximum(self.shares @ losses, 1e-12)
        disagreement = np.maximum(gradient_norms, 0) + (losses - loss) ** 2 / (2 * loss)
        return loss, self.shares @ disagreement
