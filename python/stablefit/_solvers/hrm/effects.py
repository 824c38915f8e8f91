"""Find the columns that are effects of the target, with a link that weakens in some rows.

The hypothesis is x = a + bₖy + noise of size σₖ, in two environments k that nothing else in the row
reveals. A well-fitting mixture does not prove that: skew, curvature, or noise that grows with y
also look like two environments. So each consequence of the hypothesis is checked, and one failure
clears the column. The checks are score tests, which compare a sum over the rows with its own
standard error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from stablefit._backend import _native
from stablefit._solvers.hrm import mixture
from stablefit._solvers.hrm.standardised import StandardisedRows, residual_maps
from stablefit._solvers.linear import cost_of_dropping, costs_of_dropping
from stablefit._utils.types import Array


@dataclass(frozen=True)
class Criteria:
    """What a column must meet to count as an unstable effect.

    A gain is twice the rise in log-likelihood from one regression to a mixture of two, per row.
    """

    # The least G: the gain over all rows, less BIC's penalty.
    evidence: float = 20
    # The least gain. Mildly heavy tails do not reach it, however many rows there are.
    gain: float = 0.06
    # The least share of the rows in an environment. A smaller one is a handful of outliers.
    share: float = 0.03
    # The largest share of the weak environment. Above it, the pooled model already allows for it.
    minority: float = 0.5
    # The largest ratio of the weak environment's signal-to-noise ratio to the strong one's.
    strength: float = 0.45
    # The largest ratio of log(1 + the column's cost) to the gain.
    price: float = 5
    # The largest cost of all effects together. Dropping a near copy of y is the user's choice.
    cost: float = 30
    # The largest difference of the two intercepts beyond chance, in standard deviations of noise.
    intercept_difference: float = 0.25
    # If the model "x is an effect" gains this much over "x is a cause", it needs no other support.
    clear_advantage: float = 0.09
    # If it loses by this much, no other support saves it.
    clear_disadvantage: float = 0.03

    # The level of the score tests.
    significance: float = 1e-4
    # The departure that each test tolerates, as a statistic per row, so that on many rows a trivial
    # one does not clear a column.
    curvature: float = 0.002
    skew: float = 0.005
    tie_to_others: float = 0.003
    dependence_on_target: float = 0.06  # environments may differ somewhat in their targets


CRITERIA = Criteria()
LEAST_VALUES = 12  # a mixture of normals says nothing about a column with fewer
_CRITICAL_Z = 3.5
_SAME_NOISE = 1.2  # the largest ratio of two standard deviations that count as equal
_SLOPE_CHANGE = 0.5  # the least difference of two slopes that counts, in deviations of the noise


class _RowTerms(NamedTuple):
    """What the score tests need of each row."""

    membership: Array  # (rows, 1): the first environment's probability, less its share
    intercept_score: Array  # (rows, 1): the log-likelihood's derivative in a common intercept
    # (rows, 2): each environment's probability times a bounded measure of skew, which is odd in
    # the standardised residual there, and uncorrelated with a normal one.
    skew: Array


class Link:
    """A mixture of two regressions of a column, or a combination of columns, on the target.

    Attributes
    ----------
    evidence, gain : float
        As in `mixture.Environments`.
    weak_share : float
        The share of the rows in the environment with the lower signal-to-noise ratio.
    strength : float
        That ratio over the other environment's. It is negative if the slope is reversed.
    """

    def __init__(
        self, view: mixture.View, criteria: Criteria = CRITERIA, odds: Array | None = None
    ) -> None:
        """`view` is of (1, targets, the values). EM starts from `odds`, those of an earlier fit to
        it, if they are given."""
        data = view.data
        self.data, self.criteria = data, criteria
        # With noise of variance 1, the mixture's floor on variances suits a link of any strength.
        noise = residual_maps(view.moments, view.lead)[:, -1]
        scale = math.sqrt(max(noise @ view.moments @ noise, 0) + 1e-8)
        units = np.r_[np.ones(view.lead), scale]
        self._pair = pair = replace(view, matrix=view.matrix / units)
        found = mixture.latent(pair, 2, 3 if odds is None else odds * np.outer(units, units))
        assert found.view_odds is not None
        self.evidence, self.gain, self._odds = found.evidence, found.gain, found.view_odds[0]
        group_moments = data.split(pair.table, pair.moments, found.view_odds)
        self._shares = group_moments[:, 0, 0]
        # For each environment, its standardised residual as a linear map of (1, targets, values).
        self._maps = _native.components(group_moments, 1 + data.n_targets)[0][:, :, 0]
        # Each environment's slope over its noise, in the direction of the pooled slope.
        signals = -self._maps[:, 1:-1] @ pair.moments[1:-1, -1]
        self.weak_share = float(self._shares[signals.argmin()])
        self.strength = max(-1.0, float(signals.min() / max(signals.max(), 1e-12)))

    @classmethod
    def of(
        cls, data: StandardisedRows, column: int, given: Sequence[int], odds: Array | None = None
    ) -> "Link":
        """The link of a column of u, after its regression on the `given` columns is removed."""
        return cls(mixture.view(data, [column], given), odds=odds)

    @property
    def is_mixed(self) -> bool:
        """Whether two regressions fit clearly better than one."""
        return self.evidence > self.criteria.evidence and self.gain > self.criteria.gain

    @property
    def only_slope_changes(self) -> bool:
        """Whether the environments have equal noise and different slopes. Skew cannot do that."""
        deviations = 1 / self._maps[:, -1]
        slopes = self._maps[:, 1:-1] * deviations[:, None]
        same_noise = deviations.max() < _SAME_NOISE * deviations.min()
        slope_change = np.linalg.norm(slopes[0] - slopes[1])
        return bool(same_noise and slope_change > _SLOPE_CHANGE * deviations.max())

    @cached_property
    def _row_terms(self) -> _RowTerms:
        terms = _native.link_terms(self._pair.table, self._odds, self._maps, self._shares[0])
        return _RowTerms(*np.split(terms, [1, 2], axis=1))

    def _rejects(self, left: Array, right: Array, tolerance: float) -> bool:
        """A score test of the hypothesis that each column of `left` times each column of `right`
        has a mean of 0."""
        rows = self.data.rows
        moments = _native.product_moments(left, right, rows.sample_weight) / rows.total
        solution, _, rank, _ = np.linalg.lstsq(moments[1:, 1:], moments[0, 1:], 1e-10)
        statistic = self.data.count * (moments[0, 1:] @ solution - tolerance)
        return bool(rank and statistic > chdtri(rank, self.criteria.significance))

    def _columns(self, maps: Array) -> Array:
        """Each row's value of these linear maps of u."""
        return _native.combine_columns(self.data.rows.X, maps)

    def artefact(self, *, allow_slope_change: bool = False) -> str | None:
        """What other than two environments explains the mixture, in words, or None if nothing does.

        Different intercepts count as skew. With `allow_slope_change` they do not where
        `only_slope_changes` holds.
        """
        criteria, data = self.criteria, self.data
        deviations = 1 / self._maps[:, -1]
        intercept_difference = np.ptp(self._maps[:, 0] * deviations) / max(*deviations, 1)
        by_chance = _CRITICAL_Z / math.sqrt(data.count * self._shares.min() + 1e-9)
        shifted = intercept_difference > criteria.intercept_difference + by_chance
        if shifted and not (allow_slope_change and self.only_slope_changes):
            return "uneven, but only by skew"

        membership, intercept_score, skew = self._row_terms
        if not data.labels and self._rejects(
            intercept_score, data.target_curves, criteria.curvature
        ):
            return "uneven, but only by a curve"
        if self._rejects(skew, data.design, criteria.skew):
            return "uneven, but only by skew"
        # Use ranks, or the few largest values of a skewed target would hide the rest.
        target_terms = data.design[:, 1:] if data.labels else data.target_ranks
        if self._rejects(membership, target_terms, criteria.dependence_on_target):
            return "uneven, but only as the target varies"
        return None

    def objection(self, column: int, cost: float) -> str | None:
        """Why the column is not an unstable effect, in words, or None if it is one.

        `column` is the values' position in u, and `cost` the cost of dropping it.
        """
        criteria, data = self.criteria, self.data
        if not self.is_mixed:
            return "no sign of a changing link"
        if self._shares.min() < criteria.share:
            return "uneven, but only by a few outliers"
        if self.strength > criteria.strength:
            return "its link holds throughout"
        if self.weak_share > criteria.minority:
            return "its link is weak in most rows already"
        if artefact := self.artefact():
            return artefact

        # Given the target, a pure effect of it is independent of the other columns.
        others = np.setdiff1d(np.arange(1 + data.n_targets, len(data.moments)), column)
        if len(others):
            given_target = self._columns(residual_maps(data.moments, 1 + data.n_targets)[:, others])
            intercept_score = self._row_terms.intercept_score
            if self._rejects(intercept_score, given_target, criteria.tie_to_others):
                return "uneven, but tied to the other columns"
        if math.log1p(cost) > criteria.price * self.gain:
            return "in doubt: uneven, but worth more than the evidence"

        # A cause passes those checks too if the others say little about the target. An effect
        # differs from it in the distribution of the noise, or by its correlation with the others.
        advantage = self._advantage_as_effect(column, others)
        values, rest = self._pair.table[:, -1:], data.basis(others)
        correlated = len(others) and self._rejects(values, self._columns(rest), 0)
        if data.labels and len(others) and not correlated:
            # On few rows, one test along the others' prediction has more power than a joint one.
            gram, cross = data.moments[np.ix_(others, others)], data.moments[others, 1]
            prediction = rest @ np.linalg.lstsq(gram, cross, 1e-10)[0]
            correlated = self._rejects(values, self._columns(prediction[:, None]), 0)
        if advantage > criteria.clear_advantage:
            return None
        if correlated and (data.labels or advantage > -criteria.clear_disadvantage):
            return None
        return "in doubt: uneven, but as likely a cause"

    def _advantage_as_effect(self, x: int, others: Array) -> float:
        """The gain of p(y | others) p(x | y) over p(x | others) p(y | x, others).

        With normal noise the two are equal, so only each factor's gain from a mixture counts.
        """
        gain = partial(_mixture_gain, self.data)
        if self.data.labels:
            return self.gain - gain(x, others)
        given_all = Link.of(self.data, x, others.tolist())
        as_effect = gain(1, others) + min(self.gain, given_all.gain)
        return as_effect - gain(x, others) - gain(1, np.append(others, x))


def _mixture_gain(data: StandardisedRows, column: int, regressors: Array) -> float:
    """The gain of a mixture for one column of u, given its least-squares fit on `regressors`."""
    cross = data.moments[regressors, column]
    coef = np.linalg.lstsq(data.moments[np.ix_(regressors, regressors)], cross, 1e-10)[0]
    fitted = data.basis(regressors) @ coef / math.sqrt(max(coef @ cross, 1e-12))
    matrix = np.insert(data.basis([0, column]), 1, fitted, axis=1)
    return mixture.latent(mixture.View(data, matrix, lead=2), 2).gain


class Examined(NamedTuple):
    link: Link
    objection: str | None  # None if the column is an unstable effect


def examine(
    data: StandardisedRows, n_values: Array, criteria: Criteria = CRITERIA
) -> dict[int, Examined]:
    """Test each column that is correlated with the target and has enough distinct values.

    The keys are positions among the columns, from 0, and not in u.
    """
    first, moments, width = 1 + data.n_targets, data.moments, len(n_values)
    correlated = data.count * np.square(moments[1:first, first:]).max(axis=0) > _CRITICAL_Z**2
    costs = costs_of_dropping(moments, data.n_targets, np.arange(width))
    found = {}
    for j in np.flatnonzero(correlated & (n_values >= LEAST_VALUES)).tolist():
        link = Link(mixture.view(data, [first + j], []), criteria)
        found[j] = Examined(link, link.objection(first + j, costs[j]))
    effects = effects_among(found, width)
    if effects.all() or cost_of_dropping(moments, data.n_targets, effects) > criteria.cost:
        doubt = "in doubt: an effect of the target, but little is left without it"
        return {j: Examined(link, objection or doubt) for j, (link, objection) in found.items()}
    return found


def effects_among(examined: dict[int, Examined], width: int) -> Array:
    """Flags for the columns that met no objection."""
    return np.isin(np.arange(width), [j for j, result in examined.items() if not result.objection])
