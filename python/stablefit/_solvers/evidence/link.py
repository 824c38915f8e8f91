"""A column's link to the target, as a mixture of two regressions.

The model is x = a + bₖy + noise of size σₖ, in two environments k. That it fits well proves little:
skew, curvature, or noise that grows with y also look like two environments. The score tests here
look for those. Each compares a sum over the rows with its own standard error.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablefit._backend import _native
from stablefit._solvers.evidence import limits, mixture
from stablefit._solvers.evidence.standardised import StandardisedRows, residual_maps
from stablefit._solvers.evidence.table import Check, at_most, critical_chi_square
from stablefit._utils.types import Array

# The checks of `Link.shape_checks` that hold whatever its option.
SHAPE_CHECKS = ("curve", "skew", "noise follows the target")


class _RowTerms(NamedTuple):
    """What the score tests need of each row."""

    membership: Array  # (rows, 1): the first environment's probability, less its share
    intercept_score: Array  # (rows, 1): the log-likelihood's derivative in a common intercept
    # (rows, 2): each environment's probability times a bounded measure of skew, which is odd in
    # the standardised residual there, and uncorrelated with a normal one.
    skew: Array


class ChiSquare(NamedTuple):
    statistic: float
    degrees_of_freedom: int

    @classmethod
    def of(cls, means: Array, squares: Array, count: float) -> "ChiSquare":
        """The score test that some terms have a mean of 0, from their first two moments."""
        solution, _, rank, _ = np.linalg.lstsq(squares, means, 1e-10)
        return cls(float(count * means @ solution), int(rank))

    @property
    def critical(self) -> float:
        return critical_chi_square(self.degrees_of_freedom)


def absent(name: str, test: ChiSquare, data: StandardisedRows) -> Check:
    """The check that a departure is no more than chance, or on many rows is trivial."""
    return at_most(name, test.statistic, test.critical + limits.TOLERANCE * data.count)


def correlation_test(data: StandardisedRows, values: Array, others: Array) -> ChiSquare:
    """Tests that `values` are uncorrelated with some places of u, given the targets."""
    maps = data.given_targets[:, others]
    mass = values * data.weights / data.rows.total
    means = np.r_[mass.sum(), mass @ data.rows.X] @ maps
    squares = maps.T @ _native.weighted_moments(data.rows.X, mass * values, None) @ maps
    return ChiSquare.of(means, squares, data.count)


def correlation_test_along(
    data: StandardisedRows, values: Array, others: Array, direction: Array
) -> ChiSquare:
    """`correlation_test` for one weighted sum of those places, which needs no p × p matrix.

    No sum has a larger statistic than the whole test. This keeps that test's degrees of freedom,
    so `direction` may be chosen from the data, and what fails here would fail there.
    """
    maps = data.given_targets[:, others] @ direction[:, None]
    combined = _native.combine_columns(data.rows.X, maps)
    products, shares = values * combined[:, 0], data.weights / data.rows.total
    mean, square = shares @ products, shares @ products**2
    return ChiSquare(float(data.count * mean**2 / square) if square > 0 else 0.0, len(others))


class Link:
    """The mixture, fitted to a `mixture.column_view`.

    Attributes
    ----------
    evidence, gain : float
        As in `mixture.Environments`.
    weak_share : float
        The share of the rows in the environment with the lower signal-to-noise ratio.
    strength : float
        That ratio over the other environment's. It is negative if the slope is reversed.
    """

    def __init__(self, view: mixture.View, odds: Array | None = None) -> None:
        """EM starts from `odds`, those of an earlier fit to the view, if they are given."""
        self.data = data = view.data
        # With noise of variance 1, the mixture's floor on variances suits a link of any strength.
        noise = residual_maps(view.moments, view.lead)[:, -1]
        units = np.array([1, 1, math.sqrt(max(noise @ view.moments @ noise, 0) + 1e-8)])
        self._pair = pair = replace(view, matrix=view.matrix / units)
        found = mixture.latent(pair, 2, 3 if odds is None else odds * np.outer(units, units))
        assert found.view_odds is not None
        self.evidence, self.gain, self._odds = found.evidence, found.gain, found.view_odds[0]
        group_moments = data.split(pair.table, pair.moments, found.view_odds)
        self._shares = group_moments[:, 0, 0]
        # For each environment, its standardised residual as a linear map of (1, target, column).
        self._maps = _native.components(group_moments, 2)[0][:, :, 0]
        # Each environment's slope over its noise, in the direction of the pooled slope.
        signals = -self._maps[:, 1] * pair.moments[1, 2]
        self.weak_share = float(self._shares[signals.argmin()])
        self.strength = max(-1.0, float(signals.min() / max(signals.max(), 1e-12)))

    @cached_property
    def _row_terms(self) -> _RowTerms:
        terms = _native.link_terms(self._pair.table, self._odds, self._maps, self._shares[0])
        return _RowTerms(*np.split(terms, [1, 2], axis=1))

    def _products(self, left: Array, right: Array) -> ChiSquare:
        """Tests that each column of `left` times each column of `right` has a mean of 0."""
        rows = self.data.rows
        moments = _native.product_moments(left, right, rows.sample_weight) / rows.total
        return ChiSquare.of(moments[0, 1:], moments[1:, 1:], self.data.count)

    def shape_checks(self, *, slopes_suffice: bool = False) -> Iterator[Check]:
        """Whether the mixture is more than skew, a curve, or noise that varies with the target.

        Different intercepts count as skew. With `slopes_suffice` they do not if the environments
        have the same noise and different slopes, which skew cannot bring about.
        """
        data, deviations = self.data, 1 / self._maps[:, -1]
        intercepts, slopes = np.ptp(self._maps[:, :2] * deviations[:, None], axis=0)
        by_chance = math.sqrt(critical_chi_square() / (data.count * self._shares.min() + 1e-9))
        limit = by_chance + math.sqrt(limits.TARGET_TOLERANCE)
        same_noise = deviations.max() < limits.SAME_NOISE * deviations.min()
        if not (slopes_suffice and same_noise and slopes / deviations.max() > limit):
            yield at_most("intercepts", intercepts / max(*deviations, 1), limit)

        membership, intercept_score, skew = self._row_terms
        if not data.labels:
            yield absent("curve", self._products(intercept_score, data.target_curves), data)
        design = _native.combine_columns(self._pair.table, np.eye(3)[:, :2])
        yield absent("skew", self._products(skew, design), data)
        # Use ranks, or the few largest values of a skewed target would hide the rest.
        terms = data.rows.X[:, : data.n_targets] if data.labels else data.target_ranks
        dependence = self._products(membership, terms)
        limit = dependence.critical + limits.TARGET_TOLERANCE * data.count
        yield at_most("noise follows the target", dependence.statistic, limit)

    def tie_check(self, others: Array) -> Check:
        """Whether the noise is unrelated to these places of u, mainly where the link is strong."""
        score = self._row_terms.intercept_score[:, 0]
        return absent("weighted tie", correlation_test(self.data, score, others), self.data)
