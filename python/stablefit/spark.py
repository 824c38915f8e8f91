"""Fit weighers to Spark data frames, and weigh them. The rows stay on the executors."""

from collections.abc import Iterator, Sequence
from copy import copy as _copy
from functools import partial as _partial
from typing import Any, TypeVar

from stablefit._utils.extras import require as _require

_require("pyspark", "spark", "stablefit.spark")

import pyarrow as _pa
from pyspark.sql import DataFrame as _DataFrame
from sklearn.utils.validation import check_is_fitted as _check_is_fitted

from stablefit._data.estimator import all_or_nothing as _all_or_nothing
from stablefit._data.table import note_columns as _note_columns
from stablefit._io import spark_table as _tables
from stablefit._utils.messages import find_columns as _find_columns
from stablefit._weighers.base import Weigher as _Weigher
from stablefit._weighers.dual import DualWeigher as _DualWeigher
from stablefit._weighers.target import TargetBalancer as _TargetBalancer

__all__ = ["fit", "weigh"]

_W = TypeVar("_W", bound=_Weigher)


def fit(
    weigher: _W,
    frame: _DataFrame,
    *,
    columns: Sequence[str] | None = None,
    y: str | None = None,
    sample_weight: str | None = None,
    target: Any = None,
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
    target : table or mapping
        For a `TargetBalancer`. The driver reads it.

    Returns
    -------
    weigher
        Fitted, but with no ``weights_``: `weigh` gives those.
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
    if isinstance(weigher, _TargetBalancer) != (target is not None):
        raise ValueError(f"A {kind} {'needs' if target is None else 'takes no'} target=.")
    weigher._check_options()
    extras = _named(frame, weigher, y, sample_weight)
    asked = frame.columns if columns is None else [columns] if isinstance(columns, str) else columns
    features = [n for n in _find_columns(asked, frame.columns, "columns") if n not in extras]
    _fit(weigher, frame, features, y if weigher._y_holds else None, sample_weight, target)
    return weigher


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
        The column of treatments, for a `ConfounderBalancer`.
    sample_weight : str, optional
        A column of existing weights. The new column is their product with the learned ones.
    weight_name : str, default="weight"

    Returns
    -------
    pyspark.sql.DataFrame
    """
    _check(weigher, frame)
    _check_is_fitted(weigher, "ess_")
    if not weight_name or weight_name.lower() in map(str.lower, frame.columns):
        raise ValueError(
            f"The frame cannot take a new column {weight_name!r}. Choose another weight_name."
        )
    extras = _named(frame, weigher, y, sample_weight)
    weigher = _without_rows(_copy(weigher))
    features = _tables.features_for(weigher, frame, extras)
    weights_of = _partial(_tables.weights, weigher, features, y, sample_weight)

    def weighed(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in filter(len, batches):
            named = _pa.table(batch).rename_columns(names)
            try:
                yield batch.append_column("weight", _pa.array(weights_of(named)))
            except ValueError as error:
                raise ValueError(f"In a batch of {len(batch):,} rows: {error}") from None

    names, plain = frame.columns, _tables.by_position(frame)
    schema = type(plain.schema)([*plain.schema]).add("weight", "double")
    return plain.mapInArrow(weighed, schema).toDF(*names, weight_name)


@_all_or_nothing
def _fit(weigher: Any, frame: Any, features: list[str], y: Any, weight: Any, target: Any) -> None:
    with _tables.learned(frame, features, y, weight, weigher.missing) as table:
        _note_columns(weigher, table.schema, named=True)
        weigher._target = target
        weigher._fit_table(table)
        del weigher._target
    _without_rows(weigher)


def _without_rows(weigher: _W) -> _W:
    """As `save` with weights=False leaves it."""
    for name in (*weigher._PER_ROW, *weigher._UNSAVED):
        weigher.__dict__.pop(name, None)
    return weigher


def _check(weigher: object, frame: object) -> None:
    if not isinstance(weigher, _Weigher):
        raise ValueError(f"weigher must be a stablefit weigher; got {type(weigher).__name__}.")
    if not isinstance(frame, _DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}'s {type(frame).__name__}"
        raise ValueError(f"frame must be a pyspark.sql.DataFrame; got {kind}.")


def _named(frame: Any, weigher: _Weigher, y: str | None, sample_weight: str | None) -> list[str]:
    """The columns that are no features."""
    if y is None and weigher._weighs_on_y:
        raise ValueError(f"A {type(weigher).__name__} needs y=, the column of treatments.")
    given = {"y": y, "sample_weight": sample_weight}
    for argument, name in given.items():
        if not isinstance(name, str | None):
            raise ValueError(f"{argument} must be a column's name; got {type(name).__name__}.")
        _find_columns([] if name is None else [name], frame.columns, argument)
    return [name for name in given.values() if name is not None]
