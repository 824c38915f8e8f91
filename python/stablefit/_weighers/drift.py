"""How a fitted weigher does on new rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from stablefit._data.schema import MissingCounts, Schema
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.types import Array
from stablefit._weighers.drift_alarms import (
    FEWEST_ROWS,
    Comparison,
    Thresholds,
    missing_value_alarms,
)
from stablefit._weighers.fit import Weighed
from stablefit._weighers.report import Report

_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Displayed):
    """New rows' weights, and whether they still do their job. Print it, or read its attributes.

    `plot.love`, `plot.correlations` and `plot.weights` draw it.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,)
        What ``weigh`` gives. None from `spark.drift`.
    ess, fitted_ess : float
        The effective sample size as a fraction, in the new rows and in the fitted ones.
    mean_weight : float
        In the fitted rows it is 1.
    shifts : dict
        For each column or level, how far its mean has moved, in the fitted rows' deviations.
    correlation, fitted_correlation : (float, float) or None
        The mean size of the correlations that the weigher is to reduce, before and after weighting.
    failures : list of str
        Signs that the weights no longer work, or that the data is broken. A gate tests these.
    differences : list of str
        Other ways in which the rows differ from the fitted ones.
    problems : list of str
        The failures, and then the differences.
    n_rows : int
        The rows that were judged, without those dropped for a missing value. Under 30 rows are
        judged on their missing values alone.
    """

    weights: Array
    ess: float
    fitted_ess: float
    mean_weight: float
    shifts: dict[str, float]
    correlation: tuple[float, float] | None
    fitted_correlation: tuple[float, float] | None
    problems: list[str]
    failures: list[str]
    differences: list[str]
    n_rows: int
    _report: Report | None = field(default=None, kw_only=True)  # of the new rows, for figures

    def _verdict(self) -> list[str]:
        lines = []
        if self.failures:
            lines += ["The weights no longer work, or the data is broken:", *self.failures]
        if self.differences:
            but = "" if self.failures else ", but the weights still work"
            lines += [f"These rows differ from the fitted ones{but}:", *self.differences]
        if self.n_rows < FEWEST_ROWS:
            lines.append(f"Under {FEWEST_ROWS} rows are too few to judge the weights on.")
        return lines or ["No sign of drift."]

    def _lines(self) -> list[str]:
        return [
            f"Mean weight {self.mean_weight:.3f}, effective sample size {self.ess:.1%} "
            f"({self.fitted_ess:.1%} in the fitted rows)",
            *self._verdict(),
        ]

    def _tables(self) -> list[TextTable]:
        moved = sorted(self.shifts.items(), key=lambda item: -abs(item[1]))[:_SHOWN]
        tables: list[TextTable] = [
            [("Means that moved most", "in deviations"), *((n, f"{v:+z.2f}") for n, v in moved)]
        ]
        if self.correlation and self.fitted_correlation:
            sizes = {"new rows": self.correlation, "fitted rows": self.fitted_correlation}
            rows = [(name, f"{a:.3f}", f"{b:.3f}") for name, (a, b) in sizes.items()]
            tables.append([("Mean |correlation|", "before", "after"), *rows])
        return tables if moved else []


def warning_text(drift: Drift) -> str:
    if not drift.failures:
        verdict = "So these rows differ from the fitted ones, but the weights still work."
        return " ".join([*drift.differences, verdict])
    verdict = (
        "So the weights no longer work, or the data is broken: check it, or fit the weigher again "
        "on recent rows."
    )
    also = ["The rows also differ in other ways.", *drift.differences] if drift.differences else []
    return " ".join([*drift.failures, verdict, *also])


def measure(
    report: Report,
    schema: Schema,
    weighed: Weighed,
    weights: Array,
    missing: MissingCounts,
    thresholds: Thresholds,
) -> Drift:
    """`schema` has the fitted means. `weights` has one for each of the input's rows, the dropped
    ones too, and `missing` counts those of all shards."""
    differences, failures = missing_value_alarms(missing, schema, thresholds.max_missing)
    n_rows = weighed.rows.count
    if weighed.rows.total == 0:
        problems = failures + differences
        return Drift(
            weights, 0.0, report.ess, 0.0, {}, None, None, problems, failures, differences, n_rows
        )
    compared = Comparison(report, schema, weighed)
    if n_rows >= FEWEST_ROWS:
        more_differences, more_failures = compared.alarms(thresholds, missing)
        differences, failures = differences + more_differences, failures + more_failures
    new_report = _report_of_new_rows(report, compared)
    shifts = compared.before.means[compared.n_treatments :]
    return Drift(
        weights=weights,
        ess=compared.ess,
        fitted_ess=report.ess,
        mean_weight=compared.mean_weight,
        shifts=dict(zip(schema.names, shifts.tolist(), strict=True)),
        correlation=_mean_correlation(new_report),
        fitted_correlation=_mean_correlation(report),
        problems=failures + differences,
        failures=failures,
        differences=differences,
        n_rows=n_rows,
        _report=new_report,
    )


def _mean_correlation(report: Report) -> tuple[float, float] | None:
    if not report._targeted.any():
        return None
    before, after = report._sizes()
    return float(before.mean()), float(after.mean())


def _report_of_new_rows(report: Report, compared: Comparison) -> Report:
    """The fit's report with the new rows' figures, as far as the plots read it."""
    before, after = map(compared.target_misses, (compared.before, compared.after))
    balance = None
    if report.balance and before is not None and after is not None:
        matched = np.isin(report.names, report.balance.names)
        balance = replace(report.balance, smd_before=before[matched], smd_after=after[matched])
    return replace(
        report,
        correlation_before=compared.before.correlation,
        correlation_after=compared.after.correlation,
        balance=balance,
    )
