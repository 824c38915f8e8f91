from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.disk import Lazy, mappings, walk
from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Category, Schema
from stablefit._data.table import Table
from stablefit._data.vectors import check_classes
from stablefit._io.stream import as_stream
from stablefit._solvers.effect import of_differences, of_slope
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._utils.messages import option, warn
from stablefit._utils.types import Array, Device, Seed, TableLike, VectorLike
from stablefit._utils.validation import (
    as_vector,
    check_choice,
    check_finite,
    check_number,
    check_width,
    looks_like_classes,
)
from stablefit._weighers.balance import Balance, Groups
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.estimate import ESTIMANDS, Estimate
from stablefit._weighers.report import Report
from stablefit._weighers.treatment import declared_order, distinct, doses, in_order, with_treatment

_BALANCED = 0.05  # between equal groups, a standardised difference of means of 0.1
_NEEDS_WEIGHTS = (
    "An effect needs the weights of all rows, which are lacking after a fit on several ranks or a "
    "save without weights."
)


class _Default(float):
    """An option's default for the whole table. Called with an estimand, it gives that one's."""

    def __call__(self, estimand: str) -> float:
        return float(self) if estimand == "ate" else _FOR_ONE_GROUP[self]


_MIN_ESS, _MIN_WEIGHT, _TOL = _Default(0.1), _Default(0.05), _Default(1e-4)
_FOR_ONE_GROUP = {_MIN_ESS: 0.0, _MIN_WEIGHT: 0.0, _TOL: 1e-7}


class ConfounderBalancer(MappedWeigher):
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

    _FITTED = (*MappedWeigher._FITTED, "classes_", "_fitted_estimand")
    _PER_ROW = ("weights_", "_dose", "_base")
    _y_holds = "treatments"
    _training: tuple[Any, Array | None] | None = None  # the covariates, and which rows they are
    estimand, reference = "ate", None  # for pickles of the first release
    _fitted_estimand = "ate"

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

    def effect(self, outcome: VectorLike) -> Any:
        """The weighted estimate of the treatment's average effect on `outcome`.

        It is causal only if X holds every confounder and the weights balance them. It warns if a
        covariate's correlation with the treatment is still above 0.05.

        Parameters
        ----------
        outcome : array of shape (n_rows,)
            For the training rows.

        Returns
        -------
        float or dict
            For two classes, the second one's weighted mean outcome less the first one's. For more,
            a dict of that difference for each class after the first. For a continuous treatment,
            the weighted least-squares slope.
        """
        values, mass = self._outcome(outcome)
        for first, second, _, left in self._report.worst_pairs(1):
            if abs(left) > _BALANCED:
                warn(
                    f"The weights leave {first!r} and {second!r} correlated at {left:.2f}, so the "
                    "estimate is still confounded. If the groups overlap, lower min_ess or "
                    "min_weight."
                )
        return self._effect(values, mass)

    def estimate(
        self, outcome: VectorLike, *, X: TableLike = None, confidence: float = 0.95
    ) -> Estimate:
        """The effect, with a standard error that allows for the fitted weights, and an interval.

        It warns if the balance table has problems. A `sample_weight` counts as sampling weights.

        Parameters
        ----------
        outcome : array of shape (n_rows,), or str
            For the training rows. A name is that of a column of the Stream `X`.
        X : the training table, optional
            Needed after `load`, since a saved weigher holds no covariates.
        confidence : float, default=0.95

        Returns
        -------
        Estimate
            It prints, and has ``effect``, ``std_error``, ``interval``, ``treated`` and
            ``reference``.
        """
        check_number(confidence, "confidence", 0.001, 0.999999)
        if isinstance(outcome, str):
            if (X := as_stream(X)) is None:
                raise ValueError("An outcome's name needs the Stream that holds it, as X=.")
            if outcome in self._schema.columns:
                raise ValueError(
                    f"The outcome {outcome!r} was balanced too. Exclude it from the fit."
                )
            outcome = X._reader("fill").numbers(outcome)
        values, mass = self._outcome(outcome)
        (features, rows), classes = self._balanced_features(X), self.classes_
        self._warn_of_balance()
        base = np.ones(len(mass)) if self._base is None else self._base
        if (focus := self._focus) is not None:
            base = base * (self._dose == focus)
        arrays = (part[rows] for part in (values, self._dose.astype(np.float64), mass, base))
        errors = np.atleast_1d((of_slope if classes is None else of_differences)(features, *arrays))
        labels = [None, None] if classes is None else classes.tolist()
        return Estimate.of(
            self._effect(values, mass), errors.tolist(), labels, confidence, self._fitted_estimand
        )

    def _outcome(self, outcome: VectorLike) -> tuple[Array, Array]:
        """It may have gaps where rows were dropped. Also returns the rows' whole weights."""
        check_is_fitted(self, "ess_")
        if getattr(self, "_dose", None) is None:
            raise ValueError(_NEEDS_WEIGHTS)
        mass = self.weights_ if self._base is None else self.weights_ * self._base
        values = np.where(mass > 0, as_vector(outcome, len(mass), "outcome"), np.float64(0))
        check_finite(values, name="outcome")
        return values - np.average(values, weights=mass), mass

    def _balanced_features(self, X: TableLike) -> tuple[Any, Any]:
        """The covariates' features in the training rows, and those rows' places in the input."""
        if self._training is not None:
            covariates, kept = self._training
        elif X is None:
            raise ValueError("A saved weigher holds no covariates. Pass the training table as X=.")
        else:
            table = self._read_new(X, None, replace(self._schema, means=self._means), with_y=False)
            covariates, kept = table.rows.X, table.kept
        if (count := len(covariates if kept is None else kept)) != len(self._dose):
            raise ValueError(
                f"X has {count:,} rows, and the training table had {len(self._dose):,}."
            )
        score: Any = self._function.score
        lead = len(self._report.names) - covariates.shape[1]

        def features(block: Any) -> Array:
            padded = np.pad(np.asarray(block, np.float64), ((0, 0), (lead, 0)))
            z = (
                _native.features(padded, score.features)
                if len(block)
                else np.empty((0, len(score.form) - 1))
            )
            return z[:, lead * getattr(score.features, "count", 1) :]

        return Lazy(features, covariates), slice(None) if kept is None else kept

    def _effect(self, values: Array, mass: Array) -> Any:
        if self.classes_ is not None and len(self.classes_) > 2:
            codes = self._dose.astype(np.intp)
            means = np.bincount(codes, mass * values) / np.bincount(codes, mass)
            differences = (means[1:] - means[0]).tolist()
            return dict(zip(self.classes_[1:].tolist(), differences, strict=True))
        dose = self._dose - np.average(self._dose, weights=mass)
        return float((mass * dose) @ values / ((mass * dose) @ dose))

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

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self._training and mappings(self._training[0]):  # they may be too many for memory
            del state["_training"]
        return state

    @property
    def _focus(self) -> int | None:
        """The class that keeps its weights, and is the other's target."""
        return {"att": 1, "atc": 0}.get(self._fitted_estimand)

    @property
    def _cure(self) -> str:  # type: ignore[override]
        cure = "Lower min_ess or min_weight, merge rare levels, or drop rows with no counterpart."
        if self._focus is None and self.classes_ is not None and len(self.classes_) == 2:
            cure += (
                f" The data may still give the effect on one group: {option('estimand', 'att')}."
            )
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
        self._dose: Any = table.spread(dose) if rows.comm.size == 1 else None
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
            _keep_ones(solution.weights, dose, focus)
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
                names, *links, none, none, ["all"], sizes[0], sizes[1], "correlation", _BALANCED
            )
        scaler = AffineMap(*(part[-len(names) :] for part in astuple(stats.scaler)))
        before, after = (Groups.of(rows, scaler, dose, len(self.classes_)) for rows in both)
        return Balance.between(names, self.classes_.tolist(), before, after, self._focus)

    def _scored(self, table: Table) -> Array:
        weights = super()._scored(table)
        if self._focus is not None:
            _keep_ones(weights, doses(table.target, table.rows, self.classes_), self._focus)
        return weights

    def _pair_weights(self, table: Table, stats: ColumnStats) -> Array:
        is_treatment = stats.schema.sources == 0
        return (is_treatment != is_treatment[:, None]).astype(np.float64)


def _flags(code: int, codes: Array) -> Array:
    return (codes == code).astype(np.float64)


def _keep_ones(weights: Array, codes: Array, code: int) -> None:
    for part, own in walk(weights, codes):
        part[own == code] = 1
