from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._data.disk import walk
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Category, Schema
from stablefit._data.table import Table
from stablefit._data.vectors import check_classes
from stablefit._solvers.ess_search import Limits
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, Device, Seed, VectorLike
from stablefit._utils.validation import (
    as_vector,
    check_choice,
    check_finite,
    check_width,
    looks_like_classes,
)
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.treatment import distinct, doses, with_treatment

_BALANCED = 0.05  # between equal groups, a standardised difference of means of 0.1


class ConfounderBalancer(MappedWeigher):
    """Row weights under which a treatment is uncorrelated with the covariates.

    Each treatment group then has the covariate means of the whole table. Correlations among the
    covariates are left alone. In ``fit`` and ``weigh``, `y` is the treatment, not the outcome.

    Parameters
    ----------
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
        The treatment's sorted levels, or None if it is continuous.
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

    _FITTED = (*MappedWeigher._FITTED, "classes_")
    _PER_ROW = ("weights_", "_dose", "_base")
    _y_holds = "treatments"

    def __init__(
        self,
        *,
        treatment: str = "auto",
        features: str = "linear",
        n_frequencies: int = 10,
        min_ess: float = 0.1,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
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
        check_is_fitted(self, "ess_")
        if getattr(self, "_dose", None) is None:
            raise ValueError(
                "effect needs the weights of all rows, which are lacking after a fit on several "
                "ranks or a save without weights."
            )
        mass = self.weights_ if self._base is None else self.weights_ * self._base
        values = as_vector(outcome, len(mass), "outcome").astype(np.float64)
        check_finite(values, name="outcome")
        for first, second, _, left in self._report.worst_pairs(1):
            if abs(left) > _BALANCED:
                warn(
                    f"The weights leave {first!r} and {second!r} correlated at {left:.2f}, so the "
                    "estimate is still confounded. If the groups overlap, lower min_ess or "
                    "min_weight."
                )
        values -= np.average(values, weights=mass)
        if self.classes_ is not None and len(self.classes_) > 2:
            codes = self._dose.astype(np.intp)
            means = np.bincount(codes, mass * values) / np.bincount(codes, mass)
            differences = (means[1:] - means[0]).tolist()
            return dict(zip(self.classes_[1:].tolist(), differences, strict=True))
        dose = self._dose - np.average(self._dose, weights=mass)
        return float((mass * dose) @ values / ((mass * dose) @ dose))

    def _check_options(self) -> Limits:
        check_choice(self.treatment, "treatment", ["auto", "classes", "continuous"])
        return super()._check_options()

    def _learn_rows(self, table: Table) -> tuple[Rows, Schema]:
        rows, covariates = table.rows, table.schema
        levels = distinct(table.target, rows, MAX_COLUMNS, "y")
        if len(levels) < 2:
            raise ValueError("y has one class or value only; balancing needs two or more.")
        auto = self.treatment == "auto" and looks_like_classes(levels)
        classes = levels if auto or self.treatment == "classes" else None
        category = None
        if classes is not None and len(classes) > 2:
            check_classes(len(classes), exact=len(classes) <= MAX_COLUMNS)
            check_width(rows.X.shape[1] + len(classes), MAX_COLUMNS, " or more with y's classes")
            category = Category([str(level) for level in classes], np.zeros(len(classes)))
        dose = doses(table.target, rows, classes)
        self.classes_ = classes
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

    def _pair_weights(self, table: Table, stats: ColumnStats) -> Array:
        is_treatment = stats.schema.sources == 0
        return (is_treatment != is_treatment[:, None]).astype(np.float64)
