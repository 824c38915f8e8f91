"""Find the columns whose coefficients do not survive a change of weights.

A column with no effect of its own gets a coefficient only by standing in for what a linear model
misses. Weights that favour the centre of the data leave the model less to miss, so that coefficient
shrinks, and the columns that it is correlated with take up the loss. Weights that depend on X alone
do not change the distribution of y given X, so a correctly specified coefficient does not move.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from stablefit._backend import _native
from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.nonlinear_terms import NonlinearFit, fit_nonlinear_terms
from stablefit._solvers.evidence.sandwich import Change, Fit
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import Check, Evidence, above
from stablefit._utils.types import Array

_STEEPEST = 100.0  # the end of the search for the weights' rate of decay


@dataclass(frozen=True)
class Suspect:
    """A column whose coefficient shrinks. Its slow statistics are computed when they are used."""

    data: StandardisedRows
    column: int
    shrinkage: Check
    others_gain: Check
    kept: Array  # the columns of the linear model
    factors: Array  # the columns to multiply, in order of preference

    @cached_property
    def fit(self) -> NonlinearFit:
        return fit_nonlinear_terms(self.data, self.column, self.kept, self.factors)


StandInTests = Mapping[str, Callable[[Suspect], Iterator[Check]]]


class Outcome(NamedTuple):
    """What `Selection.run` found. Each array has an entry for each column."""

    kept: Array  # bool: significant, and neither a stand-in nor excluded
    stand_in: Array  # bool
    left: Array  # the share of its coefficient that the weights left, or 1 if it was not tested
    nonlinear_left: dict[int, float]  # for some suspects, the share that the products left
    any_effect: bool  # whether any column is significant. If not, the strongest is kept


@dataclass(frozen=True)
class Selection:
    """The search for insignificant columns and stand-ins."""

    data: StandardisedRows
    sources: Array  # columns with one source are kept or dropped together
    min_ess: float  # the effective sample size of the weights, as a fraction
    threshold: float  # the critical value of every z-test

    @classmethod
    def by_default(cls, data: StandardisedRows, sources: Array) -> "Selection":
        return cls(data, sources, limits.MIN_ESS, limits.SELECTION_Z)

    @property
    def _many_valued(self) -> Array:
        return self.data.column_values > 2

    def run(self, tests: StandInTests, evidence: Evidence, excluded: Array) -> Outcome:
        """Remove the suspects that any of the tests finds, and repeat until there are none."""
        data = self.data
        stand_in, left = np.zeros(data.width, bool), np.ones(data.width)
        nonlinear_left: dict[int, float] = {}
        relevance = np.abs(data.moments[1 : data.first, data.first :]).max(axis=0)
        while True:
            remaining = ~stand_in & ~excluded
            kept, any_effect = self._significant(remaining)
            # The products use the significant columns first, and then the others too: causes that a
            # stand-in has made insignificant may be what it stands in for.
            factors = np.lexsort([-relevance, ~kept])
            factors = factors[(self._many_valued & remaining)[factors]]
            suspects, left[kept] = self._suspects(kept, factors)
            found = np.zeros_like(kept)
            for j, suspect in suspects.items():
                found[j] = any(evidence.judge([j], name, tests[name](suspect)) for name in tests)
                if suspect.fit.n_products:
                    nonlinear_left[j] = suspect.fit.coefficient_left
            if not found.any() or not (remaining & ~found).any():
                return Outcome(kept, stand_in, left, nonlinear_left, any_effect)
            stand_in |= found

    def _significant(self, kept: Array) -> tuple[Array, bool]:
        """Backward elimination, which drops the weaker half of the insignificant sources at a time.

        Returns flags for the columns that are left, and whether those are significant: the last
        source stays even if it is not.
        """
        while True:
            present = np.unique(self.sources[kept])
            strength = np.zeros(self.sources[-1] + 1)
            z = Fit.of(self.data, kept).significance()
            np.maximum.at(strength, self.sources[kept], z.max(axis=1))
            order = present[np.argsort(strength[present], kind="stable")]
            weak = order[strength[order] < self.threshold]
            if len(weak) == 0 or len(present) == 1:
                return kept, len(weak) == 0
            kept = kept & ~np.isin(self.sources, weak[: (len(weak) + 1) // 2])

    def _central_weights(self, plain: Fit, columns: Array) -> Array:
        """Weights exp(−γ · the squared distance from the mean), with γ set by `min_ess`.

        `columns` flags those of the fit's columns that count.
        """
        counts, form = plain.counts, np.zeros_like(plain.sums)
        form[plain.used, plain.used] = columns / columns.sum()
        distance = _native.row_scores(plain.table, None, form)
        distance = np.maximum(distance - distance[counts > 0].min(), 0)

        def excess_ess(rate: float) -> float:
            w = np.exp(-rate * distance)
            return (counts @ w) ** 2 / (self.data.count * (counts @ w**2)) - self.min_ess

        if excess_ess(_STEEPEST) >= 0:
            rate = _STEEPEST
        elif excess_ess(0) <= 0:
            rate = 0.0
        else:
            rate = brentq(excess_ess, 0, _STEEPEST)
        return np.exp(-rate * distance)

    def _suspects(self, kept: Array, factors: Array) -> tuple[dict[int, Suspect], Array]:
        """The kept columns whose coefficients shrink under the central weights.

        The second result has the share that is left of each kept column's coefficient, for the
        target that it predicts most clearly.
        """
        suspects: dict[int, Suspect] = {}
        columns, testable = np.flatnonzero(kept), self._many_valued[kept]
        left, strongest = np.ones(len(columns)), np.zeros(len(columns))
        if not testable.any():
            return suspects, left
        plain = Fit.of(self.data, kept)
        central = plain.reweighted(self._central_weights(plain, testable))
        for target in range(self.data.n_targets):
            change = Change.between(plain, central, target, rescaled=self.data.labels)
            shrunk = testable & (change.strength > self.threshold)
            shrunk &= change.shrinkage > self.threshold
            # One that changes sign was held down by a stand-in, and is tested again without it.
            most = limits.LEFT_BY_WEIGHTS
            shrunk &= (change.share_left > -most / 2) & (change.share_left < most)
            gains = change.gains_of_others(shrunk, plain.column_covariance)
            for at, gain in zip(np.flatnonzero(shrunk), gains, strict=True):
                j = int(columns[at])
                if j not in suspects or gain > suspects[j].others_gain.statistic:
                    shrinkage = above("shrinkage", change.shrinkage[at], self.threshold)
                    others_gain = above("others gain", gain, self.threshold)
                    suspects[j] = Suspect(self.data, j, shrinkage, others_gain, columns, factors)
            left = np.where(testable & (change.strength > strongest), change.share_left, left)
            strongest = np.maximum(strongest, change.strength)
        return suspects, left
