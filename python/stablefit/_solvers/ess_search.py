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

from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._solvers import curvature, wide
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

    @property
    def spread(self) -> float:
        """The largest variance of the weights that the floor allows."""
        return 1 / self.min_ess - 1 if self.min_ess > 0 else math.inf


_WARM: ContextVar[list[tuple[Dual, "_Search"]] | None] = ContextVar("warm", default=None)


@contextmanager
def warm_starts() -> Iterator[None]:
    """Inside, a search goes on from the last if that had the same problem at a higher floor."""
    token = _WARM.set([])
    try:
        yield
    finally:
        _WARM.reset(token)


class _OutOfPasses(Exception):
    pass


@dataclass
class _Search:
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
                self._solve(ridge, tol)
                return solver.spread > self.limits.spread
            ridge, before = ridge / 10, solver.dependence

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
                return self._solve(self.solver.ridge, final)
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
) -> tuple[_Search, bool]:
    """Search from uniform weights. Where Newton's method suits, L-BFGS first gets as many passes
    as that would cost, since how many it needs shows only as it runs."""
    passes = 0
    if shape is not None:
        most = min(limits.max_iter, wide.cost_in_passes(dual))
        search = _start(dual, sample, shape, replace(limits, max_iter=int(most)), on_pass)
        if (converged := search.run()) or most == limits.max_iter:
            return search, converged
        passes = search.passes
    search = _Search(wide.RowNewton(dual, _first_ridge(dual)), limits, on_pass, passes=passes)
    return search, search.run()


def _start(dual: Dual, sample: Rows, shape: Curvature, limits: Limits, on_pass: OnPass) -> _Search:
    rehearse = _rehearses(dual, sample)
    first = replace(dual, rows=sample) if rehearse else dual
    solver = RidgeLBFGS(first.evaluate, dual.origin(), shape, _first_ridge(dual))
    search = _Search(solver, limits, on_pass)
    if rehearse:
        rough = limits if dual.terms.linear else replace(limits, tol=1e-3)
        rehearsal = _Search(solver, rough, on_pass)
        rehearsal.run()
        known = partial(curvature.Exact(first), solver.x) if _hessian_pays(dual) else None
        solver.switch(dual.evaluate, known)
        search.slope, search.passes = rehearsal.slope, 1
    if dual.usual is not None and len(dual.terms.means) <= _MOST_EXACT_TERMS:
        solver.exact = curvature.Exact(dual)
    return search


def _lead(
    dual: Dual, sample: Rows, shape: Curvature | None, limits: Limits, on_pass: OnPass
) -> tuple[Array, int, bool]:
    """The best x, the number of passes, and whether the search converged."""
    means = dual.terms.means
    if not (limits.min_ess < 1 and dual.low < 1 < dual.high and dot(means, means) > limits.tol**2):
        return np.zeros_like(means), 1, True  # the one pass measured the correlations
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
    return search.solver.x, search.passes, converged


def solve(dual: Dual, sample: Rows, limits: Limits, on_pass: OnPass) -> Solution:
    """Find the weights. `on_pass` is told the ESS at each pass.

    Rank 0 alone searches, so that ranks on unlike processors cannot round their way apart.
    """
    rows, dtype = dual.rows, sample.X.dtype
    limits = replace(limits, tol=max(limits.tol, 30 * float(np.finfo(dtype).eps), 1e-11))
    newton, shape = wide.cost_in_passes(dual), None
    if newton > _FEWEST_PASSES:
        shape = curvature.estimate(dual, sample if _sample_suffices(dual) else rows)
    own = replace(dual, rows=sample) if rows.count <= SAMPLE_ROWS else dual
    if rows.comm.rank == 0:
        try:
            result = _lead(own, sample, shape, limits, on_pass)
        except ValueError as error:
            rows.comm.share(error)
            raise
        rows.comm.share(result)
    else:
        while isinstance(result := rows.comm.share(), np.ndarray | curvature.Move):
            dual.sums(result) if isinstance(result, np.ndarray) else dual.hessian_change(*result)
        if isinstance(result, ValueError):
            raise result
    x, passes, converged = result
    precise = bool(dtype == np.float64 or newton < math.inf)
    score = QuadraticScore(dual.features, dual.terms.form(x), precise)
    function = WeightFunction(score, dual.low, dual.high)
    settled = settle(function, rows, function.clipped_scores(rows), limits.spread)
    return Solution(*settled, passes, converged)
