"""Decide which column of a batch to replace, and say why."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablefit._solvers.evidence import limits
from stablefit._solvers.repair import ColumnModel
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.messages import some
from stablefit._utils.types import Array

_LEAST_ROWS = 20  # of a batch: in fewer, a single outlier would pass for a disturbed column
_MOST_DISTANCE = 1.1  # of the other columns from the training rows, beyond chance


class ColumnCheck(NamedTuple):
    growth: float  # the root-mean-square residual on the other columns, over that in training
    r_squared: float  # of that regression, in training
    others_distance: float  # the others' mean squared Mahalanobis distance, which was 1 in training


@dataclass(frozen=True, repr=False)
class RepairReport(Displayed):
    """What `ColumnRepair.check` found in a batch. Print it, or read its attributes.

    Attributes
    ----------
    column : name, position or None
        The column that ``transform`` replaces.
    reason : str
        Why it does, or why it replaces none.
    columns : dict
        For each column that was checked, its ``growth``, ``r_squared`` and ``others_distance``.
    n_rows : int
        The rows that were checked: those with no missing number.
    """

    column: Hashable | None
    reason: str
    columns: dict[Hashable, ColumnCheck]
    n_rows: int

    def _lines(self) -> list[str]:
        return [f"Checked {self.n_rows:,} complete rows. {self.reason}"]

    def _tables(self) -> list[TextTable]:
        rows = [("Column", "growth of residual", "R² in training", "distance of the others")]
        for name, (growth, r_squared, distance) in self.columns.items():
            rows.append((str(name), f"{growth:,.2f}", f"{r_squared:.3f}", f"{distance:,.2f}"))
        return [rows] if self.columns else []


def judge_batch(
    model: ColumnModel, batch: Array, names: list[Hashable], threshold: float, min_r_squared: float
) -> RepairReport:
    """`batch` and `names` have the model's columns."""
    batch = batch[~np.isnan(batch).any(axis=1)]
    n_rows = len(batch)
    if n_rows < _LEAST_ROWS:
        return RepairReport(None, f"A batch needs {_LEAST_ROWS} of them to be judged.", {}, n_rows)
    growth, distances = model.departures(batch)
    figures = np.transpose([growth, model.r_squared, distances]).tolist()
    columns = {name: ColumnCheck(*row) for name, row in zip(names, figures, strict=True)}
    worst = int(growth.argmax())
    if growth[worst] <= threshold:
        return RepairReport(None, "No column has broken away from the others.", columns, n_rows)

    # The distances are means of squared normal values, under a covariance that was estimated.
    n_others = len(names) - 1
    std_error = math.sqrt(2 / n_others * (1 / n_rows + 1 / model.n_rows))
    others_usual = distances < _MOST_DISTANCE + 2 * std_error + n_others / model.n_rows
    rivals = [names[j] for j in np.flatnonzero(others_usual & (growth > threshold)) if j != worst]
    finding = (
        f"Column {names[worst]!r} is {growth[worst]:,.1f} times as far from its regression on the "
        f"other columns as in training, where that had an R² of {model.r_squared[worst]:.3f}."
    )
    if model.r_squared[worst] <= min_r_squared:
        objection = "the others do not predict it well enough"
    elif model.n_values[worst] < limits.LEAST_VALUES:
        objection = "it has too few distinct values for a regression to take its place"
    elif not others_usual[worst]:
        objection = "the other columns have changed too"
    elif rivals:
        objection = f"a fault in {some(rivals)} would look the same"
    else:
        reason = f"{finding} The other columns look as they did."
        return RepairReport(names[worst], reason, columns, n_rows)
    return RepairReport(None, f"{finding} It is kept: {objection}.", columns, n_rows)
