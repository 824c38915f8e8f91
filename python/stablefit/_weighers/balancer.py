import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._rows import Rows
from stablefit._table import MAX_COLUMNS, Category, Schema, learn_table, read_table, target_column
from stablefit._validation import (
    Array,
    as_vector,
    check_choice,
    check_finite,
    check_width,
    label_codes,
)
from stablefit._weighers.base import Weigher

_MOST_INTEGER_CLASSES = 20
_BALANCED = 0.05  # between equal groups, a standardised difference of means of 0.1


class ConfounderBalancer(Weigher):
    """Row weights under which a treatment is uncorrelated with the covariates.

    Each treatment group then has the covariate means of the whole table. Correlations among the
    covariates are left alone.

    Parameters
    ----------
    treatment : {"auto", "classes", "continuous"}, default="auto"
        How to read `y`. "auto" takes labels, two distinct numbers, and whole numbers with up to 20
        distinct values as classes, and other numbers as continuous.
    features : {"linear", "rank", "rff"}, default="linear"
        Balance the covariates' means, their mean ranks, or random Fourier features of them.
    min_ess : float, default=0.1
        The floor on the effective sample size. Balance is exact if that is possible above it.
    n_frequencies, min_weight, max_weight, max_iter, tol, random_state, device, verbose
        As for `Decorrelator`.

    Attributes
    ----------
    classes_ : ndarray or None
        The treatment's sorted levels, or None if it is continuous.
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.
    """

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
        random_state: Any = None,
        device: Any = "cpu",
        verbose: bool | None = None,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn a weight for each row.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            The covariates.
        y : array of shape (n_rows,)
            The treatment, not the outcome.
        sample_weight : array of shape (n_rows,), optional
            Weights that the rows already have.

        Returns
        -------
        self
        """
        check_choice(self.treatment, "treatment", ["auto", "classes", "continuous"])
        matrix, base, covariates = learn_table(self, X, sample_weight)
        column = target_column(self, y, len(matrix))
        levels = label_codes(column, "y")[0]
        if base is not None:
            levels = np.unique(column[base > 0])
        if len(levels) < 2:
            raise ValueError("y has one class or value only; balancing needs two or more.")
        classes = levels if self._has_classes(levels) else None
        category = None
        if classes is not None and len(classes) > 2:
            check_width(matrix.shape[1] + len(classes), MAX_COLUMNS, " with y's classes")
            category = Category([str(level) for level in classes], np.zeros(len(classes)))
        schema = Schema(["treatment", *covariates.columns], [category, *covariates.categories])
        treated = _encode(column, classes, base)
        self._fit_rows(Rows(np.hstack([treated, matrix]), base), schema)
        self.classes_, self._covariates, self._treated = classes, covariates, treated
        self._mass = self.weights_ if base is None else self.weights_ * base
        return self

    def weigh(self, X: Any, y: Any = None) -> Array:
        """Weights for new rows, given their covariates `X` and their treatment `y`."""
        check_is_fitted(self, "weights_")
        matrix = read_table(self, X, self._covariates)
        treated = _encode(target_column(self, y, len(matrix)), self.classes_, None)
        return self._weigh_rows(Rows(np.hstack([treated, matrix])))

    def effect(self, outcome: Any) -> Any:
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
        check_is_fitted(self, "weights_")
        values = as_vector(outcome, len(self._mass), "outcome").astype(np.float64)
        check_finite(values, name="outcome")
        for first, second, _, left in self._report.worst_pairs(1):
            if abs(left) > _BALANCED:
                warnings.warn(
                    f"The weights leave {first!r} and {second!r} correlated at {left:.2f}, so the "
                    "estimate is still confounded. If the groups overlap, lower min_ess or "
                    "min_weight.",
                    stacklevel=2,
                )
        values -= np.average(values, weights=self._mass)
        if self.classes_ is not None and len(self.classes_) > 2:
            means = (self._mass * values) @ self._treated / (self._mass @ self._treated)
            differences = (means[1:] - means[0]).tolist()
            return dict(zip(self.classes_[1:].tolist(), differences, strict=True))
        dose = self._treated[:, 0] - np.average(self._treated[:, 0], weights=self._mass)
        return float((self._mass * dose) @ values / ((self._mass * dose) @ dose))

    def _has_classes(self, levels: Array) -> bool:
        if self.treatment != "auto":
            return self.treatment == "classes"
        numbers = np.array(levels.tolist())
        if numbers.dtype.kind not in "iuf" or len(levels) == 2:
            return True
        return len(levels) <= _MOST_INTEGER_CLASSES and bool(np.all(numbers % 1 == 0))

    def _pair_weights(self, schema: Schema) -> Array:
        is_treatment = schema.sources == 0
        return (is_treatment != is_treatment[:, None]).astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _encode(column: Array, classes: Array | None, base: Array | None) -> Array:
    """The treatment as columns: its value, one indicator for two classes, or one for each."""
    if classes is None:
        values = as_vector(column, len(column), "y").astype(np.float64)
        check_finite(values, name="y")
        return values[:, None]
    indicators = column[:, None] == classes
    unknown = ~indicators.any(axis=1) & (True if base is None else base > 0)
    if unknown.any():
        row = int(unknown.argmax())
        raise ValueError(f"y has a class in row {row} that fit did not see: {column[row]}.")
    return indicators[:, 1:] if len(classes) == 2 else indicators
