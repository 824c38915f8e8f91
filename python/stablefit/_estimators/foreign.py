"""Questions about an estimator that the user passes in, which may be of any library."""

from inspect import signature
from typing import Protocol, runtime_checkable

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from stablefit._utils.types import Array, Estimator, TableLike, VectorLike


@runtime_checkable
class HasFit(Protocol):
    def fit(self, *arguments: object, **options: object) -> object: ...


@runtime_checkable
class HasParams(Protocol):
    def get_params(self) -> dict[str, object]: ...


def tags_of(estimator: Estimator) -> Tags | None:
    """Its scikit-learn tags, or None if it declares none."""
    return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None


def accepts_missing(estimator: Estimator) -> bool:
    """Whether to pass it NaN. A Pipeline may impute, and one without tags is not ruled out."""
    tags = None if isinstance(estimator, Pipeline) else tags_of(estimator)
    return tags is None or bool(tags.input_tags.allow_nan)


def last_step(model: Estimator) -> Estimator:
    """The model itself, or the final step of a Pipeline."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def weight_keyword(estimator: Estimator) -> str:
    """The argument of its ``fit`` that takes row weights. It is an error if there is none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        keyword = weight_keyword(last)
        routed = get_config()["enable_metadata_routing"]
        return keyword if routed else f"{name}__{keyword}"
    if not isinstance(estimator, HasFit) or not any(
        parameter.name == "sample_weight" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in signature(estimator.fit).parameters.values()
    ):
        raise ValueError(
            f"estimator must take sample_weight in fit, and {type(estimator).__name__} does not."
        )
    return "sample_weight"


def fit_weighted(
    estimator: Estimator, X: TableLike, y: VectorLike, weights: Array | None, **others: object
) -> Estimator:
    """A clone, fitted with row weights.

    Metadata routing follows the requests that the user has made. If none says who gets the
    weights, they go where they would with routing off: to a Pipeline's last step.
    """
    if weights is None:
        return clone(estimator).fit(X, y, **others)
    # From version 1.10, scikit-learn would request the weights for every step by itself.
    only_the_users = dict.fromkeys(get_config().keys() & {"enable_metadata_auto_requests"}, False)
    try:
        with config_context(**only_the_users):
            return clone(estimator).fit(X, y, **{weight_keyword(estimator): weights}, **others)
    except UnsetMetadataPassedError as error:
        if "sample_weight" not in error.unrequested_params or others:
            raise
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(X, y, **{weight_keyword(estimator): weights})


def accepts_weights(estimator: Estimator) -> bool:
    try:
        return bool(weight_keyword(estimator))
    except ValueError:
        return False
