"""Fit weighers to Spark data frames, and weigh them. The rows stay on the executors."""

from collections.abc import Sequence
from dataclasses import replace as _replace
from functools import partial as _partial
from typing import Any, TypeVar

from stablefit._utils.extras import require as _require

_require("pyspark", "spark", "stablefit.spark")

from pyspark.sql import DataFrame as _DataFrame
from sklearn.utils.validation import check_is_fitted as _check_is_fitted

from stablefit._io import spark_table as _tables
from stablefit._io.spark_new_rows import SparkTable as _SparkTable
from stablefit._solvers.study import Study as _Study
from stablefit._utils.messages import find_columns as _find_columns
from stablefit._utils.types import TableLike as _TableLike
from stablefit._utils.types import VectorLike as _VectorLike
from stablefit._weighers import outcomes as _outcomes
from stablefit._weighers.base import Weigher as _Weigher
from stablefit._weighers.drift import Drift as _Drift
from stablefit._weighers.dual import DualWeigher as _DualWeigher
from stablefit._weighers.intervals import Request as _Request
from stablefit._weighers.intervals import check_confidence as _check_confidence
from stablefit._weighers.mean_balancer import MeanBalancer as _MeanBalancer

__all__ = ["drift", "estimate", "fit", "weigh"]

_W = TypeVar("_W", bound=_Weigher)


def fit(
    weigher: _W,
    frame: _DataFrame,
    *,
    columns: Sequence[str] | None = None,
    y: str | None = None,
    sample_weight: str | None = None,
    target: _TableLike = None,
    target_weight: _VectorLike = None,
) -> _W:
    """Fit a weigher to a Spark frame, with the result of one process on the same rows.

    Parameters
    ----------
    weigher : Decorrelator, ConfounderBalancer, TargetBalancer, GlobalBalancer or DVD
        Its ``missing`` says what to do with nulls and NaN.
    frame : pyspark.sql.DataFrame
        It is evaluated once.
    columns : sequence of str, optional
        By default all but `y` and `sample_weight`. Strings are categories.
    y : str, optional
        The column of treatments for a `ConfounderBalancer`, or of environments for `DVD`.
    sample_weight : str, optional
        A column of weights that the rows already have.
    target, target_weight
        For a `TargetBalancer`. Another Spark frame stays on the executors, and the driver reads
        any other table.

    Returns
    -------
    weigher
        Fitted, but with no ``weights_``: `weigh` gives those.

    Examples
    --------
    >>> frame = spark.range(1000).selectExpr("sin(id) as a", "sin(id) + cos(2 * id) as b")
    >>> sf.spark.fit(sf.Decorrelator(), frame).report().n_rows
    1000
    """
    _check(weigher, frame)
    kind = type(weigher).__name__
    if not isinstance(weigher, _DualWeigher):
        raise ValueError(
            f"A {kind} cannot be fitted on Spark. Fit it to a sample, such as "
            "frame.sample(0.01).toArrow(), and pass it to sf.spark.weigh."
        )
    if str(weigher.device) != "cpu":
        raise ValueError(f"Spark's executors run on the CPU; got device={weigher.device!r}.")
    if frame.isStreaming:
        raise ValueError("A streaming frame has no end to fit to. It can be weighed.")
    if weigher._takes_target != (target is not None):
        raise ValueError(f"A {kind} {'needs' if target is None else 'takes no'} target=.")
    if target is None and target_weight is not None:
        raise ValueError(f"A {kind} takes no target_weight=.")
    if isinstance(target, _DataFrame):
        target = _whole(target)
    extras = _named(frame, weigher, y, sample_weight)
    asked = frame.columns if columns is None else [columns] if isinstance(columns, str) else columns
    features = [n for n in _find_columns(asked, frame.columns, "columns") if n not in extras]
    return weigher._fit(_tables.SparkData(frame, features, y, sample_weight), target, target_weight)


def weigh(
    weigher: _Weigher,
    frame: _DataFrame,
    *,
    y: str | None = None,
    sample_weight: str | None = None,
    weight_name: str = "weight",
) -> _DataFrame:
    """The frame with a last column of weights. It is lazy, and keeps its partitions and order.

    Parameters
    ----------
    weigher : weigher
        Of any class, fitted anywhere. It finds its columns by name.
    frame : pyspark.sql.DataFrame
    y : str, optional
        The column of treatments, for a `ConfounderBalancer`. By default the fit's.
    sample_weight : str, optional
        A column of existing weights. The new column is their product with the learned ones.
    weight_name : str, default="weight"

    Returns
    -------
    pyspark.sql.DataFrame

    Examples
    --------
    >>> frame = spark.range(1000).selectExpr("sin(id) as a", "sin(id) + cos(2 * id) as b")
    >>> weigher = sf.Decorrelator().fit(frame.toPandas())
    >>> sf.spark.weigh(weigher, frame).columns
    ['a', 'b', 'weight']
    """
    _check(weigher, frame)
    _check_is_fitted(weigher, "ess_")
    if not weight_name or weight_name.lower() in map(str.lower, frame.columns):
        raise ValueError(
            f"The frame cannot take a new column {weight_name!r}. Choose another weight_name."
        )
    if y is None and weigher._y_role.is_needed_to_weigh:
        y = weigher.y_name_
    extras = _named(frame, weigher, y, sample_weight)
    weigher = weigher._without_rows()
    features = _tables.features_for(weigher, weigher._schema, frame, extras)
    weights_of = _partial(_tables.weights, weigher, features, y, sample_weight)
    return _tables.with_weights(frame, weights_of, weight_name)


def estimate(
    weigher: _Weigher,
    frame: _DataFrame,
    *,
    outcome: str | Sequence[str],
    y: str | None = None,
    sample_weight: str | None = None,
    clusters: str | None = None,
    strata: str | None = None,
    confidence: float = 0.95,
) -> Any:
    """What the balancer's own ``estimate`` gives in one process.

    Parameters
    ----------
    weigher : ConfounderBalancer or TargetBalancer
        Fitted anywhere.
    frame : pyspark.sql.DataFrame
        The rows that it was fitted to, in any order. It is evaluated once.
    outcome : str or sequence of str
    y, sample_weight : str, optional
        The columns of treatments and of existing weights. By default the fit's.
    clusters, strata : str, optional
    confidence : float, default=0.95

    Returns
    -------
    Estimate or MeanEstimate
        For a sequence of outcomes, a dict of these by name.

    Examples
    --------
    >>> frame = spark.range(1000).selectExpr("sin(id) as age", "3 * sin(id) as pay")
    >>> balancer = sf.TargetBalancer().fit(frame.select("age").toPandas(), target={"age": 0.1})
    >>> round(sf.spark.estimate(balancer, frame, outcome="pay").mean, 3)
    0.3
    """
    _check(weigher, frame)
    if not isinstance(weigher, _MeanBalancer):
        raise ValueError(f"A {type(weigher).__name__} gives no estimate; the two balancers do.")
    _check_confidence(confidence)
    if (names := _outcomes.outcome_names(outcome)) is None:
        raise ValueError(
            f"outcome must be one or more columns' names; got {type(outcome).__name__}."
        )
    names = _find_columns(names, frame.columns, "outcome")
    design = _columns_named(frame, clusters=clusters, strata=strata)
    y, sample_weight = _as_fitted(frame, weigher, y, sample_weight)
    weigher = weigher._without_rows()
    weigher._check_outcome_names(names)
    source = _replace(_whole(frame), outcomes=names, labels=design)
    with source.opened(weigher, weigher._schema_for_new_rows, y, sample_weight) as table:
        rows, weights = table.rows, weigher._weighed(table).weights
        if rows.count != (n_fitted := weigher.report().n_rows):
            raise ValueError(
                f"The frame has {rows.count:,} rows to use, and the fit had {n_fitted:,}."
            )
        study = _Study(
            rows,
            weights,
            rows.map(_outcomes.checked_in_shard, source.outcome_values(), weights, names),
            weigher._doses_in(table),
            source.label_values("clusters"),
            source.label_values("strata"),
        )
        request = _Request(None if isinstance(outcome, str) else names, confidence)
        return weigher._estimate_from(study, request)


def drift(
    weigher: _Weigher,
    frame: _DataFrame,
    *,
    y: str | None = None,
    sample_weight: str | None = None,
    **thresholds: Any,
) -> _Drift:
    """What the weigher's own ``drift`` gives in one process, but with None for ``weights``.

    Parameters
    ----------
    weigher : weigher
        Of any class, fitted anywhere.
    frame : pyspark.sql.DataFrame
        It is evaluated once.
    y, sample_weight : str, optional
        The columns of treatments and of existing weights. By default the fit's, and "" means no
        existing weights.
    **thresholds
        As for the weigher's ``drift``.

    Returns
    -------
    Drift

    Examples
    --------
    >>> frame = spark.range(1000).selectExpr("sin(id) as a", "sin(id) + cos(2 * id) as b")
    >>> weigher = sf.Decorrelator().fit(frame.toPandas())
    >>> sf.spark.drift(weigher, frame).failures
    []
    """
    _check(weigher, frame)
    y, sample_weight = _as_fitted(frame, weigher, y, sample_weight)
    weigher = weigher._without_rows()
    with _whole(frame).opened(weigher, weigher._schema_for_new_rows, y, sample_weight) as table:
        return _replace(weigher.drift(table, **thresholds), weights=None)  # type: ignore[arg-type]


def _whole(frame: _DataFrame) -> _SparkTable:
    if frame.isStreaming:
        raise ValueError("A streaming frame has no end. Use its batches, through foreachBatch.")
    return _SparkTable(frame)


def _as_fitted(
    frame: _DataFrame, weigher: _Weigher, y: str | None, sample_weight: str | None
) -> tuple[str | None, str | None]:
    """The columns of treatments and of existing weights, which by default are the fit's."""
    _check_is_fitted(weigher, "ess_")
    needs_y = weigher._y_role.is_needed_to_weigh
    if y is None and needs_y:
        y = weigher.y_name_
    if sample_weight is None and weigher.sample_weight_name_ in frame.columns:
        sample_weight = weigher.sample_weight_name_
    if isinstance(sample_weight, str) and not sample_weight:
        sample_weight = None
    _named(frame, weigher, y, sample_weight)
    return y if needs_y else None, sample_weight


def _check(weigher: object, frame: object) -> None:
    if not isinstance(weigher, _Weigher):
        raise ValueError(f"weigher must be a stablefit weigher; got {type(weigher).__name__}.")
    if not isinstance(frame, _DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}'s {type(frame).__name__}"
        raise ValueError(f"frame must be a pyspark.sql.DataFrame; got {kind}.")


def _named(
    frame: _DataFrame, weigher: _Weigher, y: str | None, sample_weight: str | None
) -> list[str]:
    """The columns that are no features."""
    if y is None and weigher._y_role.is_needed_to_weigh:
        raise ValueError(f"A {type(weigher).__name__} needs y=, the column of treatments.")
    return list(_columns_named(frame, y=y, sample_weight=sample_weight).values())


def _columns_named(frame: _DataFrame, **given: str | None) -> dict[str, str]:
    """Those of the arguments that were given, each of which must name a column."""
    for argument, name in given.items():
        if not isinstance(name, str | None):
            raise ValueError(f"{argument} must be a column's name; got {type(name).__name__}.")
        _find_columns([] if name is None else [name], frame.columns, argument)
    return {argument: name for argument, name in given.items() if name is not None}
