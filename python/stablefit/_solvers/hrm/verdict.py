"""The test that a set of columns must pass before HRM drops it.

The gates also propose columns for reasons other than heterogeneity, such as outliers or a nonlinear
truth. So dropping a set must remove most of the instability, and the more that costs, the stronger
the evidence must be. docs/background/hrm.md lists these checks.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.effects import prediction_check
from stablefit._solvers.evidence.mixture import Environments
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import Check, above, at_most, critical_chi_square
from stablefit._solvers.hrm.gates import Gates

HRM = "hrm"
NOT_STAND_INS = "columns that are not stand-ins"


@dataclass(frozen=True)
class Proposal:
    """To drop `columns` from `kept`, on the evidence of some environments."""

    data: StandardisedRows
    columns: frozenset[int]
    kept: frozenset[int]
    environments: Environments
    gates: Gates  # for those environments

    @cached_property
    def _with(self) -> tuple[float, float]:
        loss, instability = self.gates.scores(self.kept)
        return loss, max(instability, 1e-300)

    @cached_property
    def _without(self) -> tuple[float, float]:
        return self.gates.scores(self.kept - self.columns)

    @property
    def cost(self) -> float:
        """c: the relative rise of the pooled loss."""
        return self._without[0] / self._with[0] - 1

    @property
    def instability_left(self) -> float:
        """ρ: the instability without the columns, over that with them."""
        return self._without[1] / self._with[1]

    def checks(self, stand_ins: Callable[[], set[int]]) -> Iterator[Check]:
        """`stand_ins` gives the columns that only stand in for nonlinear terms. It is slow."""
        count, rest = self.data.count, self.kept - self.columns
        evidence = self.environments.evidence
        yield above("evidence", evidence, limits.LEAST_EVIDENCE)
        established = self.environments.odds is None or len(self.kept) < self.data.width
        insignificant = count * self.cost <= critical_chi_square(len(self.columns))
        if established and insignificant and self.cost <= limits.USEFUL:
            return  # the environments are not in doubt, and dropping the columns costs nothing
        yield at_most("acts as a cause", self.gates.trend_as_cause(self.kept, rest), 0)
        given, limit = self.environments.odds is None, limits.INSTABILITY_LEFT
        if given or self.cost <= limits.USEFUL:
            # Sampling error alone leaves this much instability.
            by_chance = self._without[0] * (len(self.gates.shares) - 1) * (len(rest) + 2) / count
            limit += by_chance / self._with[1]
        yield at_most("instability left", self.instability_left, limit)
        price = count * math.log1p(self.cost) / evidence
        yield at_most("price", price if given else price * (1 + self.cost), limits.MOST_PRICE)
        if given:
            return
        yield prediction_check(self.data, sorted(rest))
        # If the rows were selected on a stand-in, the causes' links look like mixtures too. So
        # if there is a stand-in, only stand-ins may be dropped.
        if found := stand_ins():
            yield at_most(NOT_STAND_INS, len(self.columns - found), 0)
