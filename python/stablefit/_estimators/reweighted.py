from collections.abc import Callable
from copy import deepcopy
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from stablefit._data.encoder import POLICIES
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.table import in_training_order, with_gaps_filled
from stablefit._data.vectors import rows_of
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import check_choice, gaps_in
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.report import Report


def _learner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class Reweighted(MetaEstimatorMixin, TableEstimator):
    """Any learner, fitted with a weigher's weights as its ``sample_weight``.

    Parameters
    ----------
    estimator : estimator
        Its ``fit`` must take ``sample_weight``. For a Pipeline, the last step gets the weights.
    weigher : weigher, optional
        ``Decorrelator()`` by default. It sees the same X and y as the estimator.
    missing : {"error", "drop", "fill"}, default="error"
        Unless it is "error", the weigher's. The estimator is fitted without the rows that were
        dropped. Gaps in numbers are filled for it too, unless it takes them itself.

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
        if keyword in fit_params:
            raise ValueError(f"Pass existing weights as sample_weight, not as {keyword}.")
        weigher = Decorrelator() if self.weigher is None else clone(self.weigher)
        check_choice(self.missing, "missing", POLICIES)
        if self.missing != "error":
            weigher.set_params(missing=self.missing)
        own, its = (
            {"environments": environments}
            if environments is not None and has_fit_parameter(part, "environments")
            else {}
            for part in (weigher, self.estimator)
        )
        weights = weigher.fit(X, y, sample_weight=sample_weight, **own).weights_
        self.weigher_, self.weights_ = weigher, weights
        its[keyword] = weights * (1 if sample_weight is None else np.asarray(sample_weight, float))
        if getattr(weigher, "missing", None) == "drop":
            kept = (weights > 0) & ~np.isnan(its[keyword])
            if y is not None:
                kept &= ~gaps_in(np.asarray(y)).reshape(len(kept), -1).any(axis=1)
            X, y = _safe_indexing(X, np.flatnonzero(kept)), rows_of(y, kept, "y")
            its = {name: rows_of(value, kept, name) for name, value in its.items()}
            fit_params = {
                name: rows_of(value, kept, name) if np.shape(value)[:1] == kept.shape else value
                for name, value in fit_params.items()
            }
        self.estimator_ = clone(self.estimator).fit(self._prepared(X), y, **its, **fit_params)
        return self

    def set_params(self, **params: Any) -> Self:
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

    def _prepared(self, X: TableLike) -> Any:
        """X as the estimator takes it."""
        check_is_fitted(self)
        X = in_training_order(self, X)
        if takes_gaps(self.estimator) or getattr(self.weigher_, "missing", "error") == "error":
            return X
        return with_gaps_filled(self.weigher_, X, self.weigher_._schema)

    @available_if(_learner_has("predict"))
    def predict(self, X: TableLike) -> Array:
        """The estimator's predictions."""
        X = self._prepared(X)
        return self.estimator_.predict(X)

    @available_if(_learner_has("predict_proba"))
    def predict_proba(self, X: TableLike) -> Array:
        """The estimator's class probabilities."""
        X = self._prepared(X)
        return self.estimator_.predict_proba(X)

    @available_if(_learner_has("predict_log_proba"))
    def predict_log_proba(self, X: TableLike) -> Array:
        """The estimator's class log-probabilities."""
        X = self._prepared(X)
        return self.estimator_.predict_log_proba(X)

    @available_if(_learner_has("decision_function"))
    def decision_function(self, X: TableLike) -> Array:
        """The estimator's decision scores."""
        X = self._prepared(X)
        return self.estimator_.decision_function(X)

    @available_if(_learner_has("score"))
    def score(self, X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None) -> float:
        """The estimator's score. The learned weights play no part in it."""
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        X = self._prepared(X)
        return self.estimator_.score(X, y, **extra)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = deepcopy(get_tags(self.estimator))
            for name in ("estimator_type", "target_tags", "classifier_tags", "regressor_tags"):
                setattr(tags, name, getattr(inner, name))
            weigher = Decorrelator() if self.weigher is None else self.weigher
            tags.input_tags.sparse = inner.input_tags.sparse and get_tags(weigher).input_tags.sparse
        return tags


def takes_gaps(estimator: Estimator) -> bool:
    if isinstance(estimator, Pipeline) or not hasattr(estimator, "__sklearn_tags__"):
        return True
    return bool(get_tags(estimator).input_tags.allow_nan)


def weight_keyword(estimator: Estimator) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        keyword = weight_keyword(last)
        routed = get_config()["enable_metadata_routing"]
        return keyword if routed else f"{name}__{keyword}"
    fit = getattr(estimator, "fit", None)
    if fit is None or not any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in signature(fit).parameters.values()
    ):
        raise ValueError(
            f"estimator must take sample_weight in fit, and {type(estimator).__name__} does not."
        )
    return "sample_weight"
