"""Reweighting the same rows again and again, as their prior weights change a little.

While the ESS stays at its floor, each solution is unique and near the last. So the search goes on
from the last one's x, λ and curvature, which takes a few passes in place of the whole ladder.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stablefit._data.features import FeatureMap
from stablefit._data.rows import Rows
from stablefit._solvers.curvature import Exact
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.ess_search import Search, warm_starts
from stablefit._solvers.lbfgs import RidgeLBFGS
from stablefit._solvers.weight_function import QuadraticScore, Solution, WeightFunction, settle


class Rebalancer:
    """Solves a series of similar problems, with the same limits, on rows in memory."""

    def __init__(self) -> None:
        self._last: tuple[Dual, Search] | None = None  # if that search ended at the floor

    def solve(
        self, rows: Rows, features: FeatureMap, terms: Terms, from_scratch: Callable[[], Solution]
    ) -> Solution:
        """`from_scratch` solves the same problem. It is called if the last search is of no use."""
        if solution := self._resume(rows, features, terms):
            return solution
        with warm_starts() as memory:
            solution = from_scratch()
            self._last = next(iter(memory), None)
        return solution

    def _resume(self, rows: Rows, features: FeatureMap, terms: Terms) -> Solution | None:
        if self._last is None:
            return None
        old, search = self._last
        solver = search.solver
        if not (
            isinstance(solver, RidgeLBFGS) and np.array_equal(old.terms.columns, terms.columns)
        ):
            return None
        dual = replace(old, rows=rows, features=features, terms=terms)
        solver.switch(dual.evaluate, None)
        if solver.exact:
            solver.exact = Exact(dual)
        search = replace(search, on_pass=lambda _: None, passes=1, warm=True)
        # Short of the floor, where a search ends depends on its route.
        if not (search.run() and search.at_floor):
            return None
        self._last = dual, search
        score = QuadraticScore(features, terms.form(solver.x), needs_float64=False)
        function = WeightFunction(score, dual.low, dual.high)
        settled = settle(function, rows, function.clipped_scores(rows), search.limits.spread)
        return Solution(*settled, search.passes, True)
