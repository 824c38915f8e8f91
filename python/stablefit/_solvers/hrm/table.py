"""The standardised table that the searches for unstable columns work on."""

from collections.abc import Sequence

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.hrm.mixture import Data
from stablefit._solvers.linear import standardised_table
from stablefit._utils.types import Array

ROWS_PER_COLUMN = 5  # with fewer, nothing is tested
_OUTLIER = 10  # in root-mean-square residuals of least squares


def prepare(rows: Rows, targets: Array, names: Sequence[str], count: float) -> tuple[Data, Array]:
    """The table, and how many values each of its columns has. Flags as targets are classes.

    One grossly wrong value can outweigh a whole environment, so such rows get no weight.
    """
    table, _, n_values = standardised_table(rows, targets, names)
    labels = targets.dtype == bool
    if not labels and not (usual := _usual_rows(table)).all():
        weights = usual * (1.0 if rows.sample_weight is None else rows.sample_weight)
        table, _, n_values = standardised_table(Rows(rows.X, weights), targets, names)
    return Data(table, targets.shape[1], count, labels=labels), n_values


def _usual_rows(table: Rows) -> Array:
    moments = table.moments()
    residuals = Gates(moments[None], 1).residuals(range(2, len(moments)))
    form = residuals @ residuals.T
    limit = _OUTLIER**2 * max((form * moments).sum(), 1e-9)
    return _native.row_scores(table.X, None, form) <= limit
