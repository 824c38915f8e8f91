"""How a model's error varies between environments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import (
    mean_absolute_error,
    mean_squared_error,
    root_mean_squared_error,
    zero_one_loss,
)
from sklearn.utils.metadata_routing import MetadataRequest

from stablefit._utils.types import Estimator, TableLike, VectorLike
from stablefit._utils.validation import as_floats, check_choice, check_finite, label_codes, members

__all__ = ["EnvironmentErrors", "environment_errors", "non_iid_index", "worst_environment_scorer"]

_METRICS = {
    "rmse": root_mean_squared_error,
    "mse": mean_squared_error,
    "mae": mean_absolute_error,
    "error_rate": zero_one_loss,
}


@dataclass(frozen=True)
class EnvironmentErrors:
    """The error in each environment, and its summaries. Every environment counts equally.

    Attributes
    ----------
    errors : dict
        From each environment's label to its error, in the labels' order.
    mean : float
    std : float
        With n − 1 in the denominator, and 0 for one environment.
    worst : float
    """

    errors: dict[Any, float]
    mean: float
    std: float
    worst: float


def environment_errors(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    environments: ArrayLike,
    *,
    metric: str | Callable[[Any, Any], float] = "rmse",
) -> EnvironmentErrors:
    """Measure the error in each environment.

    Parameters
    ----------
    y_true, y_pred : array of shape (n_rows,)
    environments : array of shape (n_rows,)
        Each row's environment, as any label.
    metric : {"rmse", "mse", "mae", "error_rate"} or callable, default="rmse"
        A callable takes (y_true, y_pred) and returns an error: lower is better.

    Returns
    -------
    EnvironmentErrors

    Examples
    --------
    >>> sf.metrics.environment_errors([1, 2, 3], [1, 2, 5], ["a", "a", "b"]).errors
    {'a': 0.0, 'b': 2.0}
    """
    labels, codes = label_codes(environments, "environments")
    arrays = {"y_true": np.asarray(y_true), "y_pred": np.asarray(y_pred)}
    if not callable(metric):
        check_choice(metric, "metric", _METRICS)
    for name, array in arrays.items():
        if array.shape[:1] != codes.shape:
            raise ValueError(f"{name} has shape {array.shape}, but environments has {codes.shape}.")
        if array.dtype.kind == "f" or metric in ("rmse", "mse", "mae"):
            check_finite(as_floats(array, name), name=name)
    function = metric if callable(metric) else _METRICS[metric]
    errors = np.array(
        [function(*(a[rows] for a in arrays.values())) for rows in members(codes)], float
    )
    if not np.isfinite(errors).all():
        label = labels.tolist()[np.argmin(np.isfinite(errors))]
        raise ValueError(f"metric is not finite in environment {label!r}.")
    return EnvironmentErrors(
        errors=dict(zip(labels.tolist(), errors.tolist(), strict=True)),
        mean=float(errors.mean()),
        std=float(errors.std(ddof=1)) if len(errors) > 1 else 0.0,
        worst=float(errors.max()),
    )


def worst_environment_scorer(metric: str | Callable[[Any, Any], float] | None = None) -> Any:
    """A scorer for scikit-learn's searches: minus the error in the worst held-out environment.

    It needs metadata routing, and ``environments=`` in the search's ``fit``::

        with sklearn.config_context(enable_metadata_routing=True):
            search = GridSearchCV(model, sf.ess_grid(model), cv=split, scoring=scorer)
            search.fit(X, y, environments=environments)

    Parameters
    ----------
    metric : str or callable, optional
        As for `environment_errors`. By default the RMSE, or the error rate for a classifier.
    """
    if metric is not None and not callable(metric):
        check_choice(metric, "metric", _METRICS)
    return _WorstEnvironment(metric)


@dataclass(frozen=True)
class _WorstEnvironment:
    metric: Any

    def __call__(
        self, estimator: Estimator, X: TableLike, y: VectorLike, environments: VectorLike = None
    ) -> float:
        if environments is None:
            raise ValueError(
                "No environments were given. Call sklearn.set_config(enable_metadata_routing=True),"
                " and pass environments= to the search's fit."
            )
        metric = self.metric or ("error_rate" if is_classifier(estimator) else "rmse")
        return -environment_errors(y, estimator.predict(X), environments, metric=metric).worst

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="worst_environment_scorer")
        request.score.add_request(param="environments", alias=True)
        return request


def non_iid_index(
    train_features: ArrayLike,
    train_labels: ArrayLike,
    test_features: ArrayLike,
    test_labels: ArrayLike,
) -> dict[Any, float]:
    """NICO's non-i.i.d. index: how far each class's features move from training to test.

    It is ‖(training mean − test mean) / standard deviation over both‖₂. Constant features count 0.

    Parameters
    ----------
    train_features, test_features : array of shape (n_rows, n_features)
    train_labels, test_labels : array of shape (n_rows,)

    Returns
    -------
    dict
        From each class that is on both sides to its index.

    References
    ----------
    He, Shen and Cui. Towards Non-I.I.D. Image Classification: A Dataset and Baselines. Pattern
    Recognition, 2020.

    Examples
    --------
    >>> sf.metrics.non_iid_index([[0], [0]], ["cat", "cat"], [[2], [2]], ["cat", "cat"])
    {'cat': 2.0}
    """
    train = _by_class(train_features, train_labels, "train")
    test = _by_class(test_features, test_labels, "test")
    indices = {}
    for label in (label for label in train if label in test):
        if train[label].shape[1] != test[label].shape[1]:
            raise ValueError("train_features and test_features have different numbers of columns.")
        both, count = np.vstack([train[label], test[label]], dtype=np.float64), len(train[label])
        both -= both[0]
        deviation, gap = both.std(axis=0), both[:count].mean(axis=0) - both[count:].mean(axis=0)
        indices[label] = float(np.linalg.norm(gap[deviation > 0] / deviation[deviation > 0]))
    if not indices:
        raise ValueError("train_labels and test_labels have no class in common.")
    return indices


def _by_class(features: ArrayLike, labels: ArrayLike, side: str) -> dict[Any, Any]:
    matrix = as_floats(features, f"{side}_features")
    classes, codes = label_codes(labels, f"{side}_labels")
    if matrix.ndim != 2 or len(matrix) != len(codes):
        raise ValueError(f"{side}_features must have shape ({len(codes)}, n); got {matrix.shape}.")
    check_finite(matrix, name=f"{side}_features")
    return {label: matrix[codes == i] for i, label in enumerate(classes.tolist())}
