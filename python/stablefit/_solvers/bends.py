"""Whether a column only stands in for curves and interactions of the others.

If so, a model with those terms has no use for it: not for its slope, and not for any bend of it.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import chdtri

from stablefit._backend import _native
from stablefit._utils.types import Array

_MOST_BENT = 12  # columns, which give 442 products of two and three
_ROWS_PER_TERM = 5
_MOST_ROWS = 8192
_CHANCE = 1e-3


@dataclass(frozen=True)
class Bent:
    left: float  # the share of the column's coefficient that remains
    use: float  # what it still explains beyond chance, over what it explained before
    likeness: float  # the correlation of its bends in the others with the target's

    def within(self, bar: "Bent") -> bool:
        return abs(self.left) < bar.left and self.use < bar.use and self.likeness > bar.likeness


EXPLAINED = Bent(0.25, 0.01, 0.8)
# Most real stand-ins are useful and stable: a length, for an area. One that rows were selected on
# also bends just as the target does.
MIMICS = Bent(0.2, 0.01, 0.9)
MIMICS_IN_MOST_ROWS = Bent(0.2, 0.01, 0.75)  # for one whose link is known to weaken in some rows
MIMICS_LABELS = Bent(0.22, 0.25, 0.78)  # no cubic fits a step, so some use remains


def bend_the_others(
    X: Array, Y: Array, counts: Array, column: int, linear: Array, bendable: Array
) -> Bent | None:
    """Compare least squares on the `linear` columns with and without products of `bendable` ones,
    which come in order of preference. None if the rows are too few for any."""
    if len(X) > _MOST_ROWS:
        chosen = np.random.default_rng(0).choice(len(X), _MOST_ROWS, p=counts / counts.sum())
        X, Y, counts = X[chosen], Y[chosen], np.full(_MOST_ROWS, min(1, counts.sum() / _MOST_ROWS))
    count, bent = counts.sum(), bendable[bendable != column][:_MOST_BENT]
    while len(bent) and (math.comb(len(bent) + 3, 3) + len(linear)) * _ROWS_PER_TERM > count:
        bent = bent[:-1]
    if not len(bent):
        return None
    T, x = X.T, X[:, column]
    plain = T[np.setdiff1d(np.union1d(linear, bent), column)]
    sets = (s for size in (2, 3) for s in combinations_with_replacement(bent, size))
    products = [T[list(s)].prod(axis=0) for s in sets]
    own = [x, x**2, x**3, *(x * T[bent])]
    moments = _native.weighted_moments(np.vstack([plain, products, own, Y.T]).T, counts, None)
    tail = len(own) + Y.shape[1]

    def given(size: int) -> Array:
        """The moments of `own` and the targets, less their regression on the first terms."""
        scale = 1 / np.sqrt(moments.diagonal()[:size] + 1e-300)
        gram = moments[:size, :size] * np.outer(scale, scale) + 1e-9 * np.eye(size)
        links = moments[:size, -tail:] * scale[:, None]
        return moments[-tail:, -tail:] - links.T @ np.linalg.solve(gram, links)

    straight, curved, y = given(1 + len(plain)), given(len(moments) - tail), slice(len(own), None)
    before, after = (m[0, y] / max(m[0, 0], 1e-9 * count) for m in (straight, curved))
    between, spare = curved[: len(own), y], count - len(moments)
    still = (between * np.linalg.lstsq(curved[: len(own), : len(own)], between, 1e-10)[0]).sum()
    noise = (np.trace(curved[y, y]) - still) / Y.shape[1] / spare
    still -= noise * chdtri(len(own) * Y.shape[1], _CHANCE)
    # What the products explain of x and of the targets, beyond what so many terms would by chance.
    shared = straight - curved * (1 + len(products) / spare)
    sizes = shared[0, 0] * (before @ shared[y, y] @ before)
    return Bent(
        left=float(after @ before / max(before @ before, 1e-300)),
        use=float(max(still, 0) / max(before @ straight[0, y], 1e-300)),
        likeness=float(shared[0, y] @ before / math.sqrt(sizes)) if sizes > 0 else 0.0,
    )
