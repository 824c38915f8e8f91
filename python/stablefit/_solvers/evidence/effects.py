"""The test for an effect of the target, whose link to it weakens in some of the rows.

The hypothesis is that of `link`, in two environments that nothing else in the row reveals. Each of
its consequences is a check, and one failure clears the column.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from stablefit._solvers.evidence import limits, mixture
from stablefit._solvers.evidence.link import Link, absent, correlation_test, correlation_test_along
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import Check, Evidence, above, at_most, critical_chi_square
from stablefit._solvers.linear import cost_of_dropping
from stablefit._utils.types import Array

EFFECT = "effect"


def find_effects(data: StandardisedRows, evidence: Evidence) -> dict[int, Link]:
    """Test the columns that have enough values. Returns the effects, by their positions."""
    data, found = data.thinned().discounted(), {}
    for j in np.flatnonzero(data.column_values >= limits.LEAST_VALUES).tolist():
        test = _EffectTest(data.without_placeholder(data.first + j), j)
        if evidence.judge([j], EFFECT, test.checks()):
            found[j] = test.link
    if len(found) > 1:  # they may have vouched for each other
        rest = [data.first + j for j in range(data.width) if j not in found]
        if not (together := prediction_check(data, rest)).passed:
            evidence.judge(found, EFFECT, [together])
            return {}
    return found


def prediction_check(data: StandardisedRows, others: Sequence[int]) -> Check:
    """Whether these places of u predict the target at all.

    If they do not, an effect of the target cannot be told from its one cause, measured with errors.
    """
    gram, cross = data.moments[np.ix_(others, others)], data.moments[others, 1 : data.first]
    coef, _, rank, _ = np.linalg.lstsq(gram, cross, 1e-10)
    statistic = data.count * (coef * cross).sum()
    return above("others predict", statistic, critical_chi_square(int(rank) * data.n_targets))


class _EffectTest:
    def __init__(self, data: StandardisedRows, column: int) -> None:
        self._data, self._column = data, column
        self._view = mixture.column_view(data, data.first + column)

    @cached_property
    def link(self) -> Link:
        return Link(self._view)

    def _with_copies(self) -> Array:
        """Flags for the column, and for any other that has nearly the same noise."""
        matrix = self._data.noise_covariance
        variances, covariances = np.diag(matrix), matrix[self._column]
        flags = covariances**2 > limits.COPY * variances * variances[self._column] + 1e-20
        flags[self._column] = True
        return flags

    def checks(self) -> Iterator[Check]:
        data, view = self._data, self._view
        slope = view.moments[1, 2]
        yield above("correlation", data.count * slope**2, critical_chi_square(data.n_targets))

        # Given the target, a pure effect of it is independent of the other columns.
        copies = self._with_copies()
        others = data.first + np.flatnonzero(~copies)
        residuals = view.table[:, 1] - slope * view.table[:, 0]
        direction = data.noise_covariance[self._column, ~copies]
        yield absent("tie", correlation_test_along(data, residuals, others, direction), data)

        link = self.link
        yield above("evidence", link.evidence, limits.LEAST_EVIDENCE)
        yield at_most("strength", link.strength, limits.MOST_STRENGTH)
        yield at_most("weak share", link.weak_share, 1 / 2)
        yield absent("joint tie", correlation_test(data, residuals, others), data)
        yield from link.shape_checks()
        yield link.tie_check(others)
        yield prediction_check(data, others.tolist())
        cost = cost_of_dropping(data.moments, data.n_targets, copies)
        yield at_most("price", math.log1p(cost) / link.gain, limits.MOST_PRICE)
