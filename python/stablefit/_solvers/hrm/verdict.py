"""The test that a set of columns must pass before HRM drops it.

The gates also propose columns for reasons other than heterogeneity, such as outliers or a nonlinear
truth. So the more a set costs to drop, the more of the instability it must remove, and the stronger
its evidence must be. docs/hrm.md gives these rules as a table.
"""

from dataclasses import dataclass

LEAST_SHARE = 0.02  # a smaller latent environment is a handful of outliers
INSIGNIFICANT = 6  # as a chi-square, for each column
SMALL_COST, MODERATE_COST = 0.02, 0.25
# Limits on the share of the instability that is left.
MOSTLY_REMOVED, REMOVED = 0.25, 0.05
# Limits on the price.
PRICE_IF_GIVEN_OR_SMALL, PRICE_IF_MODERATE, PRICE_ON_FEW_ROWS = 5, 8, 2


@dataclass(frozen=True)
class Thresholds:
    """The limits that differ between regression and classification."""

    least_evidence: float
    highest_price: float  # of a set that removes the instability, whatever its cost


FOR_VALUES = Thresholds(least_evidence=10, highest_price=3)
# Given a label, even a cause is not quite normal, and an effect carries more of what is known.
FOR_LABELS = Thresholds(least_evidence=30, highest_price=7)


@dataclass(frozen=True, kw_only=True)
class Case:
    """The statistics of a proposal to drop some columns.

    Attributes
    ----------
    evidence : float
        G, the BIC-penalised likelihood ratio for their links differing between environments.
    least_share : float
        The smallest environment's share of the rows.
    cost : float
        The relative rise in the pooled squared error without them.
    chi_square : float
        That rise as a test statistic for their coefficients, divided by their number.
    left : float
        The instability Q without them, over Q with them.
    beyond_chance : float
        `left`, less what sampling error alone would leave.
    price : float
        Twice the log-likelihood that dropping them loses, over the evidence.
    acts_as_cause : bool
        See `Gates.acts_as_cause`.
    latent : bool
        Whether the environments were inferred, and not given.
    conditional : bool
        Whether they were found from the columns' residuals on the other columns.
    """

    evidence: float
    least_share: float
    cost: float
    chi_square: float
    left: float
    beyond_chance: float
    price: float
    acts_as_cause: bool
    latent: bool
    conditional: bool

    @property
    def insignificant(self) -> bool:
        return self.cost <= SMALL_COST and self.chi_square <= INSIGNIFICANT

    def passes(self, thresholds: Thresholds) -> bool:
        """Whether to drop the columns."""
        if self.evidence <= thresholds.least_evidence:
            return False
        if self.latent and self.least_share < LEAST_SHARE:
            return False
        if self.insignificant:
            return not self.conditional or self.beyond_chance <= MOSTLY_REMOVED
        if self.acts_as_cause:
            return False
        if not self.latent or self.cost <= SMALL_COST:
            return self.beyond_chance <= MOSTLY_REMOVED and self.price <= PRICE_IF_GIVEN_OR_SMALL
        moderate = self.cost <= MODERATE_COST and self.price <= PRICE_IF_MODERATE
        return (
            (moderate and self.left <= MOSTLY_REMOVED)
            or (self.left <= REMOVED and self.price <= thresholds.highest_price)
            or (self.beyond_chance <= REMOVED and self.price <= PRICE_ON_FEW_ROWS)
        )
