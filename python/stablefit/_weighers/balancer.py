from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from stablefit._data.disk import Lazy, walk
from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Category, Schema
from stablefit._data.table import Table
from stablefit._data.vectors import check_classes
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._utils.messages import option
from stablefit._utils.types import Array, Device, Seed, VectorLike
from stablefit._utils.validation import (
    check_choice,
    check_width,
    looks_like_classes,
)
from stablefit._weighers.balance import Balance, Groups
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.effects import BALANCED, TreatmentWeigher
from stablefit._weighers.estimate import ESTIMANDS
from stablefit._weighers.report import Report
from stablefit._weighers.treatment import declared_order, distinct, doses, in_order, with_treatment


class _Default(float):
    """An option's default for the whole table. Called with an estimand, it gives that one's."""

    def __call__(self, estimand: str) -> float:
        return float(self) if estimand == "ate" else _FOR_ONE_GROUP[self]


_MIN_ESS, _MIN_WEIGHT, _TOL = _Default(0.1), _Default(0.05), _Default(1e-4)
_FOR_ONE_GROUP = {_MIN_ESS: 0.0, _MIN_WEIGHT: 0.0, _TOL: 1e-7}


class ConfounderBalancer(TreatmentWeigher):
    """Row weights under which a treatment is uncorrelated with the covariates.

    Each treatment group then has the covariate means of the whole table, or of the group that
    `estimand` names. Correlations among the covariates are left alone. In ``fit`` and
    ``weigh``, `y` is the treatment, not the outcome.

    Parameters
    ----------
    estimand : {"ate", "att", "atc"}, default="ate"
        Whose effect to estimate: all rows', the treated's or the controls'. The last two need two
        classes. That group's weights are 1, and the limits and ``ess_`` are the other group's.
        `min_ess` and `min_weight` then default to 0, and `tol` to 1e-7.
    reference : label, optional
        The control class. By default the first of an ordered categorical, or else the least.
    treatment : {"auto", "classes", "continuous"}, default="auto"
        How to read `y`. "auto" takes labels, two distinct numbers, and whole numbers with up to 20
        distinct values as classes, and other numbers as continuous.
    features : {"linear", "rank", "rff"}, default="linear"
        Balance the covariates' means, their mean ranks, or random Fourier features of them.
    min_ess : float, default=0.1
        The floor on the effective sample size. Balance is exact if that is possible above it.
    n_frequencies, min_weight, max_weight, max_iter, tol, random_state, device, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    classes_ : ndarray or None
        The treatment's levels, with the reference first, or None if it is continuous.
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((5000, 2))
    >>> treated = X[:, 0] + 2 * rng.standard_normal(5000) > 0
    >>> outcome = 3 * X[:, 0] + 2 * treated
    >>> round(sf.ConfounderBalancer().fit(X, treated).effect(outcome), 1)
    2.0
    """

    _FITTED = (*TreatmentWeigher._FITTED, "classes_", "_fitted_estimand")
    _PER_ROW = ("weights_", "_dose", "_base")
    _UNSAVED = ("_training",)
    _y_holds = "treatments"
    estimand, reference = "ate", None  # for pickles of the first release

    def __init__(
        self,
        *,
        estimand: str = "ate",
        reference: Any = None,
        treatment: str = "auto",
        features: str = "linear",
        n_frequencies: int = 10,
        min_ess: float = _MIN_ESS,
        min_weight: float = _MIN_WEIGHT,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = _TOL,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.estimand = estimand
        self.reference = reference
        self.treatment = treatment
        self.features = features
        self.n_frequencies = n_frequencies
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    def _check_options(self) -> Limits:
        check_choice(self.treatment, "treatment", ["auto", "classes", "continuous"])
        check_choice(self.estimand, "estimand", ESTIMANDS)
        return super()._check_options()

    def _option(self, name: str) -> Any:
        value = getattr(self, name)
        return value(self.estimand) if isinstance(value, _Default) else value

    def _plain_options(self) -> dict[str, Any]:
        options = super()._plain_options().items()
        return {name: value for name, value in options if not isinstance(value, _Default)}

    @property
    def _cure(self) -> str:  # type: ignore[override]
        cure = "Merge rare levels, drop rows with no counterpart, or "
        if self._focus is not None:
            return cure + "loosen any limit on the weights."
        cure += f"lower {option('min_ess')} and {option('min_weight')}."
        if self.classes_ is not None and len(self.classes_) == 2:
            cure += f" The effect on one group may be in reach: {option('estimand', 'att')}."
        return cure

    def _note_y(self, y: VectorLike) -> None:
        self._order = declared_order(y)

    def _learn_rows(self, table: Table) -> tuple[Rows, Schema]:
        rows, covariates = table.rows, table.schema
        levels = distinct(table.target, rows, MAX_COLUMNS, "y")
        if len(levels) < 2:
            raise ValueError("y has one class or value only; balancing needs two or more.")
        auto = self.treatment == "auto" and looks_like_classes(levels)
        classes, category, order = None, None, self.__dict__.pop("_order", [])
        if auto or self.treatment == "classes":
            classes = in_order(levels, order, self.reference)
        elif self.reference is not None:
            raise ValueError("reference needs classes, and the treatment is continuous.")
        if self.estimand != "ate" and (classes is None or len(classes) > 2):
            kind = "is continuous" if classes is None else f"has {len(classes):,}"
            raise ValueError(f"estimand={self.estimand!r} needs two classes, and y {kind}.")
        if classes is not None and len(classes) > 2:
            check_classes(len(classes), exact=len(classes) <= MAX_COLUMNS)
            check_width(rows.X.shape[1] + len(classes), MAX_COLUMNS, " or more with y's classes")
            category = Category([str(level) for level in classes], np.zeros(len(classes)))
        dose = doses(table.target, rows, classes)
        self.classes_, self._fitted_estimand = classes, self.estimand
        self._training = (rows.X, table.kept) if rows.comm.size == 1 else None
        self._codes = dose
        self._dose = table.spread(dose) if rows.comm.size == 1 else None
        self._base = None
        if rows.sample_weight is not None:
            self._base = table.spread(rows.join(part for (part,) in walk(rows.sample_weight)))
        schema = Schema(["treatment", *covariates.columns], [category, *covariates.categories])
        return with_treatment(rows, dose, classes), schema

    @property
    def _y_labels(self) -> bool:
        return self.classes_ is not None and isinstance(self.classes_.tolist()[0], str)

    def _new_rows(self, table: Table) -> Rows:
        dose = doses(table.target, table.rows, self.classes_)
        return with_treatment(table.rows, dose, self.classes_)

    def _solve(self, table: Table, stats: ColumnStats, limits: Limits) -> tuple[Solution, Report]:
        dose, rows = self.__dict__.pop("_codes"), stats.rows
        if (focus := self._focus) is None:
            solution, report = super()._solve(table, stats, limits)
        else:
            features = self._problem(table, stats)[0]
            fixed, moved = (
                rows.weighted(Lazy(partial(_flags, k), dose)) for k in (focus, 1 - focus)
            )
            goal = fixed.moments(features)[0, 1:]
            goal[: getattr(features, "count", 1)] = np.nan  # the treatment's own
            solution = self._match(stats, moved, features, moved.moments(features), goal, limits)
            weights = rows.comm.per_row(_keep_ones, solution.weights, dose, focus)
            solution = replace(solution, weights=weights)
            report = stats.report(type(self).__name__, solution)
        return solution, replace(
            report, balance=self._balance(table, stats, dose, solution, report)
        )

    def _balance(
        self, table: Table, stats: ColumnStats, dose: Array, solution: Solution, report: Report
    ) -> Balance:
        names, both = table.schema.names, (table.rows, table.rows.weighted(solution.weights))
        if self.classes_ is None:
            links = report.correlation_before[0, 1:], report.correlation_after[0, 1:]
            sizes = [np.array([rows.effective_count()]) for rows in both]
            none: Any = [None] * len(names)
            return Balance(
                names, *links, none, none, ["all"], sizes[0], sizes[1], "correlation", BALANCED
            )
        scaler = AffineMap(*(part[-len(names) :] for part in astuple(stats.scaler)))
        before, after = (Groups.of(rows, scaler, dose, len(self.classes_)) for rows in both)
        return Balance.between(names, self.classes_.tolist(), before, after, self._focus)

    def _scored(self, table: Table) -> Array:
        weights = super()._scored(table)
        if self._focus is not None:
            _keep_ones(weights, doses(table.target, table.rows, self.classes_), self._focus)
        return weights

    def _moved(self, rows: Rows) -> Rows:
        if (focus := self._focus) is None:
            return rows
        return rows.weighted(Lazy(lambda X: _flags(1 - focus, np.asarray(X)[:, 0]), rows.X))

    def _pair_weights(self, table: Table, stats: ColumnStats) -> Array:
        is_treatment = stats.schema.sources == 0
        return (is_treatment != is_treatment[:, None]).astype(np.float64)


def _flags(code: int, codes: Array) -> Array:
    return (codes == code).astype(np.float64)


def _keep_ones(weights: Array, codes: Array, code: int) -> Array:
    for part, own in walk(weights, codes):
        part[own == code] = 1
    return weights
