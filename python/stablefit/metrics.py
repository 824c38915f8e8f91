"""How a model's error varies between environments."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from inspect import unwrap
from types import FunctionType, MethodType

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import (
    log_loss,
    mean_absolute_error,
    mean_squared_error,
    roc_auc_score,
    root_mean_squared_error,
    zero_one_loss,
)
from sklearn.utils.metadata_routing import MetadataRequest

from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import as_floats, check_choice, check_finite, label_codes, members

__all__ = ["EnvironmentErrors", "environment_errors", "non_iid_index", "worst_environment_scorer"]

_METRICS: dict[str, Callable[[Array, Array], float]] = {
    "rmse": root_mean_squared_error,
    "mse": mean_squared_error,
    "mae": mean_absolute_error,
    "error_rate": zero_one_loss,
}
_ON_PROBABILITIES = ("log_loss", "roc_auc")
_NAMES = [*_METRICS, *_ON_PROBABILITIES]
_RESPONSES = ("predict", "predict_proba", "decision_function")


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
    pooled : float
        The error of all rows together.
    worst_group : float or None
        From a classifying trainer's ``evaluate``: the highest error rate of one class in one
        environment, whatever the metric.
    worst_group_name : tuple or None
        That class and environment.

    Examples
    --------
    >>> errors = sf.metrics.environment_errors([1.0, 2.0], [2.0, 5.0], ["north", "south"])
    >>> errors.errors, errors.mean, errors.worst
    ({'north': 1.0, 'south': 3.0}, 2.0, 3.0)
    """

    errors: dict[Hashable, float]
    mean: float
    std: float
    worst: float
    pooled: float | None = field(default=None, compare=False)
    worst_group: float | None = field(default=None, compare=False)
    worst_group_name: tuple[Hashable, Hashable] | None = field(default=None, compare=False)


def environment_errors(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    environments: ArrayLike,
    *,
    metric: str | Callable[[Array, Array], float] = "rmse",
    classes: ArrayLike | None = None,
) -> EnvironmentErrors:
    """Measure the error in each environment.

    Parameters
    ----------
    y_true : array of shape (n_rows,)
    y_pred : array of shape (n_rows,) or (n_rows, n_classes)
        For "log_loss" and "roc_auc", each class's probability, or with two classes the second's.
    environments : array of shape (n_rows,)
        Each row's environment, as any label.
    metric : {"rmse", "mse", "mae", "error_rate", "log_loss", "roc_auc"} or callable, default="rmse"
        Lower is always better, so "roc_auc" gives 1 − the area, which with several classes is the
        mean of each against the rest. A callable takes (y_true, y_pred) and returns an error.
    classes : array of shape (n_classes,), optional
        The classes that the probabilities are of: a model's ``classes_``. By default those of
        `y_true`, sorted.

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
        check_choice(metric, "metric", _NAMES)
    for name, array in arrays.items():
        if array.shape[:1] != codes.shape:
            raise ValueError(f"{name} has shape {array.shape}, but environments has {codes.shape}.")
        if array.dtype.kind == "f" or metric in ("rmse", "mse", "mae"):
            check_finite(as_floats(array, name), name=name)
    truth, predicted = arrays.values()
    if callable(metric):
        function = metric
    elif metric in _ON_PROBABILITIES:
        truth, predicted = _as_classes(metric, classes, truth, predicted)
        function = _log_loss if metric == "log_loss" else _one_minus_auc
    else:
        function = _METRICS[metric]
    errors = np.array([function(truth[rows], predicted[rows]) for rows in members(codes)], float)
    if not np.isfinite(errors).all():
        label = labels.tolist()[np.argmin(np.isfinite(errors))]
        cause = "has only one class" if metric == "roc_auc" else "gives an error that is not finite"
        raise ValueError(f"metric is not finite in environment {label!r}, which {cause}.")
    return EnvironmentErrors(
        errors=dict(zip(labels.tolist(), errors.tolist(), strict=True)),
        mean=float(errors.mean()),
        std=float(errors.std(ddof=1)) if len(errors) > 1 else 0.0,
        worst=float(errors.max()),
        pooled=float(function(truth, predicted)),
    )


def _as_classes(
    metric: str, classes: ArrayLike | None, y_true: Array, y_pred: Array
) -> tuple[Array, Array]:
    """Indicators of the true classes and the probabilities, both of shape (n_rows, n_classes)."""
    classes = label_codes(y_true, "y_true")[0] if classes is None else np.asarray(classes)
    flags, p = y_true.reshape(len(y_true), 1) == classes, as_floats(y_pred, "y_pred")
    if not flags.any(axis=1).all():
        unknown = y_true.ravel().tolist()[flags.any(axis=1).argmin()]
        raise ValueError(f"y_true has the class {unknown!r}, which is not in classes.")
    p = np.column_stack([1 - p, p]) if p.size == len(p) else p
    if p.shape != flags.shape:
        raise ValueError(
            f"y_pred has probabilities of {p.shape[1]} classes, but there are {len(classes)}. Pass "
            "predict_proba's result, and the model's classes_ as classes."
        )
    if metric == "log_loss" and (p.min() < 0 or not np.allclose(p.sum(axis=1), 1, atol=1e-3)):
        raise ValueError("log_loss needs probabilities in y_pred, as predict_proba gives them.")
    return flags, p


def _log_loss(flags: Array, p: Array) -> float:
    return float(log_loss(flags.argmax(axis=1), p, labels=np.arange(p.shape[1])))


def _one_minus_auc(flags: Array, p: Array) -> float:
    present = flags.any(axis=0)
    return 1 - roc_auc_score(flags[:, present], p[:, present]) if present.sum() > 1 else np.nan


def worst_environment_scorer(
    metric: str | Callable[[Array, Array], float] | None = None,
    *,
    response_method: str | None = None,
) -> "_WorstEnvironment":
    """A scorer for scikit-learn's searches: minus the error in the worst held-out environment.

    It needs metadata routing, and ``environments=`` in the search's ``fit``::

        with sklearn.config_context(enable_metadata_routing=True):
            search = GridSearchCV(model, sf.ess_grid(model), cv=split, scoring=scorer)
            search.fit(X, y, environments=environments)

    Parameters
    ----------
    metric : str or callable, optional
        As for `environment_errors`. By default the RMSE, or the error rate for a classifier.
    response_method : {"predict", "predict_proba", "decision_function"}, optional
        What the metric is given. By default "predict_proba" for "log_loss" and "roc_auc", and for a
        callable whose second argument is named ``y_prob``, ``y_proba`` or ``y_score``. Of two
        classes, a callable gets the second's probability.

    Examples
    --------
    >>> from sklearn import config_context
    >>> from sklearn.dummy import DummyRegressor
    >>> X, y = np.zeros((2, 1)), np.array([1.0, 3.0])
    >>> model = DummyRegressor(strategy="constant", constant=0).fit(X, y)
    >>> with config_context(enable_metadata_routing=True):
    ...     sf.metrics.worst_environment_scorer()(model, X, y, environments=["north", "south"])
    -3.0
    """
    if metric is not None and not callable(metric):
        check_choice(metric, "metric", _NAMES)
    if response_method is not None:
        check_choice(response_method, "response_method", _RESPONSES)
    return _WorstEnvironment(metric, response_method)


@dataclass(frozen=True)
class _WorstEnvironment:
    metric: str | Callable[[Array, Array], float] | None
    response_method: str | None = None

    def __call__(
        self, estimator: Estimator, X: TableLike, y: VectorLike, environments: VectorLike = None
    ) -> float:
        if environments is None:
            raise ValueError(
                "No environments were given. Call sklearn.set_config(enable_metadata_routing=True),"
                " and pass environments= to the search's fit."
            )
        metric = self.metric or ("error_rate" if is_classifier(estimator) else "rmse")
        if metric is log_loss:
            metric = "log_loss"
        elif metric is roc_auc_score:
            metric = "roc_auc"
        method = self.response_method or _response_for(metric, estimator)
        respond = getattr(estimator, method, None)
        if respond is None:
            raise ValueError(f"This metric needs {method}, which {type(estimator).__name__} lacks.")
        output, classes = respond(X), getattr(estimator, "classes_", None)
        if method == "predict_proba" and output.shape[1] == 2:
            output = output[:, 1]
        return -environment_errors(y, output, environments, metric=metric, classes=classes).worst

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="worst_environment_scorer")
        request.score.add_request(param="environments", alias=True)
        return request


def _response_for(metric: str | Callable[[Array, Array], float], estimator: Estimator) -> str:
    """The estimator's method whose output the metric takes."""
    if metric == "roc_auc" and not hasattr(estimator, "predict_proba"):
        return "decision_function"
    if isinstance(metric, str):
        return "predict_proba" if metric in _ON_PROBABILITIES else "predict"
    function = unwrap(metric)
    names = function.__code__.co_varnames if isinstance(function, FunctionType | MethodType) else ()
    takes_probabilities = len(names) > 1 and names[1] in ("y_prob", "y_proba", "y_score")
    return "predict_proba" if takes_probabilities else "predict"


def non_iid_index(
    train_features: ArrayLike,
    train_labels: ArrayLike,
    test_features: ArrayLike,
    test_labels: ArrayLike,
) -> dict[Hashable, float]:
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
        both -= both[0]  # so that a constant feature has a deviation of exactly 0
        shift = both[:count].mean(axis=0) - both[count:].mean(axis=0)
        deviation = both.std(axis=0)
        indices[label] = float(np.linalg.norm(shift[deviation > 0] / deviation[deviation > 0]))
    if not indices:
        raise ValueError("train_labels and test_labels have no class in common.")
    return indices


def _by_class(features: ArrayLike, labels: ArrayLike, side: str) -> dict[Hashable, Array]:
    matrix = as_floats(features, f"{side}_features")
    classes, codes = label_codes(labels, f"{side}_labels")
    if matrix.ndim != 2 or len(matrix) != len(codes):
        raise ValueError(f"{side}_features must have shape ({len(codes)}, n); got {matrix.shape}.")
    check_finite(matrix, name=f"{side}_features")
    return {label: matrix[codes == i] for i, label in enumerate(classes.tolist())}
