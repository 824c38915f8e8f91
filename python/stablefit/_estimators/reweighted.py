"""Fit any estimator with the weights that a weigher learns."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from stablefit._data.encoded_table import in_training_order, with_missing_filled
from stablefit._data.encoder import POLICIES
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.vectors import plain_vector, rows_of, to_score
from stablefit._estimators.foreign import accepts_missing, fit_weighted, tags_of, weight_keyword
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import check_choice, is_missing
from stablefit._weighers.base import Weigher
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.report import Report


def _estimator_has(method: str) -> Callable[["Reweighted"], bool]:
    """For `available_if`: whether the estimator, the fitted one if there is one, has a method."""
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _missing_policy(weigher: Estimator) -> str:
    """A weigher of the user's own may have no such option."""
    return getattr(weigher, "missing", "error")


def _environments_for(estimator: Estimator, environments: VectorLike) -> dict[str, VectorLike]:
    """The argument for its ``fit``, if that takes environments and there are some."""
    wanted = environments is not None and has_fit_parameter(estimator, "environments")
    return {"environments": environments} if wanted else {}


class Reweighted(MetaEstimatorMixin, TableEstimator):
    """Any learner, fitted with a weigher's weights as its ``sample_weight``.

    Parameters
    ----------
    estimator : estimator
        Its ``fit`` must take ``sample_weight``. For a Pipeline, the last step gets the weights.
    weigher : weigher, optional
        ``Decorrelator()`` by default. It sees the same X and y as the estimator.
    missing : {"error", "drop", "fill"}, default="error"
        Unless it is "error", it replaces the weigher's option. The estimator is fitted without the
        rows that were dropped. Missing numbers are filled for it too, unless it accepts NaN.

    Attributes
    ----------
    estimator_, weigher_
        The fitted clones.
    weights_ : ndarray of shape (n_rows,)
        The weigher's.
    classes_ : ndarray
        The estimator's, if it is a classifier.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.Reweighted(DecisionTreeRegressor()).fit(X, y).predict(X[:3]).shape
    (3,)
    """

    __metadata_request__fit: ClassVar = {"environments": True}

    def __init__(
        self, estimator: Estimator, weigher: Estimator = None, *, missing: str = "error"
    ) -> None:
        self.estimator = estimator
        self.weigher = weigher
        self.missing = missing

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        environments: VectorLike = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the weigher, then the estimator, which also receives `fit_params`.

        `environments` goes to whichever of the two takes it, such as `DVD`.
        """
        keyword = weight_keyword(self.estimator)
        y, sample_weight = plain_vector(y), plain_vector(sample_weight)
        if keyword in fit_params:
            raise ValueError(f"Pass existing weights as sample_weight, not as {keyword}.")
        weigher = Decorrelator() if self.weigher is None else clone(self.weigher)
        check_choice(self.missing, "missing", POLICIES)
        if self.missing != "error":
            weigher.set_params(missing=self.missing)
        for_weigher = _environments_for(weigher, environments)
        per_row = _environments_for(self.estimator, environments)
        weights = weigher.fit(X, y, sample_weight=sample_weight, **for_weigher).weights_
        self.weigher_, self.weights_ = weigher, weights
        existing = 1 if sample_weight is None else np.asarray(sample_weight, float)
        per_row[keyword] = weights * existing
        if _missing_policy(weigher) == "drop":
            kept = (weights > 0) & ~np.isnan(per_row[keyword])
            if y is not None:
                kept &= ~is_missing(np.asarray(y)).reshape(len(kept), -1).any(axis=1)
            X, y = _safe_indexing(X, np.flatnonzero(kept)), rows_of(y, kept, "y")
            per_row = {name: rows_of(value, kept, name) for name, value in per_row.items()}
            fit_params = {
                name: rows_of(value, kept, name) if np.shape(value)[:1] == kept.shape else value
                for name, value in fit_params.items()
            }
        product, X = per_row.pop(keyword), self._prepared(X)
        self.estimator_ = fit_weighted(self.estimator, X, y, product, **per_row, **fit_params)
        return self

    def set_params(self, **params: object) -> Self:
        """Set parameters. ``weigher__min_ess`` and the like work on the default weigher too."""
        nested = any(name.startswith("weigher__") for name in params)
        if nested and params.get("weigher", self.weigher) is None:
            params["weigher"] = Decorrelator()
        super().set_params(**params)
        return self

    def report(self) -> Report:
        """What the weights did to the training rows."""
        check_is_fitted(self)
        return self.weigher_.report()

    @property
    def classes_(self) -> Array:
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.weigher_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.weigher_.feature_names_in_

    def _prepared(self, X: TableLike) -> TableLike:
        """X as the estimator takes it."""
        check_is_fitted(self)
        schema = self.weigher_._schema if isinstance(self.weigher_, Weigher) else None
        X = in_training_order(self, X, schema)
        if accepts_missing(self.estimator) or _missing_policy(self.weigher_) == "error":
            return X
        return with_missing_filled(self.weigher_, X, self.weigher_._schema)

    @available_if(_estimator_has("predict"))
    def predict(self, X: TableLike) -> Array:
        """The estimator's predictions."""
        X = self._prepared(X)
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: TableLike) -> Array:
        """The estimator's class probabilities."""
        X = self._prepared(X)
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: TableLike) -> Array:
        """The estimator's class log-probabilities."""
        X = self._prepared(X)
        return self.estimator_.predict_log_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: TableLike) -> Array:
        """The estimator's decision scores."""
        X = self._prepared(X)
        return self.estimator_.decision_function(X)

    @available_if(_estimator_has("score"))
    def score(self, X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None) -> float:
        """The estimator's score. It does not use the learned weights."""
        sample_weight = to_score(sample_weight, "sample_weight")
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        X = self._prepared(X)
        return self.estimator_.score(X, to_score(y, "y"), **extra)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if inner := deepcopy(tags_of(self.estimator)):
            tags.estimator_type = inner.estimator_type
            tags.target_tags = inner.target_tags
            tags.classifier_tags = inner.classifier_tags
            tags.regressor_tags = inner.regressor_tags
            weigher = Decorrelator() if self.weigher is None else self.weigher
            tags.input_tags.sparse = inner.input_tags.sparse and get_tags(weigher).input_tags.sparse
        return tags
