"""The invariant step: which columns to use so that one model suits every environment.

For a set of columns, fit pooled least squares with Gram matrix H. In environment k, with share πₖ,
let gₖ be the loss's gradient and Lₖ the loss. Then

    L = Σ πₖ Lₖ          Q = Σ πₖ [gₖᵀH⁻¹gₖ + (Lₖ − L)² / 2L]

Q is 0 if the model is optimal and equally good everywhere. Only moments enter, so nothing here
depends on the number of rows.
"""

from collections.abc import Collection

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri

from stablefit._utils.types import Array

_PENALTY = 20
_RIDGE = 1e-8  # makes collinear columns harmless


class Gates:
    def __init__(self, parts: Array, n_targets: int) -> None:
        """`parts` holds each environment's share times its moments of u."""
        self._whole = parts.sum(axis=0)
        parts = parts[parts[:, 0, 0] > 1e-9]
        self.shares = parts[:, 0, 0]
        self._moments = parts / self.shares[:, None, None]
        self._targets = np.arange(1, 1 + n_targets)

    def scores(self, columns: Collection[int]) -> tuple[float, float]:
        """L and Q."""
        inverse, residuals = self._fit(columns)
        gradients = self._moments @ residuals
        losses = (residuals * gradients).sum(axis=(1, 2))
        loss, spread = self._combine(losses, (gradients * (inverse @ gradients)).sum(axis=(1, 2)))
        return float(loss), float(spread)

    def residuals(self, columns: Collection[int]) -> Array:
        """Those of pooled least squares, as a linear map of u."""
        return self._fit(columns)[1]

    def acts_as_cause(self, columns: Collection[int], rest: Collection[int]) -> bool:
        """Whether the target follows what `columns` add to `rest` more where that varies more.

        More variance in a cause reaches the target, and more noise in an effect does not. So
        their covariance rises in proportion to the variance, or stays flat. The line is drawn at
        its cube root, since a class label cannot follow a cause without limit.
        """
        unexplained = self.residuals(rest)
        added = unexplained - self.residuals(columns)
        shared = (added * (self._moments @ unexplained)).sum(axis=(1, 2))
        variance = np.maximum((added * (self._moments @ added)).sum(axis=(1, 2)), 1e-300)
        trend = (variance - self.shares @ variance) * shared / np.cbrt(variance)
        return bool(self.shares @ trend > 0)

    def close(self, columns: Collection[int], candidates: Collection[int]) -> frozenset[int]:
        """The candidates to leave out: the least L + 20 Q on greedy paths from all and none."""
        loss, spread = self.scores(columns)
        best, closed = loss + _PENALTY * spread, frozenset[int]()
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
                    best, closed = objectives.min(), frozenset(columns) - used
        return closed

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
        residuals = -(inverse @ self._whole[:, columns])
        residuals[columns, np.arange(len(columns))] += 1
        return residuals

    def _after_toggling(
        self, inverse: Array, toggles: list[int], adding: bool
    ) -> tuple[Array, Array]:
        """The objective after each single change, and the v with which it moves H⁻¹ by ±vvᵀ."""
        residuals = self._unexplained(inverse, self._targets)
        if adding:
            v = self._unexplained(inverse, toggles)
            v /= np.sqrt(np.abs((v * (self._whole @ v)).sum(axis=0)) + _RIDGE)
        else:
            v = inverse[:, toggles] / np.sqrt(inverse[toggles, toggles])
        sign = 1 if adding else -1
        losses, pulls = np.zeros((2, len(self.shares), len(toggles)))
        for target, residual in zip(self._targets, residuals.T, strict=True):
            changed = residual[:, None] - sign * v * (self._whole[target] @ v)
            gradients = self._moments @ changed
            losses += (changed * gradients).sum(axis=1)
            pulls += (gradients * (inverse @ gradients)).sum(axis=1)
            pulls += sign * (gradients * v).sum(axis=1) ** 2
        loss, spread = self._combine(losses, pulls)
        return loss + _PENALTY * spread, v

    def _combine(self, losses: Array, pulls: Array) -> tuple[Array, Array]:
        loss = np.maximum(self.shares @ losses, 1e-12)
        return loss, self.shares @ (np.maximum(pulls, 0) + (losses - loss) ** 2 / (2 * loss))
