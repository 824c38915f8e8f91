"""A fit is a function from a `FitInput` to a `Fitted`. Neither knows where the rows are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from stablefit._data.row_order import RowIndex
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._weighers.report import Report


class Target(NamedTuple):
    population: TableLike  # a table or a mapping
    weight: VectorLike = None  # of a table's rows, or the name of their column
    sample_weight_name: str | None = None  # that of the sample's own weights, if they had one


@dataclass(frozen=True)
class FitInput:
    """Attributes
    ----------
    rows : Rows
        The encoded matrix and any existing weights, without the rows that were dropped.
    schema : Schema
        For each of the matrix's columns, ``names`` has its name and ``sources`` its input column.
    limits : Limits
    y : a value for each of `rows`, or None
        The treatment or the environments, as the weigher's `YRole` says.
    y_labels : list
        What the role's ``labels`` found.
    target : Target or None
        The population to match, for a weigher that takes one.
    kept : ndarray of bool, or None
        Which of the input's rows `rows` are, if some were dropped.
    index : pandas index or None
        Of the input's rows.
    """

    rows: Rows
    schema: Schema
    limits: Limits
    y: VectorLike = None
    y_labels: list[object] = field(default_factory=list)
    target: Target | None = None
    kept: Array | None = None
    index: RowIndex | None = None


@dataclass(frozen=True)
class Fitted:
    """Attributes
    ----------
    solution : Solution
        The weight function, the training rows' weights, and how the solver ended.
    report : Report
    is_overfitted : bool
        Whether the rows were too few for the function to carry over to new ones.
    attributes : mapping
        Further attributes for the weigher. Name in its ``_FITTED`` those that are to be saved.
    row_attributes : mapping
        The same, each with None or a value for every one of the `FitInput`'s rows.
    """

    solution: Solution
    report: Report
    is_overfitted: bool = False
    attributes: Mapping[str, object] = field(default_factory=dict)
    row_attributes: Mapping[str, Array | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Weighed:
    """New rows under a fitted weigher.

    `rows` are in the columns of the report. `reweighted` are the same, with no weight on those that
    keep theirs, as the treated do for an effect on the treated.
    """

    rows: Rows
    weights: Array
    reweighted: Rows
