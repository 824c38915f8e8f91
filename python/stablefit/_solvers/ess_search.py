"""The search for the strongest decorrelation that keeps the effective sample size at a floor.

ESS = 1 / (1 + variance of the weights), and the variance rises as λ falls. λ descends a ladder
until the floor is crossed, then secants in (log λ, log variance) close in on it. If the floor is
never crossed, the ladder ends where the dependence is gone or has stopped falling. On many rows
the whole search runs on a sample first, and the full data needs only the last few passes.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stablefit._data.device import OnDevice
from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._solvers import curvature, newton, wide
from stablefit._solvers.dual import Dual
from stablefit._solvers.lbfgs import Curvature, RidgeLBFGS, dot
from stablefit._solvers.weight_function import QuadraticScore, Solution, WeightFunction, settle
from stablefit._utils.types import Array

_RUNG = math.log(10)
_ROUGH = 0.01  # the tolerance of a solve that only has to show which way to go
_LEVEL_ROWS = 300
_MOST_EXACT_TERMS = 1024
_FEWEST_PASSES = 25  # that give L-BFGS a chance

OnPass = Callable[[float], None]


@dataclass(frozen=True)
class Limits:
    min_ess: float
    low: float
    high: float
    max_iter: int
    tol: float
    least_ridge: float = 0.0  # the ladder ends at or under this λ
    objective: str = "quadratic"
    rounding: float = 0.0  # the relative error of the rows' scores

    @property
    def spread(self) -> float:
        """The largest variance of the weights that the floor allows."""
        return 1 / self.min_ess - 1 if self.min_ess > 0 else math.inf


_WARM: ContextVar[list[tuple[Dual, "Search"]] | None] = ContextVar("warm", default=None)


@contextmanager
def warm_starts() -> Iterator[list[tuple[Dual, "Search"]]]:
    """Inside, a search goes on from the last if that had the same problem at a higher floor.

    The list that it gives holds the last problem and its search, if that ended at the floor.
    """
    memory: list[tuple[Dual, Search]] = []
    token = _WARM.set(memory)
    try:
        yield memory
    finally:
        _WARM.reset(token)


class _OutOfPasses(Exception):
    pass


@dataclass
class Search:
    solver: RidgeLBFGS | wide.RowNewton
    limits: Limits
    on_pass: OnPass
    slope: float = -0.5  # d log variance / d log λ
    passes: int = 0
    warm: bool = False

    @property
    def at_floor(self) -> bool:
        return self.solver.spread > 0.99 * self.limits.spread

    def run(self) -> bool:
        """Search from where the solver stands, and say whether that ended within max_iter."""
        try:
            if self.warm or self.solver.spread > 0.9 * self.limits.spread or self._descend():
                self._close_in()
        except _OutOfPasses:
            return False
        return True

    def _before_pass(self) -> None:
        if self.passes >= self.limits.max_iter:
            raise _OutOfPasses
        self.passes += 1
        self.on_pass(1 / (1 + self.solver.spread))

    def _solve(self, ridge: float, tol: float) -> None:
        self.solver.solve(ridge, tol, self._before_pass)

    def _descend(self) -> bool:
        """Lower λ tenfold at a time, and say whether the floor was crossed."""
        solver, tol = self.solver, self.limits.tol
        ridge, before = solver.ridge, math.inf
        while True:
            self._solve(ridge, min(_ROUGH, max(0.01 * solver.dependence, 0.1 * tol)))
            if solver.spread > self.limits.spread:
                return True
            if self._exhausted(before):
                self._finish()
                return solver.spread > self.limits.spread
            ridge, before = ridge / 10, solver.dependence

    def _finish(self) -> None:
        """Solve at this λ as closely as rounding allows. The dual variables are about dependence
        / λ, which is large if the goal is out of reach, and the scores' errors grow with them."""
        ridge = self.solver.ridge
        noise = 4 * self.limits.rounding * self.solver.dependence / ridge
        self._solve(ridge, max(self.limits.tol, min(noise, _ROUGH)))

    def _exhausted(self, before: float) -> bool:
        """Whether a lower λ has nothing more to give, after a rung that began at `before`."""
        left, ridge = self.solver.dependence, self.solver.ridge
        if left <= self.limits.tol or ridge <= max(self.limits.tol, self.limits.least_ridge):
            return True
        return ridge < 0.1 and left > 0.98 * before

    def _close_in(self) -> None:
        target, final = self.limits.spread, self.limits.tol
        close = 4 * final * (1 + 1 / math.sqrt(target))  # what the tolerance leaves of the variance
        at, tol = math.log(self.solver.ridge), _ROUGH
        last: tuple[float, float] | None = None
        reach, before = _RUNG, math.inf
        while True:
            self._solve(math.exp(at), max(tol, final))
            miss = math.log(max(self.solver.spread, 1e-300) / target)
            if reach <= final or (tol <= final and abs(miss) <= close):
                return
            if miss < 0 and self._exhausted(before):
                return self._finish()
            if last and abs(at - last[0]) > 1e-9:
                secant = (miss - last[1]) / (at - last[0])
                self.slope = min(max(secant, 4 * self.slope, -2), self.slope / 4, -1e-6)
            if last and miss * last[1] <= 0:
                reach *= 0.7  # so the search ends even if rounding hides the crossing
            step = min(max(-miss / self.slope, -reach), reach)
            before = self.solver.dependence if step == -reach else math.inf
            last, at = (at, miss), at + step
            tol = min(tol, 0.02 * abs(miss) * min(1, math.sqrt(target)))


def _sample_suffices(dual: Dual) -> bool:
    """Whether the sample has enough rows of every level. With a share of q, |c| is about √q."""
    if dual.usual is None:
        return True
    return np.square(dual.usual[dual.usual != 0]).min(initial=1) * SAMPLE_ROWS >= _LEVEL_ROWS


def _rehearses(dual: Dual, sample: Rows) -> bool:
    large = dual.rows.count >= 3 * len(sample.X) >= 24 * len(dual.terms.means)
    return large and _sample_suffices(dual)


def _hessian_pays(dual: Dual) -> bool:
    """The sample's true Hessian halves the passes that are left. Whether that repays it."""
    terms = len(dual.terms.means)
    many_rows = dual.rows.count >= SAMPLE_ROWS * (32 + terms / 2)
    return dual.terms.linear or (many_rows and terms <= _MOST_EXACT_TERMS)


def _first_ridge(dual: Dual) -> float:
    return max(1, dot(dual.terms.means, dual.terms.means))


def _cold(
    dual: Dual, sample: Rows, shape: Curvature | None, limits: Limits, on_pass: OnPass
) -> tuple[Search, bool]:
    """Search from uniform weights. Where Newton's method suits, L-BFGS first gets as many passes
    as that would cost, since how many it needs shows only as it runs."""
    passes = 0
    if shape is not None:
        most = min(limits.max_iter, wide.cost_in_passes(dual))
        search = _start(dual, sample, shape, replace(limits, max_iter=int(most)), on_pass)
        if (converged := search.run()) or most == limits.max_iter:
            return search, converged
        passes = search.passes
    search = Search(wide.RowNewton(dual, _first_ridge(dual)), limits, on_pass, passes=passes)
    return search, search.run()


def _start(dual: Dual, sample: Rows, shape: Curvature, limits: Limits, on_pass: OnPass) -> Search:
    rehearse = _rehearses(dual, sample)
    first = replace(dual, rows=sample) if rehearse else dual
    solver = RidgeLBFGS(first.evaluate, dual.origin(), shape, _first_ridge(dual))
    search = Search(solver, limits, on_pass)
    if rehearse:
        rough = limits if dual.terms.linear else replace(limits, tol=1e-3)
        rehearsal = Search(solver, rough, on_pass)
        rehearsal.run()
        known = partial(curvature.Exact(first), solver.x) if _hessian_pays(dual) else None
        solver.switch(dual.evaluate, known)
        search.slope, search.passes = rehearsal.slope, 1
    if dual.usual is not None and len(dual.terms.means) <= _MOST_EXACT_TERMS:
        solver.exact = curvature.Exact(dual)
    return search


def _by_newton(
    dual: Dual, sample: Rows, limits: Limits, on_pass: OnPass
) -> tuple[Array | None, int]:
    """The x that matches a few means exactly, or None; and the number of passes."""
    spreads: list[float] = []

    def count_pass(spread: float) -> None:
        spreads.append(spread)
        on_pass(1 / (1 + spread))

    is_on_cpu = dual.device is None and not isinstance(dual.rows.X, OnDevice)
    n_terms = len(dual.terms.means)
    is_small = n_terms <= min(newton.MOST_TERMS, dual.rows.count / 4)
    if not (dual.terms.linear and is_on_cpu and is_small and limits.least_ridge == 0):
        return None, 0
    if limits.max_iter < 2 * newton.MOST_STEPS:
        return None, 0
    ridge = _first_ridge(dual)
    while ridge > limits.tol:  # the ladder's last rung
        ridge /= 10
    match_means = partial(newton.match_means, ridge=ridge, max_spread=limits.spread)
    start: Array | None = np.zeros(n_terms)
    if _rehearses(dual, sample):
        start = match_means(replace(dual, rows=sample), np.zeros(n_terms), tol=1e-3)
    x = None if start is None else match_means(dual, start, tol=limits.tol, on_pass=count_pass)
    return x, len(spreads)


def _lead(
    dual: Dual, sample: Rows, shape: Curvature | None, limits: Limits, on_pass: OnPass
) -> tuple[Array, int, bool]:
    """The best x, the number of passes, and whether the search converged."""
    means = dual.terms.means
    if not (limits.min_ess < 1 and dual.low < 1 < dual.high and dot(means, means) > limits.tol**2):
        return np.zeros_like(means), 1, True  # the one pass measured the correlations
    x, spent = _by_newton(dual, sample, limits, on_pass)
    if x is not None:
        return x, spent, True
    limits = replace(limits, max_iter=limits.max_iter - spent)
    # A rehearsal is a better start than another floor's solution.
    memory = None if _rehearses(dual, sample) else _WARM.get()
    search, converged = None, False
    if memory and memory[0][0].same_as(dual) and memory[0][1].limits.min_ess > limits.min_ess > 0:
        search = replace(memory[0][1], limits=limits, on_pass=on_pass, passes=0, warm=True)
        converged = search.run()
    # Short of the floor, where a search ends depends on its route, so the cold route decides.
    if search is None or not search.at_floor:
        search, converged = _cold(dual, sample, shape, limits, on_pass)
    if memory is not None:
        memory[:] = [(dual, search)] if converged and search.at_floor else []
    return search.solver.x, spent + search.passes, converged


def solve(dual: Dual, sample: Rows, limits: Limits, on_pass: OnPass) -> Solution:
    """Find the weights. `on_pass` is told the ESS at each pass.

    One process alone searches, so that ranks on unlike processors cannot round their way apart.
    """
    rows, dtype = dual.rows, sample.X.dtype
    rounding = float(np.finfo(dtype).eps)
    limits = replace(limits, tol=max(limits.tol, 30 * rounding, 1e-11), rounding=rounding)
    wide_cost, shape = wide.cost_in_passes(dual), None
    if wide_cost > _FEWEST_PASSES:
        shape = curvature.estimate(dual, sample if _sample_suffices(dual) else rows)
    own = replace(dual, rows=sample) if rows.count <= SAMPLE_ROWS else dual
    search = partial(_lead, own, sample, shape, limits, on_pass)
    x, passes, converged = rows.lead(search, dual.follow)
    precise = bool(dtype == np.float64 or wide_cost < math.inf)
    score = QuadraticScore(dual.features, dual.terms.form(x), precise)
    function = WeightFunction(score, dual.low, dual.high, objective=limits.objective)
    settled = settle(function, rows, function.clipped_scores(rows), limits.spread)
    return Solution(*settled, passes, converged)
