"""Choosing how strongly to reweight."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from sklearn.base import clone

from stablefit._estimators.foreign import HasParams, last_step
from stablefit._solvers.ess_search import warm_starts
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit.metrics import worst_environment_scorer

_FLOORS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


@runtime_checkable
class _MetaEstimator(Protocol):
    estimator_: Estimator


def _innermost(model: Estimator) -> Estimator:
    """The model that holds the coefficients, inside a Pipeline or a `Reweighted`."""
    model = last_step(model)
    return last_step(model.estimator_) if isinstance(model, _MetaEstimator) else model


def ess_grid(estimator: Estimator, min_ess: Sequence[float] = _FLOORS) -> dict[str, list[float]]:
    """A ``param_grid`` over an estimator's ``min_ess``, wherever that is nested.

    Its first value is always 1: uniform weights, which then also win a tie.

    Parameters
    ----------
    estimator : estimator
    min_ess : sequence of float, default=(0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)

    Returns
    -------
    dict

    Examples
    --------
    >>> sf.ess_grid(sf.DWRRegressor(), [0.8, 0.5])
    {'min_ess': [1.0, 0.8, 0.5]}
    """
    if np.ndim(min_ess) != 1:
        raise ValueError(f"min_ess must be a sequence of floors; got {min_ess!r}.")
    for floor in min_ess:
        check_number(floor, "Each min_ess", 0, 1)
    options = estimator.get_params() if isinstance(estimator, HasParams) else {}
    names = [name for name in options if name.split("__")[-1] == "min_ess"]
    names += [  # a weigher of None is a default `Decorrelator`, whose options are not listed
        f"{name}__min_ess"
        for name, value in options.items()
        if name.endswith("weigher") and value is None
    ]
    if len(names) != 1:
        raise ValueError(f"estimator must have one min_ess option; it has {len(names)}.")
    return {names[0]: sorted({1.0, *map(float, min_ess)}, reverse=True)}


@dataclass(frozen=True, eq=False)
class ESSPath:
    """One fitted estimator for each floor on the ESS, from uniform weights down.

    Attributes
    ----------
    min_ess : ndarray of shape (n_floors,)
    estimators : list
    """

    min_ess: Array
    estimators: list[Estimator]

    def __repr__(self) -> str:
        return f"ESSPath({type(self.estimators[0]).__name__}, min_ess={self.min_ess.tolist()})"

    @property
    def coef(self) -> Array:
        """The linear models' coefficients, with the floors along the first axis."""
        models = [_innermost(model) for model in self.estimators]
        if not hasattr(models[0], "coef_"):
            raise AttributeError(f"{type(models[0]).__name__} has no coefficients.")
        return np.array([model.coef_ for model in models])

    def errors(
        self,
        X: TableLike,
        y: VectorLike,
        environments: VectorLike = None,
        *,
        metric: str | Callable[..., float] | None = None,
    ) -> Array:
        """For each floor, the error in the worst environment of some held-out rows.

        Parameters
        ----------
        X, y
            Rows that the path was not fitted on.
        environments : array of shape (n_rows,), optional
            By default the rows are one environment.
        metric : str or callable, optional
            As for `metrics.worst_environment_scorer`. The error rate or the RMSE by default.
        """
        if not hasattr(self.estimators[0], "predict"):
            raise ValueError("Errors need a path of models, not of weighers. See Reweighted.")
        labels = np.zeros(len(y)) if environments is None else environments
        scorer = worst_environment_scorer(metric)
        return np.array([-scorer(model, X, y, labels) for model in self.estimators])

    def best(
        self,
        X: TableLike,
        y: VectorLike,
        environments: VectorLike = None,
        *,
        metric: str | Callable[..., float] | None = None,
        margin: float = 0.02,
    ) -> Estimator:
        """The least reweighted estimator whose error is within a fraction `margin` of the lowest.

        The other arguments are those of `errors`.
        """
        check_number(margin, "margin", 0)
        errors = self.errors(X, y, environments, metric=metric)
        return self.estimators[int(np.argmax(errors <= errors.min() + margin * abs(errors.min())))]


def ess_path(
    estimator: Estimator,
    X: TableLike,
    y: VectorLike = None,
    *,
    min_ess: Sequence[float] = _FLOORS,
    **fit_params: object,
) -> ESSPath:
    """Fit an estimator at each floor on the ESS. Each solve starts where the last one ended.

    Parameters
    ----------
    estimator : estimator or weigher
        With one ``min_ess`` option, its own or a nested one. It is cloned.
    X, y, **fit_params
        For its ``fit``.
    min_ess : sequence of float
        As for `ess_grid`: 1 is always added.

    Returns
    -------
    ESSPath

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> held_out = sf.datasets.make_selection_bias(r=-2, random_state=1)
    >>> sf.ess_path(sf.DWRRegressor(), X, y).best(*held_out).min_ess < 1
    True
    """
    ((name, floors),) = ess_grid(estimator, min_ess).items()
    with warm_starts():
        fits = [clone(estimator).set_params(**{name: f}).fit(X, y, **fit_params) for f in floors]
    return ESSPath(np.array(floors), fits)
