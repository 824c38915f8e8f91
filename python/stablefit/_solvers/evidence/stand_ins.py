"""The tests of a column whose coefficient shrinks under weights that favour the centre."""

from collections.abc import Iterator

from stablefit._solvers.evidence import limits, mixture
from stablefit._solvers.evidence.link import Link
from stablefit._solvers.evidence.selection import Suspect
from stablefit._solvers.evidence.table import Check, above, at_most

STAND_IN = "stand-in"
TAKEN_OVER = "taken over"


def explained_by_products(suspect: Suspect) -> Iterator[Check]:
    """The other columns' products do all that it does."""
    yield suspect.shrinkage
    yield above("products", suspect.fit.n_products, 0)
    yield at_most("coefficient left", abs(suspect.fit.coefficient_left), limits.LEFT_BY_PRODUCTS)
    yield at_most("explained left", suspect.fit.explained_left, limits.LEFT_BY_PRODUCTS)
    yield above("similarity", suspect.fit.similarity, limits.ROUGHLY_SIMILAR)


def mimics_target(suspect: Suspect) -> Iterator[Check]:
    """It also follows the target itself, which a length that stands in for an area does not."""
    yield from explained_by_products(suspect)
    data, weakens = suspect.data.thinned(), False
    if data.column_values[suspect.column] >= limits.LEAST_VALUES:
        link = Link(mixture.column_view(data, data.first + suspect.column))
        if link.evidence > limits.LEAST_EVIDENCE:
            yield from link.shape_checks()
            weakens = link.strength <= limits.MOST_STRENGTH
    if not (weakens or data.labels):
        yield above("close similarity", suspect.fit.similarity, limits.SIMILAR)


def taken_over(suspect: Suspect) -> Iterator[Check]:
    """The columns that it is correlated with gain what it loses.

    This is weaker evidence. The selector and HRM accept it for classes, which products fit poorly.
    """
    yield suspect.shrinkage
    yield suspect.others_gain
