"""The test that a set of columns must pass before HRM drops it.

The gates close on much that is not heterogeneity, such as outliers or a curved truth. The dearer a
set is to drop, the more of the instability it must cure, and the stronger its evidence must be.
"""

from dataclasses import dataclass

LEAST_SHARE = 0.02  # a smaller latent environment is a handful of outliers
INSIGNIFICANT = 6  # as a chi-square, for each column
SMALL_COST, MODERATE_COST = 0.02, 0.25
MOSTLY_CURED, CURED = 0.25, 0.05  # the share of the instability that is left
# The most log-likelihood that dropping may cost, over the evidence:
PRICE_IF_GIVEN_OR_SMALL, PRICE_IF_MODERATE, PRICE_ON_FEW_ROWS = 5, 8, 2


@dataclass(frozen=True)
class Bar:
    least_evidence: float
    highest_price: float  # of a set that cures the instability, whatever its cost


FOR_VALUES = Bar(10, 3)
# Given a label, even a cause is not quite normal, and an effect carries more of what is known.
FOR_LABELS = Bar(30, 7)


@dataclass(frozen=True, kw_only=True)
class Case:
    evidence: float
    least_share: float
    cost: float
    chi_square: float
    left: float
    beyond_chance: float  # `left`, less what sampling alone would leave
    price: float
    acts_as_cause: bool
    latent: bool
    conditional: bool

    @property
    def insignificant(self) -> bool:
        return self.cost <= SMALL_COST and self.chi_square <= INSIGNIFICANT

    def passes(self, bar: Bar) -> bool:
        if self.evidence <= bar.least_evidence or (self.latent and self.least_share < LEAST_SHARE):
            return False
        if self.insignificant:
            return not self.conditional or self.beyond_chance <= MOSTLY_CURED
        if self.acts_as_cause:
            return False
        if not self.latent or self.cost <= SMALL_COST:
            return self.beyond_chance <= MOSTLY_CURED and self.price <= PRICE_IF_GIVEN_OR_SMALL
        moderate = self.cost <= MODERATE_COST and self.price <= PRICE_IF_MODERATE
        return (
            (moderate and self.left <= MOSTLY_CURED)
            or (self.left <= CURED and self.price <= bar.highest_price)
            or (self.beyond_chance <= CURED and self.price <= PRICE_ON_FEW_ROWS)
        )
