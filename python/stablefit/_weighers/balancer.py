from dataclasses import astuple, replace
from typing import Any

import numpy as np

from stablefit._data.disk import Lazy, RowArray, row_blocks
from stablefit._data.encoded_table import EncodedTable
from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Category, Schema
from stablefit._data.vectors import check_classes
from stablefit._data.y_role import YRole
from stablefit._solvers.ess_search import Limits
from stablefit._utils.messages import option
from stablefit._utils.types import Array, Device, Seed
from stablefit._utils.validation import (
    check_choice,
    check_width,
    looks_like_classes,
)
from stablefit._weighers.balance import Balance, Groups
from stablefit._weighers.column_stats import ColumnStats, between_groups
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.effects import BALANCED, FIXED_CLASS, TreatmentWeigher
from stablefit._weighers.estimate import ESTIMANDS
from stablefit._weighers.fit import FitInput, Fitted, Weighed
from stablefit._weighers.reporting import make_report
from stablefit._weighers.treatment import (
    declared_order,
    distinct,
    encode_labels,
    in_order,
    with_treatment,
)


class _Default(float):
    """An option that the user has not set, so that it follows the estimand.

    scikit-learn allows a default of a class of our own only if it is callable.
    """

    def __call__(self, name: str, estimand: object) -> "_Default":
        """The default of the option `name` for that estimand."""
        is_for_one_group = isinstance(estimand, str) and estimand in FIXED_CLASS
        default = (_FOR_ONE_GROUP if is_for_one_group else _FOR_ALL_ROWS).get(name, self)
        return self if self == default else default  # `clone` expects the very object back


_MIN_ESS, _MIN_WEIGHT, _TOL = _Default(0.1), _Default(0.05), _Default(1e-4)
_FOR_ALL_ROWS = {"min_ess": _MIN_ESS, "min_weight": _MIN_WEIGHT, "tol": _TOL}
_FOR_ONE_GROUP = {"min_ess": _Default(0), "min_weight": _Default(0), "tol": _Default(1e-7)}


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
    objective : {"quadratic", "entropy"}, default="quadratic"
        Which weights are the most even. "quadratic" gives the largest effective sample size, and
        may give rows no weight. "entropy" gives exponential weights, which is entropy balancing.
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
    _y_role = YRole(is_needed_to_weigh=True, labels=declared_order)
    estimand, reference = "ate", None  # for pickles of the first release

    def __init__(
        self,
        *,
        estimand: str = "ate",
        objective: str = "quadratic",
        reference: object = None,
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
        self.objective = objective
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

    def _check_options(self) -> None:
        check_choice(self.treatment, "treatment", ["auto", "classes", "continuous"])
        check_choice(self.estimand, "estimand", ESTIMANDS)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The options, with the defaults that hold for this estimand."""
        options = super().get_params(deep).items()
        return {name: self._in_effect(name, value) for name, value in options}

    def _in_effect(self, name: str, value: float) -> float:
        return value(name, self.estimand) if isinstance(value, _Default) else value

    def _floors_and_tol(self) -> tuple[float, float, float]:
        min_ess, min_weight, tol = (self._in_effect(n, vars(self)[n]) for n in _FOR_ALL_ROWS)
        return min_ess, min_weight, tol

    def _plain_options(self) -> dict[str, object]:
        options = super()._plain_options().items()
        return {name: value for name, value in options if not isinstance(value, _Default)}

    def _solve(self, data: FitInput) -> Fitted:
        rows, classes, fixed = data.rows, self._classes(data), FIXED_CLASS.get(self.estimand)
        dose = encode_labels(data.y, rows, classes)
        stats = self._measure(with_treatment(rows, dose, classes), _widened(data.schema, classes))
        pair_weights = between_groups(stats.schema.sources == 0)
        if fixed is None:
            fitted = self._decorrelate(stats, pair_weights, data.limits)
        else:
            fitted = self._match_one_group(stats, pair_weights, dose, fixed, data.limits)
        balance = _balance(data, stats, fitted, dose, classes, fixed)
        fitted = replace(
            fitted,
            report=replace(fitted.report, balance=balance),
            attributes={"classes_": classes, "_fitted_estimand": self.estimand},
            row_attributes={"_dose": dose if rows.is_whole else None},
        )
        return self._with_training_rows(fitted, data)

    def _classes(self, data: FitInput) -> Array | None:
        """With the reference first. None if the treatment is continuous."""
        levels, classes = distinct(data.y, data.rows, MAX_COLUMNS, "y"), None
        if len(levels) < 2:
            raise ValueError("y has one class or value only; balancing needs two or more.")
        if self.treatment == "classes" or (self.treatment == "auto" and looks_like_classes(levels)):
            classes = in_order(levels, data.y_labels, self.reference)
        elif self.reference is not None:
            raise ValueError("reference needs classes, and the treatment is continuous.")
        if self.estimand != "ate" and (classes is None or len(classes) > 2):
            kind = "is continuous" if classes is None else f"has {len(classes):,}"
            raise ValueError(f"estimand={self.estimand!r} needs two classes, and y {kind}.")
        if classes is not None and len(classes) > 2:
            check_classes(len(classes), exact=len(classes) <= MAX_COLUMNS)
            check_width(data.rows.width + len(classes), MAX_COLUMNS, " or more with y's classes")
        return classes

    def _match_one_group(
        self, stats: ColumnStats, pair_weights: Array, dose: Array, fixed: int, limits: Limits
    ) -> Fitted:
        """Class `fixed` keeps its weights, and the other is given its means."""
        features, correlation = self._standard_features(stats)
        pairs = stats.pairs(pair_weights, correlation if self.features == "rank" else None)
        goal = _of_class(stats.rows, dose, fixed).moments(features)[0, 1:]
        goal[: features.count] = np.nan  # the treatment's own
        moved = _of_class(stats.rows, dose, 1 - fixed)
        solution, is_overfitted = self._match_means(
            stats, moved, features, moved.moments(features), goal, limits
        )
        weights = stats.rows.map(_ones_in_class, solution.weights, dose, fixed)
        solution = replace(solution, weights=weights)
        sample_dose = stats.sample.X @ (np.arange(stats.sample.width) == 0)  # it may be packed
        sample_weights = solution.function.weights_of(stats.sample.near(stats.rows))
        reference = DriftReference.measure(stats, np.where(sample_dose == fixed, 1, sample_weights))
        report = make_report(type(self).__name__, stats, pairs, solution, reference=reference)
        return Fitted(solution, report, is_overfitted)

    def _apply(self, table: EncodedTable) -> Weighed:
        return self._under_dose(table.rows, self._doses_in(table))

    def _doses_in(self, table: EncodedTable) -> Array:
        return encode_labels(table.target, table.rows, self.classes_)

    def _weights_again(self, rows: Rows, kept: Array | slice) -> Array:
        return self._under_dose(rows, self._doses()[kept]).weights

    def _under_dose(self, covariates: Rows, dose: Array) -> Weighed:
        rows = with_treatment(covariates, dose, self.classes_)
        weights = self._weights_of(rows)
        if (fixed := self._fixed_class) is None:
            return Weighed(rows, weights, rows)
        weights = rows.map(_ones_in_class, weights, dose, fixed)
        return Weighed(rows, weights, _of_class(rows, dose, 1 - fixed))

    @property
    def _imbalance_hint(self) -> str:
        hint = "Merge rare levels, drop rows with no counterpart, or "
        if self._fixed_class is not None:
            return self._out_of_reach("the other group") + hint + "loosen any limit on the weights."
        hint += f"lower {option('min_ess')} and {option('min_weight')}."
        if self.classes_ is not None and len(self.classes_) == 2:
            hint += f" The effect on one group may be in reach: {option('estimand', 'att')}."
        return hint

    @property
    def _y_is_text(self) -> bool:
        return self.classes_ is not None and isinstance(self.classes_.tolist()[0], str)


def _widened(covariates: Schema, classes: Array | None) -> Schema:
    """The layout of `with_treatment`."""
    category = None
    if classes is not None and len(classes) > 2:
        category = Category([str(level) for level in classes], np.zeros(len(classes)))
    return Schema(["treatment", *covariates.columns], [category, *covariates.categories])


def _balance(
    data: FitInput,
    stats: ColumnStats,
    fitted: Fitted,
    dose: Array,
    classes: Array | None,
    fixed: int | None,
) -> Balance:
    names, report = data.schema.names, fitted.report
    unweighted, weighted = data.rows, data.rows.weighted(fitted.solution.weights)
    if classes is None:
        return Balance(
            names=names,
            smd_before=report.correlation_before[0, 1:],
            smd_after=report.correlation_after[0, 1:],
            variance_ratio_before=[None] * len(names),
            variance_ratio_after=[None] * len(names),
            groups=["all"],
            ess_before=np.array([unweighted.effective_count()]),
            ess_after=np.array([weighted.effective_count()]),
            measure="correlation",
            tolerance=BALANCED,
        )
    scaler = AffineMap(*(values[-len(names) :] for values in astuple(stats.scaler)))
    before, after = (Groups.of(rows, scaler, dose, len(classes)) for rows in (unweighted, weighted))
    return Balance.between(names, classes.tolist(), before, after, fixed)


def _of_class(rows: Rows, codes: Array, code: int) -> Rows:
    """The same rows, with no weight on the other classes."""

    def flags(shard: Rows, own: Array) -> RowArray:
        return Lazy(lambda block: (block == code).astype(np.float64), own).if_large()

    return rows.weighted(rows.map(flags, codes))


def _ones_in_class(shard: Rows, weights: Array, codes: Array, code: int) -> Array:
    """In place."""
    for block, own in row_blocks(weights, codes):
        np.putmask(block, own == code, 1)
    return weights
