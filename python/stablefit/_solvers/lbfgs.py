"""L-BFGS for a convex function plus a ridge term whose strength changes between solves.

SciPy's L-BFGS-B does not fit here for two reasons. It forgets its curvature between calls, and each
pass over the data that rebuilds it is the whole cost of a fit. And its line search compares
function values, which float32 passes give too coarsely near the optimum; this one uses slopes.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stablefit._backend import _native
from stablefit._utils.types import Array

_PATIENCE = 40  # steps

Curvature = Callable[[float], Callable[[Array], Array]]


@dataclass(frozen=True)
class Point:
    """The smooth part of the objective at `x`."""

    x: Array
    value: float
    gradient: Array
    spread: float  # the variance of the weights that x gives


def dot(a: Array, b: Array) -> float:
    # Long products avoid BLAS, whose threads would go on spinning beside the kernels'.
    return float(a @ b if len(a) < 8192 else np.einsum("i,i", a, b))


class _Pair(NamedTuple):
    """What a step showed of f's curvature. The ridge is left out, so it serves for any ridge."""

    step: Array
    change: Array  # in the gradient of f
    curvature: float  # step · change
    penalised_square: float  # ‖step[1:]‖²
    least_curvature: float  # under which the pair is only rounding error

    @classmethod
    def between(cls, old: Point, new: Point) -> Self:
        step, change = new.x - old.x, new.gradient - old.gradient
        square = dot(step[1:], step[1:])
        return cls(step, change, dot(step, change), square, 1e-12 * (square + float(step[0]) ** 2))


class RidgeLBFGS:
    """Minimises f(x) + (ridge / 2) · ‖x[1:]‖², starting where the last solve ended.

    `curvature(ridge)` multiplies by an approximation of the inverse Hessian. If `exact` is
    set to a function of x and the ridge that gives the true one, a search that drags on changes to
    Newton's method.
    """

    exact: Callable[[Array, float], Callable[[Array], Array]] | None = None

    def __init__(
        self, evaluate: Callable[[Array], Point], start: Point, curvature: Curvature, ridge: float
    ) -> None:
        self.ridge = ridge
        self._evaluate, self._point = evaluate, start
        self._curvature, self._steps = curvature, 0
        memory = int(np.clip(4_000_000 // len(start.x), 5, 80))
        self._pairs: deque[_Pair] = deque(maxlen=memory)

    @property
    def x(self) -> Array:
        return self._point.x

    @property
    def spread(self) -> float:
        return self._point.spread

    @property
    def dependence(self) -> float:
        return math.sqrt(dot(self._point.gradient[1:], self._point.gradient[1:]))

    def switch(self, evaluate: Callable[[Array], Point], curvature: Curvature | None) -> None:
        """Go on with a similar f, keeping the position, and the curvature unless a better one is
        given. Costs one pass."""
        if curvature:
            self._curvature = curvature
            self._pairs.clear()
        self._evaluate, self._point = evaluate, evaluate(self.x)

    def solve(self, ridge: float, tol: float, before_pass: Callable[[], None]) -> None:
        """Take a step, and go on until the estimated Newton decrement is under `tol`."""
        self.ridge, inverse = ridge, self._curvature(ridge)
        gradient, stepped = self._gradient(self._point), False
        while True:
            self._steps += self.exact is not None
            if self.exact and self._steps > _PATIENCE:
                self._pairs.clear()
                inverse = self.exact(self.x, ridge)
            direction = self._direction(gradient, inverse)
            slope = dot(gradient, direction)
            if -slope <= (tol if stepped else 1e-3 * tol) ** 2:
                return
            previous, self._point = self._point, self._line_search(direction, slope, before_pass)
            gradient, stepped = self._gradient(self._point), True
            self._pairs.append(_Pair.between(previous, self._point))

    def _gradient(self, point: Point) -> Array:
        return point.gradient + self.ridge * _penalised(point.x)

    def _value(self, point: Point) -> float:
        return point.value + self.ridge / 2 * dot(point.x[1:], point.x[1:])

    def _direction(self, gradient: Array, inverse: Callable[[Array], Array]) -> Array:
        """The two-loop recursion, on the pairs that show some curvature at this ridge."""
        pairs = [
            (step, change, with_ridge)
            for step, change, curvature, square, least in self._pairs
            if (with_ridge := curvature + self.ridge * square) > least
        ]
        direction = -gradient
        if not pairs:
            return inverse(direction)
        shares = _native.first_loop(pairs, self.ridge, direction)
        step, change, curvature = pairs[-1]
        change = change + self.ridge * _penalised(step)
        direction = inverse(direction) * (curvature / dot(change, inverse(change)))
        _native.second_loop(pairs, self.ridge, direction, shares)
        return direction

    def _line_search(
        self, direction: Array, slope: float, before_pass: Callable[[], None]
    ) -> Point:
        """Find a point that meets the approximate Wolfe conditions, by secants of the slope."""
        value = self._value(self._point)
        ceiling = value + 1e-5 * (1 + abs(value))  # above float32's rounding
        short, short_slope, long, long_slope = 0.0, slope, np.inf, np.inf
        length = 1.0
        for _ in range(30):
            before_pass()
            trial = self._evaluate(self._point.x + length * direction)
            trial_slope = dot(self._gradient(trial), direction)
            if trial_slope < 0.9 * slope:
                short, short_slope = length, trial_slope
            elif trial_slope <= 0 or (
                trial_slope <= -0.8 * slope and self._value(trial) <= ceiling
            ):
                break
            else:
                long, long_slope = length, trial_slope
            if long == np.inf:
                length *= 8
            else:
                share = short_slope / (short_slope - long_slope)
                length = short + (long - short) * min(max(share, 0.01 if short == 0 else 0.2), 0.8)
        return trial


def _penalised(x: Array) -> Array:
    return np.concatenate([[0.0], x[1:]])
