"""How a fitted weigher does on new rows."""

import math
from dataclasses import dataclass

import numpy as np

from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._utils.display import Displayed, Table
from stablefit._utils.messages import some
from stablefit._utils.types import Array
from stablefit._weighers.report import Report

# What counts as a problem, beyond the noise of that many rows.
_SLACK = 0.1  # of a correlation, or in deviations of a matched mean
_FAR = 0.5  # deviations that a mean has moved
_ESS_SHARE = 0.5  # of the fitted ESS
_MEAN_WEIGHT = 0.25  # from 1
_FEWEST_ROWS = 30  # that anything is judged on
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Displayed):
    """New rows' weights, and whether they still do their job. Print it, or read its attributes.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,)
        What ``weigh`` gives.
    ess, fitted_ess : float
        The effective sample size as a fraction, in the new rows and in the fitted ones.
    mean_weight : float
        In the fitted rows it is 1.
    shifts : dict
        For each column or level, how far its mean has moved, in the fitted rows' deviations.
    correlation, fitted_correlation : (float, float) or None
        The mean size of the correlations that the weigher is to cut, before and after weighting.
    problems : list of str
        Empty if the weights still do their job, or the rows are too few to tell.
    """

    weights: Array
    ess: float
    fitted_ess: float
    mean_weight: float
    shifts: dict[str, float]
    correlation: tuple[float, float] | None
    fitted_correlation: tuple[float, float] | None
    problems: list[str]

    def _lines(self) -> list[str]:
        return [
            f"Mean weight {self.mean_weight:.3f}, effective sample size {self.ess:.1%} "
            f"({self.fitted_ess:.1%} in the fitted rows)",
            *self.problems,
        ]

    def _tables(self) -> list[Table]:
        moved = sorted(self.shifts.items(), key=lambda item: -abs(item[1]))[:_SHOWN]
        tables: list[Table] = [
            [("Means that moved most", "in deviations"), *((n, f"{v:+z.2f}") for n, v in moved)]
        ]
        if self.correlation and self.fitted_correlation:
            sizes = {"new rows": self.correlation, "fitted rows": self.fitted_correlation}
            rows = [(name, f"{a:.3f}", f"{b:.3f}") for name, (a, b) in sizes.items()]
            tables.append([("Mean |correlation|", "before", "after"), *rows])
        return tables if moved else []


def measure(
    report: Report, means: Array, rows: Rows, moved: Rows, learnt: Array, weights: Array
) -> Drift:
    """`learnt` are the weights of `rows`, and `weights` those of the input, dropped rows too.

    `moved` gives no weight to rows that keep theirs. `means` are the fitted ones of the columns
    that follow any treatment.
    """
    given, problems = sum(rows.comm.gather(len(weights))), []
    if given >= _FEWEST_ROWS and 2 * rows.count < given:
        problems.append(f"{given - rows.count:,} of {given:,} rows have gaps, and a weight of 0.")
    if rows.total == 0:
        return Drift(weights, 0.0, report.ess, 0.0, {}, None, None, problems)
    lead, names, pairs = len(report.names) - len(means), report.names, report._targeted
    centre = np.pad(means, (lead, 0)) if report.mean_before is None else report.mean_before
    scale = 1 / np.where(report.deviations > 0, report.deviations, 1)
    scaler, weighted = AffineMap(centre, scale, np.zeros(len(names))), rows.weighted(learnt)
    (shifts, flat, before), (gaps, _, after) = (
        _described(part, scaler) for part in (rows, weighted)
    )
    mean, variance = moved.mean_and_variance(learnt) if moved.total else (1.0, 0.0)
    ess, unjudged = mean**2 / ((mean**2 + variance) or 1), problems.copy()

    def beyond(sizes: Array, slack: float, part: Rows, share: float = 1) -> Array:
        """The places of the sizes that noise does not explain, with the largest first."""
        count = share * part.effective_count() if part.total else 1
        noise = (2 + math.sqrt(2 * math.log(max(len(sizes), 1)))) / math.sqrt(count)
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > slack + noise)]

    j, k = np.nonzero(np.triu(pairs, 1))
    fitted = report.correlation_after[j, k]
    for at in beyond(np.abs(after[j, k]) - np.abs(fitted), _SLACK, weighted)[:1]:
        problems.append(
            f"The weights leave {names[j[at]]!r} and {names[k[at]]!r} correlated at "
            f"{after[j[at], k[at]]:.2f}, against {fitted[at]:z.2f} in the fitted rows."
        )
    if report.balance and not pairs.any() and report.mean_after is not None:
        gaps = np.abs(gaps - (report.mean_after - centre) * scale)
        gaps *= np.isin(names, report.balance.names)
        if off := [names[at] for at in beyond(gaps, _SLACK, weighted)]:
            problems.append(
                f"The weights miss the target in {some(off)}, by up to {gaps.max():.2f} deviations."
            )
    # A column may rest on its usual value by chance, but not on a rare one or on its filled mean.
    flat &= (report.deviations > 0) & ((rows.count * shifts**2 > 20) | (np.abs(shifts) < 1e-4))
    if flat.any():
        stuck = some([names[at] for at in np.flatnonzero(flat)])
        problems.append(f"The rows have one value, or only gaps or unknown levels, in {stuck}.")
    if moved.total and len(beyond(np.array([abs(mean - 1)]), _MEAN_WEIGHT, moved, report.ess)):
        problems.append(f"The mean weight is {mean:.2f}, against 1 in the fitted rows.")
    shifts, names = shifts[lead:], names[lead:]
    if far := [names[at] for at in beyond(np.abs(shifts), _FAR, rows)]:
        largest = np.abs(shifts).max()
        problems.append(f"The rows have moved in {some(far)}, by up to {largest:.3g} deviations.")
    if ess < _ESS_SHARE * report.ess and moved.effective_count() * report.ess >= _FEWEST_ROWS:
        problems.append(f"The effective sample size fell from {report.ess:.1%} to {ess:.1%}.")

    def sizes(first: Array, second: Array) -> tuple[float, float] | None:
        both = (float(np.abs(matrix[j, k]).mean()) for matrix in (first, second))
        return (next(both), next(both)) if len(j) else None

    return Drift(
        weights,
        ess,
        report.ess,
        mean,
        dict(zip(names, shifts.tolist(), strict=True)),
        sizes(before, after),
        sizes(report.correlation_before, report.correlation_after),
        problems if rows.count >= _FEWEST_ROWS else unjudged,
    )


def _described(rows: Rows, scaler: AffineMap) -> tuple[Array, Array, Array]:
    """Means, which columns are constant or overflow, and the others' correlations."""
    with np.errstate(all="ignore"):
        moments = rows.moments(scaler)
        means, squares = moments[0, 1:], moments.diagonal()[1:]
        deviations = np.sqrt(squares - means**2)
        deviations[~(deviations > 1e-3 * np.sqrt(squares + 1e-6))] = np.inf
        correlation = (moments[1:, 1:] - np.outer(means, means)) / np.outer(deviations, deviations)
    return np.nan_to_num(means), np.isinf(deviations), np.nan_to_num(correlation).clip(-1, 1)
